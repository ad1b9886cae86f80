//! Hermes's JSON files: a document with one session, an export with one in each line, or a gateway's transcript.

use std::fs::File;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::activity::usage::{TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::DialogueBuilder;
use crate::readers::hermes::file;
use crate::stores::multi_session_file::{self, IndexCache, SessionOffsets};
use crate::stores::{FilePrefix, Listing, Session, SessionEntry};
use crate::support::json_prefix::JsonPrefix;
use crate::support::jsonl::LogFile;
use crate::support::time::Time;
use crate::support::{files, json, text};

/// The keys of a snapshot or of `/save`, of a long snapshot with sorted keys, and of an export.
const DOCUMENT_KEY_SETS: [[&str; 3]; 3] = [
    ["session_id", "session_start", "model"],
    ["last_updated", "message_count", "base_url"],
    ["id", "end_reason", "message_count"],
];
const MAX_PROMPT_SEARCH_LINES: usize = 50;

static INDEX_CACHE: IndexCache<DocumentIndex> = IndexCache::new();

#[derive(Default)]
struct DocumentIndex {
    offsets: SessionOffsets,
    /// One for each session that does not parse.
    errors: Vec<Error>,
}

/// An export has the columns of the `sessions` table. A snapshot has only `session_id` and `messages` of these.
#[derive(Deserialize)]
struct SessionDocument<'a> {
    id: Option<String>,
    session_id: Option<String>,
    title: Option<String>,
    cwd: Option<String>,
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct ExportedUsage {
    model: Option<String>,
    billing_provider: Option<String>,
    #[serde(default)]
    started_at: Time,
    input_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    output_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    actual_cost_usd: Option<f64>,
    estimated_cost_usd: Option<f64>,
}

pub fn is_session_file(prefix: &FilePrefix) -> bool {
    let document = JsonPrefix::new(&prefix.bytes);
    DOCUMENT_KEY_SETS.iter().any(|keys| keys.iter().all(|key| document.has_key(key)))
        || prefix.records().iter().any(|record| record["role"] == "session_meta")
}

/// Whether the first object of the file is a message, and not a session.
fn is_transcript(path: &Path) -> Result<bool> {
    Ok(JsonPrefix::new(&FilePrefix::read(path)?.bytes).has_key("role"))
}

pub fn list_sessions(path: &Path) -> Result<Listing> {
    if is_transcript(path)? {
        let log = LogFile::open(path)?;
        let entry = SessionEntry::from_log(files::get_stem(path), &log);
        let title = log.find_first(MAX_PROMPT_SEARCH_LINES, file::parse_prompt)?.map(SessionEntry::title_from_prompt);
        let updated = log.search_backward("\"timestamp\"", |line| Ok(parse_message_time(line)))?.or(entry.updated);
        return Ok(vec![SessionEntry { title, updated, ..entry }].into());
    }
    let (_, index) = INDEX_CACHE.open(path, |file| index_documents(path, file))?;
    let is_in_shared_file = index.offsets.entries().count() + index.errors.len() > 1;
    let entries = index.offsets.entries().map(|entry| SessionEntry { is_in_shared_file, ..entry });
    let mut listing = Listing::from(Vec::from_iter(entries));
    for error in &index.errors {
        listing.add_result(path, Err(error.clone()));
    }
    Ok(listing)
}

pub fn read_session(session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
    match read_document(session)? {
        Some(document) => file::read_document(&document, builder),
        None => file::read_transcript(&session.path, builder),
    }
}

/// Only an export has token counts, which are the session's totals.
pub fn read_usage(session: &Session, log: &mut UsageLog) -> Result<()> {
    let Some(document) = read_document(session)? else { return Ok(()) };
    let usage: ExportedUsage = json::parse_document(&document)?;
    if usage.input_tokens.is_none() {
        return Ok(());
    }
    let model = log.intern_model(usage.model.as_deref(), usage.billing_provider.as_deref());
    let tokens = TokenCounts {
        input: usage.input_tokens,
        cache_read: usage.cache_read_tokens,
        cache_write: usage.cache_write_tokens,
        output: usage.output_tokens,
        reasoning: usage.reasoning_tokens,
    };
    let cost_usd = [usage.actual_cost_usd, usage.estimated_cost_usd].into_iter().flatten().find(|cost| *cost > 0.0);
    let time = usage.started_at.0;
    log.push(UsageRecord { kind: UsageKind::Aggregate, time, model, tokens, cost_usd, ..UsageRecord::default() });
    Ok(())
}

/// The JSON object of `session`; `None` for a transcript.
fn read_document(session: &Session) -> Result<Option<Vec<u8>>> {
    if is_transcript(&session.path)? {
        return Ok(None);
    }
    let (file, index) = INDEX_CACHE.open(&session.path, |file| index_documents(&session.path, file))?;
    index.offsets.read_session_bytes(&session.id, &file).map(Some)
}

/// Indexes the consecutive JSON objects of `file`. After an invalid one, it continues at the next line that starts one.
fn index_documents(path: &Path, file: &File) -> Result<DocumentIndex> {
    let bytes = multi_session_file::read_span(file, 0..file.metadata()?.len())?;
    let mut index = DocumentIndex::default();
    let mut rest = files::strip_bom(&bytes).trim_ascii_start();
    while !rest.is_empty() {
        let start = bytes.len() - rest.len();
        let length = match JsonPrefix::new(rest).get_complete_bytes() {
            Some(document) => document.len(),
            None => memchr::memmem::find(rest, b"\n{").unwrap_or(rest.len()),
        };
        match json::parse_with(&rest[..length], |json| describe_document(path, json)) {
            Ok(entry) => index.offsets.add(entry, start as u64..(start + length) as u64),
            Err(_) => {
                let cause = format!("expected a Hermes session with the array `messages` at byte {start}");
                index.errors.push(Error::at(ErrorCode::Unreadable, path, cause).hint("export or copy the file again"));
            }
        }
        rest = rest[length..].trim_ascii_start();
    }
    Ok(index)
}

fn describe_document(path: &Path, json: &[u8]) -> serde_json::Result<SessionEntry> {
    let SessionDocument { id, session_id, title, cwd, messages } = json::parse_record(json)?;
    let id = text::non_blank(id.or(session_id)).unwrap_or_else(|| files::get_stem(path).into());
    let entry = SessionEntry::from_file(id, path);
    let messages = messages.iter().map(|message| message.get().as_bytes());
    let find_first_prompt = || messages.clone().find_map(|message| file::parse_prompt(message).ok()?);
    Ok(SessionEntry {
        title: text::non_blank(title).or_else(|| find_first_prompt().map(SessionEntry::title_from_prompt)),
        cwd,
        updated: messages.clone().rev().find_map(parse_message_time).or(entry.updated),
        ..entry
    })
}

fn parse_message_time(message: &[u8]) -> Option<Timestamp> {
    JsonPrefix::new(message).get("timestamp")?.decode::<Time>()?.0
}
