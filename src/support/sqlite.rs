//! Read-only access to a client's SQLite database, which creates and modifies no file of the store.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, OpenFlags, Params, Row};

use super::files::{self, FileVersion};
use super::process;
use crate::error::{Error, ErrorCode, PathContext, Result};

/// The maximum time to wait for a lock that a client holds.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
pub const MAGIC: &[u8; 16] = b"SQLite format 3\0";
/// The size at which no other row is added to an `INSERT`.
pub const MAX_BATCH_SIZE: usize = 1 << 20;
const WAL_HEADER_SIZE: u64 = 32;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
const URI_RESERVED_CHARS: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b'\\');

pub fn is_database(path: &Path) -> Result<bool> {
    let mut header = [0; 16];
    Ok(files::open_regular(path)?.0.read_exact(&mut header).is_ok() && &header == MAGIC)
}

/// How a database is opened. A plain read-only open would create `-wal` and `-shm` files for an idle database, and
/// rewrite an existing `-shm` file.
#[derive(Clone, Copy, PartialEq)]
enum OpenMode {
    /// A `-wal` file and a `-shm` file exist.
    SharedWal,
    /// A `-wal` file exists without a `-shm` file, so the WAL index is built in memory.
    UnlockedWal,
    /// A `-journal` file exists.
    RollbackJournal,
    /// The main file is the entire database.
    Immutable,
}

impl OpenMode {
    fn detect(path: &Path) -> Self {
        // A killed writer can leave a `-wal` file with only a header, on which a read-only open retries and fails.
        let wal_version = FileVersion::read(&files::append_suffix(path, "-wal"));
        if wal_version.is_some_and(|wal| wal.size != WAL_HEADER_SIZE) {
            if files::append_suffix(path, "-shm").exists() { Self::SharedWal } else { Self::UnlockedWal }
        } else if files::append_suffix(path, "-journal").exists() {
            Self::RollbackJournal
        } else {
            Self::Immutable
        }
    }

    fn get_uri_parameters(self) -> &'static str {
        match self {
            Self::SharedWal => "mode=ro&readonly_shm=1",
            Self::UnlockedWal if cfg!(windows) => "mode=ro&vfs=win32-none",
            Self::UnlockedWal => "mode=ro&vfs=unix-none",
            Self::RollbackJournal => "mode=ro",
            Self::Immutable => "immutable=1",
        }
    }

    fn uses_locks(self) -> bool {
        matches!(self, Self::SharedWal | Self::RollbackJournal)
    }
}

/// Runs `query` on one snapshot of the database, and adds `path` to its errors.
pub fn read_snapshot<T>(path: &Path, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let canonical_path = files::canonicalize_simplified(path).with_path(path)?;
    if !canonical_path.is_file() {
        return Err(Error::at(ErrorCode::Unreadable, path, "not a regular file"));
    }
    let mode = OpenMode::detect(&canonical_path);
    let initial_version = FileVersion::read(&canonical_path);
    let connection = begin_read_transaction(&canonical_path, mode).with_path(path)?;
    let result = query(&connection).with_path(path);
    if !mode.uses_locks() && FileVersion::read(&canonical_path) != initial_version {
        let error = Error::at(ErrorCode::SourceChanged, path, "the database changed while it was read");
        return Err(error.hint("try again"));
    }
    result
}

/// Writes one snapshot of the database, page by page, to the new file `copy_path`.
pub fn copy_database(path: &Path, copy_path: &Path) -> Result<()> {
    read_snapshot(path, |connection| {
        let mut copy = Connection::open(copy_path)?;
        copy.execute_batch("PRAGMA synchronous = OFF")?;
        match rusqlite::backup::Backup::new(connection, &mut copy)?.step(-1)? {
            rusqlite::backup::StepResult::Done => Ok(()),
            _ => Err(Error::new(ErrorCode::Locked, "database is locked")),
        }
    })
}

