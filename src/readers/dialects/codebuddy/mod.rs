//! The transcript of the CodeBuddy engine, which WorkBuddy also runs: a tree of records, interleaved with metadata.

mod activity;
pub mod markup;
mod record;
mod tools;
pub mod usage;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use self::record::{ChainLink, RecordEffect, RecordParser};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::manifest::EventKind;
use crate::readers::tree::{Origin, Tree};
use crate::readers::{DialogueBuilder, Event, Timeline};

pub use self::record::{TitleSource, parse_for_listing, parse_message_time, parse_title};

#[derive(Default)]
struct ChainNode {
    timeline: Timeline,
    /// The index of the first of the consecutive nodes that share this node's ID.
    first_index: usize,
    /// For a record that a summary retains: the indices of its nodes before that summary.
    original_indices: Range<usize>,
    is_summary_draft: bool,
    is_prompt: bool,
    /// The record follows a rewind, or reuses the ID of an earlier record.
    replaces_siblings: bool,
}

impl ChainNode {
    fn get_origin(&self) -> Origin {
        match self {
            Self { replaces_siblings: true, .. } => Origin::Rewind,
            Self { is_prompt: true, .. } => Origin::Prompt,
            _ => Origin::Client,
        }
    }
}

/// A record that the last summary retains. The lines after the summary may contain it in full.
struct RetainedRecord {
    node_index: usize,
    has_separate_line: bool,
}

#[derive(Default)]
struct RecordChain {
    tree: Tree<ChainNode>,
    leaf_index: Option<usize>,
    leaf_id: Option<String>,
    has_parent_links: bool,
    is_after_rewind: bool,
    /// The plan in the last plan tool call, until the result of that call is read.
    pending_plan: Option<String>,
    /// The command that set the last goal.
    goal_command: Option<String>,
    /// By record ID. The first record that is not among them resets the map.
    retained_records: HashMap<String, RetainedRecord>,
}

impl RecordChain {
    /// Adds `node` as the new leaf, and returns its index.
    fn push_node(&mut self, id: String, parent_id: Option<String>, mut node: ChainNode) -> usize {
        let continues_leaf = self.leaf_id.as_ref() == Some(&id) && node.original_indices.is_empty();
        node.first_index = match self.leaf_index {
            Some(leaf_index) if continues_leaf => self.tree.values[leaf_index].first_index,
            _ => self.tree.values.len(),
        };
        self.leaf_id = Some(id.clone());
        *self.leaf_index.insert(self.tree.push(id, parent_id, node))
    }

    fn add_link(&mut self, link: ChainLink, mut timeline: Timeline, builder: &mut DialogueBuilder) {
        if link.is_plan {
            self.remove_repeated_plan(link.is_tool_result, &mut timeline);
        }
        if let Some(command) = timeline.messages().next().filter(|message| message.text.starts_with("/goal ")) {
            self.goal_command = Some(command.text.clone());
        }
        if let Some(retained) = link.id.as_ref().and_then(|id| self.retained_records.get_mut(id)) {
            let node = &mut self.tree.values[retained.node_index];
            if !retained.has_separate_line {
                // The separate line supersedes the copy that is embedded in the summary.
                retained.has_separate_line = true;
                node.timeline = Timeline::default();
            }
            if node.original_indices.is_empty() {
                node.timeline.append(timeline);
            } else {
                for _duplicate in timeline.messages() {
                    builder.stats.count_filtered(EventKind::Opaque);
                }
            }
            return;
        }
        self.retained_records = HashMap::new();
        self.has_parent_links |= link.parent_id.is_some();
        let parent_id = match &link.id {
            Some(_) if link.id == self.leaf_id => self.leaf_id.clone(),
            Some(_) if !link.resets_context => link.parent_id,
            _ => link.parent_id.or_else(|| self.leaf_id.clone()),
        };
        let id = link.id.unwrap_or_else(|| format!("#{}", self.tree.values.len()));
        let is_id_reused = self.leaf_id.as_ref() != Some(&id) && self.tree.find(&id).is_some();
        let node = ChainNode {
            timeline,
            is_summary_draft: link.is_summary_draft,
            is_prompt: link.is_prompt,
            replaces_siblings: std::mem::take(&mut self.is_after_rewind) || is_id_reused,
            ..ChainNode::default()
        };
        self.push_node(id, parent_id, node);
        for (retained_id, events) in link.retained_records {
            self.add_retained_record(retained_id, events, builder);
        }
    }

    fn remove_repeated_plan(&mut self, is_tool_result: bool, timeline: &mut Timeline) {
        let pending_plan = self.pending_plan.take();
        if is_tool_result {
            timeline.retain_messages(|message| Some(&message.text) != pending_plan.as_ref());
        } else {
            self.pending_plan = timeline.messages().next().map(|message| message.text.clone());
        }
    }

    /// Skips an unchanged goal, since the client writes the goal's state again at every pause and resume.
    fn add_goal(&mut self, timeline: Timeline, builder: &mut DialogueBuilder) {
        let goal_command = timeline.messages().next().map(|command| command.text.clone());
        if goal_command == self.goal_command {
            builder.stats.count_filtered(EventKind::Opaque);
            return;
        }
        self.goal_command = goal_command;
        self.append_to_leaf(timeline, builder);
    }

