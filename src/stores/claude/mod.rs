//! Claude Code: one transcript for each session, in a directory for each project.

mod list;
mod native;
mod paths;
mod plan_files;
mod removal;
mod target;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;

use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, QuotaReader, Session,
    Store, Target, dialects,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::claude::Dialect;
use crate::readers::{self, DialogueBuilder};
use crate::support::json;
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "claude",
    label: "Claude Code",
    version: "2.1.361",
    evidence: Evidence::RealResume,
    store: &Claude,
    target: Some(&Claude),
};

struct Claude;

const HOME_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const DEFAULT_RETENTION_DAYS: u32 = 30;

impl Store for Claude {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".claude")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["projects"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let mut records = prefix.records().iter();
        FormatMatch::partial_if(
            records.any(|row| row.get("parentUuid").is_some() && row["message"].get("content").is_some()),
        )
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["forkedFrom", "sessionId"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        list::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        dialects::claude::read_session(session, Dialect::Claude, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::claude::usage::read_usage(&session.path, log)
    }

    fn get_quota_reader(&self) -> Option<QuotaReader> {
        Some(readers::dialects::claude::usage::read_quota)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        // The reader removes the wrapper of a paste, which can be inside a word.
        static PASTE: LazyLock<Finder> = LazyLock::new(|| Finder::new("pasted_content id="));
        prefilter.may_match_file_with(&session.path, |block| PASTE.find(block).is_some())
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("CLAUDE_CODE_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["claude".into(), "--resume".into(), session.id.clone()]
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    cleanup_period_days: Option<u32>,
}

impl Target for Claude {
    fn is_self_contained(&self) -> bool {
        true
    }

    fn generate_id(&self, _: Timestamp) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        Ok(target::create_writer(destination))
    }

    fn get_retention_days(&self, home: &Home, _: Option<&str>) -> Option<u32> {
        let settings = json::read_file::<Settings>(&home.join("settings.json")).unwrap_or_default();
        Some(settings.cleanup_period_days.unwrap_or(DEFAULT_RETENTION_DAYS))
    }

    fn get_retention_setting(&self) -> &'static str {
        "cleanupPeriodDays"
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
