//! The messages that the client sends to the model. User input is inside tags, and tool traffic contains dialogue too.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::activity::{PROGRESS_ARGUMENT, decode_progress, decode_result, decode_xml_call};
use super::markup::extract_user_input;
use super::record::{TaskRecord, create_message_events};
use super::tools::{
    ANSWER_TOOLS, find_dialogue_argument, format_question, parse_feedback, split_at_xml_call, split_tool_result,
};
use crate::activity::Outcome;
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, anthropic, elements};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::json_prefix::JsonPrefix;
use crate::support::text;

/// Only this many characters at the start of a tool result are searched for feedback.
const FEEDBACK_PREFIX_LENGTH: usize = 400;

#[derive(Default, Deserialize)]
struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<BorrowedStr<'a>>,
    id: Option<String>,
    name: Option<BorrowedStr<'a>>,
    input: Option<&'a RawValue>,
    tool_use_id: Option<BorrowedStr<'a>>,
    content: Option<&'a RawValue>,
    is_error: Option<&'a RawValue>,
    source: Option<&'a RawValue>,
    /// A task that the CLI has resumed has the image in the block itself.
    data: Option<String>,
    #[serde(rename = "mediaType")]
    mime: Option<String>,
}

fn decode_blocks(content: Option<&RawValue>) -> serde_json::Result<Vec<ContentBlock<'_>>> {
    Ok(json::decode_or_default::<Content<ContentBlock>>(content)?.into_blocks(|text| ContentBlock {
        kind: BorrowedStr("text".into()),
        text: Some(BorrowedStr(text.into())),
        ..ContentBlock::default()
    }))
}

/// Parses the messages of one history, in order.
pub struct HistoryParser {
    tool_detail: ToolDetail,
    /// The tool name by the ID of each call that has no result yet.
    pending_calls: HashMap<String, String>,
}

impl HistoryParser {
    pub fn new(tool_detail: ToolDetail) -> Self {
        Self { tool_detail, pending_calls: HashMap::new() }
    }

    pub fn parse_message(&mut self, record: &TaskRecord, role: &str) -> serde_json::Result<Vec<Event>> {
        let blocks = decode_blocks(record.content)?;
        let time = record.ts.0;
        if record.is_truncation_marker == Some(true) {
            return Ok(vec![Event::METADATA]);
        }
        if record.is_summary == Some(true) {
            let first_block = blocks.into_iter().find(|block| &*block.kind == "text");
            let text = first_block.and_then(|block| block.text).unwrap_or_default();
            let summary = text.trim_start().trim_start_matches("## Conversation Summary");
            return Ok(create_message_events(Role::Summary, summary, time));
        }
        match role {
            "user" => self.parse_prompt(blocks, time),
            "assistant" => self.parse_reply(blocks, time),
            _ => Ok(vec![Event::from_unknown_type(role)]),
        }
    }

    /// The result in the `tool_result` block of a call of `tool`, if activity is requested.
    fn decode_native_result(&self, tool: &str, block: &ContentBlock) -> Option<Event> {
        self.tool_detail.decode_result(block.tool_use_id.as_deref(), || {
            let blocks = decode_blocks(block.content).unwrap_or_default();
            let texts: Vec<&str> = blocks.iter().filter_map(|block| block.text.as_deref()).collect();
            let mut result = decode_result(tool, &texts.join("\n"), self.tool_detail);
            if result.outcome == Outcome::Unknown && json::decode_lenient(block.is_error) {
                result.outcome = Outcome::FAILED;
            }
            result
        })
    }

