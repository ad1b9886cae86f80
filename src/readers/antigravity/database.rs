//! A conversation's database, with one protobuf step in each row.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::Connection;
use serde_json::Value;

use super::activity::StepActivity;
use super::metadata::TrajectoryMetadata;
use super::tools::{self, Interaction, QuestionList, ReviewComments};
use super::{Client, DecodedStep};
use crate::dialogue::{Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event, ToolDetail, classify_unknown};
use crate::support::protobuf::{self, Message as Proto};
use crate::support::{sqlite, text};

pub const USER_INPUT: u8 = 14;
pub const PLANNER_RESPONSE: u8 = 15;
pub const CHECKPOINT: u8 = 23;
const NOTIFY_USER: u8 = 82;
const CODE_ACKNOWLEDGEMENT: u8 = 83;
const GENERIC_TOOL: u8 = 132;
const ASK_QUESTION: u8 = 138;
const MAX_SUPPORTED_TYPE: u64 = 140;
/// The types whose steps can have a message although no call in them was denied.
const MESSAGE_TYPES: [u8; 7] =
    [USER_INPUT, PLANNER_RESPONSE, CHECKPOINT, NOTIFY_USER, CODE_ACKNOWLEDGEMENT, GENERIC_TOOL, ASK_QUESTION];
/// Errors, ephemeral and system messages, history, knowledge and rules.
const INJECTED_TYPES: [u8; 7] = [17, 90, 98, 99, 101, 116, 139];

/// Done, cancelled, failed and interrupted.
const FINAL_STATUSES: [u64; 4] = [3, 6, 7, 12];
/// Pending, running, invalid, cleared, generating, waiting and queued.
const WITHHELD_STATUSES: [u64; 7] = [1, 2, 4, 5, 8, 9, 11];
const WAITING_STATUS: u64 = 9;
/// The IDE acting for the user, the system and the SDK.
const NON_USER_SOURCES: [u64; 3] = [3, 5, 6];

const MAX_SCHEMA_VERSION: i64 = 1;

#[derive(Debug, Default)]
pub struct DatabaseHeader {
    pub id: Option<String>,
    pub is_from_desktop: bool,
    pub metadata: TrajectoryMetadata,
}

impl DatabaseHeader {
    pub fn read(connection: &Connection) -> Result<Self> {
        let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        if version > MAX_SCHEMA_VERSION {
            let cause = format!(
                "unsupported conversation schema: user_version {version}, expected at most {MAX_SCHEMA_VERSION}"
            );
            return Err(Error::new(ErrorCode::UnknownSchema, cause));
        }
        let mut header = Self::default();
        sqlite::for_each_row(connection, "SELECT cascade_id, source FROM trajectory_meta LIMIT 1", [], |row| {
            header.id = sqlite::get_text(row, 0);
            header.is_from_desktop = row.get(1).ok() == Some(Client::Desktop.get_source_code());
            Ok(())
        })?;
        sqlite::for_each_row(connection, "SELECT data FROM trajectory_metadata_blob WHERE id = 'main'", [], |row| {
            header.metadata = TrajectoryMetadata::decode(&Proto::parse(sqlite::get_bytes(row, 0)).unwrap_or_default());
            Ok(())
        })?;
        Ok(header)
    }
}

pub fn read_session(path: &Path, client: Client, builder: &mut DialogueBuilder) -> Result<()> {
    sqlite::read_snapshot(path, |connection| {
        builder.cwd = DatabaseHeader::read(connection)?.metadata.cwd;
        sqlite::for_each_row(connection, "SELECT step_payload, step_format FROM steps ORDER BY idx", [], |row| {
            let step_format: i64 = row.get(1)?;
            if step_format != 0 {
                return Err(Error::new(
                    ErrorCode::UnknownSchema,
                    format!("unsupported step_format {step_format}, expected 0"),
                ));
            }
            let payload = sqlite::get_bytes(row, 0);
            builder.update_hash(payload);
            builder.stats.record_count += 1;
            match decode_step(payload, client, builder.tool_detail) {
                Ok(step) if !payload.is_empty() => step.append_to(builder),
                _ => builder.stats.increment(Counter::TruncatedRecord),
            }
            // A step that is withheld from the model still has the state of its call.
            if builder.tool_detail.has_activity()
                && let Ok(activity) =
                    Proto::parse(payload).and_then(|step| StepActivity::decode(&step, builder.tool_detail))
            {
                builder.push_events(activity.into_events(builder.tool_detail));
            }
            Ok(())
        })
    })
}

