//! Decoding a tool's output, or its end without the rest.

use serde_json::Value;

use crate::support::json::parse_document;

/// Much more than a handoff quotes, so that redaction sees the start of a private key that ends in the quoted part.
const MAX_TAIL_BYTES: usize = 6 << 10;

/// The last complete lines of `output`. If the last line alone is too long, its last complete words.
pub(crate) fn extract_output_tail(output: &str) -> String {
    let output = output.trim_end();
    match output.len().checked_sub(MAX_TAIL_BYTES) {
        Some(start @ 1..) => drop_partial_start(&output[output.ceil_char_boundary(start)..]).to_owned(),
        _ => output.to_owned(),
    }
}

/// The text before the last line of `output`, and that line, which is where many clients put a command's status.
pub(crate) fn split_last_line(output: &str) -> (&str, &str) {
    output.rsplit_once('\n').map_or(("", output), |(body, last_line)| (body.trim_end(), last_line))
}

/// A fragment of a secret would not be redacted.
fn drop_partial_start(tail: &str) -> &str {
    tail.split_once('\n').or_else(|| tail.split_once(' ')).map_or("", |(_, rest)| rest)
}

/// [`extract_output_tail`] for JSON that has not been validated: a string, or an array of blocks with `text`.
/// `None` if it is invalid, or of another type.
pub(crate) fn decode_json_tail(json: &str) -> Option<String> {
    if let Some(tail) = decode_string_suffix(json) {
        return Some(tail.trim_end().to_owned());
    }
    Some(extract_output_tail(&decode_json_output(json)?))
}

/// [`decode_json_tail`] for the complete output.
pub(crate) fn decode_json_output(json: &str) -> Option<String> {
    // A client can truncate output within a surrogate pair.
    let mut output = match parse_document(json.as_bytes()).ok()? {
        Value::String(text) => text,
        Value::Array(blocks) => Vec::from_iter(blocks.iter().filter_map(|block| block["text"].as_str())).join("\n"),
        _ => return None,
    };
    output.truncate(output.trim_end().len());
    Some(output)
}

/// For a long JSON string, the text after a line break that is about [`MAX_TAIL_BYTES`] before its end.
fn decode_string_suffix(json: &str) -> Option<String> {
    let content = json.strip_prefix('"')?;
    let window = &content[content.ceil_char_boundary(content.len().checked_sub(MAX_TAIL_BYTES)?)..];
    // `\\n` is an escaped backslash before the letter.
    let mut escapes = window.match_indices("\\n").map(|(offset, _)| offset);
    let offset = escapes.find(|&offset| offset > 0 && window.as_bytes()[offset - 1] != b'\\')?;
    if offset > MAX_TAIL_BYTES / 8 {
        return None;
    }
    serde_json::from_str(&["\"", &window[offset + 2..]].concat()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tail_is_a_suffix_that_starts_at_a_line_or_a_word() {
        for unit in ["é \"quoted\" C:\\new\n", "word ", "行\n"] {
            let output = unit.repeat(5000) + "last";
            for json in [json!(output), json!([{"type": "text", "text": output}])] {
                let tail = decode_json_tail(&json.to_string()).unwrap();
                assert!((MAX_TAIL_BYTES / 2..=MAX_TAIL_BYTES).contains(&tail.len()), "{unit}: {}", tail.len());
                assert!(output.ends_with(&tail) && tail.starts_with(unit), "{unit}");
            }
        }
    }
}
