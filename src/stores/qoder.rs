//! Qoder: transcripts in a dialect of Claude Code's, from its CLI and its IDE. Read only.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::dialects::claude::{self, SidecarMetadata};
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::claude::Dialect;
use crate::readers::{self, DialogueBuilder};
use crate::support::prefilter::Prefilter;
use crate::support::{files, json, jsonl, text};

pub static AGENT: Agent = Agent {
    name: "qoder",
    label: "Qoder",
    version: "1.1.112",
    evidence: Evidence::VendorSource,
    store: &Qoder,
    target: None,
};

struct Qoder;

/// Record types and directory names that distinguish Qoder from Claude Code.
const QODER_RECORD_TYPES: [&str; 3] = ["runtime-config", "workspace-directories", "active-leaf"];
const QODER_DIRECTORIES: [&str; 4] = [".qoder", ".qoder-cn", ".qoderwork", "SharedClientCache"];
/// The path components of `projects/<project>/<id>.jsonl`. Deeper files are mirrors.
const MAIN_TRANSCRIPT_DEPTH: usize = 3;
const DETECTION_TAIL_SIZE: u64 = 16 << 10;

#[derive(Default, Deserialize)]
struct SidecarFile {
    title: Option<String>,
    working_dir: Option<String>,
    parent_session_id: Option<String>,
}

impl SidecarFile {
    fn get_path(transcript: &Path) -> PathBuf {
        transcript.with_file_name(format!("{}-session.json", files::get_stem(transcript)))
    }

    fn read(transcript: &Path) -> Self {
        json::read_file(&Self::get_path(transcript)).unwrap_or_default()
    }
}

fn describe_session(path: &Path, query: &ListQuery, sidecar: SidecarFile) -> Result<Option<SessionEntry>> {
    let metadata =
        SidecarMetadata { has_directory: false, title: text::non_blank(sidecar.title), cwd: sidecar.working_dir };
    let Some(mut entry) = claude::describe_transcript(path, Dialect::Qoder, query, metadata)? else { return Ok(None) };
    entry.parent_id = entry.parent_id.or(text::non_blank(sidecar.parent_session_id));
    Ok(Some(entry))
}

/// The transcripts among `paths`. A mirror, or the task file of an older release, counts only if no earlier file and
/// no main transcript has its ID.
fn select_transcripts(home: &Home, paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut transcripts = Vec::new();
    let mut fallbacks = Vec::new();
    for path in paths {
        let name = files::get_name(path);
        let Ok(relative) = path.strip_prefix(&home.root) else { continue };
        let is_auxiliary =
            name.starts_with("agent-") || relative.iter().any(|part| part == "subagents" || part == "logs");
        if is_auxiliary || !name.ends_with(".jsonl") {
            continue;
        }
        if relative.starts_with("projects") && relative.iter().count() <= MAIN_TRANSCRIPT_DEPTH {
            transcripts.push(path);
        } else {
            fallbacks.push(path);
        }
    }
    let mut ids: HashSet<&str> = transcripts.iter().map(|path| files::get_stem(path)).collect();
    fallbacks.retain(|path| ids.insert(files::get_stem(path)));
    transcripts.into_iter().chain(fallbacks).cloned().collect()
}

/// Whether `block`, which may start or end within a line, has a record of one of [`QODER_RECORD_TYPES`].
fn has_qoder_record(block: &[u8]) -> bool {
    QODER_RECORD_TYPES.iter().any(|&kind| {
        let match_type = |line: &[u8]| Ok((serde_json::from_slice::<Value>(line)?["type"] == kind).then_some(()));
        jsonl::find_last_in(block, &format!("\"{kind}\""), match_type).is_some()
    })
}

/// Whether the content of the file, or a sidecar file next to it, excludes Claude Code.
fn has_qoder_marker(prefix: &FilePrefix) -> bool {
    prefix.records().iter().any(|record| QODER_RECORD_TYPES.iter().any(|&kind| record["type"] == kind))
        || has_qoder_record(&prefix.bytes)
        || jsonl::read_tail(prefix.path, DETECTION_TAIL_SIZE).is_ok_and(|tail| has_qoder_record(&tail))
        || SidecarFile::get_path(prefix.path).is_file()
}

/// A prompt in the task file of an older release. Cursor's transcripts have the same keys, but always content blocks.
fn is_task_prompt(record: &Value) -> bool {
    record["role"] == "user" && record["message"]["content"].is_string() && record.get("type").is_none()
}

impl Store for Qoder {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        let editor_home = env.get_config_directory().join("Qoder").join("SharedClientCache").join("cli");
        vec![
            env.get_directory_or("QODER_CONFIG_DIR", ".qoder"),
            env.join_home(".qoder-cn"),
            editor_home,
            env.join_home(".qoderwork"),
        ]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["projects", "tasks"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let mut listing = Listing::default();
        let mut paths = listing.walk_files(&home.join("projects"));
        paths.sort();
        paths.extend(listing.list_directories(&files::list_directory(&home.join("tasks"))?));
        let sidecar_paths: HashSet<&PathBuf> =
            paths.iter().filter(|path| files::get_name(path).ends_with("-session.json")).collect();
        let mut transcripts = select_transcripts(home, &paths);
        transcripts.retain(|path| query.matches_id(files::get_stem(path)) && query.matches_path(path));

        let mut listing = listing.merge(Listing::from_files(transcripts, |path| {
            let has_sidecar = sidecar_paths.contains(&SidecarFile::get_path(path));
            describe_session(path, query, if has_sidecar { SidecarFile::read(path) } else { SidecarFile::default() })
        }));
        claude::retain_project_errors(&mut listing, query);
        Ok(listing)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let records = prefix.records();
        let turns: Vec<&Value> = records.iter().filter(|record| record["message"].get("content").is_some()).collect();
        let Some(&first_turn) = turns.first() else { return FormatMatch::None };
        let is_in_qoder_directory = prefix.path.iter().any(|part| QODER_DIRECTORIES.iter().any(|&name| part == name));
        if is_in_qoder_directory || is_task_prompt(first_turn) || has_qoder_marker(prefix) {
            return FormatMatch::Exact;
        }
        // A partial match selects Qoder only for a file in a home that a variable names.
        FormatMatch::partial_if(turns.iter().any(|turn| turn.get("parentUuid").is_some()))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(Vec::from_iter(describe_session(path, &ListQuery::WITH_TITLES, SidecarFile::read(path))?).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        claude::read_session(session, Dialect::Qoder, builder)?;
        builder.title = builder.title.take().or_else(|| SidecarFile::read(&session.path).title);
        Ok(())
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::claude::usage::read_usage(&session.path, log)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        prefilter.may_match_file(&session.path)
    }
}
