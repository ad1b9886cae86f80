//! Undoing replacements. The source and the target can have the same paths and keys, so the order is the reverse of that
//! for a conversion: the unchanged target is set aside, the source is restored, and only then is the target deleted.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rayon::prelude::*;

use super::shared;
use crate::catalog::{self, Selector};
use crate::changes::bundle::is_log;
use crate::cut::backup::{self, BackupTask};
use crate::cut::batch_results::BatchResults;
use crate::cut::disk::{self, PendingSyncs};
use crate::cut::locator::locate_sessions;
use crate::cut::proof::{Deletion, verify_deletion};
use crate::cut::restore::{self, RestoreReason};
use crate::cut::undo::{add_locations, check_undoable};
use crate::cut::{
    Journal, LockedPlan, MAX_GROUP_SIZE, Operation, OperationKind, OperationState, TargetOutcome, Transaction,
    UndoResult, expiry, record,
};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::native::{SessionUnit, compute_fingerprint, plan_units};
use crate::stores::{self, Session};
use crate::support::{files, hash};

/// Whether `target` has the turns and the title that `operation` wrote, and no new line in any log.
pub(super) fn is_unchanged(operation: &Operation, target: &Session) -> bool {
    let expected = operation.replacement.as_ref().and_then(|record| record.fingerprint.as_ref());
    let mut logs = operation.created.files.iter().filter(|file| !file.is_shared && is_log(&file.path));
    files::is_same_file(&target.path, &operation.target.path)
        && (expected.is_some() || !target.is_in_shared_file)
        && !logs.any(|file| hash::hash_file(&file.path).is_ok_and(|sha256| sha256 != file.sha256))
        && compute_fingerprint(target).map(|fingerprint| fingerprint.hash).as_ref() == expected
}

enum TargetPlan {
    Gone,
    /// An interrupted undo has set it aside.
    Removed,
    Keep,
    Remove(Box<(Session, LockedPlan)>),
}

impl TargetPlan {
    fn get_outcome(&self) -> TargetOutcome {
        match self {
            Self::Gone => TargetOutcome::Gone,
            Self::Keep => TargetOutcome::Kept,
            Self::Removed | Self::Remove(_) => TargetOutcome::Removed,
        }
    }
}

struct UndoPlanner<'a> {
    env: &'a Env,
    journal: &'a Journal,
    is_apply: bool,
    force: bool,
}

/// Sessions by agent name and unique ID.
type SessionsById<T> = HashMap<(String, String), T>;

fn get_target_key(operation: &Operation) -> (String, String) {
    (operation.target.agent.clone(), operation.target.get_unique_id().into())
}

