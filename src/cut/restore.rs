//! Restoring backups. It is idempotent, wherever the removal or an earlier attempt was interrupted.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;

use super::batch_results::BatchResults;
use super::databases::{Databases, SavedRows};
use super::disk::{self, PendingSyncs};
use super::record::{self, BackupPaths, BackupRecord, RemovedIndexEntry};
use super::row_restore::{RowIdMap, SessionIdMap, restore_group};
use super::{Operation, index_edit};
use crate::changes::SessionIndex;
use crate::changes::index_document::{IndexDocument, IndexItem};
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::stores::is_continuation;
use crate::support::files::{self, FileVersion};
use crate::support::{hash, sqlite};

/// Why a backup is restored.
#[derive(Clone, Copy, PartialEq)]
pub enum RestoreReason {
    Undo,
    /// Its removal did not finish, possibly because a file changed after it was hashed.
    Rollback,
    /// It is a staged session, whose index entries have absolute positions.
    Install,
}

/// How the store compares with the backup after a restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fidelity {
    /// It contains every saved byte and value.
    Exact,
    /// Some rows were merged with newer ones, or their table no longer exists.
    Merged,
}

/// What has happened to a backup, and at its original paths, since the move.
#[derive(Default)]
pub struct BackupStatus {
    /// A log that the client started after the move, and that is unreadable without the original.
    pub continuation: Option<PathBuf>,
    /// A client with an open descriptor has appended to a saved file.
    pub has_grown: bool,
}

pub fn inspect_backup(directory: &Path, operation: &Operation) -> Result<BackupStatus> {
    let mut status = BackupStatus::default();
    let record = BackupRecord::read_or_default(directory);
    for (index, original) in record.files.iter().enumerate() {
        let saved = BackupPaths::new(directory, index, original).backup;
        let Some(version) = FileVersion::read(&saved) else { continue };
        status.has_grown |= matches!(record.checksums.get(index), Some(Some(checksum)) if version.size > checksum.size);
        if original.is_file() && saved.is_file() && is_continuation(original, &saved, operation.source.home.is_some())?
        {
            status.continuation = Some(original.clone());
        }
    }
    Ok(status)
}

/// Checks, without any change, that the backup is intact and that nothing else occupies its paths. Returns its record.
pub fn check_restorable(directory: &Path, operation: &Operation, reason: RestoreReason) -> Result<BackupRecord> {
    check_restorable_without(directory, operation, reason, |_| false)
}

/// [`check_restorable`] before a removal, after which each path that `will_be_removed` is free.
pub fn check_restorable_without(
    directory: &Path,
    operation: &Operation,
    reason: RestoreReason,
    will_be_removed: impl Fn(&Path) -> bool,
) -> Result<BackupRecord> {
    let Some(record) = BackupRecord::read(directory)? else {
        // Files are moved only after the record is complete, so a saved file means that the record was lost.
        if record::has_first_saved_file(directory)? {
            return Err(new_corrupt_backup_error(&directory.join(record::RECORD_FILE)));
        }
        return Ok(BackupRecord::default());
    };
    let rows_path = directory.join(record::ROWS_FILE);
    if ignore_not_found(record.matches_rows(&rows_path))? != Some(true) {
        return Err(new_corrupt_backup_error(&rows_path));
    }
    for (index, original) in record.files.iter().enumerate() {
        let paths = BackupPaths::new(directory, index, original);
        let is_occupied = FileVersion::read(original).is_some() && !will_be_removed(original);
        let Some(saved) = paths.find_saved_file() else {
            if reason != RestoreReason::Rollback && !is_occupied {
                return Err(new_corrupt_backup_error(&paths.backup));
            }
            continue;
        };
        if reason != RestoreReason::Rollback
            && let Some(Some(checksum)) = record.checksums.get(index)
            && !checksum.matches_start_of(saved)?
        {
            return Err(new_corrupt_backup_error(saved));
        }
        if is_occupied {
            classify_existing_file(saved, original, operation)?;
        }
    }
    Ok(record)
}

fn new_corrupt_backup_error(path: &Path) -> Error {
    Error::at(ErrorCode::Verification, path, "the saved file is missing, or differs from the checksum in its record")
        .hint(record::CORRUPT_BACKUP_HINT)
}

/// How a file at the original path relates to the saved file.
#[derive(PartialEq)]
enum ExistingFile {
    /// It starts with the saved content.
    Restored,
    /// It has only the lines that the client appended after the move.
    Continuation,
}

