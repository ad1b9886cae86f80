//! Separating the user's input from the text that OpenCode 2 adds to a prompt.

use crate::readers::Event;
use crate::support::text;

const SUBAGENT_PREFIX: &str = "You are a subagent spawned by another session.\n";
const FILE_START: &str = "\n\n<file name=\"";
const FILE_END: &str = "\n</file>";
/// The migration from version 1 appends this for each attachment whose content is not in the database.
const PLACEHOLDER_START: &str = "[Attachment unavailable after migration: ";

/// The user's part of `prompt`, and an event for each piece of client text.
pub fn strip_client_text(prompt: &str) -> (&str, Vec<Event>) {
    let mut events = Vec::new();
    let mut rest = prompt;
    if let Some(request) = rest.strip_prefix(SUBAGENT_PREFIX) {
        rest = request;
        events.push(Event::CONTEXT);
    }
    while let Some(before) = strip_last_file(rest).or_else(|| strip_last_placeholder(rest)) {
        rest = before;
        events.push(Event::DROPPED_ATTACHMENT);
    }
    (rest, events)
}

fn strip_last_file(prompt: &str) -> Option<&str> {
    let (before, file) = prompt.strip_suffix(FILE_END)?.rsplit_once(FILE_START)?;
    let (header, content) = file.split_once('\n')?;
    // After an earlier end tag, the text may be the user's.
    (header.ends_with("\">") && !content.contains(FILE_END)).then_some(before)
}

fn strip_last_placeholder(prompt: &str) -> Option<&str> {
    let body = prompt.strip_suffix(")]")?;
    let (before, paragraph) = body.rsplit_once("\n\n").unwrap_or(("", body));
    (paragraph.starts_with(PLACEHOLDER_START) && !paragraph.contains('\n')).then_some(before)
}

/// The `/goal` command for which the client generated `prompt`.
pub fn parse_goal_command(prompt: &str) -> Option<String> {
    let objective = text::find_between(prompt, "<untrusted_objective>\n", "\n</untrusted_objective>")?;
    Some(format!("/goal {}", objective.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")))
}

#[cfg(test)]
mod tests {
    use super::strip_client_text;

    #[test]
    fn only_trailing_attachments_are_stripped() {
        let file = "\n\n<file name=\"a.txt\">\napples\n</file>";
        assert_eq!(strip_client_text(&format!("Compare.{file}{file}")).0, "Compare.");
        let interleaved = format!("Compare{file}\n\nwith");
        assert_eq!(strip_client_text(&format!("{interleaved}{file}")).0, interleaved);
        let unbalanced = format!("{interleaved}\n</file>");
        assert_eq!(strip_client_text(&unbalanced).0, unbalanced);
    }
}
