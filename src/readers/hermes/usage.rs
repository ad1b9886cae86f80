//! Token usage and cost, which Hermes sums for each session, model and task.

use rusqlite::Connection;

use crate::activity::usage::{UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::usage_columns::{get_time, get_token_counts};
use crate::support::sqlite::{self, Schema};

const MODEL_TABLE: &str = "session_model_usage";
const COLUMNS: [&str; 10] = [
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "model",
    "billing_provider",
    "actual_cost_usd",
    "estimated_cost_usd",
    "cost_status",
];

/// Reads one row of a session's chain.
pub fn read_usage(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    let schema = Schema::read(connection, &[MODEL_TABLE, "sessions"])?;
    let initial_count = log.records.len();
    // A session from before the table of models has only its own totals.
    for (table, id_column, time_column) in [(MODEL_TABLE, "session_id", "last_seen"), ("sessions", "id", "started_at")]
    {
        if !schema.has_table(table) || log.records.len() > initial_count {
            continue;
        }
        let columns = COLUMNS.map(|column| schema.column_or_null(table, column)).join(", ");
        let time_column = schema.column_or_null(table, time_column);
        let sql = format!("SELECT {columns}, {time_column} FROM {table} WHERE {id_column} = ?1");
        sqlite::for_each_row(connection, &sql, [session_id], |row| {
            let model = log.intern_model(sqlite::get_text(row, 5).as_deref(), sqlite::get_text(row, 6).as_deref());
            // The cost columns default to 0, which is a price only if the status says so.
            let is_priced = sqlite::get_text(row, 9).is_some_and(|status| status != "unknown");
            let cost_usd = [7, 8].into_iter().filter_map(|column| row.get(column).ok()).find(|cost: &f64| *cost > 0.0);
            log.push(UsageRecord {
                kind: UsageKind::Aggregate,
                time: get_time(row, 10),
                model,
                tokens: get_token_counts(row),
                cost_usd: cost_usd.or(is_priced.then_some(0.0)),
                ..UsageRecord::default()
            });
            Ok(())
        })?;
    }
    Ok(())
}
