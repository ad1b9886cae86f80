//! Reads the `asb-dialogue` format.

use std::borrow::Cow;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::DialogueBuilder;
use crate::dialogue::{Image, Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::support::text;
use crate::support::time::Time;

pub const FORMAT_NAME: &str = "asb-dialogue";
pub const SCHEMA_VERSION: u32 = 1;

/// The file. `M` is the type of its messages, so that a listing can skip them.
#[derive(Serialize, Deserialize)]
pub struct DialogueDocument<'a, M> {
    pub format: Cow<'a, str>,
    pub schema_version: u32,
    pub agent: Option<Cow<'a, str>>,
    pub id: Option<Cow<'a, str>>,
    pub title: Option<Cow<'a, str>>,
    pub cwd: Option<Cow<'a, str>>,
    pub dialogue: M,
}

impl<M> DialogueDocument<'_, M> {
    pub fn check_header(&self, path: &Path) -> Result<()> {
        if self.format != FORMAT_NAME {
            return Err(Error::at(
                ErrorCode::Unreadable,
                path,
                format!("`format` is {:?}, expected {FORMAT_NAME:?}", text::truncate_chars(&self.format, 40)),
            ));
        }
        if self.schema_version != SCHEMA_VERSION {
            let cause = format!("`schema_version` is {}, expected {SCHEMA_VERSION}", self.schema_version);
            return Err(Error::at(ErrorCode::UnknownSchema, path, cause).hint("update asb"));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct StoredMessage {
    role: Role,
    text: String,
    #[serde(default)]
    time: Time,
    images: Option<Vec<Image>>,
    boundary: Option<bool>,
}

impl StoredMessage {
    fn into_message(self) -> Message {
        Message {
            images: self.images.unwrap_or_default(),
            boundary: self.role == Role::Summary && self.boundary.unwrap_or(true),
            ..Message::new(self.role, self.text, self.time.0)
        }
    }
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let document: DialogueDocument<Vec<StoredMessage>> =
        builder.read_json_file(path).map_err(|error| match error.code {
            ErrorCode::Unreadable => {
                error.hint("each item of `dialogue` needs `text` and a `role`: user, assistant or summary")
            }
            _ => error,
        })?;
    document.check_header(path)?;
    builder.stats.record_count = document.dialogue.len() as u64;
    builder.agent = document.agent.map(Cow::into_owned);
    builder.timeline = document.dialogue.into_iter().map(StoredMessage::into_message).collect();
    Ok(())
}
