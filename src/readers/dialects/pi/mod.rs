//! Pi's log, which oh-my-pi extends: a tree of entries, whose last line is the leaf.

mod activity;
mod dialect;
pub mod markup;
mod record;
pub mod tools;
pub mod usage;

use std::path::Path;

use jiff::Timestamp;

pub use self::dialect::{BaseDialect, Dialect, EntryKind};
pub use self::record::{DecodedEntry, EntryEffect};
use self::record::{POSITIONAL_ID_PREFIX, format_positional_id, parse_entry};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::manifest::Counter;
use crate::readers::summaries::insert_summaries;
use crate::readers::tree::{Origin, Tree};
use crate::readers::{DialogueBuilder, Event, Timeline, ToolDetail};

struct EntryNode {
    timeline: Timeline,
    effect: EntryEffect,
    origin: Origin,
}

/// `update_entry` gets each entry in file order, before it is added to the tree.
pub fn read_session(
    dialect: &impl Dialect,
    path: &Path,
    builder: &mut DialogueBuilder,
    update_entry: impl FnMut(&mut DecodedEntry) + Send,
) -> Result<()> {
    let (mut tree, leaf_index) = read_tree(dialect, path, builder, update_entry)?;
    builder.cursor.leaf_id = tree.find_id(leaf_index).filter(|id| !id.starts_with(POSITIONAL_ID_PREFIX));
    let live_indices = tree.select_live(leaf_index, |node| node.origin, &mut builder.stats);
    for &index in &live_indices {
        if let EntryEffect::ContextEdit { target_id, replacement } = &mut tree.values[index].effect {
            let target_id = std::mem::take(target_id);
            let replacement = std::mem::take(replacement);
            if let Some(target_index) = tree.find(&target_id) {
                apply_context_edit(&mut tree.values[target_index], replacement, builder);
            }
        }
    }
    let ordered_indices = reorder_compactions(&tree, &live_indices);
    builder.append_branch(tree, ordered_indices, |node| &mut node.timeline);
    Ok(())
}

/// The tree, and the index of its leaf.
fn read_tree(
    dialect: &impl Dialect,
    path: &Path,
    builder: &mut DialogueBuilder,
    mut update_entry: impl FnMut(&mut DecodedEntry) + Send,
) -> Result<(Tree<EntryNode>, Option<usize>)> {
    let tool_detail = builder.tool_detail;
    let mut tree: Tree<EntryNode> = Tree::default();
    let mut leaf_index = None;
    let mut previous_id = None;
    builder.read_jsonl(
        path,
        |line| parse_entry(dialect, line, tool_detail),
        |builder, mut entry, _| {
            update_entry(&mut entry);
            let timeline = builder.extract_timeline(entry.events);
            match &mut entry.effect {
                EntryEffect::Header => return,
                EntryEffect::Title(title) => builder.title = Some(title.clone()),
                EntryEffect::Attachments(images) => {
                    let last_message = tree.values.iter_mut().rev().find_map(|node| node.timeline.last_message_mut());
                    match last_message.filter(|message| message.role == Role::User) {
                        Some(prompt) => prompt.images.append(images),
                        None => builder.stats.add(Counter::DroppedImage, images.len()),
                    }
                }
                _ => {}
            }
            // Version 1 has no IDs: the parent is the previous entry, and a compaction refers to a line index.
            let (id, parent_id) = match entry.id {
                Some(id) => (id, entry.parent_id),
                None => (format_positional_id(tree.values.len() + 1), previous_id.take()),
            };
            previous_id = Some(id.clone());
            let index = tree.push(id, parent_id, EntryNode { timeline, effect: entry.effect, origin: entry.origin });
            leaf_index = entry.active_leaf_id.and_then(|leaf_id| tree.find(&leaf_id)).or(Some(index));
        },
    )?;
    Ok((tree, leaf_index))
}

/// Replaces the content of `target`, and keeps its role and time.
fn apply_context_edit(target: &mut EntryNode, replacement: Vec<Event>, builder: &mut DialogueBuilder) {
    // The replacement of a tool result is not the user's text, even if the result was an answer.
    if matches!(target.effect, EntryEffect::ToolResult) {
        return;
    }
    let Some(&Message { role, time, .. }) = target.timeline.messages().next() else { return };
    builder.stats.increment(Counter::EditedOutMessage);
    target.timeline = builder.extract_timeline(replacement);
    for message in target.timeline.messages_mut() {
        message.role = role;
        message.time = time;
    }
}

/// `live_indices`, with every compaction moved before the first entry that it keeps.
fn reorder_compactions(tree: &Tree<EntryNode>, live_indices: &[usize]) -> Vec<usize> {
    let mut ordered_indices = Vec::with_capacity(live_indices.len());
    // Maps the index of a node to its position in `ordered_indices`.
    let mut positions = vec![None; tree.values.len()];
    let mut compactions = Vec::new();
    for &index in live_indices {
        let position = ordered_indices.len();
        positions[index] = Some(position);
        if let EntryEffect::Compaction { first_kept_id } = &tree.values[index].effect {
            let first_kept_position = tree.find(first_kept_id).and_then(|kept_index| positions[kept_index]);
            compactions.push((first_kept_position.unwrap_or(position), index));
        } else {
            ordered_indices.push(index);
        }
    }
    insert_summaries(&mut ordered_indices, compactions);
    ordered_indices
}

/// The text of `line`, if it is a user message.
pub fn parse_prompt(dialect: &impl Dialect, line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(parse_entry(dialect, line, ToolDetail::None)?.events.into_iter().find_map(Event::into_prompt))
}

/// The title that `line` sets, if any.
pub fn parse_title(line: &[u8]) -> serde_json::Result<Option<String>> {
    match parse_entry(&BaseDialect, line, ToolDetail::None)?.effect {
        EntryEffect::Title(title) => Ok(Some(title)),
        _ => Ok(None),
    }
}

/// The time of `line`, if it contains a message.
pub fn parse_message_time(dialect: &impl Dialect, line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    Ok(parse_entry(dialect, line, ToolDetail::None)?.events.into_iter().find_map(|event| event.into_message()?.time))
}
