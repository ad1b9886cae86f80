//! OpenCode 2: one record for each message, in `session_message` or in an export.

mod markup;
mod record;
mod rows;

use std::ops::Range;

use record::{MessageBody, MessageRecord, MessageType, RecordReference};
use serde::Deserialize;

use super::export::Export;
use super::plans::insert_plan_messages;
use super::steps::{ConvertedStep, TextKind, append_in_context_order, convert_step};
use super::transcript::parse_revert;
use super::v1::RevertPoint;
use crate::dialogue::{Image, Role};
use crate::error::Result;
use crate::readers::{DialogueBuilder, Event, ToolDetail};
use crate::support::json;

pub use markup::strip_client_text;
pub use rows::{find_first_prompt, read_rows};

#[derive(Deserialize)]
struct MessageEnvelope {
    id: String,
    #[serde(rename = "type")]
    kind: String,
}

pub fn read_export(export: Export, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut records = Vec::with_capacity(export.messages.len());
    builder.stats.record_count += 1;
    builder.without_hashing(|builder| {
        for message in &export.messages {
            let json = message.get().as_bytes();
            records.extend(builder.parse_record(json, |bytes| parse_exported_message(bytes, tool_detail)));
        }
        Ok(())
    })?;
    read_records(records, export.info.get_revert_json().as_deref(), &mut |_| None, builder);
    Ok(())
}

fn parse_exported_message(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<MessageRecord> {
    let MessageEnvelope { id, kind } = json::parse_record(bytes)?;
    Ok(match MessageType::classify(&kind, bytes) {
        MessageType::Decoded(kind) => MessageRecord::from_body(id, kind, MessageBody::parse(bytes, tool_detail)?),
        MessageType::Counted(event) => MessageRecord::from_event(id, event),
    })
}

/// `revert_json` is the session's staged revert. `fetch_image` resolves a `media:` URI.
fn read_records(
    mut records: Vec<MessageRecord>,
    revert_json: Option<&str>,
    fetch_image: &mut impl FnMut(&str) -> Option<Image>,
    builder: &mut DialogueBuilder,
) {
    builder.push_events(records.iter().filter(|record| record.has_model).map(|_| Event::Model));
    if let Some(revert_point) = parse_revert::<RevertPoint>(revert_json, builder)
        && let Some(index) = records.iter().position(|record| record.step.info.id == revert_point.message_id)
    {
        let mut reverted_records = records.split_off(index);
        insert_plan_messages(reverted_records.iter_mut().map(|record| &mut record.step));
        for record in reverted_records {
            let timeline = convert_step(record.step, TextKind::Dialogue(record.role), fetch_image, builder);
            builder.count_abandoned(&timeline);
        }
    }
    insert_plan_messages(records.iter_mut().map(|record| &mut record.step));
    let kept_ranges = find_kept_ranges(&records);
    let mut converted_steps = Vec::with_capacity(records.len());
    for (record, kept_range) in records.into_iter().zip(kept_ranges) {
        let timeline = convert_step(record.step, TextKind::Dialogue(record.role), fetch_image, builder);
        converted_steps.push(ConvertedStep { timeline, kept_range });
    }
    append_in_context_order(converted_steps, builder);
}

/// For each record that is a summary, the indices of the earlier records that it does not cover.
fn find_kept_ranges(records: &[MessageRecord]) -> Vec<Option<Range<usize>>> {
    let mut indices_by_id = foldhash::HashMap::default();
    let mut ranges = Vec::with_capacity(records.len());
    for (index, record) in records.iter().enumerate() {
        ranges.push(match &record.reference {
            RecordReference::KeptFrom(id) => Some(indices_by_id.get(id.as_str()).copied().unwrap_or(index)..index),
            RecordReference::KeptText(recent) if recent.is_empty() => Some(index..index),
            RecordReference::KeptText(recent) => Some(find_tail_start(&records[..index], recent)..index),
            _ => None,
        });
        indices_by_id.insert(record.step.info.id.as_str(), index);
    }
    ranges
}

/// The index of the first of the last `records` whose texts occur in `recent` in their order.
/// Summaries from 2.0 and from the migration of version 1 identify their tail only by this text.
fn find_tail_start(records: &[MessageRecord], mut recent: &str) -> usize {
    let mut start = records.len();
    for (index, record) in records.iter().enumerate().rev().filter(|(_, record)| record.role != Role::Summary) {
        for text in record.step.texts().rev().filter(|text| !text.trim().is_empty()) {
            let Some(offset) = recent.rfind(text.trim_prefix("/goal ")) else { return start };
            recent = &recent[..offset];
            start = index;
        }
    }
    start
}
