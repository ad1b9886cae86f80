//! The interface that each agent implements.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::native::NativeFormat;
use super::{FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session};
use crate::activity::usage::{QuotaObservation, UsageLog};
use crate::changes::RemovalPlan;
use crate::dialogue::normalize::TargetLimits;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::support::files;
use crate::support::prefilter::Prefilter;
use crate::support::running_programs::RunningProgram;
use crate::writers::Writer;

/// A coding agent, or another format of session.
pub struct Agent {
    /// Its name on the command line.
    pub name: &'static str,
    /// Its display name.
    pub label: &'static str,
    /// The version of the client that was tested, or whose format is documented.
    pub version: &'static str,
    /// The strongest evidence that asb handles its format correctly.
    pub evidence: Evidence,
    pub(crate) store: &'static dyn Store,
    pub(crate) target: Option<&'static dyn Target>,
}

/// How asb's handling of a format was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// The real client resumes what asb writes.
    RealResume,
    /// asb reads samples that the real client wrote.
    ClientSample,
    /// Tested only with samples built from the vendor's source.
    VendorSource,
    /// Tested only with samples built from third parties' reports.
    Reported,
    /// asb defines the format.
    Own,
}

impl Agent {
    /// Whether sessions can be converted to this format, and moved out of it.
    pub fn is_target(&self) -> bool {
        self.target.is_some()
    }

    /// Whether `convert --update` can add turns to its sessions.
    pub fn is_updatable(&self) -> bool {
        self.target.is_some_and(|target| target.supports_append())
    }

    /// The homes that the client may use on this machine. It writes to the first.
    pub fn get_homes(&self, env: &Env) -> Vec<Home> {
        let roots = self.store.get_home_directories(env).into_iter();
        roots.map(|root| Home { root, external_index: None, is_default: true, env: env.clone() }).collect()
    }

    pub(crate) fn is_present(&self, home: &Home) -> bool {
        self.store.is_present(home)
    }

    /// The environment variables that make the client use `home`; empty for a default home.
    pub fn get_resume_env(&self, home: &Home) -> Vec<(String, String)> {
        if !home.is_default
            && let Some(target) = self.target
            && let Some((name, path)) = target.get_home_variable(home)
        {
            return vec![(name.into(), path.to_string_lossy().into())];
        }
        Vec::new()
    }

    /// The home at `root`.
    pub(crate) fn get_home_at(&self, env: &Env, root: &Path) -> Home {
        let default_home = self.get_homes(env).into_iter().find(|home| files::is_same_file(&home.root, root));
        default_home.unwrap_or_else(|| Home {
            root: root.to_owned(),
            external_index: None,
            is_default: false,
            env: env.clone(),
        })
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name)
    }
}

impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Reads the observations in the main file of a session, oldest first.
pub(crate) type QuotaReader = fn(&Path) -> Result<Vec<QuotaObservation>>;

/// Finding and reading an agent's sessions.
pub(crate) trait Store: Sync {
    /// Where the client stores its data on this system. The directories need not exist.
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf>;

    /// Whether the client has been used with this home. Only then is it listed.
    fn is_present(&self, home: &Home) -> bool {
        home.root.exists()
    }

