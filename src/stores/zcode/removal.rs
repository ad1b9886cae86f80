//! The artifacts of a ZCode session, and the conditions that block their removal.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexSet;
use percent_encoding::percent_decode;
use rusqlite::Connection;

use super::list::build_parent_expression;
use super::paths::StorePaths;
use crate::changes::{RemovalPlan, SessionArtifacts};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::zcode::attachments::{ARTIFACT_SCHEME, sanitize_session_id};
use crate::stores::dialects::opencode::add_legacy_import_files;
use crate::stores::{Home, Session};
use crate::support::sqlite::{self, Schema};
use crate::support::{process, tree};

const PRESENCE_TABLE: &str = "session_runtime_presence";
/// The client also writes tombstones when it deletes a session. asb does not: they block the ID permanently, which
/// would make undo impossible.
const SESSION_TABLES: &str = "input_history session_runtime_presence part message session_entry session_input \
                              session_target todo model_usage tool_usage turn_usage";
/// The directories under `cli` that have a subdirectory for each session.
const SESSION_DIRECTORIES: [&str; 7] =
    ["artifacts", "exec", "agents", "sessions", "image-cache", "pdf-cache", "video-cache"];
const TASK_TABLES: [&str; 3] = ["task_group_members", "task_group_admissions", "tasks"];
/// The key of a task is the JSON array of its workspace and its ID.
const TASK_NODE_CONDITION: &str = "node_type = 'task' AND iif(json_valid(node_key), node_key ->> 1, NULL) = ?1";

/// A move is refused if a row meets `condition` and has the session ID in one of `columns`, each `table.column`.
struct BlockerRule {
    columns: &'static str,
    condition: &'static str,
    code: ErrorCode,
    cause: &'static str,
    hint: &'static str,
}

const DATABASE_RULES: [BlockerRule; 5] = [
    BlockerRule {
        columns: "session_input.session_id",
        condition: "coalesce(status, '') NOT IN ('promoted', 'cancelled', 'discarded', 'failed')",
        code: ErrorCode::QueuedInput,
        cause: "the session has input that is still queued",
        hint: "send or discard the input in ZCode",
    },
    BlockerRule {
        columns: "session_target.session_id",
        condition: "status = 'active'",
        code: ErrorCode::SessionOpen,
        cause: "the session has an active goal",
        hint: "pause or clear the goal in ZCode",
    },
    BlockerRule {
        columns: "session_purge.session_id",
        condition: "1",
        code: ErrorCode::SessionOpen,
        cause: "ZCode is deleting the session",
        hint: "start ZCode so that it can finish",
    },
    BlockerRule {
        columns: "model_usage.session_id tool_usage.session_id turn_usage.session_id",
        condition: "status = 'running'",
        code: ErrorCode::SessionOpen,
        cause: "a turn of the session is running, or was when ZCode crashed",
        hint: "let the turn end in ZCode",
    },
    BlockerRule {
        columns: "workflow_run.parent_session_id workflow_activity.child_session_id \
                  session_task_link.parent_session_id session_task_link.child_session_id \
                  dwf_run.parent_session_id dwf_actor.session_id",
        condition: "1",
        code: ErrorCode::HasDependents,
        cause: "a workflow refers to the session",
        hint: "delete the workflow's run in ZCode",
    },
];
const TASK_INDEX_RULES: [BlockerRule; 2] = [
    BlockerRule {
        columns: "task_purge.task_id",
        condition: "state = 'pending'",
        code: ErrorCode::SessionOpen,
        cause: "ZCode is deleting the session",
        hint: "start ZCode so that it can finish",
    },
    BlockerRule {
        columns: "automations.target_task_id automation_runs.session_id \
                  off_peak_tasks.session_id off_peak_tasks.conversation_id",
        condition: "1",
        code: ErrorCode::HasDependents,
        cause: "scheduled work refers to the session",
        hint: "delete the automation or the off-peak task in ZCode",
    },
];

/// The relations and blockers of all sessions of a store. Each table is read once for a batch.
#[derive(Default)]
struct SessionGraph {
    child_ids_by_parent: HashMap<String, Vec<String>>,
    /// For each session, the sessions that use its attachments, as a fork does.
    attachment_users: HashMap<String, IndexSet<String>>,
    blockers_by_id: HashMap<String, Error>,
    has_presence_table: bool,
}

impl SessionGraph {
    fn read(connection: &Connection) -> Result<Self> {
        let schema = Schema::read(connection, &["session", PRESENCE_TABLE])?;
        let mut graph = Self { has_presence_table: schema.has_table(PRESENCE_TABLE), ..Self::default() };
        if graph.has_presence_table {
            graph.add_open_sessions(connection)?;
        }
        graph.add_blockers(connection, &DATABASE_RULES)?;
        let parent_expression = build_parent_expression(&schema);
        let sql = format!("SELECT {parent_expression} AS parent, id FROM session WHERE parent IS NOT NULL");
        sqlite::for_each_row(connection, &sql, [], |row| {
            graph.child_ids_by_parent.entry(row.get(0)?).or_default().push(row.get(1)?);
            Ok(())
        })?;
        graph.add_attachment_users(connection)?;
        Ok(graph)
    }

