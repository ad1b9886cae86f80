//! Answers that a client stores only as one text, each after a label that repeats its question.

use super::questions::{Answer, Question};

/// Each question costs one search of the text. Clients accept far fewer in one call.
const MAX_QUESTION_COUNT: usize = 64;

/// Splits `text` at `format_label(question)` of each of `questions`, and decodes each part with `parse_values`.
///
/// Nothing is escaped in `text`, so only the labels delimit an answer. Text before the first matching label is an
/// additional answer.
pub fn split_answers(
    text: &str,
    questions: &[Question],
    format_label: impl Fn(&str) -> String,
    parse_values: impl Fn(&str) -> Vec<String>,
) -> Vec<Answer> {
    let mut answers = Vec::new();
    let mut label_spans = Vec::new();
    for (index, question) in questions.iter().take(MAX_QUESTION_COUNT).enumerate() {
        answers.push(Answer { question: question.text.clone(), values: Vec::new() });
        let label = format_label(&question.text);
        if let Some(start) = text.find(&label) {
            label_spans.push((start, start + label.len(), index));
        }
    }
    label_spans.sort_unstable();
    let mut end = text.len();
    for (label_start, label_end, index) in label_spans.into_iter().rev() {
        if let Some(part) = text.get(label_end..end) {
            answers[index].values = parse_values(part);
            end = label_start;
        }
    }
    if !text[..end].trim().is_empty() {
        answers.push(Answer { question: String::new(), values: vec![text[..end].to_owned()] });
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_test_answers(text: &str) -> Vec<String> {
        let questions = ["A?", "B?"].map(|text| Question { text: text.into(), ..Question::default() });
        let answers = split_answers(text, &questions, |question| format!(";{question}="), |part| vec![part.into()]);
        answers.iter().map(|answer| answer.values.concat()).collect()
    }

    #[test]
    fn answers_follow_the_order_of_the_questions_and_keep_their_punctuation() {
        assert_eq!(split_test_answers(";B?=x;y=z;A?=1"), ["1", "x;y=z"]);
        assert_eq!(split_test_answers(";B?=x"), ["", "x"]);
    }

    #[test]
    fn text_without_a_matching_label_is_kept() {
        assert_eq!(split_test_answers(";C?=x;A?=1"), ["1", "", ";C?=x"]);
    }
}
