//! Decoding one message of a transcript or of a compaction file.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::markup::{NOTICE_PREFIXES, extract_user_text};
use super::{activity, tools};
use crate::activity::{ActivityItem, StopReason};
use crate::dialogue::{Image, Message, Role};
use crate::manifest::EventKind;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::text;
use crate::support::time::Time;

/// The `metadata.kind` of a summary.
pub const SUMMARY_KIND: &str = "compaction_summary";
const NOTICE_KINDS: &str = "auto_compaction manual_compaction compaction_budget_emergency completion_reminder \
                            loop_detection_notice mistake_stop_notice recovery_notice";

#[derive(Deserialize)]
pub struct MessagesDocument<'a> {
    pub version: Option<f64>,
    #[serde(borrow)]
    pub messages: Vec<&'a RawValue>,
    /// In a compaction file: the number of transcript messages that it replaces.
    pub source_message_count: Option<usize>,
    /// In a compaction file: the hash of those messages.
    pub source_prefix_hash: Option<String>,
    /// In a compaction file: normally `id:` and the ID of the last of them.
    pub source_last_message_key: Option<String>,
}

#[derive(Deserialize)]
pub struct StoredMessage<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    #[serde(default)]
    ts: Time,
    #[serde(default)]
    pub content: Content<ContentBlock<'a>>,
    metadata: Option<MessageMetadata<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MessageMetadata<'a> {
    #[serde(borrow)]
    kind: Option<BorrowedStr<'a>>,
    display_role: Option<BorrowedStr<'a>>,
    display_only: Option<bool>,
    user_run_span: Option<f64>,
    summary: Option<String>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    pub kind: BorrowedStr<'a>,
    #[serde(default)]
    pub text: String,
    data: Option<String>,
    media_type: Option<String>,
    #[serde(default)]
    pub name: BorrowedStr<'a>,
    pub id: Option<BorrowedStr<'a>>,
    pub input: Option<&'a RawValue>,
    #[serde(rename = "tool_use_id")]
    pub tool_use_id: Option<BorrowedStr<'a>>,
    #[serde(rename = "is_error")]
    pub is_error: Option<bool>,
    pub content: Option<&'a RawValue>,
}

impl ContentBlock<'_> {
    pub fn into_image(self) -> Option<Image> {
        Some(Image { mime: self.media_type?, data: self.data? })
    }
}

impl MessageMetadata<'_> {
    fn is_notice(&self) -> bool {
        self.user_run_span == Some(0.0)
            || matches!(self.display_role.as_deref(), Some("system" | "status" | "error"))
            || NOTICE_KINDS.split_ascii_whitespace().any(|kind| self.kind.as_deref() == Some(kind))
    }
}

pub fn get_blocks(content: Content<ContentBlock>) -> Vec<ContentBlock> {
    content.into_blocks(|text| ContentBlock { kind: BorrowedStr("text".into()), text, ..ContentBlock::default() })
}

pub fn parse_message(
    json: &[u8],
    question_ids: &HashSet<String>,
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    let mut events = convert_message(json::parse_record(json)?, question_ids, tool_detail)?;
    classify_unknown(&mut events, json);
    Ok(events)
}

fn convert_message(
    stored: StoredMessage,
    question_ids: &HashSet<String>,
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    let time = stored.ts.0;
    let metadata = stored.metadata.unwrap_or_default();
    let blocks = get_blocks(stored.content);
    if metadata.kind.as_deref() == Some(SUMMARY_KIND) {
        // The blocks contain the same summary under a heading.
        let text =
            text::non_blank(metadata.summary).unwrap_or_else(|| blocks.into_iter().map(|block| block.text).collect());
        let summary = Message::new(Role::Summary, text, time);
        return Ok(vec![Event::from_non_blank(summary).unwrap_or(Event::Filtered(EventKind::Compaction))]);
    }
    if metadata.display_only == Some(true) {
        let mut events = vec![Event::SYSTEM_TEXT];
        if metadata.display_role.as_deref() == Some("error") {
            events.extend(
                tool_detail
                    .decode_item(|| Some(ActivityItem::Stop(StopReason::from_error_message(&blocks.first()?.text)))),
            );
        }
        return Ok(events);
    }
    let role = match &*stored.role {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        role => return Ok(vec![Event::from_unknown_type(role)]),
    };
    let mut message = Message::new(role, "", time);
    let mut events = Vec::new();
    for block in blocks {
        match &*block.kind {
            "text" if role == Role::Assistant || metadata.asb_verbatim => message.append_paragraph(block.text),
            "text" => match text::non_blank(Some(extract_user_text(block.text))) {
                Some(input) => message.append_paragraph(input),
                None => events.push(Event::CONTEXT),
            },
            "image" => events.extend(Event::attach_image(&mut message, block.into_image())),
            "file" => events.push(Event::CONTEXT),
            "thinking" | "redacted_thinking" => events.push(Event::THINKING),
            "tool_use" if let Some(reply) = tools::parse_reply(&block)? => message.append_paragraph(reply),
            "tool_use" => {
                events.extend(tools::parse_question(&block, time)?);
                events.push(activity::decode_call(&block, tool_detail));
            }
            "tool_result" => {
                events.extend(tools::parse_result(&block, question_ids, time)?);
                events.push(Event::TOOL_RESULT);
                events.extend(
                    tool_detail
                        .decode_result(block.tool_use_id.as_deref(), || activity::decode_result(&block, tool_detail)),
                );
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    let is_notice =
        metadata.is_notice() || NOTICE_PREFIXES.iter().any(|notice| message.text.trim_start().starts_with(notice));
    if role == Role::User && is_notice && !metadata.asb_verbatim && !message.is_blank() {
        events.push(Event::CONTEXT);
        return Ok(events);
    }
    if role == Role::User && events.iter().any(|event| matches!(event, Event::Message(_))) {
        // Results precede the text of their message.
        events.extend(Event::from_non_blank(message));
        return Ok(events);
    }
    Ok(Event::prepend_message(message, events))
}

/// The text blocks of `stored` if it is a user message that is not verbatim, without leading white space.
pub fn get_user_texts(stored: &RawValue) -> Vec<String> {
    let parse_texts = |json: &[u8]| {
        let message: StoredMessage = json::parse_record(json)?;
        let mut texts = Vec::new();
        if message.metadata.is_some_and(|metadata| metadata.asb_verbatim) {
            return Ok(texts);
        }
        for block in get_blocks(message.content) {
            if &*message.role == "user" && &*block.kind == "text" {
                texts.push(block.text.trim_start().to_owned());
            }
        }
        Ok(texts)
    };
    json::parse_with(stored.get().as_bytes(), parse_texts).unwrap_or_default()
}

pub fn is_display_only(stored: &RawValue) -> bool {
    stored.get().contains("displayOnly")
        && json::decode_raw::<StoredMessage>(stored)
            .is_ok_and(|message| message.metadata.is_some_and(|metadata| metadata.display_only == Some(true)))
}
