//! Choosing a target's working directory.

use std::path::{Path, PathBuf};

use super::Options;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{ConversionStats, WarningCode};
use crate::support::{files, project_paths};

/// The working directory of the target. If it `must_exist`, because the client cannot resume
/// without it, the result is the canonical path that the client will see.
pub fn choose_cwd(
    env: &Env,
    options: &Options,
    source_cwd: Option<&str>,
    must_exist: bool,
    stats: &mut ConversionStats,
) -> Result<String> {
    let CwdCandidates { requested, fallback } = find_candidates(env, options, source_cwd);
    let requested_text = requested.to_string_lossy().into_owned();
    if !must_exist {
        return Ok(requested_text);
    }
    if let Some(cwd) = canonicalize_directory(&requested) {
        return Ok(cwd);
    }
    if let Some(cwd) = fallback.as_deref().and_then(canonicalize_directory) {
        let message = format!("the working directory {requested_text} does not exist, so the target uses {cwd}");
        stats.warn(WarningCode::CwdMissing, message);
        return Ok(cwd);
    }
    let cause = if project_paths::is_other_os_path(&requested_text) {
        "the working directory is a path of another system"
    } else {
        "the working directory does not exist or is not a directory"
    };
    Err(Error::at(ErrorCode::BadCwd, requested, cause))
}

struct CwdCandidates {
    requested: PathBuf,
    /// The project directory that is used if `requested` does not exist.
    fallback: Option<PathBuf>,
}

/// In order of precedence: `--cwd`, the most specific `--map-cwd`, `source_cwd`, and the current directory.
fn find_candidates(env: &Env, options: &Options, source_cwd: Option<&str>) -> CwdCandidates {
    if let Some(cwd) = &options.cwd {
        return CwdCandidates { requested: env.resolve_path(cwd), fallback: None };
    }
    let Some(source_cwd) = source_cwd else {
        return CwdCandidates { requested: env.cwd().to_owned(), fallback: None };
    };
    let mappings =
        options.map_cwd.iter().filter_map(|(old, new)| Some((old.get_relative_components(source_cwd)?, new)));
    if let Some((components, new_root)) = mappings.min_by_key(|(components, _)| components.len()) {
        let new_root = env.resolve_path(new_root);
        let mut requested = new_root.clone();
        requested.extend(components);
        return CwdCandidates { requested, fallback: Some(new_root) };
    }
    let fallback = options.project.as_ref().map(|project| project.path().to_owned());
    CwdCandidates { requested: source_cwd.into(), fallback }
}

/// `None` unless `path` is the absolute path of a directory on this system.
fn canonicalize_directory(path: &Path) -> Option<String> {
    if !path.is_absolute() || project_paths::is_other_os_path(&path.to_string_lossy()) {
        return None;
    }
    let canonical_path = files::canonicalize_simplified(path).ok().filter(|path| path.is_dir())?;
    Some(project_paths::to_non_verbatim(canonical_path.to_str()?))
}
