//! Lists the sessions of a Hermes database, with one entry per continuation chain.

use std::path::Path;

use rusqlite::Connection;

use super::lineage::{ParentRelation, SessionRow, SessionTable};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::hermes::MessageQueries;
use crate::stores::{ListQuery, Listing, SessionEntry};
use crate::support::{files, sqlite, time};

pub fn list_sessions(database: &Path, query: &ListQuery) -> Result<Listing> {
    sqlite::read_snapshot(database, |connection| list_chains(connection, database, query))
}

fn list_chains(connection: &Connection, database: &Path, query: &ListQuery) -> Result<Listing> {
    let table = SessionTable::new(connection)?;
    let message_queries = MessageQueries::new(connection)?;
    let mut listing = Listing::default();
    for row in table.select_by_id_prefix(query.id_prefix)? {
        // The client lists a chain by its last ID, so the exact ID of a continuation also selects the chain.
        if row.relation == ParentRelation::Continuation && query.id_prefix != Some(&row.id) {
            continue;
        }
        let id = row.id.clone();
        let parent_id = if row.relation == ParentRelation::Subagent { row.parent_id.clone() } else { None };
        let chain = table.expand_chain(row)?;
        let last_message_time = chain.iter().filter_map(|row| row.last_message_time).reduce(f64::max);
        let mut entry = SessionEntry {
            id,
            path: database.to_owned(),
            is_in_shared_file: true,
            title: chain.iter().rev().find_map(|row| row.title.clone()),
            cwd: chain.iter().rev().find_map(|row| row.cwd.clone()),
            updated: last_message_time.and_then(time::from_number),
            parent_id,
            unique_id: None,
        };
        if !query.matches(&entry) {
            continue;
        }
        if last_message_time.is_none() && files::is_single_component(&entry.id) {
            let error = Error::new(ErrorCode::Empty, format!("session {} has no messages", entry.id));
            listing.add_result(&database.join(&entry.id), Err(error));
            continue;
        }
        if query.needs_titles && entry.title.is_none() {
            entry.title = derive_title(connection, &message_queries, &chain)?;
        }
        listing.entries.push(entry);
    }
    Ok(listing)
}

/// A title from the first prompt in `chain`.
fn derive_title(connection: &Connection, queries: &MessageQueries, chain: &[SessionRow]) -> Result<Option<String>> {
    for row in chain {
        if let Some(prompt) = queries.find_first_prompt(connection, &row.id)? {
            return Ok(Some(SessionEntry::title_from_prompt(prompt)));
        }
    }
    Ok(None)
}
