//! Warp: a tree of protobuf tasks. Compaction moves the earlier messages of a task into a child of it.

mod activity;
mod record;
mod tools;

use std::collections::HashMap;

use rusqlite::Connection;

use super::{DialogueBuilder, Event, ParsedSession, ReadOptions};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Counter;
use crate::support::protobuf::Message as ProtoMessage;
use crate::support::{sqlite, text};

// The field numbers of a task.
const TASK_ID: u64 = 1;
const TASK_TITLE: u64 = 2;
const TASK_DEPENDENCIES: u64 = 3;
const TASK_MESSAGES: u64 = 5;

pub fn read_conversation(connection: &Connection, conversation_id: &str, builder: &mut DialogueBuilder) -> Result<()> {
    read_until(connection, conversation_id, builder, |_| false)
}

/// Reads a conversation up to the first prompt that has a working directory.
pub fn read_conversation_prefix(connection: &Connection, conversation_id: &str) -> Result<ParsedSession> {
    let mut builder = DialogueBuilder::new(ReadOptions::default());
    read_until(connection, conversation_id, &mut builder, |builder| builder.cwd.is_some())?;
    Ok(builder.finish())
}

fn read_until(
    connection: &Connection,
    conversation_id: &str,
    builder: &mut DialogueBuilder,
    is_done: fn(&DialogueBuilder) -> bool,
) -> Result<()> {
    let mut blobs = Vec::new();
    let sql = "SELECT task FROM agent_tasks WHERE conversation_id = ?1";
    sqlite::for_each_row(connection, sql, [conversation_id], |row| {
        builder.update_hash(sqlite::get_bytes(row, 0));
        blobs.push(sqlite::get_bytes(row, 0).to_vec());
        Ok(())
    })?;
    if blobs.is_empty() {
        let cause = format!("conversation {conversation_id} no longer exists in the database");
        return Err(Error::new(ErrorCode::NotFound, cause));
    }
    let mut tasks_by_id = HashMap::new();
    for blob in &blobs {
        match ProtoMessage::parse(blob) {
            Ok(task) => _ = tasks_by_id.insert(task.get_bytes(TASK_ID), task),
            Err(_) => builder.stats.increment(Counter::TruncatedRecord),
        }
    }
    let root_task = remove_root_task(&mut tasks_by_id)
        .ok_or_else(|| Error::new(ErrorCode::Unreadable, format!("conversation {conversation_id} has no root task")))?;
    builder.title = text::non_blank(Some(root_task.get_text(TASK_TITLE)));

    let mut message_stack = list_messages_reversed(&root_task);
    let mut pending_questions = Vec::new();
    while !is_done(builder)
        && let Some(bytes) = message_stack.pop()
    {
        builder.stats.record_count += 1;
        match ProtoMessage::parse(bytes)
            .and_then(|message| record::push_message(&message, &mut pending_questions, builder))
        {
            Ok(None) => {}
            // `take` leaves an empty task, so a task with several references is read only once.
            Ok(Some(compacted_task_id)) => match tasks_by_id.get_mut(compacted_task_id).map(std::mem::take) {
                Some(task) => message_stack.extend(list_messages_reversed(&task)),
                None => builder.stats.increment(Counter::MissingRecord),
            },
            Err(_) => builder.stats.increment(Counter::TruncatedRecord),
        }
    }
    let unread_task_count = tasks_by_id.values().filter(|task| task.has_field(TASK_MESSAGES)).count();
    builder.push_events(std::iter::repeat_n(Event::METADATA, unread_task_count));
    Ok(())
}

/// Removes and returns the task that has no parent. Among several, it selects the one with the most messages.
fn remove_root_task<'a>(tasks_by_id: &mut HashMap<&'a [u8], ProtoMessage<'a>>) -> Option<ProtoMessage<'a>> {
    let (_, root_id) = tasks_by_id
        .iter()
        .filter(|(_, task)| {
            task.get_message(TASK_DEPENDENCIES).is_ok_and(|dependencies| dependencies.get_bytes(1).is_empty())
        })
        .map(|(&id, task)| (task.iter_repeated(TASK_MESSAGES).count(), id))
        .max()?;
    tasks_by_id.remove(root_id)
}

fn list_messages_reversed<'a>(task: &ProtoMessage<'a>) -> Vec<&'a [u8]> {
    let mut messages: Vec<&[u8]> = task.iter_repeated(TASK_MESSAGES).collect();
    messages.reverse();
    messages
}
