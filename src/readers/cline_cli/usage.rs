//! Token usage and cost, which are in the `metrics` of each reply.

use std::path::Path;

use serde::Deserialize;

use crate::activity::usage::{ResponseKey, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::camel_case_usage::CamelCaseUsage;
use crate::support::json;
use crate::support::time::Time;

#[derive(Deserialize)]
struct Transcript {
    messages: Vec<Reply>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    id: Option<String>,
    ts: Time,
    model_info: ModelInfo,
    metrics: Option<Metrics>,
}

#[derive(Default, Deserialize)]
struct ModelInfo {
    id: Option<String>,
    provider: Option<String>,
}

#[derive(Deserialize)]
struct Metrics {
    cost: Option<f64>,
    #[serde(flatten)]
    counts: CamelCaseUsage,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    for Reply { id, ts: Time(time), model_info, metrics } in json::read_file::<Transcript>(path)?.messages {
        let Some(Metrics { cost, counts }) = metrics else { continue };
        let key = id.map(|id| ResponseKey::new((id, time)));
        let model = log.intern_model(model_info.id.as_deref(), model_info.provider.as_deref());
        let tokens = counts.get_counts().exclude_cache_from_input();
        log.push(UsageRecord { key, time, model, tokens, cost_usd: cost, ..UsageRecord::default() });
    }
    Ok(())
}
