//! Plain text for a terminal.

use std::fmt::Write;

use jiff::tz::TimeZone;

use super::blocks::{Block, CallView, list_blocks};
use super::{Transcript, escape_control_chars, format_heading, format_metadata, format_title};
use crate::dialogue::Message;
use crate::support::text;

const MAX_MIME_TYPE_LENGTH: usize = 40;

/// Plain text. `style_heading` is applied to each heading, and may add terminal colours.
pub fn render_text(transcript: &Transcript, style_heading: impl Fn(&str) -> String) -> String {
    let zone = TimeZone::system();
    let title = style_heading(&escape_control_chars(&format_title(&transcript.dialogue)));
    let mut output = format!("{title}\n{}\n", escape_control_chars(&format_metadata(&transcript.dialogue)));
    for block in list_blocks(transcript) {
        match block {
            Block::Message { message, .. } => {
                let _ = writeln!(output, "\n{}", style_heading(&format!("── {}", format_heading(message, &zone))));
                push_message(&mut output, message);
            }
            Block::Call(view) => {
                let heading = escape_control_chars(&view.format_heading());
                let _ = writeln!(output, "\n{}", style_heading(&format!("┌─ {heading}")));
                push_sections(&mut output, &view);
            }
            Block::Notice(line) => _ = writeln!(output, "\n· {}", escape_control_chars(&line)),
        }
    }
    output
}

fn push_message(output: &mut String, message: &Message) {
    if let Some(text) = message.non_empty_text() {
        let _ = writeln!(output, "{}", escape_control_chars(text.trim_end()));
    }
    for image in &message.images {
        let mime_type = text::to_single_line(&image.mime, MAX_MIME_TYPE_LENGTH);
        let _ = writeln!(output, "[image: {}]", escape_control_chars(&mime_type));
    }
}

/// Every line has a prefix, so that no output can be mistaken for a message.
fn push_sections(output: &mut String, view: &CallView) {
    for (kind, content) in view.list_sections() {
        let _ = writeln!(output, "├ {}", kind.get_label());
        for line in escape_control_chars(content).lines() {
            output.extend([if line.is_empty() { "│" } else { "│ " }, line, "\n"]);
        }
    }
}