impl UndoPlanner<'_> {
    fn has_source(&self, operation: &Operation) -> bool {
        record::has_record(&self.journal.get_backup_directory(operation))
    }

    fn plan_targets(&self, operations: &[&Operation]) -> Vec<Result<TargetPlan>> {
        let targets = locate_sessions(self.env, operations, |operation| &operation.target);
        let mut units = plan_units(&Vec::from_iter(targets.iter().flatten().flatten().cloned()));
        if !self.force {
            let planned =
                units.iter_mut().filter_map(|(session, unit)| Some((&mut unit.as_mut().ok()?.plan.guards, &*session)));
            stores::add_running_client_blockers(planned);
        }
        let mut units: SessionsById<_> = units
            .into_iter()
            .map(|(session, unit)| ((session.agent.name.into(), session.get_unique_id().into()), unit))
            .collect();
        let origins = self.find_origins(operations);
        let mut inputs = Vec::new();
        for (&operation, target) in operations.iter().zip(targets) {
            inputs
                .push((operation, target.map(|target| target.and_then(|_| units.remove(&get_target_key(operation))))));
        }
        let mut plans: Vec<Result<TargetPlan>> = inputs
            .into_par_iter()
            .map(|(operation, unit)| {
                if self.journal.get_work_directory(operation, record::REMOVED_SUFFIX).exists() {
                    return Ok(TargetPlan::Removed);
                }
                match unit? {
                    Some(unit) => self.plan_target(operation, unit?, origins.get(&get_target_key(operation))),
                    None => Ok(TargetPlan::Gone),
                }
            })
            .collect();

        // A session is restored after those that it requires, so its dependents come later.
        let mut removed_ids = HashSet::new();
        for (operation, plan) in operations.iter().zip(&mut plans).rev() {
            if let (Ok(TargetPlan::Remove(removal)), Some(record)) = (&plan, &operation.replacement) {
                let mut dependent_ids = removal.1.plan.guards.dependent_ids.iter();
                if dependent_ids.any(|id| !record.dependent_ids.contains(id) && !removed_ids.contains(id)) {
                    *plan = Ok(TargetPlan::Keep);
                } else {
                    removed_ids.insert(&operation.target.id);
                }
            }
            if let Ok(target_plan) = plan
                && let Err(error) = self.check_source(operation, target_plan)
            {
                removed_ids.remove(&operation.target.id);
                *plan = Err(error);
            }
        }
        plans
    }

    /// The sessions in the backup or the home that each restore read.
    fn find_origins(&self, operations: &[&Operation]) -> SessionsById<Session> {
        let paths: HashSet<&Path> = operations.iter().filter_map(|operation| operation.get_origin()).collect();
        let mut origins = HashMap::new();
        for path in paths {
            let selector = Selector {
                input: Some(path.into()),
                subagents: true,
                hidden: true,
                titles: true,
                ..Selector::default()
            };
            for session in catalog::find(self.env, &selector).map_or_default(|list| list.sessions) {
                origins.insert((session.agent.name.into(), session.get_unique_id().into()), session);
            }
        }
        origins
    }

    fn plan_target(&self, operation: &Operation, unit: SessionUnit, origin: Option<&Session>) -> Result<TargetPlan> {
        let SessionUnit { session: target, mut plan, .. } = unit;
        plan.guards.retain_open_state_blockers();
        // Lock first, so that the target cannot change after the comparison. An error matters only if it is unchanged.
        let lock_result = LockedPlan::acquire(plan, self.is_apply);
        if !is_unchanged(operation, &target) {
            return Ok(TargetPlan::Keep);
        }
        let locked_plan = lock_result.map_err(|error| match error.code {
            ErrorCode::SessionOpen => error.hint("close the session in its client, and undo again"),
            _ => error,
        })?;
        if operation.get_kind() == OperationKind::Restore {
            let origin = origin.filter(|origin| !files::is_same_file(&origin.path, &target.path));
            verify_deletion(self.env, self.journal, operation, Deletion::Restored { target: &target, origin })?;
        } else if !self.has_source(operation) {
            // An interrupted undo has restored the source, and this is that session.
            return Ok(TargetPlan::Keep);
        }
        Ok(TargetPlan::Remove(Box::new((target, locked_plan))))
    }

    /// Checks that the source can be restored once the target is removed.
    fn check_source(&self, operation: &Operation, plan: &TargetPlan) -> Result<()> {
        if !self.has_source(operation) {
            return Ok(());
        }
        let will_be_removed = |path: &Path| matches!(plan, TargetPlan::Remove(removal) if removal.1.has_file(path));
        if matches!(plan, TargetPlan::Keep) {
            let cause =
                format!("session {} has changed since, so its earlier state cannot replace it", operation.target.id);
            let hint = match operation.get_kind() {
                OperationKind::Relocate => "move it back with `asb relocate NEW OLD`, which keeps its new turns",
                _ => "to discard the changes, set it aside with `asb delete` and undo this operation again",
            };
            return Err(Error::at(ErrorCode::SourceChanged, operation.target.display_path(), cause).hint(hint));
        }
        let directory = self.journal.get_backup_directory(operation);
        restore::check_restorable_without(&directory, operation, RestoreReason::Undo, will_be_removed)
            .map_err(|error| add_locations(error, self.journal, operation))?;
        Ok(())
    }
}

pub fn preview_undo(env: &Env, journal: &Journal, operations: &[&Operation], force: bool) -> Vec<Result<UndoResult>> {
    let planner = UndoPlanner { env, journal, is_apply: false, force };
    let mut results = Vec::new();
    for (operation, plan) in operations.iter().zip(planner.plan_targets(operations)) {
        let restores_source = planner.has_source(operation);
        results.push(
            check_undoable(operation).and(plan).map(|plan| UndoResult { restores_source, target: plan.get_outcome() }),
        );
    }
    results
}

impl Transaction {
    /// Completes operations in the state `undoing`, none of whose targets is removed only in part.
    pub(in crate::cut) fn undo_replacements(
        &mut self,
        operations: &[&Operation],
        force: bool,
    ) -> Vec<Result<UndoResult>> {
        let mut results = Vec::new();
        for group in operations.rchunks(MAX_GROUP_SIZE) {
            results.splice(..0, self.undo_group(group, force));
        }
        let undone = operations
            .iter()
            .zip(&results)
            .filter(|(_, result)| result.as_ref().is_ok_and(|undo| undo.target != TargetOutcome::Kept));
        let undone: Vec<&Operation> = undone.map(|(&operation, _)| operation).collect();
        // No session needs what this removes, so a failure is not one of the undo.
        let _ = shared::remove_unused_additions(&self.env, &undone);

        let mut finished = BatchResults::new(operations.len());
        finished.apply_results(&results);
        let undone: Vec<&Operation> = finished.iter_ok(operations).copied().collect();
        finished.apply_shared_result(self.journal.set_state(undone, OperationState::Undone));
        let removed = finished
            .iter_ok(operations)
            .map(|operation| self.journal.get_work_directory(operation, record::REMOVED_SUFFIX));
        // If this fails, the next recovery repeats it.
        let _ = record::delete_backups(&Vec::from_iter(removed));
        finished.into_vec().into_iter().zip(results).map(|(finished, result)| finished.and(result)).collect()
    }

