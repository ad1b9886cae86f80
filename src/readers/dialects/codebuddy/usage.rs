//! Token usage, which is on the last record of each response.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageLine {
    id: Option<String>,
    timestamp: Time,
    meta: SessionMetadata,
    provider_data: ProviderData,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SessionMetadata {
    forked_from: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProviderData {
    message_id: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
    raw_usage: ProviderUsage,
    is_compacted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Vec<TokenDetails>,
    output_tokens_details: Vec<TokenDetails>,
}

#[derive(Deserialize)]
struct TokenDetails {
    cached_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct ProviderUsage {
    cache_creation_input_tokens: Option<u64>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    marked_lines::for_each_record(path, &["\"usage\"", "\"isCompacted\"", "\"forkedFrom\""], |bytes| {
        let line: UsageLine = json::parse_record(bytes)?;
        // A fork writes this line after the records that it copies.
        if line.meta.forked_from.is_some() {
            log.records.iter_mut().for_each(|record| record.origin = Origin::Copied);
            log.compaction_times = Some(Vec::new());
        }
        let time = line.timestamp.0;
        let ProviderData { message_id, model, usage, raw_usage, is_compacted } = line.provider_data;
        if let Some(usage) = usage {
            let counts = TokenCounts {
                input: usage.input_tokens,
                cache_read: usage.input_tokens_details.iter().find_map(|details| details.cached_tokens),
                cache_write: raw_usage.cache_creation_input_tokens,
                output: usage.output_tokens,
                reasoning: usage.output_tokens_details.iter().find_map(|details| details.reasoning_tokens),
            };
            let (key, tokens) = (message_id.or(line.id).map(ResponseKey::new), counts.exclude_cache_from_input());
            let model = log.intern_model(model.as_deref(), None);
            log.push(UsageRecord { key, time, model, tokens, ..UsageRecord::default() });
        }
        if is_compacted {
            log.push_compaction(time, Origin::Own);
        }
        Ok(())
    })
}
