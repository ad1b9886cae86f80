//! The names of DSH's project directories, session directories and logs.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::support::{files, text};

pub const CACHE_DIRECTORY: &str = "storages/session_projcache/sessions";
const MAX_PROJECT_KEY_LENGTH: usize = 251;

/// Replaces each UTF-16 unit outside `A-Za-z0-9._-` with `~XXXX`. A session directory's name is its escaped ID.
pub fn escape_name(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for unit in name.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) => escaped.push(byte.into()),
            _ => escaped.push_str(&format!("~{unit:04X}")),
        }
    }
    escaped
}

/// Different values of `cwd` can map to the same name.
pub fn get_project_directory_name(cwd: &str) -> String {
    const SEPARATORS: [char; 3] = ['/', '\\', ':'];
    let components: Vec<String> = cwd.split(SEPARATORS).filter(|name| !name.is_empty()).map(escape_name).collect();
    let joined = components.join("-") + if cwd.ends_with(SEPARATORS) { "-" } else { "" };
    let key = text::non_blank(Some(joined.trim_start_matches('-'))).unwrap_or("root");
    format!("--{}--", text::truncate_chars(key, MAX_PROJECT_KEY_LENGTH))
}

/// The format version in the file name of `path`. `None` if that is not the name of a log.
pub fn parse_log_version(path: &Path) -> Option<u32> {
    match files::get_name(path).trim_suffix(".zstd").strip_suffix(".jsonl")? {
        "session" => Some(0),
        stem => stem.strip_prefix("session.v")?.parse().ok(),
    }
}

/// The logs in `session_directory`, by ascending format version. An upgrade keeps the older logs.
pub fn list_logs(session_directory: &Path) -> Result<Vec<PathBuf>> {
    let mut logs = files::list_directory(session_directory)?;
    logs.retain(|path| parse_log_version(path).is_some());
    logs.sort_by_key(|path| parse_log_version(path));
    Ok(logs)
}

/// The home of a log at `<home>/sessions/<project>/<session>/<log>`.
pub fn find_enclosing_home(log_path: &Path) -> Option<&Path> {
    log_path.ancestors().nth(3).filter(|directory| directory.ends_with("sessions"))?.parent()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn project_directory_names_match_the_client() {
        assert_eq!(get_project_directory_name("/srv/a-/b_1.2/店 ~🍎"), "--srv-a--b_1.2-~5E97~0020~007E~D83C~DF4E--");
        assert_eq!(get_project_directory_name(r"C:\work\shop"), "--C-work-shop--");
        assert_eq!(get_project_directory_name(r"C:\"), "--C---");
        assert_eq!(get_project_directory_name(r"\\srv\share"), "--srv-share--");
        assert_eq!(get_project_directory_name("/"), "--root--");
        assert_eq!(get_project_directory_name(&"店".repeat(60)), format!("--{}~--", "~5E97".repeat(50)));
    }

    #[test]
    fn only_log_file_names_have_a_format_version() {
        let names = ["session.jsonl", "session.v10.jsonl.zstd", "session.lock", "session.v4.jsonl.zstd.manifest.json"];
        assert_eq!(names.map(|name| parse_log_version(Path::new(name))), [Some(0), Some(10), None, None]);
    }
}
