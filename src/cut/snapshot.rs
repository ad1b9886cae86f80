//! A backup laid out as a store in a temporary directory, so that its agent's reader can read it.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;

use super::record::{self, BackupPaths, BackupRecord};
use super::{Journal, Operation};
use crate::env::Env;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::{ListQuery, Session};
use crate::support::temp_directory::TempDirectory;
use crate::support::{files, sqlite};

/// The statements that create a database's tables, without the shadow tables of its virtual ones.
const TABLE_DEFINITIONS: &str = "SELECT m.sql FROM sqlite_master m JOIN pragma_table_list l ON l.name = m.name
    WHERE l.type = 'table' AND m.type = 'table' AND m.name NOT LIKE 'sqlite%'";

pub(super) struct Snapshot {
    session: Session,
    _directory: TempDirectory,
}

impl Snapshot {
    pub fn from_backup(env: &Env, journal: &Journal, operation: &Operation) -> Result<Self> {
        let backup_directory = journal.get_backup_directory(operation);
        let record = BackupRecord::read(&backup_directory)?
            .ok_or_else(|| Error::at(ErrorCode::NotFound, &backup_directory, "the backup has no record.json"))?;
        let directory = TempDirectory::create()?;
        for (index, original) in record.files.iter().enumerate() {
            let saved = BackupPaths::new(&backup_directory, index, original).backup;
            // A file that is not in the backup has been restored.
            let source = if saved.exists() { &saved } else { original };
            if source.is_file() {
                let link = map_into_root(directory.path(), original);
                fs_err::create_dir_all(files::get_parent(&link))?;
                fs_err::hard_link(source, &link).or_else(|_| fs_err::copy(source, &link).map(drop))?;
            }
        }
        copy_rows(&record, &backup_directory.join(record::ROWS_FILE), directory.path())?;

        let mut session = operation.source.to_session(env)?;
        session.path = map_into_root(directory.path(), &session.path);
        if let Some(home) = &mut session.home {
            *home = Arc::new(session.agent.get_home_at(env, &map_into_root(directory.path(), &home.root)));
        }
        Ok(Self { session, _directory: directory })
    }

    /// The session with the metadata of a listing. Its files last only as long as this snapshot.
    pub fn find_listed(&self) -> Option<Session> {
        let Session { agent, home, id, path, .. } = &self.session;
        let listing = match home {
            Some(home) => agent.store.list_sessions(home, &ListQuery::WITH_TITLES),
            None => agent.store.list_file(path, &ListQuery::WITH_TITLES),
        };
        let entry = listing.ok()?.entries.into_iter().find(|entry| entry.id == *id)?;
        Some(Session::new(agent, home.clone(), entry))
    }

    pub fn read(&self) -> Result<ParsedSession> {
        self.session.read(ReadOptions::default())
    }
}

/// The equivalent of `path` under `root`. Records contain canonical paths, so the existing prefix of `path` is
/// canonicalized first.
fn map_into_root(root: &Path, path: &Path) -> PathBuf {
    let resolved = path
        .ancestors()
        .find_map(|base| Some(files::canonicalize_simplified(base).ok()?.join(path.strip_prefix(base).ok()?)));
    let mut mirrored = root.to_owned();
    mirrored.extend(
        resolved.as_deref().unwrap_or(path).components().filter(|component| matches!(component, Component::Normal(_))),
    );
    mirrored
}

/// Creates each database under `root`, with the tables of the live one and only the saved rows.
fn copy_rows(record: &BackupRecord, rows_path: &Path, root: &Path) -> Result<()> {
    let mut created_paths = HashSet::new();
    for (index, saved) in record.rows.iter().enumerate().filter(|(_, saved)| saved.rows.database.exists()) {
        let path = map_into_root(root, &saved.rows.database);
        fs_err::create_dir_all(files::get_parent(&path))?;
        let connection = Connection::open(&path).with_path(&path)?;
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
        if created_paths.insert(path.clone()) {
            let definitions: Vec<String> =
                sqlite::read_snapshot(&saved.rows.database, |live| sqlite::query_column(live, TABLE_DEFINITIONS, []))?;
            connection.execute_batch(&definitions.join(";"))?;
        }
        sqlite::read_snapshot(rows_path, |source| {
            super::databases::copy_table(source, &record::get_table_name(index), &connection, &saved.rows.table)
        })?;
        connection.execute_batch("COMMIT")?;
    }
    Ok(())
}
