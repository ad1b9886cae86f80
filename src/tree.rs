//! The relations between sessions: forks, sub-agents, and asb's own copies across agents.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::Serialize;

use crate::catalog::{self, Selector, SessionList};
use crate::cut::{Journal, Operation, OperationState, SessionLocator};
use crate::env::Env;
use crate::error::Result;
use crate::stores::{self, ListError, Session};

/// How a session derives from its parent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EdgeKind {
    /// Its client started it from a point in the parent.
    Fork,
    /// The parent started it.
    Subagent,
    /// asb wrote it from the parent.
    Copy,
    /// asb wrote it from the parent, and removed that.
    Move,
}

/// One line of a tree.
#[derive(Debug, Clone)]
pub struct TreeNode {
    /// The agent's name.
    pub agent: String,
    /// The session's ID.
    pub id: String,
    /// `None` if no store has the session.
    pub session: Option<Session>,
    /// The number of its ancestors in the tree.
    pub depth: usize,
    /// The relation to its parent, with the parent's agent and ID.
    pub parent: Option<(EdgeKind, String, String)>,
    /// It is the root only because its parent is one of its descendants.
    pub is_in_cycle: bool,
}

/// Trees in pre-order, and what could not be listed.
#[derive(Debug, Default)]
pub struct Forest {
    /// A root has the depth 0.
    pub nodes: Vec<TreeNode>,
    /// The files and stores that could not be read.
    pub errors: Vec<ListError>,
}

#[derive(Default)]
struct GraphNode {
    session: Option<Session>,
    parent: Option<(EdgeKind, usize)>,
    children: Vec<usize>,
}

/// By agent name and session ID. Each node has at most one parent.
#[derive(Default)]
struct Graph(IndexMap<(String, String), GraphNode>);

impl Graph {
    fn insert_node(&mut self, agent: &str, id: &str) -> usize {
        let entry = self.0.entry((agent.into(), id.into()));
        let index = entry.index();
        entry.or_default();
        index
    }

    fn add_edge(&mut self, kind: EdgeKind, parent: usize, child: usize) {
        if self.0[child].parent.is_none() {
            self.0[child].parent = Some((kind, parent));
            self.0[parent].children.push(child);
        }
    }

    fn add_sessions(&mut self, sessions: Vec<Session>) {
        let fork_parents = stores::find_fork_parents(&sessions);
        // Oldest first, which is the order of children.
        for (session, fork_parent) in sessions.into_iter().zip(fork_parents).rev() {
            let index = self.insert_node(session.agent.name, &session.id);
            let subagent_edge = session.parent_id.clone().map(|id| (EdgeKind::Subagent, id));
            if let Some((kind, parent_id)) = subagent_edge.or(fork_parent.map(|id| (EdgeKind::Fork, id))) {
                let parent = self.insert_node(session.agent.name, &parent_id);
                self.add_edge(kind, parent, index);
            }
            self.0[index].session = Some(session);
        }
    }

    /// An update adds no session, and so no edge. A copy that no longer exists stays only to link its descendants.
    fn add_copies(&mut self, journal: &Journal) {
        let sessions = self.0.values().filter_map(|node| node.session.as_ref());
        let ids_by_unique_id: HashMap<String, String> =
            sessions.filter_map(|session| Some((session.unique_id.clone()?, session.id.clone()))).collect();
        // A session that no longer exists gets its unique ID, because another one may have its ID now.
        let get_node_id = |locator: &SessionLocator| {
            let unique_id = locator.get_unique_id();
            ids_by_unique_id.get(unique_id).map_or(unique_id, String::as_str).to_owned()
        };
        for operation in journal.conversions().into_iter().rev() {
            let Operation { source, target, .. } = operation;
            if operation.is_append() || source.home.is_none() {
                continue;
            }
            let Some(target) = self.0.get_index_of(&(target.agent.clone(), get_node_id(target))) else { continue };
            let is_move = matches!(operation.state, OperationState::Moved | OperationState::Purged);
            let parent = self.insert_node(&source.agent, &get_node_id(source));
            self.add_edge(if is_move { EdgeKind::Move } else { EdgeKind::Copy }, parent, target);
        }
    }

    /// The ancestor without a parent; in a cycle, a node of that cycle. `visited` stops the search at an earlier one's path.
    fn find_new_root(&self, mut index: usize, visited: &mut HashSet<usize>) -> Option<usize> {
        let mut path = HashSet::new();
        loop {
            if !visited.insert(index) {
                return path.contains(&index).then_some(index);
            }
            path.insert(index);
            match self.0[index].parent {
                Some((_, parent)) => index = parent,
                None => return Some(index),
            }
        }
    }

    fn append_tree(&self, root: usize, nodes: &mut Vec<TreeNode>) {
        let mut stack = vec![(root, 0)];
        while let Some((index, depth)) = stack.pop() {
            let Some(((agent, id), node)) = self.0.get_index(index) else { continue };
            let parent = node.parent.and_then(|(kind, parent)| {
                let ((agent, id), _) = self.0.get_index(parent)?;
                Some((kind, agent.clone(), id.clone()))
            });
            let is_in_cycle = index == root && parent.is_some();
            nodes.push(TreeNode {
                agent: agent.clone(),
                id: id.clone(),
                session: node.session.clone(),
                depth,
                parent,
                is_in_cycle,
            });
            stack.extend(node.children.iter().rev().filter(|&&child| child != root).map(|&child| (child, depth + 1)));
        }
    }
}

/// The trees that contain the sessions of `selector`, that of the newest first. A session without any relation is
/// omitted, unless `selector` names it.
pub fn build_forest(env: &Env, selector: &Selector) -> Result<Forest> {
    let selected =
        catalog::find(env, &Selector { subagents: selector.session.is_none() && !selector.last, ..selector.clone() })?
            .sessions;
    // A relative can be in any project and any agent.
    let input = selector.input.clone().filter(|input| env.resolve_path(input).is_dir());
    let is_named = selector.session.is_some() || selector.last || (selector.input.is_some() && input.is_none());
    let from = input.as_ref().and(selector.from);
    let all = Selector {
        input,
        from,
        external_index: selector.external_index.clone(),
        subagents: true,
        titles: true,
        ..Selector::default()
    };
    let SessionList { mut sessions, errors, .. } = catalog::find(env, &all)?;
    let listed: HashSet<(&str, String)> =
        sessions.iter().map(|session| (session.agent.name, session.id.clone())).collect();
    sessions
        .extend(selected.iter().filter(|session| !listed.contains(&(session.agent.name, session.id.clone()))).cloned());

    let mut graph = Graph::default();
    graph.add_sessions(sessions);
    graph.add_copies(&Journal::read(env)?);
    let mut forest = Forest { nodes: Vec::new(), errors };
    let mut visited = HashSet::new();
    for session in &selected {
        let index = graph.insert_node(session.agent.name, &session.id);
        if let Some(root) = graph.find_new_root(index, &mut visited)
            && (is_named || !graph.0[root].children.is_empty())
        {
            graph.append_tree(root, &mut forest.nodes);
        }
    }
    Ok(forest)
}
