//! The questions asked with `/btw` and their answers, which Grok stores outside the session's log.

use std::path::Path;

use serde::Deserialize;

use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::timeline::Position;
use crate::readers::{DialogueBuilder, Timeline};
use crate::support::json;
use crate::support::time::Time;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SideQuestion {
    #[serde(default)]
    asked_at: Time,
    question: String,
    answer: Option<String>,
}

/// Inserts each side question of the session in `directory`, with its answer, before the first later user message.
pub fn merge_side_questions(directory: &Path, builder: &mut DialogueBuilder) -> Result<()> {
    let path = directory.join("btw_history.jsonl");
    if !path.is_file() {
        return Ok(());
    }
    let mut side_questions: Vec<SideQuestion> = Vec::new();
    builder.without_hashing(|builder| {
        builder.read_jsonl(&path, |line| json::parse_record(line), |_, record, _| side_questions.push(record))
    })?;
    let insertions = position_side_questions(side_questions, &builder.timeline);
    builder.timeline.insert_messages(insertions);
    Ok(())
}

fn position_side_questions(side_questions: Vec<SideQuestion>, timeline: &Timeline) -> Vec<(Position, Message)> {
    let mut remaining = timeline.positioned_messages().peekable();
    let mut insertions = Vec::new();
    for SideQuestion { asked_at: Time(time), question, answer } in side_questions {
        while remaining.next_if(|(_, message)| message.role == Role::Assistant || message.time <= time).is_some() {}
        let position = remaining.peek().map_or(timeline.get_end(), |(position, _)| *position);
        insertions.push((position, Message::new(Role::User, format!("/btw {question}"), time)));
        insertions.push((position, Message::new(Role::Assistant, answer.unwrap_or_default(), time)));
    }
    insertions
}
