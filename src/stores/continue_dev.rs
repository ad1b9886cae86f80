//! Continue: one document for each session, and an index of their metadata.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{DialogueBuilder, continue_dev};
use crate::support::json_prefix::JsonPrefix;
use crate::support::prefilter::Prefilter;
use crate::support::{files, json};

pub static AGENT: Agent = Agent {
    name: "continue",
    label: "Continue",
    version: "1.5.47",
    evidence: Evidence::ClientSample,
    store: &Continue,
    target: None,
};

struct Continue;

const INDEX_NAME: &str = "sessions.json";
/// The length of the prefix of an untitled session that is searched for its first prompt.
const MAX_PROMPT_SEARCH_BYTES: usize = 32 << 10;

/// The metadata in an index entry or in a session file.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SessionHeader {
    session_id: Option<String>,
    title: Option<String>,
    workspace_directory: Option<String>,
    history: Option<Vec<IgnoredAny>>,
}

/// `None` for a session without messages.
fn read_entry(path: &Path, id: &str, header: SessionHeader, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let title = continue_dev::filter_title(header.title);
    let cwd = continue_dev::parse_cwd(header.workspace_directory);
    if !query.matches_cwd(cwd.as_deref()) || header.history.is_some_and(|history| history.is_empty()) {
        return Ok(None);
    }
    let mut entry = SessionEntry { title, cwd, ..SessionEntry::from_file(id, path) };
    if entry.title.is_none() {
        let mut file_prefix = Vec::with_capacity(MAX_PROMPT_SEARCH_BYTES);
        files::open_text(path)?.file.take(MAX_PROMPT_SEARCH_BYTES as u64).read_to_end(&mut file_prefix)?;
        if let Some(history) = JsonPrefix::new(&file_prefix).get("history") {
            if history.iter_items().next().is_none() {
                return Ok(None);
            }
            if query.needs_titles {
                let prompt =
                    history.iter_items().find_map(|item| continue_dev::parse_prompt(item.get_complete_bytes()?));
                entry.title = prompt.map(SessionEntry::title_from_prompt);
            }
        }
    }
    Ok(Some(entry))
}

impl Store for Continue {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or("CONTINUE_GLOBAL_DIR", ".continue")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["sessions"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let directory = home.join("sessions");
        let mut paths = files::list_directory(&directory)?;
        paths.retain(|path| {
            let id = files::get_name(path).strip_suffix(".json");
            id.is_some_and(|id| query.matches_id(id)) && files::get_name(path) != INDEX_NAME && query.matches_path(path)
        });
        // If the index is missing or invalid, the metadata is read from every session file.
        let index: Vec<SessionHeader> = json::read_file(&directory.join(INDEX_NAME)).unwrap_or_default();
        let headers_by_id: HashMap<&str, &SessionHeader> =
            index.iter().filter_map(|header| Some((header.session_id.as_deref()?, header))).collect();
        Ok(Listing::from_files(paths, |path| {
            let id = files::get_stem(path);
            let header = match headers_by_id.get(id) {
                Some(&header) => header.clone(),
                None => json::read_file(path)?,
            };
            if header.session_id.is_some() { read_entry(path, id, header, query) } else { Ok(None) }
        }))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let document = JsonPrefix::new(&prefix.bytes);
        FormatMatch::exact_if(document.get("history").is_some_and(|history| match history.iter_items().next() {
            // With sorted keys, `sessionId` of a long session is beyond `prefix`.
            Some(first_item) => {
                first_item.has_key("message") && (first_item.has_key("contextItems") || document.has_key("sessionId"))
            }
            None => document.has_key("sessionId") && document.has_key("workspaceDirectory"),
        }))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let header: SessionHeader = json::read_file(path)?;
        let id = header.session_id.clone().unwrap_or_else(|| files::get_stem(path).into());
        Ok(Vec::from_iter(read_entry(path, &id, header, &ListQuery::WITH_TITLES)?).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        continue_dev::read_session(&session.path, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        continue_dev::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }
}
