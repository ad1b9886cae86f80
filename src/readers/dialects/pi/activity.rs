//! The activity in Pi's messages: outcomes of calls, the user's shell commands, and why a turn stopped.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::activity::{ActivityItem, Outcome, StopReason, ToolCall, ToolResult};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

/// The client ends the result of a failed command with this and the status.
const EXIT_STATUS_PREFIX: &str = "Command exited with code ";

#[derive(Deserialize)]
struct ActivityEntry<'a> {
    #[serde(borrow)]
    message: ActivityMessage<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ActivityMessage<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    tool_call_id: Option<BorrowedStr<'a>>,
    is_error: bool,
    content: Option<&'a RawValue>,
    details: Option<&'a RawValue>,
    command: String,
    output: Option<&'a RawValue>,
    exit_code: Option<i64>,
    cancelled: bool,
    exclude_from_context: bool,
    stop_reason: Option<BorrowedStr<'a>>,
    error_message: Option<String>,
}

/// The activity in the `message` entry `line`, other than its calls.
pub fn decode_activity(line: &[u8], tool_detail: ToolDetail) -> Option<Event> {
    if tool_detail == ToolDetail::None {
        return None;
    }
    let ActivityEntry { message } = json::parse_record(line).ok()?;
    match &*message.role {
        "toolResult" => {
            tool_detail.decode_result(message.tool_call_id.as_deref(), || message.decode_result(tool_detail))
        }
        // With `!!`, the user keeps a command from the model.
        "bashExecution" if !message.exclude_from_context => {
            tool_detail.decode_item(|| Some(message.decode_command(tool_detail)))
        }
        "assistant" => tool_detail.decode_item(|| message.get_stop_reason().map(ActivityItem::Stop)),
        _ => None,
    }
}

impl ActivityMessage<'_> {
    fn decode_result(&self, tool_detail: ToolDetail) -> ToolResult {
        let output = tool_detail.decode_output(self.content);
        if !self.is_error {
            let diff =
                tool_detail.decode_if_full(|| json::decode_value(self.details)["patch"].as_str().map(str::to_owned));
            return ToolResult::new(Outcome::Succeeded, output).with_diff(diff);
        }
        let (body, last_line) = output.rsplit_once('\n').unwrap_or(("", &output));
        match last_line.strip_prefix(EXIT_STATUS_PREFIX) {
            Some(status) => ToolResult::new(Outcome::Failed { exit_status: status.parse().ok() }, body.into()),
            None if last_line == "Command aborted" => ToolResult::new(Outcome::Interrupted, body.into()),
            None => ToolResult::new(Outcome::FAILED, output),
        }
    }

    fn decode_command(&self, tool_detail: ToolDetail) -> ActivityItem {
        let outcome = if self.cancelled {
            Outcome::Interrupted
        } else {
            self.exit_code.map_or(Outcome::Unknown, Outcome::from_exit_status)
        };
        let output = tool_detail.decode_output(self.output);
        ActivityItem::UserCommand(ToolCall { outcome, output, ..ToolCall::from_command(&self.command) })
    }

    fn get_stop_reason(&self) -> Option<StopReason> {
        match self.stop_reason.as_deref()? {
            "error" => Some(StopReason::from_error_message(self.error_message.as_deref().unwrap_or_default())),
            "aborted" => Some(StopReason::Interrupted),
            "length" => Some(StopReason::TokenLimit),
            _ => None,
        }
    }
}
