//! GitHub Copilot CLI: a log of events in file order. A rewind truncates it, so it has no branches.

mod activity;
mod form;
pub mod history;
mod markup;
mod record;
mod tools;
pub mod usage;
pub mod workspace;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::record::{Attachment, LogRecord};
use self::tools::{Interaction, Renderer};
use self::workspace::WorkspaceMetadata;
use super::timeline::Position;
use super::{DialogueBuilder, Event, ToolDetail};
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::manifest::EventKind;
use crate::support::files;

/// The name of the log in a session's directory.
pub const LOG_FILE: &str = "events.jsonl";

#[derive(Default)]
struct LogState {
    images_by_asset_id: HashMap<String, Image>,
    /// Where the running compaction started. It runs in the background, and does not cover later messages.
    compaction_start: Option<Position>,
    /// The boundary of a cleared context, which a directly following summary replaces.
    reset_position: Option<Position>,
    /// The message that contains the earlier chunks of the current reply.
    reply_position: Option<Position>,
    renderer: Renderer,
    /// Inserted last, so that the positions stay valid.
    summaries: Vec<(Position, Message)>,
    plan_update: Option<PlanUpdate>,
}

/// The last time that the plan was written or presented.
struct PlanUpdate {
    position: Position,
    time: Option<Timestamp>,
    /// The number of earlier summaries, which orders the plan among those with an equal position.
    summary_count: usize,
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut state = LogState::default();
    builder.read_jsonl(
        path,
        |line| record::parse_record(line, tool_detail),
        |builder, record, _| state.apply_record(record, builder),
    )?;
    let mut insertions = state.summaries;
    // Only the review of a plan copies its text into the log, and only in later releases.
    if let Some(update) = state.plan_update
        && !state.renderer.has_plan_text
        && let Some(plan_path) = find_plan(path)
    {
        let plan = Message::new(Role::Assistant, files::read_text(&plan_path)?.trim(), update.time);
        insertions.insert(update.summary_count, (update.position, plan));
    }
    builder.timeline.insert_messages(insertions);
    builder.push_events(tool_detail.decode_item(|| activity::read_todo_list(path)));
    builder.title = WorkspaceMetadata::read(path).title.or(builder.title.take());
    Ok(())
}

/// The plan file of the session whose log is `log_path`.
pub fn find_plan(log_path: &Path) -> Option<PathBuf> {
    let plan_path = log_path.with_file_name("plan.md");
    if log_path.ends_with(LOG_FILE) && plan_path.is_file() { Some(plan_path) } else { None }
}

impl LogState {
    fn apply_record(&mut self, record: LogRecord, builder: &mut DialogueBuilder) {
        let end = builder.timeline.get_end();
        match record {
            LogRecord::Prompt(message, attachments) => self.append_prompt(message, attachments, builder),
            LogRecord::Reply { message, is_continuation, events, interactions } => {
                if !is_continuation {
                    self.reply_position = None;
                }
                self.append_reply_chunk(message, builder);
                builder.push_events(events);
                for interaction in interactions {
                    self.apply_interaction(interaction, builder);
                }
            }
            LogRecord::Interaction(event, interaction) => {
                builder.push_events([event]);
                if let Some(interaction) = interaction {
                    self.apply_interaction(interaction, builder);
                }
            }
            LogRecord::Asset(id, image) => {
                self.images_by_asset_id.insert(id, image);
                builder.stats.count_filtered(EventKind::Opaque);
            }
            LogRecord::CompactionStarted => {
                self.compaction_start = Some(end);
                builder.stats.count_filtered(EventKind::Opaque);
            }
            LogRecord::CompactionAborted => {
                self.compaction_start = None;
                builder.stats.count_filtered(EventKind::Opaque);
            }
            LogRecord::Summary(summary) => self.add_summary(summary, builder),
            LogRecord::ContextCleared(mut boundary) => {
                self.compaction_start = None;
                self.reply_position = None;
                self.reset_position = None;
                if boundary.is_blank() {
                    self.reset_position = Some(end);
                    boundary = Message::new_context_reset(boundary.time);
                }
                builder.push_events([Event::Message(boundary)]);
            }
            LogRecord::Title(title) => builder.title = Some(title),
            LogRecord::Model => builder.push_events([Event::METADATA, Event::Model]),
            LogRecord::Other(event) => builder.push_events([event]),
            LogRecord::WithActivity(record, activity) => {
                self.apply_record(*record, builder);
                builder.push_events(activity);
            }
        }
    }

