//! Undoing operations: the source is restored first, then the target is removed unless it has changed.

use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;

use super::append::{self, AppendState};
use super::backup::{self, BackupTask};
use super::batch_results::BatchResults;
use super::locator::locate_sessions;
use super::proof::{Deletion, verify_deletion};
use super::restore::{self, RestoreReason};
use super::{Journal, LockedPlan, MAX_GROUP_SIZE, Operation, OperationState, Transaction, expiry, publish, record};
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{self, Session};

/// What an undo does with the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TargetOutcome {
    /// It contained only what asb wrote, and is removed.
    Removed,
    /// It has been continued or changed, and is kept.
    Kept,
    /// It no longer existed.
    Gone,
    /// The turns that the operation appended to it are removed.
    Reverted,
}

/// The effect of undoing one operation.
#[derive(Debug, Clone, Copy)]
pub struct UndoResult {
    /// Whether the source is restored, as it is for a move.
    pub restores_source: bool,
    /// What happens to the target.
    pub target: TargetOutcome,
}

/// A target that still exists, with its store's plan for removing it.
struct ExistingTarget {
    session: Session,
    removal_plan: Result<RemovalPlan>,
}

enum TargetPlan {
    Gone,
    Keep,
    /// The target is unchanged. The plan covers everything that its store contains for it.
    Remove {
        target: Box<Session>,
        locked_plan: Box<LockedPlan>,
    },
    /// Nothing follows the appended turns.
    Revert {
        target: Box<Session>,
        _locked_plan: Box<LockedPlan>,
    },
}

impl TargetPlan {
    fn get_outcome(&self) -> TargetOutcome {
        match self {
            Self::Gone => TargetOutcome::Gone,
            Self::Keep => TargetOutcome::Kept,
            Self::Remove { .. } => TargetOutcome::Removed,
            Self::Revert { .. } => TargetOutcome::Reverted,
        }
    }
}

/// Decides what an undo does with each target.
struct TargetPlanner<'a> {
    env: &'a Env,
    journal: &'a Journal,
    is_apply: bool,
    force: bool,
}

impl TargetPlanner<'_> {
    fn plan_targets(&self, operations: &[&Operation]) -> Vec<Result<TargetPlan>> {
        let sources = locate_sessions(self.env, operations, |operation| &operation.source);
        let targets = self.locate_targets(operations);
        let inputs = operations.par_iter().zip(sources).zip(targets);
        inputs
            .map(|((operation, source), target)| match target? {
                Some(target) => self.plan_target(operation, source.unwrap_or_default().as_ref(), target),
                None => Ok(TargetPlan::Gone),
            })
            .collect()
    }

    fn locate_targets(&self, operations: &[&Operation]) -> Vec<Result<Option<ExistingTarget>>> {
        let sessions = locate_sessions(self.env, operations, |operation| &operation.target);
        let existing_sessions: Vec<&Session> = sessions.iter().flatten().flatten().collect();
        let mut removal_plans = stores::plan_removals(&existing_sessions, self.force).into_iter();
        let mut targets = Vec::new();
        for session in sessions {
            targets.push(match session {
                Ok(Some(session)) => {
                    Ok(removal_plans.next().map(|removal_plan| ExistingTarget { session, removal_plan }))
                }
                Ok(None) => Ok(None),
                Err(error) => Err(error),
            });
        }
        targets
    }

    fn plan_target(
        &self,
        operation: &Operation,
        source: Option<&Session>,
        target: ExistingTarget,
    ) -> Result<TargetPlan> {
        let ExistingTarget { session: target, removal_plan } = target;
        // Lock first, so that the target cannot change after the comparison. An error matters only if it is unchanged.
        let lock_result = removal_plan.and_then(|plan| LockedPlan::acquire(plan, self.is_apply));
        let append_state =
            operation.append.as_ref().map(|record| append::inspect_turns(operation, record, &target)).transpose()?;
        let is_unchanged = match append_state {
            Some(state) => state != AppendState::Continued,
            None => operation.is_target_unchanged(&target, source)?,
        };
        if !is_unchanged {
            return Ok(TargetPlan::Keep);
        }
        let locked_plan = lock_result.map_err(|error| match error.code {
            ErrorCode::SessionOpen => error.hint("close the target in its client, and undo again"),
            _ => error,
        })?;
        let RemovalPlan { guards, subagent_count, .. } = &locked_plan.plan;
        if let Some(record) = &operation.append {
            if guards.dependent_ids.iter().any(|id| !record.dependent_ids.contains(id)) {
                return Ok(TargetPlan::Keep);
            }
            if append_state == Some(AppendState::Last) {
                verify_deletion(self.env, self.journal, operation, Deletion::Target { target: &target, source })?;
            }
            return Ok(TargetPlan::Revert { target: Box::new(target), _locked_plan: Box::new(locked_plan) });
        }
        if !guards.dependent_ids.is_empty() || *subagent_count > 0 || !guards.forceable_blockers.is_empty() {
            return Ok(TargetPlan::Keep);
        }
        // A preview cannot check the source of a move, which is not restored yet.
        if self.is_apply || operation.state == OperationState::Copied {
            verify_deletion(self.env, self.journal, operation, Deletion::Target { target: &target, source })?;
        }
        Ok(TargetPlan::Remove { target: Box::new(target), locked_plan: Box::new(locked_plan) })
    }
}

