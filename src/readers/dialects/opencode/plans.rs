//! The plans of the plan agent. A plan is a Markdown file, so its text is rebuilt from the calls that edit the file.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::record::{AgentKind, PartContent, ToolPart};
use super::steps::Step;
use super::tools::create_message_events;
use crate::dialogue::Role;
use crate::support::json;

/// OpenCode 2 uses `plan`, OpenCode 1 and Kilo use `plans`, and Kilo also `.plans`.
const PLAN_DIRECTORIES: [&str; 3] = ["plan", "plans", ".plans"];
/// A larger plan is not rebuilt, because repeated `replaceAll` edits can grow a text exponentially.
const MAX_PLAN_SIZE: usize = 256 << 10;

/// One change to a plan file.
pub struct PlanEdit {
    /// Calls refer to one file by both absolute and relative paths, so only the name identifies it.
    file_name: String,
    change: FileChange,
}

enum FileChange {
    Write(String),
    /// An empty `old_text` appends.
    Replace {
        old_text: String,
        new_text: String,
        replaces_all: bool,
    },
}

/// The arguments of `write`, `edit` and `apply_patch`. The texts are decoded only for a plan file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditArguments<'a> {
    #[serde(alias = "path")]
    file_path: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    old_string: Option<&'a RawValue>,
    new_string: Option<&'a RawValue>,
    replace_all: Option<bool>,
    patch_text: Option<&'a RawValue>,
}

/// The changes to plan files in the `input` of a completed call of `tool`. Arguments of another shape give none.
pub fn parse_plan_edits(tool: &str, input: Option<&RawValue>) -> Box<[PlanEdit]> {
    if matches!(tool, "write" | "edit" | "apply_patch" | "patch")
        && let Some(input) = input
        && input.get().contains(".md")
    {
        json::decode_raw(input).and_then(decode_edits).unwrap_or_default().into()
    } else {
        Box::default()
    }
}

fn decode_edits(arguments: EditArguments) -> serde_json::Result<Vec<PlanEdit>> {
    if let Some(patch) = arguments.patch_text {
        return Ok(parse_patch(&json::decode_raw::<String>(patch)?));
    }
    let Some(file_name) = arguments.file_path.as_deref().and_then(get_plan_file_name) else { return Ok(Vec::new()) };
    let change = match arguments.content {
        Some(content) => FileChange::Write(json::decode_raw(content)?),
        None => FileChange::Replace {
            old_text: json::decode_or_default(arguments.old_string)?,
            new_text: json::decode_or_default(arguments.new_string)?,
            replaces_all: arguments.replace_all == Some(true),
        },
    };
    Ok(vec![PlanEdit { file_name: file_name.into(), change }])
}

/// The last component of `path`, if it is a Markdown file below one of the [`PLAN_DIRECTORIES`].
fn get_plan_file_name(path: &str) -> Option<&str> {
    let mut components = path.trim().rsplit(['/', '\\']);
    let file_name = components.next()?;
    if file_name.ends_with(".md") && components.any(|name| PLAN_DIRECTORIES.contains(&name)) {
        Some(file_name)
    } else {
        None
    }
}

/// An edit for each plan file that `patch` adds, and for each hunk that updates one.
fn parse_patch(patch: &str) -> Vec<PlanEdit> {
    let mut edits = Vec::new();
    for section in patch.split("\n*** ") {
        let Some((header, body)) = section.split_once('\n') else { continue };
        let Some((operation, path)) = header.split_once(" File: ") else { continue };
        let Some(file_name) = get_plan_file_name(path) else { continue };
        let lines: Vec<&str> = body.lines().collect();
        for hunk in lines.split(|line| line.starts_with("@@")).filter(|hunk| !hunk.is_empty()) {
            let new_text = join_hunk_lines(hunk, '+');
            let change = match operation {
                "Add" => FileChange::Write(new_text),
                _ => FileChange::Replace { old_text: join_hunk_lines(hunk, '-'), new_text, replaces_all: false },
            };
            edits.push(PlanEdit { file_name: file_name.into(), change });
        }
    }
    edits
}

