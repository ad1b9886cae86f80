//! Deciding what a backup stores for a session, and committing it.
//!
//! An archive is durable before a manifest names it, and is deleted only after its manifest names a newer one that has
//! been verified to contain it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;

use super::archive_writer::{write_archive, write_shared_file};
use crate::changes::bundle::{BundleFile, SessionBundle, is_log};
use crate::cut::disk::{self, PendingSyncs};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::native::{Action, SessionChange};
use crate::stores::archive::{
    self, BackupDirectory, Checksum, ENTRIES_MEMBER, ROWS_MEMBER, SessionManifest, SessionSummary, SessionVersion,
    StoredFile, StoredSession, UnpackedSession,
};
use crate::stores::native::{SessionRelation, SessionUnit, compare_sessions};
use crate::support::files::{self, FileVersion};
use crate::support::{hash, json};

/// The changes for one session. Its new files exist under temporary names.
pub struct PendingVersion {
    pub change: SessionChange,
    /// Pairs of a temporary and a final path.
    archive: Option<(PathBuf, PathBuf)>,
    manifest: Option<(PathBuf, PathBuf)>,
    superseded_archive: Option<PathBuf>,
    syncs: PendingSyncs,
}

pub fn commit_versions(mut versions: Vec<&mut PendingVersion>) -> Result<()> {
    let mut syncs = PendingSyncs::default();
    for version in &mut versions {
        syncs.merge(std::mem::take(&mut version.syncs));
    }
    syncs.flush()?;
    let archives = Vec::from_iter(versions.iter().flat_map(|version| &version.archive));
    let manifests = Vec::from_iter(versions.iter().flat_map(|version| &version.manifest));
    for renames in [archives, manifests] {
        for (temp_path, path) in renames {
            disk::rename_over(temp_path, path, &mut syncs)?;
        }
        syncs.flush()?;
    }
    for path in versions.iter().flat_map(|version| &version.superseded_archive) {
        disk::remove_file(path, &mut syncs)?;
    }
    Ok(())
}

pub struct VersionPlanner<'a> {
    env: &'a Env,
    backup: &'a BackupDirectory,
    is_apply: bool,
    /// The shared files that this run has stored, by their path in the store.
    shared_checksums: Mutex<HashMap<PathBuf, Checksum>>,
}

fn generate_temp_path(sibling: &Path) -> PathBuf {
    disk::get_temp_path(sibling, &uuid::Uuid::new_v4().simple().to_string())
}

fn compute_checksum(content: &[u8]) -> Checksum {
    Checksum { size: content.len() as u64, sha256: hash::hash_bytes(content) }
}

/// The stored file with the location, size and mtime of `file`.
fn find_unchanged<'a>(stored_files: &HashMap<&str, &'a StoredFile>, file: &BundleFile) -> Option<&'a StoredFile> {
    let stored = stored_files.get(file.location.as_str())?;
    let size = file.content_path.metadata().ok()?.len();
    (stored.modified == file.modified && stored.checksum.size == size).then_some(stored)
}

fn index_by_location(files: &[StoredFile]) -> HashMap<&str, &StoredFile> {
    files.iter().map(|file| (file.location.as_str(), file)).collect()
}

/// The name by which a file is recognised after its client has moved or compressed it.
fn get_plain_name(location: &str) -> &str {
    files::get_name(location.as_ref()).trim_suffix(".zst")
}

impl<'a> VersionPlanner<'a> {
    pub fn new(env: &'a Env, backup: &'a BackupDirectory, is_apply: bool) -> Self {
        Self { env, backup, is_apply, shared_checksums: Mutex::default() }
    }

