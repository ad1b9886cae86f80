//! The state at the end of a Kimi Code log, from which a writer continues it.

use std::path::Path;

use serde::Deserialize;

use crate::error::Result;
use crate::support::json;
use crate::support::json_prefix::JsonPrefix;
use crate::support::jsonl::{self, LineItem};

#[derive(Default)]
pub struct LogEnd {
    pub protocol_version: Option<String>,
    pub next_turn_id: usize,
    pub has_open_turn: bool,
    /// An upper bound of the number of messages in the model's context.
    pub record_count: usize,
}

#[derive(Deserialize)]
struct StateRecord {
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "turnId")]
    turn_id: Option<usize>,
    protocol_version: Option<String>,
}

impl LogEnd {
    pub fn read(path: &Path) -> Result<Self> {
        let mut end = Self::default();
        jsonl::scan_file(path, None, parse_state_record, |_, item| {
            end.record_count += 1;
            if let LineItem::Record(Some(record)) = item {
                end.apply_record(record);
            }
            Ok(())
        })?;
        Ok(end)
    }

    /// Turn IDs are not reused after an undo, so the records of all branches count.
    fn apply_record(&mut self, record: StateRecord) {
        let mut turn_id = record.turn_id;
        match &*record.kind {
            "metadata" => self.protocol_version = record.protocol_version,
            "turn.prompt" => {
                turn_id = turn_id.or(Some(self.next_turn_id));
                self.has_open_turn = true;
            }
            "turn.ended" => self.has_open_turn = false,
            _ => {}
        }
        if let Some(turn_id) = turn_id {
            self.next_turn_id = self.next_turn_id.max(turn_id.saturating_add(1));
        }
    }
}

fn parse_state_record(line: &[u8]) -> serde_json::Result<Option<StateRecord>> {
    match JsonPrefix::new(line).get_string("type") {
        Some(kind) if &*kind == "metadata" || kind.starts_with("turn.") => json::parse_record(line).map(Some),
        _ => Ok(None),
    }
}
