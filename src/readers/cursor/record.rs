//! Decodes the records of Cursor's editor: a session's document (`composerData`) and its messages ("bubbles").

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::activity;
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::readers::dialects::cursor::{DialogueTool, classify_error, decode_nested, render_result};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::text;
use crate::support::time::Time;

/// The values of a bubble's `type`.
const USER_BUBBLE: u64 = 1;
const ASSISTANT_BUBBLE: u64 = 2;

/// A session's document, or the part of it that newer releases repeat in a header.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Composer {
    pub name: Option<String>,
    pub created_at: Time,
    pub last_updated_at: Time,
    pub subagent_composer_ids: Option<Vec<String>>,
    pub subagent_info: Option<SubagentInfo>,
    workspace_identifier: Option<WorkspaceIdentifier>,
    agent_location: Option<AgentLocation>,
    tracked_git_repos: Option<Vec<TrackedRepository>>,
    pub full_conversation_headers_only: Option<Vec<BubbleIds>>,
    /// Old releases store the bubbles inline.
    pub conversation: Option<Vec<Box<RawValue>>>,
    pub latest_conversation_summary: Option<LatestSummary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubagentInfo {
    pub parent_composer_id: Option<String>,
}

#[derive(Deserialize)]
struct WorkspaceIdentifier {
    uri: Option<WorkspaceUri>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkspaceUri {
    fs_path: Option<String>,
}

#[derive(Deserialize)]
struct AgentLocation {
    environment: Option<WorkspaceIdentifier>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TrackedRepository {
    repo_path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BubbleIds {
    pub bubble_id: Option<String>,
    pub server_bubble_id: Option<String>,
}

#[derive(Deserialize)]
pub struct LatestSummary {
    pub summary: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConversationSummary {
    pub summary: String,
    pub truncation_last_bubble_id_inclusive: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BubbleRecord<'a> {
    #[serde(rename = "type")]
    kind: u64,
    bubble_id: Option<String>,
    server_bubble_id: Option<String>,
    text: Option<String>,
    #[serde(default)]
    created_at: Time,
    is_simulated_msg: Option<bool>,
    is_thought: Option<bool>,
    thinking: Option<IgnoredAny>,
    error_details: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_former_data: Option<ToolData<'a>>,
    context: Option<BubbleContext>,
    conversation_summary: Option<&'a RawValue>,
    workspace_project_dir: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolData<'a> {
    #[serde(borrow)]
    pub name: Option<BorrowedStr<'a>>,
    tool: Option<IgnoredAny>,
    pub params: Option<&'a RawValue>,
    pub raw_args: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
    pub user_decision: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BubbleContext {
    selected_images: Option<Vec<SelectedImage>>,
}

#[derive(Deserialize)]
struct SelectedImage {
    path: Option<String>,
}

#[derive(Default)]
pub struct Bubble {
    pub cwd: Option<String>,
    pub events: Vec<Event>,
    pub ids: BubbleIds,
    pub summary: Option<ConversationSummary>,
}

impl Composer {
    pub fn get_cwd(&self) -> Option<String> {
        let environment = self.agent_location.as_ref().and_then(|location| location.environment.as_ref());
        let mut workspaces = [self.workspace_identifier.as_ref(), environment].into_iter().flatten();
        workspaces
            .find_map(|workspace| text::non_blank(workspace.uri.as_ref()?.fs_path.clone()))
            .or_else(|| text::non_blank(self.tracked_git_repos.as_ref()?.first()?.repo_path.clone()))
    }

    pub fn is_draft(&self) -> bool {
        self.full_conversation_headers_only.as_ref().is_none_or(Vec::is_empty)
            && self.conversation.as_ref().is_none_or(Vec::is_empty)
    }
}

impl ConversationSummary {
    /// `raw` is an object, or a string that contains one. `None` if the summary is blank.
    pub fn parse(raw: &RawValue) -> Option<Self> {
        let parsed: Self = match json::decode_raw(raw) {
            Ok(parsed) => parsed,
            Err(_) => json::parse_document(json::decode_raw::<String>(raw).ok()?.as_bytes()).ok()?,
        };
        if parsed.summary.trim().is_empty() { None } else { Some(parsed) }
    }
}

impl Bubble {
    pub fn parse(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<Self> {
        let record: BubbleRecord = json::parse_record(bytes)?;
        let text = record.text.unwrap_or_default();
        let time = record.created_at.0;
        let mut events = match record.kind {
            USER_BUBBLE if record.is_simulated_msg == Some(true) => vec![Event::CONTEXT],
            USER_BUBBLE => attach_images(Message::new(Role::User, text, time), record.context),
            ASSISTANT_BUBBLE if record.is_thought == Some(true) => vec![Event::THINKING],
            ASSISTANT_BUBBLE => {
                let events = if record.thinking.is_some() { vec![Event::THINKING] } else { Vec::new() };
                Event::prepend_message(Message::new(Role::Assistant, text, time), events)
            }
            kind => vec![Event::from_unknown_type(&format!("bubble/{kind}"))],
        };
        if let Some(tool) = record.tool_former_data.filter(|tool| tool.name.is_some() || tool.tool.is_some()) {
            events.extend(tool.decode_dialogue(time)?);
            events.push(activity::decode_call(&tool, tool_detail));
            events.push(Event::TOOL_RESULT);
        }
        if record.error_details.is_some() || events.is_empty() {
            events.push(Event::METADATA);
        }
        events.extend(tool_detail.decode_item(|| {
            let details: serde_json::Value = json::decode_raw(record.error_details?).ok()?;
            // The other fields have IDs and a stack trace, in which any number can occur.
            Some(ActivityItem::Stop(classify_error(&format!("{} {}", details["message"], details["error"]))))
        }));
        classify_unknown(&mut events, bytes);
        Ok(Self {
            cwd: text::non_blank(record.workspace_project_dir),
            events,
            ids: BubbleIds { bubble_id: record.bubble_id, server_bubble_id: record.server_bubble_id },
            summary: record.conversation_summary.and_then(ConversationSummary::parse),
        })
    }
}

/// The events of `message` with the images that `context` refers to.
fn attach_images(mut message: Message, context: Option<BubbleContext>) -> Vec<Event> {
    let mut events = Vec::new();
    for image in context.and_then(|context| context.selected_images).unwrap_or_default() {
        events.extend(Event::attach_image(&mut message, image.path.as_deref().and_then(Image::from_recorded_path)));
    }
    Event::prepend_message(message, events)
}

impl ToolData<'_> {
    /// The plan, or the questions and answers, if the tool is a [`DialogueTool`].
    fn decode_dialogue(&self, time: Option<Timestamp>) -> serde_json::Result<Vec<Event>> {
        let Some(tool) = self.name.as_deref().and_then(DialogueTool::from_name) else { return Ok(Vec::new()) };
        let mut arguments = decode_nested(json::decode_or_default(self.params)?);
        if arguments.get("questions").or(arguments.get("plan")).is_none() {
            arguments = decode_nested(json::decode_or_default(self.raw_args)?);
        }
        let result = decode_nested(json::decode_or_default(self.result)?);
        Ok(tool.render_call(&arguments, time).into_iter().chain(render_result(&arguments, &result, time)).collect())
    }
}
