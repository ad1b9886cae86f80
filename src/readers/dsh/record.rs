//! Decodes one event of a DSH log.

use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::tools::{Interaction, parse_late_answers};
use super::{FORMAT_VERSION, INLINE_IMAGES_TYPE, SUMMARY_CLOSE, SUMMARY_OPEN, activity, get_image_path};
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::json_prefix::JsonPrefix;
use crate::support::time::Time;

/// The source of an answer that arrived after its call timed out.
const LATE_ANSWER_SOURCE: &str = "user-question-reply";
/// The text that DSH adds after the attachments of `/goal`.
const GOAL_ATTACHMENTS_TEXT: &str = "Reference attachments for the goal objective.";
const MESSAGE_TYPES: [&str; 3] = ["user/message", "steering/message", "assistant/message"];
const METADATA_TYPES: &str = "step/start turn/start turn/end agent/inbox/spliced tool/call assistant/chunk \
    text-chunks reasoning-chunks tool-call-chunks session-log-deepseek/delivery-accepted request/context \
    session/end-seed session/title-llm-request assistant/attempt llm/retry llm/retry-started \
    tool/ptc-dispatch-start job/registered job/settled hook/invoked hook/result web/deepseek-search-llm-request \
    permission/preset sandbox/mode approval/policy approval/asked approval/decided agent-preset/selected plan/mode \
    todo/write schedule/change command/done deliverables/presented workspace/changes \
    compaction/start compaction/summary compaction/prune compaction/end compact/start compact/summary compact/prune \
    compact/end image/offload working-directory/change environment/change workspace-root/change";
const METADATA_TYPE_PREFIXES: [&str; 4] = ["tool-workflow/", "feedback/", "team/", "subagent/"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventLine<'a, D = &'a RawValue> {
    #[serde(rename = "type", borrow)]
    pub kind: BorrowedStr<'a>,
    seq: Option<u64>,
    #[serde(default)]
    time: Time,
    pub data: Option<D>,
    surface_op: Option<&'a RawValue>,
    #[serde(default)]
    ignorable: bool,
    version: Option<u32>,
}

impl<D> EventLine<'_, D> {
    /// The `seq` of the last surface entry that this event replaces, if any.
    fn get_replaced_seq(&self) -> serde_json::Result<Option<u64>> {
        match self.surface_op {
            Some(operation) if operation.get().starts_with('{') => {
                Ok(Some(json::decode_raw::<Replacement>(operation)?.end_seq))
            }
            _ => Ok(None),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Replacement {
    #[serde(alias = "end")]
    end_seq: u64,
}

/// A message, or event data that wraps one in `message`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MessageBody<'a> {
    #[serde(borrow)]
    message: Option<Box<MessageBody<'a>>>,
    content: Content<ContentBlock<'a>>,
    source: Option<MessageSource<'a>>,
}

#[derive(Deserialize)]
struct MessageSource<'a> {
    #[serde(borrow)]
    kind: BorrowedStr<'a>,
    plugin: Option<BorrowedStr<'a>>,
}

impl MessageBody<'_> {
    /// `None` for injected context.
    pub fn get_role(&self) -> Option<Role> {
        match self.source.as_ref().map(|source| (&*source.kind, source.plugin.as_deref())) {
            None | Some(("user" | LATE_ANSWER_SOURCE, _)) => Some(Role::User),
            Some(("compact-checkpoint", _) | ("plugin", Some("compact"))) => Some(Role::Summary),
            Some(_) => None,
        }
    }
}

#[derive(Default, Deserialize)]
struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    attachment: Option<Attachment>,
    id: Option<BorrowedStr<'a>>,
    name: Option<BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    attachment_id: Option<String>,
}

/// The `data` of the non-message events that are decoded.
#[derive(Default, Deserialize)]
#[serde(default)]
struct EventData {
    title: Option<String>,
    images: Vec<Image>,
}

