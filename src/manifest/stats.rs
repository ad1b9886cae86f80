//! The counts of what a session contains and of what a conversion does with it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use strum::{Display, EnumCount, VariantArray};

use super::{Counter, Warning, WarningCode};

/// Limits the size of a report, whatever type names a file contains.
const MAX_COUNTERS: usize = 200;
const MAX_TYPE_NAME_LENGTH: usize = 48;
/// The limit for each unknown type.
pub(crate) const MAX_KEY_PATHS: usize = 64;

/// The records or blocks of one type that a reader does not know. It has no content of a session.
#[derive(Debug, Clone, Default, Serialize)]
pub struct UnknownType {
    /// The number of records or blocks.
    pub count: u64,
    /// Whether one of them has free text, which may be dialogue.
    pub blocks_move: bool,
    /// The path and JSON type of each value in their records; empty if the records are not JSON.
    pub key_paths: BTreeSet<String>,
}

impl UnknownType {
    pub(crate) fn add(&mut self, count: u64, has_text: bool, key_paths: impl IntoIterator<Item = String>) {
        self.count += count;
        self.blocks_move |= has_text;
        for key_path in key_paths {
            if self.key_paths.len() < MAX_KEY_PATHS {
                self.key_paths.insert(key_path);
            }
        }
    }
}

/// The kinds of event in a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, EnumCount, VariantArray, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    /// A message. A filtered one is a system message.
    Message,
    /// A tool call.
    ToolCall,
    /// A tool's output.
    ToolResult,
    /// The model's reasoning.
    Thinking,
    /// A summary.
    Compaction,
    /// Text or files that the client injected.
    Context,
    /// Metadata, and duplicates of other records.
    Opaque,
}

impl EventKind {
    pub(super) fn get_filtered_counter(self) -> Counter {
        match self {
            Self::Message => Counter::FilteredMessage,
            Self::ToolCall => Counter::FilteredToolCall,
            Self::ToolResult => Counter::FilteredToolResult,
            Self::Thinking => Counter::FilteredThinking,
            Self::Compaction => Counter::UnreadableSummary,
            Self::Context => Counter::FilteredContext,
            Self::Opaque => Counter::FilteredMetadata,
        }
    }
}

/// Counters and warnings, collected while a session is read and normalized.
#[derive(Debug, Clone, Default)]
pub struct ConversionStats {
    /// The number of native records.
    pub record_count: u64,
    /// At most one for each code.
    pub warnings: Vec<Warning>,
    /// By type name.
    pub(crate) unknown_types: BTreeMap<String, UnknownType>,
    kept: [u64; EventKind::COUNT],
    filtered: [u64; EventKind::COUNT],
    counters: BTreeMap<Counter, u64>,
    /// The part of `counters` that may represent lost dialogue.
    possible_losses: BTreeMap<Counter, u64>,
}

impl ConversionStats {
    pub(crate) fn count_kept(&mut self, kind: EventKind) {
        self.kept[kind as usize] += 1;
    }

    pub(crate) fn count_filtered(&mut self, kind: EventKind) {
        self.filtered[kind as usize] += 1;
    }

    pub(crate) fn add(&mut self, counter: Counter, count: usize) {
        if count == 0 {
            return;
        }
        if counter.is_corruption() {
            *self.possible_losses.entry(counter.clone()).or_default() += count as u64;
        }
        *self.counters.entry(counter).or_default() += count as u64;
    }

    pub(crate) fn increment(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Sets a counter that describes the whole session to 1.
    pub(crate) fn set_flag(&mut self, counter: Counter) {
        self.counters.insert(counter, 1);
    }

    /// Counts a record or block of an unknown type that may contain dialogue.
    pub(crate) fn count_unknown_text(&mut self, type_name: &str) {
        self.count_unknown(type_name, true, []);
    }

    /// Counts a record or block of an unknown type. It is a possible loss only if it `has_text`.
    pub(crate) fn count_unknown(
        &mut self,
        type_name: &str,
        has_text: bool,
        key_paths: impl IntoIterator<Item = String>,
    ) {
        let is_reportable = (1..=MAX_TYPE_NAME_LENGTH).contains(&type_name.len())
            && type_name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c))
            && self.counters.len() < MAX_COUNTERS;
        let type_name = if is_reportable { type_name } else { "other" };
        self.unknown_types.entry(type_name.into()).or_default().add(1, has_text, key_paths);
        let counter = Counter::Unknown(format!("unknown:{type_name}"));
        if has_text {
            *self.possible_losses.entry(counter.clone()).or_default() += 1;
        }
        self.increment(counter);
    }

    pub(crate) fn warn(&mut self, code: WarningCode, message: impl Into<String>) {
        if self.warnings.iter().all(|warning| warning.code != code) {
            self.warnings.push(Warning::new(code, message));
        }
    }

    /// The number of events of each kind that the session contains.
    pub fn get_event_counts(&self) -> BTreeMap<EventKind, u64> {
        let mut counts = BTreeMap::new();
        for &kind in EventKind::VARIANTS {
            counts.insert(kind, self.kept[kind as usize] + self.filtered[kind as usize]);
        }
        counts.retain(|_, count| *count > 0);
        counts
    }

    /// Every counter that is not 0.
    pub fn get_counters(&self) -> BTreeMap<Counter, u64> {
        let mut counters = self.counters.clone();
        for &kind in EventKind::VARIANTS {
            counters.insert(kind.get_filtered_counter(), self.filtered[kind as usize]);
        }
        counters.retain(|_, count| *count > 0);
        counters
    }

    /// The number of messages outside the live branch.
    pub(crate) fn get_abandoned_count(&self) -> u64 {
        self.counters.get(&Counter::AbandonedMessage).copied().unwrap_or(0)
    }

    /// The counters for user content that only the source has.
    pub(crate) fn list_uncarried(&self) -> Vec<Counter> {
        let uncarried = self.counters.keys().filter(|counter| counter.is_uncarried_content());
        uncarried.chain(self.possible_losses.keys()).cloned().collect()
    }

    /// Whether corrupt or unknown records may have contained dialogue.
    pub fn has_possible_loss(&self) -> bool {
        !self.possible_losses.is_empty()
    }

    /// A sentence that names the counters of a possible loss, if there is one.
    pub(crate) fn describe_possible_loss(&self) -> Option<String> {
        let counts: Vec<String> = self.possible_losses.iter().map(|(name, count)| format!("{name} {count}")).collect();
        self.has_possible_loss()
            .then(|| format!("corrupt or unknown records may have contained dialogue ({})", counts.join(", ")))
    }
}