/// Whether `predicate` is true for the text of a message, or a step cannot be decoded.
/// The steps of ordinary tools are fetched only if they were cancelled, failed or were interrupted.
pub fn may_contain_text(path: &Path, client: Client, predicate: impl Fn(&str) -> bool) -> Result<bool> {
    let is_match = |event: &Event| matches!(event, Event::Message(message) if predicate(&message.text));
    let mut has_match = false;
    sqlite::read_snapshot(path, |connection| {
        let status = sqlite::Schema::read(connection, &["steps"])?.column_or_null("steps", "status");
        let sql = format!(
            "SELECT step_payload, step_format FROM steps WHERE step_type IN (?, ?, ?, ?, ?, ?, ?) OR {status} IN (6, 7, 12)"
        );
        sqlite::for_each_row(connection, &sql, MESSAGE_TYPES, |row| {
            let step = decode_step(sqlite::get_bytes(row, 0), client, ToolDetail::None).ok();
            has_match |= row.get::<_, i64>(1)? != 0 || step.is_none_or(|step| step.events.iter().any(is_match));
            Ok(())
        })
    })?;
    Ok(has_match)
}

/// The title of the last checkpoint that has one.
pub fn find_title(connection: &Connection) -> Result<Option<String>> {
    find_in_steps(connection, &format!("step_type = {CHECKPOINT} ORDER BY idx DESC"), |step| step.title)
}

pub fn find_first_prompt(connection: &Connection) -> Result<Option<String>> {
    let clause = format!("step_type = {USER_INPUT} ORDER BY idx");
    find_in_steps(connection, &clause, |step| step.events.into_iter().find_map(Event::into_prompt))
}

/// The time of the last message.
pub fn find_message_time(connection: &Connection) -> Result<Option<Timestamp>> {
    find_in_steps(connection, "true ORDER BY idx DESC", |step| {
        step.events.into_iter().find_map(|event| event.into_message()?.time)
    })
}

/// The first value that `extract` returns for the steps that the SQL `clause` selects and orders.
fn find_in_steps<T>(connection: &Connection, clause: &str, extract: fn(DecodedStep) -> Option<T>) -> Result<Option<T>> {
    let mut statement = connection.prepare(&format!("SELECT step_payload FROM steps WHERE {clause}"))?;
    let steps = statement
        .query_map([], |row| Ok(decode_step(sqlite::get_bytes(row, 0), Client::Cli, ToolDetail::None).ok()))?;
    Ok(steps.map_while(|step| step.ok()).flatten().filter(|step| !step.is_withheld).find_map(extract))
}

fn decode_step(payload: &[u8], client: Client, tool_detail: ToolDetail) -> Result<DecodedStep> {
    let step = Proto::parse(payload)?;
    let status = step.get_number(4);
    let metadata = step.get_message(5)?;
    let time = metadata.get_time(1);
    let mut title = None;
    let mut events = match u8::try_from(step.get_number(1)).unwrap_or_default() {
        USER_INPUT if NON_USER_SOURCES.contains(&metadata.get_number(3)) => {
            let mut message = Message::new(Role::User, "", time);
            ReviewComments::decode(&step.get_message(19)?)?.append_comments(&mut message);
            Event::prepend_message(message, vec![Event::CONTEXT])
        }
        USER_INPUT => decode_user_input(&step.get_message(19)?, time)?,
        PLANNER_RESPONSE => decode_response(&step.get_message(20)?, time, client, tool_detail)?,
        CHECKPOINT => {
            let checkpoint = step.get_message(30)?;
            title = super::derive_checkpoint_title(&checkpoint.get_text(10), &checkpoint.get_text(4));
            vec![super::decode_checkpoint(
                Message::new(Role::Summary, checkpoint.get_text(5), time),
                checkpoint.get_number(9) != 0,
            )]
        }
        NOTIFY_USER => Vec::from_iter(Event::from_non_blank(Message::new(
            Role::Assistant,
            step.get_message(94)?.get_text(2),
            time,
        ))),
        CODE_ACKNOWLEDGEMENT => Event::prepend_message(
            Message::new(Role::User, step.get_message(95)?.get_text(4), time),
            vec![Event::METADATA],
        ),
        kind if INJECTED_TYPES.contains(&kind) => vec![Event::CONTEXT],
        // The metadata of a tool's step contains its call.
        _ if metadata.has_field(4) => vec![Event::TOOL_RESULT],
        _ if step.get_number(1) > MAX_SUPPORTED_TYPE => classify_step(&step)?,
        _ => vec![Event::METADATA],
    };
    let questions = QuestionList::decode(&step.get_message(154)?)?;
    events.extend(tools::render_interactions(&questions, &Interaction::decode_all(&step)?, time));
    let is_open_question = status == WAITING_STATUS && step.has_field(154);
    let is_withheld = !FINAL_STATUSES.contains(&status) && !is_open_question;
    if is_withheld
        && !WITHHELD_STATUSES.contains(&status)
        && events.iter().any(|event| matches!(event, Event::Message(_)))
    {
        events = vec![Event::from_unknown_type(&format!("status/{status}"))];
    }
    Ok(DecodedStep { events, is_withheld, title })
}

