//! Listing oh-my-pi's session files, and those of their sub-agents.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::paths;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::omp::OmpDialect;
use crate::stores::dialects::pi::{self, HOME_VARIABLE, SESSION_DIRECTORY_VARIABLE, SessionHeader, TitleLine};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::jsonl::LogFile;
use crate::support::{files, text};

/// The size of the longest character in JSON. A title line with less padding may have a truncated title.
const MAX_ENCODED_CHARACTER_SIZE: usize = 6;

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let custom_directory = home.get_env_override(SESSION_DIRECTORY_VARIABLE);
    let is_shared_home = home.get_env_override(HOME_VARIABLE).as_ref() == Some(&home.root);
    // Pi uses the same variables, and lists these directories.
    let is_shared_directory = |directory: &Path| {
        custom_directory.as_deref() == Some(directory)
            || (is_shared_home && files::get_name(directory).starts_with("--"))
    };
    let mut directories = files::list_directory(&home.join("sessions"))?;
    directories.retain(|directory| !files::get_name(directory).starts_with('.') && directory.is_dir());
    directories.extend(custom_directory.clone().filter(|directory| !directories.contains(directory)));
    let mut listing = Listing::default();
    let (mut logs, other_paths): (Vec<_>, Vec<_>) =
        listing.list_directories(&directories).into_iter().partition(|path| files::get_name(path).ends_with(".jsonl"));
    let subagents = list_subagents(&logs, &HashSet::from_iter(other_paths), query);
    logs.retain(|path| query.matches_path(path));
    let sessions =
        Listing::from_files(logs, |path| read_entry(path, query, is_shared_directory(files::get_parent(path))));
    let mut listing = listing.merge(sessions).merge(subagents);
    listing.retain_project_errors(query, |cwd| paths::encode_project_name(&home.env, cwd).trim_suffix("--").to_owned());
    Ok(listing)
}

/// `other_paths` are the siblings of `logs`, among which are their artifacts directories.
fn list_subagents(logs: &[PathBuf], other_paths: &HashSet<PathBuf>, query: &ListQuery) -> Listing {
    let mut listing = Listing::default();
    for parent_path in logs {
        if !paths::get_artifacts_directory(parent_path).is_some_and(|directory| other_paths.contains(&directory)) {
            continue;
        }
        let mut subagent_logs = paths::list_subagent_logs(parent_path);
        subagent_logs.retain(|path| query.matches_path(path));
        listing = listing.merge(Listing::from_files(subagent_logs, |path| read_subagent(path, parent_path, query)));
    }
    listing
}

fn read_subagent(path: &Path, parent_path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let log = LogFile::open(path)?;
    let (_, Some(header)) = pi::read_head(&log)? else { return Ok(None) };
    let (_, Some(parent_header)) = pi::read_head(&LogFile::open(parent_path)?)? else { return Ok(None) };
    // A fork has copies of the original session's sub-agents, with the same IDs.
    if header.parent_session.as_ref().is_some_and(|parent| !parent.contains(&parent_header.id)) {
        return Ok(None);
    }
    let read_name = || Ok(Some(files::get_stem(path).into()));
    let entry = pi::build_entry(&OmpDialect { is_subagent: true }, &log, &header, query, read_name)?;
    Ok(entry.map(|entry| SessionEntry { parent_id: Some(parent_header.id), ..entry }))
}

/// With `requires_title_line`, a file without one is not a session of this client.
pub fn read_entry(path: &Path, query: &ListQuery, requires_title_line: bool) -> Result<Option<SessionEntry>> {
    let log = LogFile::open(path)?;
    let (title_line, header) = pi::read_head(&log)?;
    if requires_title_line && title_line.is_none() {
        return Ok(None);
    }
    let Some(header) = header else {
        let cause = "expected an oh-my-pi header of type `session` as the first or second record";
        return Err(Error::at(ErrorCode::Unreadable, path, cause).hint("restore the file from a backup, or delete it"));
    };
    pi::build_entry(&OmpDialect { is_subagent: false }, &log, &header, query, || Ok(select_title(title_line, &header)))
}

pub fn read_title(path: &Path) -> Result<Option<String>> {
    let (title_line, header) = pi::read_head(&LogFile::open(path)?)?;
    Ok(header.and_then(|header| select_title(title_line, &header)))
}

/// The title line is current, but can be truncated. The header changes only when the client rewrites the file.
fn select_title(title_line: Option<TitleLine>, header: &SessionHeader) -> Option<String> {
    let header_title = text::non_blank(header.title.clone());
    let Some(TitleLine { title, pad, .. }) = title_line else { return header_title };
    let full_title = header_title.filter(|full| pad.len() < MAX_ENCODED_CHARACTER_SIZE && full.starts_with(&title));
    full_title.or(text::non_blank(Some(title)))
}
