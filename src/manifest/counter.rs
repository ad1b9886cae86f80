//! The names under which dropped, changed and repaired content is counted.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

/// A key of `dropped_events`. The variants are in the order of their serialized names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, EnumIter, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
#[non_exhaustive]
pub enum Counter {
    /// A placeholder prompt was inserted before a history that starts with the assistant.
    #[strum(serialize = "assistant:missing_parent")]
    LeadingAssistant,
    /// A message that a rewind or an edit removed from the live branch.
    #[strum(serialize = "branch:abandoned")]
    AbandonedMessage,
    /// An older context file that the client replaced.
    #[strum(serialize = "branch:rotated_context")]
    RotatedContext,
    /// A branch summary that is written as a user message.
    #[strum(serialize = "compaction:converted_to_user_context")]
    SummaryAsUserMessage,
    /// An older summary whose position is not recorded.
    #[strum(serialize = "compaction:unplaced")]
    UnplacedSummary,
    /// A summary that is encrypted or has no text.
    #[strum(serialize = "compaction:unreadable")]
    UnreadableSummary,
    /// An attachment of the user that is not an image.
    #[strum(serialize = "context:attachment")]
    DroppedAttachment,
    /// An image of the user that is unavailable, or that the target does not support.
    #[strum(serialize = "context:image")]
    DroppedImage,
    /// An image that was downscaled to a provider's limits.
    #[strum(serialize = "context:image_downscaled")]
    DownscaledImage,
    /// A message that is written before the boundary that limits the live context.
    #[strum(serialize = "context:moved_to_history")]
    MovedToHistory,
    /// A message that an older release of the client added after the session was migrated.
    #[strum(serialize = "damaged:added_by_version_1")]
    AddedByOlderClient,
    /// A record whose ID contradicts its row or session.
    #[strum(serialize = "damaged:inconsistent_id")]
    InconsistentId,
    /// A record without the ID that positions it.
    #[strum(serialize = "damaged:missing_id")]
    MissingId,
    /// A message that the session lists and the store lacks.
    #[strum(serialize = "damaged:missing_message")]
    MissingMessage,
    /// A record whose parent is not in the session.
    #[strum(serialize = "damaged:missing_parent")]
    MissingParent,
    /// A record that another one refers to and the store lacks.
    #[strum(serialize = "damaged:missing_record")]
    MissingRecord,
    /// A record that is truncated or cannot be parsed.
    #[strum(serialize = "damaged:torn_record")]
    TruncatedRecord,
    /// Text or files that the client injected.
    #[strum(serialize = "filtered:context")]
    FilteredContext,
    /// A system message.
    #[strum(serialize = "filtered:message")]
    FilteredMessage,
    /// A metadata record, or a duplicate of another record.
    #[strum(serialize = "filtered:opaque")]
    FilteredMetadata,
    /// The source names its model.
    #[strum(serialize = "filtered:session_model")]
    SessionModel,
    /// The source names its provider.
    #[strum(serialize = "filtered:session_model_provider")]
    SessionProvider,
    /// A sub-agent's record inside the session.
    #[strum(serialize = "filtered:subagent")]
    SubagentRecord,
    /// A reasoning block.
    #[strum(serialize = "filtered:thinking")]
    FilteredThinking,
    /// A tool call.
    #[strum(serialize = "filtered:tool_call")]
    FilteredToolCall,
    /// A tool result.
    #[strum(serialize = "filtered:tool_result")]
    FilteredToolResult,
    /// A message that the client removed from the context.
    #[strum(serialize = "message:edited_out")]
    EditedOutMessage,
    /// A message without text or images.
    #[strum(serialize = "message:empty")]
    EmptyMessage,
    /// A reply that failed and was retried.
    #[strum(serialize = "message:failed")]
    FailedMessage,
    /// An assistant message that is joined to the previous one.
    #[strum(serialize = "message:merged")]
    MergedMessage,
    /// Text that the client shows and does not send to the model.
    #[strum(serialize = "message:ui_only_projection")]
    DisplayOnlyText,
    /// A secret that `--redact` masked.
    #[strum(serialize = "redacted:secret")]
    RedactedSecret,
    /// A line with several records.
    #[strum(serialize = "repaired:fused_records")]
    FusedRecords,
    /// A record with invalid Unicode, which was replaced by U+FFFD.
    #[strum(serialize = "repaired:invalid_text")]
    InvalidText,
    /// A line with NUL bytes.
    #[strum(serialize = "repaired:nul_bytes")]
    NulBytes,
    /// Bytes after the end of a JSON document.
    #[strum(serialize = "repaired:trailing_bytes")]
    TrailingBytes,
    /// A sub-agent session that a move removes and does not convert.
    #[strum(serialize = "session:subagent")]
    RemovedSubagent,
    /// The target file cannot store the title.
    #[strum(serialize = "session:title")]
    DroppedTitle,
    /// A file that a forced move removes and does not read.
    #[strum(serialize = "session:unread_file")]
    UnreadFile,
    /// A message without a valid time, which gets that of its neighbor.
    #[strum(serialize = "timestamp:invalid")]
    MissingTimestamp,
    /// A time in the future, which is set to the current time.
    #[strum(serialize = "timestamp:native_order_adjusted")]
    AdjustedTimestamp,
    /// `unknown:<type>`: a record or block of a type that the reader does not know. The value includes the prefix.
    #[strum(default)]
    Unknown(String),
}

impl Counter {
    /// Whether it counts corruption that may have destroyed dialogue.
    pub(crate) fn is_corruption(&self) -> bool {
        (Self::AddedByOlderClient..=Self::TruncatedRecord).contains(self)
    }

    /// Whether it counts user content that is deliberately not part of the dialogue.
    pub(crate) fn is_outside_dialogue(&self) -> bool {
        matches!(self, Self::AbandonedMessage | Self::SubagentRecord | Self::RemovedSubagent | Self::EditedOutMessage)
    }

    /// Whether it counts user content that the source has and its copy lacks.
    pub(crate) fn is_uncarried_content(&self) -> bool {
        self.is_outside_dialogue()
            || matches!(self, Self::DroppedAttachment | Self::DroppedImage | Self::DownscaledImage | Self::UnreadFile)
    }
}

impl From<Counter> for String {
    fn from(counter: Counter) -> Self {
        counter.to_string()
    }
}

impl From<String> for Counter {
    fn from(name: String) -> Self {
        Self::from(name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::Counter;

    #[test]
    fn variants_are_sorted_by_name_and_corruption_has_its_prefix() {
        let counters = Vec::from_iter(Counter::iter().filter(|counter| !matches!(counter, Counter::Unknown(_))));
        assert!(counters.iter().map(Counter::to_string).is_sorted());
        for counter in counters {
            assert_eq!(counter.is_corruption(), counter.to_string().starts_with("damaged:"), "{counter}");
        }
    }

    #[test]
    fn unrecognized_name_survives_a_round_trip() {
        let counter: Counter = serde_json::from_str(r#""unknown:voice""#).unwrap();
        assert_eq!(serde_json::to_string(&counter).unwrap(), r#""unknown:voice""#);
    }
}
