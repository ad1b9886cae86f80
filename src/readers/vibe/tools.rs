//! The questions and answers of `ask_user_question`.

use jiff::Timestamp;
use serde_json::Value;

use crate::readers::Event;
use crate::readers::questions::{Answer, parse_answer_values, parse_questions, render_answers, render_questions};

pub fn is_question_tool(tool_name: &str) -> bool {
    tool_name.trim_prefix("ui.") == "ask_user_question"
}

pub fn decode_questions(arguments: &Value, time: Option<Timestamp>) -> Option<Event> {
    render_questions(&parse_questions(arguments), time)
}

pub fn decode_answers(result: &Value, time: Option<Timestamp>) -> Option<Event> {
    let answers = result["answers"].as_array()?.iter().map(|answer| Answer {
        question: answer["question"].as_str().unwrap_or_default().into(),
        values: parse_answer_values(&answer["answer"]),
    });
    render_answers(&Vec::from_iter(answers), time)
}

/// [`decode_answers`] for a result in which the answers are the `repr` of a Python list of dictionaries.
pub fn decode_python_answers(result: &str) -> Option<Event> {
    let (_, list) = result.split_once("answers: [")?;
    let mut strings = parse_python_strings(list).into_iter();
    let mut answers: Vec<Answer> = Vec::new();
    while let Some(key) = strings.next() {
        match key.as_str() {
            "question" => answers.push(Answer { question: strings.next()?, values: Vec::new() }),
            "answer" => answers.last_mut()?.values.extend(strings.next()),
            _ => {}
        }
    }
    render_answers(&answers, None)
}

/// The values of the string literals in `source`.
fn parse_python_strings(source: &str) -> Vec<String> {
    let mut strings = Vec::new();
    let mut characters = source.chars();
    while let Some(quote) = characters.find(|character| matches!(character, '\'' | '"')) {
        let mut string = String::new();
        while let Some(character) = characters.next().filter(|character| *character != quote) {
            string.extend(if character == '\\' { parse_python_escape(&mut characters) } else { Some(character) });
        }
        strings.push(string);
    }
    strings
}

/// Consumes what follows a backslash.
fn parse_python_escape(characters: &mut std::str::Chars) -> Option<char> {
    let digit_count = match characters.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        character => return Some(character),
    };
    char::from_u32(u32::from_str_radix(&String::from_iter(characters.take(digit_count)), 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::parse_python_strings;

    #[test]
    fn python_literals_are_unescaped() {
        let source = r#"[{'answer': "It's\n\xa0价", 'is_other': True, 'a': '\'"\\'}]"#;
        assert_eq!(parse_python_strings(source), ["answer", "It's\n\u{a0}价", "is_other", "a", "'\"\\"]);
    }
}
