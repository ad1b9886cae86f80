//! Adding a boundary, so that the live context is within its budget. No message is changed or removed.

use super::budget::{Budget, Usage, measure_weight};
use super::excerpt::build_excerpt;
use crate::dialogue::generated::{
    FIRST_REQUEST_LABEL, LATEST_REPLY_LABEL, LATEST_REQUEST_LABEL, format_boundary_note, is_boundary_note,
};
use crate::dialogue::{Message, Role};
use crate::manifest::{ConversionStats, Counter, WarningCode};

/// The limit on the excerpts of one boundary under a very large or unlimited `--max-context`: 100,000 tokens.
const MAX_QUOTED_WEIGHT: usize = 400_000;
const PARAGRAPH_SEPARATOR: &str = "\n\n";

/// The index of the last boundary, or 0.
pub(super) fn find_live_start(messages: &[Message]) -> usize {
    messages.iter().rposition(Message::is_boundary).unwrap_or(0)
}

/// Makes the notes of earlier conversions name the new session, because a move removes the one that they name.
pub(super) fn update_boundary_notes(messages: &mut [Message], show_command: Option<&str>) {
    for message in messages {
        if message.is_boundary() && message.text.lines().any(is_boundary_note) {
            message.text = replace_boundary_notes(&message.text, &format_boundary_note(show_command));
        }
    }
}

fn replace_boundary_notes(text: &str, replacement: &str) -> String {
    let mut replaced = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        replaced.push_str(if is_boundary_note(content) { replacement } else { content });
        replaced.push_str(&line[content.len()..]);
    }
    replaced
}

/// Inserts a boundary before the newest messages that `budget` allows.
pub(super) fn limit_context(
    messages: &mut Vec<Message>,
    budget: Budget,
    show_command: Option<&str>,
    stats: &mut ConversionStats,
) {
    let live_start = find_live_start(messages);
    if budget.allows_messages(&messages[live_start..]) {
        return;
    }
    let planner = BoundaryPlanner::new(messages, live_start, budget, show_command);
    let Boundary { index, text } = planner.plan_boundary();
    let moved_count = index - planner.first_turn_index;

    let boundary_usage = Usage::from_text(&text);
    if !budget.allows(boundary_usage) {
        let max_tokens = budget.max_tokens;
        stats.warn(
            WarningCode::ContextTooLarge,
            format!("--max-context {max_tokens} is less than the size of a boundary"),
        );
        if budget.expand_to(boundary_usage).allows_messages(&messages[live_start..]) {
            return;
        }
    }
    let time = messages.get(index).or(messages.last()).and_then(|adjacent| adjacent.time);
    messages.insert(index, Message::new(Role::Summary, text, time));
    stats.add(Counter::MovedToHistory, moved_count);
    stats.warn(WarningCode::ContextFitted, describe_boundary(budget, moved_count));
}

fn describe_boundary(budget: Budget, moved_count: usize) -> String {
    let limit = match budget.max_tokens {
        0 => "a provider's limits on a request".into(),
        max_tokens => format!("{max_tokens} tokens or a provider's limits on a request"),
    };
    let effect = match moved_count {
        0 => "its summary is written as history, and the model gets an excerpt".into(),
        _ => format!("{moved_count} older messages are written as history, which the model does not get"),
    };
    format!("the live context is over {limit}: {effect}")
}

struct Boundary {
    /// The index of the first message after it; the message count if it is the last message.
    index: usize,
    text: String,
}

struct BoundaryPlanner<'a> {
    messages: &'a [Message],
    budget: Budget,
    /// The index of the first message after the last summary.
    first_turn_index: usize,
    /// The last summary, without the note of an earlier conversion.
    summary: Option<String>,
    note: String,
    /// The weight that excerpts can use in total.
    quoted_weight: usize,
}

impl<'a> BoundaryPlanner<'a> {
    fn new(messages: &'a [Message], live_start: usize, budget: Budget, show_command: Option<&str>) -> Self {
        let summary = messages.get(live_start).filter(|message| message.is_boundary());
        let note = format_boundary_note(show_command);
        Self {
            messages,
            budget,
            first_turn_index: live_start + usize::from(summary.is_some()),
            summary: summary.map(|summary| replace_boundary_notes(&summary.text, "")),
            quoted_weight: budget.get_max_weight().saturating_sub(measure_weight(&note)).min(MAX_QUOTED_WEIGHT),
            note,
        }
    }

