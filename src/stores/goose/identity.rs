//! Telling apart the sessions that have had the same ID.
//!
//! A new session gets `<date>_<n>`, where `n` follows the day's highest number in the database. So it can get the ID of
//! a removed session, and two machines use the same IDs.

use std::path::Path;

use serde_json::json;

use crate::changes::{ReusableId, RowFilter};
use crate::support::hash;
use crate::support::sqlite::Schema;

const HASH_LENGTH: usize = 8;
const ID_COLUMNS: [&str; 3] = ["id", "session_id", "parent_session_id"];

/// An expression for the origin of a row of `sessions`: its creation time, which has only seconds, and the ID of its
/// first message, which a compaction keeps and a fork copies.
pub fn build_origin_sql(schema: &Schema) -> String {
    let creation_time = schema.column_or_null("sessions", "created_at");
    let message_id = schema.column_or_null("messages", "message_id");
    format!(
        "quote({creation_time}) ||
         quote((SELECT {message_id} FROM messages WHERE session_id = sessions.id ORDER BY rowid LIMIT 1))"
    )
}

/// `None` unless `id` has the form that the client generates.
pub fn derive_unique_id(id: &str, origin: &str) -> Option<String> {
    let (date, number) = id.split_once('_')?;
    let is_generated = date.len() == 8 && date.bytes().chain(number.bytes()).all(|byte| byte.is_ascii_digit());
    is_generated.then(|| format!("{id}-{}", &hash::hash_bytes(origin)[..HASH_LENGTH]))
}

pub fn build_reusable_id(database: &Path, schema: &Schema, id: &str, origin: &str) -> Option<ReusableId> {
    let own_condition = format!("id = ?1 ->> 0 AND ({}) = ?1 ->> 1", build_origin_sql(schema));
    Some(ReusableId {
        unique_id: derive_unique_id(id, origin)?,
        row: RowFilter::from_key(database, "sessions", "id", id),
        own_row: RowFilter::new(database, "sessions", &own_condition, &json!([id, origin]).to_string()),
        columns: ID_COLUMNS.map(String::from).into(),
    })
}
