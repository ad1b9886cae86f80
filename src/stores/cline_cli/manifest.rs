//! The manifest of a session: its title, its directory and its process.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::{MANIFEST_SUFFIX, get_sibling_path};
use crate::readers::cline_cli::extract_user_text;
use crate::support::json_prefix::JsonPrefix;
use crate::support::time::Time;
use crate::support::{files, json};

#[derive(Deserialize)]
pub struct SessionManifest {
    pub session_id: String,
    pub cwd: Option<String>,
    #[serde(default)]
    pub ended_at: Time,
    pub messages_path: Option<PathBuf>,
    metadata: Option<ManifestMetadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestMetadata {
    title: Option<String>,
    #[serde(default)]
    asb_verbatim: bool,
}

impl SessionManifest {
    pub fn get_title(&self) -> Option<String> {
        let ManifestMetadata { title, asb_verbatim } = self.metadata.as_ref()?;
        if *asb_verbatim { title.clone() } else { title.clone().map(extract_user_text) }
    }
}

/// The process that started a session. A resume does not update `pid`.
#[derive(Deserialize)]
pub struct SessionProcess {
    pub pid: u32,
    pub status: String,
    /// The kind of client, such as `cli` or `vscode`.
    pub source: Option<String>,
}

impl SessionProcess {
    pub fn read(transcript_path: &Path) -> Option<Self> {
        json::read_file(&get_sibling_path(transcript_path, MANIFEST_SUFFIX)).ok()
    }
}

pub fn read_fork_parent(transcript_path: &Path) -> Option<String> {
    let manifest = files::read_bytes(&get_sibling_path(transcript_path, MANIFEST_SUFFIX)).ok()?;
    JsonPrefix::new(&manifest).get("metadata")?.get("fork")?.get("forkedFromSessionId")?.decode()
}
