//! Gemini CLI: a header and a log of messages, in which a patch removes what a summary covers.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::WriteRequest;
use super::dialects::google_parts::{self, Part};
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::dialects::gemini_chat::{ZERO_WIDTH_PREFIX, is_skipped_on_resume, needs_verbatim_flag};
use crate::readers::dialects::google_parts::ACKNOWLEDGEMENT;
use crate::support::{hash, json, time};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MessageRecord<'a> {
    id: Uuid,
    timestamp: &'a str,
    #[serde(rename = "type")]
    message_type: &'static str,
    content: Vec<Part<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    display_content: Option<[Part<'a>; 1]>,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
}

impl<'a> MessageRecord<'a> {
    fn new(id: Uuid, timestamp: &'a str, message_type: &'static str, content: Vec<Part<'a>>) -> Self {
        Self { id, timestamp, message_type, content, display_content: None, asb_verbatim: false }
    }

    fn from_message(id: Uuid, timestamp: &'a str, message: &'a Message) -> Self {
        let message_type = if message.role == Role::Assistant { "gemini" } else { "user" };
        let mut record = Self::new(id, timestamp, message_type, google_parts::render_parts(message));
        record.asb_verbatim = message.role == Role::Summary || needs_verbatim_flag(message);
        if message.role != Role::Assistant
            && let Some(text) = message.non_empty_text()
            && is_skipped_on_resume(text)
        {
            record.content.insert(0, Part::Text(ZERO_WIDTH_PREFIX));
            record.display_content = Some([Part::Text(text)]);
        }
        record
    }
}

pub fn render_log(request: &WriteRequest) -> Result<FileContent> {
    let mut buffer = request.spool.create_writer();
    let header = json!({
        "sessionId": request.id,
        "projectHash": hash::hash_bytes(request.cwd),
        "startTime": time::format_iso(request.get_start_time()),
        // At startup the client deletes the sessions whose `lastUpdated` exceeds the retention period.
        "lastUpdated": time::format_iso(request.now),
        "kind": "main",
        "summary": request.title(),
    });
    buffer.push(&header)?;
    push_messages(&mut buffer, request, Vec::new())?;
    buffer.finish()
}

/// The lines that continue a log whose current messages are `live_ids`.
pub fn render_continuation(request: &WriteRequest, live_ids: &[String]) -> Result<FileContent> {
    let mut buffer = request.spool.create_writer();
    push_messages(&mut buffer, request, live_ids.to_vec())?;
    buffer.push(&render_refresh_record(request.now))?;
    buffer.finish()
}

fn push_messages(buffer: &mut ContentWriter, request: &WriteRequest, mut live_ids: Vec<String>) -> Result<()> {
    for (time, message) in request.timestamped_messages() {
        let timestamp = time::format_iso(time);
        let id = request.generate_uuid();
        buffer.push(&MessageRecord::from_message(id, &timestamp, message))?;
        if message.role == Role::Summary {
            let reply_id = request.generate_uuid();
            buffer.push(&MessageRecord::new(reply_id, &timestamp, "gemini", vec![Part::Text(ACKNOWLEDGEMENT)]))?;
            let covered_ids = std::mem::replace(&mut live_ids, vec![id.to_string(), reply_id.to_string()]);
            if !covered_ids.is_empty() {
                buffer.push(&json!({"$patch": {"removeIds": covered_ids}}))?;
            }
        } else {
            live_ids.push(id.to_string());
        }
    }
    Ok(())
}

/// The line that sets `lastUpdated`, from which the client counts the retention period.
pub fn render_refresh_line(now: Timestamp) -> String {
    format!("{}\n", render_refresh_record(now))
}

fn render_refresh_record(now: Timestamp) -> serde_json::Value {
    json!({"$set": {"lastUpdated": time::format_iso(now)}})
}
