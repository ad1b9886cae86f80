//! Aider: one Markdown file in each project, to which every run appends a session. That file is the home.

use std::fs::File;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use memchr::memmem;

use super::multi_session_file::{self, IndexCache, SessionOffsets};
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{DialogueBuilder, Event, ToolDetail, aider};
use crate::support::files;

pub static AGENT: Agent = Agent {
    name: "aider",
    label: "Aider",
    version: "0.86.2",
    evidence: Evidence::ClientSample,
    store: &Aider,
    target: None,
};

struct Aider;

const HISTORY_FILE_NAME: &str = ".aider.chat.history.md";

static INDEX_CACHE: IndexCache<SessionOffsets> = IndexCache::new();

fn index_runs(path: &Path, file: &File) -> Result<SessionOffsets> {
    let log = multi_session_file::read_span(file, 0..file.metadata()?.len())?;
    let mut boundaries = vec![0];
    for newline_offset in memmem::find_iter(&log, &format!("\n{}", aider::HEADING_PREFIX)) {
        if aider::parse_start_time(&log[newline_offset + 1..]).is_some() {
            boundaries.push(newline_offset + 1);
        }
    }
    boundaries.push(log.len());

    let cwd =
        (files::get_name(path) == HISTORY_FILE_NAME).then(|| files::get_parent(path).to_string_lossy().into_owned());
    let mut offsets = SessionOffsets::default();
    for &[start, end] in boundaries.array_windows() {
        let run = &log[start..end];
        let start_time = aider::parse_start_time(run);
        let events = aider::parse_events(run, ToolDetail::None);
        let has_dialogue = events.iter().any(|event| matches!(event, Event::Message(_)));
        let title = events.into_iter().find_map(Event::into_prompt).map(SessionEntry::title_from_prompt);
        let id = match start_time {
            Some(time) if has_dialogue => time.to_string(),
            // A run whose heading was removed with the start of the file.
            None if title.is_some() => "undated".into(),
            _ => continue,
        };
        let modified_time = if end == log.len() { files::read_mtime(path) } else { None };
        let updated = start_time.and_then(aider::resolve_local_time).max(modified_time);
        let entry = SessionEntry {
            id,
            path: path.into(),
            is_in_shared_file: true,
            title,
            cwd: cwd.clone(),
            updated,
            parent_id: None,
            unique_id: None,
        };
        offsets.add(entry, start as u64..end as u64);
    }
    Ok(offsets)
}

impl Store for Aider {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        let mut history_paths: IndexSet<PathBuf> = env.get_path("AIDER_CHAT_HISTORY_FILE").into_iter().collect();
        let cwd = env.cwd();
        if cwd.is_absolute() {
            if let Some(repository_root) = cwd.ancestors().find(|directory| directory.join(".git").exists()) {
                history_paths.insert(repository_root.join(HISTORY_FILE_NAME));
            }
            history_paths.insert(cwd.join(HISTORY_FILE_NAME));
        }
        history_paths.into_iter().collect()
    }

    fn is_present(&self, home: &Home) -> bool {
        home.root.is_file()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[]
    }

    fn list_sessions(&self, home: &Home, _: &ListQuery) -> Result<Listing> {
        self.list_file(&home.root, &ListQuery::WITH_TITLES)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let has_heading = prefix.bytes.trim_ascii_start().starts_with(aider::HEADING_PREFIX.as_bytes());
        FormatMatch::exact_if(has_heading || files::get_name(prefix.path) == HISTORY_FILE_NAME)
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let (_, offsets) = INDEX_CACHE.open(path, |file| index_runs(path, file))?;
        Ok(offsets.entries().collect::<Vec<_>>().into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        let (file, offsets) = INDEX_CACHE.open(&session.path, |file| index_runs(&session.path, file))?;
        aider::read_run(&offsets.read_session_bytes(&session.id, &file)?, builder);
        Ok(())
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        let (file, offsets) = INDEX_CACHE.open(&session.path, |file| index_runs(&session.path, file))?;
        aider::usage::read_usage(&offsets.read_session_bytes(&session.id, &file)?, log);
        Ok(())
    }
}
