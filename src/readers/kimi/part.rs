//! The parts of a message, which both generations of Kimi share.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::media::MediaDirectories;
use super::tools::{self, Interaction};
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr, Content};

const LEGACY_SUMMARY_PREFIX: &str = "<system>Previous context has been compacted.";

#[derive(Default, Deserialize)]
pub struct ContentPart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    pub text: Option<String>,
    #[serde(alias = "imageUrl")]
    image_url: Option<MediaUrl<'a>>,
    meta: Option<PartMetadata<'a>>,
}

#[derive(Deserialize)]
struct MediaUrl<'a> {
    #[serde(borrow)]
    url: BorrowedStr<'a>,
}

#[derive(Deserialize)]
struct PartMetadata<'a> {
    #[serde(borrow)]
    source: Option<BorrowedStr<'a>>,
}

/// A call of a tool, whose fields older releases nest in `function`.
#[derive(Deserialize)]
pub struct RawToolCall<'a> {
    id: Option<BorrowedStr<'a>>,
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    arguments: Option<&'a RawValue>,
    function: Option<FunctionCall<'a>>,
}

#[derive(Deserialize)]
struct FunctionCall<'a> {
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    arguments: Option<&'a RawValue>,
}

impl RawToolCall<'_> {
    /// The event that counts the call, and the dialogue that it contains.
    pub fn parse(self, tool_detail: ToolDetail) -> serde_json::Result<(Event, Option<Interaction>)> {
        let (name, arguments) = self.function.map_or((self.name, self.arguments), |call| (call.name, call.arguments));
        let interaction = tools::parse_call(&name, self.id.as_deref().unwrap_or_default(), arguments, None)?;
        Ok((tool_detail.decode_call(&name, arguments.map(RawValue::get)).with_call_id(self.id.as_deref()), interaction))
    }
}

impl ContentPart<'_> {
    /// The feature that inserted the part, or `None` for the user's input.
    pub fn get_source(&self) -> Option<&str> {
        self.meta.as_ref()?.source.as_deref()
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.text.as_deref().is_some_and(|text| text.starts_with(prefix))
    }
}

/// Whether `text` starts like the note that Kimi adds to a prompt when it downscales an image.
pub fn is_image_note(text: &str) -> bool {
    text.starts_with("<system>Image compressed to fit model limits:")
}

/// A string is one text part.
pub fn parse_parts(content: Option<&RawValue>) -> serde_json::Result<Vec<ContentPart<'_>>> {
    let new_text_part =
        |text| ContentPart { kind: BorrowedStr("text".into()), text: Some(text), ..ContentPart::default() };
    Ok(json::decode_or_default::<Content<ContentPart>>(content)?.into_blocks(new_text_part))
}

/// The events of a message that can contain no injected text and no reference to a media file.
pub fn decode_plain_parts(role: Role, time: Option<Timestamp>, parts: Vec<ContentPart>) -> Vec<Event> {
    decode_parts(Message::new(role, "", time), parts, None, |_| false)
}

/// Appends the text and images of `parts` to `message`. Returns `message`, unless it is blank, and the other events.
pub fn decode_parts(
    mut message: Message,
    parts: Vec<ContentPart>,
    media: Option<MediaDirectories>,
    mut is_injected: impl FnMut(&ContentPart) -> bool,
) -> Vec<Event> {
    let mut events = Vec::new();
    for part in parts {
        match &*part.kind {
            "text" if is_injected(&part) => events.push(Event::CONTEXT),
            "text" => message.append_paragraph(part.text.unwrap_or_default()),
            "think" => events.push(Event::THINKING),
            "image_url" => {
                let image = part
                    .image_url
                    .and_then(|MediaUrl { url }| Image::from_data_url(&url).or_else(|| media?.load_image(&url)));
                events.extend(Event::attach_image(&mut message, image));
            }
            "video_url" | "audio_url" => events.push(Event::DROPPED_ATTACHMENT),
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    Event::prepend_message(message, events)
}

/// The events of a user-role message of the older Kimi CLI, which is a prompt, a summary or injected context.
pub fn parse_legacy_user_content(content: Option<&RawValue>) -> serde_json::Result<Vec<Event>> {
    let parts = parse_parts(content)?;
    let role = if parts.first().is_some_and(|part| part.has_prefix(LEGACY_SUMMARY_PREFIX)) {
        Role::Summary
    } else {
        Role::User
    };
    let is_injected = |part: &ContentPart| part.has_prefix("<system>") || part.has_prefix("<system-reminder>");
    Ok(decode_parts(Message::new(role, "", None), parts, None, is_injected))
}
