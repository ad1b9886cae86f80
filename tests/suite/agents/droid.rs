use serde_json::{Value, json};

use crate::common::Sandbox;
use crate::fixtures::Case;

#[test]
fn factory_home_override_replaces_the_home_directory() {
    let mut sandbox = Case::find("droid", "store").create_sandbox();
    std::fs::rename(sandbox.join_home(".factory"), sandbox.join_home("shop/.factory")).unwrap();
    sandbox.write_file("shop/.factory/sessions/bad.jsonl", "{}\n");
    let override_home = sandbox.project_directory.clone();
    assert_eq!(sandbox.set_variable("FACTORY_HOME_OVERRIDE", override_home).list_ids("droid"), ["apples", "old"]);
}

/// Writes a log with one prompt to the directory `project_name`. Its header has `header_fields` too.
fn write_log(sandbox: &Sandbox, project_name: &str, id: &str, mut header_fields: Value) {
    header_fields["type"] = "session_start".into();
    header_fields["id"] = id.into();
    let prompt = json!({"type": "message", "id": "m1", "message": {"role": "user", "content": "Count."}});
    sandbox.write_file(&format!(".factory/sessions/{project_name}/{id}.jsonl"), format!("{header_fields}\n{prompt}\n"));
    sandbox.write_file(&format!(".factory/sessions/{project_name}/{id}.settings.json"), "{}");
}

#[test]
fn a_move_removes_subagents_snapshots_and_index_entries_and_keeps_a_fork() {
    let sandbox = Sandbox::new();
    write_log(&sandbox, "-shop", "lead-1", json!({"cwd": sandbox.project_directory}));
    write_log(&sandbox, "-other", "scout-1", json!({"callingSessionId": "lead-1"}));
    write_log(&sandbox, "btw", "scout-2", json!({"callingSessionId": "scout-1"}));
    write_log(&sandbox, "-shop", "fork-1", json!({"parent": "lead-1"}));
    let project_directory = sandbox.join_home(".factory/sessions/-shop");
    let directories = json!({project_directory.to_str().unwrap(): {"sessionFiles": ["lead-1.jsonl", "fork-1.jsonl"]}});
    for (location, content) in [
        ("sessions/-shop/lead-1.settings.json.bak", json!({})),
        ("snapshots/manifests/lead-1.snapshots.json", json!({})),
        ("snapshots/.index.json", json!({"boundaryQueue": [{"sessionId": "lead-1"}]})),
        ("cache/search/manifest.json", json!({"sessions": {"/a.jsonl": {"sessionId": "scout-1"}}})),
        (
            "cache/session-discovery-index.json",
            json!({"entries": {"lead-1": {"id": "lead-1"}, "fork-1": {"id": "fork-1"}}, "directories": directories}),
        ),
        ("state/task-invocations.json", json!({"invocations": [{"parentSessionId": "lead-1"}]})),
    ] {
        sandbox.write_file(&format!(".factory/{location}"), content.to_string());
    }
    assert!(sandbox.read_stdout(&["tree", "--session", "fork-1", "--json"]).contains("lead-1"));
    let contents_before = sandbox.read_contents();
    let output_path = sandbox.join_scratch("moved.json");
    sandbox.convert_session("droid", "lead-1", "dialogue", &["--move", "--output", output_path.to_str().unwrap()]);
    assert_eq!(sandbox.find_paths_containing("scout-"), [""; 0]);
    let remaining_paths = sandbox.find_paths_containing("lead-1");
    assert!(matches!(&remaining_paths[..], [path] if path.ends_with("fork-1.jsonl")), "{remaining_paths:?}");
    assert_eq!(sandbox.find_paths_containing("fork-1").len(), 3);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), contents_before);
}

#[test]
fn a_relocation_after_cd_keeps_the_log_in_the_directory_of_its_first_cwd() {
    let sandbox = Sandbox::new();
    let old_project = sandbox.join_home("old");
    write_log(&sandbox, "-first", "lead-1", json!({"cwd": "/first", "lastCwd": old_project}));
    assert_eq!(sandbox.show_session("droid", "lead-1")["cwd"], json!(old_project));
    sandbox.run_ok(&["relocate", old_project.to_str().unwrap(), ".", "--apply"]);
    assert_eq!(sandbox.show_session("droid", "lead-1")["cwd"], json!(sandbox.project_directory));
    assert!(sandbox.join_home(".factory/sessions/-first/lead-1.jsonl").exists());
}
