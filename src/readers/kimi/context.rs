//! Replaying the changes of the live branch on a model of Kimi Code's context.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::record::{ContextChange, format_goal};
use crate::dialogue::{Message, Role};
use crate::readers::{DialogueBuilder, Timeline};

/// One message of the model's context. Compactions count these, so one without dialogue has an entry too.
#[derive(Default)]
struct ContextEntry {
    timeline: Timeline,
    starts_turn: bool,
    is_boundary: bool,
}

#[derive(Default)]
pub struct ModelContext {
    entries: VecDeque<ContextEntry>,
    /// The entry of the reply that is being streamed.
    reply_index: Option<usize>,
    /// The objective that the user has just set, with its time.
    pending_goal: Option<(String, Option<Timestamp>)>,
    is_model_creating_goal: bool,
}

impl ModelContext {
    /// `timeline` is the content of the record that made `change`.
    pub fn apply_change(&mut self, change: ContextChange, mut timeline: Timeline, builder: &mut DialogueBuilder) {
        match change {
            ContextChange::Append { starts_turn } => {
                if starts_turn {
                    self.restore_goal_command(&mut timeline);
                    self.attach_pending_goal(builder);
                }
                self.entries.push_back(ContextEntry { timeline, starts_turn, is_boundary: false });
            }
            ContextChange::Attach => self.attach_timeline(timeline, builder),
            ContextChange::CreateGoal(..) if self.is_model_creating_goal => {}
            ContextChange::CreateGoal(objective, time) => {
                self.attach_pending_goal(builder);
                self.pending_goal = Some((objective, time));
            }
            ContextChange::CallCreateGoal => {
                self.is_model_creating_goal = true;
                self.extend_reply(timeline);
            }
            ContextChange::BeginReply => {
                self.attach_pending_goal(builder);
                self.reply_index = Some(self.entries.len());
                self.entries.push_back(ContextEntry::default());
            }
            ContextChange::ExtendReply => self.extend_reply(timeline),
            ContextChange::EndReply => {
                self.reply_index = None;
                self.is_model_creating_goal = false;
            }
            ContextChange::Compact { covered_count } => self.compact(covered_count, timeline, builder),
            ContextChange::Clear(time) => {
                self.flush_entries(usize::MAX, builder);
                if builder.timeline.has_messages() {
                    builder.timeline.push(Message::new_context_reset(time));
                }
            }
            ContextChange::Undo { turn_count } => self.undo_turns(turn_count, builder),
            ContextChange::None | ContextChange::Switch(_) => {}
        }
    }

    pub fn finish(mut self, builder: &mut DialogueBuilder) {
        self.attach_pending_goal(builder);
        self.flush_entries(usize::MAX, builder);
    }

    fn attach_timeline(&mut self, timeline: Timeline, builder: &mut DialogueBuilder) {
        match self.entries.back_mut() {
            Some(entry) => entry.timeline.append(timeline),
            None => builder.timeline.append(timeline),
        }
    }

    /// Turns the prompt in `timeline` into a `/goal` command if it repeats the pending goal.
    fn restore_goal_command(&mut self, timeline: &mut Timeline) {
        if let Some(prompt) = timeline.messages_mut().next()
            && let Some((objective, _)) = self.pending_goal.take_if(|(objective, _)| objective == prompt.text.trim())
        {
            prompt.text = format_goal(&objective, None).text;
        }
    }

    fn attach_pending_goal(&mut self, builder: &mut DialogueBuilder) {
        if let Some((objective, time)) = self.pending_goal.take() {
            self.attach_timeline(format_goal(&objective, time).into(), builder);
        }
    }

    /// `chunk` has at most one message.
    fn extend_reply(&mut self, mut chunk: Timeline) {
        let index = *self.reply_index.get_or_insert(self.entries.len());
        if index == self.entries.len() {
            self.entries.push_back(ContextEntry::default());
        }
        let Some(reply) = self.entries.get_mut(index) else { return };
        if chunk.has_messages()
            && let Some(last) = reply.timeline.last_message_mut()
            && last.role == Role::Assistant
            && let Some(message) = chunk.pop_message_if(|message| message.role == Role::Assistant)
        {
            last.append_paragraph(message.text);
        }
        reply.timeline.append(chunk);
    }

    fn compact(&mut self, covered_count: usize, summary: Timeline, builder: &mut DialogueBuilder) {
        self.flush_entries(covered_count, builder);
        // An older summary that this one does not cover stays in the context, and so is no longer a boundary.
        if let Some(older) = self.entries.front_mut()
            && older.is_boundary
        {
            for message in older.timeline.messages_mut() {
                message.boundary = false;
            }
        }
        self.entries.push_front(ContextEntry { timeline: summary, starts_turn: false, is_boundary: true });
    }

    /// Moves the oldest `entry_count` entries from the context to the timeline of `builder`.
    fn flush_entries(&mut self, entry_count: usize, builder: &mut DialogueBuilder) {
        self.reply_index = None;
        for entry in self.entries.drain(..entry_count.min(self.entries.len())) {
            builder.timeline.append(entry.timeline);
        }
    }

    fn undo_turns(&mut self, mut turn_count: usize, builder: &mut DialogueBuilder) {
        self.reply_index = None;
        while let Some(entry) = self.entries.pop_back_if(|entry| turn_count > 0 && !entry.is_boundary) {
            turn_count -= usize::from(entry.starts_turn);
            builder.count_abandoned(&entry.timeline);
        }
    }
}
