//! Applying a rollout's records, in order, to the dialogue.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use jiff::Timestamp;

use super::markup::{self, Envelope};
use super::message::MessageContent;
use super::record::{self, DecodedLine, RolloutItem};
use super::tools::{self, Interaction};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::manifest::{Counter, EventKind};
use crate::readers::questions::{self, Answer, Question};
use crate::readers::{DialogueBuilder, Event, Position};
use crate::support::text;

/// How many of the newest messages are searched for the question that an answer quotes.
const QUESTION_LOOKBACK: usize = 200;
/// The client truncates a quoted question, so only this many characters are compared.
const QUESTION_PREFIX_LENGTH: usize = 100;

/// Dialogue that is added unless a later record has it too.
enum DeferredDialogue {
    Answers(String, Vec<Answer>, Option<Timestamp>),
    Review(Message),
}

#[derive(Default)]
pub struct ThreadReader {
    pub cwd: Option<String>,
    /// Until the first message event, the model's items are the dialogue: some rollouts have no events.
    has_events: bool,
    /// The images of the preceding user item. Its event contains only their paths.
    images: Vec<Option<Image>>,
    /// Whether the last message record was a user item for the model. Codex's importer writes the event first.
    follows_user_item: bool,
    /// The first message that can be a model item which the first event replaces.
    first_replaceable: Position,
    /// The position of each prompt, because a rollback is a number of prompts.
    prompt_positions: Vec<Position>,
    questions_by_call: HashMap<String, Vec<Question>>,
    deferred: Option<DeferredDialogue>,
    objective: Option<String>,
    has_speech: bool,
}

impl ThreadReader {
    pub fn read_rollout(&mut self, path: &Path, ordinals: Range<u64>, builder: &mut DialogueBuilder) -> Result<()> {
        let tool_detail = builder.tool_detail;
        let has_events = AtomicBool::new(self.has_events);
        let parse_line = |line: &[u8]| record::parse_line(line, tool_detail, has_events.load(Ordering::Relaxed));
        builder.read_jsonl(path, parse_line, |builder, DecodedLine { ordinal, item, activity }, _| {
            match item {
                _ if ordinal.is_none_or(|ordinal| ordinals.contains(&ordinal)) => {
                    self.apply_item(item, builder);
                    builder.push_events(activity);
                }
                RolloutItem::EventMessage(content) if ordinal >= Some(ordinals.end) => {
                    builder.count_abandoned(&content.message.into());
                }
                _ => builder.stats.count_filtered(EventKind::Opaque),
            }
            has_events.store(self.has_events, Ordering::Relaxed);
        })
    }

    fn apply_item(&mut self, item: RolloutItem, builder: &mut DialogueBuilder) {
        match item {
            RolloutItem::Stateless(event) => builder.push_events([event]),
            RolloutItem::Settings { cwd } => {
                self.cwd = cwd.or(self.cwd.take());
                builder.push_events([Event::METADATA]);
            }
            RolloutItem::Turn { cwd } => {
                self.cwd = cwd.or(self.cwd.take());
                builder.push_events([Event::METADATA, Event::Model]);
            }
            RolloutItem::TurnStarted => {
                self.flush_deferred(builder);
                self.follows_user_item = false;
                self.first_replaceable = builder.timeline.get_end();
                builder.push_events([Event::METADATA]);
            }
            RolloutItem::Header => {
                builder.stats.set_flag(Counter::SessionProvider);
                builder.push_events([Event::METADATA]);
            }
            RolloutItem::ModelMessage { content, goal } => {
                if let Some(objective) = goal {
                    self.apply_interaction(Interaction::Goal(objective), content.message.time, builder);
                }
                self.apply_model_message(*content, builder);
            }
            RolloutItem::EventMessage(content) => self.apply_event_message(*content, builder),
            RolloutItem::Interaction(event, interaction, time) => {
                builder.push_events([event]);
                self.apply_interaction(*interaction, time, builder);
            }
            RolloutItem::Summary(summary) => {
                self.flush_deferred(builder);
                if !self.has_events {
                    builder.timeline.pop_message_if(|last| last.role == Role::Assistant && last.text == summary.text);
                }
                builder.push_events([Event::Message(*summary)]);
            }
            RolloutItem::RolledBack(turn_count) => {
                self.flush_deferred(builder);
                let removed = self.prompt_positions.split_off(self.prompt_positions.len().saturating_sub(turn_count));
                if let Some(&start) = removed.first() {
                    let abandoned = builder.timeline.split_off(start);
                    builder.count_abandoned(&abandoned);
                }
                builder.push_events([Event::METADATA]);
            }
        }
    }

