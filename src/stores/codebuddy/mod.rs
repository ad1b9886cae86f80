//! CodeBuddy: one transcript for each session, and no index.

mod native;
mod target;

use std::path::{Path, PathBuf};

use super::dialects::codebuddy::{self, host, list, removal};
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
    name: "codebuddy",
    label: "CodeBuddy",
    version: "2.192.0",
    evidence: Evidence::RealResume,
    store: &CodeBuddy,
    target: Some(&CodeBuddy),
};

struct CodeBuddy;

impl Store for CodeBuddy {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        if let Some(directory) = env.get_path(host::HOME_VARIABLE)
            && host::get_desktop_home(env).is_none_or(|desktop_home| !files::is_same_file(&directory, &desktop_home))
        {
            return vec![directory];
        }
        vec![env.join_home(".codebuddy")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["projects"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_transcripts(home, query, |path| list::read_entry(path, query))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        codebuddy::detect_format(prefix, |root| !root.join(host::DESKTOP_DATABASE_NAME).exists())
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["meta", "forkedFrom"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        list::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        codebuddy::read_session(session, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::codebuddy::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        if host::is_desktop_engine(env) { None } else { host::get_session_id(env) }
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["codebuddy".into(), "--resume".into(), session.id.clone()]
    }
}

impl Target for CodeBuddy {
    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        Ok(target::create_writer(destination))
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((host::HOME_VARIABLE, home.root.clone()))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(&AGENT, home, sessions)
    }
}