fn begin_read_transaction(path: &Path, mode: OpenMode) -> rusqlite::Result<Connection> {
    let encoded_path = percent_encode(path.as_os_str().as_encoded_bytes(), URI_RESERVED_CHARS);
    let uri = format!("file:{encoded_path}?{}", mode.get_uri_parameters());
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri, flags)?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    if mode == OpenMode::UnlockedWal {
        // Closing must not checkpoint the WAL into the database. Exclusive mode keeps the WAL index in memory.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    }
    connection.execute_batch("BEGIN")?;
    Ok(connection)
}

/// Waits until no other process is writing to the database, without opening it.
pub fn wait_until_writable(path: &Path) -> Result<()> {
    const WAL_WRITE_LOCK_OFFSET: u64 = 120;
    const RESERVED_LOCK_OFFSET: u64 = 0x4000_0001;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while process::is_byte_locked(&files::append_suffix(path, "-shm"), WAL_WRITE_LOCK_OFFSET)
        || process::is_byte_locked(path, RESERVED_LOCK_OFFSET)
    {
        if Instant::now() > deadline {
            return Err(Error::at(ErrorCode::Locked, path, "database is locked"));
        }
        std::thread::sleep(LOCK_POLL_INTERVAL);
    }
    Ok(())
}

/// Whether another process has a connection, even an idle one, to a WAL database. Always false on Windows.
pub fn is_open_elsewhere(path: &Path) -> bool {
    const WAL_CONNECTION_LOCK_OFFSET: u64 = 128;
    process::is_byte_locked(&files::append_suffix(path, "-shm"), WAL_CONNECTION_LOCK_OFFSET)
}

/// Calls `on_row` for each result row of `sql`, without collecting the rows.
pub fn for_each_row(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    mut on_row: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(parameters)?;
    while let Some(row) = rows.next()? {
        on_row(row)?;
    }
    Ok(())
}

/// The bytes of a cell of type text or blob, without a copy. Empty for any other type.
pub fn get_bytes<'a>(row: &'a Row, column: usize) -> &'a [u8] {
    row.get_ref(column).ok().and_then(|cell| cell.as_bytes().ok()).unwrap_or_default()
}

/// A cell as text, unless it is blank. Invalid UTF-8 is replaced, so that the row is still read.
pub fn get_text(row: &Row, column: usize) -> Option<String> {
    super::text::non_blank(Some(String::from_utf8_lossy(get_bytes(row, column)).into_owned()))
}

/// The first column of each result row of `sql`.
pub fn query_column<T: FromSql, C: FromIterator<T>>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
) -> Result<C> {
    Ok(connection.prepare_cached(sql)?.query_map(parameters, |row| row.get(0))?.collect::<rusqlite::Result<C>>()?)
}

/// Quotes `name` with backticks. In double quotes, SQLite would treat an unknown identifier as a string literal.
pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// An indexable condition that `column` starts with `?1`, to which the caller binds `prefix`. Always true for `None`.
pub fn format_prefix_condition(column: &str, prefix: Option<&str>) -> String {
    match prefix {
        Some(_) => format!("{column} BETWEEN ?1 AND ?1 || char(0x10ffff)"),
        None => "?1 IS NULL".into(),
    }
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    /// An `INSERT` must provide a value.
    pub required: bool,
    /// It is the table's `INTEGER PRIMARY KEY`.
    pub is_rowid: bool,
}