    fn apply_model_message(&mut self, mut content: MessageContent, builder: &mut DialogueBuilder) {
        self.images = std::mem::take(&mut content.images);
        self.follows_user_item = content.message.role == Role::User;
        if self.has_events || (content.message.is_blank() && self.images.is_empty()) {
            return builder.push_events([if content.message.is_blank() { Event::CONTEXT } else { Event::METADATA }]);
        }
        content.message.images = self.images.iter().flatten().cloned().collect();
        self.push_message(content, false, builder);
    }

    fn apply_event_message(&mut self, mut content: MessageContent, builder: &mut DialogueBuilder) {
        if !std::mem::replace(&mut self.has_events, true) {
            self.remove_model_copies(&content.message, builder);
        }
        let model_images = std::mem::take(&mut self.images);
        if !model_images.is_empty() && content.message.role == Role::User {
            content.images = model_images;
        }
        for image in std::mem::take(&mut content.images) {
            content.events.extend(Event::attach_image(&mut content.message, image));
        }
        let may_be_imported = !std::mem::take(&mut self.follows_user_item);
        self.push_message(content, may_be_imported, builder);
    }

    /// Removes the model items that duplicate `first`, the first message event, and the context before them.
    fn remove_model_copies(&mut self, first: &Message, builder: &mut DialogueBuilder) {
        let newest_first = builder.timeline.positioned_messages().rev();
        let first_copy = if first.role == Role::User {
            newest_first
                .take_while(|(position, copy)| copy.role == Role::User && *position >= self.first_replaceable)
                .last()
        } else {
            let text = markup::strip_reply(&first.text).unwrap_or_else(|| first.text.clone());
            newest_first.take(1).find(|(_, last)| last.role == first.role && last.text == text)
        };
        let Some((start, _)) = first_copy else { return };
        let mut removed = builder.timeline.split_off(start);
        removed.retain_messages(|_| {
            builder.stats.count_filtered(EventKind::Opaque);
            false
        });
        builder.timeline.append(removed);
        self.prompt_positions.retain(|&position| position < start);
    }

    fn push_message(&mut self, content: MessageContent, may_be_imported: bool, builder: &mut DialogueBuilder) {
        let MessageContent { mut message, events, is_verbatim, .. } = content;
        if message.role == Role::Assistant && matches!(self.deferred, Some(DeferredDialogue::Review(_))) {
            self.deferred = None;
        }
        self.flush_deferred(builder);
        if message.role == Role::User {
            self.prompt_positions.push(builder.timeline.get_end());
        }
        let stripped = match message.role {
            _ if is_verbatim => None,
            Role::User => self.unwrap_prompt(&message, may_be_imported, builder),
            _ => markup::strip_reply(&message.text),
        };
        match stripped {
            Some(text) => {
                message.text = text;
                builder.push_events(Event::from_non_blank(message).into_iter().chain([Event::CONTEXT]));
            }
            None => builder.push_events([Event::Message(message)]),
        }
        builder.push_events(events);
    }

