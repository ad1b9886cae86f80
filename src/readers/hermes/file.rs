//! The JSON files that Hermes writes: snapshots, `/save`, `hermes sessions export` and the gateway's transcripts.
//!
//! They have only the model's context, so a compaction leaves no duplicate messages in them.

use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::record::MessageRow;
use super::{ChainState, JSON_CONTENT_PREFIX};
use crate::dialogue::Role;
use crate::error::Result;
use crate::readers::document::parse_items;
use crate::readers::{DialogueBuilder, Event};
use crate::support::json::{self, BorrowedStr};
use crate::support::time::Time;

#[derive(Deserialize)]
struct SessionDocument<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct StoredMessage<'a> {
    role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    finish_reason: Option<String>,
    tool_calls: Option<&'a RawValue>,
    #[serde(default)]
    timestamp: Time,
    tool_name: Option<String>,
    /// The tool's name in the message that the model receives.
    name: Option<String>,
    tool_call_id: Option<String>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
}

/// A message with the values that the database would have in its columns.
struct FileMessage {
    role: String,
    content: String,
    finish_reason: String,
    tool_calls: String,
    time: Time,
    tool_name: String,
    call_id: String,
    has_reasoning: bool,
}

impl FileMessage {
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let stored: StoredMessage = json::parse_record(json)?;
        let content = match stored.content {
            Some(text) if text.get().starts_with('"') => json::decode_raw::<BorrowedStr>(text)?.into(),
            Some(parts) => [JSON_CONTENT_PREFIX, parts.get()].concat(),
            None => String::new(),
        };
        Ok(Self {
            role: stored.role,
            content,
            finish_reason: stored.finish_reason.unwrap_or_default(),
            tool_calls: stored.tool_calls.map_or_default(|calls| calls.get().into()),
            time: stored.timestamp,
            tool_name: stored.tool_name.or(stored.name).unwrap_or_default(),
            call_id: stored.tool_call_id.unwrap_or_default(),
            has_reasoning: [stored.reasoning, stored.reasoning_content].iter().flatten().any(|raw| raw.get() != "\"\""),
        })
    }

    fn as_row(&self) -> MessageRow<'_> {
        MessageRow {
            role: self.role.as_bytes(),
            content: self.content.as_bytes(),
            marker: self.finish_reason.as_bytes(),
            tool_calls: self.tool_calls.as_bytes(),
            time: self.time.0,
            is_active: true,
            is_compacted: false,
            tool_name: self.tool_name.as_bytes(),
            call_id: self.call_id.as_bytes(),
            has_reasoning: self.has_reasoning,
        }
    }
}

/// Reads a JSON object that has the array `messages`.
pub fn read_document(json: &[u8], builder: &mut DialogueBuilder) -> Result<()> {
    let messages = builder.parse_document(json, |json| {
        Ok(parse_items(&json::parse_record::<SessionDocument>(json)?.messages, FileMessage::parse))
    })?;
    let mut state = ChainState::default();
    for message in builder.count_items(messages) {
        state.apply_unique_row(&message.as_row(), builder);
    }
    state.finish(builder);
    Ok(())
}

/// Reads a log with one message in each line.
pub fn read_transcript(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let mut state = ChainState::default();
    builder.read_jsonl(path, FileMessage::parse, |builder, message, _| {
        state.apply_unique_row(&message.as_row(), builder);
    })?;
    state.finish(builder);
    Ok(())
}

/// The user's text in the message `json`, if it is a prompt.
pub fn parse_prompt(json: &[u8]) -> serde_json::Result<Option<String>> {
    let message = FileMessage::parse(json)?;
    if message.role != "user" {
        return Ok(None);
    }
    Ok(message.as_row().decode_message(Role::User).events.into_iter().find_map(Event::into_prompt))
}
