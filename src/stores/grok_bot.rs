//! Grok Bot: the desktop application's chat cache, and the databases on a bot's host. Read-only.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::last_time::find_last_time;
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::env::Env;
use crate::error::Result;
use crate::readers::grok_bot::{CachedReplica, ENTRIES_TABLE};
use crate::readers::{self, DialogueBuilder};
use crate::support::json_prefix::JsonPrefix;
use crate::support::prefilter::Prefilter;
use crate::support::sqlite::{self, Schema};
use crate::support::time::{self, Time};
use crate::support::{files, json};

pub static AGENT: Agent = Agent {
    name: "grok-bot",
    label: "Grok Bot",
    version: "0.66",
    evidence: Evidence::Reported,
    store: &GrokBot,
    target: None,
};

struct GrokBot;

const CACHE_DIRECTORY: &str = "sand-client-persistence";
const BOTS_DIRECTORY: &str = "agents";
const TIME_KEY: &str = "timestampMs";
const ACCOUNT_KEY_PREFIX: &str = "sand.client.slice.account.";
/// A replica without entries is smaller than this, so a listing need not parse a larger one.
const MAX_EMPTY_REPLICA_SIZE: u64 = 256;

#[derive(Default, Deserialize)]
struct Roster {
    value: RosterValue,
}

#[derive(Default, Deserialize)]
struct RosterValue {
    rows: Vec<BotProfile>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BotProfile {
    id: String,
    name: Option<String>,
    last_activity_at: Time,
}

/// The storage key of a cached chat.
struct ChatKey {
    account: String,
    bot_id: String,
}

impl ChatKey {
    /// Decodes the base32 file name of `blob`. `None` if the blob is not a chat.
    /// Other blobs contain account data, so only the roster among them is ever opened.
    fn from_path(blob: &Path) -> Option<Self> {
        let stem = files::get_name(blob).strip_suffix(".blob")?.to_ascii_uppercase();
        let key = String::from_utf8(data_encoding::BASE32_NOPAD.decode(stem.as_bytes()).ok()?).ok()?;
        let (account, bot_id) = key.strip_prefix(ACCOUNT_KEY_PREFIX)?.split_once(".transcript.replicas.")?;
        Some(Self { account: account.into(), bot_id: bot_id.into() })
    }
}

/// The bots of `account`, by ID. Empty if the roster is unreadable, in which case the chats have no titles.
fn read_roster(directory: &Path, account: &str) -> HashMap<String, BotProfile> {
    let key = format!("{ACCOUNT_KEY_PREFIX}{account}.roster.last-roster");
    let file_name = data_encoding::BASE32_NOPAD.encode(key.as_bytes()).to_ascii_lowercase() + ".blob";
    let roster: Roster = json::read_file(&directory.join(file_name)).unwrap_or_default();
    roster.value.rows.into_iter().map(|bot| (bot.id.clone(), bot)).collect()
}

/// Sets the title and the update time of `entry`.
fn add_metadata(entry: SessionEntry, bot: Option<&BotProfile>) -> SessionEntry {
    let last_entry_time = if is_database(&entry.path) { None } else { find_last_time(&entry.path, TIME_KEY, |_| true) };
    let updated = last_entry_time.or(bot.and_then(|bot| bot.last_activity_at.0)).or(entry.updated);
    SessionEntry { title: bot.and_then(|bot| bot.name.clone()), updated, ..entry }
}

fn is_empty_replica(blob: &Path) -> bool {
    let replica = files::read_with_limit(blob, MAX_EMPTY_REPLICA_SIZE)
        .ok()
        .and_then(|bytes| json::parse_document::<CachedReplica>(&bytes).ok());
    replica.is_some_and(|replica| replica.value.entries.is_empty())
}

fn list_cache(directory: &Path, query: &ListQuery) -> Result<Vec<SessionEntry>> {
    let mut chats = Vec::new();
    for blob in files::list_directory(directory)? {
        if query.matches_path(&blob)
            && let Some(ChatKey { account, bot_id }) = ChatKey::from_path(&blob)
            && query.matches_id(&bot_id)
            && !is_empty_replica(&blob)
        {
            chats.push((account, SessionEntry::from_file(bot_id, &blob)));
        }
    }
    // If two accounts have the same chat, the newer file is listed.
    chats.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.updated));
    let mut listed_ids = HashSet::new();
    let mut rosters = HashMap::new();
    let mut entries = Vec::new();
    for (account, entry) in chats {
        if listed_ids.insert(entry.id.clone()) {
            let roster = rosters.entry(account).or_insert_with_key(|account| read_roster(directory, account));
            let bot = roster.get(&entry.id);
            entries.push(add_metadata(entry, bot));
        }
    }
    Ok(entries)
}

fn read_database_entry(database: &Path) -> Result<Option<SessionEntry>> {
    let profile = json::read_file::<BotProfile>(&database.with_file_name("profile.json")).ok();
    let entry =
        add_metadata(SessionEntry::from_file(files::get_name(files::get_parent(database)), database), profile.as_ref());
    sqlite::read_snapshot(database, |connection| {
        if !Schema::read(connection, &[ENTRIES_TABLE])?.has_table(ENTRIES_TABLE) {
            return Ok(None);
        }
        let mut statement =
            connection.prepare(&format!("SELECT entry FROM {ENTRIES_TABLE} ORDER BY seq DESC LIMIT 1"))?;
        let mut rows = statement.query([])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let millis = JsonPrefix::new(sqlite::get_bytes(row, 0)).get(TIME_KEY).and_then(JsonPrefix::decode);
        Ok(Some(SessionEntry { updated: millis.and_then(time::from_number).or(entry.updated), ..entry }))
    })
}

fn is_database(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "db")
}

fn is_replica(prefix: &FilePrefix) -> bool {
    ["schemaVersion", "value", "entries", "kind"].iter().all(|token| prefix.has_token(token))
        && json::read_file::<CachedReplica>(prefix.path).is_ok()
}

impl Store for GrokBot {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_config_directory().join("Grok Bot"), env.join_home("agent-data")]
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join(CACHE_DIRECTORY).exists() || home.join(BOTS_DIRECTORY).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[CACHE_DIRECTORY, BOTS_DIRECTORY]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        let bots = files::list_directory(&home.join(BOTS_DIRECTORY))?
            .into_iter()
            .filter(|bot| query.matches_id(files::get_name(bot)));
        let databases = bots.map(|bot| bot.join("store.db")).filter(|path| query.matches_path(path) && path.exists());
        let cached = Listing::from(list_cache(&home.join(CACHE_DIRECTORY), query)?);
        Ok(cached.merge(Listing::from_files(databases.collect(), read_database_entry)))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(
            ChatKey::from_path(prefix.path).is_some()
                || is_replica(prefix)
                || (is_database(prefix.path) && prefix.has_column(ENTRIES_TABLE, "entry")),
        )
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let entry = match ChatKey::from_path(path) {
            Some(ChatKey { account, bot_id }) => {
                let roster = read_roster(files::get_parent(path), &account);
                Some(add_metadata(SessionEntry::from_file(&bot_id, path), roster.get(&bot_id)))
            }
            None if is_database(path) => read_database_entry(path)?,
            None => Some(add_metadata(SessionEntry::from_file(files::get_stem(path), path), None)),
        };
        Ok(Vec::from_iter(entry).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if is_database(&session.path) {
            readers::grok_bot::read_database(&session.path, builder)
        } else {
            readers::grok_bot::read_replica(&session.path, builder)
        }
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        Ok(is_database(&session.path) || prefilter.may_match_file(&session.path)?)
    }
}
