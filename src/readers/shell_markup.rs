//! The elements in which several clients store a shell command of the user, and its output in a later message.

use crate::readers::ToolDetail;
use crate::support::text;

/// For formats that do not link the two messages: the output belongs to the latest command.
pub const USER_COMMAND_ID: &str = "user-command";

pub fn parse_command(text: &str) -> Option<&str> {
    text.strip_circumfix("<bash-input>", "</bash-input>")
}

/// The standard output and the standard error, if `text` is the output of a command.
pub fn parse_output(text: &str, tool_detail: ToolDetail) -> Option<String> {
    let stdout = text.strip_prefix("<bash-stdout>")?.split_once("</bash-stdout>").unwrap_or_default().0;
    let stderr = text::find_between(text, "<bash-stderr>", "</bash-stderr>").unwrap_or_default();
    Some(tool_detail.extract_output(&format!("{stdout}\n{stderr}")))
}
