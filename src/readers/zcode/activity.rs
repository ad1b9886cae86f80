//! How the results of ZCode's calls differ from OpenCode's.

use super::tools::REJECTION_PREFIX;
use crate::activity::{Outcome, ToolResult, split_last_line};
use crate::readers::dialects::opencode::CallState;
use crate::support::json;

/// No field has the exit status. The client starts the output of a failed command with this and the status.
const EXIT_STATUS_PREFIX: &str = "Exit code ";
const INTERRUPTION_LINE: &str = "<error>Command was aborted before completion</error>";
/// The starts of the last line of a command that continues in the background.
const BACKGROUND_PREFIXES: [&str; 3] = [
    "Command did not complete within its ",
    "Command exceeded the assistant-mode blocking budget",
    "Command was manually backgrounded",
];

pub fn decode_result(tool_name: &str, state: &CallState) -> ToolResult {
    if state.error_message.starts_with(REJECTION_PREFIX) {
        return ToolResult::new(Outcome::Rejected, String::new());
    }
    if tool_name != "Bash" {
        return state.decode_result();
    }
    if let Some(result) = decode_failed_command(state) {
        return result;
    }
    let result = state.decode_result();
    let (body, last_line) = split_last_line(&result.output);
    if last_line == INTERRUPTION_LINE {
        ToolResult::new(Outcome::Interrupted, body.into())
    } else if BACKGROUND_PREFIXES.iter().any(|prefix| last_line.starts_with(prefix)) {
        ToolResult::new(Outcome::Unknown, body.into())
    } else {
        result
    }
}

fn decode_failed_command(state: &CallState) -> Option<ToolResult> {
    if !state.output?.get().strip_prefix('"')?.starts_with(EXIT_STATUS_PREFIX) {
        return None;
    }
    let output: String = json::decode_lenient(state.output);
    let text = output.strip_prefix(EXIT_STATUS_PREFIX)?;
    let (status, body) = text.split_once('\n').unwrap_or((text, ""));
    Some(ToolResult::new(Outcome::from_exit_status(status.parse().ok()?), state.tool_detail.extract_output(body)))
}
