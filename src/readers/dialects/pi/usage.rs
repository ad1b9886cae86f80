//! Token usage and cost of the entries on all branches.

use std::path::Path;

use serde::Deserialize;

use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    timestamp: Time,
    message: Option<Reply>,
    provider: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
    tokens_before: Option<u64>,
}

#[derive(Deserialize)]
struct Reply {
    role: Option<String>,
    provider: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    input: Option<u64>,
    cache_read: Option<u64>,
    cache_write: Option<u64>,
    output: Option<u64>,
    #[serde(alias = "reasoningTokens")]
    reasoning: Option<u64>,
    cost: Option<Cost>,
}

#[derive(Deserialize)]
struct Cost {
    total: Option<f64>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let mut fork_time = None;
    let mut current_model = None;
    let markers = ["\"usage\"", "\"compaction\"", "\"parentSession\"", "\"branchedFrom\""];
    marked_lines::for_each_record(path, &markers, |bytes| {
        let entry: Entry = json::parse_record(bytes)?;
        let time = entry.timestamp.0;
        let origin = Origin::from_times(time, fork_time);
        if entry.kind == "session" {
            fork_time = time;
        }
        // asb's summaries have no size.
        if entry.kind == "compaction" && entry.tokens_before != Some(0) {
            log.push_compaction(time, origin);
        }
        let (kind, model, usage) = match entry.message {
            Some(reply) if reply.role.as_deref() == Some("assistant") => {
                current_model = log.intern_model(reply.model.as_deref(), reply.provider.as_deref());
                (UsageKind::Response, None, reply.usage)
            }
            Some(_) => return Ok(()),
            None => {
                (UsageKind::Aggregate, log.intern_model(entry.model.as_deref(), entry.provider.as_deref()), entry.usage)
            }
        };
        let Some(Usage { input, cache_read, cache_write, output, reasoning, cost }) = usage else { return Ok(()) };
        log.push(UsageRecord {
            kind,
            // An ID has only 32 bits.
            key: Some(ResponseKey::new((entry.id, time))),
            origin,
            time,
            model: model.or_else(|| current_model.clone()),
            tokens: TokenCounts { input, cache_read, cache_write, output, reasoning },
            cost_usd: cost.and_then(|cost| cost.total),
            ..UsageRecord::default()
        });
        Ok(())
    })
}
