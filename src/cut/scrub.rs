//! Removing what deleted rows leave in a database: full-text segments, unused pages and the write-ahead log.

use std::path::Path;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::databases::open_for_writing;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::files::FileVersion;
use crate::support::sqlite::{self, quote_identifier};

/// `VACUUM` blocks the client while it rewrites the whole file, so a larger database is not vacuumed.
const MAX_VACUUM_BYTES: u64 = 256 << 20;
const FULL_TEXT_TABLES: &str = "SELECT name FROM sqlite_master WHERE type = 'table'
    AND sql LIKE 'CREATE VIRTUAL TABLE%USING fts%' AND sql NOT LIKE '%vocab%'";
/// `VACUUM` may renumber an implicit row ID, by which such an index refers to its content.
const INDEXES_ON_IMPLICIT_ROW_IDS: &str = "SELECT count(*) FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'
    AND replace(sql, ' ', '') LIKE '%content=%'
    AND (sql NOT LIKE '%content_rowid%' OR replace(replace(sql, ' ', ''), '''', '') LIKE '%content_rowid=rowid%')";

/// Runs every step even if an earlier one fails.
pub fn scrub_database(path: &Path) -> Result<()> {
    let Some(version) = FileVersion::read(path) else { return Ok(()) };
    let connection = open_for_writing(path).with_path(path)?;
    let merge_result = merge_full_text_segments(&connection);
    let vacuum_result = vacuum_database(&connection, version.size).or_else(|error| {
        overwrite_free_pages(&connection)?;
        Err(error)
    });
    truncate_wal(&connection).and(merge_result).and(vacuum_result).with_path(path)
}

fn merge_full_text_segments(connection: &Connection) -> Result<()> {
    for table in sqlite::query_column::<String, Vec<_>>(connection, FULL_TEXT_TABLES, [])? {
        connection.execute(&format!("INSERT INTO {0} ({0}) VALUES ('optimize')", quote_identifier(&table)), [])?;
    }
    Ok(())
}

/// Without `VACUUM`, unused pages can contain old versions of the deleted rows, so skipping it is an error.
fn vacuum_database(connection: &Connection, byte_count: u64) -> Result<()> {
    if byte_count > MAX_VACUUM_BYTES {
        let cause = format!("VACUUM is skipped for a database over {} MiB", MAX_VACUUM_BYTES >> 20);
        return Err(Error::new(ErrorCode::TooLarge, cause));
    }
    if connection.query_row(INDEXES_ON_IMPLICIT_ROW_IDS, [], |row| row.get::<_, i64>(0))? > 0 {
        let cause = "VACUUM is skipped because it can renumber the row IDs of a full-text index";
        return Err(Error::new(ErrorCode::Unsupported, cause));
    }
    Ok(connection.execute_batch("VACUUM")?)
}

/// Fills the free pages with a table, and drops it in the same transaction. `secure_delete` then overwrites them.
fn overwrite_free_pages(connection: &Connection) -> Result<()> {
    const MAX_BLOB_SIZE: i64 = 16 << 20;
    let sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let mut free_size: i64 = transaction.query_row(sql, [], |row| row.get(0))?;
    if free_size == 0 {
        return Ok(());
    }
    transaction.execute_batch("CREATE TABLE asb_free_pages (zeros)")?;
    while free_size > 0 {
        transaction.execute("INSERT INTO asb_free_pages VALUES (zeroblob(?1))", [free_size.min(MAX_BLOB_SIZE)])?;
        free_size -= MAX_BLOB_SIZE;
    }
    transaction.execute_batch("DROP TABLE asb_free_pages")?;
    Ok(transaction.commit()?)
}

fn truncate_wal(connection: &Connection) -> Result<()> {
    let is_busy: bool = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    if is_busy {
        Err(Error::new(ErrorCode::Locked, "another connection is reading the write-ahead log"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_pages_are_overwritten_without_a_vacuum() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sql = "PRAGMA secure_delete = FAST; CREATE TABLE notes (text); INSERT INTO notes VALUES ('kept');
            INSERT INTO notes VALUES (replace(hex(zeroblob(100000)), '00', 'private')); DELETE FROM notes WHERE rowid = 2";
        Connection::open(file.path()).unwrap().execute_batch(sql).unwrap();
        let contains =
            |text: &str| memchr::memmem::find(&std::fs::read(file.path()).unwrap(), text.as_bytes()).is_some();
        assert!(contains("private"));
        let connection = open_for_writing(file.path()).unwrap();
        overwrite_free_pages(&connection).unwrap();
        assert!(contains("kept") && !contains("private") && !connection.table_exists(None, "asb_free_pages").unwrap());
    }

    #[test]
    fn a_skipped_vacuum_is_reported() {
        let connection = Connection::open_in_memory().unwrap();
        assert!(vacuum_database(&connection, MAX_VACUUM_BYTES).is_ok());
        assert_eq!(vacuum_database(&connection, MAX_VACUUM_BYTES + 1).unwrap_err().code, ErrorCode::TooLarge);
        let schema = "CREATE TABLE notes (text); CREATE VIRTUAL TABLE note_index USING fts5(text, content='notes')";
        connection.execute_batch(schema).unwrap();
        assert_eq!(vacuum_database(&connection, 0).unwrap_err().code, ErrorCode::Unsupported);
    }
}
