//! Extracting the user's input from the tags around it in the API history.

const USER_TAGS: [&str; 4] = ["task", "user_message", "feedback", "answer"];
/// Text that the client inserts, which is not searched for [`USER_TAGS`].
const CONTEXT_TAGS: [&str; 6] = [
    "environment_details",
    "file_content",
    "folder_content",
    "url_content",
    "explicit_instructions",
    "system-reminder",
];

/// The content of each of the [`USER_TAGS`] in `text`.
pub fn extract_user_input(mut text: &str) -> Vec<&str> {
    let mut inputs = Vec::new();
    while let Some((_, rest)) = text.split_once('<') {
        text = rest;
        let Some(tag) = USER_TAGS.iter().chain(&CONTEXT_TAGS).find(|tag| starts_with_tag_name(rest, tag)) else {
            continue;
        };
        let Some((element, after)) = rest.split_once(&format!("</{tag}>")) else { break };
        if USER_TAGS.contains(tag)
            && let Some((_, content)) = element.split_once('>')
        {
            inputs.push(content.trim());
        }
        text = after;
    }
    inputs
}

fn starts_with_tag_name(text: &str, tag: &str) -> bool {
    text.strip_prefix(tag).is_some_and(|rest| rest.starts_with(['>', ' ']))
}
