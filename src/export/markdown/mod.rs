//! A Markdown document that contains no HTML and loads no external resource.

mod escape;
mod layout;

use std::fmt::Write;

use jiff::tz::TimeZone;

use self::escape::{escape_active_content, format_fenced};
use super::blocks::{Block, CallView, Output, SectionKind, collect_document, list_blocks, write_blocks};
use super::index::{INDEX_TITLE, IndexEntry};
use super::{Transcript, build_safe_data_url, escape_control_chars, format_heading, format_metadata, format_title};
use crate::dialogue::{Message, Role};

/// Markdown with the images embedded. The user's text and all tool data are in code fences. The other messages keep
/// their Markdown, but HTML in them is escaped.
pub fn render_markdown(transcript: &Transcript) -> String {
    collect_document(|output| write_session(transcript, output))
}

pub(super) fn write_session(transcript: &Transcript, output: Output) {
    let zone = TimeZone::system();
    let title = escape_line(&format_title(&transcript.dialogue));
    output(&format!("# {title}\n\n{}\n", escape_line(&format_metadata(&transcript.dialogue))));
    let render_block = |block: &Block| match block {
        Block::Message { message, .. } => render_message(message, &zone),
        Block::Call(view) => render_call(view),
        Block::Notice(line) => format!("\n> {}\n", escape_line(line)),
    };
    write_blocks(&list_blocks(transcript), render_block, output);
}

pub(super) fn render_index(entries: &[IndexEntry]) -> String {
    let zone = TimeZone::system();
    let mut markdown = format!("# {INDEX_TITLE}\n\n");
    for entry in entries {
        let title = escape_line(&entry.summary.title);
        let details = escape_line(&entry.summary.format_details(&zone));
        let _ = writeln!(markdown, "- [{title}]({}) · {details}", entry.format_url());
    }
    markdown
}

fn render_message(message: &Message, zone: &TimeZone) -> String {
    let mut markdown = format!("\n## {}\n\n", format_heading(message, zone));
    if let Some(text) = message.non_empty_text() {
        let text = escape_control_chars(text);
        // Only a fence keeps both the punctuation and the whitespace, in the source and in every renderer.
        let content = if message.role == Role::User {
            format_fenced(&text, "text")
        } else {
            escape_active_content(text.trim_end())
        };
        let _ = writeln!(markdown, "{content}");
    }
    for image in &message.images {
        let _ = match build_safe_data_url(image) {
            Some(url) => writeln!(markdown, "\n![image]({url})"),
            None => writeln!(markdown, "\n\\[image that cannot be shown\\]"),
        };
    }
    markdown
}

fn render_call(view: &CallView) -> String {
    let mut markdown = format!("\n### Tool: {}\n", escape_line(&view.format_heading()));
    for (kind, content) in view.list_sections() {
        let language = match kind {
            SectionKind::Command => "sh",
            SectionKind::Diff => "diff",
            SectionKind::Arguments | SectionKind::Output => "text",
        };
        let _ = writeln!(
            markdown,
            "\n{}:\n\n{}",
            kind.get_label(),
            format_fenced(&escape_control_chars(content), language)
        );
    }
    markdown
}

/// One line of `text` in which no character is markup.
fn escape_line(text: &str) -> String {
    let mut escaped = String::new();
    for character in escape_control_chars(text).chars() {
        match character {
            // A GFM autolink would consume a backslash.
            '<' => escaped.push_str("&lt;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '>' | '&' | '#' | '!' | '~' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}
