//! Goose: a session as the rows of its database, or as an export.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use rusqlite::types::ValueRef;
use serde::Serialize;
use serde_json::json;

use super::WriteRequest;
use crate::changes::{Addition, FileContent, NewRows, RowBuffer, RowFilter, row};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::support::json;
use crate::support::sqlite::Schema;

pub const SESSION_COLUMNS: [&str; 6] = ["id", "name", "user_set_name", "working_dir", "created_at", "updated_at"];
pub const MESSAGE_COLUMNS: [&str; 6] =
    ["message_id", "session_id", "role", "content_json", "created_timestamp", "metadata_json"];
/// A compaction is a hidden user message with the summary, followed by a hidden assistant message.
const SUMMARY_REPLY: &str = "I will continue from this summary of the earlier conversation.";

#[derive(Serialize)]
struct StoredMessage<'a> {
    id: String,
    role: &'static str,
    /// In Unix seconds.
    created: i64,
    content: Vec<ContentBlock<'a>>,
    metadata: MessageMetadata,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { data: &'a str, mime_type: &'a str },
}

#[derive(Serialize, Clone, Copy)]
#[serde(rename_all = "camelCase")]
struct MessageMetadata {
    user_visible: bool,
    agent_visible: bool,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
}

#[derive(Serialize)]
struct SessionExport<'a> {
    id: &'a str,
    working_dir: &'a str,
    name: &'a str,
    user_set_name: bool,
    created_at: Timestamp,
    updated_at: Timestamp,
    extension_data: serde_json::Map<String, serde_json::Value>,
    goose_mode: &'a str,
    message_count: usize,
    conversation: Vec<StoredMessage<'a>>,
}

/// What an append needs to know about an existing session.
pub struct SessionEnd {
    /// The text of its `created_at`.
    pub creation_time: Option<String>,
    /// The time of its last message, in Unix seconds. The client sorts messages by their times.
    pub last_time: Option<i64>,
}

/// The provider and the model are left NULL, so that the client uses its configured ones.
pub fn render_rows(
    request: &WriteRequest,
    database: &Path,
    schema: &Schema,
    permission_mode: &str,
) -> Result<Vec<Addition>> {
    let session_row = row! {
        "id" => request.id,
        "name" => request.title(),
        "user_set_name" => true,
        "working_dir" => request.cwd,
        "created_at" => format_time(request.get_start_time()),
        "updated_at" => format_time(request.get_end_time()),
        "goose_mode" => permission_mode,
    };
    let messages = render_messages(request, i64::MIN);
    Ok(vec![
        NewRows::new(database, "sessions", [session_row])
            .retain_existing_columns(schema)
            .with_delete_key("id", request.id),
        render_message_rows(database, request, messages)?.with_delete_key("session_id", request.id),
    ])
}

/// The rows that continue a session. `request` has no summary.
///
/// The delete filter selects them by their message IDs. A fork copies those, and a restore can add a suffix to the
/// session's ID, so it selects the session by the start of its ID and by its creation time.
pub fn render_continuation(request: &WriteRequest, database: &Path, end: &SessionEnd) -> Result<NewRows> {
    let messages = render_messages(request, end.last_time.unwrap_or(i64::MIN));
    let message_ids = Vec::from_iter(messages.iter().map(|message| &message.id));
    let condition = "message_id IN (SELECT value FROM json_each(?1, '$[2]')) AND session_id IN (SELECT id FROM sessions \
                     WHERE instr(id || '-', (?1 ->> 0) || '-') = 1 AND CAST(created_at AS TEXT) IS ?1 ->> 1)";
    let value = json!([request.id, end.creation_time, message_ids]).to_string();
    let delete_filter = Some(RowFilter::new(database, "messages", condition, &value));
    Ok(NewRows { delete_filter, ..render_message_rows(database, request, messages)? })
}

/// The input of `goose session import`.
pub fn render_export(request: &WriteRequest, permission_mode: &str) -> Result<FileContent> {
    let conversation = render_messages(request, i64::MIN);
    let export = SessionExport {
        id: request.id,
        working_dir: request.cwd,
        name: request.title(),
        user_set_name: true,
        created_at: request.get_start_time(),
        updated_at: request.get_end_time(),
        extension_data: serde_json::Map::new(),
        goose_mode: permission_mode,
        message_count: conversation.len(),
        conversation,
    };
    let mut output = request.spool.create_writer();
    output.push_document(&export)?;
    output.finish()
}

fn format_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn render_message_rows(database: &Path, request: &WriteRequest, messages: Vec<StoredMessage>) -> Result<NewRows> {
    let mut rows = RowBuffer::new(request.spool);
    let mut content_json = Vec::new();
    for StoredMessage { id, role, created, content, metadata } in messages {
        content_json.clear();
        json::render_record(&mut content_json, &content)?;
        rows.push(&[
            id.as_str().into(),
            request.id.into(),
            role.into(),
            ValueRef::Text(&content_json),
            ValueRef::Integer(created),
            ValueRef::Text(&json::to_bytes(&metadata)?),
        ])?;
    }
    Ok(NewRows::from_encoded(database, "messages", &MESSAGE_COLUMNS, rows.finish()?))
}

/// No message gets a time before `min_time`, which is in Unix seconds.
fn render_messages<'a>(request: &WriteRequest<'a>, min_time: i64) -> Vec<StoredMessage<'a>> {
    let context_start = request.dialogue.messages.iter().rposition(Message::is_boundary).unwrap_or(0);
    let generate_id = || format!("msg_{}", request.generate_uuid());
    let mut messages = Vec::with_capacity(request.dialogue.messages.len() + 1);
    for (index, (time, message)) in request.monotonic_messages(SignedDuration::ZERO).into_iter().enumerate() {
        let created = time.as_second().max(min_time);
        let is_dialogue = message.role != Role::Summary;
        let metadata = MessageMetadata {
            user_visible: is_dialogue,
            agent_visible: index >= context_start,
            asb_verbatim: is_dialogue,
        };
        let role = if message.role == Role::Assistant { "assistant" } else { "user" };
        let text = message.non_empty_text().map(|text| ContentBlock::Text { text });
        let images =
            message.images.iter().map(|image| ContentBlock::Image { data: &image.data, mime_type: &image.mime });
        let content = text.into_iter().chain(images).collect();
        messages.push(StoredMessage { id: generate_id(), role, created, content, metadata });
        if !is_dialogue {
            let content = vec![ContentBlock::Text { text: SUMMARY_REPLY }];
            messages.push(StoredMessage { id: generate_id(), role: "assistant", created, content, metadata });
        }
    }
    messages
}
