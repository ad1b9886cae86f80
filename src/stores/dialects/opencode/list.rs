//! Listing the sessions of OpenCode and Kilo, from databases, session files and exports.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::{Connection, Row};

use super::layout::{Layout, Version};
use super::paths::{SESSION_FILES_DIRECTORY, get_storage_directory};
use crate::error::Result;
use crate::readers::dialects::opencode::{ExportHeaders, MessageHeader, SessionHeader, find_last_message_time, v1, v2};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::{files, json, sqlite, time};

/// The time of the last message of a row of `session`. `time_updated` also changes with a rename.
pub const V1_LAST_MESSAGE_TIME_SQL: &str =
    "coalesce((SELECT max(time_created) FROM message WHERE session_id = session.id), time_updated)";
/// The same for a row of `session_v2`.
const V2_LAST_MESSAGE_TIME_SQL: &str =
    "coalesce((SELECT time_created FROM session_message WHERE session_id = session_v2.id
    AND +type IN ('user', 'assistant', 'compaction') ORDER BY seq DESC LIMIT 1), time_updated)";
/// Whether a row of `session` was created through version 1's `/api/session` routes, which write no `message` rows.
pub const IS_API_SESSION_SQL: &str = "CASE WHEN EXISTS (SELECT 1 FROM session_message WHERE session_id = session.id)
    THEN NOT EXISTS (SELECT 1 FROM message WHERE session_id = session.id) ELSE 0 END";

/// Lists each session once, although the client keeps a session's files after migrating it to the database.
pub fn list_sessions(home: &Home, databases: &[PathBuf], query: &ListQuery) -> Listing {
    let mut listing = Listing::default();
    for database in databases.iter().filter(|database| query.matches_path(database)) {
        match list_database(database, query) {
            Ok(mut database_listing) => {
                let listed_ids = collect_ids(&listing);
                database_listing.entries.retain(|entry| !listed_ids.contains(entry.id.as_str()));
                listing = listing.merge(database_listing);
            }
            Err(error) => listing.add_result(database, Err(error)),
        }
    }
    let mut paths = listing.walk_files(&home.join(SESSION_FILES_DIRECTORY));
    if !paths.is_empty() {
        let listed_ids = collect_ids(&listing);
        paths.retain(|path| get_storage_directory(path).is_some() && query.matches_path(path));
        paths.retain(|path| query.matches_id(files::get_stem(path)) && !listed_ids.contains(files::get_stem(path)));
    }
    listing.merge(Listing::from_files(paths, |path| read_session_file_entry(path).map(Some)))
}

/// The sessions of a standalone session file, database or export.
pub fn list_file(path: &Path) -> Result<Listing> {
    let entries = if get_storage_directory(path).is_some() {
        vec![read_session_file_entry(path)?]
    } else if sqlite::is_database(path)? {
        list_database(path, &ListQuery::WITH_TITLES)?.entries
    } else {
        let ExportHeaders { info, messages } = json::read_file(path)?;
        vec![create_export_entry(info, &messages, path)]
    };
    Ok(entries.into())
}

/// The IDs of the entries, and of the errors whose path is `<database>/<id>`.
fn collect_ids(listing: &Listing) -> HashSet<&str> {
    let error_ids = listing.errors.iter().map(|error| files::get_name(&error.path));
    listing.entries.iter().map(|entry| entry.id.as_str()).chain(error_ids).collect()
}

