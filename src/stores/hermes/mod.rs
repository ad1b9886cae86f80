//! Hermes: one database per profile.

mod append;
mod lineage;
mod list;
mod native;
mod open_state;
mod paths;
mod removal;
mod standalone;
mod target;
mod titles;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::lineage::SessionTable;
use self::paths::{DATABASE_FILE, HOME_VARIABLE};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::dialogue::normalize::TargetLimits;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::hermes::MessageQueries;
use crate::readers::{self, DialogueBuilder, Event};
use crate::support::sqlite;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "hermes",
    label: "Hermes Agent",
    version: "0.19.0",
    evidence: Evidence::RealResume,
    store: &Hermes,
    target: Some(&Hermes),
};

struct Hermes;

const SESSION_VARIABLE: &str = "HERMES_SESSION_ID";

fn is_json_file(session: &Session) -> Result<bool> {
    Ok(session.home.is_none() && !sqlite::is_database(&session.path)?)
}

impl Store for Hermes {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        paths::list_profile_directories(env)
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join(DATABASE_FILE).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[DATABASE_FILE]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        if self.is_present(home) {
            list::list_sessions(&home.join(DATABASE_FILE), query)
        } else {
            Ok(Listing::default())
        }
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        if !prefix.is_database() {
            return FormatMatch::exact_if(standalone::is_session_file(prefix));
        }
        let columns = [("sessions", "end_reason"), ("sessions", "source"), ("messages", "tool_call_id")];
        FormatMatch::exact_if(columns.iter().all(|(table, column)| prefix.has_column(table, column)))
    }

    /// A listed session whose parent does not make it a sub-agent is a branch.
    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Query("SELECT id, parent_session_id FROM sessions"))
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        if sqlite::is_database(path)? { list::list_sessions(path, query) } else { standalone::list_sessions(path) }
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if is_json_file(session)? {
            return standalone::read_session(session, builder);
        }
        sqlite::read_snapshot(&session.path, |connection| {
            let chain = SessionTable::new(connection)?.find_chain(&session.id)?;
            if chain.is_empty() {
                return Err(Error::new(
                    ErrorCode::NotFound,
                    format!("session {} is no longer in the database", session.id),
                ));
            }
            let ids: Vec<&str> = chain.iter().map(|row| row.id.as_str()).collect();
            MessageQueries::new(connection)?.read_chain(connection, &ids, builder)?;
            if chain.iter().any(|row| row.has_model) {
                builder.push_events([Event::Model]);
            }
            Ok(())
        })
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if is_json_file(session)? {
            return standalone::read_usage(session, log);
        }
        sqlite::read_snapshot(&session.path, |connection| {
            let chain = SessionTable::new(connection)?.find_chain(&session.id)?;
            chain.iter().try_for_each(|row| readers::hermes::usage::read_usage(connection, &row.id, log))
        })
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable(SESSION_VARIABLE).map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        let mut command = vec!["hermes".into()];
        // A profile that is not the active one must be selected.
        if let Some(home) = &session.home
            && home.is_default
            && paths::list_profile_directories(&home.env).first() != Some(&home.root)
        {
            command.extend(["--profile".into(), paths::get_profile_name(&home.root).into()]);
        }
        command.extend(["chat".into(), "--resume".into(), session.id.clone()]);
        command
    }
}

impl Target for Hermes {
    fn get_file_suffix(&self) -> Option<&'static str> {
        None
    }

    fn get_limits(&self) -> TargetLimits {
        TargetLimits { max_title_length: titles::MAX_TITLE_LENGTH, ..TargetLimits::DEFAULT }
    }

    fn generate_id(&self, now: Timestamp) -> String {
        target::generate_session_id(now)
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

    fn get_program_names(&self) -> &'static [&'static str] {
        &["hermes_cli", "hermes-agent"]
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
