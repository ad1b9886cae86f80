//! Dialogue in DSH's tool calls and commands: questions and answers, plans and feedback, `/plan` and `/goal`.

use foldhash::HashMap;
use jiff::Timestamp;
use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::questions::{
    Answer, Question, parse_answer_values, parse_questions, render_answers, render_questions,
};
use crate::support::json;
use crate::support::json_prefix::JsonPrefix;

const QUESTION_TOOL: &str = "ask_user_question";
const PLAN_TOOL: &str = "exit_plan_mode";
const FEEDBACK_PREFIX: &str = "The user chose to keep planning; their feedback: ";
const GOAL_CONTROL_ARGUMENTS: [&str; 5] = ["", "clear", "pause", "resume", "edit"];

/// What an event contributes to the dialogue, given the events before it.
pub enum Interaction {
    Questions {
        call_id: String,
        questions: Vec<Question>,
    },
    Plan {
        call_id: String,
        plan: String,
    },
    /// A result that contains the user's input if its call was [`Self::Questions`] or [`Self::Plan`].
    Response {
        call_id: String,
        text: String,
        is_error: bool,
    },
    PlanCommand(String),
    GoalCommand(String),
    /// A goal was created or edited: by a command, by the model, or in the web UI.
    Objective(String),
    /// The model called a tool that can change the goal.
    GoalToolCall,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CommandRun {
    name: String,
    args: Option<String>,
}

impl Interaction {
    pub fn parse_call(call_id: &str, tool_name: &str, arguments: Option<&RawValue>) -> Option<Self> {
        match tool_name {
            QUESTION_TOOL => Some(Self::Questions {
                call_id: call_id.into(),
                questions: parse_questions(&decode_arguments(arguments)),
            }),
            PLAN_TOOL => {
                let plan = decode_arguments(arguments)["plan"].as_str().unwrap_or_default().into();
                Some(Self::Plan { call_id: call_id.into(), plan })
            }
            "create_goal" | "update_goal" | "run_code" => Some(Self::GoalToolCall),
            _ => None,
        }
    }

