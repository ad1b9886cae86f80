//! Token usage: that of the messages, and that of the requests which have no message.

use rusqlite::Connection;

use crate::activity::usage::{UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::dialects::opencode;
use crate::readers::usage_columns::{get_count, get_time, get_token_counts};
use crate::support::sqlite::{self, Schema};

const TABLE: &str = "model_usage";
const COLUMNS: [&str; 9] = [
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "computed_total_tokens",
    "started_at",
    "model_id",
    "provider_id",
];

pub fn read_usage(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    opencode::usage::read_v1_rows(connection, session_id, log)?;
    // The client writes a constant 0 as the cost.
    for record in &mut log.records {
        record.cost_usd = record.cost_usd.filter(|cost| *cost > 0.0);
    }
    read_compactions(connection, session_id, log)?;
    let schema = Schema::read(connection, &[TABLE])?;
    if !schema.has_column(TABLE, "assistant_message_id") {
        return Ok(());
    }
    let columns = COLUMNS.map(|column| schema.column_or_null(TABLE, column)).join(", ");
    let sql = format!(
        "SELECT {columns} FROM {TABLE} WHERE session_id = ?1
         AND NOT EXISTS (SELECT 1 FROM message WHERE id = assistant_message_id)"
    );
    sqlite::for_each_row(connection, &sql, [session_id], |row| {
        let tokens = get_token_counts(row).reconcile_with_total(get_count(row, 5));
        let model = log.intern_model(sqlite::get_text(row, 7).as_deref(), sqlite::get_text(row, 8).as_deref());
        log.push(UsageRecord {
            kind: UsageKind::Aggregate,
            time: get_time(row, 6),
            model,
            tokens,
            ..UsageRecord::default()
        });
        Ok(())
    })
}

/// A compaction is a part with a boundary. Those of asb's imports have no size.
fn read_compactions(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    let sql = "SELECT time_created FROM part WHERE session_id = ?1
               AND time_created >= (SELECT time_created FROM session WHERE id = ?1)
               AND CASE WHEN instr(data, 'compactBoundary') AND json_valid(data)
                   THEN data ->> '$.compactBoundary.preCompactTokenCount' > 0 END";
    let mut times = Vec::new();
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        times.push(get_time(row, 0));
        Ok(())
    })?;
    log.compaction_times = Some(times);
    Ok(())
}
