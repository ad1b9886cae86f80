//! Cline's CLI and SDK: one document with the complete transcript, and optionally another with its compaction.

mod activity;
mod compaction;
mod markup;
mod record;
mod source_hash;
mod tools;
pub mod usage;

use std::ops::Range;
use std::path::Path;

use compaction::parse_compaction;
use markup::{CLASSIC_TASK_PREFIX, SDK_PROMPT_PREFIXES};
use record::{MessagesDocument, get_user_texts, parse_message};
use serde_json::value::RawValue;

use super::dialects::cline::parse_api_history;
use super::document::parse_items;
use super::{DialogueBuilder, Event, ToolDetail};
use crate::error::{Result, ignore_not_found};
use crate::manifest::{EventKind, WarningCode};
use crate::support::{files, json};

pub use markup::{extract_user_text, resembles_markup};
pub use record::SUMMARY_KIND;

pub fn read_session(transcript_path: &Path, compaction_path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let compaction_json = ignore_not_found(files::read_bytes(compaction_path))?;
    let compaction = compaction_json.as_ref().and_then(|json| json::parse_with(json, parse_compaction).ok()?);
    let (version, mut parsed_messages, boundary_index) =
        builder.parse_document(&files::read_bytes(transcript_path)?, |json| {
            let MessagesDocument { version, messages, .. } = json::parse_record(json)?;
            let boundary_index = compaction.as_ref().and_then(|compaction| compaction.find_boundary(&messages));
            Ok((version, parse_messages(&messages, tool_detail), boundary_index))
        })?;
    if let Some(version) = version
        && version != 1.0
    {
        let message = format!("the transcript's `version` is {version}; only version 1 is validated");
        builder.stats.warn(WarningCode::UnvalidatedSourceVersion, message);
    }
    if let Some(json) = compaction_json {
        builder.update_hash(&json);
        match compaction.zip(boundary_index) {
            // An import has its summary in the transcript too.
            Some((compaction, index))
                if parsed_messages[..index]
                    .last()
                    .and_then(Option::as_ref)
                    .is_some_and(|events| compaction.has_summary_of(events)) => {}
            Some((compaction, index)) => parsed_messages.insert(index, Some(vec![compaction.summary])),
            None => builder.stats.count_filtered(EventKind::Compaction),
        }
    }
    let event_lists = builder.count_items(parsed_messages);
    builder.push_events(event_lists.flatten());
    Ok(())
}

/// The events of each of `messages`. One that does not match the schema is `None`.
fn parse_messages(messages: &[&RawValue], tool_detail: ToolDetail) -> Vec<Option<Vec<Event>>> {
    let classic_range = find_classic_range(messages);
    let question_ids = tools::find_question_ids(messages);
    let parse_sdk_message = |json: &[u8]| parse_message(json, &question_ids, tool_detail);
    let mut parsed_messages = parse_items(&messages[..classic_range.start], parse_sdk_message);
    parsed_messages.extend(parse_api_history(&messages[classic_range.clone()], tool_detail));
    parsed_messages.extend(parse_items(&messages[classic_range.end..], parse_sdk_message));
    parsed_messages
}

/// The messages that were imported from a resumed classic task: from the one that starts with `<task>` up to the
/// first SDK prompt.
fn find_classic_range(messages: &[&RawValue]) -> Range<usize> {
    let start = messages.iter().position(|stored| is_classic_task_start(stored)).unwrap_or(messages.len());
    let length = messages[start..].iter().position(|stored| is_sdk_prompt(stored));
    start..length.map_or(messages.len(), |length| start + length)
}

fn is_classic_task_start(stored: &RawValue) -> bool {
    stored.get().contains(CLASSIC_TASK_PREFIX)
        && get_user_texts(stored).first().is_some_and(|text| text.starts_with(CLASSIC_TASK_PREFIX))
}

fn is_sdk_prompt(stored: &RawValue) -> bool {
    match get_user_texts(stored).as_slice() {
        [text] if !text.starts_with(['<', '[', '#']) => true,
        texts => texts.iter().any(|text| SDK_PROMPT_PREFIXES.iter().any(|prefix| text.starts_with(prefix))),
    }
}
