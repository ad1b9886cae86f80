//! Token usage and cost: a ledger with a row for each request, or in older releases the totals of a session.

use rusqlite::Connection;

use crate::activity::usage::{Origin, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::usage_columns::{get_count, get_time, get_token_counts};
use crate::support::sqlite::{self, Schema};

pub fn read_usage(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    let schema = Schema::read(connection, &["usage_ledger", "sessions"])?;
    if schema.has_table("usage_ledger") {
        let sql = "SELECT input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, NULL, total_tokens, cost,
                          model, created_timestamp, is_compaction
                   FROM usage_ledger WHERE session_id = ?1 ORDER BY id";
        read_rows(connection, sql, session_id, UsageKind::Response, log)?;
    }
    if !log.records.is_empty() {
        log.enable_compactions();
        return Ok(());
    }
    let [input, cache_read, cache_write, output, total, cost] = [
        "accumulated_input_tokens",
        "accumulated_cache_read_tokens",
        "accumulated_cache_write_tokens",
        "accumulated_output_tokens",
        "accumulated_total_tokens",
        "accumulated_cost",
    ]
    .map(|column| schema.column_or_null("sessions", column));
    let sql = format!(
        "SELECT {input}, {cache_read}, {cache_write}, {output}, NULL, {total}, {cost}, NULL, NULL, 0
         FROM sessions WHERE id = ?1"
    );
    read_rows(connection, &sql, session_id, UsageKind::Aggregate, log)
}

fn read_rows(connection: &Connection, sql: &str, session_id: &str, kind: UsageKind, log: &mut UsageLog) -> Result<()> {
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        let tokens = get_token_counts(row).reconcile_with_total(get_count(row, 5));
        let (model, time) = (log.intern_model(sqlite::get_text(row, 7).as_deref(), None), get_time(row, 8));
        log.push(UsageRecord { kind, time, model, tokens, cost_usd: row.get(6).ok(), ..UsageRecord::default() });
        if row.get(9).unwrap_or(false) {
            log.push_compaction(time, Origin::Own);
        }
        Ok(())
    })
}
