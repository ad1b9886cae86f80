//! Choosing the session that `asb resume` continues.

use std::collections::{HashMap, HashSet};

use crate::catalog::{self, Selector};
use crate::cut::{Journal, SessionLinks};
use crate::env::{Env, Project};
use crate::error::{Error, ErrorCode, Result};
use crate::search::Needle;
use crate::stores::Session;

/// A session that can be resumed.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// The session, with its title.
    pub session: Session,
    /// Whether its working directory is in the selected project, or else in the current one, or in a worktree of it.
    pub is_in_project: bool,
    /// The agent name and the ID of the newer copy that supersedes it.
    pub successor: Option<(String, String)>,
}

/// The sessions that `selector` matches, newest first: those of the project before the others, and in each of these
/// groups the superseded ones last.
pub fn list_candidates(env: &Env, selector: &Selector) -> Result<Vec<Candidate>> {
    let projects = get_project(env, selector).list_worktrees(env);
    let sessions = catalog::find(env, &Selector { titles: true, ..selector.clone() })?.sessions;
    // A session can be resumed without its links.
    let journal = Journal::open(env).and_then(|journal| journal.with_related(&sessions)).ok();
    let links = journal.as_ref().map_or_default(SessionLinks::new);
    // `Project::contains` can access the file system, so it runs once for each directory.
    let mut is_in_project_by_cwd = HashMap::new();
    let mut candidates = Vec::new();
    for session in sessions {
        let is_in_project = session.cwd.as_ref().is_some_and(|cwd| {
            *is_in_project_by_cwd
                .entry(cwd.clone())
                .or_insert_with(|| projects.iter().any(|project| project.contains(cwd)))
        });
        let successor = links.find_successor(&session).map(|locator| (locator.agent.clone(), locator.id.clone()));
        candidates.push(Candidate { session, is_in_project, successor });
    }
    candidates.sort_by_key(|candidate| (!candidate.is_in_project, candidate.successor.is_some()));
    Ok(candidates)
}

fn get_project(env: &Env, selector: &Selector) -> Project {
    selector.project.clone().unwrap_or_else(|| catalog::find_current_project(env))
}

/// The session for `query`: an ID, a prefix of one, or words. A blank `query` selects the project's newest session.
/// Returns several sessions if the choice is ambiguous, and fails if there is none.
pub fn find_matches(env: &Env, selector: &Selector, query: &str) -> Result<Vec<Candidate>> {
    let query = query.trim();
    if query.is_empty() {
        return Ok(vec![find_newest(env, selector)?]);
    }
    let candidates = list_candidates(env, selector)?;
    let mut id_matches = Vec::from_iter(candidates.iter().filter(|candidate| candidate.session.id.starts_with(query)));
    let has_exact_match = id_matches.iter().any(|candidate| candidate.session.id == query);
    if has_exact_match {
        id_matches.retain(|candidate| candidate.session.id == query);
    }
    let is_word = !has_exact_match && catalog::is_word(query);
    let mut matches = Vec::new();
    if is_word || id_matches.is_empty() {
        matches = match_words(&candidates, query)?;
    }
    if matches.is_empty() {
        matches = id_matches;
    }
    if matches.is_empty() {
        let cause = "no session has that ID, or all of those words in its title and dialogue";
        return Err(
            Error::new(ErrorCode::NoMatch, cause).hint("use fewer words, or run `asb list` to see the sessions")
        );
    }
    Ok(matches.into_iter().cloned().collect())
}

fn find_newest(env: &Env, selector: &Selector) -> Result<Candidate> {
    let project = get_project(env, selector);
    let candidates = list_candidates(env, &Selector { project: Some(project.clone()), ..selector.clone() })?;
    let mut current = remove_superseded(candidates.iter().collect()).into_iter();
    current.find(|candidate| catalog::may_have_dialogue(&candidate.session)).cloned().ok_or_else(|| {
        Error::at(ErrorCode::NoMatch, project.path(), "this project has no session").hint(
            "give an ID or words of another project's session, as `asb list` shows them; \
                   if this project was renamed, run `asb relocate OLD_DIR .`",
        )
    })
}

/// Removes each candidate whose successor is among `candidates`, and sorts the others newest first.
fn remove_superseded(mut candidates: Vec<&Candidate>) -> Vec<&Candidate> {
    let keys: HashSet<(&str, &str)> =
        candidates.iter().map(|Candidate { session, .. }| (session.agent.name, session.id.as_str())).collect();
    candidates.retain(|candidate| candidate.successor.as_ref().is_none_or(|(agent, id)| !keys.contains(&(agent, id))));
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.session.updated));
    candidates
}

/// The best matches for the words of `query`. The project precedes other directories, and a title precedes dialogue.
fn match_words<'a>(candidates: &'a [Candidate], query: &str) -> Result<Vec<&'a Candidate>> {
    let needles = Needle::compile_words(query)?;
    for group in candidates.chunk_by(|a, b| a.is_in_project == b.is_in_project) {
        let mut matches = Vec::from_iter(group);
        matches.retain(|candidate| needles.iter().all(|needle| is_in_title(needle, candidate)));
        if matches.is_empty() {
            matches = match_dialogues(group, &needles);
        }
        let mut matches = remove_superseded(matches);
        if let [newest, second, ..] = matches[..] {
            let is_one_project =
                newest.is_in_project || matches.iter().all(|other| other.session.cwd == newest.session.cwd);
            if is_one_project && newest.session.updated > second.session.updated {
                matches.truncate(1);
            }
        }
        if !matches.is_empty() {
            return Ok(matches);
        }
    }
    Ok(Vec::new())
}

/// Whether the title of `candidate` contains `needle`.
pub fn is_in_title(needle: &Needle, candidate: &Candidate) -> bool {
    candidate.session.title.as_deref().is_some_and(|title| needle.is_in(title))
}

/// The candidates that have each of `needles` in their title or their dialogue. An unreadable dialogue matches nothing.
pub fn match_dialogues<'a>(
    candidates: impl IntoIterator<Item = &'a Candidate>,
    needles: &[Needle],
) -> Vec<&'a Candidate> {
    let mut matches = Vec::from_iter(candidates);
    for needle in needles {
        let undecided = matches.iter().filter(|candidate| !is_in_title(needle, candidate));
        let sessions = Vec::from_iter(undecided.map(|candidate| candidate.session.clone()));
        let hit_paths: HashSet<String> =
            needle.search(&sessions).into_iter().flatten().map(|hit| hit.session.display_path()).collect();
        matches.retain(|candidate| {
            is_in_title(needle, candidate) || hit_paths.contains(&candidate.session.display_path())
        });
    }
    matches
}
