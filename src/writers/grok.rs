//! Grok Build: renders the update log, the model's context, one checkpoint per summary, and `summary.json`.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::WriteRequest;
use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::manifest::{Warning, WarningCode};
use crate::readers::grok::context::{COMPACTION_REASON, extract_summary};
use crate::readers::grok::markup::strip_client_text;
use crate::support::{json, time};

pub const CHECKPOINTS_DIRECTORY: &str = "compaction_checkpoints";
/// Grok requires at least 512 pixels per image.
const MIN_IMAGE_SIDE: u32 = 23;

/// The contents of a session's files.
pub struct RenderedSession {
    pub updates: FileContent,
    pub context: FileContent,
    /// Pairs of file name in [`CHECKPOINTS_DIRECTORY`] and content.
    pub checkpoints: Vec<(String, FileContent)>,
    pub summary: Vec<u8>,
    pub image_warning: Option<Warning>,
}

#[derive(Serialize)]
struct UpdateLine<'a> {
    timestamp: i64,
    method: &'static str,
    params: Notification<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a> {
    session_id: &'a str,
    update: SessionUpdate<'a>,
    #[serde(rename = "_meta")]
    meta: NotificationMetadata,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NotificationMetadata {
    agent_timestamp_ms: i64,
}

#[derive(Serialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
enum SessionUpdate<'a> {
    UserMessageChunk {
        content: ContentBlock<'a>,
        #[serde(rename = "_meta")]
        meta: PromptMetadata,
    },
    AgentMessageChunk {
        content: ContentBlock<'a>,
    },
    TurnCompleted {
        prompt_id: Uuid,
        stop_reason: &'static str,
    },
    CompactionCheckpoint {
        #[serde(flatten)]
        header: &'a CheckpointHeader,
        checkpoint_file: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PromptMetadata {
    prompt_index: usize,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { data: &'a str, mime_type: &'a str },
}

/// The fields that a checkpoint's file and its update have in common.
#[derive(Serialize)]
struct CheckpointHeader {
    checkpoint_id: Uuid,
    prompt_index_at_compaction: usize,
    schema_version: u8,
    created_at: String,
}

#[derive(Serialize)]
struct Checkpoint<'a> {
    #[serde(flatten)]
    header: &'a CheckpointHeader,
    compacted_history: [ContextItem<'a>; 1],
    #[serde(rename = "asbVerbatim", skip_serializing_if = "json::is_false")]
    is_verbatim: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContextItem<'a> {
    User {
        content: Vec<ContentPart<'a>>,
        prompt_index: usize,
    },
    Assistant {
        content: &'a str,
    },
    #[serde(rename = "user")]
    Summary {
        content: [ContentPart<'a>; 1],
        synthetic_reason: &'static str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    Text { text: &'a str },
    Image { url: String },
}

struct SessionRenderer<'a> {
    request: &'a WriteRequest<'a>,
    updates: ContentWriter<'a>,
    update_count: usize,
    context: ContentWriter<'a>,
    checkpoints: Vec<(String, FileContent)>,
    /// The index of the next prompt.
    prompt_index: usize,
    unsent_image_count: usize,
}

impl SessionRenderer<'_> {
    fn write_update(&mut self, time: Timestamp, update: SessionUpdate) -> Result<()> {
        let is_standard =
            matches!(update, SessionUpdate::UserMessageChunk { .. } | SessionUpdate::AgentMessageChunk { .. });
        let method = if is_standard { "session/update" } else { "_x.ai/session/update" };
        let meta = NotificationMetadata { agent_timestamp_ms: time.as_millisecond() };
        let params = Notification { session_id: self.request.id, update, meta };
        self.update_count += 1;
        self.updates.push(&UpdateLine { timestamp: time.as_second(), method, params })
    }

    fn write_prompt(&mut self, time: Timestamp, message: &Message) -> Result<()> {
        let asb_verbatim = strip_client_text(&message.text).is_some();
        let text = message.non_empty_text().map(|text| ContentBlock::Text { text });
        let images =
            message.images.iter().map(|image| ContentBlock::Image { data: &image.data, mime_type: &image.mime });
        for content in text.into_iter().chain(images) {
            let meta = PromptMetadata { prompt_index: self.prompt_index, asb_verbatim };
            self.write_update(time, SessionUpdate::UserMessageChunk { content, meta })?;
        }
        self.prompt_index += 1;
        Ok(())
    }

    fn write_reply(&mut self, time: Timestamp, text: &str) -> Result<()> {
        self.write_update(time, SessionUpdate::AgentMessageChunk { content: ContentBlock::Text { text } })?;
        // Without this update, consecutive replies would be read as chunks of one message.
        let prompt_id = self.request.generate_uuid();
        self.write_update(time, SessionUpdate::TurnCompleted { prompt_id, stop_reason: "end_turn" })
    }

    fn write_checkpoint(&mut self, time: Timestamp, summary: &Message) -> Result<()> {
        let header = &CheckpointHeader {
            checkpoint_id: self.request.generate_uuid(),
            prompt_index_at_compaction: self.prompt_index,
            schema_version: 1,
            created_at: time::format_iso(time),
        };
        let file_name = format!("{}.json", header.checkpoint_id);
        let checkpoint_file = format!("{CHECKPOINTS_DIRECTORY}/{file_name}");
        self.write_update(time, SessionUpdate::CompactionCheckpoint { header, checkpoint_file })?;
        let is_verbatim = extract_summary(&summary.text) != Some(&summary.text);
        let checkpoint = Checkpoint { header, compacted_history: [self.build_context_item(summary)], is_verbatim };
        self.checkpoints.push((file_name, self.request.spool.store_bytes(json::to_bytes(&checkpoint)?)?));
        Ok(())
    }

    fn build_context_item<'m>(&mut self, message: &'m Message) -> ContextItem<'m> {
        let text = &message.text;
        match message.role {
            Role::User => {
                let mut content = Vec::from_iter(message.non_empty_text().map(|text| ContentPart::Text { text }));
                for image in &message.images {
                    content.push(ContentPart::Image { url: self.encode_context_image(image) });
                }
                ContextItem::User { content, prompt_index: self.prompt_index }
            }
            Role::Assistant => ContextItem::Assistant { content: text },
            Role::Summary => {
                ContextItem::Summary { content: [ContentPart::Text { text }], synthetic_reason: COMPACTION_REASON }
            }
        }
    }

    /// The data URL of `image` for the model's context, as a PNG if necessary. The update log keeps the original.
    fn encode_context_image(&mut self, image: &Image) -> String {
        if is_unsupported_image(image) {
            match image.to_png(MIN_IMAGE_SIDE) {
                Some(png) => return png.to_data_url(),
                None => self.unsent_image_count += 1,
            }
        }
        image.to_data_url()
    }
}

