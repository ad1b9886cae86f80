//! Quoting the head and the tail of a text that is too long for a boundary.

use std::borrow::Cow;
use std::ops::Range;

use super::budget::{get_byte_weight, measure_weight};
use crate::dialogue::generated::{OMISSION_MARKER, is_generated_line};
use crate::dialogue::redact;

/// A shorter head or tail carries no information.
const MIN_PART_WEIGHT: usize = 16;

/// `text` if it weighs at most `max_weight`, else its head and tail within that; `None` if `max_weight` is too small.
pub(crate) fn build_excerpt(text: &str, max_weight: usize) -> Option<Cow<'_, str>> {
    let text = text.trim();
    if count_fitting_bytes(text.bytes(), max_weight) == text.len() {
        return Some(text.into());
    }
    let separator = format!("\n{OMISSION_MARKER}\n");
    let part_weight = max_weight.saturating_sub(measure_weight(&separator)) / 2;
    if part_weight < MIN_PART_WEIGHT {
        return None;
    }
    let mut head_end = redact::find_safe_end(text, count_fitting_bytes(text.bytes(), part_weight));
    let tail_start = text.ceil_char_boundary(text.len() - count_fitting_bytes(text.bytes().rev(), part_weight));
    let mut tail_start = redact::find_safe_start(text, tail_start);
    // A part of a generated line would count as the user's content.
    if let Some(line) = find_generated_line(text, head_end) {
        head_end = line.start;
    }
    if let Some(line) = find_generated_line(text, tail_start) {
        tail_start = line.end;
    }
    Some([text[..head_end].trim_end(), &separator, text[tail_start..].trim_start()].concat().into())
}

fn count_fitting_bytes(bytes: impl Iterator<Item = u8>, max_weight: usize) -> usize {
    let mut weight = 0;
    let is_within_limit = |&byte: &u8| {
        weight += get_byte_weight(byte);
        weight <= max_weight
    };
    bytes.take_while(is_within_limit).count()
}

/// The line around `offset`, if asb generated it.
fn find_generated_line(text: &str, offset: usize) -> Option<Range<usize>> {
    let start = text[..offset].rfind('\n').map_or(0, |index| index + 1);
    let end = text[offset..].find('\n').map_or(text.len(), |index| offset + index);
    is_generated_line(&text[start..end]).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_never_splits_a_character_a_secret_or_a_tool_note() {
        let text =
            "价格 🛒 postgres://shop:QQQQQQ@db/shop\n[tool Bash: ZZZZ]\nAPI_KEY=QQQQQQQQ1 [REDACTED] é\n".repeat(9);
        for max_weight in 80..400 {
            let mut excerpt = build_excerpt(&text, max_weight).unwrap().into_owned();
            assert!(measure_weight(&excerpt) <= max_weight && excerpt.contains(OMISSION_MARKER));
            assert!(excerpt.lines().all(|line| !line.contains('Z') || is_generated_line(line)), "{excerpt}");
            redact::redact_text(&mut excerpt);
            assert!(!excerpt.contains('Q') && !excerpt.replace(redact::MASK, "").contains("ED"), "{excerpt}");
        }
    }
}
