//! Claude Code's transcript format: rows that form a tree, among lines of metadata.

mod activity;
pub mod markup;
mod metadata;
mod order;
mod record;
mod replay;
mod result_row;
mod tools;
pub mod usage;

use std::collections::HashSet;
use std::path::Path;

use self::record::{DecodedLine, LinkedRow, ParseOptions, RecordKind, RowKind};
use self::tools::InteractiveCalls;
use crate::dialogue::Role;
use crate::error::Result;
use crate::manifest::EventKind;
use crate::readers::tree::{Origin, Tree};
use crate::readers::{DialogueBuilder, Event, Timeline};

pub use self::metadata::{LineMetadata, parse_message_time, parse_prompt};

/// The clients that write this format.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Claude,
    Qoder,
    /// Each reply of a turn names the prompt as its parent, so the links are ignored and the lines read in order.
    IFlow,
}

struct RowNode {
    timeline: Timeline,
    kind: RowKind,
    origin: Origin,
}

impl RowNode {
    /// The ID that all rows of one assistant message share.
    fn get_reply_id(&self) -> Option<&str> {
        if let RowKind::Assistant { message_id } = &self.kind { message_id.as_deref() } else { None }
    }
}

/// The last value of each in a transcript.
#[derive(Default)]
pub struct TranscriptMetadata {
    pub custom_title: Option<String>,
    pub generated_title: Option<String>,
    pub relocated_cwd: Option<String>,
}

#[derive(Default)]
struct TranscriptReader {
    tree: Tree<RowNode>,
    metadata: TranscriptMetadata,
    leaf_index: Option<usize>,
    /// After an `active-leaf` record: that row (`None` is the root) and the descendants that were added since.
    active_rows: Option<HashSet<Option<usize>>>,
    last_turn_index: Option<usize>,
    /// Whether the client has recorded a rewind since the last row.
    is_rewound: bool,
    seen_call_ids: HashSet<String>,
    interactive_calls: InteractiveCalls,
}

pub fn read_transcript(
    path: &Path,
    dialect: Dialect,
    is_subagent: bool,
    builder: &mut DialogueBuilder,
) -> Result<TranscriptMetadata> {
    let options = ParseOptions { dialect, tool_detail: builder.tool_detail, is_subagent };
    let mut reader = TranscriptReader::default();
    builder.read_jsonl(
        path,
        |line| result_row::parse_line(line, options),
        |builder, line, _| reader.apply_line(line, builder),
    )?;
    let TranscriptReader { mut tree, metadata, leaf_index, .. } = reader;
    builder.cursor.leaf_id = tree.find_id(leaf_index);
    let live_rows = tree.select_live(leaf_index, |node| node.origin, &mut builder.stats);
    let live_rows = order::insert_reply_siblings(&tree, order::move_preserved_rows(&tree, live_rows));
    for _ in 0..replay::remove_replayed(&mut tree.values, &live_rows) {
        builder.push_events([Event::METADATA]);
    }
    builder.append_branch(tree, live_rows, |node| &mut node.timeline);
    Ok(metadata)
}

impl TranscriptReader {
    fn apply_line(&mut self, line: DecodedLine, builder: &mut DialogueBuilder) {
        let DecodedLine { kind, mut events, interactions } = line;
        if let RecordKind::Calls(call_ids) = &kind {
            self.remove_repeated_calls(call_ids, &mut events);
        }
        let is_tool_result = events.iter().any(|event| matches!(event, Event::Filtered(EventKind::ToolResult)));
        let results = interactions.into_iter().filter_map(|interaction| self.interactive_calls.apply(interaction));
        events.splice(..0, results);
        let timeline = builder.extract_timeline(events);
        match kind {
            RecordKind::Row(row) => self.apply_row(row, timeline, is_tool_result),
            RecordKind::Leaf(uuid) => {
                self.is_rewound = true;
                self.leaf_index = uuid.and_then(|uuid| self.tree.find(&uuid).or(self.leaf_index));
            }
            RecordKind::ActiveLeaf(uuid) => self.set_active_leaf(uuid.as_deref()),
            RecordKind::CustomTitle(title) => self.metadata.custom_title = Some(title),
            RecordKind::GeneratedTitle(title) => self.metadata.generated_title = Some(title),
            RecordKind::Relocated(cwd) => self.metadata.relocated_cwd = Some(cwd),
            // Rows without IDs are read in file order.
            RecordKind::Other | RecordKind::Calls(_) => builder.timeline.append(timeline),
        }
    }

