//! Grok Bot: the entries of a bot's single chat, from the desktop application's cache or from the bot's database.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::questions::{Answer, parse_answer_values, parse_questions, render_answers, render_questions};
use super::{DialogueBuilder, Event, ToolDetail, classify_unknown};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::manifest::WarningCode;
use crate::support::json::{self, BorrowedStr};
use crate::support::sqlite;
use crate::support::time::Time;

pub const ENTRIES_TABLE: &str = "transcript_entries";
const METADATA_KINDS: &str = "notice event mcp-app feedback voice-call";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CachedReplica {
    schema_version: u32,
    pub value: ReplicaValue,
}

#[derive(Deserialize)]
pub struct ReplicaValue {
    pub entries: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TranscriptEntry<'a> {
    #[serde(borrow)]
    kind: BorrowedStr<'a>,
    role: Option<BorrowedStr<'a>>,
    content: Option<&'a RawValue>,
    from_agent: Option<IgnoredAny>,
    message: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    responded_value: Option<&'a RawValue>,
    #[serde(default)]
    timestamp_ms: Time,
}

#[derive(Default, Deserialize)]
struct SentMessage<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    content: Option<&'a RawValue>,
    widget: Option<&'a RawValue>,
}

impl TranscriptEntry<'_> {
    fn decode_message(&self, role: Role, content: Option<&RawValue>) -> serde_json::Result<Event> {
        let text: BorrowedStr = json::decode_or_default(content)?;
        Ok(Event::Message(Message::new(role, text.trim(), self.timestamp_ms.0)))
    }
}

pub fn read_replica(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let CachedReplica { schema_version, value } = builder.read_json_file(path)?;
    builder.stats.warn(
        WarningCode::HistoryIncomplete,
        "the file is a cache of the server's history, and may lack older messages",
    );
    if schema_version != 1 {
        builder.stats.count_unknown_text("schema_version");
    }
    builder.without_hashing(|builder| {
        for entry in &value.entries {
            push_entry(entry.get().as_bytes(), builder);
        }
        Ok(())
    })
}

pub fn read_database(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    sqlite::read_snapshot(path, |connection| {
        sqlite::for_each_row(connection, &format!("SELECT entry FROM {ENTRIES_TABLE} ORDER BY seq"), [], |row| {
            push_entry(sqlite::get_bytes(row, 0), builder);
            Ok(())
        })
    })
}

fn push_entry(entry: &[u8], builder: &mut DialogueBuilder) {
    let tool_detail = builder.tool_detail;
    let events = builder.parse_record(entry, |entry| parse_entry(entry, tool_detail));
    builder.push_events(events.into_iter().flatten());
}

fn parse_entry(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    let entry: TranscriptEntry = json::parse_record(json)?;
    let mut events = vec![match (&*entry.kind, entry.role.as_deref().unwrap_or_default()) {
        ("message", role) if role == "assistant" || entry.from_agent.is_some() => {
            entry.decode_message(Role::Assistant, entry.content)?
        }
        ("message", "user") => entry.decode_message(Role::User, entry.content)?,
        ("message", role) => Event::from_unknown_type(role),
        ("send-message", _) => match json::decode_or_default::<SentMessage>(entry.message)? {
            SentMessage { kind, content, .. } if &*kind == "text" => entry.decode_message(Role::Assistant, content)?,
            SentMessage { widget: Some(widget), .. } => return parse_widget(&json::decode_raw(widget)?, &entry),
            _ => Event::METADATA,
        },
        ("user-attachment", _) => Event::DROPPED_ATTACHMENT,
        ("tool-call", _) => {
            tool_detail.decode_call(&json::decode_or_default::<BorrowedStr>(entry.name).unwrap_or_default(), None)
        }
        (kind, _) => Event::classify_record_type(kind, METADATA_KINDS),
    }];
    classify_unknown(&mut events, json);
    Ok(events)
}

/// A question card. The user's answer, the `value` of an option or free text, is stored in the card's entry.
fn parse_widget(widget: &Value, entry: &TranscriptEntry) -> serde_json::Result<Vec<Event>> {
    let time = entry.timestamp_ms.0;
    let response: Value = json::decode_or_default(entry.responded_value)?;
    let mut options = widget["options"].as_array().into_iter().flatten();
    let selected = options.find(|option| !response.is_null() && option["value"] == response);
    let values = parse_answer_values(selected.and_then(|option| option.get("label")).unwrap_or(&response));
    let mut events = vec![render_questions(&parse_questions(widget), time).unwrap_or(Event::METADATA)];
    events.extend(render_answers(&[Answer { values, ..Answer::default() }], time));
    Ok(events)
}
