//! A bubble's tool call with its outcome.

use serde_json::{Value, json};

use super::record::ToolData;
use crate::activity::{Outcome, ToolCall, ToolResult, format_readable};
use crate::readers::dialects::cursor::decode_nested;
use crate::readers::{Event, ToolDetail};
use crate::support::json;

pub fn decode_call(tool: &ToolData, tool_detail: ToolDetail) -> Event {
    let name = tool.name.as_deref().unwrap_or("call");
    tool_detail.decode_call(name, tool.params.map(|params| params.get())).update_call(|call| {
        // `params` are the client's own arguments, and can lack those of the model.
        if call.command.is_none() && call.subject.is_none() && call.plan.is_none() && tool.raw_args.is_some() {
            *call = tool_detail.create_call(name, &json::decode_value(tool.raw_args));
        }
        let result = decode_nested(json::decode_value(tool.result));
        if let Some(todos) = result.get("finalTodos") {
            call.todo_change = ToolCall::new(name, &json!({"todos": todos})).todo_change;
        }
        let outcome = decode_outcome(tool, &result, call.command.is_some());
        let output = match result["output"].as_str() {
            Some(output) => tool_detail.extract_output(output),
            None => tool_detail.decode_if_full(|| format_readable(&result)),
        };
        call.apply_result(ToolResult::new(outcome, output));
    })
}

fn decode_outcome(tool: &ToolData, result: &Value, is_command: bool) -> Outcome {
    if json::decode_lenient::<String>(tool.user_decision) == "rejected" || result["rejected"] == true {
        return Outcome::Rejected;
    }
    let exit_status = result["exitCodeV2"].as_i64().or(result["exitCode"].as_i64());
    match json::decode_lenient::<String>(tool.status).as_str() {
        "cancelled" => Outcome::Interrupted,
        "loading" => Outcome::Pending,
        "error" => Outcome::Failed { exit_status: exit_status.filter(|&status| status != 0) },
        // A command is completed whatever its exit status.
        "completed" if is_command => exit_status.map_or(Outcome::Unknown, Outcome::from_exit_status),
        "completed" => Outcome::Succeeded,
        _ => Outcome::Unknown,
    }
}
