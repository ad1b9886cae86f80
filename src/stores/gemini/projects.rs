//! The mapping between projects and the directories under `tmp`. A session does not record its cwd.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::MARKER_FILE;
use crate::error::Result;
use crate::stores::Home;
use crate::support::{files, hash, json, project_paths, text};

const MAX_MARKER_SIZE: u64 = 1 << 20;

#[derive(Default, Deserialize)]
struct ProjectRegistry {
    projects: BTreeMap<String, String>,
}

/// The cwd in the marker file of the project directory `directory`.
pub fn read_marker(directory: &Path) -> Option<String> {
    let marker = files::read_with_limit(&directory.join(MARKER_FILE), MAX_MARKER_SIZE).ok()?;
    text::non_blank(Some(String::from_utf8_lossy(files::strip_bom(&marker)).trim().to_owned()))
}

fn derive_slug(cwd: &str) -> String {
    let separators: &[char] = if project_paths::is_windows(cwd) { &['/', '\\', ':'] } else { &['/'] };
    let slug = text::to_slug(cwd.rsplit(separators).next().unwrap_or_default(), "");
    if slug.is_empty() { "project".into() } else { slug }
}

struct Marker {
    slug: String,
    cwd: String,
}

pub struct ProjectIndex {
    tmp_directory: PathBuf,
    /// The directories under `tmp`.
    pub directories: Vec<PathBuf>,
    /// The content of `projects.json`.
    slugs_by_cwd: BTreeMap<String, String>,
    /// Those under `tmp` precede those under `history`.
    markers: Vec<Marker>,
}

impl ProjectIndex {
    pub fn read(home: &Home) -> Result<Self> {
        let tmp_directory = home.join("tmp");
        let directories = files::list_directory(&tmp_directory)?;
        let mut markers = Vec::new();
        for directory in directories.iter().chain(&files::list_directory(&home.join("history"))?) {
            if let Some(cwd) = read_marker(directory) {
                markers.push(Marker { slug: files::get_name(directory).to_owned(), cwd });
            }
        }
        // The client also falls back to the markers if this file is corrupt.
        let mut slugs_by_cwd =
            json::read_file::<ProjectRegistry>(&home.join("projects.json")).unwrap_or_default().projects;
        slugs_by_cwd.retain(|_, slug| files::is_single_component(slug));
        Ok(Self { tmp_directory, directories, slugs_by_cwd, markers })
    }

    /// The cwd for each directory name. Older releases used the hash of the cwd as the name, which is resolved only
    /// for the cwds in this index and in `candidate_cwds`.
    pub fn map_directories_to_cwds(&self, candidate_cwds: impl Iterator<Item = String>) -> HashMap<String, String> {
        let registered = self.slugs_by_cwd.iter().map(|(cwd, slug)| (slug.clone(), cwd.clone()));
        let marked = self.markers.iter().rev().map(|marker| (marker.slug.clone(), marker.cwd.clone()));
        let cwds_by_slug: Vec<(String, String)> = registered.chain(marked).collect();
        let all_cwds = cwds_by_slug.iter().map(|(_, cwd)| cwd.clone()).chain(candidate_cwds);
        let mut cwds_by_name: HashMap<String, String> = all_cwds.map(|cwd| (hash::hash_bytes(&cwd), cwd)).collect();
        cwds_by_name.extend(cwds_by_slug);
        cwds_by_name
    }

    /// The directory that the client uses for `cwd`, if any.
    pub fn find_directory(&self, cwd: &str) -> Option<PathBuf> {
        let registered_slug = self.slugs_by_cwd.get(&project_paths::fold_windows_case(cwd));
        let markers = self.markers.iter().filter(|marker| project_paths::is_same_path(&marker.cwd, cwd));
        let mut slugs = registered_slug.into_iter().chain(markers.map(|marker| &marker.slug));
        slugs.find(|slug| !self.has_conflicting_marker(slug, cwd)).map(|slug| self.tmp_directory.join(slug))
    }

    fn has_conflicting_marker(&self, slug: &str, cwd: &str) -> bool {
        self.markers.iter().any(|marker| marker.slug == slug && !project_paths::is_same_path(&marker.cwd, cwd))
    }

    fn is_slug_in_use(&self, slug: &str) -> bool {
        self.slugs_by_cwd.values().any(|other| other == slug) || self.markers.iter().any(|marker| marker.slug == slug)
    }

    /// [`Self::find_directory`], or else the directory that the client would create, which is then reserved for `cwd`.
    pub fn reserve_directory(&mut self, cwd: &str) -> PathBuf {
        if let Some(directory) = self.find_directory(cwd) {
            return directory;
        }
        let base_slug = derive_slug(cwd);
        let mut slug = base_slug.clone();
        let mut suffix = 0_usize;
        while self.is_slug_in_use(&slug) {
            suffix += 1;
            slug = format!("{base_slug}-{suffix}");
        }
        let directory = self.tmp_directory.join(&slug);
        self.markers.push(Marker { slug, cwd: project_paths::fold_windows_case(cwd) });
        directory
    }

    /// The hash-named directory of `cwd`, if the client has not yet copied it to `directory`. It copies only while
    /// `directory` is empty.
    pub fn find_unmigrated_directory(&self, cwd: &str, directory: &Path) -> Option<PathBuf> {
        let legacy_directory = self.tmp_directory.join(hash::hash_bytes(cwd));
        let is_unmigrated = legacy_directory.is_dir()
            && files::list_directory(directory)
                .is_ok_and(|paths| paths.iter().all(|path| files::get_name(path) == MARKER_FILE));
        is_unmigrated.then_some(legacy_directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_match_the_client_algorithm() {
        assert_eq!(derive_slug("/srv/_My  Shop.v2-"), "my-shop-v2");
        assert_eq!(derive_slug(r"D:\Work\Shop"), "shop");
        assert_eq!(derive_slug(r"/srv/a\b"), "a-b");
        assert_eq!(["/srv/商店", "/", r"C:\"].map(derive_slug), ["project"; 3]);
    }
}