    fn append_prompt(&mut self, mut prompt: Message, attachments: Vec<Attachment>, builder: &mut DialogueBuilder) {
        let mut events = Vec::new();
        for attachment in attachments {
            match attachment {
                Attachment::Image(image) => prompt.images.push(image),
                Attachment::Asset(id) => {
                    events.extend(Event::attach_image(&mut prompt, self.images_by_asset_id.get(&id).cloned()))
                }
                Attachment::Other(event) => events.push(event),
            }
        }
        self.reply_position = None;
        builder.push_events(Event::prepend_message(prompt, events));
    }

    fn append_reply_chunk(&mut self, chunk: Message, builder: &mut DialogueBuilder) {
        if let Some(position) = self.reply_position
            && let Some(reply) = builder.timeline.messages_from_mut(position).next()
        {
            reply.append_paragraph(chunk.text);
        } else if !chunk.is_blank() {
            self.reply_position = Some(builder.timeline.get_end());
            builder.timeline.push(chunk);
        }
    }

    fn apply_interaction(&mut self, interaction: Interaction, builder: &mut DialogueBuilder) {
        if let Interaction::PlanChanged(time) | Interaction::Plan { summary: Message { time, .. }, .. } = interaction {
            self.plan_update =
                Some(PlanUpdate { position: builder.timeline.get_end(), time, summary_count: self.summaries.len() });
        }
        builder.push_events(self.renderer.render(interaction));
    }

    fn add_summary(&mut self, summary: Message, builder: &mut DialogueBuilder) {
        let compaction_start = self.compaction_start.take();
        let reset_position = self.reset_position.take();
        if summary.is_blank() {
            return builder.stats.count_filtered(EventKind::Compaction);
        }
        let is_reset_last =
            reset_position.is_some_and(|position| builder.timeline.messages_from(position).nth(1).is_none());
        if is_reset_last && builder.timeline.pop_message_if(Message::is_boundary).is_some() {
            builder.stats.count_filtered(EventKind::Opaque);
        }
        let end = builder.timeline.get_end();
        let position = compaction_start.map_or(end, |start| start.min(end));
        self.summaries.push((position, summary));
        // A later chunk must not join a reply that the summary covers.
        self.reply_position.take_if(|reply_position| *reply_position < position);
    }
}

/// The text of the prompt in `line`, if any.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(match record::parse_record(line, ToolDetail::None)? {
        LogRecord::Prompt(message, _) => Event::Message(message).into_prompt(),
        _ => None,
    })
}

/// The time of the message in `line`, if any.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    let (mut events, interactions) = match record::parse_record(line, ToolDetail::None)? {
        LogRecord::Prompt(message, _) | LogRecord::Summary(message) => return Ok(message.time),
        LogRecord::Reply { message, interactions, .. } => {
            (Vec::from_iter(Event::from_non_blank(message)), interactions)
        }
        LogRecord::Interaction(_, interaction) => (Vec::new(), Vec::from_iter(interaction)),
        _ => return Ok(None),
    };
    for interaction in interactions {
        events.extend(Renderer::default().render(interaction));
    }
    Ok(events.into_iter().find_map(|event| event.into_message()?.time))
}

/// The new title, if `line` renames the session.
pub fn parse_title(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(if let LogRecord::Title(title) = record::parse_record(line, ToolDetail::None)? { Some(title) } else { None })
}
