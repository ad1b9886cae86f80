//! Restoring saved rows by key and content. It is idempotent, and never changes a value that the client wrote.

use std::collections::HashMap;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params_from_iter};

use super::databases::{Database, Databases};
use super::restore::Fidelity;
use crate::changes::{RestorePolicy, ReusableId, RowFilter, SqlValue};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::sqlite::{self, format_column_list, format_insert, quote_identifier};

const INSERT_VERB: &str = "INSERT OR IGNORE";

/// Maps a table and a saved row ID to the ID under which the row was restored. Foreign keys are rewritten with it.
pub type RowIdMap = HashMap<(String, i64), i64>;

/// Maps the saved ID of each session whose ID another session has taken to the ID under which it is restored.
pub struct SessionIdMap<'a>(HashMap<&'a str, &'a ReusableId>);

impl<'a> SessionIdMap<'a> {
    pub fn select(reusable_ids: &'a [ReusableId], databases: &mut Databases) -> Result<Self> {
        let mut renamed = HashMap::new();
        for id in reusable_ids {
            if let Some(database) = databases.lock(&id.row.database)?
                && id.select_id(&database.connection).with_path(&id.row.database)? != id.row.value
            {
                renamed.insert(id.row.value.as_str(), id);
            }
        }
        Ok(Self(renamed))
    }

    /// The replacement of the text `cell` of `column`.
    fn get_new_id(&self, column: &str, cell: &[u8]) -> Option<&'a str> {
        if self.0.is_empty() {
            return None;
        }
        let id = self.0.get(str::from_utf8(cell).ok()?)?;
        id.columns.iter().any(|name| name == column).then_some(&id.unique_id)
    }
}

/// One group of saved rows, and the live table that they belong in.
struct RowGroup<'a> {
    database: &'a Database,
    rows: &'a RowFilter,
    /// The columns that the saved and the live table both have.
    column_names: Vec<String>,
    /// The index in `column_names` of an `INTEGER PRIMARY KEY`, which the client may have given to another row.
    row_id_index: Option<usize>,
    /// For each of `column_names`, the table to which it refers.
    parent_tables: Vec<Option<&'a str>>,
    select_saved: String,
    session_ids: &'a SessionIdMap<'a>,
}

struct RowMatches {
    /// For each saved row, whether a live row has the same content.
    is_present: Vec<bool>,
    /// Whether the ID of a missing row now belongs to a row with other content.
    has_reused_id: bool,
    /// Whether the live table has any row of the group.
    has_live_rows: bool,
}

/// Restores the rows in the table `saved_table` of `backup`.
pub fn restore_group(
    database: &Database,
    rows: &RowFilter,
    backup: &Connection,
    saved_table: &str,
    row_ids: &mut RowIdMap,
    session_ids: &SessionIdMap,
) -> Result<Fidelity> {
    if rows.restore_policy == RestorePolicy::Never {
        return Ok(Fidelity::Exact);
    }
    if !database.has_table(&rows.table) {
        return Ok(Fidelity::Merged);
    }
    let renamed_rows =
        session_ids.0.get(&*rows.value).map(|id| RowFilter { value: id.unique_id.clone(), ..rows.clone() });
    let rows = renamed_rows.as_ref().unwrap_or(rows);
    let saved_columns = sqlite::read_columns(backup, saved_table)?;
    let mut columns = sqlite::read_columns(&database.connection, &rows.table)?;
    columns.retain(|column| saved_columns.iter().any(|saved| saved.name == column.name));
    let column_names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let group = RowGroup {
        database,
        rows,
        row_id_index: columns.iter().position(|column| column.is_rowid),
        parent_tables: column_names.iter().map(|name| database.find_parent_table(&rows.table, name)).collect(),
        select_saved: format!("SELECT {} FROM {saved_table} ORDER BY _rowid_", format_column_list(&column_names)),
        column_names,
        session_ids,
    };
    let fidelity = group.restore(backup, row_ids)?;
    Ok(if columns.len() == saved_columns.len() && renamed_rows.is_none() { fidelity } else { Fidelity::Merged })
}

