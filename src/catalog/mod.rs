//! Finding sessions: in the agents' homes, or at a path.

mod input;
mod stdin;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;

use crate::env::{Env, Project};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::ReadOptions;
use crate::stores::{AGENTS, Agent, Home, ListError, ListQuery, Listing, Session};
use crate::support::{files, text};

/// The value of `--session` for the session from which an agent runs asb.
const CURRENT_SESSION: &str = "current";

/// Selects sessions. The default is every top-level session on this machine.
#[derive(Debug, Clone, Default)]
pub struct Selector {
    /// Only the sessions of this agent.
    pub from: Option<&'static Agent>,
    /// Excludes the sessions of this agent, unless `from` or `session` is set.
    pub except: Option<&'static Agent>,
    /// The home of the `except` agent that is written to, if it is not the default one.
    pub target_home: Option<PathBuf>,
    /// A file, a directory, an agent's home, `<database>/<id>`, a backup, `-` for standard input, or else a session ID.
    pub input: Option<PathBuf>,
    /// The index outside the home, for the agents that have one.
    pub external_index: Option<PathBuf>,
    /// Only sessions whose working directory is this one or under it.
    pub project: Option<Project>,
    /// A complete ID, a unique prefix of one, or `current`.
    pub session: Option<String>,
    /// Further values like `session`, each of which must match.
    pub other_sessions: Vec<String>,
    /// Only the newest session that has dialogue; without `project` or `input`, that of the current project.
    pub last: bool,
    /// Only sessions that changed since then.
    pub since: Option<Timestamp>,
    /// Only sessions whose last change is before then.
    pub until: Option<Timestamp>,
    /// Sub-agents too, each after its parent.
    pub subagents: bool,
    /// Also the sessions that their client can resume but does not list.
    pub hidden: bool,
    /// Whether titles and working directories are needed. Otherwise some are missing or outdated until the session is
    /// read.
    pub titles: bool,
}

/// Sessions, newest first, and what could not be listed.
#[derive(Debug, Default)]
pub struct SessionList {
    /// The sessions.
    pub sessions: Vec<Session>,
    /// The files and stores that could not be read.
    pub errors: Vec<ListError>,
    /// With `last`: a newer session that was skipped because it belongs to the `except` agent.
    pub skipped_newer: Option<Session>,
}

impl SessionList {
    fn from_listing(agent: &'static Agent, home: Option<Home>, listing: Listing, query: &ListQuery) -> Self {
        let home = home.map(Arc::new);
        let entries = listing.entries.into_iter().filter(|entry| query.matches(entry));
        Self {
            sessions: entries.map(|entry| Session::new(agent, home.clone(), entry)).collect(),
            errors: listing.errors,
            skipped_newer: None,
        }
    }

    fn list_home(agent: &'static Agent, home: Home, query: &ListQuery) -> Self {
        let listing = Listing::from_result(&home.root, agent.store.list_sessions(&home, query));
        Self::from_listing(agent, Some(home), listing, query)
    }

    fn merge(mut self, other: Self) -> Self {
        if self.sessions.is_empty() {
            self.sessions = other.sessions;
        } else {
            self.sessions.extend(other.sessions);
        }
        self.errors.extend(other.errors);
        self
    }
}

/// Whether `query` selects a session only as a complete ID. A word such as `add` is also the start of many IDs.
pub fn is_word(query: &str) -> bool {
    query.chars().all(char::is_alphabetic)
}

/// The error for a selection that matches no session.
pub fn new_no_match_error() -> Error {
    Error::new(ErrorCode::NoMatch, "no matching sessions")
}

/// The sessions that `selector` matches, which may be none. Fails if a session that is specified cannot be read.
pub fn find(env: &Env, selector: &Selector) -> Result<SessionList> {
    if selector.external_index.is_some()
        && let Some(agent) = selector.from
        && !agent.store.has_external_index()
    {
        let cause = format!("--source-state-db does not apply to {}", agent.label);
        return Err(Error::new(ErrorCode::BadOption, cause).hint("omit --source-state-db"));
    }
    if !selector.other_sessions.is_empty() {
        find_several(env, selector)
    } else if let Some(input) = &selector.input
        && let Some(word) = get_bare_word(env, input)
    {
        find_by_bare_id(env, selector, word)
    } else if selector.session.as_deref() == Some(CURRENT_SESSION) {
        find_current(env, selector)
    } else if selector.input.as_ref().is_some_and(|input| input.as_os_str() == stdin::STDIN) {
        find_in_stdin(env, selector)
    } else if selector.last {
        find_last(env, selector)
    } else {
        find_matching(env, selector)
    }
}

