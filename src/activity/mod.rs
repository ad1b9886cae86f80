//! What an agent did in a session, besides the dialogue, and the pure passes that turn it into text.
//!
//! Readers decode activity only on request. Writers never receive it: it reaches a target only as text.

mod call;
mod diff;
pub(crate) mod handoff;
mod output;
mod readable;
mod todos;
mod tool_notes;
pub(crate) mod usage;

use foldhash::HashMap;
use serde::Serialize;

pub(crate) use self::call::ToolResult;
pub use self::call::{Outcome, ToolCall};
pub(crate) use self::diff::format_diff;
pub(crate) use self::output::{decode_json_output, decode_json_tail, extract_output_tail, split_last_line};
pub(crate) use self::readable::format_readable;
pub use self::todos::{Todo, TodoChange, TodoStatus};
pub(crate) use self::tool_notes::insert_tool_notes;

/// The activity on the live branch of a session.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Activity {
    /// Oldest first.
    pub entries: Vec<ActivityEntry>,
}

/// One item of activity, and its position in the dialogue.
#[derive(Debug, Clone, PartialEq)]
pub struct ActivityEntry {
    /// The number of messages that precede it.
    pub message_index: usize,
    /// What happened.
    pub item: ActivityItem,
}

/// One thing that happened in a session.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum ActivityItem {
    /// A call by the model, with its result.
    ToolCall(ToolCall),
    /// A shell command that the user ran in the client, with its result.
    UserCommand(ToolCall),
    /// Files that the client reports as changed, independently of a call.
    ChangedFiles(Vec<String>),
    /// A change of the todo list that is not the argument of a call.
    TodoChange(TodoChange),
    /// A plan that is not the argument of a call.
    Plan(String),
    /// The goal was reached or cleared.
    GoalEnded,
    /// A turn ended before the model had finished.
    Stop(StopReason),
}

/// Why a turn ended early, as the client recorded it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The account's usage limit or a rate limit was reached.
    UsageLimit,
    /// The reply or the context reached its token limit.
    TokenLimit,
    /// The user interrupted the turn.
    Interrupted,
    /// Any other error, or one whose kind is not recorded.
    Error,
}

impl StopReason {
    /// Classifies a failed request by the provider's error message, for a client that records no error type.
    pub(crate) fn from_error_message(message: &str) -> Self {
        const LIMIT_TERMS: [&str; 6] = ["429", "quota", "usage limit", "usage_limit", "rate limit", "rate_limit"];
        let message = message.to_lowercase();
        if LIMIT_TERMS.iter().any(|term| message.contains(term)) { Self::UsageLimit } else { Self::Error }
    }
}

/// Activity as a reader finds it: a result is separate from its call.
#[derive(Debug, Clone)]
pub(crate) enum ActivityRecord {
    Item(ActivityItem),
    /// The result of the latest earlier call with `call_id`.
    Result {
        call_id: String,
        result: ToolResult,
    },
    /// A result that does not name its tool. Only in that of a command is a status line the client's.
    UnnamedResult {
        call_id: String,
        command_result: ToolResult,
        /// The outcome if the call is not a command.
        other_outcome: Outcome,
    },
    /// A finished command or patch. It is the result of the call with its ID, or a call itself if a script started it.
    Execution(ToolCall),
}

impl Activity {
    /// Pairs results with their calls. Each of `records` has its message index. A result without a call is dropped.
    pub(crate) fn from_records(records: Vec<(usize, ActivityRecord)>) -> Self {
        let mut activity = Self::default();
        let mut index_by_call_id: HashMap<String, usize> = HashMap::default();
        for (message_index, record) in records {
            let item = match record {
                ActivityRecord::Item(item) => item,
                ActivityRecord::Result { call_id, result } => {
                    if let Some(&index) = index_by_call_id.get(&call_id) {
                        activity.apply_result(index, result);
                    }
                    continue;
                }
                ActivityRecord::UnnamedResult { call_id, mut command_result, other_outcome } => {
                    if let Some(&index) = index_by_call_id.get(&call_id) {
                        if let ActivityItem::ToolCall(ToolCall { command: None, .. }) = activity.entries[index].item {
                            command_result.outcome = other_outcome;
                        }
                        activity.apply_result(index, command_result);
                    }
                    continue;
                }
                ActivityRecord::Execution(call) => match call.id.as_ref().and_then(|id| index_by_call_id.get(id)) {
                    Some(&index) => {
                        activity.apply_result(index, ToolResult::new(call.outcome, call.output).with_diff(call.diff));
                        continue;
                    }
                    None => ActivityItem::ToolCall(call),
                },
            };
            if let ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) = &item
                && let Some(id) = &call.id
            {
                index_by_call_id.insert(id.clone(), activity.entries.len());
            }
            activity.entries.push(ActivityEntry { message_index, item });
        }
        activity
    }

    fn apply_result(&mut self, entry_index: usize, result: ToolResult) {
        if let ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) = &mut self.entries[entry_index].item {
            call.apply_result(result);
        }
    }

    /// The calls of the model and the commands of the user.
    pub(crate) fn iter_calls_mut(&mut self) -> impl Iterator<Item = &mut ToolCall> {
        self.entries.iter_mut().filter_map(|entry| match &mut entry.item {
            ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) => Some(call),
            _ => None,
        })
    }

    /// For the calls that a client records without JSON arguments, such as the user's commands.
    pub(crate) fn fill_missing_arguments(&mut self) {
        for call in self.iter_calls_mut().filter(|call| call.arguments.is_empty()) {
            call.arguments = call.command.as_ref().or(call.subject.as_ref()).cloned().unwrap_or_default();
        }
    }

    /// The activity of a dialogue whose first `message_count` messages are removed.
    pub(crate) fn skip_messages(mut self, message_count: usize) -> Self {
        self.entries.retain(|entry| message_count == 0 || entry.message_index > message_count);
        for entry in &mut self.entries {
            entry.message_index -= message_count;
        }
        self
    }

    /// The todo list at the end of the session; `None` if it never had one.
    pub fn build_todo_list(&self) -> Option<Vec<Todo>> {
        let mut todo_list = None;
        for entry in &self.entries {
            let change = match &entry.item {
                ActivityItem::ToolCall(call) if call.outcome.may_have_succeeded() => call.todo_change.as_ref(),
                ActivityItem::TodoChange(change) => Some(change),
                _ => None,
            };
            if let Some(change) = change {
                change.apply(todo_list.get_or_insert_default());
            }
        }
        todo_list
    }

    /// The entries after the last of `message_count` messages.
    fn get_trailing_entries(&self, message_count: usize) -> &[ActivityEntry] {
        &self.entries[self.entries.partition_point(|entry| entry.message_index < message_count)..]
    }

    /// Why the last turn of a dialogue with `message_count` messages ended early, if the client recorded that.
    pub fn find_stop_reason(&self, message_count: usize) -> Option<StopReason> {
        for entry in self.get_trailing_entries(message_count).iter().rev() {
            match entry.item {
                ActivityItem::Stop(reason) => return Some(reason),
                // A retry succeeded.
                ActivityItem::ToolCall(_) => return None,
                _ => {}
            }
        }
        None
    }
}
