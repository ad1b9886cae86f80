//! The metadata of a chat, read from the start and the end of its file without replaying it.

use std::path::Path;

use jiff::Timestamp;

use super::record::{self, ChatHeader, ChatRecord};
use super::tools::Renderer;
use super::turn::Turn;
use super::{is_document, output};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::readers::{Event, ToolDetail};
use crate::support::{files, json, jsonl};

const MAX_HEAD_LINES: usize = 200;

pub struct ChatMetadata {
    pub id: String,
    pub is_subagent: bool,
    /// Empty if the first message has only images or is beyond [`MAX_HEAD_LINES`]. `None` if there is no message.
    pub first_message_text: Option<String>,
    title: Option<String>,
    last_updated: Option<Timestamp>,
    /// Valid only for a document, which is parsed completely.
    last_message_time: Option<Timestamp>,
}

/// The state of reading records up to the first message.
#[derive(Default)]
struct HeadScan {
    header: Option<ChatHeader>,
    record_count: usize,
    last_message_time: Option<Timestamp>,
}

impl HeadScan {
    /// Returns [`ChatMetadata::first_message_text`] once it is determined.
    fn apply_record(&mut self, record: ChatRecord) -> Option<String> {
        let turns = match record {
            ChatRecord::Header(header) => {
                let turns = self.header.get_or_insert(header).turns.take().unwrap_or_default();
                self.last_message_time = find_last_message_time(&turns);
                turns
            }
            ChatRecord::Set(header) => header.turns.unwrap_or_default(),
            ChatRecord::Turn(turn) => vec![turn],
            _ => Vec::new(),
        };
        match turns.into_iter().flat_map(Turn::into_events).find_map(Event::into_message) {
            Some(message) => Some(message.text),
            None if self.record_count >= MAX_HEAD_LINES => Some(String::new()),
            None => None,
        }
    }
}

impl ChatMetadata {
    pub fn read(path: &Path) -> Result<Self> {
        let mut scan = HeadScan::default();
        let first_message_text = if is_document(path) {
            scan.apply_record(json::parse_with(&files::read_bytes(path)?, parse_record).with_path(path)?)
        } else {
            jsonl::find_first(path, MAX_HEAD_LINES, |line| {
                scan.record_count += 1;
                Ok(scan.apply_record(parse_record(line)?))
            })?
        };
        let Some(ChatHeader { id: Some(id), is_subagent, title, last_updated, .. }) = scan.header else {
            let hint = "the client writes such a file if its session is removed while open, and cannot resume it";
            return Err(Error::at(ErrorCode::Unreadable, path, "the file has no header with a `sessionId`").hint(hint));
        };
        Ok(Self { id, is_subagent, first_message_text, title, last_updated, last_message_time: scan.last_message_time })
    }

    pub fn read_title(&self, path: &Path) -> Result<Option<String>> {
        Ok(find_last_update(path, "\"summary\"", |header| header.title)?.or_else(|| self.title.clone()))
    }

    pub fn read_last_message_time(&self, path: &Path) -> Result<Option<Timestamp>> {
        if is_document(path) {
            return Ok(self.last_message_time);
        }
        jsonl::LogFile::open(path)?.search_backward("\"timestamp\"", |line| {
            Ok(match parse_record(line)? {
                ChatRecord::Turn(turn) => find_last_message_time(&[turn]),
                ChatRecord::Set(header) | ChatRecord::Header(header) => {
                    find_last_message_time(&header.turns.unwrap_or_default())
                }
                _ => None,
            })
        })
    }

    /// The current `lastUpdated` of the chat at `path`, if it is readable.
    pub fn read_last_updated(path: &Path) -> Option<Timestamp> {
        let metadata = Self::read(path).ok()?;
        let update = find_last_update(path, "\"lastUpdated\"", |header| header.last_updated);
        update.ok().flatten().or(metadata.last_updated)
    }
}

fn parse_record(bytes: &[u8]) -> serde_json::Result<ChatRecord> {
    record::parse_record(bytes, ToolDetail::None)
}

fn find_last_message_time(turns: &[Turn]) -> Option<Timestamp> {
    let events = turns.iter().rev().flat_map(|turn| output::collect_events(turn.clone(), &mut Renderer::default()));
    events.filter_map(Event::into_message).find_map(|message| message.time)
}

/// The value of the header field `quoted_key` in the last `$set` record that has it.
fn find_last_update<T>(path: &Path, quoted_key: &str, get_field: fn(ChatHeader) -> Option<T>) -> Result<Option<T>> {
    if is_document(path) {
        return Ok(None);
    }
    jsonl::LogFile::open(path)?.find_last(quoted_key, |line| {
        Ok(if let ChatRecord::Set(header) = parse_record(line)? { get_field(header) } else { None })
    })
}
