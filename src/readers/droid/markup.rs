//! The text that Droid adds to a user message.

use crate::readers::elements;
use crate::support::text;

/// The elements in which the client adds context.
const CONTEXT_TAGS: [&str; 2] = ["system-reminder", "system-notification"];
/// The prefix and the trailer of the prompt with which an approved plan starts a new session.
const HANDOFF_PREFIX: &str = "Implement the following plan:";
const HANDOFF_TRAILER: &str = "\n\nIf you need specific details from the planning session";
/// The start of the JSON text that records a command which the user ran with `!`.
pub const USER_COMMAND_PREFIX: &str = r#"{"type":"bash_result","#;

/// Whether the reader may change or omit the prompt `text` unless it is marked as verbatim.
pub fn resembles_markup(text: &str) -> bool {
    text.starts_with(HANDOFF_PREFIX)
        || text.starts_with(USER_COMMAND_PREFIX)
        || CONTEXT_TAGS.iter().any(|tag| text.contains(tag))
}

/// Whether `text` starts with the opening tag of a context element.
pub fn starts_with_context(text: &str) -> bool {
    text.strip_prefix('<').is_some_and(|rest| CONTEXT_TAGS.iter().any(|tag| rest.starts_with(tag)))
}

/// The user's input in `stored_text`, or `None` if the client generated all of it.
pub fn strip_client_markup(stored_text: String) -> Option<String> {
    let mut text = CONTEXT_TAGS.into_iter().fold(stored_text, elements::remove_elements);
    if text.starts_with(HANDOFF_PREFIX)
        && let Some(offset) = text.rfind(HANDOFF_TRAILER)
        && !text[offset..].trim().contains('\n')
    {
        text.truncate(offset);
    }
    text::non_blank(Some(text))
}
