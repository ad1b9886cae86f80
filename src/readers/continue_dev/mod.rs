//! Continue: one document, whose `history` is the dialogue in order.

mod activity;
pub mod usage;

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::document::parse_items;
use super::questions::{parse_questions, render_questions};
use super::{DialogueBuilder, Event, ToolDetail, classify_unknown};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::{files, project_paths, text};

const QUESTION_TOOL: &str = "AskQuestion";
/// The prefixes of that tool's result, which ends with `: "ANSWER"`.
const ANSWER_PREFIXES: [&str; 3] = ["User selected option ", "User provided custom answer", "User answered"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SessionDocument<'a> {
    title: Option<String>,
    workspace_directory: Option<String>,
    #[serde(borrow)]
    history: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HistoryItem<'a> {
    #[serde(borrow)]
    message: StoredMessage<'a>,
    context_items: Option<Vec<IgnoredAny>>,
    applied_rules: Option<Vec<IgnoredAny>>,
    reasoning: Option<IgnoredAny>,
    tool_call_states: Option<Vec<ToolCallState<'a>>>,
    conversation_summary: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredMessage<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    content: Option<&'a RawValue>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolCallState<'a> {
    #[serde(borrow)]
    tool_call: Option<ToolCall<'a>>,
    output: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(default, borrow)]
    function: FunctionCall<'a>,
    id: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct FunctionCall<'a> {
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContentPart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    image_url: Option<ImageUrl<'a>>,
}

#[derive(Deserialize)]
struct ImageUrl<'a> {
    #[serde(borrow)]
    url: BorrowedStr<'a>,
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let (title, workspace_directory, items) = builder.parse_document(&files::read_bytes(path)?, |json| {
        let SessionDocument { title, workspace_directory, history } = json::parse_record(json)?;
        Ok((title, workspace_directory, parse_items(&history, |item| parse_history_item(item, tool_detail))))
    })?;
    builder.title = filter_title(title);
    builder.cwd = parse_cwd(workspace_directory);
    let items = builder.count_items(items);
    builder.push_events(items.flatten());
    Ok(())
}

/// `None` for a blank title and for the client's placeholders.
pub fn filter_title(stored_title: Option<String>) -> Option<String> {
    text::non_blank(stored_title).filter(|title| title != "New Session" && title != "Untitled Session")
}

/// The editor extensions store `workspace_directory` as a URI, and the terminal client as a path.
pub fn parse_cwd(workspace_directory: Option<String>) -> Option<String> {
    text::non_blank(workspace_directory).map(|directory| project_paths::from_file_uri(&directory).unwrap_or(directory))
}

/// The text of the history item `json`, if it is a user message.
pub fn parse_prompt(json: &[u8]) -> Option<String> {
    parse_history_item(json, ToolDetail::None).ok()?.into_iter().find_map(Event::into_prompt)
}

fn parse_history_item(json: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Vec<Event>> {
    let item: HistoryItem = json::parse_record(json)?;
    let summary = text::non_blank(item.conversation_summary);
    let mut events = match &*item.message.role {
        "user" => decode_content(Role::User, item.message.content)?,
        "assistant" => decode_content(Role::Assistant, item.message.content)?,
        "thinking" => vec![Event::THINKING],
        "tool" => vec![Event::TOOL_RESULT],
        "system" => vec![Event::SYSTEM_TEXT],
        role => vec![Event::from_unknown_type(role)],
    };
    // The terminal client also stores a summary as the assistant's text.
    events.retain(|event| match event {
        Event::Message(message) => message.role != Role::Assistant || Some(&message.text) != summary.as_ref(),
        _ => true,
    });
    if item.reasoning.is_some() {
        events.push(Event::THINKING);
    }
    let context_count = item.context_items.unwrap_or_default().len() + item.applied_rules.unwrap_or_default().len();
    events.extend(std::iter::repeat_n(Event::CONTEXT, context_count));
    let calls = item.message.tool_calls.unwrap_or_default();
    events.extend(decode_tool_calls(calls, item.tool_call_states.unwrap_or_default(), tool_detail)?);
    if let Some(summary) = summary {
        events.push(Event::Message(Message::new(Role::Summary, summary, None)));
    }
    classify_unknown(&mut events, json);
    Ok(events)
}

/// The questions and answers in `states`, then the calls, then the results. `states` also duplicates `calls`.
fn decode_tool_calls<'a>(
    mut calls: Vec<ToolCall<'a>>,
    states: Vec<ToolCallState<'a>>,
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    let mut events = Vec::new();
    for state in &states {
        if let Some(ToolCall { function, .. }) = &state.tool_call
            && &*function.name == QUESTION_TOOL
        {
            events.extend(render_questions(&parse_questions(&json::decode_or_default(function.arguments)?), None));
            events.extend(parse_answer(&json::decode_or_default(state.output)?));
        }
    }
    let result_count = states.iter().filter(|state| state.output.is_some()).count();
    let mut results_by_id = HashMap::new();
    let has_calls = !calls.is_empty();
    for ToolCallState { tool_call, output, status } in states {
        let Some(call) = tool_call else { continue };
        if tool_detail.has_activity()
            && let Some(id) = call.id
        {
            results_by_id.insert(id.get(), (status, output));
        }
        if !has_calls {
            calls.push(call);
        }
    }
    for ToolCall { function, id } in calls {
        events.push(tool_detail.decode_call(&function.name, function.arguments.map(RawValue::get)).update_call(
            |call| {
                if let Some(&(status, output)) = id.and_then(|id| results_by_id.get(id.get())) {
                    call.apply_result(activity::decode_result(status, output, call.command.is_some(), tool_detail));
                }
            },
        ));
    }
    events.extend(std::iter::repeat_n(Event::TOOL_RESULT, result_count));
    Ok(events)
}

fn parse_answer(output: &Value) -> Option<Event> {
    let result = output[0]["content"].as_str()?;
    let rest = ANSWER_PREFIXES.iter().find_map(|prefix| result.strip_prefix(prefix))?;
    let answer = rest.split_once(": \"")?.1.strip_suffix('"')?;
    Event::from_non_blank(Message::new(Role::User, answer, None))
}

fn decode_content(role: Role, content: Option<&RawValue>) -> serde_json::Result<Vec<Event>> {
    let mut message = Message::new(role, "", None);
    let mut events = Vec::new();
    let content: Content<ContentPart> = json::decode_or_default(content)?;
    for part in
        content.into_blocks(|text| ContentPart { kind: BorrowedStr("text".into()), text: Some(text), image_url: None })
    {
        match &*part.kind {
            "text" => message.append_paragraph(part.text.unwrap_or_default()),
            "imageUrl" => {
                let image = part.image_url.and_then(|image_url| Image::from_data_url(&image_url.url));
                events.extend(Event::attach_image(&mut message, image));
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    Ok(Event::prepend_message(message, events))
}
