//! Listing Qwen Code's sessions from the first and last lines of their files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::{self, is_session_log, is_subagent_log};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dialects::gemini_chat::is_document;
use crate::readers::qwen;
use crate::stores::dialects::gemini_chat;
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::jsonl::{self, LogFile};
use crate::support::{files, hash, text};

/// The tail sizes in which the title is searched. The client repeats it, so that it is within the larger one.
const TITLE_TAIL_SIZES: [u64; 2] = [4 << 10, 64 << 10];
const MAX_HEAD_LINES: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FirstRecord {
    session_id: String,
    cwd: Option<String>,
    #[serde(default)]
    is_sidechain: bool,
}

pub fn read_entry(path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let log = LogFile::open(path)?;
    let first_record = log.find_first(MAX_HEAD_LINES, |line| serde_json::from_slice(line).map(Some))?;
    let Some(FirstRecord { session_id, cwd, is_sidechain }) = first_record else {
        if files::FileVersion::read(path).is_some_and(|version| version.size == 0) {
            return Err(Error::at(ErrorCode::Empty, path, "the file is empty"));
        }
        let cause = format!("none of the first {MAX_HEAD_LINES} lines is a Qwen Code record with a `sessionId`");
        return Err(Error::at(ErrorCode::Unreadable, path, cause));
    };
    // A sub-agent's records have its parent's ID.
    let id = if is_sidechain || is_session_log(path) { files::get_stem(path) } else { &session_id };
    let mut entry = SessionEntry { cwd, ..SessionEntry::from_log(id, &log) };
    entry.parent_id = is_sidechain.then_some(session_id);
    if !query.matches(&entry) {
        return Ok(None);
    }
    entry.updated = log.search_backward("\"timestamp\"", qwen::parse_message_time)?.or(entry.updated);
    if query.needs_titles {
        entry.title = read_title(&log)?;
    }
    Ok(Some(entry))
}

fn read_title(log: &LogFile) -> Result<Option<String>> {
    let custom_title = TITLE_TAIL_SIZES
        .into_iter()
        .find_map(|size| jsonl::find_last_in(&log.read_tail(size).ok()?, "\"custom_title\"", qwen::parse_title));
    match text::non_blank(custom_title) {
        Some(title) => Ok(Some(title)),
        None => Ok(log.find_first(MAX_HEAD_LINES, qwen::parse_prompt)?.map(SessionEntry::title_from_prompt)),
    }
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    if gemini_chat::is_filesystem_root(home) {
        return Ok(Listing::default());
    }
    let cwd = query.project.map_or(home.env.cwd(), |project| project.path());
    let listing = list_runtime_directory(&home.root, cwd, query)?;
    let runtime_directory = paths::resolve_runtime_directory(home, cwd);
    if files::is_same_file(&runtime_directory, &home.root) {
        return Ok(listing);
    }
    Ok(listing.merge(list_runtime_directory(&runtime_directory, cwd, query)?))
}

fn list_runtime_directory(runtime_directory: &Path, cwd: &Path, query: &ListQuery) -> Result<Listing> {
    let logs = list_logs(runtime_directory, query)?;
    let documents = list_documents(runtime_directory, cwd, query, &logs)?;
    Ok(logs.merge(documents))
}

fn join_paths(directories: &[PathBuf], name: &str) -> Vec<PathBuf> {
    directories.iter().map(|directory| directory.join(name)).collect()
}

fn list_logs(runtime_directory: &Path, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    let project_directories = files::list_directory(&runtime_directory.join("projects"))?;
    let (mut log_paths, mut archive_directories): (Vec<_>, Vec<_>) = listing
        .list_directories(&join_paths(&project_directories, "chats"))
        .into_iter()
        .partition(|path| is_session_log(path));
    archive_directories.retain(|path| files::get_name(path) == "archive");
    let mut archived_paths = listing.list_directories(&archive_directories);
    if !archived_paths.is_empty() {
        let active_paths: HashSet<&PathBuf> = log_paths.iter().collect();
        archived_paths.retain(|path| {
            is_session_log(path)
                && !active_paths.contains(&files::get_parent(path).with_file_name(files::get_name(path)))
        });
        log_paths.extend(archived_paths);
    }

    let subagent_directories = listing.list_directories(&join_paths(&project_directories, "subagents"));
    log_paths.extend(listing.list_directories(&subagent_directories).into_iter().filter(|path| is_subagent_log(path)));
    log_paths.retain(|path| query.matches_id(files::get_stem(path)) && query.matches_path(path));
    let mut listing = listing.merge(Listing::from_files(log_paths, |path| read_entry(path, query)));
    listing.retain_project_errors(query, paths::encode_project_name);
    Ok(listing)
}

/// The sessions that early releases stored as Gemini CLI documents, except those that are also in `logs`.
fn list_documents(runtime_directory: &Path, cwd: &Path, query: &ListQuery, logs: &Listing) -> Result<Listing> {
    let mut listing = Listing::default();
    let project_directories = files::list_directory(&runtime_directory.join("tmp"))?;
    let mut document_paths = listing.list_directories(&join_paths(&project_directories, "chats"));
    document_paths.retain(|path| gemini_chat::is_session_file(path) && is_document(path) && query.matches_path(path));
    if document_paths.is_empty() {
        return Ok(Listing::default());
    }
    // A document has no cwd, so the hash that names its directory is compared with those of the candidates.
    let recorded_cwds: HashSet<String> = logs.entries.iter().filter_map(|entry| entry.cwd.clone()).collect();
    let requested_cwds = query.project.into_iter().flat_map(|project| project.path_variants());
    let mut cwds_by_hash = HashMap::new();
    for candidate in recorded_cwds.into_iter().chain(requested_cwds).chain([cwd.to_string_lossy().into_owned()]) {
        cwds_by_hash.insert(hash::hash_bytes(&candidate), candidate.clone());
        cwds_by_hash.insert(paths::hash_project_path(&candidate), candidate);
    }
    let mut listing = listing.merge(Listing::from_files(document_paths, |path| {
        let cwd = cwds_by_hash.get(files::get_name(files::get_parent(files::get_parent(path)))).cloned();
        if !query.matches_cwd(cwd.as_deref()) {
            return Ok(None);
        }
        gemini_chat::read_entry(path, cwd, query.needs_titles).map(Some)
    }));
    let log_ids: HashSet<&str> = logs.entries.iter().map(|entry| entry.id.as_str()).collect();
    listing.entries.retain(|entry| !log_ids.contains(entry.id.as_str()));
    Ok(listing)
}
