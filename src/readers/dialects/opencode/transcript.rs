//! Loading the steps of a session in order, from a database, an export, or the files of older releases.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Row};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::activity::CallState;
use super::export::{Export, SessionHeader};
use super::record::{MessageInfo, Part};
use super::rows::read_revert_json;
use super::steps::Step;
use super::tools::DialogueExtractor;
use crate::activity::ToolResult;
use crate::error::Result;
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, json};

/// What differs between the clients that store messages and parts.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub row_order: RowOrder,
    pub extract_dialogue: DialogueExtractor,
    /// Decodes the result of a call from the name of its tool and its state.
    pub decode_result: fn(&str, &CallState) -> ToolResult,
}

/// The sort order of the rows of `message` and `part`.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOrder {
    /// Messages by time and ID, parts by ID.
    Time,
    /// Both by `sequence` where they have one, then by time.
    Sequence,
}

#[derive(Deserialize)]
struct ExportedMessage<'a> {
    #[serde(borrow)]
    info: &'a RawValue,
    #[serde(default)]
    parts: Vec<&'a RawValue>,
}

pub struct Transcript {
    pub steps: Vec<Step>,
    /// The session's latest rewind. See [`parse_revert`].
    revert_json: Option<String>,
}

impl Transcript {
    /// The rows are sorted here, because SQLite would copy the `data` of every row to sort them.
    pub fn from_rows(
        connection: &Connection,
        session_id: &str,
        dialect: Dialect,
        builder: &mut DialogueBuilder,
    ) -> Result<Self> {
        let schema = Schema::read(connection, &["message", "part"])?;
        let revert_json = read_revert_json(connection, "session", session_id, builder)?;
        let mut steps = Vec::new();
        let mut sort_keys = Vec::new();
        let sql = build_row_query(&schema, dialect.row_order, "message", "rowid");
        builder.read_rows(
            connection.prepare_cached(&sql)?.query([session_id])?,
            |row| {
                let row_id: i64 = if dialect.row_order == RowOrder::Sequence { row.get(4)? } else { 0 };
                sort_keys.push((get_sort_key(row), row_id));
                Ok((sqlite::get_text(row, 0).unwrap_or_default(), row.get(3).ok()))
            },
            MessageInfo::parse,
            |builder, (message_id, time_created), info| {
                let mut step = create_step(info, builder);
                step.info.id = message_id;
                step.info.time.created = step.info.time.created.or(time_created);
                steps.push(step);
            },
        )?;
        read_part_rows(connection, &schema, session_id, dialect, &mut steps, builder)?;
        Ok(Self { steps: sort_steps(steps, &sort_keys), revert_json })
    }

    pub fn from_export(export: Export, dialect: Dialect, builder: &mut DialogueBuilder) -> Result<Self> {
        let Export { info: header, messages, entries } = export;
        builder.stats.record_count += 1 + entries.len() as u64;
        builder.push_events(std::iter::repeat_n(Event::METADATA, entries.len()));
        let mut steps = Vec::with_capacity(messages.len());
        let mut message_ids = HashSet::new();
        builder.without_hashing(|builder| {
            for message in messages {
                let ExportedMessage { info, parts } = json::decode_raw(&message)?;
                let mut step = parse_step(info.get().as_bytes(), builder);
                step.parts =
                    parts.iter().filter_map(|part| parse_part(part.get().as_bytes(), dialect, builder)).collect();
                let is_duplicate = !message_ids.insert(step.info.id.clone());
                if is_duplicate || has_mismatched_id(&step, &header.id) {
                    builder.stats.increment(Counter::InconsistentId);
                }
                steps.push(step);
            }
            Ok(())
        })?;
        Ok(Self { steps, revert_json: header.get_revert_json() })
    }

    /// `session_path` is `<storage_directory>/session/<project>/<id>.json`.
    pub fn from_files(
        storage_directory: &Path,
        session_path: &Path,
        dialect: Dialect,
        builder: &mut DialogueBuilder,
    ) -> Result<Self> {
        let header: SessionHeader = builder.read_json_file(session_path)?;
        builder.stats.record_count += 1;
        let mut steps = Vec::new();
        for message_path in list_child_records(&storage_directory.join("message"), session_path)? {
            let mut step = parse_step(&files::read_bytes(&message_path)?, builder);
            step.info.id = files::get_stem(&message_path).into();
            for part_path in list_child_records(&storage_directory.join("part"), &message_path)? {
                step.parts.extend(parse_part(&files::read_bytes(&part_path)?, dialect, builder));
            }
            steps.push(step);
        }
        let times: Vec<_> = steps.iter().map(|step| step.info.get_creation_time()).collect();
        Ok(Self { steps: sort_steps(steps, &times), revert_json: header.get_revert_json() })
    }

    /// The latest rewind, if there is one.
    pub fn parse_revert<T: DeserializeOwned>(&self, builder: &mut DialogueBuilder) -> Option<T> {
        parse_revert(self.revert_json.as_deref(), builder)
    }
}

