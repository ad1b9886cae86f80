//! Grouping sessions into the units that are backed up, restored or relocated together.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::NativeFormat;
use crate::changes::{RemovalPlan, SessionArtifacts};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{Agent, Home, ListQuery, Session, Target};
use crate::support::{files, tree};

/// A session with its sub-agents, and what it depends on.
pub(crate) struct SessionUnit {
    pub session: Session,
    pub home: Arc<Home>,
    pub format: &'static dyn NativeFormat,
    /// Its artifacts do not include those of `shared`.
    pub plan: RemovalPlan,
    pub shared: SessionArtifacts,
    pub subagents: Vec<Session>,
    /// The sessions without which it cannot be resumed, such as the base of a fork.
    pub required_ids: Vec<String>,
    /// Its sub-agents that are units themselves, such as side chats.
    pub attached_ids: Vec<String>,
}

/// Fails for a session that asb cannot handle in its native form.
pub(crate) fn check_covered(session: &Session) -> Result<(&'static dyn Target, &'static dyn NativeFormat)> {
    let Some((target, format)) = session.agent.target.and_then(|target| Some((target, target.get_native_format()?)))
    else {
        let cause = format!("{} is a read-only source, so its sessions are not covered", session.agent.label);
        return Err(Error::new(ErrorCode::Unsupported, cause).hint("`asb convert --to dialogue` saves their dialogue"));
    };
    if let Some(cause) = session.describe_read_only_format() {
        return Err(Error::new(ErrorCode::Unsupported, cause).hint("`asb convert --to dialogue` saves its dialogue"));
    }
    if session.home.is_none() && session.archive.is_none() {
        return Err(Error::at(ErrorCode::BadOption, session.display_path(), "the file is not in an agent's home")
            .hint("give the home that contains it; or use `asb convert`, which carries its dialogue"));
    }
    Ok((target, format))
}

/// Every session of `home`, sub-agents included.
pub(crate) fn list_home_sessions(agent: &'static Agent, home: &Arc<Home>) -> Result<Vec<Session>> {
    let entries =
        agent.store.list_sessions(home, &ListQuery { includes_hidden: true, ..ListQuery::WITH_TITLES })?.entries;
    Ok(entries.into_iter().map(|entry| Session::new(agent, Some(home.clone()), entry)).collect())
}

/// The units that contain `sessions`, and those that they require or have attached. A unit follows those that it
/// requires.
pub(crate) fn plan_units(sessions: &[Session]) -> Vec<(Session, Result<SessionUnit>)> {
    let mut units = Vec::new();
    let mut sessions_by_home: IndexMap<(&str, &Path), Vec<&Session>> = IndexMap::new();
    for session in sessions {
        match (check_covered(session), &session.home) {
            (Ok(_), Some(home)) => sessions_by_home.entry((session.agent.name, &home.root)).or_default().push(session),
            (Ok(_), None) => {}
            (Err(error), _) => units.push((session.clone(), Err(error))),
        }
    }
    for selected in sessions_by_home.into_values() {
        match plan_home_units(&selected) {
            Ok(home_units) => units.extend(home_units),
            Err(error) => units.extend(selected.into_iter().map(|session| (session.clone(), Err(error.clone())))),
        }
    }
    units
}

/// The relations between the sessions of a home, by their indices.
struct HomeGraph {
    sessions: Vec<Session>,
    indices_by_id: HashMap<String, usize>,
    plans: HashMap<usize, RemovalPlan>,
    required: HashMap<usize, Vec<usize>>,
    attached: HashMap<usize, Vec<usize>>,
    attached_indices: HashSet<usize>,
}

impl HomeGraph {
    fn new(mut sessions: Vec<Session>, selected: &[&Session]) -> (Self, Vec<usize>) {
        let listed: HashMap<_, _> = sessions
            .iter()
            .enumerate()
            .map(|(index, session)| ((session.id.clone(), session.path.clone()), index))
            .collect();
        let mut selected_indices = Vec::new();
        for &session in selected {
            // A store can list a session only for its project.
            selected_indices.push(listed.get(&(session.id.clone(), session.path.clone())).copied().unwrap_or_else(
                || {
                    sessions.push(session.clone());
                    sessions.len() - 1
                },
            ));
        }
        let graph = Self {
            indices_by_id: sessions.iter().enumerate().map(|(index, session)| (session.id.clone(), index)).collect(),
            sessions,
            plans: HashMap::new(),
            required: HashMap::new(),
            attached: HashMap::new(),
            attached_indices: HashSet::new(),
        };
        (graph, selected_indices)
    }

