//! Hermes: renders the session's row and one row per message.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use rusqlite::types::ValueRef;
use serde::Serialize;
use serde_json::json;

use super::WriteRequest;
use crate::changes::{Addition, NewRows, RowBuffer, RowFilter, row};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::hermes::markup::{self, CompactionText, SUMMARY_PREFIX};
use crate::readers::hermes::{JSON_CONTENT_PREFIX, SUMMARY_MARKER, VERBATIM_MARKER};

pub const SESSION_COLUMNS: [&str; 6] = ["id", "source", "started_at", "cwd", "title", "message_count"];
pub const MESSAGE_COLUMNS: [&str; 7] =
    ["session_id", "role", "content", "timestamp", "active", "compacted", "finish_reason"];
const MIN_INTERVAL: SignedDuration = SignedDuration::from_millis(1);

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

/// `model` is left NULL so that the client's default applies, and `ended_at` because only ended sessions are pruned.
pub fn render_rows(request: &WriteRequest, database: &Path, title: Option<String>) -> Result<Vec<Addition>> {
    let messages = request.monotonic_messages(MIN_INTERVAL);
    let session_row = row! {
        "id" => request.id,
        "source" => "cli",
        "started_at" => to_unix_seconds(messages.first().map_or(request.now, |&(time, _)| time)),
        "cwd" => request.cwd,
        "title" => title,
        "message_count" => count_active_rows(request) as i64,
    };
    Ok(vec![
        NewRows::new(database, "sessions", [session_row]).with_delete_key("id", request.id),
        render_message_rows(request, database, request.id, &messages)?.with_delete_key("session_id", request.id),
    ])
}

/// The rows that continue the session `session_id`, whose latest row has `last_time`.
///
/// The database assigns their IDs, so the delete filter selects them by their times, which no earlier row has.
pub fn render_continuation(
    request: &WriteRequest,
    database: &Path,
    session_id: &str,
    mut last_time: Timestamp,
) -> Result<NewRows> {
    let mut messages = request.monotonic_messages(MIN_INTERVAL);
    for (time, _) in &mut messages {
        *time = last_time.checked_add(MIN_INTERVAL).unwrap_or(last_time).max(*time);
        last_time = *time;
    }
    let times = Vec::from_iter(messages.iter().map(|(time, _)| time.as_millisecond()));
    let condition = "session_id = ?1 ->> 0 AND timestamp IN (SELECT value / 1000.0 FROM json_each(?1, '$[1]'))";
    let filter = RowFilter::new(database, "messages", condition, &json!([session_id, times]).to_string());
    Ok(NewRows { delete_filter: Some(filter), ..render_message_rows(request, database, session_id, &messages)? })
}

/// The number of messages from the last boundary on.
pub fn count_active_rows(request: &WriteRequest) -> usize {
    let messages = &request.dialogue.messages;
    messages.len() - messages.iter().rposition(Message::is_boundary).unwrap_or(0)
}

fn render_message_rows(
    request: &WriteRequest,
    database: &Path,
    session_id: &str,
    messages: &[(Timestamp, &Message)],
) -> Result<NewRows> {
    let context_start = messages.len() - count_active_rows(request);
    let mut rows = RowBuffer::new(request.spool);
    for (index, &(time, message)) in messages.iter().enumerate() {
        rows.push(&[
            session_id.into(),
            if message.role == Role::Assistant { "assistant" } else { "user" }.into(),
            render_content(message)?.as_str().into(),
            ValueRef::Real(to_unix_seconds(time)),
            ValueRef::Integer((index >= context_start).into()),
            ValueRef::Integer((index < context_start).into()),
            select_marker(message).into(),
        ])?;
    }
    Ok(NewRows::from_encoded(database, "messages", &MESSAGE_COLUMNS, rows.finish()?))
}

fn to_unix_seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

fn select_marker(Message { role, text, .. }: &Message) -> Option<&'static str> {
    match role {
        Role::Summary => Some(SUMMARY_MARKER),
        Role::User if markup::strip_client_text(text).is_some() => Some(VERBATIM_MARKER),
        Role::Assistant if markup::is_notice(text) => Some(VERBATIM_MARKER),
        _ => CompactionText::parse(text).map(|_| VERBATIM_MARKER),
    }
}

fn render_content(message: &Message) -> Result<String> {
    if message.role == Role::Summary {
        return Ok([SUMMARY_PREFIX, &message.text].concat());
    }
    if message.images.is_empty() && !message.text.starts_with(JSON_CONTENT_PREFIX) {
        return Ok(message.text.clone());
    }
    let images =
        message.images.iter().map(|image| ContentPart::ImageUrl { image_url: ImageUrl { url: image.to_data_url() } });
    let parts: Vec<ContentPart> =
        message.non_empty_text().map(|text| ContentPart::Text { text }).into_iter().chain(images).collect();
    Ok([JSON_CONTENT_PREFIX, &serde_json::to_string(&parts)?].concat())
}
