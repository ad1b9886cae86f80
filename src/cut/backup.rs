//! Moving sessions from their stores to backups. [`restore`](super::restore) is the inverse.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;

use super::backup_database::BackupDatabase;
use super::batch_results::BatchResults;
use super::databases::{Database, Databases, SavedRows};
use super::disk::{self, PendingSyncs};
use super::locked_plan::LockedPlan;
use super::record::{self, BackupPaths, BackupRecord, Checksum, RemovedIndexEntry, SavedDirectory};
use super::{Operation, index_edit};
use crate::changes::index_document::{IndexDocument, read_index};
use crate::changes::{IndexEntries, SessionIndex};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::files::FileVersion;
use crate::support::{hash, json, threads};

pub struct BackupTask<'a> {
    pub directory: PathBuf,
    /// The move, which the record of a source stores. `None` for the backup of a target.
    pub operation: Option<&'a Operation>,
    pub locked_plan: &'a LockedPlan,
    /// The session's file or database, for errors.
    pub session_path: &'a Path,
    /// The indices of the earlier tasks whose sessions depend on this one. All of them must succeed.
    pub dependent_indices: &'a [usize],
    /// Whether the rows are as they were read. It is called under the write locks of the databases.
    pub has_unchanged_rows: Box<dyn Fn() -> Result<bool> + Sync + 'a>,
}

/// The checksum of each file of a task.
type Checksums = Vec<Option<Checksum>>;
type Records<'a> = Vec<(&'a BackupTask<'a>, BackupRecord)>;
/// The indexes of a batch, without the entries that earlier tasks remove.
type IndexDocuments = HashMap<SessionIndex, IndexDocument>;

