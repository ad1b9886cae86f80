//! Antigravity's CLI and IDE: one database per conversation, and several shared indexes.

mod ide_state;
mod indexes;
mod list;
mod native;
mod open_state;
mod paths;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::paths::CONVERSATIONS_DIRECTORY;
use super::native::NativeFormat;
use super::{Agent, Destination, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store, Target};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::antigravity::database::{self, DatabaseHeader};
use crate::readers::antigravity::{Client, export};
use crate::readers::{self, DialogueBuilder};
use crate::support::prefilter::Prefilter;
use crate::support::sqlite;
use crate::writers::Writer;

pub static CLI: Agent = Agent {
    name: "antigravity",
    label: "Antigravity CLI",
    version: "1.4.0",
    evidence: Evidence::RealResume,
    store: &Client::Cli,
    target: Some(&Client::Cli),
};

pub static DESKTOP: Agent = Agent {
    name: "antigravity-desktop",
    label: "Antigravity IDE",
    version: "2.5.5",
    evidence: Evidence::RealResume,
    store: &Client::Desktop,
    target: Some(&Client::Desktop),
};

/// For a database outside a home, whose header identifies the client that created it.
fn read_creating_client(path: &Path) -> Client {
    match sqlite::read_snapshot(path, DatabaseHeader::read) {
        Ok(header) if header.is_from_desktop => Client::Desktop,
        _ => Client::Cli,
    }
}

fn is_export(prefix: &FilePrefix) -> bool {
    // With sorted keys, the metadata precedes `steps` and can fill the prefix.
    let has_any_key = |keys: &[&str]| keys.iter().any(|key| prefix.has_token(key));
    prefix.bytes.trim_ascii_start().starts_with(b"{")
        && has_any_key(&["steps", "generatorMetadata", "executorMetadatas"])
        && has_any_key(&["cascadeId", "trajectoryId", "plannerResponse"])
        && prefix.records().len() < 2
}

impl Store for Client {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        paths::get_home_directories(*self, env)
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[CONVERSATIONS_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(*self, home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let home_client = paths::infer_client(prefix.path);
        if paths::has_extension(prefix.path, "pb") {
            return FormatMatch::exact_if(home_client == Some(*self));
        }
        if prefix.has_column("trajectory_meta", "cascade_id") {
            let client = home_client.unwrap_or_else(|| read_creating_client(prefix.path));
            return if client == *self { FormatMatch::Exact } else { FormatMatch::Partial };
        }
        FormatMatch::partial_if(is_export(prefix))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(vec![list::read_standalone_entry(path)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if session.home.is_some() || sqlite::is_database(&session.path)? {
            database::read_session(&session.path, *self, builder)?;
        } else {
            export::read_session(&session.path, builder)?;
        }
        // The listing's title has precedence over a checkpoint's.
        if session.title.is_some() {
            builder.title = None;
        }
        Ok(())
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if !sqlite::is_database(&session.path)? {
            return Ok(());
        }
        sqlite::read_snapshot(&session.path, |connection| readers::antigravity::usage::read_usage(connection, log))
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(session.home.is_none()
            || database::may_contain_text(&session.path, *self, |text| prefilter.matches_text(text))?)
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("ANTIGRAVITY_CONVERSATION_ID").map(str::to_owned)
    }

    fn has_external_index(&self) -> bool {
        *self == Self::Desktop
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        match self {
            Self::Cli => vec!["agy".into(), "--conversation".into(), session.id.clone()],
            Self::Desktop => Vec::new(),
        }
    }
}

impl Target for Client {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".db")
    }

    fn generate_id(&self, _: Timestamp) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(*self, destination)
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(if *self == Self::Cli { &Self::Cli } else { &Self::Desktop })
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(*self, home, sessions)
    }

    fn get_skills_directory(&self, home: &Home) -> Option<PathBuf> {
        Some(home.env.join_home(".gemini/config/skills"))
    }
}
