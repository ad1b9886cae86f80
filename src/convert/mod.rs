//! Converting sessions: read, normalize and render each, then pass the changes to the transaction in groups.

mod apply;
mod batch;
mod cwd;
mod job;
mod linked_sessions;
mod move_checks;
mod prepare;
mod prior_copies;
mod render;
mod tasks;
mod update;

use std::path::PathBuf;

use serde::Serialize;

use crate::env::Project;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::stores::{Agent, Session};

pub use batch::{RenderedFile, render_session, run};
pub(crate) use tasks::check_movable;

/// The default limit on a target's live context, in tokens.
pub const DEFAULT_MAX_CONTEXT: usize = 100_000;

/// The default budget of a handoff, in tokens.
pub const DEFAULT_HANDOFF_TOKENS: usize = 8_000;
/// A smaller budget is used up by the fixed lines of the closing note.
pub const MIN_HANDOFF_TOKENS: usize = 500;

/// Where new sessions go.
#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    /// Into the agent's store: its default home, or this one.
    Store(Option<PathBuf>),
    /// Into this one portable file.
    File(PathBuf),
    /// Into portable files in this directory.
    Directory(PathBuf),
    /// Not to disk: [`render_session`] returns the content of the portable file.
    Stream,
}

/// How a source is removed.
#[derive(Debug, Clone, Copy, Default)]
pub struct MoveOptions {
    /// Delete the original immediately, instead of keeping a backup.
    pub purge: bool,
    /// Continue despite a possible loss, a running client, or, with `purge`, a copy that is incomplete or will expire.
    pub force: bool,
}

/// How a linked session is updated.
#[derive(Debug, Clone, Copy, Default)]
pub struct UpdateOptions {
    /// Append although the target's client is running in its directory.
    pub force: bool,
}

/// The options of a conversion.
#[derive(Debug, Clone)]
pub struct Options {
    /// The target agent.
    pub to: &'static Agent,
    /// Where the sessions go.
    pub output: Output,
    /// Remove each source once its target is verified.
    pub moving: Option<MoveOptions>,
    /// Append the missing turns to a linked session of the target agent, if there is one.
    pub update: Option<UpdateOptions>,
    /// Overrides the working directory of each source.
    pub cwd: Option<PathBuf>,
    /// Pairs of an old project directory and its new path.
    pub map_cwd: Vec<(Project, PathBuf)>,
    /// The selected project. It is the fallback for a working directory under it that no longer exists.
    pub project: Option<Project>,
    /// Overrides the target's configured provider.
    pub provider: Option<String>,
    /// Overrides the target's configured model.
    pub model: Option<String>,
    /// The account, for the agents that keep sessions by account.
    pub account_id: Option<String>,
    /// The index outside the home, for the agents that have one.
    pub external_index: Option<PathBuf>,
    /// The maximum number of tokens in the live context, or 0 for no limit. The default is [`DEFAULT_MAX_CONTEXT`], or
    /// no limit for a passthrough format.
    pub max_context: Option<usize>,
    /// Add a line for each tool call to the assistant's text.
    pub tool_notes: bool,
    /// Add tool notes to the live context and a closing note with the state of the work, within this many tokens.
    pub handoff_tokens: Option<usize>,
    /// Mask keys and tokens.
    pub redact: bool,
    /// Write a new copy even if an identical one exists.
    pub again: bool,
}

impl Options {
    /// The options for a copy into the default home of `to`.
    pub fn new(to: &'static Agent) -> Self {
        Self {
            to,
            output: Output::Store(None),
            moving: None,
            update: None,
            cwd: None,
            map_cwd: Vec::new(),
            project: None,
            provider: None,
            model: None,
            account_id: None,
            external_index: None,
            max_context: None,
            tool_notes: false,
            handoff_tokens: None,
            redact: false,
            again: false,
        }
    }
}

/// What was done with a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConversionStatus {
    /// Nothing was written.
    Preview,
    /// The target was written.
    Copied,
    /// An earlier run wrote the same dialogue to the same destination.
    AlreadyCopied,
    /// The missing turns were appended to a linked session.
    Updated,
    /// The target is verified and the source is removed.
    Moved,
}

/// The backup in which a move keeps the original.
#[derive(Debug, Clone, Serialize)]
pub struct SetAside {
    /// The backup directory.
    pub path: PathBuf,
    /// Its size. A preview counts only files, and gives 0 for a session in a shared database.
    pub bytes: u64,
}

/// A conversion that succeeded, or would.
#[derive(Debug, Clone)]
pub struct Conversion {
    /// What was done.
    pub status: ConversionStatus,
    /// Whether turns are appended to an existing session. The manifest then counts only those.
    pub is_update: bool,
    /// What is carried and what is not.
    pub manifest: Manifest,
    /// The path of the manifest file.
    pub manifest_path: PathBuf,
    /// The target's title.
    pub title: Option<String>,
    /// The program and arguments that resume the target; empty when there is no such command.
    pub resume: Vec<String>,
    /// The environment variables that the command needs, for a target outside the client's default home.
    pub resume_env: Vec<(String, String)>,
    /// The ID by which it can be undone.
    pub operation: Option<String>,
    /// The backup of the original.
    pub set_aside: Option<SetAside>,
}

/// A session and the result of its conversion.
#[derive(Debug)]
pub struct ConversionOutcome {
    /// The source.
    pub session: Session,
    /// The conversion, or its error.
    pub result: Result<Conversion>,
}
