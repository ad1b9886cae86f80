//! A transcript or a manifest that is given by its path.

use std::path::{Path, PathBuf};

use super::list;
use super::manifest::SessionManifest;
use super::paths::{TRANSCRIPT_SUFFIX, get_sibling_path};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{FilePrefix, FormatMatch, Session, SessionEntry};
use crate::support::json_prefix::JsonPrefix;
use crate::support::{files, json};

pub fn detect_format(prefix: &FilePrefix) -> FormatMatch {
    let document = JsonPrefix::new(&prefix.bytes);
    if document.has_key("agent")
        && let Some(messages) = document.get("messages")
    {
        if document.has_key("sessionId") {
            return FormatMatch::Exact;
        }
        // With sorted keys, the ID of a long transcript is beyond the prefix.
        return FormatMatch::partial_if(messages.get_complete_bytes().is_none());
    }
    if !document.has_key("session_id") {
        return FormatMatch::None;
    }
    FormatMatch::exact_if(document.has_key("messages_path"))
        .max(FormatMatch::partial_if(get_sibling_path(prefix.path, TRANSCRIPT_SUFFIX).is_file()))
}

/// A manifest selects the transcript of its session.
pub fn read_entry(path: &Path) -> Result<SessionEntry> {
    let sibling_path = get_sibling_path(path, TRANSCRIPT_SUFFIX);
    if sibling_path.is_file() {
        return list::read_entry(&sibling_path);
    }
    let Some(manifest) = read_manifest(path)? else { return list::read_entry(path) };
    let transcript_path = find_transcript(path, &manifest)?;
    // A transcript in another directory can belong to a store, so a move must remove only the manifest.
    let entry_path = if transcript_path.parent() == path.parent() { &transcript_path } else { path }.to_owned();
    Ok(SessionEntry { path: entry_path, ..list::describe_session(manifest, &transcript_path) })
}

/// The transcript of a listed `session`, whose own path can be that of a copied manifest.
pub fn resolve_transcript(session: &Session) -> Result<PathBuf> {
    match read_manifest(&session.path)? {
        Some(manifest) => find_transcript(&session.path, &manifest),
        None => Ok(session.path.clone()),
    }
}

/// `None` if `path` is a transcript.
fn read_manifest(path: &Path) -> Result<Option<SessionManifest>> {
    if files::get_name(path).ends_with(TRANSCRIPT_SUFFIX)
        || !JsonPrefix::new(&FilePrefix::read(path)?.bytes).has_key("session_id")
    {
        return Ok(None);
    }
    json::read_file(path).map(Some)
}

/// The transcript in the directory of `manifest_path`, else at the manifest's `messages_path`.
fn find_transcript(manifest_path: &Path, manifest: &SessionManifest) -> Result<PathBuf> {
    let name = format!("{}{TRANSCRIPT_SUFFIX}", manifest.session_id);
    let candidates = [Some(files::get_parent(manifest_path).join(&name)), manifest.messages_path.clone()];
    candidates.into_iter().flatten().find(|path| files::get_name(path) == name && path.is_file()).ok_or_else(|| {
        let cause = format!(
            "this Cline CLI manifest has no messages, and {name:?} is neither in its directory nor at its `messages_path`"
        );
        Error::at(ErrorCode::Empty, manifest_path, cause).hint("copy that file too, or give its path")
    })
}
