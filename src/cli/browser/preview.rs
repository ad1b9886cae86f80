//! The lines of the preview pane: the dialogue around its best match, or else its end, wrapped to the pane's width.

use agent_session_bridge::dialogue::{Message, Role};
use agent_session_bridge::export::escape_control_chars;
use agent_session_bridge::search::Needle;
use agent_session_bridge::{ReadOptions, Session};
use unicode_normalization::UnicodeNormalization;

/// The number of bytes of dialogue that are wrapped on each side of the match.
const CONTEXT_SIZE: usize = 64 << 10;

/// What a preview depends on.
#[derive(Clone, PartialEq)]
pub struct PreviewKey {
    /// The index of the candidate.
    pub index: usize,
    pub query: String,
    pub width: usize,
}

pub enum PreviewLine {
    Heading(Role),
    /// Runs of text, each with whether it is a word of the query.
    Text(Vec<(String, bool)>),
}

pub struct Preview {
    pub key: PreviewKey,
    pub lines: Vec<PreviewLine>,
    /// The index of the line with the match; `None` if the end is shown.
    pub match_line: Option<usize>,
}

/// Keeps the last session's messages, so that a new query or width does not read it again.
#[derive(Default)]
pub struct PreviewReader {
    index: Option<usize>,
    messages: Vec<(Role, String)>,
}

fn prepare_text(Message { text, images, .. }: &Message) -> String {
    let text = escape_control_chars(text.trim_end()).replace('\t', "    ");
    (text.nfc().collect::<String>() + &"\n[image]".repeat(images.len())).trim_start_matches('\n').into()
}

impl PreviewReader {
    pub fn build_preview(&mut self, key: PreviewKey, session: &Session) -> Preview {
        if self.index.replace(key.index) != Some(key.index) {
            self.messages = match session.read(ReadOptions::default()) {
                Ok(parsed) => {
                    parsed.dialogue.messages.iter().map(|message| (message.role, prepare_text(message))).collect()
                }
                Err(error) => {
                    vec![(Role::Summary, escape_control_chars(&format!("Cannot read the session: {}", error.cause)))]
                }
            };
        }
        let needles = Needle::compile_words(&key.query).unwrap_or_default();
        let best_match = self.find_best_match(&needles);
        let last_index = self.messages.len().saturating_sub(1);
        let (anchor_index, anchor_offset) =
            best_match.unwrap_or((last_index, self.messages.last().map_or(0, |(_, text)| text.len())));

        let mut preview = Preview { key, lines: Vec::new(), match_line: None };
        for index in self.select_window(anchor_index) {
            let (role, text) = &self.messages[index];
            let center = if index == anchor_index {
                anchor_offset
            } else if index < anchor_index {
                text.len()
            } else {
                0
            };
            let window = text.floor_char_boundary(center.saturating_sub(CONTEXT_SIZE))
                ..text.floor_char_boundary(center + CONTEXT_SIZE);
            preview.lines.push(PreviewLine::Heading(*role));
            let first_line = preview.lines.len();
            for line in textwrap::wrap(&text[window], preview.key.width.max(1)) {
                preview.lines.push(PreviewLine::Text(split_at_matches(&line, &needles)));
            }
            if index == anchor_index && best_match.is_some() {
                let has_match = |line: &PreviewLine| matches!(line, PreviewLine::Text(runs) if runs.iter().any(|&(_, is_match)| is_match));
                preview.match_line =
                    Some(first_line + preview.lines[first_line..].iter().position(has_match).unwrap_or(0));
            }
        }
        preview
    }

    /// The first message with the most words of the query, and the offset of the first of them.
    fn find_best_match(&self, needles: &[Needle]) -> Option<(usize, usize)> {
        let count_words = |text: &str| needles.iter().filter(|needle| needle.is_in(text)).count();
        let (index, (_, text)) =
            self.messages.iter().enumerate().rev().max_by_key(|(_, (_, text))| count_words(text))?;
        let offset = needles.iter().flat_map(|needle| needle.find_ranges(text)).map(|range| range.start).min()?;
        Some((index, offset))
    }

    /// The indices of the messages within [`CONTEXT_SIZE`] of the one at `anchor_index`.
    fn select_window(&self, anchor_index: usize) -> std::ops::Range<usize> {
        let (before, rest) = self.messages.split_at(anchor_index);
        anchor_index - count_within_context(before.iter().rev())..anchor_index + count_within_context(rest.iter())
    }
}

/// The number of `messages` that start within [`CONTEXT_SIZE`].
fn count_within_context<'a>(messages: impl Iterator<Item = &'a (Role, String)>) -> usize {
    let mut size = 0;
    let mut count = 0;
    for (_, text) in messages {
        if size >= CONTEXT_SIZE {
            break;
        }
        size += text.len() + 1;
        count += 1;
    }
    count
}

fn split_at_matches(line: &str, needles: &[Needle]) -> Vec<(String, bool)> {
    let ranges = Vec::from_iter(needles.iter().flat_map(|needle| needle.find_ranges(line)));
    let mut runs: Vec<(String, bool)> = Vec::new();
    for (offset, character) in line.char_indices() {
        let is_match = ranges.iter().any(|range| range.contains(&offset));
        match runs.last_mut() {
            Some((text, was_match)) if *was_match == is_match => text.push(character),
            _ => runs.push((character.into(), is_match)),
        }
    }
    runs
}
