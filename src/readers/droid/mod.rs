//! Factory Droid: a log of Anthropic messages, in order.

mod activity;
mod markup;
mod record;
mod tools;
pub mod usage;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use self::record::{DecodedRecord, parse_line};
use self::tools::ToolDialogue;
use super::DialogueBuilder;
use crate::error::Result;

pub use self::markup::{resembles_markup, starts_with_context};
pub use self::record::parse_message_time;

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let mut end_positions_by_id = HashMap::new();
    let mut summaries = Vec::new();
    let mut dialogue_call_ids = HashSet::new();
    builder.read_jsonl(
        path,
        |line| parse_line(line, tool_detail),
        |builder, record, _| match record {
            DecodedRecord::Events { id, events, tool_dialogue } => {
                builder.push_events(events);
                for ToolDialogue { call_id, is_result, event } in tool_dialogue {
                    if !is_result {
                        dialogue_call_ids.insert(call_id);
                    } else if !dialogue_call_ids.remove(&call_id) {
                        continue;
                    }
                    builder.push_events([event]);
                }
                if let Some(id) = id {
                    end_positions_by_id.insert(id, builder.timeline.get_end());
                }
            }
            DecodedRecord::Summary { summary, anchor_id } => {
                let anchor_end = anchor_id.and_then(|id| end_positions_by_id.get(&id).copied());
                summaries.push((anchor_end.unwrap_or(builder.timeline.get_end()), summary));
            }
        },
    )?;
    builder.timeline.insert_summaries(summaries);
    Ok(())
}
