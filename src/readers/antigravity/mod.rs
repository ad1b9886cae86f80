//! Antigravity: a trajectory of steps, as protobuf in a database or as JSON in an export.

mod activity;
pub mod annotation;
pub mod database;
pub mod export;
pub mod metadata;
mod tools;
pub mod usage;

use super::{DialogueBuilder, Event};
use crate::dialogue::{Image, Message};
use crate::support::{base64, project_paths, text};

/// The two programs that share the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Cli,
    Desktop,
}

impl Client {
    /// The `source` value with which a trajectory identifies the program that created it.
    pub fn get_source_code(self) -> u8 {
        match self {
            Self::Cli => 17,
            Self::Desktop => 1,
        }
    }
}

/// One step, from either encoding.
#[derive(Default)]
struct DecodedStep {
    events: Vec<Event>,
    /// Whether it was cleared or never finished, so that the model does not receive it.
    is_withheld: bool,
    title: Option<String>,
}

impl DecodedStep {
    fn append_to(self, builder: &mut DialogueBuilder) {
        if self.is_withheld {
            let timeline = builder.extract_timeline(self.events);
            builder.count_abandoned(&timeline);
        } else {
            builder.push_events(self.events);
            builder.title = self.title.or(builder.title.take());
        }
    }
}

fn derive_checkpoint_title(title: &str, intent: &str) -> Option<String> {
    [title, intent].into_iter().find_map(|text| text.trim().lines().next()).map(|line| line.trim_end().to_owned())
}

/// A checkpoint is a summary, unless it only sets the title.
fn decode_checkpoint(summary: Message, is_intent_only: bool) -> Event {
    if is_intent_only || summary.is_blank() { Event::METADATA } else { Event::Message(summary) }
}

/// Attaches an image to `message`, from `bytes` or else from the file at `uri`. Returns the event for a dropped one.
fn attach_media(message: &mut Message, mime: String, bytes: &[u8], uri: &str) -> Option<Event> {
    if !mime.starts_with("image/") {
        return Some(Event::DROPPED_ATTACHMENT);
    }
    let image = if bytes.is_empty() {
        Image::from_recorded_path(project_paths::from_file_uri(uri).as_deref().unwrap_or(uri))
    } else {
        Some(Image { mime, data: base64::encode(bytes) })
    };
    Event::attach_image(message, image)
}

/// [`attach_media`] for the older format, in which `data` is already base64.
fn attach_base64_image(message: &mut Message, mime: String, data: String) -> Option<Event> {
    Event::attach_image(message, text::non_blank(Some(data)).map(|data| Image { mime, data }))
}

/// The path of the first of `uris` that is a `file:` URI.
pub fn find_local_path(uris: impl IntoIterator<Item = String>) -> Option<String> {
    uris.into_iter().find_map(|uri| project_paths::from_file_uri(&uri))
}
