//! The locations of the databases and session files of OpenCode and Kilo.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Connection;

use crate::env::Env;
use crate::error::Result;
use crate::stores::Home;
use crate::support::{files, sqlite, time};

/// Releases without a database store a file for each session below this directory.
pub const SESSION_FILES_DIRECTORY: &str = "storage/session";

/// The clients follow the XDG rules on macOS and Windows too.
pub fn get_data_directory(env: &Env, client_name: &str) -> PathBuf {
    env.get_xdg_data_home().join(client_name)
}

/// `<storage>`, if `path` is `<storage>/session/<project>/<id>.json`.
pub fn get_storage_directory(path: &Path) -> Option<&Path> {
    let session_directory = path.ancestors().nth(2)?;
    if session_directory.ends_with(SESSION_FILES_DIRECTORY) && files::get_name(path).ends_with(".json") {
        session_directory.parent()
    } else {
        None
    }
}

/// `<client_name>.db` and the databases of other release channels, the most recently used first.
pub fn find_databases(home: &Home, client_name: &str) -> Result<Vec<PathBuf>> {
    let mut databases = files::list_directory(&home.root)?;
    databases.retain(|path| {
        let channel = files::get_name(path).strip_circumfix(client_name, ".db");
        channel.is_some_and(|channel| channel.is_empty() || channel.starts_with('-'))
    });
    if databases.len() > 1 {
        databases.sort_by_cached_key(|path| {
            let write_time = get_last_write_time(path);
            // A move out of an unused database writes its file too, so the rows must confirm the file's time.
            let use_time = get_last_row_time(path).map_or(write_time, |row_time| write_time.min(Some(row_time)));
            (Reverse(use_time), Reverse(write_time), files::get_stem(path) != client_name)
        });
    }
    Ok(databases)
}

/// A running client writes only the `-wal` file. A program that only reads can create an empty one.
fn get_last_write_time(database: &Path) -> Option<Timestamp> {
    let wal_metadata = files::append_suffix(database, "-wal").metadata().ok().filter(|metadata| metadata.len() > 0);
    files::read_mtime(database).max(wal_metadata.as_ref().and_then(files::get_mtime))
}

fn get_last_row_time(database: &Path) -> Option<Timestamp> {
    time::from_millis(sqlite::read_snapshot(database, query_max_update_time).ok()??)
}

fn query_max_update_time(connection: &Connection) -> Result<Option<i64>> {
    let mut max_time = None;
    for table in ["project", "session", "session_v2"] {
        if connection.table_exists(None, table)? {
            let sql = format!("SELECT max(time_updated) FROM {table}");
            max_time = max_time.max(connection.query_row(&sql, [], |row| row.get(0))?);
        }
    }
    Ok(max_time)
}
