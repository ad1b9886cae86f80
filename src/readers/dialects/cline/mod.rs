//! The tasks of Cline, Roo Code and older Kilo Code. Each has two JSON arrays: the UI messages and the API history.

mod activity;
mod api_history;
mod cwd;
mod json_array;
mod markup;
mod record;
mod tools;
mod ui_activity;
mod ui_messages;
pub mod usage;

use std::cell::RefCell;
use std::path::Path;

use api_history::HistoryParser;
use json_array::{Corruption, parse_array};
use record::TaskRecord;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use ui_activity::UiActivity;
use ui_messages::parse_ui_message;

use crate::dialogue::Role;
use crate::error::{ErrorCode, PathContext, Result};
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event, ToolDetail, classify_unknown};
use crate::support::{files, json};

pub use cwd::read_cwd;

pub const UI_MESSAGES_FILE: &str = "ui_messages.json";
pub const API_HISTORY_FILE: &str = "api_conversation_history.json";

/// One parsed file.
#[derive(Default)]
struct Transcript {
    record_count: usize,
    events: Vec<Event>,
    corruption: Option<Corruption>,
    ui_activity: UiActivity,
}

impl Transcript {
    fn count_prompts(&self) -> usize {
        self.events
            .iter()
            .filter(|event| matches!(event, Event::Message(message) if message.role == Role::User))
            .count()
    }
}

/// If `path` is a truncated [`UI_MESSAGES_FILE`], the API history is read instead, provided that it has more prompts.
pub fn read_task(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let mut parsed = read_transcript(path, builder);
    let is_truncated = match &parsed {
        Ok(transcript) => transcript.corruption == Some(Corruption::Truncated),
        Err(error) => error.code == ErrorCode::Unreadable,
    };
    if is_truncated {
        builder.stats.increment(Counter::TruncatedRecord);
        if files::get_name(path) == UI_MESSAGES_FILE
            && let Ok(fallback) = read_transcript(&path.with_file_name(API_HISTORY_FILE), builder)
            && parsed.as_ref().ok().is_none_or(|transcript| transcript.count_prompts() < fallback.count_prompts())
        {
            parsed = Ok(fallback);
        }
    }
    let mut transcript = parsed?;
    if transcript.corruption == Some(Corruption::TrailingBytes) {
        builder.stats.increment(Counter::TrailingBytes);
    }
    builder.stats.record_count += transcript.record_count as u64;
    if transcript.ui_activity.needs_history() && files::get_name(path) == UI_MESSAGES_FILE {
        read_outcomes(&path.with_file_name(API_HISTORY_FILE), &mut transcript.ui_activity, builder.tool_detail);
    }
    transcript.ui_activity.finish(&mut transcript.events);
    builder.push_events(transcript.events);
    Ok(())
}

/// Reads the API history at `path` without hashing or counting it. If it is unreadable, the outcomes stay unknown.
fn read_outcomes(path: &Path, ui_activity: &mut UiActivity, tool_detail: ToolDetail) {
    let Ok(text) = files::read_text(path) else { return };
    let Some(array) = parse_array::<TaskRecord>(&text) else { return };
    let mut history_parser = HistoryParser::new(tool_detail);
    ui_activity.apply_history(array.items.iter().filter_map(|(record, _)| {
        let record = record.as_ref()?;
        Some((record.ts.0, history_parser.parse_message(record, record.role.as_deref()?).ok()?))
    }));
}

fn read_transcript(path: &Path, builder: &mut DialogueBuilder) -> Result<Transcript> {
    let tool_detail = builder.tool_detail;
    builder.parse_document(&files::read_bytes(path)?, |bytes| parse_transcript(bytes, tool_detail)).with_path(path)
}

fn parse_transcript(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Transcript> {
    let text = simdutf8::basic::from_utf8(bytes).map_err(serde::de::Error::custom)?;
    let Some(array) = parse_array::<TaskRecord>(text).filter(|array| !array.items.is_empty()) else {
        // Nothing was recovered, so report the JSON parser's error.
        json::parse_record::<Vec<IgnoredAny>>(bytes)?;
        return Ok(Transcript::default());
    };
    let mut history_parser = HistoryParser::new(tool_detail);
    let mut ui_activity = UiActivity::default();
    let mut events = Vec::new();
    for (index, (record, json)) in array.items.iter().enumerate() {
        let Some(record) = record else {
            events.push(Event::from_unknown_type("shape"));
            continue;
        };
        let next = array.items.get(index + 1).and_then(|(next, _)| next.as_ref());
        let parsed = match (record.role.as_deref(), record.kind.as_deref().unwrap_or_default()) {
            (Some(role), _) => history_parser.parse_message(record, role),
            (_, "say" | "ask") => parse_ui_message(record, index == 0, next, tool_detail),
            (_, "reasoning") => Ok(vec![Event::THINKING]),
            (_, kind) => Ok(vec![Event::from_unknown_type(kind)]),
        };
        let start_index = events.len();
        match parsed {
            Err(error) if error.is_data() => events.push(Event::from_unknown_type("shape")),
            parsed => {
                let mut parsed = parsed?;
                classify_unknown(&mut parsed, json.as_bytes());
                events.append(&mut parsed);
            }
        }
        if tool_detail.has_activity() && record.role.is_none() {
            ui_activity.apply_record(record, &mut events, start_index, tool_detail);
        }
        if record.model_info.is_some() {
            events.push(Event::Model);
        }
    }
    Ok(Transcript { record_count: array.items.len(), events, corruption: array.corruption, ui_activity })
}

/// The events of each of `items`, which are an API history. An item that does not match the schema is `None`.
pub fn parse_api_history(items: &[&RawValue], tool_detail: ToolDetail) -> Vec<Option<Vec<Event>>> {
    // `json::parse_with` takes an `Fn`.
    let history_parser = RefCell::new(HistoryParser::new(tool_detail));
    let parse_item = |json: &[u8]| {
        let record: TaskRecord = json::parse_record(json)?;
        let role = record.role.as_deref().unwrap_or_default();
        let mut events = history_parser.borrow_mut().parse_message(&record, role)?;
        classify_unknown(&mut events, json);
        Ok(events)
    };
    items.iter().map(|item| json::parse_with(item.get().as_bytes(), parse_item).ok()).collect()
}
