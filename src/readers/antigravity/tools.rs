//! Dialogue outside prompts and replies: questions, plans, review comments, and feedback on a denied call.
//!
//! Each type is deserialized from an export, and has a `decode` for the same message in protobuf.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::Event;
use crate::readers::questions::{Answer, Question, match_answers, render_answers, render_questions};
use crate::support::json;
use crate::support::protobuf::{self, Message as Proto};

fn decode_repeated<T>(message: &Proto, field_number: u64, decode: impl Fn(&Proto) -> Result<T>) -> Result<Vec<T>> {
    message.iter_repeated(field_number).map(|bytes| decode(&Proto::parse(bytes)?)).collect()
}

/// The assistant's message for a call that writes a plan for the user's review.
pub fn parse_plan(tool_name: &str, arguments: &str, time: Option<Timestamp>) -> Option<Event> {
    if tool_name != "write_to_file" || !arguments.contains("\"ArtifactMetadata\"") {
        return None;
    }
    let arguments: Value = json::parse_document(arguments.as_bytes()).ok()?;
    let metadata = &arguments["ArtifactMetadata"];
    if metadata["RequestFeedback"] != true && metadata["ArtifactType"] != "implementation_plan" {
        return None;
    }
    Event::from_non_blank(Message::new(Role::Assistant, arguments["CodeContent"].as_str()?, time))
}

/// The questions of a step or a request, or the answers of a response.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuestionList {
    #[serde(alias = "responses")]
    questions: Vec<QuestionEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuestionEntry {
    question: String,
    options: Vec<Choice>,
    selected_option_ids: Vec<String>,
    write_in_response: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    id: String,
    text: String,
}

impl QuestionList {
    pub fn decode(list: &Proto) -> Result<Self> {
        let questions = decode_repeated(list, 1, |entry| {
            Ok(QuestionEntry {
                question: entry.get_text(1),
                options: decode_repeated(entry, 2, |choice| {
                    Ok(Choice { id: choice.get_text(1), text: choice.get_text(2) })
                })?,
                selected_option_ids: entry.iter_repeated(4).map(protobuf::decode_text).collect(),
                write_in_response: entry.get_text(5),
            })
        })?;
        Ok(Self { questions })
    }

    /// The message with these questions, and the one with the answers in `responses`, which has the same order.
    fn render(&self, responses: &Self, time: Option<Timestamp>) -> Vec<Event> {
        let mut questions = Vec::new();
        let mut answers = Vec::new();
        for (index, entry) in self.questions.iter().enumerate() {
            let options = entry.options.iter().map(|choice| choice.text.clone()).collect();
            questions.push(Question { id: None, text: entry.question.clone(), options });
            let mut values = Vec::new();
            if let Some(response) = responses.questions.get(index) {
                let selected = entry.options.iter().filter(|choice| response.selected_option_ids.contains(&choice.id));
                values.extend(selected.map(|choice| choice.text.clone()));
                values.push(response.write_in_response.clone());
            }
            answers.push(Answer { question: entry.question.clone(), values });
        }
        [render_questions(&questions, time), render_answers(&answers, time)].into_iter().flatten().collect()
    }
}

/// A dialog that a tool's step opened, and the user's response.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Interaction {
    request: Dialog,
    response: Dialog,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Dialog {
    ask_question: QuestionList,
    permission: Permission,
    elicitation: Elicitation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permission {
    user_deny_instruction: String,
}

/// A form of an MCP server. Its prompt is the server's text, and so only the user's input is read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Elicitation {
    content_json: String,
}

impl Interaction {
    pub fn decode_all(step: &Proto) -> Result<Vec<Self>> {
        decode_repeated(step, 147, |interaction| {
            let questions = QuestionList::decode(&interaction.get_message(1)?.get_message(22)?)?;
            let response = interaction.get_message(2)?;
            Ok(Self {
                request: Dialog { ask_question: questions, ..Dialog::default() },
                response: Dialog {
                    ask_question: QuestionList::decode(&response.get_message(22)?)?,
                    permission: Permission { user_deny_instruction: response.get_message(21)?.get_text(5) },
                    elicitation: Elicitation { content_json: response.get_message(20)?.get_text(2) },
                },
            })
        })
    }
}

