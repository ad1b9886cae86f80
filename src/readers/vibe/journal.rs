//! Replaying the changes after a snapshot. A session has some while a turn runs, and after a crash.

use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::entry::{DecodedEntry, parse_entry};
use super::generation::SessionState;
use crate::error::Result;
use crate::readers::{DialogueBuilder, Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

#[derive(Deserialize)]
struct JournalRecord<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    payload: &'a RawValue,
}

#[derive(Deserialize)]
struct Payload<'a> {
    #[serde(default, borrow)]
    delta: Vec<StoredOperation<'a>>,
    snapshot: Option<SessionState>,
}

#[derive(Deserialize)]
struct StoredOperation<'a> {
    op: String,
    #[serde(default)]
    id: String,
    #[serde(borrow)]
    entry: Option<&'a RawValue>,
    #[serde(default)]
    entries: Vec<&'a RawValue>,
    state: Option<SessionState>,
}

enum Operation {
    Append(DecodedEntry),
    Replace(String, DecodedEntry),
    Remove(String),
    SetEntries(Vec<DecodedEntry>),
    SetState(Box<SessionState>),
    Unknown(String),
}

fn parse_entries<'a>(
    entries: impl IntoIterator<Item = &'a RawValue>,
    tool_detail: ToolDetail,
) -> serde_json::Result<Operation> {
    let entries = entries.into_iter().map(|entry| parse_entry(entry.get().as_bytes(), tool_detail));
    Ok(Operation::SetEntries(entries.collect::<Result<_, _>>()?))
}

fn parse_operations(line: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Vec<Operation>> {
    let record: JournalRecord = json::parse_record(line)?;
    // The other records are the input of the client's state machine, whose visible results these have.
    if !matches!(&*record.kind, "projection_delta" | "projection_advanced" | "session_relocated") {
        return Ok(Vec::new());
    }
    let payload: Payload = json::decode_raw(record.payload)?;
    let mut operations = Vec::new();
    if let Some(state) = payload.snapshot {
        operations.push(parse_entries(state.history.entries.iter().map(Box::as_ref), tool_detail)?);
        operations.push(Operation::SetState(Box::new(state)));
    }
    for StoredOperation { op, id, entry, entries, state } in payload.delta {
        let entry = entry.map(|entry| parse_entry(entry.get().as_bytes(), tool_detail)).transpose()?;
        operations.push(match (op.as_str(), entry, state) {
            ("append_entry", Some(entry), _) => Operation::Append(entry),
            ("replace_entry", Some(entry), _) => Operation::Replace(id, entry),
            ("remove_entry", ..) => Operation::Remove(id),
            ("set_history_entries", ..) => parse_entries(entries, tool_detail)?,
            ("set_envelope", _, Some(state)) => Operation::SetState(Box::new(state)),
            _ => Operation::Unknown(op),
        });
    }
    Ok(operations)
}

/// Applies the journal at `path`, if there is one, to `entries` and `state`.
pub fn replay(
    path: &Path,
    entries: &mut Vec<DecodedEntry>,
    state: &mut SessionState,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let tool_detail = builder.tool_detail;
    builder.read_jsonl(
        path,
        |line| parse_operations(line, tool_detail),
        |builder, operations, _| {
            for operation in operations {
                match operation {
                    Operation::Append(entry) => entries.push(entry),
                    Operation::Replace(id, entry) => match entries.iter_mut().rfind(|other| other.id == id) {
                        Some(existing) => *existing = entry,
                        None => entries.push(entry),
                    },
                    Operation::Remove(id) => entries.retain(|entry| entry.id != id),
                    Operation::SetEntries(new_entries) => replace_entries(entries, new_entries),
                    Operation::SetState(new_state) => *state = *new_state,
                    Operation::Unknown(name) => builder.push_events([Event::from_unknown_type(&name)]),
                }
            }
        },
    )
}

/// A compaction keeps the summary that the snapshot has for it.
fn replace_entries(entries: &mut Vec<DecodedEntry>, new_entries: Vec<DecodedEntry>) {
    for compaction in std::mem::replace(entries, new_entries).into_iter().filter(|entry| entry.is_compaction) {
        if let Some(entry) = entries.iter_mut().find(|entry| entry.id == compaction.id) {
            *entry = compaction;
        }
    }
}
