//! The artifacts of a DSH session, and the guards on its removal.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Deserialize;

use super::list::{self, BlankSessions};
use super::workspaces::WorkspaceIndex;
use super::{open_state, paths};
use crate::changes::{RemovalPlan, SessionLock};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dsh::{self, FORMAT_VERSION};
use crate::stores::{Home, ListQuery, Session, SessionEntry};
use crate::support::{files, json, tree};

const LOCK_FILE: &str = "session.lock";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schedule {
    tables: ScheduleTables,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ScheduleTables {
    tasks: HashMap<String, ScheduledTask>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScheduledTask {
    session_id: Option<String>,
    status: Option<String>,
}

/// The state that is read once for all sessions of a home.
struct RemovalContext<'a> {
    home: &'a Home,
    schedule_path: PathBuf,
    schedule: Schedule,
    workspaces: Option<WorkspaceIndex>,
    /// The client's backups of cache records, by session ID.
    cache_backups: HashMap<String, Vec<PathBuf>>,
    subagents_by_parent: HashMap<String, Vec<SessionEntry>>,
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let context = RemovalContext::read(home)?;
    Ok(sessions.par_iter().map(|session| context.plan_removal(session)).collect())
}

impl<'a> RemovalContext<'a> {
    fn read(home: &'a Home) -> Result<Self> {
        let mut cache_backups: HashMap<String, Vec<PathBuf>> = HashMap::new();
        for path in files::list_directory(&home.join(paths::CACHE_DIRECTORY))? {
            if let Some((id, _)) = files::get_name(&path).split_once(".json.bak.") {
                cache_backups.entry(id.to_owned()).or_default().push(path);
            }
        }
        let schedule_path = home.join("storages/schedule.json");
        let schedule = json::read_or_default(&schedule_path)?;
        let workspaces = WorkspaceIndex::read(home);
        let mut subagents_by_parent: HashMap<String, Vec<SessionEntry>> = HashMap::new();
        for entry in list::list_sessions(home, &ListQuery::default(), BlankSessions::Include)?.entries {
            if let Some(parent_id) = entry.parent_id.clone() {
                subagents_by_parent.entry(parent_id).or_default().push(entry);
            }
        }
        Ok(Self { home, schedule_path, schedule, workspaces, cache_backups, subagents_by_parent })
    }

    fn get_subagents(&self, parent_id: &str) -> &[SessionEntry] {
        self.subagents_by_parent.get(parent_id).map_or_default(Vec::as_slice)
    }

    fn plan_removal(&self, session: &Session) -> RemovalPlan {
        let mut plan = RemovalPlan::default();
        if let Err(blocker) = self.add_session_tree(&mut plan, session) {
            plan.artifacts.errors.push(blocker);
        }
        // The releases that write format version 0 take no lock.
        if paths::parse_log_version(&session.path) == Some(0) { plan.with_open_state_inferred() } else { plan }
    }

    /// Adds `session` and its sub-agents to `plan`. An error means that its artifacts are incomplete.
    fn add_session_tree(&self, plan: &mut RemovalPlan, session: &Session) -> Result<()> {
        self.add_artifacts(plan, &session.id, &session.path)?;
        self.add_guards(plan, &session.id, &session.path);
        let ids = tree::collect_descendants(&session.id, |id| {
            self.get_subagents(id).iter().map(|subagent| subagent.id.clone()).collect()
        });
        for subagent in ids.iter().flat_map(|id| self.get_subagents(id)) {
            self.add_artifacts(plan, &subagent.id, &subagent.path)?;
            self.add_guards(plan, &subagent.id, &subagent.path);
            plan.subagent_count += 1;
        }
        if dsh::has_queued_input(&session.path)? {
            let cause = format!("session {} has queued input that was not sent", session.id);
            plan.guards.add_blocker(Error::at(ErrorCode::QueuedInput, &session.path, cause));
        }
        Ok(())
    }

    fn add_artifacts(&self, plan: &mut RemovalPlan, id: &str, log_path: &Path) -> Result<()> {
        let directory = files::get_parent(log_path);
        if directory.is_symlink() {
            return Err(Error::at(ErrorCode::Symlink, directory, "the session directory is a symbolic link"));
        }
        // Oldest version first; otherwise the client would resume an outdated log after an interrupted move.
        let logs = paths::list_logs(directory)?;
        for path in &logs {
            plan.artifacts.add_path(path);
        }
        if let Some(version) = logs.last().and_then(|path| paths::parse_log_version(path))
            && version > FORMAT_VERSION
        {
            let cause = format!("the log has format version {version}, expected at most {FORMAT_VERSION}");
            plan.guards.add_blocker(Error::at(ErrorCode::UnknownSchema, log_path, cause));
        }
        plan.artifacts.add_path(directory);
        plan.artifacts.add_child_path(&self.home.join(paths::CACHE_DIRECTORY), &format!("{id}.json"));
        for backup in self.cache_backups.get(id).into_iter().flatten() {
            plan.artifacts.add_path(backup);
        }
        if let Some(workspaces) = &self.workspaces {
            for list in workspaces.find_referencing_lists(id) {
                plan.artifacts.add_index_entries(list, id);
            }
        }
        Ok(())
    }

    fn add_guards(&self, plan: &mut RemovalPlan, id: &str, log_path: &Path) {
        let directory = files::get_parent(log_path);
        let open_error = Error::at(ErrorCode::SessionOpen, log_path, format!("session {id} is open in DSH"))
            .hint("quit DSH, whose web UI keeps idle sessions open, or copy it without --move");
        if !cfg!(windows) {
            plan.guards.add_lock(SessionLock::new(directory, LOCK_FILE, open_error));
        } else if open_state::is_semaphore_held(&directory.join(LOCK_FILE)) {
            plan.guards.add_blocker(open_error);
        }
        let mut tasks = self.schedule.tables.tasks.values();
        if tasks.any(|task| task.session_id.as_deref() == Some(id) && task.status.as_deref() != Some("inactive")) {
            let cause = format!("an active scheduled task runs in session {id}");
            let hint = "delete the task in DSH, or copy the session without --move";
            plan.guards.add_blocker(Error::at(ErrorCode::HasDependents, &self.schedule_path, cause).hint(hint));
        }
    }
}
