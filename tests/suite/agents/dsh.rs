use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, get_string, list_files};

fn seed_dsh_session(sandbox: &Sandbox) -> (String, PathBuf) {
    let result = sandbox.seed_dialogue("dsh", "A", &build_default_dialogue());
    (get_string(&result["session_id"]), get_string(&result["target"]).into())
}

#[test]
#[cfg(unix)]
fn a_held_lock_blocks_a_move_and_an_idle_one_does_not() {
    let sandbox = Sandbox::new();
    let (id, log) = seed_dsh_session(&sandbox);
    let lock = fs::File::create(log.with_file_name("session.lock")).unwrap();
    lock.lock().unwrap();
    sandbox.assert_move_refused("dsh", &id, "session_open");
    crate::common::release_lock(lock);
    sandbox.convert_session("dsh", &id, "pi", &["--move"]);
    assert!(!log.parent().unwrap().exists());
}

#[test]
fn only_an_active_task_blocks_a_move() {
    let sandbox = Sandbox::new();
    let (id, _) = seed_dsh_session(&sandbox);
    let write_schedule =
        |task| sandbox.write_file(".dsh/storages/schedule.json", json!({"tables": {"tasks": {"t": task}}}).to_string());
    write_schedule(json!({"sessionId": id}));
    sandbox.assert_move_refused("dsh", &id, "has_dependents");
    write_schedule(json!({"sessionId": id, "status": "inactive"}));
    sandbox.convert_session("dsh", &id, "pi", &["--move"]);
}

#[test]
fn a_truncated_last_frame_blocks_a_move_but_not_a_copy() {
    let sandbox = Sandbox::new();
    let (id, log) = seed_dsh_session(&sandbox);
    let original_bytes = fs::read(&log).unwrap();
    fs::write(&log, [&original_bytes[..], &original_bytes[..20]].concat()).unwrap();
    sandbox.assert_move_refused("dsh", &id, "possible_loss");
    assert_eq!(sandbox.convert_session("dsh", &id, "pi", &[])["dropped_events"]["damaged:torn_record"], 1);
}

#[test]
fn an_import_is_added_to_an_existing_workspace_and_creates_none() {
    let sandbox = Sandbox::new();
    seed_dsh_session(&sandbox);
    assert!(!sandbox.join_home(".dsh/storages/workspace.json").exists());
    let workspaces = json!({"w": {"path": sandbox.project_directory, "sessionIds": ["earlier"]}});
    let index = json!({"unit": {"version": 2}, "tables": {"workspaces": workspaces}}).to_string();
    let file = sandbox.write_file(".dsh/storages/workspace.json", &index);
    let (id, _) = seed_dsh_session(&sandbox);
    let updated_index: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(updated_index["tables"]["workspaces"]["w"]["sessionIds"], json!([id, "earlier"]));
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(fs::read_to_string(file).unwrap(), index);
}

#[test]
fn a_home_with_uncompressed_logs_gets_an_uncompressed_log() {
    let sandbox = Sandbox::new();
    sandbox.write_file(".dsh/sessions/--srv--/earlier/session.v4.jsonl", "");
    assert!(seed_dsh_session(&sandbox).1.ends_with("session.v4.jsonl"));
}

#[test]
fn an_image_is_stored_once_and_is_not_removed_with_its_sessions() {
    let sandbox = Sandbox::new();
    for (id, _) in [seed_dsh_session(&sandbox), seed_dsh_session(&sandbox)] {
        sandbox.convert_session("dsh", &id, "pi", &["--move"]);
    }
    assert_eq!(list_files(&sandbox.join_home(".dsh")).len(), 1);
}

#[test]
fn the_resume_command_uses_the_terminal_ui_if_it_is_installed() {
    let sandbox = Sandbox::new();
    let get_resume_profile = || sandbox.seed_dialogue("dsh", "A", &build_default_dialogue())["resume"][1].clone();
    assert_eq!(get_resume_profile(), "web");
    sandbox.write_file(".dsh/profiles/tui/package.json", "{}");
    assert_eq!(get_resume_profile(), "tui");
}
