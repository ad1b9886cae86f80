//! The project directory by which sessions are selected.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::Env;
use crate::support::files;
use crate::support::project_paths::{
    canonicalize_local, is_other_os_path, is_windows, normalize_components, split_components,
};

/// A directory, with every form of its path that a session may have recorded.
#[derive(Debug, Clone)]
pub struct Project {
    path: PathBuf,
    /// The normalized components of each of [`Self::path_variants`].
    normalized_variants: Vec<Vec<String>>,
}

impl Project {
    /// The project at `path`, which need not exist and may be a path of another operating system.
    pub fn new(env: &Env, path: &Path) -> Self {
        let path = if is_other_os_path(&path.to_string_lossy()) { path.to_owned() } else { env.resolve_path(path) };
        let mut project = Self { path, normalized_variants: Vec::new() };
        project.normalized_variants = project.path_variants().map(|variant| normalize_components(&variant)).collect();
        project
    }

    /// This project and, if it is the root of a Git worktree, the other worktrees of its repository.
    pub(crate) fn list_worktrees(self, env: &Env) -> Vec<Self> {
        // Each of these files has one path, which can be relative to its directory.
        let read_path = |file: &Path| {
            let text = files::read_text(file).ok()?;
            files::canonicalize_simplified(&files::get_parent(file).join(text.trim_prefix("gitdir:").trim())).ok()
        };
        let git_path = self.path.join(".git");
        let common_directory =
            read_path(&git_path).and_then(|directory| read_path(&directory.join("commondir"))).unwrap_or(git_path);
        let linked = files::list_directory(&common_directory.join("worktrees")).unwrap_or_default();
        let mut git_paths = Vec::from_iter(linked.iter().filter_map(|directory| read_path(&directory.join("gitdir"))));
        if !git_paths.is_empty() && common_directory.ends_with(".git") {
            git_paths.push(common_directory);
        }
        git_paths.iter().map(|path| Self::new(env, files::get_parent(path))).chain([self]).collect()
    }

    /// The absolute path of the directory, with symbolic links unresolved.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The given and the canonical path, each also in NFC and NFD.
    pub(crate) fn path_variants(&self) -> impl Iterator<Item = String> {
        let mut variants = indexmap::IndexSet::new();
        for path in [Some(self.path.clone()), canonicalize_local(&self.path)].into_iter().flatten() {
            let path = path.to_string_lossy();
            variants.extend([path.to_string(), path.nfc().collect(), path.nfd().collect()]);
        }
        variants.into_iter()
    }

    /// Whether `cwd` is this directory or a descendant of it.
    pub fn contains(&self, cwd: &str) -> bool {
        self.get_relative_components(cwd).is_some()
    }

    /// The components of `cwd` relative to this directory.
    pub(crate) fn get_relative_components(&self, cwd: &str) -> Option<Vec<String>> {
        self.strip_prefix(cwd).or_else(|| self.strip_prefix(&canonicalize_local(Path::new(cwd))?.to_string_lossy()))
    }

    fn strip_prefix(&self, cwd: &str) -> Option<Vec<String>> {
        let components = normalize_components(cwd);
        let prefix = self.normalized_variants.iter().find(|variant| components.starts_with(variant))?;
        // `/` has no components, and is not an ancestor of a drive.
        if prefix.is_empty() && is_windows(cwd) {
            return None;
        }
        Some(split_components(cwd).skip(prefix.len()).map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_project(path: &str) -> Project {
        let root = std::env::temp_dir();
        Project::new(&Env::new(&root, &root, []), Path::new(path))
    }

    #[test]
    fn matching_stops_at_path_boundaries() {
        let project = new_project("/no-such/shop/");
        assert!(project.contains("/no-such/shop") && project.contains("/no-such/shop/src"));
        assert!(
            !project.contains("/no-such/shop-old")
                && !project.contains("/no-such")
                && !project.contains("/no-such/Shop")
        );
    }

    #[test]
    fn windows_path_variants_are_one_project() {
        let project = new_project(r"C:\Work\Shop");
        for cwd in [r"c:\work\shop", r"\\?\C:\Work\Shop\", "C:/Work/Shop/src"] {
            assert!(project.contains(cwd), "{cwd}");
        }
        assert!(!project.contains(r"D:\Work\Shop") && !new_project("/").contains(r"D:\Work"));
        assert_eq!(project.get_relative_components(r"\\?\c:\work\shop\Src\Cart").unwrap(), ["Src", "Cart"]);
        assert!(new_project(r"\\srv\share\shop").contains(r"\\?\UNC\SRV\share\shop\src"));
    }

    #[test]
    fn nfc_and_nfd_path_variants_are_one_project() {
        assert!(new_project("/no-such/caf\u{e9}").contains("/no-such/cafe\u{301}/src"));
        assert!(new_project("/no-such/cafe\u{301}").contains("/no-such/caf\u{e9}"));
    }
}
