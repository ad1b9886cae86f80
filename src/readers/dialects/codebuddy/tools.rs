//! The tools through which CodeBuddy asks questions, presents a plan, and reports findings.

use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::dialogue::{Message, Role};
use crate::readers::Event;
use crate::readers::labelled_answers::split_answers;
use crate::readers::questions::{
    Answer, Question, parse_answer_values, parse_questions, render_answers, render_findings, render_questions,
};
use crate::support::json::{self, BorrowedStr};
use crate::support::json_prefix::JsonPrefix;
use crate::support::text;

/// A proxy tool: its `toolName` argument is the tool that is called.
pub const DEFERRED_TOOL: &str = "DeferExecuteTool";
const ANSWER_BULLET: &str = "\n · ";
const ANSWER_ARROW: &str = " → ";
const FORM_PREFIX: &str = "The user submitted the following structured input:\n\n```json\n";

#[derive(Clone, Copy, PartialEq)]
enum DialogueTool {
    Questions,
    Form,
    Plan,
    Findings,
    Message,
}

/// A call of a tool whose arguments or result can contain dialogue.
pub struct DialogueToolCall {
    tool: DialogueTool,
    arguments: Value,
}

impl DialogueToolCall {
    /// `arguments` is a JSON-encoded string, which is decoded only if the tool is a [`DialogueTool`].
    pub fn parse(tool_name: &str, arguments: Option<&RawValue>) -> Option<Self> {
        let decode_arguments = || json::decode_raw::<BorrowedStr>(arguments?).ok();
        if tool_name != DEFERRED_TOOL {
            let tool = find_tool(tool_name)?;
            let arguments =
                decode_arguments().and_then(|encoded_json| json::parse_document(encoded_json.as_bytes()).ok());
            return Some(Self { tool, arguments: arguments.unwrap_or_default() });
        }
        let encoded_json = decode_arguments()?;
        let deferred_call = JsonPrefix::new(encoded_json.as_bytes());
        Some(Self {
            tool: find_tool(&deferred_call.get_string("toolName")?)?,
            arguments: deferred_call.get("params")?.decode()?,
        })
    }

    pub fn is_plan(&self) -> bool {
        self.tool == DialogueTool::Plan
    }

    /// The assistant's message in the call. `details` is its `toolResult`, which contains the displayed plan.
    pub fn render_call(&self, details: Option<&RawValue>, time: Option<Timestamp>) -> Option<Event> {
        let mut message = Message::new(Role::Assistant, "", time);
        match self.tool {
            DialogueTool::Questions => return render_questions(&parse_questions(&self.arguments), time),
            DialogueTool::Form | DialogueTool::Message => message.append_paragraph(self.arguments["message"].as_str()?),
            DialogueTool::Plan => {
                let details: Value = json::decode_or_default(details).ok()?;
                message.append_paragraph(self.arguments["plan"].as_str().or(details["content"].as_str())?);
            }
            DialogueTool::Findings => message.append_paragraph(render_findings(&self.arguments["findings"])),
        }
        Event::from_non_blank(message)
    }

    /// The user's answers, or the approved plan, in a result's `output` and its `toolResult` in `details`.
    pub fn render_result(
        &self,
        output: Option<&RawValue>,
        details: Option<&RawValue>,
        time: Option<Timestamp>,
    ) -> Option<Event> {
        let output: Value = json::decode_or_default(output).ok()?;
        let details: Value = json::decode_or_default(details).ok()?;
        // `content` is preferred because the client can append reminders to `output`.
        let result =
            [&details["content"], &output["text"], &output[0]["text"], &output].into_iter().find_map(Value::as_str);
        match self.tool {
            DialogueTool::Questions => render_answers(&parse_answers(result?, parse_questions(&self.arguments)), time),
            DialogueTool::Form => render_answers(&parse_form(result?)?, time),
            DialogueTool::Plan => {
                Event::from_non_blank(Message::new(Role::Assistant, details["rawResponse"]["plan"].as_str()?, time))
            }
            DialogueTool::Findings | DialogueTool::Message => None,
        }
    }
}

fn find_tool(name: &str) -> Option<DialogueTool> {
    match name {
        "AskUserQuestion" => Some(DialogueTool::Questions),
        "AskUserForStructuredInput" => Some(DialogueTool::Form),
        "ExitPlanMode" => Some(DialogueTool::Plan),
        "ReportFindings" => Some(DialogueTool::Findings),
        "SendUserMessage" => Some(DialogueTool::Message),
        _ => None,
    }
}

/// Parses lines of the form ` · QUESTION → ANSWER`. Any other `result` means that the user did not answer.
fn parse_answers(result: &str, mut questions: Vec<Question>) -> Vec<Answer> {
    let entries = format!("\n {}", result.trim_start());
    if !entries.starts_with(ANSWER_BULLET) {
        return Vec::new();
    }
    // Older results do not repeat the arguments of their call.
    if questions.is_empty() {
        for (question, _) in entries.split(ANSWER_BULLET).filter_map(|entry| entry.split_once(ANSWER_ARROW)) {
            questions.push(Question { text: question.into(), ..Question::default() });
        }
    }
    let format_label = |question: &str| [ANSWER_BULLET, question, ANSWER_ARROW].concat();
    split_answers(&entries, &questions, format_label, |answer| vec![answer.into()])
}

fn parse_form(result: &str) -> Option<Vec<Answer>> {
    let encoded_json = text::find_between(result, FORM_PREFIX, "\n```")?;
    let mut answers = Vec::new();
    for (question, value) in json::parse_document::<serde_json::Map<String, Value>>(encoded_json.as_bytes()).ok()? {
        let is_nested = value.is_object() || value[0].is_object();
        let values = if is_nested { vec![value.to_string()] } else { parse_answer_values(&value) };
        answers.push(Answer { question, values });
    }
    Some(answers)
}
