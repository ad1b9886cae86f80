//! `asb-dialogue` files, which have no store.

mod target;

use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::{
    Agent, Destination, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store,
    Target,
};
use crate::changes::RemovalPlan;
use crate::dialogue::normalize::TargetLimits;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialogue::{DialogueDocument, FORMAT_NAME};
use crate::readers::{self, DialogueBuilder};
use crate::support::{files, json, jsonl};
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "dialogue",
    label: "asb dialogue",
    version: "1",
    evidence: Evidence::Own,
    store: &DialogueFiles,
    target: Some(&DialogueFiles),
};

struct DialogueFiles;

/// If the keys of a file are sorted, `format` follows all messages.
fn has_format_name_in_tail(path: &Path) -> bool {
    jsonl::read_tail(path, 64 << 10).is_ok_and(|tail| memchr::memmem::find(&tail, FORMAT_NAME.as_bytes()).is_some())
}

impl Store for DialogueFiles {
    fn get_home_directories(&self, _: &Env) -> Vec<PathBuf> {
        Vec::new()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[]
    }

    fn list_sessions(&self, _: &Home, _: &ListQuery) -> Result<Listing> {
        Ok(Listing::default())
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(
            prefix.has_token("dialogue") && (prefix.has_token(FORMAT_NAME) || has_format_name_in_tail(prefix.path)),
        )
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let document: DialogueDocument<IgnoredAny> = json::read_file(path)?;
        document.check_header(path)?;
        let mut entry = SessionEntry::from_file(document.id.unwrap_or(files::get_stem(path).into()), path);
        entry.title = document.title.map(Into::into);
        entry.cwd = document.cwd.map(Into::into);
        Ok(vec![entry].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        readers::dialogue::read_session(&session.path, builder)
    }
}

impl Target for DialogueFiles {
    fn get_file_suffix(&self) -> Option<&'static str> {
        Some(".json")
    }

    fn get_limits(&self) -> TargetLimits {
        TargetLimits { is_passthrough: true, ..TargetLimits::DEFAULT }
    }

    fn create_writer(&self, _: &Destination) -> Result<Box<dyn Writer>> {
        Ok(Box::new(target::DialogueWriter))
    }

    fn plan_removals(&self, _: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        Ok(sessions.iter().map(|session| RemovalPlan::for_file(&session.path)).collect())
    }
}
