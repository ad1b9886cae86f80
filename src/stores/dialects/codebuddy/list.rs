//! Listing the engine's transcripts.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;

use super::paths;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::Event;
use crate::readers::dialects::codebuddy::{self, TitleSource};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::{files, jsonl};

const MAX_ID_SEARCH_LINES: usize = 200;
const TITLE_SEARCH_TAIL_BYTES: usize = 16 << 10;

/// Calls `read_entry` for every transcript in `home` whose path can match `query`.
pub fn list_transcripts(
    home: &Home,
    query: &ListQuery,
    read_entry: impl Fn(&Path) -> Result<Option<SessionEntry>> + Sync,
) -> Result<Listing> {
    let mut listing = Listing::default();
    // The directory name of the project `/` is empty, so its transcripts are directly in `projects`.
    let (mut transcript_paths, project_directories): (Vec<_>, Vec<_>) = files::list_directory(&home.join("projects"))?
        .into_iter()
        .partition(|path| paths::is_transcript(path) && path.is_file());
    let includes_subagents = query.id_prefix.is_none_or(|id| id.starts_with("agent-") || "agent-".starts_with(id));
    let mut subagent_directories: Vec<PathBuf> = Vec::new();
    for path in listing.list_directories(&project_directories) {
        if paths::is_transcript(&path) {
            transcript_paths.push(path);
        } else if includes_subagents && path.extension().is_none() {
            subagent_directories.push(path.join("subagents"));
        }
    }
    let subagent_paths = listing.list_directories(&subagent_directories);
    transcript_paths.extend(subagent_paths.into_iter().filter(|path| paths::is_subagent_transcript(path)));
    transcript_paths.retain(|path| query.matches_id(files::get_stem(path)) && query.matches_path(path));
    let mut listing = listing.merge(Listing::from_files(transcript_paths, read_entry));
    listing.retain_project_errors(query, paths::encode_project_prefix);
    Ok(listing)
}

/// The metadata in the first records of a transcript.
#[derive(Default)]
struct TranscriptHead {
    cwd: Option<String>,
    first_prompt: Option<String>,
    has_records: bool,
    may_have_dialogue: bool,
}

impl TranscriptHead {
    /// Stops at the first line after which all fields are set. `first_prompt` is required only if `needs_prompt`.
    fn read(path: &Path, needs_prompt: bool) -> Result<Self> {
        let mut head = Self::default();
        jsonl::find_first(path, usize::MAX, |line| {
            let record = codebuddy::parse_for_listing(line).inspect_err(|_| head.may_have_dialogue = true)?;
            head.has_records = true;
            head.cwd = head.cwd.take().or(record.cwd);
            for event in record.events {
                head.may_have_dialogue |=
                    matches!(event, Event::Message(_) | Event::Dropped(_) | Event::Unknown { .. });
                head.first_prompt = head.first_prompt.take().or_else(|| event.into_prompt());
            }
            let is_complete =
                head.cwd.is_some() && head.may_have_dialogue && (head.first_prompt.is_some() || !needs_prompt);
            Ok(is_complete.then_some(()))
        })?;
        Ok(head)
    }
}

pub fn read_entry(path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let head = TranscriptHead::read(path, query.needs_titles)?;
    if !head.has_records && files::FileVersion::read(path).is_none_or(|version| version.size > 0) {
        return Err(Error::at(ErrorCode::Unreadable, path, "the file contains no valid transcript record"));
    }
    if !head.may_have_dialogue {
        return Err(Error::at(
            ErrorCode::Empty,
            path,
            "the transcript contains no messages, only commands or metadata",
        ));
    }
    let mut entry = SessionEntry {
        cwd: head.cwd,
        parent_id: paths::get_parent_session_id(path).map(Into::into),
        ..SessionEntry::from_file(files::get_stem(path), path)
    };
    if !query.matches(&entry) {
        return Ok(None);
    }
    entry.updated = find_message_time(path)?.or(entry.updated);
    if query.needs_titles {
        entry.title = read_title(path)?.or(head.first_prompt.map(SessionEntry::title_from_prompt));
    }
    Ok(Some(entry))
}

/// The time of the last message in the transcript at `path`.
pub fn find_message_time(path: &Path) -> Result<Option<Timestamp>> {
    jsonl::LogFile::open(path)?.search_backward("\"timestamp\"", codebuddy::parse_message_time)
}

/// The last of the titles with the highest precedence in `lines`.
fn find_title(lines: &[u8]) -> Option<(TitleSource, String)> {
    ["\"customTitle\"", "\"aiTitle\"", "\"topic\""]
        .into_iter()
        .find_map(|key| jsonl::find_last_in(lines, key, codebuddy::parse_title))
}

/// A title is written only once, at the rename, so the entire file is scanned unless its tail has a custom title.
fn read_title(path: &Path) -> Result<Option<String>> {
    let log = jsonl::LogFile::open(path)?;
    let tail = log.read_tail(TITLE_SEARCH_TAIL_BYTES as u64)?;
    let mut best_title = find_title(&tail);
    if tail.len() == TITLE_SEARCH_TAIL_BYTES && !matches!(best_title, Some((TitleSource::Custom, _))) {
        log.scan_blocks_until(|block| {
            if let Some((source, title)) = find_title(block)
                && best_title.as_ref().is_none_or(|(best_source, _)| source >= *best_source)
            {
                best_title = Some((source, title));
            }
            false
        })?;
    }
    Ok(best_title.map(|(_, title)| title))
}

/// The first `sessionId` in the transcript at `path`.
pub fn read_recorded_id(path: &Path) -> Result<Option<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct SessionIdField {
        session_id: Option<String>,
    }
    jsonl::find_first(path, MAX_ID_SEARCH_LINES, |line| Ok(serde_json::from_slice::<SessionIdField>(line)?.session_id))
}

pub fn list_file(path: &Path) -> Result<Listing> {
    let Some(mut entry) = read_entry(path, &ListQuery::WITH_TITLES)? else { return Ok(Listing::default()) };
    let is_file_renamed = entry.parent_id.is_none() && uuid::Uuid::try_parse(&entry.id).is_err();
    if is_file_renamed && let Some(id) = read_recorded_id(path)? {
        entry.id = id;
    }
    Ok(vec![entry].into())
}
