//! Crush: a row for each message, with its parts as JSON.

mod activity;
mod record;
mod tools;
pub mod usage;

use rusqlite::Connection;

use super::{DialogueBuilder, Event, Timeline};
use crate::dialogue::Message;
use crate::error::{Error, ErrorCode, Result};
use crate::support::sqlite::{self, Schema};
use crate::support::{text, time};

/// A summary that the session's row refers to. Since Crush 1.0 the messages from `cut_id` on are resent after it.
#[derive(Default)]
struct Checkpoint {
    summary_id: Option<String>,
    cut_id: Option<String>,
}

struct MessageRow {
    id: Option<String>,
    created_at: f64,
    is_summary: bool,
    timeline: Timeline,
}

pub fn read_session(connection: &Connection, session_id: &str, builder: &mut DialogueBuilder) -> Result<()> {
    let schema = Schema::read(connection, &["sessions", "messages"])?;
    let checkpoints = read_checkpoints(connection, &schema, session_id)?;
    let sql = format!(
        "SELECT role, parts, created_at, id, {} FROM messages WHERE session_id = ?1 ORDER BY rowid",
        schema.column_or_null("messages", "is_summary_message"),
    );
    let tool_detail = builder.tool_detail;
    let mut rows = Vec::new();
    sqlite::for_each_row(connection, &sql, [session_id], |row| {
        let role = sqlite::get_text(row, 0).unwrap_or_default();
        let created_at = row.get::<_, f64>(2).unwrap_or_default();
        let id = sqlite::get_text(row, 3);
        let is_summary = row.get(4).unwrap_or(false) || (id.is_some() && id == checkpoints[0].summary_id);
        for cell in [role.as_bytes(), &created_at.to_le_bytes(), &[u8::from(is_summary)]] {
            builder.update_hash(cell);
        }
        let time = time::from_number(created_at);
        let events = builder.parse_record(sqlite::get_bytes(row, 1), |parts| {
            let mut events = record::parse_row(&role, is_summary, time, parts, tool_detail)?;
            if !is_summary {
                events.extend(activity::decode_activity(parts, tool_detail));
            }
            Ok(events)
        });
        let timeline = builder.extract_timeline(events.unwrap_or_default());
        rows.push(MessageRow { id, created_at, is_summary, timeline });
        Ok(())
    })?;
    // Only sessions with messages are listed.
    if rows.is_empty() {
        return Err(Error::new(ErrorCode::NotFound, format!("session {session_id} no longer exists in the database")));
    }
    // Sorting in SQL would copy the tool output too.
    rows.sort_by(|left, right| left.created_at.total_cmp(&right.created_at));
    push_rows(rows, &checkpoints, schema.has_column("sessions", "summary_cut_message_id"), builder);
    Ok(())
}

/// The active checkpoint and the one before it.
fn read_checkpoints(connection: &Connection, schema: &Schema, session_id: &str) -> Result<[Checkpoint; 2]> {
    let columns =
        ["summary_message_id", "summary_cut_message_id", "prev_summary_message_id", "prev_summary_cut_message_id"];
    let sql = format!(
        "SELECT {} FROM sessions WHERE id = ?1",
        columns.map(|column| schema.column_or_null("sessions", column)).join(", ")
    );
    let mut checkpoints = <[Checkpoint; 2]>::default();
    sqlite::for_each_row(connection, &sql, [session_id], |row| {
        checkpoints = [0, 2].map(|column| Checkpoint {
            summary_id: text::non_blank(sqlite::get_text(row, column)),
            cut_id: text::non_blank(sqlite::get_text(row, column + 1)),
        });
        Ok(())
    })?;
    Ok(checkpoints)
}

/// Crush 1.x, identified by `has_cut_column`, also stores summaries that the user previewed or undid. They are never
/// sent to the model.
fn push_rows(
    rows: Vec<MessageRow>,
    checkpoints: &[Checkpoint; 2],
    has_cut_column: bool,
    builder: &mut DialogueBuilder,
) {
    let active_summary_index = rows.iter().position(|row| row.id.is_some() && row.id == checkpoints[0].summary_id);
    let mut cut_positions = [None; 2];
    let mut summaries = Vec::new();
    for (row_index, mut row) in rows.into_iter().enumerate() {
        let position = builder.timeline.get_end();
        let mut boundary_position = Some(position);
        for (checkpoint, cut_position) in checkpoints.iter().zip(&mut cut_positions) {
            if checkpoint.cut_id.is_some() && row.id == checkpoint.cut_id {
                *cut_position = Some(position);
            } else if checkpoint.cut_id.is_some() && row.id == checkpoint.summary_id {
                boundary_position = *cut_position;
            }
        }
        if row.is_summary {
            let is_unused = active_summary_index.map_or(has_cut_column, |active_index| row_index > active_index);
            if is_unused {
                builder.push_events([Event::METADATA]);
                continue;
            }
            for summary in row.timeline.remove_messages_if(|_| true) {
                // If the row `cut_id` is missing, the client sends the entire history.
                let summary = Message { boundary: summary.boundary && boundary_position.is_some(), ..summary };
                summaries.push((boundary_position.unwrap_or(position), summary));
            }
        }
        builder.timeline.append(row.timeline);
    }
    builder.timeline.insert_summaries(summaries);
}
