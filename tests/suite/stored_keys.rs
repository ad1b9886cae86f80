//! Every key and enum value of the journal, the backup record, the manifest and the JSON output, as a snapshot.
//!
//! Serde derives these from Rust names. A line that disappears from the snapshot breaks stored data or a user's program.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::common::{Sandbox, build_default_dialogue, get_string, list_files, list_targets};
use crate::fixtures::Case;

/// The keys whose values are enum names.
const ENUM_KEYS: [&str; 8] = ["state", "status", "mode", "target_fate", "evidence", "role", "content", "command"];
/// The keys whose objects are maps with keys that depend on the session.
const MAP_KEYS: [&str; 2] = ["dropped_events", "resume_env"];

#[derive(Default)]
struct KeyPaths(BTreeSet<String>);

impl KeyPaths {
    fn add_value(&mut self, path: &str, value: &Value) {
        let key = path.rsplit('.').next().unwrap();
        match value {
            Value::Object(members) if !MAP_KEYS.contains(&key) => {
                for (key, member) in members {
                    self.add_value(&format!("{path}.{key}"), member);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.add_value(&format!("{path}[]"), item);
                }
            }
            Value::String(name) if ENUM_KEYS.contains(&key) || path.ends_with(".json.owner") => {
                self.0.insert(format!("{path} = {name}"));
            }
            _ => {
                self.0.insert(path.into());
            }
        }
    }

    fn add_output(&mut self, sandbox: &Sandbox, args: &[&str]) {
        let output = sandbox.run(&[args, &["--json"]].concat());
        self.add_value(&format!("asb {} ", args[0]), &serde_json::from_slice(&output.stdout).unwrap());
    }

    fn add_stored_files(&mut self, sandbox: &Sandbox) {
        for path in list_files(sandbox.home.parent().unwrap()) {
            let format = match path.file_name().unwrap().to_str().unwrap() {
                "journal.jsonl" => "journal ",
                "record.json" => "record ",
                name if name.ends_with(".manifest.json") => "manifest ",
                _ => continue,
            };
            for value in serde_json::Deserializer::from_slice(&fs::read(path).unwrap()).into_iter() {
                self.add_value(format, &value.unwrap());
            }
        }
    }
}

/// Converts to and from every target, then runs the other commands on the result.
fn add_successful_commands(keys: &mut KeyPaths) {
    let sandbox = Sandbox::with_agents(&list_targets());
    let file = sandbox.write_dialogue_file("source", "Title", &build_default_dialogue());
    for agent in list_targets() {
        let id = sandbox.seed_session(agent, "Title");
        keys.add_stored_files(&sandbox);
        let to = if agent == "pi" { "qwen" } else { "pi" };
        let args = ["convert", "--from", agent, "--session", &id, "--to", to];
        for flags in [&[][..], &["--apply"], &["--apply"], &["--move"], &["--move", "--apply"]] {
            keys.add_output(&sandbox, &[&args, flags].concat());
        }
        let portable = sandbox.join_scratch("portable");
        keys.add_output(
            &sandbox,
            &["convert", &file, "--to", agent, "--output-dir", portable.to_str().unwrap(), "--apply"],
        );
    }
    keys.add_stored_files(&sandbox);

    let home = agent_session_bridge::agent("antigravity-desktop")
        .unwrap()
        .get_homes(&sandbox.env())
        .into_iter()
        .find(|home| home.root.exists())
        .unwrap()
        .root;
    let state_database = sandbox.join_home("config/Antigravity IDE/User/globalStorage/state.vscdb");
    let flags = ["--target-home", home.to_str().unwrap(), "--target-state-db", state_database.to_str().unwrap()];
    sandbox.run_ok(&[&["convert", &file, "--to", "antigravity-desktop", "--again", "--apply"], &flags[..]].concat());
    let id = sandbox.seed_session("pi", "Continued");
    let copy = sandbox.convert_session("pi", &id, "pi", &["--move"]);
    sandbox.continue_in_pi(&get_string(&copy["session_id"]));
    for args in [
        &["history"][..],
        &["undo"],
        &["undo", "--apply"],
        &["undo", "--apply"],
        &["undo", "--apply"],
        &["purge"],
        &["purge", "--force", "--apply"],
        &["history"],
        &["recover"],
        &["formats"],
        &["skill", "install"],
        &["skill", "install", "--apply"],
        &["list"],
        &["resume"],
        &["list", "--session", "missing"],
        &["search", "apples"],
        &["show", &file],
        &["show", "missing"],
        &["convert", &file, "--to", "pi", "--target-home", ".", "--apply"],
    ] {
        keys.add_output(&sandbox, args);
    }
    keys.add_stored_files(&sandbox);
}

/// An append to a file with cached rows and to a shared database, and their undo.
fn add_appends(keys: &mut KeyPaths) {
    let sandbox = Sandbox::with_agents(&["codex", "opencode"]);
    let id = sandbox.seed_session("pi", "Title");
    for agent in ["codex", "opencode"] {
        sandbox.convert_session("pi", &id, agent, &[]);
        sandbox.continue_in_pi(&id);
        let args = ["convert", "--from", "pi", "--session", &id, "--to", agent, "--update", "--apply"];
        keys.add_output(&sandbox, &args[..8]);
        keys.add_output(&sandbox, &args);
        keys.add_output(&sandbox, &["history"]);
        keys.add_output(&sandbox, &["undo", "--apply"]);
    }
    keys.add_stored_files(&sandbox);
}

/// A move that edits a JSON index, an undo whose target was deleted, and a failed write.
fn add_index_edit_and_failures(keys: &mut KeyPaths) {
    let mut sandbox = Sandbox::new();
    let copy = sandbox.seed_dialogue("claude", "Indexed", &build_default_dialogue());
    let index = std::path::Path::new(&get_string(&copy["target"])).with_file_name("sessions-index.json");
    fs::write(index, serde_json::json!({"entries": [{"sessionId": copy["session_id"]}]}).to_string()).unwrap();
    let moved = sandbox.convert_session("claude", &get_string(&copy["session_id"]), "pi", &["--move"]);
    keys.add_stored_files(&sandbox);
    fs::remove_file(get_string(&moved["target"])).unwrap();
    keys.add_output(&sandbox, &["undo", "--apply"]);
    sandbox.set_variable("ASB_FAULT", "fail:6").run_error(&["convert", "--from", "claude", "--to", "pi", "--apply"]);
    keys.add_stored_files(&sandbox);
}

/// A store with forks, sub-agents and an unreadable session.
fn add_batch_with_errors(keys: &mut KeyPaths) {
    let sandbox = Case::find("codex", "family").create_sandbox();
    sandbox.write_file(".codex/sessions/rollout-2026-12-01T10-00-00-0badf11e-0000-4000-8000-000000000000.jsonl", "{");
    keys.add_output(&sandbox, &["doctor"]);
    keys.add_output(&sandbox, &["inspect", "--session", "aaaa"]);
    keys.add_output(&sandbox, &["convert", "--from", "codex", "--to", "pi", "--cwd", "."]);
    keys.add_output(&sandbox, &["convert", "--from", "codex", "--to", "pi", "--cwd", ".", "--move", "--apply"]);
    keys.add_stored_files(&sandbox);
}

#[test]
fn serialized_names_are_stable() {
    let mut keys = KeyPaths::default();
    add_successful_commands(&mut keys);
    add_index_edit_and_failures(&mut keys);
    add_appends(&mut keys);
    add_batch_with_errors(&mut keys);
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!("stored_keys", Vec::from_iter(keys.0).join("\n"));
    });
}
