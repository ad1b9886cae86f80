//! Token usage and cost of a session. They are totals, because a compaction removes the replies that it covers.

use std::path::Path;

use serde::Deserialize;

use crate::activity::usage::{TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::json;

#[derive(Deserialize)]
struct SessionDocument {
    usage: Option<SessionUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SessionUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: PromptDetails,
    total_cost: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PromptDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    let Some(usage) = json::read_file::<SessionDocument>(path)?.usage else { return Ok(()) };
    let counts = TokenCounts {
        input: usage.prompt_tokens,
        cache_read: usage.prompt_tokens_details.cached_tokens,
        cache_write: usage.prompt_tokens_details.cache_write_tokens,
        output: usage.completion_tokens,
        reasoning: None,
    };
    let tokens = counts.exclude_cache_from_input();
    log.push(UsageRecord { kind: UsageKind::Aggregate, tokens, cost_usd: usage.total_cost, ..UsageRecord::default() });
    Ok(())
}
