//! The size and mtime of each file that the last run read, by which the next one skips a session without reading it.
//! The cache is specific to one machine, and no reader of the backup needs it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::stores::Session;
use crate::stores::archive::BackupDirectory;
use crate::stores::native::SessionUnit;
use crate::support::{files, json};

const CACHE_FILE: &str = "cache.json";

/// A path, with its size and its mtime in nanoseconds, or `None` if it did not exist. A path in the backup is relative.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct WatchedFile(PathBuf, Option<(u64, i64)>);

fn read_version(path: &Path) -> Option<(u64, i64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), files::get_mtime(&metadata).map_or(0, |time| time.as_nanosecond() as i64)))
}

/// Every file whose change can change a session's bundle.
pub struct WatchedFiles(Vec<WatchedFile>);

impl WatchedFiles {
    pub fn read(unit: &SessionUnit) -> Self {
        let mut paths: IndexSet<PathBuf> = unit.subagents.iter().map(|subagent| subagent.path.clone()).collect();
        let mut databases = IndexSet::new();
        for artifacts in [&unit.plan.artifacts, &unit.shared] {
            for path in &artifacts.paths {
                if paths.insert(path.clone()) && path.is_dir() {
                    paths.extend(WalkDir::new(path).into_iter().flatten().map(walkdir::DirEntry::into_path));
                }
            }
            databases.extend(artifacts.rows.iter().map(|rows| &rows.database));
            paths.extend(artifacts.index_entries.iter().map(|entries| entries.index.file.clone()));
        }
        for database in databases {
            paths.extend([database.clone(), files::append_suffix(database, "-wal")]);
        }
        Self(
            paths
                .into_iter()
                .map(|path| {
                    let version = read_version(&path);
                    WatchedFile(path, version)
                })
                .collect(),
        )
    }
}

#[derive(Default, Serialize, Deserialize)]
struct CacheDocument {
    files: Vec<WatchedFile>,
    sessions: Vec<CachedSession>,
}

#[derive(Clone, Serialize, Deserialize)]
struct CachedSession {
    id: String,
    subagent_ids: Vec<String>,
    /// Indices in [`CacheDocument::files`]: the archive, the manifest, the session's file or database, then the others.
    files: Vec<usize>,
}

pub struct ChangeCache {
    backup: BackupDirectory,
    document: CacheDocument,
}

impl ChangeCache {
    pub fn get_path(backup: &BackupDirectory) -> PathBuf {
        backup.root.join(CACHE_FILE)
    }

    /// A cache that cannot be read is empty.
    pub fn read(backup: &BackupDirectory) -> Self {
        let mut document: CacheDocument = json::read_file(&Self::get_path(backup)).unwrap_or_default();
        let file_count = document.files.len();
        document
            .sessions
            .retain(|session| session.files.len() >= 3 && session.files.iter().all(|&index| index < file_count));
        Self { backup: backup.clone(), document }
    }

    fn get_key<'a>(&'a self, session: &'a CachedSession) -> (&'a Path, &'a str) {
        (&self.document.files[session.files[2]].0, &session.id)
    }

    /// Splits `sessions` into those that are unchanged, each with its archive, and the others. An unchanged sub-agent is
    /// in neither, because its parent's archive has it.
    pub fn partition_sessions(&self, sessions: Vec<Session>) -> (Vec<(Session, PathBuf)>, Vec<Session>) {
        let files = &self.document.files;
        let unchanged_flags: Vec<OnceLock<bool>> = files.iter().map(|_| OnceLock::new()).collect();
        let is_unchanged = |&index: &usize| {
            let WatchedFile(path, version) = &files[index];
            *unchanged_flags[index].get_or_init(|| read_version(&self.backup.root.join(path)) == *version)
        };
        let cached_by_id: foldhash::HashMap<(&std::ffi::OsStr, &str), &CachedSession> = self
            .document
            .sessions
            .iter()
            .map(|session| ((self.get_key(session).0.as_os_str(), session.id.as_str()), session))
            .collect();
        let matches: Vec<Option<&CachedSession>> = sessions
            .par_iter()
            .map(|session| {
                let cached = cached_by_id.get(&(session.path.as_os_str(), session.id.as_str()))?;
                cached.files.iter().all(is_unchanged).then_some(*cached)
            })
            .collect();
        let covered_ids: foldhash::HashSet<&String> =
            matches.iter().flatten().flat_map(|cached| &cached.subagent_ids).collect();
        let mut unchanged = Vec::new();
        let mut changed = Vec::new();
        for (session, cached) in sessions.into_iter().zip(&matches) {
            match cached {
                Some(cached) => unchanged.push((session, self.backup.root.join(&files[cached.files[0]].0))),
                None if session.parent_id.is_some() && covered_ids.contains(&session.id) => {}
                None => changed.push(session),
            }
        }
        (unchanged, changed)
    }

    pub fn insert_session(&mut self, unit: &SessionUnit, WatchedFiles(mut watched): WatchedFiles, archive_path: &Path) {
        let Some(main_index) = watched.iter().position(|file| file.0 == unit.session.path) else { return };
        watched.swap(0, main_index);
        let manifest_path = self.backup.get_manifest_path(unit.session.agent, unit.session.get_unique_id());
        let stored = [archive_path, &manifest_path]
            .map(|path| WatchedFile(path.strip_prefix(&self.backup.root).unwrap_or(path).into(), read_version(path)));
        let first_index = self.document.files.len();
        self.document.files.extend(stored.into_iter().chain(watched));
        self.document.sessions.push(CachedSession {
            id: unit.session.id.clone(),
            subagent_ids: unit.subagents.iter().map(|subagent| subagent.id.clone()).collect(),
            files: (first_index..self.document.files.len()).collect(),
        });
    }

    /// Has the last entry of each session, and each file once.
    pub fn render(&self) -> Vec<u8> {
        let sessions: IndexMap<_, _> =
            self.document.sessions.iter().map(|session| (self.get_key(session), session)).collect();
        let mut files = IndexSet::new();
        let mut document = CacheDocument::default();
        for session in sessions.into_values() {
            let indices = session.files.iter().map(|&index| files.insert_full(&self.document.files[index]).0);
            document.sessions.push(CachedSession { files: indices.collect(), ..session.clone() });
        }
        document.files = files.into_iter().cloned().collect();
        // A path that is not Unicode has no JSON form, and then each run reads every session.
        serde_json::to_vec(&document).unwrap_or_default()
    }
}
