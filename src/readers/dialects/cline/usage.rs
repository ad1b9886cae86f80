//! Token usage and cost, which are JSON text in the UI message that starts each request.

use std::path::Path;

use serde::Deserialize;

use super::{API_HISTORY_FILE, UI_MESSAGES_FILE};
use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::{Result, ignore_not_found};
use crate::support::json_prefix::JsonPrefix;
use crate::support::time::Time;
use crate::support::{files, json};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UiMessage {
    ts: Time,
    say: String,
    text: String,
    model_info: ModelInfo,
    context_condense: Option<RequestUsage>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModelInfo {
    provider_id: Option<String>,
    model_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestUsage {
    tokens_in: Option<u64>,
    cache_reads: Option<u64>,
    cache_writes: Option<u64>,
    tokens_out: Option<u64>,
    cost: Option<f64>,
    /// Only Roo Code and Kilo write it, and their `tokensIn` includes the cache.
    api_protocol: Option<String>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    let path = if path.ends_with(API_HISTORY_FILE) { &path.with_file_name(UI_MESSAGES_FILE) } else { path };
    let Some(bytes) = ignore_not_found(files::read_bytes(path))? else { return Ok(()) };
    // The complete messages of a truncated file are still read.
    for message in JsonPrefix::new(&bytes).iter_items().filter_map(JsonPrefix::decode::<UiMessage>) {
        let time = message.ts.0;
        let (kind, usage) = match message.say.as_str() {
            "api_req_started" => (UsageKind::Response, json::parse_document(message.text.as_bytes()).ok()),
            "deleted_api_reqs" | "subagent_usage" => {
                (UsageKind::Aggregate, json::parse_document(message.text.as_bytes()).ok())
            }
            "condense_context" if message.context_condense.is_some() => {
                log.push_compaction(time, Origin::Own);
                (UsageKind::Aggregate, message.context_condense)
            }
            _ => continue,
        };
        let Some(usage) = usage else { continue };
        let mut tokens = TokenCounts {
            input: usage.tokens_in,
            cache_read: usage.cache_reads,
            cache_write: usage.cache_writes,
            output: usage.tokens_out,
            reasoning: None,
        };
        if usage.api_protocol.is_some() {
            tokens = tokens.exclude_cache_from_input();
        }
        let key = Some(ResponseKey::new((time, tokens)));
        let model = log.intern_model(message.model_info.model_id.as_deref(), message.model_info.provider_id.as_deref());
        log.push(UsageRecord { kind, key, time, model, tokens, cost_usd: usage.cost, ..UsageRecord::default() });
    }
    Ok(())
}
