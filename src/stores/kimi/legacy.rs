//! The sessions of the older Kimi CLI, which asb only reads.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use serde::Deserialize;

use super::list::{MAX_PROMPT_SEARCH_LINES, SessionState};
use super::paths::{self, LOG_FILE, STATE_FILE};
use crate::error::Result;
use crate::readers::kimi::legacy::{CONTEXT_FILE, find_message_time, parse_prompt};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::{files, json, jsonl, text};

pub const SETTINGS_FILE: &str = "kimi.json";

#[derive(Default, Deserialize)]
struct Settings {
    #[serde(default)]
    work_dirs: Vec<WorkDir>,
}

#[derive(Deserialize)]
struct WorkDir {
    path: String,
}

#[derive(Deserialize)]
struct TitleFields {
    custom_title: Option<String>,
    title: Option<String>,
}

/// Whether `path` is a context file of Kimi CLI, whose lines have a `role` and no `type`.
pub fn is_context_file(path: &Path) -> Result<bool> {
    const MAX_HEAD_LINES: usize = 8;
    let has_role =
        |line: &[u8]| serde_json::from_slice::<serde_json::Value>(line).map(|record| Some(record["role"].is_string()));
    Ok(!path.ends_with(LOG_FILE) && jsonl::find_first(path, MAX_HEAD_LINES, has_role)?.unwrap_or(true))
}

fn hash_project_path(cwd: &str) -> String {
    data_encoding::HEXLOWER.encode(&Md5::digest(cwd))
}

/// The hash in the name of a project directory. For a remote project, the host name precedes it.
fn parse_project_hash(directory: &Path) -> Option<&str> {
    let name = files::get_name(directory);
    if name.starts_with("wd_") || name.starts_with("wm_") {
        return None;
    }
    name.rsplit('_').next().filter(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn is_project_directory(directory: &Path) -> bool {
    parse_project_hash(directory).is_some()
}

/// The IDs of the sessions that `kimi migrate` has copied into Kimi Code's home.
fn list_migrated_ids(home: &Home) -> HashSet<String> {
    let root = if home.is_default { paths::get_default_home(&home.env) } else { home.root.clone() };
    let project_directories = files::list_directory(&root.join("sessions")).unwrap_or_default();
    Listing::default()
        .list_directories(&project_directories)
        .into_iter()
        .filter(|directory| files::get_name(directory).starts_with("ses_"))
        .filter_map(|directory| SessionState::read(&directory).ok()??.into_legacy_id())
        .collect()
}

fn read_stored_title(context_path: &Path) -> Option<String> {
    if !context_path.ends_with(CONTEXT_FILE) {
        return None;
    }
    let read_fields = |name| json::read_file::<TitleFields>(&context_path.with_file_name(name)).ok();
    let custom_title = read_fields(STATE_FILE).and_then(|state| state.custom_title);
    // Earlier releases store the title in `metadata.json`.
    text::non_blank(custom_title.or_else(|| read_fields("metadata.json")?.title.filter(|title| title != "Untitled")))
}

fn read_entry(id: &str, context_path: &Path, needs_title: bool) -> Result<SessionEntry> {
    let mut title = read_stored_title(context_path);
    if title.is_none() && needs_title {
        title = jsonl::find_first(context_path, MAX_PROMPT_SEARCH_LINES, parse_prompt)?
            .map(SessionEntry::title_from_prompt);
    }
    let entry = SessionEntry::from_file(id, context_path);
    Ok(SessionEntry { title, updated: find_message_time(context_path).or(entry.updated), ..entry })
}

pub fn read_standalone_entry(path: &Path) -> Result<SessionEntry> {
    let id =
        if path.ends_with(CONTEXT_FILE) { files::get_name(files::get_parent(path)) } else { files::get_stem(path) };
    read_entry(id, path, true)
}

/// An unreadable settings file is an error of `listing`, and gives an empty map.
fn read_cwds_by_hash(home: &Home, listing: &mut Listing) -> HashMap<String, String> {
    let path = home.join(SETTINGS_FILE);
    match json::read_or_default::<Settings>(&path) {
        Ok(settings) => {
            settings.work_dirs.into_iter().map(|WorkDir { path }| (hash_project_path(&path), path)).collect()
        }
        Err(error) => {
            listing.add_result(&path, Err(error));
            HashMap::new()
        }
    }
}

pub fn list_sessions(home: &Home, mut project_directories: Vec<PathBuf>, query: &ListQuery) -> Listing {
    let mut listing = Listing::default();
    let cwds_by_hash = read_cwds_by_hash(home, &mut listing);
    let get_cwd = |directory: &Path| cwds_by_hash.get(parse_project_hash(directory)?).map(String::as_str);
    project_directories.retain(|directory| query.matches_cwd(get_cwd(directory)));
    // A migrated session is listed as its copy, but can still be requested by its ID or path.
    let is_lookup = query.id_prefix.is_some() || query.path_prefix.is_some();
    let migrated_ids = if is_lookup { HashSet::new() } else { list_migrated_ids(home) };

    let session_paths = listing.list_directories(&project_directories);
    listing.merge(Listing::from_files(session_paths, |path| {
        let (id, context_path) = match files::get_name(path).strip_suffix(".jsonl") {
            Some(id) if path.with_file_name(id).join(CONTEXT_FILE).exists() => return Ok(None),
            Some(id) => (id, path.to_owned()),
            None => (files::get_name(path), path.join(CONTEXT_FILE)),
        };
        let is_selected = !paths::is_hidden(path)
            && query.matches_id(id)
            && query.matches_path(&context_path)
            && !migrated_ids.contains(id);
        if !is_selected || !context_path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Ok(None);
        }
        let cwd = get_cwd(files::get_parent(path)).map(Into::into);
        Ok(Some(SessionEntry { cwd, ..read_entry(id, &context_path, query.needs_titles)? }))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn project_directory_is_named_by_the_md5_of_its_cwd() {
        assert_eq!(hash_project_path("/home/dev/shop"), "11e9fe063b91149eb10c6daf331adfaa");
        assert!(is_project_directory(Path::new(&format!("ssh_{}", hash_project_path(r"C:\work\shop")))));
        assert!(!is_project_directory(Path::new(&format!("wm_{}", hash_project_path("x")))));
    }
}
