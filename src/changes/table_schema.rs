//! The schema of a client's database as typed data, without any SQL.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::support::json;
use crate::support::sqlite::{self, format_column_list, quote_identifier};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ForeignKey {
    #[serde(skip)]
    pub child_table: String,
    #[serde(rename = "columns")]
    pub child_columns: Vec<String>,
    pub parent_table: String,
    pub parent_columns: Vec<String>,
    #[serde(rename = "cascades")]
    pub is_cascading: bool,
}

pub fn read_foreign_keys(connection: &Connection) -> Result<Vec<ForeignKey>> {
    const QUERY: &str = r#"
        SELECT t.name, json_group_array(k."from"), k."table",
            json_group_array(coalesce(k."to",
                (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1), 'rowid')),
            k.on_delete = 'CASCADE'
        FROM sqlite_master t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table' GROUP BY t.name, k.id"#;
    let mut foreign_keys = Vec::new();
    sqlite::for_each_row(connection, QUERY, [], |row| {
        foreign_keys.push(ForeignKey {
            child_table: row.get(0)?,
            child_columns: json::parse_document(sqlite::get_bytes(row, 1))?,
            parent_table: row.get(2)?,
            parent_columns: json::parse_document(sqlite::get_bytes(row, 3))?,
            is_cascading: row.get(4)?,
        });
        Ok(())
    })?;
    Ok(foreign_keys)
}

/// What a reader and a removal plan need to know about a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableSchema {
    pub name: String,
    pub columns: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub primary_key: Vec<String>,
    /// Whether the primary key is an `INTEGER PRIMARY KEY`.
    #[serde(rename = "integer_key", default, skip_serializing_if = "json::is_false")]
    pub has_integer_key: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    /// The columns of each index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Vec<String>>,
}

impl TableSchema {
    /// Every table, except SQLite's internal ones and the shadow tables of a full-text index.
    pub fn read_all(connection: &Connection) -> Result<Vec<Self>> {
        const TABLES_QUERY: &str = "SELECT name FROM pragma_table_list
            WHERE schema = 'main' AND type IN ('table', 'virtual') AND name NOT LIKE 'sqlite%' ORDER BY name";
        const KEY_QUERY: &str = "SELECT name FROM pragma_table_info(?1) WHERE pk > 0 ORDER BY pk";
        const INDEXES_QUERY: &str = "SELECT json_group_array(c.name ORDER BY c.seqno)
            FROM pragma_index_list(?1) i, pragma_index_info(i.name) c
            WHERE i.origin <> 'pk' AND c.name IS NOT NULL GROUP BY i.name";
        let foreign_keys = read_foreign_keys(connection)?;
        let mut tables = Vec::new();
        for name in sqlite::query_column::<String, Vec<_>>(connection, TABLES_QUERY, [])? {
            // A virtual table whose module is not in this build of SQLite has no readable columns.
            let Ok(columns) = sqlite::read_columns(connection, &name) else { continue };
            let indexes: Vec<String> = sqlite::query_column(connection, INDEXES_QUERY, [&name])?;
            tables.push(Self {
                has_integer_key: columns.iter().any(|column| column.is_rowid),
                columns: columns.into_iter().map(|column| column.name).collect(),
                primary_key: sqlite::query_column(connection, KEY_QUERY, [&name])?,
                foreign_keys: foreign_keys.iter().filter(|key| key.child_table == name).cloned().collect(),
                indexes: indexes.iter().map(|index| serde_json::from_str(index)).collect::<Result<_, _>>()?,
                name,
            });
        }
        Ok(tables)
    }

    /// Creates the table, or adds the columns that it lacks. The columns have no type, so each value is stored as it is.
    pub fn create_table(&self, connection: &Connection) -> Result<()> {
        let table = quote_identifier(&self.name);
        let existing_columns = sqlite::read_columns(connection, &self.name)?;
        if !existing_columns.is_empty() {
            for name in &self.columns {
                if existing_columns.iter().all(|column| column.name != *name) {
                    connection.execute(&format!("ALTER TABLE {table} ADD {}", quote_identifier(name)), [])?;
                }
            }
            return Ok(());
        }
        let mut definitions = Vec::new();
        for name in &self.columns {
            let is_rowid = self.has_integer_key && self.primary_key.contains(name);
            definitions.push(quote_identifier(name) + if is_rowid { " INTEGER" } else { "" });
        }
        if !self.primary_key.is_empty() {
            definitions.push(format!("PRIMARY KEY ({})", format_column_list(&self.primary_key)));
        }
        for key in &self.foreign_keys {
            definitions.push(format!(
                "FOREIGN KEY ({}) REFERENCES {} ({}){}",
                format_column_list(&key.child_columns),
                quote_identifier(&key.parent_table),
                format_column_list(&key.parent_columns),
                if key.is_cascading { " ON DELETE CASCADE" } else { "" }
            ));
        }
        connection.execute(&format!("CREATE TABLE {table} ({})", definitions.join(", ")), [])?;
        Ok(())
    }

    pub fn create_indexes(&self, connection: &Connection) -> Result<()> {
        for (number, columns) in self.indexes.iter().enumerate() {
            let [index, table] =
                [&format!("asb {} {number}", self.name), &self.name].map(|name| quote_identifier(name));
            let sql = format!("CREATE INDEX IF NOT EXISTS {index} ON {table} ({})", format_column_list(columns));
            connection.execute(&sql, [])?;
        }
        Ok(())
    }
}
