//! One item of either of a task's two arrays.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::support::json::BorrowedStr;
use crate::support::time::Time;

/// Old releases used one file name for both arrays, so each item is classified by its fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord<'a> {
    #[serde(default)]
    pub ts: Time,
    #[serde(rename = "type", borrow)]
    pub kind: Option<BorrowedStr<'a>>,
    pub say: Option<BorrowedStr<'a>>,
    pub ask: Option<BorrowedStr<'a>>,
    pub text: Option<&'a RawValue>,
    pub images: Option<&'a RawValue>,
    pub files: Option<Vec<IgnoredAny>>,
    pub context_condense: Option<&'a RawValue>,
    pub model_info: Option<IgnoredAny>,
    pub role: Option<BorrowedStr<'a>>,
    pub content: Option<&'a RawValue>,
    pub is_summary: Option<bool>,
    pub is_truncation_marker: Option<bool>,
}

impl TaskRecord<'_> {
    /// The type of a UI message.
    pub fn get_ui_type(&self) -> &str {
        let name = if self.kind.as_deref() == Some("say") { &self.say } else { &self.ask };
        name.as_deref().unwrap_or_default()
    }
}

/// The event for a message with the trimmed `text`, or none if that is blank.
pub fn create_message_events(role: Role, text: &str, time: Option<Timestamp>) -> Vec<Event> {
    Vec::from_iter(Event::from_non_blank(Message::new(role, text.trim(), time)))
}
