//! The excerpt that shows a match.

use std::ops::Range;

use crate::support::text;

/// The number of characters on each side of a match in its excerpt.
const CONTEXT_LENGTH: usize = 50;
/// A regular expression can match an entire message.
const MAX_MATCH_LENGTH: usize = 200;

/// The text around `occurrence` on one line, and the range of the occurrence in that line.
pub fn build_excerpt(text: &str, occurrence: Range<usize>) -> (String, Range<usize>) {
    let (before, rest) = text.split_at(occurrence.start);
    let (matched, after) = rest.split_at(text::truncate_chars(&rest[..occurrence.len()], MAX_MATCH_LENGTH).len());
    let context_start = before.char_indices().nth_back(CONTEXT_LENGTH - 1).map_or(0, |(offset, _)| offset);
    let context_after = text::truncate_chars(after, CONTEXT_LENGTH);

    let mut excerpt = String::from(if context_start > 0 { "…" } else { "" });
    excerpt += &flatten_whitespace(&before[context_start..]);
    let start = excerpt.len();
    excerpt += &flatten_whitespace(matched);
    let range = start..excerpt.len();
    excerpt += &flatten_whitespace(context_after);
    if context_after.len() < after.len() {
        excerpt.push('…');
    }
    (excerpt, range)
}

fn flatten_whitespace(text: &str) -> String {
    text.replace(|c: char| c.is_control() || c.is_whitespace(), " ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::Needle;

    #[test]
    fn excerpt_is_one_line_around_the_match() {
        let text = format!("{}\n价格\x1b{}", "前".repeat(80), "后".repeat(80));
        let (excerpt, range) = build_excerpt(&text, Needle::new("价格").unwrap().find_ranges(&text).remove(0));
        assert_eq!((&excerpt[range], excerpt.chars().count()), ("价格", 104));
        assert!(!excerpt.contains(char::is_control));
    }
}
