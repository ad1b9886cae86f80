//! Cursor's editor: each session has a document that defines the order of its messages ("bubbles"), one row each.

mod activity;
mod record;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use indexmap::IndexMap;
use rusqlite::Connection;

use self::record::{Bubble, BubbleIds, ConversationSummary};
use super::{DialogueBuilder, Event, ToolDetail};
use crate::dialogue::{Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Counter;
use crate::support::{json, sqlite, text};

pub use self::record::Composer;

/// The bubble rows of one session, by bubble ID.
type BubbleRows = IndexMap<Option<String>, Bubble>;

/// Applies `parse` to the value of `key`. `None` if the value is missing or empty.
fn read_value<T>(connection: &Connection, key: &str, parse: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
    let mut statement = connection.prepare_cached("SELECT value FROM cursorDiskKV WHERE key = ?1")?;
    let mut rows = statement.query([key])?;
    Ok(rows.next()?.map(|row| sqlite::get_bytes(row, 0)).filter(|bytes| !bytes.is_empty()).map(parse))
}

/// The document of the session `id`, for a listing.
pub fn read_composer(connection: &Connection, id: &str) -> Result<Option<Composer>> {
    Ok(read_value(connection, &format!("composerData:{id}"), json::parse_document)?.transpose()?)
}

/// The first bubble of the session `id`, whose document is `composer`.
pub fn read_first_bubble(connection: &Connection, id: &str, composer: &Composer) -> Option<Bubble> {
    let parse = |bytes: &[u8]| json::parse_with(bytes, |bytes| Bubble::parse(bytes, ToolDetail::None)).ok();
    match composer.full_conversation_headers_only.iter().flatten().next() {
        Some(ids) => read_value(connection, &format!("bubbleId:{id}:{}", ids.bubble_id.as_ref()?), parse).ok()??,
        None => parse(composer.conversation.as_ref()?.first()?.get().as_bytes()),
    }
}

pub fn read_session(database: &Path, id: &str, builder: &mut DialogueBuilder) -> Result<()> {
    let (mut rows, composer) = sqlite::read_snapshot(database, |connection| {
        let rows = read_bubble_rows(connection, id, builder)?;
        Ok((rows, read_hashed_composer(connection, id, builder)?))
    })?;
    let live_bubbles = take_live_bubbles(&composer, &mut rows, builder);
    let abandoned = builder.extract_timeline(rows.into_values().flat_map(|bubble| bubble.events));
    builder.count_abandoned(&abandoned);
    builder.cwd = composer.get_cwd().or_else(|| live_bubbles.iter().find_map(|bubble| bubble.cwd.clone()));
    builder.title = text::non_blank(composer.name);

    let latest = composer.latest_conversation_summary.and_then(|latest| ConversationSummary::parse(&latest.summary?));
    let mut summaries = position_summaries(&live_bubbles, latest.as_ref());
    let bubble_count = live_bubbles.len();
    for (index, bubble) in live_bubbles.into_iter().enumerate() {
        builder.push_events(summaries.remove(&index).unwrap_or_default());
        builder.push_events(bubble.events);
    }
    builder.push_events(summaries.remove(&bubble_count).unwrap_or_default());
    Ok(())
}

fn read_bubble_rows(connection: &Connection, id: &str, builder: &mut DialogueBuilder) -> Result<BubbleRows> {
    let tool_detail = builder.tool_detail;
    let sql = "SELECT substr(key, length(?1) + 2), value FROM cursorDiskKV WHERE key >= ?1 || ':' AND key < ?1 || ';'";
    let mut rows = BubbleRows::new();
    sqlite::for_each_row(connection, sql, [format!("bubbleId:{id}")], |row| {
        let bytes = sqlite::get_bytes(row, 1);
        if !bytes.is_empty() {
            let bubble = builder.parse_record(bytes, |bytes| Bubble::parse(bytes, tool_detail));
            rows.insert(sqlite::get_text(row, 0), bubble.unwrap_or_default());
        }
        Ok(())
    })?;
    Ok(rows)
}

/// [`read_composer`], which also adds the document to the hash and the record count of `builder`.
fn read_hashed_composer(connection: &Connection, id: &str, builder: &mut DialogueBuilder) -> Result<Composer> {
    let key = format!("composerData:{id}");
    match read_value(connection, &key, |bytes| builder.parse_record(bytes, |bytes| json::parse_record(bytes)))? {
        Some(Some(composer)) => Ok(composer),
        Some(None) => {
            Err(Error::new(ErrorCode::Unreadable, format!("the value of `{key}` is not a valid session document")))
        }
        None => Err(Error::new(ErrorCode::NotFound, format!("session {id} is no longer in the database"))),
    }
}

/// The bubbles that `composer` lists, in its order. They are removed from `rows`, so only abandoned ones remain.
fn take_live_bubbles(composer: &Composer, rows: &mut BubbleRows, builder: &mut DialogueBuilder) -> Vec<Bubble> {
    let tool_detail = builder.tool_detail;
    let headers = composer.full_conversation_headers_only.as_deref().unwrap_or_default();
    let mut bubbles = Vec::new();
    if headers.is_empty() {
        for raw in composer.conversation.iter().flatten() {
            bubbles.extend(builder.parse_record(raw.get().as_bytes(), |bytes| Bubble::parse(bytes, tool_detail)));
        }
    }
    let mut seen_ids = HashSet::new();
    for header in headers.iter().filter(|header| seen_ids.insert(&header.bubble_id)) {
        let mut bubble = rows.swap_remove(&header.bubble_id).unwrap_or_else(|| {
            builder.stats.increment(Counter::MissingMessage);
            Bubble::default()
        });
        let server_bubble_id = bubble.ids.server_bubble_id.or_else(|| header.server_bubble_id.clone());
        bubble.ids = BubbleIds { bubble_id: header.bubble_id.clone(), server_bubble_id };
        bubbles.push(bubble);
    }
    bubbles
}

/// The distinct summaries, by the index of the bubble that they precede.
///
/// A summary follows the bubble that it names, or else precedes the bubble that contains it. If `latest` names no
/// bubble, it comes first, where it removes nothing from the live context.
fn position_summaries(bubbles: &[Bubble], latest: Option<&ConversationSummary>) -> HashMap<usize, Vec<Event>> {
    let mut bubble_indices: HashMap<&String, usize> = HashMap::new();
    let mut summaries = Vec::new();
    for (index, Bubble { ids, summary, .. }) in bubbles.iter().enumerate() {
        for id in [&ids.bubble_id, &ids.server_bubble_id].into_iter().flatten() {
            bubble_indices.insert(id, index);
        }
        if let Some(summary) = summary {
            summaries.push((index, summary));
        }
    }
    if let Some(latest) = latest {
        summaries.push((0, latest));
    }
    let mut positioned: HashMap<usize, Vec<Event>> = HashMap::new();
    let mut seen_texts = HashSet::new();
    for (fallback_index, summary) in summaries {
        if seen_texts.insert(&summary.summary) {
            let last_covered =
                summary.truncation_last_bubble_id_inclusive.as_ref().and_then(|id| bubble_indices.get(id));
            let index = last_covered.map_or(fallback_index, |index| index + 1);
            positioned.entry(index).or_default().push(Event::Message(Message::new(
                Role::Summary,
                &summary.summary,
                None,
            )));
        }
    }
    positioned
}
