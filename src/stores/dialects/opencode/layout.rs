//! Which version's tables a database has, and which of them contain a session.
//!
//! OpenCode 2 copies each session of version 1 once, and leaves the original rows even when it deletes the copy.
//! Version 1 still runs on such a database, and writes only its own tables.

use rusqlite::{Connection, OptionalExtension};

use crate::error::{Error, ErrorCode, Result};
use crate::support::sqlite::Schema;

pub const V1_TEXT_QUERY: &str = "SELECT data FROM part WHERE session_id = ?1";
/// A goal is stored with XML escapes, and the request of a subtask command is stored in the sub-agent's session.
const V2_TEXT_QUERY: &str = "SELECT data FROM session_message WHERE session_id = ?1
    UNION ALL SELECT replace(replace(replace(data, '&lt;', '<'), '&gt;', '>'), '&amp;', '&')
        FROM session_message WHERE session_id = ?1 AND type IN ('synthetic', 'user') AND instr(data, 'untrusted_objective')
    UNION ALL SELECT data FROM session_message WHERE type = 'user' AND session_id IN
        (SELECT data ->> '$.metadata.childID' FROM session_message WHERE session_id = ?1 AND type = 'synthetic')";

/// The major version of the client.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Single(Version),
    /// The tables of both versions. `migration_time` is when the migration started, in Unix milliseconds.
    Upgraded {
        migration_time: i64,
        is_complete: bool,
    },
}

impl Layout {
    pub fn detect(connection: &Connection) -> Result<Self> {
        let schema = Schema::read(connection, &["session", "session_v2", "kv"])?;
        if !schema.has_table("session_v2") {
            return Ok(Self::Single(Version::V1));
        }
        if let Some(column) =
            ["directory", "parent_id"].into_iter().find(|column| !schema.has_column("session_v2", column))
        {
            return Err(Error::new(
                ErrorCode::UnknownSchema,
                format!("the table `session_v2` has no column `{column}`"),
            ));
        }
        if !schema.has_table("session") {
            return Ok(Self::Single(Version::V2));
        }
        let sql = "SELECT time_created, value ->> 'phase' IS 'completed' FROM kv WHERE key = 'migration.v1-v2'";
        let mut state = None;
        if schema.has_table("kv") {
            state = connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
        }
        let (migration_time, is_complete) = state.unwrap_or((i64::MAX, false));
        Ok(Self::Upgraded { migration_time, is_complete })
    }

    pub fn has_tables(self, version: Version) -> bool {
        self == Self::Single(version) || self.get_migration_time().is_some()
    }

    pub fn get_migration_time(self) -> Option<i64> {
        match self {
            Self::Single(_) => None,
            Self::Upgraded { migration_time, .. } => Some(migration_time),
        }
    }

    /// An SQL condition on a row of `session`: that row is current, and not one that version 2 superseded or deleted.
    pub fn build_v1_condition(self) -> String {
        let Self::Upgraded { migration_time, is_complete } = self else { return "1".into() };
        // Version 2 deletes a session's row of `event_sequence` with the session.
        format!(
            "CASE WHEN EXISTS (SELECT 1 FROM session_v2 WHERE id = session.id)
             THEN EXISTS (SELECT 1 FROM message WHERE session_id = session.id AND time_created > {migration_time})
                 AND NOT EXISTS (SELECT 1 FROM session_message WHERE session_id = session.id
                     AND time_created > {migration_time} AND type IN ('user', 'assistant', 'compaction'))
             ELSE NOT {is_complete} OR EXISTS (SELECT 1 FROM event_sequence WHERE aggregate_id = session.id) END"
        )
    }

    /// The version whose tables have the current rows of `session_id`.
    pub fn get_session_version(self, connection: &Connection, session_id: &str) -> Result<Version> {
        if let Self::Single(version) = self {
            return Ok(version);
        }
        let sql = format!("SELECT 1 FROM session WHERE id = ?1 AND {}", self.build_v1_condition());
        Ok(if connection.prepare_cached(&sql)?.exists([session_id])? { Version::V1 } else { Version::V2 })
    }

    /// The version that uses the database: 2 if it has that version's tables, unless version 1 has written last.
    pub fn get_active_version(self, connection: &Connection) -> Result<Version> {
        let migration_time = match self {
            Self::Single(version) => return Ok(version),
            Self::Upgraded { migration_time, .. } => migration_time,
        };
        let sql = "SELECT 1 FROM session WHERE time_updated > ?1
                   AND time_updated > (SELECT coalesce(max(time_updated), 0) FROM session_v2)";
        Ok(if connection.prepare_cached(sql)?.exists([migration_time])? { Version::V1 } else { Version::V2 })
    }

    /// A query for each cell that can contain dialogue of the session `?1`.
    pub fn build_text_query(self, connection: &Connection) -> Result<String> {
        let mut queries = Vec::new();
        if self.has_tables(Version::V1) {
            queries.push(V1_TEXT_QUERY);
        }
        if self.has_tables(Version::V2) {
            queries.push(V2_TEXT_QUERY);
            if connection.table_exists(None, "session_part")? {
                queries.push("SELECT data FROM session_part WHERE session_id = ?1");
            }
        }
        Ok(queries.join(" UNION ALL "))
    }
}