impl BackupTask<'_> {
    fn new_changed_error(&self) -> Error {
        Error::at(ErrorCode::SourceChanged, self.session_path, "the session changed after it was read")
    }

    /// The paths of each file, with its version when the plan was locked.
    fn iter_files(&self) -> impl Iterator<Item = (BackupPaths<'_>, Option<FileVersion>)> {
        let files = self.locked_plan.inventory.files.iter().enumerate();
        files.map(|(index, (path, version))| (BackupPaths::new(&self.directory, index, path), *version))
    }

    fn get_temp_record_path(&self) -> PathBuf {
        disk::get_temp_path(&self.directory.join(record::RECORD_FILE), "record")
    }

    fn compute_checksums(&self) -> Result<Checksums> {
        self.locked_plan.inventory.files.keys().map(|path| Checksum::compute(path)).collect()
    }

    fn lock_databases(&self, databases: &mut Databases) -> Result<()> {
        let artifacts = &self.locked_plan.plan.artifacts;
        for filter in &artifacts.rows {
            databases.lock(&filter.database)?;
        }
        for entries in artifacts.index_entries.iter().filter(|entries| entries.index.cell.is_some()) {
            databases.lock(&entries.index.file)?;
        }
        Ok(())
    }

    /// Verifies that the session is as it was read. Its databases must be locked.
    fn verify_session(&self) -> Result<()> {
        if !self.locked_plan.is_unchanged()? || !(self.has_unchanged_rows)()? {
            return Err(self.new_changed_error());
        }
        Ok(())
    }

    /// Saves the index entries and the rows, and returns the record. Nothing is committed.
    fn build_record(
        &self,
        checksums: Checksums,
        databases: &mut Databases,
        documents: &mut IndexDocuments,
        syncs: &mut PendingSyncs,
    ) -> Result<BackupRecord> {
        let inventory = &self.locked_plan.inventory;
        let directories =
            inventory.directories.iter().map(|path| SavedDirectory { path: path.clone(), mode: read_mode(path) });
        let mut record = BackupRecord {
            files: inventory.files.keys().cloned().collect(),
            directories: directories.collect(),
            checksums,
            operation: self.operation.cloned(),
            ..BackupRecord::new(&self.locked_plan.plan.artifacts.reusable_ids)
        };
        disk::create_directories(&self.directory, syncs)?;
        record.entries = self.extract_index_entries(documents)?;
        self.save_and_delete_rows(&mut record, databases, syncs)?;
        Ok(record)
    }

    /// Removes the session's entries from `documents`, in memory only, and returns them.
    fn extract_index_entries(&self, documents: &mut IndexDocuments) -> Result<Vec<RemovedIndexEntry>> {
        let mut removed_entries = Vec::new();
        for IndexEntries { index, session_id } in &self.locked_plan.plan.artifacts.index_entries {
            let document = match documents.entry(index.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(read_index(index)?),
            };
            let mut position = 0;
            document.items.retain(|item| {
                if item.session_id.as_ref() != Some(session_id) {
                    position += 1;
                    return true;
                }
                removed_entries.push(RemovedIndexEntry {
                    index: index.clone(),
                    session_id: session_id.clone(),
                    key: item.key.clone(),
                    position,
                    bytes: item.bytes.clone(),
                });
                false
            });
        }
        Ok(removed_entries)
    }

    /// Copies the rows to the backup's database, which is created on demand, and deletes them without committing.
    fn save_and_delete_rows(
        &self,
        record: &mut BackupRecord,
        databases: &mut Databases,
        syncs: &mut PendingSyncs,
    ) -> Result<()> {
        let rows_path = self.directory.join(record::ROWS_FILE);
        let mut backup_database: Option<BackupDatabase> = None;
        for filter in &self.locked_plan.plan.artifacts.rows {
            let Some(database) = databases.lock(&filter.database)? else { continue };
            let mut save_group = |database: &Database, group: SavedRows| {
                let backup = match &mut backup_database {
                    Some(backup) => backup,
                    empty => empty.insert(BackupDatabase::create(&rows_path, syncs)?),
                };
                let size = database.save_rows(&group.rows, backup, &record::get_table_name(record.rows.len()))?;
                // No purge follows for the backup of a target.
                if self.operation.is_some() {
                    database.limit_overwriting(size)?;
                }
                record.rows.push(group);
                Ok(())
            };
            database.delete_rows(filter, &mut save_group).with_path(&filter.database)?;
        }
        record.rows_xxh3 = backup_database.map(BackupDatabase::commit).transpose()?;
        Ok(())
    }

    /// Renames each file into the backup. Across file systems, renames it to a temporary sibling and copies that.
    fn move_files(&self, syncs: &mut PendingSyncs) -> Result<()> {
        for (paths, _) in self.iter_files() {
            if !disk::try_rename(paths.original, &paths.backup, syncs)? {
                disk::rename_file(paths.original, &paths.outgoing_temp, syncs)?;
                disk::copy_file(&paths.outgoing_temp, &paths.backup, syncs)?;
            }
        }
        Ok(())
    }

    /// Verifies that the size and mtime of each file match the inventory, that its original path was not recreated, and
    /// that a copy across file systems has the same SHA-256.
    fn verify_moved_files(&self) -> Result<()> {
        for (BackupPaths { original, backup, outgoing_temp, .. }, expected_version) in self.iter_files() {
            let was_copied = FileVersion::read(&outgoing_temp).is_some();
            let is_regular_copy = outgoing_temp.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
            let is_corrupt = is_regular_copy && hash::hash_file(&outgoing_temp)? != hash::hash_file(&backup)?;
            let renamed_path = if was_copied { &outgoing_temp } else { &backup };
            if FileVersion::read(renamed_path) != expected_version || FileVersion::read(original).is_some() {
                return Err(self.new_changed_error());
            }
            if is_corrupt {
                let cause = format!("the SHA-256 of the copy differs from that of {}", original.display());
                return Err(Error::at(ErrorCode::Verification, backup, cause).hint("check the disk"));
            }
        }
        Ok(())
    }

    fn remove_temp_files_and_directories(&self, syncs: &mut PendingSyncs) -> Result<()> {
        for (paths, _) in self.iter_files() {
            disk::remove_file(&paths.outgoing_temp, syncs)?;
        }
        for directory in self.locked_plan.inventory.directories.iter().rev() {
            disk::remove_if_empty(directory, syncs)?;
        }
        Ok(())
    }
}

