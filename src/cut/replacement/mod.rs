//! Deleting, restoring and relocating: the source is set aside, and then the target is written in its native form.
//!
//! ```text
//! cutting ─▶ writing ─▶ moved (a source is set aside) or copied (none is)
//!    │  ▲       │
//!    ▼  └───────┘
//! rolled-back
//! ```
//!
//! The target is first staged in `$ASB_HOME` in the layout of a backup, so that writing it is the idempotent restore of
//! that backup. Recovery rolls `cutting` back, and finishes `writing`. The source and the target can have the same
//! paths and keys, so the target's additions are removed only in the state `writing`, when the source is entirely gone.

mod shared;
mod staging;
mod target;
mod undo;

use std::path::PathBuf;

use rayon::prelude::*;

pub use self::target::ReplacementTarget;
pub(super) use self::undo::preview_undo;
use super::backup::{self, BackupTask};
use super::batch_results::BatchResults;
use super::disk::{self, PendingSyncs};
use super::locator::locate_sessions;
use super::record::{BackupPaths, BackupRecord};
use super::restore::{self, RestoreReason};
use super::{LockedPlan, Operation, OperationState, Transaction, publish, record};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::Session;
use crate::support::{project_paths, sqlite};

/// An operation in the state `cutting`, with its changes.
pub struct Replacement<'a> {
    pub operation: Operation,
    /// What is set aside, and the locks that exclude the client.
    pub locked_plan: LockedPlan,
    /// False if the plan has only locks.
    pub has_source: bool,
    /// See [`BackupTask`].
    pub dependent_indices: Vec<usize>,
    pub has_unchanged_rows: Box<dyn Fn() -> Result<bool> + Send + Sync + 'a>,
    pub target: Option<ReplacementTarget>,
}

impl Transaction {
    /// Applies the replacements, which are of one run. One that fails is rolled back.
    pub(crate) fn apply_replacements(&mut self, replacements: &mut [Replacement]) -> Vec<Result<()>> {
        let mut results = BatchResults::new(replacements.len());
        // Until the journal has its operation, a staged directory is deleted by the next recovery.
        let staging_results: Vec<_> = replacements
            .par_iter_mut()
            .map(|Replacement { operation, target, .. }| match target {
                Some(target) => staging::stage_target(target, operation, &self.get_staging_directory(operation)),
                None => Ok(Default::default()),
            })
            .collect();
        let mut syncs = PendingSyncs::default();
        results.run_step(staging_results, |result| result.map(|staged_syncs| syncs.merge(staged_syncs)));
        results.apply_shared_result(syncs.flush());

        let operations: Vec<&Operation> = replacements.iter().map(|replacement| &replacement.operation).collect();
        let journalled: Vec<&Operation> = results.iter_ok(&operations).copied().collect();
        let journal_result = self.journal.add_operations(journalled.iter().copied());
        results.apply_shared_result(journal_result);
        self.set_sources_aside(replacements, &mut results);

        let (mut writes, deletions): (Vec<&Operation>, Vec<&Operation>) =
            results.iter_ok(&operations).partition(|operation| !operation.target.is_unknown());
        let journal_result = self
            .journal
            .set_state(deletions, OperationState::Moved)
            .and_then(|()| self.journal.set_state(writes.iter().copied(), OperationState::Writing));
        results.apply_shared_result(journal_result);
        let mut failed: Vec<&Operation> = results.iter_failed(&operations).copied().collect();
        failed.retain(|operation| self.journal.get(&operation.id).is_some());
        // The first error is reported. If the rollback fails too, recovery repeats it.
        let _ = self.roll_back_sources(&failed);

        writes.retain(|write| self.journal.get(&write.id).is_some_and(|write| write.state == OperationState::Writing));
        let mut write_results = self.install_targets(&writes, true).into_iter();
        results.run_step(&operations, |operation| {
            if operation.target.is_unknown() { Ok(()) } else { write_results.next().unwrap_or(Ok(())) }
        });
        let _ = self.delete_unused_staging(&operations);
        results.into_vec()
    }

