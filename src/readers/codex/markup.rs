//! The text that Codex's clients and its importer put into messages.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::{Captures, Regex};
use serde::Deserialize;

use crate::readers::dialects::claude::markup::{self as claude_markup, Author};
use crate::readers::questions::Answer;
use crate::support::json::Content;
use crate::support::text;

pub const SUMMARY_PREFIX: &str = "Another language model started to solve this problem and produced a summary of its \
    thinking process. You also have access to the state of the tools that were used by that language model. Use this to \
    build on the work that has already been done and avoid duplicating work. Here is the summary produced by the other \
    language model, use the information in this summary to assist with your own analysis:\n";

/// The prefixes of injected user items, in rollouts that do not label them.
const INJECTED_PREFIXES: [&str; 16] = [
    "# AGENTS.md instructions",
    "<environment_context>",
    "<user_instructions>",
    "<skill>",
    "<user_shell_command>",
    "<turn_aborted>",
    "<subagent_notification>",
    "<user_action>",
    "<recommended_plugins>",
    "<codex_internal_context ",
    "<goal_context>",
    "<hook_prompt ",
    "<side_conversation>",
    "Side conversation boundary.",
    "Warning: apply_patch was requested via ",
    SUMMARY_PREFIX,
];
/// Notices that the client stores as replies.
const NOTICES: [&str; 2] = ["Compact task completed", "<EXTERNAL SESSION IMPORTED>"];
const EDITOR_HEADING: &str = "\n## My request for Codex:";
const DESKTOP_HEADING: &str = "\n## My request:";
/// The prefixes of the desktop application's context. [`DESKTOP_HEADING`] is not sufficient: a user can type it.
const DESKTOP_PREFIXES: [&str; 13] = [
    "# Context from my IDE setup:",
    "# Files mentioned by the user:",
    "# Files pasted by the user:",
    "# Applications mentioned by the user:",
    "# In app browser",
    "# Chrome tabs:",
    "# Selected text:",
    "# Review findings:",
    "# Failing PR checks:",
    "# Diff comments:",
    "# Browser comments:",
    "# Response annotations:",
    "<in-app-browser-context",
];
/// The sections of that context that contain the user's input.
const COMMENT_HEADINGS: [&str; 3] = ["# Diff comments:", "# Browser comments:", "# Response annotations:"];

/// What the text of a user message contains besides, or in place of, a plain prompt.
pub enum Envelope {
    /// The prompt without the context of an editor or the desktop application.
    Request(String),
    /// Answers to questions that did not pause the turn.
    Answers(Vec<Answer>),
    /// Speech that the voice model passed on.
    Delegation(String),
}

pub fn is_injected(text: &str) -> bool {
    let text = text.trim_start();
    INJECTED_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

/// Whether a stored title may be the start of a prompt with client text in it.
pub fn may_start_with_markup(title: &str) -> bool {
    title.trim_start().starts_with(['#', '<'])
}

pub fn parse_envelope(stored: &str) -> Option<Envelope> {
    if !may_start_with_markup(stored) {
        return None;
    }
    let request = strip_context(stored);
    let body = request.as_deref().unwrap_or(stored).trim();
    if let Some(answers) = parse_question_reply(body) {
        return Some(Envelope::Answers(answers));
    }
    if let Some(delegation) = body.strip_circumfix("<realtime_delegation>", "</realtime_delegation>") {
        return Some(Envelope::Delegation(unescape_xml(text::find_between(delegation, "<input>", "</input>")?)));
    }
    request.map(Envelope::Request)
}

fn strip_context(stored: &str) -> Option<String> {
    let stored = stored.trim_start();
    if let Some(request) = stored.strip_prefix(EDITOR_HEADING.trim_start()) {
        return Some(request.trim().to_owned());
    }
    let is_desktop = DESKTOP_PREFIXES.iter().any(|prefix| stored.starts_with(prefix));
    let splits =
        [stored.split_once(EDITOR_HEADING), if is_desktop { stored.split_once(DESKTOP_HEADING) } else { None }];
    let (context, request) = splits.into_iter().flatten().min_by_key(|(context, _)| context.len())?;
    let mut input = String::new();
    let mut is_in_comments = false;
    for line in context.lines() {
        if DESKTOP_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
            is_in_comments = COMMENT_HEADINGS.contains(&line.trim_end());
        }
        if is_in_comments {
            input.extend([line, "\n"]);
        }
    }
    Some(format!("{}\n\n{}", input.trim_end(), request.trim()).trim().to_owned())
}

