//! Listing the sessions of Goose, from its database, its logs and its exports.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;

use super::identity;
use super::paths::DATABASE_LOCATION;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{FilePrefix, Home, ListQuery, Listing, SessionEntry};
use crate::support::json_prefix::JsonPrefix;
use crate::support::jsonl::LogFile;
use crate::support::sqlite::{self, Schema};
use crate::support::time::{self, Time};
use crate::support::{files, json, text};

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let database = home.join(DATABASE_LOCATION);
    let mut listing = Listing::default();
    if database.exists() {
        match list_database(&database, query) {
            Ok(entries) => listing.entries = entries,
            Err(error) => listing.add_result(&database, Err(error)),
        }
    }
    let mut log_paths = listing.list_directories(&[home.join("sessions")]);
    // Goose does not delete a log after importing it into the database.
    let imported_ids: HashSet<&str> = listing.entries.iter().map(|entry| entry.id.as_str()).collect();
    log_paths.retain(|path| {
        let id = files::get_name(path).strip_suffix(".jsonl");
        id.is_some_and(|id| query.matches_id(id) && !imported_ids.contains(id)) && query.matches_path(path)
    });
    Ok(listing.merge(Listing::from_files(log_paths, |path| read_log_entry(path).map(Some))))
}

pub fn list_file(path: &Path, query: &ListQuery) -> Result<Listing> {
    if sqlite::is_database(path)? {
        return list_database(path, query).map(Listing::from);
    }
    if is_log(path)? {
        return Ok(vec![read_log_entry(path)?].into());
    }
    let export = files::read_bytes(path)?;
    let mut header: SessionHeader = json::parse_document(&export)?;
    let last_message = JsonPrefix::new(&export).get("conversation").and_then(|messages| messages.iter_items().last());
    let id = text::non_blank(header.id.take()).unwrap_or_else(|| files::get_stem(path).into());
    Ok(vec![header.merge_into(SessionEntry::from_file(id, path), last_message.and_then(get_message_time))].into())
}

/// An export without its messages, or the first line of a log.
#[derive(Deserialize)]
struct SessionHeader {
    id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    session_type: Option<String>,
    parent_session_id: Option<String>,
    working_dir: Option<String>,
    #[serde(default)]
    updated_at: Time,
}

impl SessionHeader {
    fn merge_into(self, entry: SessionEntry, last_message_time: Option<Timestamp>) -> SessionEntry {
        let is_internal = matches!(self.session_type.as_deref(), Some("sub_agent" | "hidden"));
        SessionEntry {
            title: text::non_blank(self.name).or(self.description),
            cwd: self.working_dir,
            updated: last_message_time.or(self.updated_at.0).or(entry.updated),
            parent_id: is_internal.then(|| self.parent_session_id.unwrap_or_default()),
            ..entry
        }
    }
}

fn list_database(path: &Path, query: &ListQuery) -> Result<Vec<SessionEntry>> {
    sqlite::read_snapshot(path, |connection| {
        let schema = Schema::read(connection, &["sessions", "messages"])?;
        let columns = ["name", "description", "session_type", "parent_session_id", "working_dir", "updated_at"];
        let id_condition = sqlite::format_prefix_condition("id", query.id_prefix);
        let sql = format!(
            "SELECT id, {},
                 (SELECT created_timestamp FROM messages WHERE rowid =
                     (SELECT max(rowid) FROM messages WHERE session_id = sessions.id)),
                 {}
             FROM sessions
             WHERE {id_condition} AND +id IN (SELECT session_id FROM messages)",
            columns.map(|column| schema.column_or_null("sessions", column)).join(", "),
            identity::build_origin_sql(&schema)
        );
        let mut entries = Vec::new();
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            let [id, name, description, session_type, parent_session_id, working_dir, updated_at] =
                std::array::from_fn(|column| sqlite::get_text(row, column));
            let updated_at = Time(updated_at.as_deref().and_then(time::parse_timestamp));
            let header =
                SessionHeader { id: None, name, description, session_type, parent_session_id, working_dir, updated_at };
            if let Some(id) = id {
                let unique_id = identity::derive_unique_id(&id, &row.get::<_, String>(8)?);
                let entry = SessionEntry {
                    id,
                    unique_id,
                    path: path.into(),
                    is_in_shared_file: true,
                    ..SessionEntry::default()
                };
                entries.push(header.merge_into(entry, row.get(7).ok().and_then(time::from_number)));
            }
            Ok(())
        })?;
        Ok(entries)
    })
}

fn read_log_entry(path: &Path) -> Result<SessionEntry> {
    let log = LogFile::open(path)?;
    let header = log.find_first(1, |line| serde_json::from_slice::<SessionHeader>(line).map(Some))?;
    let header = header.filter(|header| header.working_dir.is_some() || header.description.is_some());
    let Some(header) = header else {
        let cause = "expected a Goose header with `working_dir` or `description` in the first line";
        return Err(Error::at(ErrorCode::Unreadable, path, cause));
    };
    let last_message_time = log.search_backward("\"created\"", |line| Ok(get_message_time(JsonPrefix::new(line))))?;
    Ok(header.merge_into(SessionEntry::from_log(files::get_stem(path), &log), last_message_time))
}

fn get_message_time(message: JsonPrefix) -> Option<Timestamp> {
    time::from_number(message.get("created")?.decode()?)
}

pub fn is_export(prefix: &FilePrefix) -> bool {
    let document = JsonPrefix::new(&prefix.bytes);
    let Some(messages) = document.get("conversation") else { return false };
    // With sorted keys, `working_dir` of a long export is beyond `prefix`.
    document.has_key("working_dir")
        || (messages.get_complete_bytes().is_none()
            && messages.iter_items().next().is_some_and(|message| message.has_key("created")))
}

pub fn is_log(path: &Path) -> Result<bool> {
    Ok(files::get_name(path).ends_with(".jsonl") || !is_export(&FilePrefix::read(path)?))
}
