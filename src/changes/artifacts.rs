//! The files, rows and index entries that make up a session in its store.

use std::path::{Path, PathBuf};

use super::{IndexEntries, ReusableId, RowFilter, SessionIndex};
use crate::error::{Error, ErrorCode};
use crate::support::{files, sqlite};

/// Everything that belongs to one session. Files, databases, tables and indexes that do not exist are skipped.
#[derive(Debug, Clone, Default)]
pub struct SessionArtifacts {
    /// The first is the file by which the client lists the session. It is removed first and restored last.
    pub paths: Vec<PathBuf>,
    pub rows: Vec<RowFilter>,
    pub index_entries: Vec<IndexEntries>,
    /// The IDs in `rows` that the client may give to other sessions. Each is the `value` of the filters of its rows.
    pub reusable_ids: Vec<ReusableId>,
    /// Why this list is incomplete.
    pub errors: Vec<Error>,
}

impl SessionArtifacts {
    /// Adds a file, or a directory with its content. A symbolic link is not followed.
    pub fn add_path(&mut self, path: &Path) {
        self.paths.push(path.to_owned());
    }

    /// [`Self::add_path`] for a `name` from session data, which must not lead out of `directory`.
    pub fn add_child_path(&mut self, directory: &Path, name: &str) {
        if files::is_single_component(name) {
            self.add_path(&directory.join(name));
        } else {
            let cause = format!("the ID {name:?} in the session is not a valid file name");
            self.errors.push(Error::at(ErrorCode::Unreadable, directory, cause).hint("copy it without --move"));
        }
    }

    /// Adds the rows whose `column` is `value`, and those that cascade from them. Rows are deleted in the order added.
    pub fn add_rows(&mut self, database: &Path, table: &str, column: &str, value: &str) {
        self.add_rows_where(database, table, &format!("{} = ?1", sqlite::quote_identifier(column)), value);
    }

    /// [`Self::add_rows`] by the SQL `condition`, in which `?1` is `value`.
    pub fn add_rows_where(&mut self, database: &Path, table: &str, condition: &str, value: &str) {
        self.rows.push(RowFilter::new(database, table, condition, value));
    }

    pub fn add_index_entries(&mut self, index: SessionIndex, session_id: &str) {
        self.index_entries.push(IndexEntries { index, session_id: session_id.into() });
    }
}
