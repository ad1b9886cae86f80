//! The activity in Antigravity's steps: outcomes of calls, and why a turn stopped.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::database::PLANNER_RESPONSE;
use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, ToolResult};
use crate::error::Result;
use crate::readers::{Event, ToolDetail};
use crate::support::protobuf::Message as Proto;
use crate::support::{json, protobuf, text};

const ERROR_MESSAGE_TYPE: u64 = 17;
const HOOK_DENIAL_PREFIX: &str = "denied by pre-tool hook";

/// The number and the name of each status in which a step has ended.
const STATUS_OUTCOMES: [(u64, &str, Outcome); 6] = [
    (3, "DONE", Outcome::Succeeded),
    (4, "INVALID", Outcome::FAILED),
    (5, "CLEARED", Outcome::Unknown),
    (6, "CANCELED", Outcome::Interrupted),
    (7, "ERROR", Outcome::FAILED),
    (12, "INTERRUPTED", Outcome::Interrupted),
];

/// The fields of a step that describe how it ended, from either encoding.
pub struct StepActivity {
    /// Empty unless the step ran a tool.
    pub call_id: String,
    /// From the step's status.
    outcome: Outcome,
    is_reply: bool,
    is_error_message: bool,
    is_denied: bool,
    exit_status: Option<i64>,
    /// The output of the tool.
    output: String,
    error_message: String,
    http_status: u64,
}

impl StepActivity {
    pub fn decode(step: &Proto, tool_detail: ToolDetail) -> Result<Self> {
        let status = step.get_number(4);
        let status = STATUS_OUTCOMES.iter().find(|(number, ..)| *number == status);
        let is_error_message = step.get_number(1) == ERROR_MESSAGE_TYPE;
        let error = if is_error_message { step.get_message(24)?.get_message(3)? } else { step.get_message(31)? };
        let command = step.get_message(28)?;
        let mut is_denied = command.get_number(14) != 0;
        for interaction in step.iter_repeated(147) {
            let response = Proto::parse(interaction)?.get_message(2)?;
            is_denied |= response.has_field(21) && response.get_message(21)?.get_number(1) == 0;
        }
        let call_id = step.get_message(5)?.get_message(4)?.get_text(1);
        let output = if tool_detail == ToolDetail::Full && !call_id.is_empty() && !step.has_field(28) {
            collect_tool_texts(step)
        } else {
            tool_detail.extract_output(&command.get_message(21)?.get_first_text(&[1, 2]))
        };
        Ok(Self {
            call_id,
            outcome: status.map_or(Outcome::Pending, |(.., outcome)| *outcome),
            is_reply: step.get_number(1) == u64::from(PLANNER_RESPONSE),
            is_error_message,
            is_denied,
            // A negative `int32` is sign-extended.
            exit_status: if command.has_field(6) { Some(command.get_number(6).cast_signed()) } else { None },
            output,
            error_message: error.get_first_text(&[2, 1]),
            http_status: error.get_number(7),
        })
    }

    pub fn into_events(self, tool_detail: ToolDetail) -> Vec<Event> {
        let mut events = Vec::from_iter(self.find_stop_reason().map(|reason| ActivityItem::Stop(reason).into()));
        if !self.call_id.is_empty() {
            events.push(self.into_result(tool_detail).into());
        }
        events
    }

    fn find_stop_reason(&self) -> Option<StopReason> {
        let is_call = !self.call_id.is_empty();
        if self.outcome == Outcome::Interrupted && !self.is_denied && (is_call || self.is_reply) {
            Some(StopReason::Interrupted)
        } else if is_call || !self.is_error_message || self.outcome == Outcome::Unknown {
            None
        } else if self.http_status == 429 {
            Some(StopReason::UsageLimit)
        } else {
            Some(StopReason::from_error_message(&self.error_message))
        }
    }

    fn into_result(self, tool_detail: ToolDetail) -> ActivityRecord {
        let other_outcome = if self.is_denied || self.error_message.starts_with(HOOK_DENIAL_PREFIX) {
            Outcome::Rejected
        } else if self.is_error_message {
            Outcome::FAILED
        } else {
            self.outcome
        };
        let outcome = match other_outcome {
            // The step of a command is done whatever its exit status.
            Outcome::Succeeded => self.exit_status.map_or(Outcome::Unknown, Outcome::from_exit_status),
            outcome => outcome,
        };
        let output = if self.output.is_empty() { tool_detail.extract_output(&self.error_message) } else { self.output };
        let command_result = ToolResult::new(outcome, output.replace("\r\n", "\n"));
        ActivityRecord::UnnamedResult { call_id: self.call_id, command_result, other_outcome }
    }
}

/// Each tool has its own message, with its arguments and its result. That of a generic tool has the result in field 2.
fn collect_tool_texts(step: &Proto) -> String {
    const GENERIC_TOOL: u64 = 140;
    /// The metadata, an error message, the error, the permissions and the interactions.
    const COMMON_FIELDS: [u64; 5] = [5, 24, 31, 133, 147];
    if let Ok(generic) = step.get_message(GENERIC_TOOL)
        && generic.has_field(2)
    {
        return protobuf::collect_texts(generic.get_bytes(2));
    }
    let mut fields = step.fields.iter().filter(|field| !COMMON_FIELDS.contains(&field.number));
    fields.find_map(|field| text::non_blank(Some(protobuf::collect_texts(field.raw)))).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExportedTrajectory {
    trajectory: Option<Box<Self>>,
    steps: Option<Vec<ExportedStep>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExportedStep {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    metadata: Value,
    run_command: Value,
    error: Value,
    error_message: Value,
    completed_interactions: Vec<Value>,
}

/// One item for each step of the export at `path`. The file is parsed again, so that the dialogue's pass skips output.
pub fn read_exported_steps(path: &Path, tool_detail: ToolDetail) -> Vec<StepActivity> {
    let mut root: ExportedTrajectory = json::read_file(path).unwrap_or_default();
    let steps = root.trajectory.take().map_or(root.steps, |inner| inner.steps);
    steps.iter().flatten().map(|step| StepActivity::from_exported(step, tool_detail)).collect()
}

impl StepActivity {
    fn from_exported(step: &ExportedStep, tool_detail: ToolDetail) -> Self {
        let status = STATUS_OUTCOMES.iter().find(|(_, name, _)| step.status.ends_with(name));
        let is_error_message = step.kind.ends_with("ERROR_MESSAGE");
        let error = if is_error_message { &step.error_message["error"] } else { &step.error };
        let output = &step.run_command["combinedOutput"];
        let mut permissions = step.completed_interactions.iter().map(|item| &item["response"]["permission"]);
        Self {
            call_id: step.metadata["toolCall"]["id"].as_str().unwrap_or_default().into(),
            outcome: status.map_or(Outcome::Pending, |(.., outcome)| *outcome),
            is_reply: step.kind.ends_with("PLANNER_RESPONSE"),
            is_error_message,
            is_denied: step.run_command["userRejected"] == true
                || permissions.any(|permission| permission.is_object() && permission["allow"] != true),
            exit_status: step.run_command["exitCode"].as_i64(),
            output: tool_detail
                .extract_output(output["full"].as_str().or(output["truncated"].as_str()).unwrap_or_default()),
            error_message: error["shortError"]
                .as_str()
                .or(error["userErrorMessage"].as_str())
                .unwrap_or_default()
                .into(),
            http_status: error["errorCode"].as_u64().unwrap_or_default(),
        }
    }
}
