//! The outcomes of calls, the user's shell commands, and why the last turn stopped.

use serde_json::Value;
use serde_json::value::RawValue;

use super::entry::EffectDetail;
use super::markup::SHELL_RESULT_START;
use crate::activity::{ActivityItem, Outcome, StopReason, ToolCall, ToolResult};
use crate::readers::{Event, ToolDetail};
use crate::support::{json, text};

/// The fields that the tool returned, from the `state` of its effect.
pub fn get_result(state: &Value) -> &Value {
    state["output"].get("structured_content").unwrap_or(&state["output"])
}

/// An effect is a call with its result, or a command that the user ran.
pub fn decode_effect(detail: &EffectDetail, state: Option<&RawValue>, tool_detail: ToolDetail) -> Vec<Event> {
    let decode_result = || decode_state(&json::decode_value(state), tool_detail);
    let mut events = vec![Event::TOOL_RESULT];
    if detail.kind == "shell" && detail.tool_name == "shell" {
        events.extend(tool_detail.decode_item(|| {
            let ToolResult { outcome, output, .. } = decode_result();
            let call = ToolCall::from_command(json::decode_value(detail.input)["command"].as_str()?);
            Some(ActivityItem::UserCommand(ToolCall { outcome, output, ..call }))
        }));
    } else {
        events.push(
            tool_detail.decode_call(&detail.tool_name, detail.input.map(RawValue::get)).with_result(decode_result),
        );
    }
    events
}

fn decode_state(state: &Value, tool_detail: ToolDetail) -> ToolResult {
    let result = get_result(state);
    let outcome = match state["status"].as_str().unwrap_or_default() {
        "completed" if result["timed_out"] == true => Outcome::FAILED,
        "completed" => result["returncode"].as_i64().map_or(Outcome::Succeeded, Outcome::from_exit_status),
        "skipped" => Outcome::Rejected,
        "failed" if state["error"]["code"] == "tool_denied" => Outcome::Rejected,
        "failed" => Outcome::FAILED,
        "cancelled" => Outcome::Interrupted,
        _ => Outcome::Pending,
    };
    let streams = [&result["stdout"], &result["stderr"]].map(|stream| stream.as_str().unwrap_or_default()).concat();
    let texts = [&state["outputText"], &result["content"], &state["error"]["message"]].map(Value::as_str);
    let output = [Some(streams.as_str())].into_iter().chain(texts).find_map(text::non_blank);
    ToolResult::new(outcome, tool_detail.extract_output(output.unwrap_or_default()))
}

pub fn decode_stop(turn: &Value) -> Option<ActivityItem> {
    let reason = match (turn["status"].as_str()?, turn["error"]["code"].as_str()) {
        ("completed", _) if turn["stopReason"] == "length" => StopReason::TokenLimit,
        ("interrupted", _) => StopReason::Interrupted,
        ("failed", Some("rate_limit")) => StopReason::UsageLimit,
        ("failed", Some("context_too_long" | "response_too_long")) => StopReason::TokenLimit,
        ("failed", _) => StopReason::from_error_message(turn["error"]["message"].as_str().unwrap_or_default()),
        _ => return None,
    };
    Some(ActivityItem::Stop(reason))
}

/// The result of `tool_name` in a release before 3: a line `field: value` for each field, or an error in a tag.
pub fn decode_legacy_result(tool_name: &str, content: &str, tool_detail: ToolDetail) -> ToolResult {
    let is_command = tool_name == "bash";
    let (outcome, output) = if let Some(error) = content.strip_circumfix("<tool_error>", "</tool_error>") {
        let status = error
            .split_once("\nReturn code: ")
            .filter(|_| is_command)
            .map(|(_, rest)| rest.split_once('\n').unwrap_or((rest, "")));
        match status {
            Some((status, output)) => (Outcome::Failed { exit_status: status.parse().ok() }, output),
            None => (Outcome::FAILED, error),
        }
    } else if let Some(reason) = content.strip_circumfix("<user_cancellation>", "</user_cancellation>") {
        (if reason.contains("interrupted") { Outcome::Interrupted } else { Outcome::Rejected }, "")
    } else if is_command {
        // A permission rule's refusal is plain text.
        match content.split_once("\nstdout: ") {
            Some((_, rest)) => (Outcome::Succeeded, rest.trim_suffix("\nreturncode: 0").trim_suffix("\nstderr: ")),
            None => (Outcome::Unknown, content),
        }
    } else {
        (Outcome::Succeeded, content)
    };
    ToolResult::new(outcome, tool_detail.extract_output(output))
}

/// The command in the message by which a release before 3 tells the model of it.
pub fn decode_legacy_command(content: &str, tool_detail: ToolDetail) -> Option<ActivityItem> {
    let content = content.strip_prefix(SHELL_RESULT_START)?;
    let command = text::find_between(content, "Command: `", "`\n\nWorking directory: ")?;
    let (_, rest) = content.split_once("\n\nExit code: ")?;
    let (status, output) = rest.split_once('\n').unwrap_or((rest, ""));
    let outcome = status.parse().map_or(Outcome::Unknown, Outcome::from_exit_status);
    let output = tool_detail.extract_output(output.trim_start());
    Some(ActivityItem::UserCommand(ToolCall { outcome, output, ..ToolCall::from_command(command) }))
}
