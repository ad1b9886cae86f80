//! The question and plan tools, and the errors, that Cursor's editor and its CLI share.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::activity::StopReason;
use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::questions::{Answer, parse_answer_values, parse_questions, render_answers, render_questions};
use crate::support::json;

pub const RESPONSES_HEADING: &str = "User questions responses:";

#[derive(Clone, Copy, PartialEq)]
pub enum DialogueTool {
    AskQuestion,
    CreatePlan,
}

impl DialogueTool {
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "ask_question" | "AskQuestion" => Some(Self::AskQuestion),
            "create_plan" | "CreatePlan" => Some(Self::CreatePlan),
            _ => None,
        }
    }

    pub fn render_call(self, arguments: &Value, time: Option<Timestamp>) -> Option<Event> {
        match self {
            Self::AskQuestion => render_questions(&parse_questions(arguments), time),
            Self::CreatePlan => Event::from_non_blank(Message::new(Role::Assistant, arguments["plan"].as_str()?, time)),
        }
    }
}

/// Why the request with the error `message` failed.
pub fn classify_error(message: &str) -> StopReason {
    if message.contains("out of usage") { StopReason::UsageLimit } else { StopReason::from_error_message(message) }
}

/// Arguments and results are stored as objects or as JSON text.
pub fn decode_nested(stored: Value) -> Value {
    stored.as_str().and_then(|text| json::parse_document(text.as_bytes()).ok()).unwrap_or(stored)
}

fn get_items(array: &Value) -> &[Value] {
    array.as_array().map_or_default(Vec::as_slice)
}

/// The user message for the `result` of a question tool call. The result refers to questions and options by ID.
pub fn render_result(arguments: &Value, result: &Value, time: Option<Timestamp>) -> Option<Event> {
    let mut prompts = HashMap::new();
    let mut labels = HashMap::new();
    for question in get_items(&arguments["questions"]) {
        prompts.insert(question["id"].as_str(), question["prompt"].as_str().unwrap_or_default());
        for option in get_items(&question["options"]) {
            labels.insert((question["id"].as_str(), option["id"].as_str()), option["label"].as_str());
        }
    }
    let parsed_text = result.as_str().and_then(|text| parse_responses(text, arguments));
    let result = parsed_text.as_ref().or(result.get("success")).unwrap_or(result);
    let mut answers = Vec::new();
    for answer in get_items(&result["answers"]) {
        let question_id = answer["questionId"].as_str();
        let mut values = Vec::new();
        for option_id in get_items(&answer["selectedOptionIds"]).iter().map(Value::as_str) {
            values.extend(labels.remove(&(question_id, option_id)).flatten().or(option_id).map(str::to_owned));
        }
        values.extend(parse_answer_values(&answer["freeformText"]));
        answers.push(Answer { question: prompts.remove(&question_id).unwrap_or_default().into(), values });
    }
    render_answers(&answers, time)
}

/// Parses the result as the model receives it: entries such as `Question ID: Selected option(s) A, B, freeform: TEXT`.
fn parse_responses(text: &str, arguments: &Value) -> Option<Value> {
    let ids: HashSet<&str> =
        get_items(&arguments["questions"]).iter().filter_map(|question| question["id"].as_str()).collect();
    let mut entries: Vec<(&str, String)> = Vec::new();
    for line in text.strip_prefix(RESPONSES_HEADING)?.lines() {
        let start = line.strip_prefix("Question ").and_then(|rest| rest.split_once(": "));
        if let Some((id, value)) = start.filter(|(id, _)| ids.contains(id)) {
            entries.push((id, value.into()));
        } else if let Some((_, value)) = entries.last_mut() {
            value.extend(["\n", line]);
        }
    }
    let mut answers = Vec::new();
    for (id, value) in &entries {
        let (selected, free_text) = match value.strip_prefix("Selected option(s) ") {
            Some(rest) => rest.split_once(", freeform: ").unwrap_or((rest, "")),
            None if value == "No answer provided" => ("", ""),
            None => ("", value.as_str()),
        };
        let option_ids = Vec::from_iter(selected.split(", "));
        answers.push(json!({"questionId": id, "selectedOptionIds": option_ids, "freeformText": free_text}));
    }
    Some(json!({"answers": answers}))
}
