//! Removes the rows that a compaction duplicated.
//!
//! A compaction deactivates the context, then stores copies of its first rows (the *head*), the summary, and copies of
//! its last rows (the *tail*). No column links a copy to its original, so they are matched by text, order and time.

use jiff::{SignedDuration, Timestamp};

use crate::dialogue::Role;

/// Exceeds the number of rows that any release keeps at the start of its context.
const MAX_HEAD_LENGTH: usize = 64;
/// The maximum time difference between the rows of one compaction, which are stored a microsecond apart.
const MAX_COMPACTION_DURATION: SignedDuration = SignedDuration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Regular,
    /// A summary that the client generated, which has copies before and after it.
    Compaction,
    /// A message that shares the row of the preceding summary. The model receives it before that summary.
    Merged,
}

/// Rows of different generations were stored by separate writes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Generation {
    /// The index of the row's session in its continuation chain.
    pub chain_index: usize,
    pub is_active: bool,
}

/// The fields by which a copy is matched to its original.
#[derive(Clone, Copy)]
pub struct RowKey<'a> {
    /// `None` for a row without a message.
    pub role: Option<Role>,
    pub text: &'a str,
    pub time: Option<Timestamp>,
    pub origin: Origin,
    pub generation: Generation,
}

impl RowKey<'_> {
    fn has_same_text(&self, other: &Self) -> bool {
        self.role == other.role && self.text.trim() == other.text.trim()
    }

    /// Compares the times with a tolerance of [`MAX_COMPACTION_DURATION`]. True if either is missing.
    fn is_no_later_than(&self, other: &Self) -> bool {
        let (Some(time), Some(other_time)) = (self.time, other.time) else { return true };
        time.duration_since(other_time) <= MAX_COMPACTION_DURATION
    }

    /// A copy has the time of its `original` or that of the `summary`.
    fn may_be_copy_of(&self, original: &Self, summary: &Self) -> bool {
        self.has_same_text(original)
            && (self.generation != original.generation || self.time == original.time || summary.is_no_later_than(self))
    }
}

/// The indices of the `rows` that are not copies, with the originals of each tail moved after its summary.
pub fn order_originals(rows: &[RowKey]) -> Vec<usize> {
    let mut state = DedupState { rows, order: Vec::with_capacity(rows.len()), context: Vec::new(), uncovered_start: 0 };
    let mut index = 0;
    while let Some(row) = rows.get(index) {
        if row.origin == Origin::Compaction && !state.is_copied_summary(index) {
            index = state.apply_compaction(index);
            continue;
        }
        // A summary that asb imported has no copies around it.
        if row.origin != Origin::Compaction && row.role == Some(Role::Summary) {
            state.context.clear();
            state.uncovered_start = state.order.len() + 1;
        }
        state.push_row(index);
        index += 1;
    }
    state.order
}

struct DedupState<'a> {
    rows: &'a [RowKey<'a>],
    /// The result so far, as indices into `rows`.
    order: Vec<usize>,
    /// The model's context, as indices into `rows`.
    context: Vec<usize>,
    /// The index in `order` of the first row after the last summary.
    uncovered_start: usize,
}

