//! The task store of Cline's classic extension, Roo Code and older Kilo Code: a directory for each task.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;

use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::cline::{API_HISTORY_FILE, UI_MESSAGES_FILE, read_cwd, read_task};
use crate::readers::{self, DialogueBuilder};
use crate::stores::last_time::find_last_time;
use crate::stores::{FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::support::time::Time;
use crate::support::{files, json};

const EDITOR_NAMES: [&str; 5] = ["Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf"];
/// In order of preference. The UI messages have no wrappers, and the API history is written later.
const TRANSCRIPT_FILES: [&str; 3] = [UI_MESSAGES_FILE, API_HISTORY_FILE, "claude_messages.json"];
/// A file of at most this many bytes cannot contain a record.
const MAX_EMPTY_FILE_SIZE: u64 = 16;
/// Strings that occur in the transcripts of Roo Code, and never in those of Cline.
const ROO_MARKERS: [&str; 3] = ["\"condenseId\"", "\"contextCondense\"", "# Current Workspace Directory ("];

/// The editor extensions that write this format.
#[derive(Clone, Copy, PartialEq)]
pub enum Extension {
    Cline,
    Roo,
    Kilo,
}

impl Extension {
    /// The marketplace ID, which is the name of the extension's storage directory.
    fn get_id(self) -> &'static str {
        match self {
            Self::Cline => "saoudrizwan.claude-dev",
            Self::Roo => "rooveterinaryinc.roo-cline",
            Self::Kilo => "kilocode.kilo-code",
        }
    }

    /// The extension's storage directory in each editor.
    pub fn get_storage_directories(self, env: &Env) -> impl Iterator<Item = PathBuf> {
        get_editor_directories(env).map(move |directory| directory.join("globalStorage").join(self.get_id()))
    }

    /// A transcript that another extension probably wrote is a partial match.
    pub fn detect_format(self, prefix: &FilePrefix) -> FormatMatch {
        if !is_transcript(prefix) {
            FormatMatch::None
        } else if Self::infer(prefix) == self {
            FormatMatch::Exact
        } else {
            FormatMatch::Partial
        }
    }

    /// The extension that most probably wrote a transcript, from its path or else from its content.
    fn infer(prefix: &FilePrefix) -> Self {
        for extension in [Self::Kilo, Self::Roo, Self::Cline] {
            if prefix.path.iter().any(|component| component == extension.get_id()) {
                return extension;
            }
        }
        if ROO_MARKERS.iter().any(|marker| contains_text(prefix, marker)) { Self::Roo } else { Self::Cline }
    }
}

/// Cline's data directory outside any editor, which its CLI uses too.
pub fn get_data_directory(env: &Env) -> PathBuf {
    env.get_path("CLINE_DATA_DIR").unwrap_or_else(|| env.get_directory_or("CLINE_DIR", ".cline").join("data"))
}

/// The `User` directory of VS Code and each of its forks, and of its server on a remote host.
pub fn get_editor_directories(env: &Env) -> impl Iterator<Item = PathBuf> {
    let local_directories = EDITOR_NAMES.map(|editor| env.get_config_directory().join(editor).join("User"));
    local_directories.into_iter().chain([env.join_home(".vscode-server/data/User")])
}

fn contains_text(prefix: &FilePrefix, text: &str) -> bool {
    memchr::memmem::find(&prefix.bytes, text.as_bytes()).is_some()
}

pub fn is_json_array(prefix: &FilePrefix) -> bool {
    prefix.bytes.trim_ascii_start().starts_with(b"[")
}

fn is_transcript(prefix: &FilePrefix) -> bool {
    is_json_array(prefix) && (has_ui_messages(prefix) || has_api_history(prefix))
}

fn has_ui_messages(prefix: &FilePrefix) -> bool {
    prefix.has_token("ts") && prefix.has_token("type") && (prefix.has_token("say") || prefix.has_token("ask"))
}

fn has_api_history(prefix: &FilePrefix) -> bool {
    prefix.has_token("role") && (contains_text(prefix, "\"<task>") || contains_text(prefix, "\"<user_message>"))
}

