//! Decodes one message of a conversation. Every field that is read here must be in `share_page::EXPANDED_FIELDS`.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::markup;
use crate::activity::{ActivityItem, Outcome, StopReason, ToolResult};
use crate::dialogue::{Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::json_prefix::JsonPrefix;
use crate::support::time::{self, Time};

/// The tool that repeats the state of a widget for the model, and the start of its text.
const WIDGET_STATE_TOOL: &str = "api_tool.widget_state";
const WIDGET_STATE_PREFIX: &str = "The latest state of the widget is:";

#[derive(Deserialize)]
struct StoredMessage<'a> {
    #[serde(borrow)]
    author: Author<'a>,
    #[serde(default)]
    create_time: Time,
    recipient: Option<BorrowedStr<'a>>,
    channel: Option<BorrowedStr<'a>>,
    content: Option<MessageContent<'a>>,
    metadata: Option<MessageMetadata<'a>>,
}

#[derive(Deserialize)]
struct Author<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    name: Option<BorrowedStr<'a>>,
}

/// A message's content, or one of its parts that is not a string.
#[derive(Default, Deserialize)]
struct MessageContent<'a> {
    #[serde(default, borrow)]
    content_type: BorrowedStr<'a>,
    parts: Option<Vec<&'a RawValue>>,
    text: Option<&'a RawValue>,
    asset_pointer: Option<BorrowedStr<'a>>,
}

#[derive(Default, Deserialize)]
struct MessageMetadata<'a> {
    is_visually_hidden_from_conversation: Option<bool>,
    #[serde(borrow)]
    content_references: Option<&'a RawValue>,
    attachments: Option<Vec<Option<Attachment>>>,
    chatgpt_sdk: Option<&'a RawValue>,
    venus_widget_state: Option<&'a RawValue>,
    is_async_task_result_message: Option<bool>,
    aggregate_result: Option<&'a RawValue>,
    finish_details: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ContentReference {
    matched_text: Option<String>,
    alt: Option<String>,
}

#[derive(Deserialize)]
struct Attachment {
    id: Option<String>,
}

#[derive(Default)]
pub struct DecodedMessage {
    pub time: Option<Timestamp>,
    pub message: Option<Message>,
    /// The file IDs of the message's images.
    pub image_ids: Vec<String>,
    pub events: Vec<Event>,
    /// A Deep Research report. Several nodes can contain the same one.
    pub report: Option<Message>,
}

impl DecodedMessage {
    pub fn from_event(event: Event, time: Option<Timestamp>) -> Self {
        Self { time, events: vec![event], ..Self::default() }
    }
}

