//! The state of the work at the end of a session. What an earlier note reports stays until newer activity replaces it.

use indexmap::IndexSet;

use super::EarlierNote;
use super::note::{HandoffNote, Section};
use crate::activity::{Activity, ActivityEntry, ActivityItem, Outcome, StopReason, TodoStatus, ToolCall};
use crate::dialogue::normalize::measure_weight;
use crate::dialogue::{Message, Role};
use crate::support::text;

const MAX_COMMAND_COUNT: usize = 10;
const MAX_COMMAND_LENGTH: usize = 400;
const MAX_OUTPUT_WEIGHT: usize = 1500;
const COMMAND_PREFIX: &str = "$ ";
const GOAL_PREFIX: &str = "/goal ";

pub fn fill_sections(
    note: &mut HandoffNote,
    messages: &[Message],
    activity: &Activity,
    cwd: Option<&str>,
    earlier: Option<&EarlierNote>,
) {
    // The earlier note already covers the activity before it.
    let start = earlier.map_or(0, |earlier| earlier.message_index + 1);
    let entries = activity.get_trailing_entries(start);
    note.set_text(Section::Request, find_unanswered_request(messages).unwrap_or_default());

    let has_todo_change = entries.iter().any(changes_todos);
    let todos = if has_todo_change { Some(format_open_todos(activity)) } else { None };
    for (section, text) in [
        (Section::Goal, find_goal(messages, start, entries)),
        (Section::Plan, find_plan(entries)),
        (Section::Todos, todos.as_deref()),
    ] {
        match (text, earlier) {
            (Some(text), _) => note.set_text(section, text),
            (None, Some(earlier)) => note.set_text(section, &earlier.get_lines(section).join("\n")),
            (None, None) => {}
        }
    }

    let earlier_files = earlier.map_or_default(|earlier| earlier.get_lines(Section::Files));
    let files: Vec<String> =
        list_changed_files(earlier_files, entries, cwd).iter().map(|path| note.sanitize(path)).collect();
    note.set_last_items(Section::Files, &files);

    let mut commands = earlier.map_or_default(split_earlier_commands);
    commands.extend(format_commands(note, entries));
    note.set_last_items(Section::Commands, &commands[commands.len().saturating_sub(MAX_COMMAND_COUNT)..]);
}

pub fn describe_stop(messages: &[Message], activity: &Activity) -> &'static str {
    let is_unanswered = find_unanswered_request(messages).is_some();
    let is_pending =
        |entry: &ActivityEntry| matches!(&entry.item, ActivityItem::ToolCall(call) if call.outcome == Outcome::Pending);
    // The message of a question or a plan can follow the call that waits for the user's response.
    let is_last_message_pending = !is_unanswered
        && activity.get_trailing_entries(messages.len().saturating_sub(1)).last().is_some_and(is_pending);
    let has_pending_call =
        is_last_message_pending || activity.get_trailing_entries(messages.len()).iter().any(is_pending);
    match activity.find_stop_reason(messages.len()) {
        Some(StopReason::UsageLimit) => "Its last turn is unfinished: it reached a usage limit.",
        Some(StopReason::TokenLimit) => "Its last turn is unfinished: it reached a token limit.",
        Some(StopReason::Interrupted) => "Its last turn is unfinished: the user interrupted it.",
        Some(StopReason::Error) => "Its last turn is unfinished: the request to the model failed.",
        None if has_pending_call => "Its last turn is unfinished: a tool call has no result.",
        None if is_unanswered => "Its last turn is unfinished, for a reason that is not recorded.",
        None => "It recorded no error for its last turn.",
    }
}

fn find_unanswered_request(messages: &[Message]) -> Option<&str> {
    let last_message = messages.iter().rfind(|message| !message.is_blank())?;
    if last_message.role == Role::User { Some(&last_message.text) } else { None }
}

/// The goal that was set at or after the message `start`. It is empty if it has ended, and `None` if nothing changed.
fn find_goal<'a>(messages: &'a [Message], start: usize, entries: &[ActivityEntry]) -> Option<&'a str> {
    let end_index =
        entries.iter().rfind(|entry| entry.item == ActivityItem::GoalEnded).map(|entry| entry.message_index);
    let mut requests = messages[end_index.unwrap_or(start)..].iter().rev().filter(|message| message.is_request());
    requests.find_map(|request| request.text.strip_prefix(GOAL_PREFIX)).or(end_index.map(|_| ""))
}

fn find_plan(entries: &[ActivityEntry]) -> Option<&str> {
    entries.iter().rev().find_map(|entry| match &entry.item {
        ActivityItem::ToolCall(call) if call.outcome.may_have_succeeded() => call.plan.as_deref(),
        ActivityItem::Plan(plan) => Some(plan),
        _ => None,
    })
}

