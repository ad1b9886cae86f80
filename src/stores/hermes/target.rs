//! Checks Hermes's database, and plans the rows of a new session.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use rusqlite::Connection;

use super::paths::DATABASE_FILE;
use super::titles::{TitleAllocator, UniqueTitle};
use super::{AGENT, append};
use crate::changes::AppendPlan;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{NativeStore, Warning, WarningCode};
use crate::stores::Destination;
use crate::support::sqlite::{self, Schema};
use crate::writers::hermes::{MESSAGE_COLUMNS, SESSION_COLUMNS, render_rows};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct HermesWriter {
    home: PathBuf,
    database: PathBuf,
    titles: TitleAllocator,
}

pub fn generate_session_id(now: Timestamp) -> String {
    // Six random digits would collide among the thousand sessions of a batch that share a second.
    static COUNTER: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..).into());
    let local_time = now.to_zoned_datetime(jiff::tz::TimeZone::system());
    let suffix = COUNTER.fetch_add(0x9e_3779, Ordering::Relaxed) & 0xff_ffff;
    format!("{}_{suffix:06x}", local_time.strftime("%Y%m%d_%H%M%S"))
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = &destination.home;
    let database = home.join(DATABASE_FILE);
    if !database.exists() {
        let cause = format!("Hermes is not initialised: {DATABASE_FILE} does not exist");
        return Err(
            Error::at(ErrorCode::NotInitialised, database, cause).hint("start `hermes` once, quit it, and try again")
        );
    }
    let titles = sqlite::read_snapshot(&database, |connection| {
        check_schema(connection)?;
        TitleAllocator::read(connection)
    })?;
    Ok(Box::new(HermesWriter { home: home.root.clone(), database, titles }))
}

fn check_schema(connection: &Connection) -> Result<()> {
    let schema = Schema::read(connection, &["sessions", "messages"])?;
    schema
        .check_insertable("sessions", &SESSION_COLUMNS)
        .and_then(|()| schema.check_insertable("messages", &MESSAGE_COLUMNS))
        .map_err(|error| error.hint("update Hermes and start it once, which upgrades its database; or update asb"))
}

impl Writer for HermesWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let UniqueTitle { title, is_numbered } = self.titles.allocate_title(request.title());
        let mut warnings = Vec::new();
        if is_numbered {
            let message = "Hermes requires unique titles, so a number is appended to the title";
            warnings.push(Warning::new(WarningCode::TitleNumbered, message));
        }
        let stored_title = Some(title.clone().unwrap_or_default());
        let store = NativeStore::new(AGENT.name, &self.home, &self.database);
        Ok(WritePlan {
            stored_title,
            warnings,
            ..WritePlan::from_rows(store, render_rows(request, &self.database, title)?)
        })
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        append::plan_append(base.path, request)
    }
}
