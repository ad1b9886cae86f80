//! The activity in CodeBuddy's records: outcomes of calls, the user's shell commands, and why a turn stopped.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::tools::DEFERRED_TOOL;
use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, Todo, TodoChange, ToolCall, ToolResult};
use crate::readers::shell_markup::{self, USER_COMMAND_ID};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

const SHELL_TOOLS: [&str; 2] = ["Bash", "PowerShell"];
const TASK_TOOLS: [&str; 3] = ["TaskCreate", "TaskUpdate", "TaskList"];
const INTERRUPTION_TEXT: &str = "Interrupted by user";
const INTERRUPTION_PREFIXES: [&str; 2] = [INTERRUPTION_TEXT, "Tool execution was interrupted"];
const REJECTION_PREFIXES: [&str; 4] = [
    "The user declined this tool use",
    "The user doesn't want to proceed",
    "The user rejected the plan",
    "Error: Permission to use ",
];
/// The starts of `providerData.error` for a plan, whose result text comes from a template.
const PLAN_REJECTION_PREFIXES: [&str; 3] = ["User rejected ", "User declined ", "User exited plan mode"];
/// The service's error codes for rate limits and exhausted quotas.
const USAGE_LIMIT_CODES: [i64; 10] = [14001, 14003, 14012, 14013, 14014, 14018, 14019, 14022, 14023, 14024];

/// The raw fields of a result record.
pub struct ResultRecord<'a> {
    pub tool_name: &'a str,
    pub call_id: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
    pub output: Option<&'a RawValue>,
    /// `providerData.toolResult`.
    pub details: Option<&'a RawValue>,
    /// `providerData.error`.
    pub error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultDetails<'a> {
    #[serde(borrow)]
    raw_response: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolResponse {
    #[serde(rename = "exitCode")]
    exit_code: Value,
    interrupted: Value,
    is_error: Value,
    plan: Value,
    todos: Value,
}

#[derive(Default, Deserialize)]
struct TextBlock<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

/// `arguments` is a JSON-encoded string. A call of the proxy tool is reported as one of the tool that it names.
pub fn decode_call(name: &str, arguments: Option<&RawValue>, id: Option<&RawValue>, tool_detail: ToolDetail) -> Event {
    if tool_detail == ToolDetail::None {
        return Event::ToolCall(None);
    }
    let mut arguments = match json::decode_lenient(arguments) {
        Value::String(encoded) => json::parse_document(encoded.as_bytes()).unwrap_or_default(),
        decoded => decoded,
    };
    if name == "TodoWrite"
        && let Some(fields) = arguments.as_object_mut()
        && let Some(todos) = fields.remove("newTodos")
    {
        fields.insert("todos".into(), todos);
    }
    let call = match arguments["toolName"].as_str() {
        Some(deferred_name) if name == DEFERRED_TOOL => tool_detail.create_call(deferred_name, &arguments["params"]),
        _ => tool_detail.create_call(name, &arguments),
    };
    Event::ToolCall(Some(Box::new(call))).with_call_id(json::decode_lenient::<Option<BorrowedStr>>(id).as_deref())
}

