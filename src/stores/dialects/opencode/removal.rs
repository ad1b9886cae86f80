//! The artifacts of a session of OpenCode or Kilo, and the conditions that block their removal.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rusqlite::Connection;

use super::{Client, open_state, removal_v2};
use super::{
    IS_API_SESSION_SQL, Layout, SESSION_FILES_DIRECTORY, Version, add_legacy_import_files, get_storage_directory,
    read_session_file_entry,
};
use crate::changes::{RemovalPlan, SessionArtifacts};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dialects::opencode::v1::new_api_session_error;
use crate::stores::{Home, Listing, Session};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, tree};

/// Each table with its session ID column. `event` contains a second copy of each message, and does not cascade from
/// `session`.
const SESSION_TABLES: [(&str, &str); 10] = [
    ("part", "session_id"),
    ("message", "session_id"),
    ("todo", "session_id"),
    ("session_share", "session_id"),
    ("session_message", "session_id"),
    ("session_input", "session_id"),
    ("session_context_epoch", "session_id"),
    ("event", "aggregate_id"),
    ("event_sequence", "aggregate_id"),
    ("session", "id"),
];
const V1_CHILDREN_QUERY: &str = "SELECT id FROM session WHERE parent_id = ?1";
const V2_CHILDREN_QUERY: &str = "SELECT id FROM session_v2 WHERE parent_id = ?1";

pub fn plan_removals(client: &Client, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let file_index = SessionFileIndex::read(home);
    let mut plans = Vec::with_capacity(sessions.len());
    let mut databases = IndexSet::new();
    for session in sessions {
        if session.is_in_shared_file {
            databases.insert(&session.path);
            // Replaced below, so that each database is opened once.
            plans.push(RemovalPlan::default());
        } else {
            let session_ids = tree::collect_descendants(&session.id, |id| file_index.get_child_ids(id).to_vec());
            plans.push(file_index.plan_file_removal(&session_ids)?.with_open_state_inferred());
        }
    }
    for database in databases {
        let has_client = open_state::has_running_client(database);
        sqlite::read_snapshot(database, |connection| {
            let planner = DatabasePlanner::new(client, connection, database, has_client)?;
            for (plan, session) in plans.iter_mut().zip(sessions) {
                if session.path == *database {
                    *plan = planner.plan_removal(&session.id, &file_index)?;
                }
            }
            Ok(())
        })?;
    }
    Ok(plans)
}

/// The sessions that have files under `storage`. The client keeps these after it migrates them to the database.
struct SessionFileIndex<'a> {
    home: &'a Home,
    paths_by_id: HashMap<String, PathBuf>,
    child_ids_by_parent: HashMap<String, Vec<String>>,
}

impl<'a> SessionFileIndex<'a> {
    fn read(home: &'a Home) -> Self {
        let mut paths = Listing::default().walk_files(&home.join(SESSION_FILES_DIRECTORY));
        paths.retain(|path| get_storage_directory(path).is_some());
        let listing = Listing::from_files(paths, |path| read_session_file_entry(path).map(Some));
        let child_ids_by_parent = listing.group_subagents_by_parent();
        let paths_by_id = listing.entries.into_iter().map(|entry| (entry.id, entry.path)).collect();
        Self { home, paths_by_id, child_ids_by_parent }
    }

    fn get_child_ids(&self, session_id: &str) -> &[String] {
        self.child_ids_by_parent.get(session_id).map_or_default(Vec::as_slice)
    }

    /// A plan with the files of `session_ids`, which are a session and its sub-agents.
    fn plan_file_removal(&self, session_ids: &[String]) -> Result<RemovalPlan> {
        let mut plan = RemovalPlan { subagent_count: session_ids.len() - 1, ..RemovalPlan::default() };
        for session_id in session_ids {
            self.add_files(&mut plan.artifacts, session_id)?;
        }
        Ok(plan)
    }

    fn add_files(&self, artifacts: &mut SessionArtifacts, session_id: &str) -> Result<()> {
        let storage_directory = self.home.join("storage");
        if let Some(session_path) = self.paths_by_id.get(session_id)
            && files::is_single_component(session_id)
        {
            artifacts.add_path(session_path);
            let message_directory = storage_directory.join("message").join(session_id);
            artifacts.add_path(&message_directory);
            for message_path in files::list_directory(&message_directory)? {
                artifacts.add_child_path(&storage_directory.join("part"), files::get_stem(&message_path));
            }
        }
        for directory_name in ["session_diff", "todo", "session_share"] {
            artifacts.add_child_path(&storage_directory.join(directory_name), &format!("{session_id}.json"));
        }
        add_legacy_import_files(artifacts, self.home, session_id);
        Ok(())
    }
}

