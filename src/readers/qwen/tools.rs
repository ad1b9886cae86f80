//! The dialogue that Qwen Code stores outside prompts and replies: questions, answers, plans, findings and goals.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::dialects::google_parts::{FunctionCall, FunctionResponse};
use crate::readers::questions::{
    Question, match_answers, parse_questions, render_answers, render_findings, render_questions,
};
use crate::support::json;

pub const GOAL_COMMAND: &str = "/goal ";
const QUESTION_TOOL: &str = "ask_user_question";
/// Calls a deferred tool. Its arguments are that tool's name and arguments.
const BRIDGE_TOOL: &str = "tool_call";
const DIALOGUE_TOOLS: [&str; 5] =
    [QUESTION_TOOL, "ask_user_question_async", "exit_plan_mode", "report_findings", "propose_goal"];
const ANSWERS_PREFIX: &str = "User has provided the following answers:";

pub enum Interaction {
    Message(Message),
    Questions { call_id: String, questions: Vec<Question> },
    Answers { call_id: String, answers: Map<String, Value> },
    ProposedGoal(String),
    Goal { objective: String, is_edit: bool },
}

#[derive(Deserialize)]
struct BridgeArguments<'a> {
    #[serde(borrow)]
    name: Option<json::BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
}

/// The inner call, if `call` is one of [`BRIDGE_TOOL`].
fn unwrap_bridge<'a>(call: &FunctionCall<'a>) -> Option<FunctionCall<'a>> {
    if &*call.name != BRIDGE_TOOL {
        return None;
    }
    let bridge: BridgeArguments = json::decode_raw(call.args?).ok()?;
    Some(FunctionCall { id: call.id.clone(), name: bridge.name?, args: bridge.arguments })
}

pub fn parse_call(call: &FunctionCall, time: Option<Timestamp>) -> serde_json::Result<Option<Interaction>> {
    let bridged = unwrap_bridge(call);
    let call = bridged.as_ref().unwrap_or(call);
    if !DIALOGUE_TOOLS.contains(&&*call.name) {
        return Ok(None);
    }
    let arguments = call.parse_arguments()?;
    Ok(Some(match &*call.name {
        "exit_plan_mode" => Interaction::Message(Message::new(Role::Assistant, get_string(&arguments, "plan"), time)),
        "report_findings" => {
            Interaction::Message(Message::new(Role::Assistant, render_findings(&arguments["findings"]), time))
        }
        "propose_goal" => Interaction::ProposedGoal(get_string(&arguments, "objective").to_owned()),
        _ => Interaction::Questions {
            call_id: call.id.clone().unwrap_or_default().into(),
            questions: parse_questions_by_header(&arguments),
        },
    }))
}

/// The questions of a call, with the header by which the text of its result refers to each as the ID.
fn parse_questions_by_header(arguments: &Value) -> Vec<Question> {
    let mut questions = parse_questions(arguments);
    for (index, question) in questions.iter_mut().enumerate() {
        question.id = arguments["questions"][index]["header"].as_str().map(str::to_owned);
    }
    questions
}

fn get_string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default().trim()
}

/// The answers in `response`, if it is the result of the question tool. `call_result` is the record's `toolCallResult`.
pub fn parse_answers(
    response: &FunctionResponse,
    call_result: Option<&RawValue>,
) -> serde_json::Result<Option<Interaction>> {
    if &*response.name != QUESTION_TOOL {
        return Ok(None);
    }
    let call_result: Value = json::decode_or_default(call_result)?;
    let mut answers = Map::new();
    for answer in call_result["resultDisplay"]["answers"].as_array().into_iter().flatten() {
        answers.insert(get_string(answer, "question").into(), answer["answer"].clone());
    }
    // The structured copy is missing in older releases, and deflated if it is large.
    if answers.is_empty()
        && let Some(list) = response.parse_output()?.strip_prefix(ANSWERS_PREFIX)
    {
        answers = parse_answer_list(list);
    }
    Ok(Some(Interaction::Answers { call_id: response.id.clone().unwrap_or_default().into(), answers }))
}

/// Parses lines of `**HEADER**: ANSWER`, in which an answer can continue on further lines.
fn parse_answer_list(list: &str) -> Map<String, Value> {
    let mut answers = Map::new();
    let mut header = None;
    for line in list.lines() {
        match line.strip_prefix("**").and_then(|rest| rest.split_once("**: ")) {
            Some((next_header, answer)) if !answers.contains_key(next_header) => {
                answers.insert(next_header.into(), answer.into());
                header = Some(next_header);
            }
            _ => {
                if let Some(Value::String(answer)) = header.and_then(|header| answers.get_mut(header)) {
                    answer.push('\n');
                    answer.push_str(line);
                }
            }
        }
    }
    answers
}

/// The answers in a prompt with which the web shell replies to `ask_user_question_async`.
pub fn parse_deferred_answers(prompt: &str) -> Option<Interaction> {
    let reply: Value = serde_json::from_str(prompt.strip_circumfix("<ask_user_reply>", "</ask_user_reply>")?).ok()?;
    let mut answers = Map::new();
    for answer in reply["answers"].as_array()? {
        answers.insert(answer["questionIndex"].as_u64()?.to_string(), answer["answer"].as_str()?.into());
    }
    Some(Interaction::Answers { call_id: reply["toolUseId"].as_str()?.into(), answers })
}

/// The new objective in the payload of a `goal_state` record. Most such records only repeat the current one.
pub fn parse_goal(payload: Option<&RawValue>) -> serde_json::Result<Option<Interaction>> {
    let payload: Value = json::decode_or_default(payload)?;
    let objective = get_string(&payload["snapshot"]["goal"], "objective").to_owned();
    Ok(match get_string(&payload, "cause") {
        cause @ ("create" | "replace" | "edit") if !objective.is_empty() => {
            Some(Interaction::Goal { objective, is_edit: cause == "edit" })
        }
        _ => None,
    })
}

/// Renders interactions in file order, since an answer or a goal refers to an earlier call.
#[derive(Default)]
pub struct Renderer {
    questions_by_call_id: HashMap<String, Vec<Question>>,
    proposed_goal: Option<String>,
}

impl Renderer {
    pub fn render(&mut self, interaction: Interaction, time: Option<Timestamp>) -> Option<Event> {
        match interaction {
            Interaction::Message(message) => Event::from_non_blank(message),
            Interaction::Questions { call_id, questions } => {
                let event = render_questions(&questions, time);
                self.questions_by_call_id.insert(call_id, questions);
                event
            }
            Interaction::Answers { call_id, answers } => {
                let questions = self.questions_by_call_id.get(&call_id).map(Vec::as_slice).unwrap_or_default();
                render_answers(&match_answers(questions, &answers), time)
            }
            Interaction::ProposedGoal(objective) => {
                self.proposed_goal = Some(objective.clone());
                Event::from_non_blank(Message::new(Role::Assistant, objective, time))
            }
            // The user only approved the model's proposal.
            Interaction::Goal { objective, .. } if self.proposed_goal.as_ref() == Some(&objective) => None,
            Interaction::Goal { objective, is_edit } => {
                let subcommand = if is_edit { "edit " } else { "" };
                Event::from_non_blank(Message::new(Role::User, format!("{GOAL_COMMAND}{subcommand}{objective}"), time))
            }
        }
    }
}
