//! The arguments of Copilot's `ask_user`: one question in early releases, and later a form in JSON Schema.

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::questions::{Question, match_answers, parse_questions, render_answers, render_questions};
use crate::support::text;

fn parse_fields(request: &Value) -> Vec<Question> {
    let mut questions = Vec::new();
    for (name, field) in request["requestedSchema"]["properties"].as_object().into_iter().flatten() {
        let title = text::non_blank(field["title"].as_str()).unwrap_or(name);
        let text = match text::non_blank(field["description"].as_str()) {
            Some(description) => format!("{title}: {description}"),
            None => title.to_owned(),
        };
        let options = parse_options(field).into_iter().map(|(_, label)| label.to_owned()).collect();
        questions.push(Question { id: Some(name.clone()), text, options });
    }
    questions
}

/// The stored value and the label of each option of `field`.
fn parse_options(field: &Value) -> Vec<(&str, &str)> {
    let schema = field.get("items").unwrap_or(field);
    let mut options = Vec::new();
    for (index, value) in schema["enum"].as_array().into_iter().flatten().enumerate() {
        if let Some(value) = value.as_str() {
            options.push((value, schema["enumNames"][index].as_str().unwrap_or(value)));
        }
    }
    for option in schema["oneOf"].as_array().or(schema["anyOf"].as_array()).into_iter().flatten() {
        if let Some(value) = option["const"].as_str() {
            options.push((value, option["title"].as_str().unwrap_or(value)));
        }
    }
    options
}

/// The assistant message for the arguments of a call.
pub fn render_request(request: &Value, time: Option<Timestamp>) -> Option<Event> {
    let Some(introduction) = request["message"].as_str() else {
        return render_questions(&parse_questions(request), time);
    };
    let mut questions = parse_fields(request);
    questions.insert(0, Question { text: introduction.trim().to_owned(), ..Question::default() });
    render_questions(&questions, time)
}

/// The user message for `content`, which has a value for each field of `request` that was filled in.
pub fn render_content(request: &Value, content: &Map<String, Value>, time: Option<Timestamp>) -> Option<Event> {
    let fields = parse_fields(request);
    let mut answers = match_answers(&fields, content);
    for (answer, field) in answers.iter_mut().zip(&fields) {
        let schema = &request["requestedSchema"]["properties"][field.id.as_deref().unwrap_or_default()];
        let labels: foldhash::HashMap<&str, &str> = parse_options(schema).into_iter().collect();
        for value in &mut answer.values {
            if let Some(&label) = labels.get(value.as_str()) {
                *value = label.to_owned();
            }
        }
    }
    render_answers(&answers, time)
}

/// The user message for the text of a result, which is all that earlier releases store.
pub fn render_result(request: &Value, result: &str, time: Option<Timestamp>) -> Option<Event> {
    let answer = result.strip_prefix("User responded: ").or(result.strip_prefix("User selected: "))?;
    if answer.starts_with("The user is not available to respond") {
        return None;
    }
    match split_fields(request, answer) {
        Some(content) => render_content(request, &content, time),
        None => Event::from_non_blank(Message::new(Role::User, answer, time)),
    }
}

/// Parses `NAME=VALUE, NAME=VALUE`, in which a value can contain commas. `None` if `answer` has another form.
fn split_fields(request: &Value, answer: &str) -> Option<Map<String, Value>> {
    let fields = request["requestedSchema"]["properties"].as_object()?;
    let mut content = Map::new();
    let mut last_name = "";
    for segment in answer.split(", ") {
        match segment.split_once('=') {
            Some((name, value)) if fields.contains_key(name) && !content.contains_key(name) => {
                content.insert(name.into(), value.into());
                last_name = name;
            }
            _ => {
                let Value::String(value) = content.get_mut(last_name)? else { return None };
                value.push_str(", ");
                value.push_str(segment);
            }
        }
    }
    Some(content)
}
