//! What the journal stores about a change to one session.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SessionLocator;
use crate::changes::{AppendRecord, CreatedItems, RemovalPlan, RowFilter};
use crate::manifest::Counter;
use crate::stores::native::Fingerprint;
use crate::support::hash;

/// The state of an operation in the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OperationState {
    /// The target is being written.
    Writing,
    /// The incomplete target was rolled back.
    RolledBack,
    /// Source and target both exist.
    Copied,
    /// The source is being moved to its backup.
    Cutting,
    /// The source is in its backup.
    Moved,
    /// The backup is deleted.
    Purged,
    /// The operation is being undone.
    Undoing,
    /// The operation was undone.
    Undone,
}

impl OperationState {
    /// Whether recovery must finish the operation or roll it back.
    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::Writing | Self::Cutting | Self::Undoing)
    }
}

/// A change to one session. It contains no dialogue and no title.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operation {
    /// `<run>-<number>`.
    pub id: String,
    /// The ID of the run that created it. All operations of a batch share it.
    #[serde(rename = "run")]
    pub run_id: String,
    /// The start time of the run.
    pub time: Timestamp,
    /// Its current state.
    pub state: OperationState,
    /// The session that was read.
    pub source: SessionLocator,
    /// The session that was written.
    pub target: SessionLocator,
    /// The path of the target's manifest.
    #[serde(rename = "manifest")]
    pub manifest_path: PathBuf,
    /// The command that resumes the target.
    #[serde(rename = "resume")]
    pub resume_command: Vec<String>,
    /// The message count and the digest of the normalized dialogue.
    #[serde(rename = "messages")]
    pub(crate) message_count: usize,
    pub(crate) digest: String,
    pub(crate) created: CreatedItems,
    /// The ID of the earlier copy operation whose target this move reuses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replaces: Option<String>,
    /// `None` in the operations of release 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fingerprints: Option<Fingerprints>,
    /// `Some` if the target existed, and the operation added turns to it. `digest` then covers all its messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) append: Option<Box<AppendRecord>>,
    /// `Some` if the operation is not a conversion. `source` is then the session that was set aside, and `target` the
    /// one that was written in its native form. Either can be absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replacement: Option<Box<ReplacementRecord>>,
}

/// The command that an operation belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OperationKind {
    /// A copy, a move or an update.
    Convert,
    /// A session was set aside, with no target.
    Delete,
    /// A session was written from a backup or from another home.
    Restore,
    /// A session was given a new working directory.
    Relocate,
}

/// What the undo of a deletion, a restore or a relocation needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ReplacementRecord {
    pub kind: OperationKind,
    /// For a restore, the backup or the home that the session came from.
    pub origin: Option<PathBuf>,
    /// See [`compute_fingerprint`](crate::stores::native::compute_fingerprint).
    pub fingerprint: Option<String>,
    /// The sessions that depended on the source, and so cannot depend on anything that only the target has.
    pub dependent_ids: Vec<String>,
    /// The shared rows that the operation inserted.
    pub shared_rows: Vec<RowFilter>,
}

impl Operation {
    /// An operation without a source or a target. `number` is its position in the run, from 1.
    pub(crate) fn new_replacement(run_id: &str, number: usize, time: Timestamp, kind: OperationKind) -> Self {
        let record = ReplacementRecord {
            kind,
            origin: None,
            fingerprint: None,
            dependent_ids: Vec::new(),
            shared_rows: Vec::new(),
        };
        Self {
            replacement: Some(Box::new(record)),
            ..Self::new_unknown(format!("{run_id}-{number}"), time, OperationState::Cutting)
        }
    }

    pub(super) fn new_unknown(id: String, time: Timestamp, state: OperationState) -> Self {
        Self {
            run_id: id.split('-').next().unwrap_or_default().to_owned(),
            id,
            time,
            state,
            source: SessionLocator::new_unknown(PathBuf::new()),
            target: SessionLocator::new_unknown(PathBuf::new()),
            manifest_path: PathBuf::new(),
            resume_command: Vec::new(),
            message_count: 0,
            digest: String::new(),
            created: CreatedItems::default(),
            replaces: None,
            append: None,
            fingerprints: None,
            replacement: None,
        }
    }

    /// Records what a purge and an undo need to know about the session that a replacement sets aside.
    pub(crate) fn record_source(&mut self, fingerprint: Option<&Fingerprint>, plan: &RemovalPlan) {
        if let Some(fingerprint) = fingerprint {
            self.message_count = fingerprint.message_count;
            self.digest.clone_from(&fingerprint.digest);
        }
        if let Some(record) = &mut self.replacement {
            record.dependent_ids.clone_from(&plan.guards.dependent_ids);
        }
    }

    /// Records what an undo needs to know about the session that a replacement writes.
    pub(crate) fn record_target(&mut self, fingerprint: Option<Fingerprint>, origin: Option<PathBuf>) {
        if let Some(record) = &mut self.replacement {
            record.fingerprint = fingerprint.map(|fingerprint| fingerprint.hash);
            record.origin = origin;
        }
    }

    /// For a restore, the backup or the home that the session came from.
    pub fn get_origin(&self) -> Option<&Path> {
        self.replacement.as_ref()?.origin.as_deref()
    }

    /// A new ID for the operations of one command.
    pub(crate) fn generate_run_id() -> String {
        format!("{:08x}", fastrand::u32(..))
    }

    /// The command that it belongs to.
    pub fn get_kind(&self) -> OperationKind {
        self.replacement.as_ref().map_or(OperationKind::Convert, |record| record.kind)
    }

    /// Whether it added turns to an existing session.
    pub fn is_append(&self) -> bool {
        self.append.is_some()
    }
}

/// The hashes by which a later command detects changes to the source and the target.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Fingerprints {
    /// The message count and the digest of the source's dialogue, before redaction and normalization.
    #[serde(rename = "source_messages")]
    pub source_message_count: usize,
    pub source_digest: String,
    /// The hash of the requested title, and of the provider and model that were written.
    #[serde(rename = "settings")]
    pub settings_hash: String,
    /// The hash of the title as the target stores it.
    #[serde(rename = "title")]
    pub title_hash: String,
    /// The hash of the rows of a target in a shared database.
    #[serde(rename = "target_rows", skip_serializing_if = "Option::is_none")]
    pub target_rows_hash: Option<String>,
    /// The counters for user content that the target lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncarried: Vec<Counter>,
}

impl Fingerprints {
    /// Hashes `values`, salted with `target_id` so that equal titles have different hashes.
    pub fn hash_values(target_id: &str, values: &[Option<&str>]) -> String {
        let trimmed: Vec<&str> = values.iter().map(|value| value.unwrap_or_default().trim()).collect();
        hash::hash_bytes(format!("{target_id}\0{}", trimmed.join("\0")))
    }
}
