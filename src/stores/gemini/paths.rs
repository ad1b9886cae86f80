//! The names of Gemini CLI's files and directories.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::stores::dialects::gemini_chat::is_chat_file;
use crate::support::{files, text, time};

/// The name of a home, and of a project's settings directory.
pub const CONFIG_DIRECTORY: &str = ".gemini";
/// The file in a project directory that contains the project's cwd.
pub const MARKER_FILE: &str = ".project_root";
/// The length of the prefix of a session's ID with which its file name ends.
pub const SHORT_ID_LENGTH: usize = 8;

pub fn get_short_id(session_id: &str) -> &str {
    text::truncate_chars(session_id, SHORT_ID_LENGTH)
}

pub fn parse_short_id(path: &Path) -> Option<&str> {
    let (_, suffix) = files::get_stem(path).rsplit_once('-')?;
    let is_short_id = suffix.len() == SHORT_ID_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_short_id.then_some(suffix)
}

pub fn format_file_name(session_id: &str, start_time: Timestamp) -> String {
    let minute = text::truncate_chars(&time::format_iso(start_time), "YYYY-MM-DDTHH:MM".len()).replace(':', "-");
    format!("session-{minute}-{}.jsonl", get_short_id(session_id))
}

/// The files of the sub-agents in `directory`, which is named after their parent's ID.
pub fn list_subagent_files(directory: &Path) -> Vec<PathBuf> {
    files::list_directory(directory).into_iter().flatten().filter(|path| is_chat_file(path)).collect()
}

/// The directory under `tmp` that contains the chat file `path`.
pub fn get_project_directory(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).take(2).find(|directory| directory.ends_with("chats"))?.parent()
}
