//! The stores of OpenCode and Kilo, and the parts of their layout that ZCode shares.

mod append;
mod client;
mod detection;
mod layout;
mod list;
mod native;
mod open_state;
mod paths;
mod project;
mod removal;
mod removal_v2;
mod settings;
mod target;

use rusqlite::Connection;

use crate::activity::usage::UsageLog;
use crate::changes::SessionArtifacts;
use crate::error::Result;
use crate::manifest::MANIFEST_SUFFIX;
use crate::readers::DialogueBuilder;
use crate::readers::dialects::opencode::{Export, usage, v1, v2};
use crate::stores::{Home, Session};
use crate::support::sqlite;

pub use client::Client;
pub use detection::{FormatVariant, detect_variant};
pub use layout::{Layout, V1_TEXT_QUERY, Version};
pub use list::{
    IS_API_SESSION_SQL, V1_LAST_MESSAGE_TIME_SQL, create_export_entry, create_row_entry, list_file, list_sessions,
    read_session_file_entry,
};
pub use paths::{SESSION_FILES_DIRECTORY, get_data_directory, get_storage_directory};
pub use project::Project;
pub use removal::plan_removals;
pub use settings::find_config;
pub use target::{build_resume_command, create_writer, generate_session_id};

/// A query for each cell that can contain dialogue of the session `?1`.
pub fn build_text_query(connection: &Connection) -> Result<String> {
    Layout::detect(connection)?.build_text_query(connection)
}

/// Reads a session from a database, from the files of an older release, or from an export.
pub fn read_session(session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
    let Session { id, path, .. } = session;
    if session.is_in_shared_file {
        return sqlite::read_snapshot(path, |connection| read_rows(connection, id, builder));
    }
    if let Some(storage_directory) = get_storage_directory(path) {
        return v1::read_files(storage_directory, path, builder);
    }
    let export: Export = builder.read_json_file(path)?;
    if export.is_version_2() { v2::read_export(export, builder) } else { v1::read_export(export, builder) }
}

fn read_rows(connection: &Connection, session_id: &str, builder: &mut DialogueBuilder) -> Result<()> {
    let layout = Layout::detect(connection)?;
    match layout.get_session_version(connection, session_id)? {
        Version::V1 => v1::read_rows(connection, session_id, layout.has_tables(Version::V2), builder),
        Version::V2 => v2::read_rows(connection, session_id, layout.get_migration_time(), builder),
    }
}

/// Reads the usage of a session in any of the forms that [`read_session`] accepts.
pub fn read_usage(session: &Session, log: &mut UsageLog) -> Result<()> {
    let Session { id, path, .. } = session;
    if !session.is_in_shared_file {
        let message_directory = get_storage_directory(path).map(|directory| directory.join("message").join(id));
        return usage::read_document(path, message_directory.as_deref(), log);
    }
    sqlite::read_snapshot(path, |connection| match Layout::detect(connection)?.get_session_version(connection, id)? {
        Version::V1 => usage::read_v1_rows(connection, id, log),
        Version::V2 => usage::read_v2_rows(connection, id, log),
    })
}

/// Adds the export and the manifest that asb's Python predecessor stored for each session that it imported.
pub fn add_legacy_import_files(artifacts: &mut SessionArtifacts, home: &Home, session_id: &str) {
    for suffix in ["", MANIFEST_SUFFIX] {
        artifacts.add_child_path(&home.join("asb-imports"), &format!("{session_id}.json{suffix}"));
    }
}
