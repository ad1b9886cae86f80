//! Listing Gemini CLI's sessions. One session can have several files, of which the client uses the newest.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::paths::{self, MARKER_FILE, SHORT_ID_LENGTH};
use super::projects::ProjectIndex;
use crate::env::Env;
use crate::error::Result;
use crate::manifest;
use crate::readers::dialects::gemini_chat::{ChatMetadata, is_document};
use crate::stores::dialects::gemini_chat::{is_chat_file, is_session_file, read_entry};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::{files, project_paths, text};

/// Whether two files with one ID are one session. The cwd of an older release's directory can be unknown.
pub fn is_same_project(first_cwd: Option<&str>, second_cwd: Option<&str>) -> bool {
    first_cwd.zip(second_cwd).is_none_or(|(first, second)| project_paths::is_same_path(first, second))
}

/// The content of the `chats` directories of a home.
pub struct ChatFiles {
    cwds_by_directory_name: HashMap<String, String>,
    pub session_paths: Vec<PathBuf>,
    subagent_directories: Vec<PathBuf>,
}

impl ChatFiles {
    pub fn scan(home: &Home, query: &ListQuery, listing: &mut Listing) -> Result<Self> {
        let projects = ProjectIndex::read(home)?;
        let requested_cwds = query.project.into_iter().flat_map(|project| project.path_variants());
        let cwd_ancestors = home.env.cwd().ancestors().map(|directory| directory.to_string_lossy().into_owned());
        let cwds_by_directory_name = projects.map_directories_to_cwds(requested_cwds.chain(cwd_ancestors));
        let chats_directories: Vec<PathBuf> =
            projects.directories.iter().map(|directory| directory.join("chats")).collect();
        let (mut session_paths, subagent_directories): (Vec<_>, _) = listing
            .list_directories(&chats_directories)
            .into_iter()
            .partition(|path| is_chat_file(path) || manifest::is_manifest(path));
        session_paths.retain(|path| is_session_file(path));
        Ok(Self { cwds_by_directory_name, session_paths, subagent_directories })
    }

    pub fn get_cwd(&self, path: &Path) -> Option<&str> {
        self.cwds_by_directory_name.get(files::get_name(paths::get_project_directory(path)?)).map(String::as_str)
    }

    /// The files that can match `query`, judged by their paths.
    fn select_paths(&self, query: &ListQuery) -> Vec<PathBuf> {
        // A requested file may be the older of two, so all files with its short ID are selected.
        let requested_file = query.path_prefix.filter(|path| is_session_file(path));
        let id_prefix = query.id_prefix.or(requested_file.and_then(paths::parse_short_id)).unwrap_or_default();
        let id_prefix = text::truncate_chars(id_prefix, SHORT_ID_LENGTH);
        let sessions = self
            .session_paths
            .iter()
            .filter(|path| paths::parse_short_id(path).is_none_or(|id| id.starts_with(id_prefix)));
        let subagents = self
            .subagent_directories
            .iter()
            .flat_map(|directory| paths::list_subagent_files(directory))
            .filter(|path| query.matches_id(files::get_stem(path)));
        let matches_by_cwd: HashMap<&str, bool> =
            self.cwds_by_directory_name.values().map(|cwd| (cwd.as_str(), query.matches_cwd(Some(cwd)))).collect();
        let is_in_project = |path: &PathBuf| {
            self.get_cwd(path).map_or(query.project.is_none(), |cwd| matches_by_cwd.get(cwd) == Some(&true))
        };
        sessions.cloned().chain(subagents).filter(is_in_project).collect()
    }
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    let chats = ChatFiles::scan(home, query, &mut listing)?;
    let mut listing = listing.merge(Listing::from_files(chats.select_paths(query), |path| {
        let needs_title = query.needs_titles && query.matches_path(path);
        read_entry(path, chats.get_cwd(path).map(str::to_owned), needs_title).map(Some)
    }));
    listing.entries = deduplicate_entries(listing.entries);
    Ok(listing)
}

/// Keeps the newest file of each session.
fn deduplicate_entries(entries: Vec<SessionEntry>) -> Vec<SessionEntry> {
    let mut entries_by_id: IndexMap<String, Vec<SessionEntry>> = IndexMap::with_capacity(entries.len());
    for entry in entries {
        entries_by_id.entry(entry.id.clone()).or_default().push(entry);
    }
    let mut newest_entries = Vec::with_capacity(entries_by_id.len());
    for mut copies in entries_by_id.into_values() {
        if copies.len() > 1 {
            copies.sort_by_cached_key(|SessionEntry { path, .. }| {
                let has_marker =
                    paths::get_project_directory(path).is_some_and(|directory| directory.join(MARKER_FILE).exists());
                (ChatMetadata::read_last_updated(path), !is_document(path), has_marker)
            });
        }
        while let Some(mut entry) = copies.pop() {
            entry.cwd = entry.cwd.or_else(|| copies.iter().find_map(|copy| copy.cwd.clone()));
            copies.retain(|copy| !is_same_project(copy.cwd.as_deref(), entry.cwd.as_deref()));
            newest_entries.push(entry);
        }
    }
    newest_entries
}

/// The ID of the last modified session of the project that contains the working directory.
pub fn find_newest_session_id(home: &Home, env: &Env) -> Option<String> {
    let projects = ProjectIndex::read(home).ok()?;
    let directory = env.cwd().ancestors().find_map(|cwd| projects.find_directory(cwd.to_str()?))?;
    let paths = files::list_directory(&directory.join("chats")).ok()?;
    let newest_path =
        paths.into_iter().filter(|path| is_session_file(path)).max_by_key(|path| files::read_mtime(path))?;
    Some(ChatMetadata::read(&newest_path).ok()?.id)
}
