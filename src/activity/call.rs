//! A tool call, described from the argument names that clients have in common.

use serde::Serialize;
use serde_json::{Map, Value};

use super::diff::{derive_diff, is_patch};
use super::{TodoChange, format_readable};

const COMMAND_ARGUMENTS: [&str; 3] = ["command", "cmd", "commandline"];
const BACKGROUND_ARGUMENTS: [&str; 5] =
    ["run_in_background", "background", "is_background", "isbackground", "fireandforget"];
const PATH_ARGUMENTS: [&str; 9] = [
    "file_path",
    "filepath",
    "absolute_path",
    "absolutepath",
    "targetfile",
    "target_file",
    "notebook_path",
    "relativeworkspacepath",
    "path",
];
/// In order of preference. None of them contains output or the content of a file.
const SEARCH_ARGUMENTS: [&str; 3] = ["pattern", "query", "url"];
/// A tool with one of these in its name and a path argument changes that file.
const EDIT_VERBS: [&str; 8] = ["write", "edit", "replace", "patch", "create", "insert", "delete", "diff"];
const PATCH_HEADERS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

/// How a call ended. It comes from the client's status fields, never from the tool's output.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// The call ran and reported no error.
    Succeeded,
    /// The call reported an error.
    Failed {
        /// The exit status of a command, if it is recorded.
        exit_status: Option<i64>,
    },
    /// The user or a permission rule denied the call, so it did not run.
    Rejected,
    /// The call was cancelled.
    Interrupted,
    /// The session has no result for the call.
    Pending,
    /// The format does not record the outcome.
    #[default]
    Unknown,
}

impl Outcome {
    pub(crate) const FAILED: Self = Self::Failed { exit_status: None };

    pub(crate) fn from_exit_status(exit_status: i64) -> Self {
        if exit_status == 0 { Self::Succeeded } else { Self::Failed { exit_status: Some(exit_status) } }
    }

    pub(crate) fn from_error_flag(is_error: bool) -> Self {
        if is_error { Self::FAILED } else { Self::Succeeded }
    }

    pub(crate) fn may_have_succeeded(self) -> bool {
        matches!(self, Self::Succeeded | Self::Unknown)
    }

    pub(crate) fn describe(self) -> String {
        match self {
            Self::Succeeded => "succeeded".into(),
            Self::Failed { exit_status: Some(exit_status) } => format!("failed, exit status {exit_status}"),
            Self::Failed { exit_status: None } => "failed".into(),
            Self::Rejected => "rejected, not run".into(),
            Self::Interrupted => "interrupted".into(),
            Self::Pending => "no result".into(),
            Self::Unknown => "outcome not recorded".into(),
        }
    }
}

/// A call of a tool, with its result.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolCall {
    /// The client's ID for the call.
    pub id: Option<String>,
    /// The name of the tool.
    pub name: String,
    /// The command line, for a shell tool.
    pub command: Option<String>,
    /// The path, pattern, query or URL that the call operates on.
    pub subject: Option<String>,
    /// The files that the call changes if it succeeds.
    pub edited_files: Vec<String>,
    /// The change of the todo list if the call succeeds.
    pub todo_change: Option<TodoChange>,
    /// The plan that the call submits for approval.
    pub plan: Option<String>,
    /// How the call ended.
    pub outcome: Outcome,
    /// With full detail, the complete output. Otherwise the last lines of a command's output, at most 6 KiB.
    /// It is untrusted, and may contain secrets.
    pub output: String,
    /// With full detail, the input as readable text, with strings unescaped.
    pub arguments: String,
    /// With full detail, the unified diff or the patch of an edit or a write.
    pub diff: Option<String>,
    /// Whether the output is kept even if the call is not a command.
    pub(crate) has_full_detail: bool,
}

/// What a client records when a call ends.
#[derive(Debug, Clone, Default)]
pub(crate) struct ToolResult {
    pub outcome: Outcome,
    /// The complete output with full detail, and otherwise its tail.
    pub output: String,
    /// The diff that the client recorded. It replaces the one from the arguments, which has no line numbers.
    pub diff: Option<String>,
}

impl ToolResult {
    pub fn new(outcome: Outcome, output: String) -> Self {
        Self { outcome, output, diff: None }
    }

    pub fn with_diff(self, diff: Option<String>) -> Self {
        Self { diff: diff.filter(|diff| !diff.trim().is_empty()), ..self }
    }
}

impl ToolCall {
    /// `arguments` is an object, a string that contains a JSON object, or a patch.
    pub(crate) fn new(name: &str, arguments: &Value) -> Self {
        let mut call = Self { name: name.into(), ..Self::default() };
        match arguments {
            Value::Object(fields) => call.read_arguments(fields),
            Value::String(text) => match serde_json::from_str(text) {
                Ok(fields) => call.read_arguments(&fields),
                Err(_) => call.read_patch(text),
            },
            _ => {}
        }
        call
    }

    /// [`Self::new`] with the readable arguments and the diff.
    pub(crate) fn with_full_detail(name: &str, arguments: &Value) -> Self {
        let decoded = arguments.as_str().and_then(|text| serde_json::from_str(text).ok()).map(Value::Object);
        let arguments = decoded.as_ref().unwrap_or(arguments);
        let call = Self::new(name, arguments);
        let diff = match (arguments, call.edited_files.first()) {
            (Value::Object(fields), Some(path)) => derive_diff(name, path, fields),
            (Value::String(patch), Some(_)) if is_patch(patch) => Some(patch.trim_end().into()),
            _ => None,
        };
        Self { arguments: format_readable(arguments), diff, has_full_detail: true, ..call }
    }

    /// A call of the user's shell.
    pub(crate) fn from_command(command: &str) -> Self {
        Self { name: "shell".into(), command: Some(command.into()), ..Self::default() }
    }

