//! Zed: a thread is one JSON document, which may be compressed with zstd.

mod activity;
mod record;
pub mod usage;

use std::borrow::Cow;
use std::io::Read;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::document::parse_items;
use super::{DialogueBuilder, Event};
use crate::dialogue::{Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::support::time::Time;
use crate::support::{compression, files, json};

pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// With a summary, Zed resends the newest of the earlier prompts, up to this many bytes.
const MAX_RETAINED_BYTES: usize = 80_000;
const RETAINED_HEADING: &str = "The user's earlier messages, oldest first:";

/// A thread, with its messages decoded as `M`.
#[derive(Deserialize)]
pub struct ThreadDocument<M> {
    pub title: Option<String>,
    pub summary: Option<String>,
    #[serde(default)]
    pub updated_at: Time,
    initial_project_snapshot: Option<ProjectSnapshot>,
    messages: M,
}

#[derive(Deserialize)]
struct ProjectSnapshot {
    #[serde(default)]
    worktree_snapshots: Vec<WorktreeSnapshot>,
}

#[derive(Deserialize)]
struct WorktreeSnapshot {
    worktree_path: Option<String>,
}

impl<M> ThreadDocument<M> {
    pub fn get_cwd(&self) -> Option<String> {
        self.initial_project_snapshot.as_ref()?.worktree_snapshots.first()?.worktree_path.clone()
    }
}

/// The JSON of the stored thread `data`, which is returned unchanged if it is not compressed.
fn decompress_thread(data: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !data.starts_with(ZSTD_MAGIC) {
        return Ok(data.into());
    }
    let mut json = Vec::new();
    match compression::decompress_zstd(data)?.take(files::MAX_DOCUMENT_SIZE).read_to_end(&mut json) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            let cause = format!("the thread's zstd data is truncated after {} bytes", data.len());
            Err(Error::new(ErrorCode::Unreadable, cause))
        }
        Err(error) => Err(error.into()),
        Ok(size) if size as u64 == files::MAX_DOCUMENT_SIZE => {
            let cause = format!("the decompressed thread exceeds the limit of {} MiB", files::MAX_DOCUMENT_SIZE >> 20);
            Err(Error::new(ErrorCode::TooLarge, cause))
        }
        Ok(_) => Ok(json.into()),
    }
}

/// Parses the stored thread `data` without decoding its messages.
pub fn parse_metadata(data: &[u8]) -> Result<ThreadDocument<IgnoredAny>> {
    Ok(json::parse_document(&decompress_thread(data)?)?)
}

/// Reads the stored thread `data`. `listed_cwd` takes precedence over the directory in the document.
pub fn read_thread(data: &[u8], listed_cwd: Option<String>, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    builder.update_hash(data);
    let (recorded_cwd, items) = json::parse_with(&decompress_thread(data)?, |json| {
        let thread: ThreadDocument<Vec<&RawValue>> = json::parse_record(json)?;
        Ok((thread.get_cwd(), parse_items(&thread.messages, |item| record::parse_message(item, tool_detail))))
    })?;
    builder.cwd = listed_cwd.or(recorded_cwd);
    let mut prompt_positions = Vec::new();
    let mut last_summary_position = None;
    for events in builder.count_items(items) {
        let position = builder.timeline.get_end();
        match events.first() {
            Some(Event::Message(Message { role: Role::User, .. })) => prompt_positions.push(position),
            Some(Event::Message(Message { role: Role::Summary, .. })) => last_summary_position = Some(position),
            _ => {}
        }
        builder.push_events(events);
    }
    let Some(summary_position) = last_summary_position else { return Ok(()) };
    prompt_positions.retain(|&position| position < summary_position);
    let prompts = prompt_positions.iter().filter_map(|&position| builder.timeline.messages_from(position).next());
    // The resent prompts are not contiguous, so no boundary can precede just them. The summary quotes them instead.
    let quotations = quote_retained_prompts(prompts);
    if !quotations.is_empty()
        && let Some(summary) = builder.timeline.messages_from_mut(summary_position).next()
    {
        summary.append_paragraph(RETAINED_HEADING);
        for quotation in quotations {
            summary.append_paragraph(quotation);
        }
    }
    Ok(())
}

/// Markdown quotations of the newest `prompts` within [`MAX_RETAINED_BYTES`], oldest first.
fn quote_retained_prompts<'a>(prompts: impl DoubleEndedIterator<Item = &'a Message>) -> Vec<String> {
    let mut quotations = Vec::new();
    let mut remaining_bytes = MAX_RETAINED_BYTES;
    for Message { text, .. } in prompts.rev() {
        let retained_text = text[..text.floor_char_boundary(remaining_bytes)].trim();
        remaining_bytes = remaining_bytes.saturating_sub(text.len());
        if !retained_text.is_empty() {
            quotations.push(format!("> {}", retained_text.replace('\n', "\n> ")));
        }
    }
    quotations.reverse();
    quotations
}
