//! Extracts the conversation from a saved share page, which contains a table of slots that refer to each other by
//! index.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use memchr::memmem;
use serde_json::value::RawValue;

use crate::error::{Error, ErrorCode, Result};
use crate::support::json;
use crate::support::json_prefix::JsonPrefix;

pub const STREAM_CALL: &str = "streamController.enqueue(";
pub const NEXT_DATA_ID: &str = "__NEXT_DATA__";

/// The fields that the reader uses. Other fields are not expanded, so their values cost no time or memory.
const EXPANDED_FIELDS: &str = "\
    conversation_id id title create_time update_time current_node mapping linear_conversation parent message author \
    role recipient channel content content_type parts text asset_pointer metadata \
    is_visually_hidden_from_conversation attachments content_references matched_text alt name chatgpt_sdk \
    widget_state tool_response_metadata venus_widget_state report_message is_async_task_result_message \
    aggregate_result status finish_details type";
const MAX_DEPTH: usize = 14;
/// Slots can be referenced many times, so the output is limited to the larger of this size and [`MAX_EXPANSION_FACTOR`]
/// times the input size.
const MIN_OUTPUT_LIMIT: usize = 32 << 20;
const MAX_EXPANSION_FACTOR: usize = 16;

enum Slot<'a> {
    /// The JSON of a string, a number or a boolean.
    Scalar(&'a str),
    /// The slot indices of each key and its value.
    Object(Vec<(i64, i64)>),
    Array(Vec<i64>),
    /// Null, or an unsupported type such as a date or a promise.
    Null,
}

struct SlotTable<'a>(Vec<Slot<'a>>);

struct SlotExpander<'a> {
    table: &'a SlotTable<'a>,
    fields: HashSet<&'static str>,
    /// The indices of the slots that are being written, for cycle detection.
    ancestors: Vec<i64>,
    remaining_bytes: usize,
    json: Vec<u8>,
}

/// The conversation as plain JSON.
pub fn extract_conversation(html: &[u8]) -> Result<Vec<u8>> {
    let json = extract_streamed_data(html)?.or_else(|| extract_next_data(html));
    json.filter(|json| json.starts_with(b"{")).ok_or_else(new_no_conversation_error)
}

pub fn new_no_conversation_error() -> Error {
    let cause = "no conversation data found in the HTML file; it may be a login page or a private share link";
    Error::new(ErrorCode::Unsupported, cause)
        .hint("share the conversation, and save the HTML of its chatgpt.com/share/ link")
}

fn new_invalid_stream_error() -> Error {
    let cause = format!("the argument of `{STREAM_CALL})` in the HTML file is invalid or truncated");
    Error::new(ErrorCode::Unreadable, cause).hint("save the page again")
}

/// Pages from 2023 embed plain JSON.
fn extract_next_data(html: &[u8]) -> Option<Vec<u8>> {
    let script = &html[memmem::find(html, format!("id=\"{NEXT_DATA_ID}\"").as_bytes())?..];
    let root = JsonPrefix::new(&script[memchr::memchr(b'>', script)? + 1..]);
    let data = root.get("props")?.get("pageProps")?.get("serverResponse")?.get("data")?;
    Some(data.get_complete_bytes()?.to_vec())
}

fn extract_streamed_data(html: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(call_offset) = memmem::find(html, format!("{STREAM_CALL}\"").as_bytes()) else { return Ok(None) };
    let argument = JsonPrefix::new(&html[call_offset + STREAM_CALL.len()..]);
    let payload: String = argument.decode().ok_or_else(new_invalid_stream_error)?;
    let slots: Vec<&RawValue> =
        serde_json::from_str(payload.lines().next().unwrap_or_default()).map_err(|_| new_invalid_stream_error())?;
    let table = SlotTable(slots.into_iter().map(|raw| Slot::parse(raw).unwrap_or(Slot::Null)).collect());
    let Some(conversation_index) = table.find_conversation() else { return Ok(None) };

    let output_limit = payload.len().saturating_mul(MAX_EXPANSION_FACTOR).max(MIN_OUTPUT_LIMIT);
    let fields = EXPANDED_FIELDS.split_ascii_whitespace().collect();
    let mut expander =
        SlotExpander { table: &table, fields, ancestors: Vec::new(), remaining_bytes: output_limit, json: Vec::new() };
    if expander.write_slot(conversation_index, false).is_none() {
        let cause = format!("the page's {} bytes of data expand beyond the limit of {output_limit}", payload.len());
        return Err(Error::new(ErrorCode::TooLarge, cause));
    }
    Ok(Some(expander.json))
}

