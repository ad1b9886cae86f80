//! Whether a client is running. It caches the indexes in memory, and would overwrite any change to them.

use std::fs::TryLockError;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::{PRESENCE_DIRECTORY, has_extension};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::Home;
use crate::support::{files, json, process, sqlite};

/// The file also contains an access token, which is never read.
#[derive(Deserialize)]
struct DaemonPidFile {
    pid: u32,
}

/// Whether another process has a database open, in WAL mode or within a transaction.
pub fn is_database_in_use(database: &Path) -> bool {
    const SHARED_LOCK_OFFSET: u64 = 0x4000_0002;
    sqlite::is_open_elsewhere(database) || process::is_byte_locked(database, SHARED_LOCK_OFFSET)
}

/// A lock file remains after its conversation is closed, so its existence is no evidence.
pub fn is_lock_held(lock_path: &Path) -> bool {
    files::open_regular(lock_path)
        .is_ok_and(|(file, _)| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The PID file of a language server that may be running. An unreadable one counts as such.
fn find_running_daemon(home: &Home) -> Result<Option<PathBuf>> {
    let mut paths = files::list_directory(&home.join("daemon"))?.into_iter().filter(|path| has_extension(path, "json"));
    Ok(paths.find(|path| json::read_file::<DaemonPidFile>(path).map_or(true, |daemon| process::is_alive(daemon.pid))))
}

/// SQLite ignores a rollback journal whose header is zeroed, and does not delete it.
fn is_hot_journal(path: &Path) -> bool {
    let mut first_byte = [0];
    files::open_regular(path).is_ok_and(|(mut file, _)| file.read_exact(&mut first_byte).is_ok() && first_byte != [0])
}

/// A file that shows that the IDE is running.
fn find_ide_running_marker(home: &Home, state_db: &Path) -> Result<Option<PathBuf>> {
    if let Some(path) = find_running_daemon(home)? {
        return Ok(Some(path));
    }
    // Editors built on VS Code store the PID of their main process in this file.
    if let Some(lock_path) = state_db.ancestors().nth(3).map(|directory| directory.join("code.lock"))
        && json::read_file(&lock_path).is_ok_and(process::is_alive)
    {
        return Ok(Some(lock_path));
    }
    for suffix in ["-wal", "-shm"] {
        let sidecar_path = files::append_suffix(state_db, suffix);
        if sidecar_path.exists() {
            return Ok(Some(sidecar_path));
        }
    }
    let journal_path = files::append_suffix(state_db, "-journal");
    if is_hot_journal(&journal_path) {
        return Ok(Some(journal_path));
    }
    Ok(is_database_in_use(state_db).then(|| state_db.to_owned()))
}

/// Fails with `code` if a client is running. `state_db` is `None` for the CLI's home.
pub fn check_not_running(home: &Home, state_db: Option<&Path>, code: ErrorCode) -> Result<()> {
    let presence_paths = files::list_directory(&home.join(PRESENCE_DIRECTORY))?;
    let held_lock = presence_paths.into_iter().find(|path| has_extension(path, "lock") && is_lock_held(path));
    let ide_marker = match state_db {
        Some(state_db) => find_ide_running_marker(home, state_db)?,
        None => None,
    };
    let Some(marker) = held_lock.or(ide_marker) else { return Ok(()) };
    Err(Error::at(code, marker, "Antigravity appears to be running, and would overwrite a change to its indexes")
        .hint("quit it and try again; if it crashed, start it and quit it once"))
}
