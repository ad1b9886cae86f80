//! DeepSeek Harness: a log of events. Some form the *surface*, DSH's term for the sequence that the model receives.

mod activity;
mod inbox;
pub mod log_end;
mod record;
mod tools;
pub mod usage;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::record::{DecodedRecord, RecordEffect};
use self::tools::{Interaction, InteractionState};
use super::{DialogueBuilder, Event, Timeline, ToolDetail};
use crate::dialogue::Image;
use crate::error::Result;

pub use self::inbox::has_queued_input;

/// The newest supported version of the log format.
pub const FORMAT_VERSION: u32 = 4;
pub const SUMMARY_OPEN: &str = "<compacted-summary>";
pub const SUMMARY_CLOSE: &str = "</compacted-summary>";
/// An event type that asb defines for the images of the preceding message, as a portable file has no attachment store.
pub const INLINE_IMAGES_TYPE: &str = "asb/images";

/// The path of an image in the attachment store of `home`. `None` if `sha256` is not 64 hexadecimal digits.
pub fn get_image_path(home: &Path, sha256: &str) -> Option<PathBuf> {
    if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let mut path = home.to_owned();
    path.extend(["attachments", "v1", "objects", &sha256[..2], sha256]);
    Some(path)
}

#[derive(Default)]
struct SurfaceEntry {
    seq: u64,
    timeline: Timeline,
    next_index: Option<usize>,
}

/// A linked list in surface order, whose nodes are stored in file order. The first node is a sentinel.
struct Surface {
    entries: Vec<SurfaceEntry>,
    last_index: usize,
}

impl Surface {
    fn new() -> Self {
        Self { entries: vec![SurfaceEntry::default()], last_index: 0 }
    }

    /// Links `timeline` after the entry `previous_seq`, or at the end if that is `None`.
    fn insert_entry(&mut self, seq: Option<u64>, previous_seq: Option<u64>, timeline: Timeline) {
        let previous_index = match previous_seq {
            Some(previous_seq) => self.entries.partition_point(|entry| entry.seq <= previous_seq).saturating_sub(1),
            None => self.last_index,
        };
        let index = self.entries.len();
        let next_index = self.entries[previous_index].next_index.replace(index);
        self.entries.push(SurfaceEntry { seq: seq.unwrap_or(self.entries[index - 1].seq), timeline, next_index });
        if next_index.is_none() {
            self.last_index = index;
        }
    }

    fn get_last_timeline(&mut self) -> &mut Timeline {
        &mut self.entries[self.last_index].timeline
    }

    fn into_timeline(mut self) -> Timeline {
        let mut timeline = Timeline::default();
        let mut next_index = Some(0);
        while let Some(index) = next_index {
            let entry = std::mem::take(&mut self.entries[index]);
            timeline.append(entry.timeline);
            next_index = entry.next_index;
        }
        timeline
    }
}

struct LogState {
    surface: Surface,
    interactions: InteractionState,
}

impl LogState {
    fn apply_record(&mut self, mut record: DecodedRecord, builder: &mut DialogueBuilder) {
        if let Some(Event::Message(message)) = record.events.first_mut() {
            self.interactions.restore_command(message);
        }
        for interaction in record.interactions {
            record.events.extend(self.interactions.apply_interaction(interaction, record.time));
        }
        let timeline = builder.extract_timeline(record.events);
        match record.effect {
            RecordEffect::Surface { replaced_seq } => {
                return self.surface.insert_entry(record.seq, replaced_seq, timeline);
            }
            RecordEffect::None => {}
            RecordEffect::Count(event) => builder.push_events([event]),
            RecordEffect::StepEnd => {
                self.interactions.end_step();
                builder.push_events([Event::METADATA]);
            }
            RecordEffect::Title(title) => builder.title = Some(title),
            RecordEffect::Images(images) => self.attach_images(images, builder),
        }
        // An entry without messages would separate a prompt from the event with its images.
        if timeline.has_messages() {
            self.surface.insert_entry(record.seq, None, timeline);
        } else {
            self.surface.get_last_timeline().append(timeline);
        }
    }

    fn attach_images(&mut self, images: Vec<Image>, builder: &mut DialogueBuilder) {
        match self.surface.get_last_timeline().messages_mut().next() {
            Some(message) => message.images.extend(images),
            None => builder.push_events(std::iter::repeat_n(Event::DROPPED_IMAGE, images.len())),
        }
    }
}

/// Reads the log at `path`. Images are loaded from the attachment store in `home`.
pub fn read_session(path: &Path, home: Option<&Path>, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut state = LogState { surface: Surface::new(), interactions: InteractionState::default() };
    builder.read_jsonl(
        path,
        |line| record::parse_line(line, home, tool_detail),
        |builder, record, _| state.apply_record(record, builder),
    )?;
    builder.timeline = state.surface.into_timeline();
    Ok(())
}

/// Parses `line` without the state of earlier events, which is sufficient for a listing.
fn parse_isolated_line(line: &[u8]) -> serde_json::Result<DecodedRecord> {
    let mut record = record::parse_line(line, None, ToolDetail::None)?;
    let mut state = InteractionState::default();
    for interaction in std::mem::take(&mut record.interactions) {
        if !matches!(interaction, Interaction::Objective(_)) {
            record.events.extend(state.apply_interaction(interaction, record.time));
        }
    }
    Ok(record)
}

/// A text from which a listing can derive the session's title.
pub enum TitleSource {
    Title(String),
    Prompt(String),
}

pub fn parse_title_source(line: &[u8]) -> serde_json::Result<Option<TitleSource>> {
    let record = parse_isolated_line(line)?;
    Ok(match record.effect {
        RecordEffect::Title(title) => Some(TitleSource::Title(title)),
        _ => record.events.into_iter().find_map(Event::into_prompt).map(TitleSource::Prompt),
    })
}

/// The time of `line`, if it has a message.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    Ok(parse_isolated_line(line)?.events.into_iter().find_map(|event| event.into_message()?.time))
}
