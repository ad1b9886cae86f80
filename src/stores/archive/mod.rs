//! The backup format, and reading it. `docs/backup.md` is its specification. A backup is untrusted input.

mod documents;
mod manifest;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

pub(crate) use self::documents::{ENTRIES_MEMBER, ROWS_MEMBER, render_entries, render_rows};
pub(crate) use self::manifest::{
    ARCHIVE_SUFFIX, BackupDirectory, Checksum, FILES_DIRECTORY, SessionManifest, SessionSummary, SessionVersion,
    StoredFile,
};
pub(crate) use self::unpack::UnpackedSession;
use super::{Agent, ListError, Session, SessionEntry};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::support::files;

/// One version of a session in a backup.
#[derive(Debug)]
pub(crate) struct StoredSession {
    pub backup: BackupDirectory,
    pub agent: &'static Agent,
    pub version: SessionVersion,
    /// The archives of the session's other versions, oldest first.
    pub other_archives: Vec<PathBuf>,
    env: Env,
}

impl StoredSession {
    /// The version whose archive has the name `archive_name`, or by default the newest.
    fn select(
        env: &Env,
        backup: &BackupDirectory,
        agent: &'static Agent,
        mut manifest: SessionManifest,
        archive_name: Option<&str>,
    ) -> Option<Self> {
        let mut versions = manifest.versions.iter();
        let index = versions.rposition(|version| archive_name.is_none_or(|name| version.archive == name))?;
        let version = manifest.versions.remove(index);
        let other_archives = manifest.versions.iter().map(|other| backup.get_archive_path(agent, other)).collect();
        Some(Self { backup: backup.clone(), agent, version, other_archives, env: env.clone() })
    }

    pub fn from_version(env: &Env, backup: &BackupDirectory, agent: &'static Agent, version: SessionVersion) -> Self {
        Self { backup: backup.clone(), agent, version, other_archives: Vec::new(), env: env.clone() }
    }

    /// The newest version of the session `id` in the same backup.
    pub fn find_sibling(&self, id: &str) -> Result<Self> {
        let manifest = self.backup.read_manifest(self.agent, id)?;
        manifest.and_then(|manifest| Self::select(&self.env, &self.backup, self.agent, manifest, None)).ok_or_else(
            || {
                let cause = format!("session {} needs session {id}, which the backup lacks", self.version.session.id);
                Error::at(ErrorCode::NotFound, self.backup.get_manifest_path(self.agent, id), cause)
                    .hint("copy the entire backup directory, or run `asb backup` again")
            },
        )
    }

    pub fn get_archive_path(&self) -> PathBuf {
        self.backup.get_archive_path(self.agent, &self.version)
    }

    /// The session itself, and then its sub-agents.
    pub fn list_sessions(self: Arc<Self>) -> Vec<Session> {
        let mut sessions = Vec::new();
        for summary in std::iter::once(&self.version.session).chain(&self.version.subagents) {
            let SessionSummary { id, title, cwd, updated, parent_id, unique_id } = summary.clone();
            let is_in_shared_file = id != self.version.session.id;
            let entry = SessionEntry {
                id,
                path: self.get_archive_path(),
                is_in_shared_file,
                title,
                cwd,
                updated,
                parent_id,
                unique_id,
            };
            sessions.push(Session { archive: Some(self.clone()), ..Session::new(self.agent, None, entry) });
        }
        sessions
    }
}

/// The sessions at `path`, which is `backup` itself, an agent's directory in it, a manifest or an archive.
pub(crate) fn list_stored_sessions(
    env: &Env,
    backup: &BackupDirectory,
    path: &Path,
    from: Option<&'static Agent>,
) -> Result<(Vec<Session>, Vec<ListError>)> {
    let archive_name = Some(files::get_name(path)).filter(|name| name.ends_with(ARCHIVE_SUFFIX));
    let mut manifests = backup.list_manifests()?;
    manifests.retain(|(agent, manifest_path)| {
        let is_selected = match archive_name {
            Some(name) => manifest_path.parent() == path.parent() && name.starts_with(files::get_stem(manifest_path)),
            None => manifest_path.starts_with(path),
        };
        is_selected && from.is_none_or(|from| from == *agent)
    });
    let results: Vec<_> = manifests.par_iter().map(|(_, path)| SessionManifest::read(path)).collect();
    let mut sessions = Vec::new();
    let mut errors = Vec::new();
    for ((agent, path), result) in manifests.into_iter().zip(results) {
        match result {
            Ok(manifest) => {
                let stored = StoredSession::select(env, backup, agent, manifest, archive_name);
                sessions.extend(stored.into_iter().flat_map(|stored| Arc::new(stored).list_sessions()));
            }
            Err(error) => errors.push(ListError { path, error }),
        }
    }
    Ok((sessions, errors))
}
