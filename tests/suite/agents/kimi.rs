use std::fs;

use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const LEGACY_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const SESSION_ID: &str = "session_aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";

#[test]
fn lock_blocks_move_only_while_its_process_is_alive() {
    let sandbox = Case::find("kimi", "branches").create_sandbox();
    let write_lock = |pid| {
        sandbox.write_file(&format!(".kimi-code/locks/sessions/{SESSION_ID}.lock"), json!({"pid": pid}).to_string())
    };
    write_lock(std::process::id());
    sandbox.assert_move_refused("kimi", SESSION_ID, "session_open");
    let stale_lock = write_lock(0x3fff_fff0);
    let moved = sandbox.convert_session("kimi", SESSION_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(moved["dropped_events"]["session:subagent"], 1);
    assert!(!stale_lock.exists());
}

#[test]
fn summary_covers_all_context_messages_and_no_model_is_written() {
    let sandbox = Sandbox::new();
    let dialogue = ["user", "assistant", "summary", "user", "assistant", "summary"]
        .map(|role| json!({"role": role, "text": "Text."}));
    let log = fs::read_to_string(get_string(&sandbox.seed_dialogue("kimi", "A", &json!(dialogue))["target"])).unwrap();
    let parse_count = |line| serde_json::from_str::<Value>(line).unwrap()["compactedCount"].as_u64();
    assert_eq!(log.lines().filter_map(parse_count).collect::<Vec<_>>(), [2, 3]);
    assert!(!log.contains("model"));
}

#[test]
fn portable_log_preserves_title_and_cwd() {
    let sandbox = Sandbox::new();
    sandbox.convert_session("kimi", &sandbox.seed_session("kimi", "Apples"), "kimi", &["--output", "out.jsonl"]);
    let shown = sandbox.run_ok(&["show", "out.jsonl", "--format", "json"]);
    assert_eq!((&shown["title"], &shown["cwd"]), (&json!("Apples"), &json!(sandbox.project_directory)));
}

#[test]
fn migrated_session_is_listed_once_and_its_original_is_selectable_by_id() {
    let sandbox = Case::find("kimi", "legacy").create_sandbox();
    let directory = ".kimi-code/sessions/wd_shop_e828acfc792e/ses_1";
    sandbox.write_file(
        &format!("{directory}/state.json"),
        json!({"custom": {"kimi_cli_session_id": LEGACY_ID}}).to_string(),
    );
    sandbox.write_file(&format!("{directory}/agents/main/wire.jsonl"), "{\"type\":\"metadata\"}\n");
    assert_eq!(sandbox.list_ids("kimi"), ["bbbbbbbb-bbbb-4bbb-8bbb-bbbbbbbbbbbb", "ses_1"]);
    assert_eq!(sandbox.show_session("kimi", LEGACY_ID)["dialogue"][3]["time"], "2026-12-01T10:00:00Z");
}

#[test]
fn write_rejects_a_legacy_home() {
    let sandbox = Case::find("kimi", "legacy").create_sandbox();
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    let error = sandbox.run_error(&["convert", &file, "--to", "kimi", "--target-home", "~/.kimi", "--apply"]);
    assert_eq!(error["code"], "unknown_schema");
}