    /// A presence row with an invalid process ID counts as open.
    fn add_open_sessions(&mut self, connection: &Connection) -> Result<()> {
        sqlite::for_each_row(connection, &format!("SELECT session_id, process_id FROM {PRESENCE_TABLE}"), [], |row| {
            if row.get::<_, u32>(1).ok().filter(|&pid| pid > 0).is_none_or(process::is_alive) {
                let error = Error::new(ErrorCode::SessionOpen, "the session is open in ZCode");
                self.blockers_by_id.insert(row.get(0)?, error);
            }
            Ok(())
        })
    }

    /// A rule is skipped for a table that lacks a column which it needs.
    fn add_blockers(&mut self, connection: &Connection, rules: &[BlockerRule]) -> Result<()> {
        for BlockerRule { columns, condition, code, cause, hint } in rules {
            let condition_column = ["status", "state"].into_iter().find(|name| condition.contains(name));
            for (table, column) in columns.split(' ').filter_map(|name| name.split_once('.')) {
                let schema = Schema::read(connection, &[table])?;
                if !schema.has_column(table, column)
                    || condition_column.is_some_and(|name| !schema.has_column(table, name))
                {
                    continue;
                }
                let sql = format!("SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL AND {condition}");
                for session_id in sqlite::query_column::<String, Vec<_>>(connection, &sql, [])? {
                    self.blockers_by_id.entry(session_id).or_insert_with(|| {
                        Error::new(*code, *cause).hint(format!("{hint}, or copy it without --move"))
                    });
                }
            }
        }
        Ok(())
    }

    fn add_attachment_users(&mut self, connection: &Connection) -> Result<()> {
        let scheme_finder = memchr::memmem::Finder::new(ARTIFACT_SCHEME);
        sqlite::for_each_row(connection, "SELECT session_id, data FROM part", [], |row| {
            let data = sqlite::get_bytes(row, 1);
            for offset in scheme_finder.find_iter(data) {
                let uri_path = &data[offset + ARTIFACT_SCHEME.len()..];
                let encoded_owner_id = uri_path.split(|&byte| byte == b'/').next().unwrap_or_default();
                let owner_id = percent_decode(encoded_owner_id).decode_utf8_lossy().into_owned();
                self.attachment_users.entry(owner_id).or_default().insert(row.get(0)?);
            }
            Ok(())
        })
    }
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let paths = StorePaths::resolve(home);
    let mut graph = sqlite::read_snapshot(&paths.database, SessionGraph::read)?;
    if let Some(task_index) = &paths.task_index {
        sqlite::read_snapshot(task_index, |connection| graph.add_blockers(connection, &TASK_INDEX_RULES))?;
    }
    let may_be_open = !graph.has_presence_table && sqlite::is_open_elsewhere(&paths.database);
    let mut plans = Vec::with_capacity(sessions.len());
    for session in sessions {
        let mut plan = plan_removal(home, &paths, &graph, &session.id);
        if may_be_open {
            let cause = "ZCode is running, and this release does not record which sessions it has open";
            let error = Error::at(ErrorCode::SessionOpen, &paths.database, cause);
            plan.guards.add_blocker(error.hint("quit ZCode, or copy it without --move"));
        }
        plans.push(plan);
    }
    Ok(plans)
}

fn plan_removal(home: &Home, paths: &StorePaths, graph: &SessionGraph, root_id: &str) -> RemovalPlan {
    let session_ids =
        tree::collect_descendants(root_id, |id| graph.child_ids_by_parent.get(id).cloned().unwrap_or_default());
    let mut plan = RemovalPlan { subagent_count: session_ids.len() - 1, ..RemovalPlan::default() };
    plan.guards.infers_open_state = !graph.has_presence_table;
    for session_id in &session_ids {
        add_rows(&mut plan.artifacts, paths, session_id);
        add_files(&mut plan.artifacts, &paths.cli_directory, session_id);
        add_legacy_import_files(&mut plan.artifacts, home, session_id);
        if let Some(user_ids) = graph.attachment_users.get(session_id) {
            plan.guards.dependent_ids.extend(user_ids.iter().filter(|id| !session_ids.contains(id)).cloned());
        }
        if let Some(blocker) = graph.blockers_by_id.get(session_id) {
            plan.guards.add_blocker(blocker.clone().with_default_path(&paths.database.join(session_id)));
        }
    }
    plan
}

fn add_rows(artifacts: &mut SessionArtifacts, paths: &StorePaths, session_id: &str) {
    if let Some(task_index) = &paths.task_index {
        artifacts.add_rows_where(task_index, "task_group_view_node_orders", TASK_NODE_CONDITION, session_id);
        for table in TASK_TABLES {
            artifacts.add_rows(task_index, table, "task_id", session_id);
        }
    }
    artifacts.add_rows_where(&paths.database, "local_setting", "scope = 'session' AND scope_id = ?1", session_id);
    for table in SESSION_TABLES.split(' ') {
        artifacts.add_rows(&paths.database, table, "session_id", session_id);
    }
    artifacts.add_rows(&paths.database, "session", "id", session_id);
}

fn add_files(artifacts: &mut SessionArtifacts, cli_directory: &Path, session_id: &str) {
    let name = sanitize_session_id(session_id);
    for directory_name in SESSION_DIRECTORIES {
        artifacts.add_child_path(&cli_directory.join(directory_name), &name);
    }
    artifacts.add_child_path(&cli_directory.join("exec").join("bash-startup"), &name);
    for directory_name in ["rollout", "debug"] {
        artifacts.add_child_path(&cli_directory.join(directory_name), &format!("model-io-{name}.jsonl"));
    }
}
