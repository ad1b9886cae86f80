//! Inserting, saving, deleting and restoring rows of a client's databases.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use rusqlite::{Connection, OpenFlags, params_from_iter};
use serde::{Deserialize, Serialize};

use super::backup_database::BackupDatabase;
use super::fault;
use crate::changes::table_schema::{ForeignKey, read_foreign_keys};
use crate::changes::{NewRows, RowFilter};
use crate::error::{Error, PathContext, Result};
use crate::support::files;
use crate::support::sqlite::{self, format_column_list, format_insert, quote_identifier};

const MAX_OVERWRITTEN_SIZE: usize = 8 << 20;

/// A group of deleted rows and their count. They are saved in a table of the backup's database.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedRows {
    #[serde(flatten)]
    pub rows: RowFilter,
    pub count: i64,
}

/// A database under its write lock.
pub struct Database {
    pub connection: Connection,
    tables: Vec<String>,
    foreign_keys: Vec<ForeignKey>,
    is_wal: bool,
    /// The number of bytes that [`Self::limit_overwriting`] has been given.
    set_aside_size: Cell<usize>,
}

/// The databases of one step. Dropping this without a commit rolls all of them back.
#[derive(Default)]
pub struct Databases(IndexMap<PathBuf, Result<Option<Database>>>);