/// Plans the removal of sessions from one snapshot of a database.
struct DatabasePlanner<'a> {
    client: &'a Client,
    connection: &'a Connection,
    database: &'a Path,
    layout: Layout,
    /// The optional tables of version 1 that can block a removal.
    v1_schema: Schema,
    has_client: bool,
}

impl<'a> DatabasePlanner<'a> {
    fn new(client: &'a Client, connection: &'a Connection, database: &'a Path, has_client: bool) -> Result<Self> {
        let layout = Layout::detect(connection)?;
        // Version 2 uses `session_message` too, so there it does not indicate an `/api/session` session.
        let v1_tables: &[&str] =
            if layout.has_tables(Version::V2) { &["session_input"] } else { &["session_input", "session_message"] };
        Ok(Self { client, connection, database, layout, v1_schema: Schema::read(connection, v1_tables)?, has_client })
    }

    fn plan_removal(&self, root_id: &str, file_index: &SessionFileIndex) -> Result<RemovalPlan> {
        let session_ids = self.collect_session_ids(root_id, file_index)?;
        let mut plan = file_index.plan_file_removal(&session_ids)?;
        if self.layout.has_tables(Version::V2) {
            removal_v2::add_rows_and_blockers(&mut plan, self.connection, self.database, &session_ids)?;
        }
        for session_id in &session_ids {
            for (table, column) in SESSION_TABLES {
                plan.artifacts.add_rows(self.database, table, column, session_id);
            }
            if self.layout.get_session_version(self.connection, session_id)? == Version::V1
                && let Some(error) = self.find_v1_blocker(session_id)?
            {
                plan.guards.add_blocker(error.with_default_path(&self.database.join(session_id)));
            }
        }
        plan.guards.infers_open_state = self.has_client;
        Ok(plan)
    }

    /// `root_id` and its descendants, from both the database and the session files.
    fn collect_session_ids(&self, root_id: &str, file_index: &SessionFileIndex) -> Result<Vec<String>> {
        let sql = match self.layout {
            Layout::Single(Version::V1) => V1_CHILDREN_QUERY.to_owned(),
            Layout::Single(Version::V2) => V2_CHILDREN_QUERY.to_owned(),
            Layout::Upgraded { .. } => format!("{V1_CHILDREN_QUERY} UNION {V2_CHILDREN_QUERY}"),
        };
        let mut query_error = None;
        let session_ids = tree::collect_descendants(root_id, |id| {
            match sqlite::query_column::<String, Vec<_>>(self.connection, &sql, [id]) {
                Ok(child_ids) => [&child_ids, file_index.get_child_ids(id)].concat(),
                Err(error) => {
                    query_error = Some(error);
                    Vec::new()
                }
            }
        });
        query_error.map_or(Ok(session_ids), Err)
    }

    fn find_v1_blocker(&self, session_id: &str) -> Result<Option<Error>> {
        let api_session_query = format!("SELECT 1 FROM session WHERE id = ?1 AND {IS_API_SESSION_SQL}");
        if self.has_row("session_message", &api_session_query, session_id)? {
            return Ok(Some(new_api_session_error(session_id)));
        }
        let queued_input_query = "SELECT 1 FROM session_input WHERE session_id = ?1 AND promoted_seq IS NULL";
        if self.has_row("session_input", queued_input_query, session_id)? {
            return Ok(Some(Error::new(ErrorCode::QueuedInput, "the session has input that is still queued")));
        }
        if open_state::is_turn_in_progress(self.connection, session_id, self.has_client)? {
            let label = self.client.agent.label;
            let hint = format!(
                "let the turn end; after a crash, quit {label} and wait ten minutes; or copy it without --move"
            );
            return Ok(Some(
                Error::new(ErrorCode::SessionOpen, format!("a turn of the session is running in {label}")).hint(hint),
            ));
        }
        Ok(None)
    }

    /// Whether `required_table` exists and `sql` returns a row, with `session_id` as `?1`.
    fn has_row(&self, required_table: &str, sql: &str, session_id: &str) -> Result<bool> {
        Ok(self.v1_schema.has_table(required_table) && self.connection.prepare_cached(sql)?.exists([session_id])?)
    }
}
