//! Grok Build: one directory per session, listed by its `summary.json`.

mod list;
mod native;
mod paths;
mod removal;
mod settings;
mod target;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::grok::{self, CONTEXT_FILE, UPDATES_FILE};
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "grok",
    label: "Grok Build",
    version: "1.0.41",
    evidence: Evidence::RealResume,
    store: &Grok,
    target: Some(&Grok),
};

struct Grok;

const HOME_VARIABLE: &str = "GROK_HOME";

/// Whether `record`, from the file at `path`, is a line of an update log or a user item of a context file.
fn is_grok_record(record: &Value, path: &Path) -> bool {
    let is_log_line = record["timestamp"].is_number() || path.ends_with(UPDATES_FILE);
    let is_update = is_log_line && record.get("params").unwrap_or(record)["update"]["sessionUpdate"].is_string();
    is_update || (path.ends_with(CONTEXT_FILE) && record["type"] == "user" && record["content"].is_array())
}

impl Store for Grok {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".grok")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["sessions"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(prefix.records().iter().any(|record| is_grok_record(record, prefix.path)))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Document { levels: 1, name: grok::SUMMARY_FILE, key: "parent_session_id" })
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(vec![list::read_standalone_entry(path)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        grok::read_session(&session.path, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        grok::usage::read_usage(&session.path, log)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("GROK_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["grok".into(), "--resume".into(), session.id.clone()]
    }
}

impl Target for Grok {
    fn get_file_suffix(&self) -> Option<&'static str> {
        None
    }

    fn supports_model_override(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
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
