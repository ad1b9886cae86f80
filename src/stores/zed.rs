//! Zed's built-in agent: one database with a row for each thread.

use std::io::Read;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::{DialogueBuilder, zed};
use crate::support::json_prefix::JsonPrefix;
use crate::support::sqlite::{self, Schema};
use crate::support::{compression, files, text, time};

pub static AGENT: Agent =
    Agent { name: "zed", label: "Zed", version: "1.36", evidence: Evidence::VendorSource, store: &Zed, target: None };

struct Zed;

const DATABASE_PATH: &str = "threads/threads.db";
const MAX_DETECTION_BYTES: u64 = 256 << 10;

/// `None` for a blank title and for the client's placeholder.
fn filter_title(stored_title: Option<String>) -> Option<String> {
    text::non_blank(stored_title).filter(|title| title != "New Thread")
}

/// `paths` has one directory on every line.
fn get_first_directory(paths: Option<String>) -> Option<String> {
    text::non_blank(paths?.lines().next()).map(str::to_owned)
}

fn with_thread_data<T>(connection: &Connection, id: &str, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let mut statement = connection.prepare_cached("SELECT data FROM threads WHERE id = ?1")?;
    let mut rows = statement.query([id])?;
    match rows.next()? {
        Some(row) => read(sqlite::get_bytes(row, 0)),
        None => Err(Error::new(ErrorCode::NotFound, format!("thread {id} no longer exists in the database"))),
    }
}

fn list_database(path: &Path, query: &ListQuery) -> Result<Vec<SessionEntry>> {
    // An older thread has its directory only in its document, which an unfiltered listing does not decompress.
    let needs_cwd = query.project.is_some() || query.id_prefix.is_some();
    sqlite::read_snapshot(path, |connection| {
        let schema = Schema::read(connection, &["threads"])?;
        let id_condition = sqlite::format_prefix_condition("id", query.id_prefix);
        let sql = format!(
            "SELECT id, summary, updated_at, {} FROM threads WHERE {id_condition}",
            ["parent_id", "folder_paths"].map(|column| schema.column_or_null("threads", column)).join(", ")
        );
        let mut entries = Vec::new();
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            let [id, summary, updated_at, parent_id, directories] =
                std::array::from_fn(|column| sqlite::get_text(row, column));
            let Some(id) = id else { return Ok(()) };
            let mut cwd = get_first_directory(directories);
            if cwd.is_none()
                && needs_cwd
                && let Ok(thread) = with_thread_data(connection, &id, zed::parse_metadata)
            {
                cwd = thread.get_cwd();
            }
            entries.push(SessionEntry {
                id,
                path: path.into(),
                is_in_shared_file: true,
                title: filter_title(summary),
                cwd,
                updated: updated_at.as_deref().and_then(time::parse_timestamp),
                parent_id,
                unique_id: None,
            });
            Ok(())
        })?;
        Ok(entries)
    })
}

fn is_thread(json_prefix: &[u8]) -> bool {
    let messages = JsonPrefix::new(json_prefix).get("messages");
    messages
        .is_some_and(|messages| messages.iter_items().take(3).any(|item| item.has_key("User") || item.has_key("Agent")))
}

fn is_compressed_thread(compressed_prefix: &[u8]) -> bool {
    let mut json_prefix = Vec::new();
    // The prefix may end inside a frame. The bytes decompressed before that error are sufficient.
    let _ = compression::decompress_zstd(compressed_prefix)
        .and_then(|json| json.take(MAX_DETECTION_BYTES).read_to_end(&mut json_prefix));
    is_thread(&json_prefix)
}

impl Store for Zed {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        match std::env::consts::OS {
            "windows" => vec![env.get_local_app_data().join("Zed")],
            "macos" => vec![env.get_config_directory().join("Zed")],
            _ => vec![
                env.get_xdg_data_home().join("zed"),
                env.get_directory_or("FLATPAK_XDG_DATA_HOME", ".var/app/dev.zed.Zed/data").join("zed"),
            ],
        }
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join(DATABASE_PATH).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[DATABASE_PATH]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        Ok(list_database(&home.join(DATABASE_PATH), query)?.into())
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(
            is_thread(&prefix.bytes)
                || (prefix.bytes.starts_with(zed::ZSTD_MAGIC) && is_compressed_thread(&prefix.bytes))
                || (prefix.has_column("threads", "data_type") && prefix.has_column("threads", "data")),
        )
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        if sqlite::is_database(path)? {
            return Ok(list_database(path, query)?.into());
        }
        let thread = zed::parse_metadata(&files::read_bytes(path)?)?;
        let entry = SessionEntry::from_file(files::get_stem(path).trim_end_matches(".json"), path);
        let cwd = thread.get_cwd();
        let updated = thread.updated_at.0.or(entry.updated);
        let title = filter_title(thread.title.or(thread.summary));
        Ok(vec![SessionEntry { title, cwd, updated, ..entry }].into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if !session.is_in_shared_file {
            return zed::read_thread(&files::read_bytes(&session.path)?, session.cwd.clone(), builder);
        }
        sqlite::read_snapshot(&session.path, |connection| {
            with_thread_data(connection, &session.id, |data| zed::read_thread(data, session.cwd.clone(), builder))
        })
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if !session.is_in_shared_file {
            return zed::usage::read_usage(&files::read_bytes(&session.path)?, log);
        }
        sqlite::read_snapshot(&session.path, |connection| {
            with_thread_data(connection, &session.id, |data| zed::usage::read_usage(data, log))
        })
    }
}
