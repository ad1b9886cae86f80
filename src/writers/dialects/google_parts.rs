//! The message parts of Google's API, which Gemini CLI and Qwen Code store unchanged.

use serde::Serialize;

use crate::dialogue::Message;

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Part<'a> {
    Text(&'a str),
    InlineData { mime_type: &'a str, data: &'a str },
}

pub fn render_parts(message: &Message) -> Vec<Part<'_>> {
    let images = message.images.iter().map(|image| Part::InlineData { mime_type: &image.mime, data: &image.data });
    message.non_empty_text().map(Part::Text).into_iter().chain(images).collect()
}
