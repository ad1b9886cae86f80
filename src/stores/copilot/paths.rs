//! The directories and file names of Copilot's sessions.

use std::path::Path;

use crate::support::files;

pub const SESSIONS_DIRECTORY: &str = "session-state";
/// Where the first releases stored each session as one JSON document.
pub const HISTORY_DIRECTORY: &str = "history-session-state";

/// Whether `path` is named like a session of the first releases.
pub fn is_history_file(path: &Path) -> bool {
    let name = files::get_name(path);
    name.ends_with(".json") && (name.starts_with("session_") || files::get_parent(path).ends_with(HISTORY_DIRECTORY))
}
