//! The text that the client inserts into prompts and replies.

use crate::dialogue::{Message, Role};
use crate::readers::dialects::google_parts::{ACKNOWLEDGEMENT, FILES_START};
use crate::support::text;

/// An invisible first part, with which the client sends a prompt that it would otherwise skip on resume.
pub const ZERO_WIDTH_PREFIX: &str = "\u{200b}";
pub const STEERING_PREFIX: &str = "User steering update:";
/// The client sends this automatically, and users enter it too.
pub const CONTINUE_PROMPT: &str = "Please continue.";
const INJECTED_PREFIXES: [&str; 12] = [
    "System: Please continue.",
    "[System: You successfully executed a tool but returned an empty response.",
    "[System: You previously ",
    "User has manually exited Plan Mode. Switching to ",
    "- **Workspace Directories:**\n",
    "<session_context>",
    "<hook_context>",
    "I ran the following shell command:",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
    "System: Potential loop detected",
    "Background execution update:\n<background_output>",
];
pub const SYNTHETIC_REPLIES: [&str; 3] = [
    ACKNOWLEDGEMENT,
    "Binary content received. Proceeding with analysis.",
    "[The previous response was interrupted before it completed.]",
];

/// Whether the client omits a user message with this `text` when it resumes.
pub fn is_skipped_on_resume(text: &str) -> bool {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    text.is_empty() || ["/", "?", "<session_context>", "<hook_context>"].iter().any(|prefix| text.starts_with(prefix))
}

pub fn is_injected(text: &str) -> bool {
    matches!(text, ZERO_WIDTH_PREFIX | CONTINUE_PROMPT)
        || INJECTED_PREFIXES.iter().any(|prefix| text.trim_start().starts_with(prefix))
}

/// The user's input in `update`, which is the text after [`STEERING_PREFIX`].
pub fn extract_steering_input(update: &str) -> String {
    text::find_between(update, "<user_input>", "</user_input>").unwrap_or(update).trim().to_owned()
}

/// Whether the user message `message_id` is the summary with which context management replaces older turns.
pub fn is_state_snapshot(message_id: &str, text: &str) -> bool {
    // Its ID is a hash, whereas that of a prompt is a UUID.
    message_id.len() == 32 && text.starts_with(r#"{"active_tasks":["#)
}

/// Whether the reader would classify the text of `message` as client-generated.
pub fn needs_verbatim_flag(message: &Message) -> bool {
    let text = message.text.as_str();
    match message.role {
        Role::Assistant => SYNTHETIC_REPLIES.contains(&text),
        _ => is_injected(text) || text == FILES_START || text.starts_with(STEERING_PREFIX),
    }
}