    fn get_staging_directory(&self, operation: &Operation) -> PathBuf {
        self.journal.get_work_directory(operation, record::STAGED_SUFFIX)
    }

    fn delete_unused_staging(&self, operations: &[&Operation]) -> Result<()> {
        let finished = operations
            .iter()
            .filter(|operation| self.journal.get(&operation.id).is_none_or(|current| !current.state.is_pending()));
        record::delete_backups(&Vec::from_iter(finished.map(|operation| self.get_staging_directory(operation))))
    }

    fn set_sources_aside(&self, replacements: &[Replacement], results: &mut BatchResults) {
        let with_source = |(_, replacement): &(usize, &Replacement)| replacement.has_source;
        let sources: Vec<(usize, &Replacement)> =
            results.iter_ok(replacements.iter().enumerate()).filter(with_source).collect();
        let mut tasks = Vec::new();
        for (_, Replacement { operation, locked_plan, dependent_indices, has_unchanged_rows, .. }) in &sources {
            tasks.push(BackupTask {
                directory: self.journal.get_backup_directory(operation),
                operation: Some(operation),
                locked_plan,
                session_path: &operation.source.path,
                dependent_indices,
                has_unchanged_rows: Box::new(has_unchanged_rows),
            });
        }
        let Some((_, first)) = sources.first() else { return };
        let mut source_results = BatchResults::new(tasks.len());
        backup::move_to_backups(&tasks, &first.operation.run_id, &mut source_results);
        for ((index, _), error) in source_results.iter_errors(&sources) {
            results.set_error(*index, error.clone());
        }
    }

    /// Rolls back operations in the state `cutting`. One whose source cannot be restored becomes `moved`.
    pub(super) fn roll_back_sources(&mut self, operations: &[&Operation]) -> Vec<Result<()>> {
        let results = self.roll_back_removals_to(operations, OperationState::RolledBack);
        let _ = self.delete_unused_staging(operations);
        results
    }

    /// Finishes operations in the state `writing`.
    pub(super) fn recover_installs(&mut self, operations: &[&Operation]) -> Vec<Result<()>> {
        // The source is back in its store, so what has the target's paths and keys is not the target.
        let is_rolled_back = |operation: &Operation| {
            !operation.source.is_unknown() && !record::has_record(&self.journal.get_backup_directory(operation))
        };
        let rolled_back_flags: Vec<bool> = operations.iter().map(|operation| is_rolled_back(operation)).collect();
        let (rolled_back, pending): (Vec<&Operation>, Vec<&Operation>) =
            operations.iter().partition(|operation| is_rolled_back(operation));
        let journal_result = self.journal.set_state(rolled_back, OperationState::RolledBack);
        let mut install_results = self.install_targets(&pending, false).into_iter();
        let mut results = Vec::new();
        for is_rolled_back in rolled_back_flags {
            results.extend(if is_rolled_back { Some(journal_result.clone()) } else { install_results.next() });
        }
        let _ = self.delete_unused_staging(operations);
        results
    }

