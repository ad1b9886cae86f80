//! The manifest: what a conversion carried and what it dropped. It contains no dialogue, and a title only in
//! [`TargetInfo::title`].

mod counter;
mod stats;
mod warning;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use counter::Counter;
use serde::Serialize;
pub(crate) use stats::MAX_KEY_PATHS;
pub use stats::{ConversionStats, EventKind, UnknownType};
pub use warning::{Warning, WarningCode};

use crate::support::files;

/// Appended to a target's file name to name its manifest.
pub(crate) const MANIFEST_SUFFIX: &str = ".manifest.json";

pub(crate) fn is_manifest(path: &Path) -> bool {
    files::get_name(path).ends_with(MANIFEST_SUFFIX)
}

/// The report of one conversion. It is shown as the preview, and written as a file with the target.
#[derive(Debug, Clone, Serialize)]
pub struct Manifest {
    /// The version of this schema.
    pub schema_version: u32,
    /// The version of asb that made it.
    pub bridge_version: &'static str,
    /// Always `conversation-only`.
    pub content: &'static str,
    /// The session that was read.
    pub source: SourceInfo,
    /// The session that is written.
    pub target: TargetInfo,
    /// The counts of what the target contains.
    pub carried: MessageCounts,
    /// The counts of what was dropped, changed or repaired.
    pub dropped_events: BTreeMap<Counter, u64>,
    /// Conditions that the user should know of.
    pub warnings: Vec<Warning>,
    /// How the target is checked.
    pub verification: &'static str,
}

/// The identity and the counts of a source session.
#[derive(Debug, Clone, Serialize)]
pub struct SourceInfo {
    /// The agent's name.
    pub format: &'static str,
    /// The file, or `<database>/<id>`.
    pub path: String,
    /// The session's ID.
    pub session_id: String,
    /// Its working directory.
    pub cwd: Option<String>,
    /// The number of native records.
    pub records: u64,
    /// The number of events of each kind in those records.
    pub events: BTreeMap<EventKind, u64>,
    /// The hash of the file, or of the session's rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

/// The identity of a target session.
#[derive(Debug, Clone, Serialize)]
pub struct TargetInfo {
    /// The agent's name.
    pub format: &'static str,
    /// The file, or `<database>/<id>`.
    pub path: String,
    /// The new ID.
    pub session_id: String,
    /// Its working directory.
    pub cwd: String,
    /// The version of the client whose layout is written.
    pub cli_version: &'static str,
    /// The hash of the file; in a shared database, of the dialogue.
    pub sha256: String,
    /// The index that lists it, if one is written.
    pub store: Option<NativeStore>,
    /// Set only in the manifest file of a portable session whose format cannot store a title.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}

/// The index in which a target is registered.
#[derive(Debug, Clone, Default, Serialize)]
pub struct NativeStore {
    /// The agent's name.
    pub kind: &'static str,
    /// The agent's home.
    pub home: PathBuf,
    /// The database that lists the session.
    pub database: PathBuf,
    /// The account that owns the session.
    #[serde(rename = "user_id", skip_serializing_if = "Option::is_none")]
    pub account_id: Option<String>,
    /// The database of the desktop application, if that has a separate index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desktop_database: Option<PathBuf>,
}

impl NativeStore {
    pub(crate) fn new(kind: &'static str, home: &Path, database: &Path) -> Self {
        Self { kind, home: home.into(), database: database.into(), ..Self::default() }
    }
}

/// The counts of a dialogue's content.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct MessageCounts {
    /// User and assistant messages.
    pub messages: usize,
    /// Summaries.
    pub summaries: usize,
    /// Images.
    pub images: usize,
}

impl Manifest {
    pub(crate) fn to_file_content(&self) -> serde_json::Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec_pretty(self)?;
        bytes.push(b'\n');
        Ok(bytes)
    }

    pub(crate) fn new(source: SourceInfo, target: TargetInfo, carried: MessageCounts, stats: &ConversionStats) -> Self {
        let dropped_events = stats.get_counters();
        let mut warnings = stats.warnings.clone();
        for kind in [EventKind::ToolCall, EventKind::ToolResult, EventKind::Thinking] {
            if let Some(&count) = dropped_events.get(&kind.get_filtered_counter()) {
                let warning = Warning::new(WarningCode::DroppedEventKind, format!("{kind} events are not carried"));
                warnings.push(Warning { event_kind: Some(kind), count: Some(count), ..warning });
            }
        }
        Self {
            schema_version: 1,
            bridge_version: env!("CARGO_PKG_VERSION"),
            content: "conversation-only",
            source,
            target,
            carried,
            warnings,
            dropped_events,
            verification: "The target is checked by SHA-256, then read back and compared with the dialogue.",
        }
    }
}