impl DedupState<'_> {
    fn push_row(&mut self, index: usize) {
        self.order.push(index);
        self.context.push(index);
    }

    /// Whether the summary at `index` is a copy of an earlier one, in the head of the next compaction.
    fn is_copied_summary(&self, index: usize) -> bool {
        let summary = &self.rows[index];
        let mut head = self.context.iter().take(MAX_HEAD_LENGTH);
        let mut following = self.rows[index + 1..].iter().take(MAX_HEAD_LENGTH);
        head.any(|&earlier| self.rows[earlier].has_same_text(summary))
            && following.any(|later| later.origin == Origin::Compaction && !later.has_same_text(summary))
    }

    /// Removes the copies around the summary at `summary_index`. Returns the index of the first row after them.
    fn apply_compaction(&mut self, summary_index: usize) -> usize {
        let head_length = self.count_head_copies(summary_index);
        self.order.truncate(self.order.len() - head_length);
        self.context.truncate(head_length);

        let tail_length = self.count_tail_copies(summary_index);
        let mut tail = self.order.split_off(self.order.len() - tail_length);
        let mut next_index = summary_index + 1 + tail_length;
        if self.rows.get(summary_index + 1).is_some_and(|row| row.origin == Origin::Merged) {
            if tail.is_empty() {
                self.push_row(next_index);
                next_index += 1;
            } else {
                self.push_row(tail.remove(0));
            }
        }
        self.push_row(summary_index);
        self.uncovered_start = self.order.len();
        for index in tail {
            self.push_row(index);
        }
        next_index
    }

    /// The number of rows at the end of the context that are copies of its start.
    fn count_head_copies(&self, summary_index: usize) -> usize {
        let Self { rows, context, .. } = self;
        let max_length = MAX_HEAD_LENGTH.min(context.len() / 2).min(self.order.len() - self.uncovered_start);
        for length in (1..=max_length).rev() {
            let mut pairs = context[context.len() - length..].iter().zip(context);
            if pairs.all(|(&copy, &original)| rows[copy].may_be_copy_of(&rows[original], &rows[summary_index])) {
                return length;
            }
        }
        0
    }

    /// The number of rows after the summary that are copies of the end of `order`.
    fn count_tail_copies(&self, summary_index: usize) -> usize {
        let uncovered = &self.order[self.uncovered_start..];
        let following = &self.rows[summary_index + 1..];
        let following = &following[..following.iter().take_while(|row| row.origin != Origin::Compaction).count()];
        // A later message can repeat the same text, so the rows that the compaction stored are tried first.
        let summary = &self.rows[summary_index];
        let compaction_row_count = following.iter().take_while(|row| row.is_no_later_than(summary)).count();
        match find_overlap(self.rows, uncovered, &following[..compaction_row_count]) {
            0 => find_overlap(self.rows, uncovered, following),
            length => length,
        }
    }
}

/// The length of the longest suffix of the `rows` at `indices` that is a prefix of `pattern` (Knuth-Morris-Pratt).
fn find_overlap(rows: &[RowKey], indices: &[usize], pattern: &[RowKey]) -> usize {
    let pattern = &pattern[..pattern.len().min(indices.len())];
    let mut border_lengths = vec![0];
    for (index, row) in pattern.iter().skip(1).enumerate() {
        border_lengths.push(extend_match(pattern, &border_lengths, border_lengths[index], row));
    }
    let mut match_length = 0;
    for &index in &indices[indices.len() - pattern.len()..] {
        match_length = extend_match(pattern, &border_lengths, match_length, &rows[index]);
    }
    match_length
}

/// The length of the matched prefix of `pattern` after `row`, given its `match_length` before `row`.
fn extend_match(pattern: &[RowKey], border_lengths: &[usize], mut match_length: usize, row: &RowKey) -> usize {
    while !pattern.get(match_length).is_some_and(|expected| expected.has_same_text(row)) {
        if match_length == 0 {
            return 0;
        }
        match_length = border_lengths[match_length - 1];
    }
    match_length + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `notation`, a letter is a message, a digit is a summary, and a space advances the time by a minute.
    fn deduplicate(notation: &str) -> String {
        let mut rows = Vec::new();
        for (minute, group) in (0..).zip(notation.split(' ')) {
            for text in group.matches(char::is_alphanumeric) {
                let is_summary = text.parse::<u8>().is_ok();
                rows.push(RowKey {
                    role: Some(if is_summary { Role::Summary } else { Role::User }),
                    text,
                    time: Timestamp::from_second(60 * minute).ok(),
                    origin: if is_summary { Origin::Compaction } else { Origin::Regular },
                    generation: Generation::default(),
                });
            }
        }
        order_originals(&rows).into_iter().map(|index| rows[index].text).collect()
    }

    #[test]
    fn copies_are_removed_and_the_tail_follows_the_summary() {
        assert_eq!(deduplicate("a b c d e ab1de f g a2fg h"), "abc1de2fgh");
        assert_eq!(deduplicate("a b c 1c d e 1c2e f"), "ab1cd2ef");
        assert_eq!(deduplicate("1 b c 12c d e 13e"), "1b2cd3e");
    }

    #[test]
    fn messages_that_repeat_a_text_are_kept() {
        assert_eq!(deduplicate("a b a b a b 1ab a b"), "abab1abab");
        assert_eq!(deduplicate("a b 1 c"), "ab1c");
    }
}
