//! Lists the sessions of Cursor's editor. A session's large document is read only if its header row is insufficient.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use rayon::prelude::*;
use rusqlite::Connection;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::readers::Event;
use crate::readers::cursor::{self, Composer};
use crate::stores::dialects::cursor::select_session_ids;
use crate::stores::{ListQuery, Listing, SessionEntry};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, json, project_paths, text, time};

const HEADERS_TABLE: &str = "composerHeaders";
/// The `parent_id` of a sub-agent whose parent is not recorded.
const UNKNOWN_PARENT_ID: &str = "unknown";

/// A listing entry under construction.
struct PartialEntry {
    entry: SessionEntry,
    created_at: Option<Timestamp>,
    has_header: bool,
    /// `Some` once the session's document has been read.
    subagent_ids: Option<Vec<String>>,
}

impl PartialEntry {
    fn new(id: String, database: &Path) -> Self {
        let entry = SessionEntry { id, path: database.to_owned(), is_in_shared_file: true, ..SessionEntry::default() };
        Self { entry, created_at: None, has_header: false, subagent_ids: None }
    }

    fn is_incomplete(&self, query: &ListQuery) -> bool {
        self.entry.cwd.is_none() || (query.needs_titles && self.entry.title.is_none())
    }

    fn merge_composer(&mut self, composer: &mut Composer) {
        let entry = &mut self.entry;
        entry.title = text::non_blank(composer.name.take()).or(entry.title.take());
        entry.cwd = composer.get_cwd().or(entry.cwd.take());
        entry.parent_id =
            composer.subagent_info.take().and_then(|info| info.parent_composer_id).or(entry.parent_id.take());
        self.created_at = self.created_at.or(composer.created_at.0);
        entry.updated = entry.updated.max(composer.last_updated_at.0).max(self.created_at);
    }

    fn read_header(&mut self, connection: &Connection, header_sql: &str) -> Result<()> {
        sqlite::for_each_row(connection, header_sql, [self.entry.id.clone()], |row| {
            self.has_header = true;
            self.created_at = row.get(1).ok().and_then(time::from_millis);
            self.entry.updated = row.get(2).ok().and_then(time::from_millis);
            let is_subagent = row.get(3).unwrap_or(false);
            self.entry.parent_id = if is_subagent { Some(UNKNOWN_PARENT_ID.into()) } else { None };
            self.merge_composer(&mut json::parse_document(sqlite::get_bytes(row, 0)).unwrap_or_default());
            Ok(())
        })
    }

    /// Reads the missing fields from the document and the first bubble. Returns whether the session has messages.
    fn read_missing_fields(&mut self, connection: &Connection, query: &ListQuery) -> Result<bool> {
        if !self.is_incomplete(query) && has_bubble_rows(connection, &self.entry.id)? {
            return Ok(true);
        }
        let composer = cursor::read_composer(connection, &self.entry.id)?;
        let Some(mut composer) = composer.filter(|composer| !composer.is_draft()) else { return Ok(false) };
        self.merge_composer(&mut composer);
        self.subagent_ids = Some(composer.subagent_composer_ids.take().unwrap_or_default());
        if self.is_incomplete(query)
            && let Some(bubble) = cursor::read_first_bubble(connection, &self.entry.id, &composer)
        {
            self.entry.cwd = self.entry.cwd.take().or(bubble.cwd);
            if query.needs_titles && self.entry.title.is_none() {
                self.entry.title =
                    bubble.events.into_iter().find_map(Event::into_prompt).map(SessionEntry::title_from_prompt);
            }
        }
        Ok(true)
    }
}

fn has_bubble_rows(connection: &Connection, id: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM cursorDiskKV WHERE key >= ?1 || ':' AND key < ?1 || ';'";
    Ok(connection.prepare_cached(sql)?.exists([format!("bubbleId:{id}")])?)
}

pub fn list_sessions(database: &Path, query: &ListQuery) -> Result<Listing> {
    sqlite::read_snapshot(database, |connection| list_composers(connection, database, query))
}

