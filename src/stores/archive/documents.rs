//! The rows and the index entries of a session, as the JSON documents in its archive.

use std::borrow::Cow;
use std::path::Path;

use indexmap::IndexMap;
use rusqlite::{Connection, params_from_iter};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::changes::bundle::{RowGroup, SessionBundle};
use crate::changes::index_document::{IndexItem, parse_index};
use crate::changes::table_schema::TableSchema;
use crate::changes::{IndexCell, IndexLayout, SessionIndex, SqlValue};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::native::check_location;
use crate::support::{base64, files, json, sqlite};

pub(crate) const ROWS_MEMBER: &str = "rows.json";
pub(crate) const ENTRIES_MEMBER: &str = "entries.json";

/// A cell. JSON has no type for a blob, and a JSON number does not preserve every real.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredCell<'a> {
    /// It is first, because each variant that does not match formats the entire text for its error.
    Text(Cow<'a, str>),
    Null,
    Integer(i64),
    Real {
        real: String,
    },
    RawText {
        text_base64: String,
    },
    Blob {
        base64: String,
    },
}

impl Serialize for SqlValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let cell = match self {
            Self::Null => StoredCell::Null,
            Self::Integer(number) => StoredCell::Integer(*number),
            Self::Text(text) => StoredCell::Text(text.into()),
            Self::Real(number) => StoredCell::Real { real: format!("{number:?}") },
            Self::RawText(bytes) => StoredCell::RawText { text_base64: base64::encode(bytes) },
            Self::Blob(bytes) => StoredCell::Blob { base64: base64::encode(bytes) },
        };
        cell.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SqlValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = match StoredCell::deserialize(deserializer)? {
            StoredCell::Null => Some(Self::Null),
            StoredCell::Integer(number) => Some(Self::Integer(number)),
            StoredCell::Text(text) => Some(Self::Text(text.into_owned())),
            StoredCell::Real { real } => real.parse().ok().map(Self::Real),
            StoredCell::RawText { text_base64 } => base64::decode(text_base64).map(Self::RawText),
            StoredCell::Blob { base64 } => base64::decode(base64).map(Self::Blob),
        };
        value.ok_or_else(|| serde::de::Error::custom("invalid cell"))
    }
}

#[derive(Serialize, Deserialize)]
struct StoredDatabase<'a> {
    #[serde(rename = "path")]
    location: Cow<'a, str>,
    tables: Cow<'a, [TableSchema]>,
    /// By table. Each row has a cell for each column of its table.
    rows: IndexMap<Cow<'a, str>, Vec<Cow<'a, [SqlValue]>>>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    #[serde(rename = "path")]
    location: String,
    layout: IndexLayout,
    #[serde(skip_serializing_if = "Option::is_none")]
    cell: Option<IndexCell>,
    #[serde(skip_serializing_if = "Option::is_none")]
    initial_content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    content: SqlValue,
}

pub(crate) fn render_rows(bundle: &SessionBundle) -> Result<Vec<u8>> {
    let mut databases = Vec::new();
    for (location, tables) in &bundle.schemas {
        let mut database =
            StoredDatabase { location: location.into(), tables: tables[..].into(), rows: IndexMap::new() };
        for RowGroup { filter, rows, .. } in bundle.row_groups.iter().filter(|group| group.location == *location) {
            database.rows.entry((&filter.table).into()).or_default().extend(rows.iter().map(Cow::from));
        }
        databases.push(database);
    }
    json::render_document(&databases)
}

pub(crate) fn render_entries(bundle: &SessionBundle) -> Result<Vec<u8>> {
    let mut entries = Vec::new();
    for entry in &bundle.entries {
        let SessionIndex { layout, cell, initial_content, .. } = entry.index.clone();
        let content =
            String::from_utf8(entry.bytes.clone()).map_or_else(|error| error.into_bytes().into(), SqlValue::Text);
        entries.push(StoredEntry {
            location: entry.location.clone(),
            layout,
            cell,
            initial_content,
            key: entry.key.clone(),
            content,
        });
    }
    Ok(serde_json::to_vec(&entries)?)
}