/// A `revert_json` that does not match `T` is counted as a possible loss.
pub fn parse_revert<T: DeserializeOwned>(revert_json: Option<&str>, builder: &mut DialogueBuilder) -> Option<T> {
    let Ok(revert) = json::parse_document::<Option<T>>(revert_json?.as_bytes()) else {
        builder.stats.count_unknown_text("revert");
        return None;
    };
    revert
}

/// A step without parts. `info` is `None` if the message did not parse.
fn create_step(info: Option<MessageInfo>, builder: &mut DialogueBuilder) -> Step {
    let mut info = info.unwrap_or_default();
    if let Some(event) = info.unknown_role.take() {
        builder.push_events([*event]);
    }
    if info.has_model() {
        builder.push_events([Event::Model]);
    }
    Step { info, parts: Vec::new() }
}

fn parse_step(data: &[u8], builder: &mut DialogueBuilder) -> Step {
    create_step(builder.parse_record(data, MessageInfo::parse), builder)
}

fn parse_part(data: &[u8], dialect: Dialect, builder: &mut DialogueBuilder) -> Option<Part> {
    let tool_detail = builder.tool_detail;
    builder.parse_record(data, |bytes| Part::parse(bytes, tool_detail, dialect))
}

/// Whether `step` refers to a session other than `session_id`, or one of its parts to another message.
fn has_mismatched_id(step: &Step, session_id: &str) -> bool {
    step.info.session_id.as_ref().is_some_and(|id| id != session_id)
        || step.parts.iter().any(|part| part.message_id.as_ref().is_some_and(|id| *id != step.info.id))
}

/// The JSON files in `<directory>/<file stem of parent_record>`.
fn list_child_records(directory: &Path, parent_record: &Path) -> Result<Vec<PathBuf>> {
    let parent_id = files::get_stem(parent_record);
    if !files::is_single_component(parent_id) {
        return Ok(Vec::new());
    }
    let mut paths = files::list_directory(&directory.join(parent_id))?;
    paths.retain(|path| files::get_name(path).ends_with(".json"));
    Ok(paths)
}

fn build_row_query(schema: &Schema, row_order: RowOrder, table: &str, last_column: &str) -> String {
    let sequence = match row_order {
        RowOrder::Sequence => schema.column_or_null(table, "sequence"),
        RowOrder::Time => "NULL",
    };
    format!("SELECT id, data, {sequence}, time_created, {last_column} FROM {table} WHERE session_id = ?1")
}

/// The `sequence` and the `time_created` of a row of [`build_row_query`].
fn get_sort_key(row: &Row) -> (i64, i64) {
    (row.get(2).unwrap_or(i64::MAX), row.get(3).unwrap_or(0))
}

/// Adds the rows of `part` to `steps`, and sorts the parts of each step.
fn read_part_rows(
    connection: &Connection,
    schema: &Schema,
    session_id: &str,
    dialect: Dialect,
    steps: &mut [Step],
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let mut step_indices = foldhash::HashMap::with_capacity_and_hasher(steps.len(), Default::default());
    let mut part_lists = Vec::with_capacity(steps.len());
    for (index, Step { info, parts }) in steps.iter_mut().enumerate() {
        step_indices.insert(info.id.as_bytes(), index);
        part_lists.push(parts);
    }
    let tool_detail = builder.tool_detail;
    let sql = build_row_query(schema, dialect.row_order, "part", "message_id");
    builder.read_rows(
        connection.prepare_cached(&sql)?.query([session_id])?,
        |row| {
            let sort_key = if dialect.row_order == RowOrder::Sequence { get_sort_key(row) } else { (0, 0) };
            let step_index = step_indices.get(sqlite::get_bytes(row, 4)).copied();
            Ok((sqlite::get_text(row, 0).unwrap_or_default(), sort_key, step_index))
        },
        |bytes| Part::parse(bytes, tool_detail, dialect),
        |builder, (id, sort_key, step_index), part| match (part, step_index) {
            (Some(part), Some(step_index)) => {
                let parts = &mut part_lists[step_index];
                if parts.is_empty() {
                    // Most messages have one part, and the first growth of a vector would allocate four.
                    parts.reserve_exact(1);
                }
                parts.push(Part { id, sort_key, ..part });
            }
            (Some(_), None) => builder.stats.increment(Counter::MissingParent),
            (None, _) => {}
        },
    )?;
    for parts in part_lists {
        parts.sort_by(|left, right| (left.sort_key, &left.id).cmp(&(right.sort_key, &right.id)));
    }
    Ok(())
}

/// Sorts `steps` by `sort_keys`, then by ID. Steps are large and mostly sorted already, so that case moves nothing.
fn sort_steps(steps: Vec<Step>, sort_keys: &[impl Ord]) -> Vec<Step> {
    if sort_keys.iter().zip(steps.iter().map(|step| &step.info.id)).is_sorted() {
        return steps;
    }
    let mut keyed_steps: Vec<_> = sort_keys.iter().zip(steps).collect();
    keyed_steps.sort_unstable_by(|(left_key, left), (right_key, right)| {
        (left_key, &left.info.id).cmp(&(right_key, &right.info.id))
    });
    keyed_steps.into_iter().map(|(_, step)| step).collect()
}
