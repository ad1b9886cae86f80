//! The layout of Cline's data directory, and the names of a session's files.

use std::path::{Path, PathBuf};

use crate::stores::Home;
use crate::support::files;

pub const SESSIONS_DIRECTORY: &str = "sessions";
pub const DATABASE_DIRECTORY: &str = "db";
pub const SESSIONS_DATABASE: &str = "sessions.db";
pub const MANIFEST_SUFFIX: &str = ".json";
pub const TRANSCRIPT_SUFFIX: &str = ".messages.json";
pub const COMPACTION_SUFFIX: &str = ".compaction.json";

pub fn get_sessions_directory(home: &Home) -> PathBuf {
    home.get_env_override("CLINE_SESSION_DATA_DIR").unwrap_or_else(|| home.join(SESSIONS_DIRECTORY))
}

pub fn get_database_directory(home: &Home) -> PathBuf {
    home.get_env_override("CLINE_DB_DATA_DIR").unwrap_or_else(|| home.join(DATABASE_DIRECTORY))
}

/// The path of the file with `suffix` that belongs to the same session as `path`.
pub fn get_sibling_path(path: &Path, suffix: &str) -> PathBuf {
    let id = files::get_name(path).strip_suffix(TRANSCRIPT_SUFFIX).unwrap_or(files::get_stem(path));
    path.with_file_name(format!("{id}{suffix}"))
}
