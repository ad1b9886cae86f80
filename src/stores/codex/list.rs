//! Listing Codex's threads. The rollout files determine which exist; the state database and the title index describe them.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Deserialize;

use super::paths::{self, RolloutName};
use super::settings::{CodexConfig, DatabaseFiles};
use crate::error::Result;
use crate::readers::codex::{self, RolloutHeader, markup};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::jsonl::{self, LogFile};
use crate::support::sqlite::{self, Schema};
use crate::support::{compression, files, text, time};

const MAX_PROMPT_LINES: usize = 50;
/// Opening every rollout for its last message would double the time of a listing with thousands of threads.
const EXACT_TIME_COUNT: usize = 256;

struct ThreadRow {
    /// The name of the current rollout. The rest of the path is stale in a home that was copied.
    file_name: String,
    cwd: String,
    name: Option<String>,
    title: Option<String>,
    updated_millis: i64,
    has_parent: bool,
}

#[derive(Deserialize)]
struct TitleEntry {
    id: String,
    thread_name: String,
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Listing {
    let ((rollouts, mut listing), (rows, names)) =
        rayon::join(|| paths::list_rollouts(home), || (read_rows(home, query), read_names(home, query)));
    let rows = rows.map_err(|error| listing.add_result(&home.root, Err(error))).unwrap_or_default();
    let names = names.map_err(|error| listing.add_result(&home.root, Err(error))).unwrap_or_default();
    let mut listing = listing.merge(Listing::from_files(select_current_rollouts(&rollouts, &rows, query), |path| {
        let id = RolloutName::parse(path).map_or("", |name| name.thread_id);
        describe_thread(path, id, rows.get(id), names.get(id), query)
    }));
    refine_update_times(&mut listing.entries);
    listing
}

/// Replaces the `updated` of entries, newest first, with the time of their last message, until the newest
/// [`EXACT_TIME_COUNT`] have it. Before, it is the time of the last write, which is never earlier.
fn refine_update_times(entries: &mut [SessionEntry]) {
    entries.sort_unstable_by_key(|entry| Reverse(entry.updated));
    let mut newest_times: Vec<Reverse<Option<Timestamp>>> = Vec::new();
    for chunk in entries.chunks_mut(EXACT_TIME_COUNT) {
        if newest_times.get(EXACT_TIME_COUNT - 1).is_some_and(|Reverse(time)| *time >= chunk[0].updated) {
            return;
        }
        // An unreadable rollout keeps its time. Reading the session reports the error.
        chunk.par_iter_mut().with_min_len(8).for_each(|entry| {
            if let Ok(Some(time)) = LogFile::open(&entry.path).and_then(|log| find_last_message_time(&log)) {
                entry.updated = Some(time);
            }
        });
        newest_times.extend(chunk.iter().map(|entry| Reverse(entry.updated)));
        newest_times.sort_unstable();
        newest_times.truncate(EXACT_TIME_COUNT);
    }
}

pub fn list_file(path: &Path) -> Result<Listing> {
    let header = RolloutHeader::read(path)?;
    let log = LogFile::open(path)?;
    let entry = SessionEntry {
        parent_id: header.get_parent_id(),
        title: read_prompt_label(path)?,
        updated: find_last_message_time(&log)?.or(log.modified()),
        cwd: header.cwd,
        ..SessionEntry::from_log(header.id, &log)
    };
    Ok(vec![entry].into())
}

/// One rollout for each thread: the one that its row names, else the newest; uncompressed if both forms exist.
fn select_current_rollouts(rollouts: &[PathBuf], rows: &HashMap<String, ThreadRow>, query: &ListQuery) -> Vec<PathBuf> {
    let mut current: HashMap<&str, (_, &PathBuf)> = HashMap::default();
    current.reserve(rollouts.len());
    for path in rollouts {
        let Some(id) = RolloutName::parse(path).map(|name| name.thread_id).filter(|id| query.matches_id(id)) else {
            continue;
        };
        let name = files::get_name(path);
        let uncompressed_name = name.trim_suffix(".zst");
        let is_in_row = rows.get(id).is_some_and(|row| row.file_name == uncompressed_name);
        let rank = (is_in_row, uncompressed_name, uncompressed_name.len() == name.len());
        current.entry(id).and_modify(|best| *best = (rank, path).max(*best)).or_insert((rank, path));
    }
    current.into_values().map(|(_, path)| path).filter(|path| query.matches_path(path)).cloned().collect()
}

/// `indexed_name` is the thread's name in the title index. `None` if the thread does not match `query`.
fn describe_thread(
    path: &Path,
    id: &str,
    row: Option<&ThreadRow>,
    indexed_name: Option<&String>,
    query: &ListQuery,
) -> Result<Option<SessionEntry>> {
    let cwd = row.map(|row| row.cwd.clone());
    let mut entry = SessionEntry { id: id.into(), path: path.into(), cwd, ..SessionEntry::default() };
    if row.is_some() && !query.matches(&entry) {
        return Ok(None);
    }
    entry.updated = row.and_then(|row| time::from_millis(row.updated_millis));
    if row.is_none_or(|row| row.has_parent) {
        let log = LogFile::open(path)?;
        let header = RolloutHeader::read_prefix(&log)?;
        entry.parent_id = header.get_parent_id();
        entry.cwd = entry.cwd.or(header.cwd);
        if !query.matches(&entry) {
            return Ok(None);
        }
        if row.is_none() {
            entry.updated = log.modified();
        }
    }
    let name = row.and_then(|row| row.name.as_ref()).or(indexed_name);
    entry.title = match (name, row.and_then(|row| row.title.as_ref())) {
        (Some(name), _) => Some(name.clone()),
        // The row of an unnamed thread has the stored text of its first prompt.
        (None, Some(title)) if markup::may_start_with_markup(title) => read_prompt_label(path)?,
        (None, None) if query.needs_titles => read_prompt_label(path)?,
        (None, title) => title.cloned(),
    };
    Ok(Some(entry))
}

/// `None` for a compressed rollout, whose end cannot be read without decompressing all of it.
fn find_last_message_time(log: &LogFile) -> Result<Option<Timestamp>> {
    if compression::has_zstd_extension(log.path) {
        return Ok(None);
    }
    // The marker matches both `message"` and `Message"`.
    log.search_backward("essage\"", codex::parse_message_time)
}

fn read_prompt_label(path: &Path) -> Result<Option<String>> {
    Ok(jsonl::find_first(path, MAX_PROMPT_LINES, codex::parse_prompt)?.map(SessionEntry::title_from_prompt))
}

/// The last non-blank name of each thread in the title index.
fn read_names(home: &Home, query: &ListQuery) -> Result<HashMap<String, String>> {
    let mut entries = jsonl::read_index::<TitleEntry>(&home.join("session_index.jsonl"))?;
    entries.retain(|entry| query.matches_id(&entry.id) && !entry.thread_name.trim().is_empty());
    Ok(entries.into_iter().map(|entry| (entry.id, entry.thread_name)).collect())
}

fn read_rows(home: &Home, query: &ListQuery) -> Result<HashMap<String, ThreadRow>> {
    let databases = DatabaseFiles::locate(home, &CodexConfig::read(home).unwrap_or_default())?;
    let Some(state) = databases.find_live("state") else { return Ok(HashMap::default()) };
    sqlite::read_snapshot(state, |connection| {
        let schema = Schema::read(connection, &["threads"])?;
        let [name, millis, attached] = ["name", "updated_at_ms", "attached_thread_parent_id"]
            .map(|column| schema.column_or_null("threads", column));
        // The title of an unnamed thread is its entire first message.
        let mut statement = connection.prepare(&format!(
            "SELECT id, rollout_path, cwd, {name}, substr(title, 1, 500), coalesce({millis}, updated_at * 1000),
                    source LIKE '{{%' OR {attached} IS NOT NULL
             FROM threads WHERE {}",
            sqlite::format_prefix_condition("id", query.id_prefix)
        ))?;
        let rows = statement.query_map([query.id_prefix], |row| {
            let path: String = row.get(1)?;
            let thread = ThreadRow {
                file_name: path.rsplit(['/', '\\']).next().unwrap_or_default().trim_suffix(".zst").to_owned(),
                cwd: row.get(2)?,
                name: text::non_blank(row.get(3)?),
                title: text::non_blank(row.get(4)?),
                updated_millis: row.get(5)?,
                has_parent: row.get(6)?,
            };
            Ok((row.get(0)?, thread))
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    })
}
