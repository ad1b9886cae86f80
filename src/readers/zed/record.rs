//! Decoding one message of a Zed thread. Since thread version 0.3.0 it is a tagged enum; before, it had a `role`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::activity;
use crate::dialogue::{Image, Message, Role};
use crate::manifest::EventKind;
use crate::readers::questions::{parse_questions, render_questions};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::json_prefix::JsonPrefix;
use crate::support::text;

const QUESTION_TOOL: &str = "ask_user";

/// The fields of both message formats.
#[derive(Deserialize)]
struct ThreadMessage<'a> {
    #[serde(rename = "User", borrow)]
    user: Option<TaggedContent<'a>>,
    #[serde(rename = "Agent")]
    agent: Option<TaggedContent<'a>>,
    #[serde(rename = "Compaction")]
    compaction: Option<&'a RawValue>,
    role: Option<BorrowedStr<'a>>,
    text: Option<String>,
    #[serde(default)]
    segments: Vec<MessageSegment<'a>>,
    context: Option<&'a RawValue>,
    #[serde(default)]
    is_hidden: bool,
    #[serde(default)]
    tool_uses: Vec<ToolUse<'a>>,
    #[serde(default)]
    tool_results: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct TaggedContent<'a> {
    #[serde(borrow)]
    content: Vec<&'a RawValue>,
    #[serde(default)]
    tool_results: BTreeMap<String, &'a RawValue>,
}

#[derive(Deserialize)]
struct MessageSegment<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct ToolUse<'a> {
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    id: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
}

impl ToolUse<'_> {
    /// Newer releases wrap the arguments in `{"type": "json", "value": …}`.
    fn get_arguments(&self) -> Option<&str> {
        let input = self.input?.get();
        let wrapper = JsonPrefix::new(input.as_bytes());
        if wrapper.get_string("type").is_some_and(|kind| &*kind == "json")
            && let Some(value) = wrapper.get("value")
        {
            return str::from_utf8(value.get_complete_bytes()?).ok();
        }
        Some(input)
    }

    fn to_event(&self, tool_detail: ToolDetail) -> Event {
        let arguments = if tool_detail != ToolDetail::None { self.get_arguments() } else { None };
        let event = tool_detail.decode_call(&self.name, arguments).with_raw_call_id(self.id);
        event.update_call(|call| activity::set_edited_files(call, arguments))
    }
}

/// The fields of an image, of a mention, and of a mention's target.
#[derive(Default, Deserialize)]
struct AttachmentFields<'a> {
    source: Option<String>,
    #[serde(borrow)]
    uri: Option<&'a RawValue>,
    name: Option<String>,
    abs_path: Option<String>,
    url: Option<String>,
}

pub fn parse_message(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    let mut events = decode_message(json, tool_detail)?;
    classify_unknown(&mut events, json);
    Ok(events)
}

/// The name and the content of a Rust enum's variant, which is a bare string or an object with one key.
fn parse_enum_variant(json: &[u8]) -> serde_json::Result<(String, Option<&RawValue>)> {
    if json.starts_with(b"\"") {
        return Ok((json::parse_record(json)?, None));
    }
    Ok(json::parse_record::<BTreeMap<_, _>>(json)?.pop_first().unwrap_or_default())
}

fn decode_message(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    // A unit variant is a string.
    if !json.starts_with(b"\"") {
        match json::parse_record(json)? {
            ThreadMessage { user: Some(body), .. } => return decode_tagged_message(Role::User, &body, tool_detail),
            ThreadMessage { agent: Some(body), .. } => {
                return decode_tagged_message(Role::Assistant, &body, tool_detail);
            }
            ThreadMessage { compaction: Some(compaction), .. } => return Ok(vec![decode_compaction(compaction)?]),
            message @ ThreadMessage { role: Some(_), .. } => return decode_legacy_message(message, tool_detail),
            _ => {}
        }
    }
    let (kind, _) = parse_enum_variant(json)?;
    Ok(vec![Event::classify_record_type(&kind, "Resume")])
}

