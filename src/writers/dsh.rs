//! DeepSeek Harness: a version 4 log, its images, and the cache record from which the list takes the title.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::WriteRequest;
use crate::changes::{Addition, ChunkEncoder, ContentWriter, FileContent, SessionIndex};
use crate::dialogue::{Image, Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dsh::log_end::LogEnd;
use crate::readers::dsh::{FORMAT_VERSION, INLINE_IMAGES_TYPE, SUMMARY_CLOSE, SUMMARY_OPEN};
use crate::support::json;

/// The client restores a model only from events that are not written here, so this name has no effect.
const PLACEHOLDER_MODEL: &str = "imported";
const SUMMARY_PREAMBLE: &str = "This checkpoint stands for the earlier part of the conversation. Continue from it.";
const MIN_FRAME_SIZE: usize = 512 << 10;
const COMPRESSION_LEVEL: i32 = 1;

pub struct RenderedSession {
    pub log: FileContent,
    /// The images, by their SHA-256.
    pub images: BTreeMap<String, FileContent>,
    pub cache: Vec<u8>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventLine<D> {
    #[serde(rename = "type")]
    kind: &'static str,
    seq: usize,
    time: i64,
    data: D,
    #[serde(flatten)]
    effect: Option<SurfaceEffect>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum SurfaceEffect {
    Append { surface_op: &'static str },
    Replace { surface_op: serde_json::Value, source_event_seqs: Vec<usize> },
    Ignorable { ignorable: bool },
}

const APPEND: Option<SurfaceEffect> = Some(SurfaceEffect::Append { surface_op: "append" });

#[derive(Default, Serialize)]
struct TurnData<'a> {
    turn: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<[u8; 0]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<MessageBody<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<TurnEndReason>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum TurnEndReason {
    Completed,
}

#[derive(Serialize)]
struct MessageBody<'a> {
    id: Uuid,
    role: &'static str,
    content: Vec<ContentBlock<'a>>,
    source: MessageSource,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
enum MessageSource {
    SystemPrompt,
    User,
    Model { provider: &'static str, model: &'static str },
    CompactCheckpoint { compaction_id: Uuid },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { attachment: serde_json::Value },
}

struct LogRenderer<'a> {
    request: &'a WriteRequest<'a>,
    buffer: ContentWriter<'a>,
    images: BTreeMap<String, FileContent>,
    seq: usize,
    time: i64,
    turn: usize,
    /// `None` between turns.
    step: Option<usize>,
    has_reply: bool,
    /// The `seq` of each event that the model receives, except the system message.
    surface_seqs: Vec<usize>,
}

impl<'a> LogRenderer<'a> {
    /// A renderer of the events that follow `end`.
    fn new(request: &'a WriteRequest<'a>, is_compressed: bool, end: &LogEnd) -> Self {
        Self {
            request,
            buffer: request.spool.create_writer().with_encoder(is_compressed.then_some(compress_log as ChunkEncoder)),
            images: BTreeMap::new(),
            seq: end.next_seq,
            time: to_non_negative_millis(request.get_start_time()),
            turn: end.turn_count,
            step: None,
            has_reply: false,
            surface_seqs: end.list_surface_seqs(),
        }
    }

    fn write_messages(&mut self) -> Result<()> {
        for (time, message) in self.request.timestamped_messages() {
            self.time = to_non_negative_millis(time);
            let seq = match message.role {
                Role::User => self.write_prompt(message)?,
                Role::Assistant => self.write_reply(&message.text)?,
                Role::Summary => self.write_checkpoint(&message.text)?,
            };
            self.surface_seqs.push(seq);
        }
        self.close_turn()
    }

    fn write_event(
        &mut self,
        kind: &'static str,
        data: impl Serialize,
        effect: Option<SurfaceEffect>,
    ) -> Result<usize> {
        self.buffer.push(&EventLine { kind, seq: self.seq, time: self.time, data, effect })?;
        self.seq += 1;
        Ok(self.seq - 1)
    }

    fn build_turn_data<'b>(&self) -> TurnData<'b> {
        TurnData { turn: self.turn, step: self.step, ..TurnData::default() }
    }

    fn build_message<'b>(
        &self,
        role: &'static str,
        content: Vec<ContentBlock<'b>>,
        source: MessageSource,
    ) -> MessageBody<'b> {
        MessageBody { id: self.request.generate_uuid(), role, content, source }
    }

    fn open_turn(&mut self) -> Result<()> {
        if self.step.is_some() {
            return Ok(());
        }
        self.turn += 1;
        self.write_event("turn/start", self.build_turn_data(), None)?;
        self.step = Some(1);
        self.write_event("step/start", self.build_turn_data(), None)?;
        if self.turn == 1 {
            // The client replaces this event with its system prompt. Without it, the log can be loaded only once.
            let message = Some(self.build_message("system", Vec::new(), MessageSource::SystemPrompt));
            self.write_event("system/message", TurnData { message, ..self.build_turn_data() }, APPEND)?;
        }
        Ok(())
    }

    fn close_turn(&mut self) -> Result<()> {
        if self.step.is_some() {
            self.write_event("step/end", self.build_turn_data(), None)?;
            self.step = None;
            self.has_reply = false;
            self.write_event(
                "turn/end",
                TurnData { reason: Some(TurnEndReason::Completed), ..self.build_turn_data() },
                None,
            )?;
        }
        Ok(())
    }

    /// On every turn, the client validates each field of the attachment against the image's bytes.
    fn store_image<'b>(&mut self, image: &Image) -> Result<ContentBlock<'b>> {
        let Some((metadata, bytes)) = image.read_metadata().zip(image.decode_bytes()) else {
            let cause = format!("an image of type {} cannot be decoded after normalization", image.mime);
            return Err(Error::new(ErrorCode::Verification, cause));
        };
        let (width, height) = if is_exif_transposed(&bytes) {
            (metadata.height, metadata.width)
        } else {
            (metadata.width, metadata.height)
        };
        let content = self.request.spool.store_bytes(bytes)?;
        let attachment = json!({
            "attachmentId": format!("sha256:{}", content.sha256),
            "mediaType": metadata.mime,
            "width": width,
            "height": height,
            "bytes": content.length,
        });
        self.images.insert(content.sha256.clone(), content);
        Ok(ContentBlock::Image { attachment })
    }

    fn write_prompt(&mut self, message: &Message) -> Result<usize> {
        if self.has_reply {
            self.close_turn()?;
        }
        self.open_turn()?;
        let mut content = Vec::from_iter(message.non_empty_text().map(|text| ContentBlock::Text { text }));
        let is_portable = self.request.output_path.is_some();
        if !is_portable {
            for image in &message.images {
                content.push(self.store_image(image)?);
            }
        }
        let seq = self.write_event("user/message", self.build_message("user", content, MessageSource::User), APPEND)?;
        if is_portable && !message.images.is_empty() {
            self.write_event(
                INLINE_IMAGES_TYPE,
                json!({"images": message.images}),
                Some(SurfaceEffect::Ignorable { ignorable: true }),
            )?;
        }
        Ok(seq)
    }

    fn write_reply(&mut self, text: &str) -> Result<usize> {
        self.open_turn()?;
        if std::mem::replace(&mut self.has_reply, true) {
            self.write_event("step/end", self.build_turn_data(), None)?;
            self.step = self.step.map(|step| step + 1);
            self.write_event("step/start", self.build_turn_data(), None)?;
        }
        let source = MessageSource::Model { provider: PLACEHOLDER_MODEL, model: PLACEHOLDER_MODEL };
        let message = Some(self.build_message("assistant", vec![ContentBlock::Text { text }], source));
        self.write_event("assistant/message", TurnData { stream: Some([]), message, ..self.build_turn_data() }, APPEND)
    }

    fn write_checkpoint(&mut self, text: &str) -> Result<usize> {
        let id = self.request.generate_uuid();
        let prefix = format!("{SUMMARY_PREAMBLE}\n\n{SUMMARY_OPEN}");
        let content = [prefix.as_str(), text, SUMMARY_CLOSE].map(|text| ContentBlock::Text { text }).into();
        let body = self.build_message("user", content, MessageSource::CompactCheckpoint { compaction_id: id });
        let covered_seqs = std::mem::take(&mut self.surface_seqs);
        let (Some(first), Some(last)) = (covered_seqs.first(), covered_seqs.last()) else {
            self.open_turn()?;
            return self.write_event("user/message", body, APPEND);
        };
        self.close_turn()?;
        let compaction = json!({"compactionId": id, "turn": null});
        let summary = json!({
            "compactionId": id,
            "summary": [ContentBlock::Text { text }],
            "shadowedRange": {"start": first, "end": last},
            "shadowedSeqs": covered_seqs,
            "shadowedTokenCount": 0,
            "provider": PLACEHOLDER_MODEL,
            "model": PLACEHOLDER_MODEL,
        });
        let start_seq = self.write_event("compaction/start", &compaction, None)?;
        let summary_seq = self.write_event("compaction/summary", summary, None)?;
        let surface_op = json!({"op": "replace", "startSeq": first, "endSeq": last});
        let replace = SurfaceEffect::Replace {
            surface_op,
            source_event_seqs: [&[start_seq, summary_seq][..], &covered_seqs].concat(),
        };
        let seq = self.write_event("user/message", body, Some(replace))?;
        self.write_event("compaction/end", &compaction, None)?;
        Ok(seq)
    }
}

/// Whether the EXIF orientation (5 to 8) swaps width and height. The client measures an image after rotating it.
fn is_exif_transposed(image: &[u8]) -> bool {
    let exif = exif::Reader::new().continue_on_error(true).read_from_container(&mut std::io::Cursor::new(image));
    let Ok(exif) = exif.or_else(|error| error.distill_partial_result(drop)) else { return false };
    let orientation = exif.get_field(exif::Tag::Orientation, exif::In::PRIMARY);
    matches!(orientation.and_then(|field| field.value.get_uint(0)), Some(5..=8))
}

fn to_non_negative_millis(time: Timestamp) -> i64 {
    time.as_millisecond().max(0)
}

pub fn render_session(request: &WriteRequest, is_compressed: bool) -> Result<RenderedSession> {
    let created_at = to_non_negative_millis(request.get_start_time());
    let header = json!({
        "type": "session",
        "version": FORMAT_VERSION,
        "id": request.id,
        "createdAt": created_at,
        "cwd": request.cwd,
        "isSeeded": false,
        "delegationDepth": 0,
    });
    let mut log = LogRenderer::new(request, is_compressed, &LogEnd::default());
    log.buffer.push(&header)?;
    log.write_messages()?;
    let last_prompt = request.timestamped_messages().filter(|(_, message)| message.role == Role::User).last();
    let last_prompt_at = last_prompt.map_or(created_at, |(time, _)| to_non_negative_millis(time));
    let title = request.title();
    let seq =
        log.write_event("session/title", json!({"title": title, "messageSeqs": [], "source": {"kind": "user"}}), None)?;

    let cache = json!({"version": 7, "record": {
        "identity": {
            "formatVersion": FORMAT_VERSION,
            "createdAt": created_at,
            "cwd": request.cwd,
            "isSeeded": false,
            "inheritedEventCount": 0,
        },
        "rows": {
            "title": {"ver": 1, "seq": seq, "val": title},
            "sessionListMetadata": {"ver": 1, "seq": seq, "val": {"blank": false, "lastPromptAt": last_prompt_at}},
        },
    }});
    Ok(RenderedSession { log: log.buffer.finish()?, images: log.images, cache: json::to_bytes(&cache)? })
}

/// The events that follow `end`. The messages of `request` must have no images.
pub fn render_continuation(request: &WriteRequest, end: &LogEnd, is_compressed: bool) -> Result<FileContent> {
    let mut log = LogRenderer::new(request, is_compressed, end);
    log.write_messages()?;
    log.buffer.finish()
}

/// The entry that prepends `session_id` to the `session_list` of a workspace.
pub fn render_workspace_entry(session_list: SessionIndex, session_id: &str) -> Result<Addition> {
    let mut entry = session_list.new_entry(session_id, json::to_bytes(&session_id)?);
    entry.is_prepended = true;
    Ok(Addition::Entry(entry))
}

/// Compresses `log` into independent zstd frames of complete lines, with checksums. The client lists a log only if the
/// first frame contains only the header.
pub fn compress_log(log: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    let mut frames = Vec::new();
    let mut rest = log;
    while !rest.is_empty() {
        let min_size = if frames.is_empty() { 0 } else { MIN_FRAME_SIZE.min(rest.len()) };
        let end = memchr::memchr(b'\n', &rest[min_size..]).map_or(rest.len(), |offset| min_size + offset + 1);
        frames.extend(compressor.compress(rest.split_off(..end).unwrap_or_default())?);
    }
    Ok(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_have_checksums_and_complete_lines_and_the_first_contains_only_the_header() {
        let log = format!("header\n{}", format!("{}\n", "x".repeat(1000)).repeat(1500));
        let compressed = compress_log(log.as_bytes()).unwrap();
        let mut rest = &compressed[..];
        let mut frames = Vec::new();
        while !rest.is_empty() {
            let frame = rest.split_off(..zstd::zstd_safe::find_frame_compressed_size(rest).unwrap()).unwrap();
            assert_ne!(frame[4] & 0b100, 0);
            frames.push(String::from_utf8(zstd::decode_all(frame).unwrap()).unwrap());
        }
        assert_eq!((frames.len(), frames[0].as_str()), (4, "header\n"));
        assert!(frames.iter().all(|frame| frame.ends_with('\n')) && frames.concat() == log);
    }
}
