//! The content blocks of Anthropic's API, which Claude Code and Factory Droid store unchanged.

use serde::Serialize;

use crate::dialogue::Message;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { source: ImageSource<'a> },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
pub struct ImageSource<'a> {
    media_type: &'a str,
    data: &'a str,
}

pub fn render_blocks(message: &Message) -> Vec<ContentBlock<'_>> {
    let sources = message.images.iter().map(|image| ImageSource { media_type: &image.mime, data: &image.data });
    let text_block = message.non_empty_text().map(|text| ContentBlock::Text { text });
    text_block.into_iter().chain(sources.map(|source| ContentBlock::Image { source })).collect()
}
