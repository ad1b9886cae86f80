//! The records of a session in OpenCode 2's tables.

use std::collections::{HashMap, HashSet};

use rusqlite::{Connection, OptionalExtension};

use super::read_records;
use super::record::{DECODED_TYPES, MessageBody, MessageRecord, MessageType, RecordReference, ReplyItem};
use crate::dialogue::{Image, Role};
use crate::error::Result;
use crate::manifest::Counter;
use crate::readers::dialects::opencode::record::{MessageTimes, Part, PartContent};
use crate::readers::dialects::opencode::rows::{hash_rows, read_revert_json};
use crate::readers::{DialogueBuilder, ToolDetail};
use crate::support::{base64, json, sqlite};

/// Both versions increment `event_sequence.seq` with each write, so it represents the rows that are not hashed.
const HASHED_ROWS: [(&str, &str); 4] = [
    ("session_v2", "parent_id = ?1"),
    ("event_sequence", "aggregate_id IN (SELECT ?1 UNION SELECT id FROM session_v2 WHERE parent_id = ?1)"),
    ("session_inbox", "session_id = ?1"),
    ("session", "id = ?1"),
];

/// `migration_time` is when the migration from version 1 started, in a database that has that version's tables.
pub fn read_rows(
    connection: &Connection,
    session_id: &str,
    migration_time: Option<i64>,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let revert_json = read_revert_json(connection, "session_v2", session_id, builder)?;
    hash_rows(connection, &HASHED_ROWS, session_id, builder)?;
    let mut records = fetch_records(connection, session_id, builder)?;
    insert_command_prompts(connection, &mut records)?;
    if let Some(migration_time) = migration_time {
        insert_unmigrated_prompts(connection, session_id, migration_time, &mut records, builder)?;
    }
    read_records(records, revert_json.as_deref(), &mut |uri| fetch_blob_image(connection, uri), builder);
    Ok(())
}

fn fetch_records(
    connection: &Connection,
    session_id: &str,
    builder: &mut DialogueBuilder,
) -> Result<Vec<MessageRecord>> {
    let tool_detail = builder.tool_detail;
    // The rows that a message has in `session_part` replace its `content`.
    let mut separate_items: HashMap<String, Vec<ReplyItem>> = HashMap::new();
    if connection.table_exists(None, "session_part")? {
        let sql = "SELECT message_id, data FROM session_part WHERE session_id = ?1 ORDER BY message_id, ordinal";
        builder.read_rows(
            connection.prepare_cached(sql)?.query([session_id])?,
            |row| Ok(sqlite::get_text(row, 0).unwrap_or_default()),
            |bytes| ReplyItem::parse(bytes, tool_detail),
            |_, message_id, item| separate_items.entry(message_id).or_default().extend(item),
        )?;
    }

    let is_decoded = format!("type IN ('{}')", DECODED_TYPES.join("', '"));
    let sql = format!(
        "SELECT id, iif({is_decoded}, data, '{{}}'), type, iif({is_decoded}, NULL, data)
         FROM session_message WHERE session_id = ?1 ORDER BY seq"
    );
    let mut records = Vec::new();
    builder.read_rows(
        connection.prepare_cached(&sql)?.query([session_id])?,
        |row| {
            let kind = String::from_utf8_lossy(sqlite::get_bytes(row, 2));
            let message_type = MessageType::classify(&kind, sqlite::get_bytes(row, 3));
            Ok((sqlite::get_text(row, 0).unwrap_or_default(), message_type))
        },
        |bytes| MessageBody::parse(bytes, tool_detail),
        |_, (message_id, message_type), body| {
            records.push(match (message_type, body) {
                (MessageType::Decoded(kind), Some(mut body)) => {
                    if let Some(items) = separate_items.remove(&message_id) {
                        body.items = items;
                    }
                    MessageRecord::from_body(message_id, kind, body)
                }
                (MessageType::Decoded(_), None) => {
                    MessageRecord::new(message_id, Role::Assistant, MessageTimes::default(), Vec::new())
                }
                (MessageType::Counted(event), _) => MessageRecord::from_event(message_id, event),
            });
        },
    )?;
    Ok(records)
}