fn list_database(database: &Path, query: &ListQuery) -> Result<Listing> {
    sqlite::read_snapshot(database, |connection| {
        let layout = Layout::detect(connection)?;
        let mut listing = Listing::default();
        for version in [Version::V1, Version::V2].into_iter().filter(|&version| layout.has_tables(version)) {
            let sql = build_list_query(connection, layout, version, query)?;
            sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
                let mut entry = create_row_entry(database, row);
                let is_api_session: bool = row.get(5)?;
                if is_api_session {
                    if query.matches(&entry) {
                        listing.add_result(&database.join(&entry.id), Err(v1::new_api_session_error(&entry.id)));
                    }
                    return Ok(());
                }
                entry.title = entry.title.filter(|title| !is_placeholder_title(title));
                if entry.title.is_none() && query.needs_titles && query.matches(&entry) {
                    let prompt = match version {
                        Version::V1 => v1::find_first_prompt(connection, &entry.id)?,
                        Version::V2 => v2::find_first_prompt(connection, &entry.id)?,
                    };
                    entry.title = prompt.map(SessionEntry::title_from_prompt);
                }
                listing.entries.push(entry);
                Ok(())
            })?;
        }
        Ok(listing)
    })
}

/// Selects the columns of [`create_row_entry`] and [`IS_API_SESSION_SQL`] for the current sessions of `version`.
fn build_list_query(connection: &Connection, layout: Layout, version: Version, query: &ListQuery) -> Result<String> {
    let id_condition = sqlite::format_prefix_condition("id", query.id_prefix);
    let v1_condition = layout.build_v1_condition();
    if version == Version::V1 {
        let has_api_tables = !layout.has_tables(Version::V2) && connection.table_exists(None, "session_message")?;
        let is_api_session = if has_api_tables { IS_API_SESSION_SQL } else { "0" };
        return Ok(format!(
            "SELECT id, title, directory, {V1_LAST_MESSAGE_TIME_SQL}, parent_id, {is_api_session}
             FROM session WHERE {id_condition} AND {v1_condition}"
        ));
    }
    let mut sql = format!(
        "SELECT id, title, directory, {V2_LAST_MESSAGE_TIME_SQL}, parent_id, 0 FROM session_v2 WHERE {id_condition}"
    );
    if layout.has_tables(Version::V1) {
        sql += &format!(" AND NOT EXISTS (SELECT 1 FROM session WHERE id = session_v2.id AND {v1_condition})");
    }
    Ok(sql)
}

/// The first columns of `row` are the ID, the title, the working directory, the update time and the parent's ID.
pub fn create_row_entry(database: &Path, row: &Row) -> SessionEntry {
    SessionEntry {
        id: sqlite::get_text(row, 0).unwrap_or_default(),
        path: database.into(),
        is_in_shared_file: true,
        title: sqlite::get_text(row, 1),
        cwd: sqlite::get_text(row, 2),
        updated: row.get(3).ok().and_then(time::from_millis),
        parent_id: sqlite::get_text(row, 4),
        unique_id: None,
    }
}

/// Whether `title` is the one that a session has until the client generates one.
fn is_placeholder_title(title: &str) -> bool {
    let time = ["New session - ", "Child session - "].iter().find_map(|prefix| title.strip_prefix(prefix));
    time.is_some_and(|time| time.parse::<Timestamp>().is_ok())
}

fn create_header_entry(header: SessionHeader, path: &Path) -> SessionEntry {
    let entry = SessionEntry::from_file(&header.id, path);
    SessionEntry {
        cwd: header.get_cwd().map(str::to_owned),
        updated: header.get_update_time().or(entry.updated),
        title: header.title.filter(|title| !is_placeholder_title(title)),
        ..entry
    }
}

pub fn create_export_entry(header: SessionHeader, messages: &[MessageHeader], path: &Path) -> SessionEntry {
    let entry = create_header_entry(header, path);
    SessionEntry { updated: find_last_message_time(messages).or(entry.updated), ..entry }
}

/// `path` is a file below [`SESSION_FILES_DIRECTORY`].
pub fn read_session_file_entry(path: &Path) -> Result<SessionEntry> {
    let mut header: SessionHeader = json::read_file(path)?;
    let parent_id = header.parent_id.take();
    Ok(SessionEntry { id: files::get_stem(path).into(), parent_id, ..create_header_entry(header, path) })
}
