//! User input that only some copies of a row contain. It is excluded while copies are matched, and inserted afterwards.
//!
//! Hermes stores a tool's row before `/steer` is appended to it, so only a compaction's copy has that text. The
//! criteria of a goal occur only in the generated prompts that continue it, and are repeated in all of them.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};

use crate::dialogue::Message;

pub struct Insertion {
    /// The index of the first segment after the message.
    pub segment_index: usize,
    pub message: Message,
}

#[derive(Default)]
pub struct InsertionCollector {
    pub insertions: Vec<Insertion>,
    /// By the hash of a tool result, the index of the first segment after its first row.
    result_indices: HashMap<u64, usize>,
    /// The text of each insertion, with the hash of its tool result if it has one.
    inserted_texts: HashSet<(Option<u64>, String)>,
}

impl InsertionCollector {
    /// Adds the `steers` of a tool row that precedes `segment_index`. They are inserted at the original of that row.
    pub fn add_steers(
        &mut self,
        call_id: &[u8],
        output: &[u8],
        segment_index: usize,
        steers: impl Iterator<Item = Message>,
    ) {
        // Some providers reuse call IDs.
        let result_hash = self.result_indices.hasher().hash_one((call_id, output.len()));
        let segment_index = *self.result_indices.entry(result_hash).or_insert(segment_index);
        for message in steers {
            self.add_once(Some(result_hash), Insertion { segment_index, message });
        }
    }

    /// Adds a goal criterion, unless an earlier prompt contained it.
    pub fn add_criterion(&mut self, segment_index: usize, message: Message) {
        self.add_once(None, Insertion { segment_index, message });
    }

    fn add_once(&mut self, result_hash: Option<u64>, insertion: Insertion) {
        if self.inserted_texts.insert((result_hash, insertion.message.text.clone())) {
            self.insertions.push(insertion);
        }
    }
}
