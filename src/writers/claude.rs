//! Claude Code: a chain of rows, then the title.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::WriteRequest;
use super::dialects::anthropic::{ContentBlock, render_blocks};
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::dialects::claude::markup;
use crate::support::{json, time};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TranscriptRow<'a> {
    parent_uuid: Option<String>,
    is_sidechain: bool,
    #[serde(flatten)]
    type_fields: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<ApiMessage<'a>>,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
    uuid: Uuid,
    timestamp: String,
    cwd: &'a str,
    session_id: &'a str,
}

#[derive(Serialize)]
struct ApiMessage<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Uuid>,
    role: Role,
    content: MessageContent<'a>,
    #[serde(flatten)]
    reply_fields: Option<&'a Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum MessageContent<'a> {
    Text(String),
    Blocks(Vec<ContentBlock<'a>>),
}

/// Appends rows, each as the child of the previous one.
struct RowChain<'a> {
    request: &'a WriteRequest<'a>,
    output: ContentWriter<'a>,
    last_uuid: Option<String>,
}

impl RowChain<'_> {
    /// `is_verbatim` marks text that the reader would otherwise take for client markup.
    fn push_row(
        &mut self,
        time: Timestamp,
        type_fields: &Value,
        message: Option<ApiMessage>,
        is_verbatim: bool,
    ) -> Result<()> {
        let uuid = self.request.generate_uuid();
        let row = TranscriptRow {
            parent_uuid: self.last_uuid.replace(uuid.to_string()),
            is_sidechain: false,
            type_fields,
            message,
            asb_verbatim: is_verbatim,
            uuid,
            timestamp: time::format_iso(time),
            cwd: self.request.cwd,
            session_id: self.request.id,
        };
        self.output.push(&row)
    }

    fn push_summary(&mut self, time: Timestamp, text: &str) -> Result<()> {
        // The boundary keeps its parent, or the client would display nothing before it.
        let boundary_fields = json!({
            "logicalParentUuid": self.last_uuid, "type": "system", "subtype": "compact_boundary", "level": "info",
            "content": "Conversation compacted", "compactMetadata": {"trigger": "manual", "preTokens": 0},
        });
        self.push_row(time, &boundary_fields, None, false)?;
        let stored = [markup::SUMMARY_PREFIX, text].concat();
        let is_verbatim = markup::extract_summary(&stored, false) != text;
        let message =
            ApiMessage { id: None, role: Role::User, content: MessageContent::Text(stored), reply_fields: None };
        let summary_fields = json!({"type": "user", "isCompactSummary": true, "isVisibleInTranscriptOnly": true});
        self.push_row(time, &summary_fields, Some(message), is_verbatim)
    }
}

/// The rows below `parent_uuid`, and then `title`.
pub fn render_rows(request: &WriteRequest, parent_uuid: Option<&str>, title: Option<&str>) -> Result<FileContent> {
    let user_fields = json!({"type": "user", "origin": {"kind": "human"}, "promptSource": "typed"});
    let assistant_fields = json!({"type": "assistant"});
    let usage = json!({"input_tokens": 0, "output_tokens": 0});
    let reply_fields = json!({"type": "message", "model": "<synthetic>", "stop_reason": "end_turn", "usage": usage});

    let mut chain = RowChain { request, output: request.spool.create_writer(), last_uuid: parent_uuid.map(Into::into) };
    for (time, message) in request.timestamped_messages() {
        let text = &message.text;
        match message.role {
            Role::User => {
                let is_verbatim = markup::restore_input(text).is_some() || markup::is_context(text);
                chain.push_row(time, &user_fields, Some(render_message(message)), is_verbatim)?;
            }
            Role::Assistant => {
                let id = Some(request.generate_uuid());
                let reply = ApiMessage { id, reply_fields: Some(&reply_fields), ..render_message(message) };
                chain.push_row(time, &assistant_fields, Some(reply), text == markup::NO_RESPONSE)?;
            }
            Role::Summary => chain.push_summary(time, text)?,
        }
    }
    // The client searches for the title only in the head and the tail of the file.
    if let Some(title) = title {
        chain.output.push(&json!({"type": "custom-title", "customTitle": title, "sessionId": request.id}))?;
    }
    chain.output.finish()
}

fn render_message(message: &Message) -> ApiMessage<'_> {
    ApiMessage {
        id: None,
        role: message.role,
        content: MessageContent::Blocks(render_blocks(message)),
        reply_fields: None,
    }
}
