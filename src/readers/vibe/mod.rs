//! Mistral Vibe. Release 3 stores a snapshot of the visible history and a journal of its changes, and earlier releases a
//! log of chat messages.

mod activity;
mod entry;
pub mod generation;
mod journal;
pub mod legacy;
mod markup;
pub mod metadata;
mod tools;
pub mod usage;

use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use self::entry::{DecodedEntry, parse_entry};
use self::generation::Generation;
pub use self::markup::is_compaction_context;
use super::document::parse_items;
use super::{DialogueBuilder, Event};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::support::json::{self, Content};

#[derive(Deserialize)]
struct ContextItem<'a> {
    source: Option<String>,
    #[serde(borrow)]
    message: &'a RawValue,
}

#[derive(Default, Deserialize)]
struct ContextMessage {
    #[serde(default)]
    content: Content<TextBlock>,
}

#[derive(Deserialize)]
struct TextBlock {
    text: Option<String>,
}

/// `path` is the session's [`generation::POINTER_FILE`], or else a log of an earlier release.
pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    if !generation::is_pointer_file(path) {
        return legacy::read_session(path, builder);
    }
    let generation = Generation::read(path)?;
    let mut state = generation.read_state()?;
    let mut entries = decode_entries(&std::mem::take(&mut state.history.entries), builder);
    for chunk_path in generation.list_history_chunks() {
        let items: Vec<Box<RawValue>> = json::read_file(&chunk_path)?;
        entries.extend(decode_entries(&items, builder));
    }
    // The model's context has only the newest summary, and the history has none.
    if let Some(compaction) = entries.iter_mut().rfind(|entry| entry.is_compaction)
        && let Some(summary) = read_summary(&generation)?
    {
        compaction.events = vec![Event::Message(Message::new(Role::Summary, summary, compaction.time))];
    }
    journal::replay(&generation.get_journal_path(), &mut entries, &mut state, builder)?;
    builder.push_events(entries.into_iter().flat_map(|entry| entry.events));
    builder.push_events(builder.tool_detail.decode_item(|| activity::decode_stop(&state.latest_turn)));
    Ok(())
}

fn decode_entries(items: &[Box<RawValue>], builder: &mut DialogueBuilder) -> Vec<DecodedEntry> {
    let tool_detail = builder.tool_detail;
    let items: Vec<&RawValue> = items.iter().map(Box::as_ref).collect();
    for item in &items {
        builder.update_hash(item.get().as_bytes());
    }
    builder.count_items(parse_items(&items, |item| parse_entry(item, tool_detail))).collect()
}

/// The summary in the model's context, which precedes the turns after the compaction.
fn read_summary(generation: &Generation) -> Result<Option<String>> {
    let (inline_items, chunk_paths) = generation.read_context()?;
    if let Some(summary) = find_summary(&inline_items) {
        return Ok(Some(summary));
    }
    for chunk_path in chunk_paths {
        if let Some(summary) = find_summary(&json::read_file::<Vec<_>>(&chunk_path)?) {
            return Ok(Some(summary));
        }
    }
    Ok(None)
}

fn find_summary(items: &[Box<RawValue>]) -> Option<String> {
    let items = items.iter().filter_map(|item| json::decode_raw::<ContextItem>(item).ok());
    items
        .filter(|item| item.source.as_deref() == Some("injection"))
        .map(|item| json::decode_lenient::<ContextMessage>(Some(item.message)).content)
        .flat_map(|content| content.into_blocks(|text| TextBlock { text: Some(text) }))
        .find_map(|block| markup::extract_summary(&block.text?).map(str::to_owned))
}
