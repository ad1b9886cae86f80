//! Detects the log that a client starts when it appends to a session whose file was moved away.

use std::path::Path;

use serde_json::{Map, Value};

use crate::error::Result;
use crate::support::jsonl::{self, LogFile};
use crate::support::{files, json};

/// The number of lines that are searched for a record with a parent link.
const MAX_INSPECTED_LINES: usize = 64;
/// The keys by which the JSONL formats link a record to its parent.
const PARENT_KEYS: [&str; 2] = ["parentId", "parentUuid"];

type JsonObject = Map<String, Value>;

/// Whether `log` has no header and continues the session in `saved`.
///
/// A store derives the path from the session's ID, so if `is_in_store` the path identifies the session. Otherwise the
/// first parent link must refer to a record in `saved`.
pub fn is_continuation(log: &Path, saved: &Path, is_in_store: bool) -> Result<bool> {
    if !files::get_name(log).ends_with(".jsonl") {
        return Ok(false);
    }
    let mut records: Vec<JsonObject> = Vec::new();
    jsonl::find_first(log, MAX_INSPECTED_LINES, |line| {
        records.push(json::parse_record(line)?);
        Ok(None::<()>)
    })?;
    let Some(header) = jsonl::find_first(saved, 1, |line| json::parse_record::<JsonObject>(line).map(Some))? else {
        return Ok(false);
    };
    if records.contains(&header) {
        return Ok(false);
    }
    match records.iter().find_map(|record| PARENT_KEYS.iter().find_map(|key| record.get(*key))) {
        Some(Value::String(_)) if is_in_store => Ok(true),
        Some(parent @ Value::String(_)) => {
            let quoted_id = parent.to_string();
            LogFile::open(saved)?.scan_blocks_until(|block| memchr::memmem::find(block, quoted_id.as_bytes()).is_some())
        }
        Some(_) => Ok(false),
        None => {
            Ok(is_in_store && !records.is_empty() && !records.iter().any(|record| has_header_shape(record, &header)))
        }
    }
}

fn has_header_shape(record: &JsonObject, header: &JsonObject) -> bool {
    match header.get("type") {
        Some(header_type) => record.get("type") == Some(header_type),
        None => header.keys().next().is_some_and(|key| record.contains_key(key)) && !record.contains_key("type"),
    }
}
