//! Planning the removal of the engine's files of a session, and detecting whether the session is open.

use std::path::Path;

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;

use super::{list, paths};
use crate::changes::RemovalPlan;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{Agent, Home, Session, pid_files};
use crate::support::{files, process};

/// The process identity in a PID file. The file outlives a killed engine, and its heartbeat can be stale while the
/// engine runs, so neither shows whether the session is open.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EngineProcess {
    #[serde(default)]
    process_identity: Value,
}

impl EngineProcess {
    fn is_alive(&self, pid: u32) -> bool {
        process::is_alive_since(pid, pid_files::parse_start_ticks(&self.process_identity["procStartTicks"]).as_deref())
    }
}

/// Adds the session's directory, and the sibling directories in which its sub-agents store nested sub-agents.
fn add_session_directories(plan: &mut RemovalPlan, project_directory: &Path, session_id: &str) -> Result<()> {
    let mut directory_names = IndexSet::from([session_id.to_owned()]);
    let mut next_index = 0;
    while let Some(name) = directory_names.get_index(next_index) {
        plan.artifacts.add_child_path(project_directory, name);
        for path in files::list_directory(&project_directory.join(name).join("subagents"))? {
            if !paths::is_subagent_transcript(&path) {
                continue;
            }
            plan.subagent_count += 1;
            // An ID from a record must not select the project's `memory` or the directory of another session.
            if let Some(subagent_id) = list::read_recorded_id(&path)?
                && uuid::Uuid::try_parse(&subagent_id).is_ok()
                && !project_directory.join(format!("{subagent_id}.jsonl")).exists()
            {
                directory_names.insert(subagent_id);
            }
        }
        next_index += 1;
    }
    Ok(())
}

fn plan_removal(home: &Home, session: &Session, session_open_error: Option<&Error>) -> RemovalPlan {
    let id = &session.id;
    let project_directory = files::get_parent(&session.path);
    let mut plan = RemovalPlan::for_file(&session.path);
    if let Some(error) = session_open_error {
        plan.guards.add_blocker(error.clone());
    }
    let tombstone_path = project_directory.join(format!("{id}.delete-tombstone"));
    if files::FileVersion::read(&tombstone_path).is_some() {
        let error = Error::at(ErrorCode::Locked, tombstone_path, format!("the client is deleting session {id}"));
        plan.guards.add_blocker(error.hint("copy it without --move"));
    }
    // In these two cases, the directory named `id` would contain data of other sessions.
    let is_directory_shared = id == "memory" || files::get_name(project_directory) == "projects";
    if !is_directory_shared && let Err(error) = add_session_directories(&mut plan, project_directory, id) {
        plan.guards.add_blocker(error);
    }
    for suffix in [".meta.json", ".file-rollback.ndjson"] {
        plan.artifacts.add_child_path(project_directory, &format!("{id}{suffix}"));
    }
    for directory_name in ["file-history", "tasks"] {
        plan.artifacts.add_child_path(&home.join(directory_name), id);
    }
    plan
}

pub fn plan_removals(agent: &Agent, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let open_sessions = pid_files::find_open_sessions(agent, &home.root, EngineProcess::is_alive)?;
    Ok(sessions.iter().map(|session| plan_removal(home, session, open_sessions.get(&session.id))).collect())
}
