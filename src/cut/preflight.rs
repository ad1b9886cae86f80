//! Checks, before any change, that the databases and indexes can be changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::changes::index_document::read_index;
use crate::changes::{Addition, IndexLayout, NewRows, RemovalPlan, RowFilter, SessionIndex};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::support::sqlite::{self, Schema};

/// Caches the results, so that each database, statement and index is checked once for a batch.
#[derive(Default)]
pub struct Preflight {
    databases: HashMap<PathBuf, Result<()>>,
    statements: HashMap<(PathBuf, String), Result<()>>,
    indexes: HashMap<SessionIndex, Result<()>>,
}

impl Preflight {
    fn check_database(&mut self, path: &Path) -> Result<()> {
        self.databases.entry(path.to_owned()).or_insert_with(|| sqlite::wait_until_writable(path)).clone()
    }

    fn check_index(&mut self, index: &SessionIndex) -> Result<()> {
        if index.cell.is_some() {
            self.check_database(&index.file)?;
        }
        // A log has no structure that could fail to parse.
        if matches!(index.layout, IndexLayout::Lines { .. }) {
            return Ok(());
        }
        self.indexes.entry(index.clone()).or_insert_with(|| read_index(index).map(drop)).clone()
    }

    pub fn check_removal(&mut self, plan: &RemovalPlan) -> Result<()> {
        let mut unchecked: IndexMap<&Path, Vec<&RowFilter>> = IndexMap::new();
        for filter in &plan.artifacts.rows {
            match self.statements.get(&get_statement_key(filter)) {
                Some(result) => result.clone()?,
                None => unchecked.entry(&filter.database).or_default().push(filter),
            }
        }
        for (database, filters) in unchecked {
            self.check_database(database)?;
            let result = check_filters(database, &filters);
            for filter in filters {
                self.statements.insert(get_statement_key(filter), result.clone());
            }
            result?;
        }
        for entries in &plan.artifacts.index_entries {
            self.check_index(&entries.index)?;
        }
        Ok(())
    }

    pub fn check_addition(&mut self, addition: &Addition) -> Result<()> {
        match addition {
            Addition::File(file) if !file.is_shared && file.path.symlink_metadata().is_ok() => {
                Err(Error::at(ErrorCode::Exists, &file.path, "the file exists"))
            }
            Addition::Rows(new_rows) if new_rows.rows.count > 0 => {
                self.check_database(&new_rows.database)?;
                let key = (new_rows.database.clone(), format!("{} {:?}", new_rows.table, new_rows.columns));
                self.statements.entry(key).or_insert_with(|| check_insertable(new_rows)).clone()
            }
            Addition::Entry(entry) => self.check_index(&entry.entries.index),
            _ => Ok(()),
        }
    }
}

fn get_statement_key(filter: &RowFilter) -> (PathBuf, String) {
    (filter.database.clone(), filter.to_sql("SELECT 1"))
}

/// Checks that each filter is valid SQL for the schema of `database`. A missing database or table is skipped.
fn check_filters(database: &Path, filters: &[&RowFilter]) -> Result<()> {
    ignore_not_found(sqlite::read_snapshot(database, |connection| {
        for filter in filters {
            if Schema::read(connection, &[&filter.table])?.has_table(&filter.table) {
                connection.prepare(&filter.to_sql("SELECT 1"))?;
            }
        }
        Ok(())
    }))?;
    Ok(())
}

fn check_insertable(NewRows { database, table, columns, .. }: &NewRows) -> Result<()> {
    sqlite::read_snapshot(database, |connection| Schema::read(connection, &[table])?.check_insertable(table, columns))
}