/// The context lines of `hunk` and those that start with `marker`, without their first character. An empty
/// line is context.
fn join_hunk_lines(hunk: &[&str], marker: char) -> String {
    Vec::from_iter(
        hunk.iter().filter_map(|line| if line.is_empty() { Some("") } else { line.strip_prefix([' ', marker]) }),
    )
    .join("\n")
}

/// The state of one plan file during the replay.
#[derive(Default)]
struct PlanFile {
    text: String,
    /// Whether `text` has changed since the last message.
    is_modified: bool,
    /// The new text of each edit since the last message that could not be applied. The client also accepts inexact
    /// matches, and the user can change the file.
    unapplied_texts: Vec<String>,
}

impl PlanFile {
    fn apply(&mut self, change: FileChange) {
        match change {
            FileChange::Write(text) => *self = Self { text, is_modified: true, unapplied_texts: Vec::new() },
            FileChange::Replace { old_text, new_text, replaces_all } => {
                if let Some(text) = replace_text(&self.text, &old_text, &new_text, replaces_all) {
                    self.text = text;
                    self.is_modified = true;
                } else {
                    self.unapplied_texts.push(new_text);
                }
            }
        }
    }

    /// The text of the message for the edits since the last call of this method.
    fn take_message_text(&mut self) -> String {
        let mut paragraphs = std::mem::take(&mut self.unapplied_texts);
        if std::mem::take(&mut self.is_modified) {
            paragraphs.insert(0, self.text.trim().into());
        }
        paragraphs.join("\n\n")
    }
}

/// `None` if `text` does not contain `old_text`, or if the result could exceed [`MAX_PLAN_SIZE`].
fn replace_text(text: &str, old_text: &str, new_text: &str, replaces_all: bool) -> Option<String> {
    let max_count = if replaces_all && !old_text.is_empty() { usize::MAX } else { 1 };
    let match_count = text.matches(old_text).take(max_count).count();
    if match_count == 0 || text.len() + match_count * new_text.len() > MAX_PLAN_SIZE {
        None
    } else if old_text.is_empty() {
        Some(format!("{}\n{new_text}", text.trim_end()))
    } else {
        Some(text.replacen(old_text, new_text, match_count))
    }
}

#[derive(Default)]
struct PlanReplay<'a> {
    files_by_name: HashMap<String, PlanFile>,
    /// The calls that have edited a plan since the last flush.
    calls: Vec<&'a mut ToolPart>,
    /// For each file that `calls` edit, the index of the last call that does.
    last_call_indices: IndexMap<String, usize>,
}

impl<'a> PlanReplay<'a> {
    fn apply_call(&mut self, call: &'a mut ToolPart) {
        for PlanEdit { file_name, change } in std::mem::take(&mut call.plan_edits) {
            self.files_by_name.entry(file_name.clone()).or_default().apply(change);
            self.last_call_indices.insert(file_name, self.calls.len());
        }
        self.calls.push(call);
    }

    /// Adds a message for each edited file to the last call that edited it.
    fn flush(&mut self) {
        for (file_name, call_index) in self.last_call_indices.drain(..) {
            let text = self.files_by_name.entry(file_name).or_default().take_message_text();
            self.calls[call_index].dialogue.extend(create_message_events(Role::Assistant, &text));
        }
        self.calls.clear();
    }
}

/// Adds each plan to the dialogue of the last call that edits it before the next prompt or `plan_exit` call.
/// Drafts within a turn are omitted.
pub fn insert_plan_messages<'a>(steps: impl IntoIterator<Item = &'a mut Step>) {
    let mut replay = PlanReplay::default();
    for step in steps {
        if step.info.role == "user" {
            replay.flush();
        }
        if step.info.agent != AgentKind::Plan {
            continue;
        }
        for part in &mut step.parts {
            let PartContent::Tool(call) = &mut part.content else { continue };
            if call.is_plan_exit {
                replay.flush();
            } else if !call.plan_edits.is_empty() {
                replay.apply_call(call);
            }
        }
    }
    replay.flush();
}
