//! The artifacts of a Codex thread, and the guards against removing it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rayon::prelude::*;
use serde_json::Value;

use super::paths::{self, RolloutName};
use super::settings::{self, CodexConfig, DatabaseFiles};
use crate::changes::{RemovalGuards, RemovalPlan, SessionArtifacts, SessionIdLocation, SessionIndex, SessionLock};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::codex::RolloutHeader;
use crate::stores::{Home, Session};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, json, tree};

pub const DATABASE_NAMES: [&str; 7] =
    ["state", "thread_history", "turn_metadata", "goals", "queue", "memories", "logs"];
/// Selects the columns that contain a thread ID, a rollout ID or a rollout path. Matching every `thread_id` column
/// covers the tables of later releases. Rows that cascade from these are found through the schema.
const KEY_COLUMNS_SQL: &str = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND (c.name = 'thread_id' OR t.name || '.' || c.name IN ('threads.id', 'turns.rollout',
        'thread_spawn_edges.parent_thread_id', 'thread_spawn_edges.child_thread_id', 'session_model_ids.session_id',
        'jobs.job_key', 'rollout_migration_skipped_rollouts.rollout_path'))
    -- Triggers on the tables that come last delete or refill rows of the others.
    ORDER BY t.name IN ('threads', 'thread_history_projection_state', 'queued_thread_revisions')";
const OPEN_THREAD_HINT: &str = "close it in Codex and wait one minute, until Codex's background server releases it; \
                                or copy it without --move";

/// The relations between the threads of a home, by thread ID.
#[derive(Default)]
struct ThreadGraph {
    rollouts: HashMap<String, Vec<PathBuf>>,
    subagents: HashMap<String, Vec<String>>,
    /// The forks of each rollout ID, and the side chats of each thread ID.
    dependents: HashMap<String, Vec<String>>,
}

impl ThreadGraph {
    fn read(home: &Home) -> Result<Self> {
        let (rollouts, listing) = paths::list_rollouts(home);
        // An unreadable directory may contain a fork.
        if let Some(list_error) = listing.errors.into_iter().next() {
            return Err(list_error.error);
        }
        let headers: Vec<_> = rollouts.par_iter().map(|path| RolloutHeader::read(path)).collect();
        let mut graph = Self::default();
        for (path, header) in rollouts.into_iter().zip(headers) {
            let thread_id = RolloutName::parse(&path).map_or("", |name| name.thread_id).to_owned();
            match header {
                Ok(header) => graph.add_edges(&thread_id, header),
                Err(error) if error.code == ErrorCode::Io => return Err(error),
                Err(_) => {}
            }
            graph.rollouts.entry(thread_id).or_default().push(path);
        }
        Ok(graph)
    }

    fn add_edges(&mut self, thread_id: &str, header: RolloutHeader) {
        if let Some(parent_id) = header.get_parent_id() {
            let edges = if header.is_side_chat() { &mut self.dependents } else { &mut self.subagents };
            edges.entry(parent_id).or_default().push(thread_id.to_owned());
        }
        if let Some(base) = header.history_base {
            self.dependents.entry(base.thread_id).or_default().push(thread_id.to_owned());
        }
    }

    fn get_rollouts(&self, thread_id: &str) -> &[PathBuf] {
        self.rollouts.get(thread_id).map_or(&[], Vec::as_slice)
    }

    /// The IDs of a thread's rollouts, and the thread ID.
    fn collect_keys<'a>(&'a self, thread_id: &'a str) -> IndexSet<&'a str> {
        let names = self.get_rollouts(thread_id).iter().filter_map(|path| RolloutName::parse(path));
        names.map(|name| name.rollout_id).chain([thread_id]).collect()
    }
}

/// A column that refers to a thread.
struct KeyColumn {
    database: PathBuf,
    table: String,
    column: String,
}

/// What is read once for all removals from a home.
struct RemovalPlanner<'a> {
    home: &'a Home,
    graph: ThreadGraph,
    key_columns: Vec<KeyColumn>,
    ids_with_queued_input: HashSet<String>,
    shell_snapshots: Vec<PathBuf>,
    indexes: Vec<SessionIndex>,
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let graph = ThreadGraph::read(home)?;
    let databases = DatabaseFiles::locate(home, &CodexConfig::read(home)?)?;
    let planner = RemovalPlanner {
        home,
        graph,
        key_columns: list_key_columns(home, &databases)?,
        ids_with_queued_input: list_ids_with_queued_input(&databases)?,
        shell_snapshots: files::list_directory(&home.join("shell_snapshots"))?,
        indexes: list_indexes(home)?,
    };
    Ok(sessions.iter().map(|session| planner.plan_removal(session)).collect())
}