fn list_composers(connection: &Connection, database: &Path, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    let schema = Schema::read(connection, &[HEADERS_TABLE, "cursorDiskKV"])?;
    if !schema.has_table("cursorDiskKV") {
        return Ok(listing);
    }
    let columns = ["value", "createdAt", "lastUpdatedAt", "isSubagent"]
        .map(|column| schema.column_or_null(HEADERS_TABLE, column));
    let header_sql = format!("SELECT {} FROM {HEADERS_TABLE} WHERE composerId = ?1", columns.join(", "));
    let mut sessions = Vec::new();
    for id in select_session_ids(connection, query.id_prefix.unwrap_or_default())? {
        let mut session = PartialEntry::new(id, database);
        if schema.has_column(HEADERS_TABLE, "composerId") {
            session.read_header(connection, &header_sql)?;
        }
        match session.read_missing_fields(connection, query) {
            Ok(true) => sessions.push(session),
            Ok(false) => {}
            Err(error) => {
                let id = session.entry.id;
                let cause =
                    format!("the value of `composerData:{id}` is not a valid session document: {}", error.cause);
                listing.add_result(&database.join(id), Err(Error { cause, ..error }));
            }
        }
    }
    let mut parent_ids = find_parent_ids(connection, &mut sessions);
    let workspace_cwds = LazyCell::new(|| read_workspace_cwds(database));
    for PartialEntry { mut entry, .. } in sessions {
        entry.parent_id = parent_ids.remove(&entry.id).or(entry.parent_id);
        entry.cwd = entry.cwd.or_else(|| workspace_cwds.get(&entry.id).cloned());
        listing.entries.push(entry);
    }
    Ok(listing)
}

/// Maps the ID of each sub-agent to that of its parent.
///
/// Headers are flushed late, so a session without one can also be a sub-agent. The documents of all sessions that
/// were created before it must then be read.
fn find_parent_ids(connection: &Connection, sessions: &mut [PartialEntry]) -> HashMap<String, String> {
    let headerless = sessions.iter().filter(|session| !session.has_header);
    let newest_headerless_time = headerless.map(|session| session.created_at.unwrap_or(Timestamp::MAX)).max();
    let mut parent_ids = HashMap::new();
    for PartialEntry { entry, created_at, subagent_ids, .. } in sessions {
        let may_be_parent = newest_headerless_time.is_some() && *created_at <= newest_headerless_time;
        if subagent_ids.is_none()
            && may_be_parent
            && let Ok(Some(composer)) = cursor::read_composer(connection, &entry.id)
        {
            *subagent_ids = composer.subagent_composer_ids;
        }
        for subagent_id in subagent_ids.take().unwrap_or_default() {
            if subagent_id != entry.id {
                parent_ids.insert(subagent_id, entry.id.clone());
            }
        }
    }
    parent_ids
}

/// Maps session IDs to working directories for old releases, which record these only in the workspace databases.
fn read_workspace_cwds(database: &Path) -> HashMap<String, String> {
    let home = files::get_parent(files::get_parent(database));
    let directories = files::list_directory(&home.join("workspaceStorage")).unwrap_or_default();
    directories.par_iter().filter_map(|directory| read_workspace_sessions(directory)).flatten_iter().collect()
}

/// The ID and the working directory of each session of the workspace that is stored in `directory`.
fn read_workspace_sessions(directory: &Path) -> Option<Vec<(String, String)>> {
    let workspace: Value = json::read_file(&directory.join("workspace.json")).ok()?;
    let cwd = project_paths::from_file_uri(workspace["folder"].as_str()?)?;
    let index = sqlite::read_snapshot(&directory.join("state.vscdb"), read_composer_index).ok()?;
    let ids = index["allComposers"].as_array()?.iter().filter_map(|composer| composer["composerId"].as_str());
    Some(ids.map(|id| (id.to_owned(), cwd.clone())).collect())
}

fn read_composer_index(connection: &Connection) -> Result<Value> {
    let sql = "SELECT value FROM ItemTable WHERE key = 'composer.composerData'";
    Ok(connection.query_row(sql, [], |row| Ok(json::parse_document(sqlite::get_bytes(row, 0))))??)
}