impl RowGroup<'_> {
    /// Finds the saved rows that the live table has, and adds their IDs to `row_ids`.
    fn match_live_rows(&self, backup: &Connection, row_ids: &mut RowIdMap) -> Result<RowMatches> {
        let mut live_rows = self.index_live_rows()?;
        let mut is_present = Vec::new();
        let mut has_reused_id = false;
        sqlite::for_each_row(backup, &self.select_saved, [], |row| {
            let cells = self.read_cells(row, row_ids)?;
            // `Some` if a live row has the same content. The inner value is its row ID, if the table has one.
            let live_id = if live_rows.is_empty() {
                None
            } else {
                live_rows.get_mut(&self.hash_cells(&cells)).and_then(Vec::pop)
            };
            is_present.push(live_id.is_some());
            if let Some(saved_id) = self.get_row_id(&cells) {
                if let Some(live_id) = live_id.flatten() {
                    row_ids.insert((self.rows.table.clone(), saved_id), live_id);
                } else if !has_reused_id {
                    has_reused_id = self.is_row_id_used(saved_id)?;
                }
            }
            Ok(())
        })?;
        Ok(RowMatches { is_present, has_reused_id, has_live_rows: !live_rows.is_empty() })
    }

    fn restore(&self, backup: &Connection, row_ids: &mut RowIdMap) -> Result<Fidelity> {
        let RowMatches { is_present, has_reused_id, has_live_rows } = self.match_live_rows(backup, row_ids)?;
        // If some rows are present, the others were edited in place. Otherwise all get new IDs, which preserves their
        // order.
        let needs_new_ids = has_reused_id && !is_present.contains(&true);
        let mut last_id = if needs_new_ids { self.find_last_row_id()? } else { 0 };
        // Only the triggers of a full-text index gain from a batch. A row that may match a live one is inserted alone.
        let is_batched = !has_live_rows && self.database.has_trigger(&self.rows.table)?;
        let max_batch_length = sqlite::get_max_batch_length(self.column_names.len());
        let insert_sql = format_insert(INSERT_VERB, &self.rows.table, &self.column_names);
        let mut insert_one = self.database.connection.prepare(&insert_sql)?;

        let mut fidelity = if needs_new_ids { Fidelity::Merged } else { Fidelity::Exact };
        let mut batch = Vec::new();
        let mut batch_size = 0;
        let mut is_present = is_present.into_iter();
        sqlite::for_each_row(backup, &self.select_saved, [], |row| {
            if is_present.next() == Some(true) {
                return Ok(());
            }
            let mut cells = self.read_cells(row, row_ids)?;
            if needs_new_ids && let Some((index, saved_id)) = self.row_id_index.zip(self.get_row_id(&cells)) {
                last_id = last_id.saturating_add(1);
                cells[index] = ValueRef::Integer(last_id);
                row_ids.insert((self.rows.table.clone(), saved_id), last_id);
            }
            if !is_batched {
                if insert_one.execute(params_from_iter(&cells))? == 0 {
                    self.fill_live_row(&cells)?;
                    fidelity = Fidelity::Merged;
                }
                return Ok(());
            }
            batch_size += sqlite::measure_cells(&cells);
            batch.push(Vec::from_iter(cells.into_iter().map(SqlValue::from_cell)));
            if batch.len() == max_batch_length || batch_size >= sqlite::MAX_BATCH_SIZE {
                fidelity = fidelity.max(self.insert_batch(&std::mem::take(&mut batch))?);
                batch_size = 0;
            }
            Ok(())
        })?;
        Ok(fidelity.max(self.insert_batch(&batch)?))
    }

    fn insert_batch(&self, batch: &[Vec<SqlValue>]) -> Result<Fidelity> {
        if batch.is_empty() {
            return Ok(Fidelity::Exact);
        }
        let Self { database: Database { connection, .. }, rows, column_names, .. } = self;
        let cells = params_from_iter(batch.iter().flatten());
        if sqlite::insert_batch(connection, INSERT_VERB, &rows.table, column_names, batch.len(), cells)? == batch.len()
        {
            return Ok(Fidelity::Exact);
        }
        for row in batch {
            self.fill_live_row(&Vec::from_iter(row.iter().map(SqlValue::as_cell)))?;
        }
        Ok(Fidelity::Merged)
    }

    /// The highest row ID of the table, or with `AUTOINCREMENT` the highest that it ever had.
    fn find_last_row_id(&self) -> Result<i64> {
        let connection = &self.database.connection;
        let sql = format!("SELECT coalesce(max(_rowid_), 0) FROM {}", quote_identifier(&self.rows.table));
        let mut ids: Vec<i64> = sqlite::query_column(connection, &sql, [])?;
        if self.database.has_table("sqlite_sequence") {
            let sql = "SELECT seq FROM sqlite_sequence WHERE name = ?1";
            ids.append(&mut sqlite::query_column(connection, sql, [&self.rows.table])?);
        }
        Ok(ids.into_iter().max().unwrap_or(0))
    }

    /// The session's live rows by the hash of their content, each with its row ID, the lowest last.
    fn index_live_rows(&self) -> Result<HashMap<blake3::Hash, Vec<Option<i64>>>> {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        let select = self.rows.to_sql(&format!("SELECT {}", format_column_list(&self.column_names)));
        sqlite::for_each_row(&self.database.connection, &select, [&self.rows.value], |row| {
            let cells = self.read_cells(row, &RowIdMap::new())?;
            index.entry(self.hash_cells(&cells)).or_default().push(self.get_row_id(&cells));
            Ok(())
        })?;
        for ids in index.values_mut() {
            ids.sort_unstable_by(|a, b| b.cmp(a));
        }
        Ok(index)
    }

    fn read_cells<'r>(&'r self, row: &'r Row, row_ids: &RowIdMap) -> Result<Vec<ValueRef<'r>>> {
        let mut cells = Vec::with_capacity(self.column_names.len());
        for (index, parent_table) in self.parent_tables.iter().enumerate() {
            cells.push(match (row.get_ref(index)?, parent_table) {
                (ValueRef::Integer(id), Some(table)) => {
                    ValueRef::Integer(*row_ids.get(&((*table).to_owned(), id)).unwrap_or(&id))
                }
                (ValueRef::Text(text), _)
                    if let Some(id) = self.session_ids.get_new_id(&self.column_names[index], text) =>
                {
                    id.into()
                }
                (cell, _) => cell,
            });
        }
        Ok(cells)
    }

    fn get_row_id(&self, cells: &[ValueRef]) -> Option<i64> {
        cells[self.row_id_index?].as_i64().ok()
    }

    fn is_row_id_used(&self, id: i64) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE _rowid_ = ?1", quote_identifier(&self.rows.table));
        Ok(self.database.connection.prepare_cached(&sql)?.exists([id])?)
    }

    /// The hash of all cells except the row ID.
    fn hash_cells(&self, cells: &[ValueRef]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (index, cell) in cells.iter().enumerate() {
            match cell {
                _ if Some(index) == self.row_id_index => hasher.update(b"k"),
                ValueRef::Null => hasher.update(b"n"),
                ValueRef::Integer(number) => hasher.update(b"i").update(&number.to_le_bytes()),
                ValueRef::Real(number) => hasher.update(b"r").update(&number.to_le_bytes()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    hasher.update(b"b").update(&bytes.len().to_le_bytes()).update(bytes)
                }
            };
        }
        hasher.finalize()
    }

    /// Sets the NULL cells of the session's live row with the same primary key to the saved values. Fails if the saved
    /// row conflicts with a row of another session. A row that is not required is skipped.
    fn fill_live_row(&self, cells: &[ValueRef]) -> Result<()> {
        if self.rows.restore_policy != RestorePolicy::Required {
            return Ok(());
        }
        let connection = &self.database.connection;
        let key_columns: Vec<String> = sqlite::query_column(
            connection,
            "SELECT name FROM pragma_table_info(?1) WHERE pk > 0",
            [&self.rows.table],
        )?;
        let mut assignments = Vec::new();
        let mut conditions = vec![format!("({})", self.rows.filter)];
        for (index, name) in self.column_names.iter().enumerate() {
            // `?1` is the filter's value.
            let parameter = index + 2;
            let column = quote_identifier(name);
            assignments.push(format!("{column} = coalesce({column}, ?{parameter})"));
            if key_columns.contains(name) {
                conditions.push(format!("{column} IS ?{parameter}"));
            }
        }
        let table = quote_identifier(&self.rows.table);
        let sql = format!("UPDATE OR IGNORE {table} SET {} WHERE {}", assignments.join(", "), conditions.join(" AND "));
        let parameters = std::iter::once(ValueRef::from(self.rows.value.as_str())).chain(cells.iter().copied());
        if !key_columns.is_empty() && connection.prepare_cached(&sql)?.execute(params_from_iter(parameters))? > 0 {
            return Ok(());
        }
        let cause = format!("a saved row of table {table} conflicts with a newer row");
        Err(Error::new(ErrorCode::Exists, cause)
            .hint("rename or delete the newer session in its client, and undo again"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW_COUNT: i64 = 2500;

    /// Restores [`ROW_COUNT`] notes of the session `a`, each a reply to the previous one, after `live_sql` has run.
    fn restore_notes(live_sql: &str, inspect: impl FnOnce(&Connection, Result<Fidelity>)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let schema = "CREATE TABLE notes
            (id INTEGER PRIMARY KEY AUTOINCREMENT, session, text UNIQUE, parent REFERENCES notes (id));
            CREATE TRIGGER index_note AFTER INSERT ON notes BEGIN SELECT 1; END";
        Connection::open(file.path()).unwrap().execute_batch(&format!("{schema}; {live_sql}")).unwrap();
        let backup = Connection::open_in_memory().unwrap();
        let sql = "CREATE TABLE saved AS WITH RECURSIVE ids (id) AS (SELECT 1 UNION SELECT id + 1 FROM ids LIMIT ?1)
            SELECT id, 'a' AS session, id AS text, nullif(id - 1, 0) AS parent FROM ids";
        backup.execute(sql, [ROW_COUNT]).unwrap();
        let mut databases = Databases::default();
        let database = databases.lock(file.path()).unwrap().unwrap();
        let rows = RowFilter::from_key(file.path(), "notes", "session", "a");
        let result = restore_group(database, &rows, &backup, "saved", &mut RowIdMap::new(), &SessionIdMap([].into()));
        inspect(&database.connection, result);
    }

    fn count_notes(connection: &Connection, condition: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM notes WHERE session = 'a' AND {condition}");
        connection.query_row(&sql, [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn rows_of_several_batches_keep_their_ids() {
        restore_notes("", |connection, result| {
            assert!(result.unwrap() == Fidelity::Exact);
            assert_eq!(count_notes(connection, "id = text"), ROW_COUNT);
        });
    }

    #[test]
    fn new_ids_are_unused_and_preserve_order_and_references() {
        let live_sql = "INSERT INTO notes (id, session) VALUES (7, 'b'), (9000, 'b'); DELETE FROM notes WHERE id > 7";
        restore_notes(live_sql, |connection, result| {
            assert!(result.unwrap() == Fidelity::Merged);
            assert_eq!(count_notes(connection, "id = text + 9000"), ROW_COUNT);
            assert_eq!(count_notes(connection, "parent = id - 1"), ROW_COUNT - 1);
        });
    }

    #[test]
    fn a_conflict_with_another_session_inside_a_batch_is_an_error() {
        restore_notes("INSERT INTO notes VALUES (9000, 'b', 1500, NULL)", |_, result| {
            assert_eq!(result.err().map(|error| error.code), Some(ErrorCode::Exists));
        });
    }
}
