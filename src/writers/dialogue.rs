//! Renders the `asb-dialogue` format.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;

use crate::dialogue::{Dialogue, Image, Message, Role};
use crate::error::Result;
use crate::readers::dialogue::{DialogueDocument, FORMAT_NAME, SCHEMA_VERSION};

#[derive(Serialize)]
struct StoredMessage<'a> {
    role: Role,
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    images: &'a [Image],
    #[serde(skip_serializing_if = "Option::is_none")]
    boundary: Option<bool>,
}

#[derive(Serialize)]
struct ExtendedDocument<'a, E> {
    #[serde(flatten)]
    document: DialogueDocument<'a, Vec<StoredMessage<'a>>>,
    #[serde(flatten)]
    extension: E,
}

/// Writes the JSON document for `dialogue`, with the session ID `id`, the working directory `cwd`, and the fields of
/// `extension` as further keys.
pub fn write_document(
    output: &mut impl Write,
    dialogue: &Dialogue,
    id: Option<&str>,
    cwd: Option<&str>,
    extension: impl Serialize,
) -> Result<()> {
    let messages = dialogue.messages.iter().map(|Message { role, text, time, images, boundary, .. }| StoredMessage {
        role: *role,
        text,
        time: *time,
        images,
        boundary: (*role == Role::Summary).then_some(*boundary),
    });
    let document = DialogueDocument {
        format: FORMAT_NAME.into(),
        schema_version: SCHEMA_VERSION,
        agent: dialogue.agent.as_deref().map(Into::into),
        id: id.map(Into::into),
        title: dialogue.title.as_deref().map(Into::into),
        cwd: cwd.map(Into::into),
        dialogue: messages.collect::<Vec<_>>(),
    };
    serde_json::to_writer_pretty(&mut *output, &ExtendedDocument { document, extension }).map_err(io::Error::from)?;
    Ok(output.write_all(b"\n")?)
}
