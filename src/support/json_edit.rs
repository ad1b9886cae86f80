//! Replaces values in JSON text, and preserves every other byte.

use std::ops::Range;

use super::json_prefix::JsonPrefix;

/// Replaces the string at each of `key_paths` with the result of `map`, unless that is `None`. The keys of a path are
/// separated by `.`, and `*` matches every child. `None` if nothing changes.
pub fn replace_strings(json: &[u8], key_paths: &[&str], map: impl Fn(&str) -> Option<String>) -> Option<Vec<u8>> {
    let mut replacements: Vec<(Range<usize>, String)> = Vec::new();
    for key_path in key_paths {
        let mut values = vec![JsonPrefix::new(json)];
        for key in key_path.split('.') {
            values = match key {
                "*" => values.into_iter().flat_map(JsonPrefix::iter_children).collect(),
                _ => values.into_iter().filter_map(|value| value.get(key)).collect(),
            };
        }
        for value in values {
            if let Some(old_text) = value.decode::<String>()
                && let Some(new_text) = map(&old_text).filter(|new_text| *new_text != old_text)
                && let Some(range) = value.get_complete_bytes().and_then(|bytes| json.subslice_range(bytes))
            {
                replacements.push((range.into(), serde_json::Value::String(new_text).to_string()));
            }
        }
    }
    if replacements.is_empty() {
        return None;
    }
    replacements.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut edited = json.to_vec();
    for (range, text) in replacements {
        edited.splice(range, text.into_bytes());
    }
    Some(edited)
}

#[cfg(test)]
mod tests {
    use super::replace_strings;

    #[test]
    fn only_the_named_strings_change() {
        let json = r#"{"text": "/a", "n": 1.50, "cwd" : "/a", "x": {"p": {"cwd": "/a"}, "q": [{"cwd": "/a"}]}}"#;
        let edited = replace_strings(json.as_bytes(), &["cwd", "n", "x.*.cwd"], |_| Some(r"C:\b".into())).unwrap();
        let expected =
            r#"{"text": "/a", "n": 1.50, "cwd" : "C:\\b", "x": {"p": {"cwd": "C:\\b"}, "q": [{"cwd": "/a"}]}}"#;
        assert_eq!(str::from_utf8(&edited).unwrap(), expected);
        assert_eq!(replace_strings(json.as_bytes(), &["cwd"], |cwd| Some(cwd.into())), None);
    }
}
