//! The first releases of Copilot CLI: one JSON document, whose `timeline` is what the UI displayed.

use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::{DialogueBuilder, Event, ToolDetail};
use crate::support::time::Time;

#[derive(Deserialize)]
struct HistoryDocument {
    timeline: Vec<TimelineItem>,
}

#[derive(Deserialize)]
struct TimelineItem {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    #[serde(default)]
    timestamp: Time,
    name: Option<String>,
    arguments: Option<Box<RawValue>>,
}

impl TimelineItem {
    fn decode_call(&self, tool_detail: ToolDetail) -> Event {
        tool_detail.decode_call(self.name.as_deref().unwrap_or_default(), self.arguments.as_deref().map(RawValue::get))
    }

    fn into_message_event(self, role: Role) -> Event {
        Event::Message(Message::new(role, self.text.unwrap_or_default(), self.timestamp.0))
    }
}

pub fn read_session(path: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    for item in builder.read_json_file::<HistoryDocument>(path)?.timeline {
        builder.stats.record_count += 1;
        let events = match item.kind.as_str() {
            "user" => vec![item.into_message_event(Role::User)],
            "copilot" => vec![item.into_message_event(Role::Assistant)],
            "tool_call_requested" => vec![item.decode_call(builder.tool_detail)],
            "tool_call_completed" => vec![item.decode_call(builder.tool_detail), Event::TOOL_RESULT],
            kind => vec![Event::classify_record_type(kind, "info error warning")],
        };
        builder.push_events(events);
    }
    Ok(())
}
