//! The locations of Goose's data and configuration.

use std::path::{Path, PathBuf};

use crate::env::Env;
use crate::stores::Home;

pub const DATABASE_LOCATION: &str = "sessions/sessions.db";
/// Its directory contains `data` and `config`.
pub const ROOT_VARIABLE: &str = "GOOSE_PATH_ROOT";

pub fn get_data_directory(env: &Env) -> PathBuf {
    match env.get_path(ROOT_VARIABLE) {
        Some(root) => root.join("data"),
        None if cfg!(windows) => env.get_config_directory().join("Block").join("goose").join("data"),
        None => env.get_xdg_data_home().join("goose"),
    }
}

/// The value of [`ROOT_VARIABLE`] with which the client uses `home`; `None` if there is none.
pub fn get_path_root(home: &Home) -> Option<&Path> {
    home.root.parent().filter(|_| home.root.ends_with("data"))
}

pub fn get_config_directory(home: &Home) -> PathBuf {
    match get_path_root(home) {
        Some(root) => root.join("config"),
        None => home.env.get_directory_or("XDG_CONFIG_HOME", ".config").join("goose"),
    }
}
