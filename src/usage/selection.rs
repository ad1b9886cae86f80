//! The sessions whose usage is summed: those that the selector matches, and their sub-agents.

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};

use super::{Grouping, Options};
use crate::catalog::{self, Selector, SessionList};
use crate::env::Env;
use crate::error::Result;
use crate::stores::{ListError, ListQuery, Listing, Session};

/// A request can follow the last message of its session, as a manual compaction does.
const UPDATE_TIME_MARGIN: SignedDuration = SignedDuration::from_hours(24);
/// Bounds the search for a top-level session, since parent links can form a cycle.
const MAX_SUBAGENT_DEPTH: usize = 64;

pub struct SelectedSession {
    pub session: Session,
    /// The index of its topmost selected ancestor, or its own index.
    pub root_index: usize,
}

pub struct Selection {
    pub sessions: Vec<SelectedSession>,
    /// Whether no session of the stores was excluded, so that a fork's original is either selected or deleted.
    pub is_complete: bool,
    pub errors: Vec<ListError>,
}

impl Selection {
    /// The indices of the sessions that can have usage from `since` on. A response that several sessions contain counts
    /// for the first, so parents and older sessions come first.
    pub fn get_read_order(&self, since: Option<Timestamp>) -> Vec<usize> {
        let cutoff = since.and_then(|since| since.checked_sub(UPDATE_TIME_MARGIN).ok());
        let get_session = |index: usize| &self.sessions[index].session;
        let mut indices: Vec<usize> = (0..self.sessions.len()).collect();
        indices.retain(|&index| get_session(index).updated.is_none_or(|time| Some(time) >= cutoff));
        indices.sort_by_key(|&index| (get_session(index).parent_id.is_some(), get_session(index).updated));
        indices
    }
}

pub fn select_sessions(env: &Env, selector: &Selector, options: &Options) -> Result<Selection> {
    let is_complete = selector.session.is_none()
        && selector.project.is_none()
        && !selector.last
        && options.session_limit.is_none()
        && selector.input.as_ref().is_none_or(|input| env.resolve_path(input).is_dir());
    let titles = matches!(options.grouping, Grouping::Session | Grouping::Project);
    // A session that continued after `until` can have responses before it.
    let listing_selector = Selector {
        since: None,
        until: None,
        subagents: is_complete,
        hidden: !selector.last,
        titles,
        ..selector.clone()
    };
    let SessionList { mut sessions, mut errors, .. } = catalog::find(env, &listing_selector)?;
    if !is_complete {
        sessions.truncate(options.session_limit.unwrap_or(usize::MAX));
        let query =
            ListQuery { needs_titles: titles && selector.subagents, includes_hidden: true, ..ListQuery::default() };
        let candidates = list_subagents(&sessions, &query, &mut errors);
        add_descendants(&mut sessions, candidates);
    }
    let root_indices = find_root_indices(&sessions);
    let sessions = sessions.into_iter().zip(root_indices);
    let sessions = sessions.map(|(session, root_index)| SelectedSession { session, root_index }).collect();
    Ok(Selection { sessions, is_complete, errors })
}

/// Every sub-agent in the homes and the archives that contain `sessions`.
fn list_subagents(sessions: &[Session], query: &ListQuery, errors: &mut Vec<ListError>) -> Vec<Session> {
    let mut listed_roots = HashSet::default();
    let mut subagents = Vec::new();
    for session in sessions {
        if let Some(archive) = &session.archive {
            subagents.extend(archive.clone().list_sessions());
        } else if let Some(home) = &session.home
            && listed_roots.insert((session.agent.name, &home.root))
        {
            // The errors of single files concern sessions that were not selected.
            let listing = session.agent.store.list_sessions(home, query).unwrap_or_else(|error| {
                errors.push(ListError { path: home.root.clone(), error });
                Listing::default()
            });
            subagents.extend(
                listing.entries.into_iter().map(|entry| Session::new(session.agent, Some(home.clone()), entry)),
            );
        }
    }
    subagents.retain(|session| session.parent_id.is_some());
    subagents
}

/// Appends those of `candidates` that descend from one of `sessions`.
fn add_descendants(sessions: &mut Vec<Session>, candidates: Vec<Session>) {
    let selected_paths: HashSet<String> = sessions.iter().map(Session::display_path).collect();
    let mut children: HashMap<_, Vec<Session>> = HashMap::default();
    for candidate in candidates.into_iter().filter(|candidate| !selected_paths.contains(&candidate.display_path())) {
        children.entry((candidate.agent.name, candidate.parent_id.clone())).or_default().push(candidate);
    }
    let mut index = 0;
    while let Some(session) = sessions.get(index) {
        let key = (session.agent.name, Some(session.id.clone()));
        sessions.extend(children.remove(&key).into_iter().flatten());
        index += 1;
    }
}

fn find_root_indices(sessions: &[Session]) -> Vec<usize> {
    let indices: HashMap<(&str, &str), usize> = sessions
        .iter()
        .enumerate()
        .map(|(index, session)| ((session.agent.name, session.id.as_str()), index))
        .collect();
    let find_parent = |&index: &usize| {
        let session = &sessions[index];
        indices.get(&(session.agent.name, session.parent_id.as_deref()?)).copied()
    };
    let find_root = |index| std::iter::successors(Some(index), find_parent).take(MAX_SUBAGENT_DEPTH).last();
    (0..sessions.len()).map(|index| find_root(index).unwrap_or(index)).collect()
}
