//! The diff of an edit, from the argument names that clients have in common.

use std::time::Duration;

use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

/// The names are compared without case and underscores.
const OLD_TEXT_ARGUMENTS: [&str; 8] =
    ["oldstring", "oldtext", "oldstr", "oldcontent", "search", "targetcontent", "before", "old"];
const NEW_TEXT_ARGUMENTS: [&str; 17] = [
    "newstring",
    "newtext",
    "newstr",
    "newcontent",
    "newsource",
    "replace",
    "replacementcontent",
    "after",
    "new",
    "content",
    "contents",
    "filetext",
    "codecontent",
    "codeedit",
    "inserttext",
    "text",
    "changes",
];
const EDIT_LIST_ARGUMENTS: [&str; 4] = ["edits", "edit", "replacementchunks", "replacements"];
const PATCH_ARGUMENTS: [&str; 5] = ["diff", "patch", "patchtext", "input", "content"];
/// After this time the algorithm approximates, so that a large rewrite does not take quadratic time.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);

/// The diff of a call of `tool` that changes `path`, if `fields`, its arguments, contain the change.
pub(super) fn derive_diff(tool: &str, path: &str, fields: &Map<String, Value>) -> Option<String> {
    // The file that a write creates can itself be a patch.
    let patch_arguments = if tool.to_ascii_lowercase().contains("write") { &[][..] } else { &PATCH_ARGUMENTS };
    for patch in patch_arguments.iter().filter_map(|name| find_text(fields, &[name])) {
        if is_patch(patch) {
            return Some(patch.trim_end().into());
        }
        if let replacements @ [_, ..] = &parse_replacement_blocks(patch)[..] {
            return Some(format_diff(path, replacements));
        }
    }
    let replacements: Vec<(&str, &str)> = match find_field(fields, &EDIT_LIST_ARGUMENTS) {
        Some(Value::Array(edits)) => edits.iter().filter_map(Value::as_object).filter_map(find_replacement).collect(),
        Some(Value::Object(edit)) => Vec::from_iter(find_replacement(edit)),
        _ => Vec::from_iter(find_replacement(fields)),
    };
    if replacements.is_empty() { None } else { Some(format_diff(path, &replacements)) }
}

/// Whether `text` is a unified diff, or a patch in the format of `apply_patch`.
pub(super) fn is_patch(text: &str) -> bool {
    let text = text.trim_start();
    ["*** Begin Patch", "*** Add File: ", "*** Update File: ", "diff --git ", "Index: ", "@@ "]
        .iter()
        .any(|prefix| text.starts_with(prefix))
        || (text.starts_with("--- ") && text.contains("\n+++ "))
}

/// One hunk for each pair of old and new text. Arguments have no line numbers, so the hunk headers have none either.
pub(crate) fn format_diff(path: &str, replacements: &[(&str, &str)]) -> String {
    let mut diff = format!("--- {path}\n+++ {path}");
    for (old_text, new_text) in replacements {
        diff.push_str("\n@@");
        let [old_lines, new_lines] = [old_text, new_text].map(|text| Vec::from_iter(text.lines()));
        for change in TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old_lines, &new_lines).iter_all_changes()
        {
            let prefix = match change.tag() {
                ChangeTag::Equal => "\n ",
                ChangeTag::Delete => "\n-",
                ChangeTag::Insert => "\n+",
            };
            diff.extend([prefix, change.value()]);
        }
    }
    diff
}

/// A write has no old text.
fn find_replacement(fields: &Map<String, Value>) -> Option<(&str, &str)> {
    Some((find_text(fields, &OLD_TEXT_ARGUMENTS).unwrap_or_default(), find_text(fields, &NEW_TEXT_ARGUMENTS)?))
}

/// The old and the new text of each block of the form `<<<<<<< SEARCH`, `=======`, `>>>>>>> REPLACE`.
fn parse_replacement_blocks(text: &str) -> Vec<(&str, &str)> {
    let mut replacements = Vec::new();
    let mut old_text = None;
    let mut section_start = None;
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        let section = section_start.map(|start| &text[start..offset]);
        offset += line.len();
        let marker = line.trim_end();
        let is_before_separator = section.is_some() && old_text.is_none();
        // Roo Code puts line numbers and a line of dashes before the old text.
        if matches!(marker, "<<<<<<< SEARCH" | "------- SEARCH")
            || (marker == "-------" && section.is_some_and(|section| section.starts_with(":start_line:")))
        {
            (old_text, section_start) = (None, Some(offset));
        } else if marker == "=======" && is_before_separator {
            (old_text, section_start) = (section, Some(offset));
        } else if matches!(marker, ">>>>>>> REPLACE" | "+++++++ REPLACE") {
            replacements.extend(old_text.take().zip(section));
            section_start = None;
        }
    }
    replacements
}

fn find_text<'a>(fields: &'a Map<String, Value>, names: &[&str]) -> Option<&'a str> {
    find_field(fields, names)?.as_str()
}

fn find_field<'a>(fields: &'a Map<String, Value>, names: &[&str]) -> Option<&'a Value> {
    let is_named = |key: &str, name: &str| {
        key.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase()).eq(name.bytes())
    };
    names.iter().find_map(|name| fields.iter().find(|(key, _)| is_named(key, name))).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_of_edit_has_a_diff() {
        for (arguments, expected) in [
            (json!({"old_string": "a\nb", "new_string": "a\nc"}), "@@\n a\n-b\n+c"),
            (json!({"content": "a\n"}), "@@\n+a"),
            (
                json!({"edits": [{"oldText": "a", "newText": ""}, {"oldText": "b", "newText": "c"}]}),
                "@@\n-a\n@@\n-b\n+c",
            ),
            (json!({"diff": "------- SEARCH\na\n=======\nb\n+++++++ REPLACE"}), "@@\n-a\n+b"),
            (json!({"diff": "<<<<<<< SEARCH\n:start_line:3\n-------\na\n=======\nb\n>>>>>>> REPLACE"}), "@@\n-a\n+b"),
        ] {
            let diff = derive_diff("edit", "a.py", arguments.as_object().unwrap());
            assert_eq!(diff, Some(format!("--- a.py\n+++ a.py\n{expected}")));
        }
    }
}
