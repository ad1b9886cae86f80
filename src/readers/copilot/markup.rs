//! The labels that Copilot stores instead of the user's commands.

use serde_json::value::RawValue;

use crate::support::json::{self, BorrowedStr};

/// The label that replaces a command in the stored prompt, and that command.
const COMMAND_LABELS: [(&str, &str); 3] =
    [("Review: ", "/review"), ("Fleet deployed: ", "/fleet"), ("Researching: ", "/research")];

/// The command that `content` is the label of. Unlike a label, the user's text is part of `transformed_content`,
/// which the model received.
pub fn restore_command(content: &str, transformed_content: Option<&RawValue>) -> Option<String> {
    let label = match content.split_once("\n\n") {
        Some((notice, label)) if notice.starts_with("GitHub search tools not available.") => label,
        _ => content,
    };
    let (command, request) =
        COMMAND_LABELS.iter().find_map(|(prefix, command)| Some((command, label.strip_prefix(prefix)?)))?;
    let transformed_content: BorrowedStr = json::decode_raw(transformed_content?).ok()?;
    if transformed_content.contains(content) { None } else { Some(format!("{command} {request}")) }
}

/// The `/goal` command that `content` is the label of.
pub fn restore_goal(content: &str) -> Option<String> {
    content.strip_prefix("Autopilot objective: ").map(|objective| format!("/goal {objective}"))
}
