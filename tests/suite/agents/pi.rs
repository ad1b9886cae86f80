use std::path::Path;

use crate::common::{Sandbox, build_default_dialogue, get_string};

#[test]
fn model_change_is_written_only_from_the_target_settings() {
    let sandbox = Sandbox::new();
    sandbox.seed_session("pi", "A");
    assert!(sandbox.find_paths_containing("model_change").is_empty());
    sandbox
        .write_file(".pi/agent/settings.json", r#"{"defaultProvider": "user-provider", "defaultModel": "user-model"}"#);
    sandbox.write_file("shop/.pi/settings.json", r#"{"defaultModel": "project-model"}"#);
    sandbox.seed_session("pi", "B");
    assert_eq!(sandbox.find_paths_containing(r#""provider":"user-provider","modelId":"project-model""#).len(), 1);
}

#[test]
fn a_model_override_without_a_provider_is_refused() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("input", "Title", &build_default_dialogue());
    let args = ["convert", &file, "--to", "pi", "--model", "other-model", "--apply"];
    assert!(sandbox.run_error(&args).to_string().contains("pass both --provider and --model"));
    sandbox.write_file(".pi/agent/settings.json", r#"{"defaultProvider": "user-provider"}"#);
    sandbox.run_ok(&args);
    assert_eq!(sandbox.find_paths_containing(r#""provider":"user-provider","modelId":"other-model""#).len(), 1);
}

#[test]
fn a_custom_session_directory_has_no_project_subdirectories() {
    let mut sandbox = Sandbox::new();
    let directory = sandbox.join_home("flat");
    let result = sandbox.set_variable("PI_CODING_AGENT_SESSION_DIR", &directory).seed_dialogue(
        "pi",
        "A",
        &build_default_dialogue(),
    );
    assert_eq!(Path::new(&get_string(&result["target"])).parent().unwrap(), directory);
    assert_eq!(sandbox.list_ids("pi"), [get_string(&result["session_id"])]);
}

#[test]
fn a_file_without_a_header_does_not_abort_the_listing() {
    let sandbox = Sandbox::new();
    let result = sandbox.seed_dialogue("pi", "A", &build_default_dialogue());
    std::fs::write(
        Path::new(&get_string(&result["target"])).with_file_name("headerless.jsonl"),
        "{\"type\":\"message\",\"id\":\"1\"}\n",
    )
    .unwrap();
    let listing = sandbox.run_ok(&["list", "--from", "pi"]);
    assert_eq!(listing["count"], 1);
    assert_eq!(listing["warnings"][0]["code"], "unreadable");
}
