//! Decoding one entry of a Pi session.

use std::fmt;

use jiff::Timestamp;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Dialect, EntryKind, activity, markup, tools};
use crate::dialogue::{Image, Message, Role};
use crate::readers::tree::Origin;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::time::Time;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredEntry<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    id: Option<String>,
    parent_id: Option<String>,
    #[serde(default)]
    timestamp: Time,
    message: Option<StoredMessage<'a>>,
    summary: Option<String>,
    first_kept_entry_id: Option<String>,
    first_kept_entry_index: Option<usize>,
    target_id: Option<String>,
    replacement: Option<StoredMessage<'a>>,
    name: Option<String>,
    custom_type: Option<BorrowedStr<'a>>,
    active_leaf_id: Option<String>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Default)]
struct StoredMessage<'a> {
    role: BorrowedStr<'a>,
    content: Option<LazyContent<'a>>,
    tool_name: Option<BorrowedStr<'a>>,
    details: Option<&'a RawValue>,
    is_error: bool,
    is_synthetic: bool,
    is_from_agent: bool,
    is_retried: bool,
}

/// `content` is decoded during parsing only if a preceding `role` is `user` or `assistant`.
enum LazyContent<'a> {
    Raw(&'a RawValue),
    Decoded(Content<ContentBlock<'a>>),
}

impl<'de: 'a, 'a> Deserialize<'de> for StoredMessage<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct MessageVisitor;

        impl<'de> Visitor<'de> for MessageVisitor {
            type Value = StoredMessage<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a message")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
                let mut message = StoredMessage::default();
                while let Some(key) = fields.next_key::<BorrowedStr>()? {
                    match (&*key, &*message.role) {
                        ("role", _) => message.role = fields.next_value()?,
                        ("content", "user" | "assistant") => {
                            message.content = Some(LazyContent::Decoded(fields.next_value()?))
                        }
                        ("content", _) => message.content = Some(LazyContent::Raw(fields.next_value()?)),
                        ("toolName", _) => message.tool_name = fields.next_value()?,
                        ("details", _) => message.details = fields.next_value()?,
                        ("isError", _) => message.is_error = fields.next_value::<&RawValue>()?.get() == "true",
                        ("synthetic", _) => message.is_synthetic = fields.next_value::<&RawValue>()?.get() == "true",
                        ("attribution", _) => {
                            message.is_from_agent = fields.next_value::<&RawValue>()?.get() == "\"agent\""
                        }
                        ("retryRecovery", _) => {
                            let recovery: serde_json::Value = fields.next_value()?;
                            message.is_retried = recovery.is_object() && recovery["status"] != "continued";
                        }
                        _ => _ = fields.next_value::<IgnoredAny>()?,
                    }
                }
                Ok(message)
            }
        }

        deserializer.deserialize_map(MessageVisitor)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    data: Option<String>,
    mime_type: Option<String>,
    id: Option<BorrowedStr<'a>>,
    name: Option<BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
}

/// How an entry changes the reader's state.
pub enum EntryEffect {
    None,
    Header,
    ToolResult,
    Title(String),
    /// Images that belong to the preceding prompt.
    Attachments(Vec<Image>),
    /// The objective of the session's goal, or `None` if it has no goal from here on.
    Goal(Option<String>),
    Compaction {
        first_kept_id: String,
    },
    /// The model gets `replacement`, which can be empty, instead of the content of the entry `target_id`.
    ContextEdit {
        target_id: String,
        replacement: Vec<Event>,
    },
}

pub struct DecodedEntry {
    pub id: Option<String>,
    pub parent_id: Option<String>,
    /// For an entry that was added outside the live branch, the leaf of that branch.
    pub active_leaf_id: Option<String>,
    pub events: Vec<Event>,
    pub effect: EntryEffect,
    pub origin: Origin,
}

pub const POSITIONAL_ID_PREFIX: char = '#';

/// The ID for an entry of version 1, which has none. The header has `line_index` 0.
pub fn format_positional_id(line_index: usize) -> String {
    format!("{POSITIONAL_ID_PREFIX}{line_index}")
}

/// If only a user action writes `entry`, an earlier parent means that the user navigated with `/tree`.
fn get_origin(entry: &StoredEntry) -> Origin {
    match (&*entry.kind, entry.message.as_ref().map(|message| &*message.role)) {
        // A new prompt can be preceded by a changed system prompt or by a compaction.
        ("message", Some("user" | "bashExecution" | "system")) => Origin::Rewind,
        ("branch_summary" | "compaction" | "model_change" | "thinking_level_change" | "label", _) => Origin::Rewind,
        _ => Origin::Client,
    }
}

fn get_entry_kind<'a>(entry: &'a StoredEntry) -> EntryKind<'a> {
    let kind = EntryKind {
        entry_type: &entry.kind,
        custom_type: entry.custom_type.as_deref().unwrap_or_default(),
        time: entry.timestamp.0,
        ..EntryKind::default()
    };
    let Some(message) = &entry.message else { return kind };
    EntryKind {
        role: &message.role,
        tool_name: message.tool_name.as_deref().unwrap_or_default(),
        is_error: message.is_error,
        is_synthetic: message.is_synthetic,
        is_from_agent: message.is_from_agent,
        is_retried: message.is_retried,
        ..kind
    }
}

