//! Adding turns to an existing session, and removing them again.
//!
//! The turns appear atomically: a file is replaced by an extended copy, and rows are inserted in one SQLite transaction.
//! They are removed by one truncation or one transaction, and only while nothing follows them.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use rusqlite::params;

use super::databases::Databases;
use super::disk::{self, PendingSyncs};
use super::{LockedPlan, Operation, OperationState, Transaction};
use crate::changes::{AppendPlan, AppendRecord, AppendedRange, CellUpdate, FileContent};
use crate::dialogue;
use crate::env::Env;
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::readers::ReadOptions;
use crate::stores::Session;
use crate::support::files::{self, FileVersion};
use crate::support::{hash, sqlite};

/// Turns to append. The operation's `append` is the inverse of `plan`, and its digest is that of the extended session.
pub struct NewAppend {
    pub plan: AppendPlan,
    /// The version of the target's file from before it was read.
    pub base_version: Option<FileVersion>,
    pub manifest: Vec<u8>,
    /// The locks that exclude the target's client.
    pub _locked_plan: LockedPlan,
}

/// What a target has of the turns that an operation appends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AppendState {
    Absent,
    /// They are unchanged, and nothing follows them.
    Last,
    /// They were appended, and the session has changed since.
    Continued,
}

impl Transaction {
    /// Appends the turns, and verifies the session. After an error the session is as it was.
    pub(crate) fn append_turns(&mut self, operation: &Operation, append: &NewAppend) -> Result<()> {
        let Some(record) = &operation.append else { return Ok(()) };
        self.journal.add_operations([operation])?;
        let result = write_turns(operation, append).and_then(|()| read_back(&self.env, operation));
        match result {
            Ok(rows_hash) => self.journal.set_copied(vec![(operation, rows_hash)]),
            Err(error) => {
                // The first error is reported. If the rollback fails too, recovery decides.
                let _ = self.roll_back_append(operation, record);
                Err(error)
            }
        }
    }

    /// The caller still holds the target's locks, so no client can depend on the new turns.
    fn roll_back_append(&mut self, operation: &Operation, record: &AppendRecord) -> Result<()> {
        if has_turns(operation, record)? {
            remove_turns(operation, record, || Ok(true))?;
        }
        self.abort_append(operation)
    }

    fn abort_append(&mut self, operation: &Operation) -> Result<()> {
        remove_private_files(operation)?;
        self.journal.set_state([operation], OperationState::RolledBack)
    }

    /// Completes an interrupted append whose turns are in the session, because a client may have used them since.
    pub(super) fn recover_append(&mut self, operation: &Operation) -> Result<()> {
        let Some(record) = &operation.append else { return Ok(()) };
        if !has_turns(operation, record)? {
            return self.abort_append(operation);
        }
        // New rows were committed together with their cells.
        if record.range.is_some() {
            let mut databases = Databases::default();
            update_cells(&mut databases, &record.cells, Direction::Forward)?;
            databases.commit()?;
        }
        // The killed process may not have synced the rename.
        let mut syncs = PendingSyncs::default();
        syncs.add_directory_entry(&operation.target.path);
        syncs.flush()?;
        // Without a hash, an undo keeps the rows.
        let rows_hash = read_back(&self.env, operation).unwrap_or_default();
        self.journal.set_copied(vec![(operation, rows_hash)])
    }
}

fn write_turns(operation: &Operation, append: &NewAppend) -> Result<()> {
    let mut syncs = PendingSyncs::default();
    disk::create_directories(files::get_parent(&operation.manifest_path), &mut syncs)?;
    disk::write_new(&operation.manifest_path, &append.manifest, &mut syncs)?;
    syncs.flush()?;
    // A locked database fails the append before the file has changed.
    let mut databases = Databases::default();
    for rows in &append.plan.rows {
        let Some(database) = databases.lock(&rows.database)? else {
            return Err(Error::at(ErrorCode::NotInitialised, &rows.database, "the database does not exist"));
        };
        database.insert_rows(rows).with_path(&rows.database)?;
    }
    update_cells(&mut databases, &append.plan.cells, Direction::Forward)?;
    if let Some(lines) = &append.plan.lines {
        extend_file(operation, lines, append.base_version)?;
    }
    databases.commit()
}

fn extend_file(operation: &Operation, lines: &FileContent, base_version: Option<FileVersion>) -> Result<()> {
    let path = &operation.target.path;
    let temp_path = disk::get_temp_path(path, &operation.id);
    let mut syncs = PendingSyncs::default();
    disk::copy_file(path, &temp_path, &mut syncs)?;
    disk::append_content(&temp_path, lines, &mut syncs)?;
    syncs.flush()?;
    let range = operation.append.as_ref().and_then(|record| record.range.as_ref());
    let is_complete =
        files::starts_with_file(&temp_path, path)? && range.map_or(Ok(false), |range| has_range(&temp_path, range))?;
    // This is the last check before the rename, and a change also explains an incomplete copy.
    if FileVersion::read(path) != base_version {
        let cause = format!("session {} changed while its new turns were prepared", operation.target.id);
        return Err(Error::at(ErrorCode::SourceChanged, path, cause).hint("close it in its client, and try again"));
    }
    if !is_complete {
        let cause = format!("the temporary file {} differs from the bytes written", files::get_name(&temp_path));
        return Err(Error::at(ErrorCode::Verification, path, cause).hint("check the disk"));
    }
    disk::rename_over(&temp_path, path, &mut syncs)?;
    syncs.flush()
}

