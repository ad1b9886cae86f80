//! JSON arguments and results as text for a person, with strings unescaped.

use serde_json::Value;

const INDENT: &str = "  ";

/// A string as it is, and an object as `key: value` lines. Nested and multi-line values are indented below their key.
pub(crate) fn format_readable(value: &Value) -> String {
    if let Value::String(text) = value {
        return text.clone();
    }
    let mut text = String::new();
    push_members(&mut text, value, 0);
    text.truncate(text.trim_end().len());
    text
}

fn push_members(text: &mut String, value: &Value, depth: usize) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                push_member(text, &format!("{key}:"), field, depth);
            }
        }
        Value::Array(items) => {
            for item in items {
                push_member(text, "-", item, depth);
            }
        }
        Value::Null => {}
        scalar => text.push_str(&scalar.to_string()),
    }
}

fn push_member(text: &mut String, label: &str, value: &Value, depth: usize) {
    let indent = INDENT.repeat(depth);
    text.extend([&indent, label]);
    match value {
        Value::String(string) if string.contains('\n') => {
            text.push('\n');
            for line in string.lines() {
                text.extend([&indent, INDENT, line, "\n"]);
            }
        }
        Value::String(string) => text.extend([" ", string, "\n"]),
        Value::Object(_) | Value::Array(_) => {
            text.push('\n');
            push_members(text, value, depth + 1);
        }
        scalar => text.extend([" ", &scalar.to_string(), "\n"]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn strings_are_unescaped_and_nested_values_are_indented() {
        let arguments = json!({"path": "C:\\a \"b\"", "edits": [{"text": "x\ny", "count": 2}]});
        assert_eq!(
            format_readable(&arguments),
            "path: C:\\a \"b\"\nedits:\n  -\n    text:\n      x\n      y\n    count: 2"
        );
    }
}