    fn append_to_leaf(&mut self, timeline: Timeline, builder: &mut DialogueBuilder) {
        match self.leaf_index {
            Some(leaf_index) => self.tree.values[leaf_index].timeline.append(timeline),
            None => builder.timeline.append(timeline),
        }
    }

    /// Adds the record `id` as a child of the leaf, so that the summary is an ancestor of its later children.
    /// `events` are those of its copy in the summary, which is used if the file has no earlier record `id`.
    fn add_retained_record(&mut self, id: String, events: Vec<Event>, builder: &mut DialogueBuilder) {
        let node_index = match self.retained_records.get(&id) {
            Some(retained) => retained.node_index,
            None => {
                let original_indices = match self.tree.find(&id) {
                    Some(last_index) => self.tree.values[last_index].first_index..last_index + 1,
                    None => 0..0,
                };
                self.push_node(id.clone(), self.leaf_id.clone(), ChainNode { original_indices, ..ChainNode::default() })
            }
        };
        self.retained_records.insert(id, RetainedRecord { node_index, has_separate_line: false });
        let node = &mut self.tree.values[node_index];
        if node.original_indices.is_empty() {
            let mut timeline = builder.extract_timeline(events);
            timeline.retain_messages(|message| message.role != Role::Summary);
            node.timeline.append(timeline);
        }
    }

    /// Moves the leaf to the record `target_id`, or before the first record for `None`. An unknown ID is ignored.
    fn rewind_to(&mut self, target_id: Option<String>) {
        self.has_parent_links = true;
        self.is_after_rewind = true;
        self.retained_records = HashMap::new();
        let target_index = target_id.as_ref().and_then(|id| self.tree.find(id));
        if target_index.is_some() || target_id.is_none() {
            self.leaf_index = target_index;
            self.leaf_id = target_id;
        }
    }

    /// Moves the timelines of retained records from their original nodes to their nodes after the summary.
    fn move_retained_timelines(&mut self, live_indices: &[usize]) {
        let nodes = &mut self.tree.values;
        for &index in live_indices {
            for original_index in nodes[index].original_indices.clone() {
                let mut timeline = std::mem::take(&mut nodes[original_index].timeline);
                // An older summary is not moved: it would become the last one and supersede the newer one.
                let summaries = timeline.remove_messages_if(|message| message.role == Role::Summary);
                nodes[original_index].timeline = summaries.into_iter().collect();
                nodes[index].timeline.append(timeline);
            }
        }
    }

    /// Removes a reply of the compaction agent if the next message is the final summary.
    fn remove_superseded_drafts(&mut self, live_indices: &[usize], builder: &mut DialogueBuilder) {
        let mut is_summary_next = false;
        for &index in live_indices.iter().rev() {
            let node = &mut self.tree.values[index];
            if node.is_summary_draft && is_summary_next {
                node.timeline.retain_messages(|_| false);
                builder.stats.count_filtered(EventKind::Context);
            }
            is_summary_next = node.timeline.messages().next().map_or(is_summary_next, Message::is_boundary);
        }
    }

    fn append_live_branch(mut self, builder: &mut DialogueBuilder) {
        let live_indices = if self.has_parent_links {
            self.tree.select_live(self.leaf_index, ChainNode::get_origin, &mut builder.stats)
        } else {
            (0..self.tree.values.len()).collect()
        };
        // A first parent link would disconnect the earlier records of a transcript that has none.
        if self.has_parent_links || live_indices.len() == 1 {
            builder.cursor.leaf_id = self.leaf_id.take().filter(|id| !id.starts_with('#'));
        }
        self.move_retained_timelines(&live_indices);
        self.remove_superseded_drafts(&live_indices, builder);
        builder.append_branch(self.tree, live_indices, |node| &mut node.timeline);
    }
}

/// `blob_directory` contains the images of the transcript's home.
pub fn read_transcript(path: &Path, blob_directory: Option<&Path>, builder: &mut DialogueBuilder) -> Result<()> {
    let parser = RecordParser { tool_detail: builder.tool_detail, blob_directory };
    let mut chain = RecordChain::default();
    let mut title_source = TitleSource::Topic;
    builder.read_jsonl(
        path,
        |line| parser.parse_line(line),
        |builder, record, _| {
            let timeline = builder.extract_timeline(record.events);
            match record.effect {
                RecordEffect::Link(link) => chain.add_link(link, timeline, builder),
                RecordEffect::Goal => chain.add_goal(timeline, builder),
                RecordEffect::Activity => chain.append_to_leaf(timeline, builder),
                RecordEffect::Rewind(target_id) => chain.rewind_to(target_id),
                RecordEffect::Title(source, title) if source >= title_source => {
                    title_source = source;
                    builder.title = Some(title);
                }
                RecordEffect::Title(..) | RecordEffect::None => {}
            }
        },
    )?;
    chain.append_live_branch(builder);
    Ok(())
}
