//! The outcome in the state of a call.

use serde_json::value::RawValue;

use crate::activity::{Outcome, ToolResult};
use crate::readers::ToolDetail;
use crate::support::{json, text};

/// The `status` of a failed command's output in the editors is this and the exit status.
const EXIT_STATUS_PREFIX: &str = "Command failed with exit code ";
const DENIAL_PREFIXES: [&str; 2] = ["Permission denied by user", "Command blocked by security policy"];

/// `status` and `output` are the fields of a state. `is_command` is whether its tool is a shell.
pub fn decode_result(
    status: Option<&RawValue>,
    output: Option<&RawValue>,
    is_command: bool,
    tool_detail: ToolDetail,
) -> ToolResult {
    let output = json::decode_value(output);
    let content = output[0]["content"].as_str().unwrap_or_default();
    let outcome = match json::decode_lenient::<String>(status).as_str() {
        "done" if is_command => decode_command_status(output[0]["status"].as_str().unwrap_or_default()),
        "done" => Outcome::Succeeded,
        "errored" => {
            // The terminal client reports `Error (exit code N): STDERR`.
            let first_line = content.lines().next().unwrap_or_default();
            let status = text::find_between(first_line, "Error (exit code ", "): ");
            Outcome::Failed { exit_status: status.and_then(|status| status.parse().ok()) }
        }
        "canceled" if DENIAL_PREFIXES.iter().any(|prefix| content.starts_with(prefix)) => {
            return ToolResult::new(Outcome::Rejected, String::new());
        }
        "canceled" => Outcome::Interrupted,
        "generating" | "generated" | "calling" => Outcome::Pending,
        _ => Outcome::Unknown,
    };
    if tool_detail == ToolDetail::Full {
        let contents = output.as_array().into_iter().flatten().filter_map(|item| item["content"].as_str());
        return ToolResult::new(outcome, Vec::from_iter(contents).join("\n"));
    }
    ToolResult::new(outcome, tool_detail.extract_output(content))
}

/// The terminal client has no such status, and reports a command that fails without writing to stderr as done.
fn decode_command_status(status: &str) -> Outcome {
    match status {
        "Command completed" => Outcome::Succeeded,
        "Command timed out" => Outcome::FAILED,
        _ if status.starts_with("Command failed") => {
            Outcome::Failed { exit_status: status.trim_prefix(EXIT_STATUS_PREFIX).parse().ok() }
        }
        _ => Outcome::Unknown,
    }
}
