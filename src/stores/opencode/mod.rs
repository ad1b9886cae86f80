//! OpenCode: one database for the sessions of all projects.

mod installation;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Connection;

use super::dialects::opencode::{self as dialect, Client, FormatVariant};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;
use crate::writers::dialects::opencode::session::ClientDefaults;

pub static AGENT: Agent = Agent {
    name: "opencode",
    label: "OpenCode",
    version: "1.19.6, 2.2.5",
    evidence: Evidence::RealResume,
    store: &OpenCode,
    target: Some(&OpenCode),
};

const DATABASE_FILE: &str = "opencode.db";

static CLIENT: Client = Client {
    agent: &AGENT,
    database_file: DATABASE_FILE,
    database_variable: "OPENCODE_DB",
    config_variable: "OPENCODE_CONFIG",
    config_files: &["opencode.jsonc", "opencode.json"],
    config_directories: &[".opencode"],
    defaults: ClientDefaults { release: "1.19.6", agent: "build" },
    has_version_2: true,
    find_installed_version: installation::find_installed_version,
    select_command: installation::select_command,
};

struct OpenCode;

impl Store for OpenCode {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![dialect::get_data_directory(env, AGENT.name)]
    }

    fn is_present(&self, home: &Home) -> bool {
        home.root.exists() || CLIENT.get_database_override(home).is_some()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[DATABASE_FILE, dialect::SESSION_FILES_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        Ok(dialect::list_sessions(home, &CLIENT.find_databases(home)?, query))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::partial_if(dialect::detect_variant(prefix) == Some(FormatVariant::OpenCode))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Query("SELECT id, fork_session_id FROM session_v2"))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        dialect::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        dialect::read_session(session, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        dialect::read_usage(session, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(session.is_in_shared_file
            || dialect::get_storage_directory(&session.path).is_some()
            || prefilter.may_match_file(&session.path)?)
    }

    fn get_text_query(&self) -> Option<&'static str> {
        Some(dialect::V1_TEXT_QUERY)
    }

    fn adapt_text_query(&self, connection: &Connection) -> Result<Option<String>> {
        dialect::build_text_query(connection).map(Some)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        if let Some(id) = env.get_variable("OPENCODE_SESSION_ID") {
            return Some(id.into());
        }
        env.get_variable("OPENCODE")?;
        CLIENT.find_calling_session(env)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        session.home.as_ref().map_or_default(|home| dialect::build_resume_command(&CLIENT, home, session))
    }
}

impl Target for OpenCode {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".json")
    }

    fn generate_id(&self, now: Timestamp) -> String {
        dialect::generate_session_id(now)
    }

    fn supports_model_override(&self) -> bool {
        true
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        dialect::create_writer(&CLIENT, destination)
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["opencode2"]
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&CLIENT)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        dialect::plan_removals(&CLIENT, home, sessions)
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((CLIENT.database_variable, CLIENT.find_active_database(home)?))
    }

    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(CLIENT.get_config_directory(&home.env).join("skills"))
    }
}
