//! Decoding one line of a Droid log.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::activity::{self, UserCommand};
use super::markup;
use super::tools::{ToolDialogue, parse_tool_dialogue};
use crate::activity::ActivityItem;
use crate::dialogue::{Message, Role};
use crate::readers::anthropic::{self, Block};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::time::Time;

const METADATA_TYPES: &str = "session_start todo_state";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogRecord<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    id: Option<String>,
    #[serde(default)]
    timestamp: Time,
    message: Option<StoredMessage<'a>>,
    summary_text: Option<String>,
    summary_kind: Option<BorrowedStr<'a>>,
    anchor_message: Option<AnchorMessage>,
    reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredMessage<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    #[serde(default)]
    content: Content<Block<'a>>,
    visibility: Option<BorrowedStr<'a>>,
    hidden_from_user_views: Option<bool>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Deserialize)]
struct AnchorMessage {
    id: Option<String>,
}

pub enum DecodedRecord {
    Events {
        id: Option<String>,
        events: Vec<Event>,
        tool_dialogue: Vec<ToolDialogue>,
    },
    /// `anchor_id` identifies the last message that the summary covers.
    Summary {
        summary: Message,
        anchor_id: Option<String>,
    },
}

/// The time of `line`, if it is a message that is visible to both the user and the model.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    let record: LogRecord = json::parse_record(line)?;
    let is_visible =
        record.message.is_some_and(|message| !matches!(message.visibility.as_deref(), Some("user_only" | "llm_only")));
    Ok(if is_visible { record.timestamp.0 } else { None })
}

pub fn parse_line(line: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedRecord> {
    let record: LogRecord = json::parse_record(line)?;
    let time = record.timestamp.0;
    let mut tool_dialogue = Vec::new();
    let mut events = match (&*record.kind, record.message) {
        ("message", Some(message)) => {
            let is_context = record.id.as_ref().is_some_and(|id| id.starts_with("context-"))
                || message.hidden_from_user_views == Some(true);
            let blocks = anthropic::into_blocks(message.content);
            // A hidden message can contain the result of a visible call.
            let results = activity::decode_results(&blocks, tool_detail);
            let mut events = match (&*message.role, message.visibility.as_deref()) {
                (_, Some("user_only")) | ("system", _) => vec![Event::SYSTEM_TEXT],
                (_, visibility) if is_context || visibility == Some("llm_only") => vec![Event::CONTEXT],
                ("user", _) if message.asb_verbatim => {
                    anthropic::decode_blocks(Message::new(Role::User, "", time), blocks, ToolDetail::None, Some)?
                }
                ("user", _) if let Some(command) = UserCommand::parse(&blocks) => command.into_events(tool_detail),
                (role @ ("user" | "assistant"), _) => {
                    tool_dialogue = parse_tool_dialogue(&blocks, time)?;
                    if role == "user" {
                        let prompt = Message::new(Role::User, "", time);
                        anthropic::decode_blocks(prompt, blocks, ToolDetail::None, markup::strip_client_markup)?
                    } else {
                        anthropic::decode_blocks(Message::new(Role::Assistant, "", time), blocks, tool_detail, Some)?
                    }
                }
                (role, _) => vec![Event::from_unknown_type(role)],
            };
            events.extend(results);
            events
        }
        ("agent_turn_outcome", _) => {
            let stop = tool_detail.decode_item(|| activity::decode_stop_reason(record.reason).map(ActivityItem::Stop));
            [Event::METADATA].into_iter().chain(stop).collect()
        }
        // The history, serialised for another provider.
        ("compaction_state", _) if record.summary_kind.as_deref() == Some("provider_switch_serialization") => {
            vec![Event::METADATA]
        }
        ("compaction_state", _) => {
            let summary = Message::new(Role::Summary, record.summary_text.unwrap_or_default(), time);
            return Ok(DecodedRecord::Summary {
                summary,
                anchor_id: record.anchor_message.and_then(|anchor| anchor.id),
            });
        }
        (kind, _) => vec![Event::classify_record_type(kind, METADATA_TYPES)],
    };
    classify_unknown(&mut events, line);
    Ok(DecodedRecord::Events { id: record.id, events, tool_dialogue })
}
