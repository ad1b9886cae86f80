use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const SESSION_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";

#[test]
fn a_transcript_has_complete_api_messages_source_timestamps_and_a_current_mtime() {
    let sandbox = Sandbox::new();
    let path = get_string(&sandbox.seed_dialogue("claude", "Apples", &build_default_dialogue())["target"]);
    let rows: Vec<Value> =
        fs::read_to_string(&path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let reply = &rows[1]["message"];
    assert!(reply["id"].is_string() && reply["usage"].is_object() && reply["content"].is_array());
    assert_eq!((&reply["stop_reason"], &reply["model"]), (&json!("end_turn"), &json!("<synthetic>")));
    assert_eq!((&rows[1]["timestamp"], &rows[2]["parentUuid"]), (&json!("2026-12-01T10:00:05.000Z"), &rows[1]["uuid"]));
    assert_eq!(rows.last().unwrap()["customTitle"], "Apples");
    assert!(fs::metadata(&path).unwrap().modified().unwrap() > SystemTime::now() - Duration::from_secs(600));
}

#[test]
fn a_move_into_claude_warns_that_the_only_copy_expires() {
    let sandbox = Sandbox::new();
    sandbox.write_file(".claude/settings.json", r#"{"cleanupPeriodDays": 7}"#);
    let moved = sandbox.convert_session("pi", &sandbox.seed_session("pi", "A"), "claude", &["--move"]);
    assert!(moved["warnings"].to_string().contains("after 7 idle days"));
}

#[test]
fn a_session_is_open_only_while_its_process_is_running() {
    let sandbox = Case::find("claude", "tree").create_sandbox();
    sandbox
        .write_file(".claude/sessions/1.json", json!({"pid": std::process::id(), "sessionId": SESSION_ID}).to_string());
    sandbox.assert_move_refused("claude", SESSION_ID, "session_open");
    let error = sandbox.run_error(&["delete", "--session", SESSION_ID]);
    let deleted_path = error["hint"].as_str().unwrap().split_once("delete the stale lock file ").unwrap().1;
    assert!(std::path::Path::new(deleted_path).ends_with("sessions/1.json"), "{error}");
    sandbox.write_file(".claude/sessions/1.json", json!({"pid": 0x3fff_fff0, "sessionId": SESSION_ID}).to_string());
    assert_eq!(
        sandbox.convert_session("claude", SESSION_ID, "pi", &["--cwd", ".", "--move"])["dropped_events"]["session:subagent"],
        1
    );
    assert!(sandbox.join_home(".claude/projects/-home-dev-shop/memory/MEMORY.md").exists());
}

#[test]
fn an_empty_transcript_and_a_missing_session_have_different_error_codes() {
    let sandbox = Case::find("claude", "tree").create_sandbox();
    assert_eq!(sandbox.run_error(&["show", "--json", "--session", "cccccccc"])["code"], "empty");
    assert_eq!(sandbox.run_error(&["show", "--json", "--session", "dddddddd"])["code"], "no_match");
}

#[test]
fn projects_with_the_same_directory_key_are_distinguished() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    for name in ["商店", "仓库"] {
        fs::create_dir(sandbox.project_directory.join(name)).unwrap();
        sandbox.run_ok(&["convert", &file, "--to", "claude", "--cwd", name, "--apply"]);
    }
    assert_eq!(fs::read_dir(sandbox.join_home(".claude/projects")).unwrap().count(), 1);
    assert_eq!(
        sandbox.run_ok(&["convert", "--from", "claude", "--project", "商店", "--to", "pi", "--move", "--apply"])["count"],
        1
    );
    assert!(get_string(&sandbox.run_ok(&["list", "--from", "claude"])["results"][0]["cwd"]).ends_with("仓库"));
}

#[test]
fn a_move_removes_only_the_plan_files_that_no_other_session_uses() {
    let sandbox = Case::find("claude", "interactions").create_sandbox();
    for id in ["aaaaaaaa", "bbbbbbbb"] {
        sandbox.convert_session("claude", id, "pi", &["--cwd", ".", "--move"]);
    }
    assert!(!sandbox.join_home(".claude/plans/jar-plan.md").exists());
    assert!(sandbox.join_home(".claude/plans/shared-plan.md").exists());
}

#[test]
fn workflow_subagents_are_listed() {
    let sandbox = Case::find("claude", "stale-parents").create_sandbox();
    assert_eq!(sandbox.run_ok(&["list", "--from", "claude", "--subagents"])["count"], 3);
}
