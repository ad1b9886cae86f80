//! Removing history that a resume wrote again under new row IDs and the same message IDs.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::RowNode;
use crate::dialogue::{Image, Role};
use crate::readers::Timeline;

/// Bounds the comparisons for one ID.
const MAX_REPLY_ROWS: usize = 256;

/// The first occurrence of a message ID.
struct FirstReply {
    /// The prompts that it answers, as a range of all prompt rows.
    prompts: Range<usize>,
    first_row: usize,
    later_rows: Vec<usize>,
}

/// Empties the rows that repeat an earlier reply, and those that repeat its prompts. Returns their number.
///
/// The rows in `live_order` count as earlier than all others, so a replayed copy is not reported as abandoned.
pub fn remove_replayed(nodes: &mut [RowNode], live_order: &[usize]) -> usize {
    let mut is_live = vec![false; nodes.len()];
    for &index in live_order {
        is_live[index] = true;
    }
    let order = live_order.iter().copied().chain((0..nodes.len()).filter(|&index| !is_live[index]));
    let mut first_replies: HashMap<&str, FirstReply> = HashMap::with_capacity(nodes.len() / 2);
    // Some proxies give every reply the same ID.
    let mut reused_ids = HashSet::default();
    let mut repeats = Vec::new();
    let mut prompt_rows = Vec::new();
    let mut answered_count = 0;
    let mut previous_id = None;
    for index in order {
        let Some(message) = nodes[index].timeline.messages().next() else { continue };
        let Some(id) = nodes[index].get_reply_id() else {
            if message.role == Role::User {
                prompt_rows.push(index);
            }
            continue;
        };
        let prompts = std::mem::replace(&mut answered_count, prompt_rows.len())..prompt_rows.len();
        let continues_reply = previous_id.replace(id) == Some(id) && prompts.is_empty();
        let first = match first_replies.entry(id) {
            Entry::Occupied(_) if reused_ids.contains(id) => continue,
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(FirstReply { prompts, first_row: index, later_rows: Vec::new() });
                continue;
            }
        };
        let (own_prompts, first_prompts) = (&prompt_rows[prompts], &prompt_rows[first.prompts.clone()]);
        if (is_duplicate(nodes, index, &[first.first_row]) || is_duplicate(nodes, index, &first.later_rows))
            && own_prompts.iter().all(|&row| is_duplicate(nodes, row, first_prompts))
        {
            repeats.extend(own_prompts.iter().chain([&index]).map(|&row| (id, row)));
        } else if continues_reply && first.later_rows.len() + 1 < MAX_REPLY_ROWS {
            first.later_rows.push(index);
        } else {
            reused_ids.insert(id);
        }
    }
    let rows: Vec<usize> = repeats.into_iter().filter(|(id, _)| !reused_ids.contains(id)).map(|(_, row)| row).collect();
    for &row in &rows {
        nodes[row].timeline = Timeline::default();
    }
    rows.len()
}

/// Whether one of `other_rows` has the same messages as `row`.
fn is_duplicate(nodes: &[RowNode], row: usize, other_rows: &[usize]) -> bool {
    other_rows.iter().any(|&other| iterate_content(&nodes[row]).eq(iterate_content(&nodes[other])))
}

fn iterate_content(node: &RowNode) -> impl Iterator<Item = (&String, &Vec<Image>)> {
    node.timeline.messages().map(|message| (&message.text, &message.images))
}
