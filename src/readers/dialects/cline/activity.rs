//! The activity in the API history: the arguments of XML calls, and the outcome in the text of a result.

use serde_json::json;

use super::tools::{XmlCall, split_tool_result};
use crate::activity::{ActivityItem, Outcome, TodoChange, ToolResult};
use crate::readers::{Event, ToolDetail};
use crate::support::json_prefix::JsonPrefix;
use crate::support::text;

pub const COMMAND_TOOL: &str = "execute_command";
/// The argument in which Cline's model passes its checklist to any tool.
pub const PROGRESS_ARGUMENT: &str = "task_progress";
/// The arguments of XML calls that only full detail needs.
const DETAIL_ARGUMENTS: [&str; 10] =
    ["content", "diff", "search", "replace", "regex", "file_pattern", "url", "server_name", "tool_name", "arguments"];
const EDIT_TOOLS: &str = "write_to_file replace_in_file apply_diff apply_patch edit edit_file insert_content \
    search_and_replace search_replace";
const EDIT_SUCCESS_PREFIXES: [&str; 4] = [
    "The content was successfully saved",
    "The user made the following updates",
    "Successfully applied patch",
    "<file_write_result>",
];
/// The text before the exit status in the first line of a command's result, in Cline and in Roo Code.
const EXIT_STATUS_LABELS: [&str; 2] = ["exit code ", "Exit code: "];

pub fn is_edit_tool(tool: &str) -> bool {
    EDIT_TOOLS.split_ascii_whitespace().any(|name| name == tool)
}

/// An XML call has no ID. Its result names the tool, so that name is used instead.
pub fn decode_xml_call(call: &XmlCall, tool_detail: ToolDetail) -> Event {
    if tool_detail == ToolDetail::None {
        return Event::ToolCall(None);
    }
    let mut arguments = json!({});
    let detail_names: &[&str] = tool_detail.decode_if_full(|| &DETAIL_ARGUMENTS[..]);
    for &name in ["command", "path", "todos"].iter().chain(detail_names) {
        if let Some(value) = text::non_blank(Some(call.get_argument(name).trim())) {
            arguments[name] = value.into();
        }
    }
    let event = tool_detail.decode_call(call.tool, Some(&arguments.to_string()));
    event.update_call(|decoded| decoded.id = Some(call.tool.into()))
}

pub fn decode_progress(checklist: &str) -> Option<ActivityItem> {
    Some(ActivityItem::TodoChange(TodoChange::from_checklist(text::non_blank(Some(checklist))?)))
}

/// `text` is the result of a call of `tool`, with or without its `[<tool> …] Result:` header.
pub fn decode_result(tool: &str, text: &str, tool_detail: ToolDetail) -> ToolResult {
    let mut body = split_tool_result(text).map_or(text, |(_, body)| body).trim_start();
    // Any other tool can return arbitrary text.
    if tool != COMMAND_TOOL && !is_edit_tool(tool) {
        return ToolResult::new(Outcome::Unknown, tool_detail.decode_if_full(|| body.trim_end().into()));
    }
    let fields = JsonPrefix::new(body.as_bytes());
    match fields.get_string("status").as_deref() {
        Some("denied") => return ToolResult::new(Outcome::Rejected, String::new()),
        Some("error") => {
            return ToolResult::new(Outcome::FAILED, tool_detail.decode_if_full(|| body.trim_end().into()));
        }
        // The user's feedback precedes the result.
        Some("approved") => body = body.split_once('\n').unwrap_or_default().1.trim_start(),
        _ => {}
    }
    if body.starts_with("The user denied this ") {
        return ToolResult::new(Outcome::Rejected, String::new());
    }
    if body.starts_with("The tool execution failed") {
        return ToolResult::new(Outcome::FAILED, tool_detail.extract_output(body));
    }
    if tool == COMMAND_TOOL {
        return decode_command_result(body, tool_detail);
    }
    let is_saved = EDIT_SUCCESS_PREFIXES.iter().any(|prefix| body.starts_with(prefix))
        || JsonPrefix::new(body.as_bytes()).has_key("operation");
    let output = tool_detail.decode_if_full(|| body.trim_end().into());
    ToolResult::new(if is_saved { Outcome::Succeeded } else { Outcome::Unknown }, output)
}

fn decode_command_result(body: &str, tool_detail: ToolDetail) -> ToolResult {
    let (header, output) = body.split_once("\nOutput:\n").unwrap_or((body, ""));
    let mut outcome = Outcome::Unknown;
    if header.starts_with("Command terminated by signal") {
        outcome = Outcome::Interrupted;
    } else if header.starts_with("Command executed") || header.starts_with("Command failed") {
        // Roo Code has a line of advice before the status of a failed command.
        for line in header.lines().take(2) {
            if let Some((_, rest)) = EXIT_STATUS_LABELS.iter().find_map(|label| line.rsplit_once(label))
                && let Ok(exit_status) = rest.trim_end_matches([')', '.']).parse()
            {
                outcome = Outcome::from_exit_status(exit_status);
            }
        }
    }
    // Without a header the result is a notice, or only the output.
    let has_header = header.starts_with("Command ") || !output.is_empty();
    ToolResult::new(
        outcome,
        if has_header {
            tool_detail.extract_output(output)
        } else {
            tool_detail.decode_if_full(|| body.trim_end().into())
        },
    )
}
