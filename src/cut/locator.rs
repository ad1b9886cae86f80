//! The journal's reference to a session, and the lookup of that session in its store.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::proof::starts_with_digest;
use super::{Fingerprints, Operation, publish};
use crate::dialogue::DigestCache;
use crate::env::Env;
use crate::error::Result;
use crate::manifest::EventKind;
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::{self, Home, ListQuery, Session, SessionEntry};
use crate::support::files;

const UNKNOWN_AGENT: &str = "unknown";

/// Where a session was when an operation read or wrote it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionLocator {
    /// The agent's name.
    pub agent: String,
    /// The session's ID.
    pub id: String,
    /// Its file or database.
    pub path: PathBuf,
    /// Whether `path` contains other sessions too.
    #[serde(rename = "shared")]
    pub is_in_shared_file: bool,
    /// Its working directory.
    pub cwd: Option<String>,
    /// The agent's home; `None` for a standalone file.
    pub home: Option<PathBuf>,
    /// The index outside the home, if the user specified one.
    #[serde(rename = "state_db", skip_serializing_if = "Option::is_none")]
    pub external_index: Option<PathBuf>,
    /// `Some` if the client may give `id` to another session. The session is then found by this ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unique_id: Option<String>,
}

impl SessionLocator {
    pub(crate) fn from_session(session: &Session) -> Self {
        let home = session.home.as_deref();
        Self {
            agent: session.agent.name.into(),
            id: session.id.clone(),
            path: session.path.clone(),
            is_in_shared_file: session.is_in_shared_file,
            cwd: session.cwd.clone(),
            home: home.map(|home| home.root.clone()),
            external_index: home.and_then(|home| home.external_index.clone()),
            unique_id: session.unique_id.clone(),
        }
    }

    /// For an operation that the journal has lost.
    pub(super) fn new_unknown(path: PathBuf) -> Self {
        Self {
            agent: UNKNOWN_AGENT.into(),
            id: String::new(),
            path,
            is_in_shared_file: false,
            cwd: None,
            home: None,
            external_index: None,
            unique_id: None,
        }
    }

    /// Whether the operation has no such session, or the journal has lost it.
    pub fn is_unknown(&self) -> bool {
        self.agent == UNKNOWN_AGENT
    }

    /// An ID that no earlier or later session has. It is `id`, unless the client reuses IDs.
    pub fn get_unique_id(&self) -> &str {
        self.unique_id.as_ref().unwrap_or(&self.id)
    }

    /// The session's current ID, if it was restored under a new one because another session had taken its own.
    pub fn find_new_id(&self, env: &Env) -> Option<String> {
        self.unique_id.as_ref()?;
        let session = locate_all(env, &[self]).pop()?.ok()??;
        (session.id != self.id).then_some(session.id)
    }

    /// Its file, or `<database>/<id>`.
    pub fn display_path(&self) -> PathBuf {
        if self.is_in_shared_file { self.path.join(&self.id) } else { self.path.clone() }
    }

    /// The session at the recorded path. Its existence is not checked.
    pub(crate) fn to_session(&self, env: &Env) -> Result<Session> {
        let agent = stores::agent(&self.agent)?;
        let Self { id, path, is_in_shared_file, cwd, home, external_index, .. } = self.clone();
        let home = home.map(|root| Arc::new(Home { external_index, ..agent.get_home_at(env, &root) }));
        Ok(Session::new(agent, home, SessionEntry { id, path, is_in_shared_file, cwd, ..SessionEntry::default() }))
    }
}

/// The source or the target of each operation as its store lists it now, or `None` if it no longer exists. A client may
/// have archived a session, or continued it in another file. Each home is listed once.
pub(crate) fn locate_sessions<'a>(
    env: &Env,
    operations: &[&'a Operation],
    get_locator: fn(&'a Operation) -> &'a SessionLocator,
) -> Vec<Result<Option<Session>>> {
    locate_all(env, &Vec::from_iter(operations.iter().map(|operation| get_locator(operation))))
}

/// [`locate_sessions`] for sources and targets in any mix.
pub(crate) fn locate_all(env: &Env, locators: &[&SessionLocator]) -> Vec<Result<Option<Session>>> {
    let mut finder = SessionFinder { env, is_single_lookup: locators.len() == 1, listings: HashMap::new() };
    locators.iter().map(|locator| finder.find_undeleted(locator)).collect()
}

struct SessionFinder<'a> {
    env: &'a Env,
    /// If so, a store needs to list only the sessions with the requested ID.
    is_single_lookup: bool,
    /// By agent name and home directory.
    listings: HashMap<(&'a str, &'a Path), Result<HomeListing>>,
}

struct HomeListing {
    /// By ID, and also by unique ID.
    entries_by_id: HashMap<String, SessionEntry>,
    errors: Vec<stores::ListError>,
}

impl<'a> SessionFinder<'a> {
    fn find_undeleted(&mut self, locator: &'a SessionLocator) -> Result<Option<Session>> {
        match self.find_session(locator)? {
            Some(session) if !session.agent.store.was_deleted(&session)? => Ok(Some(session)),
            _ => Ok(None),
        }
    }

