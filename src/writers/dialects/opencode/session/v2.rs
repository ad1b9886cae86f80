//! OpenCode 2: one record for each message, as rows or as an export.

use std::path::Path;

use rusqlite::types::ValueRef;
use serde::Serialize;
use serde_json::json;

use super::{
    PLACEHOLDER_MODEL_ID, SessionSettings, generate_id, render_sequence_row, render_session_row, render_session_times,
    to_ticks,
};
use crate::changes::{Addition, FileContent, NewRows, RowBuffer};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::dialects::opencode::v2::strip_client_text;
use crate::support::json;
use crate::writers::WriteRequest;
use crate::writers::dialects::opencode::{MessageTimes, render_zero_tokens};

/// The release that a new session records as its creator.
const RELEASE: &str = "2.2.5";
/// A reply must have a model, but the client continues with the model of the session.
const PLACEHOLDER_MODEL: ModelReference = ModelReference { id: PLACEHOLDER_MODEL_ID, provider: PLACEHOLDER_MODEL_ID };

#[derive(Serialize)]
struct ModelReference {
    id: &'static str,
    #[serde(rename = "providerID")]
    provider: &'static str,
}

#[derive(Serialize)]
struct MessageMetadata {
    #[serde(rename = "asbVerbatim")]
    is_verbatim: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum FileSource {
    Inline,
}

#[derive(Serialize)]
struct AttachedFile<'a> {
    data: &'a str,
    mime: &'a str,
    source: FileSource,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum ReplyItem<'a> {
    Text { text: &'a str },
}

/// The `data` of a message.
#[derive(Serialize)]
#[serde(untagged)]
enum MessageBody<'a> {
    User {
        time: MessageTimes,
        text: &'a str,
        files: Vec<AttachedFile<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<MessageMetadata>,
    },
    Assistant {
        time: MessageTimes,
        agent: &'static str,
        model: ModelReference,
        content: [ReplyItem<'a>; 1],
        finish: &'static str,
    },
    Compaction {
        time: MessageTimes,
        status: &'static str,
        reason: &'static str,
        summary: &'a str,
        /// Version 2.0 requires this.
        recent: &'static str,
    },
}

#[derive(Serialize)]
struct MessageRecord<'a> {
    id: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip)]
    created: i64,
    #[serde(flatten)]
    body: MessageBody<'a>,
}

fn render_record(id: String, created: i64, message: &Message) -> MessageRecord<'_> {
    let text = message.text.as_str();
    let time = MessageTimes { created, completed: None };
    match message.role {
        Role::User => {
            let files = message.images.iter().map(|image| AttachedFile {
                data: &image.data,
                mime: &image.mime,
                source: FileSource::Inline,
            });
            let metadata =
                if strip_client_text(text).0 == text { None } else { Some(MessageMetadata { is_verbatim: true }) };
            MessageRecord {
                id,
                kind: "user",
                created,
                body: MessageBody::User { time, text, files: files.collect(), metadata },
            }
        }
        Role::Assistant => {
            let time = MessageTimes { completed: Some(created), ..time };
            let content = [ReplyItem::Text { text }];
            let body =
                MessageBody::Assistant { time, agent: "build", model: PLACEHOLDER_MODEL, content, finish: "stop" };
            MessageRecord { id, kind: "assistant", created, body }
        }
        Role::Summary => {
            let body =
                MessageBody::Compaction { time, status: "completed", reason: "manual", summary: text, recent: "" };
            MessageRecord { id, kind: "compaction", created, body }
        }
    }
}

/// The IDs ascend and sort before those that the client generates later.
fn render_records<'a>(request: &WriteRequest<'a>) -> impl Iterator<Item = MessageRecord<'a>> {
    let first_ticks = to_ticks(request.now).saturating_sub(request.dialogue.messages.len() as u64);
    request.timestamped_messages().zip(first_ticks..).map(|((time, message), ticks)| {
        render_record(generate_id("msg", ticks, &mut request.random.borrow_mut()), time.as_millisecond(), message)
    })
}

/// The rows of `session_message`, numbered from `first_sequence`.
pub fn render_message_rows(database: &Path, request: &WriteRequest, first_sequence: i64) -> Result<NewRows> {
    let mut rows = RowBuffer::new(request.spool);
    let mut data = Vec::new();
    for (MessageRecord { id, kind, created, body }, sequence) in render_records(request).zip(first_sequence..) {
        data.clear();
        json::render_record(&mut data, &body)?;
        let [sequence, time] = [sequence, created].map(ValueRef::Integer);
        rows.push(&[id.as_str().into(), request.id.into(), kind.into(), sequence, time, time, ValueRef::Text(&data)])?;
    }
    let columns = ["id", "session_id", "type", "seq", "time_created", "time_updated", "data"];
    Ok(NewRows::from_encoded(database, "session_message", &columns, rows.finish()?))
}

/// The rows of `session_v2`, `session_message` and `event_sequence`.
pub fn render_rows(database: &Path, request: &WriteRequest, settings: &SessionSettings) -> Result<[Addition; 3]> {
    let messages = render_message_rows(database, request, 1)?;
    let sequence_row = render_sequence_row(database, request.id, messages.rows.count as i64);
    Ok([
        render_session_row(database, "session_v2", RELEASE, request, settings).with_delete_key("id", request.id),
        messages.with_delete_key("session_id", request.id),
        sequence_row,
    ])
}

/// The input of `opencode session import`.
pub fn render_export(request: &WriteRequest, settings: &SessionSettings) -> Result<FileContent> {
    #[derive(Serialize)]
    struct Export<'a> {
        info: serde_json::Value,
        messages: Vec<MessageRecord<'a>>,
    }
    let mut info = json!({
        "id": request.id,
        "projectID": settings.project_id,
        "cost": 0,
        "tokens": render_zero_tokens(),
        "time": render_session_times(request),
        "title": request.title(),
        "location": {"directory": request.cwd},
    });
    if let Some(model) = settings.model.to_session_field() {
        info["model"] = model;
    }
    let mut output = request.spool.create_writer();
    output.push_document(&Export { info, messages: render_records(request).collect() })?;
    output.finish()
}
