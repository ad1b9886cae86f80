//! The artifacts of a Grok session, and the guards on its removal.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::list;
use crate::changes::{RemovalPlan, SessionIdLocation, SessionIndex};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::grok::SUMMARY_FILE;
use crate::stores::{Home, ListQuery, Session, SessionEntry};
use crate::support::{files, json, process, tree};

/// An entry of `active_sessions.json`: a session that is open in the TUI, or was open when the TUI crashed.
#[derive(Deserialize)]
struct ActiveSession {
    session_id: String,
    pid: u32,
}

/// The state that is read once for all sessions of a home.
struct RemovalContext<'a> {
    home: &'a Home,
    active_index: SessionIndex,
    active_sessions: Vec<ActiveSession>,
    entries_by_id: HashMap<&'a str, &'a SessionEntry>,
    subagents_by_parent: HashMap<String, Vec<String>>,
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let active_index =
        SessionIndex::new_json(home.join("active_sessions.json"), &[], SessionIdLocation::field("session_id"))
            .with_lock_file(home.join("active_sessions.lock"));
    // Grok also treats an unparsable file as empty.
    let active_sessions = json::read_file(&active_index.file).unwrap_or_default();
    let listing = list::list_sessions(home, &ListQuery::default())?;
    let context = RemovalContext {
        home,
        active_index,
        active_sessions,
        entries_by_id: listing.entries.iter().map(|entry| (entry.id.as_str(), entry)).collect(),
        subagents_by_parent: listing.group_subagents_by_parent(),
    };
    Ok(sessions.iter().map(|session| context.plan_removal(session)).collect())
}

impl RemovalContext<'_> {
    fn plan_removal(&self, session: &Session) -> RemovalPlan {
        let directory = files::get_parent(&session.path);
        let mut plan = RemovalPlan::for_directory(&directory.join(SUMMARY_FILE)).with_open_state_inferred();
        self.add_external_references(&mut plan, &session.id, directory);
        let ids =
            tree::collect_descendants(&session.id, |id| self.subagents_by_parent.get(id).cloned().unwrap_or_default());
        for subagent in ids.iter().skip(1).filter_map(|id| self.entries_by_id.get(id.as_str())) {
            let subagent_directory = files::get_parent(&subagent.path);
            plan.artifacts.add_path(&subagent_directory.join(SUMMARY_FILE));
            plan.artifacts.add_path(subagent_directory);
            plan.subagent_count += 1;
            self.add_external_references(&mut plan, &subagent.id, subagent_directory);
        }
        // A sub-agent that Grok lists as a top-level session is not removed implicitly.
        for id in list::read_subagent_ids(directory) {
            if id != session.id && self.entries_by_id.get(id.as_str()).is_some_and(|entry| entry.parent_id.is_none()) {
                plan.guards.dependent_ids.push(id);
            }
        }
        plan
    }

    /// Adds the rows and index entries of the session `id`, which are outside its `directory`.
    fn add_external_references(&self, plan: &mut RemovalPlan, id: &str, directory: &Path) {
        for ActiveSession { pid, .. } in self.active_sessions.iter().filter(|active| active.session_id == id) {
            if process::is_alive(*pid) {
                let cause = format!("session {id} is open in Grok Build (process {pid})");
                plan.guards.add_blocker(Error::at(ErrorCode::SessionOpen, &self.active_index.file, cause));
            }
            plan.artifacts.add_index_entries(self.active_index.clone(), id);
        }
        plan.artifacts.add_rows(&self.home.join("sessions/session_search.sqlite"), "session_docs", "session_id", id);
        let prompt_history = SessionIndex::new_jsonl(directory.with_file_name("prompt_history.jsonl"), "session_id");
        plan.artifacts.add_index_entries(prompt_history, id);
    }
}