/// The messages of a tool's step. `questions` is empty unless the tool is the question tool.
pub fn render_interactions(
    questions: &QuestionList,
    interactions: &[Interaction],
    time: Option<Timestamp>,
) -> Vec<Event> {
    let mut events = questions.render(questions, time);
    for Interaction { request, response } in interactions {
        if questions.questions.is_empty() {
            events.extend(request.ask_question.render(&response.ask_question, time));
        }
        let feedback = Message::new(Role::User, &response.permission.user_deny_instruction, time);
        events.extend(Event::from_non_blank(feedback));
        let fields = json::parse_document(response.elicitation.content_json.as_bytes()).unwrap_or_default();
        events.extend(render_answers(&match_answers(&[], &fields), time));
    }
    events
}

/// The comments that the user attached to a prompt.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReviewComments {
    artifact_comments: Vec<ArtifactComment>,
    file_diff_comments: Vec<FileComments>,
    file_comments: Vec<FileComments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ArtifactComment {
    comment: String,
    selections: SelectionList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SelectionList {
    selections: Vec<ArtifactSelection>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ArtifactSelection {
    text_selection: Selection,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileComments {
    file_uri: String,
    #[serde(alias = "diffCommentInfos")]
    file_comment_infos: Vec<LineComment>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LineComment {
    comment: String,
    #[serde(alias = "modifiedSelection")]
    selection: Selection,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selection {
    content: String,
}

impl Selection {
    fn decode(parent: &Proto, field_number: u64) -> Result<Self> {
        Ok(Self { content: parent.get_message(field_number)?.get_text(1) })
    }
}

impl FileComments {
    /// The comments are in the field `list_field` of `file`, and the text of each in its field `text_field`.
    fn decode(file: &Proto, list_field: u64, text_field: u64) -> Result<Self> {
        let file_comment_infos = decode_repeated(file, list_field, |info| {
            Ok(LineComment { comment: info.get_text(text_field), selection: Selection::decode(info, 2)? })
        })?;
        Ok(Self { file_uri: file.get_text(1), file_comment_infos })
    }
}

impl ReviewComments {
    pub fn decode(input: &Proto) -> Result<Self> {
        let artifact_comments = decode_repeated(input, 7, |artifact| {
            let selections = decode_repeated(&artifact.get_message(6)?, 1, |selection| {
                Ok(ArtifactSelection { text_selection: Selection::decode(selection, 1)? })
            })?;
            Ok(ArtifactComment { comment: artifact.get_text(4), selections: SelectionList { selections } })
        })?;
        Ok(Self {
            artifact_comments,
            file_diff_comments: decode_repeated(input, 10, |file| FileComments::decode(file, 3, 3))?,
            file_comments: decode_repeated(input, 11, |file| FileComments::decode(file, 2, 1))?,
        })
    }

    /// Appends each comment to `message`, after a quotation of what it refers to.
    pub fn append_comments(&self, message: &mut Message) {
        for artifact in &self.artifact_comments {
            let selections = artifact.selections.selections.iter().map(|selection| &*selection.text_selection.content);
            append_comment(message, selections, &artifact.comment);
        }
        for file in self.file_diff_comments.iter().chain(&self.file_comments) {
            for info in &file.file_comment_infos {
                append_comment(message, [&*file.file_uri, &info.selection.content], &info.comment);
            }
        }
    }
}

fn append_comment<'a>(message: &mut Message, subjects: impl IntoIterator<Item = &'a str>, comment: &str) {
    if !comment.trim().is_empty() {
        let quotation: Vec<String> =
            subjects.into_iter().flat_map(str::lines).map(|line| format!("> {line}")).collect();
        message.append_paragraph(quotation.join("\n"));
        message.append_paragraph(comment);
    }
}
