//! Escaping a message's Markdown, so that no renderer finds HTML, an image or a link to anything but the web in it.
//!
//! Renderers disagree about tables, autolinks and references. So the parser only locates code, and everything else is
//! escaped by its characters, however the parser interprets it. `<` becomes an entity, because a GFM autolink can
//! consume the backslash before it.

use super::layout::{Layout, count_backslashes, is_within};
use crate::export::is_safe_link;

/// Escaping can change which text is code. Ordinary text is stable after one pass.
const MAX_PASSES: usize = 4;

/// `markdown` with its code unchanged, its active content escaped, and no code fence left open.
pub(super) fn escape_active_content(markdown: &str) -> String {
    let mut current = close_empty_list_items(markdown);
    for _ in 0..MAX_PASSES {
        // The extra paragraph is inside a code block only if a fence is open.
        let probe = disable_active_syntax(&current) + "\n\nend";
        let layout = Layout::parse(&probe);
        let escaped = escape_outside_code(&current, &layout);
        if escaped == current {
            if let Some(open_block) = layout.code.last().filter(|range| range.end == probe.len()) {
                let block = probe[open_block.clone()].trim_start();
                let fence_character = if block.starts_with('~') { '~' } else { '`' };
                current.push('\n');
                current.extend(block.chars().take_while(|&character| character == fence_character));
            }
            return current;
        }
        current = escaped;
    }
    format_fenced(markdown, "")
}

/// A code block whose fence is longer than any run of backticks in `content`, which therefore cannot close it.
pub(super) fn format_fenced(content: &str, language: &str) -> String {
    let longest_run = content.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{content}\n{fence}")
}

/// Trims the blank line after an empty list item, because cmark alone continues the item if that line is indented.
fn close_empty_list_items(markdown: &str) -> String {
    let mut lines = Vec::new();
    let mut is_after_marker = false;
    for line in markdown.split('\n') {
        let content = line.trim_start_matches([' ', '\t', '>']);
        lines.push(if is_after_marker && content.is_empty() { line.trim_end() } else { line });
        is_after_marker =
            !content.is_empty() && content.bytes().all(|byte| byte.is_ascii_digit() || b"-*+.)> \t".contains(&byte));
    }
    lines.join("\n")
}

/// Whether the character at `index` makes HTML, an image, a reference definition or a link that is not to the web.
fn is_active(markdown: &str, index: usize) -> bool {
    let (before, after) = markdown.as_bytes().split_at(index);
    match after {
        [b'<', b' ' | b'=' | b'-' | b'\n', ..] | [b'<'] => false,
        [b'<', ..] => !is_web_autolink(&markdown[index + 1..]),
        [b'[', ..] => before.ends_with(b"!"),
        [b':', ..] => before.ends_with(b"]"),
        [b'(', ..] => before.ends_with(b"]") && !is_safe_link(&markdown[index + 1..]),
        _ => false,
    }
}

fn is_web_autolink(text: &str) -> bool {
    let is_url_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~:/?#@$&+,;=%".contains(byte);
    is_safe_link(text) && text.bytes().find(|byte| !is_url_byte(byte)) == Some(b'>')
}

/// A text of the same length with the block structure that `markdown` has after escaping.
fn disable_active_syntax(markdown: &str) -> String {
    let mut disabled = String::with_capacity(markdown.len());
    for line in markdown.split_inclusive('\n') {
        let line_start = disabled.len();
        let content = line.trim_end_matches([' ', '\t', '\n']);
        for (index, character) in content.char_indices() {
            disabled.push(if is_active(markdown, line_start + index) { '%' } else { character });
        }
        // The parser misses a closing fence that a tab follows.
        disabled.push_str(&line[content.len()..].replace('\t', " "));
    }
    disabled
}

/// Escapes the active characters, and the delimiters that another renderer could interpret differently.
fn escape_outside_code(markdown: &str, layout: &Layout) -> String {
    let mut escaped = String::with_capacity(markdown.len());
    for (index, character) in markdown.char_indices() {
        let is_delimiter = character == '`'
            || markdown[index..].starts_with("~~~")
            || layout.ambiguous_dashes.binary_search(&index).is_ok();
        if !(is_delimiter || is_active(markdown, index)) || is_within(&layout.code, index) {
            escaped.push(character);
            continue;
        }
        if count_backslashes(&escaped) % 2 == 1 {
            escaped.pop();
        }
        match character {
            '<' => escaped.push_str("&lt;"),
            '`' => escaped.push_str("&#96;"),
            '~' => escaped.push_str("&#126;"),
            _ => escaped.extend(['\\', character]),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_and_web_links_are_unchanged() {
        for markdown in [
            "`<b>` and `a | <b>` if a < b, [docs](https://a.invalid/x) <https://a.invalid/>",
            "1. Run:\n\n   ```html\n   <img src=x> ![a](b)\n   ```\n\n---\n\n    vec![<T>::new()]",
            "| a | b |\n|---|---|\n| `Vec<T>` | `a \\| <b>` |",
        ] {
            assert_eq!(escape_active_content(markdown), markdown);
        }
    }

    #[test]
    fn active_content_is_escaped() {
        for (markdown, expected) in [
            ("<script>\n![x](http://a/b)\n```\n<T>\n```", "&lt;script>\n!\\[x](http://a/b)\n```\n<T>\n```"),
            ("[x](javascript:y//@z) <javascript:y>", "[x]\\(javascript:y//@z) &lt;javascript:y>"),
            ("![later] [later]\n\n[later]: javascript:y", "!\\[later] [later]\n\n[later]\\: javascript:y"),
            ("a | b\n-|-\n`x | <img> `", "a | b\n-|-\n&#96;x | &lt;img> &#96;"),
            ("http://a.b/\\<img> www.a.b/`<img>`", "http://a.b/&lt;img> www.a.b/&#96;&lt;img>&#96;"),
            ("```\n```\t\n<img>", "```\n```\t\n&lt;img>"),
            ("a\n:-\n2. b", "a\n:\\-\n2. b"),
            ("-\n    \n    <img>", "-\n\n    <img>"),
            ("````rust\n<T>", "````rust\n<T>\n````"),
        ] {
            assert_eq!(escape_active_content(markdown), expected);
        }
    }
}
