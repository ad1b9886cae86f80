//! A listing's `updated` is the time of the last message, regardless of file modification times and index rows.

use std::fs;

use serde_json::{Value, json};

use crate::common::{Sandbox, get_string};
use crate::fixtures::Case;

fn get_update_time(sandbox: &Sandbox, agent: &str, id: &str) -> Value {
    sandbox.run_ok(&["list", "--brief", "--from", agent, "--session", id])["results"][0]["updated"].clone()
}

#[test]
fn an_import_is_listed_with_the_time_of_its_last_message() {
    let dialogue = json!([
        {"role": "user", "text": "Hello.", "time": "2024-03-01T09:00:00Z"},
        {"role": "assistant", "text": "Hi.", "time": "2024-03-02T09:00:00Z"},
    ]);
    for agent in ["grok", "dsh", "hermes", "codebuddy", "workbuddy", "antigravity", "antigravity-desktop"] {
        let sandbox = Sandbox::with_agents(&[agent]);
        let id = get_string(&sandbox.seed_dialogue(agent, "Old", &dialogue)["session_id"]);
        assert_eq!(get_update_time(&sandbox, agent, &id), dialogue[1]["time"], "{agent}");
    }
}

#[test]
fn records_after_the_last_message_do_not_change_the_time() {
    for agent in ["grok", "dsh", "codebuddy", "antigravity"] {
        let case = Case::find(agent, "interactions");
        let sandbox = case.create_sandbox();
        let id = get_string(&case.sessions[0]["id"]);
        let document = sandbox.show_session(agent, &id);
        let last_message = document["dialogue"].as_array().unwrap().last().unwrap();
        assert_eq!(get_update_time(&sandbox, agent, &id), last_message["time"], "{agent}");
    }
}

#[test]
fn later_and_truncated_frames_of_a_compressed_log_do_not_change_the_time() {
    let sandbox = Sandbox::new();
    let dialogue = json!([{"role": "user", "text": "Hello.", "time": "2024-03-01T09:00:00Z"}]);
    let result = sandbox.seed_dialogue("dsh", "Old", &dialogue);
    let title_event =
        json!({"type": "session/title", "seq": 9, "time": 1_800_000_000_000_u64, "data": {"title": "New"}});
    let frame = zstd::encode_all(format!("{title_event}\n").as_bytes(), 1).unwrap();
    let path = get_string(&result["target"]);
    fs::write(&path, [&fs::read(&path).unwrap()[..], &frame[..], &frame[..10]].concat()).unwrap();
    assert_eq!(get_update_time(&sandbox, "dsh", &get_string(&result["session_id"])), dialogue[0]["time"]);
}
