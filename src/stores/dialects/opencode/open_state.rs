//! Detecting the sessions of OpenCode 1 that have a turn in progress.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};

use crate::error::Result;
use crate::support::{files, sqlite};

/// The ID of the newest reply in a row of `session`, if it is not complete: a turn in progress, or a crash.
const INCOMPLETE_REPLY_ID_SQL: &str = "(SELECT iif(data ->> '$.time.completed' IS NULL, id, NULL) FROM message
    WHERE session_id = session.id AND iif(json_valid(data), data ->> 'role', NULL) = 'assistant'
    ORDER BY time_created DESC, id DESC LIMIT 1)";
/// How long after its last write an incomplete reply counts as in progress, even if no client is detected.
const TURN_TIMEOUT_MILLISECONDS: i64 = 10 * 60 * 1000;

/// The session that runs asb. Version 1 passes no session ID to a shell, but that session has a running tool call.
pub fn find_calling_session(database: &Path) -> Result<Option<String>> {
    let sql = format!(
        "SELECT session.id, max(instr(part.data ->> '$.state.input', 'asb') > 0) IS 1
         FROM session CROSS JOIN part ON part.message_id = {INCOMPLETE_REPLY_ID_SQL}
         WHERE iif(json_valid(part.data), part.data ->> '$.state.status', NULL) = 'running' GROUP BY session.id"
    );
    let mut candidates: Vec<(String, bool)> = Vec::new();
    sqlite::read_snapshot(database, |connection| {
        sqlite::for_each_row(connection, &sql, [], |row| {
            candidates.push((row.get(0)?, row.get(1)?));
            Ok(())
        })
    })?;
    if candidates.len() > 1 {
        candidates.retain(|&(_, is_running_asb)| is_running_asb);
    }
    Ok(match candidates.as_slice() {
        [(id, _)] => Some(id.clone()),
        _ => None,
    })
}

/// Whether another process has `database` open.
pub fn has_running_client(database: &Path) -> bool {
    // Windows does not expose the locks, but there the last client that closes the database removes the `-shm` file.
    sqlite::is_open_elsewhere(database) || (cfg!(windows) && files::append_suffix(database, "-shm").exists())
}

pub fn is_turn_in_progress(connection: &Connection, session_id: &str, has_client: bool) -> Result<bool> {
    let sql = format!(
        "SELECT max(time_updated, coalesce((SELECT max(time_updated) FROM part WHERE message_id = message.id), 0))
         FROM message WHERE id = (SELECT {INCOMPLETE_REPLY_ID_SQL} FROM session WHERE id = ?1)"
    );
    let write_time: Option<i64> =
        connection.prepare_cached(&sql)?.query_row([session_id], |row| row.get(0)).optional()?;
    Ok(write_time
        .is_some_and(|time| has_client || time > Timestamp::now().as_millisecond() - TURN_TIMEOUT_MILLISECONDS))
}
