//! Dialogue inside Claude Code's tool traffic: questions and answers, plans, findings and feedback.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::anthropic::{self, Block};
use crate::readers::questions::{self, Answer, Question, render_findings};
use crate::support::json;

pub const REJECTION_PREFIXES: [&str; 2] =
    ["The user doesn't want to proceed with this tool use.", "Permission for this tool use was denied."];
const FEEDBACK_MARKER: &str = "he user said:\n";
const FEEDBACK_TRAILER: &str = "\n\nNote: The user's next message may contain a correction";
/// Feedback that the client composes when the user leaves a question form. It lists the answers given so far.
const FORM_EXIT_PREFIXES: [&str; 2] =
    ["The user wants to clarify these questions.", "The user has indicated they have provided enough answers"];
const ANSWER_PREFIXES: [&str; 3] =
    ["User has answered your questions: ", "Your questions have been answered: ", "The user answered: "];
const ANSWER_TRAILERS: [&str; 2] = [". You can now continue with ", ". Read the answers carefully"];
/// A prefix is searched for in this many leading bytes of a result's raw JSON, so that other output is never decoded.
const PREFIX_WINDOW: usize = 128;

/// A call whose result can contain dialogue, or such a result, with the call's ID.
pub enum Interaction {
    Questions(String, Vec<Question>),
    Plan(String, String),
    Result(String, Box<ToolResult>),
}

