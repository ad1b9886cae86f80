//! Assembles the timeline from the rows that are not copies.
//!
//! The order of the messages is computed from the messages alone. Everything else is then anchored to a message.

use foldhash::HashMap;
use jiff::Timestamp;

use super::dedup::{self, Generation, Origin, RowKey};
use super::insertions::Insertion;
use crate::manifest::EventKind;
use crate::readers::{DialogueBuilder, Timeline};

/// One message with the tool calls that follow it in its row, or the timeline of a row without a message.
pub struct Segment {
    pub timeline: Timeline,
    /// For a row without a message, the text by which its copies are matched.
    pub call_key: String,
    pub time: Option<Timestamp>,
    pub origin: Origin,
    pub generation: Generation,
}

impl Segment {
    fn get_key(&self) -> RowKey<'_> {
        let message = self.timeline.last_message();
        RowKey {
            role: message.map(|message| message.role),
            text: message.map_or(&self.call_key, |message| &message.text),
            time: self.time,
            origin: self.origin,
            generation: self.generation,
        }
    }
}

/// A location in the result, relative to the index of a message segment.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Anchor {
    Start,
    Before(usize),
    After(usize),
    End,
}

/// The timelines at each anchor, with the index of the segment at or before which they were stored.
#[derive(Default)]
struct AnchoredTimelines(HashMap<Anchor, Vec<(usize, Timeline)>>);

impl AnchoredTimelines {
    fn add_timeline(&mut self, anchor: Anchor, segment_index: usize, timeline: Timeline) {
        self.0.entry(anchor).or_default().push((segment_index, timeline));
    }

    /// Appends the timelines at `anchor` to `output`, in row order.
    fn drain_into(&mut self, anchor: Anchor, output: &mut Timeline) {
        let mut timelines = self.0.remove(&anchor).unwrap_or_default();
        timelines.sort_by_key(|(segment_index, _)| *segment_index);
        for (_, timeline) in timelines {
            output.append(timeline);
        }
    }
}

/// Appends `segments` without their copies, and `insertions`, to the timeline of `builder`.
pub fn append_segments(mut segments: Vec<Segment>, insertions: Vec<Insertion>, builder: &mut DialogueBuilder) {
    let message_indices: Vec<usize> =
        (0..segments.len()).filter(|&index| segments[index].timeline.has_messages()).collect();
    let message_order = order_segments(&segments, &message_indices);
    for _ in message_order.len()..message_indices.len() {
        builder.stats.count_filtered(EventKind::Opaque);
    }
    let mut original_indices = message_order.clone();
    original_indices.sort_unstable();

    let mut anchored = AnchoredTimelines::default();
    for Insertion { segment_index, message } in insertions {
        let anchor = find_insertion_anchor(segment_index, &message_indices, &original_indices);
        anchored.add_timeline(anchor, segment_index, message.into());
    }
    if message_indices.len() < segments.len() {
        anchor_tool_segments(&mut segments, &original_indices, &mut anchored);
    }

    let output = &mut builder.timeline;
    anchored.drain_into(Anchor::Start, output);
    for index in message_order {
        anchored.drain_into(Anchor::Before(index), output);
        output.append(std::mem::take(&mut segments[index].timeline));
        anchored.drain_into(Anchor::After(index), output);
    }
    anchored.drain_into(Anchor::End, output);
}

/// [`dedup::order_originals`] for the `segments` at `indices`.
fn order_segments(segments: &[Segment], indices: &[usize]) -> Vec<usize> {
    let keys: Vec<RowKey> = indices.iter().map(|&index| segments[index].get_key()).collect();
    dedup::order_originals(&keys).into_iter().map(|key_index| indices[key_index]).collect()
}

/// After the last message before `segment_index` unless that is a copy; otherwise before the next original.
fn find_insertion_anchor(segment_index: usize, message_indices: &[usize], original_indices: &[usize]) -> Anchor {
    let earlier_messages = &message_indices[..message_indices.partition_point(|&index| index < segment_index)];
    let (earlier_originals, later_originals) =
        original_indices.split_at(original_indices.partition_point(|&index| index < segment_index));
    match earlier_originals.last() {
        Some(index) if earlier_messages.last() == Some(index) => Anchor::After(*index),
        _ => later_originals.first().map_or(Anchor::End, |&index| Anchor::Before(index)),
    }
}

/// Deduplicates the segments without a message, and anchors each original after the message that precedes it.
fn anchor_tool_segments(segments: &mut [Segment], original_indices: &[usize], anchored: &mut AnchoredTimelines) {
    let mut anchor = Anchor::Start;
    for index in order_segments(segments, &Vec::from_iter(0..segments.len())) {
        let timeline = &mut segments[index].timeline;
        if !timeline.has_messages() {
            anchored.add_timeline(anchor, index, std::mem::take(timeline));
        } else if original_indices.binary_search(&index).is_ok() {
            anchor = Anchor::After(index);
        }
    }
}
