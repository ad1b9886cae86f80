//! A line with a message: an item for the model, or an event for the UI.

use jiff::Timestamp;
use serde::Deserialize;

use super::markup;
use super::record::RolloutItem;
use crate::dialogue::{Image, Message, Role};
use crate::readers::Event;
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::time;

#[derive(Deserialize)]
struct MessageLine<'a> {
    #[serde(borrow)]
    timestamp: Option<BorrowedStr<'a>>,
    ordinal: Option<u64>,
    payload: Option<MessagePayload<'a>>,
}

#[derive(Deserialize)]
struct MessagePayload<'a> {
    #[serde(rename = "type", default, borrow)]
    kind: BorrowedStr<'a>,
    role: Option<BorrowedStr<'a>>,
    #[serde(default)]
    content: Content<ContentPart<'a>>,
    item: Option<MessageItem<'a>>,
    /// The content of a legacy event.
    message: Option<String>,
    images: Option<Vec<BorrowedStr<'a>>>,
    local_images: Option<Vec<BorrowedStr<'a>>>,
    #[serde(rename = "internal_chat_message_metadata_passthrough")]
    labels: Option<ContentLabels>,
    #[serde(rename = "asbVerbatim", default)]
    is_verbatim: bool,
}

#[derive(Deserialize)]
struct MessageItem<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    #[serde(default)]
    content: Content<ContentPart<'a>>,
    /// The text of a plan.
    text: Option<String>,
}

#[derive(Deserialize)]
struct ContentPart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    image_url: Option<BorrowedStr<'a>>,
}

#[derive(Deserialize)]
struct ContentLabels {
    content_item_kinds: Option<Vec<String>>,
}

pub struct MessageContent {
    pub message: Message,
    /// An image is `None` when the record has no bytes for it.
    pub images: Vec<Option<Image>>,
    pub events: Vec<Event>,
    /// asb wrote the record, so its text has no client markup.
    pub is_verbatim: bool,
}

/// Returns the line's ordinal and its item.
pub fn parse_line(line: &[u8]) -> serde_json::Result<(Option<u64>, RolloutItem)> {
    let MessageLine { timestamp, ordinal, payload } = json::parse_record(line)?;
    // In the oldest rollouts, the line is the item itself.
    let mut payload = payload.map_or_else(|| json::parse_record(line), Ok)?;
    let time = timestamp.as_deref().and_then(time::parse_timestamp);
    let item = match (payload.item.take(), &*payload.kind) {
        (_, "user_message") => decode_legacy_event(payload, Role::User, time),
        (_, "agent_message") => decode_legacy_event(payload, Role::Assistant, time),
        (Some(item), _) => decode_completed_item(item, time, payload.is_verbatim),
        (None, _) => decode_model_message(payload, time),
    };
    Ok((ordinal, item))
}

fn into_parts(content: Content<ContentPart>) -> Vec<ContentPart> {
    content.into_blocks(|text| ContentPart { kind: BorrowedStr("text".into()), text: Some(text), image_url: None })
}

fn decode_model_message(payload: MessagePayload, time: Option<Timestamp>) -> RolloutItem {
    let role = if payload.role.as_deref() == Some("user") { Role::User } else { Role::Assistant };
    let mut message = Message::new(role, "", time);
    let labels = payload.labels.and_then(|labels| labels.content_item_kinds).unwrap_or_default();
    let mut images = Vec::new();
    let mut goal = None;
    for (index, part) in into_parts(payload.content).into_iter().enumerate() {
        let text = part.text.unwrap_or_default();
        let is_injected = match labels.get(index) {
            Some(label) => !label.starts_with("user.") || label == "user.goal",
            None => !payload.is_verbatim && markup::is_injected(&text),
        };
        let wraps_image =
            text == "</image>" || text == "<image>" || (text.starts_with("<image name=") && text.ends_with('>'));
        if role == Role::User && (is_injected || wraps_image) {
            goal = goal.or_else(|| markup::parse_goal_context(&text));
            continue;
        }
        match &*part.kind {
            "input_image" => images.push(part.image_url.and_then(|url| Image::from_data_url(&url))),
            _ => message.append_paragraph(text),
        }
    }
    let content = MessageContent { message, images, events: Vec::new(), is_verbatim: false };
    RolloutItem::ModelMessage { content: content.into(), goal }
}

fn decode_legacy_event(payload: MessagePayload, role: Role, time: Option<Timestamp>) -> RolloutItem {
    let urls = payload.images.into_iter().chain(payload.local_images).flatten();
    let images = urls.map(|url| Image::from_data_url(&url)).collect();
    let message = Message::new(role, payload.message.unwrap_or_default(), time);
    let content = MessageContent { message, images, events: Vec::new(), is_verbatim: payload.is_verbatim };
    RolloutItem::EventMessage(content.into())
}

fn decode_completed_item(item: MessageItem, time: Option<Timestamp>, is_verbatim: bool) -> RolloutItem {
    let mut message = match &*item.kind {
        "UserMessage" => Message::new(Role::User, "", time),
        "Plan" => Message::new(Role::Assistant, item.text.unwrap_or_default(), time),
        _ => Message::new(Role::Assistant, "", time),
    };
    let mut images = Vec::new();
    let mut events = Vec::new();
    for part in into_parts(item.content) {
        match &*part.kind {
            "text" | "Text" => message.append_paragraph(part.text.unwrap_or_default()),
            "image" | "local_image" => images.push(part.image_url.and_then(|url| Image::from_data_url(&url))),
            "skill" | "mention" => events.push(Event::CONTEXT),
            "audio" | "local_audio" => events.push(Event::DROPPED_ATTACHMENT),
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    RolloutItem::EventMessage(MessageContent { message, images, events, is_verbatim }.into())
}
