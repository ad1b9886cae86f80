//! The second phase of a move: moving the sources to their backups.

use super::backup::{self, BackupTask};
use super::batch_results::BatchResults;
use super::proof::{Deletion, verify_deletion};
use super::{LockedPlan, Operation, OperationState, Transaction};
use crate::error::Result;
use crate::stores::Session;

/// A source to remove. Its target has been verified and registered.
pub struct SourceRemoval {
    pub operation: Operation,
    pub locked_plan: LockedPlan,
    pub source: Session,
    pub target: Session,
    /// The source's hash when it was read.
    pub sha256: Option<String>,
    /// The indices of the earlier removals whose sessions depend on this one.
    pub dependent_indices: Vec<usize>,
}

impl SourceRemoval {
    /// A change to a file is detected by its size and mtime. Rows must be read and hashed again.
    fn has_unchanged_rows(&self) -> Result<bool> {
        Ok(!self.source.is_in_shared_file || self.source.hash_rows()? == self.sha256)
    }
}

impl Transaction {
    /// Moves each source to its backup. One that fails is restored, and its operation remains a copy.
    pub(crate) fn remove_sources(&mut self, removals: &[SourceRemoval]) -> Vec<Result<()>> {
        let mut operations = Vec::new();
        for removal in removals {
            // Only the journal's version has the hash of the target's rows.
            let operation = self.journal.get(&removal.operation.id).unwrap_or(&removal.operation);
            operations.push(Operation { state: OperationState::Cutting, ..operation.clone() });
        }
        let Some(run_id) = operations.first().map(|operation| operation.run_id.as_str()) else { return Vec::new() };
        let mut results = BatchResults::new(removals.len());
        results.run_step_in_parallel(removals, |removal| {
            let deletion = Deletion::Source { target: Some(&removal.target) };
            verify_deletion(&self.env, &self.journal, &removal.operation, deletion)
        });
        results.apply_shared_result(self.set_cutting(&operations));

        let mut tasks = Vec::new();
        for (removal, operation) in removals.iter().zip(&operations) {
            tasks.push(BackupTask {
                directory: self.journal.get_backup_directory(operation),
                operation: Some(operation),
                locked_plan: &removal.locked_plan,
                session_path: &removal.source.path,
                dependent_indices: &removal.dependent_indices,
                has_unchanged_rows: Box::new(|| removal.has_unchanged_rows()),
            });
        }
        backup::move_to_backups(&tasks, run_id, &mut results);
        let journal_result = self.journal.set_state(results.iter_ok(&operations), OperationState::Moved);
        results.apply_shared_result(journal_result);

        let failed: Vec<&Operation> = results.iter_failed(&operations).collect();
        // The first error is reported. If the rollback fails too, recovery repeats it.
        let _ = self.roll_back_removals(&failed);
        results.into_vec()
    }

    /// Journals `operations`, which are `cutting`. A move that reuses an earlier copy has no line in the journal yet.
    fn set_cutting(&mut self, operations: &[Operation]) -> Result<()> {
        let (journalled, unjournalled): (Vec<_>, Vec<_>) =
            operations.iter().partition(|operation| self.journal.get(&operation.id).is_some());
        self.journal.set_state(journalled, OperationState::Cutting)?;
        self.journal.add_operations(unjournalled)
    }
}
