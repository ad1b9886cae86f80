//! Codex: a rollout, which contains each message once for the model and once for the UI, and its index entries.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::WriteRequest;
use crate::changes::{ContentWriter, FileContent, NewRows, row};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::readers::codex::markup::{self, SUMMARY_PREFIX};
use crate::support::{json, text, time};

const MAX_PREVIEW_LENGTH: usize = 2000;

/// The dialect of a rollout's events.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HistoryMode {
    Paginated,
    Legacy,
}

impl HistoryMode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paginated => "paginated",
            Self::Legacy => "legacy",
        }
    }
}

#[derive(Serialize)]
struct RolloutLine<'a, P> {
    timestamp: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ordinal: Option<u64>,
    #[serde(rename = "type")]
    kind: &'a str,
    payload: P,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "message")]
struct ModelMessage<'a> {
    role: Role,
    content: Vec<ContentPart<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    InputText {
        text: &'a str,
    },
    OutputText {
        text: &'a str,
    },
    InputImage {
        image_url: &'a str,
    },
    Text {
        text: &'a str,
    },
    #[serde(rename = "Text")]
    AgentText {
        text: &'a str,
    },
    Image {
        image_url: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum DisplayItem<'a> {
    UserMessage { id: Uuid, content: Vec<ContentPart<'a>> },
    AgentMessage { id: Uuid, content: Vec<ContentPart<'a>> },
    ContextCompaction { id: Uuid },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum DisplayEvent<'a> {
    TaskStarted { turn_id: Uuid },
    TaskComplete { turn_id: Uuid, last_agent_message: () },
    ItemCompleted { thread_id: &'a str, turn_id: Uuid, item: DisplayItem<'a> },
    UserMessage { message: &'a str, images: &'a [String] },
    AgentMessage { message: &'a str },
    ContextCompacted,
}

#[derive(Serialize)]
struct MarkedPayload<T> {
    #[serde(flatten)]
    payload: T,
    #[serde(rename = "asbVerbatim", skip_serializing_if = "json::is_false")]
    is_verbatim: bool,
}

struct RolloutRenderer<'a> {
    request: &'a WriteRequest<'a>,
    mode: HistoryMode,
    output: ContentWriter<'a>,
    next_ordinal: u64,
    timestamp: String,
    turn_id: Uuid,
}

/// `provider` is that of the target home, because Codex resumes a thread on the provider in its header.
pub fn render_rollout(request: &WriteRequest, mode: HistoryMode, provider: &str) -> Result<FileContent> {
    let timestamp = time::format_iso(request.get_start_time());
    let mut header = json!({
        "id": request.id, "timestamp": timestamp, "cwd": request.cwd, "originator": "asb", "cli_version": "0.0.0",
        "source": "cli", "model_provider": provider,
    });
    if mode == HistoryMode::Paginated {
        header["history_mode"] = Value::from(mode.as_str());
    }
    let mut renderer = RolloutRenderer::new(request, mode, 0);
    renderer.push_line("session_meta", header)?;
    push_turns(renderer)
}

/// The lines that continue a rollout. If their ordinals restarted at 0, the client would not display them.
pub fn render_continuation(request: &WriteRequest, mode: HistoryMode, next_ordinal: u64) -> Result<FileContent> {
    push_turns(RolloutRenderer::new(request, mode, next_ordinal))
}

fn push_turns(mut renderer: RolloutRenderer) -> Result<FileContent> {
    let request = renderer.request;
    for (index, (time, message)) in request.timestamped_messages().enumerate() {
        let opens_turn = index == 0 || message.role == Role::User;
        if opens_turn && index > 0 {
            renderer.close_turn()?;
        }
        renderer.timestamp = time::format_iso(time);
        if opens_turn {
            renderer.turn_id = request.generate_uuid();
            renderer.push_line("event_msg", DisplayEvent::TaskStarted { turn_id: renderer.turn_id })?;
        }
        renderer.push_message(message)?;
    }
    renderer.close_turn()?;
    renderer.output.finish()
}

impl<'a> RolloutRenderer<'a> {
    fn new(request: &'a WriteRequest<'a>, mode: HistoryMode, next_ordinal: u64) -> Self {
        let timestamp = time::format_iso(request.get_start_time());
        Self { request, mode, output: request.spool.create_writer(), next_ordinal, timestamp, turn_id: Uuid::nil() }
    }

    fn push_line(&mut self, kind: &str, payload: impl Serialize) -> Result<()> {
        let ordinal = (self.mode == HistoryMode::Paginated).then_some(self.next_ordinal);
        self.next_ordinal += 1;
        self.output.push(&RolloutLine { timestamp: &self.timestamp, ordinal, kind, payload })
    }

    fn close_turn(&mut self) -> Result<()> {
        self.push_line("event_msg", DisplayEvent::TaskComplete { turn_id: self.turn_id, last_agent_message: () })
    }

    fn push_display_event(&mut self, item: DisplayItem, legacy: DisplayEvent, is_verbatim: bool) -> Result<()> {
        let paginated = DisplayEvent::ItemCompleted { thread_id: self.request.id, turn_id: self.turn_id, item };
        let payload = if self.mode == HistoryMode::Paginated { paginated } else { legacy };
        self.push_line("event_msg", MarkedPayload { payload, is_verbatim })
    }

    fn push_message(&mut self, message: &Message) -> Result<()> {
        let id = self.request.generate_uuid();
        match message.role {
            Role::User => self.push_prompt(id, message),
            Role::Assistant => {
                let text = message.text.as_str();
                let item = DisplayItem::AgentMessage { id, content: vec![ContentPart::AgentText { text }] };
                let is_verbatim = markup::strip_reply(&message.text).is_some();
                self.push_display_event(item, DisplayEvent::AgentMessage { message: text }, is_verbatim)?;
                let content = vec![ContentPart::OutputText { text }];
                self.push_line("response_item", ModelMessage { role: Role::Assistant, content })
            }
            Role::Summary => {
                // Without `replacement_history` the client would send the earlier prompts again.
                let text = &*[SUMMARY_PREFIX, &message.text].concat();
                let history = [ModelMessage { role: Role::User, content: vec![ContentPart::InputText { text }] }];
                self.push_line("compacted", json!({"message": text, "replacement_history": history}))?;
                self.push_display_event(DisplayItem::ContextCompaction { id }, DisplayEvent::ContextCompacted, false)
            }
        }
    }

    fn push_prompt(&mut self, id: Uuid, message: &Message) -> Result<()> {
        let text = message.text.as_str();
        let image_urls = Vec::from_iter(message.images.iter().map(Image::to_data_url));
        let mut model_parts = Vec::new();
        let mut display_parts = Vec::new();
        if message.non_empty_text().is_some() {
            model_parts.push(ContentPart::InputText { text });
            display_parts.push(ContentPart::Text { text });
        }
        for image_url in &image_urls {
            model_parts.push(ContentPart::InputImage { image_url });
            display_parts.push(ContentPart::Image { image_url });
        }
        let payload = ModelMessage { role: Role::User, content: model_parts };
        let is_verbatim = markup::parse_goal_context(&message.text).is_some();
        self.push_line("response_item", MarkedPayload { payload, is_verbatim })?;

        let legacy = DisplayEvent::UserMessage { message: text, images: &image_urls };
        let is_verbatim =
            markup::parse_envelope(&message.text).is_some() || markup::strip_imported_prompt(&message.text).is_some();
        self.push_display_event(DisplayItem::UserMessage { id, content: display_parts }, legacy, is_verbatim)
    }
}

/// The line of `session_index.jsonl` that sets the title.
pub fn render_title_entry(request: &WriteRequest) -> Value {
    json!({"id": request.id, "thread_name": request.title(), "updated_at": time::format_iso(request.now)})
}

/// The columns of `threads` that do not come from the dialogue.
pub struct ThreadSettings<'a> {
    pub rollout_path: &'a Path,
    pub canonical_cwd: &'a Path,
    pub provider: &'a str,
    pub model: Option<&'a str>,
    pub mode: HistoryMode,
}

/// The row in `database` without which the client's picker omits the thread.
pub fn render_thread_row(request: &WriteRequest, database: &Path, settings: &ThreadSettings) -> NewRows {
    let preview = text::truncate_chars(request.prompts().next().unwrap_or(request.title()), MAX_PREVIEW_LENGTH);
    let row = row! {
        "id" => request.id,
        "rollout_path" => &*settings.rollout_path.to_string_lossy(),
        "created_at" => request.get_start_time().as_second(),
        "updated_at" => request.get_end_time().as_second(),
        "source" => "cli",
        "model_provider" => settings.provider,
        "model" => settings.model,
        "cwd" => &*settings.canonical_cwd.to_string_lossy(),
        "title" => request.title(),
        "sandbox_policy" => r#"{"type":"read-only"}"#,
        "approval_mode" => "on-request",
        "name" => request.title(),
        "preview" => preview,
        "first_user_message" => preview,
        "history_mode" => settings.mode.as_str(),
    };
    NewRows::new(database, "threads", [row])
}
