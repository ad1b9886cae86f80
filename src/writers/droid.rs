//! Factory Droid: a header, then a chain of Anthropic messages.

use jiff::Timestamp;
use serde::Serialize;

use super::WriteRequest;
use super::dialects::anthropic::{ContentBlock, render_blocks};
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::droid::resembles_markup;
use crate::support::{json, time};

const LOG_VERSION: u8 = 2;
const BYTES_PER_TOKEN: usize = 4;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum LogRecord<'a> {
    SessionStart {
        id: &'a str,
        title: &'a str,
        owner: &'a str,
        version: u8,
        cwd: &'a str,
        /// Otherwise the client replaces the title after the next prompt.
        is_session_title_manually_set: bool,
    },
    Message {
        id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_id: Option<&'a str>,
        timestamp: String,
        message: ApiMessage<'a>,
    },
    CompactionState {
        id: &'a str,
        timestamp: String,
        summary_text: &'a str,
        summary_tokens: usize,
        summary_kind: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        anchor_message: Option<AnchorMessage<'a>>,
        removed_count: usize,
    },
}

/// The last message that a summary covers.
#[derive(Serialize)]
struct AnchorMessage<'a> {
    id: &'a str,
    index: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ApiMessage<'a> {
    role: Role,
    content: Vec<ContentBlock<'a>>,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
}

/// The state of a log that its next record refers to.
#[derive(Default)]
pub struct LogEnd {
    pub last_message_id: Option<String>,
    pub message_count: usize,
}

/// The log names no model, so the client uses its default.
pub fn render_session(request: &WriteRequest, user_name: &str) -> Result<FileContent> {
    let mut output = request.spool.create_writer();
    output.push(&LogRecord::SessionStart {
        id: request.id,
        title: request.title(),
        owner: user_name,
        version: LOG_VERSION,
        cwd: request.cwd,
        is_session_title_manually_set: true,
    })?;
    push_messages(&mut output, request, LogEnd::default())?;
    output.finish()
}

pub fn render_continuation(request: &WriteRequest, log_end: LogEnd) -> Result<FileContent> {
    let mut output = request.spool.create_writer();
    push_messages(&mut output, request, log_end)?;
    output.finish()
}

fn push_messages(output: &mut ContentWriter, request: &WriteRequest, mut log_end: LogEnd) -> Result<()> {
    for (time, message) in request.timestamped_messages() {
        let id = request.generate_uuid().to_string();
        if message.role == Role::Summary {
            output.push(&render_summary(&id, time, &message.text, &log_end))?;
            continue;
        }
        output.push(&LogRecord::Message {
            id: &id,
            parent_id: log_end.last_message_id.as_deref(),
            timestamp: time::format_iso(time),
            message: render_message(message),
        })?;
        log_end = LogEnd { last_message_id: Some(id), message_count: log_end.message_count + 1 };
    }
    Ok(())
}

fn render_summary<'a>(id: &'a str, time: Timestamp, text: &'a str, log_end: &'a LogEnd) -> LogRecord<'a> {
    let index = log_end.message_count.saturating_sub(1);
    LogRecord::CompactionState {
        id,
        timestamp: time::format_iso(time),
        summary_text: text,
        summary_tokens: text.len().div_ceil(BYTES_PER_TOKEN),
        summary_kind: "llm_summary",
        anchor_message: log_end.last_message_id.as_deref().map(|id| AnchorMessage { id, index }),
        removed_count: log_end.message_count,
    }
}

fn render_message(message: &Message) -> ApiMessage<'_> {
    ApiMessage {
        role: message.role,
        content: render_blocks(message),
        asb_verbatim: message.role == Role::User && resembles_markup(&message.text),
    }
}
