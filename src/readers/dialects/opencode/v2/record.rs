//! The message records of OpenCode 2, decoded to the parts that version 1 uses.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::markup::{parse_goal_command, strip_client_text};
use crate::dialogue::{Image, Role};
use crate::manifest::EventKind;
use crate::readers::dialects::opencode::activity::{CallState, MessageError};
use crate::readers::dialects::opencode::plans::parse_plan_edits;
use crate::readers::dialects::opencode::record::{
    AgentKind, MessageTimes, Part, PartContent, ToolPart, classify_unknown_type,
};
use crate::readers::dialects::opencode::steps::Step;
use crate::readers::dialects::opencode::tools::{self, ToolCall};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

/// The message types whose content [`MessageBody::parse`] decodes.
pub const DECODED_TYPES: [&str; 4] = ["user", "assistant", "compaction", "synthetic"];
/// A `permission.rejected` error is the user's feedback unless it starts with one of these.
const CLIENT_REJECTIONS: [&str; 2] = ["Permission denied: ", "This non-interactive run cannot ask the user"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessageMetadata {
    source: Value,
    #[serde(rename = "childID")]
    child_id: Option<String>,
    #[serde(rename = "keepID")]
    keep_id: Option<String>,
    recent: Option<String>,
    #[serde(rename = "asbVerbatim")]
    is_verbatim: bool,
}

#[derive(Deserialize)]
struct AttachedFile {
    #[serde(default)]
    mime: String,
    data: Option<String>,
    uri: Option<String>,
}

#[derive(Deserialize)]
struct StoredBody<'a> {
    #[serde(default)]
    time: MessageTimes,
    #[serde(default)]
    agent: AgentKind,
    text: Option<String>,
    files: Option<Vec<AttachedFile>>,
    #[serde(default, borrow)]
    content: Vec<&'a RawValue>,
    model: Option<IgnoredAny>,
    status: Option<BorrowedStr<'a>>,
    summary: Option<String>,
    recent: Option<String>,
    description: Option<IgnoredAny>,
    error: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct StoredReplyItem<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<BorrowedStr<'a>>,
    name: Option<BorrowedStr<'a>>,
    state: Option<ToolState<'a>>,
}

/// Up to 2.0, text and reasoning items have a provider's data under the same key.
#[derive(Default, Deserialize)]
struct ToolState<'a> {
    #[serde(default, borrow)]
    status: BorrowedStr<'a>,
    input: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    error: Option<ToolError>,
}

#[derive(Deserialize)]
struct ToolError {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    message: String,
}

impl ToolError {
    fn is_user_feedback(&self) -> bool {
        let is_policy = self.message.starts_with("Blocked by ") && self.message.ends_with(" policy");
        self.kind == "permission.rejected"
            && !is_policy
            && !CLIENT_REJECTIONS.iter().any(|prefix| self.message.starts_with(prefix))
    }
}

/// One element of a reply's `content`.
pub struct ReplyItem {
    content: PartContent,
    /// The sub-agent session that the call started.
    child_id: Option<String>,
}

