//! The locations of ZCode's database, task index and session files, each of which has separate settings.

use std::path::PathBuf;

use serde::Deserialize;

use crate::env::Env;
use crate::stores::Home;
use crate::support::{files, json, text};

pub const DATABASE_PATH: &str = "cli/db/db.sqlite";
pub const DATABASE_VARIABLE: &str = "ZCODE_SESSION_DB_PATH";
const BASE_DIRECTORY_VARIABLE: &str = "ZCODE_DATA_BASE_DIR";

#[derive(Default, Deserialize)]
#[serde(default)]
struct CliConfig {
    storage: StorageConfig,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageConfig {
    session_db_path: Option<String>,
    dir: Option<String>,
}

pub struct StorePaths {
    pub database: PathBuf,
    /// The desktop application's task index, if it exists.
    pub task_index: Option<PathBuf>,
    /// The `cli` directory, which contains attachments and logs.
    pub cli_directory: PathBuf,
}

pub fn get_home_directory(env: &Env) -> PathBuf {
    env.get_path(BASE_DIRECTORY_VARIABLE).unwrap_or_else(|| env.home().to_owned()).join(".zcode")
}

impl StorePaths {
    pub fn resolve(home: &Home) -> Self {
        let task_index = Some(home.join("v2/tasks-index.sqlite")).filter(|path| path.exists());
        let mut paths = Self { database: home.join(DATABASE_PATH), task_index, cli_directory: home.join("cli") };
        if !home.is_default {
            return paths;
        }
        // The terminal client ignores `BASE_DIRECTORY_VARIABLE`.
        let default_cli_directory = home.env.join_home(".zcode/cli");
        let CliConfig { storage } = json::read_file(&default_cli_directory.join("config.json")).unwrap_or_default();
        let is_relocated = home.get_env_override(BASE_DIRECTORY_VARIABLE).is_some() && paths.database.exists();

        let database_override =
            home.get_env_override(DATABASE_VARIABLE).or_else(|| home.get_env_override("ZCODE_SESSION_DB"));
        if let Some(database) = database_override {
            paths.database = database;
        } else if !is_relocated {
            paths.database = resolve_setting(&home.env, storage.session_db_path)
                .unwrap_or_else(|| default_cli_directory.join("db").join("db.sqlite"));
        }
        match home.get_env_override("ZCODE_STORAGE_DIR").or_else(|| resolve_setting(&home.env, storage.dir)) {
            Some(directory) if files::get_name(&directory) == "cli" => paths.cli_directory = directory,
            Some(directory) => paths.cli_directory = directory.join("cli"),
            None if is_relocated => {}
            None => paths.cli_directory = default_cli_directory,
        }
        paths
    }
}

fn resolve_setting(env: &Env, path: Option<String>) -> Option<PathBuf> {
    text::non_blank(path).map(|path| env.resolve_path(path))
}