    /// The directories and databases, relative to a home, that contain sessions. They identify the home of a path.
    fn get_session_roots(&self) -> &'static [&'static str];

    /// The sessions of an existing home, sub-agents included, from headers and indexes alone.
    /// `query` lets a store skip work; the caller filters the result again.
    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing>;

    /// Whether a standalone file has this format.
    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch;

    /// The sessions in a standalone file. `query` lets a store skip work in a file with many sessions.
    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing>;

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()>;

    /// Adds the session's token usage to `log`. The default is for a format that records none.
    fn read_usage(&self, _session: &Session, _log: &mut UsageLog) -> Result<()> {
        Ok(())
    }

    /// `None` if the client does not record the account's limits.
    fn get_quota_reader(&self) -> Option<QuotaReader> {
        None
    }

    /// A search prefilter: false only if the session's raw bytes show that it cannot contain the text.
    fn may_contain(&self, _session: &Session, _prefilter: &Prefilter) -> Result<bool> {
        Ok(true)
    }

    /// [`Self::may_contain`] for a shared database: a query for the cells that can contain dialogue of the session
    /// `?1`.
    fn get_text_query(&self) -> Option<&'static str> {
        None
    }

    /// A query that replaces [`Self::get_text_query`], for a store whose tables differ between databases.
    fn adapt_text_query(&self, _connection: &rusqlite::Connection) -> Result<Option<String>> {
        Ok(None)
    }

    /// The words that the reader can put into a message although the raw bytes lack them.
    fn get_inserted_words(&self) -> &'static [&'static str] {
        &["/goal", "/plan"]
    }

    /// `None` if the client does not record which session a fork was made from.
    fn get_fork_marker(&self) -> Option<ForkMarker> {
        None
    }

    /// Whether the user has deleted the session in a client that keeps the file of a deleted session.
    fn was_deleted(&self, _session: &Session) -> Result<bool> {
        Ok(false)
    }

    /// The ID of the session from which the agent runs asb.
    fn get_current_session_id(&self, _env: &Env) -> Option<String> {
        None
    }

    /// The command that resumes `session`, which has a home and may not be written yet; empty if the client has none.
    fn get_resume_command(&self, _session: &Session) -> Vec<String> {
        Vec::new()
    }

    /// Whether `--source-state-db` and `--target-state-db` apply.
    fn has_external_index(&self) -> bool {
        false
    }
}

/// Writing and removing an agent's sessions. Both only describe changes; `cut` makes them.
pub(crate) trait Target: Sync {
    /// The suffix of a portable file's name, or `None` if a session cannot be one file.
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".jsonl")
    }

    fn get_limits(&self) -> TargetLimits {
        TargetLimits::DEFAULT
    }

    fn generate_id(&self, _now: Timestamp) -> String {
        uuid::Uuid::now_v7().to_string()
    }

    /// Whether the dialogue of a new session depends only on the bytes of its file, not on its path or on other files.
    fn is_self_contained(&self) -> bool {
        false
    }

    /// Whether its writer implements [`Writer::plan_append`].
    fn supports_append(&self) -> bool {
        false
    }

    /// Whether `--provider` and `--model` affect the client.
    fn supports_model_override(&self) -> bool {
        false
    }

    /// Checks that sessions can be written to `destination`, and reads its settings. Called once for each run.
    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>>;

    /// If `session` has an older format that asb only reads, the name of that format, such as `an editor task`.
    fn get_read_only_format(&self, _session: &Session) -> Option<&'static str> {
        None
    }

    /// For each of `sessions`, in order: its artifacts, and the guards that can prevent their removal.
    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>>;

    /// `None` if its sessions cannot be backed up, restored or relocated.
    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        None
    }

    /// The names of the client's executable, script or package, if the agent's name is not the only one.
    fn get_program_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// The command that stops `program`, if that is a daemon of the client, which has no terminal to quit.
    fn get_daemon_stop_command(&self, _program: &RunningProgram) -> Option<&'static str> {
        None
    }

    /// The number of idle days after which the client deletes a session of the project `cwd`; `None` if it never does.
    fn get_retention_days(&self, _home: &Home, _cwd: Option<&str>) -> Option<u32> {
        None
    }

    /// The name of the client's setting for that period.
    fn get_retention_setting(&self) -> &'static str {
        ""
    }

    /// The time from which the client counts those days.
    fn get_last_activity(&self, session: &Session) -> Option<Timestamp> {
        files::read_mtime(&session.path)
    }

    /// The line whose addition to a session's log resets that time, if a new mtime does not.
    fn render_refresh_line(&self, _now: Timestamp) -> Option<String> {
        None
    }

    /// The environment variable, and its value, that make the client use `home` instead of its default home.
    fn get_home_variable(&self, _home: &Home) -> Option<(&'static str, PathBuf)> {
        None
    }

    /// The directory from which the client loads the user's skills.
    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(home.root.join("skills"))
    }
}

/// Where new sessions are written, and the user's overrides for them.
#[derive(Debug, Clone)]
pub(crate) struct Destination {
    /// For portable files this is the default home, which need not exist and is used only for its settings.
    pub home: Home,
    pub is_portable: bool,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub account_id: Option<String>,
}

impl Destination {
    /// The store in `home`, without overrides.
    pub fn new(home: Home) -> Self {
        Self { home, is_portable: false, provider: None, model: None, account_id: None }
    }
}
