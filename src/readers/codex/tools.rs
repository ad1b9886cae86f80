//! Dialogue outside Codex's message events: questions and answers, goals, review findings and voice transcripts.

use jiff::Timestamp;
use serde_json::Value;

use crate::dialogue::{Message, Role};
use crate::readers::questions::{self, Answer, Question};
use crate::support::json;

pub const QUESTION_TOOL: &str = "request_user_input";
pub const GOAL_TOOL: &str = "create_goal";
/// The option that the client adds for a free-text answer, and the prefix of that text.
const OTHER_OPTION: &str = "None of the above";
const NOTE_PREFIX: &str = "user_note: ";

pub enum Interaction {
    Questions {
        call_id: String,
        questions: Vec<Question>,
    },
    /// The output of a call, by question ID. It is the user's only if the call is that of the question tool.
    Output {
        call_id: String,
        answers: serde_json::Map<String, Value>,
    },
    /// A second copy of the answers, and the only one if the question was asked from a script.
    VerifiedAnswers {
        call_id: String,
        answers: Vec<Answer>,
    },
    Goal(String),
    /// A goal that the model set, which the user did not type.
    ModelGoal(String),
    /// Findings, which newer releases repeat in a reply.
    Review(String),
    Speech(Role, String),
}

/// The interaction in a record that was selected by its types or its tool name.
pub fn parse_interaction(line: &[u8]) -> serde_json::Result<Option<Interaction>> {
    let record: Value = json::parse_record(line)?;
    let payload = record.get("payload").unwrap_or(&record);
    let call_id = get_string(&payload["call_id"]);
    Ok(match payload["type"].as_str().unwrap_or_default() {
        "function_call" if payload["name"] == GOAL_TOOL => {
            Some(Interaction::ModelGoal(get_string(&decode_nested(&payload["arguments"])["objective"])))
        }
        "function_call" => {
            Some(Interaction::Questions { call_id, questions: questions::parse_questions(&payload["arguments"]) })
        }
        "function_call_output" => {
            let output = &payload["output"];
            let answers = decode_nested(output.pointer("/0/text").unwrap_or(output));
            answers["answers"].as_object().map(|answers| Interaction::Output { call_id, answers: answers.clone() })
        }
        "verified_answer" => {
            let mut answers = Vec::new();
            for pair in payload["questions"].as_array().into_iter().flatten() {
                let lines = get_string(&pair["answer"]).lines().map(str::to_owned).collect();
                answers.push(Answer { question: get_string(&pair["question"]), values: strip_labels(lines) });
            }
            Some(Interaction::VerifiedAnswers { call_id, answers })
        }
        "thread_goal_updated" => payload["goal"]["objective"].as_str().map(|text| Interaction::Goal(text.into())),
        "exited_review_mode" => Some(Interaction::Review(render_review(&payload["review_output"]))),
        "item_completed" => Some(Interaction::Review(render_review(&payload["item"]["review_output"]))),
        "frame" => parse_speech(&payload["channels"]["voice_transcript"]),
        "transcript_segment" => parse_speech(payload),
        _ => None,
    })
}

fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn decode_nested(value: &Value) -> Value {
    value.as_str().and_then(|encoded| serde_json::from_str(encoded).ok()).unwrap_or_else(|| value.clone())
}

fn parse_speech(transcript: &Value) -> Option<Interaction> {
    let role = if transcript["role"] == "user" { Role::User } else { Role::Assistant };
    Some(Interaction::Speech(role, transcript["text"].as_str()?.to_owned()))
}

fn render_review(output: &Value) -> String {
    let mut review = Message::new(Role::Assistant, get_string(&output["overall_explanation"]), None);
    for finding in output["findings"].as_array().into_iter().flatten() {
        let location = &finding["code_location"];
        let mut item = format!("- {}", get_string(&finding["title"]));
        if let Some(path) = location["absolute_file_path"].as_str() {
            item += &match location["line_range"]["start"].as_u64() {
                Some(line) => format!(" ({path}:{line})"),
                None => format!(" ({path})"),
            };
        }
        review.append_paragraph(format!("{item}\n  {}", get_string(&finding["body"])).trim_end());
    }
    review.text
}

fn strip_labels(mut values: Vec<String>) -> Vec<String> {
    if values.iter().any(|value| value.starts_with(NOTE_PREFIX)) {
        values.retain(|value| value != OTHER_OPTION);
    }
    values.iter().map(|value| value.trim_prefix(NOTE_PREFIX).to_owned()).collect()
}

/// The answers in the order of `questions`, then those whose ID names no question.
pub fn match_answers(questions: &[Question], mut stored: serde_json::Map<String, Value>) -> Vec<Answer> {
    let mut answers = Vec::new();
    for question in questions {
        let values = question.id.as_ref().and_then(|id| stored.shift_remove(id)).unwrap_or_default();
        let values = strip_labels(questions::parse_answer_values(&values));
        answers.push(Answer { question: question.text.clone(), values });
    }
    for values in stored.values() {
        answers.push(Answer { question: String::new(), values: strip_labels(questions::parse_answer_values(values)) });
    }
    answers
}

pub fn render_goal(objective: &str, time: Option<Timestamp>) -> Message {
    Message::new(Role::User, format!("/goal {objective}"), time)
}
