//! Appending the records of the live branch to the timeline.

use std::mem;

use super::record::RecordEffect;
use super::tools::GOAL_COMMAND;
use crate::dialogue::{Message, Role};
use crate::manifest::EventKind;
use crate::readers::timeline::Position;
use crate::readers::tree::Origin;
use crate::readers::{DialogueBuilder, Timeline};

pub struct RecordNode {
    pub parent_id: Option<String>,
    /// What the model's history contains of the record.
    pub content: Timeline,
    /// The messages that the model's history does not contain as text, such as questions and answers.
    pub interactions: Timeline,
    pub is_goal: bool,
    pub effect: RecordEffect,
}

impl RecordNode {
    pub fn get_origin(&self) -> Origin {
        match self.effect {
            RecordEffect::Rewind => Origin::Rewind,
            RecordEffect::Prompt => Origin::Prompt,
            _ => Origin::Client,
        }
    }

    /// Appends a further line of this record, which has at most one message in its `content`.
    pub fn merge_fragment(&mut self, mut fragment: Self) {
        if let Some(last) = self.content.last_message_mut()
            && let Some(mut message) = fragment.content.pop_message_if(|message| message.role == last.role)
        {
            if last.role == Role::Assistant {
                last.text.push_str(&message.text);
            } else {
                last.images.append(&mut message.images);
                last.append_paragraph(message.text);
            }
        }
        self.content.append(fragment.content);
        self.interactions.append(fragment.interactions);
    }
}

#[derive(Default)]
pub struct LiveBranch {
    /// The user's input for the next prompt, from [`RecordEffect::Mention`].
    pending_mention: Option<String>,
    /// The user's input for the next prompt, from [`RecordEffect::Command`].
    pending_command: Option<String>,
    /// Whether the last message is the user's, and the model has not replied to it.
    is_unanswered: bool,
    /// The messages after the last summary that a compaction can repeat.
    history_positions: Vec<Position>,
    /// Inserted last, so that the positions stay valid.
    summaries: Vec<(Position, Message)>,
}

impl LiveBranch {
    /// Moves the timelines of `node` into `builder`.
    pub fn append_node(&mut self, node: &mut RecordNode, builder: &mut DialogueBuilder) {
        self.apply_effect(node, builder);
        let timeline = &mut builder.timeline;
        if node.is_goal {
            // An editor session has already recorded the command as a prompt.
            if self.is_unanswered && timeline.last_message().is_some_and(|last| last.text.starts_with(GOAL_COMMAND)) {
                node.interactions.retain_messages(|_| false);
            }
            self.is_unanswered = false;
        }
        let start = timeline.get_end();
        timeline.append(mem::take(&mut node.content));
        self.history_positions.extend(timeline.positioned_messages_from(start).map(|(position, _)| position));
        timeline.append(mem::take(&mut node.interactions));
    }

    pub fn finish(self, builder: &mut DialogueBuilder) {
        builder.timeline.insert_summaries(self.summaries);
    }

    fn apply_effect(&mut self, node: &mut RecordNode, builder: &mut DialogueBuilder) {
        match mem::take(&mut node.effect) {
            RecordEffect::Mention(input) => self.pending_mention = Some(input),
            RecordEffect::Command(input) => self.pending_command = Some(input),
            RecordEffect::Prompt => {
                if let Some(input) = self.pending_mention.take().or(self.pending_command.take())
                    && let Some(prompt) = node.content.messages_mut().next()
                {
                    prompt.text = input;
                }
                self.is_unanswered = true;
            }
            // A rewind's parent can be the command or mention of the prompt that it abandons.
            RecordEffect::OtherInput | RecordEffect::Rewind => {
                self.pending_mention = None;
                self.pending_command = None;
                self.is_unanswered = node.content.has_messages() || node.interactions.has_messages();
            }
            RecordEffect::Reply => self.is_unanswered = false,
            RecordEffect::ToolResult => self.is_unanswered = node.interactions.has_messages(),
            RecordEffect::LocalCommand(input) => self.remove_local_command(&input, builder),
            RecordEffect::Compaction { keeps_prompt, kept_messages } => {
                self.is_unanswered &= keeps_prompt;
                if let Some(summary) = node.content.pop_message_if(|message| message.role == Role::Summary) {
                    self.add_summary(summary, &kept_messages, &builder.timeline);
                }
            }
            RecordEffect::None | RecordEffect::OutOfBand | RecordEffect::Title(_) => {}
        }
    }

    /// Removes the last prompt if it is `command`, which never reached the model.
    fn remove_local_command(&mut self, command: &str, builder: &mut DialogueBuilder) {
        if self.is_unanswered && builder.timeline.pop_message_if(|last| last.text.trim() == command.trim()).is_some() {
            let timeline = &builder.timeline;
            self.history_positions.pop_if(|position| timeline.messages_from(*position).next().is_none());
            self.is_unanswered = false;
            builder.stats.count_filtered(EventKind::Context);
        }
    }

    /// Positions `summary` before an unanswered prompt and before the last messages that `kept_messages` repeats.
    /// `kept_messages` also contains restored files, which match no message.
    fn add_summary(&mut self, summary: Message, kept_messages: &[Message], timeline: &Timeline) {
        let mut start = timeline.get_end();
        if self.is_unanswered
            && let Some((position, _)) = timeline.positioned_messages().next_back()
        {
            start = position;
        }
        let mut covered_count = self.history_positions.partition_point(|&position| position < start);
        for copy in kept_messages.iter().rev() {
            if let Some(&position) = self.history_positions[..covered_count].last()
                && let Some(original) = timeline.messages_from(position).next()
                && original.role == copy.role
                && original.text.trim() == copy.text.trim()
            {
                start = position;
                covered_count -= 1;
            }
        }
        self.history_positions.drain(..covered_count);
        self.summaries.push((start, summary));
    }
}
