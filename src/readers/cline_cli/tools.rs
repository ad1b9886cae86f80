//! The dialogue inside tool calls and results: questions, answers, final replies and feedback on a denied call.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use super::record::{ContentBlock, StoredMessage, get_blocks};
use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::questions::{parse_questions, render_questions};
use crate::support::json::{self, Content};

const QUESTION_TOOLS: [&str; 2] = ["ask_question", "ask_followup_question"];
/// Each tool whose argument is a reply, and that argument. In an unattended run it can be the only reply.
const REPLY_TOOLS: [(&str, &str); 3] =
    [("submit_and_exit", "summary"), ("attempt_completion", "result"), ("plan_mode_respond", "response")];
const DISMISSAL_TEXT: &str = "[User dismissed the question]";
pub const DENIAL_PREFIXES: [&str; 2] = [
    "This tool call was rejected by the user and not executed.",
    "The user denied this edit. The file was NOT modified and still contains its original content.",
];
const FEEDBACK_PREFIX: &str = " The user provided the following feedback:\n<feedback>\n";

/// The IDs of the question calls, for results that do not name their tool.
pub fn find_question_ids(messages: &[&RawValue]) -> HashSet<String> {
    let marker = memchr::memmem::Finder::new(r#"_question""#);
    let mut ids = HashSet::new();
    for stored in messages.iter().filter(|stored| marker.find(stored.get().as_bytes()).is_some()) {
        let Ok(stored) = json::decode_raw::<StoredMessage>(stored) else { continue };
        let calls = get_blocks(stored.content).into_iter().filter(|block| QUESTION_TOOLS.contains(&&*block.name));
        ids.extend(calls.filter_map(|call| call.id).map(String::from));
    }
    ids
}

/// The reply in `call`, if its tool is one of [`REPLY_TOOLS`].
pub fn parse_reply(call: &ContentBlock) -> serde_json::Result<Option<String>> {
    let Some((_, key)) = REPLY_TOOLS.iter().find(|(name, _)| *name == &*call.name) else { return Ok(None) };
    let input: Value = json::decode_or_default(call.input)?;
    Ok(Some(input[key].as_str().unwrap_or_default().into()))
}

pub fn parse_question(call: &ContentBlock, time: Option<Timestamp>) -> serde_json::Result<Option<Event>> {
    if !QUESTION_TOOLS.contains(&&*call.name) {
        return Ok(None);
    }
    Ok(render_questions(&parse_questions(&json::decode_or_default(call.input)?), time))
}

/// The user's answer or feedback in `result`.
pub fn parse_result(
    result: &ContentBlock,
    question_ids: &HashSet<String>,
    time: Option<Timestamp>,
) -> serde_json::Result<Vec<Event>> {
    let mut message = Message::new(Role::User, "", time);
    let mut events = Vec::new();
    if result.is_error == Some(true) {
        message.append_paragraph(result.content.and_then(parse_feedback).unwrap_or_default());
    } else if QUESTION_TOOLS.contains(&&*result.name)
        || result.tool_use_id.as_deref().is_some_and(|id| question_ids.contains(id))
    {
        for block in get_blocks(json::decode_or_default::<Content<ContentBlock>>(result.content)?) {
            if &*block.kind == "image" {
                events.extend(Event::attach_image(&mut message, block.into_image()));
            } else if block.text != DISMISSAL_TEXT {
                message.append_paragraph(block.text);
            }
        }
    }
    Ok(Event::prepend_message(message, events))
}

/// `content` is `{"error": "DENIAL FEEDBACK -- ADVICE"}`, normally as JSON text.
fn parse_feedback(content: &RawValue) -> Option<String> {
    if !content.get().contains("following feedback") {
        return None;
    }
    let content: Value = json::parse_document(content.get().as_bytes()).ok()?;
    let content = content.as_str().and_then(|text| json::parse_document(text.as_bytes()).ok()).unwrap_or(content);
    let error = content.get("error").unwrap_or(&content).as_str()?;
    let rest = DENIAL_PREFIXES.iter().find_map(|denial| error.strip_prefix(denial))?.strip_prefix(FEEDBACK_PREFIX)?;
    Some(rest.rsplit_once("\n</feedback>")?.0.into())
}
