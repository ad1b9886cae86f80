use std::fs::{self, File};

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const SESSION_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";

#[test]
fn live_process_or_locked_hold_file_blocks_move() {
    let sandbox = Case::find("copilot", "events").create_sandbox();
    let write_marker =
        |name: String| sandbox.write_file(&format!(".copilot/session-state/{SESSION_ID}/inuse.{name}"), "");
    let live_marker = write_marker(format!("{}.lock", std::process::id()));
    sandbox.assert_move_refused("copilot", SESSION_ID, "session_open");
    fs::remove_file(live_marker).unwrap();

    write_marker(format!("{}.lock", 0x3fff_fff0));
    let hold_file = File::open(write_marker(format!("{}.hold", 0x3fff_fff0))).unwrap();
    hold_file.lock().unwrap();
    sandbox.assert_move_refused("copilot", SESSION_ID, "session_open");
    crate::common::release_lock(hold_file);
    sandbox.convert_session("copilot", SESSION_ID, "pi", &["--cwd", ".", "--move"]);
    assert!(!sandbox.join_home(&format!(".copilot/session-state/{SESSION_ID}")).exists());
}

#[test]
fn unknown_event_with_text_blocks_move() {
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("copilot", "A", &build_default_dialogue());
    let log = get_string(&seeded["target"]);
    fs::write(&log, fs::read_to_string(&log).unwrap() + "{\"type\":\"user.voice\",\"data\":{\"text\":\"Hello\"}}\n")
        .unwrap();
    sandbox.assert_move_refused("copilot", &get_string(&seeded["session_id"]), "possible_loss");
}

#[test]
fn legacy_copy_is_not_listed_and_is_removed_by_move() {
    let sandbox = Case::find("copilot", "events").create_sandbox();
    let log = fs::read(sandbox.join_home(&format!(".copilot/session-state/{SESSION_ID}/events.jsonl"))).unwrap();
    sandbox.write_file(&format!(".copilot/session-state/{SESSION_ID}.jsonl"), log);
    assert_eq!(sandbox.list_ids("copilot").len(), 3);
    sandbox.convert_session("copilot", SESSION_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(sandbox.list_ids("copilot").len(), 2);
}

#[test]
fn session_without_a_log_is_reported_as_empty() {
    let sandbox = Case::find("copilot", "events").create_sandbox();
    assert_eq!(sandbox.run_error(&["show", "--json", "--session", "dddddddd"])["code"], "empty");
}

#[test]
fn portable_log_preserves_title() {
    let sandbox = Sandbox::new();
    sandbox.convert_session(
        "copilot",
        &sandbox.seed_session("copilot", "Apples"),
        "copilot",
        &["--output", "out.jsonl"],
    );
    assert_eq!(sandbox.run_ok(&["show", "out.jsonl", "--format", "json"])["title"], "Apples");
}

#[test]
#[cfg(unix)]
fn symlinked_session_directory_blocks_move() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("copilot", "A");
    let directory = sandbox.join_home(&format!(".copilot/session-state/{id}"));
    let link_target = sandbox.join_home("elsewhere");
    fs::rename(&directory, &link_target).unwrap();
    std::os::unix::fs::symlink(link_target, directory).unwrap();
    sandbox.assert_move_refused("copilot", &id, "symlink");
}
