//! A saved response of the language server's `GetCascadeTrajectory`, or the trajectory in it.

use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::tools::{self, Interaction, QuestionList, ReviewComments};
use super::{DecodedStep, activity};
use crate::dialogue::{Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::{DialogueBuilder, Event, ToolDetail};
use crate::support::time::Time;
use crate::support::{base64, text};

const WITHHELD_STATUSES: [&str; 4] = ["CLEARED", "INVALID", "GENERATING", "QUEUED"];
const NON_USER_SOURCES: [&str; 3] = ["USER_IMPLICIT", "SYSTEM", "SDK"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trajectory {
    trajectory: Option<Box<Self>>,
    /// A number, or a string that contains one.
    num_total_steps: Option<Value>,
    cascade_id: Option<String>,
    trajectory_id: Option<String>,
    steps: Option<Vec<ExportedStep>>,
    metadata: ExportedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExportedMetadata {
    created_at: Time,
    source: String,
    workspace_uris: Vec<String>,
    workspaces: Vec<Workspace>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Workspace {
    workspace_folder_absolute_uri: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExportedStep {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    metadata: ExportedMetadata,
    user_input: Option<UserInput>,
    planner_response: Option<PlannerResponse>,
    notify_user: Option<Notification>,
    checkpoint: Option<Checkpoint>,
    code_acknowledgement: Option<Acknowledgement>,
    ask_question: QuestionList,
    completed_interactions: Vec<Interaction>,
    #[serde(alias = "ephemeralMessage", alias = "systemMessage", alias = "errorMessage", alias = "directoryRules")]
    #[serde(alias = "knowledgeArtifacts", alias = "knowledgeGeneration", alias = "kiInsertion")]
    conversation_history: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UserInput {
    user_response: String,
    items: Vec<InputItem>,
    query: String,
    media: Vec<MediaAttachment>,
    images: Vec<MediaAttachment>,
    #[serde(flatten)]
    review: ReviewComments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InputItem {
    text: String,
    /// A mention, or a slash command.
    item: Value,
}

impl InputItem {
    fn into_text(self) -> String {
        self.item["slashCommand"]["info"]["name"].as_str().map_or(self.text, |name| format!("/{name}"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Acknowledgement {
    written_feedback: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MediaAttachment {
    mime_type: String,
    inline_data: String,
    base64_data: Option<String>,
    uri: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PlannerResponse {
    response: String,
    modified_response: String,
    thinking: Option<IgnoredAny>,
    tool_calls: Vec<ToolCall>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ToolCall {
    id: Value,
    name: String,
    arguments_json: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Notification {
    notification_content: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Checkpoint {
    session_summary: String,
    intent_only: bool,
    conversation_title: String,
    user_intent: String,
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let mut root: Trajectory = builder.read_json_file(path)?;
    let total_step_count = root
        .num_total_steps
        .take()
        .and_then(|total_step_count| total_step_count.as_u64().or_else(|| total_step_count.as_str()?.parse().ok()));
    let Trajectory { cascade_id, trajectory_id, steps, metadata, .. } =
        root.trajectory.take().map_or(root, |inner| *inner);
    let steps = steps.ok_or_else(|| Error::new(ErrorCode::Unreadable, "the trajectory has no `steps` array"))?;
    if let Some(total_step_count) = total_step_count.filter(|&total_step_count| total_step_count != steps.len() as u64)
    {
        let cause = format!("the export has {} of the conversation's {total_step_count} steps", steps.len());
        return Err(Error::new(ErrorCode::Unreadable, cause).hint("export the complete conversation again"));
    }
    let legacy_uris = metadata.workspaces.into_iter().map(|workspace| workspace.workspace_folder_absolute_uri);
    builder.cwd = super::find_local_path(metadata.workspace_uris.into_iter().chain(legacy_uris));
    builder.id = text::non_blank(cascade_id).or(text::non_blank(trajectory_id));
    let activities = if builder.tool_detail.has_activity() {
        activity::read_exported_steps(path, builder.tool_detail)
    } else {
        Vec::new()
    };
    let has_call_ids = activities.iter().any(|activity| !activity.call_id.is_empty());
    let mut activities = activities.into_iter();
    for step in steps {
        builder.stats.record_count += 1;
        step.decode(builder.tool_detail, has_call_ids).append_to(builder);
        if let Some(activity) = activities.next() {
            builder.push_events(activity.into_events(builder.tool_detail));
        }
    }
    Ok(())
}

impl UserInput {
    fn into_events(self, time: Option<Timestamp>) -> Vec<Event> {
        let mut text = self.user_response;
        if text.is_empty() {
            text = self.items.into_iter().map(InputItem::into_text).collect();
        }
        let mut message = Message::new(Role::User, if text.is_empty() { self.query } else { text }, time);
        self.review.append_comments(&mut message);
        let mut events = Vec::new();
        for media in self.media.into_iter().chain(self.images) {
            events.extend(media.attach_to(&mut message));
        }
        Event::prepend_message(message, events)
    }
}

impl PlannerResponse {
    fn into_events(self, time: Option<Timestamp>, tool_detail: ToolDetail, has_call_ids: bool) -> Vec<Event> {
        let mut events = Vec::new();
        if self.thinking.is_some() {
            events.push(Event::THINKING);
        }
        for call in &self.tool_calls {
            let arguments = call.arguments_json.as_deref();
            events.extend(tools::parse_plan(&call.name, arguments.unwrap_or_default(), time));
            let call_id = if has_call_ids { call.id.as_str() } else { None };
            events.push(tool_detail.decode_call(&call.name, arguments).with_call_id(call_id));
        }
        let text = if self.response.is_empty() { self.modified_response } else { self.response };
        Event::prepend_message(Message::new(Role::Assistant, text, time), events)
    }
}

impl ExportedStep {
    /// `has_call_ids` is whether the steps of tools name their calls. If not, no call can be paired with its result.
    fn decode(self, tool_detail: ToolDetail, has_call_ids: bool) -> DecodedStep {
        let time = self.metadata.created_at.0;
        let mut title = None;
        let is_from_user = !NON_USER_SOURCES.iter().any(|source| self.metadata.source.ends_with(source));
        let mut events = match self {
            Self { user_input: Some(input), .. } if is_from_user => input.into_events(time),
            Self { user_input: Some(input), .. } => {
                let mut message = Message::new(Role::User, "", time);
                input.review.append_comments(&mut message);
                Event::prepend_message(message, vec![Event::CONTEXT])
            }
            Self { planner_response: Some(response), .. } => response.into_events(time, tool_detail, has_call_ids),
            Self { notify_user: Some(notification), .. } => {
                let message = Message::new(Role::Assistant, notification.notification_content, time);
                Vec::from_iter(Event::from_non_blank(message))
            }
            Self { code_acknowledgement: Some(acknowledgement), .. } => {
                let feedback = Message::new(Role::User, acknowledgement.written_feedback, time);
                Event::prepend_message(feedback, vec![Event::METADATA])
            }
            Self { checkpoint: Some(checkpoint), .. } => {
                title = super::derive_checkpoint_title(&checkpoint.conversation_title, &checkpoint.user_intent);
                let summary = Message::new(Role::Summary, checkpoint.session_summary, time);
                vec![super::decode_checkpoint(summary, checkpoint.intent_only)]
            }
            _ if self.conversation_history.is_some() || self.kind.contains("KNOWLEDGE") => vec![Event::CONTEXT],
            _ => vec![Event::TOOL_RESULT],
        };
        events.extend(tools::render_interactions(&self.ask_question, &self.completed_interactions, time));
        DecodedStep { events, is_withheld: WITHHELD_STATUSES.iter().any(|status| self.status.ends_with(status)), title }
    }
}

impl MediaAttachment {
    fn attach_to(self, message: &mut Message) -> Option<Event> {
        match self.base64_data {
            Some(data) => super::attach_base64_image(message, self.mime_type, data),
            None => {
                let bytes = base64::decode(self.inline_data).unwrap_or_default();
                super::attach_media(message, self.mime_type, &bytes, &self.uri)
            }
        }
    }
}
