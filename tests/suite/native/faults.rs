//! A failure or a kill at each step of each command, and of its undo.

#![cfg(debug_assertions)]

use std::collections::BTreeMap;
use std::fs;

use rayon::prelude::*;

use super::find_differences;
use crate::common::{MessageFields, Sandbox, extract_messages, list_files};

const UNDO_ARGS: [&str; 2] = ["undo", "--apply"];
/// A session that is files, files with rows, and only rows.
const AGENTS: [&str; 3] = ["claude", "codex", "hermes"];

struct Fixture {
    sandbox: Sandbox,
    agent: &'static str,
    id: String,
    dialogue: Vec<MessageFields>,
    _other_device: Option<tempfile::TempDir>,
}

impl Fixture {
    fn new(agent: &'static str) -> Self {
        let mut sandbox = Sandbox::with_agents_on_tmpfs(&[agent]);
        let mut other_device = None;
        if agent == "claude" {
            let directory = other_device.insert(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
            sandbox.set_variable("ASB_HOME", directory.path());
        }
        let id = sandbox.seed_session(agent, "Apples");
        let dialogue = sandbox.read_dialogues(agent).remove(&id).unwrap();
        // Each undo in a test is then of the command under test.
        fs::remove_dir_all(sandbox.env().asb_home()).unwrap();
        Self { sandbox, agent, id, dialogue, _other_device: other_device }
    }

    /// A client sees the entire session or none. Then recovers, and returns the contents of the home.
    fn recover(&self, context: &str) -> BTreeMap<String, Vec<String>> {
        let dialogue = self.sandbox.read_dialogues(self.agent).remove(&self.id);
        assert!(
            dialogue.is_none_or(|dialogue| self.dialogue.starts_with(&dialogue) && dialogue.len() >= 4),
            "{context}"
        );
        self.sandbox.run_ok(&["recover"]);
        for path in list_files(&self.sandbox.home) {
            assert!(!path.to_str().unwrap().contains(".asb-"), "{context}: temporary file {path:?} remains");
        }
        self.sandbox.read_unordered_contents()
    }

    /// After any fault in `args` or in its undo, the home is in the state before or after the command, and a retry works.
    fn check_command(&self, args: &[&str]) {
        let sandbox = &self.sandbox;
        let before = sandbox.read_unordered_contents();
        let checkpoint = crate::common::Checkpoint::save(sandbox);
        sandbox.run_ok(args);
        let after = sandbox.read_unordered_contents();
        assert_ne!(before, after);
        let undo_if_needed = |context: &str, contents| {
            if contents != before {
                assert_eq!(find_differences(&contents, &after), [""; 0], "{} {args:?}: {context}", self.agent);
                sandbox.run_ok(&UNDO_ARGS);
                assert_eq!(find_differences(&sandbox.read_unordered_contents(), &before), [""; 0], "{context}");
            }
            sandbox.run_ok(&["recover"]);
            let remaining = list_files(&sandbox.env().asb_home().join("set-aside"));
            assert!(remaining.is_empty(), "{} {args:?}: {context}: {remaining:?}", self.agent);
        };
        sandbox.inject_faults(&UNDO_ARGS, |context| undo_if_needed(&format!("undo, {context}"), self.recover(context)));
        checkpoint.restore();
        sandbox.inject_faults(args, |context| undo_if_needed(context, self.recover(context)));
    }
}

#[test]
fn delete_survives_each_fault() {
    AGENTS.par_iter().for_each(|agent| {
        let fixture = Fixture::new(agent);
        fixture.check_command(&["delete", "--session", &fixture.id, "--apply"]);
    });
}

#[test]
fn relocate_survives_each_fault() {
    AGENTS.par_iter().for_each(|agent| {
        let fixture = Fixture::new(agent);
        fixture.check_command(&["relocate", ".", &fixture.sandbox.create_new_project(), "--apply"]);
    });
}

#[test]
fn restore_survives_each_fault() {
    AGENTS.par_iter().for_each(|agent| {
        let fixture = Fixture::new(agent);
        fixture.sandbox.run_backup();
        fixture.sandbox.delete_session(&fixture.id);
        fs::remove_dir_all(fixture.sandbox.env().asb_home()).unwrap();
        fixture.check_command(&["restore", &fixture.sandbox.get_backup_path(), "--apply"]);
    });
}

#[test]
fn an_update_by_restore_survives_each_fault() {
    ["pi", "hermes"].par_iter().for_each(|&agent| {
        let fixture = Fixture::new(agent);
        fixture.sandbox.run_backup();
        if agent == "pi" {
            let path = fixture.sandbox.get_session_path(&fixture.id);
            let log = fs::read_to_string(&path).unwrap();
            fs::write(path, &log[..log[..log.find("That one is red").unwrap()].rfind('\n').unwrap() + 1]).unwrap();
        } else {
            fixture
                .sandbox
                .execute_sql(".hermes/state.db", "DELETE FROM messages WHERE content LIKE 'That one is red%'");
        }
        fixture.check_command(&["restore", &fixture.sandbox.get_backup_path(), "--apply"]);
    });
}

#[test]
fn backup_survives_each_fault() {
    let Fixture { sandbox, id, dialogue, .. } = Fixture::new("pi");
    // Inside the home, the backup is a part of each checkpoint.
    let args = ["backup", "--output", "../backup", "--apply"];
    let read_stored =
        || extract_messages(&sandbox.run_ok(&["show", "../backup", "--session", &id, "--format", "json"]));
    let count_files = || list_files(&sandbox.join_home("backup/pi")).len();
    sandbox.inject_faults(&args, |context| {
        sandbox.run_ok(&args);
        assert_eq!((read_stored(), count_files()), (dialogue.clone(), 2), "{context}");
    });
    sandbox.run_ok(&args);
    sandbox.continue_in_pi(&id);
    sandbox.inject_faults(&args, |context| {
        assert!(read_stored().starts_with(&dialogue), "{context}");
        sandbox.run_ok(&args);
        assert_eq!(read_stored().len(), dialogue.len() + 1, "{context}");
    });
}
