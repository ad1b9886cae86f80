//! WorkBuddy: transcripts of the CodeBuddy engine, and a database that is the application's only session list.

mod list;
mod native;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::dialects::codebuddy::{self, host};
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
    name: "workbuddy",
    label: "WorkBuddy",
    version: "5.7.6",
    evidence: Evidence::RealResume,
    store: &WorkBuddy,
    target: Some(&WorkBuddy),
};

struct WorkBuddy;

const DATABASE_NAME: &str = host::DESKTOP_DATABASE_NAME;

/// SQLite deletes the write-ahead log when the last connection closes.
fn may_be_running(database: &Path) -> bool {
    files::append_suffix(database, "-wal").exists()
}

impl Store for WorkBuddy {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        if let Some(directory) = host::get_desktop_home(env) {
            return vec![directory];
        }
        // One directory for each edition. Those that have a database are sorted first.
        let mut directories = vec![env.join_home(".workbuddy"), env.join_home(".workbuddy-ai")];
        directories.sort_by_cached_key(|directory| !directory.join(DATABASE_NAME).exists());
        directories
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["projects"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        codebuddy::detect_format(prefix, |root| root.join(DATABASE_NAME).exists())
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["meta", "forkedFrom"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        codebuddy::list::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        codebuddy::read_session(session, builder)?;
        // The application stores a new title only in the database.
        builder.title = session.title.clone().or(builder.title.take());
        Ok(())
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::codebuddy::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }

    fn was_deleted(&self, session: &Session) -> Result<bool> {
        session.home.as_ref().map_or(Ok(false), |home| list::is_deleted(home, &session.id))
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        if host::is_desktop_engine(env) { host::get_session_id(env) } else { None }
    }
}

impl Target for WorkBuddy {
    fn generate_id(&self, _: Timestamp) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((host::DESKTOP_HOME_VARIABLE, home.root.clone()))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
