//! Selecting the live records of a log whose records reference their parents.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::manifest::{ConversionStats, Counter};

enum ParentLink {
    Root,
    Index(usize),
    /// The ID of a parent that did not precede the record in the file.
    Pending(String),
}

/// What it means when a record references a parent that already has children.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    /// The client wrote the record by itself, so the parent is stale and the siblings stay live.
    Client,
    /// A prompt, in a client that rewinds only to prompts: it abandons the earlier siblings that contain one.
    Prompt,
    /// An action of the user that abandons all earlier siblings.
    Rewind,
}

/// Records in file order, each with a reader-defined value.
pub struct Tree<T> {
    pub values: Vec<T>,
    links: Vec<ParentLink>,
    /// Unlike a `HashMap`, it stores the hashes, and so grows without reading every ID again.
    indices_by_id: IndexMap<String, usize, RandomState>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { values: Vec::new(), links: Vec::new(), indices_by_id: IndexMap::default() }
    }
}

impl<T> Tree<T> {
    /// Adds a record and returns its index. A reused ID means its latest earlier occurrence.
    pub fn push(&mut self, id: String, parent: Option<String>, value: T) -> usize {
        let link = parent.map_or(ParentLink::Root, |parent| {
            self.find(&parent).map_or(ParentLink::Pending(parent), ParentLink::Index)
        });
        self.push_link(id, link, value)
    }

    /// Adds a record as a child of the record at `parent_index`, or as a root.
    pub fn push_child(&mut self, id: String, parent_index: Option<usize>, value: T) -> usize {
        self.push_link(id, parent_index.map_or(ParentLink::Root, ParentLink::Index), value)
    }

    fn push_link(&mut self, id: String, link: ParentLink, value: T) -> usize {
        let index = self.values.len();
        self.links.push(link);
        self.indices_by_id.insert(id, index);
        self.values.push(value);
        index
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.indices_by_id.get(id).copied()
    }

    /// The ID of the record at `index`, unless a later record reuses it. This is a linear search.
    pub fn find_id(&self, index: Option<usize>) -> Option<String> {
        self.indices_by_id.iter().rfind(|(_, other)| Some(**other) == index).map(|(id, _)| id.clone())
    }

    pub fn get_last_index(&self) -> Option<usize> {
        self.values.len().checked_sub(1)
    }

    pub fn get_parent(&self, index: usize) -> Option<usize> {
        match self.links.get(index)? {
            ParentLink::Root => None,
            ParentLink::Index(parent) => Some(*parent),
            ParentLink::Pending(id) => self.find(id),
        }
    }

    /// The indices from the root to `leaf`. Where a parent is missing or closes a cycle, the traversal continues at
    /// the preceding record in the file, since stopping would drop all earlier history.
    pub fn trace_path(&self, leaf: Option<usize>, stats: &mut ConversionStats) -> Vec<usize> {
        let mut is_visited = vec![false; self.values.len()];
        let mut path = Vec::new();
        let mut next_index = leaf;
        let mut min_index = usize::MAX;
        while let Some(index) = next_index {
            is_visited[index] = true;
            min_index = min_index.min(index);
            path.push(index);
            next_index = self.get_parent(index).filter(|&parent| !is_visited[parent]);
            if next_index.is_none() && !matches!(self.links[index], ParentLink::Root) {
                next_index = min_index.checked_sub(1);
                if next_index.is_some() {
                    stats.increment(Counter::MissingParent);
                }
            }
        }
        path.reverse();
        path
    }

    /// [`Self::trace_path`] to `leaf`, merged in file order with the branches that only a stale parent bypassed.
    pub fn select_live(
        &self,
        leaf: Option<usize>,
        get_origin: impl Fn(&T) -> Origin,
        stats: &mut ConversionStats,
    ) -> Vec<usize> {
        let path = self.trace_path(leaf, stats);
        if path.len() == self.values.len() {
            return path;
        }
        let origins: Vec<Origin> = self.values.iter().map(get_origin).collect();
        let mut bypassed_indices = SideBranches::new(self, &path, &origins).find_bypassed(&path);
        bypassed_indices.sort_unstable();
        let mut bypassed_indices = bypassed_indices.into_iter().peekable();
        let mut live_indices = Vec::new();
        for index in path {
            while let Some(earlier_index) = bypassed_indices.next_if(|&other_index| other_index < index) {
                live_indices.push(earlier_index);
            }
            live_indices.push(index);
        }
        live_indices.extend(bypassed_indices);
        live_indices
    }
}

/// The records off the path, by parent. A virtual node after the last record is the parent of the roots.
struct SideBranches<'a> {
    origins: &'a [Origin],
    children: Vec<Vec<usize>>,
    /// Whether a record or one of its descendants is an action of the user.
    has_user_action: Vec<bool>,
}

impl<'a> SideBranches<'a> {
    fn new<T>(tree: &Tree<T>, path: &[usize], origins: &'a [Origin]) -> Self {
        let virtual_root = origins.len();
        let mut is_on_path = vec![false; virtual_root];
        for &index in path {
            is_on_path[index] = true;
        }
        let mut children = vec![Vec::new(); virtual_root + 1];
        let mut has_user_action = vec![false; virtual_root + 1];
        for index in (0..virtual_root).rev().filter(|&index| !is_on_path[index]) {
            let parent = match tree.links[index] {
                ParentLink::Root => None,
                _ => tree.get_parent(index).or(index.checked_sub(1)),
            };
            let parent = parent.unwrap_or(virtual_root);
            has_user_action[index] |= origins[index] != Origin::Client;
            has_user_action[parent] |= has_user_action[index];
            children[parent].push(index);
        }
        Self { origins, children, has_user_action }
    }

