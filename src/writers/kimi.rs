//! Kimi Code: the main agent's log, and the state file and the index entry by which the session is listed.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::WriteRequest;
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::kimi::is_image_note;
use crate::readers::kimi::log_end::LogEnd;
use crate::support::{json, text};

pub const PROTOCOL_VERSION: &str = "1.5";
const MAX_LAST_PROMPT_LENGTH: usize = 200;
const USER_ORIGIN: MessageOrigin = MessageOrigin { kind: "user" };

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RecordEnvelope<'a> {
    #[serde(flatten)]
    record: WireRecord<'a>,
    agent_id: &'static str,
    time: i64,
}

/// No record names a model: with one but without its profile, Kimi would run with no system prompt.
#[derive(Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
enum WireRecord<'a> {
    #[serde(rename = "turn.prompt")]
    Prompt {
        input: &'a [ContentPart<'a>],
        origin: MessageOrigin,
        prompt_id: Uuid,
        turn_id: usize,
        trigger: &'static str,
    },
    #[serde(rename = "context.append_message")]
    Message {
        message: ContextMessage<'a>,
        #[serde(skip_serializing_if = "json::is_false")]
        asb_verbatim: bool,
    },
    #[serde(rename = "turn.ended")]
    Ended { turn_id: usize, reason: &'static str },
    #[serde(rename = "context.apply_compaction")]
    Summary { summary: &'a str, compacted_count: usize },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ContextMessage<'a> {
    role: Role,
    content: &'a [ContentPart<'a>],
    tool_calls: [(); 0],
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<MessageOrigin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Uuid>,
}

#[derive(Serialize)]
struct MessageOrigin {
    kind: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum ContentPart<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: MediaUrl },
}

#[derive(Serialize)]
struct MediaUrl {
    url: String,
}

fn render_parts(message: &Message) -> Vec<ContentPart<'_>> {
    let images =
        message.images.iter().map(|image| ContentPart::ImageUrl { image_url: MediaUrl { url: image.to_data_url() } });
    message.non_empty_text().map(|text| ContentPart::Text { text }).into_iter().chain(images).collect()
}

fn push_record(buffer: &mut ContentWriter, time: Timestamp, record: WireRecord) -> Result<()> {
    buffer.push(&RecordEnvelope { record, agent_id: "main", time: time.as_millisecond() })
}

pub fn render_log(request: &WriteRequest) -> Result<FileContent> {
    let mut buffer = request.spool.create_writer();
    let mut header = json!({"type": "metadata", "protocol_version": PROTOCOL_VERSION, "created_at": request.get_start_time().as_millisecond()});
    if request.output_path.is_some() {
        header["asbState"] = json!({"id": request.id, "cwd": request.cwd, "title": request.title()});
    }
    buffer.push(&header)?;
    render_messages(request, buffer, &LogEnd::default())
}

/// The records that follow `end`.
pub fn render_continuation(request: &WriteRequest, end: &LogEnd) -> Result<FileContent> {
    render_messages(request, request.spool.create_writer(), end)
}

fn render_messages(request: &WriteRequest, mut buffer: ContentWriter, end: &LogEnd) -> Result<FileContent> {
    let mut next_turn_id = end.next_turn_id;
    let mut open_turn_id = None;
    // A `compacted_count` above the size of the context covers all of it.
    let mut context_message_count = end.record_count;
    let mut messages = request.timestamped_messages().peekable();
    while let Some((time, message)) = messages.next() {
        let content = &render_parts(message)[..];
        let mut body = ContextMessage { role: message.role, content, tool_calls: [], origin: None, id: None };
        let record = match message.role {
            Role::User => {
                let prompt_id = request.generate_uuid();
                let prompt = WireRecord::Prompt {
                    input: content,
                    origin: USER_ORIGIN,
                    prompt_id,
                    turn_id: next_turn_id,
                    trigger: "normal",
                };
                push_record(&mut buffer, time, prompt)?;
                open_turn_id = Some(next_turn_id);
                next_turn_id = next_turn_id.saturating_add(1);
                body.origin = Some(USER_ORIGIN);
                body.id = Some(prompt_id);
                WireRecord::Message { message: body, asb_verbatim: is_image_note(&message.text) }
            }
            Role::Assistant => WireRecord::Message { message: body, asb_verbatim: false },
            Role::Summary => WireRecord::Summary {
                summary: &message.text,
                compacted_count: std::mem::take(&mut context_message_count),
            },
        };
        push_record(&mut buffer, time, record)?;
        context_message_count += 1;
        let is_turn_complete = messages.peek().is_none_or(|(_, next)| next.role != Role::Assistant);
        if is_turn_complete && let Some(turn_id) = open_turn_id.take() {
            push_record(&mut buffer, time, WireRecord::Ended { turn_id, reason: "completed" })?;
        }
    }
    buffer.finish()
}

/// The line of `session_index.jsonl`.
pub fn render_index_entry(request: &WriteRequest, session_directory: &Path) -> serde_json::Value {
    json!({"sessionId": request.id, "sessionDir": session_directory.to_string_lossy(), "workDir": request.cwd})
}

/// `agent_directory` contains the main agent's log.
pub fn render_state(request: &WriteRequest, agent_directory: &Path) -> Result<Vec<u8>> {
    let last_prompt = text::to_single_line(request.prompts().last().unwrap_or(request.title()), MAX_LAST_PROMPT_LENGTH);
    Ok(json::to_bytes(&json!({
        "id": request.id, "version": 2, "cwd": request.cwd,
        "title": request.title(), "titleKind": "custom", "isCustomTitle": true, "lastPrompt": last_prompt,
        "createdAt": request.get_start_time().as_millisecond(),
        "updatedAt": request.get_end_time().as_millisecond(), "archived": false,
        "agents": {"main": {"homedir": agent_directory.to_string_lossy(), "type": "main"}}, "custom": {},
    }))?)
}
