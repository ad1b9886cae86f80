//! Writing targets, and rolling back those that are incomplete.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use indexmap::IndexMap;
use rayon::prelude::*;

use super::batch_results::BatchResults;
use super::databases::Databases;
use super::disk::{self, PendingSyncs};
use super::read_back::ReadBack;
use super::{Operation, OperationState, Transaction, index_edit};
use crate::changes::index_document::read_index;
use crate::changes::{Addition, CreatedItems, NewFile, NewIndexEntry, NewRows, SessionIndex};
use crate::dialogue::DigestCache;
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::support::{files, hash, sqlite};

/// A target to write. The operation is `writing`, and its `created` describes the additions.
pub struct NewCopy {
    pub operation: Operation,
    pub content: Vec<Addition>,
    pub registration: Vec<Addition>,
    /// That of the written dialogue, which makes the read-back faster.
    pub digest_cache: DigestCache,
}

impl NewCopy {
    /// For a target that exists.
    pub fn without_additions(operation: Operation) -> Self {
        Self { operation, content: Vec::new(), registration: Vec::new(), digest_cache: DigestCache::default() }
    }
}

/// The content or the registration of a [`NewCopy`], by kind of addition.
#[derive(Default)]
struct WriteStage<'a> {
    /// Each file with its temporary path. Shared files that exist are omitted.
    files: Vec<(&'a NewFile, PathBuf)>,
    rows: Vec<&'a NewRows>,
    entries: Vec<&'a NewIndexEntry>,
}

/// `file_index` is the index of `path` in the operation's created files.
fn get_temp_path(operation: &Operation, file_index: usize, path: &Path) -> PathBuf {
    disk::get_temp_path(path, &format!("{}-{file_index}", operation.id))
}

impl<'a> WriteStage<'a> {
    /// `file_index` counts the files of `operation` across its stages.
    fn new(operation: &Operation, additions: &'a [Addition], file_index: &mut usize) -> Self {
        let mut stage = Self::default();
        for addition in additions {
            match addition {
                Addition::File(file) => {
                    if !(file.is_shared && file.path.exists()) {
                        stage.files.push((file, get_temp_path(operation, *file_index, &file.path)));
                    }
                    *file_index += 1;
                }
                Addition::Rows(rows) => stage.rows.push(rows),
                Addition::Entry(entry) => stage.entries.push(entry),
            }
        }
        stage
    }

    fn write_temp_files(&self, syncs: &mut PendingSyncs) -> Result<()> {
        for (file, temp_path) in &self.files {
            disk::create_directories(files::get_parent(&file.path), syncs)?;
            if disk::write_content(temp_path, &file.content, syncs)? {
                verify_temp_file(file, temp_path)?;
            }
            if let Some(mtime) = file.modified.and_then(|time| time.try_into().ok()) {
                let temp_file = disk::owner_only_options().open(temp_path).with_path(temp_path)?;
                temp_file.set_modified(mtime).with_path(temp_path)?;
            }
        }
        Ok(())
    }

    fn rename_temp_files(&self, syncs: &mut PendingSyncs) -> Result<()> {
        for (file, temp_path) in &self.files {
            match disk::rename_file(temp_path, &file.path, syncs) {
                Err(error) if error.code == ErrorCode::Exists && file.is_shared => disk::remove_file(temp_path, syncs)?,
                result => result?,
            }
        }
        Ok(())
    }

    fn insert_rows(&self, databases: &mut Databases) -> Result<()> {
        let paths: Vec<&Path> = self.rows.iter().map(|rows| rows.database.as_path()).collect();
        databases.run_atomically(&paths, |databases| {
            for rows in &self.rows {
                let Some(database) = databases.lock(&rows.database)? else {
                    return Err(Error::at(ErrorCode::NotInitialised, &rows.database, "the database does not exist"));
                };
                database.insert_rows(rows).with_path(&rows.database)?;
            }
            Ok(())
        })
    }
}