impl<'a> Slot<'a> {
    fn parse(raw: &'a RawValue) -> Option<Self> {
        Some(match raw.get().as_bytes().first()? {
            b'{' => {
                let pairs = json::decode_raw::<IndexMap<&str, i64>>(raw).ok()?.into_iter();
                Self::Object(
                    pairs.filter_map(|(key, value)| Some((key.strip_prefix('_')?.parse().ok()?, value))).collect(),
                )
            }
            b'[' => Self::Array(json::decode_raw(raw).ok()?),
            _ => Self::Scalar(raw.get()),
        })
    }
}

impl<'a> SlotTable<'a> {
    /// A negative `index` encodes a constant such as null or undefined.
    fn get_slot(&self, index: i64) -> &Slot<'a> {
        usize::try_from(index).ok().and_then(|index| self.0.get(index)).unwrap_or(&Slot::Null)
    }

    fn get_pairs(&self, index: i64) -> &[(i64, i64)] {
        if let Slot::Object(pairs) = self.get_slot(index) { pairs } else { &[] }
    }

    /// The string at `index` without its quotes. Escapes are not decoded.
    fn get_string(&self, index: i64) -> Option<&'a str> {
        if let Slot::Scalar(json) = self.get_slot(index) { json.strip_circumfix('"', '"') } else { None }
    }

    fn find_field(&self, object: i64, name: &str) -> Option<i64> {
        self.get_pairs(object).iter().find(|&&(key, _)| self.get_string(key) == Some(name)).map(|&(_, value)| value)
    }

    /// The index of the first non-empty `loaderData.*.serverResponse.data`.
    fn find_conversation(&self) -> Option<i64> {
        // The sets ensure that a slot is searched only once, however often it is referenced.
        let routes: IndexSet<i64> =
            self.get_pairs(self.find_field(0, "loaderData")?).iter().map(|&(_, route)| route).collect();
        let responses: IndexSet<i64> =
            routes.into_iter().filter_map(|route| self.find_field(route, "serverResponse")).collect();
        responses
            .into_iter()
            .filter_map(|response| self.find_field(response, "data"))
            .find(|&data| !self.get_pairs(data).is_empty())
    }
}

impl SlotExpander<'_> {
    fn consume_budget(&mut self, byte_count: usize) -> Option<()> {
        self.remaining_bytes = self.remaining_bytes.checked_sub(byte_count)?;
        Some(())
    }

    fn write_raw(&mut self, json: &str) -> Option<()> {
        self.consume_budget(json.len())?;
        self.json.extend(json.as_bytes());
        Some(())
    }

    fn close_container(&mut self, bracket: &str) -> Option<()> {
        self.json.pop_if(|last| *last == b',');
        self.write_raw(bracket)
    }

    /// Writes the slot at `index` as JSON. `None` if the output limit is exceeded. The keys of `mapping` are node IDs,
    /// so with `is_mapping` all of them are expanded.
    fn write_slot(&mut self, index: i64, is_mapping: bool) -> Option<()> {
        if self.ancestors.len() >= MAX_DEPTH || self.ancestors.contains(&index) {
            return self.write_raw("null");
        }
        self.ancestors.push(index);
        let table = self.table;
        match table.get_slot(index) {
            Slot::Scalar(json) => self.write_raw(json)?,
            Slot::Null => self.write_raw("null")?,
            Slot::Array(items) => {
                self.write_raw("[")?;
                for &item in items {
                    self.write_slot(item, false)?;
                    self.write_raw(",")?;
                }
                self.close_container("]")?;
            }
            Slot::Object(pairs) => {
                self.write_raw("{")?;
                for &(key, value) in pairs {
                    let name = table.get_string(key).unwrap_or_default();
                    if is_mapping || self.fields.contains(name) {
                        self.write_raw("\"")?;
                        self.write_raw(name)?;
                        self.write_raw("\":")?;
                        self.write_slot(value, name == "mapping")?;
                        self.write_raw(",")?;
                    } else {
                        self.consume_budget(name.len() + 1)?;
                    }
                }
                self.close_container("}")?;
            }
        }
        self.ancestors.pop();
        Some(())
    }
}
