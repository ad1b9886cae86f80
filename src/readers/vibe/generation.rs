//! The files of a session's current snapshot, which the client calls a generation.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{Error, ErrorCode, Result};
use crate::support::{files, json};

/// The file in a session's directory that names its current generation.
pub const POINTER_FILE: &str = "CURRENT";
pub const STORE_FORMAT: &str = "mistral.vibe.unified-session-store/v1";

#[derive(Deserialize)]
struct Pointer {
    store_format: String,
    session_id: String,
    generation: String,
}

#[derive(Deserialize)]
struct Manifest {
    checkpoint: StoredDocument,
    projection_state: StoredDocument,
    recovery_journal_segment: JournalSegment,
}

/// The items of the document's list are in `chunks`, or else in the document itself.
#[derive(Deserialize)]
struct StoredDocument {
    path: String,
    chunks: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct JournalSegment {
    first_sequence: u64,
}

#[derive(Deserialize)]
struct Projection {
    snapshot: SessionState,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionState {
    pub history: History,
    pub latest_turn: Value,
    pub session: SessionSummary,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct History {
    pub entries: Vec<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionSummary {
    pub parent_session_id: Option<String>,
    pub title: Option<String>,
    /// The start of the first prompt.
    pub preview: Option<String>,
    pub token_usage: Value,
}

#[derive(Deserialize)]
struct Checkpoint {
    context: Context,
}

#[derive(Deserialize)]
struct Context {
    #[serde(default)]
    messages: Vec<Box<RawValue>>,
}

pub struct Generation {
    pub session_id: String,
    session_directory: PathBuf,
    directory: PathBuf,
    manifest: Manifest,
}

pub fn is_pointer_file(path: &Path) -> bool {
    path.ends_with(POINTER_FILE)
}

fn check_file_name(name: &str, document_path: &Path) -> Result<()> {
    if files::is_single_component(name) {
        return Ok(());
    }
    Err(Error::at(ErrorCode::Unreadable, document_path, format!("{name:?} is not a valid file name"))
        .hint("restore the session's directory from a backup"))
}

impl Generation {
    pub fn read(pointer_path: &Path) -> Result<Self> {
        let Pointer { store_format, session_id, generation } = json::read_file(pointer_path)?;
        if store_format != STORE_FORMAT {
            let cause = format!("`store_format` is {store_format:?}, but only {STORE_FORMAT:?} is supported");
            return Err(Error::at(ErrorCode::Unsupported, pointer_path, cause).hint("update asb"));
        }
        check_file_name(&generation, pointer_path)?;
        let session_directory = files::get_parent(pointer_path).to_owned();
        let directory = session_directory.join("generations").join(generation);
        let manifest_path = directory.join("manifest.json");
        let manifest: Manifest = json::read_file(&manifest_path)?;
        for StoredDocument { path, chunks } in [&manifest.checkpoint, &manifest.projection_state] {
            chunks.iter().flatten().chain([path]).try_for_each(|name| check_file_name(name, &manifest_path))?;
        }
        Ok(Self { session_id, session_directory, directory, manifest })
    }

    pub fn read_state(&self) -> Result<SessionState> {
        Ok(json::read_file::<Projection>(&self.directory.join(&self.manifest.projection_state.path))?.snapshot)
    }

    pub fn list_history_chunks(&self) -> Vec<PathBuf> {
        self.list_chunks(&self.manifest.projection_state)
    }

    /// The items of the model's context that are in the checkpoint itself, and the paths of its chunks.
    pub fn read_context(&self) -> Result<(Vec<Box<RawValue>>, Vec<PathBuf>)> {
        let checkpoint: Checkpoint = json::read_file(&self.directory.join(&self.manifest.checkpoint.path))?;
        Ok((checkpoint.context.messages, self.list_chunks(&self.manifest.checkpoint)))
    }

    pub fn get_journal_path(&self) -> PathBuf {
        let name = format!("{:016}.jsonl", self.manifest.recovery_journal_segment.first_sequence);
        self.session_directory.join("journal").join(name)
    }

    fn list_chunks(&self, document: &StoredDocument) -> Vec<PathBuf> {
        let directory = self.session_directory.join("chunks");
        document.chunks.iter().flatten().map(|hash| directory.join(format!("{hash}.json"))).collect()
    }
}
