//! The feedback that the user gave on the calls of sub-agents. Only the log of each sub-agent records it.

use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::Value;

use super::tools::{self, APPROVAL_RECORD_TYPE, Interaction};
use crate::dialogue::Message;
use crate::error::{PathContext, Result, ignore_not_found};
use crate::manifest::{ConversionStats, Counter};
use crate::support::jsonl::{self, LineItem};
use crate::support::time::Time;
use crate::support::{files, json};

const MAIN_AGENT_ID: &str = "main";

#[derive(Deserialize)]
struct RecordTime {
    #[serde(default)]
    time: Time,
}

/// The paths of the sub-agents' logs, which need not exist. Empty unless `main_log_path` is in a session's directory.
pub fn list_subagent_logs(main_log_path: &Path) -> Result<Vec<PathBuf>> {
    let main_directory = files::get_parent(main_log_path);
    if !main_directory.ends_with(Path::new("agents").join(MAIN_AGENT_ID)) {
        return Ok(Vec::new());
    }
    let directories = files::list_directory(files::get_parent(main_directory))?;
    let subagent_directories = directories.iter().filter(|path| !path.ends_with(MAIN_AGENT_ID) && path.is_dir());
    Ok(subagent_directories.map(|directory| directory.join(files::get_name(main_log_path))).collect())
}

/// The feedback in the logs of all sub-agents, oldest first.
pub fn read_feedback(main_log_path: &Path, stats: &mut ConversionStats) -> Result<Vec<Message>> {
    let type_finder = Finder::new(APPROVAL_RECORD_TYPE);
    let parse = |line: &[u8]| if type_finder.find(line).is_some() { parse_feedback(line) } else { Ok(None) };
    let mut messages = Vec::new();
    for path in list_subagent_logs(main_log_path)? {
        let result = jsonl::scan_file(&path, None, parse, |_, item| {
            match item {
                LineItem::Record(feedback) => messages.extend(feedback),
                LineItem::Truncated | LineItem::SchemaMismatch => stats.increment(Counter::TruncatedRecord),
                LineItem::Repaired(_) => {}
            }
            Ok(())
        });
        ignore_not_found(result).with_path(&path)?;
    }
    messages.sort_by_key(|message| message.time);
    Ok(messages)
}

fn parse_feedback(line: &[u8]) -> serde_json::Result<Option<Message>> {
    let record: Value = json::parse_record(line)?;
    // A record of the main agent is a copy, whose original is read from the main log.
    if record["type"] != APPROVAL_RECORD_TYPE || record["agentId"] == MAIN_AGENT_ID {
        return Ok(None);
    }
    let RecordTime { time } = json::parse_record(line)?;
    Ok(match tools::parse_approval(&record, time.0) {
        Some(Interaction::Approval { approval, .. }) if !approval.feedback.is_blank() => Some(approval.feedback),
        _ => None,
    })
}