pub enum RecordEffect {
    None,
    StepEnd,
    /// An event that is only counted. Most lines are metadata, and this avoids allocating `events` for them.
    Count(Event),
    Title(String),
    Images(Vec<Image>),
    /// Adds an entry to the surface: after the entry `replaced_seq`, or else at the end.
    Surface {
        replaced_seq: Option<u64>,
    },
}

pub struct DecodedRecord {
    pub events: Vec<Event>,
    pub interactions: Vec<Interaction>,
    pub effect: RecordEffect,
    pub seq: Option<u64>,
    pub time: Option<Timestamp>,
}

impl DecodedRecord {
    fn new<D>(line: &EventLine<D>, effect: RecordEffect) -> Self {
        Self { events: Vec::new(), interactions: Vec::new(), effect, seq: line.seq, time: line.time.0 }
    }
}

pub fn parse_line(bytes: &[u8], home: Option<&Path>, tool_detail: ToolDetail) -> serde_json::Result<DecodedRecord> {
    // Checking the type first lets a message be decoded in one pass.
    let mut record = if JsonPrefix::new(bytes).get_string("type").is_some_and(|kind| MESSAGE_TYPES.contains(&&*kind)) {
        decode_message(json::parse_record(bytes)?, home, tool_detail)?
    } else {
        decode_event(&json::parse_record(bytes)?, tool_detail)?
    };
    classify_unknown(&mut record.events, bytes);
    Ok(record)
}

fn decode_event(line: &EventLine, tool_detail: ToolDetail) -> serde_json::Result<DecodedRecord> {
    let mut record = DecodedRecord::new(line, RecordEffect::Count(Event::METADATA));
    match &*line.kind {
        "tool/result" => {
            record.effect = RecordEffect::Surface { replaced_seq: line.get_replaced_seq()? };
            record.events = vec![Event::TOOL_RESULT];
            record.interactions.extend(line.data.and_then(Interaction::parse_result));
        }
        "system/message" | "developer/message" => {
            record.effect = RecordEffect::Surface { replaced_seq: line.get_replaced_seq()? };
            record.events = vec![Event::SYSTEM_TEXT];
        }
        "step/end" => record.effect = RecordEffect::StepEnd,
        "command/run" => record.interactions.extend(line.data.and_then(Interaction::parse_command)),
        "goal/change" => record.interactions.extend(line.data.and_then(Interaction::parse_goal_change)),
        "tool/ptc-dispatch" => record.interactions = line.data.map_or_default(Interaction::parse_dispatch),
        "session/title" => {
            record.effect =
                RecordEffect::Title(json::decode_or_default::<EventData>(line.data)?.title.unwrap_or_default());
        }
        INLINE_IMAGES_TYPE => {
            record.effect = RecordEffect::Images(json::decode_or_default::<EventData>(line.data)?.images)
        }
        "session" if line.version > Some(FORMAT_VERSION) => {
            record.effect = RecordEffect::Count(Event::from_unknown_type("version"))
        }
        "session" => {}
        "request/header" | "model/selection" => record.events = vec![Event::Model],
        kind if line.ignorable || METADATA_TYPE_PREFIXES.iter().any(|prefix| kind.starts_with(prefix)) => {}
        kind => {
            if let unknown @ Event::Unknown { .. } = Event::classify_record_type(kind, METADATA_TYPES) {
                record.effect = RecordEffect::None;
                record.events = vec![unknown];
            }
        }
    }
    // A replacement is a pruned copy of an earlier result.
    if tool_detail.has_activity() && !matches!(record.effect, RecordEffect::Surface { replaced_seq: Some(_) }) {
        record.events.extend(activity::decode_activity(&line.kind, line.data, tool_detail));
    }
    Ok(record)
}

