//! Decoding one Goose message.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::activity;
use super::tools::parse_elicitation;
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::time::Time;

const METADATA_BLOCK_TYPES: &str =
    "toolConfirmationRequest systemNotification contextLengthExceeded summarizationRequested";

/// A message, or the header of a log.
#[derive(Deserialize)]
struct StoredRecord<'a> {
    #[serde(borrow)]
    role: Option<BorrowedStr<'a>>,
    #[serde(default)]
    created: Time,
    #[serde(default)]
    content: Vec<ContentBlock<'a>>,
    metadata: Option<MessageMetadata>,
    description: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageMetadata {
    user_visible: Option<bool>,
    agent_visible: Option<bool>,
    inference: Option<IgnoredAny>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    annotations: Option<BlockAnnotations>,
    data: Option<&'a RawValue>,
    mime_type: Option<String>,
    tool_call: Option<ToolCallResult<'a>>,
    id: Option<&'a RawValue>,
    tool_result: Option<&'a RawValue>,
    #[serde(rename = "kind", alias = "notificationType")]
    error_kind: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct BlockAnnotations {
    audience: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ToolCallResult<'a> {
    #[serde(borrow)]
    value: Option<ToolCall<'a>>,
}

#[derive(Default, Deserialize)]
struct ToolCall<'a> {
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    arguments: Option<&'a RawValue>,
}

/// One row of the database, line of a log, or element of an export.
#[derive(Default)]
pub struct DecodedRow {
    pub message: Option<Message>,
    pub is_hidden: bool,
    /// Neither sent to the model nor written by it. After a compaction this is also true of the covered prompts.
    pub is_local: bool,
    /// asb wrote it as dialogue, so it is neither a command nor the copy of a prompt.
    pub is_verbatim: bool,
    pub events: Vec<Event>,
}

impl DecodedRow {
    fn from_event(event: Event) -> Self {
        Self { events: vec![event], ..Self::default() }
    }
}

/// Parses a line of a log or an element of an export.
pub fn parse_record(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedRow> {
    let record: StoredRecord = json::parse_record(json)?;
    match record.role {
        Some(role) => decode_message(
            &role,
            record.created.0,
            &record.metadata.unwrap_or_default(),
            record.content,
            json,
            tool_detail,
        ),
        None if record.description.is_some() => Ok(DecodedRow::from_event(Event::METADATA)),
        None => Ok(DecodedRow::from_event(Event::from_unknown_type("shape"))),
    }
}

/// `json` is the text that contains `blocks`. It is inspected if a block has an unknown type.
pub fn decode_message(
    role: &str,
    time: Option<Timestamp>,
    metadata: &MessageMetadata,
    blocks: Vec<ContentBlock>,
    json: &[u8],
    tool_detail: ToolDetail,
) -> serde_json::Result<DecodedRow> {
    let mut message = match role {
        "user" => Message::new(Role::User, "", time),
        "assistant" => Message::new(Role::Assistant, "", time),
        role => return Ok(DecodedRow::from_event(Event::from_unknown_type(role))),
    };
    let mut events = Vec::new();
    for block in blocks {
        let audience = block.annotations.and_then(|annotations| annotations.audience);
        let is_model_only = audience.is_some_and(|audience| audience.iter().all(|recipient| recipient != "user"));
        match &*block.kind {
            "text" | "image" if is_model_only => events.push(Event::CONTEXT),
            "text" => message.append_paragraph(block.text.unwrap_or_default()),
            "image" => {
                let image = block.mime_type.zip(json::decode_or_default(block.data)?);
                events.extend(Event::attach_image(&mut message, image.map(|(mime, data)| Image { mime, data })));
            }
            "thinking" | "redactedThinking" | "reasoning" => events.push(Event::THINKING),
            "toolRequest" | "frontendToolRequest" => {
                let call = block.tool_call.and_then(|result| result.value).unwrap_or_default();
                let event = tool_detail.decode_call(&call.name, call.arguments.map(RawValue::get));
                events.push(event.with_raw_call_id(block.id));
            }
            "toolResponse" => {
                events.push(Event::TOOL_RESULT);
                if tool_detail.has_activity() {
                    let call_id: Option<String> = json::decode_lenient(block.id);
                    events.extend(
                        tool_detail.decode_result(call_id.as_deref(), || {
                            activity::decode_result(block.tool_result, tool_detail)
                        }),
                    );
                }
            }
            "actionRequired" => {
                events.push(parse_elicitation(&json::decode_or_default(block.data)?, time).unwrap_or(Event::METADATA));
            }
            "document" => events.push(Event::DROPPED_ATTACHMENT),
            "error" => {
                events.push(Event::SYSTEM_TEXT);
                events
                    .extend(tool_detail.decode_item(|| Some(activity::decode_error(block.error_kind, block.message))));
            }
            "systemNotification" if block.error_kind.is_some_and(|kind| kind.get() == r#""creditsExhausted""#) => {
                events.push(Event::METADATA);
                events.extend(tool_detail.decode_item(|| Some(activity::decode_error(block.error_kind, None))));
            }
            kind => events.push(Event::classify_record_type(kind, METADATA_BLOCK_TYPES)),
        }
    }
    if message.role == Role::Assistant && metadata.inference.is_none() && !metadata.asb_verbatim {
        events.extend(tool_detail.decode_item(|| activity::decode_error_reply(&message.text)));
    }
    classify_unknown(&mut events, json);
    Ok(DecodedRow {
        message: Some(message),
        is_hidden: metadata.user_visible == Some(false),
        is_local: metadata.agent_visible == Some(false) && metadata.inference.is_none() && !metadata.asb_verbatim,
        is_verbatim: metadata.asb_verbatim,
        events,
    })
}
