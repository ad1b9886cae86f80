//! The activity in a rollout, other than the calls: results, changed files, plans, and why a turn stopped.

use std::collections::BTreeMap;

use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::line_prefix::LinePrefix;
use crate::activity::{ActivityItem, ActivityRecord, Outcome, StopReason, ToolCall, ToolResult, format_diff};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};
use crate::support::text;

const PAYLOAD_TYPES: [&str; 7] =
    ["exec_command_end", "patch_apply_end", "turn_aborted", "task_complete", "error", "thread_goal_updated", ""];
const ITEM_TYPES: [&str; 4] = ["CommandExecution", "FileChange", "Plan", ""];
/// The client puts a header before the output of a command, within this many bytes of raw JSON.
const HEADER_WINDOW: usize = 256;
/// The client writes these in place of the output of a call that did not finish.
const REJECTION_PREFIXES: [&str; 2] = ["exec command rejected by user", "patch rejected"];
const ABORT_NOTICE: &str = "aborted by user";
const HEADER_PREFIXES: [&str; 3] = ["Exit code: ", "Chunk ID: ", "Wall time: "];

#[derive(Deserialize)]
struct ActivityLine<'a> {
    #[serde(borrow)]
    payload: Option<ActivityFields<'a>>,
}

/// The fields of a payload, or of the item in it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ActivityFields<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    item: Option<Box<ActivityFields<'a>>>,
    id: Option<String>,
    call_id: Option<String>,
    output: Option<&'a RawValue>,
    aggregated_output: Option<&'a RawValue>,
    exit_code: Option<i64>,
    success: Option<bool>,
    status: Value,
    source: Value,
    command: Value,
    changes: Option<BTreeMap<String, &'a RawValue>>,
    text: Option<String>,
    error: Value,
    codex_error_info: Value,
    goal: Value,
}

/// A line with an unexpected schema has no activity.
pub fn decode_activity(line: &[u8], prefix: &LinePrefix, tool_detail: ToolDetail) -> Vec<Event> {
    let may_have_activity = PAYLOAD_TYPES.contains(&prefix.payload_kind)
        || prefix.payload_kind.ends_with("_output")
        || (prefix.payload_kind == "item_completed" && ITEM_TYPES.contains(&prefix.item_kind));
    if !may_have_activity {
        return Vec::new();
    }
    if let Some(record) = decode_without_output(line, prefix, tool_detail) {
        return vec![record.into()];
    }
    let mut fields = match json::parse_record(line) {
        Ok(ActivityLine { payload: Some(payload) }) => payload,
        // Before September 2025 a line was the bare payload.
        Ok(ActivityLine { payload: None }) => json::parse_record(line).unwrap_or_default(),
        Err(_) => return Vec::new(),
    };
    if let Some(item) = fields.item.take()
        && &*fields.kind == "item_completed"
    {
        fields = *item;
    }
    fields.into_records(tool_detail).into_iter().map(Event::from).collect()
}

/// A paginated rollout has the output of a command twice, in most of its bytes. With the client's key order, only
/// the header of one copy and the tail of the other are read.
fn decode_without_output(line: &[u8], prefix: &LinePrefix, tool_detail: ToolDetail) -> Option<ActivityRecord> {
    const OUTPUT_KEY: &[u8] = b",\"aggregated_output\":";
    if tool_detail != ToolDetail::Full
        && prefix.ordinal.is_some()
        && !prefix.call_id.is_empty()
        && let Some(output) = prefix.output
    {
        let header = String::from_utf8_lossy(&output[..output.len().min(HEADER_WINDOW)]);
        let result = ToolResult::new(parse_header(&header)?, String::new());
        return Some(ActivityRecord::Result { call_id: prefix.call_id.into(), result });
    }
    if prefix.item_kind != "CommandExecution" {
        return None;
    }
    // Quotes inside a string are escaped, so these keys cannot match in the output.
    let start = memmem::find(line, OUTPUT_KEY)?;
    let end = start + memmem::rfind(&line[start..], b",\"exit_code\":")?;
    let other_fields = [&line[..start], &line[end..]].concat();
    let item = json::parse_record::<ActivityLine>(&other_fields).ok()?.payload?.item?;
    let output =
        tool_detail.decode_json_output(simdutf8::basic::from_utf8(line.get(start + OUTPUT_KEY.len()..end)?).ok()?)?;
    Some(item.into_execution(output))
}

