//! The rows that only OpenCode 2 has for a session, and the states in which they must not be removed.

use std::path::Path;

use rusqlite::Connection;

use crate::changes::RemovalPlan;
use crate::error::{Error, ErrorCode, Result};
use crate::support::sqlite::{self, Schema};

const SESSION_TABLES: [&str; 8] = [
    "session_part",
    "session_message",
    "session_inbox",
    "instruction_state",
    "instruction_entry",
    "schedule",
    "job",
    "blob_ref",
];
/// A plugin's state for the session, such as the text of a goal.
const PLUGIN_STATE_CONDITION: &str =
    "key GLOB 'plugin:*' AND substr(key, -length(':session:' || ?1)) = ':session:' || ?1";

/// A move is refused if a row of `table` meets `condition`, which needs `column`.
struct BlockerRule {
    table: &'static str,
    column: &'static str,
    condition: &'static str,
    code: ErrorCode,
    cause: &'static str,
    hint: &'static str,
}

const BLOCKER_RULES: [BlockerRule; 4] = [
    BlockerRule {
        table: "session_v2",
        column: "time_suspended",
        condition: "id = ?1 AND time_suspended IS NOT NULL",
        code: ErrorCode::SessionOpen,
        cause: "a turn of the session is running, or OpenCode will resume it when it starts",
        hint: "let the turn end in OpenCode",
    },
    // Synthetic input, such as the output of a `!command`, stays queued until the next prompt.
    BlockerRule {
        table: "session_inbox",
        column: "type",
        condition: "session_id = ?1 AND (type <> 'synthetic' OR instr(payload, '\"goalID\"'))",
        code: ErrorCode::QueuedInput,
        cause: "the session has input that is still queued",
        hint: "send or discard the input in OpenCode",
    },
    BlockerRule {
        table: "job",
        column: "status",
        condition: "session_id = ?1 AND status = 'running'",
        code: ErrorCode::SessionOpen,
        cause: "a background job of the session is running",
        hint: "let the job end in OpenCode",
    },
    BlockerRule {
        table: "schedule",
        column: "status",
        condition: "session_id = ?1 AND status = 'active'",
        code: ErrorCode::HasDependents,
        cause: "the session has an active schedule",
        hint: "pause or delete the schedule in OpenCode",
    },
];

/// Adds the rows and the blockers of `session_ids`, which are a session and its sub-agents.
pub fn add_rows_and_blockers(
    plan: &mut RemovalPlan,
    connection: &Connection,
    database: &Path,
    session_ids: &[String],
) -> Result<()> {
    let schema = Schema::read(connection, &["session_v2", "session_inbox", "job", "schedule", "blob_ref"])?;
    for id in session_ids {
        for table in SESSION_TABLES {
            plan.artifacts.add_rows(database, table, "session_id", id);
        }
        plan.artifacts.add_rows_where(database, "kv", PLUGIN_STATE_CONDITION, id);
        plan.artifacts.add_rows(database, "session_v2", "id", id);
        for BlockerRule { table, column, condition, code, cause, hint } in BLOCKER_RULES {
            let sql = format!("SELECT 1 FROM {table} WHERE {condition}");
            if schema.has_column(table, column) && connection.prepare_cached(&sql)?.exists([id])? {
                plan.guards.add_blocker(
                    Error::at(code, database.join(id), cause).hint(format!("{hint}, or copy it without --move")),
                );
            }
        }
    }
    if schema.has_table("blob_ref") {
        // Blobs are content-addressed, so only those that no other session refers to are removed.
        let sql =
            "SELECT DISTINCT hash FROM blob_ref AS session_ref WHERE session_id IN (SELECT value FROM json_each(?1))
            AND NOT EXISTS (SELECT 1 FROM blob_ref WHERE hash = session_ref.hash
                AND session_id NOT IN (SELECT value FROM json_each(?1)))";
        for hash in sqlite::query_column::<String, Vec<_>>(connection, sql, [serde_json::to_string(session_ids)?])? {
            plan.artifacts.add_rows(database, "blob", "hash", &hash);
        }
    }
    Ok(())
}
