//! The intermediate form that every reader produces and every writer consumes, and the pure passes over it.

mod alignment;
mod containment;
mod digest;
mod generated;
mod image;
pub(crate) mod normalize;
mod redact;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::alignment::{Alignment, align_dialogues};
pub(crate) use self::containment::contains_content;
pub(crate) use self::digest::{DigestCache, compute_digest};
pub(crate) use self::generated::{HANDOFF_FOOTER, HANDOFF_HEADER, take_handoff_note};
pub use self::image::Image;
pub(crate) use self::redact::truncate_outside_secrets;
pub use self::redact::{redact_and_truncate, redact_text};
use crate::manifest::MessageCounts;

/// The live branch of a conversation.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dialogue {
    /// The agent that it was read from.
    pub agent: Option<String>,
    /// Its session ID in that agent.
    pub id: Option<String>,
    /// Its title.
    pub title: Option<String>,
    /// Its working directory, in the syntax of the system that recorded it.
    pub cwd: Option<String>,
    /// Oldest first. A summary precedes the first message that it does not cover.
    pub messages: Vec<Message>,
}

/// The author of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The human user.
    User,
    /// The model.
    Assistant,
    /// A summary that the client generated.
    Summary,
}

impl Role {
    /// The name in the `dialogue` format.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Summary => "summary",
        }
    }
}

/// One message or summary.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    /// The author.
    pub role: Role,
    /// The text; empty if the message has only images.
    pub text: String,
    /// The time at which the client recorded it.
    pub time: Option<Timestamp>,
    /// The images that a user attached.
    pub images: Vec<Image>,
    /// For a summary: whether it replaces everything before it in the model's context.
    pub boundary: bool,
}

impl Message {
    /// A message without images. With [`Role::Summary`] it is a boundary.
    pub fn new(role: Role, text: impl Into<String>, time: Option<Timestamp>) -> Self {
        Self { role, text: text.into(), time, images: Vec::new(), boundary: role == Role::Summary }
    }

    /// A summary that replaces no earlier context.
    pub(crate) fn new_branch_summary(text: impl Into<String>, time: Option<Timestamp>) -> Self {
        Self { boundary: false, ..Self::new(Role::Summary, text, time) }
    }

    /// The boundary where a client cleared the model's context without a summary.
    pub(crate) fn new_context_reset(time: Option<Timestamp>) -> Self {
        Self::new(Role::Summary, generated::CONTEXT_RESET_NOTE, time)
    }

    /// Whether it is a summary that replaces the earlier context.
    pub fn is_boundary(&self) -> bool {
        self.role == Role::Summary && self.boundary
    }

    /// Whether it is a user message with text, other than asb's placeholder.
    pub(crate) fn is_request(&self) -> bool {
        self.role == Role::User && !self.text.trim_start().is_empty() && self.text != generated::OPENING_PLACEHOLDER
    }

    /// Whether it has neither text nor images.
    pub(crate) fn is_blank(&self) -> bool {
        self.images.is_empty() && self.text.trim_start().is_empty()
    }

    /// The text, unless the message has only images. Providers reject an empty text block.
    pub(crate) fn non_empty_text(&self) -> Option<&str> {
        (!self.text.is_empty()).then_some(&self.text)
    }

    /// Appends `block` as a new paragraph, unless it is blank.
    pub(crate) fn append_paragraph(&mut self, block: impl AsRef<str> + Into<String>) {
        if block.as_ref().trim_start().is_empty() {
            return;
        }
        if self.text.is_empty() {
            self.text = block.into();
        } else {
            self.text.push_str("\n\n");
            self.text.push_str(block.as_ref());
        }
    }
}

pub(crate) fn count_messages(messages: &[Message]) -> MessageCounts {
    let summaries = messages.iter().filter(|message| message.role == Role::Summary).count();
    let images = messages.iter().map(|message| message.images.len()).sum();
    MessageCounts { messages: messages.len() - summaries, summaries, images }
}

impl Dialogue {
    /// For comparing copies of one session: an image that is a file in the project is unreadable once that has moved.
    pub(crate) fn remove_images(&mut self) {
        for message in &mut self.messages {
            message.images.clear();
        }
    }
}
