//! The directories and file names of Antigravity's homes.

use std::path::{Path, PathBuf};

use crate::env::Env;
use crate::readers::antigravity::Client;
use crate::stores::Home;
use crate::support::files;

pub const CONVERSATIONS_DIRECTORY: &str = "conversations";
pub const ANNOTATIONS_DIRECTORY: &str = "annotations";
/// Contains a lock file for each conversation that has been opened.
pub const PRESENCE_DIRECTORY: &str = "presence";
const CLI_HOME: &str = "antigravity-cli";
const IDE_HOME: &str = "antigravity-ide";
/// The IDE's home before its renaming, and that of the separate desktop application.
const APP_HOME: &str = "antigravity";

pub fn has_extension(path: &Path, expected: &str) -> bool {
    path.extension().is_some_and(|extension| extension == expected)
}

pub fn format_annotation_name(id: &str) -> String {
    format!("{id}.pbtxt")
}

pub fn get_annotation_path(home: &Home, id: &str) -> PathBuf {
    home.join(ANNOTATIONS_DIRECTORY).join(format_annotation_name(id))
}

pub fn get_home_directories(client: Client, env: &Env) -> Vec<PathBuf> {
    let parent = env.join_home(".gemini");
    if client == Client::Cli {
        return vec![parent.join(CLI_HOME)];
    }
    let ide_home = parent.join(IDE_HOME);
    let app_home = parent.join(APP_HOME);
    if !ide_home.exists() && has_conversation_database(&app_home) { vec![app_home] } else { vec![ide_home, app_home] }
}

fn has_conversation_database(home_root: &Path) -> bool {
    files::list_directory(&home_root.join(CONVERSATIONS_DIRECTORY))
        .is_ok_and(|paths| paths.iter().any(|path| has_extension(path, "db")))
}

/// The client whose home contains the conversation file `path`.
pub fn infer_client(path: &Path) -> Option<Client> {
    let directory = files::get_parent(path);
    if files::get_name(directory) != CONVERSATIONS_DIRECTORY {
        return None;
    }
    match files::get_name(files::get_parent(directory)) {
        CLI_HOME => Some(Client::Cli),
        IDE_HOME | APP_HOME => Some(Client::Desktop),
        _ => None,
    }
}

/// The IDE's state database for `home`, which need not exist. `None` if `home` is not in a default location.
pub fn find_state_db(home: &Home) -> Option<PathBuf> {
    if let Some(path) = &home.external_index {
        return Some(home.env.resolve_path(path));
    }
    let user_home = home.root.parent().filter(|directory| files::get_name(directory) == ".gemini")?.parent()?;
    let application_names: &[&str] = match files::get_name(&home.root) {
        IDE_HOME => &["Antigravity IDE"],
        APP_HOME => &["Antigravity", "antigravity"],
        _ => return None,
    };
    let mut candidates = Vec::new();
    for directory in list_config_directories(user_home, &home.env) {
        for name in application_names {
            candidates.push(directory.join(name).join("User").join("globalStorage").join("state.vscdb"));
        }
    }
    candidates.iter().find(|path| path.exists()).or(candidates.first()).cloned()
}

fn list_config_directories(user_home: &Path, env: &Env) -> Vec<PathBuf> {
    if files::is_same_file(user_home, env.home()) {
        return vec![env.get_config_directory()];
    }
    // Another user's home may have been copied from any operating system.
    let user_env = Env::new(user_home, user_home, []);
    let mut directories = vec![user_env.get_config_directory()];
    directories
        .extend([".config", "Library/Application Support", "AppData/Roaming"].map(|path| user_env.join_home(path)));
    directories
}
