//! The links and the superseded copies in `list` and `history`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::common::{Sandbox, get_string};

/// The agent of each superseded session, and the agent of its successor.
fn list_successors(sandbox: &Sandbox) -> Value {
    let mut successors = BTreeMap::new();
    for item in sandbox.run_ok(&["list", "--brief"])["results"].as_array().unwrap() {
        if let Some(successor) = item.get("superseded_by") {
            successors.insert(get_string(&item["format"]), successor["format"].clone());
        }
    }
    json!(successors)
}

fn copy_session(sandbox: &Sandbox, from: &str, id: &str, to: &str) -> String {
    get_string(&sandbox.convert_session(from, id, to, &[])["session_id"])
}

#[test]
fn the_newest_copy_of_a_chain_supersedes_the_others_until_it_is_undone_or_moved() {
    let sandbox = Sandbox::new();
    let claude_id = sandbox.seed_session("claude", "Apples");
    sandbox.convert_session("claude", &claude_id, "dialogue", &["--output", "export.json"]);
    assert_eq!(list_successors(&sandbox), json!({}));
    let pi_id = copy_session(&sandbox, "claude", &claude_id, "pi");
    copy_session(&sandbox, "pi", &pi_id, "qwen");
    assert_eq!(list_successors(&sandbox), json!({"claude": "qwen", "pi": "qwen"}));
    let links = &sandbox.run_ok(&["list", "--from", "pi"])["results"][0]["links"];
    assert_eq!([&links[0]["format"], &links[1]["session_id"]], [&json!("qwen"), &json!(claude_id)]);

    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(list_successors(&sandbox), json!({"claude": "pi"}));
    let qwen_id = copy_session(&sandbox, "claude", &claude_id, "qwen");
    assert_eq!(list_successors(&sandbox), json!({"claude": "qwen", "pi": "qwen"}));
    sandbox.convert_session("qwen", &qwen_id, "dialogue", &["--output", "moved.json", "--move"]);
    assert_eq!(list_successors(&sandbox), json!({}));
}

#[test]
fn a_session_that_was_continued_is_not_superseded() {
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("pi", "Apples", &crate::common::build_default_dialogue());
    let claude_id = copy_session(&sandbox, "pi", &get_string(&seeded["session_id"]), "claude");
    let operation = &sandbox.run_ok(&["history"])["results"][0];
    assert_eq!(operation["source"]["superseded_by"]["session_id"], claude_id);
    assert!(operation["target"].get("superseded_by").is_none());
    #[cfg(unix)]
    for (command, expected) in [("list", "superseded by claude"), ("history", "is superseded")] {
        let mut terminal = crate::common::terminal::Terminal::start(&sandbox, &[command]);
        assert_eq!(terminal.wait_for_exit(), 0);
        assert!(terminal.get_screen_text().contains(expected), "{}", terminal.get_screen_text());
    }

    let path = get_string(&seeded["target"]);
    let message = json!({"role": "user", "content": "And then?"});
    let entry = json!({"type": "message", "id": "later", "timestamp": jiff::Timestamp::now(), "message": message});
    fs::write(&path, format!("{}{entry}\n", fs::read_to_string(&path).unwrap())).unwrap();
    assert_eq!(list_successors(&sandbox), json!({}));
    assert!(sandbox.run_ok(&["history"])["results"][0]["source"].get("superseded_by").is_none());
}

#[test]
fn an_unreadable_journal_does_not_fail_list_or_resume() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("claude", "Apples");
    copy_session(&sandbox, "claude", &id, "pi");
    fs::write(sandbox.env().asb_home().join("journal.jsonl"), "{\"schema_version\": 99}\n").unwrap();
    assert_eq!(sandbox.run_ok(&["list"])["count"], 2);
    assert_eq!(sandbox.run_ok(&["resume", "--json", &id])["results"][0]["format"], "claude");
}
