//! The metadata of a conversation, as its database and the indexes encode it.

use super::find_local_path;
use crate::support::protobuf::{self, Message as Proto};
use crate::support::{base64, text};

/// A `TrajectoryMetadata` message.
#[derive(Debug, Clone, Default)]
pub struct TrajectoryMetadata {
    pub cwd: Option<String>,
    pub parent_id: Option<String>,
}

impl TrajectoryMetadata {
    pub fn decode(metadata: &Proto) -> Self {
        let uris = metadata.iter_repeated(7).map(protobuf::decode_text).chain(decode_workspace_uris(metadata, 1));
        Self { cwd: find_local_path(uris), parent_id: text::non_blank(Some(metadata.get_text(5))) }
    }
}

/// The URIs in the repeated `Workspace` field `field_number` of `message`.
fn decode_workspace_uris(message: &Proto, field_number: u64) -> impl Iterator<Item = String> {
    message.iter_repeated(field_number).filter_map(|workspace| Some(Proto::parse(workspace).ok()?.get_text(1)))
}

/// Earlier tools wrote a summary itself to the IDE's index, instead of a `row` that contains it in base64.
pub fn is_bare_summary(row: &Proto) -> bool {
    row.has_field(4) || row.has_field(17)
}

/// What the indexes record about one conversation.
#[derive(Debug, Clone, Default)]
pub struct IndexMetadata {
    pub title: Option<String>,
    pub cwd: Option<String>,
    pub parent_id: Option<String>,
    /// Whether an index has a field for `parent_id`, so that `None` means a top-level conversation.
    pub has_parent_field: bool,
    pub is_busy: bool,
}

impl IndexMetadata {
    /// From an `entry` of the summary index in the IDE's state database.
    pub fn from_ide_entry(entry: &Proto) -> Option<Self> {
        let row = entry.get_message(2).ok()?;
        if is_bare_summary(&row) {
            return Self::from_summary(&row);
        }
        Self::from_summary(&Proto::parse(&base64::decode(row.get_bytes(1))?).ok()?)
    }

    fn from_summary(summary: &Proto) -> Option<Self> {
        let TrajectoryMetadata { cwd, parent_id } = TrajectoryMetadata::decode(&summary.get_message(17).ok()?);
        Some(Self {
            title: text::non_blank(Some(summary.get_message(15).ok()?.get_text(1)))
                .or_else(|| Some(summary.get_text(1))),
            cwd: cwd.or_else(|| find_local_path(decode_workspace_uris(summary, 9))),
            parent_id,
            has_parent_field: summary.has_field(17),
            is_busy: false,
        })
    }

    /// Takes the missing values from `fallback`, which is from an index of lower precedence.
    pub fn merge(&mut self, fallback: Self) {
        self.title = self.title.take().or(text::non_blank(fallback.title));
        self.cwd = self.cwd.take().or(fallback.cwd);
        self.parent_id = self.parent_id.take().or(fallback.parent_id);
        self.has_parent_field |= fallback.has_parent_field;
        self.is_busy |= fallback.is_busy;
    }
}