fn find_several(env: &Env, selector: &Selector) -> Result<SessionList> {
    let mut list = SessionList::default();
    for id in selector.session.iter().chain(&selector.other_sessions) {
        let found = find(env, &Selector { session: Some(id.clone()), other_sessions: Vec::new(), ..selector.clone() })?;
        if found.sessions.is_empty() {
            return Err(Error::new(ErrorCode::NoMatch, format!("no session matches `{id}`")));
        }
        list = list.merge(found);
    }
    let mut seen_paths = HashSet::new();
    list.sessions.retain(|session| seen_paths.insert(session.display_path()));
    Ok(list)
}

/// `input`, if it is one word that names no file.
fn get_bare_word<'a>(env: &Env, input: &'a Path) -> Option<&'a str> {
    let word = input.to_str().filter(|word| *word != stdin::STDIN && files::is_single_component(word))?;
    env.resolve_path(input).symlink_metadata().is_err().then_some(word)
}

fn find_by_bare_id(env: &Env, selector: &Selector, word: &str) -> Result<SessionList> {
    if selector.session.is_none() {
        let list = find(env, &Selector { input: None, session: Some(word.into()), last: false, ..selector.clone() });
        let is_alphabetic = is_word(word);
        let is_match = |session: &Session| !is_alphabetic || session.id == word || word == CURRENT_SESSION;
        if list.as_ref().map_or(!is_alphabetic, |list| list.sessions.iter().any(is_match)) {
            return list;
        }
    }
    Err(Error::new(ErrorCode::NotFound, format!("`{word}` is neither a file nor the ID of a session"))
        .hint("check the path or the ID; to find a session by words, run `asb search --all-words \"WORDS\"`"))
}

/// Gives each of `sessions` that was listed without a title the one that a listing with titles has.
pub fn add_titles(sessions: &mut [&mut Session]) {
    let mut sessions_by_home: HashMap<(&str, PathBuf), Vec<&mut Session>> = HashMap::new();
    for session in sessions.iter_mut().filter(|session| session.title.is_none()) {
        if let Some(home) = &session.home {
            sessions_by_home.entry((session.agent.name, home.root.clone())).or_default().push(session);
        }
    }
    for untitled in sessions_by_home.into_values() {
        let ids: HashSet<String> = untitled.iter().map(|session| session.id.clone()).collect();
        let Some(home) = &untitled[0].home else { continue };
        let query = ListQuery { ids: Some(&ids), includes_hidden: true, ..ListQuery::WITH_TITLES };
        let entries = untitled[0].agent.store.list_sessions(home, &query).unwrap_or_default().entries;
        let mut titles: HashMap<_, _> =
            entries.into_iter().map(|entry| ((entry.id, entry.path), entry.title)).collect();
        for session in untitled {
            session.title = text::non_blank(titles.remove(&(session.id.clone(), session.path.clone())).flatten());
        }
    }
}

fn find_in_stdin(env: &Env, selector: &Selector) -> Result<SessionList> {
    let (directory, path) = stdin::spool_stdin()?;
    let directory = Arc::new(directory);
    let mut list = find(env, &Selector { input: Some(path), ..selector.clone() })
        .map_err(|error| Error { path: Some(stdin::STDIN.into()), ..error })?;
    for session in &mut list.sessions {
        session.spool_directory = Some(directory.clone());
    }
    Ok(list)
}

