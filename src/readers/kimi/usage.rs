//! Token usage in the logs of Kimi Code, and in the UI log of its predecessor.

use std::path::Path;

use serde::Deserialize;

use super::legacy::UI_LOG_FILE;
use super::list_subagent_logs;
use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::{Result, ignore_not_found};
use crate::support::time::Time;
use crate::support::{json, marked_lines};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageLine {
    #[serde(rename = "type")]
    kind: String,
    time: Time,
    agent_id: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
    tokens_before: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    #[serde(alias = "input_other")]
    input_other: Option<u64>,
    #[serde(alias = "input_cache_read")]
    input_cache_read: Option<u64>,
    #[serde(alias = "input_cache_creation")]
    input_cache_creation: Option<u64>,
    output: Option<u64>,
}

impl From<Usage> for TokenCounts {
    fn from(Usage { input_other, input_cache_read, input_cache_creation, output }: Usage) -> Self {
        Self {
            input: input_other,
            cache_read: input_cache_read,
            cache_write: input_cache_creation,
            output,
            reasoning: None,
        }
    }
}

/// Sub-agents are not listed as sessions, so their logs are read with the main one.
pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    read_agent_log(path, UsageKind::Response, log)?;
    for subagent_path in list_subagent_logs(path)? {
        ignore_not_found(read_agent_log(&subagent_path, UsageKind::Aggregate, log))?;
    }
    Ok(())
}

fn read_agent_log(path: &Path, kind: UsageKind, log: &mut UsageLog) -> Result<()> {
    marked_lines::for_each_record(path, &["\"usage.record\"", "\"context.apply_compaction\""], |bytes| {
        let line: UsageLine = json::parse_record(bytes)?;
        let time = line.time.0;
        if line.kind == "usage.record"
            && let Some(tokens) = line.usage.map(TokenCounts::from)
        {
            // The record has no ID.
            let key = Some(ResponseKey::new((line.agent_id, time, tokens)));
            let model = log.intern_model(line.model.as_deref(), None);
            log.push(UsageRecord { kind, key, time, model, tokens, ..UsageRecord::default() });
        } else if kind == UsageKind::Response && line.tokens_before.is_some() {
            log.push_compaction(time, Origin::Own);
        }
        Ok(())
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UiLine {
    timestamp: Time,
    message: UiEvent,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UiEvent {
    #[serde(rename = "type")]
    kind: String,
    payload: UiPayload,
}

#[derive(Default, Deserialize)]
struct UiPayload {
    message_id: Option<String>,
    token_usage: Option<Usage>,
    /// The event of a sub-agent.
    event: Option<Box<UiEvent>>,
}

/// Reads the UI log beside `context_path`, if there is one.
pub fn read_legacy_usage(context_path: &Path, log: &mut UsageLog) -> Result<()> {
    let path = context_path.with_file_name(UI_LOG_FILE);
    let result = marked_lines::for_each_record(&path, &["\"token_usage\"", "\"CompactionEnd\""], |bytes| {
        let UiLine { timestamp: Time(time), message } = json::parse_record(bytes)?;
        log.enable_compactions();
        if message.kind == "CompactionEnd" {
            log.push_compaction(time, Origin::Own);
        }
        let (kind, payload) = match message.payload.event {
            Some(event) => (UsageKind::Aggregate, event.payload),
            None => (UsageKind::Response, message.payload),
        };
        if let Some(tokens) = payload.token_usage.map(TokenCounts::from) {
            let key = Some(payload.message_id.map_or_else(|| ResponseKey::new((time, tokens)), ResponseKey::new));
            log.push(UsageRecord { kind, key, time, tokens, ..UsageRecord::default() });
        }
        Ok(())
    });
    ignore_not_found(result)?;
    Ok(())
}
