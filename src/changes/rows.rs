//! New rows for a client's database, and filters that select existing ones.

use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, ToSql, ValueRef};
use serde::{Deserialize, Serialize};

use super::table_schema::ForeignKey;
use super::{Addition, EncodedRows};
use crate::error::Result;
use crate::support::sqlite::{Schema, format_column_list, quote_identifier};

/// A cell of a new row.
#[derive(Debug, Clone, PartialEq)]
pub enum SqlValue {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    /// Text that is not valid UTF-8.
    RawText(Vec<u8>),
    Blob(Vec<u8>),
}

macro_rules! impl_from_for_sql_value {
    ($($kind:ty => $variant:ident),*) => {$(
        impl From<$kind> for SqlValue {
            fn from(value: $kind) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
impl_from_for_sql_value! {
    i32 => Integer, i64 => Integer, bool => Integer, f64 => Real, &str => Text, String => Text, Vec<u8> => Blob
}

impl<T: Into<Self>> From<Option<T>> for SqlValue {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl SqlValue {
    pub fn as_cell(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::RawText(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }

    pub fn from_cell(cell: ValueRef) -> Self {
        match cell {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) => str::from_utf8(bytes).map_or_else(|_| Self::RawText(bytes.into()), Self::from),
            ValueRef::Blob(bytes) => Self::Blob(bytes.into()),
        }
    }
}

impl ToSql for SqlValue {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.as_cell().to_sql(parameter)
    }
}

/// A row, as `"column" => value` pairs.
macro_rules! row {
    ($($column:literal => $value:expr),* $(,)?) => { vec![$(($column, $crate::changes::SqlValue::from($value))),*] };
}
pub(crate) use row;

/// Rows for one table of a database that exists.
pub struct NewRows {
    pub database: PathBuf,
    pub table: &'static str,
    pub columns: Vec<&'static str>,
    /// For each of `columns`, the index of its cell in a row.
    pub cell_indices: Vec<usize>,
    pub rows: EncodedRows,
    /// Selects these rows for a rollback. Rows without a filter are shared: they may exist already and are never
    /// deleted.
    pub delete_filter: Option<RowFilter>,
}

impl NewRows {
    /// Each of `rows` has the same columns.
    pub fn new(
        database: &Path,
        table: &'static str,
        rows: impl IntoIterator<Item = Vec<(&'static str, SqlValue)>>,
    ) -> Self {
        let rows = Vec::from_iter(rows);
        let columns = Vec::from_iter(rows.first().into_iter().flatten().map(|&(column, _)| column));
        let cells = rows.iter().map(|row| row.iter().map(|(_, value)| value.as_cell()).collect());
        Self::from_encoded(database, table, &columns, EncodedRows::from_rows(cells))
    }

    pub fn from_encoded(database: &Path, table: &'static str, columns: &[&'static str], rows: EncodedRows) -> Self {
        let cell_indices = (0..columns.len()).collect();
        Self { database: database.to_owned(), table, columns: columns.into(), cell_indices, rows, delete_filter: None }
    }

    /// Omits the columns that this release of the client lacks.
    pub fn retain_existing_columns(mut self, schema: &Schema) -> Self {
        let columns = self.columns.into_iter().zip(self.cell_indices);
        (self.columns, self.cell_indices) = columns.filter(|(column, _)| schema.has_column(self.table, column)).unzip();
        self
    }

    /// Sets the delete filter to the IDs of these rows, which are in their first column.
    pub fn with_row_keys(self) -> Result<Self> {
        let mut ids = Vec::new();
        // A preview has no use for the filter.
        if !self.rows.is_discarded() {
            self.rows.for_each(|cells| {
                ids.extend(cells.first().and_then(|cell| cell.as_str().ok()).map(str::to_owned));
                Ok(())
            })?;
        }
        let column = quote_identifier(self.columns.first().unwrap_or(&""));
        let condition = format!("{column} IN (SELECT value FROM json_each(?1))");
        let filter = RowFilter::new(&self.database, self.table, &condition, &serde_json::to_string(&ids)?);
        Ok(Self { delete_filter: Some(filter), ..self })
    }

    /// Sets the delete filter. These must be the only rows whose `column` is `id`.
    pub fn with_delete_key(self, column: &str, id: &str) -> Addition {
        let filter = RowFilter::from_key(&self.database, self.table, column, id);
        Addition::Rows(Self { delete_filter: Some(filter), ..self })
    }
}

/// The rows of a table that satisfy `filter`, an SQL condition in which `?1` is `value`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RowFilter {
    pub database: PathBuf,
    pub table: String,
    pub filter: String,
    pub value: String,
    #[serde(default, skip_serializing_if = "RestorePolicy::is_required")]
    pub restore_policy: RestorePolicy,
}

/// Whether deleted rows are restored with their session.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestorePolicy {
    /// A conflict with a newer row of another session is an error.
    #[default]
    Required,
    /// A row that conflicts with a newer one is skipped, as in a history that has each prompt once.
    UnlessConflicting,
    /// The client rebuilds the rows from the session.
    Never,
}

impl RestorePolicy {
    fn is_required(&self) -> bool {
        *self == Self::Required
    }
}

impl RowFilter {
    pub fn new(database: &Path, table: &str, filter: &str, value: &str) -> Self {
        Self {
            database: database.to_owned(),
            table: table.into(),
            filter: filter.into(),
            value: value.into(),
            restore_policy: RestorePolicy::Required,
        }
    }

    /// The rows of `table` whose `column` is `value`.
    pub fn from_key(database: &Path, table: &str, column: &str, value: &str) -> Self {
        Self::new(database, table, &format!("{} = ?1", quote_identifier(column)), value)
    }

    pub fn to_sql(&self, verb: &str) -> String {
        format!("{verb} FROM {} WHERE {}", quote_identifier(&self.table), self.filter)
    }

    /// False if the table does not exist.
    pub fn has_rows(&self, connection: &rusqlite::Connection) -> rusqlite::Result<bool> {
        Ok(connection.table_exists(None, self.table.as_str())?
            && connection.prepare_cached(&self.to_sql("SELECT 1"))?.exists([&self.value])?)
    }

    /// For each table that cascades directly from these rows, the filter of its rows.
    pub fn list_cascading(&self, foreign_keys: &[ForeignKey]) -> Vec<Self> {
        let mut filters = Vec::new();
        for key in foreign_keys {
            if key.is_cascading && key.parent_table.eq_ignore_ascii_case(&self.table) {
                let parent_keys = self.to_sql(&format!("SELECT {}", format_column_list(&key.parent_columns)));
                let filter = format!("({}) IN ({parent_keys})", format_column_list(&key.child_columns));
                filters.push(Self { table: key.child_table.clone(), filter, ..self.clone() });
            }
        }
        filters
    }

    /// These rows and all that cascade from them, in the order of deletion.
    pub fn expand_cascades(&self, foreign_keys: &[ForeignKey]) -> Vec<Self> {
        /// The clients' schemas give fewer than 20. The limit bounds the work for the schema in an untrusted backup.
        const MAX_FILTER_COUNT: usize = 256;
        let mut filters = Vec::new();
        let mut stack = vec![(self.clone(), vec![self.table.clone()])];
        while let Some((rows, tables)) = stack.pop()
            && filters.len() < MAX_FILTER_COUNT
        {
            for child_rows in rows.list_cascading(foreign_keys) {
                if !tables.contains(&child_rows.table) {
                    let child_tables = [&tables[..], std::slice::from_ref(&child_rows.table)].concat();
                    stack.push((child_rows, child_tables));
                }
            }
            filters.push(rows);
        }
        filters.reverse();
        filters
    }
}