fn decode_message(
    mut line: EventLine<MessageBody>,
    home: Option<&Path>,
    tool_detail: ToolDetail,
) -> serde_json::Result<DecodedRecord> {
    let replaced_seq = line.get_replaced_seq()?;
    let mut record = DecodedRecord::new(&line, RecordEffect::Surface { replaced_seq });
    let mut outer = line.data.take().unwrap_or_default();
    let body = match outer.message.take() {
        Some(inner) => MessageBody { source: inner.source.or(outer.source), ..*inner },
        None => outer,
    };
    let role = if &*line.kind == "assistant/message" { Some(Role::Assistant) } else { body.get_role() };
    let is_late_answer = body.source.as_ref().is_some_and(|source| &*source.kind == LATE_ANSWER_SOURCE);
    let blocks = body.content.into_blocks(|text| ContentBlock {
        kind: BorrowedStr("text".into()),
        text: Some(text),
        ..ContentBlock::default()
    });
    match role {
        Some(Role::User) if is_late_answer && replaced_seq.is_none() => {
            for text in blocks.into_iter().filter_map(|block| block.text) {
                record.events.extend(parse_late_answers(&text, record.time));
            }
        }
        Some(role) if role == Role::Summary || replaced_seq.is_none() => {
            for block in blocks.iter().filter(|block| &*block.kind == "tool-call") {
                let call_id = block.id.as_deref().unwrap_or_default();
                let tool_name = block.name.as_deref().unwrap_or_default();
                record.interactions.extend(Interaction::parse_call(call_id, tool_name, block.arguments));
            }
            record.events = decode_content(Message::new(role, "", record.time), blocks, home, tool_detail);
        }
        _ => record.events = vec![Event::CONTEXT],
    }
    Ok(record)
}

fn decode_content(
    mut message: Message,
    mut blocks: Vec<ContentBlock>,
    home: Option<&Path>,
    tool_detail: ToolDetail,
) -> Vec<Event> {
    if message.role == Role::Summary {
        strip_summary_tags(&mut blocks);
    }
    let mut events = Vec::new();
    if let [.., attachment, last] = &blocks[..]
        && matches!(&*attachment.kind, "image" | "file")
        && last.text.as_deref() == Some(GOAL_ATTACHMENTS_TEXT)
    {
        blocks.pop();
        events.push(Event::CONTEXT);
    }
    for block in blocks {
        match &*block.kind {
            "text" => message.append_paragraph(block.text.unwrap_or_default()),
            "image" => {
                events.extend(Event::attach_image(&mut message, read_image(home, block.attachment)));
            }
            "file" => events.push(Event::DROPPED_ATTACHMENT),
            "reasoning" => events.push(Event::THINKING),
            "tool-call" => {
                let call = tool_detail.decode_call(&block.name.unwrap_or_default(), block.arguments.map(RawValue::get));
                events.push(call.with_call_id(block.id.as_deref()));
            }
            kind => events.push(Event::from_unknown_type(kind)),
        }
    }
    // A blank user message is kept, because its images can follow in a separate event.
    if message.role == Role::User {
        return [Event::Message(message)].into_iter().chain(events).collect();
    }
    Event::prepend_message(message, events)
}

fn read_image(home: Option<&Path>, attachment: Option<Attachment>) -> Option<Image> {
    Image::from_file(&get_image_path(home?, attachment?.attachment_id?.strip_prefix("sha256:")?)?)
}

/// Removes the preamble and the summary tags, which are in the first and the last block.
fn strip_summary_tags(blocks: &mut Vec<ContentBlock>) {
    // In addition to the tags, these two blocks can quote recent messages with their tool output.
    if let [ContentBlock { text: Some(first), .. }, _, .., ContentBlock { text: Some(last), .. }] = &blocks[..]
        && first.ends_with(SUMMARY_OPEN)
        && last.starts_with(SUMMARY_CLOSE)
    {
        blocks.pop();
        blocks.remove(0);
        return;
    }
    let Some(first) = blocks.first_mut().and_then(|block| block.text.as_mut()) else { return };
    let Some((_, summary)) = first.split_once(SUMMARY_OPEN) else { return };
    *first = summary.trim_start().to_owned();
    if let Some(last) = blocks.last_mut().and_then(|block| block.text.as_mut())
        && let Some(summary) = last.trim_end().strip_suffix(SUMMARY_CLOSE)
    {
        last.truncate(summary.trim_end().len());
    }
}
