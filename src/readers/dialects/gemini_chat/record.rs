//! Decoding one line of a chat log. A document is one header record that contains all messages.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::markup;
use super::tools::{self, Interaction};
use super::turn::{Interruption, Turn};
use crate::activity::{ActivityItem, Outcome, StopReason, ToolResult};
use crate::dialogue::{Message, Role};
use crate::readers::dialects::google_parts::{self, FunctionCall, Part, RawParts};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::text;
use crate::support::time::Time;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawRecord<'a> {
    #[serde(rename = "$rewindTo")]
    rewind_to: Option<String>,
    #[serde(rename = "$patch", borrow)]
    patch: Option<RawPatch<'a>>,
    #[serde(rename = "$set")]
    set: Option<Box<RawRecord<'a>>>,

    id: Option<String>,
    #[serde(rename = "type")]
    message_type: BorrowedStr<'a>,
    timestamp: Time,
    content: RawParts<'a>,
    display_content: RawParts<'a>,
    thoughts: Option<Vec<IgnoredAny>>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
    tokens: Option<IgnoredAny>,
    model: Option<IgnoredAny>,
    asb_verbatim: bool,

    session_id: Option<String>,
    last_updated: Time,
    kind: Option<BorrowedStr<'a>>,
    summary: Option<String>,
    messages: Option<Vec<RawRecord<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolCall<'a> {
    id: Option<BorrowedStr<'a>>,
    #[serde(borrow)]
    name: BorrowedStr<'a>,
    args: Option<&'a RawValue>,
    status: Option<BorrowedStr<'a>>,
    timestamp: Time,
    result: Option<&'a RawValue>,
}

