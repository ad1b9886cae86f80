//! The markup that the CodeBuddy engine adds to prompts and summaries.

use std::borrow::Cow;

use crate::readers::elements;

const QUERY: MarkupElement = MarkupElement { opening_tag: "<user_query>", closing_tag: "</user_query>" };
const SUMMARY: MarkupElement =
    MarkupElement { opening_tag: "<conversation_history_summary>", closing_tag: "</conversation_history_summary>" };
const DRAFT_SUMMARY: MarkupElement = MarkupElement { opening_tag: "<summary>", closing_tag: "</summary>" };
const HISTORY_REPLAY: MarkupElement = MarkupElement { opening_tag: "<cb_summary>", closing_tag: "</cb_summary>" };
const TOOL_CALL: MarkupElement =
    MarkupElement { opening_tag: "<previous_tool_call>", closing_tag: "</previous_tool_call>" };
const IMAGE_PATH: MarkupElement =
    MarkupElement { opening_tag: "<image_local_path>", closing_tag: "</image_local_path>" };
/// Its opening tag can have attributes.
const REMINDER: MarkupElement = MarkupElement { opening_tag: "<system-reminder", closing_tag: "</system-reminder>" };
const COMMAND_MESSAGE: MarkupElement =
    MarkupElement { opening_tag: "<command-message>", closing_tag: "</command-message>" };
const COMMAND_NAME: MarkupElement = MarkupElement { opening_tag: "<command-name>", closing_tag: "</command-name>" };
const COMMAND_ARGUMENTS: MarkupElement =
    MarkupElement { opening_tag: "<command-args>", closing_tag: "</command-args>" };
/// The elements that the client inserts before a prompt, or instead of one.
const LEADING_ELEMENTS: [MarkupElement; 4] = [
    REMINDER,
    IMAGE_PATH,
    MarkupElement { opening_tag: "<local-command-stdout>", closing_tag: "</local-command-stdout>" },
    MarkupElement { opening_tag: "<teammate-message", closing_tag: "</teammate-message>" },
];
/// Instructions to the model follow it.
const TASK_NOTIFICATION: MarkupElement =
    MarkupElement { opening_tag: "<task-notification>", closing_tag: "</task-notification>" };
const GOAL_SUBCOMMANDS: [&str; 8] = ["clear", "stop", "off", "reset", "none", "cancel", "pause", "resume"];

struct MarkupElement {
    opening_tag: &'static str,
    closing_tag: &'static str,
}

impl MarkupElement {
    /// The text between the first opening tag and the last closing tag.
    fn extract_content<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(text.split_once(self.opening_tag)?.1.rsplit_once(self.closing_tag)?.0)
    }

    /// The text after the element, if `text` starts with it.
    fn strip_leading<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(text.trim_start().strip_prefix(self.opening_tag)?.split_once(self.closing_tag)?.1.trim_start())
    }

    /// `text` without these elements and their trailing whitespace, and the number of removed elements.
    fn remove_all(&self, mut text: &str) -> (String, usize) {
        let mut output = String::new();
        let mut removed_count = 0;
        while let Some(start) = text.find(self.opening_tag)
            && let Some(rest) = self.strip_leading(&text[start..])
        {
            output.push_str(&text[..start]);
            text = rest;
            removed_count += 1;
        }
        (output + text, removed_count)
    }
}

/// The user's input in the text `block`. It is empty if the client injected the entire block.
pub fn strip_client_markup(block: &str) -> Cow<'_, str> {
    let mut rest = block;
    while let Some(remainder) = LEADING_ELEMENTS.iter().find_map(|element| element.strip_leading(rest)) {
        rest = remainder;
    }
    let has_leading_element = rest.len() < block.len();
    rest = elements::strip_edges(rest, &["system-reminder"]).unwrap_or(rest);
    if TASK_NOTIFICATION.strip_leading(rest).is_some() {
        return Cow::Borrowed("");
    }
    if let Some(command) = parse_command(rest) {
        return Cow::Owned(command);
    }
    let is_query =
        (has_leading_element || rest.trim_start().starts_with('<')) && rest.trim_end().ends_with(QUERY.closing_tag);
    match QUERY.extract_content(rest) {
        // A query from `escape_prompt` has no leading element, and keeps its newlines.
        Some(query) if is_query && has_leading_element => query.strip_circumfix("\n", "\n").unwrap_or(query).into(),
        Some(query) if is_query => query.into(),
        _ => rest.into(),
    }
}