pub(super) fn check_undoable(operation: &Operation) -> Result<()> {
    let id = &operation.id;
    match operation.state {
        OperationState::Purged if operation.replacement.is_some() => {
            Err(Error::new(ErrorCode::NotFound, format!("what operation {id} set aside was purged"))
                .hint("restore the session from a backup, or specify an earlier operation"))
        }
        OperationState::Purged => {
            let cause = format!("the original of operation {id} was purged, so the target is the only copy");
            Err(Error::new(ErrorCode::NotFound, cause)
                .hint("convert the target back instead, or specify an earlier operation"))
        }
        OperationState::Writing | OperationState::Cutting => {
            Err(Error::new(ErrorCode::Locked, format!("operation {id} was interrupted")).hint("run `asb recover`"))
        }
        _ => Ok(()),
    }
}

/// Adds the locations of both copies to the error of a backup that was not restored.
pub(super) fn add_locations(error: Error, journal: &Journal, operation: &Operation) -> Error {
    let backup_directory = journal.get_backup_directory(operation);
    let mut cause = format!("{}; the original remains in {}", error.cause, backup_directory.display());
    if !operation.target.is_unknown() {
        cause += &format!(", and its copy is {}", operation.target.display_path().display());
    }
    Error { cause, ..error }
}

/// What [`Transaction::undo`] would do.
pub fn preview_undo(env: &Env, journal: &Journal, operations: &[Operation], force: bool) -> Vec<Result<UndoResult>> {
    let operations: Vec<&Operation> = operations.iter().collect();
    if operations.first().is_some_and(|operation| operation.replacement.is_some()) {
        return super::replacement::preview_undo(env, journal, &operations, force);
    }
    let plans = TargetPlanner { env, journal, is_apply: false, force }.plan_targets(&operations);
    operations.into_iter().zip(plans).map(|(operation, plan)| preview_operation(journal, operation, plan)).collect()
}

fn preview_operation(journal: &Journal, operation: &Operation, plan: Result<TargetPlan>) -> Result<UndoResult> {
    check_undoable(operation)?;
    if operation.state == OperationState::Moved {
        restore::check_restorable(&journal.get_backup_directory(operation), operation, RestoreReason::Undo)
            .map_err(|error| add_locations(error, journal, operation))?;
    }
    Ok(UndoResult { restores_source: operation.state != OperationState::Copied, target: plan?.get_outcome() })
}

