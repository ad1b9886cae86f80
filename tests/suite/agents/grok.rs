use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const PARENT_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const SUBAGENT_ID: &str = "dddddddd-dddd-4ddd-8ddd-dddddddddddd";

fn read_sibling_file(result: &Value, name: &str) -> String {
    fs::read_to_string(Path::new(&get_string(&result["target"])).with_file_name(name)).unwrap()
}

#[test]
fn the_model_is_the_flag_value_or_the_configured_default() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "A");
    let convert = |flags: &[&str]| sandbox.convert_session("pi", &id, "grok", &[flags, &["--again"]].concat());
    assert!(read_sibling_file(&convert(&[]), "summary.json").contains(r#""current_model_id":"imported""#));
    sandbox.write_file(".grok/config.toml", "[models]\ndefault = 'local'\n[model.local]\n");
    assert!(read_sibling_file(&convert(&[]), "summary.json").contains(r#""current_model_id":"local""#));
    let overridden = convert(&["--model", "typo"]);
    assert!(
        read_sibling_file(&overridden, "summary.json").contains("typo")
            && overridden["warnings"].to_string().contains("model_unknown")
    );
    sandbox.write_file(".grok/config.toml", "[models");
    assert_eq!(sandbox.run_error(&["convert", "--session", &id, "--to", "grok"])["code"], "unreadable");
}

#[test]
fn the_models_context_starts_at_the_last_summary() {
    let sandbox = Sandbox::new();
    let context =
        read_sibling_file(&sandbox.seed_dialogue("grok", "A", &build_default_dialogue()), "chat_history.jsonl");
    let items: Vec<Value> = context.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(items.len(), 3);
    assert_eq!((&items[0]["synthetic_reason"], &items[1]["prompt_index"]), (&json!("compaction_meta"), &json!(1)));
}

#[test]
fn a_session_or_its_subagent_is_open_only_while_its_process_is_running() {
    let sandbox = Case::find("grok", "updates").create_sandbox();
    let write_active_session =
        |id, pid| sandbox.write_file(".grok/active_sessions.json", json!([{"session_id": id, "pid": pid}]).to_string());
    for id in [PARENT_ID, SUBAGENT_ID] {
        write_active_session(id, std::process::id());
        sandbox.assert_move_refused("grok", PARENT_ID, "session_open");
    }
    write_active_session(SUBAGENT_ID, 0x3fff_fff0);
    sandbox.assert_move_refused("grok", SUBAGENT_ID, "has_dependents");
    let moved = sandbox.convert_session("grok", PARENT_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(moved["dropped_events"]["session:subagent"], 1);
    assert_eq!(sandbox.find_paths_containing(SUBAGENT_ID), [""; 0]);
}

#[test]
fn a_listed_subagent_blocks_moving_its_parent_and_a_hidden_session_is_selected_by_id() {
    let sandbox = Case::find("grok", "updates").create_sandbox();
    let summary = format!(".grok/sessions/%2Fhome%2Fdev%2Fshop/{SUBAGENT_ID}/summary.json");
    sandbox.write_file(&summary, r#"{"session_kind": "subagent", "hidden": false}"#);
    sandbox.assert_move_refused("grok", PARENT_ID, "has_dependents");
    sandbox.write_file(&summary, r#"{"hidden": true}"#);
    assert_eq!(sandbox.list_ids("grok").len(), 3);
    assert_eq!(sandbox.show_session("grok", SUBAGENT_ID)["id"], SUBAGENT_ID);
}

#[test]
fn a_long_project_path_is_stored_in_a_cwd_file() {
    let sandbox = Sandbox::new();
    let project = sandbox.project_directory.join("店".repeat(30));
    fs::create_dir(&project).unwrap();
    let result =
        sandbox.convert_session("pi", &sandbox.seed_session("pi", "A"), "grok", &["--cwd", project.to_str().unwrap()]);
    let marker = Path::new(&get_string(&result["target"])).parent().unwrap().with_file_name(".cwd");
    assert_eq!(fs::read_to_string(marker).unwrap(), project.to_str().unwrap());
}

#[test]
fn a_gif_is_a_png_in_the_context_and_unchanged_in_the_update_log() {
    let sandbox = Sandbox::new();
    let gif = json!({"mime": "image/gif", "data": "R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs="});
    let result = sandbox.seed_dialogue("grok", "A", &json!([{"role": "user", "text": "Look.", "images": [gif]}]));
    assert_eq!(sandbox.show_session("grok", result["session_id"].as_str().unwrap())["dialogue"][0]["images"][0], gif);
    assert!(sandbox.find_paths_containing("data:image/png")[0].ends_with("chat_history.jsonl"));
}

#[test]
fn a_gif_that_cannot_be_transcoded_is_kept_with_a_warning() {
    let sandbox = Sandbox::new();
    let gif = json!({"mime": "image/gif", "data": "R0lGODlhAQABAAAAADs="});
    let result = sandbox.seed_dialogue("grok", "A", &json!([{"role": "user", "text": "Look.", "images": [gif]}]));
    assert!(result["carried"]["images"] == 1 && result["warnings"].to_string().contains("images_not_sent"));
}
