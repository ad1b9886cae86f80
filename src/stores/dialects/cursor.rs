//! The database of Cursor's editor. The CLI's store consults it too, because its directory also has transcripts of
//! the editor's sessions.

use std::path::PathBuf;

use rusqlite::Connection;

use crate::env::Env;
use crate::error::Result;
use crate::support::sqlite;

/// Relative to the editor's home.
pub const EDITOR_DATABASE: &str = "globalStorage/state.vscdb";

pub fn get_editor_home(env: &Env) -> PathBuf {
    env.get_config_directory().join("Cursor").join("User")
}

/// The IDs that start with `id_prefix`, of all session documents in the editor's database.
pub fn select_session_ids(connection: &Connection, id_prefix: &str) -> Result<Vec<String>> {
    let key_prefix = format!("composerData:{id_prefix}");
    let condition = sqlite::format_prefix_condition("key", Some(&key_prefix));
    let sql = format!("SELECT substr(key, length('composerData:') + 1) FROM cursorDiskKV WHERE {condition}");
    sqlite::query_column::<String, _>(connection, &sql, [key_prefix])
}

/// The session IDs in the editor's default database. Empty if that is missing or unreadable.
pub fn list_editor_session_ids(env: &Env) -> Vec<String> {
    let database = get_editor_home(env).join(EDITOR_DATABASE);
    if !database.is_file() {
        return Vec::new();
    }
    sqlite::read_snapshot(&database, |connection| select_session_ids(connection, "")).unwrap_or_default()
}
