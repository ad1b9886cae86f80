//! Each directory `fixtures/sessions/<agent>/<case>` has an `expected.json`, and a `home` or a standalone `file`.
//!
//! A session in `expected.json` has `id` and `dialogue`. Optional keys are `title`, `label` (what `asb list` prints
//! when there is no title), `cwd`, `updated`, a subset of `dropped_events`, and `movable` (the error code of a move).

use std::fs;
use std::path::PathBuf;

use agent_session_bridge::AGENTS;
use rayon::prelude::*;
use serde_json::Value;

use crate::common::{Sandbox, extract_messages, get_fixture_root, get_string, list_files, list_targets};

pub struct Case {
    pub agent: String,
    pub directory: PathBuf,
    pub sessions: Vec<Value>,
}

pub fn list_cases() -> Vec<Case> {
    let paths = list_files(&get_fixture_root().join("sessions"));
    let expected_files = paths.iter().filter(|path| path.ends_with("expected.json"));
    expected_files.map(|path| Case::read(path.parent().unwrap().to_owned())).collect()
}

impl Case {
    pub fn find(agent: &str, name: &str) -> Self {
        Self::read(get_fixture_root().join("sessions").join(agent).join(name))
    }

    fn read(directory: PathBuf) -> Self {
        let path = directory.join("expected.json");
        let bytes = fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        let agent = directory.parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
        Self { agent, directory, sessions: serde_json::from_slice(&bytes).unwrap() }
    }

    /// A sandbox with the agent's initialized home directory and the files of the case.
    pub fn create_sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::with_agents(&[&self.agent]);
        self.copy_into(&sandbox);
        sandbox
    }

    pub fn copy_into(&self, sandbox: &Sandbox) {
        sandbox.copy_fixture_tree(&self.directory.join(if self.is_standalone() { "file" } else { "home" }));
    }

    pub fn is_standalone(&self) -> bool {
        self.directory.join("file").is_dir()
    }

    /// The arguments that select the case. A standalone file gets no `--from`, so that its format must be detected.
    pub fn get_selection_args(&self, sandbox: &Sandbox) -> Vec<String> {
        let files = list_files(&self.directory.join("file"));
        let Some(file) = files.iter().find(|path| path.extension().is_none_or(|extension| extension != "png")) else {
            return vec!["--from".into(), self.agent.clone()];
        };
        let name = file.file_name().unwrap().to_str().unwrap().trim_suffix(".sql");
        vec![sandbox.join_home(name).to_str().unwrap().into()]
    }

    /// Runs a command that must succeed, with the arguments that select the case.
    pub fn run_ok(&self, sandbox: &Sandbox, args: &[&str]) -> Value {
        let selection = self.get_selection_args(sandbox);
        sandbox.run_ok(&Vec::from_iter(args.iter().copied().chain(selection.iter().map(String::as_str))))
    }

    /// Compares the output of `list`, `show`, `convert` and `search` with `expected.json`.
    fn assert_expected_sessions(&self, sandbox: &Sandbox, variant: &str) {
        let context = format!("{} {variant}", self.directory.display());
        let listing = self.run_ok(sandbox, &["list"]);
        assert_eq!(listing["count"], self.sessions.len(), "{context}");
        for expected in &self.sessions {
            let id = get_string(&expected["id"]);
            let expected_messages = extract_messages(expected);
            let document = self.run_ok(sandbox, &["show", "--format", "json", "--session", &id]);
            assert_eq!(extract_messages(&document), expected_messages, "{context}");
            for key in ["title", "cwd"] {
                if let Some(value) = expected.get(key) {
                    assert_eq!(&document[key], value, "{context}");
                }
            }

            let entry = listing["results"].as_array().unwrap().iter().find(|entry| entry["session_id"] == id).unwrap();
            if let Some(title) = expected.get("label").or(expected.get("title").filter(|title| title.is_string())) {
                assert_eq!(&entry["title"], title, "{context}");
            }
            if let Some(updated) = expected.get("updated") {
                assert_eq!(&entry["updated"], updated, "{context}");
            }

            if let Some(counters) = expected["dropped_events"].as_object() {
                let preview = self.run_ok(sandbox, &["convert", "--to", "pi", "--cwd", ".", "--session", &id]);
                for (counter, count) in counters {
                    assert_eq!(&preview["results"][0]["dropped_events"][counter], count, "{context} {counter}");
                }
            }

            let line = expected_messages.iter().rev().find_map(|(_, text, _)| text.lines().next()).unwrap();
            let query = line.trim_prefix("- ").to_uppercase();
            assert_eq!(self.run_ok(sandbox, &["search", "--json", &query, "--session", &id])["count"], 1, "{context}");
        }
    }
}

/// A way to save a JSON or JSONL file that must not change how it is read.
#[derive(Debug, Clone, Copy)]
enum FileVariant {
    Bom,
    Crlf,
    BlankLines,
    NoFinalNewline,
    SortedKeys,
}

