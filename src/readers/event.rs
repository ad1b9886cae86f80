//! Format-independent events that a reader produces from one native record.

use serde_json::value::RawValue;

use super::timeline::TimelineItem;
use crate::activity::{ActivityItem, ActivityRecord, Outcome, ToolCall, ToolResult};
use crate::dialogue::{Image, Message};
use crate::manifest::{ConversionStats, Counter, EventKind};
use crate::support::json;

/// One item of a record. Creating an event needs no state, so records are decoded in parallel.
#[derive(Debug, Clone)]
pub enum Event {
    Message(Message),
    /// Content that is not dialogue, and is only counted.
    Filtered(EventKind),
    /// A tool call, which is decoded if activity is requested.
    ToolCall(Option<Box<ToolCall>>),
    /// Other activity. It is not counted, so its record has the same counts whether or not activity is requested.
    Activity(Box<ActivityRecord>),
    /// Unsupported content, with the counter that reports it.
    Dropped(Counter),
    /// The source names its model, which never reaches a target.
    Model,
    /// A type that the reader does not know. With `has_text` it may be dialogue, so it blocks a move.
    Unknown {
        kind: String,
        has_text: bool,
        /// The structure of its record, without content.
        key_paths: Box<[String]>,
    },
}

impl Event {
    pub const CONTEXT: Self = Self::Filtered(EventKind::Context);
    pub const METADATA: Self = Self::Filtered(EventKind::Opaque);
    pub const SYSTEM_TEXT: Self = Self::Filtered(EventKind::Message);
    pub const THINKING: Self = Self::Filtered(EventKind::Thinking);
    pub const TOOL_RESULT: Self = Self::Filtered(EventKind::ToolResult);
    /// A user's image whose bytes are unavailable.
    pub const DROPPED_IMAGE: Self = Self::Dropped(Counter::DroppedImage);
    /// A user's attachment that is not an image.
    pub const DROPPED_ATTACHMENT: Self = Self::Dropped(Counter::DroppedAttachment);

    /// Assumed to contain text until [`classify_unknown`](super::classify_unknown) has inspected its record.
    pub fn from_unknown_type(kind: &str) -> Self {
        Self::Unknown { kind: kind.into(), has_text: true, key_paths: Box::default() }
    }

    /// Metadata if `record_type` is in the space-separated list `metadata_types`, and otherwise unknown.
    pub fn classify_record_type(record_type: &str, metadata_types: &str) -> Self {
        if metadata_types.split_ascii_whitespace().any(|metadata_type| metadata_type == record_type) {
            Self::METADATA
        } else {
            Self::from_unknown_type(record_type)
        }
    }

    /// [`Self::from_non_blank`], then the other events of its record.
    pub fn prepend_message(message: Message, mut events: Vec<Self>) -> Vec<Self> {
        if let Some(event) = Self::from_non_blank(message) {
            // Most records contain one message, and a vector's first growth would allocate space for four.
            events.reserve_exact(1);
            events.insert(0, event);
        }
        events
    }

    /// `None` if the message is blank, like the text of a step that only calls tools.
    pub fn from_non_blank(message: Message) -> Option<Self> {
        (!message.is_blank()).then_some(Self::Message(message))
    }

    /// What the event adds to a timeline, if anything. Any other event is counted in `stats`.
    pub(super) fn count_or_into_item(self, stats: &mut ConversionStats) -> Option<TimelineItem> {
        match self {
            Self::Message(message) => return Some(TimelineItem::Message(message)),
            Self::Activity(record) => return Some(TimelineItem::Activity(record)),
            Self::ToolCall(call) => {
                stats.count_filtered(EventKind::ToolCall);
                return Some(TimelineItem::Activity(Box::new(ActivityRecord::Item(ActivityItem::ToolCall(*call?)))));
            }
            Self::Filtered(kind) => stats.count_filtered(kind),
            Self::Dropped(counter) => stats.increment(counter),
            Self::Model => stats.set_flag(Counter::SessionModel),
            Self::Unknown { kind, has_text, key_paths } => stats.count_unknown(&kind, has_text, key_paths),
        }
        None
    }

    /// For a call whose result is a later record: it is pending until a result has `call_id`.
    pub fn with_call_id(mut self, call_id: Option<&str>) -> Self {
        if let Self::ToolCall(Some(call)) = &mut self
            && let Some(call_id) = call_id
        {
            call.id = Some(call_id.into());
            call.outcome = Outcome::Pending;
        }
        self
    }

    /// [`Self::with_call_id`] for an ID that is decoded only if activity is requested.
    pub fn with_raw_call_id(self, call_id: Option<&RawValue>) -> Self {
        if matches!(self, Self::ToolCall(Some(_))) {
            return self.with_call_id(json::decode_lenient::<Option<String>>(call_id).as_deref());
        }
        self
    }

    /// For a call whose result is in the same record. `decode_result` is called only if activity is requested.
    pub fn with_result(mut self, decode_result: impl FnOnce() -> ToolResult) -> Self {
        if let Self::ToolCall(Some(call)) = &mut self {
            call.apply_result(decode_result());
        }
        self
    }

    /// For the fields of a call that its arguments do not determine. `update` is called only if activity is requested.
    pub fn update_call(mut self, update: impl FnOnce(&mut ToolCall)) -> Self {
        if let Self::ToolCall(Some(call)) = &mut self {
            update(call);
        }
        self
    }

    pub fn into_message(self) -> Option<Message> {
        if let Self::Message(message) = self { Some(message) } else { None }
    }

    /// The text of a user's message, which labels a session that has no title.
    pub fn into_prompt(self) -> Option<String> {
        match self {
            Self::Message(message) if message.is_request() => Some(message.text),
            _ => None,
        }
    }

    /// Adds `image` to `message`. Without one, returns the event that counts it as dropped.
    pub fn attach_image(message: &mut Message, image: Option<Image>) -> Option<Self> {
        let Some(image) = image else { return Some(Self::DROPPED_IMAGE) };
        message.images.push(image);
        None
    }
}

impl From<ActivityItem> for Event {
    fn from(item: ActivityItem) -> Self {
        ActivityRecord::Item(item).into()
    }
}

impl From<ActivityRecord> for Event {
    fn from(record: ActivityRecord) -> Self {
        Self::Activity(Box::new(record))
    }
}