fn find_matching(env: &Env, selector: &Selector) -> Result<SessionList> {
    let (input_path, input_id) =
        selector.input.as_ref().map(|input| input::split_session_id(&env.resolve_path(input))).unzip();
    let id = input_id.flatten().or_else(|| selector.session.clone());
    let query = ListQuery {
        id_prefix: id.as_deref(),
        ids: None,
        project: selector.project.as_ref(),
        path_prefix: None,
        needs_titles: selector.titles,
        includes_hidden: selector.hidden,
    };
    let mut list = match &input_path {
        Some(path) => input::find_at_path(env, selector, path, &query)?,
        None => find_in_homes(env, selector, &query),
    };

    list.sessions.retain(|session| selector.since.is_none_or(|since| session.updated >= Some(since)));
    list.sessions.retain(|session| selector.until.is_none_or(|until| session.updated.is_some_and(|time| time < until)));
    list.sessions.par_sort_unstable_by(|a, b| (b.updated, &b.id, &a.path).cmp(&(a.updated, &a.id, &b.path)));
    drop_duplicates(&mut list.sessions);
    if !selector.subagents {
        // A sub-agent that is specified by its complete ID or its file is kept.
        list.sessions.retain(|session| {
            session.parent_id.is_none()
                || id.as_ref() == Some(&session.id)
                || (!session.is_in_shared_file && input_path.as_ref() == Some(&session.path))
        });
    }
    if let Some(id) = id {
        return select_by_id_prefix(list, &id);
    }
    if selector.subagents {
        list.sessions = sort_subagents_after_parents(list.sessions);
    }
    Ok(list)
}

/// The only session that `selector` matches.
pub fn find_one(env: &Env, selector: &Selector) -> Result<Session> {
    let SessionList { mut sessions, errors, .. } = find(env, selector)?;
    if sessions.len() > 1 {
        let cause = format!("{} sessions match", sessions.len());
        return Err(Error::new(ErrorCode::Ambiguous, cause).hint("select one with --session ID or --last"));
    }
    sessions
        .pop()
        .ok_or_else(|| errors.into_iter().next().map_or_else(new_no_match_error, |list_error| list_error.error))
}

fn select_agents(selector: &Selector) -> Vec<&'static Agent> {
    match selector.from {
        Some(agent) => vec![agent],
        None => AGENTS
            .iter()
            .copied()
            .filter(|&agent| selector.session.is_some() || selector.except != Some(agent))
            .collect(),
    }
}

fn find_in_homes(env: &Env, selector: &Selector, query: &ListQuery) -> SessionList {
    // Some agents store their history in the project, and derive their home from the current directory.
    let env = selector.project.as_ref().map_or_else(|| env.clone(), |project| env.with_cwd(project.path()));
    let mut homes = Vec::new();
    for agent in select_agents(selector) {
        for home in agent.get_homes(&env) {
            if agent.is_present(&home) {
                homes.push((agent, Home { external_index: selector.external_index.clone(), ..home }));
            }
        }
    }
    let lists = homes.into_par_iter().map(|(agent, home)| SessionList::list_home(agent, home, query));
    lists.reduce(SessionList::default, SessionList::merge)
}

/// A store that is reachable by two paths lists each session twice.
fn drop_duplicates(sessions: &mut Vec<Session>) {
    sessions.dedup_by(|a, b| a.id == b.id && a.agent == b.agent && files::is_same_file(&a.path, &b.path));
}

fn select_by_id_prefix(SessionList { mut sessions, errors, .. }: SessionList, id: &str) -> Result<SessionList> {
    if sessions.iter().any(|session| session.id == id) {
        sessions.retain(|session| session.id == id);
    }
    match sessions.as_slice() {
        [] => match errors.iter().find(|list_error| list_error.path.to_string_lossy().contains(id)) {
            Some(list_error) => Err(list_error.error.clone()),
            None => Ok(SessionList { sessions, errors, skipped_newer: None }),
        },
        [_] => Ok(SessionList { sessions, ..SessionList::default() }),
        matches => {
            let examples: Vec<String> = matches.iter().take(3).map(Session::display_path).collect();
            let cause = format!("{} sessions match `{id}`, among them {}", matches.len(), examples.join(" and "));
            Err(Error::new(ErrorCode::Ambiguous, cause).hint("give more of the ID, the agent with --from, or the path"))
        }
    }
}

