//! Adding turns to a session in Hermes's database.

use std::path::Path;

use rusqlite::Connection;

use super::lineage::SessionTable;
use crate::changes::{AppendPlan, CellUpdate, RowFilter};
use crate::dialogue::Message;
use crate::error::{Error, ErrorCode, Result};
use crate::support::{sqlite, time};
use crate::writers::WriteRequest;
use crate::writers::hermes::{count_active_rows, render_continuation};

pub fn plan_append(database: &Path, request: &WriteRequest) -> Result<AppendPlan> {
    sqlite::read_snapshot(database, |connection| {
        // The client resumes the last session of a chain.
        let Some(session) = SessionTable::new(connection)?.find_chain(request.id)?.pop() else {
            return Err(Error::new(
                ErrorCode::NotFound,
                format!("session {} is no longer in the database", request.id),
            ));
        };
        let last_time = session.last_message_time.and_then(time::from_number);
        let rows = render_continuation(request, database, &session.id, last_time.unwrap_or_default())?;
        let mut plan = AppendPlan { rows: vec![rows], ..AppendPlan::default() };

        let row = RowFilter::from_key(database, "sessions", "id", &session.id);
        let before: i64 =
            connection.query_row(&row.to_sql("SELECT coalesce(message_count, 0)"), [&session.id], |row| row.get(0))?;
        let mut after = count_active_rows(request) as i64;
        if request.dialogue.messages.iter().any(Message::is_boundary) {
            plan.cells = plan_compaction(connection, database, &session.id)?;
        } else {
            after = after.saturating_add(before);
        }
        plan.cells.push(CellUpdate { row, column: "message_count".into(), before, after });
        Ok(plan)
    })
}

/// Removes the active rows of `session_id` from the model's context, and keeps them in the history.
fn plan_compaction(connection: &Connection, database: &Path, session_id: &str) -> Result<Vec<CellUpdate>> {
    let mut cells = Vec::new();
    for (column, before, after) in [("active", 1, 0), ("compacted", 0, 1)] {
        let sql = format!(
            "SELECT json_array(?1, json_group_array(id)) FROM messages
             WHERE session_id = ?1 AND active = 1 AND {column} = {before}"
        );
        let row_keys: String = connection.query_row(&sql, [session_id], |row| row.get(0))?;
        let condition = "session_id = ?1 ->> 0 AND id IN (SELECT value FROM json_each(?1, '$[1]'))";
        let row = RowFilter::new(database, "messages", condition, &row_keys);
        cells.push(CellUpdate { row, column: column.into(), before, after });
    }
    Ok(cells)
}
