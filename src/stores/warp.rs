//! Warp: two tables in the terminal's database. Its other tables, with shell history and settings, are never read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde::Deserialize;

use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::dialogue::Role;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{DialogueBuilder, ParsedSession, warp};
use crate::support::sqlite::{self, Schema};
use crate::support::{json, text, time};

pub static AGENT: Agent = Agent {
    name: "warp",
    label: "Warp",
    version: "2026.08",
    evidence: Evidence::VendorSource,
    store: &Warp,
    target: None,
};

struct Warp;

/// The databases of the desktop application and of the TUI client.
const DATABASE_PATHS: [&str; 2] = ["warp.sqlite", "tui/warp.sqlite"];
const CONVERSATION_TABLE: &str = "agent_conversations";

/// The record also contains a server token, which is never read.
#[derive(Default, Deserialize)]
struct ConversationData {
    parent_conversation_id: Option<String>,
    parent_agent_id: Option<String>,
}

#[derive(Default, Deserialize)]
struct ConversationSummary {
    title: Option<String>,
    initial_working_directory: Option<String>,
}

/// Reads the fields that `entry` lacks from the first messages. `None` if the conversation has no messages.
fn fill_missing_metadata(
    connection: &Connection,
    entry: SessionEntry,
    needs_title: bool,
) -> Result<Option<SessionEntry>> {
    if entry.cwd.is_some() && (entry.title.is_some() || !needs_title) {
        return Ok(Some(entry));
    }
    let ParsedSession { dialogue, stats, .. } = warp::read_conversation_prefix(connection, &entry.id)?;
    if stats.record_count == 0 {
        return Ok(None);
    }
    let mut title = entry.title.or(dialogue.title);
    if title.is_none() && needs_title {
        let prompt = dialogue.messages.into_iter().find(|message| message.role == Role::User);
        title = prompt.map(|prompt| SessionEntry::title_from_prompt(prompt.text));
    }
    Ok(Some(SessionEntry { title, cwd: entry.cwd.or(dialogue.cwd), ..entry }))
}

fn list_database(database: &Path, query: &ListQuery) -> Result<Listing> {
    let mut listing = Listing::default();
    sqlite::read_snapshot(database, |connection| {
        let schema = Schema::read(connection, &[CONVERSATION_TABLE, "agent_tasks"])?;
        if !schema.has_table(CONVERSATION_TABLE) || !schema.has_table("agent_tasks") {
            return Ok(());
        }
        let id_condition = sqlite::format_prefix_condition("conversation_id", query.id_prefix);
        let ids_with_tasks: HashSet<String> = sqlite::query_column(
            connection,
            &format!("SELECT conversation_id FROM agent_tasks WHERE {id_condition}"),
            [query.id_prefix],
        )?;
        let summary_column = schema.column_or_null(CONVERSATION_TABLE, "summary");
        let sql = format!(
            "SELECT conversation_id, conversation_data, last_modified_at, {summary_column}
             FROM {CONVERSATION_TABLE} WHERE {id_condition}"
        );
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            let Some(id) = sqlite::get_text(row, 0).filter(|id| ids_with_tasks.contains(id)) else { return Ok(()) };
            let data: ConversationData = json::parse_document(sqlite::get_bytes(row, 1)).unwrap_or_default();
            let summary: ConversationSummary = json::parse_document(sqlite::get_bytes(row, 3)).unwrap_or_default();
            let display_path = database.join(&id);
            let entry = SessionEntry {
                id,
                path: database.to_owned(),
                is_in_shared_file: true,
                title: text::non_blank(summary.title),
                cwd: text::non_blank(summary.initial_working_directory),
                updated: sqlite::get_text(row, 2).and_then(|time| time::parse_timestamp(&time)),
                parent_id: text::non_blank(data.parent_conversation_id).or(text::non_blank(data.parent_agent_id)),
                unique_id: None,
            };
            listing.add_result(&display_path, fill_missing_metadata(connection, entry, query.needs_titles));
            Ok(())
        })
    })?;
    Ok(listing)
}

impl Store for Warp {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        const SUPPORT_DIRECTORY: &str = "Library/Application Support/dev.warp.Warp-Stable";
        match std::env::consts::OS {
            "windows" => vec![env.get_local_app_data().join("warp").join("Warp").join("data")],
            "macos" => vec![
                env.join_home(&format!("Library/Group Containers/2BBY89MBSN.dev.warp/{SUPPORT_DIRECTORY}")),
                env.join_home(SUPPORT_DIRECTORY),
            ],
            _ => vec![env.get_xdg_state_home().join("warp-terminal")],
        }
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &DATABASE_PATHS
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let mut listing = Listing::default();
        for relative_path in DATABASE_PATHS {
            let database = home.join(relative_path);
            if query.matches_path(&database) && database.exists() {
                listing = listing.merge(Listing::from_result(&database, list_database(&database, query)));
            }
        }
        Ok(listing)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(
            prefix.has_column(CONVERSATION_TABLE, "conversation_data") && prefix.has_column("agent_tasks", "task"),
        )
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        list_database(path, query)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        sqlite::read_snapshot(&session.path, |connection| warp::read_conversation(connection, &session.id, builder))?;
        // The listing's values, which come from the conversation's row, take precedence over those in the tasks.
        if session.title.is_some() {
            builder.title = None;
        }
        if session.cwd.is_some() {
            builder.cwd = None;
        }
        Ok(())
    }
}
