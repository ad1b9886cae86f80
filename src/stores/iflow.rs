//! iFlow CLI: transcripts in a dialect of Claude Code's. Read only.

use std::path::{Path, PathBuf};

use super::dialects::claude::{self, SidecarMetadata};
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::claude::Dialect;
use crate::readers::{self, DialogueBuilder};
use crate::support::files;
use crate::support::prefilter::Prefilter;

pub static AGENT: Agent = Agent {
    name: "iflow",
    label: "iFlow CLI",
    version: "0.5.19",
    evidence: Evidence::ClientSample,
    store: &IFlow,
    target: None,
};

struct IFlow;

const ID_PREFIX: &str = "session-";

fn describe_session(path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    claude::describe_transcript(path, Dialect::IFlow, query, SidecarMetadata::default())
}

impl Store for IFlow {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.join_home(".iflow")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["projects"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let mut listing = Listing::default();
        let mut paths = listing.list_directories(&files::list_directory(&home.join("projects"))?);
        paths.retain(|path| files::get_name(path).starts_with(ID_PREFIX) && files::get_name(path).ends_with(".jsonl"));
        paths.retain(|path| query.matches_id(files::get_stem(path)) && query.matches_path(path));
        Ok(listing.merge(Listing::from_files(paths, |path| describe_session(path, query))))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(prefix.records().iter().any(|row| {
            let has_id_prefix = row["sessionId"].as_str().is_some_and(|id| id.starts_with(ID_PREFIX));
            has_id_prefix && row.get("parentUuid").is_some() && row["message"].get("content").is_some()
        }))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let mut entry = describe_session(path, &ListQuery::WITH_TITLES)?;
        if let Some(entry) = &mut entry
            && let Some(id) = claude::read_session_id(path)?
        {
            entry.id = id;
        }
        Ok(Vec::from_iter(entry).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        claude::read_session(session, Dialect::IFlow, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::claude::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }
}
