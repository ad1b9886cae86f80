//! Pi: one file for each session, and no index.

mod list;
mod native;
mod removal;
mod settings;
mod target;

use std::path::{Path, PathBuf};

use super::dialects::pi::{self, HOME_VARIABLE, PARENT_FIELD, SESSION_DIRECTORY_VARIABLE};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::dialects::pi::{self as reader, BaseDialect};
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent =
    Agent { name: "pi", label: "Pi", version: "1.12.0", evidence: Evidence::RealResume, store: &Pi, target: Some(&Pi) };

struct Pi;

impl Store for Pi {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".pi/agent")]
    }

    fn is_present(&self, home: &Home) -> bool {
        home.root.exists() || home.get_env_override(SESSION_DIRECTORY_VARIABLE).is_some()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["sessions"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::partial_if(prefix.records().first().is_some_and(pi::is_header))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::RecordWithPath(&[PARENT_FIELD]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(Vec::from_iter(list::read_entry(path, &ListQuery::WITH_TITLES)?).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        reader::read_session(&BaseDialect, &session.path, builder, |_| {})
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        reader::usage::read_usage(&session.path, log)
    }

    fn get_inserted_words(&self) -> &'static [&'static str] {
        &["/skill"]
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        pi::get_current_session_id(env, false)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        target::build_resume_command(&session.path)
    }
}

impl Target for Pi {
    fn is_self_contained(&self) -> bool {
        true
    }

    fn supports_model_override(&self) -> bool {
        true
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        Ok(target::create_writer(destination))
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["pi-coding-agent"]
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((HOME_VARIABLE, home.root.clone()))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, _: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        Ok(removal::plan_removals(sessions))
    }
}
