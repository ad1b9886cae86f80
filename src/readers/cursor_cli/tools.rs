//! The question and plan tools in the protobuf encoding of Cursor's CLI.

use serde_json::{Value, json};

use super::fields::{tool_call, tool_invocation};
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::Event;
use crate::readers::dialects::cursor::{DialogueTool, render_result};
use crate::support::protobuf::{self, Message as ProtoMessage};

/// The plan, or the questions and answers, in `call`. Empty for any other tool.
pub fn decode_dialogue(call: &ProtoMessage) -> Result<Vec<Event>> {
    if call.has_field(tool_call::CREATE_PLAN) {
        let plan = call.get_message(tool_call::CREATE_PLAN)?.get_message(tool_invocation::ARGUMENTS)?.get_text(1);
        return Ok(Vec::from_iter(Event::from_non_blank(Message::new(Role::Assistant, plan, None))));
    }
    if !call.has_field(tool_call::ASK_QUESTION) {
        return Ok(Vec::new());
    }
    let invocation = call.get_message(tool_call::ASK_QUESTION)?;
    let arguments = convert_questions(&invocation.get_message(tool_invocation::ARGUMENTS)?)?;
    let result = convert_answers(&invocation.get_message(tool_invocation::RESULT)?)?;
    let mut events = Vec::from_iter(DialogueTool::AskQuestion.render_call(&arguments, None));
    events.extend(render_result(&arguments, &result, None));
    Ok(events)
}

/// The `arguments` of the question tool in their JSON encoding.
fn convert_questions(arguments: &ProtoMessage) -> Result<Value> {
    let mut questions = Vec::new();
    for question in arguments.iter_repeated(2) {
        let question = ProtoMessage::parse(question)?;
        let mut options = Vec::new();
        for option in question.iter_repeated(3) {
            let option = ProtoMessage::parse(option)?;
            options.push(json!({"id": option.get_text(1), "label": option.get_text(2)}));
        }
        questions.push(json!({"id": question.get_text(1), "prompt": question.get_text(2), "options": options}));
    }
    Ok(json!({"questions": questions}))
}

/// The `result` of the question tool in its JSON encoding.
fn convert_answers(result: &ProtoMessage) -> Result<Value> {
    let mut answers = Vec::new();
    for answer in result.get_message(1)?.iter_repeated(1) {
        let answer = ProtoMessage::parse(answer)?;
        let option_ids = Vec::from_iter(answer.iter_repeated(2).map(protobuf::decode_text));
        answers.push(
            json!({"questionId": answer.get_text(1), "selectedOptionIds": option_ids, "freeformText": answer.get_text(3)}),
        );
    }
    Ok(json!({"answers": answers}))
}
