//! Token usage, of which the settings file beside a log has the session's totals.

use std::path::Path;

use serde::Deserialize;

use crate::activity::usage::{Origin, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::camel_case_usage::CamelCaseUsage;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SessionSettings {
    model: Option<String>,
    token_usage: Option<CamelCaseUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LogLine {
    #[serde(rename = "type")]
    kind: String,
    timestamp: Time,
}

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    let settings: SessionSettings = json::read_or_default(&path.with_extension("settings.json"))?;
    let Some(usage) = settings.token_usage else { return Ok(()) };
    let model = log.intern_model(settings.model.as_deref(), None);
    log.push(UsageRecord { kind: UsageKind::Aggregate, model, tokens: usage.get_counts(), ..UsageRecord::default() });
    log.enable_compactions();
    marked_lines::for_each_record(path, &["\"compaction_state\""], |bytes| {
        let line: LogLine = json::parse_record(bytes)?;
        if line.kind == "compaction_state" {
            log.push_compaction(line.timestamp.0, Origin::Own);
        }
        Ok(())
    })
}