/// The user's input in the first prompt of `session_id`.
pub fn find_first_prompt(connection: &Connection, session_id: &str) -> Result<Option<String>> {
    let sql = "SELECT data FROM session_message WHERE session_id = ?1 AND type = 'user' ORDER BY seq LIMIT 1";
    let mut prompt = None;
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        if let Ok(body) =
            json::parse_with(sqlite::get_bytes(row, 0), |bytes| MessageBody::parse(bytes, ToolDetail::None))
        {
            prompt = MessageRecord::from_body(String::new(), "user", body).step.texts().next().map(str::to_owned);
        }
        Ok(())
    })?;
    Ok(prompt)
}

/// A subtask command stores its request only in the sub-agent's session. It is inserted before that session's result.
fn insert_command_prompts(connection: &Connection, records: &mut [MessageRecord]) -> Result<()> {
    let mut started_children = HashSet::new();
    for record in records {
        match std::mem::take(&mut record.reference) {
            RecordReference::StartedChildren(child_ids) => started_children.extend(child_ids),
            RecordReference::FinishedChild(child_id) => {
                if !started_children.contains(&child_id)
                    && let Some(prompt) = find_first_prompt(connection, &child_id)?
                {
                    record.step.parts.push(Part::new(PartContent::Text(prompt)));
                }
                started_children.insert(child_id);
            }
            other => record.reference = other,
        }
    }
    Ok(())
}

/// Adds the subtask prompts, which the migration omits, and counts the texts that version 1 added after it.
fn insert_unmigrated_prompts(
    connection: &Connection,
    session_id: &str,
    migration_time: i64,
    records: &mut Vec<MessageRecord>,
    builder: &mut DialogueBuilder,
) -> Result<()> {
    let sql = "SELECT message.time_created, iif(part.data ->> 'command' IS NULL, NULL, part.data ->> 'prompt')
        FROM message JOIN part ON part.message_id = message.id
        WHERE message.session_id = ?1 AND message.id NOT IN (SELECT id FROM session_message WHERE session_id = ?1)
        AND iif(json_valid(part.data), part.data ->> 'type', NULL) IN ('text', 'subtask')
        ORDER BY message.time_created, message.id, part.id";
    let mut unmigrated: Vec<(i64, Option<String>)> = Vec::new();
    sqlite::for_each_row(connection, sql, [session_id], |row| {
        unmigrated.push((row.get(0)?, sqlite::get_text(row, 1)));
        Ok(())
    })?;

    let mut migrated = std::mem::take(records).into_iter().peekable();
    let mut unmigrated = unmigrated.into_iter().peekable();
    while let Some((time, prompt)) = unmigrated.next() {
        if time > migration_time {
            builder.stats.increment(Counter::AddedByOlderClient);
            continue;
        }
        let Some(prompt) = prompt else { continue };
        while let Some(record) = migrated.next_if(|record| !is_created_after(record, time)) {
            records.push(record);
        }
        // If the texts after the prompt are all missing too, the user reverted them in version 2.
        if unmigrated.peek().is_some() && migrated.peek().is_none_or(|record| is_created_after(record, migration_time))
        {
            continue;
        }
        let time = MessageTimes { created: Some(time as f64), completed: None };
        records.push(MessageRecord::new(String::new(), Role::User, time, vec![PartContent::Text(prompt)]));
    }
    records.extend(migrated);
    Ok(())
}

fn is_created_after(record: &MessageRecord, time: i64) -> bool {
    record.step.info.time.created.is_some_and(|created| created > time as f64)
}

/// The image that a `media:<sha256>` URI identifies. The caller counts one that cannot be fetched.
fn fetch_blob_image(connection: &Connection, uri: &str) -> Option<Image> {
    let mut statement = connection.prepare_cached("SELECT mime, data FROM blob WHERE hash = ?1").ok()?;
    let convert_row =
        |row: &rusqlite::Row| Ok(Image { mime: row.get(0)?, data: base64::encode(sqlite::get_bytes(row, 1)) });
    statement.query_row([uri.strip_prefix("media:")?], convert_row).optional().ok()?
}
