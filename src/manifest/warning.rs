//! Conditions that the user should know of and that do not stop a command.

use serde::Serialize;
use strum::EnumIter;

use super::EventKind;

/// The stable name of a warning, serialized in snake case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningCode {
    /// Messages outside the live branch are not carried.
    AbandonedBranches,
    /// A boundary was added to keep the live context within its limits.
    ContextFitted,
    /// `--max-context` is less than the size of a boundary.
    ContextTooLarge,
    /// The working directory does not exist, so the project directory is used.
    CwdMissing,
    /// The client has not created a database that it can work without, so no rows are restored to it.
    DatabaseMissing,
    /// The source and its linked session both have new turns, so `--update` creates a new copy.
    Diverged,
    /// Tool calls, tool results or reasoning are not carried.
    DroppedEventKind,
    /// An earlier copy differs in dialogue, title or model, and is kept.
    EarlierCopy,
    /// The format does not mark roles, so they are inferred.
    HeuristicReading,
    /// The source lacks a part of the conversation.
    HistoryIncomplete,
    /// Another session has the ID of a restored session, which gets a new one.
    IdReused,
    /// Images were downscaled to a provider's limits.
    ImagesDownscaled,
    /// Images that the target does not support were dropped.
    ImagesDropped,
    /// The client shows some images and does not send them to the model.
    ImagesNotSent,
    /// `--provider` and `--model` have no effect on this target.
    ModelIgnored,
    /// Only one of the provider and the model is known.
    ModelIncomplete,
    /// The target has no configured model, so a placeholder is written.
    ModelPlaceholder,
    /// The target's configuration lacks the requested model.
    ModelUnknown,
    /// Turns cannot be appended to the linked session, so `--update` creates a new copy.
    NotUpdated,
    /// The backup has an earlier version with content that the restored one lacks.
    OtherVersions,
    /// Corrupt or unknown records may have contained dialogue.
    PossibleLoss,
    /// The client's ID for the project could not be determined.
    ProjectUnknown,
    /// The working directory is on a remote host.
    RemoteWorkspace,
    /// The running client shows the change after a restart.
    RestartNeeded,
    /// The source and the target are one agent, for which other commands lose nothing.
    SameAgent,
    /// A file that sessions share exists with other content, and is not replaced.
    SharedFileKept,
    /// A move removes sub-agent sessions without converting them.
    SubagentsRemoved,
    /// The target's client deletes idle sessions.
    TargetExpires,
    /// Purged text may remain in a database file.
    TextMayRemain,
    /// The title got a number, because the target requires unique titles.
    TitleNumbered,
    /// The source has a format version that asb does not know.
    UnvalidatedSourceVersion,
}

/// A warning in a manifest or a report.
#[derive(Debug, Clone, Serialize)]
pub struct Warning {
    /// The kind of warning.
    pub code: WarningCode,
    /// A sentence for the user.
    pub message: String,
    /// With [`WarningCode::DroppedEventKind`]: the kind that was filtered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_kind: Option<EventKind>,
    /// With [`WarningCode::DroppedEventKind`]: the number of such events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Warning {
    pub(crate) fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), event_kind: None, count: None }
    }
}
