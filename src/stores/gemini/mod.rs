//! Gemini CLI: one log per session, in one directory per project.

mod list;
mod native;
mod paths;
mod projects;
mod removal;
mod settings;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::paths::CONFIG_DIRECTORY;
use super::dialects::gemini_chat::{is_document_prefix, is_filesystem_root, read_entry};
use super::native::NativeFormat;
use super::{Agent, Destination, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store, Target};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::dialects::gemini_chat::{self, ChatMetadata, SidecarFiles};
use crate::readers::dialects::google_parts;
use crate::support::files;
use crate::support::prefilter::Prefilter;
use crate::writers::{self, Writer};

pub static AGENT: Agent = Agent {
    name: "gemini",
    label: "Gemini CLI",
    version: "0.72.0",
    evidence: Evidence::RealResume,
    store: &Gemini,
    target: Some(&Gemini),
};

struct Gemini;

/// Replaces the user's home directory, and so is the parent of the client's home.
const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";
/// Set for the commands that the client runs.
const SUBPROCESS_VARIABLE: &str = "GEMINI_CLI";

impl Store for Gemini {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        let user_home = env.get_path(HOME_VARIABLE).unwrap_or_else(|| env.home().to_owned());
        let default_home = user_home.join(CONFIG_DIRECTORY);
        let sandbox_home = user_home.join(".cache").join(CONFIG_DIRECTORY);
        match env.get_variable("SANDBOX") {
            Some("sandbox-exec") => vec![sandbox_home, default_home],
            _ => vec![default_home, sandbox_home],
        }
    }

    fn is_present(&self, home: &Home) -> bool {
        // Other Google tools share the directory.
        home.join("tmp").exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["tmp"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        if is_filesystem_root(home) { Ok(Listing::default()) } else { list::list_sessions(home, query) }
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let is_header = |line: &serde_json::Value| line["sessionId"].is_string() && line["projectHash"].is_string();
        FormatMatch::partial_if(prefix.records().first().is_some_and(is_header) || is_document_prefix(prefix))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let cwd = paths::get_project_directory(path).and_then(projects::read_marker);
        Ok(vec![read_entry(path, cwd, true)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        gemini_chat::read_session(&session.path, &session.id, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        gemini_chat::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        if SidecarFiles::new(&session.path, &session.id).has_plans() {
            return Ok(true);
        }
        prefilter.may_match_file_with(&session.path, google_parts::has_split_word)
    }

    /// Only hooks receive the ID. For any other subprocess, the calling session is the last one modified.
    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        if let Some(id) = env.get_variable("GEMINI_SESSION_ID") {
            return Some(id.to_owned());
        }
        env.get_variable(SUBPROCESS_VARIABLE)?;
        list::find_newest_session_id(AGENT.get_homes(env).first()?, env)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["gemini".into(), "--resume".into(), session.id.clone()]
    }
}

impl Target for Gemini {
    /// Version 4, because the first characters name the file and must be random.
    fn generate_id(&self, _: Timestamp) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["gemini-cli"]
    }

    fn get_retention_days(&self, home: &Home, cwd: Option<&str>) -> Option<u32> {
        settings::read_retention_days(home, cwd)
    }

    fn get_retention_setting(&self) -> &'static str {
        "general.sessionRetention"
    }

    fn get_last_activity(&self, session: &Session) -> Option<Timestamp> {
        ChatMetadata::read_last_updated(&session.path)
    }

    fn render_refresh_line(&self, now: Timestamp) -> Option<String> {
        Some(writers::gemini::render_refresh_line(now))
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        home.root.ends_with(CONFIG_DIRECTORY).then(|| (HOME_VARIABLE, files::get_parent(&home.root).to_owned()))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
