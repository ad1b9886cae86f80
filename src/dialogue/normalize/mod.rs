//! Normalizes a dialogue once for the limits of a target, so that reading the target back gives exactly the result.

mod budget;
mod context;
mod excerpt;
mod images;
mod source_digest;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use rayon::prelude::*;

use self::budget::Budget;
pub(crate) use self::budget::{TOKEN_WEIGHT, measure_weight};
pub(crate) use self::excerpt::build_excerpt;
use self::source_digest::TrackedMessages;
pub(crate) use self::source_digest::{EditHook, SourceDigest};
use super::generated::{BRANCH_SUMMARY_LABEL, OPENING_PLACEHOLDER};
use super::{Dialogue, Message, Role};
use crate::manifest::{ConversionStats, Counter};
use crate::support::text;

const FALLBACK_TITLE: &str = "Imported conversation";
const MAX_DERIVED_TITLE_LENGTH: usize = 80;

/// The constraints of a target's format and client.
#[derive(Debug, Clone, Copy)]
pub struct TargetLimits {
    /// The target is not a client, and accepts the dialogue unchanged.
    pub is_passthrough: bool,
    pub max_images_per_message: usize,
    pub max_title_length: usize,
    /// The client concatenates adjacent assistant messages without a separator.
    pub merges_assistants: bool,
}

impl TargetLimits {
    pub const DEFAULT: Self = Self {
        is_passthrough: false,
        max_images_per_message: usize::MAX,
        max_title_length: 200,
        merges_assistants: false,
    };
}

/// The parameters of one conversion.
pub struct NormalizeOptions<'a> {
    pub limits: TargetLimits,
    /// The token limit of the live context; 0 for no limit.
    pub max_context: usize,
    /// The command that prints the full history; `None` if no file contains it.
    pub show_command: Option<&'a str>,
    pub now: Timestamp,
    /// The dialogue is appended to a session, so it may start with the assistant, and needs summaries only to fit.
    pub is_continuation: bool,
}

impl Dialogue {
    /// The title on one line of at most `max_chars` characters, else the start of the first request.
    pub(crate) fn derive_title(&self, max_chars: usize) -> Option<String> {
        let stored_title = self.title.as_deref().map(|title| text::to_single_line(title, max_chars));
        let requests = self.messages.iter().filter(|message| message.is_request());
        let derived_titles = requests.map(|request| text::to_single_line(&request.text, MAX_DERIVED_TITLE_LENGTH));
        stored_title.into_iter().chain(derived_titles).find(|title| !title.is_empty() && title != OPENING_PLACEHOLDER)
    }
}

/// After this the dialogue has a title, every message has a time and content, every summary is a boundary, the first
/// message is not the assistant's, and the live context is within its limits.
pub fn normalize_for_target(
    dialogue: &mut Dialogue,
    options: &NormalizeOptions,
    stats: &mut ConversionStats,
    before_edit: EditHook,
) {
    let NormalizeOptions { limits, show_command, .. } = *options;
    let budget = Budget { max_tokens: options.max_context, has_request_limits: !limits.is_passthrough };
    // A boundary would remove the session's native tool history from the model's context.
    if options.is_continuation && budget.allows_messages(&dialogue.messages) {
        dialogue.messages.retain(|message| !message.is_boundary());
    }
    context::update_boundary_notes(&mut dialogue.messages, show_command);
    if !limits.is_passthrough {
        dialogue.title = Some(dialogue.derive_title(limits.max_title_length).unwrap_or_else(|| FALLBACK_TITLE.into()));
        let messages = &mut TrackedMessages::new(&mut dialogue.messages, before_edit);
        images::normalize_images(messages, limits, stats);
        normalize_roles(messages, options, stats);
        images::limit_live_images(messages, budget, stats);
        normalize_times(&mut dialogue.messages, options.now, stats);
    }
    context::limit_context(&mut dialogue.messages, budget, show_command, stats);
}

#[derive(Clone, Copy, PartialEq)]
enum MessageEdit {
    Drop,
    ConvertToPrompt,
    ClearText,
}

fn choose_edit(message: &Message) -> Option<MessageEdit> {
    if message.is_blank() {
        Some(MessageEdit::Drop)
    } else if message.role == Role::Summary && !message.boundary {
        Some(MessageEdit::ConvertToPrompt)
    } else {
        message.non_empty_text()?.trim_start().is_empty().then_some(MessageEdit::ClearText)
    }
}

fn normalize_roles(messages: &mut TrackedMessages, options: &NormalizeOptions, stats: &mut ConversionStats) {
    let edits: Vec<Option<MessageEdit>> = messages.par_iter().with_min_len(1024).map(choose_edit).collect();
    if edits.iter().any(Option::is_some) {
        let mut remaining_edits = edits.into_iter();
        messages.get_mut().retain_mut(|message| {
            let edit = remaining_edits.next().flatten();
            match edit {
                Some(MessageEdit::Drop) => stats.increment(Counter::EmptyMessage),
                Some(MessageEdit::ConvertToPrompt) => {
                    stats.increment(Counter::SummaryAsUserMessage);
                    *message =
                        Message::new(Role::User, format!("{BRANCH_SUMMARY_LABEL}\n{}", message.text), message.time);
                }
                Some(MessageEdit::ClearText) => message.text.clear(),
                None => {}
            }
            edit != Some(MessageEdit::Drop)
        });
    }
    if options.limits.merges_assistants {
        merge_assistants(messages, stats);
    }
    // Some providers reject a request that starts with the assistant.
    if !options.is_continuation && messages.first().is_some_and(|first| first.role == Role::Assistant) {
        stats.increment(Counter::LeadingAssistant);
        let opening = Message::new(Role::User, OPENING_PLACEHOLDER, messages[0].time);
        messages.get_mut().insert(0, opening);
    }
}

fn merge_assistants(messages: &mut TrackedMessages, stats: &mut ConversionStats) {
    let is_merged =
        |previous: &Message, message: &Message| previous.role == Role::Assistant && message.role == Role::Assistant;
    if !messages.array_windows().any(|[previous, message]| is_merged(previous, message)) {
        return;
    }
    messages.get_mut().dedup_by(|message, previous| {
        if !is_merged(previous, message) {
            return false;
        }
        stats.increment(Counter::MergedMessage);
        previous.append_paragraph(std::mem::take(&mut message.text));
        true
    });
}

/// A missing time is copied from an adjacent message. A future time is clamped to `now`, because it would sort after
/// the user's next prompt.
fn normalize_times(messages: &mut [Message], now: Timestamp, stats: &mut ConversionStats) {
    let mut adjacent_time = messages.iter().find_map(|message| message.time).unwrap_or(now);
    for message in messages {
        stats.add(Counter::MissingTimestamp, usize::from(message.time.is_none()));
        stats.add(Counter::AdjustedTimestamp, usize::from(message.time > Some(now)));
        adjacent_time = message.time.unwrap_or(adjacent_time).min(now);
        message.time = Some(adjacent_time);
    }
}
