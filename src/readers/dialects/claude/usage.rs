//! Token usage, cost and quota in a transcript.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::activity::usage::{Origin, QuotaObservation, ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::anthropic_usage::AnthropicUsage;
use crate::support::json::{self, BorrowedStr};
use crate::support::marked_lines;
use crate::support::time::Time;

const PROVIDER: Option<&str> = Some("anthropic");
/// The model of a reply that the client generated, or that asb imported.
const SYNTHETIC_MODEL: &str = "<synthetic>";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageLine<'a> {
    #[serde(borrow, rename = "type")]
    kind: BorrowedStr<'a>,
    #[serde(borrow)]
    subtype: Option<BorrowedStr<'a>>,
    #[serde(borrow)]
    uuid: Option<BorrowedStr<'a>>,
    timestamp: Time,
    #[serde(borrow)]
    message: Reply<'a>,
    forked_from: Option<IgnoredAny>,
    compact_metadata: Option<CompactMetadata>,
    /// Only early releases have a cost on each row.
    #[serde(rename = "costUSD")]
    cost_usd: Option<f64>,
    start_time: Time,
    model_usage: BTreeMap<String, ModelCost>,
}

#[derive(Default, Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    id: Option<BorrowedStr<'a>>,
    #[serde(borrow)]
    model: Option<BorrowedStr<'a>>,
    usage: Option<AnthropicUsage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactMetadata {
    pre_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct ModelCost {
    #[serde(rename = "costUSD")]
    cost_usd: Option<f64>,
}

/// The increments of one model's cumulative cost.
#[derive(Default)]
struct CostSeries {
    total_usd: f64,
    increments: Vec<UsageRecord>,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let mut costs = BTreeMap::new();
    marked_lines::for_each_record(path, &["\"usage\"", "\"compact_boundary\"", "\"cost-state\""], |bytes| {
        let line: UsageLine = json::parse_record(bytes)?;
        match &*line.kind {
            "assistant" => push_reply(&line, log),
            "cost-state" => update_costs(line, &mut costs, log),
            "system" if line.subtype.as_deref() == Some("compact_boundary") => {
                let is_imported = line.compact_metadata.is_some_and(|metadata| metadata.pre_tokens == Some(0));
                log.push_compaction(line.timestamp.0, Origin::copied_if(is_imported || line.forked_from.is_some()));
            }
            _ => {}
        }
        Ok(())
    })?;
    for record in costs.into_values().flat_map(|series| series.increments) {
        log.push(record);
    }
    Ok(())
}

/// Each content block of a reply is a row that repeats the usage.
fn push_reply(line: &UsageLine, log: &mut UsageLog) {
    let Reply { id, model, usage: Some(usage) } = &line.message else { return };
    if model.as_deref() == Some(SYNTHETIC_MODEL) {
        return;
    }
    let model = log.intern_model(model.as_deref(), PROVIDER);
    log.push(UsageRecord {
        kind: UsageKind::Response,
        key: id.as_deref().or(line.uuid.as_deref()).map(ResponseKey::new),
        origin: Origin::copied_if(line.forked_from.is_some()),
        time: line.timestamp.0,
        model,
        tokens: TokenCounts::from(usage),
        hour_cache_write_tokens: usage.get_hour_cache_write_tokens(),
        cost_usd: line.cost_usd,
    });
}

/// A `cost-state` line is cumulative and has no time, so its increment gets the time of the preceding reply.
fn update_costs(line: UsageLine, costs: &mut BTreeMap<String, CostSeries>, log: &mut UsageLog) {
    let time = log.records.last().and_then(|record| record.time).or(line.start_time.0);
    for (name, ModelCost { cost_usd }) in line.model_usage {
        let Some(total_usd) = cost_usd else { continue };
        let key = Some(ResponseKey::new((line.start_time.0, &name, total_usd.to_bits())));
        let model = log.intern_model(Some(&name), PROVIDER);
        let series = costs.entry(name).or_default();
        // The last line is authoritative.
        if total_usd < series.total_usd {
            *series = CostSeries::default();
        }
        let cost_usd = Some(total_usd - series.total_usd);
        series.total_usd = total_usd;
        let record = UsageRecord { kind: UsageKind::Cost, key, time, model, cost_usd, ..UsageRecord::default() };
        series.increments.push(record);
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaLine {
    timestamp: Time,
    api_error: Option<String>,
    quota_limits: Option<QuotaLimits>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaLimits {
    status: Option<String>,
    resets_at: Time,
    rate_limit_type: Option<String>,
}

/// The client records a limit only when it refuses a request.
pub fn read_quota(path: &Path) -> Result<Vec<QuotaObservation>> {
    let mut observations = Vec::new();
    marked_lines::for_each_record(path, &["\"quotaLimits\"", "\"usage_limit_reached\""], |bytes| {
        let line: QuotaLine = json::parse_record(bytes)?;
        let is_refusal = line.api_error.as_deref() == Some("usage_limit_reached");
        if let Some(time) = line.timestamp.0
            && let Some(limits) = line.quota_limits.or_else(|| is_refusal.then(QuotaLimits::default))
        {
            observations.push(decode_limits(limits, is_refusal, time));
        }
        Ok(())
    })?;
    Ok(observations)
}

fn decode_limits(limits: QuotaLimits, is_refusal: bool, observed_at: Timestamp) -> QuotaObservation {
    let limit = limits.rate_limit_type.unwrap_or_else(|| "usage".into());
    let window =
        [("five_hour", 5 * 60), ("seven_day", 7 * 24 * 60)].into_iter().find(|(name, _)| limit.starts_with(name));
    QuotaObservation {
        limit,
        used_percent: None,
        window_minutes: window.map(|(_, minutes)| minutes),
        resets_at: limits.resets_at.0,
        observed_at,
        is_exhausted: is_refusal || limits.status.as_deref() == Some("rejected"),
    }
}