impl FileVariant {
    const ALL: [Self; 5] = [Self::Bom, Self::Crlf, Self::BlankLines, Self::NoFinalNewline, Self::SortedKeys];

    fn rewrite_files(self, sandbox: &Sandbox) {
        for path in list_files(&sandbox.home) {
            if let Some(extension) = path.extension()
                && (extension == "json" || extension == "jsonl")
                && let Ok(text) = fs::read_to_string(&path)
            {
                fs::write(&path, self.rewrite_text(&text, extension == "jsonl")).unwrap();
            }
        }
    }

    fn rewrite_text(self, text: &str, is_jsonl: bool) -> String {
        match self {
            Self::Bom => format!("\u{feff}{text}"),
            Self::Crlf => text.replace('\n', "\r\n"),
            Self::BlankLines => format!("\n{}", text.replace('\n', "\n\n")),
            Self::NoFinalNewline => text.trim_end().into(),
            Self::SortedKeys if is_jsonl => text.split_terminator('\n').map(|line| sort_keys(line) + "\n").collect(),
            Self::SortedKeys => sort_keys(text),
        }
    }
}

/// Returns invalid JSON unchanged.
fn sort_keys(json: &str) -> String {
    let Ok(mut value) = serde_json::from_str::<Value>(json) else { return json.into() };
    value.sort_all_objects();
    value.to_string()
}

/// The non-empty lines of the messages in `document`, except tool notes.
fn extract_dialogue_lines(document: &Value) -> Vec<String> {
    let text: String = extract_messages(document).into_iter().map(|(_, text, _)| text + "\n").collect();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("[tool ")).map(str::to_owned).collect()
}

#[test]
fn every_agent_has_a_case() {
    let cases = list_cases();
    for agent in AGENTS {
        assert!(cases.iter().any(|case| case.agent == agent.name), "{} has no fixture case", agent.name);
    }
}

#[test]
fn every_case_reads_as_expected_and_is_not_modified() {
    list_cases().par_iter().for_each(|case| {
        let sandbox = case.create_sandbox();
        let files_before = sandbox.read_files();
        case.assert_expected_sessions(&sandbox, "");
        assert!(sandbox.read_files() == files_before, "reading modified {}", case.directory.display());
        assert!(!sandbox.env().asb_home().exists(), "reading {} created ASB_HOME", case.directory.display());
    });
}

#[test]
fn tool_notes_do_not_change_the_text_or_its_order() {
    list_cases().par_iter().for_each(|case| {
        let sandbox = case.create_sandbox();
        for expected in &case.sessions {
            let id = get_string(&expected["id"]);
            let document = case.run_ok(&sandbox, &["show", "--format", "json", "--tool-notes", "--session", &id]);
            assert_eq!(extract_dialogue_lines(&document), extract_dialogue_lines(expected), "{:?}", case.directory);
        }
    });
}

#[test]
fn bom_line_endings_and_key_order_do_not_change_the_result() {
    // Starting a process on Windows is much slower, so each case gets one variant there.
    let variants_per_case = if cfg!(windows) { 1 } else { FileVariant::ALL.len() };
    list_cases().par_iter().enumerate().for_each(|(index, case)| {
        for variant in FileVariant::ALL.into_iter().cycle().skip(index).take(variants_per_case) {
            let sandbox = case.create_sandbox();
            let original_files = sandbox.read_files();
            variant.rewrite_files(&sandbox);
            // `every_case_reads_as_expected_and_is_not_modified` covers the original files.
            if sandbox.read_files() != original_files {
                case.assert_expected_sessions(&sandbox, &format!("{variant:?}"));
            }
        }
    });
}

#[test]
fn move_removes_all_references_and_undo_restores_them() {
    list_cases().par_iter().filter(|case| !case.is_standalone()).for_each(|case| {
        let context = case.directory.display();
        for session in &case.sessions {
            let sandbox = case.create_sandbox();
            let id = get_string(&session["id"]);
            if let Some(code) = session["movable"].as_str() {
                sandbox.assert_move_refused(&case.agent, &id, code);
                continue;
            }
            if !list_targets().contains(&case.agent.as_str()) {
                sandbox.assert_move_refused(&case.agent, &id, "unsupported");
                continue;
            }
            let contents_before = sandbox.read_contents();
            let output_directory = sandbox.join_scratch("moved");
            let flags = ["--move", "--output-dir", output_directory.to_str().unwrap()];
            sandbox.convert_session(&case.agent, &id, "dialogue", &flags);
            assert_eq!(sandbox.list_ids(&case.agent).len(), case.sessions.len() - 1, "{context}");
            assert_eq!(sandbox.find_paths_containing(&id), [""; 0], "{context}");
            sandbox.run_ok(&["undo", "--apply"]);
            assert_eq!(sandbox.read_contents(), contents_before, "{context}");
            assert!(!output_directory.exists(), "{context}");
        }
    });
}
