//! The activity in Claude Code's rows: outcomes of calls, the user's shell commands, and why a turn stopped.

use super::tools::{REJECTION_PREFIXES, find_result_text};
use crate::activity::{ActivityItem, Outcome, StopReason, ToolCall, ToolResult};
use crate::readers::anthropic::Block;
use crate::readers::dialects::google_parts::FunctionResponse;
use crate::readers::{Event, ToolDetail, shell_markup};
use crate::support::json;
use crate::support::json_prefix::JsonPrefix;

const INTERRUPTION_PREFIX: &str = "[Request interrupted by user";
/// The client starts the result of a failed command with this and the status.
const EXIT_STATUS_PREFIX: &str = "Exit code ";

/// `is_denied` is whether the row has a `toolDenialKind`, and `end_reason` the raw JSON of its `toolCallEnded`.
/// Older releases have neither. A call that the user stopped has both.
pub fn decode_result(block: &Block, is_denied: bool, end_reason: Option<&str>, tool_detail: ToolDetail) -> ToolResult {
    if block.is_error != Some(true) {
        return ToolResult::new(Outcome::Succeeded, tool_detail.decode_output(block.content));
    }
    if end_reason == Some("\"stopped_during_run\"") || find_result_text(block, &[INTERRUPTION_PREFIX]).is_some() {
        return ToolResult::new(Outcome::Interrupted, String::new());
    }
    if is_denied || find_result_text(block, &REJECTION_PREFIXES).is_some() {
        return ToolResult::new(Outcome::Rejected, String::new());
    }
    let Some(text) = find_result_text(block, &[EXIT_STATUS_PREFIX]) else {
        return ToolResult::new(Outcome::FAILED, tool_detail.decode_output(block.content));
    };
    let (status_line, output) = text.split_once('\n').unwrap_or((&text, ""));
    let exit_status = status_line.trim_prefix(EXIT_STATUS_PREFIX).trim().parse().ok();
    ToolResult::new(Outcome::Failed { exit_status }, tool_detail.extract_output(output))
}

/// iFlow's result has no `is_error`. Its content is an object with a function response of Google's API.
pub fn decode_iflow_result(block: &Block, tool_detail: ToolDetail) -> Option<Event> {
    if tool_detail == ToolDetail::None {
        return None;
    }
    let parts = JsonPrefix::new(block.content?.get().as_bytes()).get("responseParts")?;
    let response = parts.get("functionResponse").or_else(|| parts.iter_items().next()?.get("functionResponse"))?;
    let mut response: FunctionResponse = json::parse_record(response.get_complete_bytes()?).ok()?;
    response.id = block.tool_use_id.clone();
    response.to_event(tool_detail)
}

/// The activity in the client-generated `text` of a user row. The output of a command is the child of its input.
pub fn decode_user_text(
    text: &str,
    uuid: Option<&str>,
    parent_uuid: Option<&str>,
    detail: ToolDetail,
) -> Option<Event> {
    if detail.has_activity()
        && let Some(output) = shell_markup::parse_output(text, detail)
    {
        return detail.decode_result(parent_uuid, || ToolResult::new(Outcome::Unknown, output));
    }
    detail.decode_item(|| {
        if text.starts_with(INTERRUPTION_PREFIX) {
            return Some(ActivityItem::Stop(StopReason::Interrupted));
        }
        let command = shell_markup::parse_command(text)?;
        Some(ActivityItem::UserCommand(ToolCall { id: uuid.map(Into::into), ..ToolCall::from_command(command) }))
    })
}

/// `error` is the raw JSON of that field in a row with `isApiErrorMessage`.
pub fn classify_api_error(error: Option<&str>, http_status: Option<&str>) -> StopReason {
    match error.unwrap_or_default().trim_matches('"') {
        "rate_limit" | "billing_error" => StopReason::UsageLimit,
        "max_output_tokens" => StopReason::TokenLimit,
        _ if http_status == Some("429") => StopReason::UsageLimit,
        _ => StopReason::Error,
    }
}
