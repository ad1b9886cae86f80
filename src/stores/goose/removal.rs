//! The artifacts of a Goose session.

use rusqlite::{Connection, OptionalExtension};

use super::identity;
use super::paths::DATABASE_LOCATION;
use crate::changes::RemovalPlan;
use crate::error::Result;
use crate::stores::{Home, Session};
use crate::support::sqlite::{self, Schema};

/// Each table with its session ID column, in the order of deletion.
const SESSION_TABLES: [(&str, &str); 3] =
    [("messages", "session_id"), ("usage_ledger", "session_id"), ("sessions", "id")];
/// The session `?1` and its sub-agents, with those that have no message and so are not listed.
const DESCENDANTS_QUERY: &str = "WITH RECURSIVE descendants(id) AS (
        SELECT ?1 UNION SELECT sessions.id FROM sessions JOIN descendants ON parent_session_id = descendants.id
            WHERE session_type IN ('sub_agent', 'hidden')
    ) SELECT id FROM descendants";

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    sqlite::read_snapshot(&home.join(DATABASE_LOCATION), |connection| {
        let schema = Schema::read(connection, &["sessions", "messages"])?;
        sessions.iter().map(|session| plan_removal(connection, &schema, home, &session.id)).collect()
    })
}

fn plan_removal(connection: &Connection, schema: &Schema, home: &Home, root_id: &str) -> Result<RemovalPlan> {
    let database = home.join(DATABASE_LOCATION);
    let session_ids: Vec<String> = if schema.has_column("sessions", "parent_session_id") {
        sqlite::query_column(connection, DESCENDANTS_QUERY, [root_id])?
    } else {
        vec![root_id.to_owned()]
    };
    let origin_query = format!("SELECT {} FROM sessions WHERE id = ?1", identity::build_origin_sql(schema));
    let mut plan = RemovalPlan { subagent_count: session_ids.len() - 1, ..RemovalPlan::default() };
    for id in &session_ids {
        for (table, column) in SESSION_TABLES {
            plan.artifacts.add_rows(&database, table, column, id);
        }
        // The client keeps the log that it has imported, which would be listed again.
        plan.artifacts.add_child_path(&home.join("sessions"), &format!("{id}.jsonl"));
        let origin: Option<String> =
            connection.prepare_cached(&origin_query)?.query_row([id], |row| row.get(0)).optional()?;
        let reusable_id = origin.and_then(|origin| identity::build_reusable_id(&database, schema, id, &origin));
        plan.artifacts.reusable_ids.extend(reusable_id);
    }
    Ok(plan.with_open_state_inferred())
}