fn decode_compaction(compaction: &RawValue) -> serde_json::Result<Event> {
    let (kind, summary) = parse_enum_variant(compaction.get().as_bytes())?;
    Ok(match kind.as_str() {
        "Summary" => Event::Message(Message::new(Role::Summary, json::decode_or_default::<String>(summary)?, None)),
        "ProviderNative" => Event::Filtered(EventKind::Compaction),
        kind => Event::from_unknown_type(kind),
    })
}

fn decode_tagged_message(role: Role, body: &TaggedContent, tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    let mut message = Message::new(role, "", None);
    let mut events = Vec::new();
    for part in &body.content {
        let (kind, content) = parse_enum_variant(part.get().as_bytes())?;
        match kind.as_str() {
            // The text parts of a prompt are one text, split at every mention.
            "Text" if role == Role::User => message.text.push_str(&json::decode_or_default::<BorrowedStr>(content)?),
            "Text" => message.append_paragraph(json::decode_or_default::<String>(content)?),
            "Mention" => {
                if let Some(name) = get_mention_name(json::decode_or_default(content)?)? {
                    message.text.push('@');
                    message.text.push_str(&name);
                }
                events.push(Event::CONTEXT);
            }
            "Image" => {
                let data = text::non_blank(json::decode_or_default::<AttachmentFields>(content)?.source);
                events.extend(Event::attach_image(
                    &mut message,
                    data.map(|data| Image { mime: "image/png".into(), data }),
                ));
            }
            "Thinking" | "RedactedThinking" => events.push(Event::THINKING),
            "ToolUse" => {
                let call: ToolUse = json::decode_or_default(content)?;
                if &*call.name == QUESTION_TOOL {
                    events.extend(parse_question_and_answer(&call, body)?);
                }
                events.push(call.to_event(tool_detail));
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    for (call_id, result) in &body.tool_results {
        events.push(Event::TOOL_RESULT);
        events.extend(activity::decode_result(Some(call_id), result, tool_detail));
    }
    Ok(Event::prepend_message(message, events))
}

fn parse_question_and_answer(call: &ToolUse, body: &TaggedContent) -> serde_json::Result<Vec<Event>> {
    let arguments: Value = json::parse_record(call.get_arguments().unwrap_or("null").as_bytes())?;
    let mut events = Vec::from_iter(render_questions(&parse_questions(&arguments), None));
    let id: String = json::decode_or_default(call.id)?;
    let result: Value = json::decode_or_default(body.tool_results.get(&id).copied())?;
    if let Some(answer) = result["output"]["selected"].as_str() {
        events.extend(Event::from_non_blank(Message::new(Role::User, answer, None)));
    }
    Ok(events)
}

fn get_mention_name(mention: AttachmentFields) -> serde_json::Result<Option<String>> {
    let Some(uri) = mention.uri else { return Ok(None) };
    let AttachmentFields { name, abs_path, url, .. } =
        json::decode_or_default(parse_enum_variant(uri.get().as_bytes())?.1)?;
    let file_name = abs_path.and_then(|path| Some(path.rsplit(['/', '\\']).find(|part| !part.is_empty())?.to_owned()));
    Ok(text::non_blank(name).or(file_name).or(url))
}

fn decode_legacy_message(stored_message: ThreadMessage, tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    if stored_message.is_hidden {
        return Ok(vec![Event::CONTEXT]);
    }
    let role = match &*stored_message.role.unwrap_or_default() {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "system" => return Ok(vec![Event::SYSTEM_TEXT]),
        role => return Ok(vec![Event::from_unknown_type(role)]),
    };
    let mut message = Message::new(role, stored_message.text.unwrap_or_default(), None);
    let mut events = Vec::new();
    for segment in stored_message.segments {
        match &*segment.kind {
            "text" => message.append_paragraph(json::decode_or_default::<String>(segment.text)?),
            _ => events.push(Event::THINKING),
        }
    }
    if stored_message.context.is_some_and(|context| context.get() != "\"\"") {
        events.push(Event::CONTEXT);
    }
    events.extend(stored_message.tool_uses.iter().map(|call| call.to_event(tool_detail)));
    for result in stored_message.tool_results {
        events.push(Event::TOOL_RESULT);
        events.extend(activity::decode_result(None, result, tool_detail));
    }
    Ok(Event::prepend_message(message, events))
}
