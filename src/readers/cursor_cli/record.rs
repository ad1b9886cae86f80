//! Decodes one JSON message as Cursor sends it to the model: in a session's blobs, or in a transcript.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::markup::{self, SUMMARY_PREFIX};
use crate::activity::{ActivityItem, Outcome, StopReason, ToolResult, format_readable};
use crate::dialogue::{Image, Message, Role};
use crate::readers::dialects::cursor::{DialogueTool, RESPONSES_HEADING, classify_error, decode_nested, render_result};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::base64;
use crate::support::json::{self, BorrowedStr, Content};

#[derive(Deserialize)]
struct ModelMessage<'a> {
    #[serde(borrow)]
    role: Option<BorrowedStr<'a>>,
    #[serde(rename = "type")]
    kind: Option<BorrowedStr<'a>>,
    content: Option<&'a RawValue>,
    message: Option<NestedMessage<'a>>,
    status: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct NestedMessage<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    image: Option<&'a RawValue>,
    #[serde(alias = "toolName")]
    name: Option<BorrowedStr<'a>>,
    #[serde(alias = "args")]
    input: Option<&'a RawValue>,
    #[serde(alias = "toolCallId", alias = "tool_use_id")]
    id: Option<String>,
    #[serde(alias = "content")]
    result: Option<&'a RawValue>,
}

#[derive(Default)]
pub struct DecodedMessage {
    events: Vec<Event>,
    /// The ID and the arguments of each question tool call.
    question_calls: Vec<(String, Value)>,
    /// The call ID and the text of each result that looks like an answer.
    responses: Vec<(String, Value)>,
}

/// The arguments of the question tool calls that have no result yet, by call ID.
#[derive(Default)]
pub struct PendingQuestions(HashMap<String, Value>);

impl PendingQuestions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The events of `decoded`, preceded by its answers to earlier questions.
    pub fn resolve_answers(&mut self, decoded: DecodedMessage) -> impl Iterator<Item = Event> + use<> {
        let mut answers = Vec::new();
        for (id, response) in decoded.responses {
            if let Some(arguments) = self.0.remove(&id) {
                answers.extend(render_result(&arguments, &response, None));
            }
        }
        self.0.extend(decoded.question_calls);
        answers.into_iter().chain(decoded.events)
    }
}

impl<'a> ModelMessage<'a> {
    fn get_content(&self) -> Option<&'a RawValue> {
        self.content.or_else(|| self.message.as_ref()?.content)
    }

    fn is_from_user(&self) -> bool {
        self.role.as_deref() == Some("user")
    }

    fn decode_blocks(&self) -> serde_json::Result<Vec<ContentBlock<'a>>> {
        let content: Content<ContentBlock> = json::decode_or_default(self.get_content())?;
        Ok(content.into_blocks(|text| ContentBlock {
            kind: BorrowedStr("text".into()),
            text: Some(text),
            ..ContentBlock::default()
        }))
    }

    /// Adds the record's question tool calls and answers to `decoded`.
    fn collect_questions(&self, decoded: &mut DecodedMessage) -> serde_json::Result<()> {
        let content = self.get_content().map_or("", RawValue::get);
        let markers = ["AskQuestion", "ask_question", RESPONSES_HEADING];
        if markers.iter().all(|marker| memchr::memmem::find(content.as_bytes(), marker.as_bytes()).is_none()) {
            return Ok(());
        }
        for block in self.decode_blocks()? {
            let id = block.id.unwrap_or_default();
            if block.result.is_some() {
                decoded.responses.push((id, json::decode_or_default(block.result)?));
            } else if block.name.as_deref().and_then(DialogueTool::from_name) == Some(DialogueTool::AskQuestion) {
                decoded.question_calls.push((id, decode_nested(json::decode_or_default(block.input)?)));
            }
        }
        Ok(())
    }

    fn decode_events(&self, tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
        Ok(match self.role.as_deref() {
            Some("user") => decode_content(Role::User, self.decode_blocks()?, tool_detail)?,
            Some("assistant") => decode_content(Role::Assistant, self.decode_blocks()?, tool_detail)?,
            Some("system") => vec![Event::SYSTEM_TEXT],
            Some("tool") => {
                let blocks = tool_detail.decode_if_full(|| self.decode_blocks().unwrap_or_default());
                let results = blocks.iter().filter_map(|block| decode_result(block, tool_detail));
                [Event::TOOL_RESULT].into_iter().chain(results).collect()
            }
            Some(role) => vec![Event::from_unknown_type(role)],
            None if self.kind.as_deref() == Some("turn_ended") => {
                let stop = tool_detail.decode_item(|| self.decode_stop_reason().map(ActivityItem::Stop));
                [Event::METADATA].into_iter().chain(stop).collect()
            }
            None => vec![Event::from_unknown_type(self.kind.as_deref().unwrap_or_default())],
        })
    }

    fn decode_stop_reason(&self) -> Option<StopReason> {
        match json::decode_lenient::<String>(self.status).as_str() {
            "aborted" => Some(StopReason::Interrupted),
            "error" => Some(classify_error(&json::decode_lenient::<String>(self.error))),
            _ => None,
        }
    }
}

