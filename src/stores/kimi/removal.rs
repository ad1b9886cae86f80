//! The artifacts of a Kimi Code session, and the guards of its removal.

use std::path::PathBuf;

use serde::Deserialize;

use super::paths::{self, STATE_FILE};
use crate::changes::{RemovalPlan, SessionArtifacts, SessionIdLocation, SessionIndex};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{Home, Session, pid_files};
use crate::support::{files, json, process};

/// The lock file of a session. It exists during a turn, and not while the client is idle.
#[derive(Deserialize)]
struct TurnLock {
    pid: u32,
}

/// What the removal plans of one home share.
struct RemovalContext<'a> {
    home: &'a Home,
    index_databases: Vec<PathBuf>,
    dirty_markers: Vec<PathBuf>,
    file_history_indexes: Vec<PathBuf>,
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let mut index_databases = files::list_directory(&home.join("database"))?;
    index_databases.retain(|path| files::get_name(path).strip_circumfix("session-index-", ".sqlite").is_some());
    let context = RemovalContext {
        home,
        index_databases,
        dirty_markers: files::list_directory(&home.join("sessions/.index-dirty"))?,
        file_history_indexes: files::list_directory(&home.join("file-history"))?,
    };
    sessions.iter().map(|session| context.plan_removal(session)).collect()
}

impl RemovalContext<'_> {
    fn plan_removal(&self, session: &Session) -> Result<RemovalPlan> {
        let Some(directory) = paths::get_session_directory(&session.path) else {
            let mut plan = RemovalPlan::default();
            let cause = format!("session {} belongs to the older Kimi CLI, whose store is read-only", session.id);
            plan.guards
                .add_blocker(Error::at(ErrorCode::Unsupported, &session.path, cause).hint("copy it without --move"));
            return Ok(plan);
        };
        let mut plan = RemovalPlan::for_directory(&directory.join(STATE_FILE)).with_open_state_inferred();
        self.add_turn_lock(&mut plan, &session.id);
        let agent_paths = files::list_directory(&directory.join("agents"))?;
        plan.subagent_count = agent_paths.iter().filter(|path| !path.ends_with("main") && path.is_dir()).count();
        self.add_index_artifacts(&mut plan.artifacts, &session.id, files::get_name(files::get_parent(directory)));
        Ok(plan)
    }

    fn add_turn_lock(&self, plan: &mut RemovalPlan, id: &str) {
        let locks_directory = self.home.join("locks/sessions");
        let lock_name = format!("{id}.lock");
        let lock_path = locks_directory.join(&lock_name);
        if let Ok(TurnLock { pid }) = json::read_file(&lock_path)
            && process::is_alive(pid)
        {
            plan.guards.add_blocker(pid_files::new_session_open_error(&super::AGENT, &lock_path, pid));
        }
        plan.artifacts.add_child_path(&locks_directory, &lock_name);
    }

    fn add_index_artifacts(&self, artifacts: &mut SessionArtifacts, id: &str, project_name: &str) {
        for path in self.dirty_markers.iter().filter(|path| files::get_stem(path) == id) {
            artifacts.add_path(path);
        }
        for database in &self.index_databases {
            artifacts.add_rows(database, "session_summary", "id", id);
        }
        let scan_cache = self.home.join("sessions/.index-cache/scan.json");
        artifacts.add_index_entries(SessionIndex::new_json(scan_cache, &["sessions"], SessionIdLocation::Key), id);
        artifacts.add_index_entries(paths::get_session_index(self.home), id);
        for path in &self.file_history_indexes {
            if files::get_name(path).starts_with(project_name) && path.is_file() {
                artifacts.add_index_entries(
                    SessionIndex::new_json(path.clone(), &["sessions"], SessionIdLocation::field("id")),
                    id,
                );
            }
        }
    }
}