/// Compares bytes: that implies an equal SHA-256, and is several times faster than hashing again.
fn verify_temp_file(NewFile { path, content, .. }: &NewFile, temp_path: &Path) -> Result<()> {
    if files::has_content(temp_path, content.open()?, content.length)? {
        return Ok(());
    }
    let cause =
        format!("the temporary file {} differs from the {} bytes written", files::get_name(temp_path), content.length);
    Err(Error::at(ErrorCode::Verification, path, cause).hint("check the disk"))
}

/// Applies one stage of each copy: first the files, then the rows, then the index entries.
fn apply_stages(stages: &[WriteStage], run_id: &str, results: &mut BatchResults, syncs: &mut PendingSyncs) {
    let shared_syncs = Mutex::new(&mut *syncs);
    results.run_step_in_parallel(stages, |stage| {
        let mut stage_syncs = PendingSyncs::default();
        let result = stage.write_temp_files(&mut stage_syncs);
        shared_syncs.lock().unwrap_or_else(PoisonError::into_inner).merge(stage_syncs);
        result
    });
    results.apply_shared_result(syncs.flush_files());
    results.run_step(stages, |stage| stage.rename_temp_files(syncs));

    let mut databases = Databases::default();
    results.run_step(stages, |stage| stage.insert_rows(&mut databases));
    let entries = results.iter_ok(stages).flat_map(|stage| &stage.entries).copied();
    let index_result = add_index_entries(entries, run_id, &mut databases, syncs);
    results.apply_shared_result(index_result.and_then(|()| databases.commit()));
}

/// Edits each index once.
fn add_index_entries<'a>(
    entries: impl Iterator<Item = &'a NewIndexEntry>,
    run_id: &str,
    databases: &mut Databases,
    syncs: &mut PendingSyncs,
) -> Result<()> {
    let mut entries_by_index: IndexMap<&SessionIndex, Vec<&NewIndexEntry>> = IndexMap::new();
    for entry in entries {
        entries_by_index.entry(&entry.entries.index).or_default().push(entry);
    }
    for (index, entries) in entries_by_index {
        index_edit::add_entries(index, &entries, run_id, databases, syncs)?;
    }
    Ok(())
}

impl Transaction {
    /// Writes, verifies and registers each target. One that fails is rolled back.
    pub(crate) fn write_copies(&mut self, copies: &[NewCopy]) -> Vec<Result<()>> {
        let operations: Vec<&Operation> = copies.iter().map(|copy| &copy.operation).collect();
        let Some(run_id) = operations.first().map(|operation| operation.run_id.as_str()) else { return Vec::new() };
        let mut content_stages = Vec::new();
        let mut registration_stages = Vec::new();
        for copy in copies {
            let mut file_index = 0;
            content_stages.push(WriteStage::new(&copy.operation, &copy.content, &mut file_index));
            registration_stages.push(WriteStage::new(&copy.operation, &copy.registration, &mut file_index));
        }

        let mut results = BatchResults::new(copies.len());
        let mut syncs = PendingSyncs::default();
        let read_backs = Vec::from_iter(copies.iter().map(|copy| ReadBack::new(&self.env, copy)));
        // This comes first, because the journal's sync would wait for that of a spool file.
        results.run_step_in_parallel(&read_backs, ReadBack::verify_spool_file);
        results.apply_shared_result(self.journal.add_operations(operations.iter().copied()));
        apply_stages(&content_stages, run_id, &mut results, &mut syncs);
        let (sync_result, row_hashes) =
            disk::run_during_sync(|| syncs.flush(), || verify_targets(&read_backs, &results));
        results.apply_shared_result(sync_result);
        results.apply_results(&row_hashes);
        apply_stages(&registration_stages, run_id, &mut results, &mut syncs);
        results.apply_shared_result(syncs.flush());

        let mut copied = Vec::new();
        for (&operation, row_hash) in results.iter_ok(operations.iter().zip(row_hashes)) {
            copied.push((operation, row_hash.unwrap_or_default()));
        }
        results.apply_shared_result(self.journal.set_copied(copied));

        let failed: Vec<&Operation> = results.iter_failed(operations).collect();
        // The first error is reported. If the rollback fails too, recovery repeats it.
        let _ = self.roll_back_writes(&failed);
        results.into_vec()
    }

