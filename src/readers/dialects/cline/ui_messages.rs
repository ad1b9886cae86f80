//! The records that the client displays, from `ui_messages.json`.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::record::{TaskRecord, create_message_events};
use super::tools::format_question;
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

/// The record types that are neither dialogue nor tool activity, by exact name and by prefix.
const METADATA_TYPES: &str = "clineignore_error compaction condense_context_error conditional_rules_applied \
    deleted_api_reqs diff_error error error_retry generate_explanation hook info invalid_model load_mcp_documentation \
    mcp_notification mistake_limit_reached payment_required_prompt promotion_model_sign_up_required_prompt \
    rooignore_error sliding_window_truncation subagent subagent_usage summarize_task task_progress \
    too_many_tools_warning unauthorized_prompt";
const METADATA_TYPE_PREFIXES: [&str; 6] =
    ["api_req_", "auto_approval_", "checkpoint_", "hook_", "resume_", "shell_integration_"];

const TOOL_RESULT_TYPE_PREFIXES: [&str; 3] = ["command", "browser_", "mcp_server_"];

/// The JSON that some records have as their text.
#[derive(Default, Deserialize)]
struct NestedJson {
    tool: Option<String>,
    #[serde(alias = "summary")]
    content: Option<String>,
}

/// The first record of a task is its prompt. `next` is the record after `record`.
pub fn parse_ui_message(
    record: &TaskRecord,
    is_first: bool,
    next: Option<&TaskRecord>,
    tool_detail: ToolDetail,
) -> serde_json::Result<Vec<Event>> {
    let time = record.ts.0;
    let decode_text = || json::decode_or_default::<String>(record.text);
    let is_say = record.kind.as_deref() == Some("say");
    Ok(match record.get_ui_type() {
        "text" if !is_first => create_message_events(Role::Assistant, &decode_text()?, time),
        "text" | "task" | "user_feedback" => {
            let mut message = Message::new(Role::User, decode_text()?.trim(), time);
            let mut events = vec![Event::DROPPED_ATTACHMENT; record.files.as_ref().map_or(0, Vec::len)];
            for url in json::decode_or_default::<Vec<BorrowedStr>>(record.images)? {
                events.extend(Event::attach_image(&mut message, Image::from_data_url(&url)));
            }
            Event::prepend_message(message, events)
        }
        "completion_result" | "plan_completion_result" => {
            let text = decode_text()?;
            create_message_events(Role::Assistant, text.trim_suffix("HAS_CHANGES"), time)
        }
        "followup" | "plan_mode_respond" | "act_mode_respond" => parse_followup(&decode_text()?, time),
        // Feedback instead of an approval rejects the summary.
        "condense" if next.is_some_and(|next| next.say.as_deref() == Some("user_feedback")) => vec![Event::METADATA],
        "condense" => create_message_events(Role::Summary, &decode_text()?, time),
        "condense_context" => {
            let NestedJson { content, .. } = json::decode_or_default(record.context_condense)?;
            create_message_events(Role::Summary, &content.unwrap_or_default(), time)
        }
        "tool" => {
            let text = decode_text()?;
            let NestedJson { tool, content } = json::parse_document(text.as_bytes()).unwrap_or_default();
            match tool.as_deref() {
                Some("summarizeTask") if is_say => {
                    create_message_events(Role::Summary, &content.unwrap_or_default(), time)
                }
                tool => vec![tool_detail.decode_call(tool.unwrap_or("tool"), Some(&text))],
            }
        }
        "command" => vec![tool_detail.decode_call("command", Some(&json!({"command": decode_text()?}).to_string()))],
        name @ ("use_mcp_server"
        | "browser_action"
        | "browser_action_launch"
        | "new_task"
        | "report_bug"
        | "use_subagents") => vec![tool_detail.decode_call(name, None).update_call(|call| {
            call.arguments = tool_detail.decode_if_full(|| decode_text().unwrap_or_default());
        })],
        "user_feedback_diff" | "subtask_result" | "image" | "codebase_search_result" | "user_edit_todos" => {
            vec![Event::TOOL_RESULT]
        }
        name if TOOL_RESULT_TYPE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
            vec![Event::TOOL_RESULT]
        }
        "reasoning" => vec![Event::THINKING],
        name if METADATA_TYPE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => vec![Event::METADATA],
        name => vec![Event::classify_record_type(name, METADATA_TYPES)],
    })
}

/// A question or a plan. `text` is JSON, or plain text in old tasks and in interrupted records.
fn parse_followup(text: &str, time: Option<Timestamp>) -> Vec<Event> {
    let fields: Value = json::parse_document(text.as_bytes()).unwrap_or_default();
    let Some(question) = fields["question"].as_str().or(fields["response"].as_str()) else {
        return create_message_events(Role::Assistant, text, time);
    };
    // A selected option has no separate record, and needs no other option as context.
    if let Some(selected) = fields["selected"].as_str().filter(|selected| !selected.trim().is_empty()) {
        return [
            create_message_events(Role::Assistant, question, time),
            create_message_events(Role::User, selected, time),
        ]
        .concat();
    }
    let options = fields.get("options").unwrap_or(&fields["suggest"]);
    create_message_events(Role::Assistant, &format_question(question, options), time)
}
