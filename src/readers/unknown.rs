//! Deciding whether a record of an unknown type can contain dialogue.
//!
//! Clients add record types with most releases. One that contains only identifiers, paths, numbers and flags is
//! counted. One that contains free text also blocks a move.

use serde_json::Value;

use super::Event;
use super::key_paths::list_key_paths;
use crate::support::json;

/// A longer token is encoded content, such as an image.
const MAX_IDENTIFIER_LENGTH: usize = 200;
const MAX_PATH_LENGTH: usize = 4096;
const IDENTIFIER_PUNCTUATION: &str = "_-.:/\\@+=#%~&*";

/// Under a key with one of these suffixes, even a single ASCII token is free text.
const TEXT_KEY_SUFFIXES: [&str; 24] = [
    "answer",
    "body",
    "caption",
    "choice",
    "comment",
    "content",
    "feedback",
    "goal",
    "input",
    "instruction",
    "message",
    "note",
    "objective",
    "plan",
    "prompt",
    "query",
    "question",
    "reply",
    "request",
    "response",
    "summary",
    "text",
    "transcript",
    "word",
];
/// Under a key with one of these suffixes, a path may contain spaces and non-ASCII characters.
const PATH_KEY_SUFFIXES: [&str; 9] =
    ["cwd", "dir", "directory", "file", "folder", "path", "root", "workspace", "worktree"];

/// Clears `has_text` of each [`Event::Unknown`] in `events` whose JSON in `record` contains no free text, and sets
/// its `key_paths`.
///
/// If the type names array elements, such as content blocks, only those are inspected; otherwise the entire record is.
pub fn classify_unknown(events: &mut [Event], record: &[u8]) {
    if !events.iter().any(|event| matches!(event, Event::Unknown { .. })) {
        return;
    }
    let Ok(record) = json::parse_document::<Value>(record) else { return };
    let record_has_text = has_free_text("", &record);
    let mut has_text_by_type = foldhash::HashMap::default();
    index_elements(&record, &mut has_text_by_type);
    let mut record_key_paths = Some(list_key_paths(&record));
    for event in events {
        if let Event::Unknown { kind, has_text, key_paths } = event {
            // A record can have any number of unknown blocks, and one copy describes it.
            *key_paths = record_key_paths.take().unwrap_or_default();
            *has_text = has_text_by_type.get(kind.as_str()).copied().unwrap_or(record_has_text);
        }
    }
}

/// Maps the `type` of each object in an array to whether any object of that type contains free text.
fn index_elements<'a>(value: &'a Value, has_text_by_type: &mut foldhash::HashMap<&'a str, bool>) {
    match value {
        Value::Array(items) => {
            for item in items {
                if let Some(kind) = item.get("type").and_then(Value::as_str) {
                    *has_text_by_type.entry(kind).or_default() |= has_free_text("", item);
                }
                index_elements(item, has_text_by_type);
            }
        }
        Value::Object(fields) => {
            // If an element has the same type as its record, the entire record is still inspected.
            for field in fields.values() {
                index_elements(field, has_text_by_type);
            }
            if let Some(has_text) =
                value.get("type").and_then(Value::as_str).and_then(|kind| has_text_by_type.get_mut(kind))
            {
                *has_text |= has_free_text("", value);
            }
        }
        _ => {}
    }
}

fn has_free_text(key: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => is_free_text(key, text),
        Value::Array(items) => items.iter().any(|item| has_free_text(key, item)),
        Value::Object(fields) => fields.iter().any(|(key, field)| is_free_text("", key) || has_free_text(key, field)),
        _ => false,
    }
}

fn is_free_text(key: &str, text: &str) -> bool {
    if text.trim().is_empty() {
        return false;
    }
    if has_key_suffix(key, &TEXT_KEY_SUFFIXES) {
        return uuid::Uuid::try_parse(text).is_err();
    }
    if has_key_suffix(key, &PATH_KEY_SUFFIXES) {
        let has_separator = text.contains(['/', '\\']) || !text.contains(' ') && text.contains('.');
        if has_separator && text.len() <= MAX_PATH_LENGTH && !text.contains('\n') {
            return false;
        }
    }
    !is_identifier(text) && !is_absolute_path(text)
}

fn is_identifier(text: &str) -> bool {
    text.len() <= MAX_IDENTIFIER_LENGTH
        && text.chars().all(|character| character.is_ascii_alphanumeric() || IDENTIFIER_PUNCTUATION.contains(character))
}

/// Requires two separators and no whitespace, so that a command such as `/目标 …` is not classified as a path.
fn is_absolute_path(text: &str) -> bool {
    let is_absolute = text.starts_with(['/', '~', '\\']) || text.get(1..2) == Some(":");
    is_absolute
        && text.len() <= MAX_PATH_LENGTH
        && text.matches(['/', '\\']).count() >= 2
        && text.chars().all(|character| character.is_alphanumeric() || IDENTIFIER_PUNCTUATION.contains(character))
        && text.split(['/', '\\']).all(|component| component.len() <= 255)
        && !text.starts_with("/9j/") // A JPEG in base64.
}

/// Whether the last component of a camelCase or snake_case `key`, in singular or plural, is one of `suffixes`.
pub(super) fn has_key_suffix(key: &str, suffixes: &[&str]) -> bool {
    let key = key.rsplit(['_', '-', '.']).next().unwrap_or(key);
    let has_lowercase = key.contains(|character: char| character.is_ascii_lowercase());
    let start =
        if has_lowercase { key.rfind(|character: char| character.is_ascii_uppercase()).unwrap_or(0) } else { 0 };
    let suffix = key[start..].to_ascii_lowercase();
    suffixes.contains(&suffix.as_str()) || suffix.strip_suffix('s').is_some_and(|singular| suffixes.contains(&singular))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_classified_as_text(record: &str) -> bool {
        let mut events = [Event::from_unknown_type("new")];
        classify_unknown(&mut events, record.as_bytes());
        matches!(events[0], Event::Unknown { has_text: true, .. })
    }

    #[test]
    fn identifiers_paths_numbers_and_flags_are_not_free_text() {
        for record in [
            r#"{"type":"new","messageId":"msg_01","epoch":3,"keys":["a1b2"],"pinned":true,"text":"","note":null}"#,
            r#"{"type":"new","cwd":"/home/dev/我的 shop","at":"2027-01-02T12:00:00.000Z","to":"C:\\work\\商店"}"#,
            r#"{"type":"old","content":[{"type":"text","text":"Two words."},{"type":"new","to":{"model":"m-1"}}]}"#,
        ] {
            assert!(!is_classified_as_text(record), "{record}");
        }
    }

    #[test]
    fn free_text_is_detected_in_any_language_and_position() {
        for record in [
            r#"{"type":"new","x":"never delete uploads"}"#,
            r#"{"type":"new","x":"不要删除上传"}"#,
            r#"{"type":"new","x":[{"y":"нет"}]}"#,
            r#"{"type":"new","userAnswers":["Postgres"]}"#,
            r#"{"type":"new","x":{"Which database?":1}}"#,
            r#"{"type":"new","x":"/srv/shop is the data directory"}"#,
            r#"{"type":"new","items":[{"type":"new"}],"x":"two words"}"#,
            r#"{"type":"old","content":[{"type":"new"},{"type":"new","text":"yes"}]}"#,
            r#"{"type":"new","x":"truncated"#,
        ] {
            assert!(is_classified_as_text(record), "{record}");
        }
        assert!(is_classified_as_text(&format!(r#"{{"type":"new","x":"{}"}}"#, "QUJD".repeat(100))));
    }
}
