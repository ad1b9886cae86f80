//! Indexes the byte range of each conversation in an export, a snapshot or a share page.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::uploads::UploadIndex;
use crate::dialogue::Image;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::chatgpt::json_scanner::JsonScanner;
use crate::readers::chatgpt::share_page;
use crate::stores::SessionEntry;
use crate::stores::multi_session_file::{self, SessionOffsets};
use crate::support::json_prefix::JsonPrefix;
use crate::support::time::{self, Time};
use crate::support::{files, json, text};

#[derive(Deserialize)]
struct ConversationHeader {
    conversation_id: Option<String>,
    id: Option<String>,
    title: Option<String>,
    #[serde(default)]
    create_time: Time,
    #[serde(default)]
    update_time: Time,
    mapping: Option<HashMap<String, MessageTime>>,
    linear_conversation: Option<Vec<MessageTime>>,
}

/// The time of a node's message. A node with an unexpected shape has none, and does not fail the conversation.
struct MessageTime(Option<Timestamp>);

impl<'de> Deserialize<'de> for MessageTime {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = JsonPrefix::new(<&RawValue>::deserialize(deserializer)?.get().as_bytes());
        let seconds = node.get("message").and_then(|message| message.get("create_time")?.decode());
        Ok(Self(seconds.and_then(time::from_number)))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Container {
    #[default]
    Export,
    Snapshot,
    SharePage,
}

#[derive(Default)]
pub struct ConversationIndex {
    pub container: Container,
    pub offsets: SessionOffsets,
    /// The errors that prevented parts of the file from being listed.
    pub errors: Vec<Error>,
    path: PathBuf,
    skipped_count: usize,
    uploads: UploadIndex,
}

impl ConversationIndex {
    pub fn read(path: &Path, file: &File) -> Result<Self> {
        let mut index = Self { path: path.into(), ..Self::default() };
        let mut scanner = JsonScanner::new(file)?;
        let result = match scanner.peek_token()? {
            Some(b'[') => index.add_array(&mut scanner),
            Some(b'{') => index.add_object(&mut scanner, file),
            Some(b'<') => index.add_share_page(file),
            Some(b'P') if multi_session_file::read_span(file, 0..2)? == b"PK" => {
                Err(Error::new(ErrorCode::Unsupported, "the file is a ZIP archive")
                    .hint("extract it, and pass its conversations.json"))
            }
            _ => Err(Error::new(ErrorCode::Unreadable, "not a ChatGPT export, snapshot or share page")),
        };
        if let Err(error) = result {
            index.errors.push(error);
        }
        if index.skipped_count > 0 {
            let cause = format!("skipped {} item(s) without `mapping` or `linear_conversation`", index.skipped_count);
            index.errors.push(Error::new(ErrorCode::Empty, cause));
        }
        match index.errors.first() {
            Some(error) if index.offsets.is_empty() => Err(error.clone()),
            _ => Ok(index),
        }
    }

    fn add_share_page(&mut self, file: &File) -> Result<()> {
        let span = 0..file.metadata()?.len();
        let conversation = share_page::extract_conversation(&multi_session_file::read_span(file, span.clone())?)?;
        self.container = Container::SharePage;
        self.add_conversation((json::parse_document(&conversation).ok(), span), false);
        if self.offsets.is_empty() { Err(share_page::new_no_conversation_error()) } else { Ok(()) }
    }

    fn add_conversation(&mut self, (header, span): (Option<ConversationHeader>, Range<u64>), is_in_shared_file: bool) {
        let Some(header) = header.filter(|header| header.mapping.is_some() || header.linear_conversation.is_some())
        else {
            self.skipped_count += 1;
            return;
        };
        let id = text::non_blank(header.conversation_id).or(text::non_blank(header.id));
        let id = id.unwrap_or_else(|| files::get_stem(&self.path).trim_end_matches(".chatgpt-share").into());
        // `update_time` also changes when the conversation is renamed or archived.
        let times = header.mapping.iter().flat_map(HashMap::values).chain(header.linear_conversation.iter().flatten());
        let last_message_time = times.filter_map(|time| time.0).max();
        let updated = last_message_time
            .or(header.update_time.0)
            .or(header.create_time.0)
            .or_else(|| files::read_mtime(&self.path));
        let entry = SessionEntry {
            id,
            path: self.path.clone(),
            is_in_shared_file,
            title: header.title,
            updated,
            ..SessionEntry::default()
        };
        self.offsets.add(entry, span);
    }

    fn add_array(&mut self, scanner: &mut JsonScanner<&File>) -> Result<()> {
        scanner.consume_token(b'[')?;
        while !scanner.consume_token(b']')? {
            self.add_conversation(scanner.read_value()?, true);
        }
        Ok(())
    }

    /// Indexes an object that wraps an export's array or a snapshot's conversation, or that is itself a conversation.
    fn add_object(&mut self, scanner: &mut JsonScanner<&File>, file: &File) -> Result<()> {
        let start = scanner.get_offset();
        scanner.consume_token(b'{')?;
        while !scanner.consume_token(b'}')? {
            match (scanner.read_value::<String>()?.0.as_deref(), scanner.peek_token()?) {
                (Some("conversations"), Some(b'[')) => return self.add_array(scanner),
                (Some("data"), Some(b'{')) => {
                    self.container = Container::Snapshot;
                    self.add_conversation(scanner.read_value()?, false);
                    return Ok(());
                }
                _ => _ = scanner.read_value::<IgnoredAny>()?,
            }
        }
        let span = start..scanner.get_offset();
        self.add_conversation(
            (json::parse_document(&multi_session_file::read_span(file, span.clone())?).ok(), span),
            false,
        );
        Ok(())
    }

    /// The image with `file_id`. Only an export has images.
    pub fn load_image(&self, file_id: &str) -> Option<Image> {
        if self.container == Container::Export { self.uploads.load_image(&self.path, file_id) } else { None }
    }
}
