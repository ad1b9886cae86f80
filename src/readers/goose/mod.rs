//! Goose: one message format, stored as database rows, log lines, or an exported array.

mod activity;
mod record;
mod sequence;
mod tools;
pub mod usage;

use std::path::Path;

use rusqlite::Connection;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::record::{MessageMetadata, decode_message, parse_record};
use self::sequence::push_rows;
use super::DialogueBuilder;
use super::document::parse_items;
use crate::error::{Error, ErrorCode, Result};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, json, time};

#[derive(Deserialize)]
struct SessionExport<'a> {
    #[serde(borrow)]
    conversation: Option<Vec<&'a RawValue>>,
}

pub fn read_database(connection: &Connection, session_id: &str, builder: &mut DialogueBuilder) -> Result<()> {
    let metadata_column = Schema::read(connection, &["messages"])?.column_or_null("messages", "metadata_json");
    let sql = format!(
        "SELECT role, content_json, created_timestamp, {metadata_column}
         FROM messages WHERE session_id = ?1 ORDER BY id"
    );
    let tool_detail = builder.tool_detail;
    let mut timestamped_rows = Vec::new();
    sqlite::for_each_row(connection, &sql, [session_id], |row| {
        let role = sqlite::get_text(row, 0).unwrap_or_default();
        let timestamp = row.get::<_, f64>(2).unwrap_or_default();
        let metadata_json = sqlite::get_bytes(row, 3);
        for cell in [role.as_bytes(), &timestamp.to_le_bytes(), metadata_json] {
            builder.update_hash(cell);
        }
        let metadata: MessageMetadata = json::parse_record(metadata_json).unwrap_or_default();
        let decoded_row = builder.parse_record(sqlite::get_bytes(row, 1), |json| {
            decode_message(&role, time::from_number(timestamp), &metadata, json::parse_record(json)?, json, tool_detail)
        });
        if let Some(decoded_row) = decoded_row {
            timestamped_rows.push((timestamp, decoded_row));
        }
        Ok(())
    })?;
    // Only sessions with messages are listed.
    if builder.stats.record_count == 0 {
        return Err(Error::new(ErrorCode::NotFound, format!("session {session_id} no longer exists in the database")));
    }
    // Sorting in SQL would copy the tool output too.
    timestamped_rows.sort_by(|left, right| left.0.total_cmp(&right.0));
    push_rows(timestamped_rows.into_iter().map(|(_, row)| row), builder);
    Ok(())
}

pub fn read_log(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut rows = Vec::new();
    builder.read_jsonl(path, |line| parse_record(line, tool_detail), |_, row, _| rows.push(row))?;
    push_rows(rows.into_iter(), builder);
    Ok(())
}

pub fn read_export(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let rows = builder.parse_document(&files::read_bytes(path)?, |json| {
        let items = json::parse_record::<SessionExport>(json)?.conversation.unwrap_or_default();
        Ok(parse_items(&items, |item| parse_record(item, tool_detail)))
    })?;
    push_rows(builder.count_items(rows), builder);
    Ok(())
}