fn open_database(root: &Path, location: &str) -> Result<Connection> {
    check_location(location)?;
    let path = root.join(location);
    fs_err::create_dir_all(files::get_parent(&path))?;
    let connection = Connection::open(path)?;
    connection
        .execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
    Ok(connection)
}

/// Adds the rows in `document` to the databases of the temporary home `root`.
pub(super) fn unpack_rows(document: &[u8], root: &Path) -> Result<()> {
    for database in serde_json::from_slice::<Vec<StoredDatabase>>(document)? {
        let connection = open_database(root, &database.location)?;
        for table in database.tables.iter() {
            table.create_table(&connection)?;
            let Some(rows) = database.rows.get(table.name.as_str()) else { continue };
            let mut insert =
                connection.prepare(&sqlite::format_insert("INSERT OR IGNORE", &table.name, &table.columns))?;
            for row in rows {
                insert.execute(params_from_iter(row.iter()))?;
            }
            table.create_indexes(&connection)?;
        }
        connection.execute_batch("COMMIT")?;
    }
    Ok(())
}

/// Creates the indexes of the temporary home `root`, with the entries in `documents`.
pub(super) fn unpack_entries(documents: &[Vec<u8>], root: &Path) -> Result<()> {
    let mut entries_by_file: IndexMap<(String, Option<IndexCell>), Vec<StoredEntry>> = IndexMap::new();
    for document in documents {
        for entry in serde_json::from_slice::<Vec<StoredEntry>>(document)? {
            entries_by_file.entry((entry.location.clone(), entry.cell.clone())).or_default().push(entry);
        }
    }
    for ((location, cell), entries) in entries_by_file {
        check_location(&location)?;
        let path = root.join(&location);
        let content = render_index(&path, entries)?;
        if let Some(IndexCell { table, key }) = cell {
            let connection = open_database(root, &location)?;
            let table = sqlite::quote_identifier(&table);
            connection.execute(&format!("CREATE TABLE IF NOT EXISTS {table} (key PRIMARY KEY, value)"), [])?;
            connection
                .execute(&format!("INSERT OR REPLACE INTO {table} VALUES (?1, CAST(?2 AS TEXT))"), (key, content))?;
            connection.execute_batch("COMMIT")?;
        } else {
            fs_err::create_dir_all(files::get_parent(&path))?;
            fs_err::write(path, content)?;
        }
    }
    Ok(())
}

/// The content of an index that has only `entries`.
fn render_index(path: &Path, entries: Vec<StoredEntry>) -> Result<Vec<u8>> {
    const MAX_KEY_PATH_LENGTH: usize = 64;
    let mut skeleton = Value::Null;
    let mut items_by_layout: IndexMap<IndexLayout, Vec<IndexItem>> = IndexMap::new();
    for StoredEntry { layout, initial_content, key, content, .. } in entries {
        if let IndexLayout::Json { at: key_path, .. } = &layout {
            if let (Value::Null, Some(content)) = (&skeleton, initial_content) {
                skeleton = serde_json::from_str(&content)?;
            }
            let mut container = &mut skeleton;
            for name in key_path.iter().take(MAX_KEY_PATH_LENGTH) {
                if !container.is_object() {
                    *container = json!({});
                }
                container = &mut container[name];
            }
            if container.is_null() {
                *container = if key.is_some() { json!({}) } else { json!([]) };
            }
        }
        let bytes = match content {
            SqlValue::Text(text) => text.into_bytes(),
            SqlValue::Blob(bytes) => bytes,
            _ => return Err(Error::new(ErrorCode::Unreadable, "the content of an index entry is not text or a blob")),
        };
        items_by_layout.entry(layout).or_default().push(IndexItem { session_id: None, key, bytes, offset: None });
    }
    let mut content = if skeleton.is_null() { Vec::new() } else { json::to_bytes(&skeleton)? };
    for (layout, items) in items_by_layout {
        let mut document = parse_index(&SessionIndex::new(path.into(), layout), Some(&content))?;
        document.items.extend(items);
        content = document.render();
    }
    Ok(content)
}
