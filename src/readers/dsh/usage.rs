//! Token usage of replies and of compactions. The stream chunks repeat it.

use std::path::Path;

use serde::Deserialize;

use crate::activity::usage::{Origin, ResponseKey, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::camel_case_usage::CamelCaseUsage;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageLine {
    #[serde(rename = "type")]
    kind: String,
    seq: Option<u64>,
    time: Time,
    created_at: Time,
    data: EventData,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EventData {
    usage: Option<CamelCaseUsage>,
    message: Reply,
    provider: Option<String>,
    model: Option<String>,
    shadowed_token_count: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    id: Option<String>,
    source: ReplySource,
}

#[derive(Default, Deserialize)]
struct ReplySource {
    provider: Option<String>,
    model: Option<String>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let mut fork_time = None;
    let markers = ["\"assistant/message\"", "\"compaction/summary\"", "\"parentSession\""];
    marked_lines::for_each_record(path, &markers, |bytes| {
        let UsageLine { kind, seq, time: Time(time), created_at, data } = json::parse_record(bytes)?;
        let origin = Origin::from_times(time, fork_time);
        let (kind, ReplySource { provider, model }) = match kind.as_str() {
            "assistant/message" => (UsageKind::Response, data.message.source),
            "compaction/summary" => {
                // asb's summaries have no size.
                if data.shadowed_token_count != Some(0) {
                    log.push_compaction(time, origin);
                }
                (UsageKind::Aggregate, ReplySource { provider: data.provider, model: data.model })
            }
            _ => {
                fork_time = fork_time.or(created_at.0);
                return Ok(());
            }
        };
        if let Some(usage) = data.usage {
            let key = Some(data.message.id.map_or_else(|| ResponseKey::new((seq, time)), ResponseKey::new));
            let model = log.intern_model(model.as_deref(), provider.as_deref());
            log.push(UsageRecord {
                kind,
                key,
                origin,
                time,
                model,
                tokens: usage.get_counts(),
                ..UsageRecord::default()
            });
        }
        Ok(())
    })
}
