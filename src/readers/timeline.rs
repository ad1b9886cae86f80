//! An ordered part of a session while it is read: its messages, and between them the activity if that is requested.
//!
//! Every accessor skips activity, so a reader produces the same messages with and without it.

use rayon::prelude::*;

use super::summaries;
use crate::activity::{Activity, ActivityRecord};
use crate::dialogue::Message;

/// A location in a [`Timeline`]. Appending keeps it valid; an insertion or removal before it does not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(usize);

#[derive(Debug, Clone)]
pub(super) enum TimelineItem {
    Message(Message),
    Activity(Box<ActivityRecord>),
}

impl TimelineItem {
    fn as_message(&self) -> Option<&Message> {
        if let Self::Message(message) = self { Some(message) } else { None }
    }

    fn as_message_mut(&mut self) -> Option<&mut Message> {
        if let Self::Message(message) = self { Some(message) } else { None }
    }

    fn into_message(self) -> Option<Message> {
        if let Self::Message(message) = self { Some(message) } else { None }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Timeline {
    items: Vec<TimelineItem>,
}

impl Timeline {
    pub(super) fn from_items(items: impl Iterator<Item = TimelineItem>) -> Self {
        // `collect` reuses the allocation of a vector of events.
        let mut items: Vec<_> = items.collect();
        items.shrink_to_fit();
        Self { items }
    }

    pub(super) fn extend_items(&mut self, items: impl Iterator<Item = TimelineItem>) {
        self.items.extend(items);
    }

    /// The position of the next item that is appended.
    pub fn get_end(&self) -> Position {
        Position(self.items.len())
    }

    /// Whether it has neither messages nor other items.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn has_messages(&self) -> bool {
        self.messages().next().is_some()
    }

    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.messages_from(Position::default())
    }

    pub fn messages_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Message> {
        self.messages_from_mut(Position::default())
    }

    /// The messages at and after `start`.
    pub fn messages_from(&self, start: Position) -> impl DoubleEndedIterator<Item = &Message> {
        self.items.get(start.0..).unwrap_or_default().iter().filter_map(TimelineItem::as_message)
    }

    pub fn messages_from_mut(&mut self, start: Position) -> impl DoubleEndedIterator<Item = &mut Message> {
        self.items.get_mut(start.0..).unwrap_or_default().iter_mut().filter_map(TimelineItem::as_message_mut)
    }

    pub fn positioned_messages(&self) -> impl DoubleEndedIterator<Item = (Position, &Message)> {
        self.positioned_messages_from(Position::default())
    }

    /// [`Self::positioned_messages`] at and after `start`.
    pub fn positioned_messages_from(&self, start: Position) -> impl DoubleEndedIterator<Item = (Position, &Message)> {
        let items = self.items.iter().enumerate().skip(start.0);
        items.filter_map(|(index, item)| Some((Position(index), item.as_message()?)))
    }

    pub fn last_message(&self) -> Option<&Message> {
        self.messages().next_back()
    }

    pub fn last_message_mut(&mut self) -> Option<&mut Message> {
        self.messages_mut().next_back()
    }

    pub fn push(&mut self, message: Message) {
        self.items.push(TimelineItem::Message(message));
    }

    pub(super) fn reserve(&mut self, item_count: usize) {
        self.items.reserve(item_count);
    }

    pub fn append(&mut self, mut other: Self) {
        self.items.append(&mut other.items);
    }

    /// Removes and returns everything at and after `start`.
    pub fn split_off(&mut self, start: Position) -> Self {
        Self { items: self.items.split_off(start.0.min(self.items.len())) }
    }

    /// Removes the last message if it satisfies `predicate`.
    pub fn pop_message_if(&mut self, predicate: impl FnOnce(&Message) -> bool) -> Option<Message> {
        let (position, message) = self.positioned_messages().next_back()?;
        if predicate(message) { self.items.remove(position.0).into_message() } else { None }
    }

    pub fn retain_messages(&mut self, mut predicate: impl FnMut(&Message) -> bool) {
        self.items.retain(|item| item.as_message().is_none_or(&mut predicate));
    }

    /// Removes and returns the messages that satisfy `predicate`.
    pub fn remove_messages_if(&mut self, mut predicate: impl FnMut(&Message) -> bool) -> Vec<Message> {
        let removed = self.items.extract_if(.., |item| item.as_message().is_some_and(&mut predicate));
        removed.filter_map(TimelineItem::into_message).collect()
    }

    /// Inserts each message at its position, in one pass. Messages with equal positions keep their order.
    pub fn insert_messages(&mut self, mut insertions: Vec<(Position, Message)>) {
        insertions.sort_by_key(|(position, _)| *position);
        self.insert_summaries(insertions);
    }

    /// See [`summaries::insert_summaries`].
    pub fn insert_summaries(&mut self, summaries: Vec<(Position, Message)>) {
        let summaries = summaries.into_iter().map(|(position, summary)| (position.0, TimelineItem::Message(summary)));
        summaries::insert_summaries(&mut self.items, summaries.collect());
    }

    /// Removes the messages without text or images, and returns their number.
    pub(super) fn remove_blank_messages(&mut self) -> usize {
        let item_count = self.items.len();
        if self.items.par_iter().with_min_len(1024).any(|item| item.as_message().is_some_and(Message::is_blank)) {
            self.retain_messages(|message| !message.is_blank());
        }
        item_count - self.items.len()
    }

    pub(super) fn into_parts(self) -> (Vec<Message>, Activity) {
        let mut records = Vec::new();
        let mut message_count = 0;
        // `collect` reuses the allocation of the items.
        let messages = self.items.into_iter().filter_map(|item| match item {
            TimelineItem::Message(message) => {
                message_count += 1;
                Some(message)
            }
            TimelineItem::Activity(record) => {
                records.push((message_count, *record));
                None
            }
        });
        (messages.collect(), Activity::from_records(records))
    }
}

impl From<Message> for Timeline {
    fn from(message: Message) -> Self {
        Self { items: vec![TimelineItem::Message(message)] }
    }
}

impl FromIterator<Message> for Timeline {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        Self { items: messages.into_iter().map(TimelineItem::Message).collect() }
    }
}
