//! Finishing or rolling back the operations that a crash or an error left pending.
//!
//! A truncated journal shows finished operations as pending, so recovery relies on the stores and the backups instead.

use indexmap::IndexMap;

use super::batch_results::BatchResults;
use super::disk::{self, PendingSyncs};
use super::locator::{TargetComparison, locate_sessions};
use super::proof::{Deletion, verify_deletion};
use super::restore::{self, Fidelity, RestoreReason};
use super::{Operation, OperationState, Transaction, publish, record};
use crate::changes::SPOOL_FILE_PREFIX;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::Session;
use crate::support::files;

/// The result of recovering an interrupted operation.
#[derive(Debug, Clone)]
pub struct RecoveredOperation {
    /// The operation, in the state in which it was found.
    pub operation: Operation,
    /// Its state now, or why it is still pending.
    pub outcome: Result<OperationState>,
}

impl Transaction {
    pub(super) fn recover(&mut self) -> Vec<RecoveredOperation> {
        // If these fail, the next run repeats them.
        let _ = self.remove_spool_files();
        let _ = self.clean_backup_root();
        let mut groups: IndexMap<(String, OperationState, bool), Vec<Operation>> = IndexMap::new();
        for operation in self.journal.operations().into_iter().filter(|operation| operation.state.is_pending()) {
            groups
                .entry((operation.run_id.clone(), operation.state, operation.is_append()))
                .or_default()
                .push(operation.clone());
        }
        let mut recovered = Vec::new();
        // A later group of a batch was removed after an earlier one, so it is restored first.
        for ((_, state, is_append), group) in groups.into_iter().rev() {
            let operations: Vec<&Operation> = group.iter().collect();
            let is_replacement = operations.iter().any(|operation| operation.replacement.is_some());
            let results = match state {
                OperationState::Cutting if is_replacement => self.roll_back_sources(&operations),
                OperationState::Writing if is_replacement => self.recover_installs(&operations),
                OperationState::Writing if is_append => {
                    operations.iter().map(|operation| self.recover_append(operation)).collect()
                }
                OperationState::Writing => self.recover_writes(&operations),
                OperationState::Cutting => self.roll_back_removals(&operations),
                _ => self.finish_undo(&operations, false).into_iter().map(|result| result.map(drop)).collect(),
            };
            for (operation, result) in group.into_iter().zip(results) {
                let state = self.journal.get(&operation.id).map_or(operation.state, |current| current.state);
                let outcome = if state.is_pending() { result.map(|()| state) } else { Ok(state) };
                recovered.push(RecoveredOperation { operation, outcome });
            }
        }
        recovered
    }

    fn remove_spool_files(&self) -> Result<()> {
        for path in files::list_directory(&self.env.asb_home())? {
            if files::get_name(&path).starts_with(SPOOL_FILE_PREFIX) {
                disk::remove_file(&path, &mut PendingSyncs::default())?;
            }
        }
        Ok(())
    }

    /// Finishes the deletion of backups, and restores each target whose removal did not finish.
    fn clean_backup_root(&self) -> Result<()> {
        for directory in self.journal.list_irregular_backups() {
            let name = files::get_name(&directory);
            if name.ends_with(record::DELETED_SUFFIX) {
                disk::remove_tree(&directory)?;
            } else if let Some(id) =
                name.strip_suffix(record::STAGED_SUFFIX).or(name.strip_suffix(record::REMOVED_SUFFIX))
            {
                // Without a line in the journal, nothing shows that this is not the only copy of a target.
                let is_staged = name.ends_with(record::STAGED_SUFFIX);
                if self.journal.get(id).map_or(is_staged, |operation| !operation.state.is_pending()) {
                    disk::remove_tree(&directory)?;
                }
            } else if let Some(operation) = name.strip_suffix(record::TARGET_SUFFIX).and_then(|id| self.journal.get(id))
            {
                self.restore_targets(&[operation])?;
            }
        }
        Ok(())
    }

