//! The log of a release before 3: chat messages in OpenAI's format, without times.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::entry::ImageAttachment;
use super::metadata::Metadata;
use super::{activity, markup, tools};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::readers::{DialogueBuilder, Event, ToolDetail, classify_unknown};
use crate::support::{files, json};

pub const LOG_FILE: &str = "messages.jsonl";

#[derive(Deserialize)]
struct StoredMessage {
    role: String,
    content: Option<String>,
    /// What the user typed, if `content` has more.
    input_text: Option<String>,
    #[serde(default)]
    injected: bool,
    images: Option<Vec<ImageAttachment>>,
    reasoning_content: Option<serde::de::IgnoredAny>,
    tool_calls: Option<Vec<StoredCall>>,
    name: Option<String>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct StoredCall {
    id: Option<String>,
    function: CalledFunction,
}

#[derive(Deserialize)]
struct CalledFunction {
    name: Option<String>,
    arguments: Option<String>,
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    builder.read_jsonl(
        path,
        |line| parse_message(line, tool_detail, |recorded_path| read_image(path, recorded_path)),
        |builder, events, _| builder.push_events(events),
    )?;
    if path.ends_with(LOG_FILE) {
        // Normalization gives each other message the time of its neighbour.
        let metadata = Metadata::read(files::get_parent(path))?;
        let mut messages = builder.timeline.messages_mut();
        for (message, time) in [(messages.next(), metadata.start_time), (messages.next_back(), metadata.end_time)] {
            if let Some(message) = message {
                message.time = time.0;
            }
        }
    }
    Ok(())
}

/// The text of `line`, if it is a prompt.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(parse_message(line, ToolDetail::None, |_| None)?.into_iter().find_map(Event::into_prompt))
}

/// Whether `line` is the summary with which a compaction starts a new session.
pub fn is_summary(line: &[u8]) -> serde_json::Result<bool> {
    let events = parse_message(line, ToolDetail::None, |_| None)?;
    Ok(events.into_iter().filter_map(Event::into_message).any(|message| message.is_boundary()))
}

/// The client copies an image to the session's directory, which may have been moved since.
fn read_image(log_path: &Path, recorded_path: &str) -> Option<Image> {
    let name = recorded_path.rsplit(['/', '\\']).next()?;
    Image::from_file(&log_path.with_file_name("attachments").join(name))
        .or_else(|| Image::from_recorded_path(recorded_path))
}

fn parse_message(
    line: &[u8],
    tool_detail: ToolDetail,
    read_image: impl Fn(&str) -> Option<Image>,
) -> serde_json::Result<Vec<Event>> {
    let stored: StoredMessage = json::parse_record(line)?;
    let role = match stored.role.as_str() {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => return Ok(decode_result(&stored, tool_detail)),
        "system" => return Ok(vec![Event::SYSTEM_TEXT]),
        role => {
            let mut events = vec![Event::from_unknown_type(role)];
            classify_unknown(&mut events, line);
            return Ok(events);
        }
    };
    let mut message = Message::new(role, stored.input_text.or(stored.content).unwrap_or_default(), None);
    if let Some(event) = markup::decode_client_text(&message).or(stored.injected.then_some(Event::CONTEXT)) {
        let command = tool_detail.decode_item(|| activity::decode_legacy_command(&message.text, tool_detail));
        return Ok([event].into_iter().chain(command).collect());
    }
    let mut events = Vec::from_iter(stored.reasoning_content.map(|_| Event::THINKING));
    for attachment in stored.images.into_iter().flatten() {
        events.extend(Event::attach_image(&mut message, attachment.into_image(&read_image)));
    }
    for StoredCall { id, function } in stored.tool_calls.into_iter().flatten() {
        let tool_name = function.name.unwrap_or_default();
        events.push(tool_detail.decode_call(&tool_name, function.arguments.as_deref()).with_call_id(id.as_deref()));
        if tools::is_question_tool(&tool_name) {
            let arguments: Value = serde_json::from_str(&function.arguments.unwrap_or_default()).unwrap_or_default();
            events.extend(tools::decode_questions(&arguments, None));
        }
    }
    Ok(Event::prepend_message(message, events))
}

fn decode_result(stored: &StoredMessage, tool_detail: ToolDetail) -> Vec<Event> {
    let [tool_name, content] = [&stored.name, &stored.content].map(|text| text.as_deref().unwrap_or_default());
    let mut events = vec![Event::TOOL_RESULT];
    let decode_result = || activity::decode_legacy_result(tool_name, content, tool_detail);
    events.extend(tool_detail.decode_result(stored.tool_call_id.as_deref(), decode_result));
    // An error quotes the model's arguments.
    if tools::is_question_tool(tool_name) && !content.starts_with('<') {
        events.extend(tools::decode_python_answers(content));
    }
    events
}
