//! One line of a Codex rollout.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::SETTINGS_EVENT;
use super::activity::decode_activity;
use super::line_prefix::{self, LinePrefix};
use super::markup::SUMMARY_PREFIX;
use super::message::{self, MessageContent};
use super::tools::{self, GOAL_TOOL, Interaction, QUESTION_TOOL};
use crate::dialogue::{Message, Role};
use crate::manifest::EventKind;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::json_prefix::JsonPrefix;
use crate::support::time;

/// Events and items that display state, or duplicate the reasoning and tool items of the model.
const DISPLAY_EVENTS: &str = "token_count task_complete turn_started turn_complete turn_aborted \
    thread_settings_applied agent_reasoning agent_reasoning_raw_content context_compacted entered_review_mode \
    raw_response_completed undo_completed thread_name_updated item_started error guardian_assessment \
    view_image_tool_call dynamic_tool_call_request dynamic_tool_call_response sub_agent_activity plan_update turn_diff";
const DISPLAY_ITEMS: &str = "CommandExecution Reasoning FileChange McpToolCall DynamicToolCall CollabAgentToolCall \
    SubAgentActivity WebSearch ImageView ImageGeneration Sleep HookPrompt FunctionCallOutput ContextCompaction \
    EnteredReviewMode Extension";
const STATE_RECORDS: &str = "token_usage_record world_state dynamic_tools_updated security_risk_score";
/// Markers of a voice session, and copies of its transcript.
const REALTIME_STATE: &str =
    "realtime_session_started realtime_session_closed bem_item_promoted turn_input_accepted session_input_saved";
/// The `answers` key of the question tool is within this many bytes of the start of its output.
const ANSWERS_WINDOW: usize = 64;

#[derive(Deserialize)]
struct RolloutLine<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<BorrowedStr<'a>>,
    timestamp: Option<BorrowedStr<'a>>,
    ordinal: Option<u64>,
    payload: Option<Payload<'a>>,
    /// Rollouts before September 2025 have a bare header with an `id`, and state lines with a `record_type`.
    id: Option<IgnoredAny>,
    record_type: Option<IgnoredAny>,
}

/// The fields of every kind of payload. Those that may be large stay raw until the type identifies them as dialogue.
#[derive(Default, Deserialize)]
struct Payload<'a> {
    #[serde(rename = "type", default, borrow)]
    kind: BorrowedStr<'a>,
    role: Option<BorrowedStr<'a>>,
    name: Option<BorrowedStr<'a>>,
    call_id: Option<BorrowedStr<'a>>,
    cwd: Option<BorrowedStr<'a>>,
    thread_settings: Option<&'a RawValue>,
    num_turns: Option<usize>,
    item: Option<CompletedItem<'a>>,
    message: Option<&'a RawValue>,
    arguments: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    action: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct CompletedItem<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
}

pub struct DecodedLine {
    pub ordinal: Option<u64>,
    pub item: RolloutItem,
    pub activity: Vec<Event>,
}

pub enum RolloutItem {
    Stateless(Event),
    Header,
    TurnStarted,
    Settings {
        cwd: Option<String>,
    },
    Turn {
        cwd: Option<String>,
    },
    /// A message as the model received it, without the injected parts.
    ModelMessage {
        content: Box<MessageContent>,
        goal: Option<String>,
    },
    /// A message as the UI displayed it.
    EventMessage(Box<MessageContent>),
    /// The event for the record itself, and the dialogue in it.
    Interaction(Event, Box<Interaction>, Option<Timestamp>),
    Summary(Box<Message>),
    RolledBack(usize),
}

/// With `has_events`, the model's copies of replies are not decoded.
pub fn parse_line(line: &[u8], tool_detail: ToolDetail, has_events: bool) -> serde_json::Result<DecodedLine> {
    let prefix = LinePrefix::parse(line);
    let activity = if tool_detail.has_activity() { decode_activity(line, &prefix, tool_detail) } else { Vec::new() };
    if let Some(item) = classify_prefix(&prefix, tool_detail, has_events)
        && line_prefix::is_single_record(line)
    {
        return Ok(DecodedLine { ordinal: prefix.ordinal, item, activity });
    }
    // A message is parsed once if the prefix identifies it, and otherwise again after its type is known.
    let (ordinal, mut item) =
        if is_message(&prefix) { message::parse_line(line)? } else { parse_any_line(line, tool_detail)? };
    match &mut item {
        RolloutItem::Stateless(event) => classify_unknown(std::slice::from_mut(event), line),
        RolloutItem::EventMessage(content) => classify_unknown(&mut content.events, line),
        _ => {}
    }
    Ok(DecodedLine { ordinal, item, activity })
}

