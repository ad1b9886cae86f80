//! The dialogue inside the tool calls of OpenCode and Kilo: questions, answers, and feedback on a rejected call.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::questions::{
    Answer, Question, parse_answer_values, parse_questions, render_answers, render_questions,
};
use crate::support::json;

const FEEDBACK_PREFIX: &str =
    "The user rejected permission to use this specific tool call with the following feedback: ";

/// A tool call. Its input and output stay undecoded unless they contain dialogue.
pub struct ToolCall<'a> {
    pub name: &'a str,
    pub input: Option<&'a RawValue>,
    pub output: Option<&'a RawValue>,
    pub metadata: Option<&'a RawValue>,
    /// The error message, if the call failed.
    pub error: Option<&'a str>,
}

/// Returns the dialogue of a call as events without a time.
pub type DialogueExtractor = fn(&ToolCall) -> serde_json::Result<Vec<Event>>;

impl ToolCall<'_> {
    pub fn decode_input(&self) -> serde_json::Result<Value> {
        json::decode_or_default(self.input)
    }

    /// Whether the client refused the arguments, so that the call was never displayed.
    pub fn has_invalid_input(&self) -> bool {
        let first_line = self.error.and_then(|error| error.lines().next()).unwrap_or_default().to_ascii_lowercase();
        first_line.contains("invalid") || first_line.contains("validation")
    }
}

/// The event for a message with `role` and `text`, or none if `text` is blank.
pub fn create_message_events(role: Role, text: &str) -> Vec<Event> {
    Vec::from_iter(Event::from_non_blank(Message::new(role, text, None)))
}

/// The question message, then the answer message. `values` has the answers in the order of `questions`.
pub fn render_exchange(questions: &[Question], values: Vec<Vec<String>>) -> Vec<Event> {
    let mut answers: Vec<Answer> =
        questions.iter().map(|question| Answer { question: question.text.clone(), values: Vec::new() }).collect();
    answers.resize_with(answers.len().max(values.len()), Answer::default);
    for (answer, values) in answers.iter_mut().zip(values) {
        answer.values = values;
    }
    render_questions(questions, None).into_iter().chain(render_answers(&answers, None)).collect()
}

pub fn extract_dialogue(call: &ToolCall) -> serde_json::Result<Vec<Event>> {
    // Older releases store the error with its class name.
    let error = call.error.map(|error| error.trim_prefix("Error: "));
    if let Some(feedback) = error.and_then(|error| error.strip_prefix(FEEDBACK_PREFIX)) {
        return Ok(create_message_events(Role::User, feedback));
    }
    if call.has_invalid_input() {
        return Ok(Vec::new());
    }
    match call.name {
        "question" => {
            let metadata: Value = json::decode_or_default(call.metadata)?;
            let values = metadata["answers"].as_array().into_iter().flatten().map(parse_answer_values).collect();
            Ok(render_exchange(&parse_questions(&call.decode_input()?), values))
        }
        "suggest" => extract_suggestion(call),
        "notify_user" => {
            Ok(create_message_events(Role::Assistant, call.decode_input()?["message"].as_str().unwrap_or_default()))
        }
        _ => Ok(Vec::new()),
    }
}

/// Kilo's suggestion is a question whose options are actions.
fn extract_suggestion(call: &ToolCall) -> serde_json::Result<Vec<Event>> {
    let input = call.decode_input()?;
    let metadata: Value = json::decode_or_default(call.metadata)?;
    let questions = parse_questions(&serde_json::json!({"question": input["suggest"], "options": input["actions"]}));
    Ok(render_exchange(&questions, vec![parse_answer_values(&metadata["accepted"]["label"])]))
}