/// The Unix permissions of `path`.
#[cfg(unix)]
fn read_mode(path: &Path) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o7777)
}

#[cfg(not(unix))]
fn read_mode(_: &Path) -> Option<u32> {
    None
}

/// Moves each session to its backup. A session that fails may be partly removed, so the caller must restore it.
pub fn move_to_backups<'a>(tasks: &'a [BackupTask<'a>], run_id: &str, results: &mut BatchResults) {
    let checksums: Vec<_> = tasks.par_iter().map(BackupTask::compute_checksums).collect();
    results.apply_results(&checksums);
    let checksums = Vec::from_iter(checksums.into_iter().map(Result::unwrap_or_default));
    let mut syncs = PendingSyncs::default();
    let removal_result = verify_and_save(tasks, &checksums, results, &mut syncs)
        .and_then(|(databases, records)| commit_removal(&records, run_id, databases, &mut syncs));
    results.apply_shared_result(removal_result);

    results.run_step(tasks, |task| task.move_files(&mut syncs));
    results.apply_shared_result(syncs.flush());
    results.run_step(tasks, BackupTask::verify_moved_files);
    propagate_dependent_failures(tasks, results);
    results.run_step(tasks, |task| task.remove_temp_files_and_directories(&mut syncs));
    results.apply_shared_result(syncs.flush());
}

/// Fails each task that has a failed dependent. Dependents come first, so one pass is transitive.
fn propagate_dependent_failures(tasks: &[BackupTask], results: &mut BatchResults) {
    for (index, task) in tasks.iter().enumerate() {
        if results.is_ok(index) && task.dependent_indices.iter().any(|&dependent| !results.is_ok(dependent)) {
            let cause = "a session that depends on this one was not moved";
            results.set_error(index, Error::at(ErrorCode::HasDependents, task.session_path, cause));
        }
    }
}

fn verify_sessions(tasks: &[BackupTask], results: &mut BatchResults) {
    results.run_step_in_parallel(tasks, BackupTask::verify_session);
    propagate_dependent_failures(tasks, results);
}

/// Locks the databases, and builds the record of each session that is unchanged. The deletion of its rows is pending in
/// the returned databases. All tasks share one SQLite transaction for each database, so an error fails all of them.
fn verify_and_save<'a>(
    tasks: &'a [BackupTask<'a>],
    checksums: &[Checksums],
    results: &mut BatchResults,
    syncs: &mut PendingSyncs,
) -> Result<(Databases, Records<'a>)> {
    // Other connections do not see the pending deletion, so the rows can be verified while they are saved.
    let mut databases = lock_databases(tasks, results);
    if databases.allow_concurrent_reads() {
        let saved_tasks = Vec::from_iter(results.iter_ok(tasks.iter().zip(checksums)));
        let records = threads::run_with_reserved_core(
            || verify_sessions(tasks, results),
            || build_records(&saved_tasks, &mut databases, syncs),
        )?;
        if results.iter_ok(tasks).count() == saved_tasks.len() {
            return Ok((databases, records?));
        }
        // A session has failed, so this attempt is rolled back, and the others are saved again.
        drop(databases);
        for (task, _) in saved_tasks {
            disk::remove_file(&task.directory.join(record::ROWS_FILE), syncs)?;
        }
        databases = lock_databases(tasks, results);
    }
    verify_sessions(tasks, results);
    let records = build_records(&Vec::from_iter(results.iter_ok(tasks.iter().zip(checksums))), &mut databases, syncs)?;
    Ok((databases, records))
}

fn lock_databases(tasks: &[BackupTask], results: &mut BatchResults) -> Databases {
    let mut databases = Databases::default();
    results.run_step(tasks, |task| task.lock_databases(&mut databases));
    databases
}

