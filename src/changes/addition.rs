//! What a writer adds to a store.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{FileContent, NewIndexEntry, NewRows};

pub enum Addition {
    File(NewFile),
    Rows(NewRows),
    Entry(NewIndexEntry),
}

pub struct NewFile {
    pub path: PathBuf,
    pub content: FileContent,
    /// Other sessions may use it, so it may exist already and is never removed.
    pub is_shared: bool,
    /// The mtime to set; by default the time of writing.
    pub modified: Option<Timestamp>,
}

impl NewFile {
    pub fn new(path: &Path, bytes: impl Into<FileContent>) -> Self {
        Self { path: path.to_owned(), content: bytes.into(), is_shared: false, modified: None }
    }
}

impl Addition {
    pub fn new_file(path: &Path, bytes: impl Into<FileContent>) -> Self {
        Self::File(NewFile::new(path, bytes))
    }

    /// A content-addressed blob, or a marker of the project.
    pub fn new_shared_file(path: &Path, bytes: impl Into<FileContent>) -> Self {
        Self::File(NewFile { is_shared: true, ..NewFile::new(path, bytes) })
    }

    /// The size of its content in bytes.
    pub fn estimate_size(&self) -> usize {
        match self {
            Self::File(file) => file.content.length as usize,
            Self::Rows(new_rows) => new_rows.rows.length as usize,
            Self::Entry(_) => 0,
        }
    }
}
