//! Cursor's CLI: one directory with a database per session.

mod list;
mod transcripts;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::transcripts::{is_transcript, list_transcript_directories};
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store};
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::cursor_cli::{self, SessionMetadata};
use crate::support::prefilter::Prefilter;
use crate::support::sqlite;

pub static AGENT: Agent = Agent {
    name: "cursor-cli",
    label: "Cursor CLI",
    version: "2026.10.01",
    evidence: Evidence::VendorSource,
    store: &CursorCli,
    target: None,
};

struct CursorCli;

/// Whether `record` has exactly the keys `role` and `message`.
fn is_transcript_record(record: &Value) -> bool {
    record.as_object().is_some_and(|fields| fields.len() == 2)
        && record["role"].is_string()
        && record["message"]["content"].is_array()
}

impl Store for CursorCli {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        let default_home = env.join_home(".cursor");
        match env.get_path("CURSOR_CONFIG_DIR").or_else(|| Some(env.get_path("XDG_CONFIG_HOME")?.join("cursor"))) {
            Some(configured_home) if configured_home != default_home => vec![configured_home, default_home],
            _ => vec![default_home],
        }
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join("chats").exists()
            || list_transcript_directories(home).is_ok_and(|directories| !directories.is_empty())
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["chats"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        if prefix.has_column("blobs", "data") {
            let metadata = sqlite::read_snapshot(prefix.path, SessionMetadata::read).ok().flatten();
            return FormatMatch::exact_if(metadata.is_some_and(|metadata| metadata.latest_root_blob_id.is_some()));
        }
        FormatMatch::partial_if(is_transcript(prefix.path) && prefix.records().iter().take(4).any(is_transcript_record))
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        Ok(vec![list::read_standalone_entry(path, query)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if is_transcript(&session.path) {
            cursor_cli::read_transcript(&session.path, builder)
        } else {
            cursor_cli::read_database(&session.path, builder)
        }
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(!is_transcript(&session.path) || prefilter.may_match_file(&session.path)?)
    }
}
