//! Token usage of a chat. A log repeats a message whenever it changes.

use std::path::Path;

use serde::Deserialize;

use super::is_document;
use crate::activity::usage::{ResponseKey, TokenCounts, UsageLog, UsageRecord, sum_counts};
use crate::error::Result;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

/// A message, or a document or an update that contains messages.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ChatItem {
    id: Option<String>,
    timestamp: Time,
    model: Option<String>,
    tokens: Option<Tokens>,
    messages: Vec<Self>,
    #[serde(rename = "$set")]
    update: Option<Box<Self>>,
}

#[derive(Deserialize)]
struct Tokens {
    input: Option<u64>,
    cached: Option<u64>,
    output: Option<u64>,
    thoughts: Option<u64>,
    /// Input that the provider's own tools added.
    tool: Option<u64>,
    total: Option<u64>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    if is_document(path) {
        push_item(json::read_file(path)?, log);
        return Ok(());
    }
    marked_lines::for_each_record(path, &["\"tokens\""], |bytes| {
        json::parse_record(bytes).map(|item| push_item(item, log))
    })
}

fn push_item(item: ChatItem, log: &mut UsageLog) {
    if let Some(Tokens { input, cached, output, thoughts, tool, total }) = item.tokens {
        let input = sum_counts([input, tool]);
        let counts = TokenCounts { input, cache_read: cached, cache_write: None, output, reasoning: thoughts };
        let tokens = counts.exclude_cache_from_input().reconcile_with_total(total);
        let model = log.intern_model(item.model.as_deref(), Some("google"));
        let key = item.id.map(ResponseKey::new);
        log.push(UsageRecord { key, time: item.timestamp.0, model, tokens, ..UsageRecord::default() });
    }
    for child in item.messages.into_iter().chain(item.update.map(|update| *update)) {
        push_item(child, log);
    }
}
