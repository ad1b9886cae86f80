//! Version 3 of Pi's session file, which oh-my-pi uses too.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::changes::{ContentWriter, FileContent};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::dialects::pi::markup;
use crate::support::{json, time};
use crate::writers::WriteRequest;

/// The API, provider and model of imported replies. Pi does not recognise it, and so uses the configured model.
pub const PLACEHOLDER_NAME: &str = "imported";
/// The size in bytes of a title line with its terminator. The client overwrites these bytes to change the title.
const TITLE_LINE_SIZE: usize = 256;

/// The differences between the clients.
pub struct Dialect {
    /// The model of imported replies.
    pub reply_model: &'static str,
    /// The title is in the header and in a line before it, instead of in a `session_info` entry.
    pub has_title_line: bool,
    /// A `model_change` entry has `provider/model` in one field.
    pub has_qualified_model: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LogEntry<'a> {
    #[serde(flatten)]
    payload: EntryPayload<'a>,
    id: String,
    parent_id: Option<String>,
    timestamp: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum EntryPayload<'a> {
    Message {
        message: MessagePayload<'a>,
        #[serde(skip_serializing_if = "json::is_false")]
        asb_verbatim: bool,
    },
    Compaction {
        summary: &'a str,
        first_kept_entry_id: String,
        tokens_before: u8,
    },
    ModelChange {
        provider: &'a str,
        model_id: &'a str,
    },
    #[serde(rename = "model_change")]
    QualifiedModelChange {
        model: String,
    },
    SessionInfo {
        name: &'a str,
    },
}

#[derive(Serialize)]
struct MessagePayload<'a> {
    role: Role,
    content: Vec<ContentBlock<'a>>,
    #[serde(flatten)]
    reply_fields: Option<&'a Value>,
    timestamp: i64,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { data: &'a str, mime_type: &'a str },
}

/// Appends entries with consecutive IDs, each as the child of the previous one.
struct EntryChain<'a> {
    output: ContentWriter<'a>,
    next_number: u32,
    last_id: Option<String>,
}

impl EntryChain<'_> {
    fn format_next_id(&self) -> String {
        format!("{:08x}", self.next_number)
    }

    fn push_entry(&mut self, time: Timestamp, payload: EntryPayload) -> Result<()> {
        let id = self.format_next_id();
        self.next_number = self.next_number.wrapping_add(1);
        let parent_id = self.last_id.replace(id.clone());
        self.output.push(&LogEntry { payload, id, parent_id, timestamp: time::format_iso(time) })
    }

    /// Without the final `model_change`, Pi reports that it cannot restore the model of the imported replies.
    fn push_messages(
        &mut self,
        dialect: &Dialect,
        request: &WriteRequest,
        provider_and_model: Option<(&str, &str)>,
    ) -> Result<()> {
        let reply_fields = build_reply_fields(dialect.reply_model);
        for (time, message) in request.timestamped_messages() {
            let payload = match message.role {
                Role::Summary => EntryPayload::Compaction {
                    summary: &message.text,
                    first_kept_entry_id: self.format_next_id(),
                    tokens_before: 0,
                },
                role => EntryPayload::Message {
                    message: render_message(message, time, &reply_fields),
                    asb_verbatim: role == Role::User && markup::strip_client_markup(&message.text).is_some(),
                },
            };
            self.push_entry(time, payload)?;
        }
        if let Some((provider, model_id)) = provider_and_model {
            let payload = if dialect.has_qualified_model {
                EntryPayload::QualifiedModelChange { model: format!("{provider}/{model_id}") }
            } else {
                EntryPayload::ModelChange { provider, model_id }
            };
            self.push_entry(request.get_end_time(), payload)?;
        }
        Ok(())
    }
}

/// `provider_and_model` are those of the target, if both are configured.
pub fn render_session(
    dialect: &Dialect,
    request: &WriteRequest,
    provider_and_model: Option<(&str, &str)>,
) -> Result<FileContent> {
    let mut chain = EntryChain { output: request.spool.create_writer(), next_number: 1, last_id: None };
    let start_time = time::format_iso(request.get_start_time());
    let mut header =
        json!({"type": "session", "version": 3, "id": request.id, "timestamp": start_time, "cwd": request.cwd});
    if dialect.has_title_line {
        chain.output.push(&build_title_line(request.title(), request.get_end_time())?)?;
        header["title"] = request.title().into();
        header["titleSource"] = "user".into();
    }
    chain.output.push(&header)?;
    chain.push_messages(dialect, request, provider_and_model)?;
    if !dialect.has_title_line {
        chain.push_entry(request.get_end_time(), EntryPayload::SessionInfo { name: request.title() })?;
    }
    chain.output.finish()
}

/// The entries below `parent_id`. Their IDs start at a random number, because those of an import start at 1.
pub fn render_continuation(
    dialect: &Dialect,
    request: &WriteRequest,
    parent_id: &str,
    provider_and_model: Option<(&str, &str)>,
) -> Result<FileContent> {
    let next_number = request.random.borrow_mut().u32(1 << 28..15 << 28);
    let mut chain = EntryChain { output: request.spool.create_writer(), next_number, last_id: Some(parent_id.into()) };
    chain.push_messages(dialect, request, provider_and_model)?;
    chain.output.finish()
}

/// The record with the longest prefix of `title` that fits, padded to [`TITLE_LINE_SIZE`].
fn build_title_line(mut title: &str, time: Timestamp) -> Result<Value> {
    let updated_at = time::format_iso(time);
    loop {
        let mut line =
            json!({"type": "title", "v": 1, "title": title, "source": "user", "updatedAt": updated_at, "pad": ""});
        if let Some(pad_length) = TITLE_LINE_SIZE.checked_sub(json::to_bytes(&line)?.len() + 1) {
            line["pad"] = " ".repeat(pad_length).into();
            return Ok(line);
        }
        title = &title[..title.floor_char_boundary(title.len().saturating_sub(1))];
    }
}

/// The fields of every assistant message. Pi crashes on a reply without `usage`.
fn build_reply_fields(model: &str) -> Value {
    let cost = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0});
    let usage = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 0, "cost": cost});
    json!({
        "api": PLACEHOLDER_NAME, "provider": PLACEHOLDER_NAME, "model": model,
        "stopReason": "stop", "usage": usage,
    })
}

fn render_message<'a>(message: &'a Message, time: Timestamp, reply_fields: &'a Value) -> MessagePayload<'a> {
    let text_block = message.non_empty_text().map(|text| ContentBlock::Text { text });
    let image_blocks =
        message.images.iter().map(|image| ContentBlock::Image { data: &image.data, mime_type: &image.mime });
    MessagePayload {
        role: message.role,
        content: text_block.into_iter().chain(image_blocks).collect(),
        reply_fields: (message.role == Role::Assistant).then_some(reply_fields),
        timestamp: time.as_millisecond(),
    }
}
