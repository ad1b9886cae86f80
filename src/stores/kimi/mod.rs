//! Kimi Code: one directory per session, which is listed if it has a state file. The older Kimi CLI's home is read too.

mod legacy;
mod list;
mod native;
mod paths;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use self::paths::HOME_VARIABLE;
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{self, DialogueBuilder};
use crate::support::files;
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "kimi",
    label: "Kimi Code",
    version: "2.12.0",
    evidence: Evidence::RealResume,
    store: &Kimi,
    target: Some(&Kimi),
};

struct Kimi;

/// The older client's UI log has the same header without `created_at`.
fn is_log_header(record: &Value) -> bool {
    record["type"] == "metadata" && record["protocol_version"].is_string() && record["created_at"].is_number()
}

fn is_context_record(record: &Value) -> bool {
    record["type"] == "context.append_message"
        || matches!(record["role"].as_str(), Some("_system_prompt" | "_checkpoint" | "_usage"))
}

impl Store for Kimi {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![paths::get_default_home(env), env.get_directory_or("KIMI_SHARE_DIR", ".kimi")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["sessions"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let (legacy_directories, directories): (Vec<_>, Vec<_>) = files::list_directory(&home.join("sessions"))?
            .into_iter()
            .filter(|directory| !paths::is_hidden(directory))
            .partition(|directory| legacy::is_project_directory(directory));
        let listing = list::list_sessions(&directories, query);
        if legacy_directories.is_empty() {
            return Ok(listing);
        }
        Ok(listing.merge(legacy::list_sessions(home, legacy_directories, query)))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let records = prefix.records();
        FormatMatch::exact_if(records.first().is_some_and(is_log_header) || records.iter().any(is_context_record))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Document { levels: 3, name: paths::STATE_FILE, key: "forkedFrom" })
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let entry = if legacy::is_context_file(path)? {
            legacy::read_standalone_entry(path)?
        } else {
            list::read_standalone_entry(path)?
        };
        Ok(vec![entry].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if legacy::is_context_file(&session.path)? {
            readers::kimi::legacy::read_session(&session.path, builder)
        } else {
            readers::kimi::read_session(&session.path, builder)
        }
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if legacy::is_context_file(&session.path)? {
            readers::kimi::usage::read_legacy_usage(&session.path, log)
        } else {
            readers::kimi::usage::read_usage(&session.path, log)
        }
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        if session.path.ends_with(readers::kimi::legacy::CONTEXT_FILE) {
            return Ok(true);
        }
        // A match is within one message, and so within one of the logs.
        for path in readers::kimi::list_subagent_logs(&session.path)? {
            if path.is_file() && prefilter.may_match_file(&path)? {
                return Ok(true);
            }
        }
        prefilter.may_match_file(&session.path)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("KIMI_CODE_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["kimi".into(), "--session".into(), session.id.clone()]
    }
}

impl Target for Kimi {
    fn generate_id(&self, _: Timestamp) -> String {
        format!("session_{}", uuid::Uuid::new_v4())
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["kimi-code", "kimi-cli", "kimi_cli"]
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
