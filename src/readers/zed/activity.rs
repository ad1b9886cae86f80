//! The outcomes of calls, and the files that they change.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::activity::{Outcome, ToolCall, ToolResult};
use crate::readers::{Event, ToolDetail};
use crate::support::json;

/// The first words of a successful command's result.
const SUCCESS_PREFIXES: [&str; 3] = ["```", "Command executed successfully.", "Command output too long"];

/// Sets the files of the tools whose `arguments` have no `path`.
pub fn set_edited_files(call: &mut ToolCall, arguments: Option<&str>) {
    let names: &[&str] = match call.name.as_str() {
        "move_path" => &["source_path", "destination_path"],
        "copy_path" => &["destination_path"],
        _ => return,
    };
    let arguments: Value = json::parse_document(arguments.unwrap_or_default().as_bytes()).unwrap_or_default();
    call.edited_files.extend(names.iter().filter_map(|name| arguments[name].as_str()).map(str::to_owned));
}

/// `call_id` is the key of `stored` in `tool_results`. The older message format has neither a key nor the tool's name.
pub fn decode_result(call_id: Option<&str>, stored: &RawValue, tool_detail: ToolDetail) -> Option<Event> {
    if tool_detail == ToolDetail::None {
        return None;
    }
    let stored = json::decode_value(Some(stored));
    let content = stored["content"].get(0).unwrap_or(&stored["content"]);
    let text = content["Text"].as_str().or(content.as_str()).unwrap_or_default();
    tool_detail.decode_result(call_id.or(stored["tool_use_id"].as_str()), || {
        if stored["is_error"] == true {
            return match text {
                "Permission to run tool denied by user" => ToolResult::new(Outcome::Rejected, String::new()),
                "Tool canceled by user" => ToolResult::new(Outcome::Interrupted, String::new()),
                _ => ToolResult::new(Outcome::FAILED, tool_detail.extract_output(text)),
            };
        }
        match stored["tool_name"].as_str() {
            Some("terminal" | "sandboxed_terminal") => decode_command_result(text, tool_detail),
            Some(_) => ToolResult::new(Outcome::Succeeded, tool_detail.extract_output(text)),
            None => ToolResult::new(Outcome::Unknown, tool_detail.decode_if_full(|| text.into())),
        }
    })
}

/// A command that fails is a successful call. The client puts its status before the fenced output.
fn decode_command_result(text: &str, tool_detail: ToolDetail) -> ToolResult {
    let (header, fenced) = text.split_once("```\n").unwrap_or((text, ""));
    let output = fenced.rsplit_once("\n```").map_or(fenced, |(output, _)| output);
    let outcome = if SUCCESS_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
        Outcome::Succeeded
    } else if header.starts_with("The user stopped this command") {
        Outcome::Interrupted
    } else if let Some((_, rest)) = header.rsplit_once("\" failed with exit code ") {
        Outcome::Failed { exit_status: rest.split('.').next().and_then(|status| status.parse().ok()) }
    } else if header.starts_with("Command terminated unexpectedly") || header.contains("\" timed out. ") {
        Outcome::FAILED
    } else {
        Outcome::Unknown
    };
    ToolResult::new(outcome, tool_detail.extract_output(output))
}
