//! Finding the sessions at a path. A file inside a store is listed through that store, with its title and artifacts.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;

use super::{Selector, SessionList};
use crate::env::Env;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::manifest;
use crate::stores::archive::{self, BackupDirectory};
use crate::stores::{AGENTS, Agent, FilePrefix, FormatMatch, Home, ListQuery, Listing};
use crate::support::files;

/// Splits `<database>/<id>` into the database and the session ID. Any other `input` has no ID.
pub fn split_session_id(input: &Path) -> (PathBuf, Option<String>) {
    match input.parent() {
        Some(database) if database.is_file() => (database.to_owned(), Some(files::get_name(input).to_owned())),
        _ => (input.to_owned(), None),
    }
}

/// The sessions in the file or under the directory `path`.
pub fn find_at_path(env: &Env, selector: &Selector, path: &Path, query: &ListQuery) -> Result<SessionList> {
    let is_directory = path.metadata().with_path(path)?.is_dir();
    if let Some(backup) = BackupDirectory::find_enclosing(path)? {
        let (mut sessions, errors) = archive::list_stored_sessions(env, &backup, path, selector.from)?;
        sessions.retain(|session| query.matches_id(&session.id) && query.matches_cwd(session.cwd.as_deref()));
        return Ok(SessionList { sessions, errors, skipped_newer: None });
    }
    if !is_directory {
        return find_in_file(env, selector, path, query);
    }
    let mut list = match find_in_enclosing_store(env, selector, path, query) {
        Some(list) => list,
        None => scan_directory(env, selector, path, query),
    };
    let excluded = list_excluded_directories(env, selector);
    list.sessions.retain(|session| !is_under_any(&session.path, &excluded));
    list.errors.retain(|list_error| !is_under_any(&list_error.path, &excluded));
    Ok(list)
}

fn find_in_file(env: &Env, selector: &Selector, path: &Path, query: &ListQuery) -> Result<SessionList> {
    let agent = match selector.from {
        Some(agent) => agent,
        None => detect_agent(env, path, AGENTS)?.ok_or_else(|| new_unknown_format_error(path))?,
    };
    let mut is_unlisted_in_store = false;
    if let Some(home_path) = split_at_home_root(agent, path) {
        let list = list_home_path(env, selector, agent, &home_path, query);
        if !list.sessions.is_empty() {
            return Ok(list);
        }
        // Either `query` excludes the session, or the store does not list the file.
        let entire_home = HomePath { relative: PathBuf::new(), ..home_path };
        let store_sessions = list_home_path(env, selector, agent, &entire_home, &ListQuery::default()).sessions;
        if store_sessions.iter().any(|session| files::is_same_file(&session.path, path)) {
            return Ok(list);
        }
        is_unlisted_in_store = !store_sessions.is_empty();
    }
    let mut list = list_standalone_file(agent, path, query).with_path(path)?;
    for session in &mut list.sessions {
        session.is_unlisted_in_store = is_unlisted_in_store;
    }
    Ok(list)
}

/// The sessions under `directory`, if it is in a home of the `--from` agent or else in a default home, and has any.
fn find_in_enclosing_store(env: &Env, selector: &Selector, directory: &Path, query: &ListQuery) -> Option<SessionList> {
    let agents = match selector.from {
        Some(agent) => vec![agent],
        None => AGENTS.iter().copied().filter(|agent| is_in_any_home(env, &agent.get_homes(env), directory)).collect(),
    };
    for agent in agents {
        let Some(home_path) = split_at_home_root(agent, directory) else { continue };
        let list = list_home_path(env, selector, agent, &home_path, query);
        if !list.sessions.is_empty() {
            return Some(list);
        }
    }
    None
}

/// Detects the format of every file under `directory`, and lists the stores and the standalone files among them.
fn scan_directory(env: &Env, selector: &Selector, directory: &Path, query: &ListQuery) -> SessionList {
    let mut failures = Listing::default();
    let mut paths = failures.walk_files(directory);
    paths.retain(|path| !manifest::is_manifest(path) && !files::get_name(path).starts_with(".asb-") && path.is_file());
    let default_homes: Vec<Home> = AGENTS.iter().flat_map(|agent| agent.get_homes(env)).collect();
    let detections: Vec<_> = paths.par_iter().map(|path| classify_file(env, selector, &default_homes, path)).collect();

    let mut agents_by_home = IndexMap::new();
    for (path, detection) in paths.iter().zip(&detections) {
        if let Ok(Some(agent)) = *detection
            && let Some(home_path) = split_at_home_root(agent, path)
        {
            agents_by_home.insert((agent.name, home_path.root), agent);
        }
    }

    // A store that is inside `directory`, or contains it, is listed as a store. Its other files are not sessions.
    let mut list = SessionList::default();
    let mut store_roots = Vec::new();
    for ((_, root), agent) in agents_by_home {
        let home_path = HomePath { relative: directory.strip_prefix(&root).map_or_default(Path::to_owned), root };
        if !list_home_path(env, selector, agent, &home_path, &ListQuery::default()).sessions.is_empty() {
            list = list.merge(list_home_path(env, selector, agent, &home_path, query));
            store_roots.push(home_path.root);
        }
    }

    for (path, detection) in paths.iter().zip(detections) {
        if store_roots.iter().any(|root| path.starts_with(root)) {
            continue;
        }
        let Some(agent) = detection.transpose() else { continue };
        match agent.and_then(|agent| list_standalone_file(agent, path, query)) {
            Ok(file_list) => list = list.merge(file_list),
            Err(error) => failures.add_result(path, Err(error)),
        }
    }
    list.errors.extend(failures.errors);
    list
}

