//! Writing sessions to a WorkBuddy home: the schema check, and the selection of the account.

use std::path::PathBuf;

use rusqlite::Connection;

use super::DATABASE_NAME;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{NativeStore, Warning, WarningCode};
use crate::stores::dialects::codebuddy;
use crate::stores::{Destination, Home};
use crate::support::sqlite::{self, Schema};
use crate::writers::workbuddy::{self, DatabaseSettings};
use crate::writers::{WritePlan, WriteRequest, Writer};

const REQUIRED_COLUMNS: [&str; 7] = ["id", "cwd", "user_id", "title", "status", "created_at", "updated_at"];
const OPTIONAL_COLUMNS: [&str; 2] = ["last_activity_at", "is_playground"];

struct WorkBuddyWriter {
    home: Home,
    /// `None` for portable files, which are not registered.
    database_settings: Option<DatabaseSettings>,
    may_be_running: bool,
}

impl Writer for WorkBuddyWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let mut plan = codebuddy::plan_transcript(&self.home, request)?;
        let Some(settings) = &self.database_settings else { return Ok(plan) };
        plan.registration = workbuddy::render_rows(request, settings);
        plan.store = Some(NativeStore {
            kind: super::AGENT.name,
            home: self.home.root.clone(),
            database: settings.database.clone(),
            account_id: Some(settings.account_id.clone()),
            desktop_database: None,
        });
        if self.may_be_running {
            let message = "WorkBuddy appears to be running; it lists the new session only after a restart";
            plan.warnings.push(Warning::new(WarningCode::RestartNeeded, message));
        }
        Ok(plan)
    }
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = destination.home.clone();
    let database_settings = if destination.is_portable {
        None
    } else {
        Some(read_database_settings(home.join(DATABASE_NAME), destination.account_id.as_deref())?)
    };
    let may_be_running = super::may_be_running(&home.join(DATABASE_NAME));
    Ok(Box::new(WorkBuddyWriter { home, database_settings, may_be_running }))
}

fn read_database_settings(database: PathBuf, requested_account_id: Option<&str>) -> Result<DatabaseSettings> {
    if !database.exists() {
        let cause = "WorkBuddy is not initialised: its database does not exist";
        let error = Error::at(ErrorCode::NotInitialised, database, cause);
        return Err(error.hint("start WorkBuddy once, sign in, quit it, and try again"));
    }
    sqlite::read_snapshot(&database, |connection| {
        let schema = Schema::read(connection, &["sessions", "workspaces"])?;
        let mut columns = REQUIRED_COLUMNS.to_vec();
        columns.extend(OPTIONAL_COLUMNS.into_iter().filter(|column| schema.has_column("sessions", column)));
        schema.check_insertable("sessions", &columns)?;
        let account_id = match requested_account_id {
            Some(account_id) => account_id.to_owned(),
            None => query_unique_account_id(connection)?,
        };
        let workspace_paths = if schema.has_table("workspaces") {
            sqlite::query_column(connection, "SELECT path FROM workspaces WHERE path IS NOT NULL", [])?
        } else {
            Vec::new()
        };
        Ok(DatabaseSettings { database: database.clone(), schema, account_id, workspace_paths })
    })
}

/// The ID is empty if no session has an account. The application lists such a session for every account.
fn query_unique_account_id(connection: &Connection) -> Result<String> {
    let mut account_ids: Vec<String> =
        sqlite::query_column(connection, "SELECT DISTINCT user_id FROM sessions WHERE user_id <> ''", [])?;
    if account_ids.len() > 1 {
        account_ids.sort();
        let cause = format!("WorkBuddy has several accounts: {}", account_ids.join(", "));
        return Err(Error::new(ErrorCode::Ambiguous, cause).hint("choose one with --workbuddy-user-id ID"));
    }
    Ok(account_ids.pop().unwrap_or_default())
}
