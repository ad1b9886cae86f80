//! The content blocks of Anthropic's Messages API, which several clients store unchanged.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Event, ToolDetail};
use crate::activity::{Outcome, ToolResult};
use crate::dialogue::{Image, Message};
use crate::support::json::{self, BorrowedStr, Content};

#[derive(Default, Deserialize)]
pub struct Block<'a> {
    #[serde(rename = "type", borrow)]
    pub kind: BorrowedStr<'a>,
    pub text: Option<String>,
    source: Option<&'a RawValue>,
    pub id: Option<BorrowedStr<'a>>,
    pub name: Option<BorrowedStr<'a>>,
    pub input: Option<&'a RawValue>,
    pub tool_use_id: Option<BorrowedStr<'a>>,
    pub is_error: Option<bool>,
    pub content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct ImageSource {
    media_type: Option<String>,
    data: Option<String>,
}

/// The image in a block's `source`, if that contains the bytes.
pub fn decode_image(source: Option<&RawValue>) -> serde_json::Result<Option<Image>> {
    let ImageSource { media_type, data } = json::decode_or_default(source)?;
    Ok(media_type.zip(data).map(|(mime, data)| Image { mime, data }))
}

/// Converts string content to a single text block.
pub fn into_blocks(content: Content<Block>) -> Vec<Block> {
    content.into_blocks(|text| Block { kind: BorrowedStr("text".into()), text: Some(text), ..Block::default() })
}

/// Adds the text and images of `blocks` to `message`, and returns it, unless it is blank, before the other events.
/// `extract_text` returns the dialogue in a text block, or `None` if the block is injected context.
pub fn decode_blocks(
    mut message: Message,
    blocks: Vec<Block>,
    tool_detail: ToolDetail,
    extract_text: impl Fn(String) -> Option<String>,
) -> serde_json::Result<Vec<Event>> {
    let mut events = Vec::new();
    for block in blocks {
        match &*block.kind {
            "text" => match extract_text(block.text.unwrap_or_default()) {
                Some(text) => message.append_paragraph(text),
                None => events.push(Event::CONTEXT),
            },
            "image" => events.extend(Event::attach_image(&mut message, decode_image(block.source)?)),
            "document" => events.push(Event::DROPPED_ATTACHMENT),
            "thinking" | "redacted_thinking" => events.push(Event::THINKING),
            "fallback" => events.push(Event::METADATA),
            kind if kind.ends_with("tool_use") => {
                let call = tool_detail.decode_call(&block.name.unwrap_or_default(), block.input.map(RawValue::get));
                events.push(call.with_call_id(block.id.as_deref()));
            }
            kind if kind.ends_with("tool_result") => {
                events.push(Event::TOOL_RESULT);
                events.extend(tool_detail.decode_result(block.tool_use_id.as_deref(), || {
                    ToolResult::new(
                        Outcome::from_error_flag(block.is_error == Some(true)),
                        tool_detail.decode_output(block.content),
                    )
                }));
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    Ok(Event::prepend_message(message, events))
}
