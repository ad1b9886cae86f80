//! The todo list, from the arguments of the tools that change it.

use serde::Serialize;
use serde_json::{Map, Value};

const TEXT_FIELDS: [&str; 7] = ["content", "step", "subject", "title", "text", "description", "task"];
const CHECKLIST_FIELDS: [&str; 3] = ["todos", "checklist", "content"];

/// An item of the agent's todo list.
#[derive(Debug, Clone, PartialEq)]
pub struct Todo {
    /// The ID by which the agent updates it.
    pub id: Option<String>,
    /// What is to be done.
    pub text: String,
    /// Its progress.
    pub status: TodoStatus,
}

/// The progress of a [`Todo`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    /// Not started.
    Pending,
    /// Started.
    InProgress,
    /// Done, cancelled or deleted.
    Closed,
}

/// A change of the todo list.
#[derive(Debug, Clone, PartialEq)]
pub enum TodoChange {
    /// The new list.
    Replace(Vec<Todo>),
    /// Each item updates the one with its ID, or is appended. An empty text leaves the text unchanged.
    Merge(Vec<Todo>),
}

impl TodoStatus {
    fn from_name(name: &str) -> Self {
        match name {
            "in_progress" | "in-progress" | "inProgress" => Self::InProgress,
            "completed" | "done" | "cancelled" | "canceled" | "deleted" => Self::Closed,
            _ => Self::Pending,
        }
    }
}

impl Todo {
    pub(crate) fn from_fields(fields: &Map<String, Value>) -> Self {
        let id = fields.get("id").or(fields.get("taskId"));
        let text = TEXT_FIELDS.iter().find_map(|name| fields.get(*name)?.as_str());
        let status = TodoStatus::from_name(fields.get("status").and_then(Value::as_str).unwrap_or_default());
        let id = id.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned));
        Self { id, text: text.unwrap_or_default().into(), status }
    }
}

/// Parses `- [x] TEXT` or `1. [in_progress] TEXT`.
fn parse_checklist_item(line: &str) -> Option<Todo> {
    let item = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t-*.)".contains(c));
    let (marker, text) = item.strip_prefix('[')?.split_once("] ")?;
    let status = match marker {
        "x" | "X" => TodoStatus::Closed,
        "-" | "~" => TodoStatus::InProgress,
        name => TodoStatus::from_name(name),
    };
    Some(Todo { id: None, text: text.trim().into(), status })
}

impl TodoChange {
    /// The list in the Markdown `checklist`. Lines without a checkbox are skipped.
    pub(crate) fn from_checklist(checklist: &str) -> Self {
        Self::Replace(checklist.lines().filter_map(parse_checklist_item).collect())
    }

    /// `tool_name` is in lower case.
    pub(super) fn from_call(tool_name: &str, arguments: &Map<String, Value>) -> Option<Self> {
        if tool_name == "taskcreate" || (tool_name == "taskupdate" && arguments.contains_key("status")) {
            let mut todo = Todo::from_fields(arguments);
            // An update of the description leaves the subject unchanged.
            if !arguments.contains_key("subject") {
                todo.text.clear();
            }
            return Some(Self::Merge(vec![todo]));
        }
        if !tool_name.contains("todo") && !tool_name.ends_with("update_plan") && tool_name != "checklist" {
            return None;
        }
        if let Some(Value::String(text)) = CHECKLIST_FIELDS.iter().find_map(|name| arguments.get(*name))
            && let Self::Replace(todos) = Self::from_checklist(text)
            && !todos.is_empty()
        {
            return Some(Self::Replace(todos));
        }
        let items = arguments.get("todos").or(arguments.get("plan"))?.as_array()?;
        let todos = items.iter().filter_map(Value::as_object).map(Todo::from_fields).collect();
        Some(if arguments.get("merge") == Some(&Value::Bool(true)) { Self::Merge(todos) } else { Self::Replace(todos) })
    }

    pub(super) fn apply(&self, todo_list: &mut Vec<Todo>) {
        match self {
            Self::Replace(todos) => todo_list.clone_from(todos),
            Self::Merge(todos) => {
                for todo in todos {
                    merge_todo(todo_list, todo.clone());
                }
            }
        }
    }
}

fn merge_todo(todo_list: &mut Vec<Todo>, mut todo: Todo) {
    // Clients number the items from 1 in the order of their creation.
    let id = todo.id.get_or_insert_with(|| (todo_list.len() + 1).to_string());
    match todo_list.iter_mut().rfind(|existing| existing.id.as_ref() == Some(id)) {
        Some(existing) if todo.text.is_empty() => existing.status = todo.status,
        Some(existing) => *existing = todo,
        None if todo.text.is_empty() => {}
        None => todo_list.push(todo),
    }
}
