//! Kimi Code: a log of changes to the model's context, in which an undo starts a branch.

mod activity;
mod branches;
mod context;
pub mod legacy;
pub mod log_end;
mod media;
mod part;
mod record;
mod subagents;
mod tools;
mod ui_log;
pub mod usage;

use std::path::Path;

use jiff::Timestamp;

use self::branches::{BranchLog, LoggedChange};
use self::context::ModelContext;
use self::media::MediaDirectories;
use self::record::WireRecord;
use self::tools::Renderer;
use super::{DialogueBuilder, Event, ToolDetail};
use crate::error::Result;

pub use part::is_image_note;
pub use subagents::list_subagent_logs;

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let media = MediaDirectories::from_log_path(path);
    let mut branches = BranchLog::new();
    let mut renderer = Renderer::new(tool_detail);
    let mut subagent_feedback = subagents::read_feedback(path, &mut builder.stats)?.into_iter().peekable();
    builder.read_jsonl(
        path,
        |line| record::parse_record(line, tool_detail, media),
        |builder, WireRecord { change, events, interactions, time }, line_number| {
            while let Some(feedback) = subagent_feedback.next_if(|feedback| feedback.time < time) {
                branches.attach_events(vec![Event::Message(feedback)], line_number - 1, builder);
            }
            if change.ends_turn() {
                branches.attach_events(renderer.drain_feedback(), line_number - 1, builder);
            }
            let timeline = builder.extract_timeline(events);
            branches.push(LoggedChange { line_number, change, timeline }, builder);
            for interaction in interactions {
                branches.attach_events(renderer.render(interaction, time), line_number, builder);
            }
        },
    )?;
    branches.attach_events(renderer.drain_feedback(), usize::MAX, builder);
    branches.attach_events(subagent_feedback.map(Event::Message).collect(), usize::MAX, builder);

    let mut context = ModelContext::default();
    for LoggedChange { change, timeline, .. } in branches.into_live_changes(builder) {
        context.apply_change(change, timeline, builder);
    }
    context.finish(builder);
    Ok(())
}

/// The text of the prompt in `line`, if any.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    Ok(record::parse_record(line, ToolDetail::None, None)?.events.into_iter().find_map(Event::into_prompt))
}

/// The time of the message in `line`, if any.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    let WireRecord { mut events, interactions, time, .. } = record::parse_record(line, ToolDetail::None, None)?;
    for interaction in interactions {
        events.extend(Renderer::new(ToolDetail::None).render(interaction, time));
    }
    Ok(events.into_iter().find_map(|event| event.into_message()?.time))
}
