//! Decoding one entry of the visible history.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{activity, markup, tools};
use crate::dialogue::{Image, Message, Role};
use crate::manifest::EventKind;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::time::Time;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredEntry<'a> {
    #[serde(rename = "type", borrow)]
    entry_type: BorrowedStr<'a>,
    id: String,
    created_at: Time,
    generation_status: Option<BorrowedStr<'a>>,
    role: Option<BorrowedStr<'a>>,
    source: Option<BorrowedStr<'a>>,
    content: Option<&'a RawValue>,
    outcome: Value,
    kind: Option<BorrowedStr<'a>>,
    details: Value,
    detail: Option<&'a RawValue>,
    state: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ContentBlock {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    attachment: Option<ImageAttachment>,
    /// The history of a fork has the image in the block itself.
    data: Option<String>,
    #[serde(rename = "mimeType")]
    mime_type: Option<String>,
    #[serde(default)]
    resource: Value,
}

#[derive(Deserialize)]
pub struct ImageAttachment {
    source: Option<ImageSource>,
    /// Earlier releases have this instead of `source`.
    path: Option<String>,
    #[serde(alias = "mimeType")]
    mime_type: Option<String>,
}

#[derive(Deserialize)]
struct ImageSource {
    data: Option<String>,
    path: Option<String>,
}

impl ImageAttachment {
    /// `read_file` gets the recorded path of an image that is not inline.
    pub fn into_image(self, read_file: impl FnOnce(&str) -> Option<Image>) -> Option<Image> {
        match self.source {
            Some(ImageSource { data: Some(data), .. }) => Some(Image { mime: self.mime_type?, data }),
            source => read_file(&source.and_then(|source| source.path).or(self.path)?),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EffectDetail<'a> {
    pub kind: String,
    pub tool_name: String,
    #[serde(borrow)]
    pub input: Option<&'a RawValue>,
}

pub struct DecodedEntry {
    pub id: String,
    pub time: Option<Timestamp>,
    /// It is a completed compaction. Until it gets its summary, it counts as unreadable.
    pub is_compaction: bool,
    pub events: Vec<Event>,
}

pub fn parse_entry(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedEntry> {
    let entry: StoredEntry = json::parse_record(bytes)?;
    let time = entry.created_at.0;
    let is_compaction = &*entry.entry_type == "checkpoint"
        && entry.kind.as_deref() == Some("compaction")
        && entry.generation_status.as_deref() != Some("in_progress")
        && entry.details["error"].is_null();
    let mut events = match &*entry.entry_type {
        "message" => decode_message(&entry)?,
        "reasoning" => vec![Event::THINKING],
        "effect" => {
            let detail: EffectDetail = json::decode_or_default(entry.detail)?;
            let mut events = activity::decode_effect(&detail, entry.state, tool_detail);
            if tools::is_question_tool(&detail.tool_name) {
                events.extend(tools::decode_questions(&json::decode_value(detail.input), time));
                events.extend(tools::decode_answers(activity::get_result(&json::decode_value(entry.state)), time));
            }
            events
        }
        "checkpoint" if is_compaction => vec![Event::Filtered(EventKind::Compaction)],
        entry_type => vec![Event::classify_record_type(entry_type, "callback checkpoint notice")],
    };
    classify_unknown(&mut events, bytes);
    Ok(DecodedEntry { id: entry.id, time, is_compaction, events })
}

fn decode_message(entry: &StoredEntry) -> serde_json::Result<Vec<Event>> {
    let role = match entry.role.as_deref().unwrap_or_default() {
        "user" => Role::User,
        // A retry replaces the partial reply of a failed request.
        "assistant" if entry.outcome["cause"] == "retry" => return Ok(vec![Event::METADATA]),
        "assistant" => Role::Assistant,
        "system" => return Ok(vec![Event::SYSTEM_TEXT]),
        role => return Ok(vec![Event::from_unknown_type(role)]),
    };
    let mut message = Message::new(role, "", entry.created_at.0);
    let mut events = Vec::new();
    for block in json::decode_or_default::<Vec<ContentBlock>>(entry.content)? {
        match block.kind.as_str() {
            "text" => message.append_paragraph(block.text.unwrap_or_default()),
            "image" => {
                let image = match block.attachment {
                    Some(attachment) => attachment.into_image(Image::from_recorded_path),
                    None => block.mime_type.zip(block.data).map(|(mime, data)| Image { mime, data }),
                };
                events.extend(Event::attach_image(&mut message, image));
            }
            "resource" if block.resource["kind"] != "link" => events.push(Event::DROPPED_ATTACHMENT),
            "resource" | "resource_link" => events.push(Event::CONTEXT),
            "audio" => events.push(Event::DROPPED_ATTACHMENT),
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    // The history of a fork is a copy of the model's context, with the text that the client injected.
    if entry.source.as_deref() == Some("harness")
        && let Some(event) = markup::decode_client_text(&message)
    {
        return Ok(vec![event]);
    }
    Ok(Event::prepend_message(message, events))
}
