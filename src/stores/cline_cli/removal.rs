//! The artifacts of a Cline CLI session, and the guards of its removal.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::open_state::OpenSessionDetector;
use super::paths::{self, COMPACTION_SUFFIX, MANIFEST_SUFFIX, SESSIONS_DATABASE, TRANSCRIPT_SUFFIX, get_sibling_path};
use crate::changes::RemovalPlan;
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::stores::{Home, Session};
use crate::support::{files, sqlite};

/// The prefix of each database's name, and the columns that contain a session's ID. A team is named after its session.
/// A hub's databases have its scope in their names. The other databases have schedules and credentials.
const ID_COLUMNS: [(&str, &[&str]); 5] = [
    (SESSIONS_DATABASE, &["session_id", "root_session_id"]),
    ("teams.db", &["team_name"]),
    ("session-search.db", &["session_id"]),
    ("hub-events", &["session_id"]),
    ("hub-runs", &["session_id"]),
];

/// A column that contains session IDs. The tables differ between releases.
struct IdColumn {
    database: PathBuf,
    table: String,
    name: String,
}

/// What the removal plans of one home share.
#[derive(Default)]
struct RemovalContext {
    id_columns: Vec<IdColumn>,
    /// The sessions for which a hub has a prompt that is queued or running.
    queued_ids: HashSet<String>,
    detector: OpenSessionDetector,
}

/// A fork has a copy of its parent's messages, so it does not depend on the parent.
pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let mut context = RemovalContext::default();
    for database in files::list_directory(&paths::get_database_directory(home))? {
        let name = files::get_name(&database);
        if name.ends_with(".db")
            && let Some((_, column_names)) = ID_COLUMNS.iter().find(|(prefix, _)| name.starts_with(prefix))
        {
            ignore_not_found(context.inspect_database(&database, column_names))?;
        }
    }
    sessions.iter().map(|session| context.plan_removal(session)).collect()
}

impl RemovalContext {
    fn inspect_database(&mut self, database: &Path, column_names: &[&str]) -> Result<()> {
        const TABLES_QUERY: &str =
            "SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
                                    WHERE tables.type = 'table' AND columns.name = ?1";
        const QUEUE_QUERY: &str = "SELECT session_id FROM hub_runs WHERE state IN ('queued', 'running')";
        sqlite::read_snapshot(database, |connection| {
            for &name in column_names {
                for table in sqlite::query_column::<String, Vec<_>>(connection, TABLES_QUERY, [name])? {
                    if table == "hub_runs" {
                        self.queued_ids.extend(sqlite::query_column::<String, Vec<_>>(connection, QUEUE_QUERY, [])?);
                    }
                    self.id_columns.push(IdColumn { database: database.to_owned(), table, name: name.into() });
                }
            }
            Ok(())
        })
    }

    fn plan_removal(&self, session: &Session) -> Result<RemovalPlan> {
        let Session { id, path, .. } = session;
        let directory = files::get_parent(path);
        // The client lists a session by its manifest. A resumed session keeps the PID of its first process.
        let manifest_path = get_sibling_path(path, MANIFEST_SUFFIX);
        let mut plan = RemovalPlan::for_directory(path).with_open_state_inferred();
        if files::get_name(directory) != id {
            // The client ignores a renamed directory, which can have other sessions, and the rows refer to the original.
            plan.artifacts.paths = vec![manifest_path, path.clone(), get_sibling_path(path, COMPACTION_SUFFIX)];
            return Ok(plan);
        }
        plan.artifacts.paths.insert(0, manifest_path);
        plan.subagent_count = files::list_directory(directory)?
            .iter()
            .filter(|other_path| *other_path != path && files::get_name(other_path).ends_with(TRANSCRIPT_SUFFIX))
            .count();
        for IdColumn { database, table, name } in &self.id_columns {
            // The range selects the IDs of the sub-agents, which start with `<id>__`, and can use an index.
            let condition = format!("{name} = ?1 OR ({name} > ?1 || '__' AND {name} < ?1 || '_`')");
            plan.artifacts.add_rows_where(database, table, &condition, id);
        }
        plan.guards.blockers.extend(self.detector.find_blocker(session));
        if self.queued_ids.contains(id) {
            let error = Error::at(ErrorCode::QueuedInput, path, "Cline's hub has an unfinished prompt for the session");
            plan.guards.add_blocker(error.hint("resume the session and let it finish, or copy without --move"));
        }
        Ok(plan)
    }
}
