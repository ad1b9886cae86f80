//! The `dialogue` format, with the activity in a key that its reader ignores.

use serde::Serialize;

use super::Transcript;
use crate::activity::{ActivityEntry, ActivityItem, Outcome, StopReason, Todo, TodoChange, TodoStatus, ToolCall};
use crate::error::Result;
use crate::writers::dialogue::write_document;

#[derive(Serialize)]
struct ActivityExtension<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    activity: Option<Vec<EntryJson<'a>>>,
}

#[derive(Serialize)]
struct EntryJson<'a> {
    message_index: usize,
    #[serde(flatten)]
    item: ItemJson<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ItemJson<'a> {
    ToolCall(CallJson<'a>),
    UserCommand(CallJson<'a>),
    ChangedFiles { paths: &'a [String] },
    Todos { merge: bool, todos: Vec<TodoJson<'a>> },
    Plan { text: &'a str },
    GoalEnded,
    Stop { reason: StopReason },
}

#[derive(Serialize)]
struct CallJson<'a> {
    id: Option<&'a str>,
    name: &'a str,
    command: Option<&'a str>,
    subject: Option<&'a str>,
    arguments: &'a str,
    #[serde(flatten)]
    outcome: Outcome,
    output: &'a str,
    diff: Option<&'a str>,
    edited_files: &'a [String],
}

#[derive(Serialize)]
struct TodoJson<'a> {
    id: Option<&'a str>,
    text: &'a str,
    status: TodoStatus,
}

/// The `dialogue` format. If `transcript` has activity, that is in the key `activity`.
pub fn render_json(transcript: &Transcript) -> Result<Vec<u8>> {
    let dialogue = &transcript.dialogue;
    let activity = transcript.activity.as_ref().map(|activity| activity.entries.iter().map(EntryJson::new).collect());
    let mut output = Vec::new();
    write_document(
        &mut output,
        dialogue,
        dialogue.id.as_deref(),
        dialogue.cwd.as_deref(),
        ActivityExtension { activity },
    )?;
    Ok(output)
}

impl<'a> EntryJson<'a> {
    fn new(entry: &'a ActivityEntry) -> Self {
        let item = match &entry.item {
            ActivityItem::ToolCall(call) => ItemJson::ToolCall(CallJson::new(call)),
            ActivityItem::UserCommand(call) => ItemJson::UserCommand(CallJson::new(call)),
            ActivityItem::ChangedFiles(paths) => ItemJson::ChangedFiles { paths },
            ActivityItem::TodoChange(change @ (TodoChange::Replace(todos) | TodoChange::Merge(todos))) => {
                let todos = todos.iter().map(TodoJson::new).collect();
                ItemJson::Todos { merge: matches!(change, TodoChange::Merge(_)), todos }
            }
            ActivityItem::Plan(text) => ItemJson::Plan { text },
            ActivityItem::GoalEnded => ItemJson::GoalEnded,
            ActivityItem::Stop(reason) => ItemJson::Stop { reason: *reason },
        };
        Self { message_index: entry.message_index, item }
    }
}

impl<'a> CallJson<'a> {
    fn new(call: &'a ToolCall) -> Self {
        Self {
            id: call.id.as_deref(),
            name: &call.name,
            command: call.command.as_deref(),
            subject: call.subject.as_deref(),
            arguments: &call.arguments,
            outcome: call.outcome,
            output: &call.output,
            diff: call.diff.as_deref(),
            edited_files: &call.edited_files,
        }
    }
}

impl<'a> TodoJson<'a> {
    fn new(todo: &'a Todo) -> Self {
        Self { id: todo.id.as_deref(), text: &todo.text, status: todo.status }
    }
}
