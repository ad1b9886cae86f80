//! The prefilter for sessions in a shared database.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rayon::prelude::*;

use crate::error::Result;
use crate::stores::Session;
use crate::support::prefilter::Prefilter;
use crate::support::sqlite;

/// The number of sessions that one database connection searches.
const SESSIONS_PER_CONNECTION: usize = 128;

/// The sessions in shared databases that cannot match. Opening a database costs more than searching a session,
/// so each connection serves many. After an error the sessions are read, which reports it.
pub fn reject_by_rows<'a>(prefilter: &Prefilter, sessions: &'a [Session]) -> HashSet<(&'a Path, &'a str)> {
    let mut databases: HashMap<(&Path, &str), Vec<&Session>> = HashMap::new();
    for session in sessions.iter().filter(|session| session.is_in_shared_file && session.archive.is_none()) {
        if let Some(sql) = session.agent.store.get_text_query() {
            databases.entry((&session.path, sql)).or_default().push(session);
        }
    }
    let mut groups = Vec::new();
    for ((_, sql), sessions) in &databases {
        groups.extend(sessions.chunks(SESSIONS_PER_CONNECTION).map(|group| (*sql, group)));
    }
    groups
        .into_par_iter()
        .flat_map_iter(|(sql, group)| find_non_matching(prefilter, sql, group).unwrap_or_default())
        .map(|session| (session.path.as_path(), session.id.as_str()))
        .collect()
}

/// Those of `sessions`, which share a database, whose rows lack a word of the query.
fn find_non_matching<'a>(prefilter: &Prefilter, sql: &str, sessions: &[&'a Session]) -> Result<Vec<&'a Session>> {
    sqlite::read_snapshot(&sessions[0].path, |connection| {
        let adapted_sql = sessions[0].agent.store.adapt_text_query(connection)?;
        let mut non_matching = Vec::new();
        for &session in sessions {
            let mut missing_words: Vec<_> = prefilter.words.iter().collect();
            sqlite::for_each_row(connection, adapted_sql.as_deref().unwrap_or(sql), [&session.id], |row| {
                missing_words.retain(|word| !word.is_in(sqlite::get_bytes(row, 0)));
                Ok(())
            })?;
            if !missing_words.is_empty() {
                non_matching.push(session);
            }
        }
        Ok(non_matching)
    })
}
