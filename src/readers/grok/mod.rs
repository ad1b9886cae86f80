//! Grok Build: `updates.jsonl`, the log of UI updates. It has the full history in chunks, including rewound turns.

mod activity;
pub mod context;
pub mod markup;
mod record;
mod side_questions;
mod tools;
pub mod usage;

use std::path::Path;

use jiff::Timestamp;

use self::record::{DecodedRecord, DecodedUpdate, MessageChunk};
use self::tools::{Interaction, PendingCalls};
use super::timeline::Position;
use super::{DialogueBuilder, Event, ToolDetail};
use crate::dialogue::{Message, Role};
use crate::error::{Result, ignore_not_found};
use crate::manifest::{EventKind, WarningCode};
use crate::support::files;

pub const SUMMARY_FILE: &str = "summary.json";
pub const UPDATES_FILE: &str = "updates.jsonl";
pub const CONTEXT_FILE: &str = "chat_history.jsonl";

/// The kind of the timeline's last message, while further chunks can extend it.
#[derive(Clone, Copy, Default, PartialEq)]
enum OpenMessage {
    #[default]
    None,
    Prompt,
    /// A prompt in its display form. Its further text chunks are the body of the skill that it invokes.
    Command,
    Reply,
}

/// A prompt on the live branch that a rewind can target.
struct RewindPoint {
    prompt_index: usize,
    position: Position,
}

/// A plan that was presented and not approved. Its text is only in `plan.md`.
struct UnapprovedPlan {
    position: Position,
    time: Option<Timestamp>,
    /// The number of rewind points before the plan.
    rewind_point_count: usize,
}

#[derive(Default)]
struct LogState {
    open_message: OpenMessage,
    /// `Some` during consecutive user chunks, with their common prompt index if they have one.
    current_prompt_index: Option<Option<usize>>,
    rewind_points: Vec<RewindPoint>,
    has_prompt_indices: bool,
    pending_calls: PendingCalls,
    unapproved_plan: Option<UnapprovedPlan>,
}

/// Reads the session at `path`, which is its update log or, if it has none, its [`CONTEXT_FILE`].
pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    if path.ends_with(CONTEXT_FILE) {
        let message = format!("the session has no {UPDATES_FILE}; only the model's current context is read");
        builder.stats.warn(WarningCode::HistoryIncomplete, message);
        return context::read_context(path, builder);
    }
    let tool_detail = builder.tool_detail;
    let directory = files::get_parent(path);
    let mut state = LogState::default();
    builder.read_jsonl(
        path,
        |line| record::parse_line(line, tool_detail),
        |builder, record, _| state.apply_record(record, directory, builder),
    )?;
    // If the log was copied out of its session directory, the sibling files are unrelated.
    if !directory.join(SUMMARY_FILE).is_file() {
        return Ok(());
    }
    if let Some(plan) = state.unapproved_plan
        && let Some(text) = ignore_not_found(files::read_text(&directory.join("plan.md")))?
    {
        builder.timeline.insert_messages(vec![(plan.position, Message::new(Role::Assistant, text, plan.time))]);
    }
    side_questions::merge_side_questions(directory, builder)
}

impl LogState {
    fn apply_record(&mut self, record: DecodedRecord, directory: &Path, builder: &mut DialogueBuilder) {
        let DecodedRecord { update, activity, time } = record;
        self.close_message_before(&update);
        match update {
            DecodedUpdate::Prompt { index, chunk } => {
                if self.current_prompt_index.replace(index) != Some(index) {
                    self.begin_prompt(index, builder.timeline.get_end());
                }
                if index.is_none() && self.repeats_open_prompt(&chunk, builder) {
                    builder.push_events([Event::METADATA]);
                } else {
                    self.append_chunk(Role::User, chunk, builder);
                }
            }
            DecodedUpdate::Reply(chunk) => self.append_chunk(Role::Assistant, chunk, builder),
            DecodedUpdate::Rewind(prompt_index) => {
                self.rewind_to(prompt_index, builder);
                builder.push_events([Event::METADATA]);
            }
            DecodedUpdate::Interaction { call_id, interaction, event } => {
                if matches!(interaction, Interaction::Plan) {
                    let position = builder.timeline.get_end();
                    self.unapproved_plan =
                        Some(UnapprovedPlan { position, time, rewind_point_count: self.rewind_points.len() });
                }
                builder.push_events(self.pending_calls.start_call(call_id, interaction, time));
                builder.push_events([event]);
            }
            DecodedUpdate::Response { call_id, text } => {
                builder.push_events(self.pending_calls.finish_call(&call_id, &text, time, builder.tool_detail));
                builder.push_events([Event::TOOL_RESULT]);
            }
            DecodedUpdate::ApprovedPlan(plan) => {
                self.unapproved_plan = None;
                builder.push_events(tools::render_approved_plan(&plan, time, builder.tool_detail));
                builder.push_events([Event::TOOL_RESULT]);
            }
            DecodedUpdate::Checkpoint(relative_path) => {
                let summary = relative_path.and_then(|path| context::read_checkpoint_summary(directory, &path));
                let event = summary.and_then(|text| Event::from_non_blank(Message::new(Role::Summary, text, time)));
                builder.push_events([event.unwrap_or(Event::Filtered(EventKind::Compaction))]);
            }
            DecodedUpdate::Delimiter(event) | DecodedUpdate::Interleaved(event) => builder.push_events([event]),
        }
        builder.push_events(activity);
    }

