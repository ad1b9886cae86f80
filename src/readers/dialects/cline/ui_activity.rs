//! The activity in `ui_messages.json`.
//!
//! Its records have a command's output, but no outcomes. Cline quotes the results in the record of the next request.
//! Roo Code has them only in the API history. No ID links either to a call, so they are matched by target and time.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use serde_json::Value;

use super::activity::{COMMAND_TOOL, decode_progress, decode_result, is_edit_tool};
use super::record::TaskRecord;
use crate::activity::{ActivityItem, ActivityRecord, StopReason, ToolCall, ToolResult};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};
use crate::support::project_paths::get_file_name;

/// What Cline appends to a command that needs approval.
const APPROVAL_SUFFIX: &str = "REQ_APP";

/// What identifies a call in both files.
#[derive(PartialEq, Eq, Hash)]
enum CallTarget {
    Command(String),
    /// The directory is omitted, as the UI shows a relative path where the model may have given an absolute one.
    FileName(String),
    /// The name of a file or directory that is read. Such calls are matched only for their output, with full detail.
    ReadName(String),
}

impl CallTarget {
    fn from_command(command: &str) -> Self {
        Self::Command(command.trim().into())
    }

    fn from_path(path: &str) -> Self {
        Self::FileName(get_file_name(path).into())
    }

    fn from_read_path(path: &str) -> Self {
        Self::ReadName(get_file_name(path).into())
    }

    fn from_call(call: &ToolCall) -> Option<Self> {
        match &call.command {
            Some(command) => Some(Self::from_command(command)),
            None if call.edited_files.is_empty() && call.has_full_detail => {
                Some(Self::from_read_path(call.subject.as_ref()?))
            }
            None => Some(Self::from_path(call.edited_files.first()?)),
        }
    }
}

struct UiCall {
    event_index: usize,
    time: Timestamp,
    /// The number of requests before the call, which is the same for the calls of one reply.
    request_count: usize,
}

#[derive(Default)]
pub struct UiActivity {
    calls: Vec<UiCall>,
    request_count: usize,
    /// For each target, the results and the times at which they were sent to the model, oldest first.
    results: HashMap<CallTarget, VecDeque<(Timestamp, ToolResult)>>,
    last_command_index: Option<usize>,
    stop_reason: Option<StopReason>,
}

impl UiActivity {
    /// Adds the activity of `record` to `events`. The record's own events start at `start_index`.
    pub fn apply_record(
        &mut self,
        record: &TaskRecord,
        events: &mut Vec<Event>,
        start_index: usize,
        tool_detail: ToolDetail,
    ) {
        let text: BorrowedStr = json::decode_lenient(record.text);
        let name = record.get_ui_type();
        if let Some(Event::ToolCall(Some(call))) = events.get_mut(start_index) {
            if let Some(time) = record.ts.0 {
                self.calls.push(UiCall { event_index: start_index, time, request_count: self.request_count });
            }
            if name == "command" {
                call.command = Some(text.trim_suffix(APPROVAL_SUFFIX).into());
                self.last_command_index = Some(start_index);
            } else if call.name == "appliedDiff" && call.edited_files.is_empty() {
                let fields = parse_fields(&text);
                for diff in fields["batchDiffs"].as_array().into_iter().flatten() {
                    call.edited_files.extend(diff["path"].as_str().map(str::to_owned));
                }
            }
            return;
        }
        let mut item = None;
        match name {
            "command_output" => {
                if let Some(Event::ToolCall(Some(call))) = self.last_command_index.map(|index| &mut events[index]) {
                    if !call.output.is_empty() {
                        call.output.push('\n');
                    }
                    call.output.push_str(text.trim_end());
                    if tool_detail != ToolDetail::Full {
                        call.output = tool_detail.extract_output(&call.output);
                    }
                }
            }
            "api_req_started" => self.apply_request(&parse_fields(&text), record.ts.0, tool_detail),
            "api_req_failed" => self.stop_reason = Some(StopReason::from_error_message(&text)),
            "payment_required_prompt" => self.stop_reason = Some(StopReason::UsageLimit),
            "user_feedback" | "completion_result" => self.stop_reason = None,
            "task_progress" => item = decode_progress(&text),
            "user_edit_todos" => {
                item = ToolCall::new(name, &parse_fields(&text)).todo_change.map(ActivityItem::TodoChange);
            }
            _ => {}
        }
        events.extend(item.map(|item| ActivityRecord::Item(item).into()));
    }

