//! Decoding one event of Copilot's log.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::tools::{self, Interaction};
use super::{activity, markup};
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::time::Time;

/// The namespaces (the part of a type before its first dot) whose events contain no dialogue.
const METADATA_NAMESPACES: [&str; 9] =
    ["model", "tool", "tool_search", "external_tool", "hook", "subagent", "mcp", "sandbox", "abort"];
const METADATA_TYPES: &str = "session.start session.error session.schedule_cancelled session.schedule_rearmed \
                              session.autopilot_objective_changed session.info session.warning \
                              session.model_deselected session.mode_changed session.mode_notice_delivered \
                              session.session_limits_changed session.permissions_changed \
                              session.remote_steerable_changed session.workspace_file_changed session.handoff \
                              session.truncation session.shutdown session.usage_checkpoint session.usage_record \
                              session.usage_info session.idle session.snapshot_rewind session.tools_updated \
                              session.request_body_compression_disabled session.context_changed \
                              session.task_complete session.completion_receipt session.permission_recovery \
                              session.auto_mode_resolved session.canvas.recorded session.canvas.removed \
                              session.fusion_change_checkpoint session.fusion_route_failed session.fusion_resolved \
                              session.fusion_handoff session.fusion_commit_started session.fusion_completed \
                              assistant.turn_start assistant.turn_end assistant.intent assistant.usage \
                              assistant.fusion_phase_completed assistant.fusion_phase_failed user_input.requested \
                              user_input.completed permission.requested permission.carriedForward \
                              permission.messageAuthorization permission.messageAuthorizationRead \
                              permission.messageAuthorizationDegraded permission.assentDetected \
                              permission.contextualAuthorization";
const IMAGE_EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawEvent<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    data: Option<&'a RawValue>,
    #[serde(default)]
    timestamp: Time,
    agent_id: Option<BorrowedStr<'a>>,
    ephemeral: Option<bool>,
}

/// The fields of the events that are decoded.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventData<'a> {
    content: Option<String>,
    #[serde(borrow)]
    source: Option<BorrowedStr<'a>>,
    transformed_content: Option<&'a RawValue>,
    is_autopilot_continuation: Option<bool>,
    attachments: Option<Vec<RawAttachment<'a>>>,
    parent_tool_call_id: Option<BorrowedStr<'a>>,
    chunk_index: Option<u64>,
    tool_requests: Option<Vec<ToolRequest<'a>>>,
    reasoning_text: Option<&'a RawValue>,
    reasoning_opaque: Option<&'a RawValue>,
    success: Option<bool>,
    summary_content: Option<String>,
    initial_message: Option<String>,
    title: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolRequest<'a> {
    tool_call_id: Option<BorrowedStr<'a>>,
    #[serde(default, borrow)]
    name: BorrowedStr<'a>,
    arguments: Option<&'a RawValue>,
}

/// An attachment, or the asset that contains its bytes.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawAttachment<'a> {
    #[serde(default, rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    path: Option<BorrowedStr<'a>>,
    mime_type: Option<String>,
    asset_id: Option<String>,
    data: Option<&'a RawValue>,
}

pub enum Attachment {
    Image(Image),
    Asset(String),
    Other(Event),
}

pub enum LogRecord {
    Prompt(Message, Vec<Attachment>),
    Reply {
        message: Message,
        /// Whether it is a further chunk of the previous reply.
        is_continuation: bool,
        events: Vec<Event>,
        interactions: Vec<Interaction>,
    },
    /// An event that is counted, and the dialogue that it contains.
    Interaction(Event, Option<Interaction>),
    Asset(String, Image),
    CompactionStarted,
    CompactionAborted,
    Summary(Message),
    /// The context is cleared, and starts with this message unless it is blank.
    ContextCleared(Message),
    Title(String),
    Model,
    Other(Event),
    /// A record and the activity that follows it.
    WithActivity(Box<Self>, Vec<Event>),
}

