//! ZCode: one database that the terminal client and the desktop application share, and a task index.

mod list;
mod native;
mod paths;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use paths::{DATABASE_PATH, DATABASE_VARIABLE, StorePaths};

use super::dialects::opencode::{FormatVariant, detect_variant};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{self, DialogueBuilder, zcode};
use crate::support::prefilter::Prefilter;
use crate::support::sqlite;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "zcode",
    label: "ZCode",
    version: "4.2.0",
    evidence: Evidence::ClientSample,
    store: &ZCode,
    target: Some(&ZCode),
};

struct ZCode;

impl Store for ZCode {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![paths::get_home_directory(env)]
    }

    fn is_present(&self, home: &Home) -> bool {
        home.root.exists() || StorePaths::resolve(home).database.exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[DATABASE_PATH]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(detect_variant(prefix) == Some(FormatVariant::ZCode))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Query("SELECT id, parent_id FROM session WHERE task_type = 'fork'"))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        list::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if !session.is_in_shared_file {
            return zcode::read_export(&session.path, builder);
        }
        let artifacts_directory =
            session.home.as_ref().map(|home| StorePaths::resolve(home).cli_directory.join("artifacts"));
        zcode::read_rows(&session.path, &session.id, artifacts_directory.as_deref(), builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if !session.is_in_shared_file {
            return readers::dialects::opencode::usage::read_document(&session.path, None, log);
        }
        sqlite::read_snapshot(&session.path, |connection| zcode::usage::read_usage(connection, &session.id, log))
    }

    /// The text of a summary can be in the row of `message`.
    fn get_text_query(&self) -> Option<&'static str> {
        Some("SELECT data FROM part WHERE session_id = ?1 UNION ALL SELECT data FROM message WHERE session_id = ?1")
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(session.is_in_shared_file || prefilter.may_match_file(&session.path)?)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["zcode".into(), "--resume".into(), session.id.clone()]
    }
}

impl Target for ZCode {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".json")
    }

    fn generate_id(&self, _: Timestamp) -> String {
        format!("sess_{}", uuid::Uuid::new_v4())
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
        Some((DATABASE_VARIABLE, home.join(DATABASE_PATH)))
    }
}
