//! The inverse of additions, as the journal stores it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Addition, FileContent, IndexEntries, NewFile, RowFilter};
use crate::support::files;

/// The inverse of an operation's additions. It contains no dialogue.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CreatedItems {
    pub files: Vec<CreatedFile>,
    #[serde(rename = "folders")]
    pub directories: Vec<PathBuf>,
    pub rows: Vec<RowFilter>,
    pub entries: Vec<IndexEntries>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CreatedFile {
    pub path: PathBuf,
    pub sha256: String,
    #[serde(rename = "shared")]
    pub is_shared: bool,
}

impl CreatedItems {
    pub fn from_additions<'a>(additions: impl IntoIterator<Item = &'a Addition>) -> Self {
        let mut created = Self::default();
        let mut directories = indexmap::IndexSet::new();
        for addition in additions {
            match addition {
                Addition::File(NewFile { path, content: FileContent { sha256, .. }, is_shared, .. }) => {
                    directories.extend(files::find_missing_directories(files::get_parent(path)));
                    created.files.push(CreatedFile {
                        path: path.clone(),
                        sha256: sha256.clone(),
                        is_shared: *is_shared,
                    });
                }
                Addition::Rows(new_rows) if new_rows.rows.count == 0 => {}
                Addition::Rows(new_rows) => created.rows.extend(new_rows.delete_filter.clone()),
                Addition::Entry(entry) => created.entries.push(entry.entries.clone()),
            }
        }
        Self { directories: directories.into_iter().collect(), ..created }
    }
}
