//! One line of a Claude Code transcript.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::markup::{self, Author};
use super::tools::{self, Interaction};
use super::{Dialect, activity};
use crate::activity::ActivityItem;
use crate::dialogue::{Message, Role};
use crate::manifest::Counter;
use crate::readers::anthropic::{self, Block, into_blocks};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::time::Time;

/// Record types that contain client state, or copies of rows.
const STATE_TYPES: &str = "api-request api-request-blob api-request-shape api-request-route queue-operation call-started \
    file-history-snapshot file-history-delta cost-state mode permission-mode tools-used atis-latch tag continued-in progress \
    summary agent-name agent-color agent-setting last-prompt pr-link bridge-session worktree-state ended-by-model memory-mode \
    attribution-snapshot content-replacement task-summary speculation-accept agent-live agent-evicted frame-link \
    artifact-autoreact-ledger history-suppression session-owner isolation-latch dev-mods resume-head system \
    declined-call artifact-comment-monitor data-flow-records data-flow-incomplete derived-from curious-sprout fork-context-ref \
    hybrid-organization session-rules marble-origami-commit marble-origami-snapshot";
const TOOL_LOADED_NOTICE: &str = "Tool loaded.";
const QODER_STATE_TYPES: &str = "runtime-config workspace-directories token-stats session_meta";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TranscriptLine<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<BorrowedStr<'a>>,
    role: Option<&'a RawValue>,
    subtype: Option<BorrowedStr<'a>>,
    uuid: Option<String>,
    parent_uuid: Option<String>,
    logical_parent_uuid: Option<String>,
    #[serde(default)]
    timestamp: Time,
    message: Option<ApiMessage<'a>>,
    attachment: Option<Attachment<'a>>,
    is_sidechain: Option<bool>,
    is_meta: Option<bool>,
    is_compact_summary: Option<bool>,
    is_api_error_message: Option<bool>,
    made_by: Option<BorrowedStr<'a>>,
    origin: Option<PromptOrigin<'a>>,
    prompt_source: Option<BorrowedStr<'a>>,
    compact_metadata: Option<CompactMetadata>,
    summarize_metadata: Option<SummarizeMetadata<'a>>,
    custom_title: Option<String>,
    ai_title: Option<String>,
    relocated_cwd: Option<String>,
    leaf_uuid: Option<String>,
    explicit: Option<bool>,
    rewound: Option<bool>,
    content: Option<&'a RawValue>,
    tool_use_result: Option<&'a RawValue>,
    user_feedback: Option<&'a RawValue>,
    permission_decision: Option<&'a RawValue>,
    plan_content: Option<&'a RawValue>,
    tool_denial_kind: Option<IgnoredAny>,
    tool_call_ended: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    api_error_status: Option<&'a RawValue>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Deserialize)]
struct PermissionDecision<'a> {
    #[serde(borrow)]
    decision: BorrowedStr<'a>,
}

#[derive(Clone, Copy)]
pub struct ParseOptions {
    pub dialect: Dialect,
    pub tool_detail: ToolDetail,
    /// A sub-agent's transcript consists of sidechain rows. In any other transcript they are skipped.
    pub is_subagent: bool,
}

/// A decoded line.
pub struct DecodedLine {
    pub kind: RecordKind,
    pub events: Vec<Event>,
    pub interactions: Vec<Interaction>,
}

#[derive(Default, Deserialize)]
struct ApiMessage<'a> {
    id: Option<String>,
    #[serde(borrow)]
    model: Option<BorrowedStr<'a>>,
    #[serde(default)]
    content: Content<Block<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment<'a> {
    #[serde(rename = "type", default, borrow)]
    kind: BorrowedStr<'a>,
    prompt: Option<&'a RawValue>,
    command_mode: Option<BorrowedStr<'a>>,
    met: Option<&'a RawValue>,
    origin: Option<&'a RawValue>,
    is_meta: Option<bool>,
}

#[derive(Deserialize)]
struct PromptOrigin<'a> {
    #[serde(default, borrow)]
    kind: BorrowedStr<'a>,
}

#[derive(Deserialize)]
struct SummarizeMetadata<'a> {
    #[serde(borrow)]
    direction: Option<BorrowedStr<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactMetadata {
    preserved_messages: Option<Box<PreservedRows>>,
    preserved_segment: Option<Box<PreservedRows>>,
}

/// The rows that a compaction preserves: a list, or in older files a range of the parent chain.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreservedRows {
    #[serde(default)]
    pub anchor_uuid: String,
    pub uuids: Option<Vec<String>>,
    pub head_uuid: Option<String>,
    pub tail_uuid: Option<String>,
}

