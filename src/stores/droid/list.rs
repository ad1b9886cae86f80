//! Listing Droid's logs from their headers.

use std::path::Path;

use serde::Deserialize;

use super::paths::{self, LOG_SUFFIX, SESSIONS_DIRECTORY};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::droid;
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::jsonl::LogFile;
use crate::support::{files, text};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionHeader {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    title: Option<String>,
    session_title: Option<String>,
    is_session_title_manually_set: Option<bool>,
    /// The directory in which the session started, which determines its project directory.
    pub cwd: Option<String>,
    /// The directory that `/cd` selected.
    last_cwd: Option<String>,
    calling_session_id: Option<String>,
}

impl SessionHeader {
    pub fn read(log: &LogFile) -> Result<Self> {
        let header = log.find_first(1, |line| serde_json::from_slice::<Self>(line).map(Some))?;
        header.filter(|header| header.kind == "session_start").ok_or_else(|| {
            let cause = "expected a Droid header of type `session_start` in the first line";
            Error::at(ErrorCode::Unreadable, log.path, cause)
        })
    }
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    // Older releases store logs directly in `sessions`, not in a project directory.
    let (mut log_paths, project_directories): (Vec<_>, Vec<_>) =
        files::list_directory(&home.join(SESSIONS_DIRECTORY))?.into_iter().partition(|path| is_log(path));
    let mut listing = Listing::default();
    log_paths.extend(listing.list_directories(&project_directories));
    log_paths.retain(|path| is_log(path) && query.matches_path(path));
    // The client names a log after its ID, so other logs are opened only if no file name matches.
    if log_paths.iter().any(|path| query.matches_id(files::get_stem(path))) {
        log_paths.retain(|path| query.matches_id(files::get_stem(path)));
    }
    let mut listing = listing.merge(Listing::from_files(log_paths, |path| read_entry(path).map(Some)));
    listing.retain_project_errors(query, paths::encode_project_name);
    Ok(listing)
}

pub fn read_entry(path: &Path) -> Result<SessionEntry> {
    let log = LogFile::open(path)?;
    let header = SessionHeader::read(&log)?;
    let is_manual_title = header.is_session_title_manually_set == Some(true);
    Ok(SessionEntry {
        // Older releases derive the title from the start of the first message, including its injected context.
        title: [header.title, header.session_title]
            .into_iter()
            .filter_map(text::non_blank)
            .find(|title| is_manual_title || !droid::starts_with_context(title)),
        updated: log.search_backward("\"message\"", droid::parse_message_time)?.or(log.modified()),
        cwd: text::non_blank(header.last_cwd).or(header.cwd),
        parent_id: text::non_blank(header.calling_session_id),
        ..SessionEntry::from_log(text::non_blank(header.id).unwrap_or_else(|| files::get_stem(path).into()), &log)
    })
}

fn is_log(path: &Path) -> bool {
    files::get_name(path).ends_with(LOG_SUFFIX)
}