    /// A format can have several results for one call. A later one does not erase what an earlier one recorded.
    pub(crate) fn apply_result(&mut self, ToolResult { outcome, output, diff }: ToolResult) {
        let is_less_specific =
            outcome == Outcome::Unknown && !matches!(self.outcome, Outcome::Pending | Outcome::Unknown);
        // An interrupted command can be reported again when its process is killed.
        let is_repeated = self.outcome == Outcome::Interrupted && matches!(outcome, Outcome::Failed { .. });
        if !is_less_specific && !is_repeated {
            self.outcome = outcome;
        }
        let replaces_output = if self.has_full_detail {
            // One of the copies, that for the model, can be truncated.
            output.len() > self.output.len()
        } else {
            !is_less_specific && self.command.is_some() && !output.is_empty()
        };
        if replaces_output {
            self.output = output;
        }
        self.diff = diff.or(self.diff.take());
    }

    fn read_arguments(&mut self, fields: &Map<String, Value>) {
        let name = self.name.to_ascii_lowercase();
        let path = find_argument(fields, &PATH_ARGUMENTS).and_then(Value::as_str);
        let search_term = find_argument(fields, &SEARCH_ARGUMENTS).and_then(Value::as_str);
        let command = find_argument(fields, &COMMAND_ARGUMENTS).and_then(format_command);
        self.subject = search_term.or(path).or(fields.get("dir_path").and_then(Value::as_str)).map(str::to_owned);
        self.todo_change = TodoChange::from_call(&name, fields);
        if name.contains("plan") || name == "exitspecmode" {
            self.plan = fields.get("plan").and_then(Value::as_str).map(str::to_owned);
        }
        match path {
            // An editor tool's `command` is an operation such as `view` or `str_replace`.
            Some(path) if EDIT_VERBS.iter().any(|verb| name.contains(verb)) => {
                if command.as_deref() != Some("view") {
                    self.edited_files.push(path.into());
                }
            }
            _ if name.contains("patch") => {
                for patch in fields.values().filter_map(Value::as_str) {
                    self.read_patch(patch);
                }
            }
            // The result of a background command reports only that it has started.
            _ if find_argument(fields, &BACKGROUND_ARGUMENTS) == Some(&Value::Bool(true)) => {
                self.command = command.map(|command| command + " &");
            }
            _ => self.command = command,
        }
    }

    fn read_patch(&mut self, patch: &str) {
        for line in patch.lines() {
            self.edited_files.extend(PATCH_HEADERS.iter().find_map(|header| line.strip_prefix(header)).map(Into::into));
        }
        if !self.edited_files.is_empty() {
            self.subject = Some(self.edited_files.join(", "));
        }
    }

    /// The command without the bodies of here-documents, which are often the content of a file, on one line.
    pub(crate) fn summarize_command(&self) -> Option<String> {
        let mut summary = String::new();
        let mut separator = "";
        let mut lines = self.command.as_deref()?.lines().map(str::trim);
        while let Some(line) = lines.next() {
            if line.is_empty() {
                continue;
            }
            summary.extend([separator, line.trim_suffix('\\').trim_end()]);
            separator = if line.ends_with(['\\', '&', '|', ';']) { " " } else { "; " };
            if let Some(delimiter) = parse_here_document_delimiter(line) {
                lines.find(|line| *line == delimiter);
                summary.push_str(" …");
            }
        }
        Some(summary)
    }
}

fn find_argument<'a>(fields: &'a Map<String, Value>, names: &[&str]) -> Option<&'a Value> {
    let field = names.iter().find_map(|name| fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)));
    field.map(|(_, value)| value)
}

/// `command` is a command line or an argument vector.
fn format_command(command: &Value) -> Option<String> {
    let Value::Array(items) = command else { return command.as_str().map(str::to_owned) };
    let arguments: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
    match arguments[..] {
        [_shell, "-c" | "-lc", script] => Some(script.into()),
        _ => Some(arguments.join(" ")),
    }
}

fn parse_here_document_delimiter(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("<<")?;
    let rest = rest.trim_start_matches(['-', ' ', '\'', '"', '\\']);
    let delimiter = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    delimiter.starts_with(|c: char| !c.is_ascii_digit()).then_some(delimiter)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_edit_tools_have_edited_files() {
        for (name, arguments, expected) in [
            ("Write", json!({"content": "body", "file_path": "a.rs"}), &["a.rs"][..]),
            ("Read", json!({"file_path": "a.rs"}), &[]),
            ("str_replace_editor", json!({"command": "view", "path": "a.rs"}), &[]),
            (
                "apply_patch",
                json!("*** Begin Patch\n*** Add File: a.rs\n+body\n*** Delete File: b.rs"),
                &["a.rs", "b.rs"],
            ),
            ("apply_patch", json!({"patchText": "*** Update File: a.rs\n+body"}), &["a.rs"]),
        ] {
            assert_eq!(ToolCall::new(name, &arguments).edited_files, expected, "{name}");
        }
    }

    #[test]
    fn a_command_summary_has_every_line_but_here_documents() {
        for (command, expected) in [
            (json!("cd /shop &&\n  cargo test \\\n  --all\nls"), "cd /shop && cargo test --all; ls"),
            (json!("cat > a <<'EOF'\nbody\nEOF\nmake"), "cat > a <<'EOF' …; make"),
            (json!("echo $((1 << 2))\ngrep x <<< y\nls"), "echo $((1 << 2)); grep x <<< y; ls"),
            (json!(["bash", "-lc", "ls -l"]), "ls -l"),
        ] {
            let arguments = json!(json!({"cmd": command}).to_string());
            assert_eq!(ToolCall::new("shell", &arguments).summarize_command().unwrap(), expected);
        }
    }
}
