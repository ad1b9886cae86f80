//! The backup directory: `record.json`, which describes what was removed from a store, and the saved files and rows.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::databases::SavedRows;
use super::disk::{self, PendingSyncs};
use super::{Operation, OperationState, SessionLocator};
use crate::changes::{ReusableId, SessionIndex};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::support::files::{self, FileVersion};
use crate::support::{base64, hash, json};

const BASE_SCHEMA_VERSION: u32 = 1;
/// The version of a record with reusable IDs. Earlier releases would restore its rows into another session.
const SCHEMA_VERSION: u32 = 2;
pub const RECORD_FILE: &str = "record.json";
pub const ROWS_FILE: &str = "rows.sqlite";
/// Appended to the name of a backup that is being deleted.
pub const DELETED_SUFFIX: &str = ".deleted";
/// Appended to an operation's ID to name the backup of its target during an undo.
pub const TARGET_SUFFIX: &str = ".target";
/// Replaces [`TARGET_SUFFIX`] once the target of a replacement is entirely removed.
pub const REMOVED_SUFFIX: &str = ".removed";
/// Appended to an operation's ID to name the directory in which the target of a replacement is staged.
pub const STAGED_SUFFIX: &str = ".staged";
pub const CORRUPT_BACKUP_HINT: &str =
    "restore it from a backup; or keep the target, and run `asb purge --force` on this operation";
/// A saved file's name keeps this many bytes from the end of the original's.
const MAX_NAME_LENGTH: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BackupRecord {
    pub schema_version: u32,
    /// The original path of each file, in the order of removal.
    pub files: Vec<PathBuf>,
    /// Outermost first.
    #[serde(rename = "folders")]
    pub directories: Vec<SavedDirectory>,
    /// In the order of deletion.
    pub rows: Vec<SavedRows>,
    /// In the order of removal.
    pub entries: Vec<RemovedIndexEntry>,
    /// For each of `files`, its size and hash; `None` for a link. Empty in the records of release 0.1.0.
    #[serde(default)]
    pub checksums: Vec<Option<Checksum>>,
    /// The XXH3-128 of [`ROWS_FILE`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_xxh3: Option<String>,
    /// What older records have in place of `rows_xxh3`.
    #[serde(skip_serializing)]
    pub rows_checksum: Option<Checksum>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reusable_ids: Vec<ReusableId>,
    /// A copy of the operation, in case the journal loses its line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checksum {
    pub size: u64,
    pub sha256: String,
}

impl Checksum {
    /// `None` unless `path` is a regular file.
    pub fn compute(path: &Path) -> Result<Option<Self>> {
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_file() => {
                Ok(Some(Self { size: metadata.len(), sha256: hash::hash_file_prefix(path, metadata.len())? }))
            }
            _ => Ok(None),
        }
    }

    /// Whether `path` starts with the hashed bytes. A client with an open descriptor may have appended more.
    pub fn matches_start_of(&self, path: &Path) -> Result<bool> {
        Ok(hash::hash_file_prefix(path, self.size)? == self.sha256)
    }
}

pub fn has_record(backup_directory: &Path) -> bool {
    backup_directory.join(RECORD_FILE).exists()
}

/// Whether the name is a plain operation ID, without a suffix such as [`DELETED_SUFFIX`] or [`TARGET_SUFFIX`].
pub fn is_source_backup(backup_directory: &Path) -> bool {
    !files::get_name(backup_directory).contains('.')
}

/// Whether the file with index 0, which is moved first, is in `backup_directory`. See [`BackupPaths::new`].
pub fn has_first_saved_file(backup_directory: &Path) -> Result<bool> {
    Ok(files::list_directory(backup_directory)?.iter().any(|path| files::get_name(path).starts_with("0-")))
}

pub fn check_exists(backup_directory: &Path) -> Result<()> {
    if has_record(backup_directory) {
        return Ok(());
    }
    let cause = "the record of the original is missing";
    Err(Error::at(ErrorCode::NotFound, backup_directory.join(RECORD_FILE), cause).hint(CORRUPT_BACKUP_HINT))
}

/// Deletes backups. The rename is the commit point, after which recovery finishes the deletion.
pub fn delete_backups(directories: &[PathBuf]) -> Result<()> {
    let mut syncs = PendingSyncs::default();
    let mut renamed = Vec::new();
    for directory in directories.iter().filter(|directory| directory.exists()) {
        let deleted = files::append_suffix(directory, DELETED_SUFFIX);
        disk::remove_tree(&deleted)?;
        disk::rename_file(directory, &deleted, &mut syncs)?;
        renamed.push(deleted);
    }
    syncs.flush()?;
    for directory in &renamed {
        disk::remove_tree(directory)?;
    }
    Ok(())
}

