//! The plans, questions and answers inside Warp's tool calls and results.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::Event;
use crate::readers::questions::{Answer, Question, render_answers};
use crate::support::protobuf::{self, Message as ProtoMessage};

/// The field `text_number` of each message in the repeated field `items_number`, as paragraphs.
pub fn join_texts(parent: &ProtoMessage, items_number: u64, text_number: u64) -> Result<String> {
    let texts = parent.iter_repeated(items_number).map(|item| Ok(ProtoMessage::parse(item)?.get_text(text_number)));
    Ok(texts.collect::<Result<Vec<_>>>()?.join("\n\n"))
}

/// The text of a `create_documents` call, which is how Warp writes a plan, or of the older `suggest_plan`.
pub fn parse_plan(call: &ProtoMessage) -> Result<String> {
    if call.has_field(22) {
        return join_texts(&call.get_message(22)?, 1, 1);
    }
    let plan = call.get_message(7)?;
    Ok(format!("{}\n\n{}", plan.get_text(1), join_texts(&plan, 2, 2)?).trim().to_owned())
}

pub fn parse_questions(arguments: &ProtoMessage) -> Result<Vec<Question>> {
    let mut questions = Vec::new();
    for question in arguments.iter_repeated(1) {
        let question = ProtoMessage::parse(question)?;
        let choices = question.get_message(3)?;
        let options = choices
            .iter_repeated(1)
            .map(|option| Ok(ProtoMessage::parse(option)?.get_text(1)))
            .collect::<Result<_>>()?;
        questions.push(Question { id: Some(question.get_text(1)), text: question.get_text(2), options });
    }
    Ok(questions)
}

/// The user's answers, the user's edit of a suggested plan, or a plan as the assistant has revised it.
pub fn parse_result(
    result: &ProtoMessage,
    questions: &mut Vec<Question>,
    time: Option<Timestamp>,
) -> Result<Option<Event>> {
    if result.has_field(7) {
        return Ok(Event::from_non_blank(Message::new(
            Role::User,
            result.get_message(7)?.get_message(2)?.get_text(1),
            time,
        )));
    }
    if result.has_field(25) {
        let documents = join_texts(&result.get_message(25)?.get_message(1)?, 1, 2)?;
        return Ok(Event::from_non_blank(Message::new(Role::Assistant, documents, time)));
    }
    if !result.has_field(36) {
        return Ok(None);
    }
    let mut texts_by_id: HashMap<_, _> = questions.drain(..).map(|question| (question.id, question.text)).collect();
    let mut answers = Vec::new();
    for answer in result.get_message(36)?.get_message(1)?.iter_repeated(1) {
        let answer = ProtoMessage::parse(answer)?;
        let choice = answer.get_message(2)?;
        let values = choice.iter_repeated(1).map(protobuf::decode_text).chain([choice.get_text(2)]).collect();
        answers.push(Answer { question: texts_by_id.remove(&Some(answer.get_text(1))).unwrap_or_default(), values });
    }
    Ok(render_answers(&answers, time))
}
