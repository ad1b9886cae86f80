//! A Codex home's configuration, and where its databases are.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;

use crate::changes::SessionIndex;
use crate::error::Result;
use crate::stores::Home;
use crate::support::{files, sqlite};

#[derive(Default, Deserialize)]
pub struct CodexConfig {
    model_provider: Option<String>,
    sqlite_home: Option<PathBuf>,
    profile: Option<String>,
    #[serde(default)]
    profiles: HashMap<String, CodexConfig>,
}

impl CodexConfig {
    pub fn read(home: &Home) -> Result<Self> {
        files::read_toml(&home.join("config.toml"), "Codex")
    }

    pub fn get_provider(&self) -> &str {
        let profile = self.profile.as_ref().and_then(|name| self.profiles.get(name)?.model_provider.as_deref());
        profile.or(self.model_provider.as_deref()).unwrap_or("openai")
    }
}

/// The files of the two directories that can contain a home's databases, the directory in use first.
pub struct DatabaseFiles([Vec<PathBuf>; 2]);

impl DatabaseFiles {
    pub fn locate(home: &Home, config: &CodexConfig) -> Result<Self> {
        let configured = match &config.sqlite_home {
            Some(path) if home.is_default && path.starts_with("~") => Some(home.env.resolve_path(path)),
            Some(path) if home.is_default => Some(home.root.join(path)),
            _ => home.get_env_override("CODEX_SQLITE_HOME"),
        };
        let in_home = files::list_directory(configured.as_ref().unwrap_or(&home.root))?;
        // Some releases keep them under `sqlite/`.
        let in_subdirectory = files::list_directory(&home.join("sqlite"))?;
        let is_subdirectory_in_use =
            match (list_generations(&in_home, "state").first(), list_generations(&in_subdirectory, "state").first()) {
                (Some(a), Some(b)) if configured.is_none() => read_last_use(b) > read_last_use(a),
                _ => false,
            };
        Ok(Self(if is_subdirectory_in_use { [in_subdirectory, in_home] } else { [in_home, in_subdirectory] }))
    }

    /// Every generation of the database `name`, the live one first.
    pub fn list_all(&self, name: &str) -> Vec<&Path> {
        self.0.iter().flat_map(|paths| list_generations(paths, name)).collect()
    }

    pub fn find_live(&self, name: &str) -> Option<&Path> {
        self.list_all(name).first().copied()
    }
}

/// The `paths` that are named `<name>_<schema generation>.sqlite`, the highest generation first.
fn list_generations<'a>(paths: &'a [PathBuf], name: &str) -> Vec<&'a Path> {
    let mut generations = Vec::new();
    for path in paths {
        let digits = files::get_name(path).strip_prefix(name).and_then(|rest| rest.strip_circumfix('_', ".sqlite"));
        if let Some(Ok(generation)) = digits.map(str::parse::<u32>) {
            generations.push((generation, path.as_path()));
        }
    }
    generations.sort_by_key(|&(generation, _)| std::cmp::Reverse(generation));
    generations.into_iter().map(|(_, path)| path).collect()
}

/// The time of the newest thread, then of the last write. A move writes to both databases, so the mtime is not sufficient.
fn read_last_use(state: &Path) -> (Option<i64>, Option<Timestamp>) {
    let sql = "SELECT max(updated_at) FROM threads";
    let newest_thread = sqlite::read_snapshot(state, |connection| Ok(connection.query_row(sql, [], |row| row.get(0))?));
    let last_write = files::read_mtime(state).max(files::read_mtime(&files::append_suffix(state, "-wal")));
    (newest_thread.unwrap_or_default(), last_write)
}

/// The log of titles, under the lock that the client takes for it.
pub fn get_title_index(home: &Home) -> SessionIndex {
    SessionIndex::new_jsonl(home.join("session_index.jsonl"), "id")
        .with_lock_file(home.join("session_index.jsonl.lock"))
}
