//! Planning a batch before any session is read: the removal plans of a move, and the order of the sessions.

use std::collections::HashSet;
use std::path::Path;

use super::job::ConversionJob;
use crate::changes::RemovalPlan;
use crate::cut::{Journal, Preflight};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{self, Session};
use crate::support::files;

pub struct ConversionTask {
    pub session: Session,
    /// `Ok(None)` for a copy. An error prevents the conversion.
    pub removal_plan: Result<Option<RemovalPlan>>,
}

impl ConversionTask {
    fn get_dependent_ids(&self) -> &[String] {
        match &self.removal_plan {
            Ok(Some(plan)) => &plan.guards.dependent_ids,
            _ => &[],
        }
    }
}

/// One task for each session, with dependents before the sessions that they depend on. A preview passes no `journal`.
pub fn plan_tasks(
    job: &ConversionJob,
    sessions: Vec<Session>,
    journal: Option<&Journal>,
    preflight: &mut Preflight,
) -> Vec<ConversionTask> {
    let mut plans = match job.options.moving {
        Some(options) => stores::plan_removals(&sessions.iter().collect::<Vec<_>>(), options.force).into_iter(),
        None => Vec::new().into_iter(),
    };
    let asb_home = files::canonicalize_simplified(&job.env.asb_home()).ok();

    let mut tasks = Vec::new();
    for session in sessions {
        let plan = plans.next().transpose();
        let removal_plan = if let Some(operation_id) = journal.and_then(|journal| journal.find_pending(&session.id)) {
            let cause = format!("the earlier operation {operation_id} on this session is unfinished");
            Err(Error::at(ErrorCode::Locked, session.display_path(), cause).hint("run `asb recover`"))
        } else if let Ok(Some(plan)) = plan {
            check_movable(job.env, &session, asb_home.as_deref())
                .and_then(|()| preflight.check_removal(&plan))
                .map(|()| Some(plan))
        } else {
            plan
        };
        tasks.push(ConversionTask { session, removal_plan });
    }
    sort_dependents_first(tasks)
}

/// Fails for a file in `asb_home`, which is a canonical path, and for the session that runs asb.
pub(crate) fn check_movable(env: &Env, session: &Session, asb_home: Option<&Path>) -> Result<()> {
    if let Some(asb_home) = asb_home
        && files::canonicalize_simplified(&session.path).is_ok_and(|path| path.starts_with(asb_home))
    {
        let cause = "the file is an original that asb has set aside";
        return Err(Error::at(ErrorCode::Unsupported, session.display_path(), cause)
            .hint("copy it without --move, or restore it with `asb undo`"));
    }
    let hint = "copy it without --move, or move it from a terminal once it is closed";
    session.check_not_current(env).map_err(|error| error.hint(hint))
}

/// A stable topological sort. Tasks in a dependency cycle come last.
fn sort_dependents_first(mut remaining: Vec<ConversionTask>) -> Vec<ConversionTask> {
    let mut sorted = Vec::with_capacity(remaining.len());
    while !remaining.is_empty() {
        let remaining_ids: HashSet<String> = remaining.iter().map(|task| task.session.id.clone()).collect();
        let (ready, blocked): (Vec<_>, Vec<_>) = remaining
            .into_iter()
            .partition(|task| task.get_dependent_ids().iter().all(|id| !remaining_ids.contains(id)));
        if ready.is_empty() {
            sorted.extend(blocked);
            break;
        }
        sorted.extend(ready);
        remaining = blocked;
    }
    sorted
}
