//! Cline CLI: a transcript, a compaction file for its last summary, a manifest and a row.
//!
//! The transcript has every summary, because the client replaces the compaction file when it compacts again. Only that
//! file limits the model's context.

use std::path::Path;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::WriteRequest;
use crate::changes::{FileContent, SqlValue, row};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::cline_cli::{SUMMARY_KIND, resembles_markup};
use crate::support::{json, text, time};

const DOCUMENT_VERSION: u8 = 1;
const SOURCE_NAME: &str = "cli";
const FINAL_STATUS: &str = "completed";
/// The manifest and the row have the start of the first prompt, which the client's lists search.
const MAX_PROMPT_LENGTH: usize = 1000;

/// The columns of [`render_session_row`].
pub const SESSION_COLUMNS: [&str; 20] = [
    "session_id",
    "source",
    "pid",
    "started_at",
    "ended_at",
    "exit_code",
    "status",
    "interactive",
    "provider",
    "model",
    "cwd",
    "workspace_root",
    "enable_tools",
    "enable_spawn",
    "enable_teams",
    "prompt",
    "metadata_json",
    "hook_path",
    "messages_path",
    "updated_at",
];

/// What a manifest and a row record about the target.
pub struct SessionSettings<'a> {
    pub provider: &'a str,
    pub model: &'a str,
    pub transcript_path: &'a Path,
    pub compaction_path: Option<&'a Path>,
}

#[derive(Serialize)]
struct Transcript<'a> {
    version: u8,
    updated_at: String,
    agent: &'a str,
    #[serde(rename = "sessionId")]
    session_id: &'a str,
    #[serde(serialize_with = "serialize_messages")]
    messages: &'a WriteRequest<'a>,
}

#[derive(Serialize)]
struct Compaction<'a> {
    version: u8,
    updated_at: String,
    source_message_count: usize,
    source_last_message_key: String,
    messages: [StoredMessage<'a>; 1],
}

