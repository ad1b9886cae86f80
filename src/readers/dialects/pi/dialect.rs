//! What a client adds to Pi's log.

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::EntryEffect;
use crate::readers::{Event, ToolDetail};

/// The fields by which a dialect recognises its own entries. One that the entry lacks is empty or false.
#[derive(Default)]
pub struct EntryKind<'a> {
    pub entry_type: &'a str,
    pub custom_type: &'a str,
    pub time: Option<Timestamp>,
    pub role: &'a str,
    pub tool_name: &'a str,
    pub is_error: bool,
    /// The client generated the message.
    pub is_synthetic: bool,
    /// A model wrote the message, whatever its role is.
    pub is_from_agent: bool,
    /// A retry has replaced the reply.
    pub is_retried: bool,
}

pub trait Dialect: Sync {
    /// Whether the client can write an entry below a former leaf although the user did not rewind.
    const HAS_STALE_PARENTS: bool = true;

    /// The content of the entry `line`, or `None` if it is decoded as in Pi.
    fn decode_entry(
        &self,
        _kind: &EntryKind,
        _line: &[u8],
        _tool_detail: ToolDetail,
    ) -> serde_json::Result<Option<(Vec<Event>, EntryEffect)>> {
        Ok(None)
    }

    /// The assistant message for a call of `tool_name`, if that is the client's own question tool.
    fn decode_question(
        &self,
        _tool_name: &str,
        _arguments: Option<&RawValue>,
        _time: Option<Timestamp>,
    ) -> Option<Event> {
        None
    }

    /// The event for a content block of a type that Pi does not have.
    fn classify_block(&self, block_type: &str) -> Event {
        Event::from_unknown_type(block_type)
    }
}

/// The log without additions.
pub struct BaseDialect;

impl Dialect for BaseDialect {}
