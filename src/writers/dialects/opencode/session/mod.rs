//! OpenCode and Kilo: a session as the rows or the export of version 1 or 2.

pub mod v1;
pub mod v2;

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::changes::{Addition, NewRows, row};
use crate::support::sqlite::Schema;
use crate::writers::WriteRequest;

/// An ID starts with a 48-bit counter that has this many ticks for each millisecond.
const TICKS_PER_MILLISECOND: u64 = 4096;
const TICK_MASK: u64 = (1 << 48) - 1;
const ID_SUFFIX_LENGTH: usize = 14;
const SESSION_SLUG: &str = "imported";
/// The provider and model ID that is written where the schema requires one and none is configured.
pub const PLACEHOLDER_MODEL_ID: &str = "imported";

#[derive(Clone)]
pub struct Model {
    pub provider: String,
    pub id: String,
}

impl Model {
    pub fn new_placeholder() -> Self {
        Self { provider: PLACEHOLDER_MODEL_ID.into(), id: PLACEHOLDER_MODEL_ID.into() }
    }

    pub fn is_placeholder(&self) -> bool {
        self.provider == PLACEHOLDER_MODEL_ID || self.id == PLACEHOLDER_MODEL_ID
    }

    /// The `model` field of a session. Without one, the client uses its default.
    fn to_session_field(&self) -> Option<Value> {
        if self.is_placeholder() { None } else { Some(json!({"id": self.id, "providerID": self.provider})) }
    }
}

/// The values that a client of version 1 writes in its own sessions.
#[derive(Clone, Copy)]
pub struct ClientDefaults {
    /// The release that a new session records as its creator.
    pub release: &'static str,
    /// The name of the default agent. With another name, Kilo tells the model that the agent has changed.
    pub agent: &'static str,
}

/// The fields of a session that depend on its working directory, and on the target's store and configuration.
#[derive(Clone)]
pub struct SessionSettings {
    pub project_id: String,
    /// The project's root directory, in the database's path format.
    pub worktree: String,
    pub vcs: Option<&'static str>,
    /// The working directory, in the database's path format.
    pub directory: String,
    /// The working directory relative to `worktree`.
    pub relative_directory: String,
    pub model: Model,
    pub defaults: ClientDefaults,
    /// The client deletes sessions by their update time, so a new session gets the current time.
    pub has_retention: bool,
}

/// The row of `project`, which both versions share.
pub fn render_project_row(
    database: &Path,
    schema: &Schema,
    request: &WriteRequest,
    settings: &SessionSettings,
) -> Addition {
    let row = row! {
        "id" => settings.project_id.as_str(),
        "worktree" => settings.worktree.as_str(),
        "vcs" => settings.vcs,
        "time_created" => request.now.as_millisecond(),
        "time_updated" => request.now.as_millisecond(),
        "sandboxes" => "[]",
    };
    Addition::Rows(NewRows::new(database, "project", [row]).retain_existing_columns(schema))
}

/// The row of `table`, which is `session` or `session_v2`. `release` is the client version that it records.
fn render_session_row(
    database: &Path,
    table: &'static str,
    release: &str,
    request: &WriteRequest,
    settings: &SessionSettings,
) -> NewRows {
    let update_time = if settings.has_retention { request.now } else { request.get_end_time() };
    let row = row! {
        "id" => request.id,
        "project_id" => settings.project_id.as_str(),
        "slug" => SESSION_SLUG,
        "directory" => settings.directory.as_str(),
        "path" => settings.relative_directory.as_str(),
        "title" => request.title(),
        "version" => release,
        "model" => settings.model.to_session_field().map(|model| model.to_string()),
        "time_created" => request.get_start_time().as_millisecond(),
        "time_updated" => update_time.as_millisecond(),
    };
    NewRows::new(database, table, [row])
}

/// The row from which the client numbers the next event of `session_id`.
pub fn render_sequence_row(database: &Path, session_id: &str, last_sequence: i64) -> Addition {
    let row = row! {"aggregate_id" => session_id, "seq" => last_sequence};
    NewRows::new(database, "event_sequence", [row]).with_delete_key("aggregate_id", session_id)
}

/// The `time` field of an exported session.
fn render_session_times(request: &WriteRequest) -> Value {
    json!({"created": request.get_start_time().as_millisecond(), "updated": request.get_end_time().as_millisecond()})
}

fn to_ticks(time: Timestamp) -> u64 {
    time.as_millisecond().unsigned_abs().wrapping_mul(TICKS_PER_MILLISECOND) & TICK_MASK
}

fn generate_id(prefix: &str, ticks: u64, random: &mut fastrand::Rng) -> String {
    let mut id = format!("{prefix}_{:012x}", ticks & TICK_MASK);
    id.extend((0..ID_SUFFIX_LENGTH).map(|_| random.alphanumeric()));
    id
}

/// The ticks are inverted, so that session IDs sort newest first.
pub fn generate_session_id(now: Timestamp, random: &mut fastrand::Rng) -> String {
    generate_id("ses", !(to_ticks(now) + 1), random)
}
