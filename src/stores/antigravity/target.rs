//! Writing conversations to an Antigravity home, with their index entries.

use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::indexes::{self, SUMMARY_TABLE};
use super::paths::{self, CONVERSATIONS_DIRECTORY};
use super::{CLI, DESKTOP, ide_state, open_state};
use crate::changes::{Addition, NewFile, SessionIndex};
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::manifest::NativeStore;
use crate::readers::antigravity::Client;
use crate::stores::{Destination, Home};
use crate::support::files;
use crate::support::protobuf::Message as Proto;
use crate::support::sqlite::{self, Schema};
use crate::writers::antigravity::{Conversation, SUMMARY_COLUMNS, render_annotation, render_log};
use crate::writers::{WritePlan, WriteRequest, Writer};

struct AntigravityWriter {
    client: Client,
    /// `None` for portable files.
    store: Option<TargetStore>,
}

/// A home that has been checked for writing.
struct TargetStore {
    client: Client,
    home: Home,
    /// `None` for the CLI.
    state_db: Option<PathBuf>,
    /// `None` if the summary database does not exist.
    summary_schema: Option<Schema>,
    caches: Vec<SummaryCache>,
}

struct SummaryCache {
    index: SessionIndex,
    /// Whether it records the mtime of each database. The application hides a conversation whose file is newer.
    has_mtimes: bool,
}

pub fn create_writer(client: Client, destination: &Destination) -> Result<Box<dyn Writer>> {
    let store = if destination.is_portable { None } else { Some(TargetStore::open(client, &destination.home)?) };
    Ok(Box::new(AntigravityWriter { client, store }))
}

impl Writer for AntigravityWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let conversation = Conversation::new(request, self.client);
        Ok(match &self.store {
            Some(store) => store.plan_conversation(request, &conversation)?,
            None => WritePlan {
                manifest_title: Some(request.title().into()),
                ..WritePlan::from_file(request.get_path_or(PathBuf::new), conversation.render_database()?)
            },
        })
    }
}

fn check_exists(path: &Path, hint: &str) -> Result<()> {
    path.exists().ok_or_else(|| {
        let cause = format!("Antigravity is not initialised: `{}` does not exist", files::get_name(path));
        Error::at(ErrorCode::NotInitialised, path, cause).hint(hint)
    })
}

/// Checks that `table` is intact and accepts a row with `columns`.
fn check_table(connection: &Connection, table: &str, columns: &[&str]) -> Result<Schema> {
    let schema = Schema::read(connection, &[table])?;
    schema.check_insertable(table, columns)?;
    let status: String = connection.query_row(&format!("PRAGMA quick_check({table})"), [], |row| row.get(0))?;
    if status != "ok" {
        let cause = format!("table `{table}` is corrupt: it fails `PRAGMA quick_check`");
        return Err(Error::new(ErrorCode::Unreadable, cause).hint("start Antigravity, so that it can repair the index"));
    }
    Ok(schema)
}

/// Checks that the IDE has initialised `home`, and returns the path of its state database.
fn check_ide_home(home: &Home) -> Result<PathBuf> {
    let hint = "start the IDE once, send a prompt, quit it, and try again";
    check_exists(&home.join("installation_id"), hint)?;
    check_exists(&home.join(CONVERSATIONS_DIRECTORY), hint)?;
    let state_db = ide_state::require_state_db(home, "--target-state-db")?;
    check_exists(&state_db, &format!("{hint}; or pass the path of its state.vscdb as --target-state-db"))?;
    Ok(state_db)
}

impl SummaryCache {
    fn read(index: SessionIndex) -> Result<Self> {
        let bytes = ignore_not_found(files::read_bytes(&index.file))?.unwrap_or_default();
        let Ok(content) = Proto::parse(&bytes) else {
            return Err(Error::at(ErrorCode::UnknownSchema, &index.file, "the summary cache is not valid protobuf"));
        };
        Ok(Self { has_mtimes: content.has_field(2), index })
    }
}

impl TargetStore {
    fn open(client: Client, home: &Home) -> Result<Self> {
        let summary_database = indexes::get_summary_database(home);
        let mut cache_indexes = Vec::from(indexes::get_caches(home));
        let mut state_db = None;
        match client {
            Client::Cli => {
                check_exists(&summary_database, "run `agy` once, send a prompt, quit it, and try again")?;
                cache_indexes.truncate(1);
            }
            Client::Desktop => {
                state_db = Some(check_ide_home(home)?);
                cache_indexes.retain(|index| index.file.exists());
            }
        }
        open_state::check_not_running(home, state_db.as_deref(), ErrorCode::Locked)?;
        if let Some(state_db) = &state_db {
            sqlite::read_snapshot(state_db, |connection| {
                check_table(connection, ide_state::ITEM_TABLE, &["key", "value"])?;
                ide_state::check_indexes(connection)
            })?;
        }
        let columns: Vec<&str> = SUMMARY_COLUMNS.split_whitespace().collect();
        let summary_schema = ignore_not_found(sqlite::read_snapshot(&summary_database, |connection| {
            check_table(connection, SUMMARY_TABLE, &columns)
        }))?;
        let caches = cache_indexes.into_iter().map(SummaryCache::read).collect::<Result<_>>()?;
        Ok(Self { client, home: home.clone(), state_db, summary_schema, caches })
    }

    fn plan_conversation(&self, request: &WriteRequest, conversation: &Conversation) -> Result<WritePlan> {
        let Self { client, home, state_db, .. } = self;
        let id = request.id;
        let path = home.join(&format!("{CONVERSATIONS_DIRECTORY}/{id}.db"));
        let logs_directory = home.join(&format!("brain/{id}/.system_generated/logs"));
        let log = NewFile::new(&logs_directory.join("transcript.jsonl"), render_log(request)?);
        let full_log = NewFile::new(&logs_directory.join("transcript_full.jsonl"), log.content.clone());
        let annotation = NewFile::new(&paths::get_annotation_path(home, id), render_annotation(request.title()));
        let database =
            NewFile { modified: Some(conversation.modified), ..NewFile::new(&path, conversation.render_database()?) };
        let content = [log, full_log, annotation, database].map(Addition::File).into();
        let store = NativeStore::new(
            if *client == Client::Cli { CLI.name } else { DESKTOP.name },
            &home.root,
            &state_db.clone().unwrap_or_else(|| indexes::get_summary_database(home)),
        );
        let registration = self.plan_registration(id, conversation)?;
        Ok(WritePlan { path, content, registration, store: Some(store), ..WritePlan::default() })
    }

    fn plan_registration(&self, id: &str, conversation: &Conversation) -> Result<Vec<Addition>> {
        let mut additions = Vec::new();
        if let Some(schema) = &self.summary_schema {
            let database = indexes::get_summary_database(&self.home);
            let row = conversation.render_summary_row(&database, SUMMARY_TABLE, files::get_name(&self.home.root))?;
            additions.push(row.retain_existing_columns(schema).with_delete_key("conversation_id", id));
        }
        for cache in &self.caches {
            let entry = conversation.render_cache_entry(cache.has_mtimes);
            additions.push(Addition::Entry(cache.index.clone().new_entry(id, entry)));
        }
        if let Some(state_db) = &self.state_db {
            let summary_entry = conversation.render_ide_summary_entry();
            additions.push(Addition::Entry(ide_state::get_summary_index(state_db).new_entry(id, summary_entry)));
            additions.push(ide_state::get_chat_index(state_db).add_json(id, &conversation.render_ide_chat_entry())?);
        }
        Ok(additions)
    }
}
