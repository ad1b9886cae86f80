//! Adding turns to a session in OpenCode's database.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use super::Version;
use crate::changes::{AppendPlan, CellUpdate, RowFilter};
use crate::error::{Error, ErrorCode, Result};
use crate::support::sqlite::{self, Schema};
use crate::writers::WriteRequest;
use crate::writers::dialects::opencode::session::{SessionSettings, v1, v2};

/// `version` is the one that uses `database`. `settings` is used only by version 1.
pub fn plan_append(
    database: &Path,
    version: Version,
    request: &WriteRequest,
    settings: &SessionSettings,
) -> Result<AppendPlan> {
    sqlite::read_snapshot(database, |connection| {
        let table = if version == Version::V1 { "session" } else { "session_v2" };
        let row = RowFilter::from_key(database, table, "id", request.id);
        let update_time = read_update_time(connection, &row)?;
        let mut plan = match version {
            Version::V1 => plan_v1_rows(connection, database, request, settings)?,
            Version::V2 => plan_v2_rows(connection, database, request)?,
        };
        plan.cells.push(CellUpdate::new_maximum(
            row,
            "time_updated",
            update_time,
            request.get_end_time().as_millisecond(),
        ));
        Ok(plan)
    })
}

/// Fails if the session is in a state in which the client would discard new messages.
fn read_update_time(connection: &Connection, row: &RowFilter) -> Result<i64> {
    let schema = Schema::read(connection, &[&row.table])?;
    let [revert, suspended] = ["revert", "time_suspended"].map(|column| schema.column_or_null(&row.table, column));
    let sql =
        row.to_sql(&format!("SELECT time_updated, coalesce({revert}, 'null') != 'null', {suspended} IS NOT NULL"));
    let state =
        connection.query_row(&sql, [&row.value], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).optional()?;
    let cause = match state {
        Some((update_time, false, false)) => return Ok(update_time),
        Some((_, true, _)) => "it has reverted messages, which the next prompt deletes with all later ones",
        Some(_) => "it has a suspended turn",
        None => "it belongs to the other major version of OpenCode",
    };
    Err(Error::at(ErrorCode::Unsupported, &row.database, cause))
}

fn plan_v1_rows(
    connection: &Connection,
    database: &Path,
    request: &WriteRequest,
    settings: &SessionSettings,
) -> Result<AppendPlan> {
    let sql = "SELECT max(time_created), (SELECT id FROM message WHERE session_id = ?1
            AND iif(json_valid(data), data ->> 'role', NULL) = 'user' ORDER BY time_created DESC, id DESC LIMIT 1)
        FROM message WHERE session_id = ?1";
    let end = connection.query_row(sql, [request.id], |row| {
        Ok(v1::SessionEnd { last_time: row.get(0)?, last_prompt_id: row.get(1)? })
    })?;
    Ok(AppendPlan { rows: v1::render_continuation(database, request, settings, &end)?, ..AppendPlan::default() })
}

/// The session's event sequence can be above that of its last message.
fn plan_v2_rows(connection: &Connection, database: &Path, request: &WriteRequest) -> Result<AppendPlan> {
    let row = RowFilter::from_key(database, "event_sequence", "aggregate_id", request.id);
    let Some(sequence): Option<i64> =
        connection.query_row(&row.to_sql("SELECT seq"), [request.id], |row| row.get(0)).optional()?
    else {
        return Err(Error::at(ErrorCode::Unsupported, database, "it has no row in `event_sequence`"));
    };
    let messages = v2::render_message_rows(database, request, sequence.saturating_add(1))?.with_row_keys()?;
    let update = CellUpdate::new_maximum(row, "seq", sequence, sequence.saturating_add(messages.rows.count as i64));
    Ok(AppendPlan { rows: vec![messages], cells: vec![update], ..AppendPlan::default() })
}
