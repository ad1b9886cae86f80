//! Token usage and quota. The `cost` in these events counts premium requests, not dollars, so it is not read.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::activity::usage::{Origin, QuotaObservation, ResponseKey, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::camel_case_usage::CamelCaseUsage;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Deserialize)]
struct EventLine<D> {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    #[serde(default)]
    timestamp: Time,
    data: D,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageData {
    usage: Option<RequestUsage>,
    compaction_tokens_used: Option<RequestUsage>,
    success: bool,
    session_start_time: Time,
    model_metrics: BTreeMap<String, ModelMetrics>,
    /// Only the releases that write usage records have it.
    accounting_snapshot: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct RequestUsage {
    model: Option<String>,
    accounting: Option<Accounting>,
    #[serde(flatten)]
    counts: CamelCaseUsage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Accounting {
    source_session_id: Option<String>,
    sequence: Option<u64>,
    usage_id: Option<String>,
}

#[derive(Deserialize)]
struct ModelMetrics {
    usage: CamelCaseUsage,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let markers = ["\"session.usage_record\"", "\"session.compaction_complete\"", "\"session.shutdown\""];
    marked_lines::for_each_record(path, &markers, |bytes| {
        let EventLine::<UsageData> { kind, id, timestamp: Time(time), data } = json::parse_record(bytes)?;
        let record =
            UsageRecord { kind: UsageKind::Aggregate, key: id.map(ResponseKey::new), time, ..UsageRecord::default() };
        match kind.as_str() {
            "session.usage_record" => {
                push_request(data.usage, UsageRecord { kind: UsageKind::Response, ..record }, log)
            }
            "session.compaction_complete" => {
                push_request(data.compaction_tokens_used, record, log);
                if data.success {
                    log.push_compaction(time, Origin::Own);
                }
            }
            "session.shutdown" if data.accounting_snapshot.is_none() => {
                for (model, ModelMetrics { usage }) in data.model_metrics {
                    let key = Some(ResponseKey::new((data.session_start_time.0.or(time), &model)));
                    let request = RequestUsage { model: Some(model), accounting: None, counts: usage };
                    push_request(Some(request), UsageRecord { key, ..record.clone() }, log);
                }
            }
            _ => {}
        }
        Ok(())
    })
}

fn push_request(request: Option<RequestUsage>, mut record: UsageRecord, log: &mut UsageLog) {
    let Some(RequestUsage { model, accounting, counts }) = request else { return };
    if let Some(Accounting { source_session_id, sequence, usage_id: Some(usage_id) }) = accounting {
        record.key = Some(ResponseKey::new((source_session_id, sequence, usage_id)));
    }
    let model = log.intern_model(model.as_deref(), None);
    log.push(UsageRecord { model, tokens: counts.get_counts().exclude_cache_from_input(), ..record });
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaData {
    quota_snapshots: BTreeMap<String, QuotaSnapshot>,
    usage: Option<Box<Self>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSnapshot {
    is_unlimited_entitlement: bool,
    remaining_percentage: Option<f64>,
    reset_date: Time,
}

pub fn read_quota(path: &Path) -> Result<Vec<QuotaObservation>> {
    let mut observations = Vec::new();
    marked_lines::for_each_record(path, &["\"remainingPercentage\""], |bytes| {
        let EventLine::<QuotaData> { timestamp: Time(Some(observed_at)), data, .. } = json::parse_record(bytes)? else {
            return Ok(());
        };
        let request_snapshots = data.usage.map_or_default(|usage| usage.quota_snapshots);
        for (limit, snapshot) in data.quota_snapshots.into_iter().chain(request_snapshots) {
            let Some(remaining) = snapshot.remaining_percentage.filter(|_| !snapshot.is_unlimited_entitlement) else {
                continue;
            };
            observations.push(QuotaObservation {
                limit,
                used_percent: Some(100.0 - remaining),
                window_minutes: None,
                resets_at: snapshot.reset_date.0,
                observed_at,
                is_exhausted: remaining <= 0.0,
            });
        }
        Ok(())
    })?;
    Ok(observations)
}