/// Grok removes GIFs and images below its minimum size from the model's context when it loads a session.
fn is_unsupported_image(image: &Image) -> bool {
    image.read_metadata().is_some_and(|metadata| {
        metadata.mime == "image/gif" || metadata.width.min(metadata.height) < MIN_IMAGE_SIDE as usize
    })
}

pub fn render_session(request: &WriteRequest, model: &str) -> Result<RenderedSession> {
    let messages = &request.dialogue.messages;
    let context_start = messages.iter().rposition(Message::is_boundary).unwrap_or(0);
    let mut renderer = SessionRenderer {
        request,
        updates: request.spool.create_writer(),
        update_count: 0,
        context: request.spool.create_writer(),
        checkpoints: Vec::new(),
        prompt_index: 0,
        unsent_image_count: 0,
    };
    for (index, (time, message)) in request.timestamped_messages().enumerate() {
        if index >= context_start {
            let item = renderer.build_context_item(message);
            renderer.context.push(&item)?;
        }
        match message.role {
            Role::User => renderer.write_prompt(time, message)?,
            Role::Assistant => renderer.write_reply(time, &message.text)?,
            Role::Summary => renderer.write_checkpoint(time, message)?,
        }
    }
    let SessionRenderer { updates, update_count, context, checkpoints, unsent_image_count, .. } = renderer;
    let summary = json::to_bytes(&json!({
        "info": {"id": request.id, "cwd": request.cwd},
        "session_summary": request.title(),
        "generated_title": request.title(),
        "title_is_manual": true,
        "created_at": time::format_iso(request.get_start_time()),
        "updated_at": time::format_iso(request.get_end_time()),
        "num_messages": update_count,
        "num_chat_messages": messages.len() - context_start,
        "current_model_id": model,
        "chat_format_version": 1,
    }))?;
    let mut image_warning = None;
    if unsent_image_count > 0 {
        let message = format!(
            "{unsent_image_count} image(s) are GIFs or have a side under {MIN_IMAGE_SIDE} pixels: \
             they are stored in the session, but Grok does not send them to the model"
        );
        image_warning = Some(Warning::new(WarningCode::ImagesNotSent, message));
    }
    Ok(RenderedSession { updates: updates.finish()?, context: context.finish()?, checkpoints, summary, image_warning })
}
