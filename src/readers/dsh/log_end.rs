//! The state at the end of a DSH log, from which a writer continues it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;

use crate::error::Result;
use crate::support::json;
use crate::support::jsonl::{self, LineItem};

#[derive(Default)]
pub struct LogEnd {
    pub next_seq: usize,
    pub turn_count: usize,
    pub has_open_turn: bool,
    pub has_open_compaction: bool,
    /// The `seq` of each surface entry, by a sort key that a replacement inherits from the first entry it replaces.
    surface: BTreeMap<usize, usize>,
    sort_keys_by_seq: HashMap<usize, usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventHeader {
    #[serde(rename = "type")]
    kind: String,
    seq: Option<usize>,
    surface_op: Option<SurfaceOperation>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum SurfaceOperation {
    Replace { start_seq: usize, end_seq: usize },
    Append(serde::de::IgnoredAny),
}

impl LogEnd {
    pub fn read(path: &Path) -> Result<Self> {
        let mut end = Self::default();
        jsonl::scan_file(
            path,
            None,
            |line| json::parse_record(line),
            |_, item| {
                if let LineItem::Record(event) = item {
                    end.apply_event(event);
                }
                Ok(())
            },
        )?;
        Ok(end)
    }

    /// The `seq` of each event that the model receives, except the first, which is the system message.
    pub fn list_surface_seqs(&self) -> Vec<usize> {
        self.surface.values().skip(1).copied().collect()
    }

    fn apply_event(&mut self, event: EventHeader) {
        let Some(seq) = event.seq else { return };
        // The client requires `seq` to count from 0 without gaps.
        self.next_seq += 1;
        match &*event.kind {
            "turn/start" => {
                self.turn_count += 1;
                self.has_open_turn = true;
            }
            "turn/end" => self.has_open_turn = false,
            "compaction/start" => self.has_open_compaction = true,
            // A resume writes `session/end-seed`, which abandons an open compaction.
            "compaction/end" | "session/end-seed" => self.has_open_compaction = false,
            _ => {}
        }
        let sort_key = match event.surface_op {
            Some(SurfaceOperation::Replace { start_seq, end_seq }) => {
                self.remove_range(start_seq, end_seq).unwrap_or(seq)
            }
            Some(SurfaceOperation::Append(_)) => seq,
            None => return,
        };
        self.surface.insert(sort_key, seq);
        self.sort_keys_by_seq.insert(seq, sort_key);
    }

    /// Removes the surface entries from `start_seq` to `end_seq`, and returns the sort key of the first.
    fn remove_range(&mut self, start_seq: usize, end_seq: usize) -> Option<usize> {
        let first_key = *self.sort_keys_by_seq.get(&start_seq)?;
        let last_key = *self.sort_keys_by_seq.get(&end_seq)?;
        while let Some((&key, _)) = self.surface.range(first_key..).next()
            && key <= last_key
        {
            self.surface.remove(&key);
        }
        Some(first_key)
    }
}
