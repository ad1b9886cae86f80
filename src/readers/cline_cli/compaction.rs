//! The compaction file, which has a summary and the messages that the client resends after it.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::record::{MessagesDocument, is_display_only, parse_message};
use super::source_hash::compute_source_hash;
use crate::readers::document::parse_items;
use crate::readers::{Event, ToolDetail};
use crate::support::json;
use crate::support::json_prefix::JsonPrefix;

pub struct Compaction {
    pub summary: Event,
    source_message_count: usize,
    source_hash: Option<String>,
    last_source_id: Option<String>,
    /// The ID, if any, of each message that the client resends after the summary.
    retained_ids: Vec<Option<String>>,
}

impl Compaction {
    /// The index in `transcript` of the first message that the summary does not cover. `None` if the client
    /// ignores the compaction.
    pub fn find_boundary(&self, transcript: &[&RawValue]) -> Option<usize> {
        // `source_message_count` does not count the messages that are only displayed.
        let counted_indices: Vec<usize> =
            (0..transcript.len()).filter(|&index| !is_display_only(transcript[index])).collect();
        let source_indices = counted_indices.get(..self.source_message_count)?;
        if self.is_stale(&Vec::from_iter(source_indices.iter().map(|&index| transcript[index]))) {
            return None;
        }
        let max_covered_count = source_indices.len().saturating_sub(self.retained_ids.len());
        // The client may have dropped messages from the middle of the tail.
        let retained_ids: HashSet<&String> = self.retained_ids.iter().flatten().collect();
        let covered_count = source_indices[..max_covered_count]
            .iter()
            .position(|&index| get_message_id(transcript[index]).is_some_and(|id| retained_ids.contains(&id)))
            .unwrap_or(max_covered_count);
        Some(counted_indices.get(covered_count).copied().unwrap_or(transcript.len()))
    }

    /// Whether `source_messages` have replaced those that were compacted. The client can regenerate IDs, and a
    /// reformatted transcript has another hash, so both must differ.
    fn is_stale(&self, source_messages: &[&RawValue]) -> bool {
        self.last_source_id.is_some()
            && source_messages.last().and_then(|stored| get_message_id(stored)) != self.last_source_id
            && (self.source_hash.is_none() || compute_source_hash(source_messages) != self.source_hash)
    }

    /// Whether `events` are a summary with the same text.
    pub fn has_summary_of(&self, events: &[Event]) -> bool {
        let ([Event::Message(other)], Event::Message(summary)) = (events, &self.summary) else { return false };
        other.is_boundary() && other.text == summary.text
    }
}

fn get_message_id(stored: &RawValue) -> Option<String> {
    JsonPrefix::new(stored.get().as_bytes()).get_string("id").map(Into::into)
}

/// `None` if the file has no summary or no `source_message_count`.
pub fn parse_compaction(json: &[u8]) -> serde_json::Result<Option<Compaction>> {
    let MessagesDocument { messages, source_message_count, source_prefix_hash, source_last_message_key, .. } =
        json::parse_record(json)?;
    let Some(source_message_count) = source_message_count else { return Ok(None) };
    let parsed_messages = parse_items(&messages, |stored| parse_message(stored, &HashSet::new(), ToolDetail::None));
    for (index, events) in parsed_messages.into_iter().enumerate().rev() {
        if let Some(summary) =
            events.into_iter().flatten().find(|event| matches!(event, Event::Message(message) if message.is_boundary()))
        {
            let retained_ids = messages[index + 1..].iter().map(|stored| get_message_id(stored)).collect();
            let last_source_id = source_last_message_key.and_then(|key| Some(key.strip_prefix("id:")?.to_owned()));
            let source_hash = source_prefix_hash;
            return Ok(Some(Compaction { summary, source_message_count, source_hash, last_source_id, retained_ids }));
        }
    }
    Ok(None)
}
