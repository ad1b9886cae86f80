//! ChatGPT: a conversation is a tree of nodes, whose side branches are edits and regenerations.

pub mod json_scanner;
mod markup;
mod record;
pub mod share_page;

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::value::RawValue;

use self::record::DecodedMessage;
use super::document::parse_items;
use super::tree::Tree;
use super::{DialogueBuilder, Event, ToolDetail};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::support::json;

/// The limit on the total image data of one conversation, which can refer to the same file many times.
const MAX_IMAGE_BYTES: usize = 1 << 30;

#[derive(Deserialize)]
struct Conversation<'a> {
    #[serde(borrow)]
    mapping: Option<HashMap<String, Option<StoredNode<'a>>>>,
    linear_conversation: Option<Vec<Option<StoredNode<'a>>>>,
    current_node: Option<String>,
}

#[derive(Default, Deserialize)]
struct StoredNode<'a> {
    id: Option<String>,
    parent: Option<String>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

struct DecodedNode {
    id: String,
    parent_id: Option<String>,
    decoded: DecodedMessage,
}

struct DecodedConversation {
    nodes: Vec<DecodedNode>,
    /// The number of leading `nodes` that come from `linear_conversation`, which is the live branch.
    linear_count: usize,
    current_node_id: Option<String>,
}

/// Whether each Deep Research report, by its text, is already in the timeline.
struct ReportTracker(HashMap<String, bool>);

impl ReportTracker {
    fn new(nodes: &[DecodedMessage]) -> Self {
        Self(nodes.iter().filter_map(|node| Some((node.report.as_ref()?.text.clone(), false))).collect())
    }

    /// Marks `message` as added if it is a report, and returns whether it was already marked.
    fn check_duplicate(&mut self, message: &Message) -> bool {
        message.role == Role::Assistant
            && self.0.get_mut(&message.text).is_some_and(|is_added| std::mem::replace(is_added, true))
    }
}

/// Reads the conversation in a saved share page.
pub fn read_share_page(html: &[u8], builder: &mut DialogueBuilder) -> Result<()> {
    builder.update_hash(html);
    let conversation = share_page::extract_conversation(html)?;
    builder.without_hashing(|builder| read_conversation(&conversation, |_| None, builder))
}

/// Reads the conversation in `json`. `load_image` returns the image with a file ID.
pub fn read_conversation(
    json: &[u8],
    load_image: impl Fn(&str) -> Option<Image>,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let conversation = builder.parse_document(json, |json| parse_conversation(json, tool_detail))?;
    builder.stats.record_count += conversation.nodes.len() as u64;
    let (mut nodes, live_indices) = select_live_branch(conversation, builder);

    let mut image_byte_count = 0;
    let mut reports = ReportTracker::new(&nodes);
    for index in live_indices {
        let DecodedMessage { mut message, image_ids, mut events, report, .. } = std::mem::take(&mut nodes[index]);
        message.take_if(|message| reports.check_duplicate(message));
        if let Some(report) = report
            && !reports.check_duplicate(&report)
        {
            events.push(Event::Message(report));
        }
        if let Some(message) = &mut message {
            for id in image_ids {
                let image = if image_byte_count < MAX_IMAGE_BYTES { load_image(&id) } else { None };
                image_byte_count += image.as_ref().map_or(0, |image| image.data.len());
                events.extend(Event::attach_image(message, image));
            }
        }
        builder.push_events(message.and_then(Event::from_non_blank).into_iter().chain(events));
    }
    for DecodedMessage { message, events, .. } in nodes {
        let abandoned = builder.extract_timeline(message.and_then(Event::from_non_blank).into_iter().chain(events));
        builder.count_abandoned(&abandoned);
    }
    Ok(())
}

/// All messages of `conversation`, and the indices of those on its live branch.
fn select_live_branch(
    conversation: DecodedConversation,
    builder: &mut DialogueBuilder,
) -> (Vec<DecodedMessage>, Vec<usize>) {
    let DecodedConversation { mut nodes, linear_count, current_node_id } = conversation;
    if linear_count > 0 {
        return (nodes.into_iter().map(|node| node.decoded).collect(), Vec::from_iter(0..linear_count));
    }
    // `mapping` is unordered. After sorting, a node whose parent is missing follows its predecessor in time.
    nodes.sort_unstable_by(|left, right| (left.decoded.time, &left.id).cmp(&(right.decoded.time, &right.id)));
    let mut tree = Tree::default();
    for DecodedNode { id, parent_id, decoded } in nodes {
        tree.push(id, parent_id, decoded);
    }
    let leaf = current_node_id.and_then(|id| tree.find(&id)).or_else(|| find_newest_leaf(&tree));
    let live_indices = tree.trace_path(leaf, &mut builder.stats);
    (tree.values, live_indices)
}

fn find_newest_leaf(tree: &Tree<DecodedMessage>) -> Option<usize> {
    let parents: HashSet<usize> = (0..tree.values.len()).filter_map(|index| tree.get_parent(index)).collect();
    (0..tree.values.len()).rfind(|index| !parents.contains(index)).or(tree.get_last_index())
}

fn parse_conversation(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedConversation> {
    let conversation: Conversation = json::parse_record(json)?;
    let mut mapping = conversation.mapping.unwrap_or_default();
    let mut nodes: Vec<StoredNode> = conversation.linear_conversation.into_iter().flatten().flatten().collect();
    let linear_count = nodes.len();
    for node in &mut nodes {
        let mapped = node.id.as_ref().and_then(|id| mapping.remove(id)?);
        node.message = node.message.or(mapped.and_then(|mapped| mapped.message));
    }
    nodes.extend(mapping.into_iter().map(|(id, node)| StoredNode { id: Some(id), ..node.unwrap_or_default() }));

    let messages: Vec<&RawValue> = nodes.iter().map(|node| node.message.unwrap_or(RawValue::NULL)).collect();
    let decoded_messages = parse_items(&messages, |message| record::parse_message(message, tool_detail));
    let nodes = nodes.into_iter().zip(decoded_messages).map(|(node, decoded)| DecodedNode {
        id: node.id.unwrap_or_default(),
        parent_id: node.parent,
        decoded: decoded.unwrap_or_else(|| DecodedMessage::from_event(Event::from_unknown_type("shape"), None)),
    });
    Ok(DecodedConversation { nodes: nodes.collect(), linear_count, current_node_id: conversation.current_node })
}
