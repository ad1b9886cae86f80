//! Lists the sessions of Cursor's CLI from `meta.json`, and from a session's database where that is insufficient.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::transcripts::{is_transcript, list_transcripts, read_transcript_entry};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::cursor_cli::{SessionMetadata, read_listing_fields};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::time::Time;
use crate::support::{files, json, sqlite, text};

/// The title of a session that has not been named.
const PLACEHOLDER_TITLE: &str = "New Agent";

/// The `meta.json` of newer releases.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SidecarMetadata {
    title: Option<String>,
    cwd: Option<String>,
    updated_at_ms: Time,
    has_conversation: Option<bool>,
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    let directories = listing.list_directories(&files::list_directory(&home.join("chats"))?);
    let mut databases: Vec<PathBuf> = directories.iter().map(|directory| directory.join("store.db")).collect();
    databases.retain(|path| query.matches_id(get_session_id(path)) && path.exists());
    let transcripts = list_transcripts(home, query, &databases.iter().map(|path| get_session_id(path)).collect())?;
    databases.retain(|path| query.matches_path(path));
    let sessions = Listing::from_files(databases, |path| read_database_entry(path, get_session_id(path), query));
    Ok(listing.merge(sessions).merge(transcripts))
}

pub fn read_standalone_entry(path: &Path, query: &ListQuery) -> Result<SessionEntry> {
    if is_transcript(path) {
        return read_transcript_entry(path, query);
    }
    let metadata = sqlite::read_snapshot(path, SessionMetadata::read)?;
    let id = metadata.and_then(|metadata| text::non_blank(metadata.agent_id));
    let id = id.as_deref().unwrap_or(files::get_stem(path));
    read_database_entry(path, id, &ListQuery::WITH_TITLES)?
        .ok_or_else(|| Error::at(ErrorCode::Empty, path, format!("session {id} has no messages")))
}

fn get_session_id(database: &Path) -> &str {
    files::get_name(files::get_parent(database))
}

fn filter_placeholder(title: Option<String>) -> Option<String> {
    text::non_blank(title).filter(|title| title != PLACEHOLDER_TITLE)
}

fn read_database_entry(path: &Path, id: &str, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let sidecar: SidecarMetadata = json::read_file(&path.with_file_name("meta.json")).unwrap_or_default();
    let mut entry = SessionEntry::from_file(id, path);
    entry.title = filter_placeholder(sidecar.title);
    entry.cwd = text::non_blank(sidecar.cwd);
    entry.updated =
        sidecar.updated_at_ms.0.or_else(|| entry.updated.max(files::read_mtime(&files::append_suffix(path, "-wal"))));
    if entry.cwd.is_some() && !query.matches(&entry) {
        return Ok(None);
    }
    if entry.cwd.is_some() && entry.title.is_some() && sidecar.has_conversation == Some(true) {
        return Ok(Some(entry));
    }
    sqlite::read_snapshot(path, |connection| {
        let Some(mut metadata) = SessionMetadata::read(connection)? else { return Ok(None) };
        let title = entry.title.or(filter_placeholder(metadata.name.take()));
        let fields = read_listing_fields(connection, &metadata, query.needs_titles && title.is_none())?;
        Ok(fields.map(|fields| SessionEntry {
            title: title.or(fields.first_prompt.map(SessionEntry::title_from_prompt)),
            cwd: entry.cwd.or(fields.cwd),
            updated: entry.updated.or(metadata.created_at.0),
            ..entry
        }))
    })
}
