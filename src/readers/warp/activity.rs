//! The calls, their outcomes and the todo list.

use super::tools;
use crate::activity::{Outcome, Todo, TodoChange, TodoStatus, ToolCall, ToolResult, format_diff};
use crate::error::Result;
use crate::readers::{Event, ToolDetail};
use crate::support::protobuf::{self, Message as ProtoMessage};
use crate::support::text;

// The field numbers of both a call and a result.
const CALL_ID: u64 = 1;
const SHELL_COMMAND: u64 = 2;
const FILE_DIFFS: u64 = 6;
// The field numbers of a result.
const CANCELLATION: u64 = 14;
const HOOK_DENIAL: u64 = 43;
// The field numbers of a command's result.
const RUNNING_SNAPSHOT: u64 = 4;
const FINISHED_COMMAND: u64 = 5;
const PERMISSION_DENIAL: u64 = 6;
const BUSY_TERMINAL: u64 = 7;

/// The names of the tools, by their field number in a call.
const TOOL_NAMES: [(u64, &str); 12] = [
    (SHELL_COMMAND, "run_shell_command"),
    (3, "search_codebase"),
    (5, "read_files"),
    (FILE_DIFFS, "apply_file_diffs"),
    (7, "suggest_plan"),
    (9, "grep"),
    (10, "file_glob"),
    (12, "call_mcp_tool"),
    (15, "file_glob"),
    (19, "subagent"),
    (22, "create_documents"),
    (32, "ask_user_question"),
];

/// Sets the fields of `call` from `stored`. An unsupported tool leaves them unchanged.
pub fn fill_call(call: &mut ToolCall, stored: &ProtoMessage) -> Result<()> {
    call.id = text::non_blank(Some(stored.get_text(CALL_ID)));
    let Some((tool, name)) = TOOL_NAMES.into_iter().find(|(tool, _)| stored.has_field(*tool)) else { return Ok(()) };
    call.name = name.into();
    // Some of the other tools never get a result.
    if call.id.is_some() && matches!(tool, SHELL_COMMAND | FILE_DIFFS) {
        call.outcome = Outcome::Pending;
    }
    let arguments = stored.get_message(tool)?;
    if call.has_full_detail {
        call.arguments = protobuf::collect_texts(stored.get_bytes(tool));
        call.diff = if tool == FILE_DIFFS { format_file_diffs(&arguments).ok().flatten() } else { None };
    }
    match name {
        "run_shell_command" => call.command = text::non_blank(Some(arguments.get_text(1))),
        "apply_file_diffs" => {
            // The diffs, new files, deleted files and patches. Each starts with its path.
            for change in (2..=5).flat_map(|number| arguments.iter_repeated(number)) {
                call.edited_files.push(ProtoMessage::parse(change)?.get_text(1));
            }
            call.edited_files.dedup();
            call.subject = text::non_blank(Some(call.edited_files.join(", ")));
        }
        "read_files" => call.subject = text::non_blank(Some(arguments.get_message(1)?.get_text(1))),
        "search_codebase" | "grep" | "call_mcp_tool" => call.subject = text::non_blank(Some(arguments.get_text(1))),
        _ => call.plan = text::non_blank(Some(tools::parse_plan(stored)?)),
    }
    Ok(())
}

/// The replacements, the new files and the hunks of patches in the `arguments` of `apply_file_diffs`.
fn format_file_diffs(arguments: &ProtoMessage) -> Result<Option<String>> {
    let mut diffs = Vec::new();
    for replacement in arguments.iter_repeated(2) {
        let [path, old_text, new_text] = get_texts(replacement, [1, 2, 3])?;
        diffs.push(format_diff(&path, &[(&old_text, &new_text)]));
    }
    for new_file in arguments.iter_repeated(3) {
        let [path, content] = get_texts(new_file, [1, 2])?;
        diffs.push(format_diff(&path, &[("", &content)]));
    }
    for patch in arguments.iter_repeated(5) {
        let patch = ProtoMessage::parse(patch)?;
        for hunk in patch.iter_repeated(3) {
            let [old_text, new_text] = get_texts(hunk, [3, 4])?;
            diffs.push(format_diff(&patch.get_text(1), &[(&old_text, &new_text)]));
        }
    }
    Ok(text::non_blank(Some(diffs.join("\n"))))
}

fn get_texts<const N: usize>(message: &[u8], numbers: [u64; N]) -> Result<[String; N]> {
    let message = ProtoMessage::parse(message)?;
    Ok(numbers.map(|number| message.get_text(number)))
}

pub fn decode_result(stored: &ProtoMessage, tool_detail: ToolDetail) -> Option<Event> {
    let call_id = str::from_utf8(stored.get_bytes(CALL_ID)).ok();
    tool_detail.decode_result(call_id, || decode_outcome(stored, tool_detail).unwrap_or_default())
}

fn decode_outcome(stored: &ProtoMessage, tool_detail: ToolDetail) -> Result<ToolResult> {
    if stored.has_field(SHELL_COMMAND) {
        return decode_command_result(&stored.get_message(SHELL_COMMAND)?, tool_detail);
    }
    let diffs_result = stored.get_message(FILE_DIFFS)?;
    let outcome = if stored.has_field(CANCELLATION) {
        Outcome::Interrupted
    } else if stored.has_field(HOOK_DENIAL) {
        Outcome::Rejected
    } else if diffs_result.fields.is_empty() {
        Outcome::Unknown
    } else {
        Outcome::from_error_flag(diffs_result.has_field(2))
    };
    // A result has the same field number as its call.
    let output = tool_detail.decode_if_full(|| {
        TOOL_NAMES.iter().map(|(tool, _)| protobuf::collect_texts(stored.get_bytes(*tool))).collect()
    });
    Ok(ToolResult::new(outcome, output))
}

fn decode_command_result(result: &ProtoMessage, tool_detail: ToolDetail) -> Result<ToolResult> {
    if result.has_field(PERMISSION_DENIAL) {
        return Ok(ToolResult::new(Outcome::Rejected, String::new()));
    }
    if result.has_field(BUSY_TERMINAL) {
        return Ok(ToolResult::new(Outcome::FAILED, String::new()));
    }
    if result.has_field(RUNNING_SNAPSHOT) {
        let output = result.get_message(RUNNING_SNAPSHOT)?.get_text(1);
        return Ok(ToolResult::new(Outcome::Unknown, tool_detail.extract_output(&output)));
    }
    // Older releases have the output and the status in the result itself.
    let finished = if result.has_field(FINISHED_COMMAND) { &result.get_message(FINISHED_COMMAND)? } else { result };
    let outcome = Outcome::from_exit_status(finished.get_number(2).cast_signed());
    Ok(ToolResult::new(outcome, tool_detail.extract_output(&finished.get_text(1))))
}

/// `update` creates the list, replaces its open items, or has the IDs of completed items.
pub fn decode_todo_change(update: &ProtoMessage) -> Option<TodoChange> {
    const COMPLETION: u64 = 3;
    let operation = update.fields.first().map(|field| field.number).filter(|&number| number <= COMPLETION)?;
    let mut todos = Vec::new();
    for item in update.get_message(operation).ok()?.iter_repeated(1) {
        todos.push(if operation == COMPLETION {
            Todo { id: Some(protobuf::decode_text(item)), text: String::new(), status: TodoStatus::Closed }
        } else {
            let item = ProtoMessage::parse(item).ok()?;
            Todo { id: Some(item.get_text(1)), text: item.get_text(2), status: TodoStatus::Pending }
        });
    }
    Some(if operation == COMPLETION { TodoChange::Merge(todos) } else { TodoChange::Replace(todos) })
}
