//! Setting sessions aside, as a move does, with no target.

use std::collections::{HashMap, HashSet};

use super::batch::{PlannedChange, Run, split_into_groups};
use super::{Action, SessionChange, SessionOutcome};
use crate::changes::RemovalPlan;
use crate::convert::check_movable;
use crate::cut::{LockedPlan, Operation, OperationKind, Replacement, SessionLocator, Transaction};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::native::plan_units;
use crate::stores::{self, Session};
use crate::support::{files, tree};

/// Sets `sessions` aside; without a `transaction`, previews that. With `force`, a running client does not count as
/// evidence that a session is open. `on_session` is called for each.
pub fn delete_sessions(
    env: &Env,
    sessions: Vec<Session>,
    force: bool,
    transaction: Option<&mut Transaction>,
    on_session: &(dyn Fn() + Sync),
) -> Vec<SessionOutcome> {
    let plans = stores::plan_removals(&Vec::from_iter(&sessions), force);
    let mut items: Vec<_> = sessions.into_iter().zip(plans).collect();
    items.extend(plan_attached_sessions(&items));
    let asb_home = files::canonicalize_simplified(&env.asb_home()).ok();
    let mut run = Run::new(OperationKind::Delete, transaction);
    for group in split_into_groups(sort_dependents_first(items)) {
        let new_operation = run.get_operation_factory();
        let deleted = run.outcomes.iter().filter(|outcome| outcome.result.is_ok());
        let deleted_ids: HashSet<String> = deleted.map(|outcome| outcome.session.id.clone()).collect();
        let mut indices_by_id = HashMap::new();
        let mut planned = Vec::new();
        for (index, (session, plan)) in group.into_iter().enumerate() {
            let result = plan.and_then(|plan| {
                check_movable(env, &session, asb_home.as_deref())?;
                let dependent_indices = find_dependents(&session, &plan, &deleted_ids, &indices_by_id)?;
                plan_deletion(&mut run, &session, plan, new_operation(index), dependent_indices)
            });
            if result.is_ok() {
                indices_by_id.insert(session.id.clone(), indices_by_id.len());
            }
            planned.push((session, result));
            on_session();
        }
        run.finish_group(planned);
    }
    run.outcomes
}

/// A side chat is listed as a sub-agent, so it cannot be selected, and it blocks the removal of its parent.
fn plan_attached_sessions(items: &[(Session, Result<RemovalPlan>)]) -> Vec<(Session, Result<RemovalPlan>)> {
    let parents =
        items.iter().filter(|(_, plan)| plan.as_ref().is_ok_and(|plan| !plan.guards.dependent_ids.is_empty()));
    let parents: Vec<Session> = parents.map(|(session, _)| session.clone()).collect();
    let mut attached = Vec::new();
    for (session, unit) in plan_units(&parents) {
        if parents.iter().any(|parent| session.parent_id.as_ref() == Some(&parent.id)) {
            attached.push((session, unit.map(|unit| unit.plan)));
        }
    }
    attached
}

fn sort_dependents_first(items: Vec<(Session, Result<RemovalPlan>)>) -> Vec<(Session, Result<RemovalPlan>)> {
    let indices_by_id: HashMap<&str, usize> =
        items.iter().enumerate().map(|(index, (session, _))| (session.id.as_str(), index)).collect();
    let get_dependents = |&index: &usize| {
        let dependent_ids = items[index].1.iter().flat_map(|plan| &plan.guards.dependent_ids);
        dependent_ids.filter_map(|id| indices_by_id.get(id.as_str()).copied()).collect()
    };
    let order = tree::sort_required_first(0..items.len(), get_dependents, |_| Vec::new());
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| items[index].take()).collect()
}

/// The indices of the deletions in this group that must succeed first.
fn find_dependents(
    session: &Session,
    plan: &RemovalPlan,
    deleted_ids: &HashSet<String>,
    indices_by_id: &HashMap<String, usize>,
) -> Result<Vec<usize>> {
    let remaining_ids = plan.guards.dependent_ids.iter().filter(|id| !deleted_ids.contains(*id));
    remaining_ids
        .map(|id| {
            indices_by_id.get(id).copied().ok_or_else(|| {
                Error::at(
                    ErrorCode::HasDependents,
                    session.display_path(),
                    format!("the session {id} depends on this one"),
                )
                .hint("delete that session first, or in the same run")
            })
        })
        .collect()
}

fn plan_deletion(
    run: &mut Run,
    session: &Session,
    plan: RemovalPlan,
    operation: Operation,
    dependent_indices: Vec<usize>,
) -> Result<PlannedChange<'static>> {
    let change = SessionChange {
        warnings: plan.warnings.clone(),
        ..SessionChange::new(Action::Deleted, None, session.cwd.clone())
    };
    let replacement = Replacement {
        operation: Operation { source: SessionLocator::from_session(session), ..operation },
        locked_plan: LockedPlan::acquire(plan, run.is_apply())?,
        has_source: true,
        dependent_indices,
        // Whatever the rows contain is saved.
        has_unchanged_rows: Box::new(|| Ok(true)),
        target: None,
    };
    run.check_replacement(session, &replacement)?;
    Ok(PlannedChange { change, replacement: Some(replacement) })
}
