//! Decoding the entries that oh-my-pi adds to Pi's log, or uses differently.

use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{activity, tools};
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::manifest::EventKind;
use crate::readers::dialects::pi::{Dialect, EntryEffect, EntryKind};
use crate::readers::{Event, ToolDetail};
use crate::support::json;

const METADATA_TYPES: [&str; 8] = [
    "credential_pin",
    "model_preset",
    "model_usage",
    "sampling_change",
    "service_tier_change",
    "session_init",
    "title_change",
    "ttsr_injection",
];
/// The custom messages that can be a prompt of the user.
const PROMPT_TYPES: [&str; 3] = ["skill-prompt", "btw-inject", "collab-prompt"];
/// The summary of a compaction whose result only the provider can read starts with this.
const REMOTE_SUMMARY_PREFIX: &str = "Remote compaction preserved provider-native history";

pub struct OmpDialect {
    /// The prompts of a sub-agent are those that its parent wrote.
    pub is_subagent: bool,
}

impl Dialect for OmpDialect {
    const HAS_STALE_PARENTS: bool = false;

    fn decode_entry(
        &self,
        kind: &EntryKind,
        line: &[u8],
        tool_detail: ToolDetail,
    ) -> serde_json::Result<Option<(Vec<Event>, EntryEffect)>> {
        let parse_entry = || json::parse_record::<Value>(line);
        let is_generated = kind.is_synthetic || (kind.is_from_agent && !self.is_subagent);
        let mut effect = EntryEffect::None;
        let events = match (kind.entry_type, kind.role) {
            ("message", "toolResult") => {
                let mut events = Vec::from_iter(tools::decode_user_input(kind, line)?);
                events.push(Event::TOOL_RESULT);
                events.extend(activity::decode_result(kind, line, tool_detail));
                events
            }
            ("message", role) if role == "developer" || (role == "user" && is_generated) => {
                decode_generated_message(&parse_entry()?["message"], kind.time, tool_detail)
            }
            ("message", "assistant") if kind.is_retried => vec![Event::METADATA],
            ("message", "pythonExecution") => vec![Event::TOOL_RESULT],
            ("message", "fileMention") => {
                let entry = parse_entry()?;
                let files = entry["message"]["files"].as_array().into_iter().flatten();
                effect = EntryEffect::Attachments(files.filter_map(|file| decode_image(&file["image"])).collect());
                vec![Event::CONTEXT]
            }
            ("custom_message", _) if PROMPT_TYPES.contains(&kind.custom_type) => {
                decode_custom_prompt(&parse_entry()?, kind.time)
            }
            ("custom", _) if kind.custom_type == "user_todo_edit" && tool_detail.has_activity() => {
                [Event::METADATA].into_iter().chain(activity::decode_todos(&parse_entry()?["data"])).collect()
            }
            ("compaction", _) if !has_text_summary(&parse_entry()?) => vec![Event::Filtered(EventKind::Compaction)],
            ("reset_boundary", _) => vec![Event::Message(Message::new_context_reset(kind.time))],
            ("mode_change", _) => {
                effect = EntryEffect::Goal(parse_entry()?["data"]["goal"]["objective"].as_str().map(str::to_owned));
                vec![Event::METADATA]
            }
            // The store reads the title.
            ("title", _) => {
                effect = EntryEffect::Header;
                vec![Event::METADATA]
            }
            (entry_type, _) if METADATA_TYPES.contains(&entry_type) => vec![Event::METADATA],
            _ => return Ok(None),
        };
        Ok(Some((events, effect)))
    }

    fn decode_question(&self, tool_name: &str, arguments: Option<&RawValue>, time: Option<Timestamp>) -> Option<Event> {
        tools::decode_question(tool_name, arguments, time)
    }

    fn classify_block(&self, block_type: &str) -> Event {
        match block_type {
            "redactedThinking" => Event::THINKING,
            "anthropicServerTool" => Event::TOOL_RESULT,
            "fallback" => Event::METADATA,
            "audio" | "video" => Event::DROPPED_ATTACHMENT,
            _ => Event::from_unknown_type(block_type),
        }
    }
}

/// `snapcompact` renders the history as images, and its `summary` only tells the model how to read them.
fn has_text_summary(compaction: &Value) -> bool {
    let is_remote = compaction["summary"].as_str().is_some_and(|summary| summary.starts_with(REMOTE_SUMMARY_PREFIX));
    !is_remote && compaction["method"] != "snapcompact" && compaction["preserveData"]["snapcompact"].is_null()
}

pub fn decode_image(block: &Value) -> Option<Image> {
    Some(Image { mime: block["mimeType"].as_str()?.into(), data: block["data"].as_str()?.into() })
}

/// The text and the images of `content`, which is a string or an array of blocks.
fn decode_content(content: &Value, time: Option<Timestamp>) -> Message {
    let mut message = Message::new(Role::User, content.as_str().unwrap_or_default(), time);
    for block in content.as_array().into_iter().flatten() {
        match block["text"].as_str() {
            Some(text) => message.append_paragraph(text),
            None if block["type"] == "image" => message.images.extend(decode_image(block)),
            None => {}
        }
    }
    message
}

/// The message that starts the execution of an approved plan is the only entry with the text of that plan.
fn decode_generated_message(message: &Value, time: Option<Timestamp>, tool_detail: ToolDetail) -> Vec<Event> {
    let mut events = vec![Event::CONTEXT];
    let text = decode_content(&message["content"], time).text;
    if text.starts_with("Plan approved.")
        && let Some((_, element)) = text.split_once("<plan path=\"")
        && let Some((_, content)) = element.split_once("\">\n")
        && let Some((plan, _)) = content.rsplit_once("</plan>")
    {
        events.push(Event::Message(Message::new(Role::Assistant, plan.trim(), time)));
        events.extend(tool_detail.decode_item(|| Some(ActivityItem::Plan(plan.trim().into()))));
    }
    events
}

/// The content of a `skill-prompt` is the skill, and its `details` have what the user typed.
fn decode_custom_prompt(entry: &Value, time: Option<Timestamp>) -> Vec<Event> {
    if entry["attribution"] != "user" {
        return vec![Event::CONTEXT];
    }
    let mut message = decode_content(&entry["content"], time);
    if entry["customType"] != "skill-prompt" {
        return Vec::from_iter(Event::from_non_blank(message));
    }
    let [prompt, name, arguments] = ["prompt", "name", "args"].map(|key| entry["details"][key].as_str());
    let command = format!("/skill:{} {}", name.unwrap_or_default(), arguments.unwrap_or_default());
    message.text = prompt.unwrap_or(command.trim_end()).into();
    vec![Event::Message(message), Event::CONTEXT]
}
