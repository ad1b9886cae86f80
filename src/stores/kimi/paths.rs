//! The directories and file names of Kimi Code's sessions.

use std::path::{Path, PathBuf};

use crate::changes::SessionIndex;
use crate::env::Env;
use crate::stores::Home;
use crate::support::{files, hash, text};

pub const HOME_VARIABLE: &str = "KIMI_CODE_HOME";
pub const LOG_FILE: &str = "wire.jsonl";
pub const STATE_FILE: &str = "state.json";
const MAX_SLUG_LENGTH: usize = 40;
const HASH_LENGTH: usize = 12;

pub fn get_default_home(env: &Env) -> PathBuf {
    env.get_directory_or(HOME_VARIABLE, ".kimi-code")
}

pub fn get_session_index(home: &Home) -> SessionIndex {
    SessionIndex::new_jsonl(home.join("session_index.jsonl"), "sessionId")
}

pub fn is_hidden(path: &Path) -> bool {
    files::get_name(path).starts_with('.')
}

/// The name of the directory that contains the sessions of `cwd`.
pub fn encode_project_name(cwd: &str) -> String {
    let path = cwd.replace('\\', "/");
    let path = path.trim_end_matches('/');
    let slug = text::to_slug(path.rsplit('/').next().unwrap_or_default(), "._-");
    let slug = match text::truncate_chars(slug.trim_matches('-'), MAX_SLUG_LENGTH).trim_matches('-') {
        "" | "." | ".." => "workspace",
        slug => slug,
    };
    format!("wd_{slug}_{}", text::truncate_chars(&hash::hash_bytes(path), HASH_LENGTH))
}

pub fn get_log_path(session_directory: &Path) -> PathBuf {
    session_directory.join("agents").join("main").join(LOG_FILE)
}

/// `None` unless `log_path` is the log of a session's main agent.
pub fn get_session_directory(log_path: &Path) -> Option<&Path> {
    log_path.ancestors().nth(3).filter(|directory| get_log_path(directory) == log_path)
}

#[cfg(test)]
mod tests {
    use super::encode_project_name;

    #[test]
    fn project_names_match_the_client_algorithm() {
        assert_eq!(encode_project_name("/home/dev/shop/"), "wd_shop_e828acfc792e");
        assert_eq!(encode_project_name(r"C:\Work\My Shop"), encode_project_name("C:/Work/My Shop/"));
        assert!(encode_project_name(r"C:\Work\My  Shop (v1.2)").starts_with("wd_my-shop-v1.2_"));
        assert!(encode_project_name("/home/dev/商店").starts_with("wd_workspace_"));
        assert!(encode_project_name(&format!("/{} b", "a".repeat(39))).starts_with(&format!("wd_{}_", "a".repeat(39))));
    }
}
