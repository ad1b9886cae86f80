//! The names of Claude Code's project directories and transcripts.

use std::path::Path;

use crate::stores::dialects::claude::MAX_PROJECT_KEY_LENGTH;
use crate::support::{files, text};

pub const SESSION_ID_LENGTH: usize = 36;

/// The name of the project directory for `cwd`. Different projects can have the same key.
pub fn encode_project_key(cwd: &str) -> String {
    let key = text::replace_non_alphanumeric(cwd);
    if key.len() <= MAX_PROJECT_KEY_LENGTH {
        return key;
    }
    let hash = cwd.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    format!("{}-{}", &key[..MAX_PROJECT_KEY_LENGTH], text::format_base36(hash.unsigned_abs().into()))
}

pub fn is_transcript(path: &Path) -> bool {
    let id = files::get_name(path).strip_suffix(".jsonl");
    id.is_some_and(|id| id.len() == SESSION_ID_LENGTH && uuid::Uuid::try_parse(id).is_ok())
}

/// The transcripts of a workflow's sub-agents are in subdirectories of `subagents`, so only the name is tested.
pub fn is_subagent_transcript(path: &Path) -> bool {
    files::get_name(path).strip_circumfix("agent-", ".jsonl").is_some()
}

#[cfg(test)]
mod tests {
    use super::encode_project_key;

    #[test]
    fn project_keys_match_those_of_the_client() {
        assert_eq!(encode_project_key("/home/dev/商店 🍎/a_b.c"), "-home-dev-------a-b-c");
        assert_eq!(encode_project_key(r"D:\work\my-project"), "D--work-my-project");
        let long = format!("/home/dev/{}", vec![format!("long-é{}", "x".repeat(44)); 5].join("/"));
        assert_eq!(&encode_project_key(&long)[200..], "-nzplsd");
    }
}
