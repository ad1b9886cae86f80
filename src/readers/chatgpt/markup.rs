//! The citation markers in a reply, which the web page renders as links.

use std::collections::HashMap;

const MARKER_OPEN: char = '\u{e200}';
const MARKER_CLOSE: char = '\u{e201}';
const MARKER_SEPARATOR: char = '\u{e202}';
/// The first UTF-8 byte of every private-use character in a marker.
const MARKER_LEAD_BYTE: u8 = 0xee;
/// Markers are replaced with their alternative texts only until the text has grown by this many bytes.
const MAX_GROWTH_BYTES: usize = 1 << 20;

/// Removes the citations from `text`, and replaces other markers with their values in `get_alt_texts`.
pub fn strip_markers(text: String, get_alt_texts: impl FnOnce() -> HashMap<String, String>) -> String {
    let mut text = if text.contains('†') { strip_bracket_citations(&text) } else { text };
    if memchr::memchr(MARKER_LEAD_BYTE, text.as_bytes()).is_some() {
        text = replace_private_use_markers(&text, &get_alt_texts());
        text.retain(|character| !('\u{e203}'..='\u{e206}').contains(&character));
    }
    text
}

/// Removes `【6†source】` and `【6:1†source】`.
fn strip_bracket_citations(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    for chunk in text.split_inclusive('】') {
        let citation = chunk.match_indices('【').find(|(start, open)| is_citation_start(&chunk[start + open.len()..]));
        match citation {
            Some((start, _)) if chunk.ends_with('】') => output.push_str(&chunk[..start]),
            _ => output.push_str(chunk),
        }
    }
    output
}

/// Whether `text` starts with `6†` or `6:1†`, with any numbers.
fn is_citation_start(text: &str) -> bool {
    let (numbers, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != ':').unwrap_or(0));
    rest.starts_with('†')
        && numbers.splitn(2, ':').all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn replace_private_use_markers(text: &str, alt_texts: &HashMap<String, String>) -> String {
    let mut output = String::with_capacity(text.len());
    for chunk in text.split_inclusive(MARKER_CLOSE) {
        let marker_start = if chunk.ends_with(MARKER_CLOSE) { chunk.rfind(MARKER_OPEN) } else { None };
        let (before, marker) = chunk.split_at(marker_start.unwrap_or(chunk.len()));
        output.push_str(before);
        let kind = marker.trim_start_matches(MARKER_OPEN).split([MARKER_SEPARATOR, MARKER_CLOSE]).next();
        if !matches!(kind, Some("" | "cite" | "filecite")) && output.len() < text.len() + MAX_GROWTH_BYTES {
            output.push_str(alt_texts.get(marker).map_or("", String::as_str));
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::strip_markers;

    #[test]
    fn citations_are_removed_and_other_markers_become_their_alt_text() {
        let cite = "\u{e200}cite\u{e202}turn0\u{e201}";
        let name = "\u{e200}entity\u{e202}[1]\u{e201}";
        let get_alt_texts = || [(cite.into(), "(link)".into()), (name.into(), "Paris".into())].into();
        assert_eq!(
            strip_markers(format!("\u{e203}In {name}.\u{e204}{cite}\u{e200}x\u{e201}"), get_alt_texts),
            "In Paris."
        );
        assert_eq!(
            strip_markers("a【6†source】【注】b【1:2†f.txt】【x†y】【3†".into(), get_alt_texts),
            "a【注】b【x†y】【3†"
        );
    }
}
