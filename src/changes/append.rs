//! Turns that are added to an existing session, and the inverse that the journal stores.

use serde::{Deserialize, Serialize};

use super::{FileContent, NewRows, RowFilter};
use crate::support::sqlite::quote_identifier;

/// The changes that add turns to a session. The turns are either `lines` or `rows`.
#[derive(Default)]
pub struct AppendPlan {
    /// Complete lines for the end of the session's file, as zstd frames if that is compressed.
    pub lines: Option<FileContent>,
    /// Each has a delete filter that selects only these rows. All are in one database.
    pub rows: Vec<NewRows>,
    pub cells: Vec<CellUpdate>,
    /// The client's cache of the session's file. An undo deletes it, because it may cover the removed lines.
    pub cache_rows: Vec<RowFilter>,
}

/// A change of an integer column, such as a time or a sequence number, in the rows that `row` selects.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CellUpdate {
    pub row: RowFilter,
    pub column: String,
    pub before: i64,
    pub after: i64,
}

impl CellUpdate {
    /// Raises `column` of `row` from `before` to `value`, unless it is larger already.
    pub fn new_maximum(row: RowFilter, column: &str, before: i64, value: i64) -> Self {
        Self { row, column: column.into(), before, after: value.max(before) }
    }

    /// The statement that sets the cell to `?2` if it is `?3`, so that it never overwrites a value of the client.
    pub fn to_sql(&self) -> String {
        let [table, column] = [&self.row.table, &self.column].map(|name| quote_identifier(name));
        format!("UPDATE {table} SET {column} = ?2 WHERE ({}) AND {column} = ?3", self.row.filter)
    }
}

/// The inverse of an [`AppendPlan`]. It contains no dialogue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AppendRecord {
    pub range: Option<AppendedRange>,
    pub rows: Vec<RowFilter>,
    pub cells: Vec<CellUpdate>,
    pub cache_rows: Vec<RowFilter>,
    /// The sessions that depended on the target before the append, and so cannot depend on the new turns.
    pub dependent_ids: Vec<String>,
}

/// The bytes that were added to the session's file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AppendedRange {
    /// The previous size of the file.
    pub offset: u64,
    pub length: u64,
    pub sha256: String,
}

impl AppendPlan {
    pub fn from_lines(lines: impl Into<FileContent>) -> Self {
        Self { lines: Some(lines.into()), ..Self::default() }
    }

    /// `file_size` is that of the session's file before the append.
    pub fn to_record(&self, file_size: u64, dependent_ids: Vec<String>) -> AppendRecord {
        let range = self.lines.as_ref().map(|lines| AppendedRange {
            offset: file_size,
            length: lines.length,
            sha256: lines.sha256.clone(),
        });
        let rows = self.rows.iter().filter_map(|rows| rows.delete_filter.clone()).collect();
        AppendRecord { range, rows, cells: self.cells.clone(), cache_rows: self.cache_rows.clone(), dependent_ids }
    }
}