    /// Replaces each result of one of the [`ANSWER_TOOLS`] with its content, and appends the feedback in the other
    /// results to `message`, and their activity to `events`.
    fn expand_tool_results<'a>(
        &mut self,
        blocks: Vec<ContentBlock<'a>>,
        message: &mut Message,
        events: &mut Vec<Event>,
    ) -> serde_json::Result<Vec<ContentBlock<'a>>> {
        let mut expanded_blocks = Vec::new();
        for block in blocks {
            let tool = block.tool_use_id.as_deref().and_then(|id| self.pending_calls.remove(id)).unwrap_or_default();
            if ANSWER_TOOLS.contains(&&*tool) {
                expanded_blocks.extend(decode_blocks(block.content)?);
                continue;
            }
            events.extend(self.decode_native_result(&tool, &block));
            let content = block.content.map_or("", RawValue::get);
            if text::truncate_chars(content, FEEDBACK_PREFIX_LENGTH).contains("feedback") {
                let result = decode_blocks(block.content)?.into_iter().find_map(|block| block.text).unwrap_or_default();
                let output = split_tool_result(&result).map_or(&*result, |(_, output)| output);
                message.append_paragraph(parse_feedback(&tool, output).unwrap_or_default());
            }
            expanded_blocks.push(block);
        }
        Ok(expanded_blocks)
    }

    fn parse_prompt(&mut self, blocks: Vec<ContentBlock>, time: Option<Timestamp>) -> serde_json::Result<Vec<Event>> {
        let mut message = Message::new(Role::User, "", time);
        let mut events = Vec::new();
        let mut images = Vec::new();
        // Old tasks have a tool's output in a separate block, after one that contains only the tool name.
        let mut output_tool: Option<String> = None;
        for block in self.expand_tool_results(blocks, &mut message, &mut events)? {
            let text = block.text.unwrap_or_default();
            match (&*block.kind, split_tool_result(&text)) {
                ("text", Some((tool, output))) if !ANSWER_TOOLS.contains(&tool) => {
                    output_tool = if output.trim().is_empty() { Some(tool.into()) } else { None };
                    message.append_paragraph(parse_feedback(tool, output).unwrap_or_default());
                    events.push(Event::TOOL_RESULT);
                    if output_tool.is_none() {
                        events.extend(
                            self.tool_detail
                                .decode_result(Some(tool), || decode_result(tool, output, self.tool_detail)),
                        );
                    }
                }
                ("text", None) if let Some(tool) = output_tool.take() => {
                    message.append_paragraph(parse_feedback(&tool, &text).unwrap_or_default());
                    events.extend(
                        self.tool_detail.decode_result(Some(&tool), || decode_result(&tool, &text, self.tool_detail)),
                    );
                }
                ("text", _) => {
                    output_tool = None;
                    let inputs = extract_user_input(&text);
                    if inputs.is_empty() {
                        events.push(Event::CONTEXT);
                    }
                    for input in inputs {
                        message.append_paragraph(input);
                    }
                }
                ("image", _) => {
                    let inline_image = block.mime.zip(block.data).map(|(mime, data)| Image { mime, data });
                    images.push(anthropic::decode_image(block.source)?.or(inline_image));
                }
                ("tool_result", _) => events.push(Event::TOOL_RESULT),
                (kind, _) => events.push(Event::from_unknown_type(kind)),
            }
        }
        for image in images {
            if message.text.is_empty() {
                // In a message without user input, an image is a tool's screenshot.
                events.push(Event::CONTEXT);
            } else {
                events.extend(Event::attach_image(&mut message, image));
            }
        }
        Ok(Event::prepend_message(message, events))
    }

    fn parse_reply(&mut self, blocks: Vec<ContentBlock>, time: Option<Timestamp>) -> serde_json::Result<Vec<Event>> {
        let mut message = Message::new(Role::Assistant, "", time);
        let mut events = Vec::new();
        // The dialogue in tool arguments, which follows the text of all blocks.
        let mut tool_texts: Vec<(Role, String)> = Vec::new();
        for block in blocks {
            match &*block.kind {
                "text" => {
                    let stored_text = block.text.unwrap_or_default();
                    if stored_text.contains("</thinking>") {
                        events.push(Event::THINKING);
                    }
                    let text = elements::remove_elements(stored_text.into(), "thinking");
                    let (prose, call) = split_at_xml_call(&text);
                    message.append_paragraph(prose.trim());
                    let Some(call) = call else { continue };
                    events
                        .extend(self.tool_detail.decode_item(|| decode_progress(call.get_argument(PROGRESS_ARGUMENT))));
                    if let Some((argument, role)) = find_dialogue_argument(call.tool) {
                        tool_texts.push((role, format_question(call.get_argument(argument), &call.parse_options())));
                    } else {
                        events.push(decode_xml_call(&call, self.tool_detail));
                    }
                }
                "tool_use" => {
                    let tool = block.name.unwrap_or_default();
                    events.extend(self.tool_detail.decode_item(|| {
                        decode_progress(&JsonPrefix::new(block.input?.get().as_bytes()).get_string(PROGRESS_ARGUMENT)?)
                    }));
                    if let Some((argument, role)) = find_dialogue_argument(&tool) {
                        let input: Value = json::decode_or_default(block.input)?;
                        let options = input.get("options").unwrap_or(&input["follow_up"]);
                        tool_texts.push((role, format_question(input[argument].as_str().unwrap_or_default(), options)));
                    } else {
                        // Cline can store the result as text without the ID, so the call is never reported as pending.
                        let event = self.tool_detail.decode_call(&tool, block.input.map(RawValue::get));
                        events.push(event.update_call(|call| call.id.clone_from(&block.id)));
                    }
                    if let Some(call_id) = block.id {
                        self.pending_calls.insert(call_id, tool.to_string());
                    }
                }
                "thinking" | "redacted_thinking" | "reasoning" | "thoughtSignature" => events.push(Event::THINKING),
                kind => events.push(Event::from_unknown_type(kind)),
            }
        }
        for (role, text) in tool_texts {
            if role == Role::Summary {
                events.extend(create_message_events(role, &text, time));
            } else {
                message.append_paragraph(text.trim());
            }
        }
        Ok(Event::prepend_message(message, events))
    }
}
