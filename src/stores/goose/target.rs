//! Checks Goose's database, and plans the rows of a new session and of appended turns.

use std::path::PathBuf;

use rusqlite::Connection;

use super::paths::DATABASE_LOCATION;
use super::{AGENT, settings};
use crate::changes::AppendPlan;
use crate::dialogue::Message;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::NativeStore;
use crate::stores::Destination;
use crate::support::files;
use crate::support::sqlite::{self, Schema};
use crate::writers::goose::{
    MESSAGE_COLUMNS, SESSION_COLUMNS, SessionEnd, render_continuation, render_export, render_rows,
};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct GooseWriter {
    home: PathBuf,
    database: PathBuf,
    /// `None` for portable files.
    schema: Option<Schema>,
    permission_mode: &'static str,
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = &destination.home;
    let database = home.join(DATABASE_LOCATION);
    let mut schema = None;
    if !destination.is_portable {
        if !database.exists() {
            let cause = "Goose is not initialised: its database does not exist";
            let hint = "start `goose` once, or write a file that it imports with --output";
            return Err(Error::at(ErrorCode::NotInitialised, database, cause).hint(hint));
        }
        schema = Some(sqlite::read_snapshot(&database, read_checked_schema)?);
    }
    let permission_mode = settings::find_permission_mode(home);
    Ok(Box::new(GooseWriter { home: home.root.clone(), database, schema, permission_mode }))
}

fn read_checked_schema(connection: &Connection) -> Result<Schema> {
    let schema = Schema::read(connection, &["sessions", "messages"])?;
    schema
        .check_insertable("sessions", &SESSION_COLUMNS)
        .and_then(|()| schema.check_insertable("messages", &MESSAGE_COLUMNS))
        .map_err(|error| error.hint("update Goose and start it once, which upgrades its database; or update asb"))?;
    Ok(schema)
}

impl Writer for GooseWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let Some(schema) = &self.schema else {
            let path = request.get_path_or(PathBuf::new);
            let path_argument = path.to_string_lossy().into_owned();
            let plan = WritePlan::from_file(path, render_export(request, self.permission_mode)?);
            return Ok(plan.with_resume_command(["goose", "session", "import", &path_argument]));
        };
        let rows = render_rows(request, &self.database, schema, self.permission_mode)?;
        Ok(WritePlan::from_rows(NativeStore::new(AGENT.name, &self.home, &self.database), rows))
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        if !files::is_same_file(base.path, &self.database) {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "it is not in Goose's database"));
        }
        if request.dialogue.messages.iter().any(Message::is_boundary) {
            let cause = "the new turns need a summary, for which Goose rewrites all earlier messages";
            return Err(Error::at(ErrorCode::Unsupported, base.path, cause));
        }
        let sql = "SELECT CAST(created_at AS TEXT), (SELECT max(created_timestamp) FROM messages WHERE session_id = ?1)
                   FROM sessions WHERE id = ?1";
        let end = sqlite::read_snapshot(base.path, |connection| {
            Ok(connection.query_row(sql, [request.id], |row| {
                Ok(SessionEnd { creation_time: row.get(0)?, last_time: row.get(1)? })
            })?)
        })?;
        Ok(AppendPlan { rows: vec![render_continuation(request, base.path, &end)?], ..AppendPlan::default() })
    }
}
