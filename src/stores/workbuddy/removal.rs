//! Planning the removal of a WorkBuddy session: the engine's files, the application's data, and the blockers.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::DATABASE_NAME;
use super::list::{self, SessionRow};
use crate::changes::{RemovalPlan, SessionIdLocation, SessionIndex};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::manifest::{Warning, WarningCode};
use crate::stores::dialects::codebuddy;
use crate::stores::{Home, Session};
use crate::support::sqlite::{self, Schema};

/// Pairs of a table and its session ID column, in deletion order.
const SESSION_TABLES: [(&str, &str); 4] = [
    ("automation_delivery_outbox", "run_id"),
    ("automation_runs", "thread_id"),
    ("session_usage", "session_id"),
    ("sessions", "id"),
];
/// Pairs of a directory in the home and the suffix that follows the session ID in its entries' names.
const SESSION_PATHS: [(&str, &str); 5] = [
    ("artifact-index", ".json"),
    ("changes-index", ".json"),
    ("file-tree-manifests", ".json"),
    ("changes-detail", ""),
    ("workspace/sessions", ""),
];
const AUTOMATION_TABLE: &str = "automation_runtime_state";
const AUTOMATION_SESSION_COLUMN: &str = "running_conversation_id";

#[derive(Default)]
struct DatabaseState {
    session_rows: HashMap<String, SessionRow>,
    /// The IDs of the sessions in which an automation is running.
    automation_session_ids: HashSet<String>,
}

impl DatabaseState {
    fn read(database: &Path) -> Result<Self> {
        let state = sqlite::read_snapshot(database, |connection| {
            let schema = Schema::read(connection, &[AUTOMATION_TABLE])?;
            let column = AUTOMATION_SESSION_COLUMN;
            let automation_session_ids = if schema.has_column(AUTOMATION_TABLE, column) {
                let sql = format!("SELECT {column} FROM {AUTOMATION_TABLE} WHERE {column} <> ''");
                sqlite::query_column(connection, &sql, [])?
            } else {
                HashSet::new()
            };
            Ok(Self { session_rows: list::query_session_rows(connection, None)?, automation_session_ids })
        });
        Ok(ignore_not_found(state)?.unwrap_or_default())
    }

    fn find_blocker(&self, id: &str) -> Option<Error> {
        Some(match self.session_rows.get(id) {
            None => new_unsupported_error(format!("session {id} has no row in WorkBuddy's database")),
            Some(row) if row.is_deleted => new_unsupported_error(format!("session {id} was deleted in WorkBuddy")),
            Some(row) if !row.is_local => new_unsupported_error(format!("session {id} is a cloud task")),
            Some(row) if row.is_working => new_busy_error(format!("WorkBuddy is running a turn in session {id}")),
            Some(_) if self.automation_session_ids.contains(id) => {
                new_busy_error(format!("an automation is running in session {id}"))
            }
            Some(_) => return None,
        })
    }
}

fn new_unsupported_error(cause: String) -> Error {
    Error::new(ErrorCode::Unsupported, cause).hint("copy it without --move")
}

fn new_busy_error(cause: String) -> Error {
    Error::new(ErrorCode::SessionOpen, cause).hint("wait until it finishes or stop it, or copy without --move")
}

fn add_application_paths(plan: &mut RemovalPlan, home: &Home, session: &Session) {
    for (relative_directory, suffix) in SESSION_PATHS {
        let directory = home.join(relative_directory);
        let name = format!("{}{suffix}", session.id);
        // The session's working directory contains the user's files, so it is kept even inside the home.
        if session.cwd.as_ref().is_none_or(|cwd| !Path::new(cwd).starts_with(directory.join(&name))) {
            plan.artifacts.add_child_path(&directory, &name);
        }
    }
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let database = home.join(DATABASE_NAME);
    let state = DatabaseState::read(&database)?;
    let may_be_running = super::may_be_running(&database);
    let recent_sessions_index = SessionIndex::new_json(
        home.join("app/sessions.json"),
        &["sessions"],
        SessionIdLocation::field("conversationId"),
    );
    let mut plans = codebuddy::removal::plan_removals(&super::AGENT, home, sessions)?;
    for (plan, session) in plans.iter_mut().zip(sessions) {
        if let Some(blocker) = state.find_blocker(&session.id) {
            plan.guards.add_blocker(blocker.with_default_path(&session.path));
        }
        for (table, column) in SESSION_TABLES {
            plan.artifacts.add_rows(&database, table, column, &session.id);
        }
        plan.artifacts.add_index_entries(recent_sessions_index.clone(), &session.id);
        add_application_paths(plan, home, session);
        if may_be_running {
            let message = "WorkBuddy appears to be running; it lists the removed session until a restart";
            plan.warnings.push(Warning::new(WarningCode::RestartNeeded, message));
        }
    }
    Ok(plans)
}