    /// Prefers the full summary with complete turns, then an excerpt of the summary, then a part of the newest turn.
    fn plan_boundary(&self) -> Boundary {
        self.plan_complete_turns(usize::MAX)
            .or_else(|| self.plan_complete_turns(self.quoted_weight / 2))
            .unwrap_or_else(|| self.plan_partial_turn())
    }

    /// `None` if the newest turn does not fit after a summary of at most `max_summary_weight`.
    fn plan_complete_turns(&self, max_summary_weight: usize) -> Option<Boundary> {
        let text = self.quote_summary_or_first_request(max_summary_weight) + &self.note;
        let usage = Usage::from_text(&text);
        if !self.budget.allows(usage) {
            return None;
        }
        let suffix = self.budget.select_suffix(&self.messages[self.first_turn_index..], usage);
        let start = self.first_turn_index + suffix.start;
        let index = match suffix.start {
            0 => start,
            _ => (start..self.messages.len()).find(|&index| self.is_turn_start(index))?,
        };
        Some(Boundary { index, text })
    }

    /// Keeps the newest messages of the newest turn. The boundary quotes the request that they answer.
    fn plan_partial_turn(&self) -> Boundary {
        let quarter = self.quoted_weight / 4;
        let mut preamble = self.quote_summary_or_first_request(quarter);
        let reserved = Usage::from_text(&format!("{preamble}{}", self.note)) + Usage::from_max_weight(quarter);
        let suffix = self.budget.select_suffix(&self.messages[self.first_turn_index..], reserved);
        let index = self.first_turn_index + suffix.start;
        let omitted = &self.messages[self.first_turn_index..index];

        let mut quotes = String::new();
        if let Some(request) = omitted.iter().rev().find(|message| message.is_request()) {
            if self.summary.is_none() && self.find_first_request().is_some_and(|first| std::ptr::eq(first, request)) {
                preamble.clear();
            }
            quotes += &quote_text(Some(LATEST_REQUEST_LABEL), &request.text, quarter);
        }
        // If at least a quarter is unused, the last omitted reply is an oversized one.
        if let Some(reply) = omitted.last().filter(|message| message.role == Role::Assistant) {
            for max_weight in [quarter * 2, quarter] {
                if self.budget.allows(suffix.usage + Usage::from_max_weight(max_weight)) {
                    quotes += &quote_text(Some(LATEST_REPLY_LABEL), &reply.text, max_weight);
                    break;
                }
            }
        }
        Boundary { index, text: preamble + &quotes + &self.note }
    }

    /// Quotes the last summary, or else the first request.
    fn quote_summary_or_first_request(&self, max_summary_weight: usize) -> String {
        match (&self.summary, self.find_first_request()) {
            (Some(summary), _) => quote_text(None, summary, max_summary_weight),
            // A first request can be a huge paste, which must leave most of the budget to the newest turns.
            (None, Some(request)) => quote_text(Some(FIRST_REQUEST_LABEL), &request.text, self.quoted_weight / 8),
            (None, None) => String::new(),
        }
    }

    fn find_first_request(&self) -> Option<&'a Message> {
        self.messages.iter().find(|message| message.is_request())
    }

    fn is_turn_start(&self, index: usize) -> bool {
        self.messages[index].role == Role::User && self.messages[index - 1].role != Role::User
    }
}

/// `label` and an excerpt of `text` as terminated paragraphs of at most `max_weight`; empty if nothing fits.
fn quote_text(label: Option<&str>, text: &str, max_weight: usize) -> String {
    let heading = label.map_or_default(|label| format!("{label}{PARAGRAPH_SEPARATOR}"));
    match build_excerpt(text, max_weight.saturating_sub(heading.len() + PARAGRAPH_SEPARATOR.len())) {
        Some(excerpt) if !excerpt.is_empty() => format!("{heading}{}{PARAGRAPH_SEPARATOR}", excerpt.trim()),
        _ => String::new(),
    }
}