    fn apply_request(&mut self, fields: &Value, time: Option<Timestamp>, tool_detail: ToolDetail) {
        self.request_count += 1;
        self.stop_reason = match fields["cancelReason"].as_str() {
            Some("user_cancelled") => Some(StopReason::Interrupted),
            Some(_) => Some(StopReason::from_error_message(fields["streamingFailedMessage"].as_str().unwrap_or(""))),
            None => None,
        };
        let Some(time) = time else { return };
        // Each result starts with the line `[<tool> for '<argument>'] Result:`.
        let sections: Vec<&str> = fields["request"].as_str().unwrap_or_default().split("'] Result:").collect();
        for [before, result] in sections.array_windows() {
            if let Some((tool, target)) = parse_last_header(before, tool_detail) {
                let result = decode_result(tool, trim_result(result), tool_detail);
                self.results.entry(target).or_default().push_back((time, result));
            }
        }
    }

    /// Whether the outcomes of the calls can only be in the API history.
    pub fn needs_history(&self) -> bool {
        self.results.keys().all(|target| matches!(target, CallTarget::ReadName(_))) && !self.calls.is_empty()
    }

    /// Adds the outcomes in `history`, which has the events of each message of the API history, and its time.
    pub fn apply_history(&mut self, history: impl Iterator<Item = (Option<Timestamp>, Vec<Event>)>) {
        let mut targets_by_id = HashMap::new();
        for (time, events) in history {
            for event in events {
                match event {
                    Event::ToolCall(Some(call)) if let Some(id) = call.id.clone() => {
                        targets_by_id.insert(id, CallTarget::from_call(&call));
                    }
                    Event::Activity(record) => {
                        if let ActivityRecord::Result { call_id, result } = *record
                            && let Some(Some(target)) = targets_by_id.remove(&call_id)
                            && let Some(time) = time
                        {
                            self.results.entry(target).or_default().push_back((time, result));
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// Sets the outcomes of the calls in `events`, and appends the reason why the last turn stopped.
    pub fn finish(mut self, events: &mut Vec<Event>) {
        for (call_index, &UiCall { event_index, time: call_time, request_count }) in self.calls.iter().enumerate() {
            let Event::ToolCall(Some(call)) = &mut events[event_index] else { continue };
            let Some(results) = CallTarget::from_call(call).and_then(|target| self.results.get_mut(&target)) else {
                continue;
            };
            // An earlier result is a copy from a resumed task, or that of a call which the UI does not show.
            while results.pop_front_if(|(time, _)| *time < call_time).is_some() {}
            // A call can lack a result, and must not take that of a call in a later reply.
            let later_calls = &self.calls[call_index..];
            let next_reply_call =
                later_calls.get(later_calls.partition_point(|call| call.request_count == request_count));
            let deadline = next_reply_call.map_or(Timestamp::MAX, |call| call.time);
            if let Some((_, result)) = results.pop_front_if(|(time, _)| *time < deadline) {
                call.outcome = result.outcome;
                // The UI has the output of commands only.
                if call.has_full_detail && call.output.is_empty() {
                    call.output = result.output;
                }
            }
        }
        events.extend(self.stop_reason.map(|reason| ActivityRecord::Item(ActivityItem::Stop(reason)).into()));
    }
}

fn parse_fields(text: &str) -> Value {
    json::parse_document(text.as_bytes()).unwrap_or_default()
}

/// `section` without the client's context, and without the start of the next result's header.
fn trim_result(section: &str) -> &str {
    let end = section.rfind("\n\n<environment_details>").or_else(|| {
        let offset = section.rfind("\n\n[")?;
        parse_last_header(&section[offset..], ToolDetail::Full).map(|_| offset)
    });
    &section[..end.unwrap_or(section.len())]
}

/// The tool and the target, if `text` ends with `[<tool> for '<argument>` of a call that is matched.
fn parse_last_header(text: &str, tool_detail: ToolDetail) -> Option<(&str, CallTarget)> {
    for (offset, separator) in text.rmatch_indices(" for '") {
        let name_start = text[..offset].trim_end_matches(|c: char| c.is_ascii_lowercase() || c == '_');
        if !name_start.strip_suffix('[').is_some_and(|before| before.is_empty() || before.ends_with('\n')) {
            continue;
        }
        let argument = &text[offset + separator.len()..];
        return match &text[name_start.len()..offset] {
            COMMAND_TOOL => Some((COMMAND_TOOL, CallTarget::from_command(argument))),
            tool if is_edit_tool(tool) => Some((tool, CallTarget::from_path(argument))),
            tool if tool_detail == ToolDetail::Full => Some((tool, CallTarget::from_read_path(argument))),
            _ => None,
        };
    }
    None
}