    pub(super) fn roll_back_writes(&mut self, operations: &[&Operation]) -> Result<()> {
        roll_back_additions(operations)?;
        self.journal.set_state(operations.iter().copied(), OperationState::RolledBack)
    }
}

/// An operation that has failed is skipped, and yields `Ok(None)`.
fn verify_targets(read_backs: &[ReadBack], results: &BatchResults) -> Vec<Result<Option<String>>> {
    read_backs
        .par_iter()
        .enumerate()
        .map(|(index, read_back)| if results.is_ok(index) { read_back.verify_target() } else { Ok(None) })
        .collect()
}

/// Whether a file that `operation` wrote has changed since. Shared files and the manifest are ignored.
pub(super) fn was_modified(operation: &Operation) -> bool {
    let mut session_files =
        operation.created.files.iter().filter(|file| !file.is_shared && file.path != operation.manifest_path);
    session_files.any(|file| hash::hash_file(&file.path).is_ok_and(|sha256| sha256 != file.sha256))
}

/// Whether every file, row and index entry that `operation` adds exists.
pub(super) fn is_registered(operation: &Operation) -> Result<bool> {
    let CreatedItems { files, rows, entries, .. } = &operation.created;
    for filter in rows {
        let has_row = sqlite::read_snapshot(&filter.database, |connection| {
            Ok(connection.prepare(&filter.to_sql("SELECT 1"))?.exists([&filter.value])?)
        });
        if ignore_not_found(has_row)? != Some(true) {
            return Ok(false);
        }
    }
    for entry in entries {
        let document = read_index(&entry.index)?;
        if !document.items.iter().any(|item| item.session_id.as_ref() == Some(&entry.session_id)) {
            return Ok(false);
        }
    }
    Ok(files.iter().all(|file| file.path.exists()))
}

pub(super) fn remove_temp_files(operation: &Operation, syncs: &mut PendingSyncs) -> Result<()> {
    for (file_index, file) in operation.created.files.iter().enumerate() {
        disk::remove_file(&get_temp_path(operation, file_index, &file.path), syncs)?;
    }
    Ok(())
}

/// Removes whatever exists of the additions of `operations`, which share a run. A file with other content is kept.
pub(super) fn roll_back_additions(operations: &[&Operation]) -> Result<()> {
    let Some(run_id) = operations.first().map(|operation| operation.run_id.as_str()) else { return Ok(()) };
    let mut syncs = PendingSyncs::default();
    remove_rows_and_entries(operations, run_id, &mut syncs)?;
    for operation in operations {
        remove_temp_files(operation, &mut syncs)?;
        for file in operation.created.files.iter().rev().filter(|file| !file.is_shared && file.path.is_file()) {
            if ignore_not_found(hash::hash_file(&file.path))?.as_ref() == Some(&file.sha256) {
                disk::remove_file(&file.path, &mut syncs)?;
            }
        }
    }
    for operation in operations.iter().rev() {
        for directory in operation.created.directories.iter().rev() {
            disk::remove_if_empty(directory, &mut syncs)?;
        }
    }
    syncs.flush()
}

fn remove_rows_and_entries(operations: &[&Operation], run_id: &str, syncs: &mut PendingSyncs) -> Result<()> {
    let mut databases = Databases::default();
    let mut session_ids_by_index: IndexMap<&SessionIndex, HashSet<&str>> = IndexMap::new();
    for operation in operations {
        for filter in operation.created.rows.iter().rev() {
            if let Some(database) = databases.lock(&filter.database)? {
                database.delete_rows(filter, &mut |_, _| Ok(())).with_path(&filter.database)?;
            }
        }
        for entries in &operation.created.entries {
            session_ids_by_index.entry(&entries.index).or_default().insert(&entries.session_id);
        }
    }
    for (index, session_ids) in session_ids_by_index {
        index_edit::edit_index(index, run_id, &mut databases, syncs, |document| {
            document.items.retain(|item| item.session_id.as_deref().is_none_or(|id| !session_ids.contains(id)));
            Ok(())
        })?;
    }
    databases.commit()
}