    /// iFlow repeats a call in later records. `call_ids` has one element for each call in `events`.
    fn remove_repeated_calls(&mut self, call_ids: &[Option<String>], events: &mut Vec<Event>) {
        let mut call_ids = call_ids.iter();
        events.retain(|event| {
            !matches!(event, Event::ToolCall(_))
                || call_ids.next().and_then(Option::as_ref).is_none_or(|id| self.seen_call_ids.insert(id.clone()))
        });
    }

    fn apply_row(&mut self, row: LinkedRow, timeline: Timeline, is_tool_result: bool) {
        let is_turn = matches!(row.kind, RowKind::User | RowKind::Assistant { .. });
        let has_messages = timeline.has_messages();
        let is_prompt = matches!(row.kind, RowKind::User)
            && !is_tool_result
            && timeline.messages().any(|message| message.role == Role::User);
        let origin = if std::mem::take(&mut self.is_rewound) {
            Origin::Rewind
        } else if is_prompt {
            Origin::Prompt
        } else {
            Origin::Client
        };
        let index = self.push_row(row, timeline, origin);
        if is_turn {
            self.last_turn_index = Some(index);
        }
        let parent_index = self.tree.get_parent(index);
        if let Some(active_rows) = &mut self.active_rows {
            if !active_rows.contains(&parent_index) {
                return;
            }
            active_rows.insert(Some(index));
        }
        // A prompt that was queued after the last turn is an attachment below that turn.
        let is_child_of_leaf = self.leaf_index.is_some() && parent_index == self.leaf_index;
        if is_turn || is_child_of_leaf || has_messages {
            self.leaf_index = Some(index);
        }
    }

    fn push_row(&mut self, LinkedRow { uuid, parent, kind }: LinkedRow, timeline: Timeline, origin: Origin) -> usize {
        let tree = &mut self.tree;
        // "Summarize from here" is a rewind: the summary replaces the turns after its boundary's parent.
        let replaces_later_turns =
            timeline.messages().any(|message| message.role == Role::Summary && !message.boundary);
        // The client can name a logical parent that it never wrote, which is no data loss.
        let has_unwritten_parent = matches!(kind, RowKind::Boundary { has_logical_parent: true, .. })
            && parent.as_ref().is_none_or(|parent| tree.find(parent).is_none());
        let node = RowNode { timeline, kind, origin };
        let index = if has_unwritten_parent {
            tree.push_child(uuid, tree.get_last_index(), node)
        } else {
            tree.push(uuid, parent, node)
        };
        if replaces_later_turns {
            let boundary = tree.values.iter().rposition(|node| matches!(node.kind, RowKind::Boundary { .. }));
            tree.values[boundary.unwrap_or(index)].origin = Origin::Rewind;
        }
        index
    }

    /// `None` selects the root. A `uuid` that is not in the transcript selects the last turn.
    fn set_active_leaf(&mut self, uuid: Option<&str>) {
        let index = uuid.and_then(|uuid| self.tree.find(uuid));
        if uuid.is_some() && index.is_none() {
            self.leaf_index = self.last_turn_index;
            self.active_rows = None;
            self.is_rewound = false;
        } else {
            self.leaf_index = index;
            self.active_rows = Some(HashSet::from([index]));
            self.is_rewound = index != self.tree.get_last_index();
        }
    }
}
