//! The items of the model's context. A checkpoint contains its summary as such an item, and `chat_history.jsonl` is the
//! fallback for a session without an update log.

use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::tools::{self, Interaction, PendingCalls};
use super::{activity, markup};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::readers::{DialogueBuilder, Event, ToolDetail, classify_unknown};
use crate::support::files;
use crate::support::json::{self, BorrowedStr, Content};

pub const COMPACTION_REASON: &str = "compaction_meta";
const SUMMARY_PREFIX: &str = "This session is being continued from a previous conversation";
/// The prefixes of a summary's last paragraph if that only lists paths of session files.
const FILE_REFERENCE_PREFIXES: [&str; 2] =
    ["Full verbatim rollouts of previous segments", "If you need specific details from before compaction"];
const USER_INFO_TAG: &str = "<user_info>";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Checkpoint<'a> {
    #[serde(rename = "compacted_history", borrow)]
    history: Vec<ContextItem<'a>>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Deserialize)]
struct ContextItem<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    content: Option<&'a RawValue>,
    synthetic_reason: Option<BorrowedStr<'a>>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
    tool_call_id: Option<BorrowedStr<'a>>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    id: Option<BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ContentPart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    url: Option<BorrowedStr<'a>>,
}

impl<'a> ContextItem<'a> {
    fn decode_parts(&self) -> serde_json::Result<Vec<ContentPart<'a>>> {
        let content: Content<ContentPart> = json::decode_or_default(self.content)?;
        Ok(content.into_blocks(|text| ContentPart { kind: BorrowedStr("text".into()), text: Some(text), url: None }))
    }

    fn decode_text(&self) -> serde_json::Result<String> {
        Ok(self.decode_parts()?.into_iter().filter_map(|part| part.text).collect())
    }

    /// The text of the item, if a compaction generated it.
    fn get_compaction_text(&self) -> Option<String> {
        if &*self.kind != "user" || self.synthetic_reason.as_deref() != Some(COMPACTION_REASON) {
            return None;
        }
        self.decode_text().ok()
    }
}

/// The summary in `stored`, a text that a compaction generated. `None` if `stored` is the environment description.
pub fn extract_summary(stored: &str) -> Option<&str> {
    if stored.starts_with(USER_INFO_TAG) {
        return None;
    }
    let mut summary = stored;
    if stored.starts_with(SUMMARY_PREFIX)
        && let Some((_, after_prefix)) = stored.split_once("\n\n")
    {
        summary = after_prefix;
    }
    if let Some((before, last_paragraph)) = summary.rsplit_once("\n\n")
        && FILE_REFERENCE_PREFIXES.iter().any(|prefix| last_paragraph.starts_with(prefix))
    {
        summary = before;
    }
    Some(summary)
}

/// The summary of the checkpoint at `relative_path`. `None` if it is unreadable or outside `directory`.
pub fn read_checkpoint_summary(directory: &Path, relative_path: &str) -> Option<String> {
    let mut path = directory.to_owned();
    for component in relative_path.split(['/', '\\']) {
        if !files::is_single_component(component) {
            return None;
        }
        path.push(component);
    }
    json::parse_with(&files::read_bytes(&path).ok()?, parse_checkpoint_summary).ok()?
}

fn parse_checkpoint_summary(bytes: &[u8]) -> serde_json::Result<Option<String>> {
    let Checkpoint { history, asb_verbatim } = json::parse_record(bytes)?;
    let mut texts: Vec<String> = history.iter().filter_map(ContextItem::get_compaction_text).collect();
    if asb_verbatim {
        return Ok(texts.pop());
    }
    let summary = match texts.iter().rfind(|text| text.starts_with(SUMMARY_PREFIX)) {
        Some(text) => extract_summary(text),
        None => texts.iter().rev().find_map(|text| extract_summary(text)),
    };
    Ok(summary.map(str::to_owned))
}

#[derive(Default)]
struct DecodedItem {
    events: Vec<Event>,
    /// Pairs of call ID and interaction.
    interactions: Vec<(String, Interaction)>,
    /// The call ID and the text of a result that may contain dialogue.
    response: Option<(String, String)>,
}

