//! The native content of one session, independent of any home.
//!
//! A *location* is a relative path in a home with the client's default layout, with `/` as the separator.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::table_schema::TableSchema;
use super::{ReusableId, RowFilter, SessionIndex, SqlValue};
use crate::error::Result;
use crate::support::files;
use crate::support::temp_directory::TempDirectory;

#[derive(Debug, Default)]
pub struct SessionBundle {
    /// The location of the session's file or database.
    pub main_location: String,
    /// In the order of removal: the file by which the client lists the session is before those that it needs.
    pub files: Vec<BundleFile>,
    /// The locations of the session's own directories, outermost first.
    pub directories: Vec<String>,
    /// In the order of deletion.
    pub row_groups: Vec<RowGroup>,
    /// The location of a database and a filter, for each set of rows that belongs to the session, even an empty one.
    pub row_filters: Vec<(String, RowFilter)>,
    /// The location and the schema of each database that has rows in `row_groups`.
    pub schemas: Vec<(String, Arc<[TableSchema]>)>,
    pub entries: Vec<BundleEntry>,
    /// All are in the database at `main_location`.
    pub reusable_ids: Vec<ReusableId>,
    /// Contains the edited files and the snapshots of databases.
    pub temp_directory: Option<TempDirectory>,
}

#[derive(Debug, Clone)]
pub struct BundleFile {
    pub location: String,
    /// The file that has the content now.
    pub content_path: PathBuf,
    pub modified: Option<Timestamp>,
    pub is_executable: bool,
    /// Other sessions may use it, so it is never replaced.
    pub is_shared: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RowGroup {
    pub location: String,
    /// Selects these rows. Its database is that of the source.
    pub filter: RowFilter,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<SqlValue>>,
    /// Other sessions may use the rows, so they are never replaced.
    pub is_shared: bool,
}

#[derive(Debug, Clone)]
pub struct BundleEntry {
    pub location: String,
    /// Its file and its lock are those of the source.
    pub index: SessionIndex,
    pub session_id: String,
    /// Its key, in a JSON object.
    pub key: Option<String>,
    /// The number of entries that precede it in the source's index.
    pub position: usize,
    pub bytes: Vec<u8>,
}

impl SessionBundle {
    /// A new path in the bundle's temporary directory.
    pub fn create_temp_path(&mut self) -> Result<PathBuf> {
        let directory = match &mut self.temp_directory {
            Some(directory) => directory,
            empty => empty.insert(TempDirectory::create()?),
        };
        Ok(directory.path().join(uuid::Uuid::new_v4().to_string()))
    }

    pub fn iter_owned_rows(&self) -> impl Iterator<Item = &RowGroup> {
        self.row_groups.iter().filter(|group| !group.is_shared)
    }
}

/// Whether the file at `location` is one that a client only appends to.
pub fn is_log(location: impl AsRef<Path>) -> bool {
    let name = files::get_name(location.as_ref());
    name.trim_suffix(".zst").trim_suffix(".zstd").ends_with(".jsonl")
}
