use std::collections::BTreeSet;

use serde_json::json;

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const DATABASE: &str = ".hermes/state.db";
const CHAIN_FIRST_ID: &str = "20261201_100000_bbbbbb";
const CHAIN_LAST_ID: &str = "20261201_100000_cccccc";

#[test]
fn a_missing_database_is_not_created() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("in", "A", &build_default_dialogue());
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "hermes", "--apply"])["code"], "not_initialised");
    assert!(!sandbox.join_home(".hermes").exists());
}

#[test]
fn titles_are_unique_and_truncated_within_a_batch() {
    let sandbox = Sandbox::with_agents(&["hermes"]);
    let title = "店".repeat(150);
    sandbox.seed_session("hermes", &title);
    for name in ["a", "b", "c"] {
        sandbox.write_dialogue_file(name, &title, &json!([{"role": "user", "text": name}]));
    }
    sandbox.run_ok(&[
        "convert",
        sandbox.join_scratch("dialogues").to_str().unwrap(),
        "--to",
        "hermes",
        "--again",
        "--apply",
    ]);
    let listed = sandbox.run_ok(&["list", "--from", "hermes"]);
    let titles: BTreeSet<_> =
        listed["results"].as_array().unwrap().iter().map(|item| get_string(&item["title"])).collect();
    let numbered = (2..=5).map(|number| format!("{} #{number}", "店".repeat(97)));
    assert_eq!(titles, numbered.chain(["店".repeat(100)]).collect());
}

#[test]
fn a_chain_is_selected_by_its_last_id_and_moved_with_its_subagent() {
    let sandbox = Case::find("hermes", "lineage").create_sandbox();
    assert_eq!(
        sandbox.show_session("hermes", CHAIN_LAST_ID)["dialogue"],
        sandbox.show_session("hermes", CHAIN_FIRST_ID)["dialogue"]
    );
    let moved = sandbox.convert_session("hermes", CHAIN_LAST_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(moved["dropped_events"]["session:subagent"], 1);
    for needle in [CHAIN_FIRST_ID, "A task.", "Rotated."] {
        assert!(sandbox.find_paths_containing(needle).iter().all(|path| path.starts_with(".pi/")), "{needle}");
    }
}

#[test]
fn runtime_state_of_any_session_in_the_chain_blocks_a_move() {
    let second_continuation = format!(
        "sessions (id, source, parent_session_id, started_at, ended_at) VALUES ('x', 'cli', '{CHAIN_FIRST_ID}', 2, 3)"
    );
    for (row, code) in [
        (format!("compression_locks VALUES ('{CHAIN_LAST_ID}', 1e12)"), "session_open"),
        (format!("async_delegations VALUES ('{CHAIN_LAST_ID}', 'running', 'pending')"), "has_dependents"),
        (format!("gateway_routing VALUES ('{}')", json!({"session_id": CHAIN_LAST_ID})), "session_open"),
        (second_continuation, "possible_loss"),
    ] {
        let sandbox = Case::find("hermes", "lineage").create_sandbox();
        sandbox.execute_sql(DATABASE, &format!("INSERT INTO {row}"));
        sandbox.assert_move_refused("hermes", CHAIN_FIRST_ID, code);
    }
    let mut sandbox = Case::find("hermes", "lineage").create_sandbox();
    sandbox.set_variable("HERMES_SESSION_ID", CHAIN_LAST_ID).assert_move_refused(
        "hermes",
        CHAIN_FIRST_ID,
        "session_open",
    );
}

#[test]
fn every_profile_is_listed_and_the_active_one_is_written() {
    let sandbox = Sandbox::with_agents(&["hermes"]);
    sandbox.write_file(".hermes/profiles/work/state.db", std::fs::read(sandbox.join_home(DATABASE)).unwrap());
    sandbox.seed_session("hermes", "A");
    sandbox.write_file(".hermes/active_profile", "work\n");
    let id = sandbox.seed_session("hermes", "B");
    assert!(sandbox.find_paths_containing(&id).iter().all(|path| path.contains("hermes/profiles/work/")));
    assert_eq!(sandbox.list_ids("hermes").len(), 2);
}

#[test]
fn a_database_without_the_newer_columns_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write_file(DATABASE, "");
    sandbox.execute_sql(
        DATABASE,
        "CREATE TABLE sessions (id TEXT PRIMARY KEY, source, parent_session_id, started_at, ended_at, end_reason);
         CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, timestamp);
         INSERT INTO sessions (id, source) VALUES ('old', 'cli');
         INSERT INTO messages VALUES (1, 'old', 'user', 'Hello.', 1700000000);",
    );
    assert_eq!(sandbox.show_session("hermes", "old")["dialogue"][0]["text"], "Hello.");
}

#[test]
fn tool_notes_are_deduplicated_across_a_compaction_in_the_middle_of_a_turn() {
    let sandbox = Sandbox::new();
    sandbox.write_file(DATABASE, "");
    let [first_call, second_call] = ["ls", "pwd"]
        .map(|command| json!([{"id": "reused", "function": {"name": "terminal", "arguments": {"command": command}}}]));
    sandbox.execute_sql(
        DATABASE,
        &format!(
            "CREATE TABLE sessions (id TEXT PRIMARY KEY, source, parent_session_id, started_at, ended_at, end_reason);
             CREATE TABLE messages
                 (id INTEGER PRIMARY KEY, session_id DEFAULT 's', role, content, tool_calls, timestamp);
             INSERT INTO sessions (id, source) VALUES ('s', 'cli');
             INSERT INTO messages (role, content, tool_calls, timestamp) VALUES
                 ('user', 'First.', NULL, 1700000000),
                 ('user', 'Second.', NULL, 1700000010),
                 ('assistant', '', '{first_call}', 1700000020),
                 ('assistant', '[CONTEXT SUMMARY]: Summary.', NULL, 1700000030),
                 ('user', 'Second.', NULL, 1700000030),
                 ('assistant', '', '{first_call}', 1700000030),
                 ('assistant', '', '{second_call}', 1700000040);"
        ),
    );
    let shown = sandbox.run_ok(&["show", "--from", "hermes", "--session", "s", "--format", "json", "--tool-notes"]);
    let texts: Vec<_> = shown["dialogue"].as_array().unwrap().iter().map(|item| get_string(&item["text"])).collect();
    assert_eq!(
        texts,
        ["First.", "Summary.", "Second.", "[tool terminal: ls (no result)]\n[tool terminal: pwd (no result)]"]
    );
}
