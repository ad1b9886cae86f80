//! The state of reading one session: the timeline so far, the counters and the hash.

use std::path::Path;

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::tree::Tree;
use super::{Event, Timeline, ToolDetail};
use crate::activity::{self, Activity};
use crate::dialogue::{Dialogue, Role};
use crate::error::{PathContext, Result};
use crate::manifest::{ConversionStats, Counter, EventKind, WarningCode};
use crate::support::jsonl::{self, LineItem, Repair};
use crate::support::{files, hash, json};

/// How to read a session.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReadOptions {
    /// Compute the SHA-256 of the source.
    pub hash: bool,
    /// Add a line for each tool call to the assistant's text.
    pub tool_notes: bool,
    /// Decode [`ParsedSession::activity`].
    pub activity: bool,
    /// Decode the arguments, the diff and the complete output of every call. It implies `activity`.
    pub full_tool_detail: bool,
}

impl ReadOptions {
    fn get_tool_detail(self) -> ToolDetail {
        if self.full_tool_detail {
            ToolDetail::Full
        } else if self.tool_notes || self.activity {
            ToolDetail::Activity
        } else {
            ToolDetail::None
        }
    }
}

/// The result of reading a session.
#[derive(Debug, Clone)]
pub struct ParsedSession {
    /// Its live branch.
    pub dialogue: Dialogue,
    /// The activity on that branch, if [`ReadOptions::activity`] is set. Its positions do not count tool notes.
    pub activity: Activity,
    /// The counts of everything that it contains.
    pub stats: ConversionStats,
    /// The hash of its file or its rows, if [`ReadOptions::hash`] is set.
    pub sha256: Option<String>,
    pub(crate) cursor: AppendCursor,
}

/// The state at the end of a session, from which a writer continues it. A reader sets what its format needs.
#[derive(Debug, Clone, Default)]
pub struct AppendCursor {
    /// The ID of the last record of the live branch.
    pub leaf_id: Option<String>,
    /// The IDs of the records in the model's context.
    pub live_ids: Vec<String>,
    /// The title that is stored in the session's records.
    pub title: Option<String>,
    /// Whether a record of the session's log is incomplete.
    pub has_truncated_record: bool,
}

/// What a reader fills. Metadata that it leaves unset is taken from the listing.
pub struct DialogueBuilder {
    pub timeline: Timeline,
    /// The agent that the conversation came from, if the format records it.
    pub agent: Option<String>,
    pub id: Option<String>,
    pub title: Option<String>,
    pub cwd: Option<String>,
    pub stats: ConversionStats,
    pub tool_detail: ToolDetail,
    pub cursor: AppendCursor,
    has_tool_notes: bool,
    /// Only the hash of the result is used, so [`Self::read_rows`] decodes no record.
    pub(super) is_hash_only: bool,
    hasher: Option<Sha256>,
}

impl DialogueBuilder {
    pub fn new(options: ReadOptions) -> Self {
        Self {
            timeline: Timeline::default(),
            agent: None,
            id: None,
            title: None,
            cwd: None,
            stats: ConversionStats::default(),
            tool_detail: options.get_tool_detail(),
            cursor: AppendCursor::default(),
            has_tool_notes: options.tool_notes,
            is_hash_only: false,
            hasher: options.hash.then(Sha256::new),
        }
    }

    /// A builder that gives the same hash as any other, and an incomplete dialogue.
    pub fn new_hash_only() -> Self {
        Self { is_hash_only: true, ..Self::new(ReadOptions { hash: true, ..ReadOptions::default() }) }
    }

    /// Streams a JSONL file, hashes it, and counts its records and its corruption. `parse` runs in parallel.
    /// `apply` gets the records in order, each with its 1-based number among the non-blank lines.
    pub fn read_jsonl<T: Send>(
        &mut self,
        path: &Path,
        parse: impl Fn(&[u8]) -> serde_json::Result<T> + Sync,
        mut apply: impl FnMut(&mut Self, T, usize) + Send,
    ) -> Result<()> {
        self.with_hasher(|builder, hasher| {
            jsonl::scan_file(path, hasher, parse, |line_number, item| {
                match item {
                    LineItem::Record(record) => {
                        builder.stats.record_count += 1;
                        apply(builder, record, line_number);
                    }
                    LineItem::Repaired(Repair::NulBytes) => builder.stats.increment(Counter::NulBytes),
                    LineItem::Repaired(Repair::FusedRecords) => builder.stats.increment(Counter::FusedRecords),
                    LineItem::Repaired(Repair::InvalidText) => builder.stats.increment(Counter::InvalidText),
                    LineItem::Truncated => {
                        builder.cursor.has_truncated_record = true;
                        builder.stats.increment(Counter::TruncatedRecord);
                    }
                    LineItem::SchemaMismatch => builder.stats.count_unknown_text("shape"),
                }
                Ok(())
            })
        })
        .with_path(path)
    }

