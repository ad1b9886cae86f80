//! Restoring, relocating and deleting sessions in their native form, with their IDs and their tool history.

mod batch;
mod delete;
mod leftovers;
mod relocate;
mod restore;
mod restore_sources;

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

pub(crate) use self::batch::split_into_groups;
pub use self::delete::delete_sessions;
pub use self::relocate::{RelocateOptions, relocate_sessions};
pub use self::restore::{RestoreOptions, restore_sessions};
use crate::convert::SetAside;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Warning;
use crate::stores::Session;
use crate::stores::native::check_covered;

/// What was done with a session, or in a preview would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// A backup stored it for the first time, or in a new version.
    Stored,
    /// The backup or the store has it already.
    Unchanged,
    /// The backup or the store has all of it and more, and is kept.
    Kept,
    /// It was written to a store that lacked it.
    Restored,
    /// It replaced an earlier state of itself in the store.
    Updated,
    /// It was given its new working directory.
    Relocated,
    /// It was set aside.
    Deleted,
}

/// The effect of a command on one session.
#[derive(Debug, Clone)]
pub struct SessionChange {
    /// What was done.
    pub action: Action,
    /// Where the session is afterwards: its archive, its file, or `<database>/<id>`. `None` for a deletion.
    pub target: Option<PathBuf>,
    /// Its working directory afterwards.
    pub cwd: Option<String>,
    /// For a backup, the number of bytes that were written.
    pub byte_count: Option<u64>,
    /// The ID by which it can be undone.
    pub operation: Option<String>,
    /// What was removed from the store.
    pub set_aside: Option<SetAside>,
    /// What the user should know.
    pub warnings: Vec<Warning>,
}

impl SessionChange {
    pub(crate) fn new(action: Action, target: Option<PathBuf>, cwd: Option<String>) -> Self {
        Self { action, target, cwd, byte_count: None, operation: None, set_aside: None, warnings: Vec::new() }
    }
}

/// A session and the result of a command for it.
#[derive(Debug)]
pub struct SessionOutcome {
    /// The session as it was selected.
    pub session: Session,
    /// The change, or its error.
    pub result: Result<SessionChange>,
}

impl SessionOutcome {
    /// The guards of a removal suggest a copy instead of a move, which does not apply to these commands.
    pub(crate) fn new(session: Session, result: Result<SessionChange>) -> Self {
        Self { session, result: result.map_err(remove_copy_advice) }
    }
}

fn remove_copy_advice(error: Error) -> Error {
    if !error.hint.contains("--move") {
        return error;
    }
    let alternatives =
        error.hint.split("; ").flat_map(|part| part.split(", or ")).filter(|part| !part.contains("--move"));
    let hint = match error.code {
        ErrorCode::HasDependents if error.hint.starts_with("move ") => {
            "select the sessions that depend on it, or its parent, too".into()
        }
        _ => Vec::from_iter(alternatives).join("; "),
    };
    error.hint(if hint.is_empty() { "`asb convert` can still copy its dialogue".into() } else { hint })
}

/// Removes the sessions of read-only agents from `sessions`, and returns an error for each such agent.
pub fn remove_uncovered(sessions: &mut Vec<Session>) -> Vec<Error> {
    let mut errors = IndexMap::new();
    sessions.retain(|session| match check_covered(session) {
        Err(error) if error.code == ErrorCode::Unsupported => {
            errors.entry(session.agent.name).or_insert(error);
            false
        }
        _ => true,
    });
    errors.into_values().collect()
}
