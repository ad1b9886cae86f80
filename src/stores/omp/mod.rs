//! oh-my-pi: a file in Pi's format and a directory of artifacts for each session, with shared blobs and databases.

mod list;
mod native;
mod paths;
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
use crate::readers::omp::OmpDialect;
use crate::readers::{self, DialogueBuilder};
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "omp",
    label: "oh-my-pi",
    version: "19.9.4",
    evidence: Evidence::RealResume,
    store: &Omp,
    target: Some(&Omp),
};

struct Omp;

impl Store for Omp {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![paths::DefaultDirectories::resolve(env).home]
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
        match prefix.records() {
            [title_line, header, ..] if title_line["type"] == "title" => FormatMatch::exact_if(pi::is_header(header)),
            // Earlier releases write no title line.
            [header, ..] if pi::is_header(header) && header["titleSource"].is_string() => FormatMatch::Exact,
            records => FormatMatch::partial_if(records.first().is_some_and(pi::is_header)),
        }
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::RecordWithPath(&[PARENT_FIELD]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(Vec::from_iter(list::read_entry(path, &ListQuery::WITH_TITLES, false)?).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        builder.title = list::read_title(&session.path)?;
        let dialect = OmpDialect { is_subagent: session.parent_id.is_some() };
        let blob_directory = session.home.as_ref().map(|home| home.join(paths::BLOB_DIRECTORY));
        readers::omp::read_session(&dialect, &session.path, blob_directory.as_deref(), builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::pi::usage::read_usage(&session.path, log)
    }

    fn get_inserted_words(&self) -> &'static [&'static str] {
        &["/skill", "/goal"]
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        // The text of a form has no tags or entities, and that of a reset is asb's.
        let finders = ["\"html\"", "\"reset_boundary\""].map(memchr::memmem::Finder::new);
        prefilter.may_match_file_with(&session.path, |block| finders.iter().any(|finder| finder.find(block).is_some()))
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        pi::get_current_session_id(env, true)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        target::build_resume_command(&session.path)
    }
}

impl Target for Omp {
    fn supports_model_override(&self) -> bool {
        true
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["@oh-my-pi"]
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((HOME_VARIABLE, home.root.clone()))
    }

    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(paths::get_settings_directory(home).join("skills"))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
