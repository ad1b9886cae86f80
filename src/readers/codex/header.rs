//! The first line of a rollout.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, ErrorCode, Result};
use crate::support::jsonl::{self, LogFile};
use crate::support::{json, text};

/// The number of leading lines of an old rollout that are searched for its environment context.
const MAX_CONTEXT_LINES: usize = 8;

#[derive(Deserialize)]
struct HeaderLine {
    #[serde(rename = "type")]
    kind: Option<String>,
    payload: Option<RolloutHeader>,
}

#[derive(Deserialize)]
pub struct RolloutHeader {
    pub id: String,
    pub timestamp: Option<String>,
    pub cwd: Option<String>,
    pub history_mode: Option<String>,
    pub history_base: Option<HistoryBase>,
    pub subagent_history_start_ordinal: Option<u64>,
    #[serde(default)]
    source: Value,
    thread_source: Option<String>,
    parent_thread_id: Option<String>,
    forked_from_id: Option<String>,
    attached_thread: Option<bool>,
}

#[derive(Deserialize)]
pub struct HistoryBase {
    /// Despite its name, a rollout ID.
    pub thread_id: String,
    pub end_ordinal_exclusive: u64,
}

impl RolloutHeader {
    pub fn parse(line: &[u8]) -> serde_json::Result<Option<Self>> {
        let HeaderLine { kind, payload } = json::parse_record(line)?;
        match kind.as_deref() {
            Some("session_meta") => Ok(payload),
            Some(_) => Ok(None),
            // Before September 2025 the first line was the bare header.
            None => json::parse_record(line).map(Some),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut header = jsonl::find_first(path, 1, Self::parse)?.ok_or_else(|| {
            Error::at(ErrorCode::Unreadable, path, "the first line is not a Codex `session_meta` record")
        })?;
        if header.cwd.is_none() {
            header.cwd = jsonl::find_first(path, MAX_CONTEXT_LINES, parse_context_cwd)?;
        }
        Ok(header)
    }

    /// [`Self::read`] for a listing. Most of the line is the system prompt. If the fields before it show a top-level
    /// thread, the rest is not read, and `history_base` is `None`.
    pub fn read_prefix(log: &LogFile) -> Result<Self> {
        let mut start = [0; 1024];
        let length = log.read_start(&mut start)?;
        let header = memchr::memmem::find(&start[..length], br#","base_instructions":"#)
            .and_then(|end| Self::parse(&[&start[..end], b"}}"].concat()).ok()?)
            .filter(|header| header.cwd.is_some() && header.thread_source.as_deref() == Some("user"));
        header.map_or_else(|| Self::read(log.path), Ok)
    }

    /// The thread that this one is a sub-agent or a side chat of; empty when the header does not name it.
    pub fn get_parent_id(&self) -> Option<String> {
        if self.is_side_chat() {
            return Some(self.forked_from_id.clone().unwrap_or_default());
        }
        let spawn_parent_id =
            self.source.get("subagent")?.pointer("/thread_spawn/parent_thread_id").and_then(Value::as_str);
        Some(self.parent_thread_id.as_deref().or(spawn_parent_id).unwrap_or_default().to_owned())
    }

    pub fn is_side_chat(&self) -> bool {
        self.attached_thread == Some(true)
    }
}

/// The working directory in an unwrapped `<environment_context>` item.
fn parse_context_cwd(line: &[u8]) -> serde_json::Result<Option<String>> {
    let item: Value = json::parse_record(line)?;
    let context = item["content"][0]["text"].as_str().unwrap_or_default();
    if !context.starts_with("<environment_context>") {
        return Ok(None);
    }
    let cwd = text::find_between(context, "<cwd>", "</cwd>");
    let cwd = cwd.or_else(|| text::find_between(context, "Current working directory: ", "\n"));
    Ok(cwd.map(str::to_owned))
}