fn parse_question_reply(body: &str) -> Option<Vec<Answer>> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(default)]
        question: String,
        answer: String,
    }
    let json = body.strip_circumfix("<send_user_message_question_reply>", "</send_user_message_question_reply>")?;
    let replies = match serde_json::from_str(json) {
        Ok(Content::<Reply>::Blocks(replies)) => replies,
        _ => vec![serde_json::from_str(json).ok()?],
    };
    Some(replies.into_iter().map(|reply| Answer { question: reply.question, values: vec![reply.answer] }).collect())
}

/// The objective in the context that the client injects for a goal.
pub fn parse_goal_context(text: &str) -> Option<String> {
    if !["<codex_internal_context source=\"goal\"", "<codex_internal_context source=\"user_goal\"", "<goal_context>"]
        .iter()
        .any(|prefix| text.trim_start().starts_with(prefix))
    {
        return None;
    }
    if let Some(quoted) = text::find_between(text, ">\nUser set the goal: ", "\n") {
        return serde_json::from_str(quoted).ok();
    }
    let objective = text::find_between(text, "<objective>\n", "\n</objective>");
    objective
        .or_else(|| text::find_between(text, "<untrusted_objective>\n", "\n</untrusted_objective>"))
        .map(unescape_xml)
}

fn unescape_xml(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// The user's input in a prompt that Codex imported from Claude Code, if that differs from the stored text.
pub fn strip_imported_prompt(stored: &str) -> Option<String> {
    if !stored.trim_start().starts_with(['<', '[']) && !stored.contains("[/external_agent_tool_") {
        return None;
    }
    let without_tools = TOOL_TEXT.as_ref().ok()?.replace_all(stored, "").trim().to_owned();
    let input = claude_markup::extract_input(without_tools, Author::Unknown).unwrap_or_default();
    (input != stored.trim()).then_some(input)
}

/// The importer's rendering of another agent's tool calls and results, and the memory citation.
static TOOL_TEXT: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?ms)^\[external_agent_tool_call: .*?^\[/external_agent_tool_call\]$\n*",
        r"|^\[external_agent_tool_result(?:: error)?\]$.*?^\[/external_agent_tool_result\]$\n*",
        r"|^\[external unsupported block: [a-z_]+\]$\n*",
        r"|^<oai-mem-citation>.*?</oai-mem-citation>",
    ))
});

/// Display directives. Code is matched too, so that a directive quoted in it is skipped.
static DIRECTIVE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?<code>(?s:```.*?```)|`[^`\n]+`)",
        r"|(?: ?:{1,3}codex-file-citation|:codex-followup\[(?<label>[^\]\n]*)\]|::git-[a-z-]+)",
        r#"\{(?:"(?:[^"\\\n]|\\.)*"|[^"}\n])*\}"#,
    ))
});

/// A reply without notices, imported tool text and display directives, or `None` if it has none of them.
pub fn strip_reply(stored: &str) -> Option<String> {
    // Compiling the patterns would double the time of a small conversion.
    static MARKERS: LazyLock<[Finder; 4]> =
        LazyLock::new(|| ["[external", "<oai-mem-citation>", ":codex-f", "::git-"].map(Finder::new));
    if NOTICES.contains(&stored) {
        return Some(String::new());
    }
    if MARKERS.iter().all(|marker| marker.find(stored.as_bytes()).is_none()) {
        return None;
    }
    let without_tools = TOOL_TEXT.as_ref().ok()?.replace_all(stored, "");
    let reply = DIRECTIVE.as_ref().ok()?.replace_all(&without_tools, |captures: &Captures| {
        captures.name("code").or(captures.name("label")).map_or("", |group| group.as_str()).to_owned()
    });
    (reply != stored).then(|| reply.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_is_stripped_and_user_input_is_kept() {
        let comments = "# Selected text:\nx\n# Diff comments:\nRename it\n\n## My request:\nFix\n## My request:\nthis";
        assert_eq!(strip_context(comments).unwrap(), "# Diff comments:\nRename it\n\nFix\n## My request:\nthis");
        assert_eq!(strip_context("# Bug report\nIt fails.\n## My request:\nFix it"), None);
    }

    #[test]
    fn directives_outside_code_are_stripped() {
        let reply =
            r#"See it. :codex-file-citation{path="a}.pdf"} `:codex-file-citation{x}` :codex-followup[Go]{p="q"}"#;
        assert_eq!(strip_reply(reply).unwrap(), "See it. `:codex-file-citation{x}` Go");
        let imported = "Looking.\n\n[external_agent_tool_call: Bash]\ncommand: ls\n[/external_agent_tool_call]";
        assert_eq!(strip_reply(imported).unwrap(), "Looking.");
        assert_eq!(strip_reply("What is [external_agent_tool_call: x]?"), None);
    }
}
