//! The dialogue inside ZCode's tool calls: questions, answers, plans, and feedback on a rejected call.

use serde_json::Value;

use crate::dialogue::Role;
use crate::readers::Event;
use crate::readers::dialects::opencode::tools::{ToolCall, create_message_events, render_exchange};
use crate::readers::questions::{Question, parse_questions};
use crate::support::json;

pub const REJECTION_PREFIX: &str = "The user doesn't want to proceed with this tool use.";
const FEEDBACK_MARKER: &str = " To tell you how to proceed, the user said:";
const NO_ANSWER_PREFIX: &str = "The user did not provide answers";
/// The starts of the sentences that follow a complete and a partial list of answers.
const ANSWER_SUFFIXES: [&str; 2] = [". You can now continue with the user's", ". Continue with the provided answers"];
const PREVIEW_MARKER: &str = "\" selected preview:\n";
const NOTES_MARKER: &str = " user notes: ";

pub fn extract_dialogue(call: &ToolCall) -> serde_json::Result<Vec<Event>> {
    let mut events = match call.name {
        "AskUserQuestion" if !call.has_invalid_input() => extract_question(call)?,
        // The client stores the feedback on a plan as a separate prompt.
        "ExitPlanMode" => {
            create_message_events(Role::Assistant, call.decode_input()?["plan"].as_str().unwrap_or_default())
        }
        _ => Vec::new(),
    };
    if let Some(error) = call.error.filter(|error| error.starts_with(REJECTION_PREFIX)) {
        // Where `modelContent` exists, `error` may be a truncated single-line summary of it.
        let metadata: Value = json::decode_or_default(call.metadata)?;
        let mut texts = metadata["modelContent"].as_str().into_iter().chain([error]);
        if let Some((_, feedback)) = texts.find_map(|text| text.split_once(FEEDBACK_MARKER)) {
            events.extend(create_message_events(Role::User, feedback.trim_start()));
        }
    }
    Ok(events)
}

fn extract_question(call: &ToolCall) -> serde_json::Result<Vec<Event>> {
    let input = call.decode_input()?;
    let questions = parse_questions(&input);
    let output: String = json::decode_or_default(call.output)?;
    let values = parse_answers(&output, &questions);
    let is_unparsed = values.iter().all(Vec::is_empty) && !output.is_empty() && !output.starts_with(NO_ANSWER_PREFIX);
    let mut events = render_exchange(&questions, values);
    if is_unparsed {
        events.push(Event::from_unknown_type("answer"));
    }
    Ok(events)
}

/// The values for each of `questions`. They are stored only in `output`, as `"question"="answer"` without escaping.
fn parse_answers(output: &str, questions: &[Question]) -> Vec<Vec<String>> {
    let mut values = vec![Vec::new(); questions.len()];
    let mut end = ANSWER_SUFFIXES.iter().filter_map(|suffix| output.rfind(suffix)).max().unwrap_or(output.len());
    let mut keys = Vec::new();
    for (index, question) in questions.iter().enumerate() {
        if let Some(range) = find_question_key(&output[..end], &question.text) {
            keys.push((range, index));
        }
    }
    keys.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    for (range, index) in keys {
        let Some(entry) = output.get(range.end..end) else { continue };
        values[index] = parse_answer_entry(entry);
        end = output[..range.start].strip_suffix(", ").map_or(range.start, str::len);
    }
    values
}

/// The range of `"question"="` in `output`. `question` is trimmed, and the key need not be.
fn find_question_key(output: &str, question: &str) -> Option<std::ops::Range<usize>> {
    output.match_indices(question).find_map(|(start, _)| {
        let before = output[..start].trim_end().strip_suffix('"')?;
        let after = output[start + question.len()..].trim_start().strip_prefix("\"=\"")?;
        Some(before.len()..output.len() - after.len())
    })
}

/// The answer and the notes in `answer"[ selected preview:\n…][ user notes: …]`.
fn parse_answer_entry(entry: &str) -> Vec<String> {
    let (answer, notes) = match entry.split_once(PREVIEW_MARKER) {
        Some((answer, preview)) => (answer, preview.split_once(NOTES_MARKER).unwrap_or_default().1),
        None => {
            entry.split_once(&format!("\"{NOTES_MARKER}")).unwrap_or((entry.strip_suffix('"').unwrap_or(entry), ""))
        }
    };
    vec![answer.to_owned(), notes.to_owned()]
}
