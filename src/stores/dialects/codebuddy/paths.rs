//! The paths of transcripts and blobs in a home.

use std::path::{Path, PathBuf};

use crate::support::{files, text};

const MAX_DIRECTORY_NAME_BYTES: usize = 255;
/// A longer name than the maximum is truncated to this length, and gets a hash suffix.
const TRUNCATED_NAME_BYTES: usize = 180;

fn flatten_path(cwd: &str) -> String {
    cwd.split(['/', '\\', ':', '-']).filter(|component| !component.is_empty()).collect::<Vec<_>>().join("-")
}

fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(TRUNCATED_NAME_BYTES)]
}

/// The name of the project directory for `cwd`. Different projects can have the same name.
pub fn encode_project_name(cwd: &str) -> String {
    let name = flatten_path(cwd);
    if name.len() <= MAX_DIRECTORY_NAME_BYTES {
        return name;
    }
    let hash = name.bytes().fold(5381_u32, |hash, byte| hash.wrapping_mul(33) ^ u32::from(byte));
    format!("{}-{}", truncate_name(&name), text::format_base36(hash.into()))
}

/// The common prefix of the project directory names for `cwd` and its subdirectories.
pub fn encode_project_prefix(cwd: &str) -> String {
    truncate_name(&flatten_path(cwd)).to_owned()
}

pub fn get_transcript_path(home_root: &Path, cwd: &str, session_id: &str) -> PathBuf {
    home_root.join("projects").join(encode_project_name(cwd)).join(format!("{session_id}.jsonl"))
}

pub fn get_blob_directory(home_root: &Path) -> PathBuf {
    home_root.join("blobs")
}

pub fn is_transcript(path: &Path) -> bool {
    files::get_name(path).ends_with(".jsonl") && !files::get_name(path).starts_with('.')
}

pub fn is_subagent_transcript(path: &Path) -> bool {
    is_transcript(path)
        && files::get_name(path).starts_with("agent-")
        && files::get_name(files::get_parent(path)) == "subagents"
}

/// For the transcript of a sub-agent, the ID of the session that started it.
pub fn get_parent_session_id(path: &Path) -> Option<&str> {
    is_subagent_transcript(path).then(|| files::get_name(files::get_parent(files::get_parent(path))))
}

/// The home that contains the transcript at `path`, derived from the path only.
pub fn find_home_root(path: &Path) -> Option<&Path> {
    path.ancestors().take(5).find(|directory| files::get_name(directory) == "projects")?.parent()
}

#[cfg(test)]
mod tests {
    use super::encode_project_name;

    #[test]
    fn project_directory_names_match_the_engine() {
        assert_eq!(encode_project_name("/home/dev/商店--a b_c.d/"), "home-dev-商店-a b_c.d");
        assert_eq!(encode_project_name(r"C:\work\my-shop"), "C-work-my-shop");
        assert_eq!(encode_project_name(r"\\srv\share"), "srv-share");
        let long_path = format!("/a/{0}/{0}", "店".repeat(50));
        assert_eq!(encode_project_name(&long_path), format!("a-{}-{}-153eajo", "店".repeat(50), "店".repeat(9)));
    }
}
