//! The text of questions that the assistant asks through a tool, and of the user's answers.
//!
//! Every format renders them the same way: the questions with their options are one assistant message, and the
//! answers are one user message.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Event;
use crate::dialogue::{Message, Role};

const QUESTION_KEYS: [&str; 5] = ["question", "prompt", "text", "title", "header"];
const OPTIONS_KEYS: [&str; 3] = ["options", "choices", "suggestions"];
const LABEL_KEYS: [&str; 5] = ["label", "title", "text", "answer", "value"];

/// One question of a question tool.
#[derive(Debug, Clone, Default)]
pub struct Question {
    /// The key by which some clients store its answer.
    pub id: Option<String>,
    pub text: String,
    /// Each option as `label` or `label: description`.
    pub options: Vec<String>,
}

/// The user's answer to one question.
#[derive(Debug, Clone, Default)]
pub struct Answer {
    /// Empty if the client did not record it.
    pub question: String,
    /// The chosen options and the free text, without the client's labels.
    pub values: Vec<String>,
}

fn find_string<'a>(value: &'a Value, keys: &[&str]) -> Option<&'a str> {
    value.as_str().or_else(|| keys.iter().find_map(|key| value[key].as_str().filter(|text| !text.trim().is_empty())))
}

/// The questions in the arguments of a call: `{"questions": [...]}`, an array, or one question.
///
/// The model writes these arguments, so any field may be missing or of another type.
pub fn parse_questions(arguments: &Value) -> Vec<Question> {
    match arguments.get("questions").unwrap_or(arguments) {
        Value::Array(items) => items.iter().filter_map(parse_question).collect(),
        Value::String(encoded) => match serde_json::from_str::<Value>(encoded) {
            Ok(decoded) if !decoded.is_string() => parse_questions(&decoded),
            _ => Vec::from_iter(parse_question(&Value::from(encoded.as_str()))),
        },
        single_question => Vec::from_iter(parse_question(single_question)),
    }
}

fn parse_question(value: &Value) -> Option<Question> {
    let mut question = Question {
        id: value["id"].as_str().map(str::to_owned),
        text: find_string(value, &QUESTION_KEYS)?.trim().to_owned(),
        options: Vec::new(),
    };
    for option in OPTIONS_KEYS.iter().find_map(|key| value[key].as_array()).into_iter().flatten() {
        let Some(label) = find_string(option, &LABEL_KEYS) else { continue };
        question.options.push(match option["description"].as_str() {
            Some(description) if !description.trim().is_empty() => format!("{label}: {description}"),
            _ => label.to_owned(),
        });
    }
    Some(question)
}

/// The strings of a stored answer, which is a string, an array of them, or `{"answers": [...]}`.
pub fn parse_answer_values(stored_value: &Value) -> Vec<String> {
    match stored_value.get("answers").unwrap_or(stored_value) {
        Value::Array(items) => items.iter().flat_map(parse_answer_values).collect(),
        Value::String(text) => vec![text.clone()],
        Value::Null | Value::Object(_) => Vec::new(),
        scalar => vec![scalar.to_string()],
    }
}

/// One answer for each of `questions`, from an object whose keys are their IDs, texts or indices.
/// An entry whose key matches no question follows them, with that key as its question.
pub fn match_answers(questions: &[Question], stored_answers: &Map<String, Value>) -> Vec<Answer> {
    let mut unmatched_values: foldhash::HashMap<&str, &Value> =
        stored_answers.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let mut answers = Vec::new();
    for (index, question) in questions.iter().enumerate() {
        let keys = [question.id.as_ref().unwrap_or(&question.text), &question.text, &index.to_string()];
        let value = keys.iter().find_map(|key| unmatched_values.remove(key.as_str()));
        let values = value.map(parse_answer_values).unwrap_or_default();
        answers.push(Answer { question: question.text.clone(), values });
    }
    for (key, value) in stored_answers {
        if unmatched_values.contains_key(key.as_str()) {
            answers.push(Answer { question: key.clone(), values: parse_answer_values(value) });
        }
    }
    answers
}

/// The assistant message for `questions`: each as a paragraph, with its options as a list.
pub fn render_questions(questions: &[Question], time: Option<Timestamp>) -> Option<Event> {
    let mut message = Message::new(Role::Assistant, "", time);
    for question in questions {
        let mut paragraph = question.text.clone();
        for option in &question.options {
            paragraph.push_str("\n- ");
            paragraph.push_str(option);
        }
        message.append_paragraph(paragraph);
    }
    Event::from_non_blank(message)
}

/// The user message for `answers`, which has one element for each question, answered or not.
/// With several questions, each answer follows its question as a Markdown quotation.
pub fn render_answers(answers: &[Answer], time: Option<Timestamp>) -> Option<Event> {
    let mut message = Message::new(Role::User, "", time);
    for answer in answers {
        let values: Vec<&str> =
            answer.values.iter().map(|value| value.trim()).filter(|text| !text.is_empty()).collect();
        if values.is_empty() {
            continue;
        }
        if answers.len() > 1 && !answer.question.is_empty() {
            message.append_paragraph(format!("> {}", answer.question.replace('\n', "\n> ")));
        }
        message.append_paragraph(values.join("\n"));
    }
    Event::from_non_blank(message)
}

/// The findings of a review tool, as a Markdown list.
pub fn render_findings(findings: &Value) -> String {
    let mut items = Vec::new();
    for finding in findings.as_array().into_iter().flatten() {
        let mut item = String::from("- ");
        if let Some(file) = finding["file"].as_str() {
            item += &finding["line"].as_u64().map_or(format!("{file}: "), |line| format!("{file}:{line}: "));
        }
        item += finding["summary"].as_str().unwrap_or_default();
        let labels: Vec<&str> = ["severity", "outcome"].iter().filter_map(|key| finding[key].as_str()).collect();
        if !labels.is_empty() {
            item += &format!(" ({})", labels.join(", "));
        }
        for detail in
            ["failure_scenario", "failureScenario", "outcomeNote"].iter().filter_map(|key| finding[key].as_str())
        {
            item += &format!("\n  {detail}");
        }
        items.push(item);
    }
    items.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_text(event: Option<Event>) -> String {
        event.and_then(Event::into_message).map(|message| message.text).unwrap_or_default()
    }

    #[test]
    fn questions_of_each_shape_are_rendered_with_their_options() {
        let question = json!({"question": "Which?", "options": [{"label": "A", "description": "fast"}, "B", 3]});
        for arguments in
            [json!({"questions": [question]}), question.clone(), json!({"questions": json!([question]).to_string()})]
        {
            assert_eq!(get_text(render_questions(&parse_questions(&arguments), None)), "Which?\n- A: fast\n- B");
        }
        assert!(parse_questions(&json!({"questions": 3})).is_empty());
    }

    #[test]
    fn only_several_answers_quote_their_questions() {
        let answers = [("Which?", json!(["A", "and B"])), ("When?", json!(null)), ("Why?", json!("Cost"))].map(
            |(question, stored_value)| Answer { question: question.into(), values: parse_answer_values(&stored_value) },
        );
        assert_eq!(get_text(render_answers(&answers[..1], None)), "A\nand B");
        assert_eq!(get_text(render_answers(&answers, None)), "> Which?\n\nA\nand B\n\n> Why?\n\nCost");
        assert!(render_answers(&answers[1..2], None).is_none());
    }
}
