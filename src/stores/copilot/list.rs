//! Listing Copilot's sessions in each of their three layouts.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;

use super::paths::{HISTORY_DIRECTORY, SESSIONS_DIRECTORY, is_history_file};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest;
use crate::readers::copilot::workspace::{WORKSPACE_FILE, WorkspaceMetadata};
use crate::readers::copilot::{self, LOG_FILE};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::{files, json, jsonl};

const MAX_HEADER_LINES: usize = 8;
const MAX_PROMPT_SEARCH_LINES: usize = 50;

#[derive(Deserialize)]
struct HeaderEvent {
    #[serde(rename = "type")]
    kind: String,
    data: SessionStart,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionStart {
    pub session_id: String,
    context: Option<SessionContext>,
}

#[derive(Deserialize)]
struct SessionContext {
    cwd: Option<String>,
}

impl SessionStart {
    /// The `session_id` is empty if the file has no `session.start` event.
    pub fn read(log_path: &Path) -> Result<Self> {
        let start = jsonl::find_first(log_path, MAX_HEADER_LINES, |line| {
            let header: HeaderEvent = serde_json::from_slice(line)?;
            Ok((header.kind == "session.start").then_some(header.data))
        })?;
        Ok(start.unwrap_or_default())
    }
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut history_listing = Listing::default();
    let mut history_paths = history_listing.list_directories(&[home.join(HISTORY_DIRECTORY)]);
    history_paths.retain(|path| is_history_file(path) && !manifest::is_manifest(path) && query.matches_path(path));
    let session_paths = files::list_directory(&home.join(SESSIONS_DIRECTORY))?;
    let mut listing = Listing::from_files(session_paths, |path| read_entry(path, query))
        .merge(history_listing)
        .merge(Listing::from_files(history_paths, |path| read_history_entry(path).map(Some)));
    // A session that was resumed in a later release has files in both layouts. The newest layout is listed first.
    let mut seen_ids = HashSet::new();
    listing.entries.retain(|entry| seen_ids.insert(entry.id.clone()));
    Ok(listing)
}

pub fn list_file(path: &Path) -> Result<Listing> {
    match SessionStart::read(path)?.session_id.as_str() {
        "" if is_history_file(path) => Ok(vec![read_history_entry(path)?].into()),
        "" => {
            let cause = format!("none of the first {MAX_HEADER_LINES} lines is a Copilot `session.start` event");
            Err(Error::at(ErrorCode::Unreadable, path, cause))
        }
        id => Ok(Vec::from_iter(read_log_entry(id, path, &ListQuery::WITH_TITLES)?).into()),
    }
}

/// The document is parsed only if it is not named `session_<id>_<time>.json`.
fn read_history_entry(path: &Path) -> Result<SessionEntry> {
    let id = match files::get_stem(path).strip_prefix("session_").and_then(|rest| rest.rsplit_once('_')) {
        Some((id, _)) => id.to_owned(),
        None => json::read_file::<SessionStart>(path)?.session_id,
    };
    Ok(SessionEntry::from_file(id, path))
}

/// `path` is a session's directory or, in earlier releases, its log.
fn read_entry(path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let (id, log_path) = match files::get_name(path).strip_suffix(".jsonl") {
        Some(id) => (id, path.to_owned()),
        None => (files::get_name(path), path.join(LOG_FILE)),
    };
    if id.starts_with('.') || !query.matches_id(id) || !query.matches_path(&log_path) {
        return Ok(None);
    }
    match log_path.metadata() {
        Ok(_) => read_log_entry(id, &log_path, query),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Err(error.into()),
        // Each start of the client leaves a directory without a log, so it is reported only if its ID is requested.
        Err(_) if query.id_prefix.is_some() && path.join(WORKSPACE_FILE).exists() => {
            Err(Error::at(ErrorCode::Empty, path, format!("session {id} has no messages: {LOG_FILE} does not exist")))
        }
        Err(_) => Ok(None),
    }
}

fn read_log_entry(id: &str, log_path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let WorkspaceMetadata { title, mut cwd, updated } = WorkspaceMetadata::read(log_path);
    if cwd.is_none() {
        cwd = SessionStart::read(log_path)?.context.and_then(|context| context.cwd);
    }
    let mut entry = SessionEntry { id: id.into(), path: log_path.into(), title, cwd, ..SessionEntry::default() };
    if !query.matches(&entry) {
        return Ok(None);
    }
    let log = jsonl::LogFile::open(log_path)?;
    let message_time = log.search_backward("\"timestamp\"", copilot::parse_message_time)?;
    entry.updated = message_time.or(updated).or(log.modified());
    if query.needs_titles && entry.title.is_none() {
        entry.title = match log.find_last("\"session.title_changed\"", copilot::parse_title)? {
            None => {
                log.find_first(MAX_PROMPT_SEARCH_LINES, copilot::parse_prompt)?.map(SessionEntry::title_from_prompt)
            }
            title => title,
        };
    }
    Ok(Some(entry))
}
