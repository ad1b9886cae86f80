//! Traversal of parent-child relations between sessions.

/// `root` and its descendants in breadth-first order, without duplicates.
pub fn collect_descendants(root: &str, mut list_children: impl FnMut(&str) -> Vec<String>) -> Vec<String> {
    let mut ids = indexmap::IndexSet::from([root.to_owned()]);
    let mut next_index = 0;
    while let Some(id) = ids.get_index(next_index) {
        ids.extend(list_children(id));
        next_index += 1;
    }
    ids.into_iter().collect()
}

/// `roots` and every node that is reachable from them, each once and, except in a cycle, after those that it requires.
pub fn sort_required_first<T: Clone + Eq + std::hash::Hash>(
    roots: impl IntoIterator<Item = T>,
    get_required: impl Fn(&T) -> Vec<T>,
    get_attached: impl Fn(&T) -> Vec<T>,
) -> Vec<T> {
    let mut sorted = Vec::new();
    let mut visited = std::collections::HashSet::new();
    let mut queue = std::collections::VecDeque::from_iter(roots);
    while let Some(root) = queue.pop_front() {
        // The flag is set once the required nodes are on the stack.
        let mut stack = vec![(root, false)];
        while let Some((node, is_expanded)) = stack.pop() {
            if is_expanded {
                queue.extend(get_attached(&node));
                sorted.push(node);
            } else if visited.insert(node.clone()) {
                let required = get_required(&node);
                stack.push((node, true));
                stack.extend(required.into_iter().map(|node| (node, false)));
            }
        }
    }
    sorted
}
