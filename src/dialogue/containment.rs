//! Whether one dialogue has all the content of another, regardless of how either was normalized.

use super::generated::{is_boundary_note, is_generated_line, is_quote_delimiter};
use super::redact::MASK;
use super::{Message, Role, count_messages};

/// Whether `container` has every line of `messages` in order, each summary, and at least as many images.
///
/// Lines that asb generated are ignored, and a redaction mask matches any text.
pub(crate) fn contains_content(container: &[Message], messages: &[Message]) -> bool {
    // A client can move a summary before the messages that it keeps, so summaries are ordered separately.
    let (summaries, turns): (Vec<&Message>, Vec<&Message>) =
        messages.iter().partition(|message| message.role == Role::Summary);
    let (generated_boundaries, summaries): (Vec<&Message>, Vec<&Message>) =
        summaries.into_iter().partition(|summary| summary.text.lines().any(is_boundary_note));
    count_messages(container).images >= count_messages(messages).images
        && contains_in_order(container, turns.iter().flat_map(|message| message.text.lines()))
        && contains_in_order(container, summaries.iter().flat_map(|summary| summary.text.lines()))
        && generated_boundaries.iter().all(|boundary| contains_quotes(container, &boundary.text))
}

/// A boundary with asb's note repeats text from several positions. It can also be a client's summary that quotes the
/// note, so its text is compared too.
fn contains_quotes(container: &[Message], boundary_text: &str) -> bool {
    let lines: Vec<&str> = boundary_text.lines().collect();
    lines.split(|line| is_quote_delimiter(line)).all(|quote| contains_in_order(container, quote.iter().copied()))
}

fn contains_in_order<'a>(container: &[Message], lines: impl Iterator<Item = &'a str>) -> bool {
    let mut later_texts = container.iter().map(|message| message.text.as_str());
    let mut rest = "";
    for line in lines.filter(|line| !is_generated_line(line)) {
        for fragment in line.split(MASK).map(str::trim).filter(|fragment| !fragment.is_empty()) {
            rest = loop {
                if let Some((_, after)) = rest.split_once(fragment) {
                    break after;
                }
                let Some(next) = later_texts.next() else { return false };
                rest = next;
            };
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains_user_texts(container: &[&str], messages: &[&str]) -> bool {
        let [container, messages] = [container, messages]
            .map(|texts| texts.iter().map(|text| Message::new(Role::User, *text, None)).collect::<Vec<_>>());
        contains_content(&container, &messages)
    }

    #[test]
    fn merging_masks_and_tool_notes_do_not_hide_content() {
        assert!(contains_user_texts(
            &["key: abc, ok", "two", "three", "later"],
            &["key: [REDACTED], ok\n\ntwo", "[tool ls]\nthree"]
        ));
    }

    #[test]
    fn a_missing_repeated_or_reordered_message_is_detected() {
        assert!(!contains_user_texts(&["one", "three"], &["one", "two", "three"]));
        assert!(!contains_user_texts(&["one"], &["one", "one"]));
        assert!(!contains_user_texts(&["two", "one"], &["one", "two"]));
    }

    #[test]
    fn a_summary_with_a_generated_line_is_still_compared() {
        let request = Message::new(Role::User, "Port it.", None);
        let build_summary = |text: &str| Message::new(Role::Summary, text, None);
        let note = "[Earlier messages of this conversation are left out here to fit the context. \
                    To read them, run: asb show --from pi --session 1]";
        let container = [request.clone(), build_summary("It is ported.")];
        for generated_line in [note, "[tool ls]"] {
            assert!(contains_content(&container, &[build_summary(&format!("It is ported.\n{generated_line}"))]));
            assert!(!contains_content(&container, &[build_summary(&format!("It is tested.\n{generated_line}"))]));
        }
        let released_boundary = build_summary(&format!("The conversation began with this request:\n\nPort\n\n{note}"));
        assert!(contains_content(&container, &[request, released_boundary]));
    }
}
