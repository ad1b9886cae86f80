//! Mistral Vibe: a directory for each session, in `unified` from release 3 on.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{
    Agent, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store,
};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::vibe::generation::{self, Generation, POINTER_FILE, STORE_FORMAT};
use crate::readers::vibe::legacy::{self, LOG_FILE};
use crate::readers::vibe::metadata::{METADATA_FILE, Metadata};
use crate::readers::vibe::{self, is_compaction_context};
use crate::support::prefilter::Prefilter;
use crate::support::{files, jsonl, text};

pub static AGENT: Agent = Agent {
    name: "vibe",
    label: "Mistral Vibe",
    version: "3.0.2",
    evidence: Evidence::ClientSample,
    store: &Vibe,
    target: None,
};

struct Vibe;

const SESSIONS_DIRECTORY: &str = "logs/session";
const SUBAGENT_ID_PREFIX: &str = "child-";
/// The directory, in that of a session, in which a release before 3 stores its sub-agents.
const SUBAGENTS_DIRECTORY: &str = "agents";
const MAX_PROMPT_SEARCH_LINES: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    session_logging: LoggingSettings,
}

#[derive(Default, Deserialize)]
struct LoggingSettings {
    save_dir: Option<String>,
}

/// The default directory, and the one that the settings of the default home name.
fn list_store_directories(home: &Home) -> Vec<PathBuf> {
    let mut directories = vec![home.join(SESSIONS_DIRECTORY)];
    if home.is_default
        && let Ok(settings) = files::read_toml::<Settings>(&home.join("config.toml"), AGENT.label)
        && let Some(directory) =
            text::non_blank(settings.session_logging.save_dir).map(|path| home.env.resolve_path(path))
        && !files::is_same_file(&directory, &directories[0])
    {
        directories.push(directory);
    }
    directories
}

fn select_title(title: Option<String>) -> Option<String> {
    text::non_blank(title).filter(|title| !is_compaction_context(title))
}

fn get_cwd(metadata: Metadata) -> Option<String> {
    metadata.environment?.working_directory
}

fn read_entry(path: &Path, query: &ListQuery) -> Result<SessionEntry> {
    let is_unified = generation::is_pointer_file(path);
    let has_metadata = is_unified || path.ends_with(LOG_FILE);
    let directory = files::get_parent(path);
    let mut metadata = if has_metadata { Metadata::read(directory)? } else { Metadata::default() };
    let fallback_id = if has_metadata { files::get_name(directory) } else { files::get_stem(path) };
    let mut entry = SessionEntry::from_file(metadata.session_id.take().unwrap_or_else(|| fallback_id.into()), path);
    entry.title = select_title(metadata.title.take());
    entry.updated = metadata.end_time.0.or(entry.updated);
    entry.cwd = get_cwd(metadata);
    if is_unified {
        add_snapshot_fields(&mut entry, query)?;
        return Ok(entry);
    }
    if let Some(parent_directory) = directory.parent().filter(|parent| parent.ends_with(SUBAGENTS_DIRECTORY)) {
        entry.parent_id = Metadata::read(files::get_parent(parent_directory))?.session_id;
    }
    if query.needs_titles && entry.title.is_none() {
        let prompt = jsonl::find_first(path, MAX_PROMPT_SEARCH_LINES, legacy::parse_prompt)?;
        entry.title = prompt.map(SessionEntry::title_from_prompt);
    }
    Ok(entry)
}

/// Reads the snapshot only for what the metadata lacks: a label, and the parent of a sub-agent.
fn add_snapshot_fields(entry: &mut SessionEntry, query: &ListQuery) -> Result<()> {
    let is_subagent = entry.id.starts_with(SUBAGENT_ID_PREFIX);
    if !is_subagent && entry.cwd.is_some() && (entry.title.is_some() || !query.needs_titles) {
        return Ok(());
    }
    let generation = Generation::read(&entry.path)?;
    let summary = generation.read_state()?.session;
    entry.id = generation.session_id;
    let label = select_title(summary.preview).map(SessionEntry::title_from_prompt);
    entry.title = entry.title.take().or(select_title(summary.title)).or(label);
    entry.parent_id = summary.parent_session_id.filter(|id| is_subagent && files::is_single_component(id));
    if let (None, Some(parent_id)) = (&entry.cwd, &entry.parent_id) {
        entry.cwd = get_cwd(Metadata::read(&files::get_parent(&entry.path).with_file_name(parent_id))?);
    }
    Ok(())
}

impl Store for Vibe {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or("VIBE_HOME", ".vibe")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[SESSIONS_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let mut listing = Listing::default();
        let mut paths = Vec::new();
        for store_directory in list_store_directories(home) {
            let unified_directories = listing.list_directories(&[store_directory.join("unified")]);
            paths.extend(unified_directories.iter().map(|directory| directory.join(POINTER_FILE)));
            let mut directories = files::list_directory(&store_directory)?;
            directories.retain(|directory| directory.is_dir());
            let subagent_roots =
                Vec::from_iter(directories.iter().map(|directory| directory.join(SUBAGENTS_DIRECTORY)));
            directories.extend(listing.list_directories(&subagent_roots));
            paths.extend(directories.iter().map(|directory| directory.join(LOG_FILE)));
        }
        paths.retain(|path| query.matches_path(path) && path.is_file());
        Ok(listing.merge(Listing::from_files(paths, |path| read_entry(path, query).map(Some))))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        if generation::is_pointer_file(prefix.path) {
            return FormatMatch::exact_if(prefix.has_token(STORE_FORMAT));
        }
        let Some(message) = prefix.records().first().filter(|message| message["role"].is_string()) else {
            return FormatMatch::None;
        };
        let has_metadata = prefix.path.ends_with(LOG_FILE) && prefix.path.with_file_name(METADATA_FILE).is_file();
        FormatMatch::exact_if(has_metadata || (message["injected"].is_boolean() && message["message_id"].is_string()))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(vec![read_entry(path, &ListQuery::WITH_TITLES)?].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        vibe::read_session(&session.path, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        vibe::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(generation::is_pointer_file(&session.path) || prefilter.may_match_file(&session.path)?)
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Document { levels: 1, name: METADATA_FILE, key: "parent_session_id" })
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["vibe".into(), "--resume".into(), session.id.clone()]
    }
}
