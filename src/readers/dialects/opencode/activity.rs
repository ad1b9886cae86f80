//! The outcomes of calls and of failed requests, in both versions of the format.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::activity::{Outcome, StopReason, ToolResult};
use crate::readers::ToolDetail;
use crate::support::json;

/// Version 1 records no error type, only these messages.
const REJECTION_PREFIXES: [&str; 3] =
    ["The user rejected permission", "The user has specified a rule", "The user dismissed this question"];
const INTERRUPTION_PREFIX: &str = "Tool execution aborted";

#[derive(Default, Deserialize)]
struct CommandMetadata {
    exit: Option<i64>,
}

/// The fields of a tool's `state`.
pub struct CallState<'a> {
    pub status: &'a str,
    pub output: Option<&'a RawValue>,
    pub metadata: Option<&'a RawValue>,
    pub error_type: &'a str,
    pub error_message: &'a str,
    pub tool_detail: ToolDetail,
}

impl CallState<'_> {
    pub fn decode_result(&self) -> ToolResult {
        let outcome = match self.status {
            "completed" => {
                let metadata: CommandMetadata = json::decode_lenient(self.metadata);
                let outcome = metadata.exit.map_or(Outcome::Succeeded, Outcome::from_exit_status);
                let diff = self
                    .tool_detail
                    .decode_if_full(|| json::decode_value(self.metadata)["diff"].as_str().map(str::to_owned));
                return ToolResult::new(outcome, self.tool_detail.decode_output(self.output)).with_diff(diff);
            }
            "error" if self.error_type == "permission.rejected" => Outcome::Rejected,
            "error" if REJECTION_PREFIXES.iter().any(|prefix| self.error_message.starts_with(prefix)) => {
                Outcome::Rejected
            }
            "error" if self.error_type == "aborted" || self.error_message.starts_with(INTERRUPTION_PREFIX) => {
                Outcome::Interrupted
            }
            "error" => return ToolResult::new(Outcome::FAILED, self.tool_detail.extract_output(self.error_message)),
            _ => Outcome::Pending,
        };
        ToolResult::new(outcome, String::new())
    }
}

/// The error of a failed request: `name` and `data` in version 1, `type` and `message` in version 2.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MessageError {
    #[serde(alias = "type")]
    pub name: Option<String>,
    data: Value,
    message: Value,
}

impl MessageError {
    pub fn get_stop_reason(&self) -> StopReason {
        match self.name.as_deref().unwrap_or_default() {
            "MessageAbortedError" | "aborted" | "AbortError" => StopReason::Interrupted,
            // ZCode's marker, whatever the name of the error.
            _ if self.data["turnResult"] == "cancelled" => StopReason::Interrupted,
            "MessageOutputLengthError" | "ContextOverflowError" => StopReason::TokenLimit,
            "provider.rate-limit" | "provider.quota" => StopReason::UsageLimit,
            _ if self.data["statusCode"] == 429 => StopReason::UsageLimit,
            _ => StopReason::from_error_message(
                self.message.as_str().or(self.data["message"].as_str()).unwrap_or_default(),
            ),
        }
    }
}
