//! Listing Kimi Code's sessions from their state files.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::{self, LOG_FILE, STATE_FILE};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::readers::kimi::{parse_message_time, parse_prompt};
use crate::stores::{ListQuery, Listing, SessionEntry};
use crate::support::time::Time;
use crate::support::{files, json, jsonl, text};

pub const MAX_PROMPT_SEARCH_LINES: usize = 50;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionState {
    id: Option<String>,
    cwd: Option<String>,
    work_dir: Option<String>,
    title: Option<String>,
    #[serde(default)]
    updated_at: Time,
    custom: Option<CustomState>,
}

#[derive(Deserialize)]
struct CustomState {
    cwd: Option<String>,
    kimi_cli_session_id: Option<String>,
}

/// A portable log has its state in its first line.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PortableHeader {
    asb_state: Option<SessionState>,
}

impl SessionState {
    /// `None` if `session_directory` has no state file, in which case Kimi does not list it.
    pub fn read(session_directory: &Path) -> Result<Option<Self>> {
        match ignore_not_found(json::read_file(&session_directory.join(STATE_FILE)))? {
            Some(state) => Ok(Some(state)),
            None => ignore_not_found(json::read_file(&session_directory.join("session-meta").join(STATE_FILE))),
        }
    }

    /// The ID of the Kimi CLI session that this one was migrated from.
    pub fn into_legacy_id(self) -> Option<String> {
        self.custom?.kimi_cli_session_id
    }

    fn into_entry(self, id: &str, log_path: PathBuf, query: &ListQuery) -> Result<SessionEntry> {
        let cwd =
            [self.cwd, self.work_dir, self.custom.and_then(|custom| custom.cwd)].into_iter().find_map(text::non_blank);
        let title = match text::non_blank(self.title) {
            None if query.needs_titles => jsonl::find_first(&log_path, MAX_PROMPT_SEARCH_LINES, parse_prompt)?
                .map(SessionEntry::title_from_prompt),
            title => title,
        };
        let mut message_time = None;
        if query.matches_cwd(cwd.as_deref()) {
            message_time = jsonl::LogFile::open(&log_path)?.search_backward("\"context.", parse_message_time)?;
        }
        let updated = message_time.or(self.updated_at.0).or_else(|| files::read_mtime(&log_path));
        Ok(SessionEntry { id: id.into(), path: log_path, title, cwd, updated, ..SessionEntry::default() })
    }
}

pub fn list_sessions(project_directories: &[PathBuf], query: &ListQuery) -> Listing {
    let mut listing = Listing::default();
    let session_directories = listing.list_directories(project_directories);
    let mut listing = listing.merge(Listing::from_files(session_directories, |directory| read_entry(directory, query)));
    listing.retain_project_errors(query, paths::encode_project_name);
    listing
}

fn read_entry(directory: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let id = files::get_name(directory);
    let log_path = paths::get_log_path(directory);
    if paths::is_hidden(directory) || !query.matches_id(id) || !query.matches_path(&log_path) {
        return Ok(None);
    }
    if log_path.exists() {
        return SessionState::read(directory)?.map(|state| state.into_entry(id, log_path, query)).transpose();
    }
    match SessionState::read(directory) {
        Ok(Some(_)) if query.id_prefix.is_some() => Err(Error::at(
            ErrorCode::Empty,
            directory,
            format!("session {id} has no messages: {LOG_FILE} does not exist"),
        )),
        Err(error) if error.code == ErrorCode::Io && directory.is_dir() => Err(error),
        _ => Ok(None),
    }
}

pub fn read_standalone_entry(log_path: &Path) -> Result<SessionEntry> {
    let (state, default_id) = match paths::get_session_directory(log_path) {
        Some(directory) => (SessionState::read(directory).unwrap_or_default(), files::get_name(directory)),
        None => {
            let state =
                jsonl::find_first(log_path, 1, |line| Ok(serde_json::from_slice::<PortableHeader>(line)?.asb_state))?;
            (state, files::get_stem(log_path))
        }
    };
    let mut state = state.unwrap_or_default();
    let id = state.id.take().unwrap_or_else(|| default_id.into());
    state.into_entry(&id, log_path.into(), &ListQuery::WITH_TITLES)
}
