//! Rendering a normalized dialogue as the [`Addition`]s of each format. Writers are pure: the clock, the random number
//! generator and the target's settings are parameters.

pub mod dialects;
mod request;

pub mod antigravity;
pub mod claude;
pub mod cline_cli;
pub mod codex;
pub mod copilot;
pub mod dialogue;
pub mod droid;
pub mod dsh;
pub mod gemini;
pub mod goose;
pub mod grok;
pub mod hermes;
pub mod kimi;
pub mod qwen;
pub mod workbuddy;
pub mod zcode;

use std::path::{Path, PathBuf};

use crate::changes::{Addition, AppendPlan, FileContent};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{Counter, NativeStore, Warning};
use crate::readers::AppendCursor;

pub use request::WriteRequest;

/// Turns a normalized dialogue into changes. One writer serves a whole run, and is called from several threads.
pub trait Writer: Sync {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan>;

    /// The changes that add the messages of `request` to the session `base`. The error `Unsupported` says why that is
    /// not possible, and leads to a new copy.
    fn plan_append(&self, _request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        Err(Error::at(ErrorCode::Unsupported, base.path, "asb does not append to this agent's sessions"))
    }
}

/// An existing session that is continued.
pub struct AppendBase<'a> {
    /// Its file or database.
    pub path: &'a Path,
    pub cursor: &'a AppendCursor,
}

impl AppendBase<'_> {
    pub fn require_leaf_id(&self) -> Result<&str> {
        let cause = "its last record has no ID that a new record can refer to";
        self.cursor.leaf_id.as_deref().ok_or_else(|| Error::at(ErrorCode::Unsupported, self.path, cause))
    }

    /// For a client that tolerates a truncated record only at the end of its log.
    pub fn require_complete_records(&self) -> Result<()> {
        if self.cursor.has_truncated_record {
            return Err(Error::at(ErrorCode::Unsupported, self.path, "its log has a truncated record"));
        }
        Ok(())
    }
}

/// A new session, as changes that have not been made yet.
#[derive(Default)]
pub struct WritePlan {
    /// The session's file or database, as a listing reports it.
    pub path: PathBuf,
    /// Whether `path` contains other sessions too.
    pub is_in_shared_file: bool,
    /// The session itself, in the order of writing. The addition by which a client lists it comes last.
    pub content: Vec<Addition>,
    /// Index entries, which are added after the content has been read back.
    pub registration: Vec<Addition>,
    /// For a portable file, the command that opens or imports it. A stored session gets its command from its store.
    pub resume_command: Vec<String>,
    pub store: Option<NativeStore>,
    /// The path of the manifest, if it is not the default.
    pub manifest_path: Option<PathBuf>,
    /// The title, if the format cannot store it and the manifest file must.
    pub manifest_title: Option<String>,
    /// Counters for content that this target cannot store and that normalization does not count.
    pub counters: Vec<Counter>,
    pub warnings: Vec<Warning>,
    /// The title as the store has it, if that differs from the dialogue's.
    pub stored_title: Option<String>,
    /// The provider and model on which the session resumes, if the format records them.
    pub model: Option<String>,
}

impl WritePlan {
    /// A session that is one file.
    pub fn from_file(path: PathBuf, bytes: impl Into<FileContent>) -> Self {
        Self { content: vec![Addition::new_file(&path, bytes)], path, ..Self::default() }
    }

    /// A session that is rows of the database of `store`.
    pub fn from_rows(store: NativeStore, content: Vec<Addition>) -> Self {
        Self { path: store.database.clone(), is_in_shared_file: true, content, store: Some(store), ..Self::default() }
    }

    pub fn with_resume_command<const N: usize>(self, command: [&str; N]) -> Self {
        Self { resume_command: command.map(str::to_owned).into(), ..self }
    }
}
