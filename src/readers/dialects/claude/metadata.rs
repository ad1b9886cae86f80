//! The fields of a transcript line that a listing needs.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::record::{self, ParseOptions};
use super::{Dialect, result_row};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LineMetadata<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<BorrowedStr<'a>>,
    role: Option<&'a RawValue>,
    #[serde(skip)]
    pub is_turn: bool,
    pub cwd: Option<String>,
    pub session_id: Option<String>,
    pub is_sidechain: Option<bool>,
    pub custom_title: Option<String>,
    pub ai_title: Option<String>,
    pub relocated_cwd: Option<String>,
}

impl<'a> LineMetadata<'a> {
    pub fn parse(line: &'a [u8], dialect: Dialect) -> serde_json::Result<Self> {
        let mut metadata: Self = json::parse_record(line)?;
        let kind = record::resolve_type(dialect, metadata.kind.take(), metadata.role)?;
        metadata.is_turn = matches!(&*kind, "user" | "assistant");
        Ok(metadata)
    }
}

/// The text of `line`, if it is a user's message.
pub fn parse_prompt(line: &[u8], dialect: Dialect) -> serde_json::Result<Option<String>> {
    let options = ParseOptions { dialect, tool_detail: ToolDetail::None, is_subagent: true };
    Ok(result_row::parse_line(line, options)?.events.into_iter().find_map(Event::into_prompt))
}

/// The time of `line`, if it has a message.
pub fn parse_message_time(line: &[u8], dialect: Dialect, is_subagent: bool) -> serde_json::Result<Option<Timestamp>> {
    let options = ParseOptions { dialect, tool_detail: ToolDetail::None, is_subagent };
    Ok(result_row::parse_line(line, options)?.events.into_iter().find_map(|event| event.into_message()?.time))
}
