//! Token usage and cost of the messages of either version. The `step-finish` parts repeat them.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::Value;

use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::usage_columns::{get_time, get_token_counts};
use crate::support::sqlite::{self, Schema};
use crate::support::time::Time;
use crate::support::{files, json};

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessageUsage {
    /// An export of version 1 has the other fields in here.
    info: Option<Box<Self>>,
    #[serde(rename = "type")]
    kind: Option<String>,
    time: Times,
    #[serde(rename = "modelID", alias = "modelId")]
    model_id: Option<String>,
    #[serde(rename = "providerID", alias = "providerId")]
    provider_id: Option<String>,
    model: Value,
    /// True on the reply that is a summary, in version 1.
    summary: Value,
    tokens: Option<Tokens>,
    cost: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Times {
    created: Time,
    completed: Time,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    input: Option<u64>,
    output: Option<u64>,
    reasoning: Option<u64>,
    total: Option<u64>,
    cache: CacheTokens,
}

#[derive(Default, Deserialize)]
struct CacheTokens {
    read: Option<u64>,
    write: Option<u64>,
}

/// An export, or a session file, which has only `time`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SessionDocument {
    info: Option<Box<Self>>,
    time: Times,
    messages: Vec<MessageUsage>,
}

/// A fork copies messages under new IDs but with their times, which precede `session_time`.
fn push_message(message: MessageUsage, session_time: Option<Timestamp>, log: &mut UsageLog) {
    if let Some(info) = message.info {
        return push_message(*info, session_time, log);
    }
    let Some(Tokens { input, output, reasoning, total, cache }) = message.tokens else { return };
    let counts = TokenCounts { input, cache_read: cache.read, cache_write: cache.write, output, reasoning };
    let tokens = counts.reconcile_with_total(total);
    let time = message.time.created.0;
    let origin = Origin::from_times(time, session_time);
    let is_compaction = message.summary == true || message.kind.as_deref() == Some("compaction");
    if is_compaction && tokens.sum_all() > Some(0) {
        log.push_compaction(time, origin);
    }
    let name = message.model_id.as_deref().or(message.model["id"].as_str());
    let model = log.intern_model(name, message.provider_id.as_deref().or(message.model["providerID"].as_str()));
    log.push(UsageRecord {
        kind: if is_compaction { UsageKind::Aggregate } else { UsageKind::Response },
        key: Some(ResponseKey::new((time, message.time.completed.0, name, tokens))),
        origin,
        time,
        model,
        tokens,
        cost_usd: message.cost,
        ..UsageRecord::default()
    });
}

/// `sql` selects the data and the type of each message of the session `?1`, and the creation time of that session.
fn read_message_rows(connection: &Connection, sql: &str, session_id: &str, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        if let Ok(message) = json::parse_document(sqlite::get_bytes(row, 0)) {
            push_message(MessageUsage { kind: sqlite::get_text(row, 1), ..message }, get_time(row, 2), log);
        }
        Ok(())
    })
}

pub fn read_v1_rows(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    let sql = "SELECT data, NULL, (SELECT time_created FROM session WHERE id = ?1)
               FROM message WHERE session_id = ?1 ORDER BY time_created, id";
    read_message_rows(connection, sql, session_id, log)
}

/// The session's totals also include the requests that have no message, such as the one for the title.
pub fn read_v2_rows(connection: &Connection, session_id: &str, log: &mut UsageLog) -> Result<()> {
    let sql = "SELECT data, type, (SELECT time_created FROM session_v2 WHERE id = ?1)
               FROM session_message WHERE session_id = ?1 AND type IN ('assistant', 'compaction') ORDER BY seq";
    read_message_rows(connection, sql, session_id, log)?;

    let schema = Schema::read(connection, &["session_v2"])?;
    let columns =
        ["tokens_input", "tokens_cache_read", "tokens_cache_write", "tokens_output", "tokens_reasoning", "cost"];
    let columns = columns.map(|column| schema.column_or_null("session_v2", column)).join(", ");
    let sql = format!("SELECT {columns}, time_created FROM session_v2 WHERE id = ?1");
    sqlite::for_each_row(connection, &sql, [session_id], |row| {
        let mut tokens = get_token_counts(row).reconcile_with_total(None);
        let mut cost_usd: Option<f64> = row.get(5).ok();
        for record in log.records.iter().filter(|record| record.origin == Origin::Own) {
            tokens = tokens.saturating_sub(record.tokens);
            cost_usd = cost_usd.map(|cost| (cost - record.cost_usd.unwrap_or(0.0)).max(0.0));
        }
        if tokens.sum_all() > Some(0) {
            let time = get_time(row, 6);
            log.push(UsageRecord { kind: UsageKind::Aggregate, time, tokens, cost_usd, ..UsageRecord::default() });
        }
        Ok(())
    })
}

/// Reads an export. For a session file of an older release, `message_directory` has one file for each message.
pub fn read_document(path: &Path, message_directory: Option<&Path>, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let SessionDocument { info, time, mut messages } = json::read_file(path)?;
    if let Some(directory) = message_directory {
        messages.extend(files::list_directory(directory)?.iter().filter_map(|path| json::read_file(path).ok()));
    }
    let session_time = info.map_or(time, |info| info.time).created.0;
    for message in messages {
        push_message(message, session_time, log);
    }
    Ok(())
}
