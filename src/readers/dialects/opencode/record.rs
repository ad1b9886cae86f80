//! Decoding one message or part of OpenCode 1, with the fields that ZCode adds.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::activity::{CallState, MessageError};
use super::plans::{PlanEdit, parse_plan_edits};
use super::tools::ToolCall;
use super::transcript::Dialect;
use crate::dialogue::Image;
use crate::manifest::Counter;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::time;

const METADATA_PART_TYPES: [&str; 6] = ["step-start", "step-finish", "agent", "patch", "snapshot", "retry"];

/// A message without its parts. In a database the IDs are columns, and are not in the JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MessageInfo {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session_id: Option<String>,
    pub role: String,
    pub agent: AgentKind,
    pub time: MessageTimes,
    #[serde(rename = "parentID")]
    pub parent_id: Option<String>,
    pub summary: Option<SummaryField>,
    pub finish: Option<IgnoredAny>,
    pub error: Option<Box<MessageError>>,
    #[serde(rename = "modelID")]
    model: Option<IgnoredAny>,
    #[serde(rename = "modelId")]
    zcode_model: Option<IgnoredAny>,
    pub semantics: Option<Semantics>,
    pub synthetic: Option<bool>,
    pub visibility: Option<String>,
    pub source: Option<IgnoredAny>,
    pub metadata: Option<Box<RecordMetadata>>,
    /// For an unknown `role`, the event that counts the message.
    #[serde(skip)]
    pub unknown_role: Option<Box<Event>>,
}

impl MessageInfo {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut info: Self = json::parse_record(bytes)?;
        if !matches!(&*info.role, "user" | "assistant") {
            info.unknown_role = Some(Box::new(classify_unknown_type(&info.role, bytes)));
        }
        Ok(info)
    }

    pub fn get_creation_time(&self) -> Option<Timestamp> {
        time::from_millis(self.time.created? as i64)
    }

    pub fn has_model(&self) -> bool {
        self.model.or(self.zcode_model).is_some()
    }
}

/// The event that counts `record`, whose type `kind` the reader does not support.
pub fn classify_unknown_type(kind: &str, record: &[u8]) -> Event {
    let mut event = Event::from_unknown_type(kind);
    classify_unknown(std::slice::from_mut(&mut event), record);
    event
}

/// The agent that handles a message. Only the plan agent affects what is dialogue.
#[derive(Default, Clone, Copy, PartialEq)]
pub enum AgentKind {
    Plan,
    #[default]
    Other,
}

impl<'de> Deserialize<'de> for AgentKind {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(if <&RawValue>::deserialize(deserializer)?.get() == r#""plan""# { Self::Plan } else { Self::Other })
    }
}

#[derive(Default, Deserialize)]
pub struct MessageTimes {
    pub created: Option<f64>,
    pub completed: Option<IgnoredAny>,
}

/// In OpenCode only `true` marks a summary: the object is the list of files that a turn changed.
pub enum SummaryField {
    Flag(bool),
    Object { body: Option<String> },
}

