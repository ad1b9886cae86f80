//! The lines that asb adds to a dialogue. Stored sessions contain them, so a released wording stays recognised.

/// Precedes a summary that is written as a user message.
pub(super) const BRANCH_SUMMARY_LABEL: &str = "[Summary of a part of the conversation that was set aside]";
/// The user message before a history that starts with the assistant.
pub(super) const OPENING_PLACEHOLDER: &str = "[The imported conversation begins with the assistant.]";
pub(super) const CONTEXT_RESET_NOTE: &str = "[The context was cleared here.]";

pub(super) const FIRST_REQUEST_LABEL: &str = "The conversation began with this request:";
pub(super) const LATEST_REQUEST_LABEL: &str = "[The latest request before this point:]";
pub(super) const LATEST_REPLY_LABEL: &str = "[The latest reply before this point:]";
/// Separates the head of a quoted text from its tail.
pub(super) const OMISSION_MARKER: &str = "[The middle of this text is left out here.]";

const BOUNDARY_NOTE_PREFIX: &str =
    "[Earlier messages of this conversation are left out here to fit the context. To read them, run: ";
const BOUNDARY_NOTE_WITHOUT_COMMAND: &str =
    "[Earlier messages of this conversation are left out here to fit the context.]";

/// The last line of a boundary that asb adds.
pub(super) fn format_boundary_note(show_command: Option<&str>) -> String {
    match show_command {
        Some(command) => format!("{BOUNDARY_NOTE_PREFIX}{command}]"),
        None => BOUNDARY_NOTE_WITHOUT_COMMAND.into(),
    }
}

pub(super) fn is_boundary_note(line: &str) -> bool {
    line == BOUNDARY_NOTE_WITHOUT_COMMAND
        || line.strip_circumfix(BOUNDARY_NOTE_PREFIX, ']').is_some_and(|command| command.starts_with("asb show "))
}

/// Whether the text after `line` can come from another position of the dialogue than the text before it.
pub(super) fn is_quote_delimiter(line: &str) -> bool {
    [FIRST_REQUEST_LABEL, LATEST_REQUEST_LABEL, LATEST_REPLY_LABEL, OMISSION_MARKER].contains(&line)
        || is_boundary_note(line)
}

/// Whether asb added `line` to a dialogue: a label, a placeholder, a line of a boundary, or a tool note.
pub(super) fn is_generated_line(line: &str) -> bool {
    [BRANCH_SUMMARY_LABEL, OPENING_PLACEHOLDER, CONTEXT_RESET_NOTE].contains(&line)
        || is_quote_delimiter(line)
        || line.strip_circumfix("[tool ", ']').is_some()
}
