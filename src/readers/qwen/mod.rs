//! Qwen Code: a tree of records, in which the user's input can precede the request that it was expanded into.

mod branch;
mod markup;
mod record;
mod tools;
pub mod usage;

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use memchr::memmem;

use self::branch::{LiveBranch, RecordNode};
use self::record::{RecordEffect, SessionRecord};
use self::tools::{Interaction, Renderer};
use super::tree::Tree;
use super::{DialogueBuilder, Event, ToolDetail};
use crate::error::Result;
use crate::manifest::Counter;

pub use markup::needs_verbatim_flag;

#[derive(Default)]
struct LogState {
    tree: Tree<RecordNode>,
    renderer: Renderer,
    leaf_index: Option<usize>,
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut state = LogState::default();
    builder.read_jsonl(
        path,
        |line| record::parse_record(line, tool_detail),
        |builder, record, _| state.add_record(record, builder),
    )?;

    let mut tree = state.tree;
    builder.cursor.leaf_id = tree.find_id(state.leaf_index);
    let mut branch = LiveBranch::default();
    for index in tree.select_live(state.leaf_index, RecordNode::get_origin, &mut builder.stats) {
        branch.append_node(&mut tree.values[index], builder);
    }
    branch.finish(builder);
    for node in &tree.values {
        builder.count_abandoned(&node.content);
        builder.count_abandoned(&node.interactions);
    }
    Ok(())
}

impl LogState {
    fn add_record(&mut self, record: SessionRecord, builder: &mut DialogueBuilder) {
        let SessionRecord { id, parent_id, events, effect, interactions, time } = record;
        let content = builder.extract_timeline(events);
        let is_goal = matches!(interactions[..], [Interaction::Goal { .. }]);
        let rendered = interactions.into_iter().filter_map(|interaction| self.renderer.render(interaction, time));
        let interactions = builder.extract_timeline(rendered);
        if let RecordEffect::Title(title) = &effect {
            builder.title = Some(title.clone());
        }
        let Some(id) = id else {
            builder.stats.add(Counter::MissingId, content.messages().chain(interactions.messages()).count());
            return;
        };
        let can_be_leaf = !matches!(effect, RecordEffect::OutOfBand);
        let node = RecordNode { parent_id, content, interactions, is_goal, effect };
        let index = self.insert_node(id, node);
        if can_be_leaf {
            self.leaf_index = Some(index);
        }
    }

    /// Returns the index of `node`, or of the earlier record of which it is a fragment.
    fn insert_node(&mut self, id: String, node: RecordNode) -> usize {
        // Under another parent, a repeated ID is a new record and not a fragment.
        if let Some(index) = self.tree.find(&id)
            && (self.tree.values[index].parent_id == node.parent_id || node.parent_id.as_ref() == Some(&id))
        {
            self.tree.values[index].merge_fragment(node);
            return index;
        }
        self.tree.push(id, node.parent_id.clone(), node)
    }
}

/// Whether `lines` may contain a fragment, which can be split inside a word. Adds their IDs to `seen_ids`.
pub fn has_repeated_id(lines: &[u8], seen_ids: &mut HashSet<Vec<u8>>) -> bool {
    const ID_KEY: &[u8] = br#""uuid""#;
    memmem::find_iter(lines, ID_KEY)
        .filter_map(|offset| lines[offset + ID_KEY.len()..].split(|&byte| byte == b'"').nth(1))
        .any(|id| !seen_ids.insert(id.to_vec()))
}

/// The events of `record`, rendered without the state of earlier records.
fn collect_events(record: SessionRecord) -> Vec<Event> {
    let mut renderer = Renderer::default();
    let mut events = record.events;
    for interaction in record.interactions {
        events.extend(renderer.render(interaction, record.time));
    }
    events
}

/// The user's input in `line`, if any.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(match record::parse_record(line, ToolDetail::None)? {
        SessionRecord { effect: RecordEffect::Mention(input) | RecordEffect::Command(input), .. } => Some(input),
        record => collect_events(record).into_iter().find_map(Event::into_prompt),
    })
}

/// The time of the message in `line`, if any.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    let events = collect_events(record::parse_record(line, ToolDetail::None)?);
    Ok(events.into_iter().find_map(|event| event.into_message()?.time))
}

/// The new title, if `line` renames the session.
pub fn parse_title(line: &[u8]) -> serde_json::Result<Option<String>> {
    let effect = record::parse_record(line, ToolDetail::None)?.effect;
    Ok(if let RecordEffect::Title(title) = effect { Some(title) } else { None })
}
