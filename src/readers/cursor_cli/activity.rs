//! The calls and the user's shell commands in the protobuf encoding of Cursor's CLI.

use super::fields::{shell_exit, shell_output, todo, tool_call, tool_invocation, tool_result, update_todos};
use crate::activity::{Outcome, Todo, TodoChange, TodoStatus, ToolCall};
use crate::error::Result;
use crate::readers::ToolDetail;
use crate::support::protobuf::Message as ProtoMessage;
use crate::support::{protobuf, text};

/// The field number and the name of each tool, and the variants of its result that mean a denial.
const TOOLS: [(u64, &str, &[u64]); 11] = [
    (tool_call::SHELL, "Shell", &[4, 7]),
    (tool_call::DELETE, "Delete", &[6]),
    (tool_call::GLOB, "Glob", &[]),
    (tool_call::GREP, "Grep", &[]),
    (tool_call::READ, "Read", &[]),
    (tool_call::UPDATE_TODOS, "TodoWrite", &[]),
    (tool_call::EDIT, "Edit", &[6]),
    (tool_call::LS, "LS", &[3]),
    (tool_call::MCP, "MCP", &[3, 4]),
    (tool_call::CREATE_PLAN, "CreatePlan", &[]),
    (tool_call::ASK_QUESTION, "AskQuestion", &[]),
];
/// A result's fields with larger numbers are not variants.
const MAX_VARIANT_NUMBER: u64 = 7;

/// Sets the fields of `call` from `stored`. An unsupported tool leaves them unchanged.
pub fn fill_call(call: &mut ToolCall, stored: &ProtoMessage, tool_detail: ToolDetail) -> Result<()> {
    let Some((tool, name, denial_variants)) = TOOLS.into_iter().find(|(tool, ..)| stored.has_field(*tool)) else {
        return Ok(());
    };
    call.name = name.into();
    let invocation = stored.get_message(tool)?;
    let arguments = invocation.get_message(tool_invocation::ARGUMENTS)?;
    let first_argument = text::non_blank(Some(arguments.get_text(1)));
    match tool {
        tool_call::SHELL => call.command = first_argument,
        tool_call::EDIT | tool_call::DELETE => {
            call.edited_files.extend(first_argument.clone());
            call.subject = first_argument;
        }
        tool_call::GREP | tool_call::READ | tool_call::LS | tool_call::MCP => call.subject = first_argument,
        tool_call::UPDATE_TODOS => call.todo_change = Some(decode_todo_change(&arguments)?),
        tool_call::CREATE_PLAN => call.plan = first_argument,
        _ => {}
    }
    let result = invocation.get_message(tool_invocation::RESULT)?;
    if tool_detail == ToolDetail::Full && tool != tool_call::SHELL {
        call.arguments = protobuf::collect_texts(invocation.get_bytes(tool_invocation::ARGUMENTS));
        call.output = protobuf::collect_texts(invocation.get_bytes(tool_invocation::RESULT));
        if tool == tool_call::EDIT {
            call.diff =
                text::non_blank(Some(result.get_message(tool_result::SUCCESS)?.get_text(tool_result::EDIT_DIFF)));
        }
    }
    let mut numbers = result.fields.iter().map(|field| field.number);
    match numbers.find(|&number| number <= MAX_VARIANT_NUMBER) {
        Some(variant @ (tool_result::SUCCESS | tool_result::SHELL_FAILURE)) if tool == tool_call::SHELL => {
            let exit = result.get_message(variant)?;
            call.output = join_streams(&exit, shell_exit::STDOUT, shell_exit::STDERR, tool_detail);
            let exit_status = exit.get_number(shell_exit::EXIT_CODE).cast_signed();
            call.outcome = match variant {
                _ if result.get_number(tool_result::SHELL_IS_BACKGROUND) != 0 => Outcome::Unknown,
                tool_result::SUCCESS => Outcome::from_exit_status(exit_status),
                _ if exit.get_number(shell_exit::IS_ABORTED) != 0 => Outcome::Interrupted,
                _ if exit_status == 0 => Outcome::FAILED,
                _ => Outcome::from_exit_status(exit_status),
            };
        }
        Some(tool_result::SUCCESS) => call.outcome = Outcome::Succeeded,
        Some(variant) if denial_variants.contains(&variant) => call.outcome = Outcome::Rejected,
        // The other variants of these results are not all errors.
        Some(_) if matches!(tool, tool_call::CREATE_PLAN | tool_call::ASK_QUESTION) => {}
        Some(_) => call.outcome = Outcome::FAILED,
        None => {}
    }
    Ok(())
}

fn decode_todo_change(arguments: &ProtoMessage) -> Result<TodoChange> {
    let mut todos = Vec::new();
    for stored in arguments.iter_repeated(update_todos::TODOS) {
        let stored = ProtoMessage::parse(stored)?;
        let status = match stored.get_number(todo::STATUS) {
            2 => TodoStatus::InProgress,
            3 | 4 => TodoStatus::Closed,
            _ => TodoStatus::Pending,
        };
        todos.push(Todo { id: Some(stored.get_text(todo::ID)), text: stored.get_text(todo::CONTENT), status });
    }
    let is_merge = arguments.get_number(update_todos::IS_MERGE) != 0;
    Ok(if is_merge { TodoChange::Merge(todos) } else { TodoChange::Replace(todos) })
}

fn join_streams(message: &ProtoMessage, stdout_field: u64, stderr_field: u64, tool_detail: ToolDetail) -> String {
    tool_detail.extract_output(&(message.get_text(stdout_field) + &message.get_text(stderr_field)))
}

/// `command` and `output` are the blobs of a shell turn.
pub fn decode_user_command(command: &[u8], output: Option<&[u8]>, tool_detail: ToolDetail) -> Option<ToolCall> {
    let mut call = ToolCall::from_command(&text::non_blank(Some(ProtoMessage::parse(command).ok()?.get_text(1)))?);
    if let Some(Ok(output)) = output.map(ProtoMessage::parse) {
        call.outcome = Outcome::from_exit_status(output.get_number(shell_output::EXIT_CODE).cast_signed());
        call.output = join_streams(&output, shell_output::STDOUT, shell_output::STDERR, tool_detail);
    }
    Some(call)
}