impl ResultRecord<'_> {
    pub fn decode_activity(&self, tool_detail: ToolDetail) -> Vec<Event> {
        let response: ToolResponse =
            json::decode_lenient(json::decode_lenient::<ResultDetails>(self.details).raw_response);
        let result = self.decode_result(&response, tool_detail);
        let mut events = Vec::new();
        if result.outcome == Outcome::Succeeded {
            events.extend(self.decode_state(&response).map(Event::from));
        }
        events.push(ActivityRecord::Result { call_id: json::decode_lenient(self.call_id), result }.into());
        events
    }

    /// The approved plan, or the task list after the call.
    fn decode_state(&self, response: &ToolResponse) -> Option<ActivityItem> {
        if self.tool_name == "ExitPlanMode" {
            return Some(ActivityItem::Plan(response.plan.as_str()?.into()));
        }
        if !TASK_TOOLS.contains(&self.tool_name) {
            return None;
        }
        let todos = response.todos.as_array()?.iter().filter_map(Value::as_object).map(Todo::from_fields);
        Some(ActivityItem::TodoChange(TodoChange::Replace(todos.collect())))
    }

    fn decode_result(&self, response: &ToolResponse, tool_detail: ToolDetail) -> ToolResult {
        let text = match self.output {
            Some(block) if block.get().starts_with('{') => json::decode_lenient::<TextBlock>(Some(block)).text,
            text => text,
        };
        let mut output = tool_detail.decode_output(text);
        let is_command = SHELL_TOOLS.contains(&self.tool_name);
        let mut exit_status = response.exit_code.as_i64();
        if is_command && let Some((body, trailer)) = output.rsplit_once("\nExit Code: ") {
            exit_status = exit_status.or_else(|| trailer.lines().next()?.parse().ok());
            output = body.trim_suffix("\nStderr: (empty)").trim_end().into();
        }
        let outcome = match (&*json::decode_lenient::<BorrowedStr>(self.status), exit_status) {
            _ if response.interrupted == true => Outcome::Interrupted,
            (_, Some(exit_status)) => Outcome::from_exit_status(exit_status),
            ("incomplete", _) => self.classify_error(&output),
            _ if response.is_error == true => Outcome::FAILED,
            // A command without an exit status continues in the background.
            ("completed", _) if !is_command => Outcome::Succeeded,
            _ => Outcome::Unknown,
        };
        ToolResult::new(outcome, output)
    }

    fn classify_error(&self, text: &str) -> Outcome {
        let error: BorrowedStr = json::decode_lenient(self.error);
        if INTERRUPTION_PREFIXES.iter().any(|prefix| text.starts_with(prefix) || error.starts_with(prefix)) {
            Outcome::Interrupted
        } else if REJECTION_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
            || PLAN_REJECTION_PREFIXES.iter().any(|prefix| error.starts_with(prefix))
        {
            Outcome::Rejected
        } else {
            Outcome::FAILED
        }
    }
}

/// The user's command, or its output, in the `text` of a user's message that was not sent to the model.
pub fn decode_user_command(text: &str, tool_detail: ToolDetail) -> Option<Event> {
    if let Some(command) = shell_markup::parse_command(text) {
        let call = ToolCall { id: Some(USER_COMMAND_ID.into()), ..ToolCall::from_command(command) };
        return Some(ActivityItem::UserCommand(call).into());
    }
    let result = ToolResult::new(Outcome::Unknown, shell_markup::parse_output(text, tool_detail)?);
    Some(ActivityRecord::Result { call_id: USER_COMMAND_ID.into(), result }.into())
}

/// For a reply that the client generated. `error` is its `providerData.error`.
pub fn find_stop_reason(text: &str, error: Option<&RawValue>) -> Option<StopReason> {
    if text == INTERRUPTION_TEXT {
        return Some(StopReason::Interrupted);
    }
    let error: Value = json::decode_raw(error?).ok()?;
    if error["status"] == 429 || USAGE_LIMIT_CODES.iter().any(|code| error["code"] == *code) {
        Some(StopReason::UsageLimit)
    } else {
        // The message ends with request IDs in parentheses, which can contain any digits.
        Some(StopReason::from_error_message(text.rsplit_once(" (").map_or(text, |(message, _)| message)))
    }
}

/// Whether a record of type `kind` reports that the goal was reached or cleared.
pub fn ends_goal(kind: &str, is_reached: Option<&RawValue>, goal_status: Option<&RawValue>) -> bool {
    match kind {
        "goal-result" => json::decode_lenient(is_reached),
        "goal-state" => json::decode_lenient::<Value>(goal_status)["kind"] == "cleared",
        _ => false,
    }
}