    /// Borrows the hasher separately from the builder, so that two threads can use them.
    pub(super) fn with_hasher<T>(&mut self, read: impl FnOnce(&mut Self, Option<&mut Sha256>) -> T) -> T {
        let mut hasher = self.hasher.take();
        let result = read(self, hasher.as_mut());
        self.hasher = hasher;
        result
    }

    /// Runs `read` for files that are not part of the session's hash.
    pub fn without_hashing(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.with_hasher(|builder, _| read(builder))
    }

    /// Parses and hashes a file that is one JSON document. The caller counts its records.
    pub fn read_json_file<T: DeserializeOwned + Send>(&mut self, path: &Path) -> Result<T> {
        let bytes = files::read_bytes(path)?;
        self.parse_document(&bytes, |bytes| json::parse_record(bytes)).with_path(path)
    }

    /// Parses, hashes and counts one record of a database. One that does not parse is counted as a possible loss.
    pub fn parse_record<T>(&mut self, json: &[u8], parse: impl Fn(&[u8]) -> serde_json::Result<T>) -> Option<T> {
        self.update_hash(json);
        self.count_record(json::parse_with(json, parse))
    }

    pub(super) fn count_record<T>(&mut self, record: serde_json::Result<T>) -> Option<T> {
        self.stats.record_count += 1;
        match &record {
            Ok(_) => {}
            Err(error) if error.is_data() => self.stats.count_unknown_text("shape"),
            Err(_) => self.stats.increment(Counter::TruncatedRecord),
        }
        record.ok()
    }

    /// Adds `bytes` to the source's hash, by which a move detects that the source has changed.
    pub fn update_hash(&mut self, bytes: &[u8]) {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(bytes);
        }
    }

    /// Whether a hash was requested. If not, rows that are needed only for it can be skipped.
    pub fn is_hashing(&self) -> bool {
        self.hasher.is_some()
    }

    /// Appends `events` to the timeline, and counts those that are not messages.
    pub fn push_events(&mut self, events: impl IntoIterator<Item = Event>) {
        self.timeline.extend_items(events.into_iter().filter_map(|event| event.count_or_into_item(&mut self.stats)));
    }

    /// [`Self::push_events`] into a separate timeline, for a reader that determines the order of its records later.
    pub fn extract_timeline(&mut self, events: impl IntoIterator<Item = Event>) -> Timeline {
        Timeline::from_items(events.into_iter().filter_map(|event| event.count_or_into_item(&mut self.stats)))
    }

    /// Counts the messages of a branch that a rewind or an edit abandoned.
    pub fn count_abandoned(&mut self, branch: &Timeline) {
        self.stats.add(Counter::AbandonedMessage, branch.messages().count());
    }

    /// Appends the timelines of the records at `indices`, and counts those of all other records as abandoned.
    pub fn append_branch<T>(
        &mut self,
        mut tree: Tree<T>,
        indices: impl IntoIterator<Item = usize>,
        get_timeline: impl Fn(&mut T) -> &mut Timeline,
    ) {
        self.timeline.reserve(tree.values.len());
        for index in indices {
            self.timeline.append(std::mem::take(get_timeline(&mut tree.values[index])));
        }
        for value in &mut tree.values {
            self.count_abandoned(get_timeline(value));
        }
    }

    pub fn finish(self) -> ParsedSession {
        let Self { mut timeline, agent, id, title, cwd, mut stats, mut cursor, has_tool_notes, hasher, .. } = self;
        stats.add(Counter::EmptyMessage, timeline.remove_blank_messages());
        for message in timeline.messages() {
            stats.count_kept(if message.role == Role::Summary { EventKind::Compaction } else { EventKind::Message });
        }
        if let Some(description) = stats.describe_possible_loss() {
            stats.warn(WarningCode::PossibleLoss, description);
        }
        if let count @ 1.. = stats.get_abandoned_count() {
            let message = format!("{count} message(s) are on abandoned branches and are not carried");
            stats.warn(WarningCode::AbandonedBranches, message);
        }
        let (mut messages, mut activity) = timeline.into_parts();
        if self.tool_detail == ToolDetail::Full {
            activity.fill_missing_arguments();
        }
        if has_tool_notes {
            activity::insert_tool_notes(&mut messages, &activity);
        }
        cursor.title = title.clone();
        let dialogue = Dialogue { agent, id, title, cwd, messages };
        ParsedSession { dialogue, activity, stats, cursor, sha256: hasher.map(hash::finalize_hex) }
    }
}
