//! Replaying the edits of a chat log to its list of messages, while preserving the turns that they remove.

use std::collections::{BTreeMap, HashSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::turn::{Interruption, Turn};
use crate::dialogue::Role;
use crate::readers::dialects::google_parts::Part;

/// The number of leading turns that are searched for the active summary. Only injected context precedes it.
const SUMMARY_SEARCH_LENGTH: usize = 8;

/// Turns are moved between the lists several times, so only a pointer is copied.
pub type BoxedTurn = Box<Turn>;

#[derive(Default)]
pub struct Replay {
    /// The client's current list, by sort key.
    live: BTreeMap<usize, BoxedTurn>,
    /// It keeps the keys of removed turns, which are never reused.
    keys_by_id: IndexMap<String, usize, RandomState>,
    next_key: usize,
    /// The turns that a summary covers.
    history: Vec<BoxedTurn>,
    abandoned: Vec<BoxedTurn>,
    /// The turns that the client removed automatically, by log index. They stay in the dialogue.
    retained: BTreeMap<usize, BoxedTurn>,
    /// The last removed turns, until the next record shows whether the user or the client removed them.
    undecided: Vec<BoxedTurn>,
    /// Whether the last new turn is a state snapshot, which covers the turns that are removed next.
    is_snapshot_pending: bool,
}

impl Replay {
    /// Appends `turn`, or replaces the turn that has its ID.
    pub fn upsert(&mut self, mut turn: BoxedTurn) {
        if let Some(earlier) = self.find_turn(&turn.id) {
            let is_summary = earlier.role == Some(Role::Summary) && turn.role == Some(Role::User);
            turn.log_indices = std::mem::take(&mut earlier.log_indices);
            **earlier = Turn { role: if is_summary { earlier.role } else { turn.role }, ..*turn };
            return;
        }
        if turn.log_indices.is_empty() {
            turn.log_indices.push(self.next_key);
            self.is_snapshot_pending = turn.role == Some(Role::Summary);
            let undecided = std::mem::take(&mut self.undecided);
            if count_prompts(&undecided) == 1 && turn.interruption.take().is_some() {
                self.retain(undecided);
            } else {
                self.abandon(undecided);
            }
        }
        // Only the synthetic reply that follows a summary identifies it.
        if turn.is_summary_acknowledgement()
            && let Some(last) = self.live.values_mut().next_back()
            && last.role == Some(Role::User)
        {
            last.role = Some(Role::Summary);
        }
        self.keys_by_id.insert(turn.id.clone(), self.next_key);
        self.live.insert(self.next_key, turn);
        self.next_key += 1;
    }

    pub fn list_live_ids(&self) -> Vec<String> {
        self.live.values().map(|turn| turn.id.clone()).collect()
    }

    fn find_turn(&mut self, id: &str) -> Option<&mut BoxedTurn> {
        self.live.get_mut(self.keys_by_id.get(id)?)
    }

    fn take_turn(&mut self, id: &str) -> Option<(usize, BoxedTurn)> {
        // A compaction removes the oldest turns in order, so most need no lookup.
        match self.live.first_entry() {
            Some(oldest) if oldest.get().id == id => Some(oldest.remove_entry()),
            _ => self.live.remove_entry(self.keys_by_id.get(id)?),
        }
    }

    pub fn set_content(&mut self, id: &str, content: Vec<Part>) {
        if let Some(turn) = self.find_turn(id) {
            turn.patch_content(content);
        }
    }

    /// Removes the turn `id` and all later ones, or every turn if `id` does not exist.
    pub fn rewind(&mut self, id: &str) {
        let start = self.keys_by_id.get(id).filter(|key| self.live.contains_key(key)).copied().unwrap_or(0);
        let removed = self.live.split_off(&start).into_values().collect();
        self.discard(removed);
    }

    /// The client also rolls back a turn in which a call was rejected, or which was cancelled or failed. It writes the
    /// records of `/rewind` for that, so only a missing prompt or reply, or an adjacent notice, distinguishes the two.
    fn discard(&mut self, removed: Vec<BoxedTurn>) {
        let is_cancelled = removed.last().is_some_and(|last| last.interruption == Some(Interruption::Cancelled));
        let last_turn = removed.iter().rfind(|turn| turn.role.is_some());
        let is_unanswered = last_turn.is_some_and(|last| {
            last.role == Some(Role::User) && self.retained.range(get_log_index(last)..).next().is_none()
        });
        match count_prompts(&removed) {
            0 => self.retain(removed),
            1 if is_cancelled || is_unanswered => self.retain(removed),
            _ => {
                let earlier = std::mem::replace(&mut self.undecided, removed);
                self.abandon(earlier);
            }
        }
    }

    fn retain(&mut self, turns: Vec<BoxedTurn>) {
        self.retained.extend(turns.into_iter().map(|turn| (get_log_index(&turn), turn)));
    }

    fn abandon(&mut self, turns: Vec<BoxedTurn>) {
        if let Some(first) = turns.iter().find(|turn| turn.is_prompt()) {
            self.abandoned.extend(self.retained.split_off(&get_log_index(first)).into_values());
        }
        self.abandoned.extend(turns);
    }

    pub fn move_to_end(&mut self, ids: &[String]) {
        for id in ids {
            if let Some((_, turn)) = self.take_turn(id) {
                self.upsert(turn);
            }
        }
    }

    pub fn replace_all(&mut self, turns: Vec<Turn>) {
        let ordered_ids: Vec<String> = turns.iter().map(|turn| turn.id.clone()).collect();
        let new_ids: HashSet<&String> = ordered_ids.iter().collect();
        let removed_ids: Vec<String> =
            self.live.values().map(|turn| &turn.id).filter(|id| !new_ids.contains(id)).cloned().collect();
        for turn in turns {
            self.upsert(turn.into());
        }
        self.remove(&removed_ids);
        self.move_to_end(&ordered_ids);
    }

    /// Removes the turns `ids`. Those that precede the active summary are the history that it covers.
    pub fn remove(&mut self, ids: &[String]) {
        let mut removed: BTreeMap<usize, BoxedTurn> = ids.iter().filter_map(|id| self.take_turn(id)).collect();
        if std::mem::take(&mut self.is_snapshot_pending) {
            return self.history.extend(removed.into_values());
        }
        // To truncate tool output, the client appends a copy of the history and then removes all originals.
        let is_replacement = self.live.len() <= removed.len() && removed.keys().next_back() < self.live.keys().next();
        let summary = self.live.iter().take(SUMMARY_SEARCH_LENGTH).find(|(_, turn)| turn.role == Some(Role::Summary));
        let summary_key = summary.map_or(0, |(&key, _)| key);
        let is_import = summary.is_some_and(|(_, turn)| turn.is_verbatim);
        let mut uncovered: Vec<BoxedTurn> = removed.split_off(&summary_key).into_values().collect();
        if is_replacement && !uncovered.is_empty() {
            self.restore_tail(&mut uncovered, summary_key);
            self.drop_copied_turns(&mut uncovered);
        }
        // On resume the client removes the prompts that look like commands.
        if uncovered.iter().all(|turn| !turn.has_text_or_image() || turn.may_be_skipped()) {
            self.retain(uncovered);
        } else {
            self.discard(uncovered);
        }
        let mut covered: Vec<BoxedTurn> = removed.into_values().collect();
        if !is_import {
            self.restore_tail(&mut covered, summary_key);
        }
        self.history.append(&mut covered);
    }

    /// A compaction copies the newest turns after its summary. Replaces the copies with their originals from `covered`,
    /// because only those have the timestamps and the unexpanded prompts.
    fn restore_tail(&mut self, covered: &mut Vec<BoxedTurn>, summary_key: usize) {
        let mut candidates: Vec<usize> =
            (0..covered.len()).filter(|&index| covered[index].has_text_or_image()).collect();
        let mut restored_indices = HashSet::new();
        for copy in
            self.live.range_mut(summary_key..).rev().map(|(_, copy)| copy).filter(|copy| copy.has_text_or_image())
        {
            // A prompt that was skipped on resume has no copy.
            while candidates
                .pop_if(|index| covered[*index].may_be_skipped() && !covered[*index].has_same_text(copy))
                .is_some()
            {}
            if candidates.is_empty() {
                break;
            }
            if let Some(index) = candidates.pop_if(|index| covered[*index].has_same_text(copy)) {
                // Later records refer to the ID of the copy.
                std::mem::swap(&mut covered[index], copy);
                std::mem::swap(&mut covered[index].id, &mut copy.id);
                copy.log_indices.extend(&covered[index].log_indices);
                restored_indices.insert(index);
            }
        }
        let tail_start = restored_indices.iter().copied().min().unwrap_or(covered.len());
        for (index, turn) in (tail_start..).zip(covered.split_off(tail_start)) {
            if turn.has_text_or_image() && !restored_indices.contains(&index) {
                covered.push(turn);
            }
        }
    }

    /// Drops the turns of `originals` whose text is in the live turns. The client merges adjacent turns of one role
    /// into one copy, which [`Self::restore_tail`] does not match.
    fn drop_copied_turns(&self, originals: &mut Vec<BoxedTurn>) {
        let live_texts: HashSet<&str> = self.live.values().flat_map(|turn| turn.texts()).collect();
        originals.retain(|turn| turn.has_text_or_image() && !turn.texts().all(|text| live_texts.contains(text)));
    }

    /// The turns of the dialogue, and the abandoned ones.
    pub fn finish(mut self) -> (Vec<BoxedTurn>, Vec<BoxedTurn>) {
        let undecided = std::mem::take(&mut self.undecided);
        self.abandon(undecided);
        // A rewind that removed the summary also abandoned the turns that it covered.
        if self.live.values().all(|turn| turn.role != Some(Role::Summary)) {
            self.abandoned.append(&mut self.history);
        }
        self.history.extend(self.live.into_values());
        (merge_retained(self.history, self.retained), self.abandoned)
    }
}

fn get_log_index(turn: &Turn) -> usize {
    turn.log_indices.first().copied().unwrap_or_default()
}

fn count_prompts(turns: &[BoxedTurn]) -> usize {
    turns.iter().filter(|turn| turn.is_prompt()).count()
}

/// Inserts each of `retained` after the one of `turns` that precedes it in the log.
fn merge_retained(turns: Vec<BoxedTurn>, retained: BTreeMap<usize, BoxedTurn>) -> Vec<BoxedTurn> {
    if retained.is_empty() {
        return turns;
    }
    let mut indices_by_log_index = BTreeMap::new();
    let mut indexed = Vec::with_capacity(turns.len() + retained.len());
    for (index, turn) in turns.into_iter().enumerate() {
        indices_by_log_index.extend(turn.log_indices.iter().map(|&log_index| (log_index, index)));
        indexed.push((Some(index), turn));
    }
    for (log_index, turn) in retained {
        let predecessor = indices_by_log_index.range(..log_index).next_back();
        indexed.push((predecessor.map(|(_, &index)| index), turn));
    }
    indexed.sort_by_key(|(index, _)| *index);
    indexed.into_iter().map(|(_, turn)| turn).collect()
}