    /// `data` is that of a `tool/result`. It is decoded only if it has one of the markers of a response.
    pub fn parse_result(data: &RawValue) -> Option<Self> {
        let bytes = data.get().as_bytes();
        memmem::find(bytes, br#"answers\":"#).or_else(|| memmem::find(bytes, FEEDBACK_PREFIX.as_bytes()))?;
        let data: Value = json::decode_raw(data).ok()?;
        let message = data.get("message").unwrap_or(&data);
        // Up to v3 the result is a block of a user's message.
        let result = if message["content"][0]["type"] == "tool-result" { &message["content"][0] } else { message };
        let call_id = result["toolCallId"].as_str().or(message["source"]["callId"].as_str());
        Self::parse_response(call_id.or(data["callId"].as_str())?, result)
    }

    /// The call and the result in `data` of a `tool/ptc-dispatch`, which is a call from within `run_code`.
    pub fn parse_dispatch(data: &RawValue) -> Vec<Self> {
        let json_prefix = JsonPrefix::new(data.get().as_bytes());
        let Some(name) = json_prefix.get_string("name").filter(|name| matches!(&**name, QUESTION_TOOL | PLAN_TOOL))
        else {
            return Vec::new();
        };
        let arguments: Option<Box<RawValue>> = json_prefix.get("arguments").and_then(JsonPrefix::decode);
        let response = Self::parse_response("", &json::decode_raw(data).unwrap_or_default());
        Self::parse_call("", &name, arguments.as_deref()).into_iter().chain(response).collect()
    }

    fn parse_response(call_id: &str, result: &Value) -> Option<Self> {
        let text = result["content"][0]["text"].as_str()?.into();
        Some(Self::Response { call_id: call_id.into(), text, is_error: result["isError"] == true })
    }

    /// `data` is that of a `command/run`.
    pub fn parse_command(data: &RawValue) -> Option<Self> {
        let CommandRun { name, args } = json::decode_raw(data).ok()?;
        let argument = args?.trim().to_owned();
        match name.as_str() {
            "plan" if !argument.is_empty() && argument != "off" => Some(Self::PlanCommand(argument)),
            "goal" if !GOAL_CONTROL_ARGUMENTS.iter().any(|control| argument.eq_ignore_ascii_case(control)) => {
                Some(Self::GoalCommand(argument))
            }
            _ => None,
        }
    }

    /// `data` is that of a `goal/change`.
    pub fn parse_goal_change(data: &RawValue) -> Option<Self> {
        let data = JsonPrefix::new(data.get().as_bytes());
        match &*data.get_string("operation")? {
            "create" | "edit" => Some(Self::Objective(data.get("goal")?.get_string("objective")?.trim().into())),
            _ => None,
        }
    }
}

/// `arguments` is an object, or a string that contains one.
fn decode_arguments(arguments: Option<&RawValue>) -> Value {
    match json::decode_lenient(arguments) {
        Value::String(encoded) => json::parse_document(encoded.as_bytes()).unwrap_or_default(),
        decoded => decoded,
    }
}

/// The message for `text`, an answer that arrived after its call timed out, and so repeats the questions.
pub fn parse_late_answers(text: &str, time: Option<Timestamp>) -> Option<Event> {
    match json::parse_document::<Value>(text.as_bytes()) {
        Ok(reply) if reply["answers"].is_array() => {
            render_answers(&parse_answers(&reply, &parse_questions(&reply)), time)
        }
        _ => Event::from_non_blank(Message::new(Role::User, text, time)),
    }
}

fn parse_answers(result: &Value, questions: &[Question]) -> Vec<Answer> {
    let texts: HashMap<Option<&str>, &String> =
        questions.iter().map(|question| (question.id.as_deref(), &question.text)).collect();
    let mut answers = Vec::new();
    for item in result["answers"].as_array().into_iter().flatten() {
        answers.push(Answer {
            question: texts.get(&item["id"].as_str()).map_or_default(|&text| text.clone()),
            values: [parse_answer_values(&item["selected"]), parse_answer_values(&item["custom"])].concat(),
        });
    }
    answers
}

enum PendingCall {
    Questions(Vec<Question>),
    Plan,
}

/// The state from earlier events that determines the message of the next [`Interaction`].
#[derive(Default)]
pub struct InteractionState {
    /// The calls that have no result yet, by call ID.
    pending_calls: HashMap<String, PendingCall>,
    /// The argument of `/plan`, which DSH then sends as a prompt.
    plan_request: Option<String>,
    /// The last objective, or the argument of the `/goal` that sets it.
    objective: String,
    is_goal_tool_running: bool,
}

impl InteractionState {
    /// Returns the message that `interaction` adds.
    pub fn apply_interaction(&mut self, interaction: Interaction, time: Option<Timestamp>) -> Option<Event> {
        match interaction {
            Interaction::Questions { call_id, questions } => {
                let event = render_questions(&questions, time);
                self.pending_calls.insert(call_id, PendingCall::Questions(questions));
                event
            }
            Interaction::Plan { call_id, plan } => {
                self.pending_calls.insert(call_id, PendingCall::Plan);
                Event::from_non_blank(Message::new(Role::Assistant, plan, time))
            }
            Interaction::Response { call_id, text, is_error } => match self.pending_calls.remove(&call_id)? {
                PendingCall::Questions(questions) => {
                    let result = json::parse_document(text.as_bytes()).ok()?;
                    render_answers(&parse_answers(&result, &questions), time)
                }
                PendingCall::Plan if is_error => {
                    let feedback = text.trim_prefix("Error: ").strip_prefix(FEEDBACK_PREFIX)?;
                    Event::from_non_blank(Message::new(Role::User, feedback, time))
                }
                PendingCall::Plan => None,
            },
            Interaction::GoalCommand(argument) => {
                self.objective = argument;
                Some(self.render_goal(time))
            }
            Interaction::Objective(objective) => {
                let is_new = !self.objective.ends_with(&objective);
                self.objective = objective;
                if is_new && !self.is_goal_tool_running { Some(self.render_goal(time)) } else { None }
            }
            Interaction::PlanCommand(argument) => {
                self.plan_request = Some(argument);
                None
            }
            Interaction::GoalToolCall => {
                self.is_goal_tool_running = true;
                None
            }
        }
    }

    pub fn end_step(&mut self) {
        self.is_goal_tool_running = false;
    }

    fn render_goal(&self, time: Option<Timestamp>) -> Event {
        Event::Message(Message::new(Role::User, format!("/goal {}", self.objective), time))
    }

    /// Restores `/plan` before the text of `message`, if that is the command's argument.
    pub fn restore_command(&mut self, message: &mut Message) {
        if self.plan_request.take_if(|request| message.role == Role::User && *request == message.text).is_some() {
            message.text.insert_str(0, "/plan ");
        }
    }
}
