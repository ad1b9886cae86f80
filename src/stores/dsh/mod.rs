//! DeepSeek Harness: one directory per session, with one log per format version.

mod list;
mod native;
mod open_state;
mod paths;
mod removal;
mod target;
mod update_time;
mod workspaces;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::list::BlankSessions;
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{DialogueBuilder, dsh};
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "dsh",
    label: "DeepSeek Harness",
    version: "0.2.1rc2",
    evidence: Evidence::RealResume,
    store: &Dsh,
    target: Some(&Dsh),
};

struct Dsh;

const HOME_VARIABLE: &str = "DSH_HOME";

impl Store for Dsh {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".dsh")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["sessions"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query, BlankSessions::Exclude)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let header = prefix.records().first();
        FormatMatch::exact_if(header.is_some_and(|header| {
            header["type"] == "session" && header["createdAt"].is_number() && header["version"].is_number()
        }))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["parentSession"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(vec![list::read_standalone_entry(path)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        let home_root = match &session.home {
            Some(home) => Some(home.root.as_path()),
            None => paths::find_enclosing_home(&session.path),
        };
        dsh::read_session(&session.path, home_root, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        dsh::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("DSH_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        // The terminal UI is a profile that the user installs.
        if session.home.as_ref().is_some_and(|home| home.join("profiles/tui").is_dir()) {
            vec!["dsh".into(), "tui".into(), "--resume".into(), session.id.clone()]
        } else {
            vec!["dsh".into(), "web".into()]
        }
    }
}

impl Target for Dsh {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".jsonl.zstd")
    }

    fn generate_id(&self, _: Timestamp) -> String {
        format!("session-{}", uuid::Uuid::new_v4())
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((HOME_VARIABLE, home.root.clone()))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
