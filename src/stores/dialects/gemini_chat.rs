//! Detecting and listing the chat files of Gemini CLI, which the first releases of Qwen Code also wrote.

use std::path::Path;

use crate::changes::{SessionIdLocation, SessionIndex};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest;
use crate::readers::dialects::gemini_chat::{self, ChatMetadata};
use crate::stores::{FilePrefix, Home, SessionEntry};
use crate::support::{files, text};

/// `tmp` is a session root, so a file under `/tmp` appears to be in a home at `/`, which is not a home.
pub fn is_filesystem_root(home: &Home) -> bool {
    home.root.parent().is_none()
}

/// Whether `prefix` is that of a session of an older release, which is one JSON document.
pub fn is_document_prefix(prefix: &FilePrefix) -> bool {
    gemini_chat::is_document(prefix.path) && ["sessionId", "projectHash"].iter().all(|key| prefix.has_token(key))
}

/// Whether `path` is named like the file of a session or of a sub-agent.
pub fn is_chat_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "jsonl" || extension == "json")
        && !manifest::is_manifest(path)
}

pub fn is_session_file(path: &Path) -> bool {
    files::get_name(path).starts_with("session-") && is_chat_file(path)
}

/// The index of the prompts that the user entered in all sessions of a project.
pub fn get_input_history(project_directory: &Path) -> SessionIndex {
    SessionIndex::new_json(project_directory.join("logs.json"), &[], SessionIdLocation::field("sessionId"))
}

pub fn read_entry(path: &Path, cwd: Option<String>, needs_title: bool) -> Result<SessionEntry> {
    let mut metadata = ChatMetadata::read(path)?;
    let Some(first_message_text) = metadata.first_message_text.take() else {
        return Err(Error::at(
            ErrorCode::Empty,
            path,
            "the session is a stub: it has injected context and no messages",
        ));
    };
    let mut entry = SessionEntry { path: path.to_owned(), cwd, ..SessionEntry::default() };
    if metadata.is_subagent {
        // A sub-agent's directory is named after its parent. The parent of a `session-*` file is not recorded.
        let parent_id = if is_session_file(path) { "" } else { files::get_name(files::get_parent(path)) };
        entry.parent_id = Some(parent_id.to_owned());
    }
    if needs_title {
        let title = text::non_blank(metadata.read_title(path)?);
        entry.title = title.or_else(|| Some(SessionEntry::title_from_prompt(first_message_text)));
    }
    entry.updated = metadata.read_last_message_time(path)?.or_else(|| files::read_mtime(path));
    entry.id = metadata.id;
    Ok(entry)
}