pub enum RecordKind {
    Row(LinkedRow),
    /// The UUID of the new leaf; `None` after a rewind to the start.
    Leaf(Option<String>),
    /// Qoder's leaf. Only its descendants can replace it.
    ActiveLeaf(Option<String>),
    /// A reply of iFlow, with the ID of each tool call in it.
    Calls(Vec<Option<String>>),
    CustomTitle(String),
    GeneratedTitle(String),
    Relocated(String),
    Other,
}

pub struct LinkedRow {
    pub uuid: String,
    pub parent: Option<String>,
    pub kind: RowKind,
}

pub enum RowKind {
    User,
    Assistant {
        message_id: Option<String>,
    },
    /// The rows that it preserves, and whether its parent is only its `logicalParentUuid`.
    Boundary {
        preserved: Option<Box<PreservedRows>>,
        has_logical_parent: bool,
    },
    Other,
}

/// Qoder's older task files have a role in place of a type.
pub fn resolve_type<'a>(
    dialect: Dialect,
    kind: Option<BorrowedStr<'a>>,
    role: Option<&'a RawValue>,
) -> serde_json::Result<BorrowedStr<'a>> {
    match (kind, role) {
        (Some(kind), _) => Ok(kind),
        (None, Some(role)) if dialect == Dialect::Qoder => json::decode_raw(role),
        _ => Err(serde::de::Error::missing_field("type")),
    }
}

pub fn parse_record(bytes: &[u8], options: ParseOptions) -> serde_json::Result<DecodedLine> {
    let mut interactions = Vec::new();
    let (kind, mut events) = decode_line(json::parse_record(bytes)?, options, &mut interactions)?;
    classify_unknown(&mut events, bytes);
    Ok(DecodedLine { kind, events, interactions })
}

fn decode_line(
    mut line: TranscriptLine,
    options: ParseOptions,
    interactions: &mut Vec<Interaction>,
) -> serde_json::Result<(RecordKind, Vec<Event>)> {
    let ParseOptions { dialect, tool_detail, is_subagent } = options;
    let kind = resolve_type(dialect, line.kind.take(), line.role)?;
    if line.is_sidechain == Some(true) && !is_subagent {
        return Ok((RecordKind::Other, vec![Event::Dropped(Counter::SubagentRecord)]));
    }
    let mut api_message = line.message.take().unwrap_or_default();
    let (kind, events) = match &*kind {
        "user" => (RowKind::User, parse_user(&line, options, api_message.content, interactions)?),
        "assistant" if dialect == Dialect::IFlow => {
            let call_ids = collect_call_ids(&api_message.content);
            return Ok((RecordKind::Calls(call_ids), parse_assistant(&line, api_message, tool_detail, interactions)?));
        }
        "assistant" => (
            RowKind::Assistant { message_id: api_message.id.take() },
            parse_assistant(&line, api_message, tool_detail, interactions)?,
        ),
        "attachment" => {
            let mut events = parse_attachment(&line, dialect)?;
            events.extend(tool_detail.decode_item(|| {
                let status = line.attachment.as_ref().filter(|attachment| &*attachment.kind == "goal_status")?;
                (status.met?.get() == "true").then_some(ActivityItem::GoalEnded)
            }));
            (RowKind::Other, events)
        }
        "system" if line.subtype.as_deref() == Some("compact_boundary") => {
            let preserved =
                line.compact_metadata.and_then(|metadata| metadata.preserved_messages.or(metadata.preserved_segment));
            let has_logical_parent = line.parent_uuid.is_none();
            line.parent_uuid = line.parent_uuid.or(line.logical_parent_uuid);
            (RowKind::Boundary { preserved, has_logical_parent }, vec![Event::METADATA])
        }
        "system" if line.subtype.as_deref() == Some("local_command") => {
            (RowKind::Other, vec![parse_local_command(&line).unwrap_or(Event::METADATA)])
        }
        "custom-title" => return Ok((RecordKind::CustomTitle(line.custom_title.unwrap_or_default()), Vec::new())),
        "ai-title" => return Ok((RecordKind::GeneratedTitle(line.ai_title.unwrap_or_default()), Vec::new())),
        "relocated" => return Ok((line.relocated_cwd.map_or(RecordKind::Other, RecordKind::Relocated), Vec::new())),
        "last-prompt" if line.explicit == Some(true) && (line.leaf_uuid.is_some() || line.rewound == Some(true)) => {
            return Ok((RecordKind::Leaf(line.leaf_uuid), vec![Event::METADATA]));
        }
        "active-leaf" if dialect == Dialect::Qoder => {
            return Ok((RecordKind::ActiveLeaf(line.leaf_uuid), vec![Event::METADATA]));
        }
        kind => match Event::classify_record_type(kind, STATE_TYPES) {
            Event::Unknown { .. } if dialect == Dialect::Qoder => {
                (RowKind::Other, vec![Event::classify_record_type(kind, QODER_STATE_TYPES)])
            }
            event => (RowKind::Other, vec![event]),
        },
    };
    match line.uuid {
        Some(uuid) if dialect != Dialect::IFlow => {
            Ok((RecordKind::Row(LinkedRow { uuid, parent: line.parent_uuid, kind }), events))
        }
        _ => Ok((RecordKind::Other, events)),
    }
}

