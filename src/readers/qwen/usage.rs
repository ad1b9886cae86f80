//! Token usage. Telemetry covers the requests that leave no reply, such as a compaction's, but can be disabled.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

const STATUS_COMPRESSED: u64 = 1;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageLine {
    uuid: Option<String>,
    timestamp: Time,
    subtype: Option<String>,
    model: Option<String>,
    forked_from: Option<IgnoredAny>,
    usage_metadata: Option<Usage>,
    system_payload: SystemPayload,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SystemPayload {
    ui_event: Option<TelemetryEvent>,
    info: Option<CompressionInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompressionInfo {
    compression_status: Option<u64>,
    original_token_count: Option<u64>,
}

#[derive(Deserialize)]
struct TelemetryEvent {
    model: Option<String>,
    subagent_name: Option<String>,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    #[serde(alias = "input_token_count")]
    prompt_token_count: Option<u64>,
    #[serde(alias = "cached_content_token_count")]
    cached_content_token_count: Option<u64>,
    #[serde(alias = "output_token_count")]
    candidates_token_count: Option<u64>,
    #[serde(alias = "thoughts_token_count")]
    thoughts_token_count: Option<u64>,
    #[serde(alias = "total_token_count")]
    total_token_count: Option<u64>,
}

impl From<Usage> for TokenCounts {
    fn from(usage: Usage) -> Self {
        let counts = Self {
            input: usage.prompt_token_count,
            cache_read: usage.cached_content_token_count,
            cache_write: None,
            output: usage.candidates_token_count,
            reasoning: usage.thoughts_token_count,
        };
        counts.exclude_cache_from_input().reconcile_with_total(usage.total_token_count)
    }
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let mut unmatched_events: Vec<UsageRecord> = Vec::new();
    let markers = ["\"usageMetadata\"", "\"input_token_count\"", "\"chat_compression\""];
    marked_lines::for_each_record(path, &markers, |bytes| {
        let line: UsageLine = json::parse_record(bytes)?;
        let (time, origin) = (line.timestamp.0, Origin::copied_if(line.forked_from.is_some()));
        let record = UsageRecord { key: line.uuid.map(ResponseKey::new), origin, time, ..UsageRecord::default() };
        if let Some(usage) = line.usage_metadata {
            let tokens = TokenCounts::from(usage);
            // The event of a request precedes its reply.
            if let Some(index) =
                unmatched_events.iter().rposition(|event| event.tokens.sum_input() == tokens.sum_input())
            {
                unmatched_events.remove(index);
            }
            let model = log.intern_model(line.model.as_deref(), None);
            log.push(UsageRecord { model, tokens, ..record });
        } else if let Some(event) = line.system_payload.ui_event {
            // A sub-agent's replies are in its own log.
            if event.subagent_name.is_none() {
                let model = log.intern_model(event.model.as_deref(), None);
                unmatched_events.push(UsageRecord {
                    kind: UsageKind::Aggregate,
                    model,
                    tokens: event.usage.into(),
                    ..record
                });
            }
        } else if line.subtype.as_deref() == Some("chat_compression")
            && let Some(info) = line.system_payload.info
            && info.compression_status == Some(STATUS_COMPRESSED)
            && info.original_token_count != Some(0)
        {
            log.push_compaction(time, origin);
        }
        Ok(())
    })?;
    for event in unmatched_events {
        log.push(event);
    }
    Ok(())
}
