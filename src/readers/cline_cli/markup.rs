//! The wrappers and notices that Cline's CLI adds to prompts.

use crate::readers::elements;
use crate::support::text;

const LEGACY_WARNING: &str = "Warning: this is a legacy conversation";
/// The starts of prompts that only the SDK writes, and the classic extension does not.
pub const SDK_PROMPT_PREFIXES: [&str; 4] = ["<user_input", "<user_command", "<mode_notice>", LEGACY_WARNING];
pub const NOTICE_PREFIXES: [&str; 3] =
    ["[TASK RESUMPTION]", "The user approved switching to act mode.", LEGACY_WARNING];
/// What the client stores instead of `/team `.
const TEAM_PREFIX: &str = "spawn a team of agents for the following task: ";
/// The start of the first prompt of a classic task.
pub const CLASSIC_TASK_PREFIX: &str = "<task>";

/// Whether the reader may change or omit the prompt `text` unless it is marked as verbatim.
pub fn resembles_markup(text: &str) -> bool {
    let mut prefixes = SDK_PROMPT_PREFIXES.iter().chain(&NOTICE_PREFIXES).chain(&[TEAM_PREFIX, CLASSIC_TASK_PREFIX]);
    prefixes.any(|prefix| text.trim_start().starts_with(prefix)) || text.contains("<mode_notice>")
}

/// `stored` without the client's wrappers, and with a command as the client displays it.
pub fn extract_user_text(stored: String) -> String {
    let mut text = elements::remove_elements(stored, "mode_notice");
    if let Some((_, inner)) = unwrap_element(&text, "user_input") {
        text = inner;
    }
    let mut command = None;
    if let Some((attributes, inner)) = unwrap_element(&text, "user_command") {
        command = text::find_between(attributes, "slash=\"", "\"").map(str::to_owned);
        text = inner;
    }
    match (text.strip_prefix(TEAM_PREFIX), command) {
        (Some(task), _) => format!("/team {task}"),
        (None, Some(command)) => format!("/{command} {text}").trim_end().to_owned(),
        (None, None) => text,
    }
}

/// If `text` starts with the element `tag`: its attributes, and `text` without the element's tags.
fn unwrap_element<'a>(text: &'a str, tag: &str) -> Option<(&'a str, String)> {
    let rest = text.trim_start().strip_prefix('<')?.strip_prefix(tag).filter(|rest| rest.starts_with([' ', '>']))?;
    let (attributes, rest) = rest.split_once('>')?;
    let (inner, after) = rest.rsplit_once(&format!("</{tag}>"))?;
    Some((attributes, [inner, after].concat().trim().to_owned()))
}
