//! The runtime state in Hermes's database that shows a session to be in use.

use std::collections::HashSet;

use rusqlite::Connection;

use crate::error::{Error, ErrorCode, Result};
use crate::support::sqlite::{self, Schema};

/// The columns of `async_delegations` that contain a session ID.
pub const DELEGATION_COLUMNS: [&str; 3] = ["origin_session", "origin_ui_session_id", "parent_session_id"];

#[derive(Default)]
pub struct BusySessions {
    compacting_ids: HashSet<String>,
    delegating_ids: HashSet<String>,
    routed_ids: HashSet<String>,
}

impl BusySessions {
    pub fn read(connection: &Connection, schema: &Schema) -> Result<Self> {
        let mut busy = Self::default();
        for column in DELEGATION_COLUMNS.iter().filter(|column| schema.has_column("async_delegations", column)) {
            let delivery_state = schema.column_or_null("async_delegations", "delivery_state");
            let sql = format!(
                "SELECT {column} FROM async_delegations
                 WHERE {column} <> '' AND (state IN ('running', 'finalizing') OR {delivery_state} IS 'pending')"
            );
            let ids: Vec<String> = sqlite::query_column(connection, &sql, [])?;
            busy.delegating_ids.extend(ids);
        }
        if schema.has_table("compression_locks") {
            let sql = "SELECT session_id FROM compression_locks WHERE expires_at > unixepoch() AND session_id <> ''";
            busy.compacting_ids = sqlite::query_column(connection, sql, [])?;
        }
        if schema.has_table("gateway_routing") {
            let sql = "SELECT field.atom
                       FROM gateway_routing, json_tree(iif(json_valid(entry_json), entry_json, '{}')) field
                       WHERE field.type = 'text'";
            busy.routed_ids = sqlite::query_column(connection, sql, [])?;
        }
        Ok(busy)
    }

    /// The error that blocks the removal of the session `id`, if it is in use.
    pub fn find_blocker(&self, id: &str) -> Option<Error> {
        if self.compacting_ids.contains(id) {
            let error = Error::new(ErrorCode::SessionOpen, format!("Hermes is compacting session {id}"));
            return Some(error.hint("wait for the compaction to finish, or copy the session without --move"));
        }
        if self.delegating_ids.contains(id) {
            let error = Error::new(ErrorCode::HasDependents, format!("session {id} has an unfinished delegated task"));
            return Some(error.hint("resume the session until it has the task's result, or copy it without --move"));
        }
        if self.routed_ids.contains(id) {
            let error = Error::new(ErrorCode::SessionOpen, format!("the gateway routes a chat to session {id}"));
            return Some(error.hint("send /new in that chat, or copy the session without --move"));
        }
        None
    }
}