impl Transaction {
    /// Restores the source of each operation, then removes its target unless its user has changed it.
    /// The operations are of one run. `force` overrides the inference that a running client has a target open.
    pub fn undo(&mut self, operations: &[Operation], force: bool) -> Vec<Result<UndoResult>> {
        let mut results = BatchResults::new(operations.len());
        results.apply_shared_result(self.journal.load_connected(&[], operations));
        results.run_step(operations, |operation| {
            check_undoable(operation)?;
            if operation.state == OperationState::Moved {
                record::check_exists(&self.journal.get_backup_directory(operation))?;
            }
            Ok(())
        });
        let journal_result = self.journal.set_state(results.iter_ok(operations), OperationState::Undoing);
        results.apply_shared_result(journal_result);
        let started: Vec<&Operation> = results.iter_ok(operations).collect();
        results.merge(self.finish_undo(&started, force))
    }

    /// Completes operations in the state `undoing`, from any point at which they may have been interrupted:
    ///
    /// 1. Restore each target that an earlier attempt removed in part. On an error, all remain `undoing`.
    /// 2. Restore each source that has a backup. On an error, the operation returns to `moved`, or remains `undoing` if
    ///    the error is transient.
    /// 3. Remove each unchanged target. The operation becomes `undone`, or `copied` on an error.
    pub(super) fn finish_undo(&mut self, operations: &[&Operation], force: bool) -> Vec<Result<UndoResult>> {
        if let Err(error) = self.restore_targets(operations) {
            return vec![Err(error); operations.len()];
        }
        if operations.first().is_some_and(|operation| operation.replacement.is_some()) {
            return self.undo_replacements(operations, force);
        }

        // Step 2 deletes the backups, so their existence is recorded first.
        let backup_flags: Vec<bool> = operations
            .iter()
            .map(|operation| record::has_record(&self.journal.get_backup_directory(operation)))
            .collect();
        let source_results = self.undo_source_removals(operations);

        let restored: Vec<&Operation> = source_results.iter_ok(operations).copied().collect();
        let mut target_outcomes = Vec::new();
        for group in restored.chunks(MAX_GROUP_SIZE) {
            target_outcomes.extend(self.undo_copies(group, force));
        }

        let mut results = Vec::new();
        for (outcome, had_backup) in source_results.merge(target_outcomes).into_iter().zip(backup_flags) {
            results.push(outcome.map(|target| UndoResult { restores_source: had_backup, target }));
        }
        results
    }

    pub(super) fn get_target_backup_directory(&self, operation: &Operation) -> PathBuf {
        self.journal.get_work_directory(operation, record::TARGET_SUFFIX)
    }

    /// Restores the targets whose removal did not finish.
    pub(super) fn restore_targets(&self, operations: &[&Operation]) -> Result<()> {
        let mut backups = Vec::new();
        for &operation in operations {
            let directory = self.get_target_backup_directory(operation);
            if directory.exists() {
                backups.push((directory, operation));
            }
        }
        for result in restore::restore_backups(&backups, RestoreReason::Rollback) {
            result?;
        }
        let directories: Vec<PathBuf> = backups.into_iter().map(|(directory, _)| directory).collect();
        record::delete_backups(&directories)
    }

    /// Restores the sources, and returns each operation with a permanent error to `moved`.
    fn undo_source_removals(&mut self, operations: &[&Operation]) -> BatchResults {
        let mut results = self.restore_sources(operations, RestoreReason::Undo);
        let mut still_moved = Vec::new();
        for (&operation, error) in results.iter_errors(operations) {
            // After a transient error the source may be restored in part, so the operation remains pending.
            if !error.is_transient() {
                *error = add_locations(error.clone(), &self.journal, operation);
                still_moved.push(operation);
            }
        }
        // If this fails, recovery repeats the attempt.
        let _ = self.journal.set_state(still_moved, OperationState::Moved);
        results
    }

