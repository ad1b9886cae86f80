//! The directories and databases of oh-my-pi, and the names of its project directories.

use std::path::{Path, PathBuf};

use crate::env::Env;
use crate::stores::Home;
use crate::stores::dialects::pi::{self, HOME_VARIABLE};
use crate::support::files;

pub const BLOB_DIRECTORY: &str = "blobs";
pub const PINS_FILE: &str = "session-pins.json";
/// Prompts, titles and recaps.
pub const HISTORY_DATABASE: &str = "history.db";
/// The full-text index of all sessions.
pub const SEARCH_DATABASE: &str = "transcripts.db";
/// The index of `omp stats`.
pub const STATS_DATABASE: &str = "stats.db";

/// The directories that the environment selects.
pub struct DefaultDirectories {
    /// Contains the sessions and the blobs.
    pub home: PathBuf,
    settings: PathBuf,
    stats: PathBuf,
}

impl DefaultDirectories {
    pub fn resolve(env: &Env) -> Self {
        let profile = env.get_variable("OMP_PROFILE").or(env.get_variable("PI_PROFILE")).map(str::trim);
        let profile = profile.filter(|name| *name != "default" && files::is_single_component(name));
        let join_profile = |root: PathBuf| profile.map_or(root.clone(), |name| root.join("profiles").join(name));
        let root = join_profile(env.join_home(env.get_variable("PI_CONFIG_DIR").unwrap_or(".omp")));
        let default_settings = root.join("agent");
        let custom_settings = env.get_path(HOME_VARIABLE).filter(|_| profile.is_none());
        let settings = custom_settings.unwrap_or_else(|| default_settings.clone());
        // The client uses this directory once the user has migrated to it.
        let xdg_data = env.get_path("XDG_DATA_HOME").map(|directory| join_profile(directory.join("omp")));
        match xdg_data.filter(|directory| cfg!(unix) && settings == default_settings && directory.exists()) {
            Some(directory) => Self { home: directory.clone(), settings, stats: directory },
            None => Self { home: settings.clone(), settings, stats: root },
        }
    }
}

pub fn get_settings_directory(home: &Home) -> PathBuf {
    if home.is_default { DefaultDirectories::resolve(&home.env).settings } else { home.root.clone() }
}

/// By default the database is outside the home, so only the default home has one.
pub fn get_stats_database(home: &Home) -> Option<PathBuf> {
    home.is_default.then(|| DefaultDirectories::resolve(&home.env).stats.join(STATS_DATABASE))
}

/// The directory with the sub-agents and the large tool outputs of the log at `path`.
pub fn get_artifacts_directory(path: &Path) -> Option<PathBuf> {
    let stem = files::get_name(path).strip_suffix(".jsonl")?;
    files::is_single_component(stem).then(|| path.with_file_name(stem))
}

/// The logs in the artifacts directory of the log at `path`, and recursively those in theirs.
pub fn list_subagent_logs(path: &Path) -> Vec<PathBuf> {
    let mut logs = Vec::new();
    let directory = get_artifacts_directory(path).filter(|directory| !directory.is_symlink());
    for child in directory.and_then(|directory| files::list_directory(&directory).ok()).unwrap_or_default() {
        if files::get_name(&child).ends_with(".jsonl") && !child.ends_with("changes.jsonl") {
            logs.extend(list_subagent_logs(&child));
            logs.push(child);
        }
    }
    logs
}

/// Node's `os.tmpdir()`.
fn get_temp_directory(env: &Env) -> PathBuf {
    let variables: &[&str] = if cfg!(windows) { &["TEMP", "TMP"] } else { &["TMPDIR", "TMP", "TEMP"] };
    variables.iter().find_map(|name| env.get_path(name)).unwrap_or_else(|| "/tmp".into())
}

/// The name of the directory in `sessions` for the project `cwd`.
pub fn encode_project_name(env: &Env, cwd: &str) -> String {
    let canonicalize = |path: &Path| files::canonicalize_simplified(path).unwrap_or_else(|_| path.to_owned());
    let project = canonicalize(Path::new(cwd));
    let encode_relative = |root: &Path| {
        Some(project.strip_prefix(canonicalize(root)).ok()?.to_string_lossy().replace(['/', '\\', ':'], "-"))
    };
    match (encode_relative(&get_temp_directory(env)), encode_relative(env.home())) {
        (Some(relative), _) if relative.is_empty() => "-tmp".into(),
        (Some(relative), _) => format!("-tmp-{relative}"),
        (None, Some(relative)) => format!("-{relative}"),
        (None, None) => pi::paths::encode_project_name(&project.to_string_lossy()),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn project_directory_names_match_the_client() {
        let home = Path::new("/missing/dev");
        let env = Env::new(home, home, [("TMPDIR".into(), "/missing/dev/temp".into())]);
        for (cwd, expected) in [
            ("/missing/dev", "-"),
            ("/missing/dev/work/my shop", "-work-my shop"),
            ("/missing/dev/temp", "-tmp"),
            ("/missing/dev/temp/shop", "-tmp-shop"),
            ("/missing/developer/a:b", "--missing-developer-a-b--"),
        ] {
            assert_eq!(encode_project_name(&env, cwd), expected);
        }
    }
}
