//! The directories and file names of Qwen Code's sessions.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::stores::Home;
use crate::support::{files, hash, json, project_paths, text};

const RUNTIME_VARIABLE: &str = "QWEN_RUNTIME_DIR";

#[derive(Deserialize)]
struct Settings {
    advanced: AdvancedSettings,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdvancedSettings {
    runtime_output_dir: String,
}

fn read_runtime_setting(config_directory: &Path) -> Option<String> {
    let settings: Settings = json::read_commented(&config_directory.join("settings.json")).ok()?;
    text::non_blank(Some(settings.advanced.runtime_output_dir))
}

/// The directory in which a client that runs in `cwd` stores its sessions.
pub fn resolve_runtime_directory(home: &Home, cwd: &Path) -> PathBuf {
    if !home.is_default {
        return home.root.clone();
    }
    let configured = home
        .env
        .get_variable(RUNTIME_VARIABLE)
        .map(str::to_owned)
        .or_else(|| read_runtime_setting(&cwd.join(".qwen")))
        .or_else(|| read_runtime_setting(&home.root));
    match configured {
        Some(directory) => home.env.with_cwd(cwd).resolve_path(directory),
        None => home.root.clone(),
    }
}

/// The name of the directory of `cwd` under `projects`. Different projects can share one.
pub fn encode_project_name(cwd: &str) -> String {
    text::replace_non_alphanumeric(&project_paths::fold_windows_case(cwd))
}

/// The name of the directory of `cwd` under `tmp`.
pub fn hash_project_path(cwd: &str) -> String {
    hash::hash_bytes(project_paths::fold_windows_case(cwd))
}

pub fn is_session_log(path: &Path) -> bool {
    files::get_name(path).strip_suffix(".jsonl").is_some_and(|id| {
        (32..=36).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
    })
}

pub fn is_subagent_log(path: &Path) -> bool {
    files::get_name(path).strip_circumfix("agent-", ".jsonl").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_names_match_the_client_algorithm() {
        assert_eq!(encode_project_name("/srv/商店 A_b.1🍎"), "-srv----A-b-1--");
        assert_eq!(encode_project_name(r"D:\Work\Shop"), "d--work-shop");
        assert_eq!(hash_project_path(r"D:\Work"), hash::hash_bytes(r"d:\work"));
        assert_eq!(hash_project_path("/Work"), hash::hash_bytes("/Work"));
    }
}
