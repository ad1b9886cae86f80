//! The activity in Copilot's events: outcomes of calls, the user's shell commands, and why a turn stopped.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::LOG_FILE;
use super::tools::PLAN_TOOL;
use crate::activity::{
    ActivityItem, ActivityRecord, Outcome, StopReason, Todo, TodoChange, ToolCall, ToolResult, split_last_line,
};
use crate::readers::{Event, ToolDetail};
use crate::support::{json, sqlite};

/// The model keeps its todo list in this database, through the `sql` tool.
const SESSION_DATABASE: &str = "session.db";

/// The `data` of a `tool.execution_complete`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Completion<'a> {
    tool_call_id: String,
    success: Value,
    shell_execution: Value,
    file_edits: Value,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// The `result` or the `error` of a [`Completion`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct CompletionDetails<'a> {
    #[serde(borrow, alias = "message")]
    content: Option<&'a RawValue>,
    code: Value,
}

/// The activity in an event of type `kind`, other than the model's calls. Of a sub-agent, only its edits are reported.
pub fn decode_activity(kind: &str, data: Option<&RawValue>, is_subagent: bool, tool_detail: ToolDetail) -> Vec<Event> {
    if kind == "tool.execution_complete" {
        let completion: Completion = json::decode_lenient(data);
        let mut events = Vec::from_iter(completion.decode_changed_files());
        if !is_subagent {
            events.push(completion.decode_result(tool_detail).into());
        }
        return events;
    }
    if is_subagent { Vec::new() } else { Vec::from_iter(decode_item(kind, data).map(Event::from)) }
}

fn decode_item(kind: &str, data: Option<&RawValue>) -> Option<ActivityItem> {
    let decode_data = || json::decode_lenient::<Value>(data);
    match kind {
        "tool.user_requested" => {
            let data = decode_data();
            let call = ToolCall::from_command(data["arguments"]["command"].as_str()?);
            let id = Some(data["toolCallId"].as_str()?.into());
            Some(ActivityItem::UserCommand(ToolCall { id, outcome: Outcome::Pending, ..call }))
        }
        "session.error" => Some(ActivityItem::Stop(classify_error(&decode_data()))),
        "abort" if decode_data()["reason"] == "autopilot_credit_limit" => {
            Some(ActivityItem::Stop(StopReason::UsageLimit))
        }
        "abort" => Some(ActivityItem::Stop(StopReason::Interrupted)),
        "human_response.recorded" => {
            let response = &decode_data()["response"];
            if response["responseKind"] != PLAN_TOOL || response["approved"] != true {
                return None;
            }
            Some(ActivityItem::Plan(response["planContent"].as_str()?.into()))
        }
        "session.autopilot_objective_changed" => {
            let data = decode_data();
            if data["operation"] == "delete" || data["status"] == "completed" {
                Some(ActivityItem::GoalEnded)
            } else {
                None
            }
        }
        _ => None,
    }
}

fn classify_error(data: &Value) -> StopReason {
    match data["errorType"].as_str() {
        Some("quota" | "rate_limit") => StopReason::UsageLimit,
        Some("context_limit") => StopReason::TokenLimit,
        _ if data["statusCode"] == 429 => StopReason::UsageLimit,
        _ => StopReason::Error,
    }
}

impl Completion<'_> {
    /// A call that fails can still have applied some of its edits.
    fn decode_changed_files(&self) -> Option<Event> {
        let paths = self.file_edits.as_array()?.iter().filter_map(|edit| edit["path"].as_str());
        Some(ActivityItem::ChangedFiles(paths.map(str::to_owned).collect()).into())
    }

    fn decode_result(self, tool_detail: ToolDetail) -> ActivityRecord {
        let details: CompletionDetails = json::decode_lenient(self.result.or(self.error));
        let error: CompletionDetails = json::decode_lenient(self.error);
        let other_outcome = match (self.success.as_bool(), error.code.as_str()) {
            (Some(false), Some("denied" | "rejected")) => Outcome::Rejected,
            (Some(is_success), _) => Outcome::from_error_flag(!is_success),
            (None, _) => Outcome::Unknown,
        };
        let mut output = tool_detail.decode_output(details.content);
        let mut exit_status = self.shell_execution["exitCode"].as_i64();
        let (body, last_line) = split_last_line(&output);
        if let Some(status) = parse_status_line(last_line) {
            exit_status.get_or_insert(status);
            output.truncate(body.len());
        }
        let outcome = match exit_status {
            Some(exit_status) => Outcome::from_exit_status(exit_status),
            // `success` is also true for a command that failed or is still running.
            None if other_outcome == Outcome::Succeeded => Outcome::Unknown,
            None => other_outcome,
        };
        let command_result = ToolResult::new(outcome, output);
        ActivityRecord::UnnamedResult { call_id: self.tool_call_id, command_result, other_outcome }
    }
}

/// The exit status in a line such as `<shellId: 1 completed with exit code 3>`. Older releases have no field for it.
fn parse_status_line(line: &str) -> Option<i64> {
    line.strip_circumfix('<', '>')?.rsplit_once(" with exit code ")?.1.parse().ok()
}

/// The current todo list of the session whose log is `log_path`. `None` if it is empty or unreadable.
pub fn read_todo_list(log_path: &Path) -> Option<ActivityItem> {
    if !log_path.ends_with(LOG_FILE) {
        return None;
    }
    let mut todos = Vec::new();
    sqlite::read_snapshot(&log_path.with_file_name(SESSION_DATABASE), |connection| {
        sqlite::for_each_row(connection, "SELECT id, title, status FROM todos ORDER BY rowid", [], |row| {
            let fields = ["id", "title", "status"].into_iter().enumerate();
            let fields = fields.map(|(column, name)| (name.into(), sqlite::get_text(row, column).into()));
            todos.push(Todo::from_fields(&fields.collect()));
            Ok(())
        })
    })
    .ok()?;
    if todos.is_empty() { None } else { Some(ActivityItem::TodoChange(TodoChange::Replace(todos))) }
}
