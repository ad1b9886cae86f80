//! Writing a backup: each session in its native form. It reads the stores, and changes none of them.

mod archive_writer;
mod cache;
mod versions;

use std::path::Path;

use indexmap::IndexSet;
use rayon::prelude::*;

use self::cache::{ChangeCache, WatchedFiles};
use self::versions::{PendingVersion, VersionPlanner};
use crate::cut::disk::{self, PendingSyncs};
use crate::cut::locks;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::native::{Action, SessionChange, SessionOutcome, split_into_groups};
use crate::stores::Session;
use crate::stores::archive::BackupDirectory;
use crate::stores::native::{BundleReader, CaptureScope, SessionUnit, plan_units};
use crate::support::files;

const LOCK_FILE: &str = ".lock";
/// The number of sessions that are read through one connection to each database.
const SESSIONS_PER_CONNECTION: usize = 8;
/// How often a session is read, if its client changes it meanwhile.
const MAX_ATTEMPTS: usize = 5;

/// Stores `sessions`, and those that they require, in the backup at `output_directory`, which is created if needed.
/// Without `is_apply` nothing is written. `on_session` is called for each. An error means that none was attempted.
pub fn write_backup(
    env: &Env,
    sessions: Vec<Session>,
    output_directory: &Path,
    is_apply: bool,
    on_session: &(dyn Fn() + Sync),
) -> Result<Vec<SessionOutcome>> {
    if let Some(session) = sessions.iter().find(|session| session.archive.is_some()) {
        return Err(Error::at(ErrorCode::BadOption, &session.path, "the input is a backup already")
            .hint("copy its directory instead"));
    }
    let backup = BackupDirectory { root: env.resolve_path(output_directory) };
    let exists = check_output_directory(&backup.root)?;
    let mut _lock = None;
    if is_apply {
        let mut syncs = PendingSyncs::default();
        disk::create_directories(&backup.root, &mut syncs)?;
        _lock = Some(locks::acquire_lock_blocking(&backup.root.join(LOCK_FILE), || {})?);
        if !exists {
            replace_file(&backup.get_header_path(), &BackupDirectory::render_header()?, &mut syncs)?;
        }
    }

    let mut cache = ChangeCache::read(&backup);
    let (unchanged, changed) = cache.partition_sessions(sessions);
    let mut outcomes = Vec::new();
    if !changed.is_empty() {
        if is_apply {
            remove_temp_files(&backup)?;
        }
        let writer = BackupWriter {
            planner: VersionPlanner::new(env, &backup, is_apply),
            reader: BundleReader::new(CaptureScope::Portable),
            on_session,
        };
        for group in split_into_groups(plan_units(&changed)) {
            outcomes.extend(writer.write_group(group, &mut cache));
        }
        if is_apply {
            replace_file(&ChangeCache::get_path(&backup), &cache.render(), &mut PendingSyncs::default())?;
        }
    }
    // A session that another one requires has been examined again.
    let examined: IndexSet<_> =
        outcomes.iter().map(|outcome| (outcome.session.path.clone(), outcome.session.id.clone())).collect();
    for (session, archive_path) in unchanged {
        if examined.is_empty() || !examined.contains(&(session.path.clone(), session.id.clone())) {
            let change = SessionChange::new(Action::Unchanged, Some(archive_path), session.cwd.clone());
            outcomes.push(SessionOutcome::new(session, Ok(change)));
        }
    }
    Ok(outcomes)
}

/// Returns whether `directory` is a backup. Otherwise it must have no content.
fn check_output_directory(directory: &Path) -> Result<bool> {
    if BackupDirectory::open(directory)?.is_some() {
        return Ok(true);
    }
    let is_content = |path: &Path| !files::get_name(path).starts_with('.') && !path.ends_with("lost+found");
    if directory.is_file() || files::list_directory(directory)?.iter().any(|path| is_content(path)) {
        return Err(Error::at(
            ErrorCode::Exists,
            directory,
            "this exists, and is neither an empty directory nor a backup",
        )
        .hint("give --output a new directory"));
    }
    Ok(false)
}

