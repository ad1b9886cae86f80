//! Reordering the live rows into the sequence that the model receives.

use foldhash::HashMap;

use super::RowNode;
use super::record::{PreservedRows, RowKind};
use crate::dialogue::Role;
use crate::readers::tree::Tree;

/// Moves the rows that each compaction preserves to directly after its summary, the anchor row.
pub fn move_preserved_rows(tree: &Tree<RowNode>, live_rows: Vec<usize>) -> Vec<usize> {
    if !tree.values.iter().any(|node| matches!(node.kind, RowKind::Boundary { preserved: Some(_), .. })) {
        return live_rows;
    }
    let mut anchor_by_row = HashMap::default();
    let mut rows_by_anchor: HashMap<usize, Vec<usize>> = live_rows.iter().map(|&index| (index, Vec::new())).collect();
    for &boundary in &live_rows {
        let RowKind::Boundary { preserved: Some(preserved), .. } = &tree.values[boundary].kind else { continue };
        let Some(anchor) = tree.find(&preserved.anchor_uuid).filter(|&anchor| anchor != boundary) else { continue };
        let Some(rows) = rows_by_anchor.get_mut(&anchor) else { continue };
        *rows = resolve_preserved_rows(tree, preserved).unwrap_or_default();
        // An older summary that moved too would become the last one, and replace this one as the live context.
        rows.retain(|&row| {
            row != anchor && tree.values[row].timeline.messages().all(|message| message.role != Role::Summary)
        });
        anchor_by_row.extend(rows.iter().map(|&row| (row, anchor)));
    }
    let mut ordered = Vec::with_capacity(live_rows.len());
    for index in live_rows {
        if !anchor_by_row.contains_key(&index) {
            ordered.push(index);
        }
        let rows = rows_by_anchor.remove(&index).unwrap_or_default();
        ordered.extend(rows.into_iter().filter(|row| anchor_by_row.get(row) == Some(&index)));
    }
    ordered
}

/// `None` if a row is missing, because the client then ignores all of them.
fn resolve_preserved_rows(tree: &Tree<RowNode>, preserved: &PreservedRows) -> Option<Vec<usize>> {
    if let Some(uuids) = &preserved.uuids {
        return uuids.iter().map(|uuid| tree.find(uuid)).collect();
    }
    let head = tree.find(preserved.head_uuid.as_ref()?)?;
    let mut row = tree.find(preserved.tail_uuid.as_ref()?)?;
    let mut rows = vec![row];
    while row != head {
        row = tree.get_parent(row).filter(|&parent| parent < row)?;
        rows.push(row);
    }
    rows.reverse();
    Some(rows)
}

/// With parallel tool calls, some rows of a reply are not on the parent chain. Each is inserted in file order next to
/// a live row of the same reply.
pub fn insert_reply_siblings(tree: &Tree<RowNode>, live_rows: Vec<usize>) -> Vec<usize> {
    let nodes = &tree.values;
    let mut is_live = vec![false; nodes.len()];
    for &index in &live_rows {
        is_live[index] = true;
    }
    if nodes.iter().zip(&is_live).all(|(node, &is_live)| is_live || node.get_reply_id().is_none()) {
        return live_rows;
    }
    let mut live_row_by_reply: HashMap<&str, usize> =
        live_rows.iter().rev().filter_map(|&index| Some((nodes[index].get_reply_id()?, index))).collect();
    let mut siblings_by_row: HashMap<usize, Vec<usize>> = HashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        match node.get_reply_id().and_then(|id| live_row_by_reply.get_mut(id)) {
            Some(live_row) if is_live[index] => *live_row = index,
            Some(live_row) => siblings_by_row.entry(*live_row).or_default().push(index),
            None => {}
        }
    }
    let mut ordered = Vec::with_capacity(live_rows.len());
    for index in live_rows {
        let siblings = siblings_by_row.remove(&index).unwrap_or_default();
        let (earlier, later) = siblings.split_at(siblings.partition_point(|&row| row < index));
        ordered.extend(earlier.iter().chain([&index]).chain(later));
    }
    ordered
}