#[derive(Serialize)]
struct StoredMessage<'a> {
    id: String,
    role: Role,
    content: Vec<ContentBlock<'a>>,
    ts: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<MessageMetadata<'a>>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum MessageMetadata<'a> {
    Summary { kind: &'a str, display_role: &'a str, summary: &'a str },
    Verbatim { asb_verbatim: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum ContentBlock<'a> {
    Text {
        text: &'a str,
    },
    #[serde(rename = "text")]
    Summary {
        #[serde(serialize_with = "serialize_with_heading")]
        text: &'a str,
    },
    Image {
        data: &'a str,
        media_type: &'a str,
    },
}

#[derive(Serialize)]
struct Manifest<'a> {
    version: u8,
    session_id: &'a str,
    source: &'a str,
    pid: u32,
    started_at: String,
    ended_at: String,
    exit_code: u8,
    status: &'a str,
    interactive: bool,
    provider: &'a str,
    model: &'a str,
    cwd: &'a str,
    workspace_root: &'a str,
    enable_tools: bool,
    enable_spawn: bool,
    enable_teams: bool,
    prompt: &'a str,
    metadata: SessionMetadata<'a>,
    messages_path: &'a Path,
    #[serde(skip_serializing_if = "Option::is_none")]
    compaction_path: Option<&'a Path>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SessionMetadata<'a> {
    title: &'a str,
    #[serde(skip_serializing_if = "json::is_false")]
    asb_verbatim: bool,
}

pub fn render_transcript(request: &WriteRequest) -> Result<FileContent> {
    let transcript = Transcript {
        version: DOCUMENT_VERSION,
        updated_at: time::format_iso(request.get_end_time()),
        agent: "lead",
        session_id: request.id,
        messages: request,
    };
    let mut output = request.spool.create_writer();
    output.push_document(&transcript)?;
    output.finish()
}

/// Replaces the transcript up to and including its last summary with that summary. `None` if there is no summary.
pub fn render_compaction(request: &WriteRequest) -> Result<Option<Vec<u8>>> {
    let messages = request.timestamped_messages().enumerate();
    let Some((index, (time, summary))) = messages.filter(|(_, (_, message))| message.is_boundary()).last() else {
        return Ok(None);
    };
    let summary = render_message(index, time, summary);
    let compaction = Compaction {
        version: DOCUMENT_VERSION,
        updated_at: time::format_iso(time),
        source_message_count: index + 1,
        source_last_message_key: format!("id:{}", summary.id),
        messages: [summary],
    };
    Ok(Some(json::to_bytes(&compaction)?))
}

pub fn render_manifest(request: &WriteRequest, settings: &SessionSettings) -> Result<Vec<u8>> {
    Ok(json::to_bytes(&build_manifest(request, settings))?)
}

pub fn render_session_row(request: &WriteRequest, settings: &SessionSettings) -> Result<Vec<(&'static str, SqlValue)>> {
    let manifest = build_manifest(request, settings);
    Ok(row! {
        "session_id" => manifest.session_id,
        "source" => manifest.source,
        "pid" => i64::from(manifest.pid),
        "started_at" => manifest.started_at,
        "ended_at" => manifest.ended_at.as_str(),
        "exit_code" => i64::from(manifest.exit_code),
        "status" => manifest.status,
        "interactive" => manifest.interactive,
        "provider" => manifest.provider,
        "model" => manifest.model,
        "cwd" => manifest.cwd,
        "workspace_root" => manifest.workspace_root,
        "enable_tools" => manifest.enable_tools,
        "enable_spawn" => manifest.enable_spawn,
        "enable_teams" => manifest.enable_teams,
        "prompt" => manifest.prompt,
        "metadata_json" => serde_json::to_string(&manifest.metadata)?,
        "hook_path" => "",
        "messages_path" => manifest.messages_path.to_str(),
        "updated_at" => manifest.ended_at,
    })
}

fn build_manifest<'a>(request: &WriteRequest<'a>, settings: &SessionSettings<'a>) -> Manifest<'a> {
    Manifest {
        version: DOCUMENT_VERSION,
        session_id: request.id,
        source: SOURCE_NAME,
        pid: 0,
        started_at: time::format_iso(request.get_start_time()),
        ended_at: time::format_iso(request.get_end_time()),
        exit_code: 0,
        status: FINAL_STATUS,
        interactive: true,
        provider: settings.provider,
        model: settings.model,
        cwd: request.cwd,
        workspace_root: request.cwd,
        enable_tools: true,
        enable_spawn: true,
        enable_teams: true,
        prompt: text::truncate_chars(request.prompts().next().unwrap_or_default(), MAX_PROMPT_LENGTH),
        metadata: SessionMetadata { title: request.title(), asb_verbatim: resembles_markup(request.title()) },
        messages_path: settings.transcript_path,
        compaction_path: settings.compaction_path,
    }
}

fn serialize_messages<S: Serializer>(request: &WriteRequest, serializer: S) -> Result<S::Ok, S::Error> {
    let messages = request.timestamped_messages().enumerate();
    serializer.collect_seq(messages.map(|(index, (time, message))| render_message(index, time, message)))
}

fn serialize_with_heading<S: Serializer>(summary: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("Context summary:\n\n{summary}"))
}

fn render_message(index: usize, time: Timestamp, message: &Message) -> StoredMessage<'_> {
    let (id, ts) = (format!("asb_{index}"), time.as_millisecond());
    let text = message.text.as_str();
    if message.role == Role::Summary {
        let metadata = Some(MessageMetadata::Summary { kind: SUMMARY_KIND, display_role: "system", summary: text });
        return StoredMessage { id, role: Role::User, content: vec![ContentBlock::Summary { text }], ts, metadata };
    }
    let text_block = message.non_empty_text().map(|text| ContentBlock::Text { text });
    let image_blocks =
        message.images.iter().map(|image| ContentBlock::Image { data: &image.data, media_type: &image.mime });
    let is_verbatim = message.role == Role::User && resembles_markup(text);
    StoredMessage {
        id,
        role: message.role,
        content: text_block.into_iter().chain(image_blocks).collect(),
        ts,
        metadata: is_verbatim.then_some(MessageMetadata::Verbatim { asb_verbatim: true }),
    }
}
