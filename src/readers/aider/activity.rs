//! The activity in Aider's notices and in the user's commands. The log has no exit statuses and no output.

use crate::activity::{ActivityItem, ActivityRecord, StopReason, ToolCall};
use crate::readers::Event;

/// The inputs that run the rest of their line in the shell.
const SHELL_PREFIXES: [&str; 3] = ["/run ", "/test ", "!"];

/// `input` is one or more inputs that Aider handled without the model.
pub fn decode_user_commands(input: &str) -> Vec<Event> {
    let mut events = Vec::new();
    for line in input.lines() {
        let command = match SHELL_PREFIXES.iter().find_map(|prefix| line.strip_prefix(prefix)) {
            Some(command) => command,
            None if line.starts_with("/git ") => &line[1..],
            None => continue,
        };
        events.push(ActivityRecord::Item(ActivityItem::UserCommand(ToolCall::from_command(command.trim()))).into());
    }
    events
}

/// `notices` are consecutive lines of Aider's output, with their prefixes.
pub fn decode_notices(notices: &str) -> Vec<Event> {
    let mut events = Vec::new();
    let mut has_command_prompt = false;
    for notice in notices.lines().filter_map(|line| line.trim_end().strip_prefix("> ")) {
        has_command_prompt |= notice.starts_with("Run shell command");
        let item = if let Some(path) = notice.strip_prefix("Applied edit to ") {
            ActivityItem::ChangedFiles(vec![path.into()])
        } else if has_command_prompt && let Some(command) = notice.strip_prefix("Running ") {
            ActivityItem::ToolCall(ToolCall::from_command(command))
        } else if notice.starts_with("litellm.RateLimitError") {
            ActivityItem::Stop(StopReason::UsageLimit)
        } else if notice.starts_with("litellm.") {
            ActivityItem::Stop(StopReason::from_error_message(notice))
        } else if notice.starts_with("Model ") && notice.ends_with(" has hit a token limit!") {
            ActivityItem::Stop(StopReason::TokenLimit)
        } else {
            continue;
        };
        events.push(ActivityRecord::Item(item).into());
    }
    events
}