/// Verifies that the target has its previous messages and then the new ones. Returns the hash of its rows.
fn read_back(env: &Env, operation: &Operation) -> Result<Option<String>> {
    let target = operation.target.to_session(env)?;
    let parsed = target.read(ReadOptions { hash: target.is_in_shared_file, ..ReadOptions::default() })?;
    if dialogue::compute_digest(&parsed.dialogue.messages, &target.id) != operation.digest {
        let cause = format!("the updated session does not read back as its {} messages", operation.message_count);
        return Err(Error::at(ErrorCode::Verification, &target.path, cause).hint("omit --update to create a new copy"));
    }
    Ok(parsed.sha256)
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Backward,
}

fn update_cells(databases: &mut Databases, cells: &[CellUpdate], direction: Direction) -> Result<()> {
    let mut cells = Vec::from_iter(cells);
    if direction == Direction::Backward {
        cells.reverse();
    }
    for cell in cells {
        let Some(database) = databases.lock(&cell.row.database)? else { continue };
        let [new_value, old_value] =
            if direction == Direction::Forward { [cell.after, cell.before] } else { [cell.before, cell.after] };
        let result = database.connection.execute(&cell.to_sql(), params![cell.row.value, new_value, old_value]);
        result.with_path(&cell.row.database)?;
    }
    Ok(())
}

fn has_range(path: &Path, range: &AppendedRange) -> Result<bool> {
    let Some((mut file, _)) = ignore_not_found(files::open_regular(path))? else { return Ok(false) };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(range.offset)).with_path(path)?;
    file.take(range.length).read_to_end(&mut bytes).with_path(path)?;
    Ok(hash::hash_bytes(bytes) == range.sha256)
}

/// Whether the recorded file or database has the turns, whatever follows them.
fn has_turns(operation: &Operation, record: &AppendRecord) -> Result<bool> {
    if let Some(range) = &record.range {
        return has_range(&operation.target.path, range);
    }
    let Some(rows) = record.rows.first() else { return Ok(false) };
    let has_rows = sqlite::read_snapshot(&rows.database, |connection| {
        Ok(connection.prepare(&rows.to_sql("SELECT 1"))?.exists([&rows.value])?)
    });
    Ok(ignore_not_found(has_rows)? == Some(true))
}

/// `target` is the session as its store lists it now.
pub(super) fn inspect_turns(operation: &Operation, record: &AppendRecord, target: &Session) -> Result<AppendState> {
    // The client has continued or archived the session in another file.
    if !files::is_same_file(&target.path, &operation.target.path) {
        return Ok(AppendState::Continued);
    }
    let has_turns = has_turns(operation, record)?;
    if let Some(range) = &record.range {
        return Ok(match FileVersion::read(&target.path).map(|version| version.size) {
            Some(size) if size == range.offset => AppendState::Absent,
            Some(size) if has_turns && size == range.offset + range.length => AppendState::Last,
            _ => AppendState::Continued,
        });
    }
    if !has_turns {
        return Ok(AppendState::Absent);
    }
    let rows_hash = operation.fingerprints.as_ref().and_then(|recorded| recorded.target_rows_hash.as_ref());
    let parsed = target.read(ReadOptions { hash: true, ..ReadOptions::default() })?;
    Ok(if parsed.sha256.as_ref() == rows_hash { AppendState::Last } else { AppendState::Continued })
}

/// Removes the turns of an operation whose state is [`AppendState::Last`], or finishes that if they are absent.
pub(super) fn revert_append(operation: &Operation, record: &AppendRecord, target: &Session) -> Result<()> {
    remove_turns(operation, record, || Ok(inspect_turns(operation, record, target)? != AppendState::Continued))?;
    remove_private_files(operation)
}

/// `is_unchanged` is called under the write locks of the databases.
fn remove_turns(operation: &Operation, record: &AppendRecord, is_unchanged: impl Fn() -> Result<bool>) -> Result<()> {
    let path = &operation.target.path;
    let mut databases = Databases::default();
    for rows in &record.rows {
        databases.lock(&rows.database)?;
    }
    let file_size = FileVersion::read(path).map_or(0, |version| version.size);
    let has_later_lines = record.range.as_ref().is_some_and(|range| file_size > range.offset + range.length);
    if has_later_lines || !is_unchanged()? {
        let cause = format!("session {} changed while its appended turns were removed", operation.target.id);
        return Err(Error::at(ErrorCode::SourceChanged, path, cause).hint("close it in its client, and try again"));
    }
    // If the rows are absent, the values of the cells are the client's.
    let should_restore_cells = record.range.is_some() || has_turns(operation, record)?;
    for rows in record.rows.iter().rev().chain(&record.cache_rows) {
        if let Some(database) = databases.lock(&rows.database)? {
            database.delete_rows(rows, &mut |_, _| Ok(())).with_path(&rows.database)?;
        }
    }
    if should_restore_cells {
        update_cells(&mut databases, &record.cells, Direction::Backward)?;
    }
    // The cache is deleted first, so that it is never ahead of the file.
    databases.commit()?;
    let mut syncs = PendingSyncs::default();
    if let Some(range) = record.range.as_ref().filter(|range| file_size > range.offset) {
        disk::truncate_file(path, range.offset, &mut syncs)?;
    }
    syncs.flush()
}

/// Removes the manifest and the temporary file of `operation`.
fn remove_private_files(operation: &Operation) -> Result<()> {
    let mut syncs = PendingSyncs::default();
    disk::remove_file(&disk::get_temp_path(&operation.target.path, &operation.id), &mut syncs)?;
    disk::remove_file(&operation.manifest_path, &mut syncs)?;
    syncs.flush()
}
