//! The dialogue inside tool calls and results: questions, replies, summaries and feedback.

use serde_json::Value;

use crate::dialogue::Role;
use crate::readers::Event;
use crate::readers::questions::{parse_questions, render_questions};
use crate::support::json_prefix::JsonPrefix;
use crate::support::{json, text};

/// Each tool that has dialogue in an argument, with that argument and its role.
const DIALOGUE_TOOLS: [(&str, &str, Role); 6] = [
    ("attempt_completion", "result", Role::Assistant),
    ("ask_followup_question", "question", Role::Assistant),
    ("plan_mode_respond", "response", Role::Assistant),
    ("act_mode_respond", "response", Role::Assistant),
    ("summarize_task", "context", Role::Summary),
    ("condense", "context", Role::Summary),
];
/// The tools whose result is the user's reply. Any other can return a file that has the same tags.
pub const ANSWER_TOOLS: [&str; 5] =
    ["attempt_completion", "ask_followup_question", "plan_mode_respond", "condense", "report_bug"];
/// The tools whose result always starts with client-generated text, so feedback at its start is the user's.
const FEEDBACK_TOOLS: &str = "execute_command write_to_file replace_in_file apply_diff apply_patch edit edit_file \
    insert_content search_and_replace search_replace browser_action new_task switch_mode update_todo_list";
const OTHER_TOOLS: &str = "execute_command read_file write_to_file replace_in_file apply_diff apply_patch edit_file \
    insert_content search_and_replace search_files list_files list_code_definition_names codebase_search use_mcp_tool \
    access_mcp_resource load_mcp_documentation browser_action web_fetch web_search new_task new_rule switch_mode \
    update_todo_list fetch_instructions run_slash_command generate_image generate_explanation report_bug use_skill \
    use_subagents";

/// A tool call that the model wrote as XML in its text.
pub struct XmlCall<'a> {
    pub tool: &'a str,
    /// The text from the opening tag on.
    xml: &'a str,
}

impl<'a> XmlCall<'a> {
    /// The content of the element `name`. An interrupted call lacks the closing tag.
    pub fn get_argument(&self, name: &str) -> &'a str {
        let Some((_, rest)) = self.xml.split_once(&format!("<{name}>")) else { return "" };
        rest.split_once(&format!("</{name}>")).map_or(rest, |(content, _)| content)
    }

    /// Cline's `<options>` element contains a JSON array. Roo Code has a `<suggest>` element for each option.
    pub fn parse_options(&self) -> Value {
        let Some(suggestions) = text::find_between(self.xml, "<follow_up>", "</follow_up>") else {
            return text::find_between(self.xml, "<options>", "</options>").into();
        };
        suggestions
            .split("<suggest")
            .filter_map(|element| Some(text::find_between(element, ">", "</suggest>")?.trim()))
            .collect()
    }
}

/// Splits `text` before the first line that starts with a tool's opening tag.
pub fn split_at_xml_call(text: &str) -> (&str, Option<XmlCall<'_>>) {
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        if let Some((tool, _)) = line.trim_start().strip_prefix('<').and_then(|rest| rest.split_once('>'))
            && (find_dialogue_argument(tool).is_some() || OTHER_TOOLS.split(' ').any(|name| name == tool))
        {
            return (&text[..offset], Some(XmlCall { tool, xml: &text[offset..] }));
        }
        offset += line.len();
    }
    (text, None)
}

/// The name of the argument of `tool` that is dialogue, and the role of that text.
pub fn find_dialogue_argument(tool: &str) -> Option<(&'static str, Role)> {
    DIALOGUE_TOOLS.into_iter().find(|(name, ..)| *name == tool).map(|(_, argument, role)| (argument, role))
}

/// The tool name and the output, if `text` starts with `[<tool> …] Result:`.
pub fn split_tool_result(text: &str) -> Option<(&str, &str)> {
    let (call, rest) = text.strip_prefix('[')?.split_once("] Result:")?;
    let tool = call.split(' ').next()?;
    tool.chars().all(|c| c.is_ascii_lowercase() || c == '_').then_some((tool, rest))
}

/// The user's feedback on approving or denying the call of `tool` that returned `output`.
pub fn parse_feedback(tool: &str, output: &str) -> Option<String> {
    if !FEEDBACK_TOOLS.split_ascii_whitespace().any(|name| name == tool) {
        return None;
    }
    let fields = JsonPrefix::new(output.as_bytes());
    if fields.get_string("status").is_some_and(|status| matches!(&*status, "approved" | "denied")) {
        return fields.get_string("feedback").map(Into::into);
    }
    let rest = output.trim_start().strip_prefix("The user ")?.split_once('\n')?.1;
    Some(rest.strip_prefix("<feedback>")?.split_once("</feedback>")?.0.trim().into())
}

/// `question` with its options, which are an array or an array as JSON text.
pub fn format_question(question: &str, options: &Value) -> String {
    let decoded: Option<Value> = options.as_str().and_then(|text| json::parse_document(text.as_bytes()).ok());
    let arguments = serde_json::json!({"question": question, "options": decoded.as_ref().unwrap_or(options)});
    let message = render_questions(&parse_questions(&arguments), None).and_then(Event::into_message);
    message.map_or_default(|message| message.text)
}