/// The operation of a backup that is not in the journal. A record of release 0.1.0 has only the source's path.
pub fn recover_operation(backup_directory: &Path) -> Operation {
    let id = files::get_name(backup_directory).to_owned();
    let record = BackupRecord::read_or_default(backup_directory);
    if let Some(operation) = record.operation {
        return Operation { id, ..operation };
    }
    let database = record.rows.last().map(|saved| &saved.rows.database);
    let time = files::read_mtime(&backup_directory.join(RECORD_FILE)).unwrap_or_default();
    Operation {
        source: SessionLocator::new_unknown(record.files.first().or(database).cloned().unwrap_or_default()),
        ..Operation::new_unknown(id, time, OperationState::Moved)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedDirectory {
    pub path: PathBuf,
    /// Its Unix permissions.
    pub mode: Option<u32>,
}

/// An entry that was removed from an index.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemovedIndexEntry {
    pub index: SessionIndex,
    #[serde(rename = "owner")]
    pub session_id: String,
    pub key: Option<String>,
    /// The number of entries that preceded it when it was removed.
    pub position: usize,
    #[serde(with = "as_base64")]
    pub bytes: Vec<u8>,
}

impl BackupRecord {
    /// A record without files, rows or entries.
    pub fn new(reusable_ids: &[ReusableId]) -> Self {
        let schema_version = if reusable_ids.is_empty() { BASE_SCHEMA_VERSION } else { SCHEMA_VERSION };
        Self { schema_version, reusable_ids: reusable_ids.to_vec(), ..Self::default() }
    }

    /// `None` if there is no record, which means that the removal had not changed the store yet.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(RECORD_FILE);
        match ignore_not_found(json::read_file::<Self>(&path))? {
            Some(record) if !(BASE_SCHEMA_VERSION..=SCHEMA_VERSION).contains(&record.schema_version) => {
                let cause = format!(
                    "the record has schema_version {}, expected at most {SCHEMA_VERSION}",
                    record.schema_version
                );
                Err(Error::at(ErrorCode::UnknownSchema, path, cause).hint("update asb"))
            }
            record => Ok(record),
        }
    }

    /// Whether the file at `rows_path` has the recorded checksum, if there is one.
    pub fn matches_rows(&self, rows_path: &Path) -> Result<bool> {
        match (&self.rows_xxh3, &self.rows_checksum) {
            (Some(expected), _) => Ok(hash::compute_xxh3(rows_path)? == *expected),
            (None, Some(checksum)) => checksum.matches_start_of(rows_path),
            (None, None) => Ok(true),
        }
    }

    /// An empty record if it is missing or unreadable.
    pub fn read_or_default(directory: &Path) -> Self {
        Self::read(directory).ok().flatten().unwrap_or_default()
    }
}

/// The paths of one file of a backup.
pub struct BackupPaths<'a> {
    pub original: &'a Path,
    /// In the backup directory. The name ends with that of the original.
    pub backup: PathBuf,
    /// A sibling of the original, which has this name while it is copied to another file system.
    pub outgoing_temp: PathBuf,
    /// A sibling of the original, to which the backup is copied during a restore.
    pub incoming_temp: PathBuf,
}

impl<'a> BackupPaths<'a> {
    /// The paths for `original`, which has `index` in the record of the backup `directory`.
    pub fn new(directory: &Path, index: usize, original: &'a Path) -> Self {
        let name = files::get_name(original);
        let suffix = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_LENGTH))..];
        let backup_name = files::get_name(directory);
        Self {
            original,
            backup: directory.join(format!("{index}-{suffix}")),
            outgoing_temp: disk::get_temp_path(original, &format!("{backup_name}-{index}-out")),
            incoming_temp: disk::get_temp_path(original, &format!("{backup_name}-{index}-in")),
        }
    }

    /// The file that has the original's content. While `outgoing_temp` exists, `backup` may be a partial copy of it.
    pub fn find_saved_file(&self) -> Option<&Path> {
        [self.outgoing_temp.as_path(), self.backup.as_path()].into_iter().find(|path| FileVersion::read(path).is_some())
    }
}

/// The table of [`ROWS_FILE`] that contains the group with `index` in [`BackupRecord::rows`].
pub fn get_table_name(index: usize) -> String {
    format!("rows_{index}")
}

mod as_base64 {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, base64};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&base64::encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        base64::decode(String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("invalid base64"))
    }
}
