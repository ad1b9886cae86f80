//! The activity in oh-my-pi's tool results: outcomes, changed files and the todo list.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::activity::{ActivityItem, Outcome, Todo, TodoChange, TodoStatus, ToolResult};
use crate::readers::dialects::pi::EntryKind;
use crate::readers::{Event, ToolDetail};
use crate::support::json;

const DENIAL_PREFIXES: [&str; 2] = ["Tool call denied by ", "Tool call rejected by user"];

#[derive(Deserialize)]
struct ResultEntry<'a> {
    #[serde(borrow)]
    message: ResultMessage<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultMessage<'a> {
    tool_call_id: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    details: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultDetails {
    exit_code: Option<i64>,
    diff: Option<String>,
    path: Option<String>,
    edited_paths: Option<Vec<String>>,
}

/// The activity in the `toolResult` entry `line`.
pub fn decode_result(kind: &EntryKind, line: &[u8], tool_detail: ToolDetail) -> Vec<Event> {
    if !tool_detail.has_activity() {
        return Vec::new();
    }
    let Ok(ResultEntry { message }) = json::parse_record(line) else { return Vec::new() };
    let details: ResultDetails = json::decode_lenient(message.details);
    let mut output = tool_detail.decode_output(message.content);
    let outcome = match details.exit_code {
        Some(exit_status) => Outcome::from_exit_status(exit_status),
        None if !kind.is_error => Outcome::Succeeded,
        None if DENIAL_PREFIXES.iter().any(|prefix| output.starts_with(prefix)) => Outcome::Rejected,
        None if output.ends_with("Command aborted") => Outcome::Interrupted,
        None => Outcome::FAILED,
    };
    // The client's notes follow the output of a command, starting with the duration.
    if let Some((body, _)) = output.rsplit_once("\n[took ") {
        output.truncate(body.trim_end().len());
    }
    let diff = tool_detail.decode_if_full(|| details.diff);
    let result = ToolResult::new(outcome, output).with_diff(diff);
    let mut events = Vec::from_iter(tool_detail.decode_result(message.tool_call_id.as_deref(), || result));
    match kind.tool_name {
        // The paths of an edit are inside its script, and the arguments of `todo` are only an operation on the list.
        "edit" if !kind.is_error => {
            let paths = details.edited_paths.unwrap_or_else(|| Vec::from_iter(details.path));
            events.extend((!paths.is_empty()).then(|| ActivityItem::ChangedFiles(paths).into()));
        }
        "todo" | "todo_write" if !kind.is_error => events.extend(decode_todos(&json::decode_value(message.details))),
        _ => {}
    }
    events
}

/// The complete list in the `phases` of `state`.
pub fn decode_todos(state: &Value) -> Option<Event> {
    let mut todos = Vec::new();
    for task in state["phases"].as_array()?.iter().filter_map(|phase| phase["tasks"].as_array()).flatten() {
        let mut todo = Todo::from_fields(task.as_object()?);
        if task["status"] == "abandoned" {
            todo.status = TodoStatus::Closed;
        }
        todos.push(todo);
    }
    Some(ActivityItem::TodoChange(TodoChange::Replace(todos)).into())
}
