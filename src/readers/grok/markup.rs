//! The text that Grok adds to a prompt, and the prompts that it generates.

use super::tools;

const REMINDER_OPEN: &str = "<system-reminder>";
const REMINDER_CLOSE: &str = "</system-reminder>";
const GOAL_PREFIX: &str = "<system-reminder>\nA goal has been set: ";
/// The reminder of `/goal resume` repeats the objective, and has another suffix.
const NEW_GOAL_SUFFIX: &str = "\nStart now.\n</system-reminder>";
const OBJECTIVE_TERMINATORS: [&str; 2] =
    ["\n\nYou are working directly on this goal", "\n\nWork directly on this goal"];
const SCHEDULED_PREFIX: &str = "<system-reminder>\nThis is a scheduled task execution";
const INTERJECTION_PREFIX: &str = "The user sent a message while you were working:\n<user_query>\n";
const REVIEW_PREFIX: &str = "The user approved the plan with the following review comments:\n\n";
const PLAN_APPROVED: &str = "The user approved the plan. Implement the plan in plan.md.";
/// The built-in commands whose argument is not a request to the assistant.
const SETTINGS_COMMANDS: &str = "\
    /compact /always-approve /yolo /flush /dream /memory /mem /context /hooks-trust /hooks-list /hooks-add \
    /hooks-remove /hooks-untrust /plugins /plugin /reload-plugins /session-info /feedback";
const CONTROL_ARGUMENTS: [&str; 7] = ["status", "pause", "resume", "clear", "runs", "stop", "save"];

/// The user's input in `stored`, which is empty if Grok generated all of it. `None` if `stored` has no client text.
pub fn strip_client_text(stored: &str) -> Option<String> {
    if let Some(objective) = parse_objective(stored) {
        return Some(format!("/goal {objective}"));
    }
    if stored == PLAN_APPROVED || stored.starts_with(SCHEDULED_PREFIX) {
        return Some(String::new());
    }
    if let Some(feedback) = tools::parse_plan_feedback(stored) {
        return Some(feedback.to_owned());
    }
    let mut rest = stored;
    if let Some((query, _)) =
        rest.strip_prefix(INTERJECTION_PREFIX).and_then(|wrapped| wrapped.rsplit_once("\n</user_query>"))
    {
        rest = query;
    }
    while let Some((_, after)) = rest.strip_prefix(REMINDER_OPEN).and_then(|body| body.split_once(REMINDER_CLOSE)) {
        rest = after.trim_start();
    }
    rest = strip_review_prefix(rest);
    if rest.len() < stored.len() { Some(rest.to_owned()) } else { None }
}

/// `input` without the sentence that introduces the comments on an approved plan.
pub fn strip_review_prefix(input: &str) -> &str {
    input.trim_prefix(REVIEW_PREFIX)
}

fn parse_objective(stored: &str) -> Option<&str> {
    let body = stored.trim_end().strip_circumfix(GOAL_PREFIX, NEW_GOAL_SUFFIX)?;
    let end = OBJECTIVE_TERMINATORS.iter().find_map(|terminator| body.rfind(terminator)).or_else(|| body.find("\n\n"));
    Some(&body[..end.unwrap_or(body.len())])
}

/// Whether `command`, which Grok ran without the model, has a request as its argument: a goal or a workflow's input.
pub fn is_request(command: &str) -> bool {
    let arguments: Vec<&str> = command.split_whitespace().take(4).collect();
    match arguments[..] {
        [] | [_] => false,
        [_, argument] if is_control_argument(argument) => false,
        ["/workflow", first, second] if is_control_argument(first) || is_control_argument(second) => false,
        [name, ..] => name.starts_with('/') && !SETTINGS_COMMANDS.split_ascii_whitespace().any(|other| other == name),
    }
}

fn is_control_argument(argument: &str) -> bool {
    CONTROL_ARGUMENTS.iter().any(|control| argument.eq_ignore_ascii_case(control))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_with_a_request_is_dialogue() {
        for command in ["/goal clear the cache", "/deep-research caches", "/workflow audit the cart", "/audit cart"] {
            assert!(is_request(command), "{command}");
        }
        for command in ["/goal", "/goal Clear", "/workflow stop audit", "/always-approve on", "two words"] {
            assert!(!is_request(command), "{command}");
        }
    }

    #[test]
    fn an_objective_keeps_its_paragraphs_and_is_not_repeated_on_resume() {
        let reminder = format!("{GOAL_PREFIX}one\n\ntwo{}. Rules.", OBJECTIVE_TERMINATORS[0]);
        assert_eq!(strip_client_text(&format!("{reminder}{NEW_GOAL_SUFFIX}\n\n")).unwrap(), "/goal one\n\ntwo");
        assert_eq!(strip_client_text(&format!("{reminder}\nGo on.\n{REMINDER_CLOSE}")).unwrap(), "");
        assert_eq!(strip_client_text("<system-reminder> is which tag?"), None);
    }
}
