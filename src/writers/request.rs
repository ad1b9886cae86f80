//! The input of a writer.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use crate::changes::Spool;
use crate::dialogue::{Dialogue, Message};

/// A normalized dialogue and the identity of the session that it becomes.
pub struct WriteRequest<'a> {
    pub id: &'a str,
    /// The canonical path of an existing directory.
    pub cwd: &'a str,
    pub now: Timestamp,
    /// The file to write, when the session is portable and goes into no store.
    pub output_path: Option<&'a Path>,
    pub dialogue: &'a Dialogue,
    pub random: RefCell<fastrand::Rng>,
    /// Receives everything that grows with the dialogue.
    pub spool: &'a Spool,
}

impl<'a> WriteRequest<'a> {
    /// One line, never empty.
    pub fn title(&self) -> &'a str {
        self.dialogue.title.as_deref().unwrap_or_default()
    }

    /// The messages with their times in the source, which need not be monotonic.
    pub fn timestamped_messages(&self) -> impl Iterator<Item = (Timestamp, &'a Message)> + use<'a> {
        let now = self.now;
        self.dialogue.messages.iter().map(move |message| (message.time.unwrap_or(now), message))
    }

    /// [`Self::timestamped_messages`] for a store that sorts by time: each time is at least `min_interval` after the
    /// previous one, and none is after `now`.
    pub fn monotonic_messages(&self, min_interval: SignedDuration) -> Vec<(Timestamp, &'a Message)> {
        let mut messages: Vec<_> = self.timestamped_messages().collect();
        let mut max_time = self.now;
        for (time, _) in messages.iter_mut().rev() {
            *time = max_time.min(*time);
            max_time = time.checked_sub(min_interval).unwrap_or(*time);
        }
        messages
    }

    /// The earliest time of a message.
    pub fn get_start_time(&self) -> Timestamp {
        self.timestamped_messages().map(|(time, _)| time).min().unwrap_or(self.now)
    }

    /// The latest time of a message.
    pub fn get_end_time(&self) -> Timestamp {
        self.timestamped_messages().map(|(time, _)| time).max().unwrap_or(self.now)
    }

    /// The text of each prompt of the user.
    pub fn prompts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.dialogue.messages.iter().filter(|message| message.is_request()).map(|message| message.text.as_str())
    }

    /// The path of the portable file, or else the result of `get_store_path`.
    pub fn get_path_or(&self, get_store_path: impl FnOnce() -> PathBuf) -> PathBuf {
        self.output_path.map_or_else(get_store_path, Path::to_owned)
    }

    /// A random UUID for a record.
    pub fn generate_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.borrow_mut().u128(..).to_le_bytes()).into_uuid()
    }
}
