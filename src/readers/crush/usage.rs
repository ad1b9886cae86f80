//! The cost of a session. Its token columns are overwritten by each request, so they are not totals.

use rusqlite::Connection;

use crate::activity::usage::{UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::sqlite;

pub fn read_usage(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    // The cost of a sub-agent is included in that of its parent.
    let sql = "SELECT cost FROM sessions WHERE id = ?1 AND coalesce(parent_session_id, '') = ''";
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        log.push(UsageRecord { kind: UsageKind::Cost, cost_usd: row.get(0).ok(), ..UsageRecord::default() });
        Ok(())
    })
}