impl ReplyItem {
    pub fn parse(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Self> {
        let item: StoredReplyItem = json::parse_record(bytes)?;
        let content = match &*item.kind {
            "text" => PartContent::Text(item.text.unwrap_or_default().into()),
            "reasoning" => PartContent::Other(Event::THINKING),
            "tool" => {
                return Self::parse_tool(&item.name.unwrap_or_default(), item.state.unwrap_or_default(), tool_detail);
            }
            kind => PartContent::Other(classify_unknown_type(kind, bytes)),
        };
        Ok(Self { content, child_id: None })
    }

    fn parse_tool(name: &str, state: ToolState, tool_detail: ToolDetail) -> serde_json::Result<Self> {
        let ToolState { status, input, content, metadata, error } = state;
        let dialogue = match &error {
            // The input is an incomplete string.
            _ if &*status == "streaming" => Vec::new(),
            Some(error) if error.is_user_feedback() => tools::create_message_events(Role::User, &error.message),
            _ => {
                let error = error.as_ref().map(|error| error.message.as_str());
                tools::extract_dialogue(&ToolCall { name, input, output: None, metadata, error })?
            }
        };
        let mut child_id = None;
        if name == "subagent" {
            child_id = json::decode_or_default::<Value>(metadata)?["sessionID"].as_str().map(str::to_owned);
        }
        let call = tool_detail.decode_call(name, input.map(RawValue::get)).with_result(|| {
            let (error_type, error_message) = error.as_ref().map_or_default(|error| (&*error.kind, &*error.message));
            CallState { status: &status, output: content, metadata, error_type, error_message, tool_detail }
                .decode_result()
        });
        let plan_edits = if &*status == "completed" { parse_plan_edits(name, input) } else { Box::default() };
        let has_result = matches!(&*status, "completed" | "error");
        Ok(Self {
            content: PartContent::Tool(ToolPart { call, has_result, is_plan_exit: false, dialogue, plan_edits }),
            child_id,
        })
    }
}

/// The `data` of a message. A database has the type in a column, so this is decoded without it.
#[derive(Default)]
pub struct MessageBody {
    time: MessageTimes,
    agent: AgentKind,
    text: String,
    files: Vec<AttachedFile>,
    pub items: Vec<ReplyItem>,
    has_model: bool,
    /// The text of a completed compaction.
    summary: Option<String>,
    has_description: bool,
    error: Option<Box<MessageError>>,
    metadata: MessageMetadata,
}

impl MessageBody {
    pub fn parse(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Self> {
        let stored: StoredBody = json::parse_record(bytes)?;
        // Plugins can store any value here.
        let mut metadata: MessageMetadata = json::decode_lenient(stored.metadata);
        metadata.recent = stored.recent.or(metadata.recent);
        let items = stored.content.iter().map(|item| ReplyItem::parse(item.get().as_bytes(), tool_detail));
        Ok(Self {
            time: stored.time,
            agent: stored.agent,
            text: stored.text.unwrap_or_default(),
            files: stored.files.unwrap_or_default(),
            items: items.collect::<serde_json::Result<_>>()?,
            has_model: stored.model.is_some(),
            summary: if stored.status.as_deref() == Some("completed") { stored.summary } else { None },
            has_description: stored.description.is_some(),
            error: json::decode_lenient(stored.error),
            metadata,
        })
    }
}

pub enum MessageType {
    /// One of [`DECODED_TYPES`].
    Decoded(&'static str),
    /// Any other type, with the event that counts the message.
    Counted(Event),
}

impl MessageType {
    /// `data` is the message's JSON, which is inspected only if `kind` is unknown.
    pub fn classify(kind: &str, data: &[u8]) -> Self {
        if let Some(decoded_type) = DECODED_TYPES.into_iter().find(|decoded_type| *decoded_type == kind) {
            return Self::Decoded(decoded_type);
        }
        Self::Counted(match kind {
            "idle" | "shell" | "agent-switched" | "model-switched" | "location-switched" => Event::METADATA,
            "system" | "skill" => Event::CONTEXT,
            _ => classify_unknown_type(kind, data),
        })
    }
}

/// How a record refers to other messages or sessions.
#[derive(Default)]
pub enum RecordReference {
    #[default]
    None,
    /// A summary that does not cover the message with this ID and those after it.
    KeptFrom(String),
    /// A summary that does not cover the messages whose text it repeats here.
    KeptText(String),
    /// A reply that started these sub-agent sessions.
    StartedChildren(Vec<String>),
    /// The result of this sub-agent session.
    FinishedChild(String),
}

pub struct MessageRecord {
    pub role: Role,
    pub step: Step,
    pub reference: RecordReference,
    pub has_model: bool,
}

impl MessageRecord {
    pub fn new(id: String, role: Role, time: MessageTimes, contents: Vec<PartContent>) -> Self {
        let mut step = Step { info: Default::default(), parts: contents.into_iter().map(Part::new).collect() };
        step.info.id = id;
        step.info.time = time;
        Self { role, step, reference: RecordReference::None, has_model: false }
    }

