use serde_json::json;

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const SESSION_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const PROJECT_DIRECTORY: &str = ".codebuddy/projects/home-dev-shop";

#[test]
fn a_session_is_open_only_while_its_process_is_running() {
    let sandbox = Case::find("codebuddy", "tree").create_sandbox();
    sandbox.write_file(
        ".codebuddy/sessions/1.json",
        json!({"pid": std::process::id(), "sessionId": SESSION_ID}).to_string(),
    );
    sandbox.assert_move_refused("codebuddy", SESSION_ID, "session_open");
    sandbox.write_file(".codebuddy/sessions/1.json", json!({"pid": 0x3fff_fff0, "sessionId": SESSION_ID}).to_string());
    sandbox.convert_session("codebuddy", SESSION_ID, "pi", &["--cwd", ".", "--move"]);
}

#[test]
fn a_delete_tombstone_blocks_a_move() {
    let sandbox = Case::find("codebuddy", "tree").create_sandbox();
    sandbox.write_file(&format!("{PROJECT_DIRECTORY}/{SESSION_ID}.delete-tombstone"), "{}");
    sandbox.assert_move_refused("codebuddy", SESSION_ID, "locked");
}

#[test]
fn a_move_removes_nested_subagents_and_keeps_shared_files() {
    let sandbox = Case::find("codebuddy", "tree").create_sandbox();
    let result = sandbox.convert_session("codebuddy", SESSION_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(result["dropped_events"]["session:subagent"], 2);
    assert_eq!(sandbox.find_paths_containing("A task"), [""; 0]);
    assert_eq!(sandbox.find_paths_containing("MEMORY.md").len(), 1);
    assert_eq!(sandbox.find_paths_containing("blobs/").len(), 1);
}

#[test]
fn a_title_in_the_middle_of_a_long_transcript_is_listed() {
    let sandbox = Sandbox::new();
    let path = get_string(&sandbox.seed_dialogue("codebuddy", "Apples", &build_default_dialogue())["target"]);
    let appended_lines =
        "{\"type\":\"turn-metrics\"}\n".repeat(2000) + "{\"type\":\"ai-title\",\"aiTitle\":\"Guessed\"}\n";
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + &appended_lines).unwrap();
    assert_eq!(sandbox.run_ok(&["list", "--brief", "--from", "codebuddy"])["results"][0]["title"], "Apples");
}

fn get_current_format(sandbox: &Sandbox) -> String {
    get_string(&sandbox.run_ok(&["list", "--session", "current"])["results"][0]["format"])
}

#[test]
fn engine_variables_refer_to_workbuddy_when_it_is_the_host() {
    let mut sandbox = Sandbox::with_agents(&["workbuddy"]);
    let codebuddy_id = sandbox.seed_session("codebuddy", "A");
    let workbuddy_id = sandbox.seed_session("workbuddy", "B");
    assert_eq!(get_current_format(sandbox.set_variable("CODEBUDDY_SESSION_ID", &codebuddy_id)), "codebuddy");
    let home = sandbox.join_home(".workbuddy");
    sandbox
        .set_variable("CODEBUDDY_CONFIG_DIR", &home)
        .set_variable("WORKBUDDY_CONFIG_DIR", &home)
        .set_variable("CODEBUDDY_SESSION_ID", workbuddy_id);
    assert_eq!(get_current_format(&sandbox), "workbuddy");
    assert_eq!(sandbox.list_ids("codebuddy"), [codebuddy_id]);
}