    /// The user's input, if `prompt` contains client text.
    fn unwrap_prompt(&self, prompt: &Message, may_be_imported: bool, builder: &mut DialogueBuilder) -> Option<String> {
        match markup::parse_envelope(&prompt.text) {
            Some(Envelope::Request(input)) => Some(input),
            Some(Envelope::Delegation(_)) if self.has_speech => Some(String::new()),
            Some(Envelope::Delegation(input)) => Some(input),
            Some(Envelope::Answers(answers)) => {
                push_missing_questions(&answers, prompt.time, builder);
                let message = questions::render_answers(&answers, None).and_then(Event::into_message);
                Some(message.map(|message| message.text).unwrap_or_default())
            }
            None if may_be_imported => markup::strip_imported_prompt(&prompt.text),
            None => None,
        }
    }

    fn apply_interaction(&mut self, interaction: Interaction, time: Option<Timestamp>, builder: &mut DialogueBuilder) {
        if let Interaction::Output { call_id, .. } = &interaction
            && self.questions_by_call.contains_key(call_id)
            && matches!(&self.deferred, Some(DeferredDialogue::Answers(deferred_id, ..)) if deferred_id == call_id)
        {
            self.deferred = None;
        }
        self.flush_deferred(builder);
        let previous_end = builder.timeline.get_end();
        match interaction {
            Interaction::Questions { call_id, questions } => {
                builder.push_events(questions::render_questions(&questions, time));
                self.questions_by_call.insert(call_id, questions);
            }
            Interaction::Output { call_id, answers } => {
                // An empty list marks the call as answered.
                let asked = self.questions_by_call.get_mut(&call_id).map_or_default(std::mem::take);
                if !asked.is_empty() {
                    builder.push_events(questions::render_answers(&tools::match_answers(&asked, answers), time));
                }
            }
            Interaction::VerifiedAnswers { call_id, answers } => {
                if !self.questions_by_call.get(&call_id).is_some_and(Vec::is_empty) {
                    self.deferred = Some(DeferredDialogue::Answers(call_id, answers, time));
                }
            }
            Interaction::Goal(objective) => {
                if self.objective.as_deref() != Some(objective.trim()) && !objective.trim().is_empty() {
                    self.objective = Some(objective.trim().to_owned());
                    builder.push_events([Event::Message(tools::render_goal(objective.trim(), time))]);
                }
            }
            Interaction::ModelGoal(objective) => self.objective = Some(objective.trim().to_owned()),
            Interaction::Review(text) => {
                self.deferred = Some(DeferredDialogue::Review(Message::new(Role::Assistant, text, time)))
            }
            Interaction::Speech(role, text) => {
                self.has_speech = true;
                builder.push_events(Event::from_non_blank(Message::new(role, text, time)));
            }
        }
        if builder.timeline.get_end() > previous_end {
            self.first_replaceable = builder.timeline.get_end();
        }
    }

    pub fn flush_deferred(&mut self, builder: &mut DialogueBuilder) {
        match self.deferred.take() {
            Some(DeferredDialogue::Answers(call_id, answers, time)) => {
                push_missing_questions(&answers, time, builder);
                builder.push_events(questions::render_answers(&answers, time));
                self.questions_by_call.insert(call_id, Vec::new());
            }
            Some(DeferredDialogue::Review(message)) => builder.push_events(Event::from_non_blank(message)),
            None => {}
        }
    }
}

/// Adds the questions that `answers` quote and that no recent reply contains.
fn push_missing_questions(answers: &[Answer], time: Option<Timestamp>, builder: &mut DialogueBuilder) {
    let recent = builder.timeline.messages().rev().take(QUESTION_LOOKBACK);
    let replies: Vec<String> = recent
        .filter(|message| message.role == Role::Assistant)
        .map(|reply| text::to_single_line(&reply.text, 1 << 16))
        .collect();
    let mut missing = Vec::new();
    for answer in answers {
        let prefix = text::to_single_line(&answer.question, QUESTION_PREFIX_LENGTH);
        if !replies.iter().any(|reply| reply.contains(&prefix)) {
            missing.push(Question { text: answer.question.clone(), ..Question::default() });
        }
    }
    builder.push_events(questions::render_questions(&missing, time));
}
