//! Decodes one line of Grok's `updates.jsonl`.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::tools::{self, Interaction};
use super::{activity, markup};
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::json_prefix::JsonPrefix;
use crate::support::time::Time;

/// The update types of the Agent Client Protocol that contain no dialogue.
const ACP_METADATA_TYPES: &str =
    "plan available_commands_update current_mode_update config_option_update session_info_update usage_update";
/// The Grok-specific update types that contain no dialogue. A goal's objective is also in the prompt that starts it.
const GROK_METADATA_TYPES: &str = "\
    diff_review retry_state auto_compact_started auto_compact_completed auto_compact_failed auto_compact_cancelled \
    auto_continue_completed auto_recovery_started auto_recovery_exhausted memory_flush_started memory_flush_completed \
    memory_capture_activity memory_dream_queued memory_dream_started memory_dream_completed memory_session_saved \
    memory_files feedback_request relay_sync_status hook_annotation hook_run_started hook_execution hooks_changed \
    plugins_changed plugin_updates_installed session_status session_summary_generated session_recap \
    session_recap_unavailable last_turn_summary task_completed task_backgrounded background_tasks subagent_spawned \
    subagent_progress subagent_finished scheduled_task_created scheduled_task_fired scheduled_task_deleted \
    monitor_event model_auto_switched model_changed served_model tool_call_delta_chunk image_compressed image_dropped \
    workflow_updated goal_updated pending_interaction interaction_resolved plan_kept plan_cleared plan_executing \
    response_started reasoning_completed response_completed turn_usage";

/// In the oldest logs, a line is the notification without an envelope.
#[derive(Deserialize)]
struct UpdateLine<'a> {
    #[serde(default)]
    timestamp: Time,
    #[serde(default, borrow)]
    method: BorrowedStr<'a>,
    params: Option<Notification<'a>>,
    update: Option<SessionUpdate<'a>>,
}

#[derive(Deserialize)]
struct Notification<'a> {
    #[serde(borrow)]
    update: Option<SessionUpdate<'a>>,
    #[serde(rename = "_meta")]
    meta: Option<NotificationMetadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NotificationMetadata {
    #[serde(default)]
    agent_timestamp_ms: Time,
}

#[derive(Deserialize)]
pub struct SessionUpdate<'a> {
    #[serde(rename = "sessionUpdate", borrow)]
    pub kind: BorrowedStr<'a>,
    pub content: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<UpdateMetadata>,
    title: Option<BorrowedStr<'a>>,
    #[serde(rename = "rawInput")]
    pub input: Option<&'a RawValue>,
    #[serde(rename = "rawOutput")]
    pub output: Option<&'a RawValue>,
    #[serde(rename = "toolCallId")]
    pub call_id: Option<BorrowedStr<'a>>,
    pub status: Option<&'a RawValue>,
    pub entries: Option<&'a RawValue>,
    pub stop_reason: Option<&'a RawValue>,
    target_prompt_index: Option<usize>,
    checkpoint_file: Option<BorrowedStr<'a>>,
}

impl SessionUpdate<'_> {
    pub fn is_user_command(&self) -> bool {
        self.meta.as_ref().is_some_and(|meta| meta.bash_mode.is_some())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct UpdateMetadata {
    prompt_index: Option<usize>,
    hide_from_scrollback: Option<bool>,
    host_turn: Option<bool>,
    interjection: Option<bool>,
    asb_verbatim: Option<bool>,
    #[serde(rename = "bash_mode")]
    bash_mode: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    data: Option<String>,
    mime_type: Option<String>,
    #[serde(rename = "_meta")]
    meta: Option<InputMetadata>,
}

#[derive(Default, Deserialize)]
struct InputMetadata {
    bash_command: Option<IgnoredAny>,
    #[serde(rename = "displayText")]
    display_text: Option<String>,
    #[serde(rename = "displayAsCron")]
    is_scheduled: Option<bool>,
}

#[derive(Deserialize)]
struct ResultBlock<'a> {
    #[serde(borrow)]
    content: Option<ContentBlock<'a>>,
}