    pub fn prepare_version(&self, unit: &SessionUnit, mut bundle: SessionBundle) -> Result<PendingVersion> {
        let session = &unit.session;
        let mut manifest = self.backup.read_manifest(session.agent, session.get_unique_id())?.unwrap_or_default();
        manifest.versions.retain(|version| self.backup.get_archive_path(session.agent, version).exists());
        let entries = archive::render_entries(&bundle)?;
        let rows = archive::render_rows(&bundle)?;
        if rows.len() as u64 > files::MAX_DOCUMENT_SIZE {
            let cause = format!("the session's rows have {} bytes, which exceeds the limit of 2 GiB", rows.len());
            return Err(Error::at(ErrorCode::TooLarge, session.display_path(), cause).hint("copy the database itself"));
        }
        let mut version = describe_version(unit, &bundle, &rows, &entries)?;
        let mut pending = PendingVersion {
            change: SessionChange::new(Action::Stored, None, session.cwd.clone()),
            archive: None,
            manifest: None,
            superseded_archive: None,
            syncs: PendingSyncs::default(),
        };
        let previous_versions = manifest.versions.clone();
        let previous_shared = previous_versions.last().map_or(&[][..], |previous| &previous.shared_files);
        let mut byte_count = 0;
        version.shared_files = self.store_shared_files(&bundle, previous_shared, &mut byte_count)?;

        let mut current_index =
            manifest.versions.iter().rposition(|stored| self.has_same_content(unit, stored, &version, &bundle));
        if let Some(index) = current_index {
            pending.change.action = Action::Unchanged;
            let stored = &mut manifest.versions[index];
            if !stored
                .shared_files
                .iter()
                .map(|file| &file.checksum)
                .eq(version.shared_files.iter().map(|file| &file.checksum))
            {
                pending.change.action = Action::Stored;
            }
            stored.shared_files = version.shared_files;
            stored.attached_ids = version.attached_ids;
            stored.has_dependents |= version.has_dependents;
        } else {
            // A version that cannot be unpacked is kept, since a person may still recover a part of it.
            let previous =
                previous_versions.last().and_then(|previous| Some((previous, self.unpack(unit, previous).ok()?)));
            let relation =
                previous.as_ref().map(|(_, unpacked)| compare_sessions(&unpacked.session, session)).transpose()?;
            if relation == Some(SessionRelation::Extension) {
                pending.change.action = Action::Kept;
                current_index = Some(manifest.versions.len() - 1);
            } else if self.is_apply {
                let previous = previous.filter(|_| relation != Some(SessionRelation::Diverged));
                if let Some((previous, unpacked)) = &previous {
                    add_lost_files(&mut bundle, previous, unpacked)?;
                }
                let documents = [(ROWS_MEMBER, &rows[..]), (ENTRIES_MEMBER, &entries[..])];
                let version = self.write_version(unit, &bundle, version, documents, previous, &mut pending)?;
                byte_count += pending.archive.as_ref().map_or(0, |_| version.archive_size);
                manifest.versions.retain(|stored| {
                    stored.archive != version.archive
                        && Some(self.backup.get_archive_path(session.agent, stored)) != pending.superseded_archive
                });
                current_index = Some(manifest.versions.len());
                manifest.versions.push(version);
            }
        }
        pending.change.target =
            current_index.map(|index| self.backup.get_archive_path(session.agent, &manifest.versions[index]));
        if self.is_apply {
            pending.change.byte_count = Some(byte_count);
            if manifest.versions != previous_versions {
                pending.manifest = Some(self.write_manifest(unit, &manifest, &mut pending.syncs)?);
            }
        }
        Ok(pending)
    }

    fn write_manifest(
        &self,
        unit: &SessionUnit,
        manifest: &SessionManifest,
        syncs: &mut PendingSyncs,
    ) -> Result<(PathBuf, PathBuf)> {
        let path = self.backup.get_manifest_path(unit.session.agent, unit.session.get_unique_id());
        let temp_path = generate_temp_path(&path);
        disk::write_new(&temp_path, &manifest.render()?, syncs)?;
        Ok((temp_path, path))
    }

    fn unpack(&self, unit: &SessionUnit, version: &SessionVersion) -> Result<UnpackedSession> {
        StoredSession::from_version(self.env, self.backup, unit.session.agent, version.clone())
            .unpack(&version.session.id)
    }

