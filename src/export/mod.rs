//! Renders a session as plain text, Markdown, HTML or a `dialogue` file, and writes many sessions into a directory.

mod blocks;
mod directory;
mod html;
mod index;
mod json;
mod markdown;
mod plain_text;
mod transcript;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::directory::{ExportFormat, ExportOptions, ExportReport, ExportedFile, write_sessions};
pub use self::html::render_html;
pub use self::json::render_json;
pub use self::markdown::render_markdown;
pub use self::plain_text::render_text;
pub use self::transcript::{ToolView, Transcript, TranscriptOptions};
use crate::dialogue::{Dialogue, Image, Message, Role};
use crate::support::text;

const MAX_TITLE_LENGTH: usize = 200;
const MAX_METADATA_LENGTH: usize = 500;

/// Replaces control characters with visible ones, so that `text` cannot control a terminal. Keeps newlines and tabs.
pub fn escape_control_chars(text: &str) -> String {
    let may_start_control = |byte: u8| {
        ((byte < b' ') & (byte != b'\n') & (byte != b'\t')) | (byte == 0x7f) | (byte == 0xc2) | (byte == 0xe2)
    };
    let mut escaped = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(offset) = find_byte(rest, may_start_control) {
        escaped.push_str(&rest[..offset]);
        let mut characters = rest[offset..].chars();
        let is_crlf = characters.as_str().starts_with("\r\n");
        escaped.extend(characters.next().filter(|_| !is_crlf).map(replace_control_char));
        rest = characters.as_str();
    }
    escaped + rest
}

/// The offset of the first byte that `is_match`. A predicate without branches is vectorised.
fn find_byte(text: &str, is_match: impl Fn(u8) -> bool) -> Option<usize> {
    const CHUNK_SIZE: usize = 32;
    let has_match = |chunk: &[u8; CHUNK_SIZE]| chunk.iter().fold(false, |is_found, &byte| is_found | is_match(byte));
    let (chunks, _) = text.as_bytes().as_chunks();
    let start = chunks.iter().position(has_match).unwrap_or(chunks.len()) * CHUNK_SIZE;
    Some(start + text.as_bytes()[start..].iter().position(|&byte| is_match(byte))?)
}

fn replace_control_char(character: char) -> char {
    const CONTROL_PICTURES_START: u32 = 0x2400;
    let is_bidirectional_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    match character {
        '\n' | '\t' => character,
        '\0'..='\x1f' => {
            char::from_u32(CONTROL_PICTURES_START + u32::from(character)).unwrap_or(char::REPLACEMENT_CHARACTER)
        }
        _ if character.is_control() || is_bidirectional_control => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

fn format_title(dialogue: &Dialogue) -> String {
    dialogue.derive_title(MAX_TITLE_LENGTH).unwrap_or_else(|| "Conversation".into())
}

/// The agent, the session ID and the working directory, on one line.
fn format_metadata(dialogue: &Dialogue) -> String {
    let values = [&dialogue.agent, &dialogue.id, &dialogue.cwd].into_iter().flatten();
    values.map(|value| text::to_single_line(value, MAX_METADATA_LENGTH)).collect::<Vec<_>>().join(" · ")
}

fn get_role_label(message: &Message) -> &'static str {
    match message.role {
        Role::User => "User",
        Role::Assistant => "Assistant",
        Role::Summary if message.boundary => "Summary (replaces the earlier context)",
        Role::Summary => "Summary",
    }
}

fn format_local_time(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%Y-%m-%d %H:%M").to_string()
}

fn format_heading(message: &Message, zone: &TimeZone) -> String {
    match message.time {
        Some(time) => format!("{} · {}", get_role_label(message), format_local_time(time, zone)),
        None => get_role_label(message).into(),
    }
}

/// A `data:` URL that is safe to embed: its media type is detected from the bytes, and is never SVG.
fn build_safe_data_url(image: &Image) -> Option<String> {
    Some(format!("data:{};base64,{}", image.validate()?.mime, image.data))
}

fn is_safe_link(url: &str) -> bool {
    ["https://", "http://", "mailto:"]
        .iter()
        .any(|scheme| url.get(..scheme.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(scheme)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_visible() {
        assert_eq!(escape_control_chars("a\x1b[2J\u{9b}b\r\n\tc\r"), "a␛[2J\u{fffd}b\n\tc␍");
    }
}