impl ActivityFields<'_> {
    fn into_records(self, tool_detail: ToolDetail) -> Vec<ActivityRecord> {
        let item = match &*self.kind {
            "CommandExecution" | "exec_command_end" => {
                let output = tool_detail.decode_output(self.aggregated_output);
                return vec![self.into_execution(output)];
            }
            "FileChange" | "patch_apply_end" => return self.into_file_change(tool_detail),
            kind if kind.ends_with("_output") => {
                let result = decode_call_output(self.output, tool_detail);
                return Vec::from_iter(self.call_id.map(|call_id| ActivityRecord::Result { call_id, result }));
            }
            "Plan" => ActivityItem::Plan(self.text.unwrap_or_default()),
            "turn_aborted" => ActivityItem::Stop(StopReason::Interrupted),
            "task_complete" if !self.error.is_null() => {
                ActivityItem::Stop(classify_error(&self.error["codex_error_info"]))
            }
            "error" => ActivityItem::Stop(classify_error(&self.codex_error_info)),
            "thread_goal_updated" if self.goal["status"] == "complete" => ActivityItem::GoalEnded,
            _ => return Vec::new(),
        };
        vec![ActivityRecord::Item(item)]
    }

    fn get_outcome(&self) -> Outcome {
        match (self.status.as_str(), self.exit_code, self.success) {
            (Some("declined"), ..) => Outcome::Rejected,
            (_, Some(exit_status), _) => Outcome::from_exit_status(exit_status),
            (Some("failed"), ..) | (.., Some(false)) => Outcome::FAILED,
            (Some("completed"), ..) | (.., Some(true)) => Outcome::Succeeded,
            _ => Outcome::Unknown,
        }
    }

    fn into_execution(self, output: String) -> ActivityRecord {
        let mut call = ToolCall::new("shell", &json!({"command": self.command}));
        call.apply_result(ToolResult::new(self.get_outcome(), output));
        if self.source == "user_shell" {
            return ActivityRecord::Item(ActivityItem::UserCommand(call));
        }
        ActivityRecord::Execution(ToolCall { id: self.call_id.or(self.id), ..call })
    }

    fn into_file_change(self, tool_detail: ToolDetail) -> Vec<ActivityRecord> {
        let outcome = self.get_outcome();
        let mut records = Vec::new();
        let changes = self.changes.unwrap_or_default();
        let id = self.call_id.or(self.id);
        if tool_detail == ToolDetail::Full {
            // A patch that a script applied has no call of its own.
            let diffs = Vec::from_iter(changes.iter().map(|(path, change)| format_change(path, change)));
            let edited_files = Vec::from_iter(changes.keys().cloned());
            records.push(ActivityRecord::Execution(ToolCall {
                id,
                outcome,
                subject: Some(edited_files.join(", ")),
                edited_files,
                diff: text::non_blank(Some(diffs.join("\n"))),
                ..tool_detail.create_call("apply_patch", &Value::Null)
            }));
        } else if let Some(call_id) = id {
            records.push(ActivityRecord::Result { call_id, result: ToolResult::new(outcome, String::new()) });
        }
        if outcome == Outcome::Succeeded {
            let paths = changes.into_keys().collect();
            records.push(ActivityRecord::Item(ActivityItem::ChangedFiles(paths)));
        }
        records
    }
}

/// In older releases the fields of `change` are in an object under its type.
fn format_change(path: &str, change: &RawValue) -> String {
    let change = json::decode_value(Some(change));
    let fields = ["add", "delete", "update"].iter().find_map(|kind| change.get(kind)).unwrap_or(&change);
    let content = fields["content"].as_str().unwrap_or_default();
    if let Some(hunks) = fields["unified_diff"].as_str() {
        format!("--- {path}\n+++ {}\n{}", fields["move_path"].as_str().unwrap_or(path), hunks.trim_end_matches('\n'))
    } else if change["type"] == "delete" || change.get("delete").is_some() {
        format_diff(path, &[(content, "")])
    } else {
        format_diff(path, &[("", content)])
    }
}

fn classify_error(error_info: &Value) -> StopReason {
    match error_info.as_str() {
        Some("usage_limit_exceeded") => StopReason::UsageLimit,
        Some("context_window_exceeded") => StopReason::TokenLimit,
        _ => StopReason::Error,
    }
}

/// The output for the model has no status field. That of a command is in a header, or in older releases in JSON.
fn decode_call_output(output: Option<&RawValue>, tool_detail: ToolDetail) -> ToolResult {
    let raw = output.map_or("", RawValue::get);
    let start = &raw[..raw.floor_char_boundary(HEADER_WINDOW)];
    if start.starts_with(r#""{\"output\":"#)
        && let Ok(encoded) = serde_json::from_str::<String>(raw)
        && let Ok(body) = serde_json::from_str::<Value>(&encoded)
    {
        let outcome = body["metadata"]["exit_code"].as_i64().map_or(Outcome::Unknown, Outcome::from_exit_status);
        return ToolResult::new(outcome, tool_detail.extract_output(body["output"].as_str().unwrap_or_default()));
    }
    let tail = tool_detail.decode_output(output);
    let Some(outcome) = parse_header(start) else { return ToolResult::new(Outcome::Unknown, tail) };
    match tail.split_once("Output:") {
        Some((_, body)) if HEADER_PREFIXES.iter().any(|prefix| tail.starts_with(prefix)) => {
            ToolResult::new(outcome, body.trim_prefix('\n').to_owned())
        }
        _ => ToolResult::new(outcome, tail),
    }
}

/// `start` is the start of a raw JSON string. `None` if it has no header or notice.
fn parse_header(start: &str) -> Option<Outcome> {
    let header = start.strip_prefix('"')?.split("Output:").next()?;
    if REJECTION_PREFIXES.iter().any(|prefix| header.starts_with(prefix)) {
        return Some(Outcome::Rejected);
    }
    let has_header = HEADER_PREFIXES.iter().any(|prefix| header.starts_with(prefix));
    if header.starts_with(ABORT_NOTICE) || (has_header && header.contains(ABORT_NOTICE)) {
        return Some(Outcome::Interrupted);
    }
    if !has_header {
        return None;
    }
    let status =
        ["Exit code: ", "Process exited with code "].iter().find_map(|label| text::find_between(header, label, "\\n"));
    Some(status.and_then(|status| status.parse().ok()).map_or(Outcome::Unknown, Outcome::from_exit_status))
}