    /// Whether `stored` has everything in `bundle`, judged without reading a file.
    fn has_same_content(
        &self,
        unit: &SessionUnit,
        stored: &SessionVersion,
        version: &SessionVersion,
        bundle: &SessionBundle,
    ) -> bool {
        let stored_files = index_by_location(&stored.files);
        let archive_version = FileVersion::read(&self.backup.get_archive_path(unit.session.agent, stored));
        // The mtime of a database does not cover its write-ahead log, so a snapshot is always read.
        bundle.temp_directory.is_none()
            && archive_version.is_some_and(|archive| archive.size == stored.archive_size)
            && (&stored.own_rows_sha256, &stored.entries) == (&version.own_rows_sha256, &version.entries)
            && bundle.files.iter().all(|file| file.is_shared || find_unchanged(&stored_files, file).is_some())
    }

    /// Returns the shared files of `bundle`, and those of `previous` that no longer exist.
    fn store_shared_files(
        &self,
        bundle: &SessionBundle,
        previous: &[StoredFile],
        byte_count: &mut u64,
    ) -> Result<Vec<StoredFile>> {
        let mut previous_files = index_by_location(previous);
        previous_files.retain(|_, file| self.backup.get_shared_path(&file.checksum.sha256).exists());
        let mut stored_files = Vec::new();
        for file in bundle.files.iter().filter(|file| file.is_shared) {
            let checksum = match find_unchanged(&previous_files, file) {
                Some(stored) => stored.checksum.clone(),
                None => self.store_shared_file(file, byte_count)?,
            };
            previous_files.remove(file.location.as_str());
            stored_files.push(StoredFile {
                location: file.location.clone(),
                checksum,
                modified: file.modified,
                is_executable: file.is_executable,
            });
        }
        stored_files.extend(previous_files.into_values().cloned());
        stored_files.sort_by(|left, right| left.location.cmp(&right.location));
        Ok(stored_files)
    }

    fn store_shared_file(&self, file: &BundleFile, byte_count: &mut u64) -> Result<Checksum> {
        let mut checksums = self.shared_checksums.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(checksum) = checksums.get(&file.content_path) {
            return Ok(checksum.clone());
        }
        if !self.is_apply {
            return Ok(Checksum {
                size: file.content_path.metadata()?.len(),
                sha256: hash::hash_file(&file.content_path)?,
            });
        }
        let mut syncs = PendingSyncs::default();
        let temp_path = generate_temp_path(&self.backup.get_shared_path(""));
        let (StoredFile { checksum, .. }, size) = write_shared_file(&temp_path, file, &mut syncs)?;
        syncs.flush_files()?;
        disk::rename_over(&temp_path, &self.backup.get_shared_path(&checksum.sha256), &mut syncs)?;
        syncs.flush()?;
        *byte_count += size;
        checksums.insert(file.content_path.clone(), checksum.clone());
        Ok(checksum)
    }

    /// Writes the archive and completes `version`. `previous` is the last version, if the session still contains it.
    fn write_version(
        &self,
        unit: &SessionUnit,
        bundle: &SessionBundle,
        mut version: SessionVersion,
        documents: [(&str, &[u8]); 2],
        previous: Option<(&SessionVersion, UnpackedSession)>,
        pending: &mut PendingVersion,
    ) -> Result<SessionVersion> {
        let agent = unit.session.agent;
        let temp_path = generate_temp_path(&self.backup.get_manifest_path(agent, ""));
        let own_files = Vec::from_iter(bundle.files.iter().filter(|file| !file.is_shared));
        let result = write_archive(&temp_path, &own_files, documents, &mut pending.syncs);
        if result.is_err() {
            // The first error is reported. If this fails too, the next run repeats it.
            let _ = disk::remove_file(&temp_path, &mut pending.syncs);
        }
        (version.files, version.archive_size) = result?;
        let checksums = version.files.iter().map(|file| (&file.location, &file.checksum));
        let content_hash =
            hash::hash_bytes(serde_json::to_vec(&(Vec::from_iter(checksums), &version.rows, &version.entries))?);
        version.archive = BackupDirectory::format_archive_name(unit.session.get_unique_id(), &content_hash);

        if let Some((previous, unpacked)) = previous {
            if previous.archive == version.archive {
                disk::remove_file(&temp_path, &mut pending.syncs)?;
                pending.change.action = Action::Unchanged;
                return Ok(SessionVersion { archive_size: previous.archive_size, time: previous.time, ..version });
            }
            let written =
                self.unpack(unit, &SessionVersion { archive: files::get_name(&temp_path).into(), ..version.clone() });
            let relation = written.and_then(|written| compare_sessions(&unpacked.session, &written.session));
            if matches!(relation, Ok(SessionRelation::Same | SessionRelation::Prefix))
                && has_all_parts(&version, previous)
            {
                pending.superseded_archive = Some(self.backup.get_archive_path(agent, previous));
            }
        }
        pending.archive = Some((temp_path, self.backup.get_archive_path(agent, &version)));
        Ok(version)
    }
}

