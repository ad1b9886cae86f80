//! The indexes in a home. They can have missing or stale entries, so they only add metadata to existing files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{ide_state, paths};
use crate::changes::{IndexLayout, SessionIndex};
use crate::error::Result;
use crate::readers::antigravity::metadata::IndexMetadata;
use crate::readers::antigravity::{Client, find_local_path};
use crate::stores::{Home, ListQuery, Listing};
use crate::support::json;
use crate::support::sqlite::{self, Schema};

pub const SUMMARY_TABLE: &str = "conversation_summaries";
const BUSY_STATUSES: [&str; 3] = ["RUNNING", "CANCEL", "BUSY"];

pub fn get_summary_database(home: &Home) -> PathBuf {
    home.join("conversation_summaries.db")
}

/// The summary caches. The CLI uses the first, and the IDE either.
pub fn get_caches(home: &Home) -> [SessionIndex; 2] {
    ["jetbox_summaries_proto.pb", "agyhub_summaries_proto.pb"]
        .map(|name| SessionIndex::new(home.join(name), IndexLayout::Protobuf { base64: false }))
}

/// The merged metadata of all indexes, by conversation ID. An unreadable index is added to the errors of `listing`.
pub fn read_metadata(
    client: Client,
    home: &Home,
    query: &ListQuery,
    listing: &mut Listing,
) -> HashMap<String, IndexMetadata> {
    let mut metadata_by_id = HashMap::new();
    if client == Client::Desktop
        && let Some(state_db) = paths::find_state_db(home)
        && (home.external_index.is_some() || state_db.exists())
        && let Err(error) = ide_state::read_metadata(&state_db, query, &mut metadata_by_id)
    {
        listing.add_result(&state_db, Err(error));
    }
    let database = get_summary_database(home);
    if database.exists()
        && let Err(error) = read_summary_rows(&database, query, &mut metadata_by_id)
    {
        listing.add_result(&database, Err(error));
    }
    metadata_by_id
}

fn read_summary_rows(
    path: &Path,
    query: &ListQuery,
    metadata_by_id: &mut HashMap<String, IndexMetadata>,
) -> Result<()> {
    sqlite::read_snapshot(path, |connection| {
        let schema = Schema::read(connection, &[SUMMARY_TABLE])?;
        let columns = ["title", "preview", "workspace_uris", "parent_conversation_id", "status", "not_fully_idle"];
        let columns = columns.map(|column| schema.column_or_null(SUMMARY_TABLE, column)).join(", ");
        let condition = sqlite::format_prefix_condition("conversation_id", query.id_prefix);
        let sql = format!("SELECT conversation_id, {columns} FROM {SUMMARY_TABLE} WHERE {condition}");
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            let status = sqlite::get_text(row, 5).unwrap_or_default();
            metadata_by_id.entry(sqlite::get_text(row, 0).unwrap_or_default()).or_default().merge(IndexMetadata {
                title: sqlite::get_text(row, 1).or_else(|| sqlite::get_text(row, 2)),
                cwd: find_local_path(
                    json::parse_document::<Vec<String>>(sqlite::get_bytes(row, 3)).unwrap_or_default(),
                ),
                parent_id: sqlite::get_text(row, 4),
                has_parent_field: schema.has_column(SUMMARY_TABLE, "parent_conversation_id"),
                is_busy: BUSY_STATUSES.iter().any(|busy_status| status.contains(busy_status))
                    || row.get(6).unwrap_or(false),
            });
            Ok(())
        })
    })
}