    /// Any update other than a user chunk ends a prompt. A reply continues across [`DecodedUpdate::Interleaved`].
    fn close_message_before(&mut self, update: &DecodedUpdate) {
        if matches!(update, DecodedUpdate::Prompt { .. }) {
            return;
        }
        let follows_prompt = self.current_prompt_index.take().is_some();
        if follows_prompt || !matches!(update, DecodedUpdate::Reply(_) | DecodedUpdate::Interleaved(_)) {
            self.open_message = OpenMessage::None;
        }
    }

    /// Abandons the prompt at `prompt_index` and everything after it.
    fn rewind_to(&mut self, prompt_index: usize, builder: &mut DialogueBuilder) {
        while let Some(point) = self.rewind_points.pop_if(|point| point.prompt_index >= prompt_index) {
            let abandoned = builder.timeline.split_off(point.position);
            builder.count_abandoned(&abandoned);
        }
        self.unapproved_plan.take_if(|plan| plan.rewind_point_count > self.rewind_points.len());
    }

    /// Grok logs the feedback on a rejected call twice.
    fn repeats_open_prompt(&self, chunk: &MessageChunk, builder: &DialogueBuilder) -> bool {
        let MessageChunk::Content(content) = chunk else { return false };
        self.open_message == OpenMessage::Prompt
            && content.images.is_empty()
            && builder.timeline.last_message().is_some_and(|prompt| prompt.text == content.text)
    }

    /// Old logs have no prompt indices. In newer logs, a prompt without an index is not a rewind point.
    fn begin_prompt(&mut self, index: Option<usize>, position: Position) {
        self.open_message = OpenMessage::None;
        self.has_prompt_indices |= index.is_some();
        if index.is_some() || !self.has_prompt_indices {
            let prompt_index = index.unwrap_or(self.rewind_points.len());
            self.rewind_points.push(RewindPoint { prompt_index, position });
        }
    }

    fn append_chunk(&mut self, role: Role, chunk: MessageChunk, builder: &mut DialogueBuilder) {
        let is_command = matches!(chunk, MessageChunk::Command(_));
        let content = match chunk {
            MessageChunk::Content(content)
                if self.open_message == OpenMessage::Command && content.images.is_empty() =>
            {
                return builder.push_events([Event::CONTEXT]);
            }
            MessageChunk::Content(content) | MessageChunk::Command(content) => content,
            MessageChunk::Excluded(event) => return builder.push_events([event]),
        };
        if self.open_message != OpenMessage::None
            && let Some(message) = builder.timeline.last_message_mut()
        {
            if self.open_message == OpenMessage::Reply {
                message.text.push_str(&content.text);
            } else {
                message.append_paragraph(content.text);
                message.images.extend(content.images);
            }
        } else {
            self.open_message = if role == Role::User { OpenMessage::Prompt } else { OpenMessage::Reply };
            builder.timeline.push(Message { role, ..content });
        }
        if is_command {
            self.open_message = OpenMessage::Command;
        }
    }
}

/// The text of `line`, if it is a prompt.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(match record::parse_line(line, ToolDetail::None)?.update {
        DecodedUpdate::Prompt { chunk: MessageChunk::Content(message) | MessageChunk::Command(message), .. } => {
            Event::Message(message).into_prompt()
        }
        DecodedUpdate::Delimiter(event) => event.into_prompt(),
        _ => None,
    })
}

/// The time of `line`, if it is part of a message.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    let DecodedRecord { update, time, .. } = record::parse_line(line, ToolDetail::None)?;
    Ok(match update {
        DecodedUpdate::Delimiter(Event::Message(_)) => time,
        DecodedUpdate::Prompt { chunk: MessageChunk::Excluded(_), .. }
        | DecodedUpdate::Reply(MessageChunk::Excluded(_)) => None,
        DecodedUpdate::Rewind(_) | DecodedUpdate::Delimiter(_) | DecodedUpdate::Interleaved(_) => None,
        _ => time,
    })
}
