//! Token usage, which the update log has for each turn and model.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::activity::usage::{Origin, ResponseKey, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::camel_case_usage::CamelCaseUsage;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageLine {
    timestamp: Time,
    params: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    update: Update,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Update {
    #[serde(rename = "sessionUpdate")]
    kind: String,
    prompt_id: Option<String>,
    usage: Option<TurnUsage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TurnUsage {
    model_calls: Option<u64>,
    #[serde(default)]
    model_usage: BTreeMap<String, Self>,
    #[serde(flatten)]
    counts: CamelCaseUsage,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    marked_lines::for_each_record(path, &["\"turn_completed\"", "\"auto_compact_completed\""], |bytes| {
        let UsageLine { timestamp: Time(time), params: Parameters { update } } = json::parse_record(bytes)?;
        if update.kind == "auto_compact_completed" {
            log.push_compaction(time, Origin::Own);
        }
        let Some(mut turn) = update.usage else { return Ok(()) };
        let mut usage_by_model = std::mem::take(&mut turn.model_usage);
        if usage_by_model.is_empty() {
            usage_by_model.insert(String::new(), turn);
        }
        for (name, TurnUsage { model_calls, counts, .. }) in usage_by_model {
            let kind = if model_calls == Some(1) { UsageKind::Response } else { UsageKind::Aggregate };
            let key = update.prompt_id.as_ref().map(|id| ResponseKey::new((id, &name)));
            let tokens = counts.get_counts().exclude_cache_from_input();
            let model = log.intern_model(Some(&name), Some("xai"));
            log.push(UsageRecord { kind, key, time, model, tokens, ..UsageRecord::default() });
        }
        Ok(())
    })
}
