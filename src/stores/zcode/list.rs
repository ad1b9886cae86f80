//! Listing ZCode's sessions from its database, with the titles and deletions in the desktop application's task index.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::paths::StorePaths;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dialects::opencode::{MessageHeader, SessionHeader};
use crate::readers::zcode::EXPORT_FORMAT;
use crate::stores::dialects::opencode::{V1_LAST_MESSAGE_TIME_SQL, create_export_entry, create_row_entry};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::json;
use crate::support::sqlite::{self, Schema};

#[derive(Deserialize)]
struct PortableHeaders {
    format: String,
    schema_version: u32,
    info: SessionHeader,
    #[serde(default)]
    messages: Vec<MessageHeader>,
}

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let StorePaths { database, task_index, .. } = StorePaths::resolve(home);
    if !database.exists() {
        return Ok(Listing::default());
    }
    let (entries, tasks) = rayon::join(
        || list_database(&database, query),
        || task_index.map_or(Ok(HashMap::new()), |task_index| read_tasks(&task_index, query)),
    );
    let mut listing = Listing::from(entries?);
    match tasks {
        Ok(mut tasks) => listing.entries.retain_mut(|entry| {
            let Some(TaskState { title, is_deleted }) = tasks.remove(&entry.id) else { return true };
            entry.title = title.or(entry.title.take());
            !is_deleted
        }),
        Err(error) => listing.add_result(&home.join("v2"), Err(error)),
    }
    Ok(listing)
}

/// The sessions of a standalone database or portable file.
pub fn list_file(path: &Path) -> Result<Listing> {
    if sqlite::is_database(path)? {
        return list_database(path, &ListQuery::default()).map(Listing::from);
    }
    let PortableHeaders { format, schema_version, info, messages } = json::read_file(path)?;
    if format != EXPORT_FORMAT || schema_version != 1 {
        let cause = format!(
            "`format` is {format:?} and `schema_version` is {schema_version}, expected {EXPORT_FORMAT:?} and 1"
        );
        return Err(Error::at(ErrorCode::UnknownSchema, path, cause));
    }
    Ok(vec![create_export_entry(info, &messages, path)].into())
}

/// An SQL expression for the parent of a sub-agent row of `session`. A fork has a `parent_id` too, but is independent.
pub fn build_parent_expression(schema: &Schema) -> String {
    let child_types = "'subagent_child', 'selection_side_chat', 'workflow_child', 'nested_workflow_child'";
    format!("iif({} IN ({child_types}), parent_id, NULL)", schema.column_or_null("session", "task_type"))
}

/// A rename or deletion that the task index records before the session's row does.
struct TaskState {
    title: Option<String>,
    is_deleted: bool,
}

fn read_tasks(task_index: &Path, query: &ListQuery) -> Result<HashMap<String, TaskState>> {
    sqlite::read_snapshot(task_index, |connection| {
        let schema = Schema::read(connection, &["tasks"])?;
        let [renamed_column, deleted_column] =
            ["title_overridden", "deleted"].map(|column| schema.column_or_null("tasks", column));
        // The inner query reads only the primary key, and not the rows, which contain the dialogue.
        let sql = format!(
            "SELECT task_id, max(iif({renamed_column} IS 1, title, NULL)), min({deleted_column} IS 1) FROM tasks
             WHERE rowid IN (SELECT rowid FROM tasks WHERE {}) GROUP BY task_id",
            sqlite::format_prefix_condition("task_id", query.id_prefix)
        );
        let mut tasks = HashMap::new();
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            tasks.insert(row.get(0)?, TaskState { title: sqlite::get_text(row, 1), is_deleted: row.get(2)? });
            Ok(())
        })?;
        Ok(tasks)
    })
}

fn list_database(database: &Path, query: &ListQuery) -> Result<Vec<SessionEntry>> {
    sqlite::read_snapshot(database, |connection| {
        let schema = Schema::read(connection, &["session", "session_purge"])?;
        let sql = format!(
            "SELECT id, title, directory, {}, {} FROM session WHERE {} AND {} IS NULL AND id NOT IN ({})",
            V1_LAST_MESSAGE_TIME_SQL,
            build_parent_expression(&schema),
            sqlite::format_prefix_condition("id", query.id_prefix),
            schema.column_or_null("session", "time_deleted"),
            if schema.has_table("session_purge") { "SELECT session_id FROM session_purge" } else { "" },
        );
        let mut entries = Vec::new();
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            entries.push(create_row_entry(database, row));
            Ok(())
        })?;
        Ok(entries)
    })
}
