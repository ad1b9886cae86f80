//! The text that Qwen Code inserts into prompts and summaries.

use super::tools;
use crate::dialogue::Message;
use crate::readers::Event;
use crate::readers::dialects::google_parts::{self, FILES_END, FILES_START, Part};
use crate::support::text;

pub const REMINDER_START: &str = "<system-reminder>";
const REMINDER_END: &str = "</system-reminder>";
const HOOK_CONTEXT_START: &str = "<qwen:user-prompt-submit-context>";
const HOOK_CONTEXT_END: &str = "</qwen:user-prompt-submit-context>";
const SUMMARY_TRAILER: &str = "\n\nResume the prior task using the summary above.";

/// Appends the user's input in `parts` to `message`, and returns the other events.
pub fn decode_user_parts(message: &mut Message, parts: Vec<Part>, is_verbatim: bool) -> Vec<Event> {
    let mut is_file_content = false;
    google_parts::decode_prompt(message, parts, |text| {
        if is_verbatim {
            return Some(text);
        }
        if is_file_content || text == FILES_START {
            is_file_content = text != FILES_END;
            return None;
        }
        let input = strip_client_markup(&text)?;
        Some(if input.len() == text.len() { text } else { input.to_owned() })
    })
}

/// The user's input in the text of one part, if any.
fn strip_client_markup(part_text: &str) -> Option<&str> {
    let mut input = part_text;
    while let Some((_, after)) = input.strip_prefix(REMINDER_START).and_then(|inner| inner.split_once(REMINDER_END)) {
        input = text::non_blank(Some(after.trim_start()))?;
    }
    // An appended reminder has each tag on a separate line, unlike a user's mention of one.
    while let Some(inner) = input.trim_end().strip_suffix("\n</system-reminder>")
        && let Some((before, reminder)) = inner.rsplit_once("\n<system-reminder>\n")
        && !reminder.contains(REMINDER_END)
    {
        input = before.trim_end();
    }
    let is_hook_context = input.trim().strip_circumfix(HOOK_CONTEXT_START, HOOK_CONTEXT_END).is_some();
    if is_hook_context { None } else { Some(input) }
}

pub fn strip_summary_trailer(summary: &str) -> &str {
    summary.rsplit_once(SUMMARY_TRAILER).map_or(summary, |(summary, _)| summary)
}

/// Whether the reader would classify all or part of `prompt` as client-generated.
pub fn needs_verbatim_flag(prompt: &str) -> bool {
    prompt == FILES_START
        || tools::parse_deferred_answers(prompt).is_some()
        || strip_client_markup(prompt).is_none_or(|input| input.len() < prompt.len())
}
