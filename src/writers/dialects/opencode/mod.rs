//! The messages and parts of OpenCode 1, which ZCode shares, as rows or as an export.

pub mod session;

use std::io::Write;
use std::path::Path;

use rusqlite::types::ValueRef;
use serde::Serialize;
use serde_json::{Value, json};

use crate::changes::{FileContent, NewRows, RowBuffer};
use crate::dialogue::Message;
use crate::error::Result;
use crate::support::json;
use crate::writers::WriteRequest;

const RECORD_COLUMNS: [&str; 6] = ["id", "session_id", "time_created", "time_updated", "data", "sequence"];

/// A message or a part.
pub struct SerializedRecord {
    pub id: String,
    /// A non-empty JSON object without the IDs.
    data: Vec<u8>,
}

impl SerializedRecord {
    pub fn new(id: String, data: &impl Serialize) -> Result<Self> {
        let mut record = Self { id, data: Vec::new() };
        json::render_record(&mut record.data, data)?;
        Ok(record)
    }

    /// `data` without its opening brace.
    fn get_fields(&self) -> &[u8] {
        &self.data[1..]
    }

    /// The cells of [`RECORD_COLUMNS`].
    fn to_cells<'a>(&'a self, session_id: &'a str, time: i64, sequence: i64) -> [ValueRef<'a>; 6] {
        let [time, sequence] = [time, sequence].map(ValueRef::Integer);
        [self.id.as_str().into(), session_id.into(), time, time, ValueRef::Text(&self.data), sequence]
    }
}

/// A message with its parts. `time` is in Unix milliseconds.
pub struct RenderedStep {
    pub time: i64,
    pub message: SerializedRecord,
    pub parts: Vec<SerializedRecord>,
}

/// Receives each step as soon as it is rendered.
pub type StepSink<'a> = &'a mut dyn FnMut(RenderedStep) -> Result<()>;

/// The `data` of a message.
#[derive(Serialize)]
pub struct MessageInfo<'a> {
    time: MessageTimes,
    #[serde(rename = "parentID", skip_serializing_if = "Option::is_none")]
    parent_id: Option<&'a str>,
    /// The fields that are equal in all messages with the same role.
    #[serde(flatten)]
    common_fields: &'a Value,
}

impl<'a> MessageInfo<'a> {
    pub fn new_prompt(time: i64, common_fields: &'a Value) -> Self {
        Self { time: MessageTimes { created: time, completed: None }, parent_id: None, common_fields }
    }

    pub fn new_reply(time: i64, parent_id: &'a str, common_fields: &'a Value) -> Self {
        Self { time: MessageTimes { created: time, completed: Some(time) }, parent_id: Some(parent_id), common_fields }
    }
}

#[derive(Serialize)]
pub struct MessageTimes {
    pub created: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<i64>,
}

/// The `data` of a part.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum PartData<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        time: Option<TimeSpan>,
        #[serde(skip_serializing_if = "json::is_false")]
        synthetic: bool,
    },
    File {
        mime: &'a str,
        filename: String,
        url: String,
    },
    Compaction {
        auto: bool,
    },
}

#[derive(Serialize)]
pub struct TimeSpan {
    start: i64,
    end: i64,
}

/// The text part and the image parts of `message`.
pub fn render_parts(message: &Message, time: i64) -> impl Iterator<Item = PartData<'_>> {
    let time = Some(TimeSpan { start: time, end: time });
    let text_part = message.non_empty_text().map(|text| PartData::Text { text, time, synthetic: false });
    let image_parts = message.images.iter().zip(1..).map(|(image, number)| PartData::File {
        mime: &image.mime,
        filename: format!("image-{number}.{}", image.mime.trim_start_matches("image/")),
        url: image.to_data_url(),
    });
    text_part.into_iter().chain(image_parts)
}

pub fn render_zero_tokens() -> Value {
    json!({"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}})
}

/// The fields of every finished reply. The clients cannot load a reply without `tokens`.
pub fn render_reply_fields(cwd: &str, agent: &str, mode: &str) -> Value {
    json!({
        "role": "assistant",
        "agent": agent,
        "mode": mode,
        "path": {"cwd": cwd, "root": cwd},
        "cost": 0,
        "tokens": render_zero_tokens(),
        "finish": "stop",
    })
}

/// The rows of `message` and of `part`, without delete filters. `has_sequence` adds the column `sequence` to both.
pub fn render_step_rows(
    database: &Path,
    request: &WriteRequest,
    has_sequence: bool,
    render_steps: impl FnOnce(StepSink) -> Result<()>,
) -> Result<[NewRows; 2]> {
    let columns = &RECORD_COLUMNS[..RECORD_COLUMNS.len() - usize::from(!has_sequence)];
    let [mut messages, mut parts] = [request.spool; 2].map(RowBuffer::new);
    let mut step_index = 0;
    render_steps(&mut |step| {
        for (part, part_index) in step.parts.iter().zip(0..) {
            let cells = part.to_cells(request.id, step.time, part_index);
            parts.push(&[&cells[..columns.len()], &[step.message.id.as_str().into()]].concat())?;
        }
        messages.push(&step.message.to_cells(request.id, step.time, step_index)[..columns.len()])?;
        step_index += 1;
        Ok(())
    })?;
    Ok([
        NewRows::from_encoded(database, "message", columns, messages.finish()?),
        NewRows::from_encoded(database, "part", &[columns, &["message_id"]].concat(), parts.finish()?),
    ])
}

/// The non-empty JSON object `header`, with the steps as its `messages`. The records are spliced in as text, so that
/// they are serialized once; IDs contain no character that needs escaping.
pub fn render_export(
    request: &WriteRequest,
    header: &Value,
    render_steps: impl FnOnce(StepSink) -> Result<()>,
) -> Result<FileContent> {
    let mut output = request.spool.create_writer();
    write!(output, r#"{},"messages":["#, serde_json::to_string(header)?.trim_suffix('}'))?;
    let session_id = request.id;
    let mut separator = "";
    render_steps(&mut |RenderedStep { message, parts, .. }| {
        write!(output, r#"{separator}{{"info":{{"id":"{}","sessionID":"{session_id}","#, message.id)?;
        output.write_all(message.get_fields())?;
        output.write_all(br#","parts":["#)?;
        separator = "";
        for part in parts {
            write!(
                output,
                r#"{separator}{{"id":"{}","sessionID":"{session_id}","messageID":"{}","#,
                part.id, message.id
            )?;
            output.write_all(part.get_fields())?;
            separator = ",";
        }
        separator = ",";
        Ok(output.write_all(b"]}")?)
    })?;
    output.write_all(b"]}\n")?;
    output.finish()
}
