//! The commands of a call, and the outcome in a result.

use serde_json::Value;

use super::record::ContentBlock;
use super::tools::DENIAL_PREFIXES;
use crate::activity::{Outcome, ToolResult, format_readable};
use crate::readers::{Event, ToolDetail};
use crate::support::json;

const COMMAND_TOOL: &str = "run_commands";
/// The `error` of a failed command is this and the status.
const EXIT_STATUS_PREFIX: &str = "Command exited with code ";
/// The client appends this to the reason for any denial.
const DENIAL_SUFFIX: &str = "NOT a tool or system failure. Clarify with user before proceeding.";

pub fn decode_call(block: &ContentBlock, tool_detail: ToolDetail) -> Event {
    let event = tool_detail.decode_call(&block.name, block.input.map(|input| input.get()));
    event.with_call_id(block.id.as_deref()).update_call(|call| {
        if call.name == COMMAND_TOOL && call.command.is_none() {
            let input = json::decode_value(block.input);
            let commands: Vec<String> =
                get_items(input.get("commands").unwrap_or(&input)).iter().filter_map(format_command).collect();
            if !commands.is_empty() {
                call.command = Some(commands.join("\n"));
            }
        }
    })
}

/// The items of an array, or else the value itself.
fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// `command` is a command line, or an object with a program and its arguments.
fn format_command(command: &Value) -> Option<String> {
    let mut words = vec![command.as_str().or(command["command"].as_str())?];
    words.extend(get_items(&command["args"]).iter().filter_map(Value::as_str));
    Some(words.join(" "))
}

/// A call can have several operations, each with its own `success`. The first that failed determines the result.
pub fn decode_result(block: &ContentBlock, tool_detail: ToolDetail) -> ToolResult {
    let stored = json::decode_value(block.content);
    let content = stored.as_str().and_then(|text| json::parse_document(text.as_bytes()).ok()).unwrap_or(stored);
    if block.is_error == Some(true) {
        let error = content["error"].as_str().or(content.as_str()).unwrap_or_default();
        if error.ends_with(DENIAL_SUFFIX) || DENIAL_PREFIXES.iter().any(|prefix| error.starts_with(prefix)) {
            return ToolResult::new(Outcome::Rejected, String::new());
        }
        return ToolResult::new(Outcome::FAILED, tool_detail.extract_output(error));
    }
    let operations = get_items(&content);
    let failed = operations.iter().find(|operation| operation["success"] == false);
    let outcome = failed.map_or(Outcome::Succeeded, |failed| {
        let status = failed["error"].as_str().and_then(|error| error.strip_prefix(EXIT_STATUS_PREFIX));
        Outcome::Failed { exit_status: status.and_then(|status| status.parse().ok()) }
    });
    if tool_detail == ToolDetail::Full {
        let outputs = operations.iter().map(|operation| match get_output(operation) {
            Some(output) => output.trim_end().to_owned(),
            None => format_readable(operation),
        });
        return ToolResult::new(outcome, Vec::from_iter(outputs).join("\n"));
    }
    let output = failed.map_or_else(|| operations.iter().rev().find_map(get_output), get_output);
    ToolResult::new(outcome, tool_detail.extract_output(output.unwrap_or_default()))
}

/// The result of `operation`. That of a failed one can repeat its error in the first line, or be empty.
fn get_output(operation: &Value) -> Option<&str> {
    let result = operation["result"].as_str();
    if operation["success"] != false {
        return result;
    }
    let error = operation["error"].as_str().unwrap_or_default();
    Some(result.filter(|output| !output.is_empty()).unwrap_or(error).trim_prefix(format!("[{error}]\n").as_str()))
}
