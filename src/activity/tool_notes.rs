//! Tool notes: one line for each call, in the assistant's text.

use super::{Activity, ActivityItem, Outcome, ToolCall};
use crate::dialogue::{Message, Role, truncate_outside_secrets};
use crate::support::text;

const MAX_ARGUMENT_LENGTH: usize = 200;

/// A line and the number of messages that precede it.
pub(super) type ToolNote = (usize, String);

/// Adds a note for each call of `activity` to `messages`.
pub(crate) fn insert_tool_notes(messages: &mut Vec<Message>, activity: &Activity) {
    insert_notes(messages, iterate_notes(activity).collect());
}

pub(super) fn iterate_notes(activity: &Activity) -> impl DoubleEndedIterator<Item = ToolNote> {
    activity.entries.iter().filter_map(|entry| match &entry.item {
        ActivityItem::ToolCall(call) => Some((entry.message_index, format_note(&call.name, call))),
        ActivityItem::UserCommand(call) => Some((entry.message_index, format_note("shell, run by the user", call))),
        _ => None,
    })
}

fn format_note(label: &str, call: &ToolCall) -> String {
    let mut note = format!("[tool {}", text::to_single_line(label, MAX_ARGUMENT_LENGTH));
    if let Some(argument) = call.summarize_command().or_else(|| call.subject.clone()) {
        // Redaction runs later, and must still recognise every secret in the note.
        let line = text::to_single_line(&argument, MAX_ARGUMENT_LENGTH * 16);
        note.extend([": ", truncate_outside_secrets(&line, MAX_ARGUMENT_LENGTH).trim_end()]);
    }
    if !matches!(call.outcome, Outcome::Succeeded | Outcome::Unknown) {
        note += &format!(" ({})", call.outcome.describe());
    }
    note + "]"
}

/// Joins each run of `notes`, which are in order, with the assistant messages directly before and after it.
pub(super) fn insert_notes(messages: &mut Vec<Message>, notes: Vec<ToolNote>) {
    let mut runs = notes.chunk_by(|a, b| a.0 == b.0).peekable();
    let mut remaining = std::mem::take(messages).into_iter().peekable();
    for index in 0.. {
        if let Some(run) = runs.next_if(|run| run[0].0 == index) {
            let lines: Vec<&str> = run.iter().map(|(_, line)| line.as_str()).collect();
            append_assistant_text(messages, lines.join("\n"));
            if let Some(reply) = remaining.next_if(|message| message.role == Role::Assistant) {
                append_assistant_text(messages, reply.text);
                continue;
            }
        }
        let Some(message) = remaining.next() else { break };
        messages.push(message);
    }
}

fn append_assistant_text(messages: &mut Vec<Message>, text: String) {
    match messages.last_mut() {
        Some(last) if last.role == Role::Assistant => last.append_paragraph(text),
        last => {
            let time = last.and_then(|last| last.time);
            messages.push(Message::new(Role::Assistant, text, time));
        }
    }
}