pub fn parse_message(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedMessage> {
    let Some(stored) = json::parse_record::<Option<StoredMessage>>(json)? else {
        return Ok(DecodedMessage::from_event(Event::METADATA, None));
    };
    let report = find_report(&stored);
    let activity = decode_activity(&stored, tool_detail);
    let mut decoded = DecodedMessage { report, ..convert_message(stored, tool_detail)? };
    decoded.events.extend(activity);
    classify_unknown(&mut decoded.events, json);
    Ok(decoded)
}

/// The outcome of a run of the code interpreter, or why a reply is incomplete. Other tools record no outcome.
fn decode_activity(stored: &StoredMessage, tool_detail: ToolDetail) -> Option<Event> {
    let metadata = stored.metadata.as_ref()?;
    if let Some(run) = metadata.aggregate_result {
        return tool_detail.decode_result(stored.author.name.as_deref(), || {
            let outcome = match JsonPrefix::new(run.get().as_bytes()).get_string("status").as_deref() {
                Some("success") => Outcome::Succeeded,
                Some("cancelled") => Outcome::Interrupted,
                Some(status) if status.starts_with("failed") => Outcome::FAILED,
                _ => Outcome::Unknown,
            };
            ToolResult::new(outcome, tool_detail.decode_if_full(|| decode_output(stored)))
        });
    }
    if tool_detail == ToolDetail::Full && &*stored.author.role == "tool" {
        let result = ToolResult::new(Outcome::Unknown, decode_output(stored));
        return tool_detail.decode_result(stored.author.name.as_deref(), || result);
    }
    tool_detail.decode_item(|| {
        match &*JsonPrefix::new(metadata.finish_details?.get().as_bytes()).get_string("type")? {
            "interrupted" => Some(ActivityItem::Stop(StopReason::Interrupted)),
            "max_tokens" => Some(ActivityItem::Stop(StopReason::TokenLimit)),
            _ => None,
        }
    })
}

/// The text of a tool's message.
fn decode_output(stored: &StoredMessage) -> String {
    let Some(content) = &stored.content else { return String::new() };
    let texts = content.text.iter().chain(content.parts.iter().flatten());
    Vec::from_iter(texts.filter_map(|text| json::decode_raw::<String>(text).ok())).join("\n")
}

/// Deep Research shows its report in a widget, whose state is stored in the metadata or the text of a tool message.
fn find_report(stored: &StoredMessage) -> Option<Message> {
    let mut sources = Vec::new();
    if let Some(metadata) = &stored.metadata {
        sources.extend([metadata.chatgpt_sdk, metadata.venus_widget_state].into_iter().flatten());
    }
    if &*stored.author.role == "tool" && stored.author.name.as_deref() == Some(WIDGET_STATE_TOOL) {
        sources.extend(stored.content.iter().flat_map(|content| content.parts.iter().flatten()));
    }
    sources.retain(|source| source.get().contains("report_message"));
    let mut report =
        sources.into_iter().find_map(|source| parse_report(&json::parse_document(source.get().as_bytes()).ok()?))?;
    report.time = report.time.or(stored.create_time.0);
    Some(report)
}

/// `state` is a widget's state, an object that wraps it, or either as JSON text.
fn parse_report(state: &Value) -> Option<Message> {
    if let Some(text) = state.as_str() {
        let decoded: Value = json::parse_document(text.trim_start_matches(WIDGET_STATE_PREFIX).as_bytes()).ok()?;
        return if decoded.is_object() { parse_report(&decoded) } else { None };
    }
    let Some(report) = state.get("report_message").filter(|report| report.is_object()) else {
        let wrappers = ["widget_state", "tool_response_metadata", "venus_widget_state"];
        return wrappers.iter().find_map(|key| parse_report(state.get(key)?));
    };
    let parts: Vec<&str> = report["content"]["parts"].as_array()?.iter().filter_map(Value::as_str).collect();
    let references = serde_json::value::to_raw_value(&report["metadata"]["content_references"]).ok();
    let text = markup::strip_markers(parts.join("\n"), || parse_alt_texts(references.as_deref()));
    let time = report["create_time"].as_f64().and_then(time::from_number);
    Some(Message::new(Role::Assistant, text, time)).filter(|message| !message.is_blank())
}

fn convert_message(stored: StoredMessage, tool_detail: ToolDetail) -> serde_json::Result<DecodedMessage> {
    let content = stored.content.unwrap_or_default();
    let metadata = stored.metadata.unwrap_or_default();
    let time = stored.create_time.0;
    let recipient = stored.recipient.filter(|recipient| &**recipient != "all");
    let event = match (&*stored.author.role, &*content.content_type) {
        _ if metadata.is_visually_hidden_from_conversation == Some(true) => Event::CONTEXT,
        ("system", _) => Event::SYSTEM_TEXT,
        (_, "user_editable_context" | "model_editable_context") => Event::CONTEXT,
        ("tool", "text") if metadata.is_async_task_result_message == Some(true) => {
            return decode_content(Role::Assistant, time, content, metadata);
        }
        ("tool", _) => Event::TOOL_RESULT,
        _ if recipient.is_some() => {
            // A result has no call ID, only the tool's name as its author.
            let event = tool_detail.decode_call(&recipient.unwrap_or_default(), content.text.map(RawValue::get));
            event.update_call(|call| call.id = Some(call.name.clone()))
        }
        (_, "thoughts" | "reasoning_recap") => Event::THINKING,
        _ if matches!(stored.channel.as_deref(), Some("analysis" | "commentary")) => Event::THINKING,
        ("user", "text" | "multimodal_text") => return decode_content(Role::User, time, content, metadata),
        ("assistant", "text" | "multimodal_text") => return decode_content(Role::Assistant, time, content, metadata),
        ("user" | "assistant", kind) | (kind, _) => Event::from_unknown_type(kind),
    };
    Ok(DecodedMessage::from_event(event, time))
}

fn decode_content(
    role: Role,
    time: Option<Timestamp>,
    content: MessageContent,
    metadata: MessageMetadata,
) -> serde_json::Result<DecodedMessage> {
    let mut texts: Vec<String> = Vec::new();
    let mut image_ids = Vec::new();
    let mut events = Vec::new();
    for raw in content.parts.unwrap_or_default() {
        if raw.get().starts_with('"') {
            texts.push(json::decode_raw(raw)?);
            continue;
        }
        let Some(part) = json::decode_raw::<Option<MessageContent>>(raw)? else { continue };
        match &*part.content_type {
            "audio_transcription" => texts.push(json::decode_or_default(part.text)?),
            "image_asset_pointer" if role == Role::User => {
                image_ids
                    .push(part.asset_pointer.unwrap_or_default().split_once("://").unwrap_or_default().1.to_owned());
            }
            "image_asset_pointer" => events.push(Event::TOOL_RESULT),
            "audio_asset_pointer" | "real_time_user_audio_video_asset_pointer" => {
                events.push(Event::DROPPED_ATTACHMENT)
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    // An image is also listed in `attachments`.
    let image_id_set: HashSet<&String> = image_ids.iter().collect();
    let attachments = metadata.attachments.into_iter().flatten().flatten();
    let non_images =
        attachments.filter(|attachment| attachment.id.as_ref().is_none_or(|id| !image_id_set.contains(id)));
    events.extend(non_images.map(|_| Event::DROPPED_ATTACHMENT));

    let mut text = if texts.len() == 1 { texts.swap_remove(0) } else { texts.join("\n") };
    if role == Role::Assistant {
        text = markup::strip_markers(text, || parse_alt_texts(metadata.content_references));
    }
    Ok(DecodedMessage { time, message: Some(Message::new(role, text, time)), image_ids, events, report: None })
}

/// Maps each marker in `references` to its alternative text.
fn parse_alt_texts(references: Option<&RawValue>) -> HashMap<String, String> {
    let references =
        references.and_then(|raw| json::parse_document::<Vec<Option<ContentReference>>>(raw.get().as_bytes()).ok());
    references
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|reference| reference.matched_text.zip(reference.alt))
        .collect()
}
