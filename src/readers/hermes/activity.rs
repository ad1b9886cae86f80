//! The activity in Hermes's rows: outcomes of calls, and why a turn stopped.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::tools::DENIAL_PREFIX;
use crate::activity::{Outcome, StopReason, ToolResult, format_readable, split_last_line};
use crate::readers::ToolDetail;

/// The client stores these instead of a tool's result.
const INTERRUPTION_PREFIXES: [&str; 2] = ["[Tool execution cancelled", "[Tool execution skipped"];
const EXCEPTION_PREFIX: &str = "Error executing tool";
const INTERRUPTION_LINE: &str = "[Command interrupted]";
const INTERRUPTION_EXIT_STATUS: i64 = 130;
const INTERRUPTION_NOTICE_PREFIX: &[u8] = b"Operation interrupted";

/// The JSON object in which the client wraps the output of a tool.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResultEnvelope<'a> {
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    exit_code: Value,
    status: Value,
    success: Value,
    error: Value,
}

/// `content` is that of a tool's row. Hints and the text of `/steer` can follow its JSON object.
pub fn decode_result(content: &[u8], tool_detail: ToolDetail) -> ToolResult {
    if content.starts_with(b"{")
        && let Ok(envelope) = ResultEnvelope::deserialize(&mut serde_json::Deserializer::from_slice(content))
    {
        let mut result = envelope.decode_result(tool_detail);
        if tool_detail == ToolDetail::Full && envelope.output.is_none() {
            let fields = Value::deserialize(&mut serde_json::Deserializer::from_slice(content)).unwrap_or_default();
            result.output = format_readable(&fields);
            return result.with_diff(fields["diff"].as_str().map(str::to_owned));
        }
        return result;
    }
    if INTERRUPTION_PREFIXES.iter().any(|prefix| content.starts_with(prefix.as_bytes())) {
        ToolResult::new(Outcome::Interrupted, String::new())
    } else if content.starts_with(EXCEPTION_PREFIX.as_bytes()) {
        ToolResult::new(Outcome::FAILED, tool_detail.extract_output(&String::from_utf8_lossy(content)))
    } else {
        ToolResult::new(Outcome::Unknown, tool_detail.decode_if_full(|| String::from_utf8_lossy(content).into()))
    }
}

impl ResultEnvelope<'_> {
    fn decode_result(&self, tool_detail: ToolDetail) -> ToolResult {
        let error = self.error.as_str().unwrap_or_default();
        let mut output = tool_detail.decode_output(self.output);
        let outcome = match (self.status.as_str(), self.exit_code.as_i64()) {
            (Some("blocked"), _) => Outcome::Rejected,
            // A script that ran has an `output`, and its stderr is in `error`.
            _ if self.output.is_none() && error.starts_with(DENIAL_PREFIX) => Outcome::Rejected,
            (Some("pending_approval"), _) => Outcome::Pending,
            (Some("cancelled" | "interrupted"), _) => Outcome::Interrupted,
            (_, Some(INTERRUPTION_EXIT_STATUS)) if split_last_line(&output).1 == INTERRUPTION_LINE => {
                Outcome::Interrupted
            }
            // -1 means that the command could not be started.
            (_, Some(-1)) => Outcome::FAILED,
            (_, Some(exit_status)) => Outcome::from_exit_status(exit_status),
            (status, None) => Outcome::from_error_flag(
                !error.is_empty() || self.success == false || matches!(status, Some("error" | "timeout")),
            ),
        };
        if output.is_empty() {
            output = tool_detail.extract_output(error);
        }
        ToolResult::new(outcome, output)
    }
}

/// For an assistant's row. The client stores no row for a request that failed, so a usage limit is not recorded.
pub fn find_stop_reason(content: &[u8], finish_reason: &[u8]) -> Option<StopReason> {
    if content.starts_with(INTERRUPTION_NOTICE_PREFIX) && str::from_utf8(content).is_ok_and(super::markup::is_notice) {
        Some(StopReason::Interrupted)
    } else if finish_reason == b"length" {
        Some(StopReason::TokenLimit)
    } else {
        None
    }
}