fn collect_call_ids(content: &Content<Block>) -> Vec<Option<String>> {
    let Content::Blocks(blocks) = content else { return Vec::new() };
    let calls = blocks.iter().filter(|block| block.kind.ends_with("tool_use"));
    calls.map(|call| call.id.as_deref().map(str::to_owned)).collect()
}

fn parse_user(
    line: &TranscriptLine,
    options: ParseOptions,
    content: Content<Block>,
    interactions: &mut Vec<Interaction>,
) -> serde_json::Result<Vec<Event>> {
    let ParseOptions { dialect, tool_detail, .. } = options;
    if line.is_meta == Some(true) {
        return Ok(vec![Event::CONTEXT]);
    }
    let blocks = into_blocks(content);
    if line.is_compact_summary == Some(true) {
        let mut summary = Message::new(Role::Summary, "", line.timestamp.0);
        let block_count = if dialect == Dialect::Qoder { 1 } else { usize::MAX };
        for text in blocks.into_iter().filter_map(|block| block.text).take(block_count) {
            summary.append_paragraph(text);
        }
        if dialect == Dialect::Claude {
            summary.text = markup::extract_summary(&summary.text, line.asb_verbatim).to_owned();
        }
        summary.boundary =
            line.summarize_metadata.as_ref().and_then(|metadata| metadata.direction.as_deref()) != Some("from");
        return Ok(vec![Event::Message(summary)]);
    }
    if blocks.iter().any(|block| &*block.kind == "tool_result") {
        return parse_tool_results(line, options, blocks, interactions);
    }
    let author = match (line.origin.as_ref().map(|origin| &*origin.kind), line.prompt_source.as_deref()) {
        (Some("human"), Some("typed")) => Author::Terminal,
        (Some("human"), _) | (None, Some("sdk")) => Author::Host,
        (Some(_), _) if line.plan_content.is_some() => Author::Host,
        (Some(_), _) => return Ok(vec![Event::CONTEXT]),
        (None, _) => Author::Unknown,
    };
    let mut activity_event = None;
    if let [Block { text: Some(text), .. }] = &blocks[..]
        && author == Author::Unknown
    {
        activity_event =
            activity::decode_user_text(text, line.uuid.as_deref(), line.parent_uuid.as_deref(), tool_detail);
    }
    let mut events = parse_prompt(line, dialect, blocks, author)?;
    events.extend(activity_event);
    // The plan that the user approved in the previous session.
    events.extend(tool_detail.decode_item(|| json::decode_raw(line.plan_content?).ok().map(ActivityItem::Plan)));
    Ok(events)
}

/// The other blocks in the row of a result are the feedback that the user gave when approving or rejecting the call.
fn parse_tool_results(
    line: &TranscriptLine,
    ParseOptions { dialect, tool_detail, .. }: ParseOptions,
    blocks: Vec<Block>,
    interactions: &mut Vec<Interaction>,
) -> serde_json::Result<Vec<Event>> {
    let decision = line.permission_decision.and_then(|raw| json::decode_raw::<PermissionDecision>(raw).ok());
    let has_run = decision.is_some_and(|permission| &*permission.decision == "accept");
    let mut feedback: Option<String> = line.user_feedback.and_then(|raw| json::decode_raw(raw).ok());
    let mut events = Vec::new();
    let mut other_blocks = Vec::new();
    for block in blocks {
        if &*block.kind == "tool_result" {
            events.push(Event::TOOL_RESULT);
            let is_denied = line.tool_denial_kind.is_some();
            let end_reason = line.tool_call_ended.map(RawValue::get);
            if dialect == Dialect::IFlow
                && let Some(result) = activity::decode_iflow_result(&block, tool_detail)
            {
                events.push(result);
            } else {
                let call_id = block.tool_use_id.as_deref();
                events
                    .extend(tool_detail.decode_result(call_id, || {
                        activity::decode_result(&block, is_denied, end_reason, tool_detail)
                    }));
            }
            interactions.extend(tools::parse_result(&block, line.tool_use_result, line.timestamp.0));
            if feedback.is_none() && !has_run {
                feedback = tools::parse_rejection(&block);
            }
        } else if block.text.as_deref() == Some(TOOL_LOADED_NOTICE) {
            events.push(Event::CONTEXT);
        } else {
            other_blocks.push(block);
        }
    }
    if let Some(feedback) = feedback {
        other_blocks.retain(|block| block.text.as_deref().map(str::trim) != Some(feedback.trim()));
        events.extend(Event::from_non_blank(Message::new(
            Role::User,
            tools::extract_feedback(feedback),
            line.timestamp.0,
        )));
    }
    if !other_blocks.is_empty() {
        events.extend(parse_prompt(line, dialect, other_blocks, Author::Unknown)?);
    }
    Ok(events)
}