pub enum MessageChunk {
    /// A text or an image.
    Content(Message),
    /// The user input that invoked a skill.
    Command(Message),
    Excluded(Event),
}

pub enum DecodedUpdate {
    Prompt {
        index: Option<usize>,
        chunk: MessageChunk,
    },
    Reply(MessageChunk),
    /// Abandons the prompt with this index and everything after it.
    Rewind(usize),
    /// A call of the question tool or the plan tool, and the event that counts it.
    Interaction {
        call_id: String,
        interaction: Interaction,
        event: Event,
    },
    /// A result that contains dialogue if its call was an [`DecodedUpdate::Interaction`].
    Response {
        call_id: String,
        text: String,
    },
    ApprovedPlan(String),
    /// A compaction, with the path of its file relative to the session's directory.
    Checkpoint(Option<String>),
    /// An event that ends the current reply.
    Delimiter(Event),
    /// An event that can occur between two chunks of one reply.
    Interleaved(Event),
}

pub struct DecodedRecord {
    pub update: DecodedUpdate,
    pub activity: Vec<Event>,
    pub time: Option<Timestamp>,
}

pub fn parse_line(line: &[u8], tool_detail: ToolDetail) -> serde_json::Result<DecodedRecord> {
    let UpdateLine { timestamp, method, params, update } = json::parse_record(line)?;
    let Notification { update: raw_update, meta } = params.unwrap_or(Notification { update, meta: None });
    let time = meta.and_then(|meta| meta.agent_timestamp_ms.0).or(timestamp.0);
    let activity = match &raw_update {
        Some(raw_update) if tool_detail.has_activity() => activity::decode_activity(raw_update, tool_detail),
        _ => Vec::new(),
    };
    let mut update = match raw_update {
        Some(raw_update) => decode_update(raw_update, tool_detail, time)?,
        None => DecodedUpdate::Interleaved(Event::from_unknown_type(&method)),
    };
    if let DecodedUpdate::Interleaved(event)
    | DecodedUpdate::Reply(MessageChunk::Excluded(event))
    | DecodedUpdate::Prompt { chunk: MessageChunk::Excluded(event), .. } = &mut update
    {
        classify_unknown(std::slice::from_mut(event), line);
    }
    Ok(DecodedRecord { update, activity, time })
}

fn decode_update(
    mut raw_update: SessionUpdate,
    tool_detail: ToolDetail,
    time: Option<Timestamp>,
) -> serde_json::Result<DecodedUpdate> {
    let meta = raw_update.meta.take().unwrap_or_default();
    let is_host_turn = meta.host_turn == Some(true);
    Ok(match &*raw_update.kind {
        "user_message_chunk" => match decode_chunk(Role::User, raw_update.content, &meta, time)? {
            chunk if !is_host_turn => DecodedUpdate::Prompt { index: meta.prompt_index, chunk },
            MessageChunk::Content(command) if markup::is_request(&command.text) => {
                DecodedUpdate::Delimiter(Event::Message(command))
            }
            _ => DecodedUpdate::Delimiter(Event::CONTEXT),
        },
        "agent_message_chunk" if is_host_turn => DecodedUpdate::Delimiter(Event::CONTEXT),
        "agent_message_chunk" => DecodedUpdate::Reply(decode_chunk(Role::Assistant, raw_update.content, &meta, time)?),
        "agent_thought_chunk" => DecodedUpdate::Interleaved(Event::THINKING),
        "tool_call" if meta.bash_mode.is_some() => DecodedUpdate::Delimiter(Event::ToolCall(None)),
        "tool_call" => {
            let tool_name = raw_update.title.unwrap_or_default();
            let event = activity::decode_call(&tool_name, raw_update.input, raw_update.call_id.as_deref(), tool_detail);
            match Interaction::parse(&tool_name, raw_update.input) {
                Some(interaction) => DecodedUpdate::Interaction {
                    call_id: raw_update.call_id.unwrap_or_default().into(),
                    interaction,
                    event,
                },
                None => DecodedUpdate::Delimiter(event),
            }
        }
        "tool_call_update" => match raw_update.status.map(RawValue::get) {
            Some("\"completed\"") => {
                decode_tool_result(raw_update).unwrap_or(DecodedUpdate::Interleaved(Event::TOOL_RESULT))
            }
            Some("\"failed\"") => DecodedUpdate::Interleaved(Event::TOOL_RESULT),
            _ => DecodedUpdate::Interleaved(Event::METADATA),
        },
        "turn_completed" => DecodedUpdate::Delimiter(Event::METADATA),
        "rewind_marker" => raw_update
            .target_prompt_index
            .map_or(DecodedUpdate::Delimiter(Event::from_unknown_type("shape")), DecodedUpdate::Rewind),
        "compaction_checkpoint" => DecodedUpdate::Checkpoint(raw_update.checkpoint_file.map(String::from)),
        kind => DecodedUpdate::Interleaved(match Event::classify_record_type(kind, ACP_METADATA_TYPES) {
            Event::Unknown { .. } => Event::classify_record_type(kind, GROK_METADATA_TYPES),
            event => event,
        }),
    })
}