impl RemovalPlanner<'_> {
    fn plan_removal(&self, session: &Session) -> RemovalPlan {
        let mut plan = RemovalPlan::for_file(&session.path);
        let thread_ids =
            tree::collect_descendants(&session.id, |id| self.graph.subagents.get(id).cloned().unwrap_or_default());
        plan.subagent_count = thread_ids.len() - 1;
        for id in &thread_ids {
            let dependents = self.graph.collect_keys(id).into_iter().filter_map(|key| self.graph.dependents.get(key));
            plan.guards.dependent_ids.extend(dependents.flatten().filter(|id| !thread_ids.contains(id)).cloned());
            self.add_artifacts(id, &mut plan.artifacts);
            self.add_guards(id, &session.path, &mut plan.guards);
        }
        plan
    }

    fn add_artifacts(&self, id: &str, artifacts: &mut SessionArtifacts) {
        let rollouts = self.graph.get_rollouts(id);
        let snapshots = self.shell_snapshots.iter().filter(|path| files::get_name(path).split('.').next() == Some(id));
        for path in rollouts.iter().chain(snapshots) {
            artifacts.add_path(path);
        }
        artifacts.add_child_path(&self.home.join("tui-thread-reference-capabilities"), id);
        let keys = self.graph.collect_keys(id);
        for KeyColumn { database, table, column } in &self.key_columns {
            if column == "rollout_path" {
                for path in rollouts {
                    artifacts.add_rows(database, table, column, &path.to_string_lossy());
                }
            } else {
                for key in &keys {
                    artifacts.add_rows(database, table, column, key);
                }
            }
        }
        for index in &self.indexes {
            artifacts.add_index_entries(index.clone(), id);
        }
    }

    fn add_guards(&self, id: &str, session_path: &Path, guards: &mut RemovalGuards) {
        if self.ids_with_queued_input.contains(id) {
            let cause = format!("thread {id} has queued input that was not sent");
            guards.add_blocker(Error::at(ErrorCode::QueuedInput, session_path, cause));
        }
        let open_error = Error::at(ErrorCode::SessionOpen, session_path, format!("thread {id} is open in Codex"))
            .hint(OPEN_THREAD_HINT);
        let lock_directory = self.home.join("thread-writer-locks");
        let lock = SessionLock::new(&lock_directory, &format!("{id}.lock"), open_error);
        guards.add_lock(lock.with_cleanup_lock(lock_directory.join(".coordination.lock")));
    }
}

fn list_ids_with_queued_input(databases: &DatabaseFiles) -> Result<HashSet<String>> {
    let Some(queue) = databases.find_live("queue") else { return Ok(HashSet::new()) };
    sqlite::read_snapshot(queue, |connection| {
        if !Schema::read(connection, &["queued_items"])?.has_table("queued_items") {
            return Ok(HashSet::new());
        }
        sqlite::query_column(connection, "SELECT thread_id FROM queued_items", [])
    })
}

fn list_key_columns(home: &Home, databases: &DatabaseFiles) -> Result<Vec<KeyColumn>> {
    let desktop_database = home.join("sqlite/codex-dev.db");
    let mut database_paths: Vec<&Path> = DATABASE_NAMES.iter().flat_map(|name| databases.list_all(name)).collect();
    if desktop_database.exists() {
        database_paths.push(&desktop_database);
    }
    let mut key_columns = Vec::new();
    for database in database_paths {
        sqlite::read_snapshot(database, |connection| {
            sqlite::for_each_row(connection, KEY_COLUMNS_SQL, [], |row| {
                key_columns.push(KeyColumn { database: database.into(), table: row.get(0)?, column: row.get(1)? });
                Ok(())
            })
        })?;
    }
    if let Some(state) = databases.find_live("state")
        && !key_columns.iter().any(|key| key.database == state && key.table == "threads")
    {
        return Err(Error::at(ErrorCode::UnknownSchema, state, "there is no table `threads` with a column `id`"));
    }
    Ok(key_columns)
}

fn list_indexes(home: &Home) -> Result<Vec<SessionIndex>> {
    let prompt_history = SessionIndex::new_jsonl(home.join("history.jsonl"), "session_id");
    let mut indexes = vec![settings::get_title_index(home), prompt_history];
    let desktop_state = home.join(".codex-global-state.json");
    collect_desktop_indexes(&desktop_state, &json::read_or_default(&desktop_state)?, &mut Vec::new(), &mut indexes);
    Ok(indexes)
}

/// The desktop application's state has no published schema, so every array of UUIDs and every object with UUID keys
/// in `value` is treated as an index. `key_path` is the location of `value` in `file`.
fn collect_desktop_indexes<'a>(
    file: &Path,
    value: &'a Value,
    key_path: &mut Vec<&'a str>,
    indexes: &mut Vec<SessionIndex>,
) {
    if value.as_array().is_some_and(|items| items.iter().filter_map(Value::as_str).any(is_uuid)) {
        indexes.push(SessionIndex::new_json(file.into(), key_path, SessionIdLocation::Value));
    }
    let Some(fields) = value.as_object() else { return };
    if fields.keys().any(|key| is_uuid(key)) {
        indexes.push(SessionIndex::new_json(file.into(), key_path, SessionIdLocation::Key));
    }
    for (key, child) in fields.iter().filter(|(key, _)| !is_uuid(key)) {
        key_path.push(key);
        collect_desktop_indexes(file, child, key_path, indexes);
        key_path.pop();
    }
}

fn is_uuid(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok()
}
