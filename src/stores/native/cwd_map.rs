//! The mapping of working directories from their old paths to new ones.

use std::path::PathBuf;

use crate::env::{Env, Project};
use crate::error::{Error, ErrorCode, Result};
use crate::support::{files, project_paths};

#[derive(Debug, Default)]
pub(crate) struct CwdMap {
    /// Each old directory with the canonical path of its new one.
    mappings: Vec<(Project, Project)>,
}

impl CwdMap {
    /// Fails unless each new directory exists.
    pub fn new(env: &Env, mappings: &[(Project, PathBuf)]) -> Result<Self> {
        let mut map = Self::default();
        for (old_project, new_path) in mappings {
            let new_path = env.resolve_path(new_path);
            let Some(new_root) = files::canonicalize_simplified(&new_path).ok().filter(|path| path.is_dir()) else {
                return Err(Error::at(ErrorCode::BadCwd, new_path, "the new directory does not exist")
                    .hint("rename, copy or clone the project first; asb does not move a project's own files"));
            };
            map.mappings.push((old_project.clone(), Project::new(env, &new_root)));
        }
        Ok(map)
    }

    /// The new path by the most specific mapping. `None` if `path` stays as it is.
    pub fn map_path(&self, path: &str) -> Option<String> {
        let matches =
            self.mappings.iter().filter_map(|(old, new)| Some((old.get_relative_components(path)?, old, new)));
        let (components, old_project, new_project) = matches.min_by_key(|(components, ..)| components.len())?;
        // If the new directory is inside the old one, a second run must not map its sessions again.
        if new_project.contains(path) && old_project.contains(&new_project.path().to_string_lossy()) {
            return None;
        }
        let mut new_path = new_project.path().to_owned();
        new_path.extend(components);
        Some(project_paths::to_non_verbatim(new_path.to_str()?)).filter(|new_path| new_path != path)
    }
}

/// The move of one session to another working directory.
pub(crate) struct CwdChange<'a> {
    pub old_cwd: &'a str,
    pub new_cwd: &'a str,
    pub map: &'a CwdMap,
    /// Whether another session requires this one.
    pub has_dependents: bool,
}

impl CwdChange<'_> {
    /// The session's working directory and each of its ancestors that moves, with the new path.
    pub fn list_moved_projects(&self) -> Vec<(&str, String)> {
        let ancestors = project_paths::iter_ancestors(self.old_cwd);
        ancestors.filter_map(|project| Some((project, self.map.map_path(project)?))).collect()
    }
}
