//! The rollout files of a home. A rewound thread has several, and each may be compressed.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::stores::{Home, Listing, Session};
use crate::support::files;

pub const SESSION_DIRECTORIES: [&str; 2] = ["sessions", "archived_sessions"];

/// The IDs in `rollout-<time>-<thread>[_<rollout>].jsonl[.zst]`.
pub struct RolloutName<'a> {
    pub thread_id: &'a str,
    pub rollout_id: &'a str,
}

impl<'a> RolloutName<'a> {
    pub fn parse(path: &'a Path) -> Option<Self> {
        const TIME_LENGTH: usize = "2027-01-02T13-26-03-".len();
        let name = files::get_name(path).trim_suffix(".zst");
        let ids = name.strip_circumfix("rollout-", ".jsonl")?.get(TIME_LENGTH..)?;
        let (thread_id, rollout_id) = ids.split_once('_').unwrap_or((ids, ids));
        Some(Self { thread_id, rollout_id })
    }
}

/// Every rollout, and a listing with an error for each directory that could not be read.
pub fn list_rollouts(home: &Home) -> (Vec<PathBuf>, Listing) {
    let mut listing = Listing::default();
    let children = listing.list_directories(&SESSION_DIRECTORIES.map(|name| home.join(name)));
    let (mut rollouts, year_directories): (Vec<_>, Vec<_>) =
        children.into_iter().partition(|path| files::get_name(path).starts_with("rollout-"));
    // Walking a file yields that file, so a rollout at any depth is found.
    let months: Vec<_> = listing
        .list_directories(&year_directories)
        .into_par_iter()
        .map(|month_directory| {
            let mut errors = Listing::default();
            (errors.walk_files(&month_directory), errors)
        })
        .collect();
    for (paths, errors) in months {
        rollouts.extend(paths);
        listing = listing.merge(errors);
    }
    rollouts.retain(|path| RolloutName::parse(path).is_some());
    (rollouts, listing)
}

/// The files that can be a base of the standalone rollout at `path`: those of its store, else its siblings.
pub fn list_base_candidates(path: &Path) -> Vec<PathBuf> {
    match path.ancestors().find(|directory| SESSION_DIRECTORIES.contains(&files::get_name(directory))) {
        Some(directory) => SESSION_DIRECTORIES
            .iter()
            .flat_map(|name| files::walk_files(&directory.with_file_name(name)))
            .flatten()
            .collect(),
        None => files::list_directory(files::get_parent(path)).unwrap_or_default(),
    }
}

/// The rollouts of a thread, oldest first. Those from before a rewind have responses that the current one lacks.
pub fn list_thread_rollouts(session: &Session) -> Vec<PathBuf> {
    if RolloutName::parse(&session.path).is_none_or(|name| name.rollout_id == name.thread_id) {
        return vec![session.path.clone()];
    }
    let mut paths = list_base_candidates(&session.path);
    paths.retain(|path| RolloutName::parse(path).is_some_and(|name| name.thread_id == session.id));
    paths.sort_by(|left, right| left.file_name().cmp(&right.file_name()));
    paths.dedup_by(|compressed, plain| files::get_stem(compressed) == files::get_name(plain));
    paths
}