/// The command line, if `block` starts with the command elements. The text after them is the command's expansion.
fn parse_command(block: &str) -> Option<String> {
    let rest = COMMAND_MESSAGE.strip_leading(block).unwrap_or(block);
    let (name, rest) = rest.strip_prefix(COMMAND_NAME.opening_tag)?.split_once(COMMAND_NAME.closing_tag)?;
    let arguments = rest.trim_start().strip_prefix(COMMAND_ARGUMENTS.opening_tag);
    let arguments = arguments.and_then(|rest| rest.split_once(COMMAND_ARGUMENTS.closing_tag)).unwrap_or_default().0;
    Some(format!("{name} {}", arguments.trim()).trim_end().to_owned())
}

/// The command in `block`, which the client ran without the model, if its argument is a request.
pub fn parse_local_request(block: &str) -> Option<String> {
    let command = parse_command(block)?;
    let is_request = match command.split_once(' ')? {
        ("/goal", objective) => !GOAL_SUBCOMMANDS.iter().any(|subcommand| objective.eq_ignore_ascii_case(subcommand)),
        ("/plan", request) => request != "open",
        _ => false,
    };
    if is_request { Some(command) } else { None }
}

/// Wraps `text` so that [`strip_client_markup`] returns it unchanged. `None` if it needs no wrapping.
pub fn escape_prompt(text: &str) -> Option<String> {
    (strip_client_markup(text) != text).then(|| [QUERY.opening_tag, text, QUERY.closing_tag].concat())
}

pub fn wrap_summary(summary: &str) -> String {
    [SUMMARY.opening_tag, "\n", summary, "\n", SUMMARY.closing_tag].concat()
}

pub fn unwrap_summary(stored_text: &str) -> &str {
    SUMMARY
        .extract_content(stored_text)
        .map_or(stored_text, |content| content.strip_circumfix("\n", "\n").unwrap_or(content))
}

/// The summary in a reply of the compaction agent. Older releases store no separate summary record.
pub fn extract_draft_summary(reply: &str) -> Option<&str> {
    DRAFT_SUMMARY.extract_content(reply).map(str::trim)
}

/// A replay of the earlier turns, which the client generates instead of a summary for a short history.
pub struct HistoryReplay {
    pub text: String,
    pub tool_call_count: usize,
    pub reminder_count: usize,
}

impl HistoryReplay {
    pub fn parse(stored_text: &str) -> Option<Self> {
        let (text, tool_call_count) = TOOL_CALL.remove_all(HISTORY_REPLAY.extract_content(stored_text)?);
        let (text, reminder_count) = REMINDER.remove_all(&text);
        Some(Self { text: text.trim().to_owned(), tool_call_count, reminder_count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_client_markup_is_stripped_from_a_prompt() {
        let reminder = "<system-reminder a=\"b\">see <user_query>x</user_query></system-reminder>\n";
        assert_eq!(
            strip_client_markup(&format!("{reminder}<user_query>a </user_query> b</user_query>")),
            "a </user_query> b"
        );
        assert_eq!(strip_client_markup(reminder), "");
        assert_eq!(strip_client_markup(" What is <system-reminder>?"), " What is <system-reminder>?");
        assert_eq!(strip_client_markup(&escape_prompt(reminder).unwrap()), reminder);
        assert_eq!(strip_client_markup(&format!("Why?\n{reminder}")), "Why?");
        assert_eq!(strip_client_markup("Why is it <user_query>x</user_query>"), "Why is it <user_query>x</user_query>");
    }
}