    /// Removes the unchanged targets of operations whose sources are in their stores, and journals the result.
    fn undo_copies(&mut self, operations: &[&Operation], force: bool) -> Vec<Result<TargetOutcome>> {
        expiry::refresh_restored_sources(&self.env, operations);
        let mut outcomes = self.move_targets_to_backups(operations, force);
        remove_remaining_additions(operations, &mut outcomes);

        let mut results = BatchResults::new(operations.len());
        results.apply_results(&outcomes);
        let undone: Vec<&Operation> = results.iter_ok(operations).copied().collect();
        let still_copied: Vec<&Operation> = results.iter_failed(operations).copied().collect();
        results.apply_shared_result(self.commit_target_removals(&undone));
        // The first error is reported. If the rollback fails too, recovery repeats it.
        let _ = self.roll_back_target_removals(&still_copied);
        results.into_vec().into_iter().zip(outcomes).map(|(result, outcome)| result.and(outcome)).collect()
    }

    /// Moves the unchanged targets to backups as a move would, so that an interrupted removal can be rolled back.
    /// Appended turns are removed directly, which is atomic. The locks are released on return.
    fn move_targets_to_backups(&self, operations: &[&Operation], force: bool) -> Vec<Result<TargetOutcome>> {
        let planner = TargetPlanner { env: &self.env, journal: &self.journal, is_apply: true, force };
        let plans = planner.plan_targets(operations);
        let mut outcomes = Vec::new();
        let mut tasks = Vec::new();
        let mut outcome_indices = Vec::new();
        for (index, (&operation, plan)) in operations.iter().zip(&plans).enumerate() {
            outcomes.push(plan.as_ref().map(TargetPlan::get_outcome).map_err(Error::clone));
            if let (Ok(TargetPlan::Revert { target, .. }), Some(record)) = (plan, &operation.append)
                && let Err(error) = append::revert_append(operation, record, target)
            {
                outcomes[index] = Err(error);
            }
            let Ok(TargetPlan::Remove { target, locked_plan }) = plan else { continue };
            outcome_indices.push(index);
            tasks.push(BackupTask {
                directory: self.get_target_backup_directory(operation),
                operation: None,
                locked_plan,
                session_path: &target.path,
                dependent_indices: &[],
                has_unchanged_rows: Box::new(move || {
                    Ok(!target.is_in_shared_file || operation.has_written_content(target)?)
                }),
            });
        }
        let run_id = operations.first().map_or("", |operation| &operation.run_id);
        let mut results = BatchResults::new(tasks.len());
        backup::move_to_backups(&tasks, run_id, &mut results);
        for (index, error) in results.iter_errors(outcome_indices) {
            outcomes[index] = Err(error.clone());
        }
        outcomes
    }

    fn commit_target_removals(&mut self, operations: &[&Operation]) -> Result<()> {
        let directories: Vec<_> =
            operations.iter().map(|operation| self.get_target_backup_directory(operation)).collect();
        record::delete_backups(&directories)?;
        self.journal.set_state(operations.iter().copied(), OperationState::Undone)
    }

    fn roll_back_target_removals(&mut self, operations: &[&Operation]) -> Result<()> {
        self.restore_targets(operations)?;
        self.journal.set_state(operations.iter().copied(), OperationState::Copied)
    }
}

/// For each target that no longer exists, removes the additions that its store does not count as part of the session:
/// the manifest and the created directories.
fn remove_remaining_additions(operations: &[&Operation], outcomes: &mut [Result<TargetOutcome>]) {
    let mut affected_operations = Vec::new();
    let mut affected_outcomes = Vec::new();
    for (&operation, outcome) in operations.iter().zip(outcomes) {
        if matches!(outcome, Ok(TargetOutcome::Removed | TargetOutcome::Gone)) {
            affected_operations.push(operation);
            affected_outcomes.push(outcome);
        }
    }
    if let Err(error) = publish::roll_back_additions(&affected_operations) {
        for outcome in affected_outcomes {
            *outcome = Err(error.clone());
        }
    }
}
