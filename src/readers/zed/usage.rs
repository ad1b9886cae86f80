//! Token usage, of which a thread has the totals.

use serde::Deserialize;

use super::decompress_thread;
use crate::activity::usage::{UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::anthropic_usage::AnthropicUsage;
use crate::support::json;

#[derive(Deserialize)]
struct ThreadUsage {
    cumulative_token_usage: Option<AnthropicUsage>,
    model: Option<ThreadModel>,
}

#[derive(Deserialize)]
struct ThreadModel {
    provider: Option<String>,
    model: Option<String>,
}

/// Reads the stored thread `data`.
pub fn read_usage(data: &[u8], log: &mut UsageLog) -> Result<()> {
    let thread: ThreadUsage = json::parse_document(&decompress_thread(data)?)?;
    if let Some(usage) = &thread.cumulative_token_usage {
        let model = thread.model.and_then(|model| log.intern_model(model.model.as_deref(), model.provider.as_deref()));
        log.push(UsageRecord { kind: UsageKind::Aggregate, model, tokens: usage.into(), ..UsageRecord::default() });
    }
    Ok(())
}
