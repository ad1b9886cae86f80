//! Qwen Code: one chain of records, with the title at its end.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::WriteRequest;
use super::dialects::google_parts::{self, Part};
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::Role;
use crate::error::Result;
use crate::readers::dialects::google_parts::ACKNOWLEDGEMENT;
use crate::readers::qwen::needs_verbatim_flag;
use crate::support::{json, time};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SessionRecord<'a> {
    uuid: Uuid,
    parent_uuid: Option<String>,
    session_id: &'a str,
    timestamp: String,
    cwd: &'a str,
    version: &'a str,
    #[serde(flatten)]
    body: RecordBody<'a>,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum RecordBody<'a> {
    User { message: MessageContent<'a> },
    // No `model` is written, because editor sessions would switch to it.
    Assistant { message: MessageContent<'a> },
    System { subtype: &'static str, system_payload: SystemPayload<'a> },
}

#[derive(Serialize)]
struct MessageContent<'a> {
    role: &'static str,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum SystemPayload<'a> {
    Compression { info: &'a serde_json::Value, compressed_history: Vec<MessageContent<'a>> },
    Title { custom_title: &'a str, title_source: &'static str },
}

/// A log in which each record is the child of the previous one.
struct RecordChain<'a> {
    request: &'a WriteRequest<'a>,
    version: &'a str,
    last_uuid: Option<String>,
    buffer: ContentWriter<'a>,
}

impl RecordChain<'_> {
    fn push(&mut self, time: Timestamp, body: RecordBody, is_verbatim: bool) -> Result<()> {
        let uuid = self.request.generate_uuid();
        self.buffer.push(&SessionRecord {
            uuid,
            parent_uuid: self.last_uuid.replace(uuid.to_string()),
            session_id: self.request.id,
            timestamp: time::format_iso(time),
            cwd: self.request.cwd,
            version: self.version,
            body,
            asb_verbatim: is_verbatim,
        })
    }
}

/// The records below `parent_uuid`, and then `title`, which the client searches for near the end of the file.
pub fn render_records(
    request: &WriteRequest,
    version: &str,
    parent_uuid: Option<&str>,
    title: Option<&str>,
) -> Result<FileContent> {
    let mut chain =
        RecordChain { request, version, last_uuid: parent_uuid.map(Into::into), buffer: request.spool.create_writer() };
    let info = serde_json::json!({"originalTokenCount": 0, "newTokenCount": 0, "compressionStatus": 1});
    let mut messages = request.timestamped_messages().peekable();
    while let Some((time, message)) = messages.next() {
        let role = if message.role == Role::Assistant { "model" } else { "user" };
        let content = MessageContent { role, parts: google_parts::render_parts(message) };
        match message.role {
            Role::User => {
                chain.push(time, RecordBody::User { message: content }, needs_verbatim_flag(&message.text))?
            }
            Role::Assistant => chain.push(time, RecordBody::Assistant { message: content }, false)?,
            Role::Summary => {
                // The client merges adjacent messages of one role, so the roles must alternate here.
                let mut compressed_history = vec![content];
                if messages.peek().is_none_or(|(_, next)| next.role != Role::Assistant) {
                    compressed_history.push(MessageContent { role: "model", parts: vec![Part::Text(ACKNOWLEDGEMENT)] });
                }
                let system_payload = SystemPayload::Compression { info: &info, compressed_history };
                chain.push(time, RecordBody::System { subtype: "chat_compression", system_payload }, true)?;
            }
        }
    }
    if let Some(custom_title) = title {
        let system_payload = SystemPayload::Title { custom_title, title_source: "manual" };
        chain.push(request.get_end_time(), RecordBody::System { subtype: "custom_title", system_payload }, false)?;
    }
    chain.buffer.finish()
}
