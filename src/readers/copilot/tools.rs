//! The dialogue that Copilot stores outside prompts and replies: questions, answers, plans and feedback.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use memchr::memmem;
use serde_json::Value;
use serde_json::value::RawValue;

use super::form;
use super::record::LogRecord;
use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::support::json;

const QUESTION_TOOL: &str = "ask_user";
pub const PLAN_TOOL: &str = "exit_plan_mode";
/// A result without any of these is not decoded.
const RESULT_MARKERS: [&[u8]; 3] = [b"User responded: ", b"User selected: ", b"User feedback:"];

pub enum Interaction {
    Message(Message),
    Question {
        call_id: String,
        request: Value,
        time: Option<Timestamp>,
    },
    Plan {
        call_id: String,
        summary: Message,
    },
    PlanChanged(Option<Timestamp>),
    /// The structured record of the response to a call, which makes its result redundant.
    Response {
        call_id: String,
        plan: Option<Event>,
        answer: Option<Event>,
    },
    /// A result that may quote the user, depending on its call.
    Result {
        data: Value,
        time: Option<Timestamp>,
    },
}

fn get_string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub fn parse_call(
    tool_name: &str,
    call_id: &str,
    arguments: Option<&RawValue>,
    time: Option<Timestamp>,
) -> serde_json::Result<Option<Interaction>> {
    if !matches!(tool_name, QUESTION_TOOL | PLAN_TOOL | "task_complete") {
        return Ok(None);
    }
    let request: Value = json::decode_or_default(arguments)?;
    let summary = Message::new(Role::Assistant, get_string(&request, "summary"), time);
    Ok(Some(match tool_name {
        QUESTION_TOOL => Interaction::Question { call_id: call_id.into(), request, time },
        PLAN_TOOL => Interaction::Plan { call_id: call_id.into(), summary },
        _ => Interaction::Message(summary),
    }))
}

pub fn parse_result(data: Option<&RawValue>, time: Option<Timestamp>) -> serde_json::Result<Option<Interaction>> {
    let bytes = data.map(RawValue::get).unwrap_or_default().as_bytes();
    let is_marker = |start: usize| RESULT_MARKERS.iter().any(|marker| bytes[start..].starts_with(marker));
    if !memmem::find_iter(bytes, b"User ").any(is_marker) {
        return Ok(None);
    }
    // Tool output can contain an unpaired surrogate.
    Ok(Some(Interaction::Result { data: json::parse_document(bytes)?, time }))
}

pub fn parse_permission(data: Option<&RawValue>, time: Option<Timestamp>) -> serde_json::Result<Option<Interaction>> {
    let data: Value = json::decode_or_default(data)?;
    let Some(feedback) = data["result"]["feedback"].as_str() else { return Ok(None) };
    let is_from_user = data["result"]["kind"] == "denied-interactively-by-user"
        && matches!(data["decisionSource"].as_str(), None | Some("human_response"));
    let answer = if is_from_user { Event::from_non_blank(Message::new(Role::User, feedback, time)) } else { None };
    Ok(Some(Interaction::Response { call_id: get_string(&data, "toolCallId").into(), plan: None, answer }))
}

pub fn parse_human_response(data: Option<&RawValue>, time: Option<Timestamp>) -> serde_json::Result<LogRecord> {
    let data: Value = json::decode_or_default(data)?;
    let response = &data["response"];
    let mut answer = match get_string(response, "responseKind") {
        QUESTION_TOOL => {
            response["content"].as_object().and_then(|content| form::render_content(response, content, time))
        }
        PLAN_TOOL => Event::from_non_blank(Message::new(Role::User, get_string(response, "feedback"), time)),
        "user_input" => Event::from_non_blank(Message::new(Role::User, get_string(response, "answer"), time)),
        kind => return Ok(LogRecord::Other(Event::from_unknown_type(kind))),
    };
    if data["actor"] == "host_automation" {
        answer = None;
    }
    let plan = Event::from_non_blank(Message::new(Role::Assistant, get_string(response, "planContent").trim(), time));
    let call_id = get_string(&data, "toolCallId").into();
    Ok(LogRecord::Interaction(Event::METADATA, Some(Interaction::Response { call_id, plan, answer })))
}

/// The request of `/every` or `/after`. Each later run of it is a prompt of the client.
pub fn parse_schedule(data: Option<&RawValue>, time: Option<Timestamp>) -> serde_json::Result<Option<Interaction>> {
    let data: Value = json::decode_or_default(data)?;
    if data["origin"] != "user" {
        return Ok(None);
    }
    let command = if data["recurring"] == false { "/after" } else { "/every" };
    let request = data["displayPrompt"].as_str().unwrap_or(get_string(&data, "prompt"));
    Ok(Some(Interaction::Message(Message::new(Role::User, format!("{command} {request}"), time))))
}

/// Renders interactions in file order, since a result does not name its tool.
#[derive(Default)]
pub struct Renderer {
    requests_by_call_id: HashMap<String, Value>,
    plan_call_ids: HashSet<String>,
    responded_call_ids: HashSet<String>,
    /// Whether the log contains the text of a plan, and not just its summary.
    pub has_plan_text: bool,
}

impl Renderer {
    pub fn render(&mut self, interaction: Interaction) -> Vec<Event> {
        let event = match interaction {
            Interaction::Message(message) => Event::from_non_blank(message),
            Interaction::Question { call_id, request, time } => {
                let event = form::render_request(&request, time);
                self.responded_call_ids.remove(&call_id);
                self.requests_by_call_id.insert(call_id, request);
                event
            }
            Interaction::Plan { call_id, summary } => {
                self.responded_call_ids.remove(&call_id);
                self.plan_call_ids.insert(call_id);
                Event::from_non_blank(summary)
            }
            Interaction::PlanChanged(_) => None,
            Interaction::Response { call_id, plan, answer } => {
                self.responded_call_ids.insert(call_id);
                self.has_plan_text |= plan.is_some();
                return plan.into_iter().chain(answer).collect();
            }
            Interaction::Result { data, time } => self.render_result(&data, time),
        };
        Vec::from_iter(event)
    }

    fn render_result(&mut self, data: &Value, time: Option<Timestamp>) -> Option<Event> {
        let call_id = get_string(data, "toolCallId");
        // The call's ID is optional in the structured record.
        if self.responded_call_ids.remove(call_id) || self.responded_call_ids.remove("") {
            return None;
        }
        let content = get_string(&data["result"], "content");
        if let Some(request) = self.requests_by_call_id.remove(call_id) {
            return form::render_result(&request, content, time);
        }
        let feedback = if self.plan_call_ids.remove(call_id) {
            let rest = content.strip_prefix("Plan not approved. User feedback:")?;
            rest.rsplit_once("\n\nPlease update the plan").map_or(rest, |(feedback, _)| feedback).trim()
        } else if data["success"] == false && matches!(get_string(&data["error"], "code"), "denied" | "rejected") {
            get_string(&data["error"], "message").strip_prefix("The user rejected this tool call. User feedback: ")?
        } else {
            return None;
        };
        Event::from_non_blank(Message::new(Role::User, feedback, time))
    }
}