fn sort_subagents_after_parents(sessions: Vec<Session>) -> Vec<Session> {
    let mut children: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, session) in sessions.iter().enumerate() {
        if let Some(parent_id) = &session.parent_id {
            children.entry(parent_id).or_default().push(index);
        }
    }
    // Sub-agents whose parent is not among the sessions come last.
    let (roots, subagents): (Vec<usize>, Vec<usize>) =
        (0..sessions.len()).partition(|&index| sessions[index].parent_id.is_none());
    let mut stack: Vec<usize> = roots.into_iter().chain(subagents).rev().collect();
    let mut order = indexmap::IndexSet::new();
    while let Some(index) = stack.pop() {
        order.insert(index);
        stack.extend(children.remove(sessions[index].id.as_str()).into_iter().flatten().rev());
    }
    order.into_iter().map(|index| sessions[index].clone()).collect()
}

fn find_current(env: &Env, selector: &Selector) -> Result<SessionList> {
    let mut current_ids = Vec::new();
    for agent in select_agents(selector) {
        if let Some(id) = agent.store.get_current_session_id(env) {
            current_ids.push((agent, id));
        }
    }
    if current_ids.is_empty() {
        return Err(Error::new(ErrorCode::NoMatch, "no agent names a current session in the environment")
            .hint("run this from an agent's shell tool, or use --last or --session ID"));
    }
    let mut list = SessionList::default();
    for (agent, id) in current_ids {
        // That ID would recurse without end.
        if id != CURRENT_SESSION {
            list = list.merge(find(env, &Selector { from: Some(agent), session: Some(id), ..selector.clone() })?);
        }
    }
    if list.sessions.len() > 1 {
        let names: Vec<&str> = list.sessions.iter().map(|session| session.agent.name).collect();
        let cause = format!("the environment names a current session of {}", names.join(" and of "));
        return Err(Error::new(ErrorCode::Ambiguous, cause).hint("specify the agent with --from"));
    }
    Ok(list)
}

/// The project of the current directory: the root of its Git repository, or else the directory itself.
pub fn find_current_project(env: &Env) -> Project {
    let repository_root = env
        .cwd()
        .ancestors()
        .take_while(|&directory| directory != env.home())
        .find(|directory| directory.join(".git").exists());
    Project::new(env, repository_root.unwrap_or(env.cwd()))
}

fn find_last(env: &Env, selector: &Selector) -> Result<SessionList> {
    let mut candidate_selector = Selector { last: false, ..selector.clone() };
    let mut skipped_agent = None;
    if selector.input.is_none() {
        candidate_selector.project.get_or_insert_with(|| find_current_project(env));
        // The sessions of the `except` agent are listed too, so that a newer one can be reported.
        candidate_selector.except = None;
        if selector.from.is_none() {
            skipped_agent = selector.except;
        }
    }
    let SessionList { sessions, mut errors, .. } = find(env, &candidate_selector)?;
    let mut skipped_newer = None;
    for session in sessions {
        if Some(session.agent) == skipped_agent {
            if skipped_newer.is_none() && may_have_dialogue(&session) {
                skipped_newer = Some(session);
            }
        } else if may_have_dialogue(&session) {
            return Ok(SessionList { sessions: vec![session], errors: Vec::new(), skipped_newer });
        }
    }
    let skipped_homes = skipped_agent.map_or_default(|agent| agent.get_homes(env));
    errors.retain(|list_error| !skipped_homes.iter().any(|home| list_error.path.starts_with(&home.root)));
    Ok(SessionList { sessions: Vec::new(), errors, skipped_newer })
}

/// Clients often leave empty sessions. An unreadable session counts as non-empty, so that its error is reported.
pub(crate) fn may_have_dialogue(session: &Session) -> bool {
    const MAX_EMPTY_SESSION_SIZE: u64 = 1 << 20;
    let is_large = !session.is_in_shared_file
        && files::FileVersion::read(&session.path).is_some_and(|version| version.size > MAX_EMPTY_SESSION_SIZE);
    is_large || !session.read(ReadOptions::default()).is_ok_and(|parsed| parsed.dialogue.messages.is_empty())
}
