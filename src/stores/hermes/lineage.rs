//! The rows of `sessions` and their parent relations.
//!
//! A compaction can end a session and continue in a child. Such a *chain* is one conversation, listed by its first ID.

use std::collections::HashSet;

use rusqlite::{Connection, Row};

use crate::error::Result;
use crate::support::sqlite::{self, Schema};

#[derive(Clone, Copy, PartialEq)]
pub enum ParentRelation {
    None,
    Branch,
    Continuation,
    Subagent,
}

pub struct SessionRow {
    pub id: String,
    pub parent_id: Option<String>,
    pub relation: ParentRelation,
    pub has_model: bool,
    pub title: Option<String>,
    pub cwd: Option<String>,
    /// In seconds since the Unix epoch.
    pub last_message_time: Option<f64>,
    is_compacted: bool,
    has_ended: bool,
}

impl SessionRow {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: sqlite::get_text(row, 0).unwrap_or_default(),
            parent_id: sqlite::get_text(row, 1),
            relation: match sqlite::get_bytes(row, 2) {
                b"none" => ParentRelation::None,
                b"branch" => ParentRelation::Branch,
                b"continuation" => ParentRelation::Continuation,
                _ => ParentRelation::Subagent,
            },
            has_model: row.get(3)?,
            title: sqlite::get_text(row, 4),
            cwd: sqlite::get_text(row, 5),
            last_message_time: row.get(6).ok(),
            is_compacted: row.get(7)?,
            has_ended: row.get(8)?,
        })
    }
}

pub struct SessionTable<'a> {
    connection: &'a Connection,
    select_sql: String,
}

impl<'a> SessionTable<'a> {
    pub fn new(connection: &'a Connection) -> Result<Self> {
        let schema = Schema::read(connection, &["sessions"])?;
        let [title, cwd, model, config] = ["title", "cwd", "model", "model_config"]
            .map(|column| if schema.has_column("sessions", column) { format!("s.{column}") } else { "NULL".into() });
        let [delegate_from, branched_from] = ["_delegate_from", "_branched_from"]
            .map(|key| format!("iif(json_valid({config}), json_extract({config}, '$.{key}'), NULL)"));
        let select_sql = format!(
            "SELECT s.id, coalesce(s.parent_session_id, {delegate_from}),
                    CASE WHEN {delegate_from} IS NOT NULL THEN 'subagent'
                         WHEN p.id IS NULL THEN 'none'
                         WHEN {branched_from} IS NOT NULL
                             OR (p.end_reason = 'branched' AND s.started_at >= coalesce(p.ended_at, 0)) THEN 'branch'
                         WHEN p.end_reason = 'compression' AND s.source IS NOT 'tool' THEN 'continuation'
                         ELSE 'subagent' END,
                    {model} IS NOT NULL, {title}, {cwd}, (SELECT max(timestamp) FROM messages WHERE session_id = s.id),
                    s.end_reason IS 'compression', s.ended_at IS NOT NULL
             FROM sessions s LEFT JOIN sessions p ON p.id = s.parent_session_id"
        );
        Ok(Self { connection, select_sql })
    }

    /// The rows that satisfy the SQL `condition`, in which `?1` is `value`.
    fn select_where(&self, condition: &str, value: Option<&str>) -> Result<Vec<SessionRow>> {
        let mut rows = Vec::new();
        sqlite::for_each_row(self.connection, &format!("{} WHERE {condition}", self.select_sql), [value], |row| {
            rows.push(SessionRow::from_row(row)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// All rows if `id_prefix` is `None`.
    pub fn select_by_id_prefix(&self, id_prefix: Option<&str>) -> Result<Vec<SessionRow>> {
        self.select_where(&sqlite::format_prefix_condition("s.id", id_prefix), id_prefix)
    }

    fn find_row(&self, id: &str) -> Result<Option<SessionRow>> {
        Ok(self.select_where("s.id = ?1", Some(id))?.pop())
    }

    /// The chain that contains the session `id`, oldest first. Empty if there is no such session.
    pub fn find_chain(&self, id: &str) -> Result<Vec<SessionRow>> {
        match self.find_row(id)? {
            Some(row) => self.expand_chain(row),
            None => Ok(Vec::new()),
        }
    }

    /// The chain that contains `row`, oldest first.
    pub fn expand_chain(&self, row: SessionRow) -> Result<Vec<SessionRow>> {
        let mut visited_ids = HashSet::from([row.id.clone()]);
        let mut chain = vec![row];
        while let Some(SessionRow { relation: ParentRelation::Continuation, parent_id: Some(parent_id), .. }) =
            chain.last()
            && let Some(parent) = self.find_row(parent_id)?
            && visited_ids.insert(parent.id.clone())
        {
            chain.push(parent);
        }
        chain.reverse();
        while let Some(last) = chain.last()
            && last.is_compacted
            && let Some(continuation) = self.find_continuation(&last.id)?
            && visited_ids.insert(continuation.id.clone())
        {
            chain.push(continuation);
        }
        Ok(chain)
    }

    /// A race can create two continuations. The client prefers a compacted one, then an open one, then the newest.
    fn find_continuation(&self, parent_id: &str) -> Result<Option<SessionRow>> {
        let children = self.select_where("s.parent_session_id = ?1 ORDER BY s.started_at, s.id", Some(parent_id))?;
        let continuations = children.into_iter().filter(|child| child.relation == ParentRelation::Continuation);
        Ok(continuations
            .max_by_key(|row| (row.is_compacted, !row.has_ended, row.last_message_time.unwrap_or(0.0) as i64)))
    }
}
