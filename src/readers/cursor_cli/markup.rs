//! The tags that Cursor adds to a prompt.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::support::text;

pub const SUMMARY_PREFIX: &str = "[Previous conversation summary]:";
const CONTEXT_TAGS: [&str; 5] = ["<user_info>", "<rules>", "<system_reminder>", "<attached_files>", "<timestamp>"];

/// The user input between the `<user_query>` tags of `text`.
pub fn find_user_query(text: &str) -> Option<&str> {
    Some(text.split_once("<user_query>")?.1.rsplit_once("</user_query>")?.0.trim())
}

/// The working directory in the `<user_info>` element of `text`.
pub fn find_workspace_path(text: &str) -> Option<String> {
    let mut lines = text::find_between(text, "<user_info>", "</user_info>")?.lines();
    lines.find_map(|line| line.trim().strip_prefix("Workspace Path: ")).map(str::to_owned)
}

pub fn has_context_tags(text: &str) -> bool {
    (text.starts_with('<') && text.contains("</")) || CONTEXT_TAGS.iter().any(|tag| text.contains(tag))
}

/// Parses a prompt's `<timestamp>Sunday, Dec 20, 2026, 9:00 AM (UTC+5:30)</timestamp>`.
pub fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let (local, zone) =
        text::find_between(text, "<timestamp>", ")</timestamp>")?.split_once(", ")?.1.split_once(" (UTC")?;
    let local = DateTime::strptime("%b %d, %Y, %I:%M %p", local.replace('\u{202f}', " ")).ok()?;
    let (hours, minutes) = zone.split_once(':').unwrap_or((zone, "0"));
    let hours = if hours.is_empty() { 0 } else { i32::from(hours.parse::<i8>().ok()?) };
    let minutes = i32::from(minutes.parse::<u8>().ok()?) * if zone.starts_with('-') { -1 } else { 1 };
    Offset::from_seconds((hours * 60 + minutes) * 60).ok()?.to_timestamp(local).ok()
}
