//! Where a client records the session that a fork was made from.

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;

use super::Session;
use crate::error::Result;
use crate::support::json_prefix::JsonPrefix;
use crate::support::{files, jsonl, sqlite, text};

/// A fork's marker is in its header, or in each of the records that it has copied.
const MAX_HEAD_LINES: usize = 16;

pub(crate) enum ForkMarker {
    /// The key path of the ID in one of the first records of the log.
    Record(&'static [&'static str]),
    /// The same for a record that has the path of the session's file, whose name ends with `_<id>.jsonl`, or the ID.
    RecordWithPath(&'static [&'static str]),
    /// The name of a JSON file in the session's directory, which is that many levels above the log, and its key.
    Document { levels: usize, name: &'static str, key: &'static str },
    /// A query for the ID of each fork and that of its parent. It is skipped if the schema lacks one of its columns.
    Query(&'static str),
    /// A function that reads the ID, given the path of the session's file.
    Function(fn(&Path) -> Option<String>),
}

/// For each of `sessions`, the ID of the session that it was forked from. An unreadable session has none.
pub(crate) fn find_fork_parents(sessions: &[Session]) -> Vec<Option<String>> {
    let mut parents_by_database: HashMap<&Path, HashMap<String, String>> = HashMap::new();
    for session in sessions.iter().filter(|session| session.is_in_shared_file) {
        if let Some(ForkMarker::Query(sql)) = session.agent.store.get_fork_marker() {
            parents_by_database
                .entry(&session.path)
                .or_insert_with(|| query_parents(&session.path, sql).unwrap_or_default());
        }
    }
    let find_parent = |session: &Session| match session.agent.store.get_fork_marker()? {
        ForkMarker::Record(key_path) => find_in_head(&session.path, key_path),
        ForkMarker::RecordWithPath(key_path) => {
            let parent = find_in_head(&session.path, key_path)?;
            let Some(path) = parent.strip_suffix(".jsonl") else { return Some(parent) };
            Some(path.rsplit_once('_')?.1.to_owned())
        }
        ForkMarker::Document { levels, name, key } => {
            let document = files::read_bytes(&session.path.ancestors().nth(levels)?.join(name)).ok()?;
            JsonPrefix::new(&document).get(key)?.decode()
        }
        ForkMarker::Function(read_parent) => read_parent(&session.path),
        ForkMarker::Query(_) => parents_by_database.get(session.path.as_path())?.get(&session.id).cloned(),
    };
    sessions
        .par_iter()
        .map(|session| match session.archive {
            Some(_) => {
                session.with_unpacked(|unpacked| Ok(find_fork_parents(std::slice::from_ref(unpacked)))).ok()?.pop()?
            }
            None => text::non_blank(find_parent(session)),
        })
        .collect()
}

fn find_in_head(path: &Path, key_path: &[&str]) -> Option<String> {
    let extract = |line: &[u8]| {
        Ok(key_path.iter().try_fold(JsonPrefix::new(line), |value, key| value.get(key)).and_then(JsonPrefix::decode))
    };
    jsonl::find_first(path, MAX_HEAD_LINES, extract).ok()?
}

fn query_parents(database: &Path, sql: &str) -> Result<HashMap<String, String>> {
    sqlite::read_snapshot(database, |connection| {
        let mut parents = HashMap::new();
        sqlite::for_each_row(connection, sql, [], |row| {
            parents.extend(sqlite::get_text(row, 0).zip(sqlite::get_text(row, 1)));
            Ok(())
        })?;
        Ok(parents)
    })
}
