//! Comparing two copies of a conversation that may have been continued, compacted and converted independently.

use std::borrow::Cow;

use super::generated::{is_generated_line, take_handoff_note};
use super::redact::MASK;
use super::{HANDOFF_FOOTER, Message, Role, redact_text};

/// Represents a message that has only images. Their bytes are not compared, because a conversion can downscale them.
const IMAGE_LINE: &str = "\0";

/// How the turns of a source relate to those of a target.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Alignment {
    /// The target has every turn of the source, and possibly more.
    Contained,
    /// The target has exactly the turns before this message of the source.
    Behind { first_missing_index: usize },
    /// Both have other turns from this message of the source on.
    Diverged { source_index: usize },
}

/// Compares the lines of the turns in order. Summaries and the text that asb generated are ignored, as are the
/// boundaries between messages of one role, which some clients merge.
pub(crate) fn align_dialogues(source: &[Message], target: &[Message]) -> Alignment {
    let alignment = compare_lines(source, target, false);
    let has_mask = source.iter().chain(target).any(|message| message.text.contains(MASK));
    if matches!(alignment, Alignment::Diverged { .. }) && has_mask {
        compare_lines(source, target, true)
    } else {
        alignment
    }
}

fn compare_lines(source: &[Message], target: &[Message], should_redact: bool) -> Alignment {
    let target_texts: Vec<_> = target.iter().filter_map(|message| extract_turn_text(message, should_redact)).collect();
    let mut target_lines =
        target_texts.iter().flat_map(|(is_reply, text)| iterate_lines(text).map(|line| (*is_reply, line))).peekable();
    for (index, message) in source.iter().enumerate() {
        let Some((is_reply, text)) = extract_turn_text(message, should_redact) else { continue };
        let mut lines = iterate_lines(&text).peekable();
        if lines.peek().is_some() && target_lines.peek().is_none() {
            return Alignment::Behind { first_missing_index: index };
        }
        if !lines.all(|line| target_lines.next() == Some((is_reply, line))) {
            return Alignment::Diverged { source_index: index };
        }
    }
    Alignment::Contained
}

/// Whether `message` is the assistant's, and its text. `None` for a boundary.
fn extract_turn_text(message: &Message, should_redact: bool) -> Option<(bool, Cow<'_, str>)> {
    if message.is_boundary() {
        return None;
    }
    let mut text = Cow::from(&message.text);
    if text.trim().is_empty() && !message.images.is_empty() {
        text = IMAGE_LINE.into();
    } else if text.contains(HANDOFF_FOOTER) {
        let mut without_notes = message.clone();
        while take_handoff_note(&mut without_notes).is_some() {}
        text = without_notes.text.into();
    }
    if should_redact {
        redact_text(text.to_mut());
    }
    Some((message.role == Role::Assistant, text))
}

fn iterate_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !is_generated_line(line))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialogue::HANDOFF_HEADER;

    /// Each text starts with the first letter of its role.
    fn align_texts(source: &[&str], target: &[&str]) -> Alignment {
        let [source, target] = [source, target].map(|texts| {
            let parse_message = |text: &&str| match text.split_at(1) {
                ("u", text) => Message::new(Role::User, text, None),
                ("a", text) => Message::new(Role::Assistant, text, None),
                (_, text) => Message::new(Role::Summary, text, None),
            };
            texts.iter().map(parse_message).collect::<Vec<_>>()
        });
        align_dialogues(&source, &target)
    }

    #[test]
    fn summaries_notes_merging_and_masks_do_not_affect_the_alignment() {
        let note = format!("a[tool ls]\nTwo\n\n{HANDOFF_HEADER}\nState\n{HANDOFF_FOOTER}");
        let secret = format!("uUse ghp_{}", "a1B2c3".repeat(6));
        let source = ["uUse [REDACTED]", "aOne", "sSummary", &note, "uNext", "aThree"];
        let target = [&secret, "sOther summary", "aOne\n\nTwo"];
        assert_eq!(align_texts(&source, &target), Alignment::Behind { first_missing_index: 4 });
        assert_eq!(align_texts(&target, &source), Alignment::Contained);
    }

    #[test]
    fn another_text_role_or_a_partial_message_is_a_divergence() {
        for target in [&["uOne", "aOther"][..], &["uOne", "uTwo\nThree"], &["uOne", "aTwo"]] {
            assert_eq!(align_texts(&["uOne", "aTwo\nThree"], target), Alignment::Diverged { source_index: 1 });
        }
    }
}
