//! ZCode: OpenCode's messages and parts. A rewind deletes no rows, and newer messages declare their `semantics`.

mod activity;
pub mod attachments;
mod markup;
mod record;
mod tools;
pub mod usage;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use attachments::AttachmentStore;
use indexmap::IndexSet;
use record::convert_zcode_step;
use rusqlite::Connection;
use serde::Deserialize;

use super::DialogueBuilder;
use super::dialects::opencode::{
    ConvertedStep, Dialect, RowOrder, Step, Transcript, append_in_context_order, hash_rows, index_steps_by_id,
};
use crate::dialogue::Role;
use crate::error::Result;
use crate::manifest::WarningCode;
use crate::support::sqlite::{self, Schema};

pub use markup::strip_client_blocks;

/// The value of `format` in a portable file.
pub const EXPORT_FORMAT: &str = "zcode";
const DIALECT: Dialect = Dialect {
    row_order: RowOrder::Sequence,
    extract_dialogue: tools::extract_dialogue,
    decode_result: activity::decode_result,
};

/// The tables that are indexed by session. The client writes to one of these whenever it writes to any other.
const HASHED_ROWS: [(&str, &str); 7] = [
    ("session_entry", "session_id = ?1"),
    ("session_input", "session_id = ?1"),
    ("session_target", "session_id = ?1"),
    ("todo", "session_id = ?1"),
    ("turn_usage", "session_id = ?1"),
    ("session_runtime_presence", "session_id = ?1"),
    ("session_purge", "session_id = ?1"),
];
const SUBAGENT_ROWS: (&str, &str) = ("session", "parent_id = ?1 AND task_type <> 'fork'");

/// The `revert` of a session. All IDs are those of messages.
#[derive(Deserialize)]
struct RewindState {
    #[serde(rename = "targetMessageID")]
    target_id: Option<String>,
    #[serde(rename = "keptMessageIDs")]
    kept_ids: Option<Vec<String>>,
    #[serde(rename = "branchCutAfterMessageID")]
    cut_after_id: Option<String>,
    #[serde(rename = "createdMessageID")]
    created_id: Option<String>,
}

impl RewindState {
    /// The indices of the steps of the live branch, in order; `None` if nothing was rewound.
    fn find_live_indices(&self, steps: &[Step]) -> Option<IndexSet<usize>> {
        let target_id = self.target_id.as_deref()?;
        let step_indices = index_steps_by_id(steps);
        let mut live_indices: IndexSet<usize> = match &self.kept_ids {
            Some(kept_ids) => kept_ids.iter().filter_map(|id| step_indices.get(id.as_str()).copied()).collect(),
            None => (0..step_indices.get(target_id).copied().unwrap_or(steps.len())).collect(),
        };
        let resume_index = match self.cut_after_id.as_deref() {
            Some(id) => step_indices.get(id).map(|index| index + 1),
            None => self.created_id.as_deref().and_then(|id| step_indices.get(id).copied()),
        };
        live_indices.extend(resume_index.unwrap_or(steps.len())..steps.len());
        Some(live_indices)
    }
}

/// `artifacts_directory` has a subdirectory with the attachments of each session.
pub fn read_rows(
    database: &Path,
    session_id: &str,
    artifacts_directory: Option<&Path>,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let transcript = sqlite::read_snapshot(database, |connection| load_transcript(connection, session_id, builder))?;
    read_transcript(transcript, artifacts_directory, builder);
    Ok(())
}

pub fn read_export(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let export = builder.read_json_file(path)?;
    read_transcript(Transcript::from_export(export, DIALECT, builder)?, None, builder);
    Ok(())
}

fn load_transcript(connection: &Connection, session_id: &str, builder: &mut DialogueBuilder) -> Result<Transcript> {
    let transcript = Transcript::from_rows(connection, session_id, DIALECT, builder)?;
    let schema = Schema::read(connection, &["session"])?;
    hash_rows(connection, &HASHED_ROWS, session_id, builder)?;
    if schema.has_column("session", "task_type") {
        hash_rows(connection, &[SUBAGENT_ROWS], session_id, builder)?;
    }
    let workspace_column = schema.column_or_null("session", "workspace_id");
    let sql = format!("SELECT {workspace_column} IS NOT NULL FROM session WHERE id = ?1");
    if connection.query_row(&sql, [session_id], |row| row.get(0))? {
        let message = "the session's working directory is in a remote (SSH or WSL) workspace";
        builder.stats.warn(WarningCode::RemoteWorkspace, message);
    }
    Ok(transcript)
}

fn read_transcript(transcript: Transcript, artifacts_directory: Option<&Path>, builder: &mut DialogueBuilder) {
    let steps = select_live_branch(transcript, builder);
    let mut preserved_ranges = find_preserved_ranges(&steps);
    let mut attachments = AttachmentStore::new(artifacts_directory);
    let mut converted_steps = Vec::with_capacity(steps.len());
    let mut is_boundary_pending = false;
    for (index, step) in steps.into_iter().enumerate() {
        // In older data the boundary is on a request that precedes the summary.
        is_boundary_pending |= step.compaction_parts().any(|compaction| compaction.is_boundary);
        let mut timeline = convert_zcode_step(step, &mut |uri| attachments.read_image(uri), builder);
        let mut kept_range = None;
        if let Some(message) = timeline.messages_mut().next() {
            message.boundary = is_boundary_pending && message.role == Role::Summary;
            is_boundary_pending = false;
            if message.boundary {
                kept_range = Some(preserved_ranges.remove(&index).unwrap_or_default());
            }
        }
        converted_steps.push(ConvertedStep { timeline, kept_range });
    }
    append_in_context_order(converted_steps, builder);
}

/// Returns the steps of the live branch, and counts the others as abandoned.
fn select_live_branch(transcript: Transcript, builder: &mut DialogueBuilder) -> Vec<Step> {
    let rewind = transcript.parse_revert::<RewindState>(builder);
    let Some(live_indices) = rewind.and_then(|rewind| rewind.find_live_indices(&transcript.steps)) else {
        return transcript.steps;
    };
    let mut remaining_steps: Vec<Option<Step>> = transcript.steps.into_iter().map(Some).collect();
    let live_steps = live_indices.into_iter().filter_map(|index| remaining_steps[index].take()).collect();
    for step in remaining_steps.into_iter().flatten() {
        let timeline = convert_zcode_step(step, &mut |_| None, builder);
        builder.count_abandoned(&timeline);
    }
    live_steps
}

/// For the index of each summary, the indices of the earlier steps that the client replays after it.
fn find_preserved_ranges(steps: &[Step]) -> HashMap<usize, Range<usize>> {
    let step_indices = std::cell::LazyCell::new(|| index_steps_by_id(steps));
    let mut ranges = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        if let Some(segment) = step.compaction_parts().find_map(|compaction| compaction.preserved_segment.as_ref())
            && let Some(&head_index) = step_indices.get(segment.head_id.as_str())
            && let Some(&tail_index) = step_indices.get(segment.tail_id.as_str())
        {
            ranges.insert(index, head_index..index.min(tail_index + 1));
        }
    }
    ranges
}
