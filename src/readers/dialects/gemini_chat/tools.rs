//! The dialogue in a chat's tool calls and results: questions and answers, plans and the feedback on them.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sidecar_files::SidecarFiles;
use crate::dialogue::{Message, Role};
use crate::readers::dialects::google_parts::{FunctionCall, FunctionResponse};
use crate::readers::questions::{Question, match_answers, parse_questions, render_answers, render_questions};
use crate::readers::timeline::Position;
use crate::readers::{Event, Timeline};
use crate::support::json::{self, BorrowedStr};

const QUESTION_TOOL: &str = "ask_user";
const PLAN_TOOL: &str = "exit_plan_mode";

#[derive(Clone)]
pub enum InteractionKind {
    Questions(Vec<Question>),
    Answers(Map<String, Value>),
    /// The call names only the file of the plan, so the edits of Markdown files are replayed.
    Plan {
        file_name: String,
    },
    Feedback(String),
    Write {
        file_name: String,
        content: String,
    },
    Replace {
        file_name: String,
        old_text: String,
        new_text: String,
    },
}

#[derive(Clone)]
pub struct Interaction {
    call_id: Option<String>,
    time: Option<Timestamp>,
    kind: InteractionKind,
}

#[derive(Deserialize)]
struct EditTarget<'a> {
    #[serde(borrow)]
    file_path: BorrowedStr<'a>,
}

/// The last component of a path of any operating system.
fn get_file_name(path: &str) -> String {
    path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned()
}

fn get_string(arguments: &Value, key: &str) -> String {
    arguments[key].as_str().unwrap_or_default().to_owned()
}

fn parse_markdown_edit(call: &FunctionCall) -> Option<InteractionKind> {
    let target: EditTarget = json::decode_raw(call.args?).ok()?;
    if !target.file_path.ends_with(".md") {
        return None;
    }
    let file_name = get_file_name(&target.file_path);
    let arguments = call.parse_arguments().ok()?;
    if &*call.name == "write_file" {
        return Some(InteractionKind::Write { file_name, content: get_string(&arguments, "content") });
    }
    let old_text = get_string(&arguments, "old_string");
    Some(InteractionKind::Replace { file_name, old_text, new_text: get_string(&arguments, "new_string") })
}

pub fn parse_call(
    call: &FunctionCall,
    has_failed: bool,
    time: Option<Timestamp>,
) -> serde_json::Result<Option<Interaction>> {
    let kind = match &*call.name {
        QUESTION_TOOL => Some(InteractionKind::Questions(parse_questions(&call.parse_arguments()?))),
        PLAN_TOOL => {
            let arguments = call.parse_arguments()?;
            let path = arguments["plan_filename"].as_str().or(arguments["plan_path"].as_str());
            path.map(|path| InteractionKind::Plan { file_name: get_file_name(path) })
        }
        "write_file" | "replace" if !has_failed => parse_markdown_edit(call),
        _ => None,
    };
    Ok(kind.map(|kind| Interaction { call_id: call.id.clone().map(String::from), time, kind }))
}

/// Whether a result of `tool_name` can contain text of the user.
pub fn has_user_input(tool_name: &str) -> bool {
    matches!(tool_name, QUESTION_TOOL | PLAN_TOOL)
}

pub fn parse_response(response: &FunctionResponse, time: Option<Timestamp>) -> serde_json::Result<Option<Interaction>> {
    let kind = match &*response.name {
        QUESTION_TOOL => parse_answers(&response.parse_output()?),
        PLAN_TOOL => parse_feedback(&response.parse_output()?),
        _ => None,
    };
    Ok(kind.map(|kind| Interaction { call_id: response.id.clone().map(String::from), time, kind }))
}

fn parse_answers(output: &str) -> Option<InteractionKind> {
    // A hook can append its context to the JSON.
    let output: Value = serde_json::Deserializer::from_str(output).into_iter().next()?.ok()?;
    Some(InteractionKind::Answers(output["answers"].as_object()?.clone()))
}

fn parse_feedback(output: &str) -> Option<InteractionKind> {
    let rest = output.strip_prefix("Plan rejected. User feedback: ")?;
    let feedback = rest.rsplit_once("\n\nThe plan is stored at: ").map_or(rest, |(feedback, _)| feedback);
    Some(InteractionKind::Feedback(feedback.to_owned()))
}

/// Renders interactions in dialogue order. The log has each result twice, and more often after a compaction.
#[derive(Default)]
pub struct Renderer {
    questions_by_call_id: HashMap<Option<String>, Vec<Question>>,
    /// The calls whose result has been rendered.
    answered_call_ids: HashSet<Option<String>>,
    markdown_files: HashMap<String, String>,
    /// The position of the last version of each plan, by file name.
    plan_positions: HashMap<String, Position>,
}

impl Renderer {
    /// `position` is where the caller appends the returned message.
    pub fn render(&mut self, Interaction { call_id, time, kind }: Interaction, position: Position) -> Option<Event> {
        match kind {
            InteractionKind::Questions(questions) => {
                let event = render_questions(&questions, time);
                self.answered_call_ids.remove(&call_id);
                self.questions_by_call_id.insert(call_id, questions);
                event
            }
            InteractionKind::Plan { file_name } => {
                let plan = self.markdown_files.get(&file_name).map_or("", |plan| plan.trim());
                let message = Message::new(Role::Assistant, plan, time);
                self.answered_call_ids.remove(&call_id);
                self.plan_positions.insert(file_name, position);
                // A blank message is kept too, since `load_plans` may set its text.
                Some(Event::Message(message))
            }
            InteractionKind::Answers(_) | InteractionKind::Feedback(_)
                if !self.answered_call_ids.insert(call_id.clone()) =>
            {
                None
            }
            InteractionKind::Answers(stored) => {
                let questions = self.questions_by_call_id.remove(&call_id);
                let questions = questions.or_else(|| self.questions_by_call_id.remove(&None)).unwrap_or_default();
                render_answers(&match_answers(&questions, &stored), time)
            }
            InteractionKind::Feedback(feedback) => Event::from_non_blank(Message::new(Role::User, feedback, time)),
            InteractionKind::Write { file_name, content } => {
                self.markdown_files.insert(file_name, content);
                None
            }
            InteractionKind::Replace { file_name, old_text, new_text } => {
                let content = self.markdown_files.get_mut(&file_name)?;
                *content = content.replacen(&old_text, &new_text, 1);
                None
            }
        }
    }

    /// Replaces the last version of each plan in `timeline` with its file, which the user can edit during the review.
    pub fn load_plans(self, sidecar_files: &SidecarFiles, timeline: &mut Timeline) {
        for (file_name, position) in self.plan_positions {
            if let Some(plan) = sidecar_files.read_plan(&file_name)
                && let Some(message) = timeline.messages_from_mut(position).next()
            {
                message.text = plan;
            }
        }
    }
}
