//! `projects/<key>/agent-transcripts`: logs that mirror the sessions of the CLI and of the editor, without tool
//! results. For some sessions they are the only copy.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::Result;
use crate::readers::Event;
use crate::readers::cursor_cli::record;
use crate::stores::dialects::cursor::list_editor_session_ids;
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::jsonl::LogFile;
use crate::support::{files, json, text};

const TRANSCRIPTS_DIRECTORY: &str = "agent-transcripts";
const SUBAGENTS_DIRECTORY: &str = "subagents";

/// The `.workspace-trusted` file of a project.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TrustMarker {
    workspace_path: String,
}

pub fn is_transcript(path: &Path) -> bool {
    files::get_name(path).ends_with(".jsonl")
}

/// The `agent-transcripts` directory of each project that has one.
pub fn list_transcript_directories(home: &Home) -> Result<Vec<PathBuf>> {
    let projects = files::list_directory(&home.join("projects"))?;
    Ok(projects
        .into_iter()
        .map(|project| project.join(TRANSCRIPTS_DIRECTORY))
        .filter(|directory| directory.is_dir())
        .collect())
}

/// The transcripts of the sessions that are neither in `database_ids` nor in the editor's database.
pub fn list_transcripts(home: &Home, query: &ListQuery, database_ids: &HashSet<&str>) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut paths = Vec::new();
    for directory in list_transcript_directories(home)? {
        paths.extend(listing.walk_files(&directory));
    }
    paths.retain(|path| is_transcript(path) && query.matches_id(files::get_stem(path)) && query.matches_path(path));
    let mut editor_ids = HashSet::new();
    if home.is_default && !paths.is_empty() {
        editor_ids.extend(list_editor_session_ids(&home.env));
    }
    // A session that changed its project or its layout has several files, of which the largest is listed.
    paths.retain(|path| get_file_size(path) > 0);
    paths.sort_by_cached_key(|path| std::cmp::Reverse(get_file_size(path)));
    let mut listed_ids = HashSet::new();
    paths.retain(|path| {
        let id = files::get_stem(path);
        !database_ids.contains(id) && !editor_ids.contains(id) && listed_ids.insert(id.to_owned())
    });
    Ok(listing.merge(Listing::from_files(paths, |path| read_transcript_entry(path, query).map(Some))))
}

fn get_file_size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

pub fn read_transcript_entry(path: &Path, query: &ListQuery) -> Result<SessionEntry> {
    let log = LogFile::open(path)?;
    let mut entry = SessionEntry::from_log(files::get_stem(path), &log);
    let first_prompt =
        log.find_first(20, |line| Ok(record::parse_user_events(line).into_iter().find_map(Event::into_prompt)))?;
    entry.title = first_prompt.map(SessionEntry::title_from_prompt);
    entry.cwd =
        log.find_first(4, |line| Ok(record::parse_workspace_path(line)))?.or_else(|| find_project_cwd(path, query));
    // Only prompts have times, and only in newer releases.
    let last_prompt_time = log.search_backward("<user_query>", |line| {
        Ok(record::parse_user_events(line).into_iter().find_map(Event::into_message).map(|message| message.time))
    })?;
    entry.updated = last_prompt_time.flatten().or(entry.updated);
    let directory = files::get_parent(path);
    if files::get_name(directory) == SUBAGENTS_DIRECTORY {
        entry.parent_id = Some(files::get_name(files::get_parent(directory)).into());
    }
    Ok(entry)
}

fn find_project_cwd(transcript: &Path, query: &ListQuery) -> Option<String> {
    let project_directory =
        transcript.ancestors().find(|ancestor| files::get_name(ancestor) == TRANSCRIPTS_DIRECTORY)?.parent()?;
    if let Ok(marker) = json::read_file::<TrustMarker>(&project_directory.join(".workspace-trusted")) {
        return Some(marker.workspace_path);
    }
    // The directory name keeps only ASCII letters and digits, so it can be matched against a path but not decoded.
    let key = text::to_slug(files::get_name(project_directory), "");
    query.project?.path_variants().find(|cwd| cwd.is_ascii() && text::to_slug(cwd, "") == key)
}