impl<'de> Deserialize<'de> for SummaryField {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct SummaryObject {
            body: Option<String>,
        }
        match <&RawValue>::deserialize(deserializer)? {
            raw if raw.get().starts_with('{') => json::decode_raw(raw)
                .map(|SummaryObject { body }| Self::Object { body })
                .map_err(serde::de::Error::custom),
            raw => Ok(Self::Flag(raw.get() == "true")),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Semantics {
    pub origin: SemanticsValue,
    pub kind: SemanticsValue,
    pub ui_visibility: SemanticsValue,
    pub transcript_visibility: SemanticsValue,
}

/// The values of [`Semantics`] that distinguish dialogue from other messages.
#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SemanticsValue {
    RealUser,
    AssistantResponse,
    CompactSummary,
    TimelineEvent,
    Visible,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordMetadata {
    pub source: Option<IgnoredAny>,
    visibility: Option<String>,
    artifact_uri: Option<String>,
    #[serde(default, rename = "asbVerbatim")]
    pub is_verbatim: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredPart<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    id: Option<String>,
    #[serde(rename = "messageID")]
    message_id: Option<String>,
    text: Option<String>,
    prompt: Option<&'a RawValue>,
    command: Option<IgnoredAny>,
    auto: Option<bool>,
    synthetic: Option<bool>,
    ignored: Option<bool>,
    metadata: Option<&'a RawValue>,
    mime: Option<BorrowedStr<'a>>,
    url: Option<BorrowedStr<'a>>,
    tool: Option<BorrowedStr<'a>>,
    state: Option<ToolState<'a>>,
    #[serde(rename = "tail_start_id")]
    tail_start_id: Option<String>,
    files: Option<&'a RawValue>,
    overflow: Option<bool>,
    timeline_status: Option<IgnoredAny>,
    summary_message_id: Option<IgnoredAny>,
    compact_boundary: Option<CompactBoundary>,
}

#[derive(Default, Deserialize)]
struct ToolState<'a> {
    #[serde(default, borrow)]
    status: BorrowedStr<'a>,
    input: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactBoundary {
    preserved_segment: Option<PreservedSegment>,
}

/// The range of messages, with both ends, that ZCode replays after a summary.
#[derive(Deserialize)]
pub struct PreservedSegment {
    #[serde(rename = "headMessageId")]
    pub head_id: String,
    #[serde(rename = "tailMessageId")]
    pub tail_id: String,
}

pub struct CompactionPart {
    /// In OpenCode, the first message that is kept.
    pub tail_start_id: Option<String>,
    pub is_automatic: bool,
    /// The provider refused the last request as too large.
    pub is_overflow: bool,
    pub is_boundary: bool,
    pub has_summary_id: bool,
    pub preserved_segment: Option<PreservedSegment>,
}

pub struct ToolPart {
    pub call: Event,
    pub has_result: bool,
    /// The call notified the user that a plan is ready.
    pub is_plan_exit: bool,
    /// The messages inside the call, without their time.
    pub dialogue: Vec<Event>,
    pub plan_edits: Box<[PlanEdit]>,
}

impl ToolPart {
    fn parse(name: &str, state: ToolState, tool_detail: ToolDetail, dialect: Dialect) -> serde_json::Result<Self> {
        let ToolState { status, input, output, metadata, error } = state;
        let error: Option<BorrowedStr> = match error {
            Some(error) if &*status == "error" && error.get().starts_with('"') => Some(json::decode_raw(error)?),
            _ => None,
        };
        let error_message = error.as_deref().unwrap_or_default();
        let call_state = CallState { status: &status, output, metadata, error_type: "", error_message, tool_detail };
        Ok(Self {
            call: tool_detail
                .decode_call(name, input.map(RawValue::get))
                .with_result(|| (dialect.decode_result)(name, &call_state)),
            has_result: matches!(&*status, "completed" | "error"),
            plan_edits: if &*status == "completed" { parse_plan_edits(name, input) } else { Box::default() },
            is_plan_exit: name == "plan_exit" && &*status == "completed",
            dialogue: (dialect.extract_dialogue)(&ToolCall { name, input, output, metadata, error: error.as_deref() })?,
        })
    }
}

pub enum PartContent {
    Text(String),
    Image(Image),
    /// The URI of an image that is stored elsewhere.
    LinkedImage(String),
    Tool(ToolPart),
    Compaction(Box<CompactionPart>),
    TimelineMarker,
    /// The files that a step changed, by a Git snapshot. It is decoded only if activity is requested.
    Patch(Vec<String>),
    Other(Event),
}

pub struct Part {
    pub id: String,
    pub message_id: Option<String>,
    /// Its `sequence` and time, if the client sorts by those before the ID.
    pub sort_key: (i64, i64),
    pub content: PartContent,
    pub is_synthetic: bool,
    /// Its metadata marks it as generated by the runtime, or as visible only to the model.
    pub is_internal: bool,
    pub has_metadata: bool,
    /// It is Kilo's record of a `/goal` command, which the client shows and does not send.
    pub is_goal_command: bool,
}

impl Part {
    pub fn new(content: PartContent) -> Self {
        Self {
            id: String::new(),
            message_id: None,
            sort_key: (0, 0),
            content,
            is_synthetic: false,
            is_internal: false,
            has_metadata: false,
            is_goal_command: false,
        }
    }

    pub fn parse(bytes: &[u8], tool_detail: ToolDetail, dialect: Dialect) -> serde_json::Result<Self> {
        let part: StoredPart = json::parse_record(bytes)?;
        // Providers store arbitrary values here.
        let metadata: RecordMetadata = json::decode_lenient(part.metadata);
        let is_ignored = part.ignored == Some(true);
        let is_goal_command = is_ignored && part.text.as_ref().is_some_and(|text| text.starts_with("/goal "));
        let content = match &*part.kind {
            "text" if is_ignored && !is_goal_command => PartContent::Other(Event::Dropped(Counter::DisplayOnlyText)),
            "text" => PartContent::Text(part.text.unwrap_or_default()),
            "subtask" if part.command.is_some() => PartContent::Text(json::decode_or_default(part.prompt)?),
            // Without a command, a program started the subtask through the API.
            "subtask" => PartContent::Other(Event::Dropped(Counter::SubagentRecord)),
            "file" if part.mime.is_some_and(|mime| mime.starts_with("image/")) => {
                let url = part.url.unwrap_or_default();
                match Image::from_data_url(&url) {
                    Some(image) => PartContent::Image(image),
                    None => PartContent::LinkedImage(metadata.artifact_uri.unwrap_or_else(|| url.to_string())),
                }
            }
            "file" => PartContent::Other(Event::DROPPED_ATTACHMENT),
            "reasoning" => PartContent::Other(Event::THINKING),
            "tool" => {
                let name = part.tool.unwrap_or_default();
                let state = part.state.unwrap_or_default();
                PartContent::Tool(ToolPart::parse(&name, state, tool_detail, dialect)?)
            }
            "compaction" => PartContent::Compaction(Box::new(CompactionPart {
                tail_start_id: part.tail_start_id,
                is_automatic: part.auto == Some(true),
                is_overflow: part.overflow == Some(true),
                is_boundary: part.compact_boundary.is_some() || part.timeline_status.is_none(),
                has_summary_id: part.summary_message_id.is_some(),
                preserved_segment: part.compact_boundary.and_then(|boundary| boundary.preserved_segment),
            })),
            "timeline" => PartContent::TimelineMarker,
            "patch" if tool_detail.has_activity() => PartContent::Patch(json::decode_lenient(part.files)),
            kind if METADATA_PART_TYPES.contains(&kind) => PartContent::Other(Event::METADATA),
            kind => PartContent::Other(classify_unknown_type(kind, bytes)),
        };
        Ok(Self {
            id: part.id.unwrap_or_default(),
            message_id: part.message_id,
            sort_key: (0, 0),
            content,
            is_synthetic: part.synthetic == Some(true),
            is_internal: metadata.source.is_some() || metadata.visibility.as_deref() == Some("model-only"),
            has_metadata: part.metadata.is_some(),
            is_goal_command,
        })
    }
}
