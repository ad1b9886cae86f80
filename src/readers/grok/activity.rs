//! The activity in Grok's updates: outcomes of calls, the user's shell commands, todos, and why a turn stopped.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::record::SessionUpdate;
use crate::activity::{
    ActivityItem, ActivityRecord, Outcome, StopReason, Todo, TodoChange, ToolCall, ToolResult, format_readable,
};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};
use crate::support::json_prefix::JsonPrefix;

/// The model's copy of a command's output starts with this and the status.
const EXIT_STATUS_PREFIX: &str = "exit: ";
const REJECTION_PREFIXES: [&str; 4] = [
    "User rejected the execution",
    "User cancelled the execution",
    "The user elected to avoid running",
    "Tool execution cancelled due to earlier",
];
const INTERRUPTION_PREFIXES: [&str; 2] = ["Tool execution was cancelled", "Tool execution was halted"];

/// The `rawOutput` of a call.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolOutput<'a> {
    #[serde(rename = "type")]
    kind: Value,
    exit_code: Value,
    #[serde(borrow)]
    output_for_prompt: Option<&'a RawValue>,
}

/// [`ToolDetail::decode_call`] for a call whose result follows.
pub fn decode_call(name: &str, arguments: Option<&RawValue>, id: Option<&str>, tool_detail: ToolDetail) -> Event {
    let mut event = tool_detail.decode_call(name, arguments.map(RawValue::get)).with_call_id(id);
    // Unlike in other clients, `merge` is true by default.
    if let Event::ToolCall(Some(call)) = &mut event
        && let Some(TodoChange::Replace(todos)) = &mut call.todo_change
        && !has_merge_argument(arguments)
    {
        call.todo_change = Some(TodoChange::Merge(std::mem::take(todos)));
    }
    event
}

/// `arguments` is an object, or a string that contains one.
fn has_merge_argument(arguments: Option<&RawValue>) -> bool {
    match json::decode_lenient(arguments) {
        Value::String(encoded) => JsonPrefix::new(encoded.as_bytes()).has_key("merge"),
        decoded => decoded.get("merge").is_some(),
    }
}

/// The activity in `update`, other than the model's calls.
pub fn decode_activity(update: &SessionUpdate, tool_detail: ToolDetail) -> Vec<Event> {
    let mut events = Vec::new();
    match &*update.kind {
        "tool_call" | "tool_call_update" => {
            events.extend(decode_user_command(update));
            events.extend(decode_result(update, tool_detail));
        }
        "plan" => {
            if let Value::Array(entries) = json::decode_lenient(update.entries) {
                let todos = entries.iter().filter_map(Value::as_object).map(Todo::from_fields).collect();
                events.push(ActivityItem::TodoChange(TodoChange::Replace(todos)).into());
            }
        }
        "turn_completed" => {
            let reason = parse_stop_reason(&json::decode_lenient::<BorrowedStr>(update.stop_reason));
            events.extend(reason.map(|reason| ActivityItem::Stop(reason).into()));
        }
        _ => {}
    }
    events
}

fn decode_user_command(update: &SessionUpdate) -> Option<Event> {
    if &*update.kind != "tool_call" || !update.is_user_command() {
        return None;
    }
    let call = ToolCall::from_command(json::decode_lenient::<Value>(update.input)["command"].as_str()?);
    let id = Some(update.call_id.as_deref()?.into());
    Some(ActivityItem::UserCommand(ToolCall { id, outcome: Outcome::Pending, ..call }).into())
}

fn decode_result(update: &SessionUpdate, tool_detail: ToolDetail) -> Option<Event> {
    let is_error = match update.status?.get() {
        "\"completed\"" => false,
        "\"failed\"" => true,
        _ => return None,
    };
    let output: ToolOutput = json::decode_lenient(update.output);
    let result = if let Some(exit_status) = output.exit_code.as_i64() {
        let mut tail = tool_detail.decode_output(output.output_for_prompt);
        if let Some((_, body)) = split_status_line(&tail) {
            tail = body.into();
        }
        ToolResult::new(Outcome::from_exit_status(exit_status), tail)
    } else if is_error {
        let content: Value = json::decode_lenient(update.content);
        let message = content[0]["content"]["text"].as_str().unwrap_or_default();
        ToolResult::new(classify_skipped_call(message).unwrap_or(Outcome::FAILED), tool_detail.extract_output(message))
    } else {
        let outcome = if output.kind == "BackgroundTaskStarted" { Outcome::Unknown } else { Outcome::Succeeded };
        ToolResult::new(outcome, tool_detail.decode_if_full(|| decode_displayed_output(update)))
    };
    Some(ActivityRecord::Result { call_id: update.call_id.as_deref()?.into(), result }.into())
}

/// The text that the client displays for a call, or else its structured output.
fn decode_displayed_output(update: &SessionUpdate) -> String {
    let content = json::decode_value(update.content);
    let texts = content.as_array().into_iter().flatten().filter_map(|block| block["content"]["text"].as_str());
    let text = Vec::from_iter(texts).join("\n");
    if text.is_empty() { format_readable(&json::decode_value(update.output)) } else { text }
}

/// A result in the model's context, which has no status field.
pub fn decode_context_result(call_id: &str, text: &str, tool_detail: ToolDetail) -> Event {
    let other_outcome = classify_skipped_call(text).unwrap_or(Outcome::Unknown);
    let command_result = match split_status_line(text) {
        Some((status, body)) => {
            let outcome = status.parse().map_or(Outcome::Unknown, Outcome::from_exit_status);
            ToolResult::new(outcome, tool_detail.extract_output(body))
        }
        None => ToolResult::new(other_outcome, tool_detail.extract_output(text)),
    };
    ActivityRecord::UnnamedResult { call_id: call_id.into(), command_result, other_outcome }.into()
}

/// The status in the first line of `output`, and the other lines.
fn split_status_line(output: &str) -> Option<(&str, &str)> {
    let rest = output.strip_prefix(EXIT_STATUS_PREFIX)?;
    let (line, body) = rest.split_once('\n').unwrap_or((rest, ""));
    Some((line.split(' ').next()?, body))
}

/// The outcome, if `message` is one that the client stores instead of a tool's result.
fn classify_skipped_call(message: &str) -> Option<Outcome> {
    let after_tool_name = message.strip_prefix("Tool `").and_then(|rest| rest.split_once("` ")).unwrap_or_default().1;
    if after_tool_name.starts_with("was not executed")
        || REJECTION_PREFIXES.iter().any(|prefix| message.starts_with(prefix))
    {
        Some(Outcome::Rejected)
    } else if INTERRUPTION_PREFIXES.iter().any(|prefix| message.starts_with(prefix)) {
        Some(Outcome::Interrupted)
    } else {
        None
    }
}

fn parse_stop_reason(stop_reason: &str) -> Option<StopReason> {
    match stop_reason {
        "rate_limit" => Some(StopReason::UsageLimit),
        "max_tokens" => Some(StopReason::TokenLimit),
        "cancelled" => Some(StopReason::Interrupted),
        "error" | "refusal" => Some(StopReason::Error),
        _ => None,
    }
}
