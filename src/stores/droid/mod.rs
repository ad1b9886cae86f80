//! Factory Droid: one log for each session, whose first line is a header.

mod list;
mod native;
mod paths;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::paths::{HOME_DIRECTORY, HOME_PARENT_VARIABLE, SESSIONS_DIRECTORY};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{DialogueBuilder, droid};
use crate::support::files;
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "droid",
    label: "Factory Droid",
    version: "0.225.2",
    evidence: Evidence::RealResume,
    store: &Droid,
    target: Some(&Droid),
};

struct Droid;

impl Store for Droid {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_path(HOME_PARENT_VARIABLE).as_deref().unwrap_or(env.home()).join(HOME_DIRECTORY)]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[SESSIONS_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(prefix.records().first().is_some_and(|header| header["type"] == "session_start"))
    }

    /// `/fork`, `/compress` and a rewind each start a session with this field.
    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["parent"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(vec![list::read_entry(path)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        droid::read_session(&session.path, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        droid::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["droid".into(), "resume".into(), session.id.clone()]
    }
}

impl Target for Droid {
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

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    /// The client cannot use a home with another name.
    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        home.root.ends_with(HOME_DIRECTORY).then(|| (HOME_PARENT_VARIABLE, files::get_parent(&home.root).to_owned()))
    }
}