    /// Keeps each target that is complete or in use, and rolls back the others.
    fn recover_writes(&mut self, operations: &[&Operation]) -> Vec<Result<()>> {
        let targets = locate_sessions(&self.env, operations, |operation| &operation.target);
        let sources = locate_sessions(&self.env, operations, |operation| &operation.source);
        let mut kept = Vec::new();
        let mut rolled_back = Vec::new();
        let mut results = BatchResults::new(operations.len());
        results.run_step(operations.iter().zip(targets).zip(sources), |((&operation, target), source)| {
            let target = match target {
                Err(error) if is_inconclusive(operation, &error) => return Err(error),
                target => target.unwrap_or_default(),
            };
            if let Some(target) = target
                && self.must_keep_target(operation, &target, source.unwrap_or_default())?
            {
                kept.push(operation);
            } else {
                rolled_back.push(operation);
            }
            Ok(())
        });
        results.apply_shared_result(self.keep_targets(&kept));
        results.apply_shared_result(self.roll_back_writes(&rolled_back));
        results.into_vec()
    }

    /// Whether `target` is complete, has been used, or may be the only copy.
    fn must_keep_target(&self, operation: &Operation, target: &Session, source: Option<Session>) -> Result<bool> {
        let comparison = match operation.compare_target(target) {
            Ok(comparison) => comparison,
            Err(error) if is_inconclusive(operation, &error) => return Err(error),
            Err(_) => return Ok(publish::was_modified(operation)),
        };
        if comparison != TargetComparison::Same {
            // Rows are written in one SQLite transaction, so different rows were written by the client.
            return Ok(operation.target.is_in_shared_file || publish::was_modified(operation));
        }
        if publish::was_modified(operation) || publish::is_registered(operation)? {
            return Ok(true);
        }
        let deletion = Deletion::Target { target, source: source.as_ref() };
        Ok(verify_deletion(&self.env, &self.journal, operation, deletion).is_err())
    }

    fn keep_targets(&mut self, operations: &[&Operation]) -> Result<()> {
        let mut syncs = PendingSyncs::default();
        for operation in operations {
            publish::remove_temp_files(operation, &mut syncs)?;
            // The killed process may not have synced them.
            let created = &operation.created;
            let index_files = created.entries.iter().map(|entries| &entries.index.file);
            for path in created.files.iter().map(|file| &file.path).chain(index_files) {
                syncs.add_file(path);
                syncs.add_directory_entry(path);
            }
            for directory in &created.directories {
                syncs.add_directory_entry(directory);
            }
        }
        syncs.flush()?;
        self.journal.set_state(operations.iter().copied(), OperationState::Copied)
    }

    /// Restores the sources of unfinished removals. Both copies then exist, and a retry repeats the removal.
    pub(super) fn roll_back_removals(&mut self, operations: &[&Operation]) -> Vec<Result<()>> {
        self.roll_back_removals_to(operations, OperationState::Copied)
    }

    /// Restores the sources, and sets each operation whose source is restored to `state`.
    pub(super) fn roll_back_removals_to(
        &mut self,
        operations: &[&Operation],
        state: OperationState,
    ) -> Vec<Result<()>> {
        let mut results = self.restore_sources(operations, RestoreReason::Rollback);
        let mut still_moved = Vec::new();
        for (&operation, error) in results.iter_errors(operations) {
            if !error.is_transient() {
                still_moved.push(operation);
            }
        }
        let restored = results.iter_ok(operations).copied();
        let journal_result = self
            .journal
            .set_state(still_moved, OperationState::Moved)
            .and_then(|()| self.journal.set_state(restored, state));
        results.apply_shared_result(journal_result);
        results.into_vec()
    }

    /// Restores the backup of each operation that has one, and deletes it once the source is verified.
    pub(super) fn restore_sources(&self, operations: &[&Operation], reason: RestoreReason) -> BatchResults {
        let backups: Vec<_> =
            operations.iter().map(|&operation| (self.journal.get_backup_directory(operation), operation)).collect();
        let fidelities = restore::restore_backups(&backups, reason);
        let mut results = BatchResults::new(operations.len());
        results.run_step(operations.iter().zip(fidelities), |(&operation, fidelity)| {
            if fidelity? == Fidelity::Exact {
                return Ok(());
            }
            let source = locate_sessions(&self.env, &[operation], |operation| &operation.source).remove(0)?;
            verify_deletion(&self.env, &self.journal, operation, Deletion::RestoredBackup { source: source.as_ref() })
        });
        let restored: Vec<_> = results.iter_ok(&backups).map(|(directory, _)| directory.clone()).collect();
        results.apply_shared_result(record::delete_backups(&restored));
        results
    }
}

/// Whether `error`, from reading the target, leaves open whether it was used. A file can be compared with its recorded
/// hash instead, but rows in a shared database cannot.
fn is_inconclusive(operation: &Operation, error: &Error) -> bool {
    operation.target.is_in_shared_file && error.code != ErrorCode::NotFound
}