fn decode_content(role: Role, blocks: Vec<ContentBlock>, tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    let has_query = blocks.iter().any(|block| block.text.as_deref().and_then(markup::find_user_query).is_some());
    let mut message = Message::new(role, "", None);
    if has_query {
        message.time = blocks.iter().find_map(|block| markup::parse_timestamp(block.text.as_deref()?));
    }
    let mut events = Vec::new();
    for block in blocks {
        let text = block.text.as_deref().unwrap_or_default().trim();
        match &*block.kind {
            "text" if role == Role::Assistant => {
                message.append_paragraph(text.trim_end_matches("[REDACTED]").trim_end())
            }
            "text" => {
                // A summary quotes the tags of the prompts that it covers, so it is checked first.
                if let Some(summary) = text.strip_prefix(SUMMARY_PREFIX) {
                    events.extend(Event::from_non_blank(Message::new(Role::Summary, summary.trim(), None)));
                } else if let Some(query) = markup::find_user_query(text) {
                    message.append_paragraph(query);
                } else if has_query || markup::has_context_tags(text) {
                    events.push(Event::CONTEXT);
                } else {
                    message.append_paragraph(text);
                }
            }
            "image" => events.extend(Event::attach_image(&mut message, block.image.and_then(decode_image))),
            "file" => events.push(Event::DROPPED_ATTACHMENT),
            "reasoning" | "redacted-reasoning" | "thinking" => events.push(Event::THINKING),
            "tool-call" | "tool_use" => {
                if let Some(tool) = block.name.as_deref().and_then(DialogueTool::from_name) {
                    events.extend(tool.render_call(&decode_nested(json::decode_or_default(block.input)?), None));
                }
                let event = tool_detail.decode_call(&block.name.unwrap_or_default(), block.input.map(RawValue::get));
                events.push(event.update_call(|call| call.id = block.id.as_deref().map(Into::into)));
            }
            "tool-result" | "tool_result" => events.push(Event::TOOL_RESULT),
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    if role == Role::Assistant {
        return Ok(Event::prepend_message(message, events));
    }
    events.extend(Event::from_non_blank(message));
    Ok(events)
}

/// A result in the model's context has no status.
fn decode_result(block: &ContentBlock, tool_detail: ToolDetail) -> Option<Event> {
    let output = format_readable(&json::decode_value(block.result));
    tool_detail.decode_result(block.id.as_deref(), || ToolResult::new(Outcome::Unknown, output))
}

/// `raw` is a `data:` URL, a base64 string, or an object with the bytes in `hex`.
fn decode_image(raw: &RawValue) -> Option<Image> {
    match json::decode_raw(raw).ok()? {
        Value::String(data) => Image::from_data_url(&data).or_else(|| Image::from_bytes(&base64::decode(data)?)),
        other => Image::from_bytes(&data_encoding::HEXLOWER_PERMISSIVE.decode(other["hex"].as_str()?.as_bytes()).ok()?),
    }
}

pub fn parse_message(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedMessage> {
    let record: ModelMessage = json::parse_record(bytes)?;
    let mut decoded = DecodedMessage { events: record.decode_events(tool_detail)?, ..DecodedMessage::default() };
    classify_unknown(&mut decoded.events, bytes);
    record.collect_questions(&mut decoded)?;
    Ok(decoded)
}

/// The events of the message in `bytes`. Empty if it is invalid or not a user message.
pub fn parse_user_events(bytes: &[u8]) -> Vec<Event> {
    let events = json::parse_with(bytes, |bytes| {
        let record: ModelMessage = json::parse_record(bytes)?;
        if record.is_from_user() { record.decode_events(ToolDetail::None) } else { Ok(Vec::new()) }
    });
    events.unwrap_or_default()
}

/// The working directory, if `bytes` is a user message with `<user_info>`.
pub fn parse_workspace_path(bytes: &[u8]) -> Option<String> {
    let record = json::parse_record::<ModelMessage>(bytes).ok().filter(ModelMessage::is_from_user)?;
    record.decode_blocks().ok()?.into_iter().find_map(|block| markup::find_workspace_path(block.text.as_deref()?))
}
