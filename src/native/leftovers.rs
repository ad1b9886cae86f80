//! What a store has at a target's paths and keys, apart from the session that the target replaces. A client's clean-up
//! leaves such files, rows and index entries. They are set aside too, so that an undo restores the store exactly.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::changes::bundle::BundleEntry;
use crate::changes::index_document::{IndexItem, read_index};
use crate::changes::{RowFilter, SessionArtifacts, SessionIndex};
use crate::cut::{LockedPlan, Replacement, ReplacementTarget};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::support::{files, sqlite};

/// Reads each index once for a group.
#[derive(Default)]
pub struct LeftoverFinder {
    items_by_index: HashMap<SessionIndex, HashMap<String, Vec<IndexItem>>>,
}

impl LeftoverFinder {
    /// Adds the leftovers to the plan of `replacement`. Fails for one that has content which the target lacks.
    pub fn add_leftovers(&mut self, replacement: &mut Replacement) -> Result<()> {
        let Replacement { operation, locked_plan, has_source, target: Some(target), .. } = replacement else {
            return Ok(());
        };
        let mut leftovers = SessionArtifacts::default();
        for (file, path) in target.iter_owned_files() {
            if path.symlink_metadata().is_ok() && !locked_plan.has_file(&path) {
                if path.is_symlink() || !files::starts_with_file(&file.content_path, &path)? {
                    return Err(Error::at(ErrorCode::Exists, path, "this file exists and has different content"));
                }
                leftovers.add_path(&path);
            }
        }
        leftovers.rows = find_rows(target, locked_plan, &operation.target.path)?;
        let has_entries = self.merge_entries(target, &mut leftovers)?;
        if !*has_source && (has_entries || !leftovers.paths.is_empty() || !leftovers.rows.is_empty()) {
            *has_source = true;
            operation.source = operation.target.clone();
        }
        locked_plan.add_artifacts(leftovers)
    }

    /// Returns whether an index has an entry of the session. A prompt history keeps the entries that the target lacks.
    fn merge_entries(&mut self, target: &mut ReplacementTarget, leftovers: &mut SessionArtifacts) -> Result<bool> {
        let mut has_entries = false;
        for entries in target.list_index_entries() {
            if !self.items_by_index.contains_key(&entries.index) {
                let mut items_by_id: HashMap<String, Vec<IndexItem>> = HashMap::new();
                for item in read_index(&entries.index)?.items {
                    items_by_id.entry(item.session_id.clone().unwrap_or_default()).or_default().push(item);
                }
                self.items_by_index.insert(entries.index.clone(), items_by_id);
            }
            let Some(items) = self.items_by_index[&entries.index].get(&entries.session_id) else { continue };
            has_entries = true;
            let is_same_list =
                |entry: &&BundleEntry| entry.index == entries.index && entry.session_id == entries.session_id;
            let own_entries: Vec<BundleEntry> = target.bundle.entries.iter().filter(is_same_list).cloned().collect();
            if files::get_name(&entries.index.file).contains("history") {
                // An entry can differ in its path, so only the number shows which ones are new.
                for item in items.iter().skip(own_entries.len()) {
                    target.bundle.entries.push(BundleEntry {
                        bytes: item.bytes.clone(),
                        position: usize::MAX,
                        ..own_entries[0].clone()
                    });
                }
            }
            leftovers.index_entries.push(entries);
        }
        Ok(has_entries)
    }
}

/// The filters of `target` that select existing rows, other than those of `locked_plan`. In `main_path`, the session's
/// own database, such rows are those of a session that the client hides or that has another parent.
fn find_rows(target: &ReplacementTarget, locked_plan: &LockedPlan, main_path: &Path) -> Result<Vec<RowFilter>> {
    let planned: HashSet<&RowFilter> = locked_plan.plan.artifacts.rows.iter().collect();
    let mut filters_by_database: IndexMap<&PathBuf, Vec<&RowFilter>> = IndexMap::new();
    let written_tables: HashSet<_> =
        target.bundle.iter_owned_rows().map(|group| (&group.filter.database, &group.filter.table)).collect();
    for (_, filter) in &target.bundle.row_filters {
        // The session gets another ID if the rows with its own belong to another session.
        let is_reusable = target.bundle.reusable_ids.iter().any(|id| id.row.value == filter.value);
        if !is_reusable && !planned.contains(filter) && written_tables.contains(&(&filter.database, &filter.table)) {
            filters_by_database.entry(&filter.database).or_default().push(filter);
        }
    }
    let mut existing = Vec::new();
    for (database, filters) in filters_by_database {
        ignore_not_found(sqlite::read_snapshot(database, |connection| {
            for filter in filters {
                if !filter.has_rows(connection)? {
                    continue;
                }
                if database == main_path {
                    let cause = format!("the table `{}` has other rows for the ID {}", filter.table, filter.value);
                    return Err(Error::new(ErrorCode::Exists, cause)
                        .hint("delete that session in its client, or use `asb convert`"));
                }
                existing.push(filter.clone());
            }
            Ok(())
        }))?;
    }
    Ok(existing)
}
