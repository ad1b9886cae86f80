//! Planning removals: each store's plan, and the checks that apply to every agent.

use std::cell::LazyCell;
use std::path::Path;

use indexmap::IndexMap;

use super::Session;
use crate::changes::{RemovalGuards, RemovalPlan};
use crate::error::{Error, ErrorCode, Result};
use crate::support::running_programs::{RunningProgram, list_running_programs};
use crate::support::{files, sqlite};

const COPY_HINT: &str = "copy it without --move";

/// The plan for each of `sessions`. Each store is queried once.
/// With `force`, a running client does not count as evidence that a session is open.
pub fn plan_removals(sessions: &[&Session], force: bool) -> Vec<Result<RemovalPlan>> {
    let mut plans = Vec::new();
    let mut indices_by_store: IndexMap<(&str, &Path), Vec<usize>> = IndexMap::new();
    for (index, session) in sessions.iter().enumerate() {
        plans.push(match (check_removable(session), &session.home) {
            (Err(error), _) => Err(error),
            (Ok(()), None) => Ok(plan_standalone_file(&session.path)),
            (Ok(()), Some(home)) => {
                indices_by_store.entry((session.agent.name, &home.root)).or_default().push(index);
                // The loop below replaces this.
                Err(Error::new(ErrorCode::Verification, format!("the store returned no plan for {}", session.id)))
            }
        });
    }
    for indices in indices_by_store.into_values() {
        let store_sessions: Vec<&Session> = indices.iter().map(|&index| sessions[index]).collect();
        let (Some(target), Some(home)) = (store_sessions[0].agent.target, &store_sessions[0].home) else { continue };
        match target.plan_removals(home, &store_sessions) {
            Ok(store_plans) => {
                for (index, plan) in indices.into_iter().zip(store_plans) {
                    plans[index] = Ok(plan);
                }
            }
            Err(error) => {
                for index in indices {
                    plans[index] = Err(error.clone());
                }
            }
        }
    }
    for (plan, session) in plans.iter_mut().zip(sessions) {
        if let Ok(plan) = plan {
            plan.artifacts.add_path(&session.get_manifest_path());
        }
    }
    if !force {
        let planned = plans.iter_mut().zip(sessions);
        add_running_client_blockers(
            planned.filter_map(|(plan, &session)| Some((&mut plan.as_mut().ok()?.guards, session))),
        );
    }
    plans
}

/// Blocks each session whose store does not record whether it is open, if its client is running in its directory.
pub fn add_running_client_blockers<'a>(sessions: impl Iterator<Item = (&'a mut RemovalGuards, &'a Session)>) {
    let programs = LazyCell::new(list_running_programs);
    for (guards, session) in sessions.filter(|(guards, _)| guards.infers_open_state) {
        match &*programs {
            Ok(programs) => guards.blockers.extend(find_running_client(session, programs)),
            Err(error) => guards.add_blocker(error.clone()),
        }
    }
}

fn plan_standalone_file(path: &Path) -> RemovalPlan {
    let mut plan = RemovalPlan::for_file(path);
    // The newest rows of a database can be in these files.
    for suffix in ["-wal", "-shm", "-journal"] {
        plan.artifacts.add_path(&files::append_suffix(path, suffix));
    }
    if sqlite::is_open_elsewhere(path) {
        plan.guards.add_blocker(Error::at(ErrorCode::SessionOpen, path, "another program has the database open"));
    }
    plan
}

fn check_removable(session: &Session) -> Result<()> {
    let Session { agent, id, path, .. } = session;
    let is_in_store = session.home.is_some();
    let error = if !agent.is_target() {
        Error::at(ErrorCode::Unsupported, path, format!("{} is a read-only source", agent.label)).hint(COPY_HINT)
    } else if let Some(cause) = session.describe_read_only_format() {
        Error::at(ErrorCode::Unsupported, path, cause).hint(COPY_HINT)
    } else if session.archive.is_some() {
        Error::at(ErrorCode::BadOption, path, "the session is in a backup, which asb never changes").hint(COPY_HINT)
    } else if session.spool_directory.is_some() {
        Error::at(ErrorCode::BadOption, session.display_path(), "standard input cannot be moved").hint(COPY_HINT)
    } else if is_in_store && let Some(parent_id) = &session.parent_id {
        Error::at(ErrorCode::HasDependents, path, format!("session {id} is a sub-agent of {parent_id}"))
            .hint("move the parent, or copy it without --move")
    } else if !is_in_store && session.is_in_shared_file {
        Error::at(ErrorCode::Unsupported, path, "the file contains other sessions and is not in a store")
            .hint(COPY_HINT)
    } else if session.is_unlisted_in_store {
        let cause =
            format!("the file is inside the {} store, but is not the main file of a listed session", agent.label);
        Error::at(ErrorCode::HasDependents, path, cause).hint("select the session by its ID")
    } else if is_in_store && !files::is_single_component(id) {
        Error::at(ErrorCode::Unreadable, path, format!("the session ID {id:?} is not a valid file name"))
            .hint(COPY_HINT)
    } else if !session.is_in_shared_file && path.is_symlink() {
        Error::at(ErrorCode::Symlink, path, "the source is a symbolic link")
    } else {
        return Ok(());
    };
    Err(error)
}

/// The error for a client that runs in the session's directory, or whose arguments name the session.
fn find_running_client(session: &Session, programs: &[RunningProgram]) -> Option<Error> {
    let names = [&[session.agent.name], session.agent.target?.get_program_names()].concat();
    let calling_session = session.agent.store.get_current_session_id(&session.home.as_ref()?.env);
    let client = programs.iter().filter(|program| program.is_any_of(&names)).find(|program| {
        // The client that runs asb reports which session it has open.
        if program.is_ancestor && calling_session.as_ref().is_some_and(|id| *id != session.id) {
            return false;
        }
        let is_in_directory = match (&session.cwd, &program.cwd) {
            (Some(recorded), Some(cwd)) => files::is_same_file(Path::new(recorded), cwd),
            (None, Some(_)) => true,
            // The process belongs to another user.
            (_, None) => false,
        };
        is_in_directory || program.has_argument_containing(&session.id)
    })?;
    let cause = format!("{} is running as process {} and may have the session open", session.agent.label, client.pid);
    let stop_step = match session.agent.target?.get_daemon_stop_command(client) {
        Some(command) => format!("stop that daemon with `{command}`"),
        None => "quit it".into(),
    };
    let hint = format!("{stop_step} and try again; if it does not have this session open, add --force");
    Some(Error::at(ErrorCode::SessionOpen, session.display_path(), cause).hint(hint))
}
