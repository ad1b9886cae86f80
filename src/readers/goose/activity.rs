//! The outcomes of calls, and why a turn stopped.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, ToolResult, format_readable};
use crate::readers::{Event, ToolDetail};
use crate::support::json;

const REJECTION_PREFIXES: [&str; 2] =
    ["The user has declined to run this tool.", "Let the user know the tool call was skipped in goose chat mode."];
const INTERRUPTION_MESSAGE: &str = "Interrupted by the user to make a correction";
/// Releases without `error` blocks store a failed request as a reply with this prefix.
const ERROR_PREFIX: &str = "Ran into this error: ";
/// The shell tool of the releases that record no exit status, and report every command as successful.
const LEGACY_SHELL_TOOL: &str = "developer__shell";

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredResult<'a> {
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultValue<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

#[derive(Default, Deserialize)]
struct CommandStatus {
    exit_code: Option<i64>,
}

/// `stored` is the `toolResult` of a `toolResponse` block.
pub fn decode_result(stored: Option<&RawValue>, tool_detail: ToolDetail) -> ToolResult {
    let StoredResult { value, error } = json::decode_lenient(stored);
    let Some(value) = value else {
        let outcome = match error.as_str() {
            Some(message) if message.ends_with(INTERRUPTION_MESSAGE) => Outcome::Interrupted,
            _ if error.is_null() => Outcome::Unknown,
            _ => Outcome::FAILED,
        };
        return ToolResult::new(outcome, tool_detail.decode_if_full(|| format_readable(&error)));
    };
    // In older releases the value is the content.
    let value: ResultValue = if value.get().starts_with('[') {
        ResultValue { content: Some(value), ..ResultValue::default() }
    } else {
        json::decode_lenient(Some(value))
    };
    let output = tool_detail.decode_output(value.content);
    if let CommandStatus { exit_code: Some(exit_status) } = json::decode_lenient(value.structured_content) {
        let output = output.trim_suffix(format!("Command exited with code {exit_status}").as_str()).trim_end();
        return ToolResult::new(Outcome::from_exit_status(exit_status), output.into());
    }
    if REJECTION_PREFIXES.iter().any(|prefix| output.starts_with(prefix)) {
        return ToolResult::new(Outcome::Rejected, String::new());
    }
    ToolResult::new(Outcome::from_error_flag(value.is_error == Some(true)), output)
}

/// `kind` and `message` are the fields of an `error` block.
pub fn decode_error(kind: Option<&RawValue>, message: Option<&RawValue>) -> ActivityItem {
    ActivityItem::Stop(match json::decode_lenient::<String>(kind).as_str() {
        "creditsExhausted" => StopReason::UsageLimit,
        "contextLengthExceeded" => StopReason::TokenLimit,
        _ => StopReason::from_error_message(&json::decode_lenient::<String>(message)),
    })
}

/// `text` is a reply that has no inference metadata.
pub fn decode_error_reply(text: &str) -> Option<ActivityItem> {
    Some(ActivityItem::Stop(StopReason::from_error_message(text.strip_prefix(ERROR_PREFIX)?)))
}

/// The IDs of the calls of [`LEGACY_SHELL_TOOL`] that have no result yet.
#[derive(Default)]
pub struct LegacyCommands(HashSet<String>);

impl LegacyCommands {
    /// Replaces the success of these calls in `events` with an unknown outcome.
    pub fn correct_outcomes(&mut self, events: &mut [Event]) {
        for event in events {
            match event {
                Event::ToolCall(Some(call)) if call.name == LEGACY_SHELL_TOOL => self.0.extend(call.id.clone()),
                Event::Activity(record) => {
                    if let ActivityRecord::Result { call_id, result } = &mut **record
                        && self.0.remove(call_id)
                        && result.outcome == Outcome::Succeeded
                    {
                        result.outcome = Outcome::Unknown;
                    }
                }
                _ => {}
            }
        }
    }
}