/// The event for a step of an unknown type.
fn classify_step(step: &Proto) -> Result<Vec<Event>> {
    const METADATA_FIELD: u64 = 5;
    let mut strings = Vec::new();
    for field in step.fields.iter().filter(|field| field.number != METADATA_FIELD) {
        collect_strings(field, 0, &mut strings);
    }
    let mut events = vec![Event::from_unknown_type(&format!("step/{}", step.get_number(1)))];
    classify_unknown(&mut events, &serde_json::to_vec(&strings)?);
    Ok(events)
}

/// Without a schema, bytes are treated as a nested message if they parse as one and are not printable text.
fn collect_strings(field: &protobuf::Field, depth: usize, strings: &mut Vec<Value>) {
    const MAX_DEPTH: usize = 16;
    let protobuf::Value::Bytes(bytes) = field.value else { return };
    let is_text = str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control));
    match Proto::parse(bytes) {
        Ok(nested) if !is_text && depth < MAX_DEPTH => {
            for field in &nested.fields {
                collect_strings(field, depth + 1, strings);
            }
        }
        _ => strings.push(protobuf::decode_text(bytes).into()),
    }
}

/// The text of a prompt's item. A slash command is stored by its name, and any other mention has none.
fn decode_item(item: &[u8]) -> Result<String> {
    let item = Proto::parse(item)?;
    let command = item.get_message(2)?.get_message(27)?.get_message(1)?.get_text(1);
    Ok(if command.is_empty() { item.get_text(1) } else { format!("/{command}") })
}

fn decode_user_input(input: &Proto, time: Option<Timestamp>) -> Result<Vec<Event>> {
    let mut text = input.get_text(2);
    if text.is_empty() {
        text = input.iter_repeated(3).map(decode_item).collect::<Result<_>>()?;
    }
    let mut message = Message::new(Role::User, if text.is_empty() { input.get_text(1) } else { text }, time);
    ReviewComments::decode(input)?.append_comments(&mut message);
    let mut events = Vec::new();
    for media in input.iter_repeated(9) {
        let media = Proto::parse(media)?;
        events.extend(super::attach_media(&mut message, media.get_text(1), media.get_bytes(2), &media.get_text(5)));
    }
    for image in input.iter_repeated(5) {
        let image = Proto::parse(image)?;
        events.extend(super::attach_base64_image(&mut message, image.get_text(2), image.get_text(1)));
    }
    Ok(Event::prepend_message(message, events))
}

fn decode_response(
    response: &Proto,
    time: Option<Timestamp>,
    client: Client,
    tool_detail: ToolDetail,
) -> Result<Vec<Event>> {
    // The IDE shows a copy of the answer in which files are links.
    let text = response.get_first_text(if client == Client::Desktop { &[8, 1] } else { &[1, 8] });
    let mut events = Vec::from_iter(Event::from_non_blank(Message::new(Role::Assistant, text, time)));
    if !response.get_bytes(3).is_empty() || !response.get_bytes(16).is_empty() {
        events.push(Event::THINKING);
    }
    for call in response.iter_repeated(7) {
        let call = Proto::parse(call)?;
        let tool_name = call.get_text(2);
        let arguments = str::from_utf8(call.get_bytes(3)).ok();
        events.extend(tools::parse_plan(&tool_name, arguments.unwrap_or_default(), time));
        let call_id = text::non_blank(str::from_utf8(call.get_bytes(1)).ok());
        events.push(tool_detail.decode_call(&tool_name, arguments).with_call_id(call_id));
    }
    Ok(events)
}
