//! The fields of a rollout line that a listing needs.

use jiff::Timestamp;

use super::line_prefix::LinePrefix;
use super::markup::{self, Envelope};
use super::record::{self, RolloutItem};
use super::tools::{self, Interaction};
use crate::dialogue::Role;
use crate::readers::{Event, ToolDetail};
use crate::support::json_prefix::JsonPrefix;
use crate::support::{text, time};

/// The user's input in `line`, as a label for a thread without a title.
pub fn parse_prompt(line: &[u8]) -> serde_json::Result<Option<String>> {
    let content = match record::parse_line(line, ToolDetail::None, true)?.item {
        RolloutItem::EventMessage(content) => content,
        // A rollout without timestamps has no events.
        RolloutItem::ModelMessage { content, goal: None } if content.message.time.is_none() => content,
        RolloutItem::ModelMessage { goal: Some(objective), .. } => {
            return Ok(Some(tools::render_goal(&objective, None).text));
        }
        RolloutItem::Interaction(_, interaction, _) => {
            return Ok(match *interaction {
                Interaction::Goal(objective) => Some(tools::render_goal(&objective, None).text),
                Interaction::Speech(Role::User, text) => Some(text),
                _ => None,
            });
        }
        _ => return Ok(None),
    };
    let Some(stored) = Event::Message(content.message).into_prompt() else { return Ok(None) };
    Ok(text::non_blank(match markup::parse_envelope(&stored) {
        _ if content.is_verbatim => Some(stored),
        Some(Envelope::Request(input) | Envelope::Delegation(input)) => Some(input),
        Some(Envelope::Answers(_)) => None,
        None => markup::strip_imported_prompt(&stored).or(Some(stored)),
    }))
}

/// The time of `line`, if it has a message.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    let prefix = LinePrefix::parse(line);
    if prefix.payload_kind == "task_complete" {
        return Ok(None);
    }
    let is_reply = prefix.payload_kind == "agent_message"
        || prefix.item_kind == "AgentMessage"
        || (prefix.payload_kind == "message" && prefix.role == "assistant");
    if is_reply {
        let timestamp = JsonPrefix::new(line).get_string("timestamp");
        return Ok(timestamp.and_then(|timestamp| time::parse_timestamp(&timestamp)));
    }
    Ok(match record::parse_line(line, ToolDetail::None, true)?.item {
        RolloutItem::EventMessage(content) | RolloutItem::ModelMessage { content, .. }
            if !content.message.is_blank() =>
        {
            content.message.time
        }
        RolloutItem::Summary(summary) => summary.time,
        _ => None,
    })
}
