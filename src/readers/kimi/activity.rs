//! The activity in Kimi's records: outcomes of calls, the user's shell commands, and why a turn stopped.

use serde_json::Value;
use serde_json::value::RawValue;

use super::part;
use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, ToolCall, ToolResult, split_last_line};
use crate::readers::shell_markup::{self, USER_COMMAND_ID};
use crate::readers::{Event, ToolDetail};
use crate::support::json;

/// Precedes the status in the message of a failed command.
const EXIT_STATUS_PREFIX: &str = "Command failed with exit code: ";
/// The last line of the result of a command that was cancelled.
const INTERRUPTION_LINES: [&str; 2] = ["Interrupted by user", "Session closed"];
const INTERRUPTION_PREFIXES: [&str; 2] = ["The user manually interrupted ", "Tool execution was interrupted"];
const REJECTION_PREFIXES: [&str; 2] = ["The tool call is rejected by the user", "Plan rejected by user"];
/// What follows `Tool "NAME"` in the result of a call that was denied.
const DENIAL_PHRASES: [&str; 2] = ["was not run because", "was denied by"];
const LEGACY_ERROR_PREFIX: &str = "ERROR: ";

/// A result of Kimi Code. `is_error` is the raw JSON of that flag, which is absent from most successful results.
pub fn decode_result(content: Option<&RawValue>, is_error: Option<&RawValue>, tool_detail: ToolDetail) -> ToolResult {
    let output = tool_detail.decode_output(content);
    if is_error.map(RawValue::get) != Some("true") {
        // A command that exceeds its timeout continues as a background task.
        let is_running = output.starts_with("task_id: ") && output.contains("\nstatus: running\n");
        return ToolResult::new(if is_running { Outcome::Unknown } else { Outcome::Succeeded }, output);
    }
    let (body, last_line) = split_last_line(&output);
    if INTERRUPTION_LINES.contains(&last_line) {
        ToolResult::new(Outcome::Interrupted, body.into())
    } else if last_line.starts_with(EXIT_STATUS_PREFIX) {
        ToolResult::new(classify_error(last_line), body.into())
    } else {
        ToolResult::new(classify_error(&output), output)
    }
}

/// A result of the older Kimi CLI, whose first part is the client's status message in a `<system>` element.
pub fn decode_legacy_result(content: Option<&RawValue>, tool_detail: ToolDetail) -> ToolResult {
    let Ok(parts) = part::parse_parts(content) else { return ToolResult::default() };
    let texts: Vec<String> = parts.into_iter().filter_map(|part| part.text).collect();
    let message = texts.first().and_then(|text| text.strip_circumfix("<system>", "</system>"));
    let output = tool_detail.extract_output(&texts[usize::from(message.is_some())..].concat());
    let error = message.and_then(|message| message.strip_prefix(LEGACY_ERROR_PREFIX));
    ToolResult::new(error.map_or(Outcome::Succeeded, classify_error), output)
}

/// `message` is that of a result which the client marked as an error.
fn classify_error(message: &str) -> Outcome {
    if let Some(rest) = message.strip_prefix(EXIT_STATUS_PREFIX) {
        return Outcome::Failed { exit_status: rest.split('.').next().and_then(|status| status.parse().ok()) };
    }
    let after_tool_name = message.strip_prefix("Tool \"").and_then(|rest| rest.split_once("\" ")).unwrap_or_default().1;
    if DENIAL_PHRASES.iter().any(|phrase| after_tool_name.starts_with(phrase))
        || REJECTION_PREFIXES.iter().any(|prefix| message.starts_with(prefix))
    {
        Outcome::Rejected
    } else if after_tool_name == "was aborted" || INTERRUPTION_PREFIXES.iter().any(|prefix| message.starts_with(prefix))
    {
        Outcome::Interrupted
    } else {
        Outcome::FAILED
    }
}

/// The user's command, or its result, in the `content` of a message whose origin is `shell_command`.
pub fn decode_user_command(
    content: Option<&RawValue>,
    is_error: Option<&RawValue>,
    tool_detail: ToolDetail,
) -> Option<Event> {
    if tool_detail == ToolDetail::None {
        return None;
    }
    let text = part::parse_parts(content).ok()?.into_iter().find_map(|part| part.text)?;
    if let Some(command) = shell_markup::parse_command(&text) {
        let call = ToolCall::from_command(&unescape_xml(command.trim()));
        return Some(ActivityItem::UserCommand(ToolCall { id: Some(USER_COMMAND_ID.into()), ..call }).into());
    }
    let outcome = Outcome::from_error_flag(is_error.map(RawValue::get) == Some("true"));
    let result = ToolResult::new(outcome, unescape_xml(&shell_markup::parse_output(&text, tool_detail)?));
    Some(ActivityRecord::Result { call_id: USER_COMMAND_ID.into(), result }.into())
}

fn unescape_xml(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

/// The activity in `line`, a record of type `kind` that does not change the model's context.
pub fn decode_state_change(kind: &str, line: &[u8]) -> Option<ActivityItem> {
    match kind {
        "turn.ended" => find_stop_reason(&json::parse_record(line).ok()?).map(ActivityItem::Stop),
        "goal.clear" => Some(ActivityItem::GoalEnded),
        _ => None,
    }
}

fn find_stop_reason(record: &Value) -> Option<StopReason> {
    let error = &record["error"];
    Some(match (record["reason"].as_str()?, error["code"].as_str()) {
        ("cancelled", _) => StopReason::Interrupted,
        ("failed", Some("context.overflow")) => StopReason::TokenLimit,
        ("failed", Some("provider.rate_limit")) => StopReason::UsageLimit,
        ("failed", _) if error["name"] == "APIProviderQuotaExhaustedError" || error["details"]["statusCode"] == 429 => {
            StopReason::UsageLimit
        }
        ("failed", _) => StopReason::from_error_message(error["message"].as_str().unwrap_or_default()),
        _ => return None,
    })
}