/// The columns of a table; empty if the table does not exist.
pub fn read_columns(connection: &Connection, table: &str) -> Result<Vec<Column>> {
    let mut statement = connection.prepare_cached(
        "SELECT name, \"notnull\" AND dflt_value IS NULL,
                pk = 1 AND upper(type) = 'INTEGER' AND (SELECT max(pk) FROM pragma_table_info(?1)) = 1
         FROM pragma_table_info(?1)",
    )?;
    let rows = statement.query_map([table], |row| {
        let is_rowid: bool = row.get(2)?;
        Ok(Column { name: row.get(0)?, required: row.get::<_, bool>(1)? && !is_rowid, is_rowid })
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

/// The columns of some tables. Clients add columns often, so callers check for columns and not for a schema version.
#[derive(Debug, Default)]
pub struct Schema(HashMap<String, Vec<Column>>);

impl Schema {
    pub fn read(connection: &Connection, tables: &[&str]) -> Result<Self> {
        let mut columns_by_table = HashMap::new();
        for &table in tables {
            columns_by_table.insert(table.to_owned(), read_columns(connection, table)?);
        }
        Ok(Self(columns_by_table))
    }

    fn get_columns(&self, table: &str) -> &[Column] {
        self.0.get(table).map_or(&[], Vec::as_slice)
    }

    pub fn has_table(&self, table: &str) -> bool {
        !self.get_columns(table).is_empty()
    }

    pub fn has_column(&self, table: &str, name: &str) -> bool {
        self.get_columns(table).iter().any(|column| column.name == name)
    }

    /// `column` for a `SELECT`, or `NULL` where this release of the client lacks it.
    pub fn column_or_null<'a>(&self, table: &str, column: &'a str) -> &'a str {
        if self.has_column(table, column) { column } else { "NULL" }
    }

    /// Checks that a row with exactly the columns in `column_names` can be inserted.
    pub fn check_insertable(&self, table: &str, column_names: &[&str]) -> Result<()> {
        let mut required_columns = self.get_columns(table).iter().filter(|column| column.required);
        let cause = if !self.has_table(table) {
            format!("the table `{table}` is missing")
        } else if let Some(name) = column_names.iter().find(|name| !self.has_column(table, name)) {
            format!("the table `{table}` has no column `{name}`")
        } else if let Some(column) = required_columns.find(|column| !column_names.contains(&column.name.as_str())) {
            format!("the table `{table}` requires the unknown column `{}`", column.name)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::UnknownSchema, cause))
    }
}

pub fn format_column_list(columns: &[impl AsRef<str>]) -> String {
    columns.iter().map(|column| quote_identifier(column.as_ref())).collect::<Vec<_>>().join(", ")
}

pub fn format_insert(verb: &str, table: &str, columns: &[impl AsRef<str>]) -> String {
    format_batch_insert(verb, table, columns, 1)
}

/// The number of rows of `column_count` columns that one statement inserts.
pub fn get_max_batch_length(column_count: usize) -> usize {
    const MAX_PARAMETER_COUNT: usize = 32_766;
    const MAX_BATCH_LENGTH: usize = 1024;
    (MAX_PARAMETER_COUNT / column_count.max(1)).min(MAX_BATCH_LENGTH)
}

/// The approximate size of `cells` in bytes.
pub fn measure_cells(cells: &[ValueRef]) -> usize {
    cells.iter().map(|cell| cell.as_bytes().map_or(size_of::<i64>(), <[u8]>::len)).sum()
}

/// Inserts `row_count` rows with one statement, because a full-text index writes a segment after each statement.
/// Returns the number of inserted rows.
pub fn insert_batch(
    connection: &Connection,
    verb: &str,
    table: &str,
    columns: &[impl AsRef<str>],
    row_count: usize,
    cells: impl Params,
) -> Result<usize> {
    const MAX_CACHED_BATCH_LENGTH: usize = 128;
    let sql = format_batch_insert(verb, table, columns, row_count);
    // Long statements of many different lengths would fill the cache.
    if row_count <= MAX_CACHED_BATCH_LENGTH || row_count == get_max_batch_length(columns.len()) {
        return Ok(connection.prepare_cached(&sql)?.execute(cells)?);
    }
    Ok(connection.execute(&sql, cells)?)
}

fn format_batch_insert(verb: &str, table: &str, columns: &[impl AsRef<str>], row_count: usize) -> String {
    let row = format!("({})", vec!["?"; columns.len()].join(", "));
    let rows = vec![row.as_str(); row_count].join(", ");
    format!("{verb} INTO {} ({}) VALUES {rows}", quote_identifier(table), format_column_list(columns))
}
