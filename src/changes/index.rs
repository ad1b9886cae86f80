//! Descriptions of shared indexes: files, or cells of a database, that contain an entry for each session.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Addition;
use crate::error::Result;
use crate::support::json;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SessionIndex {
    pub file: PathBuf,
    pub layout: IndexLayout,
    /// The index is the `value` of one row of the database `file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cell: Option<IndexCell>,
    /// The file that the client locks while it edits the index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<PathBuf>,
    /// The content of a JSON index that is missing or empty when an entry is added.
    #[serde(rename = "blank", skip_serializing_if = "Option::is_none")]
    pub initial_content: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IndexCell {
    pub table: String,
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexLayout {
    /// JSONL that clients append to. The field `owner` of a line names its session.
    Lines { owner: String },
    /// The items of the array, or the members of the object, at the key path `at`.
    Json { at: Vec<String>, owner: SessionIdLocation },
    /// Protobuf fields, each a message whose field 1 names its session.
    Protobuf { base64: bool },
}

/// The part of an entry in a JSON index that contains its session ID.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionIdLocation {
    Key,
    Value,
    Field(String),
}

impl SessionIdLocation {
    pub fn field(name: &str) -> Self {
        Self::Field(name.into())
    }
}

/// All entries of one session in one index.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexEntries {
    pub index: SessionIndex,
    #[serde(rename = "owner")]
    pub session_id: String,
}

pub struct NewIndexEntry {
    pub entries: IndexEntries,
    /// A line without its terminator, a JSON value, or protobuf fields with their tags.
    pub bytes: Vec<u8>,
    /// Whether it is inserted before the existing entries.
    pub is_prepended: bool,
}

impl SessionIndex {
    pub fn new(file: PathBuf, layout: IndexLayout) -> Self {
        Self { file, layout, cell: None, lock: None, initial_content: None }
    }

    pub fn new_jsonl(file: PathBuf, id_field: &str) -> Self {
        Self::new(file, IndexLayout::Lines { owner: id_field.into() })
    }

    pub fn new_json(file: PathBuf, key_path: &[&str], owner: SessionIdLocation) -> Self {
        Self::new(file, IndexLayout::Json { at: key_path.iter().map(|&key| key.into()).collect(), owner })
    }

    pub fn with_lock_file(self, lock: PathBuf) -> Self {
        Self { lock: Some(lock), ..self }
    }

    pub fn new_entry(self, session_id: &str, bytes: Vec<u8>) -> NewIndexEntry {
        NewIndexEntry {
            entries: IndexEntries { index: self, session_id: session_id.into() },
            bytes,
            is_prepended: false,
        }
    }

    /// Appends `value`. In an object its key is `session_id`.
    pub fn add_json(self, session_id: &str, value: &impl Serialize) -> Result<Addition> {
        Ok(Addition::Entry(self.new_entry(session_id, json::to_bytes(value)?)))
    }
}