/// Fails if the file at `original` is unrelated to `saved`.
fn classify_existing_file(saved: &Path, original: &Path, operation: &Operation) -> Result<ExistingFile> {
    if saved.is_symlink() || files::starts_with_file(original, saved)? {
        return Ok(ExistingFile::Restored);
    }
    if is_continuation(original, saved, operation.source.home.is_some())? {
        return Ok(ExistingFile::Continuation);
    }
    Err(Error::at(
        ErrorCode::Exists,
        original,
        "cannot restore the original: this file exists and has different content",
    )
    .hint("move that file away, and undo again"))
}

/// Restores the backups in the given directories, which share a run and are in the order of their removal.
pub fn restore_backups(backups: &[(PathBuf, &Operation)], reason: RestoreReason) -> Vec<Result<Fidelity>> {
    let Some((_, Operation { run_id, .. })) = backups.first() else { return Vec::new() };
    // The reverse order of removal restores sessions before their dependents, and index entries at their positions.
    let records: Vec<_> =
        backups.par_iter().rev().map(|(directory, operation)| check_restorable(directory, operation, reason)).collect();
    let mut results = BatchResults::new(backups.len());
    results.apply_results(&records);
    let mut tasks = Vec::new();
    for ((directory, operation), record) in backups.iter().rev().zip(records) {
        tasks.push(RestoreTask { directory, operation, record: record.unwrap_or_default(), fidelity: Fidelity::Exact });
    }

    let mut databases = Databases::default();
    let mut syncs = PendingSyncs::default();
    results.run_step(&tasks, |task| task.lock_databases(&mut databases));
    results.run_step(&mut tasks, |task| task.restore_rows(&mut databases));
    results.run_step(&tasks, |task| task.restore_files(&mut syncs));
    let mut entries = Vec::from_iter(results.iter_ok(&tasks).flat_map(|task| task.record.entries.iter().rev()));
    if reason == RestoreReason::Install {
        entries.reverse();
        entries.sort_by_key(|entry| entry.position);
    }
    let index_result = restore_index_entries(entries.into_iter(), run_id, &mut databases, &mut syncs);
    results.apply_shared_result(index_result.and_then(|()| databases.commit()).and_then(|()| syncs.flush()));
    results.into_vec().into_iter().zip(&tasks).rev().map(|(result, task)| result.map(|()| task.fidelity)).collect()
}

struct RestoreTask<'a> {
    directory: &'a Path,
    operation: &'a Operation,
    record: BackupRecord,
    fidelity: Fidelity,
}

impl RestoreTask<'_> {
    /// The database of the session itself must still have all its tables. An auxiliary one, such as a log, may be
    /// missing.
    fn lock_databases(&self, databases: &mut Databases) -> Result<()> {
        let source = &self.operation.source;
        for SavedRows { rows, .. } in &self.record.rows {
            let has_table = databases.lock(&rows.database)?.is_some_and(|database| database.has_table(&rows.table));
            if !has_table && source.is_in_shared_file && rows.database == source.path {
                let cause = format!("the table `{}` is missing", rows.table);
                return Err(Error::at(ErrorCode::NotInitialised, &rows.database, cause)
                    .hint("start the client once, quit it, and undo again"));
            }
        }
        Ok(())
    }

    fn restore_rows(&mut self, databases: &mut Databases) -> Result<()> {
        if self.record.rows.is_empty() {
            return Ok(());
        }
        let paths: Vec<&Path> = self.record.rows.iter().map(|saved| saved.rows.database.as_path()).collect();
        let mut row_ids = RowIdMap::new();
        sqlite::read_snapshot(&self.directory.join(record::ROWS_FILE), |backup| {
            databases.run_atomically(&paths, |databases| {
                let session_ids = SessionIdMap::select(&self.record.reusable_ids, databases)?;
                for (index, SavedRows { rows, .. }) in self.record.rows.iter().enumerate().rev() {
                    let fidelity = match databases.lock(&rows.database)? {
                        Some(database) => restore_group(
                            database,
                            rows,
                            backup,
                            &record::get_table_name(index),
                            &mut row_ids,
                            &session_ids,
                        )
                        .with_path(&rows.database)?,
                        None => Fidelity::Merged,
                    };
                    self.fidelity = self.fidelity.max(fidelity);
                }
                Ok(())
            })
        })
    }

    fn restore_files(&self, syncs: &mut PendingSyncs) -> Result<()> {
        for directory in self.record.directories.iter().filter(|directory| !directory.path.exists()) {
            disk::create_directories(&directory.path, syncs)?;
            #[cfg(unix)]
            if let Some(mode) = directory.mode {
                // This fails on a file system without modes, and the directory remains private.
                let _ = std::fs::set_permissions(
                    &directory.path,
                    std::os::unix::fs::PermissionsExt::from_mode(mode | 0o700),
                );
            }
        }
        for (index, original) in self.record.files.iter().enumerate().rev() {
            restore_file(&BackupPaths::new(self.directory, index, original), self.operation, syncs)?;
        }
        Ok(())
    }
}