/// A version without its files and its archive.
fn describe_version(unit: &SessionUnit, bundle: &SessionBundle, rows: &[u8], entries: &[u8]) -> Result<SessionVersion> {
    let own_rows = Vec::from_iter(bundle.iter_owned_rows().map(|group| (&group.filter.table, &group.rows)));
    let (rows, own_rows_sha256) = rayon::join(|| compute_checksum(rows), || json::hash_document(&own_rows));
    Ok(SessionVersion {
        session: SessionSummary::from(&unit.session),
        time: Timestamp::now(),
        home_name: files::get_name(&unit.home.root).into(),
        main_location: bundle.main_location.clone(),
        archive: String::new(),
        archive_size: 0,
        required_ids: unit.required_ids.clone(),
        attached_ids: unit.attached_ids.clone(),
        has_dependents: !unit.plan.guards.dependent_ids.is_empty(),
        subagents: unit.subagents.iter().map(SessionSummary::from).collect(),
        files: Vec::new(),
        shared_files: Vec::new(),
        directories: bundle.directories.clone(),
        rows,
        entries: compute_checksum(entries),
        own_rows_sha256: own_rows_sha256?,
        own_row_count: bundle
            .iter_owned_rows()
            .filter(|group| group.location == bundle.main_location)
            .map(|group| group.rows.len())
            .sum(),
    })
}

/// Adds the files of `previous` that the client's clean-up has since deleted or truncated, such as a sub-agent's log.
fn add_lost_files(bundle: &mut SessionBundle, previous: &SessionVersion, unpacked: &UnpackedSession) -> Result<()> {
    let Some(home) = unpacked.session.home.as_ref().filter(|_| previous.main_location == bundle.main_location) else {
        return Ok(());
    };
    let indices: HashMap<String, usize> = bundle
        .files
        .iter()
        .enumerate()
        .map(|(index, file)| (file.location.trim_suffix(".zst").to_owned(), index))
        .collect();
    for StoredFile { location, modified, is_executable, .. } in &previous.files {
        let content_path = home.join(location);
        match indices.get(location.trim_suffix(".zst")) {
            Some(&index)
                if is_log(location) && files::starts_with_file(&content_path, &bundle.files[index].content_path)? =>
            {
                bundle.files[index].content_path = content_path;
            }
            Some(_) => {}
            None => bundle.files.push(BundleFile {
                location: location.clone(),
                content_path,
                modified: *modified,
                is_executable: *is_executable,
                is_shared: false,
            }),
        }
    }
    Ok(())
}

/// Whether `version` has each file of `previous`, and no shorter log and no fewer rows.
fn has_all_parts(version: &SessionVersion, previous: &SessionVersion) -> bool {
    let has_file = |old: &StoredFile| {
        version.files.iter().any(|new| {
            let is_shorter =
                is_log(&old.location) && new.location == old.location && new.checksum.size < old.checksum.size;
            get_plain_name(&new.location) == get_plain_name(&old.location) && !is_shorter
        })
    };
    previous.files.iter().all(has_file) && version.own_row_count >= previous.own_row_count
}