/// `None` for the result of an ordinary tool.
fn decode_tool_result(raw_update: SessionUpdate) -> Option<DecodedUpdate> {
    if let Some(output) = raw_update.output.map(|output| JsonPrefix::new(output.get().as_bytes()))
        && output.get_string("type").as_deref() == Some("ExitPlanMode")
    {
        return Some(DecodedUpdate::ApprovedPlan(output.get("PlanReady")?.get_string("plan_content")?.into()));
    }
    let content = raw_update.content.filter(|content| tools::may_contain_dialogue(content))?;
    let blocks: Vec<ResultBlock> = json::decode_raw(content).ok()?;
    let text = blocks.into_iter().find_map(|block| block.content?.text)?;
    Some(DecodedUpdate::Response { call_id: raw_update.call_id.unwrap_or_default().into(), text })
}

fn decode_chunk(
    role: Role,
    content: Option<&RawValue>,
    meta: &UpdateMetadata,
    time: Option<Timestamp>,
) -> serde_json::Result<MessageChunk> {
    if meta.hide_from_scrollback == Some(true) {
        return Ok(MessageChunk::Excluded(Event::CONTEXT));
    }
    Ok(decode_content(role, json::decode_or_default(content)?, meta, time))
}

fn decode_content(role: Role, content: ContentBlock, meta: &UpdateMetadata, time: Option<Timestamp>) -> MessageChunk {
    let InputMetadata { bash_command, display_text, is_scheduled } = content.meta.unwrap_or_default();
    if bash_command.is_some() || is_scheduled == Some(true) {
        return MessageChunk::Excluded(Event::CONTEXT);
    }
    match (&*content.kind, display_text) {
        ("text", _) if role == Role::Assistant || meta.asb_verbatim == Some(true) => {
            MessageChunk::Content(Message::new(role, content.text.unwrap_or_default(), time))
        }
        ("text", Some(input)) if meta.interjection == Some(true) => {
            MessageChunk::Command(Message::new(role, markup::strip_review_prefix(&input), time))
        }
        ("text", Some(input)) => MessageChunk::Command(Message::new(role, input, time)),
        ("text", None) => {
            let stored = content.text.unwrap_or_default();
            match markup::strip_client_text(&stored) {
                Some(input) if input.is_empty() => MessageChunk::Excluded(Event::CONTEXT),
                input => MessageChunk::Content(Message::new(role, input.unwrap_or(stored), time)),
            }
        }
        ("image", _) => match content.mime_type.zip(content.data).filter(|(_, data)| !data.is_empty()) {
            Some((mime, data)) if role == Role::User => {
                MessageChunk::Content(Message { images: vec![Image { mime, data }], ..Message::new(role, "", time) })
            }
            _ => MessageChunk::Excluded(Event::DROPPED_IMAGE),
        },
        ("resource" | "resource_link", _) => MessageChunk::Excluded(Event::CONTEXT),
        ("audio", _) => MessageChunk::Excluded(Event::DROPPED_ATTACHMENT),
        (kind, _) => MessageChunk::Excluded(Event::from_unknown_type(kind)),
    }
}