fn parse_prompt(
    line: &TranscriptLine,
    dialect: Dialect,
    blocks: Vec<Block>,
    author: Author,
) -> serde_json::Result<Vec<Event>> {
    let has_other_blocks = blocks.len() > 1;
    let extract_input = |text: String| {
        if line.asb_verbatim {
            Some(text)
        } else if dialect == Dialect::IFlow {
            markup::extract_iflow_input(text)
        } else if author == Author::Unknown || !markup::is_context(&text) {
            markup::extract_input(text, author)
        } else if has_other_blocks {
            None
        } else {
            // The user sent the row, so its only block is theirs.
            Some(text)
        }
    };
    anthropic::decode_blocks(Message::new(Role::User, "", line.timestamp.0), blocks, ToolDetail::None, extract_input)
}

/// Some releases store the echo of `/plan` or `/goal` in a `system` row.
fn parse_local_command(line: &TranscriptLine) -> Option<Event> {
    let echo = json::decode_raw::<String>(line.content?).ok().filter(|echo| echo.starts_with("<command-name>"))?;
    Event::from_non_blank(Message::new(Role::User, markup::extract_input(echo, Author::Unknown)?, line.timestamp.0))
}

fn parse_assistant(
    line: &TranscriptLine,
    api_message: ApiMessage,
    tool_detail: ToolDetail,
    interactions: &mut Vec<Interaction>,
) -> serde_json::Result<Vec<Event>> {
    if line.is_api_error_message == Some(true) {
        let reason =
            activity::classify_api_error(line.error.map(RawValue::get), line.api_error_status.map(RawValue::get));
        let stop = tool_detail.decode_item(|| Some(ActivityItem::Stop(reason)));
        return Ok([Event::SYSTEM_TEXT].into_iter().chain(stop).collect());
    }
    if line.made_by.as_deref() == Some("other") {
        return Ok(vec![Event::SYSTEM_TEXT]);
    }
    let is_synthetic = api_message.model.as_deref() == Some("<synthetic>");
    let time = line.timestamp.0;
    let blocks = into_blocks(api_message.content);
    let calls = blocks.iter().filter(|block| &*block.kind == "tool_use");
    let call_messages: Vec<Event> = calls.filter_map(|call| tools::parse_call(call, time, interactions)).collect();
    let message = Message::new(Role::Assistant, "", time);
    let mut events = anthropic::decode_blocks(message, blocks, tool_detail, |text| {
        let is_placeholder = is_synthetic && text == markup::NO_RESPONSE && !line.asb_verbatim;
        if is_placeholder { None } else { Some(text) }
    })?;
    events.extend(call_messages);
    if !is_synthetic {
        events.push(Event::Model);
    }
    Ok(events)
}

/// A prompt that was queued during a turn is stored only as an attachment, without a `user` row.
fn parse_attachment(line: &TranscriptLine, dialect: Dialect) -> serde_json::Result<Vec<Event>> {
    let Some(queued) = line.attachment.as_ref().filter(|attachment| &*attachment.kind == "queued_command") else {
        return Ok(vec![Event::CONTEXT]);
    };
    let origin: Option<PromptOrigin> = json::decode_or_default(queued.origin)?;
    let is_human = origin.as_ref().is_none_or(|origin| &*origin.kind == "human") && queued.is_meta != Some(true);
    let author = match queued.command_mode.as_deref() {
        Some("prompt") if is_human && origin.is_some() => Author::Host,
        Some("prompt") | None if is_human => Author::Unknown,
        _ => return Ok(vec![Event::CONTEXT]),
    };
    parse_prompt(line, dialect, into_blocks(json::decode_or_default(queued.prompt)?), author)
}
