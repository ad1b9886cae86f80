//! The plan for removing a session: its artifacts, and the guards that can prevent the removal.

use std::path::{Path, PathBuf};

use super::SessionArtifacts;
use crate::error::{Error, ErrorCode};
use crate::manifest::Warning;
use crate::support::files;

#[derive(Debug, Default)]
pub struct RemovalPlan {
    pub artifacts: SessionArtifacts,
    pub guards: RemovalGuards,
    /// The number of sub-agent sessions among the artifacts.
    pub subagent_count: usize,
    pub warnings: Vec<Warning>,
}

impl RemovalPlan {
    /// For a session that its client lists by the file `path`.
    pub fn for_file(path: &Path) -> Self {
        let mut plan = Self::default();
        plan.artifacts.add_path(path);
        plan
    }

    /// For a session that consists of the directory of `main_file`.
    pub fn for_directory(main_file: &Path) -> Self {
        let mut plan = Self::for_file(main_file);
        let directory = files::get_parent(main_file);
        if directory.is_symlink() {
            let error = Error::at(ErrorCode::Symlink, directory, "the session directory is a symbolic link");
            plan.artifacts.errors.push(error);
        }
        plan.artifacts.add_path(directory);
        plan
    }

    /// For a store that does not record whether the session is open.
    pub fn with_open_state_inferred(mut self) -> Self {
        self.guards.infers_open_state = true;
        self
    }
}

/// The conditions under which a session must not be changed.
#[derive(Debug, Default)]
pub struct RemovalGuards {
    /// The sessions that depend on this one, and so must be removed first.
    pub dependent_ids: Vec<String>,
    pub locks: Vec<SessionLock>,
    pub blockers: Vec<Error>,
    /// Reasons to assume that the artifacts contain dialogue which is not read. `--force` overrides them.
    pub forceable_blockers: Vec<String>,
    /// A running client in the session's directory counts as evidence that the session is open.
    pub infers_open_state: bool,
}

impl RemovalGuards {
    pub fn add_lock(&mut self, lock: SessionLock) {
        self.locks.push(lock);
    }

    pub fn add_blocker(&mut self, error: Error) {
        self.blockers.push(error);
    }

    /// For a change that keeps the session under its ID, so that queued input and schedules stay with it.
    pub fn retain_open_state_blockers(&mut self) {
        self.blockers.retain(|blocker| {
            !matches!(blocker.code, ErrorCode::QueuedInput | ErrorCode::HasDependents | ErrorCode::Unsupported)
        });
    }

    pub fn add_forceable_blocker(&mut self, cause: String) {
        self.forceable_blockers.push(cause);
    }
}

/// A file that the client locks while it has a session open. asb holds the lock while it changes the session.
#[derive(Debug)]
pub struct SessionLock {
    /// `None` if the lock's name is not a valid file name.
    pub path: Option<PathBuf>,
    /// The client deletes idle lock files under an exclusive lock on this file.
    pub cleanup_lock: Option<PathBuf>,
    pub error_if_held: Error,
}

impl SessionLock {
    pub fn new(directory: &Path, name: &str, error_if_held: Error) -> Self {
        Self { path: files::is_single_component(name).then(|| directory.join(name)), cleanup_lock: None, error_if_held }
    }

    pub fn with_cleanup_lock(self, cleanup_lock: PathBuf) -> Self {
        Self { cleanup_lock: Some(cleanup_lock), ..self }
    }
}