impl<'a> ToolCall<'a> {
    fn to_call(&self) -> FunctionCall<'a> {
        FunctionCall { id: self.id.clone(), name: self.name.clone(), args: self.args }
    }

    fn decode_result(&self, tool_detail: ToolDetail) -> Option<Event> {
        if tool_detail == ToolDetail::None {
            return None;
        }
        let result: RawParts = json::decode_lenient(self.result);
        if let Some(event) = result.iter_responses().find_map(|response| response.to_event(tool_detail)) {
            return Some(event);
        }
        let outcome = match self.status.as_deref()? {
            "success" => Outcome::Succeeded,
            "error" => Outcome::FAILED,
            "cancelled" => Outcome::Interrupted,
            _ => return None,
        };
        tool_detail.decode_result(self.id.as_deref(), || ToolResult::new(outcome, String::new()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawPatch<'a> {
    id: Option<String>,
    #[serde(borrow)]
    content: Option<RawParts<'a>>,
    updates: Vec<RawPatch<'a>>,
    remove_ids: Vec<String>,
    order_ids: Vec<String>,
}

/// The header, or the fields of it that a later line changes.
#[derive(Default)]
pub struct ChatHeader {
    pub id: Option<String>,
    pub last_updated: Option<jiff::Timestamp>,
    pub is_subagent: bool,
    pub title: Option<String>,
    pub turns: Option<Vec<Turn>>,
}

pub enum ChatRecord {
    Rewind(String),
    Patch { contents: Vec<(String, Vec<Part>)>, removed_ids: Vec<String>, ordered_ids: Vec<String> },
    Turn(Turn),
    Set(ChatHeader),
    Header(ChatHeader),
    Unknown(Event),
}

pub fn parse_record(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<ChatRecord> {
    let mut record = match json::parse_record(bytes)? {
        RawRecord { rewind_to: Some(id), .. } => ChatRecord::Rewind(id),
        RawRecord { patch: Some(RawPatch { id, content, updates, remove_ids, order_ids }), .. } => {
            let updates =
                std::iter::once((id, content)).chain(updates.into_iter().map(|update| (update.id, update.content)));
            let contents = updates.filter_map(|(id, content)| Some((id?, content?.decode(tool_detail)))).collect();
            ChatRecord::Patch { contents, removed_ids: remove_ids, ordered_ids: order_ids }
        }
        line @ RawRecord { id: Some(_), .. } => ChatRecord::Turn(decode_turn(line, 0, tool_detail)?),
        RawRecord { set: Some(fields), .. } => ChatRecord::Set(decode_header(*fields, tool_detail)?),
        line @ RawRecord { session_id: Some(_), .. } => ChatRecord::Header(decode_header(line, tool_detail)?),
        _ => ChatRecord::Unknown(Event::from_unknown_type("record")),
    };
    match &mut record {
        ChatRecord::Unknown(event) => classify_unknown(std::slice::from_mut(event), bytes),
        ChatRecord::Turn(turn) => classify_unknown(&mut turn.events, bytes),
        ChatRecord::Header(ChatHeader { turns: Some(turns), .. })
        | ChatRecord::Set(ChatHeader { turns: Some(turns), .. }) => {
            classify_unknown_turns(turns, bytes);
        }
        _ => {}
    }
    Ok(record)
}

/// [`classify_unknown`] for the `turns` of one record, which is parsed at most once.
fn classify_unknown_turns(turns: &mut [Turn], bytes: &[u8]) {
    let events = turns.iter_mut().flat_map(|turn| &mut turn.events);
    let unknown_events: Vec<&mut Event> = events.filter(|event| matches!(event, Event::Unknown { .. })).collect();
    let mut classified: Vec<Event> = unknown_events.iter().map(|event| (**event).clone()).collect();
    classify_unknown(&mut classified, bytes);
    for (event, replacement) in unknown_events.into_iter().zip(classified) {
        *event = replacement;
    }
}

fn decode_header(line: RawRecord, tool_detail: ToolDetail) -> serde_json::Result<ChatHeader> {
    let mut turns = None;
    if let Some(messages) = line.messages {
        let decoded = messages.into_iter().enumerate().map(|(index, message)| decode_turn(message, index, tool_detail));
        turns = Some(decoded.collect::<Result<_, _>>()?);
    }
    Ok(ChatHeader {
        id: line.session_id,
        last_updated: line.last_updated.0,
        is_subagent: line.kind.as_deref() == Some("subagent"),
        title: line.summary,
        turns,
    })
}

/// The calls and results are in `toolCalls`, or in the content of a result or of a compaction's copy.
fn parse_interactions(line: &RawRecord) -> serde_json::Result<Vec<Interaction>> {
    let time = line.timestamp.0;
    let tool_calls = line.tool_calls.as_deref().unwrap_or_default();
    let mut interactions = Vec::new();
    for call in tool_calls {
        let has_failed = matches!(call.status.as_deref(), Some("error" | "cancelled"));
        interactions.extend(tools::parse_call(&call.to_call(), has_failed, time)?);
        if tools::has_user_input(&call.name) {
            for response in json::decode_or_default::<RawParts>(call.result)?.iter_responses() {
                interactions.extend(tools::parse_response(response, call.timestamp.0.or(time))?);
            }
        }
    }
    if tool_calls.is_empty() {
        for call in line.content.iter_calls() {
            interactions.extend(tools::parse_call(call, false, time)?);
        }
        for response in line.content.iter_responses() {
            interactions.extend(tools::parse_response(response, time)?);
        }
    }
    Ok(interactions)
}

/// `index` identifies a message without an ID within its record.
fn decode_turn(line: RawRecord, index: usize, tool_detail: ToolDetail) -> serde_json::Result<Turn> {
    let interactions = parse_interactions(&line)?;
    let mut events = vec![Event::THINKING; line.thoughts.map_or(0, |thoughts| thoughts.len())];
    for call in line.tool_calls.iter().flatten() {
        events.push(call.to_call().to_event(tool_detail));
        events.extend(call.decode_result(tool_detail));
    }
    if line.model.is_some() {
        events.push(Event::Model);
    }
    let mut role = match &*line.message_type {
        "user" => Some(Role::User),
        // The first releases of Qwen Code wrote this format.
        "gemini" | "qwen" => Some(Role::Assistant),
        message_type => {
            events.push(Event::classify_record_type(message_type, "info warning error"));
            None
        }
    };
    let mut displayed = Message::new(Role::User, "", None);
    google_parts::decode_prompt(&mut displayed, line.display_content.decode(ToolDetail::None), Some);
    let content = line.content.decode(tool_detail);
    let id = line.id.unwrap_or_else(|| format!("#{index}"));
    let first_text = content.first().and_then(Part::as_text);
    if role == Some(Role::User) && first_text.is_some_and(|text| markup::is_state_snapshot(&id, text)) {
        role = Some(Role::Summary);
    }
    let interruption = match (&*line.message_type, first_text) {
        ("error", _) => Some(Interruption::Failed),
        ("info", Some("Request cancelled." | "User cancelled the request.")) => Some(Interruption::Cancelled),
        _ => None,
    };
    events.extend(tool_detail.decode_item(|| {
        Some(ActivityItem::Stop(match interruption? {
            Interruption::Failed => StopReason::from_error_message(first_text.unwrap_or_default()),
            Interruption::Cancelled => StopReason::Interrupted,
        }))
    }));
    Ok(Turn {
        id,
        role,
        time: line.timestamp.0,
        content,
        display_text: text::non_blank(Some(displayed.text)),
        events,
        // A reply with token usage came from the model, even if its text equals a synthetic reply.
        is_verbatim: line.asb_verbatim || (role == Some(Role::Assistant) && line.tokens.is_some()),
        interactions,
        interruption,
        log_indices: Vec::new(),
    })
}