pub fn parse_record(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<LogRecord> {
    let line: RawEvent = json::parse_record(bytes)?;
    let mut record = parse_line(&line, tool_detail)?;
    if let LogRecord::Other(event) = &mut record {
        classify_unknown(std::slice::from_mut(event), bytes);
    }
    if tool_detail.has_activity() {
        let activity = activity::decode_activity(&line.kind, line.data, line.agent_id.is_some(), tool_detail);
        if !activity.is_empty() {
            return Ok(LogRecord::WithActivity(Box::new(record), activity));
        }
    }
    Ok(record)
}

fn parse_line(line: &RawEvent, tool_detail: ToolDetail) -> serde_json::Result<LogRecord> {
    // The user also gives feedback on the calls of sub-agents.
    if line.agent_id.is_some() && &*line.kind != "permission.completed" {
        return Ok(LogRecord::Other(Event::METADATA));
    }
    let time = line.timestamp.0;
    Ok(match &*line.kind {
        "user.message" => decode_prompt(line.parse_data()?, time)?,
        "assistant.message" => decode_reply(line.parse_data()?, time, tool_detail)?,
        "session.binary_asset" => {
            let asset: RawAttachment = json::decode_or_default(line.data)?;
            match (asset.decode_image()?, asset.asset_id) {
                (Some(image), Some(id)) => LogRecord::Asset(id, image),
                _ => LogRecord::Other(Event::METADATA),
            }
        }
        "session.compaction_start" => LogRecord::CompactionStarted,
        "session.resume" => LogRecord::CompactionAborted,
        "session.compaction_complete" => match line.parse_data()? {
            EventData { success: Some(true), summary_content, .. } => {
                LogRecord::Summary(new_summary(summary_content, time))
            }
            _ => LogRecord::CompactionAborted,
        },
        "session.context_cleared" => LogRecord::ContextCleared(new_summary(line.parse_data()?.initial_message, time)),
        "session.title_changed" => LogRecord::Title(line.parse_data()?.title.unwrap_or_default()),
        "session.model_change" => LogRecord::Model,
        "assistant.reasoning" => LogRecord::Other(Event::THINKING),
        "system.message" => LogRecord::Other(Event::SYSTEM_TEXT),
        "system.notification" => LogRecord::Other(Event::CONTEXT),
        "tool.user_requested" => LogRecord::Other(Event::ToolCall(None)),
        "tool.execution_complete" => LogRecord::Interaction(Event::TOOL_RESULT, tools::parse_result(line.data, time)?),
        "permission.completed" => LogRecord::Interaction(Event::METADATA, tools::parse_permission(line.data, time)?),
        "human_response.recorded" => tools::parse_human_response(line.data, time)?,
        "session.schedule_created" => LogRecord::Interaction(Event::METADATA, tools::parse_schedule(line.data, time)?),
        "session.plan_changed" => LogRecord::Interaction(Event::METADATA, Some(Interaction::PlanChanged(time))),
        _ if line.ephemeral == Some(true) => LogRecord::Other(Event::METADATA),
        kind => LogRecord::Other(match kind.split('.').next().unwrap_or_default() {
            "skill" => Event::CONTEXT,
            namespace if METADATA_NAMESPACES.contains(&namespace) => Event::METADATA,
            _ => Event::classify_record_type(kind, METADATA_TYPES),
        }),
    })
}

impl<'a> RawEvent<'a> {
    fn parse_data(&self) -> serde_json::Result<EventData<'a>> {
        json::decode_or_default(self.data)
    }
}

fn new_summary(text: Option<String>, time: Option<Timestamp>) -> Message {
    Message::new(Role::Summary, text.unwrap_or_default(), time)
}

fn decode_prompt(data: EventData, time: Option<Timestamp>) -> serde_json::Result<LogRecord> {
    let content = data.content.unwrap_or_default();
    let text = match data.source.as_deref().unwrap_or_default() {
        _ if data.is_autopilot_continuation == Some(true) => None,
        "" | "user" => Some(markup::restore_command(&content, data.transformed_content).unwrap_or(content)),
        "autopilot-objective" => markup::restore_goal(&content),
        _ => None,
    };
    let Some(text) = text else { return Ok(LogRecord::Other(Event::CONTEXT)) };
    let attachments =
        data.attachments.into_iter().flatten().map(RawAttachment::into_attachment).collect::<Result<_, _>>()?;
    Ok(LogRecord::Prompt(Message::new(Role::User, text, time), attachments))
}

fn decode_reply(data: EventData, time: Option<Timestamp>, tool_detail: ToolDetail) -> serde_json::Result<LogRecord> {
    if data.parent_tool_call_id.is_some() {
        return Ok(LogRecord::Other(Event::METADATA));
    }
    let mut events = Vec::new();
    if data.reasoning_text.is_some() || data.reasoning_opaque.is_some() {
        events.push(Event::THINKING);
    }
    let mut interactions = Vec::new();
    for ToolRequest { tool_call_id, name, arguments } in data.tool_requests.into_iter().flatten() {
        events.push(tool_detail.decode_call(&name, arguments.map(RawValue::get)).with_call_id(tool_call_id.as_deref()));
        interactions.extend(tools::parse_call(&name, &tool_call_id.unwrap_or_default(), arguments, time)?);
    }
    let message = Message::new(Role::Assistant, data.content.unwrap_or_default(), time);
    Ok(LogRecord::Reply { message, is_continuation: data.chunk_index > Some(0), events, interactions })
}

impl RawAttachment<'_> {
    fn is_image(&self) -> bool {
        if let Some(mime_type) = &self.mime_type {
            return mime_type.starts_with("image/");
        }
        let extension = self.path.as_deref().and_then(|path| Some(path.rsplit_once('.')?.1)).unwrap_or_default();
        &*self.kind == "file" && IMAGE_EXTENSIONS.iter().any(|candidate| candidate.eq_ignore_ascii_case(extension))
    }

    fn decode_image(&self) -> serde_json::Result<Option<Image>> {
        match (&self.mime_type, self.data) {
            (Some(mime), Some(data)) if self.is_image() => {
                Ok(Some(Image { mime: mime.clone(), data: json::decode_raw(data)? }))
            }
            _ => Ok(None),
        }
    }

    /// The file at `path` is never read: it may have been deleted or modified since it was attached.
    fn into_attachment(self) -> serde_json::Result<Attachment> {
        if let Some(image) = self.decode_image()? {
            return Ok(Attachment::Image(image));
        }
        let is_image = self.is_image();
        Ok(match self.asset_id {
            Some(id) if is_image || self.mime_type.is_none() => Attachment::Asset(id),
            None if is_image => Attachment::Other(Event::DROPPED_IMAGE),
            _ if &*self.kind == "blob" => Attachment::Other(Event::DROPPED_ATTACHMENT),
            _ => Attachment::Other(Event::CONTEXT),
        })
    }
}
