//! The question tools of the extensions that ship with Pi as examples. Pi has no built-in one.

use jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::readers::Event;
use crate::readers::questions::{match_answers, parse_questions, render_answers, render_questions};
use crate::support::json;

pub const QUESTION_TOOLS: [&str; 2] = ["question", "questionnaire"];

/// The assistant message for a call of `tool_name`, if that is a question tool.
pub fn parse_call(
    tool_name: &str,
    arguments: Option<&RawValue>,
    time: Option<Timestamp>,
) -> serde_json::Result<Option<Event>> {
    if !QUESTION_TOOLS.contains(&tool_name) {
        return Ok(None);
    }
    Ok(render_questions(&parse_questions(&json::decode_or_default(arguments)?), time))
}

/// The user message for the `details` of a result of `tool_name`, if that is a question tool.
pub fn parse_answers(
    tool_name: &str,
    details: Option<&RawValue>,
    time: Option<Timestamp>,
) -> serde_json::Result<Option<Event>> {
    if !QUESTION_TOOLS.contains(&tool_name) {
        return Ok(None);
    }
    let details: Value = json::decode_or_default(details)?;
    if details["cancelled"] == true {
        return Ok(None);
    }
    let mut answers_by_id = Map::new();
    if let Some(answer) = details.get("answer") {
        answers_by_id.insert("0".into(), answer.clone());
    }
    for answer in details["answers"].as_array().into_iter().flatten() {
        answers_by_id.insert(answer["id"].as_str().unwrap_or_default().into(), answer["label"].clone());
    }
    Ok(render_answers(&match_answers(&parse_questions(&details), &answers_by_id), time))
}