/// A task's entry in an index, or its `history_item.json`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HistoryItem {
    id: String,
    ts: Time,
    task: Option<String>,
    workspace: Option<String>,
    cwd_on_task_initialization: Option<String>,
    parent_task_id: Option<String>,
}

#[derive(Default, Deserialize)]
struct TaskIndex {
    entries: Vec<HistoryItem>,
}

/// The items of both index files by task ID. An index that cannot be read is added to the errors of `listing`.
fn read_history_items(home: &Home, listing: &mut Listing) -> HashMap<String, HistoryItem> {
    let history_path = home.root.join("state").join("taskHistory.json");
    let index_path = home.root.join("tasks").join("_index.json");
    let mut items_by_id = HashMap::new();
    for (path, result) in [
        (&history_path, json::read_or_default(&history_path)),
        (&index_path, json::read_or_default(&index_path).map(|index: TaskIndex| index.entries)),
    ] {
        match result {
            Ok(items) => items_by_id.extend(items.into_iter().map(|item| (item.id.clone(), item))),
            Err(error) => listing.add_result(path, Err(error)),
        }
    }
    items_by_id
}

/// Opening a task appends a `resume_*` record, which is not a message.
fn find_last_message_time(path: &Path) -> Option<Timestamp> {
    find_last_time(path, "ts", |record| memchr::memmem::find(record, br#""resume_"#).is_none())
}

/// If `item` has no working directory, it is read from the first of `cwd_sources` that has one.
fn read_entry(id: &str, path: &Path, item: HistoryItem, cwd_sources: &[&Path]) -> SessionEntry {
    let recorded_cwd = item.cwd_on_task_initialization.or(item.workspace);
    SessionEntry {
        id: id.into(),
        path: path.into(),
        is_in_shared_file: false,
        title: item.task.map(|task| task.trim().into()),
        cwd: recorded_cwd.or_else(|| cwd_sources.iter().copied().find_map(read_cwd)),
        updated: find_last_message_time(path).or(item.ts.0).or_else(|| files::read_mtime(path)),
        parent_id: item.parent_task_id,
        unique_id: None,
    }
}

/// The entry for the transcript at `path`, which is in the task's `directory`.
fn read_task_entry(directory: &Path, path: &Path, items_by_id: &HashMap<String, HistoryItem>) -> SessionEntry {
    let id = files::get_name(directory);
    let item = json::read_file(&directory.join("history_item.json")).ok().or_else(|| items_by_id.get(id).cloned());
    read_entry(id, path, item.unwrap_or_default(), &[&directory.join(API_HISTORY_FILE), path])
}

fn has_records(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.len() > MAX_EMPTY_FILE_SIZE)
}

pub fn list_tasks(home: &Home, query: &ListQuery) -> Result<Listing> {
    let mut directories = files::list_directory(&home.join("tasks"))?;
    directories.retain(|directory| query.matches_id(files::get_name(directory)));
    let mut listing = Listing::default();
    if directories.is_empty() {
        return Ok(listing);
    }
    let items_by_id = read_history_items(home, &mut listing);
    Ok(listing.merge(Listing::from_files(directories, |directory| {
        let mut paths = TRANSCRIPT_FILES.iter().map(|name| directory.join(name));
        let transcript_path = paths.find(|path| query.matches_path(path) && has_records(path));
        Ok(transcript_path.map(|path| read_task_entry(directory, &path, &items_by_id)))
    })))
}

pub fn list_file(path: &Path) -> Listing {
    let directory = files::get_parent(path);
    let entry = if files::get_name(files::get_parent(directory)) == "tasks" {
        read_task_entry(directory, path, &HashMap::new())
    } else {
        read_entry(files::get_stem(path), path, HistoryItem::default(), &[path])
    };
    vec![entry].into()
}

/// The store of an extension that has only tasks.
pub struct TaskStore {
    pub extension: Extension,
    pub get_home_directories: fn(&Env) -> Vec<PathBuf>,
}

impl Store for TaskStore {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        (self.get_home_directories)(env)
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join("tasks").exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["tasks"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list_tasks(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        self.extension.detect_format(prefix)
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        Ok(list_file(path))
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        read_task(&session.path, builder)
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        readers::dialects::cline::usage::read_usage(&session.path, log)
    }
}
