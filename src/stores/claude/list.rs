//! Listing the transcripts of a Claude Code home.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use jiff::Timestamp;

use super::paths;
use crate::error::{ErrorCode, Result};
use crate::readers::dialects::claude::Dialect;
use crate::stores::dialects::claude::{self, SidecarMetadata};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::files;

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    let children = listing.list_directories(&files::list_directory(&home.join("projects"))?);
    let (mut transcripts, other_paths): (Vec<_>, Vec<_>) =
        children.into_iter().partition(|path| paths::is_transcript(path));
    let other_paths: HashSet<PathBuf> = other_paths.into_iter().collect();

    let session_directories: Vec<&PathBuf> =
        transcripts.iter().filter_map(|path| other_paths.get(&path.with_extension(""))).collect();
    for directory in session_directories {
        let descendants = listing.walk_files(&directory.join("subagents"));
        transcripts.extend(descendants.into_iter().filter(|path| paths::is_subagent_transcript(path)));
    }
    transcripts.retain(|path| query.matches_id(files::get_stem(path)) && query.matches_path(path));

    let mut listing = listing.merge(Listing::from_files(transcripts, |path| {
        describe_transcript(path, query, other_paths.contains(&path.with_extension("")))
    }));
    retain_newest_copies(&mut listing);
    claude::retain_project_errors(&mut listing, query);
    Ok(listing)
}

pub fn list_file(path: &Path) -> Result<Listing> {
    let Some(mut entry) = describe_transcript(path, &ListQuery::WITH_TITLES, true)? else {
        return Ok(Listing::default());
    };
    if !paths::is_transcript(path) && entry.parent_id.is_none() {
        entry.id = claude::read_session_id(path)?.unwrap_or(entry.id);
    }
    Ok(vec![entry].into())
}

fn describe_transcript(path: &Path, query: &ListQuery, has_directory: bool) -> Result<Option<SessionEntry>> {
    let sidecar = SidecarMetadata { has_directory, ..SidecarMetadata::default() };
    claude::describe_transcript(path, Dialect::Claude, query, sidecar)
}

/// One ID in several project directories is one session: the copy with the newest message, else the largest.
fn retain_newest_copies(listing: &mut Listing) {
    let mut newest: IndexMap<(Option<String>, String), SessionEntry> = IndexMap::with_capacity(listing.entries.len());
    for entry in listing.entries.drain(..) {
        let key = (entry.parent_id.clone(), entry.id.clone());
        if newest.get(&key).is_none_or(|other| rank_copy(&entry) > rank_copy(other)) {
            newest.insert(key, entry);
        }
    }
    // Entering a worktree leaves a transcript without messages under the same ID.
    listing.errors.retain(|list_error| {
        list_error.error.code != ErrorCode::Empty
            || !newest.contains_key(&(None, files::get_stem(&list_error.path).to_owned()))
    });
    listing.entries.extend(newest.into_values());
}

fn rank_copy(entry: &SessionEntry) -> (Option<Timestamp>, Option<u64>) {
    (entry.updated, files::FileVersion::read(&entry.path).map(|version| version.size))
}
