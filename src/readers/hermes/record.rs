//! Decodes one row of Hermes's `messages` table.

use jiff::Timestamp;
use rusqlite::Row;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::dedup::Origin;
use super::markup::{self, CompactionText, SUMMARY_PREFIX};
use super::{JSON_CONTENT_PREFIX, SUMMARY_MARKER, VERBATIM_MARKER, activity, tools};
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::sqlite::{self, Schema};
use crate::support::time;

#[derive(Default, Deserialize)]
struct ContentPart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    image_url: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ImageUrl<'a> {
    #[serde(borrow)]
    url: BorrowedStr<'a>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    function: Option<FunctionCall<'a>>,
    name: Option<BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct FunctionCall<'a> {
    #[serde(borrow)]
    name: Option<BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
}

pub struct MessageRow<'a> {
    pub role: &'a [u8],
    pub content: &'a [u8],
    /// `finish_reason`, which can be [`VERBATIM_MARKER`] or [`SUMMARY_MARKER`].
    pub marker: &'a [u8],
    pub tool_calls: &'a [u8],
    pub time: Option<Timestamp>,
    pub is_active: bool,
    pub is_compacted: bool,
    pub tool_name: &'a [u8],
    pub call_id: &'a [u8],
    pub has_reasoning: bool,
}

pub struct DecodedRow {
    pub events: Vec<Event>,
    /// The origins of the first messages in `events`. All further messages are [`Origin::Regular`].
    pub origins: &'static [Origin],
}

impl From<Vec<Event>> for DecodedRow {
    fn from(events: Vec<Event>) -> Self {
        Self { events, origins: &[] }
    }
}

impl<'a> MessageRow<'a> {
    /// The `SELECT` clause for [`Self::from_row`].
    pub fn format_select(schema: &Schema) -> String {
        let [marker, tool_calls, active, compacted, tool_name, call_id] =
            ["finish_reason", "tool_calls", "active", "compacted", "tool_name", "tool_call_id"]
                .map(|column| schema.column_or_null("messages", column));
        let [reasoning, reasoning_content] =
            ["reasoning", "reasoning_content"].map(|column| schema.column_or_null("messages", column));
        format!(
            "SELECT role, content, {marker}, {tool_calls}, timestamp, {active} IS NOT 0, {compacted} IS 1,
                    {tool_name}, {call_id},
                    coalesce(octet_length({reasoning}), 0) + coalesce(octet_length({reasoning_content}), 0) > 0
             FROM messages"
        )
    }

    pub fn from_row(row: &'a Row) -> Result<Self> {
        Ok(Self {
            role: sqlite::get_bytes(row, 0),
            content: sqlite::get_bytes(row, 1),
            marker: sqlite::get_bytes(row, 2),
            tool_calls: sqlite::get_bytes(row, 3),
            time: row.get(4).ok().and_then(time::from_number),
            is_active: row.get(5)?,
            is_compacted: row.get(6)?,
            tool_name: sqlite::get_bytes(row, 7),
            call_id: sqlite::get_bytes(row, 8),
            has_reasoning: row.get(9).unwrap_or(false),
        })
    }

    pub fn decode(&self, tool_detail: ToolDetail) -> DecodedRow {
        match self.role {
            b"user" => self.decode_message(Role::User),
            b"assistant" => {
                let mut decoded = self.decode_message(Role::Assistant);
                if self.has_reasoning {
                    decoded.events.push(Event::THINKING);
                }
                let decode_stop = || activity::find_stop_reason(self.content, self.marker).map(ActivityItem::Stop);
                decoded.events.extend(tool_detail.decode_item(decode_stop));
                if !self.tool_calls.is_empty() {
                    self.decode_tool_calls(tool_detail, &mut decoded.events);
                }
                decoded
            }
            b"tool" => {
                let response = tools::parse_response(self.tool_name, self.content, self.time);
                let result = tool_detail.decode_result(str::from_utf8(self.call_id).ok(), || {
                    activity::decode_result(self.content, tool_detail)
                });
                Vec::from_iter(response.into_iter().chain([Event::TOOL_RESULT]).chain(result)).into()
            }
            b"system" | b"developer" => vec![Event::SYSTEM_TEXT].into(),
            b"session_meta" => vec![Event::METADATA].into(),
            role => {
                let mut events = vec![Event::from_unknown_type(&String::from_utf8_lossy(role))];
                classify_unknown(&mut events, if self.content.is_empty() { b"{}" } else { self.content });
                events.into()
            }
        }
    }

