//! GitHub Copilot CLI: the event log and `workspace.yaml`.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::WriteRequest;
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::Role;
use crate::error::Result;
use crate::support::{json, time};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventEnvelope<'a> {
    #[serde(flatten)]
    event: EventBody<'a>,
    id: Uuid,
    timestamp: String,
    parent_id: Option<String>,
}

/// Every field is required: Copilot rejects the session if one is missing.
#[derive(Serialize)]
#[serde(tag = "type", content = "data", rename_all_fields = "camelCase")]
enum EventBody<'a> {
    #[serde(rename = "session.start")]
    Start(serde_json::Value),
    #[serde(rename = "session.title_changed")]
    Title { title: &'a str },
    #[serde(rename = "user.message")]
    Prompt {
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<BlobAttachment<'a>>,
    },
    #[serde(rename = "assistant.message")]
    Reply { message_id: Uuid, content: &'a str },
    #[serde(rename = "session.context_cleared")]
    ContextCleared { messages_cleared: usize },
    #[serde(rename = "session.compaction_complete")]
    Summary { success: bool, summary_content: &'a str },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "blob", rename_all = "camelCase")]
struct BlobAttachment<'a> {
    mime_type: &'a str,
    data: &'a str,
}

struct LogRenderer<'a> {
    request: &'a WriteRequest<'a>,
    buffer: ContentWriter<'a>,
    last_id: Option<String>,
}

impl LogRenderer<'_> {
    fn push_event(&mut self, time: Timestamp, event: EventBody) -> Result<()> {
        let id = self.request.generate_uuid();
        let parent_id = self.last_id.replace(id.to_string());
        self.buffer.push(&EventEnvelope { event, id, timestamp: time::format_iso(time), parent_id })
    }

    fn render_messages(mut self) -> Result<FileContent> {
        let request = self.request;
        let mut context_message_count = 0;
        for (time, message) in request.timestamped_messages() {
            let content = message.text.as_str();
            match message.role {
                Role::User => {
                    let blobs =
                        message.images.iter().map(|image| BlobAttachment { mime_type: &image.mime, data: &image.data });
                    self.push_event(time, EventBody::Prompt { content, attachments: blobs.collect() })?;
                }
                Role::Assistant => {
                    self.push_event(time, EventBody::Reply { message_id: request.generate_uuid(), content })?
                }
                Role::Summary => {
                    // After a summary alone, Copilot would still quote every earlier prompt to the model.
                    self.push_event(
                        time,
                        EventBody::ContextCleared { messages_cleared: std::mem::take(&mut context_message_count) },
                    )?;
                    self.push_event(time, EventBody::Summary { success: true, summary_content: content })?;
                }
            }
            context_message_count += 1;
        }
        self.buffer.finish()
    }
}

pub fn render_log(request: &WriteRequest, version: &str) -> Result<FileContent> {
    let mut log = LogRenderer { request, buffer: request.spool.create_writer(), last_id: None };
    let start_time = request.get_start_time();
    let start_data = json!({
        "sessionId": request.id, "version": 1, "producer": "asb", "copilotVersion": version,
        "startTime": time::format_iso(start_time), "context": {"cwd": request.cwd},
    });
    log.push_event(start_time, EventBody::Start(start_data))?;
    if request.output_path.is_some() {
        log.push_event(start_time, EventBody::Title { title: request.title() })?;
    }
    log.render_messages()
}

/// The events that follow the event `last_id`.
pub fn render_continuation(request: &WriteRequest, last_id: Option<String>) -> Result<FileContent> {
    LogRenderer { request, buffer: request.spool.create_writer(), last_id }.render_messages()
}

/// Strings are written as JSON, which is valid YAML.
pub fn render_workspace(request: &WriteRequest) -> Result<Vec<u8>> {
    let mut buffer = format!("id: {}\ncwd: ", request.id).into_bytes();
    json::write_line(&mut buffer, &request.cwd)?;
    buffer.extend(b"name: ");
    json::write_line(&mut buffer, &request.title())?;
    let created = time::format_iso(request.get_start_time());
    let updated = time::format_iso(request.get_end_time());
    buffer
        .extend(format!("user_named: true\nsummary_count: 0\ncreated_at: {created}\nupdated_at: {updated}\n").bytes());
    Ok(buffer)
}
