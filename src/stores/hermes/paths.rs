//! The directories of Hermes's profiles.

use std::path::{Path, PathBuf};

use crate::env::Env;
use crate::support::files;

pub const DATABASE_FILE: &str = "state.db";
pub const HOME_VARIABLE: &str = "HERMES_HOME";

pub fn get_profile_name(home: &Path) -> &str {
    if files::get_name(files::get_parent(home)) == "profiles" { files::get_name(home) } else { "default" }
}

/// The root and its profile directories. The first is the one that `hermes profile use` selected.
pub fn list_profile_directories(env: &Env) -> Vec<PathBuf> {
    let root = match env.get_path(HOME_VARIABLE) {
        Some(root) => root,
        None if cfg!(windows) => env.get_local_app_data().join("hermes"),
        None => env.join_home(".hermes"),
    };
    let mut directories = files::list_directory(&root.join("profiles")).unwrap_or_default();
    directories.retain(|directory| directory.is_dir());
    if directories.is_empty() {
        return vec![root];
    }
    let active_profile = files::read_text(&root.join("active_profile")).unwrap_or_default();
    directories.insert(0, root);
    directories.sort_by_key(|directory| get_profile_name(directory) != active_profile.trim());
    directories
}
