//! Finding the sessions of the target agent that the journal links to a source, through any chain of conversions.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use super::job::ConversionJob;
use super::prior_copies::is_at_destination;
use crate::changes::RemovalPlan;
use crate::cut::{self, Journal, LinkGraph, Operation, SessionLocator};
use crate::error::Result;
use crate::stores::{self, Session};

pub struct LinkedSession {
    pub session: Session,
    /// The manifest of the last operation that read or wrote it.
    pub manifest_path: PathBuf,
    /// Its guards, which an append shares with a move. One source of a run can take them.
    removal_plan: Mutex<Option<Result<RemovalPlan>>>,
}

impl LinkedSession {
    pub fn take_removal_plan(&self) -> Option<Result<RemovalPlan>> {
        self.removal_plan.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// The existing sessions at a job's destination that are linked to one of its sources.
#[derive(Default)]
pub struct LinkedSessions {
    graph: LinkGraph,
    /// Newest first.
    sessions_by_group: HashMap<usize, Vec<LinkedSession>>,
}

impl LinkedSessions {
    pub fn find(job: &ConversionJob, journal: &Journal, sources: &[Session]) -> Self {
        let graph = LinkGraph::new(journal);
        let groups = sources.iter().filter_map(|source| graph.find_group(source.agent.name, source.get_unique_id()));
        let mut sessions_by_group: HashMap<usize, Vec<LinkedSession>> =
            groups.map(|group| (group, Vec::new())).collect();

        let mut candidates: HashMap<&str, (usize, &SessionLocator, &Operation)> = HashMap::new();
        for operation in journal.conversions() {
            for locator in [&operation.source, &operation.target] {
                if locator.agent == job.options.to.name
                    && let Some(group) = graph.find_group(&locator.agent, locator.get_unique_id())
                    && sessions_by_group.contains_key(&group)
                    && is_at_destination(job, locator)
                {
                    candidates.insert(locator.get_unique_id(), (group, locator, operation));
                }
            }
        }
        let located = cut::locate_all(job.env, &Vec::from_iter(candidates.values().map(|(_, locator, _)| *locator)));
        let mut existing = Vec::new();
        for ((group, _, operation), session) in candidates.values().zip(located) {
            if let Ok(Some(session)) = session {
                existing.push((*group, operation, session));
            }
        }
        existing.sort_by_key(|(_, operation, session)| std::cmp::Reverse((session.updated, operation.time)));

        let force = job.options.update.is_some_and(|update| update.force);
        let plans = stores::plan_removals(&Vec::from_iter(existing.iter().map(|(.., session)| session)), force);
        for ((group, operation, session), plan) in existing.into_iter().zip(plans) {
            let manifest_path = operation.manifest_path.clone();
            let linked = LinkedSession { session, manifest_path, removal_plan: Mutex::new(Some(plan)) };
            sessions_by_group.entry(group).or_default().push(linked);
        }
        Self { graph, sessions_by_group }
    }

    /// The sessions that are linked to `source`, newest first.
    pub fn list_for(&self, source: &Session) -> Vec<&LinkedSession> {
        let group = self.graph.find_group(source.agent.name, source.get_unique_id());
        let sessions = group.and_then(|group| self.sessions_by_group.get(&group)).into_iter().flatten();
        sessions.filter(|linked| linked.session.path != source.path || linked.session.id != source.id).collect()
    }
}