/// Whether [`message::parse_line`] decodes a line with these tags.
fn is_message(tags: &LinePrefix) -> bool {
    match (tags.kind, tags.payload_kind) {
        ("response_item", "message") => matches!(tags.role, "user" | "assistant"),
        ("event_msg", "item_completed") => matches!(tags.item_kind, "UserMessage" | "AgentMessage" | "Plan"),
        ("event_msg", "user_message" | "agent_message") => true,
        _ => false,
    }
}

/// Returns the line's ordinal and its item.
fn parse_any_line(line: &[u8], tool_detail: ToolDetail) -> serde_json::Result<(Option<u64>, RolloutItem)> {
    let RolloutLine { kind, timestamp, ordinal, payload, id, record_type } = json::parse_record(line)?;
    let (kind, payload) = match (kind.as_deref(), payload) {
        (Some(kind), Some(payload)) => (kind, payload),
        (Some(kind), None) if is_unwrapped_item(kind) => ("response_item", json::parse_record(line)?),
        (Some(kind), None) => (kind, Payload::default()),
        (None, _) if id.is_some() || record_type.is_some() => {
            return Ok((ordinal, RolloutItem::Stateless(Event::METADATA)));
        }
        (None, _) => return Err(serde::de::Error::missing_field("type")),
    };
    let tags = LinePrefix {
        kind,
        payload_kind: &payload.kind,
        role: payload.role.as_deref().unwrap_or_default(),
        item_kind: payload.item.as_ref().map_or("", |item| &item.kind),
        ..LinePrefix::default()
    };
    if is_message(&tags) {
        return message::parse_line(line);
    }
    let time = timestamp.as_deref().and_then(time::parse_timestamp);
    let mut item = parse_payload(kind, &payload, time, tool_detail)?;
    if has_interaction(kind, &payload)
        && let Some(interaction) = tools::parse_interaction(line)?
    {
        let event = if kind == "response_item" {
            decode_model_item(&payload.kind, &payload, tool_detail)
        } else {
            Event::METADATA
        };
        item = RolloutItem::Interaction(event, Box::new(interaction), time);
    }
    Ok((ordinal, item))
}

fn is_unwrapped_item(kind: &str) -> bool {
    matches!(kind, "message" | "reasoning") || kind.ends_with("_call") || kind.ends_with("_output")
}

fn may_have_answers(output: &[u8]) -> bool {
    memchr::memmem::find(&output[..output.len().min(ANSWERS_WINDOW)], b"answers").is_some()
}

fn has_interaction(kind: &str, payload: &Payload) -> bool {
    match (kind, &*payload.kind) {
        ("response_item", "function_call") => matches!(payload.name.as_deref(), Some(QUESTION_TOOL | GOAL_TOOL)),
        ("response_item", "function_call_output") => {
            payload.output.is_some_and(|output| may_have_answers(output.get().as_bytes()))
        }
        ("event_msg", "item_completed") => payload.item.as_ref().is_some_and(|item| &*item.kind == "ExitedReviewMode"),
        ("event_msg", "thread_goal_updated" | "exited_review_mode")
        | ("retained_context", "verified_answer")
        | ("realtime_item", "frame" | "transcript_segment") => true,
        _ => false,
    }
}

