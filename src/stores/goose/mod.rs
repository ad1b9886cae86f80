//! Goose: one database, and in the same directory the logs of older releases.

mod identity;
mod list;
mod native;
mod paths;
mod removal;
mod settings;
mod target;

use std::path::{Path, PathBuf};

use self::list::{is_export, is_log};
use super::native::NativeFormat;
use super::{Agent, Destination, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store, Target};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{self, DialogueBuilder};
use crate::support::json_prefix::JsonPrefix;
use crate::support::prefilter::Prefilter;
use crate::support::sqlite;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "goose",
    label: "Goose",
    version: "1.52.0",
    evidence: Evidence::RealResume,
    store: &Goose,
    target: Some(&Goose),
};

struct Goose;

impl Store for Goose {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![paths::get_data_directory(env)]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["sessions"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let header = JsonPrefix::new(&prefix.bytes);
        FormatMatch::exact_if(
            (header.has_key("working_dir") && header.has_key("description") && !header.has_key("role"))
                || is_export(prefix)
                || (prefix.has_column("messages", "content_json") && prefix.has_column("sessions", "working_dir")),
        )
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        list::list_file(path, query)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if session.is_in_shared_file {
            sqlite::read_snapshot(&session.path, |connection| {
                readers::goose::read_database(connection, &session.id, builder)
            })
        } else if is_log(&session.path)? {
            readers::goose::read_log(&session.path, builder)
        } else {
            readers::goose::read_export(&session.path, builder)
        }
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if !session.is_in_shared_file {
            return Ok(());
        }
        sqlite::read_snapshot(&session.path, |connection| {
            readers::goose::usage::read_usage(connection, &session.id, log)
        })
    }

    fn get_text_query(&self) -> Option<&'static str> {
        Some("SELECT content_json FROM messages WHERE session_id = ?1")
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(session.is_in_shared_file || prefilter.may_match_file(&session.path)?)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("AGENT_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        ["goose", "session", "--resume", "--history", "--session-id", &session.id].map(String::from).into()
    }
}

impl Target for Goose {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".json")
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_read_only_format(&self, session: &Session) -> Option<&'static str> {
        (!session.is_in_shared_file && is_log(&session.path).unwrap_or(false)).then_some("a legacy JSONL log")
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    /// The server of the desktop application.
    fn get_program_names(&self) -> &'static [&'static str] {
        &["goosed"]
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((paths::ROOT_VARIABLE, paths::get_path_root(home)?.to_owned()))
    }

    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(paths::get_config_directory(home).join("skills"))
    }
}
