//! The structure of a record without its content, for a bug report.

use std::collections::BTreeSet;

use serde_json::Value;

use super::unknown::has_key_suffix;
use crate::manifest::MAX_KEY_PATHS;

const MAX_KEY_LENGTH: usize = 40;
/// More digits indicate an ID or a secret.
const MAX_KEY_DIGITS: usize = 3;
/// An object under a key with one of these suffixes has data as its keys.
const MAP_KEY_SUFFIXES: [&str; 10] =
    ["answer", "arg", "argument", "env", "file", "header", "input", "parameter", "path", "variable"];

/// The path and JSON type of each leaf, such as `message.content[].text: string`. A key that may be data is `*`.
pub fn list_key_paths(record: &Value) -> Box<[String]> {
    let mut key_paths = BTreeSet::new();
    collect_key_paths(record, "", false, &mut key_paths);
    key_paths.into_iter().collect()
}

fn collect_key_paths(value: &Value, path: &str, has_data_keys: bool, key_paths: &mut BTreeSet<String>) {
    if key_paths.len() >= MAX_KEY_PATHS {
        return;
    }
    let type_name = match value {
        Value::Array(items) if !items.is_empty() => {
            let item_path = format!("{path}[]");
            return items.iter().for_each(|item| collect_key_paths(item, &item_path, false, key_paths));
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                let name = if has_data_keys || !is_field_name(key) { "*" } else { key };
                let field_path = if path.is_empty() { name.into() } else { format!("{path}.{name}") };
                collect_key_paths(field, &field_path, name == "*" || has_key_suffix(key, &MAP_KEY_SUFFIXES), key_paths);
            }
            return;
        }
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    key_paths.insert(format!("{path}: {type_name}"));
}

fn is_field_name(key: &str) -> bool {
    key.len() <= MAX_KEY_LENGTH
        && key.starts_with(|character: char| character.is_ascii_lowercase() || "_$".contains(character))
        && key.chars().all(|character| character.is_ascii_alphanumeric() || "_$".contains(character))
        && key.bytes().filter(u8::is_ascii_digit).count() <= MAX_KEY_DIGITS
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::list_key_paths;

    #[test]
    fn values_and_keys_that_may_be_data_are_omitted() {
        let record = json!({
            "type": "new",
            "items": [{"text": "private", "size": 1}, {"text": "other", "tags": []}],
            "answers": {"database": "postgres"},
            "state": {"Which one?": true, "/home/dev/a.rs": true, "ghp_1a2b3c4d": true, "Alice": {"salary": null}},
        });
        let expected = [
            "answers.*: string",
            "items[].size: number",
            "items[].tags: array",
            "items[].text: string",
            "state.*.*: null",
            "state.*: boolean",
            "type: string",
        ];
        assert_eq!(*list_key_paths(&record), expected);
    }
}
