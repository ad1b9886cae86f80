//! Hermes: the rows of the `messages` table, in ID order.

mod activity;
mod dedup;
pub mod file;
mod insertions;
pub mod markup;
mod record;
mod segments;
mod tools;
pub mod usage;

use rusqlite::Connection;

use self::dedup::{Generation, Origin};
use self::insertions::InsertionCollector;
use self::record::{DecodedRow, MessageRow};
use self::segments::Segment;
use super::{DialogueBuilder, Event, Timeline};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::support::sqlite::{self, Schema};

/// The prefix of a `content` whose remainder is JSON.
pub const JSON_CONTENT_PREFIX: &str = "\0json:";
/// Marks a text that only resembles client markup. A row has no column for `asbVerbatim`, so the marker is stored in
/// `finish_reason`, which is never sent to a model.
pub const VERBATIM_MARKER: &str = "asb_verbatim";
/// The `finish_reason` of an imported summary, which has no copies around it.
pub const SUMMARY_MARKER: &str = "asb_summary";

/// The queries for one database, whose columns depend on the release.
pub struct MessageQueries {
    all_rows_sql: String,
    prompt_rows_sql: String,
}

impl MessageQueries {
    pub fn new(connection: &Connection) -> Result<Self> {
        let schema = Schema::read(connection, &["messages"])?;
        let select = MessageRow::format_select(&schema);
        let active = schema.column_or_null("messages", "active");
        let compacted = schema.column_or_null("messages", "compacted");
        Ok(Self {
            // No index orders a session's rows by ID, and sorting only the IDs avoids sorting the contents.
            all_rows_sql: format!("{select} WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) ORDER BY id"),
            prompt_rows_sql: format!(
                "{select} WHERE session_id = ?1 AND role = 'user' AND ({active} IS NOT 0 OR {compacted} IS 1)
                 ORDER BY timestamp"
            ),
        })
    }

    pub fn find_first_prompt(&self, connection: &Connection, session_id: &str) -> Result<Option<String>> {
        let mut statement = connection.prepare_cached(&self.prompt_rows_sql)?;
        let mut rows = statement.query([session_id])?;
        while let Some(row) = rows.next()? {
            let events = MessageRow::from_row(row)?.decode_message(Role::User).events;
            if let Some(prompt) = events.into_iter().find_map(Event::into_prompt) {
                return Ok(Some(prompt));
            }
        }
        Ok(None)
    }

    /// `chain_ids` is the first session, followed by the sessions that continue it after a compaction.
    pub fn read_chain(&self, connection: &Connection, chain_ids: &[&str], builder: &mut DialogueBuilder) -> Result<()> {
        let mut state = ChainState::default();
        for (chain_index, id) in chain_ids.iter().enumerate() {
            builder.update_hash(id.as_bytes());
            sqlite::for_each_row(connection, &self.all_rows_sql, [id], |row| {
                state.apply_row(&MessageRow::from_row(row)?, chain_index, builder);
                Ok(())
            })?;
        }
        state.finish(builder);
        Ok(())
    }
}

#[derive(Default)]
struct ChainState {
    segments: Vec<Segment>,
    collector: InsertionCollector,
}

impl ChainState {
    fn apply_row(&mut self, row: &MessageRow, chain_index: usize, builder: &mut DialogueBuilder) {
        builder.stats.record_count += 1;
        builder.update_hash(&[u8::from(row.is_active), u8::from(row.is_compacted)]);
        for cell in [row.role, row.content, row.tool_calls] {
            builder.update_hash(&(cell.len() as u64).to_le_bytes());
            builder.update_hash(cell);
        }
        let DecodedRow { events, origins } = row.decode(builder.tool_detail);
        let timeline = builder.extract_timeline(events);
        if row.is_active || row.is_compacted {
            self.push_segments(row, timeline, origins, Generation { chain_index, is_active: row.is_active });
            self.collect_insertions(row, builder);
        } else {
            builder.count_abandoned(&timeline);
        }
    }

    /// [`Self::apply_row`] for an active row that is not a copy. The caller counts and hashes it.
    fn apply_unique_row(&mut self, row: &MessageRow, builder: &mut DialogueBuilder) {
        let timeline = builder.extract_timeline(row.decode(builder.tool_detail).events);
        self.push_segments(row, timeline, &[], Generation::default());
        self.collect_insertions(row, builder);
    }

    fn finish(self, builder: &mut DialogueBuilder) {
        segments::append_segments(self.segments, self.collector.insertions, builder);
    }

    /// Splits the `timeline` of `row` into one segment per message, because a copy can contain a subset of them.
    fn push_segments(&mut self, row: &MessageRow, mut timeline: Timeline, origins: &[Origin], generation: Generation) {
        let mut origins = origins.iter().copied();
        while !timeline.is_empty() {
            let second_position = timeline.positioned_messages().nth(1).map(|(position, _)| position);
            let remainder = second_position.map_or_default(|position| timeline.split_off(position));
            let call_key = if timeline.has_messages() { String::new() } else { row.format_call_key() };
            let origin = origins.next().unwrap_or(Origin::Regular);
            self.segments.push(Segment { timeline, call_key, time: row.time, origin, generation });
            timeline = remainder;
        }
    }

    fn collect_insertions(&mut self, row: &MessageRow, builder: &mut DialogueBuilder) {
        let segment_index = self.segments.len();
        match row.role {
            b"tool" => {
                let (output, events) = tools::split_steers(row.content, row.time);
                let steers = builder.extract_timeline(events);
                self.collector.add_steers(row.call_id, output, segment_index, steers.messages().cloned());
            }
            b"user" if row.content.starts_with(markup::GOAL_PREFIX.as_bytes()) && row.marker.is_empty() => {
                for command in markup::parse_goal_criteria(&String::from_utf8_lossy(row.content)) {
                    self.collector.add_criterion(segment_index, Message::new(Role::User, command, row.time));
                }
            }
            _ => {}
        }
    }
}
