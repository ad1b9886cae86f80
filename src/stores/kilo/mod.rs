//! Kilo Code: a fork of OpenCode, and before that of Roo Code. Both stores are read, and only the first is changed.

mod native;
mod paths;
mod removal;
mod retention;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Connection;

use super::dialects::cline::{self, Extension};
use super::dialects::opencode::{self, Client, FormatVariant};
use super::native::NativeFormat;
use super::{Agent, Destination, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store, Target};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::cline::{UI_MESSAGES_FILE, read_task};
use crate::readers::{self, DialogueBuilder};
use crate::support::files;
use crate::writers::Writer;
use crate::writers::dialects::opencode::session::ClientDefaults;

pub static AGENT: Agent = Agent {
    name: "kilo",
    label: "Kilo Code",
    version: VERSION,
    evidence: Evidence::RealResume,
    store: &Kilo,
    target: Some(&Kilo),
};

struct Kilo;

const VERSION: &str = "7.11.6";
const DATABASE_FILE: &str = "kilo.db";

static CLIENT: Client = Client {
    agent: &AGENT,
    database_file: DATABASE_FILE,
    database_variable: "KILO_DB",
    config_variable: "KILO_CONFIG",
    config_files: &["opencode.jsonc", "opencode.json", "kilo.jsonc", "kilo.json"],
    config_directories: &[".kilo", ".kilocode"],
    defaults: ClientDefaults { release: VERSION, agent: "code" },
    has_version_2: false,
    find_installed_version: |_| None,
    select_command: |_, _| AGENT.name,
};

/// Whether `path` is a task transcript in the format of Roo Code.
fn is_task(path: &Path) -> Result<bool> {
    Ok(files::get_name(path) == UI_MESSAGES_FILE || cline::is_json_array(&FilePrefix::read(path)?))
}

/// False for the default home of an editor, to which `KILO_DB` does not apply.
fn is_data_directory(home: &Home) -> bool {
    !home.is_default || home.root == opencode::get_data_directory(&home.env, AGENT.name)
}

impl Store for Kilo {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        let mut directories = vec![opencode::get_data_directory(env, AGENT.name)];
        directories.extend(Extension::Kilo.get_storage_directories(env));
        directories
    }

    fn is_present(&self, home: &Home) -> bool {
        home.root.exists() || (is_data_directory(home) && CLIENT.get_database_override(home).is_some())
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[DATABASE_FILE, opencode::SESSION_FILES_DIRECTORY, "tasks"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let databases = if is_data_directory(home) { CLIENT.find_databases(home)? } else { Vec::new() };
        Ok(opencode::list_sessions(home, &databases, query).merge(cline::list_tasks(home, query)?))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        if opencode::detect_variant(prefix) != Some(FormatVariant::OpenCode) {
            Extension::Kilo.detect_format(prefix)
        } else if files::get_name(prefix.path) == DATABASE_FILE {
            FormatMatch::Exact
        } else {
            FormatMatch::Partial
        }
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        if is_task(path)? { Ok(cline::list_file(path)) } else { opencode::list_file(path) }
    }

    fn get_text_query(&self) -> Option<&'static str> {
        Some(opencode::V1_TEXT_QUERY)
    }

    fn adapt_text_query(&self, connection: &Connection) -> Result<Option<String>> {
        opencode::build_text_query(connection).map(Some)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if !session.is_in_shared_file && is_task(&session.path)? {
            read_task(&session.path, builder)
        } else {
            opencode::read_session(session, builder)
        }
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if !session.is_in_shared_file && is_task(&session.path)? {
            readers::dialects::cline::usage::read_usage(&session.path, log)
        } else {
            opencode::read_usage(session, log)
        }
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("KILO")?;
        CLIENT.find_calling_session(env)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        // The client does not open the tasks of the older extension.
        if session.is_in_shared_file { vec!["kilo".into(), "--session".into(), session.id.clone()] } else { Vec::new() }
    }
}

impl Target for Kilo {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".json")
    }

    fn generate_id(&self, now: Timestamp) -> String {
        opencode::generate_session_id(now)
    }

    fn supports_model_override(&self) -> bool {
        true
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        opencode::create_writer(&CLIENT, destination)
    }

    fn get_read_only_format(&self, session: &Session) -> Option<&'static str> {
        (!session.is_in_shared_file && is_task(&session.path).unwrap_or(false)).then_some("an editor task")
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["kilocode", "@kilocode"]
    }

    fn get_retention_days(&self, home: &Home, cwd: Option<&str>) -> Option<u32> {
        retention::find_retention_days(&home.env, cwd)
    }

    fn get_retention_setting(&self) -> &'static str {
        "retention.maxAgeDays"
    }

    fn get_last_activity(&self, session: &Session) -> Option<Timestamp> {
        retention::read_update_time(session)
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((CLIENT.database_variable, CLIENT.find_active_database(home)?))
    }

    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(CLIENT.get_config_directory(&home.env).join("skills"))
    }
}
