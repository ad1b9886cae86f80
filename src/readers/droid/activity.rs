//! The outcomes of calls, the user's shell commands, and why a turn stopped.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::markup::USER_COMMAND_PREFIX;
use crate::activity::{ActivityItem, Outcome, StopReason, ToolCall, ToolResult};
use crate::readers::anthropic::Block;
use crate::readers::{Event, ToolDetail};
use crate::support::json;

/// The client ends a command's result with this, the status and `]`.
const EXIT_STATUS_PREFIX: &str = "[Process exited with code ";
/// A denial has the same message as a cancellation while the tool runs.
const INTERRUPTION_PREFIXES: [&str; 3] =
    ["Tool execution cancelled", "Tool execution was interrupted", "Tool cancelled:"];

/// A command that the user ran with `!`. The client stores it as the JSON text of a user message.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserCommand {
    command: String,
    #[serde(default)]
    stdout: String,
    #[serde(default)]
    stderr: String,
    exit_code: Option<i64>,
}

impl UserCommand {
    pub fn parse(blocks: &[Block]) -> Option<Self> {
        let [Block { text: Some(text), .. }] = blocks else { return None };
        if text.starts_with(USER_COMMAND_PREFIX) { json::parse_document(text.as_bytes()).ok() } else { None }
    }

    pub fn into_events(self, tool_detail: ToolDetail) -> Vec<Event> {
        let mut events = vec![Event::TOOL_RESULT];
        events.extend(tool_detail.decode_item(|| {
            Some(ActivityItem::UserCommand(ToolCall {
                outcome: self.exit_code.map_or(Outcome::Unknown, Outcome::from_exit_status),
                output: tool_detail.extract_output(&[self.stdout, self.stderr].concat()),
                ..ToolCall::from_command(&self.command)
            }))
        }));
        events
    }
}

/// The results in `blocks`.
pub fn decode_results(blocks: &[Block], tool_detail: ToolDetail) -> Vec<Event> {
    let mut events = Vec::new();
    for block in blocks {
        if &*block.kind == "tool_result" {
            events
                .extend(tool_detail.decode_result(block.tool_use_id.as_deref(), || decode_result(block, tool_detail)));
        }
    }
    events
}

fn decode_result(block: &Block, tool_detail: ToolDetail) -> ToolResult {
    let output = tool_detail.decode_output(block.content);
    let (body, last_line) = output.rsplit_once('\n').unwrap_or(("", &output));
    if let Some(Ok(exit_status)) = last_line.strip_circumfix(EXIT_STATUS_PREFIX, ']').map(str::parse) {
        let body = body.trim_prefix(format!("Error: Command failed (exit code: {exit_status})\n").as_str());
        // The client tolerates some statuses, and other tools can return any text.
        if block.is_error == Some(true) || exit_status == 0 {
            return ToolResult::new(Outcome::from_exit_status(exit_status), body.trim_end().into());
        }
    }
    let message = output.trim_prefix("Error: ");
    let outcome = match block.is_error {
        _ if output == "__TOOL_RESULT_PENDING__" => Outcome::Pending,
        Some(true) if INTERRUPTION_PREFIXES.iter().any(|prefix| message.starts_with(prefix)) => Outcome::Interrupted,
        is_error => return ToolResult::new(Outcome::from_error_flag(is_error == Some(true)), output),
    };
    ToolResult::new(outcome, String::new())
}

/// `reason` is that field of an `agent_turn_outcome` record.
pub fn decode_stop_reason(reason: Option<&RawValue>) -> Option<StopReason> {
    match json::decode_lenient::<String>(reason).as_str() {
        "model_usage_exhausted" | "model_rate_limited" => Some(StopReason::UsageLimit),
        "cancelled" | "permission_rejected" | "process_exit" => Some(StopReason::Interrupted),
        reason if reason == "error" || reason.starts_with("model_") => Some(StopReason::Error),
        _ => None,
    }
}
