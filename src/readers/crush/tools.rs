//! Crush's `question` tool.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::readers::Event;
use crate::readers::questions::{Answer, parse_questions, render_answers, render_questions};
use crate::support::json;

pub const QUESTION_TOOL: &str = "question";
/// The key of a note on the question itself. Any other key is the ID of a choice.
const QUESTION_NOTE_KEY: &str = "_question";
const ANSWER_LABELS: [&str; 3] = ["User answered: ", "User selected: ", "User provided: "];

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResultPart {
    data: ToolResult,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolResult {
    name: String,
    content: String,
    /// A [`ResultMetadata`] as JSON text.
    metadata: String,
    is_error: bool,
}

#[derive(Deserialize)]
struct ResultMetadata {
    questions: Vec<StoredQuestion>,
    answers: Vec<StoredAnswer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredQuestion {
    question: String,
    choices: Vec<StoredChoice>,
}

#[derive(Deserialize)]
struct StoredChoice {
    id: String,
    label: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredAnswer {
    selected_ids: Vec<String>,
    fill_in_text: String,
    yes: Option<bool>,
    notes: BTreeMap<String, String>,
}

/// `input` is the call's arguments as JSON text.
pub fn parse_call(input: &str, time: Option<Timestamp>) -> Option<Event> {
    let arguments: Value = json::parse_document(input.as_bytes()).ok()?;
    let mut questions = parse_questions(&arguments);
    if let Some(items) = arguments["questions"].as_array().filter(|items| items.len() == questions.len()) {
        for (question, item) in questions.iter_mut().zip(items) {
            if let Some(description) = item["description"].as_str().filter(|text| !text.trim().is_empty()) {
                question.text = format!("{}\n{}", question.text, description.trim());
            }
        }
    }
    render_questions(&questions, time)
}

/// The user's answers in the `parts` of a row with the role `tool`.
pub fn parse_results(parts: &[u8], time: Option<Timestamp>) -> serde_json::Result<Vec<Event>> {
    let mut events = Vec::new();
    // Other tool output is not parsed.
    if memchr::memmem::find(parts, br#""question""#).is_none() {
        return Ok(events);
    }
    for ResultPart { data: result } in json::parse_record::<Vec<ResultPart>>(parts)? {
        if result.name != QUESTION_TOOL || result.is_error {
            continue;
        }
        let answers = match json::parse_document::<ResultMetadata>(result.metadata.as_bytes()) {
            Ok(metadata) => metadata.questions.into_iter().zip(metadata.answers).map(convert_answer).collect(),
            Err(_) => parse_content(&result.content),
        };
        events.extend(render_answers(&answers, time));
    }
    Ok(events)
}

fn convert_answer((question, answer): (StoredQuestion, StoredAnswer)) -> Answer {
    let labels: HashMap<String, String> =
        question.choices.into_iter().map(|choice| (choice.id, choice.label)).collect();
    let mut values = Vec::from_iter(answer.yes.map(|is_yes| if is_yes { "Yes" } else { "No" }.to_owned()));
    values.extend(answer.selected_ids.iter().map(|id| labels.get(id).unwrap_or(id).clone()));
    values.push(answer.fill_in_text);
    for (key, note) in answer.notes {
        let label = labels.get(&key).unwrap_or(&key);
        values.push(if key == QUESTION_NOTE_KEY { note } else { format!("{label}: {note}") });
    }
    Answer { question: question.question, values }
}

/// Parses the text for the model, `Q1: QUESTION\nUser provided: TEXT`, of a result without metadata.
fn parse_content(content: &str) -> Vec<Answer> {
    let mut answers: Vec<Answer> = Vec::new();
    for line in content.lines() {
        if let Some(question) = line.strip_prefix(&format!("Q{}: ", answers.len() + 1)) {
            answers.push(Answer { question: question.into(), values: Vec::new() });
            continue;
        }
        if answers.is_empty() {
            answers.push(Answer::default());
        }
        if let Some(answer) = answers.last_mut()
            && !matches!(line, "User skipped this question" | "Notes:")
        {
            answer.values.push(ANSWER_LABELS.iter().find_map(|label| line.strip_prefix(label)).unwrap_or(line).into());
        }
    }
    answers
}