    /// Leaves each operation that succeeds in the state `undoing`.
    fn undo_group(&mut self, operations: &[&Operation], force: bool) -> Vec<Result<UndoResult>> {
        let planner = UndoPlanner { env: &self.env, journal: &self.journal, is_apply: true, force };
        let source_flags: Vec<bool> = operations.iter().map(|operation| planner.has_source(operation)).collect();
        let plans = planner.plan_targets(operations);
        let mut results = BatchResults::new(operations.len());
        results.apply_results(&plans);
        self.set_targets_aside(operations, &plans, &mut results);

        let mut failed: Vec<&Operation> = results.iter_failed(operations).copied().collect();
        failed.retain(|operation| !self.journal.get_work_directory(operation, record::REMOVED_SUFFIX).exists());
        // The first error is reported. If the rollback fails too, recovery repeats it.
        let _ = self.cancel_undo(&failed);

        let removed: Vec<&Operation> = results.iter_ok(operations).copied().collect();
        let results = results.merge(self.restore_sources(&removed, RestoreReason::Undo).into_vec());
        expiry::refresh_restored_sources(&self.env, &removed);
        let mut undo_results = Vec::new();
        for (((operation, result), plan), restores_source) in
            operations.iter().zip(results).zip(plans).zip(source_flags)
        {
            // Without a target to put back, the operation can return to its earlier state.
            if matches!((&result, &plan), (Err(error), Ok(TargetPlan::Gone)) if !error.is_transient()) {
                let _ = self.cancel_undo(&[operation]);
            }
            undo_results.push(result.and(plan).map(|plan| UndoResult { restores_source, target: plan.get_outcome() }));
        }
        undo_results
    }

    fn set_targets_aside(&self, operations: &[&Operation], plans: &[Result<TargetPlan>], results: &mut BatchResults) {
        let mut removals = Vec::new();
        let mut task_indices = HashMap::new();
        for (index, (&operation, plan)) in operations.iter().zip(plans).enumerate().rev() {
            let Ok(TargetPlan::Remove(removal)) = plan else { continue };
            let dependent_ids = removal.1.plan.guards.dependent_ids.iter();
            let dependent_indices: Vec<usize> = dependent_ids.filter_map(|id| task_indices.get(id).copied()).collect();
            task_indices.insert(&operation.target.id, removals.len());
            removals.push((index, operation, &**removal, dependent_indices));
        }
        let mut tasks = Vec::new();
        for &(_, operation, (target, locked_plan), ref dependent_indices) in &removals {
            tasks.push(BackupTask {
                directory: self.get_target_backup_directory(operation),
                operation: None,
                locked_plan,
                session_path: &target.path,
                dependent_indices,
                has_unchanged_rows: Box::new(move || Ok(!target.is_in_shared_file || is_unchanged(operation, target))),
            });
        }
        let mut task_results = BatchResults::new(tasks.len());
        backup::move_to_backups(
            &tasks,
            operations.first().map_or("", |operation| &operation.run_id),
            &mut task_results,
        );
        let mut syncs = PendingSyncs::default();
        task_results.run_step(tasks.iter().zip(&removals), |(task, (_, operation, ..))| {
            disk::rename_file(
                &task.directory,
                &self.journal.get_work_directory(operation, record::REMOVED_SUFFIX),
                &mut syncs,
            )
        });
        task_results.apply_shared_result(syncs.flush());
        for ((index, ..), error) in task_results.iter_errors(&removals) {
            results.set_error(*index, error.clone());
        }
    }

    /// Restores the targets, and returns the operations to their state before the undo.
    fn cancel_undo(&mut self, operations: &[&Operation]) -> Result<()> {
        self.restore_targets(operations)?;
        let (replaced, created): (Vec<&Operation>, Vec<&Operation>) =
            operations.iter().partition(|operation| record::has_record(&self.journal.get_backup_directory(operation)));
        self.journal.set_state(replaced, OperationState::Moved)?;
        self.journal.set_state(created, OperationState::Copied)
    }
}
