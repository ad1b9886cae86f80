//! The activity in DSH's events: outcomes of calls, the calls of a script, and why a turn stopped.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, ToolCall, ToolResult, split_last_line};
use crate::readers::{Event, ToolDetail};
use crate::support::json;
use crate::support::json_prefix::JsonPrefix;

/// The last line of a command's result starts with one of these and the status, unless that is 0.
const EXIT_STATUS_PREFIXES: [&str; 3] = ["[exit code: ", "[Command finished with exit code ", "[shell exited: code "];
const SIGNAL_PREFIXES: [&str; 3] = ["[killed by signal: ", "[shell killed by signal: ", "[timed out after "];
const STILL_RUNNING_PREFIX: &str = "[still running after ";
const INTERRUPTION_CODES: [&str; 4] =
    ["ABORTED", "ABORTED_BEFORE_DISPATCH", "TOOL_NOT_STARTED", "TOOL_OUTCOME_UNKNOWN"];
/// A denial has no error code.
const REJECTION_PREFIXES: [&str; 4] =
    ["the user rejected ", "approval for tool ", "approval for escalating ", "The user chose to keep planning"];

/// The fields of a result. Depending on the format version they are in the event's data, its message, or a block.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultFields<'a> {
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    #[serde(alias = "callId")]
    tool_call_id: Value,
    source: Value,
    is_error: Value,
    error: Value,
    /// Only a call from within `run_code` has this and `arguments`.
    name: Value,
    arguments: Value,
}

/// The activity in an event of type `kind`, other than the model's calls.
pub fn decode_activity(kind: &str, data: Option<&RawValue>, tool_detail: ToolDetail) -> Option<Event> {
    match kind {
        "tool/result" => decode_result(json::decode_lenient(data), tool_detail).map(Event::from),
        "tool/ptc-dispatch" => {
            Some(ActivityItem::ToolCall(decode_dispatch(&json::decode_lenient(data), tool_detail)?).into())
        }
        "turn/end" => {
            let reason = find_stop_reason(&json::decode_lenient::<Value>(data)["reason"])?;
            Some(ActivityItem::Stop(reason).into())
        }
        "goal/change" => match &*JsonPrefix::new(data?.get().as_bytes()).get_string("operation")? {
            "clear" | "complete" => Some(ActivityItem::GoalEnded.into()),
            _ => None,
        },
        _ => None,
    }
}

fn decode_result(mut fields: ResultFields, tool_detail: ToolDetail) -> Option<ActivityRecord> {
    let error = fields.error.take();
    let mut call_id = fields.tool_call_id.take();
    if fields.message.is_some() {
        fields = json::decode_lenient(fields.message);
    }
    if call_id.is_null() {
        call_id = fields.source["callId"].clone();
    }
    // Up to v3 the result is a block of a user's message.
    if let Some(content) = fields.content
        && let Some(block) = JsonPrefix::new(content.get().as_bytes()).iter_items().next()
        && block.get_string("type").as_deref() == Some("tool-result")
    {
        fields = json::parse_record(block.get_complete_bytes()?).unwrap_or_default();
    }
    let call_id = fields.tool_call_id.as_str().or(call_id.as_str())?.into();
    let result = fields.decode_status(&error, tool_detail);
    Some(ActivityRecord::UnnamedResult {
        call_id,
        other_outcome: result.outcome,
        command_result: apply_status_line(result),
    })
}

fn decode_dispatch(fields: &ResultFields, tool_detail: ToolDetail) -> Option<ToolCall> {
    let mut call = tool_detail.create_call(fields.name.as_str()?, &fields.arguments);
    let result = fields.decode_status(&fields.error, tool_detail);
    call.apply_result(if call.command.is_some() { apply_status_line(result) } else { result });
    Some(call)
}

impl ResultFields<'_> {
    fn decode_status(&self, error: &Value, tool_detail: ToolDetail) -> ToolResult {
        let output = tool_detail.decode_output(self.content);
        let outcome = if self.is_error != true {
            Outcome::Succeeded
        } else if INTERRUPTION_CODES.iter().any(|code| error["code"] == *code) {
            Outcome::Interrupted
        } else if REJECTION_PREFIXES.iter().any(|prefix| output.trim_prefix("Error: ").starts_with(prefix)) {
            Outcome::Rejected
        } else {
            Outcome::FAILED
        };
        ToolResult::new(outcome, output)
    }
}

/// A command that ran has no `isError`, whatever its exit status: the client appends a status line instead.
fn apply_status_line(result: ToolResult) -> ToolResult {
    if result.outcome != Outcome::Succeeded {
        return result;
    }
    let (body, last_line) = split_last_line(&result.output);
    let status = EXIT_STATUS_PREFIXES.iter().find_map(|prefix| last_line.strip_circumfix(prefix, ']'));
    if let Some(exit_status) = status.and_then(|status| status.parse().ok()) {
        ToolResult::new(Outcome::from_exit_status(exit_status), body.into())
    } else if SIGNAL_PREFIXES.iter().any(|prefix| last_line.starts_with(prefix)) {
        ToolResult::new(Outcome::FAILED, result.output)
    } else if let (output, status_line) = split_last_line(body)
        && status_line.starts_with(STILL_RUNNING_PREFIX)
    {
        ToolResult::new(Outcome::Unknown, output.into())
    } else {
        result
    }
}

fn find_stop_reason(reason: &Value) -> Option<StopReason> {
    let error = &reason["error"];
    Some(match (reason["kind"].as_str()?, error["code"].as_str()) {
        ("aborted" | "interrupted", _) => StopReason::Interrupted,
        ("max-tokens", _) | ("error", Some("CONTEXT_WINDOW_EXCEEDED")) => StopReason::TokenLimit,
        ("error", Some("QUOTA" | "ACCOUNT_QUOTA" | "RATE_LIMIT")) => StopReason::UsageLimit,
        ("error", _) => StopReason::Error,
        _ => return None,
    })
}
