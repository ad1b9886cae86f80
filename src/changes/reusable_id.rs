//! The IDs that a client gives to a new session once their session has left its database.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::RowFilter;

/// The ID of a session in a database, and what a restore needs if another session has that ID by then.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReusableId {
    /// Selects the row of the session that has the ID, which is its `value`.
    pub row: RowFilter,
    /// Selects that row only if it belongs to this session.
    pub own_row: RowFilter,
    /// The ID that the session gets if its own is in use. No other session has it.
    pub unique_id: String,
    /// The names of the columns, in any table, that contain a session's ID.
    pub columns: Vec<String>,
}

impl ReusableId {
    /// The ID that the session has in the database; `None` if the database lacks the session.
    pub fn find_stored_id(&self, connection: &Connection) -> rusqlite::Result<Option<&str>> {
        let renamed_row = RowFilter { value: self.unique_id.clone(), ..self.row.clone() };
        if renamed_row.has_rows(connection)? {
            return Ok(Some(&self.unique_id));
        }
        Ok(self.own_row.has_rows(connection)?.then_some(&self.row.value))
    }

    /// The ID under which the session is restored. A repeated restore gets the same result.
    pub fn select_id(&self, connection: &Connection) -> rusqlite::Result<&str> {
        Ok(match self.find_stored_id(connection)? {
            Some(id) => id,
            None if self.row.has_rows(connection)? => &self.unique_id,
            None => &self.row.value,
        })
    }
}