pub fn parse_entry<D: Dialect>(dialect: &D, line: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedEntry> {
    let entry: StoredEntry = json::parse_record(line)?;
    let time = entry.timestamp.0;
    let origin = if D::HAS_STALE_PARENTS { get_origin(&entry) } else { Origin::Rewind };
    if let Some((mut events, effect)) = dialect.decode_entry(&get_entry_kind(&entry), line, tool_detail)? {
        classify_unknown(&mut events, line);
        let StoredEntry { id, parent_id, active_leaf_id, .. } = entry;
        return Ok(DecodedEntry { id, parent_id, active_leaf_id, events, effect, origin });
    }
    let summary = entry.summary.unwrap_or_default();
    let (mut events, effect) = match (&*entry.kind, entry.message) {
        ("message", Some(message)) if &*message.role == "toolResult" => {
            let answers = tools::parse_answers(&message.tool_name.unwrap_or_default(), message.details, time)?;
            (answers.into_iter().chain([Event::TOOL_RESULT]).collect(), EntryEffect::ToolResult)
        }
        ("message", Some(message)) => {
            (decode_message(dialect, message, time, entry.asb_verbatim, tool_detail)?, EntryEffect::None)
        }
        ("session", _) => (vec![Event::METADATA], EntryEffect::Header),
        ("session_info", _) => (Vec::new(), EntryEffect::Title(entry.name.unwrap_or_default())),
        ("compaction", _) => {
            let first_kept_id = entry
                .first_kept_entry_id
                .or(entry.first_kept_entry_index.map(format_positional_id))
                .unwrap_or_default();
            (
                vec![Event::Message(Message::new(Role::Summary, summary, time))],
                EntryEffect::Compaction { first_kept_id },
            )
        }
        ("branch_summary", _) => (vec![Event::Message(Message::new_branch_summary(summary, time))], EntryEffect::None),
        ("context_edit", _) => {
            let mut message = Message::new(Role::User, "", time);
            let events =
                decode_content(dialect, &mut message, entry.replacement.unwrap_or_default().content, tool_detail)?;
            let replacement = Event::prepend_message(message, events);
            let target_id = entry.target_id.unwrap_or_default();
            (vec![Event::METADATA], EntryEffect::ContextEdit { target_id, replacement })
        }
        ("custom_message", _) => (vec![Event::CONTEXT], EntryEffect::None),
        ("model_change", _) => (vec![Event::METADATA, Event::Model], EntryEffect::None),
        ("thinking_level_change" | "custom" | "label" | "usage", _) => (vec![Event::METADATA], EntryEffect::None),
        (kind, _) => (vec![Event::from_unknown_type(kind)], EntryEffect::None),
    };
    classify_unknown(&mut events, line);
    events.extend(activity::decode_activity(line, tool_detail));
    Ok(DecodedEntry {
        id: entry.id,
        parent_id: entry.parent_id,
        active_leaf_id: entry.active_leaf_id,
        events,
        effect,
        origin,
    })
}

fn decode_message(
    dialect: &impl Dialect,
    stored_message: StoredMessage,
    time: Option<Timestamp>,
    is_verbatim: bool,
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    let role = match &*stored_message.role {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "bashExecution" => return Ok(vec![Event::TOOL_RESULT]),
        "system" => return Ok(vec![Event::SYSTEM_TEXT]),
        "custom" | "hookMessage" => return Ok(vec![Event::CONTEXT]),
        role => return Ok(vec![Event::from_unknown_type(role)]),
    };
    let mut message = Message::new(role, "", time);
    let mut events = decode_content(dialect, &mut message, stored_message.content, tool_detail)?;
    if role == Role::User
        && !is_verbatim
        && let Some(prompt) = markup::strip_client_markup(&message.text)
    {
        message.text = prompt;
        events.push(Event::CONTEXT);
    }
    Ok(Event::prepend_message(message, events))
}

/// Adds the text and images of `content` to `message`, and returns the other events.
fn decode_content(
    dialect: &impl Dialect,
    message: &mut Message,
    content: Option<LazyContent>,
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    let content = match content {
        Some(LazyContent::Decoded(content)) => content,
        Some(LazyContent::Raw(raw_content)) => json::decode_raw(raw_content)?,
        None => Content::default(),
    };
    let blocks = match content {
        Content::Text(text) => {
            message.append_paragraph(text);
            return Ok(Vec::new());
        }
        Content::Blocks(blocks) => blocks,
    };
    let mut events = Vec::new();
    for block in blocks {
        match &*block.kind {
            "text" => message.append_paragraph(block.text.unwrap_or_default()),
            "image" => {
                let image = block.mime_type.zip(block.data).map(|(mime, data)| Image { mime, data });
                events.extend(Event::attach_image(message, image));
            }
            "thinking" => events.push(Event::THINKING),
            "toolCall" => {
                let tool_name = block.name.unwrap_or_default();
                let call = tool_detail.decode_call(&tool_name, block.arguments.map(RawValue::get));
                events.push(call.with_call_id(block.id.as_deref()));
                events.extend(tools::parse_call(&tool_name, block.arguments, message.time)?);
                events.extend(dialect.decode_question(&tool_name, block.arguments, message.time));
            }
            kind => events.push(dialect.classify_block(kind)),
        }
    }
    Ok(events)
}
