//! OpenCode 1 and Kilo: rows of `message` and `part`. A pending revert hides the last of them.

use std::path::Path;

use rusqlite::Connection;
use serde::Deserialize;

use super::compaction::{find_compactions, is_summary};
use super::export::Export;
use super::markup::filter_client_text;
use super::plans::insert_plan_messages;
use super::record::{MessageInfo, Part, PartContent, classify_unknown_type};
use super::rows::hash_rows;
use super::steps::{ConvertedStep, Step, TextKind, append_in_context_order, convert_step};
use super::tools::extract_dialogue;
use super::transcript::{Dialect, RowOrder, Transcript};
use crate::dialogue::Role;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event, ToolDetail};
use crate::support::sqlite::{self, Schema};

const DIALECT: Dialect =
    Dialect { row_order: RowOrder::Time, extract_dialogue, decode_result: |_, state| state.decode_result() };

/// The client increments `event_sequence.seq` with each write, so the rows of `event` need not be hashed.
const HASHED_ROWS: [(&str, &str); 6] = [
    ("session", "parent_id = ?1"),
    ("event_sequence", "aggregate_id IN (SELECT ?1 UNION SELECT id FROM session WHERE parent_id = ?1)"),
    ("todo", "session_id = ?1"),
    ("session_input", "session_id = ?1"),
    ("session_message", "session_id = ?1"),
    ("session_context_epoch", "session_id = ?1"),
];

/// The first message, or part, that a pending revert hides.
#[derive(Deserialize)]
pub(super) struct RevertPoint {
    #[serde(rename = "messageID")]
    pub message_id: String,
    #[serde(rename = "partID")]
    part_id: Option<String>,
}

/// The error for a session that has only `session_message` rows.
pub fn new_api_session_error(session_id: &str) -> Error {
    let cause =
        format!("session {session_id} was created through the /api/session routes, whose records are not supported");
    Error::new(ErrorCode::Unsupported, cause).hint("continue it in its client")
}

/// If the database `is_upgraded`, `session_message` belongs to version 2 and is not inspected.
pub fn read_rows(
    connection: &Connection,
    session_id: &str,
    is_upgraded: bool,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let transcript = Transcript::from_rows(connection, session_id, DIALECT, builder)?;
    hash_rows(connection, &HASHED_ROWS, session_id, builder)?;
    let schema = Schema::read(connection, &["session_message"])?;
    if schema.has_table("session_message") && !is_upgraded {
        let data_column = schema.column_or_null("session_message", "data");
        let sql = format!("SELECT type, {data_column} FROM session_message WHERE session_id = ?1");
        sqlite::for_each_row(connection, &sql, [session_id], |row| {
            if transcript.steps.is_empty() {
                return Err(new_api_session_error(session_id));
            }
            builder.push_events([match sqlite::get_text(row, 0).unwrap_or_default().as_str() {
                "synthetic" | "shell" | "system" | "agent-switched" | "model-switched" => Event::METADATA,
                kind => classify_unknown_type(&format!("session_message/{kind}"), sqlite::get_bytes(row, 1)),
            }]);
            Ok(())
        })?;
    }
    read_transcript(transcript, builder);
    Ok(())
}

pub fn read_export(export: Export, builder: &mut DialogueBuilder) -> Result<()> {
    read_transcript(Transcript::from_export(export, DIALECT, builder)?, builder);
    Ok(())
}

/// Reads a session of a release that has no database. See [`Transcript::from_files`].
pub fn read_files(storage_directory: &Path, session_path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    read_transcript(Transcript::from_files(storage_directory, session_path, DIALECT, builder)?, builder);
    Ok(())
}

/// The first text part of the first message of `session_id` that the client did not generate.
pub fn find_first_prompt(connection: &Connection, session_id: &str) -> Result<Option<String>> {
    let sql = "SELECT data FROM part WHERE message_id =
        (SELECT id FROM message WHERE session_id = ?1 ORDER BY time_created, id LIMIT 1) ORDER BY id";
    let mut prompt = None;
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        if prompt.is_none()
            && let Ok(Part { content: PartContent::Text(text), is_synthetic: false, .. }) =
                Part::parse(sqlite::get_bytes(row, 0), ToolDetail::None, DIALECT)
        {
            prompt = Some(text);
        }
        Ok(())
    })?;
    Ok(prompt)
}

fn read_transcript(transcript: Transcript, builder: &mut DialogueBuilder) {
    let revert_point = transcript.parse_revert(builder);
    let mut steps = transcript.steps;
    if let Some(revert_point) = revert_point {
        let mut reverted_steps = split_off_reverted(&mut steps, &revert_point);
        filter_client_text(&mut reverted_steps);
        insert_plan_messages(&mut reverted_steps);
        for step in reverted_steps {
            let text_kind = classify_text(&step.info);
            let timeline = convert_step(step, text_kind, &mut |_| None, builder);
            builder.count_abandoned(&timeline);
        }
    }

    let mut compactions = find_compactions(&steps);
    filter_client_text(&mut steps);
    insert_plan_messages(&mut steps);
    let mut converted_steps = Vec::with_capacity(steps.len());
    for (index, step) in steps.into_iter().enumerate() {
        let kept_range = compactions.kept_ranges.remove(&index);
        let text_kind = if compactions.replay_indices.contains(&index) {
            TextKind::Excluded(Event::METADATA)
        } else if kept_range.is_some() {
            TextKind::Dialogue(Role::Summary)
        } else {
            classify_text(&step.info)
        };
        let timeline = convert_step(step, text_kind, &mut |_| None, builder);
        converted_steps.push(ConvertedStep { timeline, kept_range });
    }
    append_in_context_order(converted_steps, builder);
}

/// Removes and returns everything from `revert_point` on. The parts of a partly reverted message are the last step.
fn split_off_reverted(steps: &mut Vec<Step>, revert_point: &RevertPoint) -> Vec<Step> {
    let Some(step_index) = steps.iter().position(|step| step.info.id == revert_point.message_id) else {
        return Vec::new();
    };
    let Some(part_id) = &revert_point.part_id else { return steps.split_off(step_index) };
    let mut reverted_steps = steps.split_off(step_index + 1);
    let Step { info, parts } = &mut steps[step_index];
    let part_index = parts.iter().position(|part| part.id == *part_id).unwrap_or(parts.len());
    let mut partial_step = Step { info: MessageInfo::default(), parts: parts.split_off(part_index) };
    partial_step.info.role.clone_from(&info.role);
    reverted_steps.push(partial_step);
    reverted_steps
}

/// For any message but a complete summary of the live branch. Text that the client does not resend is excluded.
fn classify_text(info: &MessageInfo) -> TextKind {
    let has_failed = info.error.as_ref().is_some_and(|error| error.name.as_deref() != Some("MessageAbortedError"));
    match info.role.as_str() {
        "user" => TextKind::Dialogue(Role::User),
        "assistant" if is_summary(info) => TextKind::Excluded(Event::METADATA),
        "assistant" if has_failed => TextKind::Excluded(Event::Dropped(Counter::FailedMessage)),
        "assistant" => TextKind::Dialogue(Role::Assistant),
        _ => TextKind::from_unknown_role(info),
    }
}
