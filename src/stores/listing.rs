//! The query for a listing of a store, and its result.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rayon::prelude::*;

use crate::env::Project;
use crate::error::{Error, ErrorCode, Result};
use crate::support::jsonl::LogFile;
use crate::support::{files, text};

const MAX_LABEL_LENGTH: usize = 80;

/// A session as its store describes it. See [`Session`](super::Session) for the fields.
#[derive(Debug, Clone, Default)]
pub(crate) struct SessionEntry {
    pub id: String,
    pub path: PathBuf,
    pub is_in_shared_file: bool,
    pub title: Option<String>,
    pub cwd: Option<String>,
    pub updated: Option<Timestamp>,
    pub parent_id: Option<String>,
    pub unique_id: Option<String>,
}

impl SessionEntry {
    /// A session in a dedicated file, with the file's mtime.
    pub fn from_file(id: impl Into<String>, path: &Path) -> Self {
        Self { id: id.into(), path: path.to_owned(), updated: files::read_mtime(path), ..Self::default() }
    }

    /// [`Self::from_file`] for a log that is open.
    pub fn from_log(id: impl Into<String>, log: &LogFile) -> Self {
        Self { id: id.into(), path: log.path.to_owned(), updated: log.modified(), ..Self::default() }
    }

    /// The start of `prompt`, for a session without a title.
    pub fn title_from_prompt(prompt: String) -> String {
        text::to_single_line(&prompt, MAX_LABEL_LENGTH)
    }
}

/// A file or a store that cannot be listed.
#[derive(Debug, Clone)]
pub struct ListError {
    /// The file or the store.
    pub path: PathBuf,
    /// The cause.
    pub error: Error,
}

impl ListError {
    /// Whether the file has no convertible session, such as an empty or an encrypted file.
    pub fn is_skippable(&self) -> bool {
        matches!(self.error.code, ErrorCode::Empty | ErrorCode::Unsupported)
    }
}

/// The sessions of a store. One bad file never hides the others.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub entries: Vec<SessionEntry>,
    pub errors: Vec<ListError>,
}

impl Listing {
    /// Describes files in parallel. `describe` returns `None` for a file that is not a matching session.
    pub fn from_files(paths: Vec<PathBuf>, describe: impl Fn(&Path) -> Result<Option<SessionEntry>> + Sync) -> Self {
        let described: Vec<_> = paths.par_iter().with_min_len(4).map(|path| describe(path)).collect();
        let mut listing = Self { entries: Vec::with_capacity(paths.len()), errors: Vec::new() };
        for (path, result) in paths.iter().zip(described) {
            listing.add_result(path, result);
        }
        listing
    }

    /// `result`, or a listing that contains only its error, for `path`.
    pub fn from_result(path: &Path, result: Result<Self>) -> Self {
        let mut failed = Self::default();
        result.map_err(|error| failed.add_result(path, Err(error))).unwrap_or(failed)
    }

    pub fn add_result(&mut self, path: &Path, described: Result<Option<SessionEntry>>) {
        match described {
            Ok(entry) => self.entries.extend(entry),
            Err(error) => self.errors.push(ListError { path: path.to_owned(), error: error.with_default_path(path) }),
        }
    }

    /// The files below `directory`. Each unreadable directory is added to `errors`.
    pub fn walk_files(&mut self, directory: &Path) -> Vec<PathBuf> {
        files::walk_files(directory)
            .filter_map(|result| result.map_err(|error| self.add_result(directory, Err(error))).ok())
            .collect()
    }

    /// The children of all `directories`. Each unreadable directory is added to `errors`.
    pub fn list_directories(&mut self, directories: &[PathBuf]) -> Vec<PathBuf> {
        let mut children = Vec::new();
        for directory in directories {
            match files::list_directory(directory) {
                Ok(paths) => children.extend(paths),
                Err(error) => self.add_result(directory, Err(error)),
            }
        }
        children
    }

    /// Removes the errors of other projects. The name of a project directory starts with `encode_key` of its cwd.
    pub fn retain_project_errors(&mut self, query: &ListQuery, encode_key: impl Fn(&str) -> String) {
        let Some(project) = query.project else { return };
        let keys: Vec<String> = project.path_variants().map(|cwd| encode_key(&cwd).to_lowercase()).collect();
        self.errors.retain(|list_error| {
            let mut directories = list_error.path.ancestors().take(4).map(|path| files::get_name(path).to_lowercase());
            directories.any(|directory| keys.iter().any(|key| directory.starts_with(key)))
        });
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.entries.extend(other.entries);
        self.errors.extend(other.errors);
        self
    }

    /// The IDs of the sub-agents, by parent ID.
    pub fn group_subagents_by_parent(&self) -> HashMap<String, Vec<String>> {
        let mut children: HashMap<String, Vec<String>> = HashMap::new();
        for entry in &self.entries {
            if let Some(parent_id) = &entry.parent_id {
                children.entry(parent_id.clone()).or_default().push(entry.id.clone());
            }
        }
        children
    }
}

impl From<Vec<SessionEntry>> for Listing {
    fn from(entries: Vec<SessionEntry>) -> Self {
        Self { entries, errors: Vec::new() }
    }
}

/// The requested sessions.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ListQuery<'a> {
    /// A prefix of the ID.
    pub id_prefix: Option<&'a str>,
    /// The complete IDs.
    pub ids: Option<&'a HashSet<String>>,
    pub project: Option<&'a Project>,
    /// The file, or an ancestor directory.
    pub path_prefix: Option<&'a Path>,
    /// Whether titles and working directories are required. If not, a store may omit those that are expensive to read.
    pub needs_titles: bool,
    /// Whether to include the sessions that the client can resume but does not list, unless its user deleted them.
    pub includes_hidden: bool,
}

impl ListQuery<'_> {
    /// Everything, with titles.
    pub const WITH_TITLES: Self = Self {
        id_prefix: None,
        ids: None,
        project: None,
        path_prefix: None,
        needs_titles: true,
        includes_hidden: false,
    };

    pub fn matches_id(&self, id: &str) -> bool {
        self.id_prefix.is_none_or(|prefix| id.starts_with(prefix)) && self.ids.is_none_or(|ids| ids.contains(id))
    }

    pub fn matches_path(&self, path: &Path) -> bool {
        self.path_prefix.is_none_or(|prefix| path.starts_with(prefix))
    }

    pub fn matches_cwd(&self, cwd: Option<&str>) -> bool {
        self.project.is_none_or(|project| cwd.is_some_and(|cwd| project.contains(cwd)))
    }

    pub fn matches(&self, entry: &SessionEntry) -> bool {
        self.matches_id(&entry.id) && self.matches_path(&entry.path) && self.matches_cwd(entry.cwd.as_deref())
    }
}
