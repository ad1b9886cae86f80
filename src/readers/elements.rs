//! The XML-like elements that clients insert into a message's text.

/// `text` without each `<tag>…</tag>`, and then trimmed. An unclosed tag is user input, and is kept.
pub fn remove_elements(text: String, tag: &str) -> String {
    if !text.contains(tag) {
        return text;
    }
    let opening_tag = format!("<{tag}>");
    let closing_tag = format!("</{tag}>");
    let mut output = String::new();
    let mut rest = text.as_str();
    while let Some((before, after_opening_tag)) = rest.split_once(&opening_tag)
        && let Some((_, after)) = after_opening_tag.split_once(&closing_tag)
    {
        output.push_str(before);
        rest = after;
    }
    if rest.len() == text.len() { text } else { (output + rest).trim().to_owned() }
}

/// `text` without the elements named in `tags` at its start and end, or `None` if there is none.
///
/// A client writes an element on separate lines or starts its content on a new line. An inline element is user input.
pub fn strip_edges<'a>(text: &'a str, tags: &[&str]) -> Option<&'a str> {
    let trimmed = text.trim();
    let mut rest = trimmed;
    while let Some(after) = tags.iter().find_map(|tag| strip_leading(rest, tag)) {
        rest = after.trim_start();
    }
    while let Some(before) = tags.iter().find_map(|tag| strip_trailing(rest, tag)) {
        rest = before.trim_end();
    }
    (rest.len() < trimmed.len()).then_some(rest)
}

/// The text after the opening tag, if `text` starts with `<tag>` or `<tag attributes>`.
fn strip_opening_tag<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let rest = text.strip_prefix('<')?.strip_prefix(tag)?;
    rest.strip_prefix('>').or_else(|| Some(rest.strip_prefix(' ')?.split_once('>')?.1))
}

fn strip_leading<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let (content, after) = strip_opening_tag(text, tag)?.split_once(&format!("</{tag}>"))?;
    let is_block = content.starts_with(['\n', '\r']) || after.is_empty() || after.starts_with(['\n', '\r', '<']);
    is_block.then_some(after)
}

fn strip_trailing<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let before_closing_tag = text.strip_suffix('>')?.strip_suffix(tag)?.strip_suffix("</")?;
    let (before, element) = before_closing_tag.split_at(before_closing_tag.rfind(&format!("<{tag}"))?);
    let content = strip_opening_tag(element, tag)?;
    let is_block = content.starts_with(['\n', '\r']) || before.ends_with('\n');
    (is_block && !content.contains(&format!("</{tag}>"))).then_some(before)
}

#[cfg(test)]
mod tests {
    use super::{remove_elements, strip_edges};

    #[test]
    fn elements_at_the_edges_are_stripped_and_inline_ones_are_kept() {
        let text = "<n>\na\n</n>\n<m id=\"1\">b</m>\nWhat is <n>?\n<n>c</n>";
        assert_eq!(strip_edges(text, &["n", "m"]), Some("What is <n>?"));
        assert_eq!(strip_edges("<n>a</n>", &["n"]), Some(""));
        for user_text in ["<n>a</n> appeared", "Explain <n>a</n>", "<name>\na\n</name>", "<n>\nnever closed"] {
            assert_eq!(strip_edges(user_text, &["n"]), None, "{user_text}");
        }
    }

    #[test]
    fn only_closed_elements_are_removed() {
        assert_eq!(remove_elements("<n>a</n>\nkeep <n>b</n>this".into(), "n"), "keep this");
        assert_eq!(remove_elements(" what is <n>? ".into(), "n"), " what is <n>? ");
    }
}
