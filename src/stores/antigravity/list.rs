//! Listing conversations. An import or a rename changes the times in the indexes, so each database provides its time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::indexes;
use super::paths::{self, CONVERSATIONS_DIRECTORY, has_extension};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest;
use crate::readers::antigravity::database::{self, DatabaseHeader};
use crate::readers::antigravity::metadata::IndexMetadata;
use crate::readers::antigravity::{Client, annotation, export};
use crate::readers::{DialogueBuilder, ReadOptions};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::{files, json, sqlite, text};

fn new_encrypted_error(path: &Path) -> Error {
    Error::at(
        ErrorCode::Unsupported,
        path,
        "the file is in Antigravity's older, encrypted format, which asb cannot read",
    )
    .hint("save the conversation from the running application as a trajectory in JSON, and convert that file")
}

pub fn list_sessions(client: Client, home: &Home, query: &ListQuery) -> Result<Listing> {
    let all_paths = files::list_directory(&home.join(CONVERSATIONS_DIRECTORY))?;
    let file_names: HashSet<&str> = all_paths.iter().map(|path| files::get_name(path)).collect();
    let mut selected_paths: Vec<PathBuf> = Vec::new();
    for path in &all_paths {
        let id = files::get_stem(path);
        let is_conversation =
            has_extension(path, "db") || (has_extension(path, "pb") && !file_names.contains(&*format!("{id}.db")));
        if is_conversation && !id.starts_with('.') && query.matches_id(id) && query.matches_path(path) {
            selected_paths.push(path.clone());
        }
    }
    let mut listing = Listing::default();
    if selected_paths.is_empty() {
        return Ok(listing);
    }
    let metadata_by_id = indexes::read_metadata(client, home, query, &mut listing);
    Ok(listing.merge(Listing::from_files(selected_paths, |path| {
        let id = files::get_stem(path);
        let has_wal = file_names.contains(&*format!("{id}.db-wal"));
        read_entry(home, path, metadata_by_id.get(id).cloned().unwrap_or_default(), has_wal, query)
    })))
}

fn read_entry(
    home: &Home,
    path: &Path,
    metadata: IndexMetadata,
    has_wal: bool,
    query: &ListQuery,
) -> Result<Option<SessionEntry>> {
    let IndexMetadata { title, cwd, parent_id, has_parent_field, .. } = metadata;
    let is_fully_indexed = has_parent_field && cwd.is_some();
    let is_encrypted = has_extension(path, "pb");
    if (is_fully_indexed || is_encrypted) && !query.matches_cwd(cwd.as_deref()) {
        return Ok(None);
    }
    if is_encrypted {
        return Err(new_encrypted_error(path));
    }
    let id = files::get_stem(path);
    let title = annotation::read_title(&paths::get_annotation_path(home, id)).or(title);
    let mut entry = SessionEntry { title, cwd, parent_id, ..SessionEntry::from_file(id, path) };
    if has_wal {
        entry.updated = entry.updated.max(files::read_mtime(&files::append_suffix(path, "-wal")));
    }
    if !is_fully_indexed || entry.title.is_none() {
        merge_database_metadata(&mut entry, query.needs_titles)?;
    } else if let Ok(time) = sqlite::read_snapshot(path, database::find_message_time) {
        // The reader, not the listing, reports corruption in an indexed conversation.
        entry.updated = time.or(entry.updated);
    }
    Ok(Some(entry))
}

/// Updates `entry` from its database, and returns the ID that is stored there.
fn merge_database_metadata(entry: &mut SessionEntry, needs_title: bool) -> Result<Option<String>> {
    let path = entry.path.clone();
    if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0) {
        return Err(Error::at(ErrorCode::Empty, &path, "the file is empty"));
    }
    entry.title = entry.title.take().or_else(|| read_manifest_title(&path));
    sqlite::read_snapshot(&path, |connection| {
        let DatabaseHeader { id, metadata, .. } = DatabaseHeader::read(connection)?;
        entry.cwd = metadata.cwd.or(entry.cwd.take());
        entry.parent_id = metadata.parent_id.or(entry.parent_id.take());
        entry.updated = database::find_message_time(connection)?.or(entry.updated);
        if needs_title && entry.title.is_none() {
            entry.title = match database::find_title(connection)? {
                None => database::find_first_prompt(connection)?.map(SessionEntry::title_from_prompt),
                title => title,
            };
        }
        Ok(id)
    })
}

fn read_manifest_title(path: &Path) -> Option<String> {
    let manifest: serde_json::Value = json::read_file(&files::append_suffix(path, manifest::MANIFEST_SUFFIX)).ok()?;
    text::non_blank(manifest["target"]["title"].as_str()).map(str::to_owned)
}

/// The entry of a portable database or an export.
pub fn read_standalone_entry(path: &Path) -> Result<SessionEntry> {
    let mut entry = SessionEntry::from_file(files::get_stem(path).trim_end_matches(".trajectory"), path);
    let stored_id = if sqlite::is_database(path)? {
        merge_database_metadata(&mut entry, true)?
    } else if has_extension(path, "pb") {
        return Err(new_encrypted_error(path));
    } else {
        let mut builder = DialogueBuilder::new(ReadOptions::default());
        export::read_session(path, &mut builder)?;
        entry.title = builder.title;
        entry.cwd = builder.cwd;
        entry.updated = builder.timeline.messages().rev().find_map(|message| message.time).or(entry.updated);
        builder.id
    };
    Ok(SessionEntry { id: stored_id.unwrap_or(entry.id), ..entry })
}
