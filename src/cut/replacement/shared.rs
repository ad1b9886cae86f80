//! Removing the shared files and rows that a replacement created, once no session needs them.

use std::collections::HashSet;
use std::path::PathBuf;

use indexmap::IndexMap;

use crate::changes::RowFilter;
use crate::cut::Operation;
use crate::cut::databases::Databases;
use crate::cut::disk::{self, PendingSyncs};
use crate::env::Env;
use crate::error::{PathContext, Result, ignore_not_found};
use crate::stores::native::{list_home_sessions, plan_units};
use crate::support::hash;

/// What the sessions of a home depend on.
#[derive(Default)]
struct UsedItems {
    paths: HashSet<PathBuf>,
    rows: HashSet<RowFilter>,
}

impl UsedItems {
    /// `None` if that cannot be determined for every session in the home of the target of `operation`.
    fn read(env: &Env, operation: &Operation) -> Option<Self> {
        let target = operation.target.to_session(env).ok()?;
        let mut used = Self::default();
        for (_, unit) in plan_units(&list_home_sessions(target.agent, &target.home?).ok()?) {
            let shared = unit.ok()?.shared;
            used.paths.extend(shared.paths);
            used.rows.extend(shared.rows);
        }
        Some(used)
    }
}

/// For operations whose targets are removed: removes each unchanged and unused shared item, and the empty directories.
pub fn remove_unused_additions(env: &Env, operations: &[&Operation]) -> Result<()> {
    let mut operations_by_home: IndexMap<_, Vec<&Operation>> = IndexMap::new();
    for &operation in operations {
        let has_shared_rows = operation.replacement.as_ref().is_some_and(|record| !record.shared_rows.is_empty());
        if has_shared_rows || operation.created.files.iter().any(|file| file.is_shared) {
            operations_by_home.entry((&operation.target.agent, &operation.target.home)).or_default().push(operation);
        }
    }
    let mut syncs = PendingSyncs::default();
    for home_operations in operations_by_home.into_values() {
        let Some(used) = UsedItems::read(env, home_operations[0]) else { continue };
        for operation in home_operations {
            remove_files(operation, &used, &mut syncs)?;
            remove_rows(operation, &used)?;
        }
    }
    let mut directories = Vec::from_iter(operations.iter().flat_map(|operation| &operation.created.directories));
    directories.sort();
    for directory in directories.into_iter().rev() {
        disk::remove_if_empty(directory, &mut syncs)?;
    }
    syncs.flush()
}

fn remove_files(operation: &Operation, used: &UsedItems, syncs: &mut PendingSyncs) -> Result<()> {
    for file in operation.created.files.iter().filter(|file| file.is_shared) {
        if !file.path.ancestors().any(|path| used.paths.contains(path))
            && ignore_not_found(hash::hash_file(&file.path))?.as_ref() == Some(&file.sha256)
        {
            disk::remove_file(&file.path, syncs)?;
        }
    }
    Ok(())
}

fn remove_rows(operation: &Operation, used: &UsedItems) -> Result<()> {
    let mut databases = Databases::default();
    for rows in operation.replacement.iter().flat_map(|record| &record.shared_rows) {
        if !used.rows.contains(rows)
            && let Some(database) = databases.lock(&rows.database)?
            && !database.has_cascading_rows(rows).with_path(&rows.database)?
        {
            database.delete_rows(rows, &mut |_, _| Ok(())).with_path(&rows.database)?;
        }
    }
    databases.commit()
}
