//! The files in `plans/`. Each is named after the `slug` in a session's rows, which forks and follow-up sessions share.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use memchr::memmem;
use rayon::prelude::*;

use crate::error::Result;
use crate::stores::{Home, Session};
use crate::support::files;
use crate::support::json_prefix::JsonPrefix;
use crate::support::jsonl::LogFile;

fn group_plans_by_slug(home: &Home) -> Result<HashMap<String, Vec<PathBuf>>> {
    let mut plans_by_slug: HashMap<String, Vec<PathBuf>> = HashMap::new();
    for path in files::list_directory(&home.join("plans"))? {
        // A sub-agent's plan is `<slug>-agent-<id>.md`.
        let stem = files::get_stem(&path);
        let slug = stem.rsplit_once("-agent-").map_or(stem, |(slug, _)| slug).to_owned();
        plans_by_slug.entry(slug).or_default().push(path);
    }
    Ok(plans_by_slug)
}

/// The plan files that `session` uses, sorted.
pub fn find_plans(home: &Home, session: &Session) -> Result<Vec<PathBuf>> {
    let mut plans_by_slug = group_plans_by_slug(home)?;
    let mut plans = Vec::new();
    if !plans_by_slug.is_empty() {
        plans.extend(read_slugs(&session.path)?.iter().filter_map(|slug| plans_by_slug.remove(slug)).flatten());
    }
    plans.sort();
    Ok(plans)
}

/// By session ID, the plan files whose slug occurs in no other session.
pub fn find_exclusive_plans(home: &Home, sessions: &[&Session]) -> Result<HashMap<String, Vec<PathBuf>>> {
    let mut plans_by_slug = group_plans_by_slug(home)?;
    if plans_by_slug.is_empty() {
        return Ok(HashMap::new());
    }
    let mut owners: HashMap<String, &str> = HashMap::new();
    for session in sessions {
        for slug in read_slugs(&session.path)?.into_iter().filter(|slug| plans_by_slug.contains_key(slug)) {
            owners.entry(slug).or_insert(&session.id);
        }
    }
    if owners.is_empty() {
        return Ok(HashMap::new());
    }
    let mut transcripts = Vec::new();
    for directory in files::list_directory(&home.join("projects"))? {
        transcripts
            .extend(files::list_directory(&directory)?.into_iter().filter(|path| super::paths::is_transcript(path)));
    }
    let slugs: Vec<_> = transcripts.par_iter().map(|path| read_slugs(path)).collect();
    for (path, slugs) in transcripts.iter().zip(slugs) {
        // A transcript that cannot be read may use any plan.
        let Ok(slugs) = slugs else { return Ok(HashMap::new()) };
        for slug in slugs {
            if owners.get(&slug).is_some_and(|&owner| owner != files::get_stem(path)) {
                owners.remove(&slug);
            }
        }
    }
    let mut exclusive: HashMap<String, Vec<PathBuf>> = HashMap::new();
    for (slug, owner) in owners {
        exclusive.entry(owner.to_owned()).or_default().extend(plans_by_slug.remove(&slug).unwrap_or_default());
    }
    Ok(exclusive)
}

fn read_slugs(transcript: &Path) -> Result<HashSet<String>> {
    const KEY: &str = "\"slug\":";
    let finder = memmem::Finder::new(KEY);
    let mut slugs = HashSet::new();
    LogFile::open(transcript)?.scan_blocks_until(|block| {
        for offset in finder.find_iter(block) {
            slugs.extend(JsonPrefix::new(&block[offset + KEY.len()..]).decode::<String>());
        }
        false
    })?;
    Ok(slugs)
}
