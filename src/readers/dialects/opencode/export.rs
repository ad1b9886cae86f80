//! The JSON documents that describe a session outside a database: exports, and the session files of older releases.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::record::MessageTimes;
use crate::support::time::{self, Time};

/// The `info` of an export, or the content of a session file.
#[derive(Deserialize)]
pub struct SessionHeader {
    pub id: String,
    pub title: Option<String>,
    directory: Option<String>,
    /// Version 2 has this instead of `directory`.
    location: Option<SessionLocation>,
    #[serde(rename = "parentID")]
    pub parent_id: Option<String>,
    #[serde(default)]
    time: SessionTimes,
    #[serde(default)]
    time_updated: Time,
    /// An object, or JSON text.
    revert: Option<Value>,
}

#[derive(Deserialize)]
struct SessionLocation {
    directory: Option<String>,
}

#[derive(Default, Deserialize)]
struct SessionTimes {
    #[serde(default)]
    updated: Time,
}

impl SessionHeader {
    pub fn get_cwd(&self) -> Option<&str> {
        self.directory.as_deref().or_else(|| self.location.as_ref()?.directory.as_deref())
    }

    pub fn get_update_time(&self) -> Option<Timestamp> {
        self.time.updated.0.or(self.time_updated.0)
    }

    pub(super) fn get_revert_json(&self) -> Option<String> {
        match self.revert.as_ref()? {
            Value::String(json) => Some(json.clone()),
            object => Some(object.to_string()),
        }
    }
}

/// An export of either version.
#[derive(Deserialize)]
pub struct Export {
    pub(super) info: SessionHeader,
    pub(super) messages: Vec<Box<RawValue>>,
    #[serde(default)]
    pub(super) entries: Vec<IgnoredAny>,
}

impl Export {
    pub fn is_version_2(&self) -> bool {
        self.info.location.is_some()
    }
}

/// The fields of an export that a listing needs.
#[derive(Deserialize)]
pub struct ExportHeaders {
    pub info: SessionHeader,
    #[serde(default)]
    pub messages: Vec<MessageHeader>,
}

/// The fields of an exported message that give its time. Version 1 has them under `info`.
#[derive(Deserialize)]
pub struct MessageHeader {
    #[serde(rename = "type")]
    kind: Option<String>,
    time: Option<MessageTimes>,
    info: Option<Box<MessageHeader>>,
}

/// The creation time of the last of `messages` that is dialogue.
pub fn find_last_message_time(messages: &[MessageHeader]) -> Option<Timestamp> {
    let message = messages
        .iter()
        .rfind(|message| matches!(message.kind.as_deref(), None | Some("user" | "assistant" | "compaction")))?;
    let header = message.info.as_deref().unwrap_or(message);
    time::from_millis(header.time.as_ref()?.created? as i64)
}