/// Writes `path` atomically and durably.
fn replace_file(path: &Path, content: &[u8], syncs: &mut PendingSyncs) -> Result<()> {
    let temp_path = disk::get_temp_path(path, files::get_name(path));
    disk::remove_file(&temp_path, syncs)?;
    disk::write_new(&temp_path, content, syncs)?;
    syncs.flush_files()?;
    disk::rename_over(&temp_path, path, syncs)?;
    syncs.flush()
}

/// Removes what an interrupted run has left.
fn remove_temp_files(backup: &BackupDirectory) -> Result<()> {
    for directory in backup.list_data_directories() {
        for path in files::list_directory(&directory)?
            .iter()
            .filter(|path| files::get_name(path).strip_circumfix(".asb-", ".tmp").is_some())
        {
            disk::remove_file(path, &mut PendingSyncs::default())?;
        }
    }
    Ok(())
}

struct BackupWriter<'a> {
    planner: VersionPlanner<'a>,
    reader: BundleReader,
    on_session: &'a (dyn Fn() + Sync),
}

impl BackupWriter<'_> {
    fn write_group(&self, group: Vec<(Session, Result<SessionUnit>)>, cache: &mut ChangeCache) -> Vec<SessionOutcome> {
        let mut outcomes = Vec::new();
        let mut units = Vec::new();
        let mut duplicates = Vec::new();
        let mut keys = IndexSet::new();
        for (session, unit) in group {
            match unit {
                // Sessions with one ID share a manifest, so they are written one after the other.
                Ok(_) if !keys.insert((session.agent.name, session.get_unique_id().to_lowercase())) => {
                    duplicates.push((session, unit))
                }
                Ok(unit) => units.push(unit),
                Err(error) => outcomes.push(SessionOutcome::new(session, Err(error))),
            }
        }
        let chunk_size = SESSIONS_PER_CONNECTION.min(units.len().div_ceil(rayon::current_num_threads())).max(1);
        let mut pending: Vec<_> =
            units.par_chunks(chunk_size).with_max_len(1).flat_map_iter(|chunk| self.write_archives(chunk)).collect();
        let commit_result =
            versions::commit_versions(pending.iter_mut().filter_map(|(_, version)| version.as_mut().ok()).collect());
        for (unit, (watched_files, version)) in units.into_iter().zip(pending) {
            let result = version.and_then(|version| commit_result.clone().map(|()| version.change));
            if let Ok(SessionChange { target: Some(archive_path), .. }) = &result {
                cache.insert_session(&unit, watched_files, archive_path);
            }
            outcomes.push(SessionOutcome::new(unit.session, result));
        }
        if !duplicates.is_empty() {
            outcomes.extend(self.write_group(duplicates, cache));
        }
        outcomes
    }

    fn write_archives(&self, units: &[SessionUnit]) -> Vec<(WatchedFiles, Result<PendingVersion>)> {
        // The versions are read first, so that the next run detects any later change.
        let watched_files: Vec<WatchedFiles> = units.iter().map(WatchedFiles::read).collect();
        let mut versions = Vec::new();
        for (unit, bundle) in units.iter().zip(self.reader.read_bundles(&Vec::from_iter(units))) {
            let mut result = bundle.and_then(|bundle| self.planner.prepare_version(unit, bundle));
            for _ in 1..MAX_ATTEMPTS {
                if !result.as_ref().is_err_and(|error| error.code == ErrorCode::SourceChanged) {
                    break;
                }
                result = self.reader.read_bundle(unit).and_then(|bundle| self.planner.prepare_version(unit, bundle));
            }
            versions.push(result);
            (self.on_session)();
        }
        watched_files.into_iter().zip(versions).collect()
    }
}