    /// A record without dialogue. It keeps its position, because a revert or a summary can refer to its ID.
    pub fn from_event(id: String, event: Event) -> Self {
        Self::new(id, Role::Assistant, MessageTimes::default(), vec![PartContent::Other(event)])
    }

    /// `kind` is one of [`DECODED_TYPES`].
    pub fn from_body(id: String, kind: &str, body: MessageBody) -> Self {
        let MessageBody { time, agent, text, files, items, summary, has_description, error, has_model, metadata } =
            body;
        let mut record = match kind {
            "user" => Self::new(id, Role::User, time, convert_prompt(text, files, &metadata)),
            "assistant" => Self::from_items(id, time, items),
            "compaction" => Self::from_summary(id, time, summary, metadata),
            // Of the messages that a goal generates, only the first has a description.
            _ if metadata.source == "goal" && has_description => {
                Self::new(id, Role::User, time, convert_prompt(text, files, &metadata))
            }
            _ => {
                let mut record = Self::new(id, Role::User, time, vec![PartContent::Other(Event::CONTEXT)]);
                if metadata.source == "subagent"
                    && let Some(child_id) = metadata.child_id
                {
                    record.reference = RecordReference::FinishedChild(child_id);
                }
                record
            }
        };
        record.step.info.role = kind.into();
        record.step.info.agent = agent;
        record.step.info.error = error;
        Self { has_model, ..record }
    }

    fn from_items(id: String, time: MessageTimes, items: Vec<ReplyItem>) -> Self {
        let mut contents = Vec::with_capacity(items.len());
        let mut child_ids = Vec::new();
        let mut last_feedback = None;
        for ReplyItem { mut content, child_id } in items {
            // One rejection gives its feedback to every call that awaits permission.
            if let PartContent::Tool(ToolPart { dialogue, .. }) = &mut content
                && let [Event::Message(message)] = dialogue.as_slice()
                && message.role == Role::User
                && last_feedback.replace(message.text.clone()).as_ref() == Some(&message.text)
            {
                dialogue.clear();
            }
            contents.push(content);
            child_ids.extend(child_id);
        }
        Self {
            reference: RecordReference::StartedChildren(child_ids),
            ..Self::new(id, Role::Assistant, time, contents)
        }
    }

    fn from_summary(id: String, time: MessageTimes, summary: Option<String>, metadata: MessageMetadata) -> Self {
        let Some(summary) = summary else { return Self::from_event(id, Event::METADATA) };
        // A provider's native compaction has no text. A boundary without it would hide all earlier context.
        if summary.trim().is_empty() {
            return Self::from_event(id, Event::Filtered(EventKind::Compaction));
        }
        let reference = match metadata.keep_id {
            Some(keep_id) => RecordReference::KeptFrom(keep_id),
            None => RecordReference::KeptText(metadata.recent.unwrap_or_default()),
        };
        Self { reference, ..Self::new(id, Role::Summary, time, vec![PartContent::Text(summary)]) }
    }
}

fn convert_prompt(text: String, files: Vec<AttachedFile>, metadata: &MessageMetadata) -> Vec<PartContent> {
    let mut contents = Vec::with_capacity(1 + files.len());
    if metadata.source == "goal" {
        contents.push(
            parse_goal_command(&text).map_or(PartContent::Other(Event::from_unknown_type("goal")), PartContent::Text),
        );
    } else {
        match strip_client_text(&text) {
            (input, events) if !events.is_empty() && !metadata.is_verbatim => {
                contents.push(PartContent::Text(input.to_owned()));
                contents.extend(events.into_iter().map(PartContent::Other));
            }
            _ => contents.push(PartContent::Text(text)),
        }
    }
    for AttachedFile { mime, data, uri } in files {
        contents.push(match data {
            _ if !mime.starts_with("image/") => PartContent::Other(Event::DROPPED_ATTACHMENT),
            Some(data) => PartContent::Image(Image { mime, data }),
            None => PartContent::LinkedImage(uri.unwrap_or_default()),
        });
    }
    contents
}
