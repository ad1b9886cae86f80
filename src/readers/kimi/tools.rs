//! The dialogue that Kimi Code and Kimi CLI store in tool calls and results: questions, answers, plans and feedback.

use foldhash::HashMap;
use indexmap::IndexMap;
use jiff::Timestamp;
use memchr::memmem;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::part;
use crate::activity::ActivityItem;
use crate::dialogue::{Message, Role};
use crate::readers::questions::{Question, match_answers, parse_questions, render_answers, render_questions};
use crate::readers::{Event, ToolDetail};
use crate::support::{json, text};

pub const APPROVAL_RECORD_TYPE: &str = "permission.record_approval_result";
/// The older client's tools that ask for approval. It writes the start of their results, so output cannot imitate that.
const APPROVAL_TOOLS: [&str; 4] = ["Shell", "WriteFile", "StrReplaceFile", "TaskStop"];
const REJECTION_PREFIX: &str = "<system>ERROR: The tool call is rejected by the user. User feedback: ";
/// A result that has none of these in its first [`MARKER_SEARCH_LENGTH`] bytes is not decoded.
const RESULT_MARKERS: [&str; 5] =
    [r#"{\"answers\""#, "<system>User has answered", "<system>Plan ", "Exited plan mode.", REJECTION_PREFIX];
const MARKER_SEARCH_LENGTH: usize = 160;

pub enum InteractiveCall {
    Questions(Vec<Question>),
    /// Questions whose answers have been rendered.
    Answered,
    /// The plan with its alternatives as options. The older client's call has neither.
    Plan(Option<Question>),
    NeedsApproval,
}

pub enum Interaction {
    InteractiveCall {
        call_id: String,
        call: InteractiveCall,
    },
    /// The UI shows the questions of a call.
    Request {
        request_id: String,
        call_id: String,
        questions: Vec<Question>,
    },
    Answers {
        request_id: String,
        answers: Map<String, Value>,
    },
    /// The user's decision on a call, which is recorded before that call.
    Approval {
        call_id: String,
        approval: Approval,
    },
    Result {
        call_id: String,
        texts: Vec<String>,
    },
}

pub struct Approval {
    pub feedback: Message,
    selected_label: Option<String>,
}

fn get_string(object: &Value, key: &str) -> String {
    object[key].as_str().unwrap_or_default().to_owned()
}

pub fn parse_call(
    tool_name: &str,
    call_id: &str,
    arguments: Option<&RawValue>,
    display: Option<&RawValue>,
) -> serde_json::Result<Option<Interaction>> {
    let call = match tool_name {
        "AskUserQuestion" => InteractiveCall::Questions(parse_questions(&json::decode_or_default(arguments)?)),
        "ExitPlanMode" => {
            let display: Value = json::decode_or_default(display)?;
            let plan = serde_json::json!({"question": display["plan"], "options": display["options"]});
            InteractiveCall::Plan(parse_questions(&plan).pop())
        }
        _ if APPROVAL_TOOLS.contains(&tool_name) => InteractiveCall::NeedsApproval,
        _ => return Ok(None),
    };
    Ok(Some(Interaction::InteractiveCall { call_id: call_id.into(), call }))
}

pub fn parse_result(call_id: &str, content: Option<&RawValue>) -> serde_json::Result<Interaction> {
    let bytes = content.map(RawValue::get).unwrap_or_default().as_bytes();
    let prefix = &bytes[..bytes.len().min(MARKER_SEARCH_LENGTH)];
    let mut texts = Vec::new();
    if RESULT_MARKERS.iter().any(|marker| memmem::find(prefix, marker.as_bytes()).is_some()) {
        texts.extend(part::parse_parts(content)?.into_iter().filter_map(|part| part.text));
    }
    Ok(Interaction::Result { call_id: call_id.into(), texts })
}

/// Parses an `interaction.request` record. One for an approval repeats the call.
pub fn parse_request(record: &Value) -> Option<Interaction> {
    if record["kind"] != "question" {
        return None;
    }
    let questions = parse_questions(&record["request"]);
    Some(Interaction::Request {
        request_id: get_string(record, "id"),
        call_id: get_string(record, "toolCallId"),
        questions,
    })
}

/// Parses an `interaction.resolved` record.
pub fn parse_resolution(record: &Value) -> Option<Interaction> {
    let response = &record["response"];
    if response["cancelled"] == true {
        return None;
    }
    let answers = response["answers"].as_object().or(response.as_object())?.clone();
    Some(Interaction::Answers { request_id: get_string(record, "id"), answers })
}

/// Parses a `permission.record_approval_result` record.
pub fn parse_approval(record: &Value, time: Option<Timestamp>) -> Option<Interaction> {
    let result = &record["result"];
    // The client cancels a request by itself, and gives its reason as feedback.
    if result["decision"] == "cancelled" {
        return None;
    }
    let feedback = Message::new(Role::User, get_string(result, "feedback"), time);
    let approval = Approval { feedback, selected_label: result["selectedLabel"].as_str().map(str::to_owned) };
    Some(Interaction::Approval { call_id: get_string(record, "toolCallId"), approval })
}

/// Renders interactions in file order, since a result does not name its tool.
pub struct Renderer {
    tool_detail: ToolDetail,
    calls_by_id: HashMap<String, InteractiveCall>,
    /// The call and the questions of each request that awaits its answers.
    requests_by_id: HashMap<String, (String, Vec<Question>)>,
    approvals: IndexMap<String, Approval>,
}

impl Renderer {
    pub fn new(tool_detail: ToolDetail) -> Self {
        Self {
            tool_detail,
            calls_by_id: HashMap::default(),
            requests_by_id: HashMap::default(),
            approvals: IndexMap::new(),
        }
    }

    pub fn render(&mut self, interaction: Interaction, time: Option<Timestamp>) -> Vec<Event> {
        match interaction {
            Interaction::InteractiveCall { call_id, call } => Vec::from_iter(self.render_call(call_id, call, time)),
            Interaction::Request { request_id, call_id, questions } => {
                self.requests_by_id.insert(request_id, (call_id.clone(), questions.clone()));
                Vec::from_iter(self.render_call(call_id, InteractiveCall::Questions(questions), time))
            }
            Interaction::Answers { request_id, answers } => {
                let Some((call_id, questions)) = self.requests_by_id.remove(&request_id) else { return Vec::new() };
                // The result repeats the answers.
                if let Some(call) = self.calls_by_id.get_mut(&call_id) {
                    *call = InteractiveCall::Answered;
                }
                Vec::from_iter(render_answers(&match_answers(&questions, &answers), time))
            }
            Interaction::Approval { call_id, approval } => {
                self.approvals.insert(call_id, approval);
                Vec::new()
            }
            Interaction::Result { call_id, texts } => {
                let call = self.calls_by_id.remove(&call_id);
                let mut events = call.as_ref().map(|call| render_result(call, &texts, time)).unwrap_or_default();
                if let Some(approval) = self.approvals.swap_remove(&call_id) {
                    events.extend(render_approval(approval, call.as_ref()));
                }
                if let Some(InteractiveCall::Plan(_)) = call {
                    let decode_plan = || Some(ActivityItem::Plan(split_approved_plan(texts.last()?)?.1.into()));
                    events.extend(self.tool_detail.decode_item(decode_plan));
                }
                events
            }
        }
    }

    fn render_call(&mut self, call_id: String, call: InteractiveCall, time: Option<Timestamp>) -> Option<Event> {
        let event = match (&call, self.calls_by_id.get(&call_id)) {
            (InteractiveCall::Questions(_), Some(InteractiveCall::Questions(_) | InteractiveCall::Answered)) => {
                return None;
            }
            (InteractiveCall::Questions(questions), _) => render_questions(questions, time),
            (InteractiveCall::Plan(plan), _) => render_questions(plan.as_slice(), time),
            (InteractiveCall::NeedsApproval | InteractiveCall::Answered, _) => None,
        };
        self.calls_by_id.insert(call_id, call);
        event
    }

    /// The feedback on the calls that have no result, as when the client was interrupted.
    pub fn drain_feedback(&mut self) -> Vec<Event> {
        self.approvals.drain(..).filter_map(|(_, approval)| Event::from_non_blank(approval.feedback)).collect()
    }
}

/// The feedback, after the alternative of a plan that the user chose. Any other label is a button of the client.
fn render_approval(Approval { feedback, selected_label }: Approval, call: Option<&InteractiveCall>) -> Option<Event> {
    let mut message = Message::new(Role::User, "", feedback.time);
    if let Some(InteractiveCall::Plan(Some(plan))) = call
        && let Some(label) = selected_label
        && plan.options.iter().any(|option| *option == label || option.starts_with(&format!("{label}: ")))
    {
        message.append_paragraph(label);
    }
    message.append_paragraph(feedback.text);
    Event::from_non_blank(message)
}

/// The status text and the plan in the `output` of the plan tool, if the user approved the plan.
fn split_approved_plan(output: &str) -> Option<(&str, &str)> {
    let (status, plan) = output.split_once("## Approved Plan:\n")?;
    if status.starts_with("User wants to revise the plan.") { None } else { Some((status, plan.trim())) }
}

/// The dialogue in the `texts` of the result of `call`, for the releases that record it nowhere else.
fn render_result(call: &InteractiveCall, texts: &[String], time: Option<Timestamp>) -> Vec<Event> {
    let Some(output) = texts.last() else { return Vec::new() };
    let mut plan = None;
    let answer = match call {
        InteractiveCall::Questions(questions) => {
            let output: Value = serde_json::from_str(output).unwrap_or_default();
            let answers = output["answers"].as_object().map(|fields| match_answers(questions, fields));
            return Vec::from_iter(render_answers(&answers.unwrap_or_default(), time));
        }
        InteractiveCall::Plan(None) => match split_approved_plan(output) {
            Some((status, approved_plan)) => {
                plan = Event::from_non_blank(Message::new(Role::Assistant, approved_plan, time));
                text::find_between(status, "Selected approach: \"", "\"\n")
            }
            None => output.split_once("\n\nUser feedback: ").map(|(_, feedback)| feedback),
        },
        InteractiveCall::NeedsApproval if texts.len() == 1 => output.strip_circumfix(REJECTION_PREFIX, "</system>"),
        _ => None,
    };
    plan.into_iter().chain(Event::from_non_blank(Message::new(Role::User, answer.unwrap_or_default(), time))).collect()
}