/// The agent of a file in a directory scan; `None` if it is skipped. A JSONL file in no supported format is an error,
/// except in an agent's home, which has indexes and logs as well as sessions.
fn classify_file(
    env: &Env,
    selector: &Selector,
    default_homes: &[Home],
    path: &Path,
) -> Result<Option<&'static Agent>> {
    let agent = detect_agent(env, path, selector.from.as_ref().map_or(AGENTS, std::slice::from_ref))?;
    if agent.is_none()
        && files::get_name(path).ends_with(".jsonl")
        && detect_agent(env, path, AGENTS)?.is_none()
        && !is_in_any_home(env, default_homes, path)
    {
        return Err(new_unknown_format_error(path));
    }
    Ok(agent)
}

/// The candidate whose format the file has. Among several, one whose default home contains the file is preferred, then
/// the better match, then the earlier candidate.
fn detect_agent(env: &Env, path: &Path, candidates: &[&'static Agent]) -> Result<Option<&'static Agent>> {
    let prefix = FilePrefix::read(path)?;
    let mut best = None;
    for &agent in candidates.iter().rev() {
        let format_match = agent.store.detect_format(&prefix);
        if format_match == FormatMatch::None {
            continue;
        }
        let rank = (is_in_any_home(env, &agent.get_homes(env), path), format_match);
        if best.is_none_or(|(best_rank, _)| rank >= best_rank) {
            best = Some((rank, agent));
        }
    }
    Ok(best.map(|(_, agent)| agent))
}

/// Ignores a home that is the current directory. An agent that stores its history in the project has such a home.
fn is_in_any_home(env: &Env, homes: &[Home], path: &Path) -> bool {
    homes.iter().any(|home| home.root != env.cwd() && path.starts_with(&home.root))
}

fn new_unknown_format_error(path: &Path) -> Error {
    Error::at(ErrorCode::Unreadable, path, "not a session in any format that asb knows")
}

fn list_standalone_file(agent: &'static Agent, path: &Path, query: &ListQuery) -> Result<SessionList> {
    Ok(SessionList::from_listing(agent, None, agent.store.list_file(path, query)?, query))
}

/// A path in an agent's home.
struct HomePath {
    root: PathBuf,
    /// Empty for the home itself.
    relative: PathBuf,
}

/// Finds the home of `agent` that contains `path`, as given or else with the links in its parent resolved.
fn split_at_home_root(agent: &Agent, path: &Path) -> Option<HomePath> {
    let session_roots = agent.store.get_session_roots();
    if let Some(home_path) = split_at_session_root(session_roots, path) {
        return Some(home_path);
    }
    let canonical_parent = files::canonicalize_simplified(path.parent()?).ok()?;
    split_at_session_root(session_roots, &canonical_parent.join(path.file_name()?))
}

/// The home is the nearest ancestor from which one of `session_roots` leads to `path`, or `path` itself if it has one.
fn split_at_session_root(session_roots: &[&str], path: &Path) -> Option<HomePath> {
    for root in path.ancestors() {
        for session_root in session_roots {
            let session_root = root.join(session_root);
            if path.starts_with(&session_root) || (root == path && session_root.exists()) {
                return Some(HomePath { root: root.to_owned(), relative: path.strip_prefix(root).ok()?.to_owned() });
            }
        }
    }
    None
}

/// Lists the part of a store that is at or under `home_path`.
fn list_home_path(
    env: &Env,
    selector: &Selector,
    agent: &'static Agent,
    home_path: &HomePath,
    query: &ListQuery,
) -> SessionList {
    let home = Home { external_index: selector.external_index.clone(), ..agent.get_home_at(env, &home_path.root) };
    let path_prefix = (!home_path.relative.is_empty()).then(|| home.root.join(&home_path.relative));
    let mut list = SessionList::list_home(agent, home, &ListQuery { path_prefix: path_prefix.as_deref(), ..*query });
    if let Some(prefix) = &path_prefix {
        list.errors.retain(|list_error| list_error.path.starts_with(prefix) || prefix.starts_with(&list_error.path));
    }
    list
}

/// The canonical paths of `$ASB_HOME` and, unless an agent or a session is specified, of the target's homes.
fn list_excluded_directories(env: &Env, selector: &Selector) -> Vec<PathBuf> {
    let mut directories = vec![env.asb_home()];
    if let (Some(target), None, None) = (selector.except, selector.from, &selector.session) {
        match &selector.target_home {
            Some(home) => directories.push(home.clone()),
            None => directories.extend(target.get_homes(env).into_iter().map(|home| home.root)),
        }
    }
    directories.iter().flat_map(|directory| files::canonicalize_simplified(directory)).collect()
}

fn is_under_any(path: &Path, canonical_directories: &[PathBuf]) -> bool {
    !canonical_directories.is_empty()
        && files::canonicalize_simplified(path).is_ok_and(|canonical_path| {
            canonical_directories.iter().any(|directory| canonical_path.starts_with(directory))
        })
}
