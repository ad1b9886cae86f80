//! Elicitations: the forms through which an extension asks the user for input.

use jiff::Timestamp;
use serde_json::Value;

use crate::readers::Event;
use crate::readers::questions::{Answer, Question, parse_answer_values, render_answers, render_questions};

/// The questions or the answers in the `data` of an `actionRequired` block.
pub fn parse_elicitation(action: &Value, time: Option<Timestamp>) -> Option<Event> {
    match action["actionType"].as_str()? {
        "elicitation" => {
            let mut questions = vec![Question { text: action["message"].as_str()?.into(), ..Question::default() }];
            for (name, field) in action["requested_schema"]["properties"].as_object().into_iter().flatten() {
                let text = field["description"].as_str().or(field["title"].as_str()).unwrap_or(name);
                questions.push(Question { id: None, text: text.into(), options: parse_answer_values(&field["enum"]) });
            }
            render_questions(&questions, time)
        }
        "elicitationResponse" => {
            let mut answers = Vec::new();
            for (name, value) in action["user_data"].as_object()? {
                answers.push(Answer { question: name.clone(), values: parse_answer_values(value) });
            }
            render_answers(&answers, time)
        }
        _ => None,
    }
}
