//! Positioning summaries that a client stores apart from the messages that they cover.

/// Inserts each of `summaries`, which are ordered oldest first, before the element of `items` at its index.
///
/// The newest summary is the active one, so an older one whose index is larger is inserted directly before it.
pub fn insert_summaries<T>(items: &mut Vec<T>, mut summaries: Vec<(usize, T)>) {
    if summaries.is_empty() {
        return;
    }
    let mut max_index = items.len();
    for (index, _) in summaries.iter_mut().rev() {
        max_index = max_index.min(*index);
        *index = max_index;
    }
    let mut remaining = std::mem::take(items).into_iter();
    let mut moved_count = 0;
    for (index, summary) in summaries {
        items.extend(remaining.by_ref().take(index - moved_count));
        items.push(summary);
        moved_count = index;
    }
    items.extend(remaining);
}