    /// The session whose unit contains the one at `index`. A sub-agent whose parent is missing is a unit.
    fn find_owner(&self, mut index: usize) -> usize {
        let mut visited = HashSet::new();
        while !self.attached_indices.contains(&index)
            && visited.insert(index)
            && let Some(&parent) = self.sessions[index].parent_id.as_ref().and_then(|id| self.indices_by_id.get(id))
        {
            index = parent;
        }
        index
    }

    /// Plans the sessions at `indices`, and then the sub-agents that turn out to be attached to them.
    fn add_plans(&mut self, target: &dyn Target, home: &Home, mut indices: IndexSet<usize>) -> Result<()> {
        while !indices.is_empty() {
            let sessions: Vec<&Session> = indices.iter().map(|&index| &self.sessions[index]).collect();
            let plans = target.plan_removals(home, &sessions)?;
            for (index, plan) in std::mem::take(&mut indices).into_iter().zip(plans) {
                for &dependent in plan.guards.dependent_ids.iter().filter_map(|id| self.indices_by_id.get(id)) {
                    self.required.entry(dependent).or_default().push(index);
                    if self.sessions[dependent].parent_id.is_some() && self.attached_indices.insert(dependent) {
                        self.attached.entry(index).or_default().push(dependent);
                        indices.insert(dependent);
                    }
                }
                self.plans.insert(index, plan);
            }
        }
        Ok(())
    }

    fn list_ids(&self, indices: Option<&Vec<usize>>) -> Vec<String> {
        let ids: IndexSet<&String> = indices.into_iter().flatten().map(|&index| &self.sessions[index].id).collect();
        ids.into_iter().cloned().collect()
    }
}

fn plan_home_units(selected: &[&Session]) -> Result<Vec<(Session, Result<SessionUnit>)>> {
    let (target, format) = check_covered(selected[0])?;
    let Some(home) = &selected[0].home else { return Ok(Vec::new()) };
    let (mut graph, selected_indices) = HomeGraph::new(list_home_sessions(selected[0].agent, home)?, selected);
    // Only the plan of a required session names those that require it.
    let planned =
        if format.has_required_sessions() { (0..graph.sessions.len()).collect() } else { selected_indices.clone() };
    let owners = planned.into_iter().map(|index| graph.find_owner(index)).collect();
    graph.add_plans(target, home, owners)?;
    if !format.has_required_sessions() {
        graph.required.clear();
    }

    let mut subagents: HashMap<usize, Vec<Session>> = HashMap::new();
    for (index, session) in graph.sessions.iter().enumerate().filter(|(_, session)| session.parent_id.is_some()) {
        let owner = graph.find_owner(index);
        if owner != index {
            subagents.entry(owner).or_default().push(session.clone());
        }
    }
    let roots = selected_indices.into_iter().map(|index| graph.find_owner(index));
    let get_edges = |edges: &HashMap<usize, Vec<usize>>, index: &usize| edges.get(index).cloned().unwrap_or_default();
    let order = tree::sort_required_first(
        roots,
        |index| get_edges(&graph.required, index),
        |index| get_edges(&graph.attached, index),
    );
    let mut units = Vec::new();
    for index in order {
        units.push(SessionUnit {
            session: graph.sessions[index].clone(),
            home: home.clone(),
            format,
            plan: graph.plans.remove(&index).unwrap_or_default(),
            shared: SessionArtifacts::default(),
            subagents: subagents.remove(&index).unwrap_or_default(),
            required_ids: graph.list_ids(graph.required.get(&index)),
            attached_ids: graph.list_ids(graph.attached.get(&index)),
        });
    }
    Ok(units.into_par_iter().map(|unit| (unit.session.clone(), unit.complete())).collect())
}

impl SessionUnit {
    /// Checks that the plan covers the session, and separates the shared artifacts from it.
    fn complete(mut self) -> Result<Self> {
        let session = &self.session;
        let RemovalPlan { artifacts, guards, .. } = &mut self.plan;
        if let Some(error) = artifacts.errors.first() {
            return Err(error.clone());
        }
        let has_main_file = artifacts.paths.iter().any(|path| session.path.starts_with(path));
        if !files::is_single_component(&session.id) || !(has_main_file || session.is_in_shared_file) {
            let cause = format!("the artifacts of session {:?} cannot be determined", session.id);
            let error = Error::at(ErrorCode::Unreadable, &session.path, cause);
            return Err(guards.blockers.first().cloned().unwrap_or(error));
        }
        artifacts.add_path(&session.get_manifest_path());
        self.format.add_dependencies(&self.home, session, artifacts, &mut self.shared)?;
        let shared_paths: HashSet<_> = self.shared.paths.iter().collect();
        artifacts.paths.retain(|path| !shared_paths.contains(path));
        artifacts.rows.retain(|rows| !self.shared.rows.contains(rows));
        Ok(self)
    }
}
