//! The patterns that span several rows: compactions, the prompt that they resend, and commands.

use std::iter::Peekable;

use super::activity::LegacyCommands;
use super::record::DecodedRow;
use crate::dialogue::{Message, Role};
use crate::readers::timeline::Position;
use crate::readers::{DialogueBuilder, Event};

/// Goose handles these commands without the model.
const LOCAL_COMMANDS: [&str; 10] =
    ["/clear", "/compact", "/doctor", "/goal", "/grind", "/prompt", "/prompts", "/skills", "/status", "/summarize"];

impl DecodedRow {
    fn get_text(&self, role: Role) -> Option<&str> {
        self.message.as_ref().filter(|message| message.role == role)?.non_empty_text()
    }

    fn is_hidden_text(&self, role: Role) -> bool {
        self.is_hidden && self.get_text(role).is_some()
    }

    /// The arguments, if the row is one of [`LOCAL_COMMANDS`].
    fn get_command_arguments(&self) -> Option<&str> {
        let (name, arguments) = split_command(self.get_text(Role::User)?)?;
        (self.is_local && !self.is_hidden && LOCAL_COMMANDS.contains(&name)).then_some(arguments)
    }
}

fn split_command(text: &str) -> Option<(&str, &str)> {
    let text = text.trim();
    let (name, arguments) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    name.starts_with('/').then_some((name, arguments.trim_start()))
}

/// For a command, Goose resends its expansion, which contains the arguments.
fn is_copy_of(copy: &DecodedRow, prompt: &str) -> bool {
    let Some(text) = copy.get_text(Role::User).filter(|_| !copy.is_verbatim) else { return false };
    let arguments = split_command(prompt).map(|(_, arguments)| arguments).unwrap_or_default();
    text == prompt || (copy.is_hidden && !arguments.is_empty() && text.contains(arguments))
}

/// Appends `rows` to the timeline. A compaction is a hidden user text, which is the summary, followed by a hidden
/// assistant text.
pub fn push_rows(rows: impl Iterator<Item = DecodedRow>, builder: &mut DialogueBuilder) {
    let mut rows = rows.peekable();
    let mut summaries = Vec::new();
    let mut last_prompt_position = None;
    let mut hidden_prompt: Option<Message> = None;
    let mut legacy_commands = LegacyCommands::default();
    while let Some(mut row) = rows.next() {
        legacy_commands.correct_outcomes(&mut row.events);
        let previous_hidden_prompt = hidden_prompt.take();
        if row.is_hidden_text(Role::User) && rows.next_if(|next| next.is_hidden_text(Role::Assistant)).is_some() {
            let position = locate_boundary(&mut rows, previous_hidden_prompt, last_prompt_position, builder);
            if let Some(message) = row.message {
                summaries.push((position, Message::new(Role::Summary, message.text, message.time)));
            }
            builder.push_events([Event::CONTEXT]);
            continue;
        }
        if row.is_hidden {
            hidden_prompt = row.message.filter(|message| message.role == Role::User);
            // The answer to an elicitation is stored in a hidden row.
            row.events.retain(|event| matches!(event, Event::Message(_) | Event::Activity(_)));
            builder.push_events(row.events.into_iter().chain([Event::CONTEXT]));
            continue;
        }
        if let Some(arguments) = row.get_command_arguments() {
            let response = rows.next_if(|next| next.is_local && next.get_text(Role::Assistant).is_some());
            if response.is_some() {
                builder.push_events([Event::SYSTEM_TEXT]);
            }
            if arguments.is_empty() {
                builder.push_events([Event::METADATA]);
                continue;
            }
        }
        if row.get_text(Role::User).is_some() {
            last_prompt_position = Some(builder.timeline.get_end());
        }
        builder.push_events(row.message.and_then(Event::from_non_blank).into_iter().chain(row.events));
    }
    builder.timeline.insert_summaries(summaries);
}

/// The position for the summary of the compaction that precedes `rows`.
///
/// An automatic compaction is followed by a copy of the last prompt. That copy is consumed, and the position is the
/// original's. `hidden_prompt` is the row before the compaction, if that is a hidden user message.
fn locate_boundary(
    rows: &mut Peekable<impl Iterator<Item = DecodedRow>>,
    hidden_prompt: Option<Message>,
    last_prompt_position: Option<Position>,
    builder: &mut DialogueBuilder,
) -> Position {
    if let Some(original) = hidden_prompt
        && let Some(next) = rows.peek_mut().filter(|next| !next.is_hidden)
        && let Some(copy) = next.message.as_mut().filter(|copy| copy.text == original.text)
    {
        // Older releases hide the original and show the copy, which lacks the images.
        if copy.images.is_empty() {
            copy.images = original.images;
        }
        return builder.timeline.get_end();
    }
    let Some(position) = last_prompt_position else { return builder.timeline.get_end() };
    let prompt = builder.timeline.messages_from(position).next();
    if prompt.is_some_and(|prompt| rows.next_if(|next| is_copy_of(next, &prompt.text)).is_some()) {
        builder.push_events([Event::METADATA]);
        return position;
    }
    builder.timeline.get_end()
}
