//! GitHub Copilot CLI: one directory per session, which is listed if it contains a log.

mod list;
mod native;
mod paths;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::list::SessionStart;
use self::paths::{HISTORY_DIRECTORY, SESSIONS_DIRECTORY, is_history_file};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, QuotaReader, Session, Store,
    Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{self, DialogueBuilder};
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "copilot",
    label: "GitHub Copilot CLI",
    version: "1.0.102",
    evidence: Evidence::RealResume,
    store: &Copilot,
    target: Some(&Copilot),
};

struct Copilot;

const HOME_VARIABLE: &str = "COPILOT_HOME";

impl Store for Copilot {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".copilot")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[SESSIONS_DIRECTORY, HISTORY_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let is_start = |record: &serde_json::Value| record["type"] == "session.start" && record["data"].is_object();
        let is_history_document = is_history_file(prefix.path) && prefix.has_token("chatMessages");
        FormatMatch::exact_if(is_history_document || prefix.records().first().is_some_and(is_start))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        list::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if is_history_file(&session.path) && SessionStart::read(&session.path)?.session_id.is_empty() {
            return readers::copilot::history::read_session(&session.path, builder);
        }
        readers::copilot::read_session(&session.path, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::copilot::usage::read_usage(&session.path, log)
    }

    fn get_quota_reader(&self) -> Option<QuotaReader> {
        Some(readers::copilot::usage::read_quota)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        if readers::copilot::find_plan(&session.path).is_some() {
            return Ok(true);
        }
        // The log lacks the name of the command that created a schedule.
        prefilter.may_match_file_with(&session.path, |block| {
            memchr::memmem::find(block, b"session.schedule_created").is_some()
        })
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("COPILOT_AGENT_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["copilot".into(), format!("--resume={}", session.id)]
    }
}

impl Target for Copilot {
    fn generate_id(&self, _: Timestamp) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        Ok(target::create_writer(destination))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((HOME_VARIABLE, home.root.clone()))
    }
}
