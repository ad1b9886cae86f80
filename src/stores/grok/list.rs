//! Lists Grok's sessions from the `summary.json` in each session directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::ProjectDirectory;
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::readers::grok::{self, CONTEXT_FILE, SUMMARY_FILE, UPDATES_FILE};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::time::Time;
use crate::support::{files, json, jsonl, text};

/// The number of lines that are searched for the first prompt.
const MAX_PROMPT_SEARCH_LINES: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct SessionSummary {
    info: SessionInfo,
    generated_title: Option<String>,
    session_summary: Option<String>,
    updated_at: Time,
    hidden: Option<bool>,
    session_kind: Option<String>,
    parent_session_id: Option<String>,
}

#[derive(Default, Deserialize)]
struct SessionInfo {
    id: Option<String>,
    cwd: Option<String>,
}

/// `subagents/*/meta.json` in the parent's directory. A fork can contain copies of these files.
#[derive(Deserialize)]
struct SubagentMetadata {
    child_session_id: String,
    parent_session_id: Option<String>,
}

#[derive(Deserialize)]
struct UpdateLine {
    params: Notification,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    session_id: Option<String>,
}

impl SessionSummary {
    fn is_subagent(&self) -> bool {
        self.hidden != Some(false) && self.session_kind.as_ref().is_some_and(|kind| kind.starts_with("subagent"))
    }

    /// The `parent_id` is empty for a sub-agent whose summary has no `parent_session_id`.
    fn into_entry(self, id: &str, log_path: PathBuf, query: &ListQuery) -> Result<SessionEntry> {
        let parent_id = if self.is_subagent() { Some(self.parent_session_id.unwrap_or_default()) } else { None };
        let is_context = log_path.ends_with(CONTEXT_FILE);
        let mut title = text::non_blank(self.generated_title).or(text::non_blank(self.session_summary));
        if title.is_none() && query.needs_titles {
            let parse_prompt = if is_context { grok::context::parse_prompt } else { grok::parse_prompt };
            let prompt = jsonl::find_first(&log_path, MAX_PROMPT_SEARCH_LINES, parse_prompt)?;
            title = prompt.map(SessionEntry::title_from_prompt);
        }
        let mut last_message_time = None;
        if !is_context && query.matches_cwd(self.info.cwd.as_deref()) {
            let log = jsonl::LogFile::open(&log_path)?;
            last_message_time = log.search_backward("\"sessionUpdate\"", grok::parse_message_time)?;
        }
        let updated = last_message_time.or(self.updated_at.0).or_else(|| files::read_mtime(&log_path));
        let cwd = self.info.cwd;
        Ok(SessionEntry {
            id: id.into(),
            path: log_path,
            is_in_shared_file: false,
            title,
            cwd,
            updated,
            parent_id,
            unique_id: None,
        })
    }
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    let directories = listing.list_directories(&files::list_directory(&home.join("sessions"))?);
    let mut listing = listing.merge(Listing::from_files(directories.clone(), |directory| read_entry(directory, query)));
    listing.retain_project_errors(query, |cwd| ProjectDirectory::from_cwd(cwd).name);
    resolve_parent_ids(&mut listing.entries, &directories);
    Ok(listing)
}

/// Replaces each empty `parent_id` with the ID of the session in `directories` that started the sub-agent.
fn resolve_parent_ids(entries: &mut [SessionEntry], directories: &[PathBuf]) {
    let mut unresolved: HashMap<&str, &mut String> = HashMap::new();
    for entry in entries {
        if let Some(parent_id) = &mut entry.parent_id
            && parent_id.is_empty()
        {
            unresolved.insert(&entry.id, parent_id);
        }
    }
    for directory in directories {
        if unresolved.is_empty() {
            break;
        }
        for subagent_id in read_subagent_ids(directory) {
            if let Some(parent_id) = unresolved.remove(subagent_id.as_str()) {
                *parent_id = files::get_name(directory).into();
            }
        }
    }
}

/// The IDs of the sub-agents that the session in `directory` started.
pub fn read_subagent_ids(directory: &Path) -> Vec<String> {
    let mut ids = Vec::new();
    for subagent_directory in files::list_directory(&directory.join("subagents")).unwrap_or_default() {
        if let Ok(metadata) = json::read_file::<SubagentMetadata>(&subagent_directory.join("meta.json"))
            && metadata.parent_session_id.is_none_or(|parent_id| parent_id == files::get_name(directory))
        {
            ids.push(metadata.child_session_id);
        }
    }
    ids
}

/// The update log in `directory`, or else the context file. Empty files are ignored.
fn find_log(directory: &Path) -> Option<PathBuf> {
    let mut paths = [UPDATES_FILE, CONTEXT_FILE].into_iter().map(|name| directory.join(name));
    paths.find(|path| path.metadata().is_ok_and(|metadata| metadata.len() > 0))
}

fn read_entry(directory: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let id = files::get_name(directory);
    let is_requested_by_path = query.path_prefix.is_some_and(|path| path.starts_with(directory));
    if id.starts_with('.') || !query.matches_id(id) || !(is_requested_by_path || query.matches_path(directory)) {
        return Ok(None);
    }
    let summary = match ignore_not_found(json::read_file::<SessionSummary>(&directory.join(SUMMARY_FILE))) {
        Ok(Some(summary)) => summary,
        Err(error) if directory.is_dir() => return Err(error),
        Ok(None) | Err(_) => return Ok(None),
    };
    let is_requested = is_requested_by_path || query.id_prefix == Some(id);
    if summary.hidden == Some(true) && !summary.is_subagent() && !is_requested {
        return Ok(None);
    }
    match find_log(directory) {
        Some(log_path) => summary.into_entry(id, log_path, query).map(Some),
        None if is_requested => Err(Error::at(ErrorCode::Empty, directory, format!("session {id} has no messages"))),
        None => Ok(None),
    }
}

/// The entry for the file at `path`. Both logs in a session directory resolve to the same session.
pub fn read_standalone_entry(path: &Path) -> Result<SessionEntry> {
    let mut summary = SessionSummary::default();
    let mut log_path = path.to_owned();
    let mut fallback_id = files::get_stem(path);
    if path.ends_with(UPDATES_FILE) || path.ends_with(CONTEXT_FILE) {
        let directory = files::get_parent(path);
        summary = json::read_file(&directory.join(SUMMARY_FILE)).unwrap_or_default();
        log_path = find_log(directory).unwrap_or(log_path);
        fallback_id = files::get_name(directory);
    }
    let mut id = summary.info.id.take();
    if id.is_none() {
        id = jsonl::find_first(&log_path, 1, |line| Ok(serde_json::from_slice::<UpdateLine>(line)?.params.session_id))?;
    }
    let entry = summary.into_entry(id.as_deref().unwrap_or(fallback_id), log_path, &ListQuery::WITH_TITLES)?;
    Ok(SessionEntry { parent_id: None, ..entry })
}