/// Only the call tells whether this is the user's input, since any tool can return the same fields.
pub struct ToolResult {
    structured: StructuredResult,
    /// The text for the model, if it has the form of answers.
    answer_text: Option<String>,
    time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StructuredResult {
    answers: Option<serde_json::Map<String, Value>>,
    annotations: Value,
    response: Option<String>,
    plan: Option<String>,
    plan_was_edited: Option<bool>,
}

/// The assistant's message in a `tool_use` block, if the tool addresses the user.
pub fn parse_call(block: &Block, time: Option<Timestamp>, interactions: &mut Vec<Interaction>) -> Option<Event> {
    let call_id = block.id.as_deref().unwrap_or_default();
    let text = match block.name.as_deref()? {
        "AskUserQuestion" => {
            let questions = questions::parse_questions(&parse_input(block));
            let event = questions::render_questions(&questions, time);
            interactions.push(Interaction::Questions(call_id.to_owned(), questions));
            return event;
        }
        "ExitPlanMode" | "exit_plan_mode" => {
            let plan = parse_input_text(block, "plan");
            interactions.push(Interaction::Plan(call_id.to_owned(), plan.clone()));
            plan
        }
        "ReportFindings" => render_findings(&parse_input(block)["findings"]),
        "SendUserMessage" | "Brief" => parse_input_text(block, "message"),
        "ProposeGoal" => parse_input_text(block, "condition"),
        _ => return None,
    };
    Event::from_non_blank(Message::new(Role::Assistant, text, time))
}

fn parse_input(call: &Block) -> Value {
    call.input.and_then(|input| json::decode_raw(input).ok()).unwrap_or_default()
}

fn parse_input_text(call: &Block, key: &str) -> String {
    parse_input(call)[key].as_str().unwrap_or_default().to_owned()
}

/// The text of a `tool_result` block, if it starts with one of `prefixes`.
pub fn find_result_text(block: &Block, prefixes: &[&str]) -> Option<String> {
    let raw = block.content?.get();
    let start = &raw[..raw.floor_char_boundary(PREFIX_WINDOW)];
    if !prefixes.iter().any(|prefix| start.contains(get_unescaped_start(prefix))) {
        return None;
    }
    let text = anthropic::into_blocks(json::decode_raw(block.content?).ok()?).into_iter().next()?.text?;
    prefixes.iter().any(|prefix| text.starts_with(prefix)).then_some(text)
}

/// The part of `prefix` before any apostrophe, which some writers escape.
fn get_unescaped_start(prefix: &str) -> &str {
    prefix.split('\'').next().unwrap_or(prefix)
}

/// Whether a result whose raw JSON string starts with `content` can be a rejection or an answer.
pub fn may_have_dialogue(content: &[u8]) -> bool {
    REJECTION_PREFIXES
        .iter()
        .chain(&ANSWER_PREFIXES)
        .any(|prefix| content.starts_with(get_unescaped_start(prefix).as_bytes()))
}

/// The feedback in the text of a rejected call, which is its only copy in older rows.
pub fn parse_rejection(block: &Block) -> Option<String> {
    if block.is_error != Some(true) {
        return None;
    }
    let text = find_result_text(block, &REJECTION_PREFIXES)?;
    let feedback = text.split_once(FEEDBACK_MARKER)?.1;
    Some(feedback.rsplit_once(FEEDBACK_TRAILER).map_or(feedback, |(feedback, _)| feedback).to_owned())
}

/// `feedback` without the text that the client composed.
pub fn extract_feedback(feedback: String) -> String {
    if !FORM_EXIT_PREFIXES.iter().any(|prefix| feedback.starts_with(prefix)) {
        return feedback;
    }
    let answers: Vec<&str> = feedback.lines().filter_map(|line| line.trim_start().strip_prefix("Answer: ")).collect();
    answers.join("\n")
}

/// `structured` is the row's `toolUseResult`, where that was parsed.
pub fn parse_result(block: &Block, structured: Option<&RawValue>, time: Option<Timestamp>) -> Option<Interaction> {
    let structured: StructuredResult = structured.and_then(|raw| json::decode_raw(raw).ok()).unwrap_or_default();
    let answer_text = find_result_text(block, &ANSWER_PREFIXES);
    if structured.answers.is_none() && structured.plan.is_none() && answer_text.is_none() {
        return None;
    }
    let result = ToolResult { structured, answer_text, time };
    Some(Interaction::Result(block.tool_use_id.as_deref()?.to_owned(), Box::new(result)))
}

/// The calls whose results can contain dialogue, by ID.
#[derive(Default)]
pub struct InteractiveCalls {
    questions: HashMap<String, Vec<Question>>,
    plans: HashMap<String, String>,
}

impl InteractiveCalls {
    /// Records a call, or returns the message in its result.
    pub fn apply(&mut self, interaction: Interaction) -> Option<Event> {
        match interaction {
            Interaction::Questions(id, questions) => _ = self.questions.insert(id, questions),
            Interaction::Plan(id, plan) => _ = self.plans.insert(id, plan),
            Interaction::Result(id, result) => {
                if let Some(questions) = self.questions.get(&id) {
                    return questions::render_answers(&result.collect_answers(questions), result.time);
                }
                // The plan is in the result alone, or the user edited it before approving it.
                let proposed = self.plans.get(&id)?;
                let approved = result.structured.plan.filter(|approved| approved.trim() != proposed.trim())?;
                let role = if result.structured.plan_was_edited == Some(true) { Role::User } else { Role::Assistant };
                return Event::from_non_blank(Message::new(role, approved, result.time));
            }
        }
        None
    }
}

impl ToolResult {
    fn collect_answers(&self, questions: &[Question]) -> Vec<Answer> {
        let Some(stored) = &self.structured.answers else {
            return parse_answer_text(self.answer_text.as_deref().unwrap_or_default(), questions);
        };
        let mut answers: indexmap::IndexMap<&str, Vec<String>> =
            questions.iter().map(|question| (question.text.as_str(), Vec::new())).collect();
        for (question, answer) in stored {
            answers.entry(question.trim()).or_default().extend(questions::parse_answer_values(answer));
        }
        for (question, annotation) in self.structured.annotations.as_object().into_iter().flatten() {
            answers.entry(question.trim()).or_default().extend(annotation["notes"].as_str().map(str::to_owned));
        }
        if let Some(response) = &self.structured.response {
            answers.entry("").or_default().push(response.clone());
        }
        answers.into_iter().map(|(question, values)| Answer { question: question.into(), values }).collect()
    }
}

/// Parses `"question"="answer", "question"="answer". Trailer`. Nothing in it is escaped, so the questions delimit it.
fn parse_answer_text(text: &str, questions: &[Question]) -> Vec<Answer> {
    let mut rest = ANSWER_TRAILERS.iter().find_map(|trailer| text.rsplit_once(trailer)).map_or(text, |(rest, _)| rest);
    let mut answers = Vec::new();
    for question in questions.iter().rev() {
        let mut answer = Answer { question: question.text.clone(), values: Vec::new() };
        if let Some((before, value)) = rest.rsplit_once(&format!("\"{}\"=\"", question.text)) {
            answer.values.push(value.trim_suffix(", ").trim_suffix('"').to_owned());
            rest = before;
        }
        answers.push(answer);
    }
    answers.reverse();
    answers
}
