//! Listing WorkBuddy's sessions: the database determines which transcripts are listed, and their metadata.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use rusqlite::Connection;

use super::DATABASE_NAME;
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::stores::dialects::codebuddy::{list as transcripts, paths};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, time};

pub struct SessionRow {
    cwd: Option<String>,
    title: Option<String>,
    updated: Option<Timestamp>,
    /// The application only marks the row; it deletes neither the row nor the transcript.
    pub is_deleted: bool,
    /// False for a cloud task.
    pub is_local: bool,
    pub is_working: bool,
}

/// The rows whose ID starts with `id_prefix`, or all rows, by ID.
pub fn query_session_rows(connection: &Connection, id_prefix: Option<&str>) -> Result<HashMap<String, SessionRow>> {
    let schema = Schema::read(connection, &["sessions"])?;
    let [custom_title, title, last_activity_at, updated_at, deleted_at, transport, status] =
        ["custom_title", "title", "last_activity_at", "updated_at", "deleted_at", "transport", "status"]
            .map(|column| schema.column_or_null("sessions", column));
    let sql = format!(
        "SELECT id, cwd, {custom_title}, {title}, coalesce({last_activity_at}, {updated_at}), {deleted_at} IS NOT NULL,
                coalesce({transport}, 'local') = 'local', lower({status}) IS 'working'
         FROM sessions WHERE {}",
        sqlite::format_prefix_condition("id", id_prefix)
    );
    let mut rows = HashMap::new();
    sqlite::for_each_row(connection, &sql, [id_prefix], |row| {
        let session_row = SessionRow {
            cwd: sqlite::get_text(row, 1),
            title: sqlite::get_text(row, 2).or_else(|| sqlite::get_text(row, 3)),
            updated: row.get(4).ok().and_then(time::from_millis),
            is_deleted: row.get(5)?,
            is_local: row.get(6)?,
            is_working: row.get(7)?,
        };
        rows.insert(sqlite::get_text(row, 0).unwrap_or_default(), session_row);
        Ok(())
    })?;
    Ok(rows)
}

/// `None` if `database` does not exist.
fn read_session_rows(database: &Path, id_prefix: Option<&str>) -> Result<Option<HashMap<String, SessionRow>>> {
    ignore_not_found(sqlite::read_snapshot(database, |connection| query_session_rows(connection, id_prefix)))
}

pub fn is_deleted(home: &Home, id: &str) -> Result<bool> {
    let rows = read_session_rows(&home.join(DATABASE_NAME), Some(id))?.unwrap_or_default();
    Ok(rows.get(id).is_some_and(|row| row.is_deleted))
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let database = home.join(DATABASE_NAME);
    let mut listing = Listing::default();
    let rows = match read_session_rows(&database, query.id_prefix) {
        Ok(Some(rows)) => rows,
        Ok(None) => return transcripts::list_transcripts(home, query, |path| transcripts::read_entry(path, query)),
        // Without the rows, a deleted session is indistinguishable from a live one, so neither is listed.
        Err(error) => {
            listing.add_result(&database, Err(error));
            HashMap::new()
        }
    };
    let mut listing = listing.merge(transcripts::list_transcripts(home, query, |path| read_entry(path, &rows, query))?);
    if query.path_prefix.is_none() {
        for id in find_ids_without_transcript(&rows, &listing, query) {
            let error = Error::new(ErrorCode::Empty, format!("session {id} has a database row but no transcript"));
            listing.add_result(&database.join(id), Err(error));
        }
    }
    Ok(listing)
}

/// The sorted IDs of the live local sessions in `rows` that match `query` and are missing from `listing`.
fn find_ids_without_transcript<'a>(
    rows: &'a HashMap<String, SessionRow>,
    listing: &Listing,
    query: &ListQuery,
) -> Vec<&'a str> {
    let mut listed_ids: HashSet<&str> = listing.entries.iter().map(|entry| entry.id.as_str()).collect();
    listed_ids.extend(listing.errors.iter().map(|error| files::get_stem(&error.path)));
    let mut missing_ids = Vec::new();
    for (id, row) in rows {
        if !listed_ids.contains(id.as_str())
            && row.is_local
            && !row.is_deleted
            && query.matches_cwd(row.cwd.as_deref())
            && files::is_single_component(id)
        {
            missing_ids.push(id.as_str());
        }
    }
    missing_ids.sort_unstable();
    missing_ids
}

/// A transcript that the application does not list is returned only if `query` asks for it.
fn read_entry(path: &Path, rows: &HashMap<String, SessionRow>, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let id = files::get_stem(path);
    if let Some(parent_id) = paths::get_parent_session_id(path) {
        let is_parent_deleted = rows.get(parent_id).is_some_and(|row| row.is_deleted);
        return if is_parent_deleted { Ok(None) } else { transcripts::read_entry(path, query) };
    }
    let is_exact_match = query.id_prefix == Some(id) || query.path_prefix == Some(path);
    let Some(row) = rows.get(id).filter(|row| is_exact_match || !row.is_deleted) else {
        let is_hidden = query.includes_hidden && !rows.contains_key(id);
        return if is_exact_match || is_hidden { transcripts::read_entry(path, query) } else { Ok(None) };
    };
    let mut entry = SessionEntry {
        id: id.into(),
        path: path.into(),
        cwd: row.cwd.clone(),
        title: row.title.clone(),
        updated: row.updated,
        ..SessionEntry::default()
    };
    if entry.cwd.is_none() || (query.needs_titles && entry.title.is_none() && query.matches(&entry)) {
        let transcript_entry =
            transcripts::read_entry(path, &ListQuery { project: None, ..*query })?.unwrap_or_default();
        entry.cwd = entry.cwd.or(transcript_entry.cwd);
        entry.title = entry.title.or(transcript_entry.title);
    }
    if query.matches(&entry) {
        entry.updated = transcripts::find_message_time(path)?.or(entry.updated);
    }
    Ok(Some(entry))
}
