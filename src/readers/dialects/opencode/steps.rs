//! Converting native messages ("steps") to timelines, and ordering those around the summaries.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::record::{CompactionPart, MessageInfo, Part, PartContent};
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::readers::{DialogueBuilder, Event, Timeline};

/// One native message with its parts: a prompt, or one call of the model.
pub struct Step {
    /// A message that does not parse keeps its position, and has an empty role.
    pub info: MessageInfo,
    pub parts: Vec<Part>,
}

impl Step {
    pub fn compaction_parts(&self) -> impl Iterator<Item = &CompactionPart> {
        self.parts.iter().filter_map(|part| match &part.content {
            PartContent::Compaction(compaction) => Some(&**compaction),
            _ => None,
        })
    }

    /// The content of the text parts, in order.
    pub fn texts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.parts.iter().filter_map(|part| match &part.content {
            PartContent::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }
}

/// How the text and image parts of a step are treated.
pub enum TextKind {
    /// They form a message with this role.
    Dialogue(Role),
    /// They are not dialogue, and each is counted as this event.
    Excluded(Event),
}

impl TextKind {
    /// For a message whose role is unknown. One with an empty role has already been counted as corrupt.
    pub fn from_unknown_role(info: &MessageInfo) -> Self {
        Self::Excluded(if info.role.is_empty() { Event::METADATA } else { Event::from_unknown_type("text") })
    }
}

/// The timeline of `step`. Its other parts are counted in `builder`. `fetch_image` resolves the URI of a linked image.
pub fn convert_step(
    step: Step,
    text_kind: TextKind,
    fetch_image: &mut impl FnMut(&str) -> Option<Image>,
    builder: &mut DialogueBuilder,
) -> Timeline {
    let time = step.info.get_creation_time();
    let role = if let TextKind::Dialogue(role) = text_kind { role } else { Role::Assistant };
    let mut message = Message::new(role, "", time);
    let mut events = Vec::new();
    // `message` is inserted here, before the events of its parts.
    let mut message_index = 0;
    for part in step.parts {
        match part.content {
            PartContent::Text(_) | PartContent::Image(_) | PartContent::LinkedImage(_)
                if let TextKind::Excluded(event) = &text_kind =>
            {
                events.push(event.clone());
            }
            PartContent::Text(text) => message.append_paragraph(text),
            PartContent::Image(_) | PartContent::LinkedImage(_) if role != Role::User => {
                events.push(Event::DROPPED_IMAGE);
            }
            PartContent::Image(image) => message.images.push(image),
            PartContent::LinkedImage(uri) => events.extend(Event::attach_image(&mut message, fetch_image(&uri))),
            PartContent::Tool(tool) => {
                events.push(match text_kind {
                    TextKind::Dialogue(_) => tool.call,
                    TextKind::Excluded(_) => Event::ToolCall(None),
                });
                if tool.has_result {
                    events.push(Event::TOOL_RESULT);
                }
                if tool.dialogue.is_empty() {
                    continue;
                }
                let preceding_message = std::mem::replace(&mut message, Message::new(role, "", time));
                if let Some(event) = Event::from_non_blank(preceding_message) {
                    events.insert(message_index, event);
                }
                for mut event in tool.dialogue {
                    if let Event::Message(tool_message) = &mut event {
                        tool_message.time = time;
                    }
                    events.push(event);
                }
                message_index = events.len();
            }
            PartContent::Compaction(_) | PartContent::TimelineMarker => events.push(Event::METADATA),
            PartContent::Patch(paths) => {
                events.push(Event::METADATA);
                events.extend(builder.tool_detail.decode_item(|| Some(ActivityItem::ChangedFiles(paths))));
            }
            PartContent::Other(event) => events.push(event),
        }
    }
    if let Some(event) = Event::from_non_blank(message) {
        // Most steps have one event, and the first growth of a vector would allocate four.
        events.reserve_exact(1);
        events.insert(message_index, event);
    }
    events.extend(builder.tool_detail.decode_item(|| Some(ActivityItem::Stop(step.info.error?.get_stop_reason()))));
    builder.extract_timeline(events)
}

pub fn index_steps_by_id(steps: &[Step]) -> HashMap<&str, usize> {
    steps.iter().enumerate().map(|(index, step)| (step.info.id.as_str(), index)).collect()
}

/// A step of the live branch after [`convert_step`].
pub struct ConvertedStep {
    pub timeline: Timeline,
    /// For a summary: the indices of the earlier steps that it does not cover.
    pub kept_range: Option<Range<usize>>,
}

/// Appends `steps` to the builder's timeline. A step in a `kept_range` is moved after the last summary that keeps it.
/// Summaries never move, which is why this is not [`Timeline::insert_summaries`].
pub fn append_in_context_order(mut steps: Vec<ConvertedStep>, builder: &mut DialogueBuilder) {
    // The sort key of a step: the index of its anchor, whether it follows that anchor, and its index.
    let mut sort_keys: Vec<(usize, bool, usize)> = (0..steps.len()).map(|index| (index, false, index)).collect();
    // Built on first use, as most sessions have no summary.
    let mut movable_indices: Option<BTreeSet<usize>> = None;
    for (summary_index, step) in steps.iter().enumerate().rev() {
        let Some(kept_range) = step.kept_range.clone().filter(|range| !range.is_empty()) else { continue };
        let movable_indices = movable_indices
            .get_or_insert_with(|| (0..steps.len()).filter(|&index| steps[index].kept_range.is_none()).collect());
        for index in movable_indices.extract_if(kept_range, |_| true) {
            sort_keys[index] = (summary_index, true, index);
        }
    }
    sort_keys.sort_unstable();
    for (.., index) in sort_keys {
        builder.timeline.append(std::mem::take(&mut steps[index].timeline));
    }
}
