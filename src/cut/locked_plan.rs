//! The locks under which a session is removed, and the inventory of its files.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use walkdir::WalkDir;

use super::locks;
use crate::changes::{RemovalPlan, SessionArtifacts, SessionLock};
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::support::files::{self, FileVersion};

/// A plan that no guard blocks, with its locks held.
pub struct LockedPlan {
    pub plan: RemovalPlan,
    pub(super) inventory: Inventory,
    _locks: Vec<File>,
}

impl LockedPlan {
    /// Checks the blockers, acquires the locks and records the version of each file. A preview creates no lock file.
    pub fn acquire(plan: RemovalPlan, is_apply: bool) -> Result<Self> {
        if let Some(blocker) = plan.guards.blockers.iter().chain(&plan.artifacts.errors).next() {
            return Err(blocker.clone());
        }
        let mut locks = Vec::new();
        for lock in &plan.guards.locks {
            locks.extend(acquire_session_lock(lock, is_apply)?);
        }
        Ok(Self { inventory: Inventory::read(&plan.artifacts.paths)?, plan, _locks: locks })
    }

    /// Adds `artifacts` to the plan, unless a file has changed since it was locked.
    pub fn add_artifacts(&mut self, artifacts: SessionArtifacts) -> Result<()> {
        let own = &mut self.plan.artifacts;
        own.paths.extend(artifacts.paths);
        own.rows.extend(artifacts.rows);
        own.index_entries.extend(artifacts.index_entries);
        let inventory = Inventory::read(&own.paths)?;
        if let Some((path, _)) =
            self.inventory.files.iter().find(|&(path, version)| inventory.files.get(path) != Some(version))
        {
            return Err(Error::at(ErrorCode::SourceChanged, path, "the session changed after it was read"));
        }
        self.inventory = inventory;
        Ok(())
    }

    /// Whether the file at `path` is among the plan's.
    pub fn has_file(&self, path: &Path) -> bool {
        let canonical_parent = files::canonicalize_simplified(files::get_parent(path)).unwrap_or_default();
        self.inventory.files.contains_key(&canonical_parent.join(path.file_name().unwrap_or_default()))
    }

    /// The total size of the plan's files.
    pub fn get_byte_count(&self) -> u64 {
        self.inventory.files.values().flatten().map(|version| version.size).sum()
    }

    pub(super) fn is_unchanged(&self) -> Result<bool> {
        Ok(Inventory::read(&self.plan.artifacts.paths)? == self.inventory)
    }
}

/// Returns the locked file. A preview only tests the lock.
fn acquire_session_lock(lock: &SessionLock, is_apply: bool) -> Result<Option<File>> {
    // Without the directory, this release of the client uses no such locks.
    let Some(path) = lock.path.as_ref().filter(|path| files::get_parent(path).is_dir()) else { return Ok(None) };
    let _cleanup_lock = match &lock.cleanup_lock {
        Some(cleanup_lock) if is_apply => Some(locks::acquire_lock(cleanup_lock, File::try_lock_shared)?),
        _ => None,
    };
    let file = if is_apply {
        locks::open_lock(path)?
    } else {
        let Some((file, _)) = ignore_not_found(files::open_regular(path))? else { return Ok(None) };
        file
    };
    if !locks::try_lock(path, Duration::ZERO, || file.try_lock())? {
        return Err(lock.error_if_held.clone());
    }
    Ok(is_apply.then_some(file))
}

/// The files and directories at and under a plan's paths, each once, by canonical path.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Inventory {
    pub files: IndexMap<PathBuf, Option<FileVersion>>,
    /// Outermost first.
    pub directories: Vec<PathBuf>,
}

impl Inventory {
    fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut inventory = Self::default();
        for path in paths {
            let Ok(metadata) = path.symlink_metadata() else { continue };
            let Some(Component::Normal(name)) = path.components().next_back() else { continue };
            let canonical_path = files::canonicalize_simplified(files::get_parent(path)).with_path(path)?.join(name);
            if !metadata.is_dir() {
                inventory.files.insert(canonical_path.clone(), FileVersion::read(&canonical_path));
                continue;
            }
            let mut entries = WalkDir::new(&canonical_path)
                .into_iter()
                .collect::<Result<Vec<_>, _>>()
                .map_err(|error| Error::new(ErrorCode::Io, error.to_string()))?;
            entries.sort_by(|a, b| a.path().cmp(b.path()));
            for entry in entries {
                if entry.file_type().is_dir() {
                    inventory.directories.push(entry.into_path());
                } else {
                    inventory.files.insert(entry.path().to_owned(), FileVersion::read(entry.path()));
                }
            }
        }
        Ok(inventory)
    }
}
