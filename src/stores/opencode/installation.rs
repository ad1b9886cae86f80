//! The OpenCode commands on the `PATH`. They are not run, as even `--version` creates directories in the home.

use std::path::{Path, PathBuf};

use crate::env::Env;
use crate::stores::dialects::opencode::Version;
use crate::support::files;

const COMMAND: &str = "opencode";
/// Each installer of version 2 also creates this command.
const V2_COMMAND: &str = "opencode2";

fn find_in_directory(directory: &Path, command: &str) -> Option<PathBuf> {
    let extensions: &[&str] = if cfg!(windows) { &["exe", "cmd"] } else { &[""] };
    extensions.iter().map(|extension| directory.join(command).with_extension(extension)).find(|path| path.is_file())
}

fn find_on_path(env: &Env, command: &str) -> Option<PathBuf> {
    let mut directories = std::env::split_paths(env.get_variable("PATH")?).filter(|directory| directory.is_absolute());
    directories.find_map(|directory| find_in_directory(&directory, command))
}

/// The version of the `opencode` at `path`, from its npm package or else from the other commands in its directory.
fn detect_version(path: &Path) -> Version {
    let canonical_path = files::canonicalize_simplified(path).unwrap_or_else(|_| path.to_owned());
    let is_in_package = |name: &str| canonical_path.iter().any(|component| component == name);
    let has_v2_command = find_in_directory(files::get_parent(path), V2_COMMAND).is_some();
    if is_in_package("@opencode") || (has_v2_command && !is_in_package("opencode-ai")) {
        Version::V2
    } else {
        Version::V1
    }
}

/// The version of `opencode`, else 2 if there is only `opencode2`.
pub fn find_installed_version(env: &Env) -> Option<Version> {
    match find_on_path(env, COMMAND) {
        Some(path) => Some(detect_version(&path)),
        None => find_on_path(env, V2_COMMAND).map(|_| Version::V2),
    }
}

/// The command that starts `version`.
pub fn select_command(env: &Env, version: Version) -> &'static str {
    let is_default = find_on_path(env, COMMAND).is_some_and(|path| detect_version(&path) == version);
    if version == Version::V2 && !is_default && find_on_path(env, V2_COMMAND).is_some() { V2_COMMAND } else { COMMAND }
}
