//! Decoding the `parts` of one message row.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::tools;
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::text;

/// The client asks the model to put these around a plan, and does not display them.
const PLAN_MARKERS: [&str; 2] = ["<!-- CRUSH_PLAN_START -->", "<!-- CRUSH_PLAN_READY -->"];

#[derive(Deserialize)]
struct MessagePart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    #[serde(default)]
    data: PartData<'a>,
}

#[derive(Default, Deserialize)]
struct PartData<'a> {
    text: Option<String>,
    hidden: Option<bool>,
    #[serde(rename = "MIMEType")]
    mime: Option<String>,
    #[serde(rename = "Data", borrow)]
    base64: Option<&'a RawValue>,
    url: Option<BorrowedStr<'a>>,
    name: Option<BorrowedStr<'a>>,
    input: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
}

pub fn parse_row(
    role: &str,
    is_summary: bool,
    time: Option<Timestamp>,
    parts: &[u8],
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    if is_summary {
        return parse_parts(Message::new(Role::Summary, "", time), parts, tool_detail);
    }
    match role {
        "user" => parse_parts(Message::new(Role::User, "", time), parts, tool_detail),
        "assistant" => parse_parts(Message::new(Role::Assistant, "", time), parts, tool_detail),
        "tool" => {
            let mut events = tools::parse_results(parts, time)?;
            events.push(Event::TOOL_RESULT);
            Ok(events)
        }
        "system" => Ok(vec![Event::SYSTEM_TEXT]),
        role => {
            let mut events = vec![Event::from_unknown_type(role)];
            classify_unknown(&mut events, parts);
            Ok(events)
        }
    }
}

fn parse_parts(mut message: Message, parts: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    let mut events = Vec::new();
    for MessagePart { kind, data } in json::parse_record::<Vec<MessagePart>>(parts)? {
        match &*kind {
            "text" if data.hidden == Some(true) => events.push(Event::CONTEXT),
            "text" if message.role == Role::Assistant => {
                message.append_paragraph(remove_plan_markers(data.text.unwrap_or_default()))
            }
            "text" => message.append_paragraph(data.text.unwrap_or_default()),
            "binary" => match data.mime.filter(|mime| mime.starts_with("image/")) {
                Some(mime) => {
                    let data = text::non_blank(json::decode_or_default(data.base64)?);
                    events.extend(Event::attach_image(&mut message, data.map(|data| Image { mime, data })));
                }
                None => events.push(Event::DROPPED_ATTACHMENT),
            },
            "image_url" => {
                events.extend(Event::attach_image(&mut message, data.url.and_then(|url| Image::from_data_url(&url))))
            }
            "reasoning" => events.push(Event::THINKING),
            "tool_call" => {
                let name = data.name.unwrap_or_default();
                if &*name == tools::QUESTION_TOOL {
                    let input: BorrowedStr = json::decode_lenient(data.input);
                    events.extend(tools::parse_call(&input, message.time));
                }
                events.push(tool_detail.decode_call(&name, data.input.map(RawValue::get)).with_raw_call_id(data.id));
            }
            "tool_result" | "shell_command" | "sub_agent_report" => events.push(Event::TOOL_RESULT),
            kind => events.push(Event::classify_record_type(kind, "finish")),
        }
    }
    classify_unknown(&mut events, parts);
    Ok(Event::prepend_message(message, events))
}

fn is_plan_marker(line: &str) -> bool {
    PLAN_MARKERS.contains(&line.trim())
}

fn remove_plan_markers(reply: String) -> String {
    if !reply.contains("CRUSH_PLAN_") || !reply.lines().any(is_plan_marker) {
        return reply;
    }
    reply.split_inclusive('\n').filter(|line| !is_plan_marker(line)).collect::<String>().trim().to_owned()
}
