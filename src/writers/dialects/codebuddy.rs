//! The transcript of the CodeBuddy engine: a chain of messages, then the title. Images are separate blob files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::changes::{Addition, ContentWriter, FileContent, Spool};
use crate::dialogue::{Image, Role};
use crate::error::Result;
use crate::readers::dialects::codebuddy::markup;
use crate::writers::{WritePlan, WriteRequest};

#[derive(Serialize)]
#[serde(tag = "type", rename = "message", rename_all = "camelCase")]
struct MessageRecord<'a> {
    id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logical_parent_id: Option<&'a str>,
    timestamp: i64,
    role: Role,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a str>,
    content: Vec<ContentBlock<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider_data: Option<&'a Value>,
    session_id: &'a str,
    cwd: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock<'a> {
    InputText { text: &'a str },
    OutputText { text: &'a str },
    InputImage { image: String },
    ImageBlobRef { blob_id: String, mime: &'a str, size: usize, blob_path: String },
}

#[derive(Default)]
struct BlobCollector<'a> {
    /// `None` if images are inline.
    directory: Option<&'a Path>,
    blob_ids: HashSet<String>,
    files: Vec<Addition>,
}

impl BlobCollector<'_> {
    /// Returns the block for `image`, and adds its blob file unless that is a duplicate.
    fn add_image<'a>(&mut self, image: &'a Image, spool: &Spool) -> Result<ContentBlock<'a>> {
        let Some((directory, bytes)) = self.directory.and_then(|directory| Some((directory, image.decode_bytes()?)))
        else {
            return Ok(ContentBlock::InputImage { image: image.to_data_url() });
        };
        let size = bytes.len();
        let content = spool.store_bytes(bytes)?;
        let blob_id = content.sha256.clone();
        let extension = image.mime.trim_start_matches("image/").replace("jpeg", "jpg");
        let path = directory.join(&blob_id[..2]).join(format!("{blob_id}.{extension}"));
        if self.blob_ids.insert(blob_id.clone()) {
            self.files.push(Addition::new_shared_file(&path, content));
        }
        // For an older image, the client sends `blob_path` to the model instead of the bytes.
        let blob_path = path.to_string_lossy().into_owned();
        Ok(ContentBlock::ImageBlobRef { blob_id, mime: &image.mime, size, blob_path })
    }
}

/// Plans the transcript at `path`, and its images in `blob_directory` unless the session is portable.
pub fn plan_transcript(request: &WriteRequest, path: PathBuf, blob_directory: &Path) -> Result<WritePlan> {
    let directory = request.output_path.is_none().then_some(blob_directory);
    let mut blobs = BlobCollector { directory, ..BlobCollector::default() };
    let mut transcript = render_messages(request, None, &mut blobs)?;
    transcript.push(&json!({
        "type": "custom-title", "id": request.generate_uuid(), "timestamp": request.get_end_time().as_millisecond(),
        "customTitle": request.title(), "sessionId": request.id, "cwd": request.cwd,
    }))?;
    let mut content = blobs.files;
    content.push(Addition::new_file(&path, transcript.finish()?));
    Ok(WritePlan { path, content, ..WritePlan::default() })
}

/// The records that follow `leaf_id`. Their images are inline, because an append changes only one file.
pub fn render_continuation(request: &WriteRequest, leaf_id: &str) -> Result<FileContent> {
    render_messages(request, Some(leaf_id.to_owned()), &mut BlobCollector::default())?.finish()
}

fn render_messages<'a>(
    request: &WriteRequest<'a>,
    mut previous_id: Option<String>,
    blobs: &mut BlobCollector,
) -> Result<ContentWriter<'a>> {
    let summary_flags = json!({"isCompacted": true, "isCompactInternal": true, "isSummary": true});
    let mut transcript = request.spool.create_writer();
    for (time, message) in request.timestamped_messages() {
        let is_summary = message.role == Role::Summary;
        let is_reply = message.role == Role::Assistant;
        let wrapped_text = match message.role {
            Role::User => markup::escape_prompt(&message.text),
            Role::Summary => Some(markup::wrap_summary(&message.text)),
            Role::Assistant => None,
        };
        let mut content = Vec::new();
        if let Some(text) = wrapped_text.as_deref().or(message.non_empty_text()) {
            content.push(if is_reply { ContentBlock::OutputText { text } } else { ContentBlock::InputText { text } });
        }
        for image in &message.images {
            content.push(blobs.add_image(image, request.spool)?);
        }
        let id = request.generate_uuid();
        transcript.push(&MessageRecord {
            id,
            parent_id: if is_summary { None } else { previous_id.as_deref() },
            logical_parent_id: if is_summary { previous_id.as_deref() } else { None },
            timestamp: time.as_millisecond(),
            role: if is_reply { Role::Assistant } else { Role::User },
            status: is_reply.then_some("completed"),
            content,
            provider_data: is_summary.then_some(&summary_flags),
            session_id: request.id,
            cwd: request.cwd,
        })?;
        previous_id = Some(id.to_string());
    }
    Ok(transcript)
}