/// Edits each index once.
fn restore_index_entries<'a>(
    entries: impl Iterator<Item = &'a RemovedIndexEntry>,
    run_id: &str,
    databases: &mut Databases,
    syncs: &mut PendingSyncs,
) -> Result<()> {
    let mut entries_by_index: IndexMap<&SessionIndex, Vec<&RemovedIndexEntry>> = IndexMap::new();
    for entry in entries {
        entries_by_index.entry(&entry.index).or_default().push(entry);
    }
    for (index, entries) in entries_by_index {
        index_edit::edit_index(index, run_id, databases, syncs, |document| {
            insert_missing_entries(document, &entries);
            Ok(())
        })?;
    }
    Ok(())
}

fn insert_missing_entries(document: &mut IndexDocument, entries: &[&RemovedIndexEntry]) {
    let existing_keys: HashSet<String> = document.items.iter().filter_map(|item| item.key.clone()).collect();
    let mut existing_counts: HashMap<Vec<u8>, usize> = HashMap::new();
    for item in &document.items {
        *existing_counts.entry(item.bytes.trim_ascii().into()).or_default() += 1;
    }
    for RemovedIndexEntry { session_id, key, position, bytes, .. } in entries {
        if let Some(count) = existing_counts.get_mut(bytes.trim_ascii())
            && *count > 0
        {
            *count -= 1;
            continue;
        }
        // The client has given this key a newer value.
        if key.as_ref().is_some_and(|key| existing_keys.contains(key)) {
            continue;
        }
        let item =
            IndexItem { session_id: Some(session_id.clone()), key: key.clone(), bytes: bytes.clone(), offset: None };
        document.items.insert(document.items.len().min(*position), item);
    }
}

fn restore_file(paths: &BackupPaths, operation: &Operation, syncs: &mut PendingSyncs) -> Result<()> {
    let BackupPaths { original, backup, outgoing_temp, incoming_temp } = paths;
    disk::remove_file(incoming_temp, syncs)?;
    if FileVersion::read(outgoing_temp).is_some() {
        // `backup` may be a partial copy. Its deletion must be durable before `outgoing_temp` is renamed; otherwise
        // recovery would restore the partial copy.
        disk::remove_file(backup, syncs)?;
        syncs.flush()?;
    }
    let Some(saved) = paths.find_saved_file() else { return Ok(()) };
    disk::create_directories(files::get_parent(original), syncs)?;
    if FileVersion::read(original).is_none() {
        match rename_or_copy_to_original(saved, paths, syncs) {
            // The client has created the file in the meantime.
            Err(error) if error.code == ErrorCode::Exists => disk::remove_file(incoming_temp, syncs)?,
            result => return result,
        }
    }
    if classify_existing_file(saved, original, operation)? == ExistingFile::Continuation {
        prepend_saved_lines(saved, paths, syncs)?;
    }
    syncs.flush()?;
    disk::remove_file(outgoing_temp, syncs)
}

fn rename_or_copy_to_original(saved: &Path, paths: &BackupPaths, syncs: &mut PendingSyncs) -> Result<()> {
    let BackupPaths { original, incoming_temp, .. } = paths;
    if disk::try_rename(saved, original, syncs)? {
        return Ok(());
    }
    disk::copy_file(saved, incoming_temp, syncs)?;
    syncs.flush_files()?;
    if !saved.is_symlink() && hash::hash_file(saved)? != hash::hash_file(incoming_temp)? {
        let cause = format!("the SHA-256 of the copy differs from that of {}", saved.display());
        return Err(Error::at(ErrorCode::Verification, original, cause).hint("check the disk"));
    }
    disk::rename_file(incoming_temp, original, syncs)
}

/// Replaces the continuation at the original path with the lines of `saved` followed by its lines.
fn prepend_saved_lines(saved: &Path, paths: &BackupPaths, syncs: &mut PendingSyncs) -> Result<()> {
    let BackupPaths { original, incoming_temp, .. } = paths;
    let mut temp_file = disk::create_new(incoming_temp, syncs)?;
    io::copy(&mut files::open_regular(saved)?.0, &mut temp_file)
        .and_then(|_| temp_file.flush())
        .with_path(incoming_temp)?;
    drop(temp_file);
    // Terminates the last saved line.
    disk::append_lines(incoming_temp, b"", syncs)?;
    syncs.flush_files()?;
    index_edit::replace_log(incoming_temp, original, files::open_regular(original)?.0, syncs)
}