pub fn read_context(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut pending_calls = PendingCalls::default();
    let apply_record = |builder: &mut DialogueBuilder, record: DecodedItem, _| {
        builder.push_events(record.events);
        for (call_id, interaction) in record.interactions {
            builder.push_events(pending_calls.start_call(call_id, interaction, None));
        }
        if let Some((call_id, text)) = record.response {
            builder.push_events(pending_calls.finish_call(&call_id, &text, None, tool_detail));
        }
    };
    builder.read_jsonl(path, |line| parse_item(line, tool_detail), apply_record)
}

fn parse_item(line: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedItem> {
    let item: ContextItem = json::parse_record(line)?;
    let mut record = DecodedItem::default();
    record.events = match &*item.kind {
        "user" if item.synthetic_reason.is_some() => {
            let summary = item
                .get_compaction_text()
                .and_then(|text| Some(Message::new(Role::Summary, extract_summary(&text)?, None)));
            vec![summary.map_or(Event::CONTEXT, Event::Message)]
        }
        "user" => decode_message(Role::User, item.decode_parts()?),
        "assistant" => {
            let mut events = decode_message(Role::Assistant, item.decode_parts()?);
            for call in item.tool_calls.into_iter().flatten() {
                events.push(activity::decode_call(&call.name, call.arguments, call.id.as_deref(), tool_detail));
                if let Some(interaction) = Interaction::parse(&call.name, call.arguments) {
                    record.interactions.push((call.id.unwrap_or_default().into(), interaction));
                }
            }
            events
        }
        "system" => vec![Event::SYSTEM_TEXT],
        "reasoning" => vec![Event::THINKING],
        "backend_tool_call" => vec![Event::ToolCall(None)],
        "tool_result" => {
            let call_id = item.tool_call_id.as_deref().unwrap_or_default();
            if item.content.is_some_and(tools::may_contain_dialogue) {
                record.response = Some((call_id.into(), item.decode_text()?));
            }
            let mut events = vec![Event::TOOL_RESULT];
            if tool_detail.has_activity() {
                events.push(activity::decode_context_result(
                    call_id,
                    &item.decode_text().unwrap_or_default(),
                    tool_detail,
                ));
            }
            events
        }
        kind => vec![Event::from_unknown_type(kind)],
    };
    classify_unknown(&mut record.events, line);
    Ok(record)
}

fn decode_message(role: Role, parts: Vec<ContentPart>) -> Vec<Event> {
    let mut message = Message::new(role, "", None);
    let mut events = Vec::new();
    for ContentPart { kind, text, url } in parts {
        let text = text.unwrap_or_default();
        match &*kind {
            "text" if role == Role::Assistant => message.append_paragraph(text),
            "text" => match extract_user_input(&text) {
                Some(input) if !input.is_empty() => message.append_paragraph(input),
                _ => events.push(Event::CONTEXT),
            },
            "image" => events.extend(Event::attach_image(&mut message, url.and_then(|url| Image::from_data_url(&url)))),
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    Event::prepend_message(message, events)
}

/// The user input in `stored`, the text of a user item. `None` or empty if Grok generated all of it.
fn extract_user_input(stored: &str) -> Option<String> {
    let mut input = stored;
    if let Some((_, rest)) = stored.strip_prefix("<image_files>").and_then(|rest| rest.split_once("</image_files>")) {
        input = rest.trim_start();
    }
    if let Some((query, _)) = input.strip_prefix("<user_query>").and_then(|rest| rest.rsplit_once("</user_query>")) {
        input = query.strip_circumfix("\n", "\n").unwrap_or(query);
    } else if input.starts_with(USER_INFO_TAG) || input.starts_with("I executed a terminal command:") {
        return None;
    }
    Some(markup::strip_client_text(input).unwrap_or_else(|| input.into()))
}

/// The text of `line`, if it is a prompt.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(parse_item(line, ToolDetail::None)?.events.into_iter().find_map(Event::into_prompt))
}
