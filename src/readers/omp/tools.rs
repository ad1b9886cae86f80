//! The questions and answers of `ask`. The text with which the user denies a call is an ordinary prompt.

use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use super::form;
use super::record::decode_image;
use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::dialects::pi::{self, EntryKind};
use crate::readers::questions::{Answer, parse_answer_values, parse_questions, render_answers, render_questions};
use crate::support::json;

const QUESTION_TOOL: &str = "ask";

/// The argument is an HTML form, and in earlier releases a list of questions.
pub fn decode_question(tool_name: &str, arguments: Option<&RawValue>, time: Option<Timestamp>) -> Option<Event> {
    if tool_name != QUESTION_TOOL {
        return None;
    }
    let arguments = json::decode_value(arguments);
    match arguments["html"].as_str() {
        Some(html) => Event::from_non_blank(Message::new(Role::Assistant, form::render_text(html), time)),
        None => render_questions(&parse_questions(&arguments), time),
    }
}

/// The user message in the `toolResult` entry `line`, if it has one.
pub fn decode_user_input(kind: &EntryKind, line: &[u8]) -> serde_json::Result<Option<Event>> {
    if kind.is_error || !(kind.tool_name == QUESTION_TOOL || pi::tools::QUESTION_TOOLS.contains(&kind.tool_name)) {
        return Ok(None);
    }
    let entry: Value = json::parse_record(line)?;
    let message = &entry["message"];
    if kind.tool_name == QUESTION_TOOL {
        return Ok(decode_answers(&message["details"], kind.time));
    }
    pi::tools::parse_answers(kind.tool_name, Some(&serde_json::value::to_raw_value(&message["details"])?), kind.time)
}

fn decode_answers(details: &Value, time: Option<Timestamp>) -> Option<Event> {
    // After a timeout, the client submits the default values.
    if details["timedOut"] == true {
        return None;
    }
    // Earlier releases have `results`, or the fields of the only result.
    let results = details["answers"].as_array().or(details["results"].as_array());
    let mut answers = Vec::new();
    for result in results.map_or(std::slice::from_ref(details), Vec::as_slice) {
        let values = ["answer", "selectedOptions", "customInput"].map(|key| parse_answer_values(&result[key]));
        answers
            .push(Answer { question: result["question"].as_str().unwrap_or_default().into(), values: values.concat() });
    }
    let rendered_answers = render_answers(&answers, time).and_then(Event::into_message);
    let mut message = rendered_answers.unwrap_or_else(|| Message::new(Role::User, "", time));
    for note in details["notes"].as_array().into_iter().flatten() {
        let [option, text] = ["option", "text"].map(|key| note[key].as_str().unwrap_or_default());
        message.append_paragraph(format!("{option}: {text}"));
        message.images.extend(note["images"].as_array().into_iter().flatten().filter_map(decode_image));
    }
    Event::from_non_blank(message)
}
