//! One message of a chat, and the extraction of its dialogue.

use jiff::Timestamp;

use super::markup::{
    CONTINUE_PROMPT, STEERING_PREFIX, SYNTHETIC_REPLIES, ZERO_WIDTH_PREFIX, extract_steering_input, is_injected,
    is_skipped_on_resume,
};
use super::tools::Interaction;
use crate::dialogue::{Message, Role};
use crate::manifest::EventKind;
use crate::readers::Event;
use crate::readers::dialects::google_parts::{self, ACKNOWLEDGEMENT, FILES_START, Part};

#[derive(Clone)]
pub struct Turn {
    pub id: String,
    /// `None` for a notice.
    pub role: Option<Role>,
    pub time: Option<Timestamp>,
    pub content: Vec<Part>,
    /// The user's input (`displayContent`), if `content` is its expansion.
    pub display_text: Option<String>,
    /// The events of the fields other than `content`.
    pub events: Vec<Event>,
    /// Whether `content` is certain to contain no client-generated text.
    pub is_verbatim: bool,
    pub interactions: Vec<Interaction>,
    pub interruption: Option<Interruption>,
    /// The log index of its first record, followed by those of the copies that it has replaced.
    pub log_indices: Vec<usize>,
}

/// A notice that the model's turn ended early.
#[derive(Clone, Copy, PartialEq)]
pub enum Interruption {
    Cancelled,
    Failed,
}

impl Turn {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.content.iter().filter_map(Part::as_text).filter(|text| !text.is_empty())
    }

    fn is_synthetic_reply(&self, reply: &str) -> bool {
        self.role == Some(Role::Assistant) && !self.is_verbatim && self.texts().eq([reply])
    }

    pub fn is_summary_acknowledgement(&self) -> bool {
        self.is_synthetic_reply(ACKNOWLEDGEMENT)
    }

    /// Whether it has text or images, and not only tool calls or results.
    pub fn has_text_or_image(&self) -> bool {
        self.role.is_some() && (self.texts().next().is_some() || count_images(&self.content) > 0)
    }

    /// Replaces the content, unless `content` has less text or fewer images. Context management truncates or summarises
    /// old messages in this way, and the dialogue keeps the originals.
    pub fn patch_content(&mut self, content: Vec<Part>) {
        if count_text_bytes(&content) >= count_text_bytes(&self.content)
            && count_images(&content) >= count_images(&self.content)
        {
            self.content = content;
        }
    }

    /// Whether it starts a turn of the user, which is the only kind of target of `/rewind`.
    pub fn is_prompt(&self) -> bool {
        match self.role {
            Some(Role::Summary) => true,
            Some(Role::User) if self.is_continue_prompt() => true,
            Some(Role::User) => self.has_text_or_image() && !self.has_tool_result() && !self.has_only_injected_text(),
            _ => false,
        }
    }

    fn has_tool_result(&self) -> bool {
        self.content.iter().any(|part| matches!(part, Part::Other(Event::Filtered(EventKind::ToolResult))))
    }

    fn has_only_injected_text(&self) -> bool {
        !self.is_verbatim && self.texts().next().is_some() && self.texts().all(is_injected)
    }

    /// Whether it is [`CONTINUE_PROMPT`] without the `displayContent` that marks it as client-generated.
    pub fn is_continue_prompt(&self) -> bool {
        self.role == Some(Role::User) && self.display_text.is_none() && self.texts().eq([CONTINUE_PROMPT])
    }

    /// Whether a hook sent it to continue `last_prompt`, which the client then repeats as its `displayContent`.
    pub fn is_hook_continuation(&self, last_prompt: &str) -> bool {
        self.display_text.as_deref() == Some(last_prompt)
            // The content of a command or a mention always differs from the user's input.
            && !(last_prompt.starts_with('/') || last_prompt.contains('@'))
            && !self.texts().any(|text| text.contains(last_prompt.trim()))
    }

    pub fn may_be_skipped(&self) -> bool {
        self.role == Some(Role::User) && self.texts().next().is_some_and(is_skipped_on_resume)
    }

    pub fn has_same_text(&self, other: &Self) -> bool {
        self.role == other.role && self.texts().flat_map(str::bytes).eq(other.texts().flat_map(str::bytes))
    }

    pub fn into_events(mut self) -> Vec<Event> {
        let mut field_events = std::mem::take(&mut self.events);
        let mut events = match self.role {
            None => Vec::new(),
            Some(_) if SYNTHETIC_REPLIES.iter().any(|reply| self.is_synthetic_reply(reply)) => vec![Event::CONTEXT],
            Some(Role::Assistant) => {
                google_parts::decode_reply(Message::new(Role::Assistant, "", self.time), self.content)
            }
            Some(role) => self.into_prompt_events(role),
        };
        // A patch copies the reasoning and the calls into the content.
        if events.iter().any(is_tool_call) {
            field_events.retain(|event| !is_tool_call(event));
        }
        if events.iter().any(is_thinking) {
            field_events.retain(|event| !is_thinking(event));
        }
        events.append(&mut field_events);
        events
    }

    fn into_prompt_events(self, role: Role) -> Vec<Event> {
        let has_tool_result = self.has_tool_result();
        // The `displayContent` of a client-generated prompt is that of the previous prompt.
        let is_generated = self.has_only_injected_text() && self.texts().next() != Some(ZERO_WIDTH_PREFIX);
        let mut message = Message::new(role, "", self.time);
        let mut is_file_content = false;
        let mut events = google_parts::decode_prompt(&mut message, self.content, |text| {
            is_file_content |= text == FILES_START;
            if self.is_verbatim {
                Some(text)
            } else if is_file_content {
                None
            } else if let Some(update) = text.strip_prefix(STEERING_PREFIX) {
                Some(extract_steering_input(update))
            } else if has_tool_result || is_injected(&text) {
                None
            } else {
                Some(text)
            }
        });
        if has_tool_result {
            message.images.clear();
            events.retain(|event| !matches!(event, Event::Dropped(_)));
        } else if let Some(display_text) = self.display_text
            && !is_generated
        {
            message.text =
                display_text.strip_prefix(STEERING_PREFIX).map(extract_steering_input).unwrap_or(display_text);
        }
        Event::prepend_message(message, events)
    }
}

fn count_text_bytes(parts: &[Part]) -> usize {
    parts.iter().filter_map(Part::as_text).map(str::len).sum()
}

fn count_images(parts: &[Part]) -> usize {
    parts.iter().filter(|part| matches!(part, Part::Image(_))).count()
}

fn is_tool_call(event: &Event) -> bool {
    matches!(event, Event::ToolCall(_))
}

fn is_thinking(event: &Event) -> bool {
    matches!(event, Event::Filtered(EventKind::Thinking))
}
