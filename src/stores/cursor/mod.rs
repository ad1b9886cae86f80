//! Cursor's editor: one key-value database for all sessions. It can reach gigabytes, so every query uses the key index.

mod list;

use std::path::{Path, PathBuf};

use super::dialects::cursor::{EDITOR_DATABASE, get_editor_home};
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store};
use crate::env::Env;
use crate::error::Result;
use crate::readers::{DialogueBuilder, cursor};

pub static AGENT: Agent = Agent {
    name: "cursor",
    label: "Cursor",
    version: "3.17",
    evidence: Evidence::Reported,
    store: &Cursor,
    target: None,
};

struct Cursor;

impl Store for Cursor {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![get_editor_home(env)]
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join(EDITOR_DATABASE).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[EDITOR_DATABASE]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(&home.join(EDITOR_DATABASE), query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(prefix.has_column("cursorDiskKV", "key"))
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(path, query)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        cursor::read_session(&session.path, &session.id, builder)
    }
}
