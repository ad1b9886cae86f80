//! The database in which a backup has its rows.

use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use super::disk::{self, PendingSyncs};
use crate::error::{PathContext, Result};
use crate::support::sqlite::{format_column_list, format_insert, measure_cells};
use crate::support::writeback::Writeback;
use crate::support::{files, hash};

/// It is valid only once the record exists, so it needs no rollback journal.
pub struct BackupDatabase {
    path: PathBuf,
    connection: Connection,
    writeback: Writeback,
}

impl BackupDatabase {
    pub fn create(path: &Path, syncs: &mut PendingSyncs) -> Result<Self> {
        let writeback = Writeback::new(disk::create_new(path, syncs)?);
        let connection = Connection::open(files::canonicalize_simplified(path).with_path(path)?).with_path(path)?;
        connection
            .execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
            .with_path(path)?;
        Ok(Self { path: path.to_owned(), connection, writeback })
    }

    /// Creates `table` with the rows that `produce_rows` passes to its argument. Returns their size in bytes.
    pub fn add_table(
        &mut self,
        table: &str,
        columns: &[String],
        produce_rows: impl FnOnce(&mut dyn FnMut(&[ValueRef]) -> Result<()>) -> Result<()>,
    ) -> Result<usize> {
        let Self { path, connection, writeback } = self;
        connection.execute(&format!("CREATE TABLE {table} ({})", format_column_list(columns)), []).with_path(path)?;
        let mut insert = connection.prepare(&format_insert("INSERT", table, columns)).with_path(path)?;
        let mut total_size = 0;
        produce_rows(&mut |cells| {
            let size = measure_cells(cells);
            total_size += size;
            insert.execute(params_from_iter(cells)).with_path(path)?;
            writeback.add_bytes(size).with_path(path)
        })?;
        Ok(total_size)
    }

    /// Returns the XXH3-128 of the complete file.
    pub fn commit(self) -> Result<String> {
        self.connection.execute_batch("COMMIT").with_path(&self.path)?;
        let background_sync = self.writeback.close();
        let checksum = hash::compute_xxh3(&self.path)?;
        background_sync.wait().with_path(&self.path)?;
        Ok(checksum)
    }
}