    fn find_session(&mut self, locator: &'a SessionLocator) -> Result<Option<Session>> {
        if locator.is_unknown() {
            return Ok(None);
        }
        let SessionLocator { agent, id, path, .. } = locator;
        let session = locator.to_session(self.env)?;
        let existing_root = locator.home.as_deref().filter(|root| root.exists());
        let (Some(home), Some(root)) = (&session.home, existing_root) else {
            return Ok(path.exists().then_some(session));
        };
        let listing = self.listings.entry((agent, root)).or_insert_with(|| {
            let query = ListQuery { id_prefix: self.is_single_lookup.then_some(id), ..ListQuery::WITH_TITLES };
            let listing = session.agent.store.list_sessions(home, &query)?;
            let mut entries_by_id = HashMap::with_capacity(listing.entries.len());
            for entry in listing.entries {
                entries_by_id.extend(entry.unique_id.clone().map(|unique_id| (unique_id, entry.clone())));
                entries_by_id.insert(entry.id.clone(), entry);
            }
            Ok(HomeListing { entries_by_id, errors: listing.errors })
        });
        let listing = listing.as_ref().map_err(Clone::clone)?;
        if let Some(entry) = listing.entries_by_id.get(locator.get_unique_id()) {
            let entry = SessionEntry { cwd: entry.cwd.clone().or(session.cwd), ..entry.clone() };
            return Ok(Some(Session::new(session.agent, session.home, entry)));
        }
        if let Some(list_error) = listing.errors.iter().find(|list_error| path.starts_with(&list_error.path)) {
            return Err(list_error.error.clone());
        }
        // A store's settings can hide a file that still exists.
        let has_file = !session.is_in_shared_file && files::FileVersion::read(path).is_some();
        Ok(has_file.then_some(session))
    }
}

/// How a target compares with what an operation wrote.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TargetComparison {
    Same,
    /// It starts with the written dialogue, and has or may have more messages.
    Extended,
    Different,
}

impl Operation {
    pub(crate) fn compare_target(&self, target: &Session) -> Result<TargetComparison> {
        Ok(self.compare_dialogue(&target.read(ReadOptions::default())?))
    }

    fn may_have_more(&self, ParsedSession { dialogue, stats, .. }: &ParsedSession) -> bool {
        dialogue.messages.len() != self.message_count || stats.has_possible_loss() || stats.get_abandoned_count() > 0
    }

    /// Whether [`Self::compare_dialogue`] would give [`TargetComparison::Same`].
    pub(super) fn is_written_dialogue(&self, parsed: &ParsedSession, cache: &DigestCache) -> bool {
        !self.may_have_more(parsed)
            && cache.clone().compute_digest(&parsed.dialogue.messages, &self.target.id) == self.digest
    }

    pub(super) fn compare_dialogue(&self, parsed: &ParsedSession) -> TargetComparison {
        let messages = &parsed.dialogue.messages;
        if starts_with_digest(messages, self.message_count, &self.digest, &self.target.id) {
            return if self.may_have_more(parsed) { TargetComparison::Extended } else { TargetComparison::Same };
        }
        // A compaction inserts its summary before the messages that it keeps, which may be the written ones.
        let boundaries =
            (0..self.message_count.min(messages.len())).rev().filter(|&index| messages[index].is_boundary());
        for index in boundaries.take(2) {
            let without_summary = [&messages[..index], &messages[index + 1..]].concat();
            if starts_with_digest(&without_summary, self.message_count, &self.digest, &self.target.id) {
                return TargetComparison::Extended;
            }
        }
        TargetComparison::Different
    }

    /// Whether the files and rows of `target` contain exactly what was written.
    pub(super) fn has_written_content(&self, target: &Session) -> Result<bool> {
        Ok(self.read_if_unchanged(target)?.is_some())
    }

    fn read_if_unchanged(&self, target: &Session) -> Result<Option<ParsedSession>> {
        if !files::is_same_file(&target.path, &self.target.path) || publish::was_modified(self) {
            return Ok(None);
        }
        let rows_hash = self.fingerprints.as_ref().and_then(|recorded| recorded.target_rows_hash.as_ref());
        let parsed = target.read(ReadOptions { hash: rows_hash.is_some(), ..ReadOptions::default() })?;
        // asb writes no tool calls or results, so any is from the user, such as a shell command.
        let has_tool_events = parsed
            .stats
            .get_event_counts()
            .keys()
            .any(|kind| matches!(kind, EventKind::ToolCall | EventKind::ToolResult));
        let is_unchanged = parsed.sha256.as_ref() == rows_hash
            && !has_tool_events
            && self.compare_dialogue(&parsed) == TargetComparison::Same;
        Ok(is_unchanged.then_some(parsed))
    }

    /// Whether `target` has the written content and title. Release 0.1.0 did not record the title, so the title of
    /// `source` is expected.
    pub(super) fn is_target_unchanged(&self, target: &Session, source: Option<&Session>) -> Result<bool> {
        let Some(ParsedSession { dialogue, .. }) = self.read_if_unchanged(target)? else { return Ok(false) };
        if target.home.is_none() {
            return Ok(true);
        }
        let titles = [dialogue.title.as_deref(), target.title.as_deref().or(dialogue.title.as_deref())];
        if let Some(recorded) = &self.fingerprints {
            return Ok(titles
                .iter()
                .all(|&title| Fingerprints::hash_values(&target.id, &[title]) == recorded.title_hash));
        }
        let Some(source) = source else { return Ok(true) };
        let Ok(mut original) = source.read(ReadOptions::default()) else { return Ok(true) };
        if source.home.is_none() && original.dialogue.title.is_none() {
            let entries =
                source.agent.store.list_file(&source.path, &ListQuery::WITH_TITLES).unwrap_or_default().entries;
            original.dialogue.title =
                entries.into_iter().find(|entry| entry.id == source.id).and_then(|entry| entry.title);
        }
        let expected = original.dialogue.derive_title(usize::MAX).unwrap_or_default();
        Ok(titles.into_iter().flatten().all(|title| expected.starts_with(title)))
    }
}
