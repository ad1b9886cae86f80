//! Listing Cline's session directories.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::manifest::SessionManifest;
use super::paths::{MANIFEST_SUFFIX, TRANSCRIPT_SUFFIX, get_sessions_directory, get_sibling_path};
use crate::error::Result;
use crate::stores::last_time::find_last_time;
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::time::Time;
use crate::support::{files, json};

/// Joins the IDs of a session and of its sub-agent.
const SUBAGENT_SEPARATOR: &str = "__";
/// Precedes the working directory in a transcript's `system_prompt`.
pub const CWD_LABEL: &str = "Working Directory: ";

#[derive(Deserialize)]
struct TranscriptHeader {
    #[serde(rename = "sessionId")]
    id: Option<String>,
    agent: Option<String>,
    #[serde(default)]
    updated_at: Time,
    system_prompt: Option<String>,
    #[serde(rename = "messages")]
    _messages: IgnoredAny,
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut directories = files::list_directory(&get_sessions_directory(home))?;
    let lead_query = ListQuery { id_prefix: query.id_prefix.map(get_lead_id), ..*query };
    if directories.iter().any(|directory| lead_query.matches_id(files::get_name(directory))) {
        directories.retain(|directory| lead_query.matches_id(files::get_name(directory)));
    }
    directories.retain(|directory| {
        query.matches_path(directory) || query.path_prefix.is_some_and(|path_prefix| path_prefix.starts_with(directory))
    });
    Ok(directories
        .into_par_iter()
        .map(|directory| list_session_directory(directory, query))
        .reduce(Listing::default, Listing::merge))
}

/// The ID of the session that started the sub-agent `id`, or `id` itself.
fn get_lead_id(id: &str) -> &str {
    id.split_once(SUBAGENT_SEPARATOR).map_or(id, |(lead_id, _)| lead_id)
}

fn find_last_message_time(transcript: &Path) -> Option<Timestamp> {
    find_last_time(transcript, "ts", |_| true)
}

pub fn describe_session(manifest: SessionManifest, transcript_path: &Path) -> SessionEntry {
    let title = manifest.get_title();
    let updated =
        find_last_message_time(transcript_path).or(manifest.ended_at.0).or_else(|| files::read_mtime(transcript_path));
    let path = transcript_path.into();
    SessionEntry { id: manifest.session_id, path, title, cwd: manifest.cwd, updated, ..SessionEntry::default() }
}

pub fn read_entry(path: &Path) -> Result<SessionEntry> {
    let manifest_path = get_sibling_path(path, MANIFEST_SUFFIX);
    if manifest_path != path
        && let Ok(manifest) = json::read_file(&manifest_path)
    {
        return Ok(describe_session(manifest, path));
    }
    let transcript: TranscriptHeader = json::read_file(path)?;
    let entry = SessionEntry::from_file(
        transcript.id.unwrap_or_else(|| files::get_name(&get_sibling_path(path, "")).into()),
        path,
    );
    let system_prompt = transcript.system_prompt.unwrap_or_default();
    let is_subagent = transcript.agent.is_some_and(|agent| agent != "lead");
    Ok(SessionEntry {
        cwd: system_prompt.lines().find_map(|line| Some(line.split_once(CWD_LABEL)?.1.trim().to_owned())),
        updated: find_last_message_time(path).or(transcript.updated_at.0).or(entry.updated),
        parent_id: if is_subagent { Some(get_lead_id(&entry.id).to_owned()) } else { None },
        ..entry
    })
}

/// The lead session in `directory`, and its sub-agents.
fn list_session_directory(directory: PathBuf, query: &ListQuery) -> Listing {
    let mut listing = Listing::default();
    let lead_id = files::get_name(&directory);
    let lead_path = directory.join(format!("{lead_id}{TRANSCRIPT_SUFFIX}"));
    let mut paths = listing.list_directories(std::slice::from_ref(&directory));
    if paths.contains(&lead_path) {
        listing.add_result(&lead_path, read_entry(&lead_path).map(Some));
    }
    let lead_cwd = listing.entries.first().and_then(|lead| lead.cwd.clone());
    paths.retain(|path| *path != lead_path && query.matches_path(path));
    for path in paths {
        let Some(name) = files::get_name(&path).strip_suffix(TRANSCRIPT_SUFFIX) else { continue };
        if lead_path.exists() {
            listing.entries.push(SessionEntry {
                cwd: lead_cwd.clone(),
                parent_id: Some(lead_id.into()),
                updated: find_last_message_time(&path).or_else(|| files::read_mtime(&path)),
                ..SessionEntry::from_file([lead_id, SUBAGENT_SEPARATOR, name].concat(), &path)
            });
        } else {
            // In a renamed directory, any transcript can be that of the lead.
            listing.add_result(&path, read_entry(&path).map(Some));
        }
    }
    listing
}
