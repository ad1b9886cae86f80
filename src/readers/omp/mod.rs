//! oh-my-pi: Pi's log with further entries, and with images in a blob store.

mod activity;
mod form;
mod record;
mod tools;

use std::path::Path;

pub use self::record::OmpDialect;
use super::dialects::pi::{self, DecodedEntry, EntryEffect};
use super::{DialogueBuilder, Event};
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Role};
use crate::error::Result;
use crate::manifest::Counter;
use crate::support::files;

/// The `data` of an image in the blob store is this and the SHA-256 of its bytes, which is the name of its file.
pub const BLOB_PREFIX: &str = "blob:sha256:";

/// The client records `/goal TEXT` as a change of its mode, and then a prompt with only the text.
#[derive(Default)]
struct GoalTracker {
    objective: Option<String>,
    /// No message has followed the change of the objective.
    is_new: bool,
}

impl GoalTracker {
    fn update_entry(&mut self, entry: &mut DecodedEntry, has_activity: bool) {
        if let EntryEffect::Goal(objective) = &mut entry.effect
            && *objective != self.objective
        {
            if objective.is_none() && has_activity {
                entry.events.push(ActivityItem::GoalEnded.into());
            }
            *self = Self { objective: objective.take(), is_new: true };
        } else if let Some(Event::Message(message)) = entry.events.first_mut()
            && std::mem::take(&mut self.is_new)
            && message.role == Role::User
            && self.objective.as_deref() == Some(message.text.trim())
        {
            message.text.insert_str(0, "/goal ");
        }
    }
}

pub fn read_session(
    dialect: &OmpDialect,
    path: &Path,
    blob_directory: Option<&Path>,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let has_activity = builder.tool_detail.has_activity();
    let mut goal_tracker = GoalTracker::default();
    pi::read_session(dialect, path, builder, |entry| goal_tracker.update_entry(entry, has_activity))?;
    for message in builder.timeline.messages_mut() {
        let image_count = message.images.len();
        message.images = std::mem::take(&mut message.images)
            .into_iter()
            .filter_map(|image| load_blob(image, blob_directory))
            .collect();
        builder.stats.add(Counter::DroppedImage, image_count - message.images.len());
    }
    Ok(())
}

/// `image`, or the blob that it refers to; `None` if that is missing.
fn load_blob(image: Image, blob_directory: Option<&Path>) -> Option<Image> {
    match image.data.strip_prefix(BLOB_PREFIX) {
        Some(hash) if files::is_single_component(hash) => Image::from_file(&blob_directory?.join(hash)),
        Some(_) => None,
        None => Some(image),
    }
}