fn build_records<'a>(
    tasks: &[(&'a BackupTask<'a>, &Checksums)],
    databases: &mut Databases,
    syncs: &mut PendingSyncs,
) -> Result<Records<'a>> {
    let mut documents = IndexDocuments::new();
    let mut records = Vec::new();
    for &(task, checksums) in tasks {
        records.push((task, task.build_record(checksums.clone(), databases, &mut documents, syncs)?));
    }
    Ok(records)
}

/// Makes the records durable, then removes the index entries and commits the deletion of the rows.
fn commit_removal(records: &Records, run_id: &str, mut databases: Databases, syncs: &mut PendingSyncs) -> Result<()> {
    for (task, record) in records {
        disk::write_new(&task.get_temp_record_path(), &json::to_bytes(record)?, syncs)?;
    }
    syncs.flush()?;
    for (task, _) in records {
        disk::rename_file(&task.get_temp_record_path(), &task.directory.join(record::RECORD_FILE), syncs)?;
    }
    syncs.flush()?;
    remove_index_entries(records.iter().flat_map(|(_, record)| &record.entries), run_id, &mut databases, syncs)?;
    databases.commit()
}

/// Edits each index once. Entries are matched by their bytes, so that only those in a record are removed.
fn remove_index_entries<'a>(
    entries: impl Iterator<Item = &'a RemovedIndexEntry>,
    run_id: &str,
    databases: &mut Databases,
    syncs: &mut PendingSyncs,
) -> Result<()> {
    let mut entries_by_index: IndexMap<&SessionIndex, HashSet<&[u8]>> = IndexMap::new();
    for entry in entries {
        entries_by_index.entry(&entry.index).or_default().insert(entry.bytes.trim_ascii());
    }
    for (index, saved_entries) in entries_by_index {
        index_edit::edit_index(index, run_id, databases, syncs, |document| {
            document.items.retain(|item| !saved_entries.contains(item.bytes.trim_ascii()));
            Ok(())
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::*;
    use crate::changes::{RemovalPlan, RowFilter};
    use crate::support::sqlite;

    #[test]
    fn a_changed_session_keeps_its_rows_while_the_others_are_saved() {
        for journal_mode in ["WAL", "DELETE"] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("store.db");
            // The rows exceed the cache, so their deletion reaches the disk before it is committed.
            let sql = format!(
                "PRAGMA journal_mode = {journal_mode}; CREATE TABLE notes (session, text); INSERT INTO notes
                 SELECT value, zeroblob(7000000) FROM json_each('[\"a\", \"a\", \"changed\", \"b\"]')"
            );
            Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
            let list_sessions = || {
                sqlite::read_snapshot(&path, |connection| {
                    sqlite::query_column::<String, Vec<_>>(connection, "SELECT session FROM notes", [])
                })
            };
            let plans = ["a", "changed", "b"].map(|id| {
                let mut plan = RemovalPlan::default();
                plan.artifacts.rows.push(RowFilter::from_key(&path, "notes", "session", id));
                (id, LockedPlan::acquire(plan, true).unwrap())
            });
            let tasks = plans.each_ref().map(|(id, locked_plan)| BackupTask {
                directory: directory.path().join(id),
                operation: None,
                locked_plan,
                session_path: &path,
                dependent_indices: &[],
                has_unchanged_rows: Box::new(move || Ok(list_sessions()?.len() == 4 && *id != "changed")),
            });
            let mut results = BatchResults::new(tasks.len());
            move_to_backups(&tasks, "run", &mut results);

            let codes =
                Vec::from_iter(results.into_vec().into_iter().map(|result| result.err().map(|error| error.code)));
            assert_eq!(codes, [None, Some(ErrorCode::SourceChanged), None], "{journal_mode}");
            assert_eq!(list_sessions().unwrap(), ["changed"]);
            let saved_counts = tasks.each_ref().map(|task| {
                let record = BackupRecord::read(&task.directory).unwrap()?;
                assert!(record.matches_rows(&task.directory.join(record::ROWS_FILE)).unwrap());
                Some(record.rows[0].count)
            });
            assert_eq!(saved_counts, [Some(2), None, Some(1)]);
        }
    }
}
