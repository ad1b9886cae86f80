//! Cline's CLI and SDK: a directory for each session, with a transcript and a small manifest.

mod list;
mod manifest;
mod native;
mod open_state;
mod paths;
mod removal;
mod standalone;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::paths::{COMPACTION_SUFFIX, SESSIONS_DIRECTORY, get_sessions_directory, get_sibling_path};
use super::dialects::cline::get_data_directory;
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::dialogue::normalize::TargetLimits;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{self, DialogueBuilder};
use crate::support::prefilter::Prefilter;
use crate::support::running_programs::RunningProgram;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "cline-cli",
    label: "Cline CLI",
    version: "3.0.76",
    evidence: Evidence::RealResume,
    store: &ClineCli,
    target: Some(&ClineCli),
};

struct ClineCli;

const PROGRAM_NAMES: &[&str] = &["cline"];
const MAX_TITLE_LENGTH: usize = 120;

impl Store for ClineCli {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![get_data_directory(env)]
    }

    fn is_present(&self, home: &Home) -> bool {
        get_sessions_directory(home).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[SESSIONS_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        standalone::detect_format(prefix)
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Function(manifest::read_fork_parent))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(vec![standalone::read_entry(path)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        let transcript = standalone::resolve_transcript(session)?;
        readers::cline_cli::read_session(&transcript, &get_sibling_path(&transcript, COMPACTION_SUFFIX), builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::cline_cli::usage::read_usage(&standalone::resolve_transcript(session)?, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        let transcript = standalone::resolve_transcript(session)?;
        let compaction = get_sibling_path(&transcript, COMPACTION_SUFFIX);
        Ok(prefilter.may_match_file(&transcript)? || (compaction.is_file() && prefilter.may_match_file(&compaction)?))
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["cline".into(), "--id".into(), session.id.clone()]
    }
}

impl Target for ClineCli {
    fn get_file_suffix(&self) -> Option<&'static str> {
        None
    }

    fn get_limits(&self) -> TargetLimits {
        TargetLimits { max_title_length: MAX_TITLE_LENGTH, ..TargetLimits::DEFAULT }
    }

    fn generate_id(&self, now: Timestamp) -> String {
        target::generate_session_id(now)
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        PROGRAM_NAMES
    }

    fn get_daemon_stop_command(&self, program: &RunningProgram) -> Option<&'static str> {
        program.has_argument_containing(open_state::HUB_ARGUMENT).then_some("cline hub stop")
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some(("CLINE_DATA_DIR", home.root.clone()))
    }

    /// The directory does not depend on the data directory.
    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(home.env.get_directory_or("CLINE_DIR", ".cline").join("skills"))
    }
}