    /// Writes the staged targets, and checks that their stores list them. `is_locked` is false in a recovery, before which
    /// a client may have used a target.
    fn install_targets(&mut self, operations: &[&Operation], is_locked: bool) -> Vec<Result<()>> {
        // A backup is restored from the last one to the first.
        let staged: Vec<_> =
            operations.iter().rev().map(|&operation| (self.get_staging_directory(operation), operation)).collect();
        let mut results = BatchResults::new(operations.len());
        let restore_results = restore::restore_backups(&staged, RestoreReason::Install).into_iter().rev();
        results.run_step(restore_results, |result| result.map(drop).map_err(adapt_conflict_error));

        let targets = locate_sessions(&self.env, operations, |operation| &operation.target);
        let mut outcomes = results.into_vec();
        let mut finished = Vec::new();
        let mut failed = Vec::new();
        for ((&operation, target), outcome) in operations.iter().zip(targets).zip(&mut outcomes) {
            let is_in_use = match &target {
                _ if is_locked => false,
                Ok(Some(target)) => {
                    !record::has_record(&self.get_staging_directory(operation))
                        || !undo::is_unchanged(operation, target)
                }
                Ok(None) => false,
                Err(_) => true,
            };
            if outcome.is_ok() && !is_in_use {
                *outcome = check_listed(operation, target);
            }
            match outcome {
                Err(error) if !is_locked && error.is_transient() => {}
                Err(_) if !is_in_use => failed.push(operation),
                _ => finished.push(operation),
            }
        }
        let (replaced, created): (Vec<&Operation>, Vec<&Operation>) = finished
            .into_iter()
            .partition(|operation| record::has_record(&self.journal.get_backup_directory(operation)));
        let journal_result = self
            .journal
            .set_state(replaced, OperationState::Moved)
            .and_then(|()| self.journal.set_state(created, OperationState::Copied));
        // The first error is reported. If the rollback fails too, recovery repeats it.
        let _ = self.roll_back_installs(&failed);
        outcomes.into_iter().map(|outcome| outcome.and(journal_result.clone())).collect()
    }

    fn roll_back_installs(&mut self, operations: &[&Operation]) -> Result<()> {
        let mut syncs = PendingSyncs::default();
        let mut installed = Vec::new();
        for operation in operations {
            let directory = self.get_staging_directory(operation);
            let record = BackupRecord::read_or_default(&directory);
            for (index, path) in record.files.iter().enumerate() {
                disk::remove_file(&BackupPaths::new(&directory, index, path).incoming_temp, &mut syncs)?;
            }
            installed.push(retain_installed_rows(operation, &record)?);
        }
        publish::roll_back_additions(&Vec::from_iter(&installed))?;
        self.journal.set_state(operations.iter().copied(), OperationState::Cutting)?;
        self.roll_back_sources(operations).into_iter().collect::<Result<()>>()?;
        shared::remove_unused_additions(&self.env, operations)
    }
}

/// `operation` with filters that select no row of another session which has an ID of the staged `record`.
fn retain_installed_rows(operation: &Operation, record: &BackupRecord) -> Result<Operation> {
    let mut operation = operation.clone();
    let filters = &mut operation.created.rows;
    // Without the record, nothing shows whose rows the filters select.
    if operation.target.unique_id.is_some() && record.reusable_ids.is_empty() {
        filters.clear();
    }
    for id in record.reusable_ids.iter().filter(|id| id.row.database.exists()) {
        let stored_id = sqlite::read_snapshot(&id.row.database, |connection| Ok(id.find_stored_id(connection)?))?;
        filters.retain(|filter| stored_id.is_some() || filter.value != id.row.value);
        for filter in filters.iter_mut().filter(|filter| filter.value == id.row.value) {
            filter.value = stored_id.unwrap_or_default().into();
        }
    }
    Ok(operation)
}

fn adapt_conflict_error(error: Error) -> Error {
    match error.code {
        ErrorCode::Exists => error.hint("rename or delete the other session in its client, and try again"),
        _ => error,
    }
}

/// The read-back: the bytes of each file were verified, so it remains to check that the store finds the session.
fn check_listed(operation: &Operation, target: Result<Option<Session>>) -> Result<()> {
    let expected_cwd = operation.target.cwd.as_deref();
    let cause = match target? {
        None => "the store does not list the written session",
        Some(target)
            if target
                .cwd
                .as_deref()
                .zip(expected_cwd)
                .is_some_and(|(cwd, expected)| !project_paths::is_same_path(cwd, expected)) =>
        {
            "the store lists the written session in another working directory"
        }
        Some(_) => return Ok(()),
    };
    Err(Error::at(ErrorCode::Verification, operation.target.display_path(), cause))
}