    fn decode_tool_calls(&self, tool_detail: ToolDetail, events: &mut Vec<Event>) {
        let Ok(calls) = json::parse_record::<Vec<ToolCall>>(self.tool_calls) else {
            return events.push(Event::ToolCall(None));
        };
        for ToolCall { id, function, name, arguments } in calls {
            let FunctionCall { name, arguments } = function.unwrap_or(FunctionCall { name, arguments });
            let name = name.unwrap_or_default();
            events.extend(tools::parse_question_call(&name, arguments, self.time));
            let call_id: Option<BorrowedStr> = if tool_detail.has_activity() { json::decode_lenient(id) } else { None };
            events.push(tool_detail.decode_call(&name, arguments.map(RawValue::get)).with_call_id(call_id.as_deref()));
        }
    }

    /// The role, call IDs and tool names of the row. Arguments and output are excluded, as a copy can truncate them.
    pub fn format_call_key(&self) -> String {
        let mut key = String::from_utf8_lossy_owned([self.role, self.call_id].concat());
        for call in json::parse_record::<Vec<ToolCall>>(self.tool_calls).unwrap_or_default() {
            key.push_str(call.id.map_or("", RawValue::get));
            key.push_str(&call.function.map_or(call.name, |function| function.name).unwrap_or_default());
        }
        key
    }

    /// Decodes `content` as a message of `role`, which can share the row with a summary.
    pub fn decode_message(&self, role: Role) -> DecodedRow {
        let (mut message, events) = decode_content(Message::new(role, "", self.time), self.content);
        if self.marker == VERBATIM_MARKER.as_bytes() {
            return Event::prepend_message(message, events).into();
        }
        if self.marker == SUMMARY_MARKER.as_bytes()
            && let Some(summary) = message.text.strip_prefix(SUMMARY_PREFIX)
        {
            return Event::prepend_message(Message::new(Role::Summary, summary, self.time), events).into();
        }
        let Some(CompactionText { before, summary, after }) = CompactionText::parse(&message.text) else {
            return prepend_stripped_message(message, events).into();
        };
        let summary = Message::new(Role::Summary, summary, self.time);
        let precedes_summary = before.is_some();
        message.text = before.or(after).unwrap_or_default().to_owned();
        let events = prepend_stripped_message(message, events);
        let origins: &[Origin] = if summary.is_blank() {
            &[]
        } else if precedes_summary && matches!(events.first(), Some(Event::Message(_))) {
            &[Origin::Compaction, Origin::Merged]
        } else {
            &[Origin::Compaction]
        };
        DecodedRow { events: Event::prepend_message(summary, events), origins }
    }
}

/// [`Event::prepend_message`], after removing the client's text from `message` and counting it.
fn prepend_stripped_message(mut message: Message, mut events: Vec<Event>) -> Vec<Event> {
    if message.role == Role::User
        && let Some(input) = markup::strip_client_text(&message.text)
    {
        let dropped_count = events.iter().filter(|event| matches!(event, Event::Dropped(_))).count();
        let missing_image_count = input.image_count.saturating_sub(message.images.len() + dropped_count);
        events.extend(std::iter::repeat_n(Event::DROPPED_IMAGE, missing_image_count));
        events.push(Event::CONTEXT);
        events.extend(std::iter::repeat_n(Event::DROPPED_ATTACHMENT, input.attachment_count));
        message.text = input.text;
    } else if message.role == Role::Assistant && markup::is_notice(&message.text) {
        message.text.clear();
        events.push(Event::SYSTEM_TEXT);
    }
    Event::prepend_message(message, events)
}

/// Fills the empty `message` from `content`, and returns it with the other events of `content`.
fn decode_content(message: Message, content: &[u8]) -> (Message, Vec<Event>) {
    let Some(json) = content.strip_prefix(JSON_CONTENT_PREFIX.as_bytes()) else {
        return (Message { text: String::from_utf8_lossy(content).into_owned(), ..message }, Vec::new());
    };
    json::parse_with(json, |json| parse_parts(message.clone(), json))
        .unwrap_or_else(|_| (message, vec![Event::from_unknown_type("shape")]))
}

fn parse_parts(mut message: Message, json: &[u8]) -> serde_json::Result<(Message, Vec<Event>)> {
    let content: Content<ContentPart> = json::parse_record(json)?;
    let mut events = Vec::new();
    for part in
        content.into_blocks(|text| ContentPart { kind: BorrowedStr("text".into()), text: Some(text), image_url: None })
    {
        match &*part.kind {
            "text" | "input_text" | "output_text" => message.append_paragraph(part.text.unwrap_or_default()),
            "image_url" | "input_image" | "image" => {
                events.extend(Event::attach_image(&mut message, part.image_url.and_then(decode_image)));
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    classify_unknown(&mut events, json);
    Ok((message, events))
}

/// `image_url` is a data URL, or an object with one.
fn decode_image(image_url: &RawValue) -> Option<Image> {
    let url = match json::decode_raw::<ImageUrl>(image_url) {
        Ok(object) => object.url,
        Err(_) => json::decode_raw(image_url).ok()?,
    };
    Image::from_data_url(&url)
}
