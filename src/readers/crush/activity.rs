//! The activity in the parts of a message, other than its calls.

use serde::Deserialize;
use serde_json::Value;

use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, ToolCall, ToolResult};
use crate::readers::{Event, ToolDetail};
use crate::support::json;

/// The last line of a failed command's result is this and the status.
const EXIT_STATUS_PREFIX: &str = "Exit code ";

#[derive(Deserialize)]
struct ActivityPart {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    data: Value,
}

/// `parts` is the JSON of a row.
pub fn decode_activity(parts: &[u8], tool_detail: ToolDetail) -> Vec<Event> {
    let mut events = Vec::new();
    if tool_detail == ToolDetail::None {
        return events;
    }
    for ActivityPart { kind, data } in json::parse_document::<Vec<ActivityPart>>(parts).unwrap_or_default() {
        let item = match kind.as_str() {
            "tool_result" => {
                events.extend(
                    tool_detail.decode_result(data["tool_call_id"].as_str(), || decode_result(&data, tool_detail)),
                );
                None
            }
            "shell_command" => decode_user_command(&data, tool_detail),
            "finish" => decode_stop_reason(&data).map(ActivityItem::Stop),
            _ => None,
        };
        events.extend(item.map(|item| ActivityRecord::Item(item).into()));
    }
    events
}

fn decode_result(data: &Value, tool_detail: ToolDetail) -> ToolResult {
    let content = data["content"].as_str().unwrap_or_default();
    let is_error = data["is_error"] == true;
    // Older releases have no `outcome`, only these messages.
    let outcome = match (data["outcome"].as_str(), content) {
        (Some("denied"), _) => Outcome::Rejected,
        (Some("cancelled" | "interrupted"), _) => Outcome::Interrupted,
        (_, "User denied permission") if is_error => Outcome::Rejected,
        (_, "Tool execution canceled by user") if is_error => Outcome::Interrupted,
        _ if data["name"] == "bash" && !is_error => {
            return decode_command_result(content, &data["metadata"], tool_detail);
        }
        _ => return ToolResult::new(Outcome::from_error_flag(is_error), tool_detail.extract_output(content)),
    };
    ToolResult::new(outcome, String::new())
}

/// A command that fails is a successful call. The client appends its status, and then the working directory.
fn decode_command_result(content: &str, metadata: &Value, tool_detail: ToolDetail) -> ToolResult {
    let metadata: Value = json::parse_document(metadata.as_str().unwrap_or_default().as_bytes()).unwrap_or_default();
    if metadata["background"] == true {
        return ToolResult::default();
    }
    let output = content.rsplit_once("\n\n<cwd>").map_or(content, |(output, _)| output);
    let (body, last_line) = output.rsplit_once('\n').unwrap_or((output, ""));
    let (outcome, output) = match last_line.strip_prefix(EXIT_STATUS_PREFIX).map(str::parse) {
        Some(Ok(exit_status)) => (Outcome::from_exit_status(exit_status), body),
        _ if last_line == "Command was aborted before completion" => (Outcome::Interrupted, body),
        // Either the shell's own error, or output without a final line break.
        _ if last_line.starts_with("Error: ") => (Outcome::Unknown, output),
        _ => (Outcome::Succeeded, output),
    };
    ToolResult::new(outcome, tool_detail.extract_output(output))
}

fn decode_user_command(data: &Value, tool_detail: ToolDetail) -> Option<ActivityItem> {
    Some(ActivityItem::UserCommand(ToolCall {
        outcome: data["exit_code"].as_i64().map_or(Outcome::Unknown, Outcome::from_exit_status),
        output: tool_detail.extract_output(data["output"].as_str().unwrap_or_default()),
        ..ToolCall::from_command(data["command"].as_str()?)
    }))
}

fn decode_stop_reason(data: &Value) -> Option<StopReason> {
    match data["reason"].as_str()? {
        "canceled" => Some(StopReason::Interrupted),
        "max_tokens" => Some(StopReason::TokenLimit),
        "error" | "content_filter" => {
            Some(StopReason::from_error_message(&format!("{} {}", data["message"], data["details"])))
        }
        _ => None,
    }
}