impl Databases {
    /// Acquires the write lock, with a timeout. `None` if the database does not exist: asb creates none.
    pub fn lock(&mut self, path: &Path) -> Result<Option<&Database>> {
        let result = self
            .0
            .entry(path.to_owned())
            .or_insert_with(|| if path.exists() { Database::lock(path).map(Some).with_path(path) } else { Ok(None) });
        result.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// Whether there are databases, and other connections can read each as it was locked while it is changed.
    pub fn allow_concurrent_reads(&self) -> bool {
        let mut databases = self.0.values().flatten().flatten().peekable();
        databases.peek().is_some() && databases.all(|database| database.is_wal)
    }

    /// Runs `change` so that it has no effect on any of `paths` if it fails.
    pub fn run_atomically(&mut self, paths: &[&Path], change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // A savepoint copies each changed page to a temporary file, so it is used only to preserve earlier changes.
        let mut changed_paths = IndexSet::new();
        let mut unchanged_paths = IndexSet::new();
        for &path in paths {
            let has_changes = self.lock(path)?.is_some_and(|database| database.connection.total_changes() > 0);
            if has_changes { &mut changed_paths } else { &mut unchanged_paths }.insert(path);
        }
        self.execute_in_each(&changed_paths, "SAVEPOINT item")?;
        let result = change(self);
        if result.is_ok() {
            return self.execute_in_each(&changed_paths, "RELEASE item");
        }
        // Closing a database rolls it back. The next change locks it again.
        self.0.retain(|path, _| !unchanged_paths.contains(path.as_path()));
        result.and(self.execute_in_each(&changed_paths, "ROLLBACK TO item; RELEASE item"))
    }

    fn execute_in_each(&mut self, paths: &IndexSet<&Path>, sql: &str) -> Result<()> {
        for path in paths {
            if let Some(database) = self.lock(path)? {
                database.connection.execute_batch(sql).with_path(path)?;
            }
        }
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        for (path, database) in self.0 {
            if let Ok(Some(database)) = database {
                // After a full disk SQLite has already rolled back, so this fails.
                fault::inject_fault().with_path(&path)?;
                database.connection.execute_batch("COMMIT").with_path(&path)?;
            }
        }
        Ok(())
    }
}

impl Database {
    fn lock(path: &Path) -> Result<Self> {
        let connection = open_for_writing(path)?;
        connection.execute_batch("BEGIN IMMEDIATE")?;
        let tables = sqlite::query_column(&connection, "SELECT name FROM sqlite_master WHERE type = 'table'", [])?;
        let foreign_keys = read_foreign_keys(&connection)?;
        let is_wal = connection.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))? == "wal";
        Ok(Self { connection, tables, foreign_keys, is_wal, set_aside_size: Cell::new(0) })
    }

    pub fn insert_rows(&self, new_rows: &NewRows) -> Result<()> {
        // Rows without a delete filter are shared, and may exist already.
        let verb = if new_rows.delete_filter.is_some() { "INSERT" } else { "INSERT OR IGNORE" };
        new_rows.rows.for_each_batch(sqlite::get_max_batch_length(new_rows.columns.len()), |rows| {
            let cells = rows.iter().flat_map(|row| new_rows.cell_indices.iter().filter_map(|&index| row.get(index)));
            let NewRows { table, columns, .. } = new_rows;
            sqlite::insert_batch(&self.connection, verb, table, columns, rows.len(), params_from_iter(cells)).map(drop)
        })
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.tables.iter().any(|name| name == table)
    }

    pub fn has_trigger(&self, table: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?1";
        Ok(self.connection.prepare_cached(sql)?.exists([table])?)
    }

    /// The table to which `column` of `table` refers.
    pub fn find_parent_table(&self, table: &str, column: &str) -> Option<&str> {
        let foreign_key =
            self.foreign_keys.iter().find(|key| key.child_table == table && key.child_columns == [column])?;
        Some(&foreign_key.parent_table)
    }

    /// Whether deleting `rows` would delete rows of another table.
    pub fn has_cascading_rows(&self, rows: &RowFilter) -> Result<bool> {
        for child_rows in rows.list_cascading(&self.foreign_keys) {
            if self.count_rows(&child_rows)? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn count_rows(&self, rows: &RowFilter) -> Result<i64> {
        Ok(self
            .connection
            .prepare_cached(&rows.to_sql("SELECT count(*)"))?
            .query_row([&rows.value], |row| row.get(0))?)
    }

    /// Deletes `rows`, after all rows that cascade from them. `save` is called for each group before its deletion.
    pub fn delete_rows(&self, rows: &RowFilter, save: &mut impl FnMut(&Self, SavedRows) -> Result<()>) -> Result<()> {
        self.delete_cascading(rows, &mut Vec::new(), save)
    }

    fn delete_cascading(
        &self,
        rows: &RowFilter,
        ancestor_tables: &mut Vec<String>,
        save: &mut impl FnMut(&Self, SavedRows) -> Result<()>,
    ) -> Result<()> {
        // `ancestor_tables` ends the recursion at a cycle of foreign keys.
        if !self.has_table(&rows.table) || ancestor_tables.contains(&rows.table) {
            return Ok(());
        }
        let count = self.count_rows(rows)?;
        if count == 0 {
            return Ok(());
        }
        ancestor_tables.push(rows.table.clone());
        for child_rows in rows.list_cascading(&self.foreign_keys) {
            self.delete_cascading(&child_rows, ancestor_tables, save)?;
        }
        ancestor_tables.pop();
        save(self, SavedRows { rows: rows.clone(), count })?;
        self.connection.prepare_cached(&rows.to_sql("DELETE"))?.execute([&rows.value])?;
        Ok(())
    }

    /// Copies `rows` into the new `table` of `backup`, with each value's type and bytes. Returns their size.
    pub fn save_rows(&self, rows: &RowFilter, backup: &mut BackupDatabase, table: &str) -> Result<usize> {
        let columns: Vec<String> =
            sqlite::read_columns(&self.connection, &rows.table)?.into_iter().map(|column| column.name).collect();
        let sql = rows.to_sql(&format!("SELECT {}", format_column_list(&columns)));
        backup.add_table(table, &columns, |insert_row| {
            sqlite::for_each_row(&self.connection, &sql, [&rows.value], |row| {
                insert_row(&Vec::from_iter((0..columns.len()).flat_map(|index| row.get_ref(index))))
            })
        })
    }

    /// For `size` bytes of rows that are set aside. Overwriting writes each freed page twice, so above
    /// [`MAX_OVERWRITTEN_SIZE`] it is left to the purge, until which the backup has the same text anyway.
    pub fn limit_overwriting(&self, size: usize) -> Result<()> {
        let previous_size = self.set_aside_size.replace(self.set_aside_size.get() + size);
        if previous_size <= MAX_OVERWRITTEN_SIZE && previous_size + size > MAX_OVERWRITTEN_SIZE {
            self.connection.execute_batch("PRAGMA secure_delete = FAST")?;
        }
        Ok(())
    }
}

/// Opens an existing database for changes that must leave no deleted content in its pages.
pub fn open_for_writing(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(files::canonicalize_simplified(path)?, flags)?;
    connection.busy_timeout(sqlite::LOCK_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(256);
    // Cascades are followed explicitly, so that each row is saved before it is deleted.
    connection.execute_batch(
        "PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON; PRAGMA synchronous = FULL; PRAGMA cache_size = -16384",
    )?;
    Ok(connection)
}

/// Copies all rows of `source_table`, in the columns that both tables have.
pub fn copy_table(source: &Connection, source_table: &str, target: &Connection, target_table: &str) -> Result<()> {
    let target_columns = sqlite::read_columns(target, target_table)?;
    let mut column_names: Vec<String> =
        sqlite::read_columns(source, source_table)?.into_iter().map(|column| column.name).collect();
    column_names.retain(|name| target_columns.iter().any(|column| column.name == *name));
    if column_names.is_empty() {
        return Ok(());
    }
    let mut insert = target.prepare(&format_insert("INSERT OR IGNORE", target_table, &column_names))?;
    sqlite::for_each_row(
        source,
        &format!(
            "SELECT {} FROM {} ORDER BY _rowid_",
            format_column_list(&column_names),
            quote_identifier(source_table)
        ),
        [],
        |row| {
            insert.execute(params_from_iter((0..column_names.len()).flat_map(|index| row.get_ref(index))))?;
            Ok(())
        },
    )
}
