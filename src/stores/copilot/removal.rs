//! The artifacts of a Copilot session, and the guards of its removal.

use std::path::{Path, PathBuf};

use super::paths::{HISTORY_DIRECTORY, SESSIONS_DIRECTORY, is_history_file};
use crate::changes::{RemovalPlan, SessionIdLocation, SessionIndex, SessionLock};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::readers::copilot::LOG_FILE;
use crate::stores::{Home, Session, pid_files};
use crate::support::{files, process, sqlite};

/// What the removal plans of one home share.
struct RemovalContext {
    sessions_directory: PathBuf,
    search_database: PathBuf,
    /// The tables of `search_database` that have a `session_id` column. They differ between releases.
    session_tables: Vec<String>,
    /// The indexes of open tabs, each with its content.
    tab_indexes: Vec<(SessionIndex, String)>,
    history_paths: Vec<PathBuf>,
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let search_database = home.join("session-store.db");
    let context = RemovalContext {
        sessions_directory: home.join(SESSIONS_DIRECTORY),
        session_tables: list_session_tables(&search_database)?,
        search_database,
        tab_indexes: read_tab_indexes(home)?,
        history_paths: files::list_directory(&home.join(HISTORY_DIRECTORY))?,
    };
    sessions.iter().map(|session| context.plan_removal(session)).collect()
}

impl RemovalContext {
    fn plan_removal(&self, session: &Session) -> Result<RemovalPlan> {
        let id = &session.id;
        let mut plan = if session.path.ends_with(LOG_FILE) {
            RemovalPlan::for_directory(&session.path)
        } else {
            RemovalPlan::for_file(&session.path).with_open_state_inferred()
        };
        if is_history_file(&session.path) {
            let cause = format!("only `timeline` is read from a file in {HISTORY_DIRECTORY}, and it may lack messages");
            plan.guards.add_forceable_blocker(cause);
        }
        add_open_state_guards(&mut plan, &self.sessions_directory.join(id))?;
        // A remaining copy in an earlier layout would be listed instead of the session.
        plan.artifacts.add_child_path(&self.sessions_directory, id);
        plan.artifacts.add_child_path(&self.sessions_directory, &format!("{id}.jsonl"));
        let history_prefix = format!("session_{id}_");
        for path in self.history_paths.iter().filter(|path| files::get_name(path).starts_with(&history_prefix)) {
            plan.artifacts.add_path(path);
        }

        for table in &self.session_tables {
            plan.artifacts.add_rows(&self.search_database, table, "session_id", id);
        }
        plan.artifacts.add_rows(&self.search_database, "sessions", "id", id);
        for (index, _) in self.tab_indexes.iter().filter(|(_, content)| content.contains(id)) {
            plan.artifacts.add_index_entries(index.clone(), id);
        }
        Ok(plan)
    }
}

fn list_session_tables(database: &Path) -> Result<Vec<String>> {
    const SQL: &str = "SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
                       WHERE tables.type = 'table' AND columns.name = 'session_id'";
    let tables = sqlite::read_snapshot(database, |connection| sqlite::query_column(connection, SQL, []));
    Ok(ignore_not_found(tables)?.unwrap_or_default())
}

fn read_tab_indexes(home: &Home) -> Result<Vec<(SessionIndex, String)>> {
    let mut indexes = Vec::new();
    for path in files::list_directory(&home.join("sidebar-sessions-state"))? {
        if files::get_name(&path).ends_with(".json") {
            indexes.push(SessionIndex::new_json(path, &["sessionIds"], SessionIdLocation::Value));
        }
    }
    indexes.push(SessionIndex::new_json(home.join("open-sessions-state.json"), &[], SessionIdLocation::Key));
    let mut existing_indexes = Vec::new();
    for index in indexes {
        if let Some(content) = ignore_not_found(files::read_text(&index.file))? {
            existing_indexes.push((index, content));
        }
    }
    Ok(existing_indexes)
}

/// A client marks a session that it has open with `inuse.<pid>.lock`, and locks `inuse.<pid>.hold`.
fn add_open_state_guards(plan: &mut RemovalPlan, session_directory: &Path) -> Result<()> {
    for path in files::list_directory(session_directory)? {
        let name = files::get_name(&path);
        if name.strip_circumfix("inuse.", ".hold").is_some() {
            let error = Error::at(ErrorCode::SessionOpen, &path, "the session is open in Copilot CLI");
            plan.guards.add_lock(SessionLock::new(session_directory, name, error));
        } else if let Some(pid) = name.strip_circumfix("inuse.", ".lock").and_then(|pid| pid.parse().ok())
            && process::is_alive(pid)
        {
            plan.guards.add_blocker(pid_files::new_session_open_error(&super::AGENT, &path, pid));
        }
    }
    Ok(())
}
