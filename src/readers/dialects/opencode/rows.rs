//! The rows of a session other than its messages. They are hashed, so that a move detects a change to them.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};

use crate::error::{Error, ErrorCode, Result};
use crate::readers::DialogueBuilder;
use crate::support::sqlite::{self, Schema};

/// Counts and hashes the row of `session_id` in `table`, and returns its `revert` column.
pub fn read_revert_json(
    connection: &Connection,
    table: &str,
    session_id: &str,
    builder: &mut DialogueBuilder,
) -> Result<Option<String>> {
    let schema = Schema::read(connection, &[table])?;
    let sql = format!("SELECT {} FROM {table} WHERE id = ?1", schema.column_or_null(table, "revert"));
    let mut statement = connection.prepare_cached(&sql)?;
    let Some(revert_json) = statement.query_row([session_id], |row| Ok(sqlite::get_text(row, 0))).optional()? else {
        let cause = format!("the table `{table}` has no row for session {session_id}");
        return Err(Error::new(ErrorCode::NotFound, cause).hint("run `asb list` to see the sessions"));
    };
    builder.stats.record_count += 1;
    hash_rows(connection, &[(table, "id = ?1")], session_id, builder)?;
    Ok(revert_json)
}

/// Hashes the rows that each `(table, condition)` of `filters` selects, with `session_id` as `?1`.
/// A table that does not exist is skipped.
pub fn hash_rows(
    connection: &Connection,
    filters: &[(&str, &str)],
    session_id: &str,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    for (table, condition) in filters {
        if !builder.is_hashing() || !connection.table_exists(None, *table)? {
            continue;
        }
        sqlite::for_each_row(connection, &format!("SELECT * FROM {table} WHERE {condition}"), [session_id], |row| {
            for column in 0..row.as_ref().column_count() {
                match row.get_ref(column)? {
                    ValueRef::Null => {}
                    ValueRef::Integer(number) => builder.update_hash(&number.to_le_bytes()),
                    ValueRef::Real(number) => builder.update_hash(&number.to_le_bytes()),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => builder.update_hash(bytes),
                }
                builder.update_hash(b"\0");
            }
            Ok(())
        })?;
    }
    Ok(())
}
