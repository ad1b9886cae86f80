//! The IDE's `state.vscdb`. It also contains the account, so only the two keys that list conversations are read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension};
use serde::Deserialize;

use super::paths;
use crate::changes::{IndexCell, IndexLayout, SessionIdLocation, SessionIndex};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::antigravity::metadata::IndexMetadata;
use crate::stores::{Home, ListQuery};
use crate::support::protobuf::Message as Proto;
use crate::support::{base64, files, json, sqlite};

pub const ITEM_TABLE: &str = "ItemTable";
const SUMMARY_INDEX_KEY: &str = "antigravityUnifiedStateSync.trajectorySummaries";
const CHAT_INDEX_KEY: &str = "chat.ChatSessionStore.index";
const EMPTY_CHAT_INDEX: &str = r#"{"version":1,"entries":{}}"#;

#[derive(Deserialize)]
struct ChatIndex {
    version: Option<u64>,
    #[serde(default)]
    entries: HashMap<String, serde_json::Value>,
}

/// [`paths::find_state_db`] for a change, which must update the IDE's indexes. `flag` is the option that sets the path.
pub fn require_state_db(home: &Home, flag: &str) -> Result<PathBuf> {
    paths::find_state_db(home).ok_or_else(|| {
        let cause = "cannot locate the IDE's state database, because the home is not in a default location";
        Error::at(ErrorCode::BadOption, &home.root, cause).hint(format!("pass the path of its state.vscdb as {flag}"))
    })
}

fn read_value(connection: &Connection, key: &str) -> Result<Option<Vec<u8>>> {
    let sql = "SELECT CAST(value AS BLOB) FROM ItemTable WHERE key = ?1";
    let value: Option<Vec<u8>> = connection.query_row(sql, [key], |row| row.get(0)).optional()?.flatten();
    Ok(value.filter(|bytes| !bytes.is_empty()))
}

fn read_chat_index(connection: &Connection) -> Result<ChatIndex> {
    let value = read_value(connection, CHAT_INDEX_KEY)?;
    match json::parse_document::<ChatIndex>(value.as_deref().unwrap_or(EMPTY_CHAT_INDEX.as_bytes())) {
        Ok(index) if index.version == Some(1) => Ok(index),
        _ => Err(Error::new(ErrorCode::UnknownSchema, format!("`{CHAT_INDEX_KEY}` is not a JSON index of version 1"))),
    }
}

/// The protobuf bytes of the summary index.
fn read_summary_index(connection: &Connection) -> Result<Vec<u8>> {
    let encoded = read_value(connection, SUMMARY_INDEX_KEY)?.unwrap_or_default();
    match base64::decode(files::strip_bom(&encoded).trim_ascii()) {
        Some(bytes) if Proto::parse(&bytes).is_ok() => Ok(bytes),
        _ => Err(Error::new(ErrorCode::UnknownSchema, format!("`{SUMMARY_INDEX_KEY}` is not base64-encoded protobuf"))),
    }
}

/// Checks that both indexes can be edited.
pub fn check_indexes(connection: &Connection) -> Result<()> {
    read_chat_index(connection)?;
    read_summary_index(connection)?;
    Ok(())
}

/// Merges the index entries of the conversations that match `query` into `metadata_by_id`.
pub fn read_metadata(
    state_db: &Path,
    query: &ListQuery,
    metadata_by_id: &mut HashMap<String, IndexMetadata>,
) -> Result<()> {
    sqlite::read_snapshot(state_db, |connection| {
        let summary_index = read_summary_index(connection)?;
        for entry in Proto::parse(&summary_index)?.iter_repeated(1).flat_map(Proto::parse) {
            let id = entry.get_text(1);
            if query.matches_id(&id)
                && let Some(metadata) = IndexMetadata::from_ide_entry(&entry)
            {
                metadata_by_id.entry(id).or_default().merge(metadata);
            }
        }
        for (id, chat) in read_chat_index(connection)?.entries.into_iter().filter(|(id, _)| query.matches_id(id)) {
            let title = chat["title"].as_str().map(str::to_owned);
            metadata_by_id.entry(id).or_default().merge(IndexMetadata { title, ..IndexMetadata::default() });
        }
        Ok(())
    })
}

pub fn get_summary_index(state_db: &Path) -> SessionIndex {
    SessionIndex {
        cell: Some(IndexCell { table: ITEM_TABLE.into(), key: SUMMARY_INDEX_KEY.into() }),
        ..SessionIndex::new(state_db.into(), IndexLayout::Protobuf { base64: true })
    }
}

pub fn get_chat_index(state_db: &Path) -> SessionIndex {
    SessionIndex {
        cell: Some(IndexCell { table: ITEM_TABLE.into(), key: CHAT_INDEX_KEY.into() }),
        initial_content: Some(EMPTY_CHAT_INDEX.into()),
        ..SessionIndex::new_json(state_db.into(), &["entries"], SessionIdLocation::Key)
    }
}
