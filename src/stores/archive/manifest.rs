//! The layout of a backup directory, and the manifest of each session in it.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::stores::native::check_location;
use crate::stores::{AGENTS, Agent, Session};
use crate::support::{files, json};

const FORMAT_NAME: &str = "asb-backup";
const SCHEMA_VERSION: u32 = 1;
const HEADER_FILE: &str = "asb-backup.json";
const SHARED_DIRECTORY: &str = "shared";
const MANIFEST_SUFFIX: &str = ".json";
pub(crate) const ARCHIVE_SUFFIX: &str = ".tar.zst";
/// The directory in an archive that has the session's files.
pub(crate) const FILES_DIRECTORY: &str = "home/";
const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
pub(super) const CORRUPT_HINT: &str =
    "use another copy of the backup; or delete this session's files in it, and run `asb backup` again";

#[derive(Serialize, Deserialize)]
struct BackupHeader {
    format: String,
    schema_version: u32,
}

#[derive(Debug, Clone)]
pub(crate) struct BackupDirectory {
    pub root: PathBuf,
}

impl BackupDirectory {
    /// The backup at `root`; `None` if there is none.
    pub fn open(root: &Path) -> Result<Option<Self>> {
        let backup = Self { root: root.to_owned() };
        let path = backup.get_header_path();
        if !path.exists() {
            return Ok(None);
        }
        let BackupHeader { format, schema_version } =
            json::read_file(&path).map_err(|error| error.hint(CORRUPT_HINT))?;
        if format != FORMAT_NAME || schema_version != SCHEMA_VERSION {
            let cause = format!(
                "the backup is {format:?} version {schema_version}, expected {FORMAT_NAME:?} version {SCHEMA_VERSION}"
            );
            return Err(Error::at(ErrorCode::UnknownSchema, path, cause).hint("update asb"));
        }
        Ok(Some(backup))
    }

    /// The backup that is or contains `path`.
    pub fn find_enclosing(path: &Path) -> Result<Option<Self>> {
        match path.ancestors().take(3).find(|root| root.join(HEADER_FILE).is_file()) {
            Some(root) => Self::open(root),
            None => Ok(None),
        }
    }

    pub fn get_header_path(&self) -> PathBuf {
        self.root.join(HEADER_FILE)
    }

    pub fn render_header() -> Result<Vec<u8>> {
        render_document(&BackupHeader { format: FORMAT_NAME.into(), schema_version: SCHEMA_VERSION })
    }

    pub fn get_manifest_path(&self, agent: &Agent, id: &str) -> PathBuf {
        self.root.join(agent.name).join(format!("{}{MANIFEST_SUFFIX}", utf8_percent_encode(id, ESCAPED_CHARACTERS)))
    }

    /// The name has the start of `sha256`, which is a hash of the archive's content.
    pub fn format_archive_name(id: &str, sha256: &str) -> String {
        format!("{}.{sha256:.12}{ARCHIVE_SUFFIX}", utf8_percent_encode(id, ESCAPED_CHARACTERS))
    }

    pub fn get_archive_path(&self, agent: &Agent, version: &SessionVersion) -> PathBuf {
        self.root.join(agent.name).join(&version.archive)
    }

    pub fn get_shared_path(&self, sha256: &str) -> PathBuf {
        self.root.join(SHARED_DIRECTORY).join(format!("{sha256}.zst"))
    }

    /// The directories that contain archives, manifests and shared files.
    pub fn list_data_directories(&self) -> Vec<PathBuf> {
        AGENTS.iter().map(|agent| agent.name).chain([SHARED_DIRECTORY]).map(|name| self.root.join(name)).collect()
    }

    pub fn read_manifest(&self, agent: &Agent, id: &str) -> Result<Option<SessionManifest>> {
        ignore_not_found(SessionManifest::read(&self.get_manifest_path(agent, id)))
    }

    pub(super) fn list_manifests(&self) -> Result<Vec<(&'static Agent, PathBuf)>> {
        let mut manifests = Vec::new();
        for &agent in AGENTS {
            let mut paths = files::list_directory(&self.root.join(agent.name))?;
            // The names with a dot are those of temporary files and of a file manager's metadata.
            paths.retain(|path| {
                files::get_name(path).strip_suffix(MANIFEST_SUFFIX).is_some_and(|stem| !stem.contains('.'))
            });
            manifests.extend(paths.into_iter().map(|path| (agent, path)));
        }
        Ok(manifests)
    }
}

fn render_document(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(value)?;
    bytes.push(b'\n');
    Ok(bytes)
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SessionManifest {
    /// Oldest first. A version stays until a newer one has all its content.
    pub versions: Vec<SessionVersion>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionVersion {
    pub session: SessionSummary,
    /// When it was stored.
    pub time: Timestamp,
    /// The name of the home's directory, for a client that has several homes.
    #[serde(rename = "home")]
    pub home_name: String,
    /// The location of the session's file or database.
    #[serde(rename = "main")]
    pub main_location: String,
    /// The file name of the archive.
    pub archive: String,
    pub archive_size: u64,
    #[serde(rename = "requires")]
    pub required_ids: Vec<String>,
    #[serde(rename = "attached")]
    pub attached_ids: Vec<String>,
    /// Whether another session requires this one.
    pub has_dependents: bool,
    pub subagents: Vec<SessionSummary>,
    pub files: Vec<StoredFile>,
    pub shared_files: Vec<StoredFile>,
    pub directories: Vec<String>,
    pub rows: Checksum,
    pub entries: Checksum,
    /// The hash of the session's own rows, which unlike `rows` does not change with a shared row or the schema.
    pub own_rows_sha256: String,
    pub own_row_count: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionSummary {
    pub id: String,
    pub title: Option<String>,
    pub cwd: Option<String>,
    pub updated: Option<Timestamp>,
    #[serde(rename = "parent")]
    pub parent_id: Option<String>,
    /// If present, it replaces `id` in the names of the session's files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique_id: Option<String>,
}

impl From<&Session> for SessionSummary {
    fn from(session: &Session) -> Self {
        let Session { id, title, cwd, updated, parent_id, unique_id, .. } = session.clone();
        Self { id, title, cwd, updated, parent_id, unique_id }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    #[serde(rename = "path")]
    pub location: String,
    #[serde(flatten)]
    pub checksum: Checksum,
    pub modified: Option<Timestamp>,
    #[serde(rename = "executable", default, skip_serializing_if = "json::is_false")]
    pub is_executable: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub size: u64,
    pub sha256: String,
}

impl SessionManifest {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let manifest: Self = json::read_file(path).map_err(|error| error.hint(CORRUPT_HINT))?;
        for version in &manifest.versions {
            version.validate().with_path(path).map_err(|error| error.hint(CORRUPT_HINT))?;
        }
        Ok(manifest)
    }

    pub fn render(&self) -> Result<Vec<u8>> {
        render_document(self)
    }
}

impl SessionVersion {
    /// Checks each name from which a path is built.
    fn validate(&self) -> Result<()> {
        let file_locations = self.files.iter().chain(&self.shared_files).map(|file| &file.location);
        for location in file_locations.chain(&self.directories).chain([&self.main_location]) {
            check_location(location)?;
        }
        let hashes = self.shared_files.iter().map(|file| &file.checksum.sha256);
        for name in hashes.chain([&self.archive, &self.session.id]) {
            check_location(name)?;
            if name.contains('/') {
                return Err(Error::new(ErrorCode::Unreadable, format!("{name:?} is not a valid file name")));
            }
        }
        Ok(())
    }
}