    fn find_bypassed(&self, path: &[usize]) -> Vec<usize> {
        let mut live_indices = Vec::new();
        // Descendants of the leaf are not selected, since the reader chose the leaf.
        let mut parent = self.origins.len();
        for &child in path {
            self.push_live_children(parent, Some(child), &mut live_indices);
            parent = child;
        }
        let mut next_index = 0;
        while let Some(&index) = live_indices.get(next_index) {
            self.push_live_children(index, None, &mut live_indices);
            next_index += 1;
        }
        live_indices
    }

    /// Appends the children of `parent` that no sibling abandons. `path_child` is its child on the path.
    fn push_live_children(&self, parent: usize, path_child: Option<usize>, live_indices: &mut Vec<usize>) {
        let path_origin = path_child.map_or(Origin::Client, |child| self.origins[child]);
        let mut keeps_prompts = path_origin == Origin::Client;
        if path_origin == Origin::Rewind {
            return;
        }
        // The children are stored newest first.
        for &child in &self.children[parent] {
            let origin = self.origins[child];
            // The user rewound to create this branch, and later returned to the path.
            let was_exited = origin != Origin::Client && path_child.is_some_and(|path_child| child > path_child);
            if was_exited || (self.has_user_action[child] && !keeps_prompts) {
                continue;
            }
            live_indices.push(child);
            match origin {
                Origin::Client => {}
                Origin::Prompt => keeps_prompts = false,
                Origin::Rewind => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace_records(records: &[(&str, Option<&str>)]) -> (Vec<usize>, bool) {
        let mut tree = Tree::default();
        let mut stats = ConversionStats::default();
        for (id, parent) in records {
            tree.push((*id).into(), parent.map(Into::into), ());
        }
        (tree.trace_path(tree.get_last_index(), &mut stats), stats.has_possible_loss())
    }

    #[test]
    fn abandoned_branches_are_excluded() {
        assert_eq!(trace_records(&[("a", None), ("b", Some("a")), ("c", Some("a"))]), (vec![0, 2], false));
    }

    #[test]
    fn a_missing_parent_is_replaced_by_the_preceding_record() {
        assert_eq!(trace_records(&[("a", None), ("b", Some("missing")), ("c", Some("b"))]), (vec![0, 1, 2], true));
    }

    #[test]
    fn a_child_may_precede_its_parent() {
        assert_eq!(trace_records(&[("a", None), ("c", Some("b")), ("b", Some("a")), ("d", Some("c"))]).0, [0, 2, 1, 3]);
    }

    #[test]
    fn traversal_terminates_on_reused_ids_and_cycles() {
        assert_eq!(trace_records(&[("a", None), ("b", Some("a")), ("a", Some("b"))]), (vec![0, 1, 2], false));
        assert_eq!(trace_records(&[("r", None), ("a", Some("b")), ("b", Some("a"))]), (vec![0, 1, 2], true));
    }

    /// Each record is `id<parent`. An ID that starts with `p` is a prompt, and one with `r` a rewind.
    fn select_live_ids(records: &str) -> String {
        let mut tree = Tree::default();
        for record in records.split(' ') {
            let (id, parent) = record.split_once('<').map_or((record, None), |(id, parent)| (id, Some(parent)));
            tree.push(id.into(), parent.map(Into::into), id);
        }
        let get_origin = |id: &&str| match &id[..1] {
            "p" => Origin::Prompt,
            "r" => Origin::Rewind,
            _ => Origin::Client,
        };
        let live_indices = tree.select_live(tree.get_last_index(), get_origin, &mut ConversionStats::default());
        live_indices.into_iter().map(|index| tree.values[index]).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_client_record_with_a_stale_parent_abandons_nothing() {
        assert_eq!(select_live_ids("p1 a<p1 p2<a b<p2 c<a p3<c"), "p1 a p2 b c p3");
        assert_eq!(select_live_ids("p1 a<p1 c<a b<a d<b p2<c"), "p1 a c b d p2");
        assert_eq!(select_live_ids("p1 a<p1 c p2<c"), "p1 a c p2");
    }

    #[test]
    fn a_rewind_abandons_its_siblings_also_inside_a_bypassed_branch() {
        assert_eq!(select_live_ids("p1 a<p1 p2<a b<p2 p3<a"), "p1 a p3");
        assert_eq!(select_live_ids("p1 a<p1 p2<a b<p2 p3<b p4<b c<a"), "p1 a p2 b p4 c");
        assert_eq!(select_live_ids("p1 a<p1 p2"), "p2");
    }

    #[test]
    fn only_an_explicit_rewind_abandons_a_branch_without_prompts() {
        assert_eq!(select_live_ids("p1 a<p1 b<a p2<a"), "p1 a b p2");
        assert_eq!(select_live_ids("p1 a<p1 b<a r<a"), "p1 a r");
    }

    #[test]
    fn a_branch_that_the_user_exited_is_abandoned() {
        assert_eq!(select_live_ids("r1 a<r1 b<a r2<a c<r2 r3<b"), "r1 a b r3");
    }
}
