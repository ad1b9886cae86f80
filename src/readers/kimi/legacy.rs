//! The older Kimi CLI: the live context in one file, and earlier ones in rotated files in the same directory.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::activity;
use super::part::{self, RawToolCall};
use super::tools::{self, Interaction, Renderer};
use super::ui_log::{self, UiLog};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event, Timeline, ToolDetail, classify_unknown};
use crate::support::files;
use crate::support::json::{self, BorrowedStr};
use crate::support::jsonl;

pub const CONTEXT_FILE: &str = "context.jsonl";
pub(super) const UI_LOG_FILE: &str = "wire.jsonl";
/// The maximum number of final messages that a compaction copies into the new file.
const MAX_COPIED_MESSAGES: usize = 2;
const MAX_HEAD_LINES: usize = 8;

#[derive(Deserialize)]
struct RawRecord<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    content: Option<&'a RawValue>,
    tool_calls: Option<Vec<RawToolCall<'a>>>,
    tool_call_id: Option<BorrowedStr<'a>>,
}

struct ContextRecord {
    /// Whether its role is `user` or `assistant`.
    is_message: bool,
    events: Vec<Event>,
    interactions: Vec<Interaction>,
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let is_in_session_directory = path.ends_with(CONTEXT_FILE);
    let ui_log =
        if is_in_session_directory { UiLog::read(&path.with_file_name(UI_LOG_FILE))? } else { UiLog::default() };
    // Newest first. Each context has one timeline per user or assistant record.
    let mut contexts = vec![read_context(path, &ui_log, builder)?];
    let mut rotated_paths =
        if is_in_session_directory { list_rotated_files(files::get_parent(path))? } else { Vec::new() };
    while let Some(successor) = contexts.last()
        && let Some(summary) = get_leading_summary(successor)
        && let Some(rotated_path) = rotated_paths.pop()
    {
        // A revert also rotates the file, and the new file then starts with the same summary as the old one.
        if read_leading_summary(&rotated_path)?.as_deref() == Some(summary) {
            builder.stats.increment(Counter::RotatedContext);
            continue;
        }
        let mut predecessor = Vec::new();
        builder.without_hashing(|builder| {
            predecessor = read_context(&rotated_path, &ui_log, builder)?;
            Ok(())
        })?;
        predecessor.truncate(predecessor.len() - count_copied_records(&predecessor, &successor[1..]));
        contexts.push(predecessor);
    }
    builder.stats.add(Counter::RotatedContext, rotated_paths.len());
    for record in contexts.into_iter().rev().flatten() {
        builder.timeline.append(record);
    }
    ui_log.assign_times(&mut builder.timeline);
    Ok(())
}

/// The `context_<number>.jsonl` files in `directory`, oldest first.
fn list_rotated_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let parse_number = |path: &Path| files::get_name(path).strip_circumfix("context_", ".jsonl")?.parse::<u64>().ok();
    let mut paths = files::list_directory(directory)?;
    paths.retain(|path| parse_number(path).is_some());
    paths.sort_by_key(|path| parse_number(path));
    Ok(paths)
}

/// The number of final records of `predecessor` with which `after_summary` starts.
fn count_copied_records(predecessor: &[Timeline], after_summary: &[Timeline]) -> usize {
    let max_count = MAX_COPIED_MESSAGES.min(predecessor.len()).min(after_summary.len());
    for count in (1..=max_count).rev() {
        let originals = &predecessor[predecessor.len() - count..];
        if originals.iter().zip(after_summary).all(|(original, copy)| original.messages().eq(copy.messages())) {
            return count;
        }
    }
    0
}

fn get_leading_summary(context: &[Timeline]) -> Option<&str> {
    context.first()?.messages().next().filter(|message| message.is_boundary()).map(|summary| summary.text.as_str())
}

fn read_leading_summary(path: &Path) -> Result<Option<String>> {
    let first_message = jsonl::find_first(path, MAX_HEAD_LINES, |line| {
        Ok(parse_record(line, ToolDetail::None, &UiLog::default())?.events.into_iter().find_map(Event::into_message))
    })?;
    Ok(first_message.filter(Message::is_boundary).map(|summary| summary.text))
}

fn read_context(path: &Path, ui_log: &UiLog, builder: &mut DialogueBuilder) -> Result<Vec<Timeline>> {
    let tool_detail = builder.tool_detail;
    let mut records: Vec<Timeline> = Vec::new();
    let mut renderer = Renderer::new(tool_detail);
    builder.read_jsonl(
        path,
        |line| parse_record(line, tool_detail, ui_log),
        |builder, ContextRecord { is_message, mut events, interactions }, _| {
            for interaction in interactions {
                events.extend(renderer.render(interaction, None));
            }
            let timeline = builder.extract_timeline(events);
            // An answer is appended to the record of its call, since a compaction does not count tool results.
            if is_message {
                records.push(timeline);
            } else if let Some(last) = records.last_mut() {
                last.append(timeline);
            }
        },
    )?;
    Ok(records)
}

fn parse_record(line: &[u8], tool_detail: ToolDetail, ui_log: &UiLog) -> serde_json::Result<ContextRecord> {
    let RawRecord { role, content, tool_calls, tool_call_id } = json::parse_record(line)?;
    let mut interactions = Vec::new();
    let mut events = match &*role {
        "user" => part::parse_legacy_user_content(content)?,
        "assistant" => {
            let mut events = part::decode_plain_parts(Role::Assistant, None, part::parse_parts(content)?);
            for call in tool_calls.into_iter().flatten() {
                let (event, interaction) = call.parse(tool_detail)?;
                events.push(event);
                interactions.extend(interaction);
            }
            events
        }
        "tool" => {
            let call_id = tool_call_id.unwrap_or_default();
            let feedback = ui_log.find_feedback(&call_id, content)?;
            // For a built-in tool, the result would repeat the feedback.
            if feedback.is_empty() {
                interactions.push(tools::parse_result(&call_id, content)?);
            }
            let mut events = vec![Event::TOOL_RESULT];
            events.extend(
                tool_detail.decode_result(Some(&call_id), || activity::decode_legacy_result(content, tool_detail)),
            );
            for text in feedback {
                events.extend(Event::from_non_blank(Message::new(Role::User, text, None)));
            }
            events
        }
        "_system_prompt" | "system" => vec![Event::SYSTEM_TEXT],
        role => vec![Event::classify_record_type(role, "_checkpoint _usage")],
    };
    classify_unknown(&mut events, line);
    Ok(ContextRecord { is_message: matches!(&*role, "user" | "assistant"), events, interactions })
}

/// The text of the prompt in `line`, if any.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(parse_record(line, ToolDetail::None, &UiLog::default())?.events.into_iter().find_map(Event::into_prompt))
}

/// The time of the last prompt or reply in the UI log of the session at `context_path`.
pub fn find_message_time(context_path: &Path) -> Option<Timestamp> {
    if !context_path.ends_with(CONTEXT_FILE) {
        return None;
    }
    ui_log::find_message_time(&context_path.with_file_name(UI_LOG_FILE))
}
