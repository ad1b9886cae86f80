//! Cursor's CLI: a tree of content-addressed blobs, whose turns contain the dialogue without markup.

mod activity;
mod blobs;
mod fields;
mod markup;
pub mod record;
mod tools;

use std::path::Path;

use data_encoding::HEXLOWER_PERMISSIVE;
use rusqlite::Connection;
use serde::Deserialize;

use self::blobs::BlobReader;
use self::fields::{agent_turn, root, turn};
use self::record::PendingQuestions;
use super::{DialogueBuilder, Event, ReadOptions};
use crate::dialogue::{Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{Counter, WarningCode};
use crate::support::protobuf::Message as ProtoMessage;
use crate::support::time::Time;
use crate::support::{json, project_paths, sqlite, text};

/// The number of leading turns or context messages that a listing searches for a prompt.
const MAX_PROMPT_SEARCH_COUNT: usize = 8;
/// The number of leading context messages that a listing searches for `<user_info>`.
const MAX_CWD_SEARCH_COUNT: usize = 4;

/// The record in the `meta` table. It also contains an encryption key, which is never deserialized.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionMetadata {
    pub agent_id: Option<String>,
    pub name: Option<String>,
    #[serde(default)]
    pub created_at: Time,
    pub latest_root_blob_id: Option<String>,
    workspace_path: Option<String>,
}

impl SessionMetadata {
    /// `None` for a session that never started.
    pub fn read(connection: &Connection) -> Result<Option<Self>> {
        let mut metadata = None;
        sqlite::for_each_row(connection, "SELECT value FROM meta WHERE key = '0'", [], |row| {
            let stored = sqlite::get_bytes(row, 0);
            let decoded = HEXLOWER_PERMISSIVE.decode(stored.trim_ascii());
            metadata = Some(json::parse_document(decoded.as_deref().unwrap_or(stored))?);
            Ok(())
        })?;
        Ok(metadata)
    }
}

pub fn read_database(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    sqlite::read_snapshot(path, |connection| {
        let metadata = SessionMetadata::read(connection)?
            .ok_or_else(|| Error::new(ErrorCode::Empty, "the session has no messages: table `meta` has no key `0`"))?;
        let mut reader = BlobReader { connection, builder };
        let root_blob = reader.load_root_blob(metadata.latest_root_blob_id.as_deref().unwrap_or_default())?;
        let root = ProtoMessage::parse(&root_blob)?;
        if root.has_field(root::TURNS) { read_turns(&mut reader, &root) } else { read_context(&mut reader, &root) }
    })
}

fn read_turns(reader: &mut BlobReader, root: &ProtoMessage) -> Result<()> {
    let mut turns = Vec::new();
    for reference in root.iter_repeated(root::TURNS) {
        reader.read_turn(reference, &mut turns)?;
    }
    // The archives also contain the earlier summaries, but not their positions.
    let mut unplaced_count = root.iter_repeated(root::SUMMARY_ARCHIVES).count();
    if let Some((summary, later_prompt_count)) = find_context_summary(reader, root)? {
        turns.insert(turns.len().saturating_sub(later_prompt_count), vec![Event::Message(summary)]);
        unplaced_count = unplaced_count.saturating_sub(1);
    }
    reader.builder.stats.add(Counter::UnplacedSummary, unplaced_count);
    reader.builder.push_events(turns.into_iter().flatten());
    Ok(())
}

/// The summary in the model's context, and the number of prompts after it.
fn find_context_summary(reader: &mut BlobReader, root: &ProtoMessage) -> Result<Option<(Message, usize)>> {
    let mut summary = None;
    for reference in root.iter_repeated(root::CONTEXT_MESSAGES) {
        let events = record::parse_user_events(&reader.load_blob(reference)?.unwrap_or_default());
        for message in events.into_iter().filter_map(Event::into_message) {
            if message.role == Role::Summary {
                summary = Some((message, 0));
            } else if let Some((_, later_prompt_count)) = &mut summary {
                *later_prompt_count += 1;
            }
        }
    }
    Ok(summary)
}

/// Reads the model's context, which is the fallback for a session without turns.
fn read_context(reader: &mut BlobReader, root: &ProtoMessage) -> Result<()> {
    let tool_detail = reader.builder.tool_detail;
    let mut questions = PendingQuestions::default();
    for reference in root.iter_repeated(root::CONTEXT_MESSAGES) {
        let blob = reader.load_required_blob(reference)?;
        match json::parse_with(&blob, |bytes| record::parse_message(bytes, tool_detail)) {
            Ok(decoded) => reader.builder.push_events(questions.resolve_answers(decoded)),
            Err(_) if blob.is_empty() => {}
            Err(_) => reader.builder.stats.increment(Counter::TruncatedRecord),
        }
    }
    Ok(())
}

/// Reads a JSONL file in `agent-transcripts`.
pub fn read_transcript(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut questions = PendingQuestions::default();
    builder.read_jsonl(
        path,
        |line| record::parse_message(line, tool_detail),
        |builder, decoded, _| builder.push_events(questions.resolve_answers(decoded)),
    )?;
    if !questions.is_empty() {
        let message = "the transcript does not contain the answers to the assistant's questions";
        builder.stats.warn(WarningCode::HistoryIncomplete, message);
    }
    Ok(())
}

/// The fields that a listing reads from the blobs.
pub struct ListingFields {
    pub cwd: Option<String>,
    pub first_prompt: Option<String>,
}

/// `None` for a session without messages.
pub fn read_listing_fields(
    connection: &Connection,
    metadata: &SessionMetadata,
    needs_prompt: bool,
) -> Result<Option<ListingFields>> {
    let Some(root_id) = text::non_blank(metadata.latest_root_blob_id.as_ref()) else { return Ok(None) };
    let mut reader = BlobReader { connection, builder: &mut DialogueBuilder::new(ReadOptions::default()) };
    let root_blob = reader.load_root_blob(root_id)?;
    let root = ProtoMessage::parse(&root_blob)?;
    if !root.has_field(root::CONTEXT_MESSAGES) && !root.has_field(root::TURNS) {
        return Ok(None);
    }
    let first_prompt = if needs_prompt { find_first_prompt(&mut reader, &root) } else { None };
    let cwd = text::non_blank(metadata.workspace_path.clone()).or_else(|| find_cwd(&mut reader, &root));
    Ok(Some(ListingFields { cwd, first_prompt }))
}

fn find_first_prompt(reader: &mut BlobReader, root: &ProtoMessage) -> Option<String> {
    let has_turns = root.has_field(root::TURNS);
    let references = root.iter_repeated(if has_turns { root::TURNS } else { root::CONTEXT_MESSAGES });
    references.take(MAX_PROMPT_SEARCH_COUNT).find_map(|reference| {
        let blob = reader.load_blob(reference).ok()??;
        let events = if has_turns {
            let agent_turn = ProtoMessage::parse(&blob).ok()?.get_message(turn::AGENT_TURN).ok()?;
            reader.read_user_message(agent_turn.get_bytes(agent_turn::USER_MESSAGE)).ok()?
        } else {
            record::parse_user_events(&blob)
        };
        events.into_iter().find_map(Event::into_prompt)
    })
}

fn find_cwd(reader: &mut BlobReader, root: &ProtoMessage) -> Option<String> {
    project_paths::from_file_uri(&root.get_text(root::WORKSPACE_URI)).or_else(|| {
        let mut references = root.iter_repeated(root::CONTEXT_MESSAGES).take(MAX_CWD_SEARCH_COUNT);
        references.find_map(|reference| record::parse_workspace_path(&reader.load_blob(reference).ok()??))
    })
}
