//! The handoff: tool notes in the live context, and a closing note with the state of the work.

mod note;
mod state;

use self::note::{HandoffNote, Section};
use super::{Activity, tool_notes};
use crate::dialogue::normalize::{TOKEN_WEIGHT, measure_weight};
use crate::dialogue::{self, Dialogue, Message, Role, redact_text};

pub struct HandoffOptions<'a> {
    /// The display name of the source agent.
    pub source_label: &'a str,
    /// The limit on the closing note and the tool notes together.
    pub max_tokens: usize,
    /// Every call gets a tool note, outside `max_tokens`.
    pub has_all_tool_notes: bool,
    /// The command that prints the rest of the conversation, if there is one.
    pub show_command: Option<&'a str>,
    /// The index of the first message that the target receives. Earlier ones only contribute to the closing note.
    pub first_message_index: usize,
}

/// Adds tool notes and the closing note to `dialogue`, and removes earlier closing notes. All added text is redacted.
/// Returns the number of masked secrets.
pub fn add_handoff(dialogue: &mut Dialogue, activity: &Activity, options: &HandoffOptions) -> usize {
    let max_weight = options.max_tokens.saturating_mul(TOKEN_WEIGHT);
    let mut note = HandoffNote::new(max_weight);
    let messages = &mut dialogue.messages;
    let live_start = messages.iter().rposition(Message::is_boundary).unwrap_or(0);
    let earlier = remove_earlier_notes(messages);
    state::fill_sections(&mut note, messages, activity, dialogue.cwd.as_deref(), earlier.as_ref());
    let stop_description = state::describe_stop(messages, activity);
    let text = note.render(options.source_label, stop_description, options.show_command);

    let mut secret_count = note.secret_count;
    let mut remaining_weight = max_weight.saturating_sub(measure_weight(&text));
    let mut notes = Vec::new();
    for (message_index, mut line) in tool_notes::iterate_notes(activity).rev() {
        let line_secret_count = redact_text(&mut line);
        // The separators around a note have at most 4 characters.
        let weight = measure_weight(&line) + 4;
        let is_within_budget = message_index > live_start && weight <= remaining_weight;
        let is_in_target = message_index <= options.first_message_index && options.first_message_index > 0;
        if is_in_target || !(is_within_budget || options.has_all_tool_notes) {
            break;
        }
        remaining_weight = remaining_weight.saturating_sub(weight);
        secret_count += line_secret_count;
        notes.push((message_index - options.first_message_index, line));
    }
    notes.reverse();
    messages.drain(..options.first_message_index);
    tool_notes::insert_notes(messages, notes);
    messages.retain(|message| !message.is_blank());
    // An empty session gets no note, so that it is still reported as empty.
    if let Some(last) = messages.last() {
        messages.push(Message::new(Role::Assistant, text, last.time));
    }
    secret_count
}

/// The closing note of an earlier handoff.
struct EarlierNote {
    message_index: usize,
    text: String,
}

impl EarlierNote {
    fn get_lines(&self, section: Section) -> Vec<&str> {
        note::parse_section(&self.text, section)
    }
}

/// Removes the text of all closing notes, and returns the newest. The messages stay, so that indices remain valid.
fn remove_earlier_notes(messages: &mut [Message]) -> Option<EarlierNote> {
    let mut newest = None;
    for (message_index, message) in messages.iter_mut().enumerate() {
        while let Some(text) = dialogue::take_handoff_note(message) {
            newest = Some(EarlierNote { message_index, text });
        }
    }
    newest
}
