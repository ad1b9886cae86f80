//! The older Kimi CLI's log of what its UI displayed. It has the timestamps that the context lacks, and the feedback
//! on the calls of sub-agents and MCP tools.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use jiff::Timestamp;
use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::part;
use crate::dialogue::Role;
use crate::error::{Result, ignore_not_found};
use crate::readers::{Event, Timeline};
use crate::support::json::{self, BorrowedStr};
use crate::support::jsonl::{self, LineItem};
use crate::support::time::Time;

const REJECTION_PREFIX: &str = "The tool call is rejected by the user. User feedback: ";
const ERROR_PREFIX: &str = "<system>ERROR: ";

#[derive(Deserialize)]
struct UiLogLine<'a> {
    #[serde(default)]
    timestamp: Time,
    #[serde(borrow)]
    message: Option<UiEvent<'a>>,
}

#[derive(Deserialize)]
struct UiEvent<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    payload: &'a RawValue,
}

#[derive(Deserialize)]
struct TurnBegin<'a> {
    #[serde(borrow)]
    user_input: Option<&'a RawValue>,
}

enum UiRecord {
    Prompt(String, Timestamp),
    /// `call_id` is the main agent's call: the rejected one, or the one that ran the sub-agent.
    Rejection {
        call_id: String,
        rejection: Rejection,
    },
}

struct Rejection {
    feedback: String,
    /// `None` for a call of the main agent. Empty if the release does not record the ID.
    subagent_id: Option<String>,
}

#[derive(Default)]
pub struct UiLog {
    times_by_prompt: HashMap<String, VecDeque<Timestamp>>,
    rejections_by_call_id: HashMap<String, Vec<Rejection>>,
}

impl UiLog {
    pub fn read(path: &Path) -> Result<Self> {
        let mut log = Self::default();
        ignore_not_found(jsonl::scan_file(path, None, parse_record, |_, item| {
            match item {
                LineItem::Record(Some(UiRecord::Prompt(prompt, time))) => {
                    log.times_by_prompt.entry(prompt).or_default().push_back(time);
                }
                LineItem::Record(Some(UiRecord::Rejection { call_id, rejection })) => {
                    log.rejections_by_call_id.entry(call_id).or_default().push(rejection);
                }
                _ => {}
            }
            Ok(())
        }))?;
        Ok(log)
    }

    /// The feedback that the user gave during the call `call_id`, whose result in the context is `content`.
    pub fn find_feedback(&self, call_id: &str, content: Option<&RawValue>) -> serde_json::Result<Vec<String>> {
        let Some(rejections) = self.rejections_by_call_id.get(call_id) else { return Ok(Vec::new()) };
        let result_text: String = part::parse_parts(content)?.into_iter().filter_map(|part| part.text).collect();
        // A provider can reuse a call ID, so the result must also match.
        let mut feedback = Vec::new();
        for rejection in rejections {
            match &rejection.subagent_id {
                Some(id) if result_text.contains(id) || result_text.starts_with(ERROR_PREFIX) => {
                    feedback.push(rejection.feedback.clone());
                }
                None if result_text == format!("{ERROR_PREFIX}{REJECTION_PREFIX}{}</system>", rejection.feedback) => {
                    return Ok(vec![rejection.feedback.clone()]);
                }
                _ => {}
            }
        }
        Ok(feedback)
    }

    /// Gives each message of `timeline` the start time of its turn.
    pub fn assign_times(mut self, timeline: &mut Timeline) {
        let mut turn_time = None;
        for message in timeline.messages_mut() {
            if message.role == Role::User
                && let Some(times) = self.times_by_prompt.get_mut(&message.text)
            {
                // An earlier time is that of an identical prompt that is no longer in the context.
                while times.pop_front_if(|time| Some(*time) < turn_time).is_some() {}
                turn_time = times.pop_front().or(turn_time);
            }
            message.time = turn_time;
        }
    }
}

fn parse_record(line: &[u8]) -> serde_json::Result<Option<UiRecord>> {
    let UiLogLine { timestamp, message: Some(event) } = json::parse_record(line)? else { return Ok(None) };
    match &*event.kind {
        "TurnBegin" => {
            let events = part::parse_legacy_user_content(json::decode_raw::<TurnBegin>(event.payload)?.user_input)?;
            let prompt = events.into_iter().find_map(Event::into_prompt);
            Ok(prompt.zip(timestamp.0).map(|(prompt, time)| UiRecord::Prompt(prompt, time)))
        }
        "ToolResult" | "SubagentEvent" if memmem::find(line, REJECTION_PREFIX.as_bytes()).is_some() => {
            Ok(decode_rejection(&json::decode_raw(event.payload)?))
        }
        _ => Ok(None),
    }
}

/// `payload` is that of a `ToolResult`, or of a `SubagentEvent` that wraps one.
fn decode_rejection(payload: &Value) -> Option<UiRecord> {
    let Some(subagent_event) = payload.get("event") else {
        let rejection = Rejection { feedback: extract_feedback(payload)?, subagent_id: None };
        return Some(UiRecord::Rejection { call_id: payload["tool_call_id"].as_str()?.into(), rejection });
    };
    let call_id = payload["parent_tool_call_id"].as_str().or(payload["task_tool_call_id"].as_str())?;
    let subagent_id = Some(payload["agent_id"].as_str().unwrap_or_default().into());
    let rejection = Rejection { feedback: extract_feedback(&subagent_event["payload"])?, subagent_id };
    Some(UiRecord::Rejection { call_id: call_id.into(), rejection })
}

/// Only the client writes `message`. In the context it is indistinguishable from the output of an MCP server.
fn extract_feedback(tool_result: &Value) -> Option<String> {
    tool_result["return_value"]["message"].as_str()?.strip_prefix(REJECTION_PREFIX).map(str::to_owned)
}

/// The time of the last prompt or reply in the UI log at `path`.
pub fn find_message_time(path: &Path) -> Option<Timestamp> {
    let time = jsonl::LogFile::open(path).ok()?.search_backward("\"timestamp\"", |line| {
        let UiLogLine { timestamp, message } = json::parse_record(line)?;
        Ok(message.filter(|message| matches!(&*message.kind, "TurnBegin" | "ContentPart")).and(timestamp.0))
    });
    time.ok()?
}
