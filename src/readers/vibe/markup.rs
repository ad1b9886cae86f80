//! The messages that the client generates for the model.

use crate::dialogue::{Message, Role};
use crate::readers::Event;

const CONTEXT_START: &str = "You are continuing a trajectory after a context";
/// Ends the prompts that a compaction repeats. The summary follows it.
const PROMPTS_END: &str = "</previous_user_messages>";
pub const SHELL_RESULT_START: &str = "Manual `!` command result from the user.";
const NOTICE_TAGS: [&str; 3] = ["vibe_warning", "vibe_stop_event", "user_cancellation"];

/// Whether `text` is the start of the message that replaces the context. A title can be derived from it.
pub fn is_compaction_context(text: &str) -> bool {
    text.starts_with(CONTEXT_START)
}

pub fn extract_summary(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once(PROMPTS_END)?;
    let (_, content) = rest.split_once("<compaction_summary>")?;
    Some(content.rsplit_once("</compaction_summary>")?.0.trim())
}

/// The event that replaces `message`, if the client generated it.
pub fn decode_client_text(message: &Message) -> Option<Event> {
    let text = message.text.trim();
    if message.role == Role::User && (is_compaction_context(text) || text.starts_with(PROMPTS_END)) {
        let summary = extract_summary(text).map(|summary| Message::new(Role::Summary, summary, message.time));
        return Some(summary.map_or(Event::CONTEXT, Event::Message));
    }
    let is_notice = |tag: &&str| text.starts_with(&format!("<{tag}>")) && text.ends_with(&format!("</{tag}>"));
    let is_shell_result = message.role == Role::User && text.starts_with(SHELL_RESULT_START);
    (is_shell_result || (text.starts_with('<') && NOTICE_TAGS.iter().any(is_notice))).then_some(Event::CONTEXT)
}
