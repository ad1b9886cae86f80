//! The links between sessions that the journal's operations create.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::{Journal, Operation, OperationKind, OperationState, SessionLocator, locate_all};
use crate::env::Env;
use crate::stores::Session;

/// Groups the sessions that are copies of one conversation. A link says nothing about their current content.
#[derive(Debug, Default)]
pub(crate) struct LinkGraph {
    /// By agent name and unique ID.
    node_indices: HashMap<(String, String), usize>,
    /// A disjoint-set forest. The index of a root identifies its group.
    parents: Vec<usize>,
}

impl LinkGraph {
    /// An undone operation counts, because an undo keeps a target that was continued.
    pub fn new(journal: &Journal) -> Self {
        let mut graph = Self::default();
        for operation in journal.conversions() {
            if operation.state != OperationState::Writing && !operation.target.is_unknown() {
                let roots = [&operation.source, &operation.target].map(|locator| graph.insert_session(locator));
                graph.parents[roots[0].max(roots[1])] = roots[0].min(roots[1]);
            }
        }
        graph
    }

    /// Returns the session's group.
    fn insert_session(&mut self, locator: &SessionLocator) -> usize {
        let new_index = self.parents.len();
        let index =
            *self.node_indices.entry((locator.agent.clone(), locator.get_unique_id().into())).or_insert(new_index);
        if index == new_index {
            self.parents.push(index);
        }
        self.find_root(index)
    }

    fn find_root(&self, mut index: usize) -> usize {
        while self.parents[index] != index {
            index = self.parents[index];
        }
        index
    }

    /// `None` if no operation has read or written the session.
    pub fn find_group(&self, agent: &str, id: &str) -> Option<usize> {
        Some(self.find_root(*self.node_indices.get(&(agent.to_owned(), id.to_owned()))?))
    }
}

/// An agent's name and a unique ID.
type SessionKey<'a> = (&'a str, &'a str);

fn get_key(locator: &SessionLocator) -> SessionKey<'_> {
    (&locator.agent, locator.get_unique_id())
}

/// What the operations that are in effect say about each stored session. Standalone files take no part.
#[derive(Debug, Default)]
pub struct SessionLinks<'a> {
    nodes: IndexMap<SessionKey<'a>, LinkNode<'a>, foldhash::fast::RandomState>,
}

#[derive(Debug)]
struct LinkNode<'a> {
    locator: &'a SessionLocator,
    /// The time of the last operation that it took part in.
    last_time: Timestamp,
    /// Whether that operation moved it, or it was deleted since.
    is_moved: bool,
    /// The newest target that is reachable from the source and the target of that operation.
    newest_target: &'a SessionLocator,
    /// The sessions that it was converted from or to, newest first, once for each operation.
    neighbors: Vec<&'a SessionLocator>,
}

impl<'a> SessionLinks<'a> {
    /// Reads no session, and takes linear time.
    pub fn new(journal: &'a Journal) -> Self {
        let mut operations = journal.conversions();
        operations.retain(|operation| is_in_effect(operation));
        let mut links = Self::default();
        // For each session, the index of the newest operation that is reachable from it through later operations.
        let mut newest_indices: foldhash::HashMap<SessionKey, usize> = foldhash::HashMap::default();
        for (index, operation) in operations.iter().enumerate().rev() {
            let Operation { source, target, .. } = operation;
            let via_target = newest_indices.get(&get_key(target)).copied().unwrap_or(index);
            let newest_index = newest_indices.entry(get_key(source)).or_default();
            *newest_index = via_target.max(*newest_index);
            let newest_target = &operations[*newest_index].target;
            for (locator, neighbor, is_moved) in [(source, target, is_move(operation)), (target, source, false)] {
                let node =
                    LinkNode { locator, last_time: operation.time, is_moved, newest_target, neighbors: Vec::new() };
                links.nodes.entry(get_key(locator)).or_insert(node).neighbors.push(neighbor);
            }
        }
        for operation in journal.operations() {
            let is_removed = match operation.get_kind() {
                OperationKind::Delete if is_move(operation) => true,
                OperationKind::Restore if is_move(operation) || operation.state == OperationState::Copied => false,
                _ => continue,
            };
            let locator = if is_removed { &operation.source } else { &operation.target };
            if let Some(node) = links.nodes.get_mut(&get_key(locator)).filter(|node| node.last_time <= operation.time) {
                node.is_moved = is_removed;
            }
        }
        links
    }

    fn get_node(&self, session: &Session) -> Option<&LinkNode<'a>> {
        session.home.as_ref()?;
        let index = self.nodes.get_index_of(&(session.agent.name, session.get_unique_id()))?;
        Some(&self.nodes[index])
    }

    fn is_stored(&self, locator: &'a SessionLocator) -> bool {
        locator.home.is_some() && self.nodes.get(&get_key(locator)).is_some_and(|node| !node.is_moved)
    }

    /// The sessions that `session` was converted from or to, newest first, except those that were moved.
    pub fn list_linked(&self, session: &Session) -> Vec<&'a SessionLocator> {
        let Some(node) = self.get_node(session) else { return Vec::new() };
        let mut linked = IndexMap::new();
        for &neighbor in node.neighbors.iter().filter(|neighbor| self.is_stored(neighbor)) {
            linked.entry(get_key(neighbor)).or_insert(neighbor);
        }
        linked.into_values().collect()
    }

    /// The newer copy that supersedes `session`; `None` if there is none, or if `session` was continued.
    pub fn find_successor(&self, session: &Session) -> Option<&'a SessionLocator> {
        let node = self.get_node(session)?;
        if session.updated? > node.last_time {
            return None;
        }
        self.get_newer_copy(node)
    }

    fn get_newer_copy(&self, node: &LinkNode<'a>) -> Option<&'a SessionLocator> {
        let is_other = get_key(node.newest_target) != get_key(node.locator);
        (is_other && self.is_stored(node.newest_target)).then_some(node.newest_target)
    }

    /// [`Self::find_successor`] for each existing session of `operations`, by agent name and unique ID. The times of
    /// their last messages come from their stores' listings.
    pub fn find_successors(
        &self,
        env: &Env,
        operations: &[&'a Operation],
    ) -> HashMap<SessionKey<'a>, &'a SessionLocator> {
        let mut candidates = IndexMap::new();
        for locator in operations.iter().flat_map(|operation| [&operation.source, &operation.target]) {
            if let Some(node) = self.nodes.get(&get_key(locator))
                && self.get_newer_copy(node).is_some()
            {
                candidates.insert(get_key(locator), node.locator);
            }
        }
        let sessions = locate_all(env, &Vec::from_iter(candidates.values().copied()));
        let mut successors = HashMap::new();
        for (key, session) in candidates.into_keys().zip(sessions) {
            if let Ok(Some(session)) = session
                && let Some(successor) = self.find_successor(&session)
            {
                successors.insert(key, successor);
            }
        }
        successors
    }
}

fn is_move(operation: &Operation) -> bool {
    matches!(operation.state, OperationState::Moved | OperationState::Purged)
}

/// An export is left out, so that it does not supersede its source. A move to a file does remove its source.
fn is_in_effect(operation: &Operation) -> bool {
    let is_copy = operation.state == OperationState::Copied && operation.target.home.is_some();
    operation.source.home.is_some() && (is_copy || is_move(operation))
}
