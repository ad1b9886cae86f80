//! The questions, plans, answers and comments inside Droid's tool calls and results.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::anthropic::Block;
use crate::readers::questions::{Answer, Question, render_answers, render_questions};
use crate::support::{json, text};

const QUESTION_TOOL: &str = "AskUser";
const SPEC_TOOL: &str = "ExitSpecMode";
const MISSION_TOOL: &str = "ProposeMission";
const QUESTION_LABEL: &str = "[question]";
const MISSION_COMMENT_PREFIX: &str =
    "Mission was approved but the user has left a required comment to address. User comment: ";

/// A result without one of these in its first [`RESULT_PREFIX_LENGTH`] characters is not decoded.
const RESULT_MARKERS: [&str; 3] = [QUESTION_LABEL, "approved", "accepted"];
const RESULT_PREFIX_LENGTH: usize = 64;

/// The dialogue in one tool call or tool result.
pub struct ToolDialogue {
    pub call_id: String,
    /// A result is dialogue only if `call_id` belongs to an earlier call of a dialogue tool.
    pub is_result: bool,
    pub event: Event,
}

pub fn parse_tool_dialogue(blocks: &[Block], time: Option<Timestamp>) -> serde_json::Result<Vec<ToolDialogue>> {
    let mut tool_dialogue = Vec::new();
    for block in blocks {
        let (call_id, event) = match &*block.kind {
            "tool_use" => (&block.id, parse_call(block, time)?),
            "tool_result" => (&block.tool_use_id, parse_result(block, time)?),
            _ => continue,
        };
        if let Some(call_id) = call_id
            && let Some(event) = event
        {
            tool_dialogue.push(ToolDialogue {
                call_id: call_id.to_string(),
                is_result: &*block.kind == "tool_result",
                event,
            });
        }
    }
    Ok(tool_dialogue)
}

fn parse_call(block: &Block, time: Option<Timestamp>) -> serde_json::Result<Option<Event>> {
    let key = match block.name.as_deref() {
        Some(QUESTION_TOOL) => "questionnaire",
        Some(SPEC_TOOL) => "plan",
        Some(MISSION_TOOL) => "proposal",
        _ => return Ok(None),
    };
    let input: Value = json::decode_or_default(block.input)?;
    let text = input[key].as_str().unwrap_or_default();
    if block.name.as_deref() == Some(QUESTION_TOOL) {
        return Ok(render_questions(&parse_questionnaire(text), time));
    }
    Ok(Event::from_non_blank(Message::new(Role::Assistant, text, time)))
}

/// Parses lines such as `1. [question] TEXT`, `[topic] TEXT` and `[option] TEXT`.
fn parse_questionnaire(questionnaire: &str) -> Vec<Question> {
    static LABEL_PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^(?:(?:[0-9]+[.)]|[-*•]) *)?\[([A-Za-z]+)\]").ok());
    let mut questions: Vec<Question> = Vec::new();
    for line in questionnaire.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("```")) {
        let captures = LABEL_PATTERN.as_ref().and_then(|pattern| pattern.captures(line));
        let label = captures.as_ref().map(|captures| captures[1].to_ascii_lowercase());
        let text = line[captures.map_or(0, |captures| captures[0].len())..].trim_end_matches("(multi)").trim();
        match (label.as_deref(), questions.last_mut()) {
            (Some("topic"), _) => {}
            (Some("option"), Some(question)) => question.options.push(text.into()),
            (None, Some(question)) if question.options.is_empty() => {
                question.text.push_str(if question.text.is_empty() { "" } else { "\n" });
                question.text.push_str(text);
            }
            _ => questions.push(Question { text: text.into(), ..Question::default() }),
        }
    }
    questions
}

fn parse_result(block: &Block, time: Option<Timestamp>) -> serde_json::Result<Option<Event>> {
    let content_prefix = text::truncate_chars(block.content.map_or("", RawValue::get), RESULT_PREFIX_LENGTH);
    if block.is_error == Some(true) || !RESULT_MARKERS.iter().any(|marker| content_prefix.contains(marker)) {
        return Ok(None);
    }
    let content: Value = json::decode_or_default(block.content)?;
    let content = content.as_str().or(content[0]["text"].as_str()).unwrap_or_default();
    let Ok(approval) = json::parse_document::<Value>(content.as_bytes()) else {
        return Ok(render_answers(&parse_answers(content), time));
    };
    let mission_comment = approval["llmGuidance"].as_str().and_then(|text| text.strip_prefix(MISSION_COMMENT_PREFIX));
    let mut message = Message::new(Role::User, "", time);
    message.append_paragraph(approval["unsavedEditedSpecContent"].as_str().unwrap_or_default());
    message.append_paragraph(approval["userComment"].as_str().or(mission_comment).unwrap_or_default());
    Ok(Event::from_non_blank(message))
}

/// Parses `1. [question] TEXT\n[answer] TEXT\n\n2. [question] …`. An answer can have several lines.
fn parse_answers(content: &str) -> Vec<Answer> {
    let mut answers = Vec::new();
    let mut rest = content.split_once(QUESTION_LABEL).unwrap_or_default().1;
    while let Some((question, after)) = rest.split_once("\n[answer]") {
        let next_label = format!("\n{}. {QUESTION_LABEL}", answers.len() + 2);
        let (value, remainder) = after.split_once(&next_label).unwrap_or((after, ""));
        answers.push(Answer { question: question.trim().into(), values: vec![value.into()] });
        rest = remainder;
    }
    answers
}
