//! What an index page shows of each session.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{MAX_METADATA_LENGTH, Transcript, format_local_time, format_title};
use crate::activity::ActivityItem;
use crate::stores::Session;
use crate::support::text;

pub(super) const INDEX_TITLE: &str = "Sessions";
const ENCODED_URL_CHARS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Serialize, Deserialize)]
pub(super) struct SessionSummary {
    pub title: String,
    pub agent: String,
    pub updated: Option<Timestamp>,
    cwd: Option<String>,
    message_count: usize,
    call_count: usize,
}

pub(super) struct IndexEntry {
    pub file_name: String,
    pub summary: SessionSummary,
}

impl SessionSummary {
    pub fn new(session: &Session, transcript: &Transcript) -> Self {
        let dialogue = &transcript.dialogue;
        let items = transcript.get_entries().iter().map(|entry| &entry.item);
        Self {
            title: format_title(dialogue),
            agent: session.agent.name.into(),
            updated: session.updated,
            cwd: dialogue.cwd.as_deref().map(|cwd| text::to_single_line(cwd, MAX_METADATA_LENGTH)),
            message_count: dialogue.messages.len(),
            call_count: items.filter(|item| matches!(item, ActivityItem::ToolCall(_))).count(),
        }
    }

    /// Everything but the title, on one line.
    pub fn format_details(&self, zone: &TimeZone) -> String {
        let mut parts = vec![self.agent.clone()];
        parts.extend(self.updated.map(|time| format_local_time(time, zone)));
        parts.push(format_count(self.message_count, "message"));
        if self.call_count > 0 {
            parts.push(format_count(self.call_count, "tool call"));
        }
        parts.extend(self.cwd.clone());
        parts.join(" · ")
    }
}

impl IndexEntry {
    /// A relative URL. The user may have renamed the file.
    pub fn format_url(&self) -> String {
        utf8_percent_encode(&self.file_name, ENCODED_URL_CHARS).to_string()
    }
}

pub(super) fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