fn changes_todos(entry: &ActivityEntry) -> bool {
    match &entry.item {
        ActivityItem::ToolCall(call) => call.todo_change.is_some() && call.outcome.may_have_succeeded(),
        item => matches!(item, ActivityItem::TodoChange(_)),
    }
}

fn format_open_todos(activity: &Activity) -> String {
    let mut text = String::new();
    for todo in activity.build_todo_list().unwrap_or_default() {
        match todo.status {
            TodoStatus::Pending => text += &format!("- {}\n", todo.text),
            TodoStatus::InProgress => text += &format!("- {} (in progress)\n", todo.text),
            TodoStatus::Closed => {}
        }
    }
    text
}

/// Each file once, relative to `cwd` if it is below it, and the most recently changed last.
fn list_changed_files(earlier_files: Vec<&str>, entries: &[ActivityEntry], cwd: Option<&str>) -> Vec<String> {
    let mut changes: Vec<(&str, Outcome)> = earlier_files.into_iter().map(|path| (path, Outcome::Succeeded)).collect();
    for entry in entries {
        let (paths, outcome) = match &entry.item {
            ActivityItem::ToolCall(call) if call.outcome.may_have_succeeded() => (&call.edited_files, call.outcome),
            ActivityItem::ChangedFiles(paths) => (paths, Outcome::Succeeded),
            _ => continue,
        };
        for path in paths {
            let relative = cwd.and_then(|cwd| path.strip_prefix(cwd)?.strip_prefix(['/', '\\']));
            changes.push((relative.unwrap_or(path), outcome));
        }
    }
    let confirmed: IndexSet<&str> =
        changes.iter().filter(|(_, outcome)| *outcome == Outcome::Succeeded).map(|(path, _)| *path).collect();
    let newest_first: IndexSet<&str> = changes.iter().rev().map(|(path, _)| *path).collect();
    let mut lines = Vec::new();
    for path in newest_first.into_iter().rev() {
        let suffix =
            if confirmed.contains(path) { String::new() } else { format!(" ({})", Outcome::Unknown.describe()) };
        lines.push(text::to_single_line(path, usize::MAX) + &suffix);
    }
    lines
}

fn split_earlier_commands(earlier: &EarlierNote) -> Vec<String> {
    let lines = earlier.get_lines(Section::Commands);
    lines.chunk_by(|_, next| !next.starts_with(COMMAND_PREFIX)).map(|lines| lines.join("\n")).collect()
}

/// The last commands, oldest first. The latest one and each failed one have the end of their output.
fn format_commands(note: &mut HandoffNote, entries: &[ActivityEntry]) -> Vec<String> {
    let mut commands = Vec::new();
    for entry in entries.iter().rev() {
        let (call, attribution) = match &entry.item {
            ActivityItem::ToolCall(call) => (call, ""),
            ActivityItem::UserCommand(call) => (call, ", run by the user"),
            _ => continue,
        };
        let Some(command) = call.summarize_command() else { continue };
        // A third of the section, so that the latest command always fits.
        let max_weight = note.get_max_weight(Section::Commands) / 3;
        let command = text::to_single_line(&note.sanitize(&command), MAX_COMMAND_LENGTH.min(max_weight / 2));
        let mut item = format!("{COMMAND_PREFIX}{command}\n  ({}{attribution})", call.outcome.describe());
        if commands.is_empty() || matches!(call.outcome, Outcome::Failed { .. }) {
            item += &format_output(note, call, MAX_OUTPUT_WEIGHT.min(max_weight));
        }
        commands.push(item);
        if commands.len() == MAX_COMMAND_COUNT {
            break;
        }
    }
    commands.reverse();
    commands
}

/// The last lines of the output within `max_weight`, each indented and preceded by a line break.
fn format_output(note: &mut HandoffNote, call: &ToolCall, mut max_weight: usize) -> String {
    const LINE_PREFIX: &str = "\n    ";
    let output = note.sanitize(&call.output);
    let mut lines = Vec::new();
    for line in output.lines().rev().filter(|line| !line.trim().is_empty()) {
        let Some(weight) = max_weight.checked_sub(measure_weight(line) + LINE_PREFIX.len()) else {
            if lines.is_empty() {
                let start = line.ceil_char_boundary(line.len().saturating_sub(max_weight / 2));
                lines.push(&line[start..]);
            }
            break;
        };
        max_weight = weight;
        lines.push(line);
    }
    lines.into_iter().rev().flat_map(|line| [LINE_PREFIX, line]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_unfinished_while_its_question_has_no_answer() {
        let messages = [Role::User, Role::Assistant].map(|role| Message::new(role, "text", None));
        for (outcome, is_unfinished) in [(Outcome::Pending, true), (Outcome::Succeeded, false)] {
            let item = ActivityItem::ToolCall(ToolCall { outcome, ..ToolCall::default() });
            let activity = Activity { entries: vec![ActivityEntry { message_index: 1, item }] };
            assert_eq!(describe_stop(&messages, &activity).contains("unfinished"), is_unfinished);
        }
    }
}