fn parse_payload(
    kind: &str,
    payload: &Payload,
    time: Option<Timestamp>,
    tool_detail: ToolDetail,
) -> serde_json::Result<RolloutItem> {
    Ok(match (kind, &*payload.kind) {
        ("response_item", "message") => RolloutItem::Stateless(Event::SYSTEM_TEXT),
        ("response_item", kind) => RolloutItem::Stateless(decode_model_item(kind, payload, tool_detail)),
        ("event_msg", "item_completed") => RolloutItem::Stateless(match &payload.item {
            Some(item) => Event::classify_record_type(&item.kind, DISPLAY_ITEMS),
            None => Event::from_unknown_type("item_completed"),
        }),
        ("event_msg", "task_started") => RolloutItem::TurnStarted,
        ("event_msg", "thread_rolled_back") => RolloutItem::RolledBack(payload.num_turns.unwrap_or(0)),
        ("event_msg", SETTINGS_EVENT) => {
            let cwd = payload
                .thread_settings
                .and_then(|settings| JsonPrefix::new(settings.get().as_bytes()).get("cwd")?.decode());
            RolloutItem::Settings { cwd }
        }
        ("event_msg", kind) => RolloutItem::Stateless(classify_display_event(kind)),
        ("compacted", _) => {
            let stored: String = json::decode_or_default(payload.message)?;
            let summary = Message::new(Role::Summary, stored.strip_prefix(SUMMARY_PREFIX).unwrap_or(&stored), time);
            // OpenAI's servers keep the summary encrypted. A boundary without it would hide all earlier context.
            if summary.is_blank() {
                RolloutItem::Stateless(Event::Filtered(EventKind::Compaction))
            } else {
                RolloutItem::Summary(summary.into())
            }
        }
        ("session_meta", _) => RolloutItem::Header,
        ("turn_context", _) => RolloutItem::Turn { cwd: payload.cwd.as_deref().map(str::to_owned) },
        ("realtime_item", kind) => RolloutItem::Stateless(Event::classify_record_type(kind, REALTIME_STATE)),
        ("retained_context", "accepted_file_audio" | "delivered_assistant_message") => {
            RolloutItem::Stateless(Event::METADATA)
        }
        (kind, _) if kind.starts_with("inter_agent_communication") => RolloutItem::Stateless(Event::CONTEXT),
        (kind, _) => RolloutItem::Stateless(Event::classify_record_type(kind, STATE_RECORDS)),
    })
}

/// The item for a line whose prefix shows that it contains no dialogue.
fn classify_prefix(prefix: &LinePrefix, tool_detail: ToolDetail, has_events: bool) -> Option<RolloutItem> {
    let event = match (prefix.kind, prefix.payload_kind) {
        ("event_msg", "task_started") => return Some(RolloutItem::TurnStarted),
        ("response_item", "message") if has_events && prefix.role == "assistant" => Event::METADATA,
        ("response_item", "message") | ("event_msg", "user_message" | "agent_message" | SETTINGS_EVENT) => return None,
        ("event_msg", "item_completed") if prefix.item_kind.ends_with("Message") => return None,
        ("response_item", "function_call") if matches!(prefix.name, "" | QUESTION_TOOL | GOAL_TOOL) => return None,
        ("response_item", "function_call_output") if prefix.output.is_none_or(may_have_answers) => return None,
        ("response_item", kind) => decode_model_item(kind, &Payload::default(), tool_detail),
        ("event_msg", "item_completed") => Event::classify_record_type(prefix.item_kind, DISPLAY_ITEMS),
        ("event_msg", kind) => classify_display_event(kind),
        ("token_usage_record", _) => Event::METADATA,
        _ => return None,
    };
    matches!(event, Event::Filtered(_) | Event::ToolCall(None)).then_some(RolloutItem::Stateless(event))
}

fn classify_display_event(kind: &str) -> Event {
    if kind.ends_with("_end") || kind.ends_with("_begin") {
        Event::METADATA
    } else {
        Event::classify_record_type(kind, DISPLAY_EVENTS)
    }
}

fn decode_model_item(kind: &str, payload: &Payload, tool_detail: ToolDetail) -> Event {
    match kind {
        "reasoning" => Event::THINKING,
        "agent_message" | "additional_tools" => Event::CONTEXT,
        "compaction" | "compaction_summary" | "compaction_trigger" | "context_compaction" => Event::METADATA,
        "configuration_update" | "ghost_snapshot" | "other" => Event::METADATA,
        _ if kind.ends_with("_output") => Event::TOOL_RESULT,
        _ if kind.ends_with("_call") => {
            let arguments = payload.arguments.or(payload.input).or(payload.action);
            let name = payload.name.as_deref().unwrap_or(kind.trim_suffix("_call"));
            tool_detail.decode_call(name, arguments.map(RawValue::get)).with_call_id(payload.call_id.as_deref())
        }
        _ => Event::from_unknown_type(kind),
    }
}
