//! Lists DSH's sessions from the first lines of their logs and from the client's cache.

use std::path::Path;

use serde::Deserialize;

use super::{paths, update_time};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dsh::{self, TitleSource};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::json::{self, BorrowedStr};
use crate::support::jsonl::LogFile;
use crate::support::{files, text};

const MAX_HEAD_LINES: usize = 200;

/// Whether to list the sessions that the web UI creates in advance, in which no turn has started.
#[derive(Clone, Copy, PartialEq)]
pub enum BlankSessions {
    Include,
    Exclude,
}

/// The session header. For any other event, only `kind` is used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeaderLine<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    id: Option<String>,
    cwd: Option<String>,
    origin: Option<BorrowedStr<'a>>,
    parent_session: Option<String>,
}

#[derive(Deserialize)]
struct CacheFile {
    record: CacheRecord,
}

#[derive(Deserialize)]
struct CacheRecord {
    rows: CacheRows,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CacheRows {
    title: CacheRow<String>,
    session_list_metadata: CacheRow<ListMetadata>,
}

#[derive(Default, Deserialize)]
struct CacheRow<T> {
    val: Option<T>,
}

#[derive(Default, Deserialize)]
struct ListMetadata {
    blank: Option<bool>,
}

impl CacheRows {
    fn read(home: &Home, id: &str) -> Option<Self> {
        if !files::is_single_component(id) {
            return None;
        }
        let path = home.join(paths::CACHE_DIRECTORY).join(format!("{id}.json"));
        Some(json::read_file::<CacheFile>(&path).ok()?.record.rows)
    }

    /// The cache can be stale, but a session with a turn never becomes blank again.
    fn has_turn(&self) -> bool {
        self.session_list_metadata.val.as_ref().is_some_and(|metadata| metadata.blank == Some(false))
    }
}

pub fn list_sessions(home: &Home, query: &ListQuery, blank_sessions: BlankSessions) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut directories = listing.list_directories(&files::list_directory(&home.join("sessions"))?);
    let name_prefix = paths::escape_name(query.id_prefix.unwrap_or_default());
    directories.retain(|directory| {
        files::get_name(directory).starts_with(&name_prefix)
            && (query.matches_path(directory) || query.path_prefix.is_some_and(|path| path.starts_with(directory)))
    });
    let sessions = Listing::from_files(directories, |directory| read_entry(home, directory, query, blank_sessions));
    let mut listing = listing.merge(sessions);
    listing.retain_project_errors(query, |cwd| paths::get_project_directory_name(cwd).trim_end_matches('-').to_owned());
    Ok(listing)
}

/// The entry for the newest log in the session's `directory`.
fn read_entry(
    home: &Home,
    directory: &Path,
    query: &ListQuery,
    blank_sessions: BlankSessions,
) -> Result<Option<SessionEntry>> {
    let Some(path) = paths::list_logs(directory)?.pop() else { return Ok(None) };
    let log = LogFile::open(&path)?;
    let mut entry = read_header(&log)?;
    if !query.matches(&entry) {
        return Ok(None);
    }
    let cache = CacheRows::read(home, &entry.id).unwrap_or_default();
    if blank_sessions == BlankSessions::Exclude && !cache.has_turn() && is_blank(&log)? {
        return Ok(None);
    }
    entry.updated = update_time::find_update_time(&log)?;
    if query.needs_titles {
        // The reader reports corruption after the header.
        entry.title = text::non_blank(cache.title.val).or_else(|| find_title(&log).ok()?);
    }
    Ok(Some(entry))
}

pub fn read_standalone_entry(path: &Path) -> Result<SessionEntry> {
    let log = LogFile::open(path)?;
    let entry = read_header(&log)?;
    Ok(SessionEntry { title: find_title(&log)?, updated: update_time::find_update_time(&log)?, ..entry })
}

fn read_header(log: &LogFile) -> Result<SessionEntry> {
    let entry = log.find_first(MAX_HEAD_LINES, |line| {
        let HeaderLine { kind, id, cwd, origin, parent_session } = serde_json::from_slice(line)?;
        if &*kind != "session" {
            return Ok(None);
        }
        let is_subagent = origin.as_deref() == Some("subagent");
        let parent_id = if is_subagent { Some(parent_session.unwrap_or_default()) } else { None };
        Ok(id.map(|id| SessionEntry { cwd, parent_id, ..SessionEntry::from_log(id, log) }))
    })?;
    entry.ok_or_else(|| Error::at(ErrorCode::Unreadable, log.path, "the log has no DSH session header"))
}

/// Whether `log` has no turn. A log of [`MAX_HEAD_LINES`] or more lines is assumed to have one.
fn is_blank(log: &LogFile) -> Result<bool> {
    let mut line_count = 0;
    let turn = log.find_first(MAX_HEAD_LINES, |line| {
        let HeaderLine { kind, .. } = serde_json::from_slice(line)?;
        line_count += 1;
        let has_turn = matches!(&*kind, "turn/start" | "user/message") || line_count >= MAX_HEAD_LINES;
        Ok(has_turn.then_some(()))
    })?;
    Ok(turn.is_none())
}

/// The last title in the first [`MAX_HEAD_LINES`] lines of `log`, or else a title from the first prompt.
fn find_title(log: &LogFile) -> Result<Option<String>> {
    let mut title = None;
    let mut first_prompt = None;
    log.find_first(MAX_HEAD_LINES, |line| {
        match dsh::parse_title_source(line)? {
            Some(TitleSource::Title(text)) => title = Some(text),
            Some(TitleSource::Prompt(text)) if first_prompt.is_none() => first_prompt = Some(text),
            _ => {}
        }
        Ok(None::<()>)
    })?;
    Ok(text::non_blank(title).or(first_prompt.map(SessionEntry::title_from_prompt)))
}
