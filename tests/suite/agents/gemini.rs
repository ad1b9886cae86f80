use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{Sandbox, build_default_dialogue, get_string};

fn read_records(result: &Value) -> Vec<Value> {
    let log = fs::read_to_string(get_string(&result["target"])).unwrap();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn import_is_not_eligible_for_the_client_cleanup() {
    let sandbox = Sandbox::new();
    let result = sandbox.seed_dialogue(
        "gemini",
        "A",
        &json!([{"role": "user", "text": "Old.", "time": "2020-01-01T00:00:00Z"}]),
    );
    let updated: jiff::Timestamp = get_string(&read_records(&result)[0]["lastUpdated"]).parse().unwrap();
    assert!(jiff::Timestamp::now().as_second() - updated.as_second() < 3600);
    let manifest = format!(".gemini/tmp/shop/chats/{}.manifest.json", get_string(&result["session_id"]));
    assert_eq!(Path::new(&get_string(&result["manifest"])), sandbox.join_home(&manifest));
}

#[test]
fn move_warns_of_expiry_unless_retention_is_disabled() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "A");
    let has_expiry_warning = || {
        sandbox
            .run_ok(&["convert", "--session", &id, "--to", "gemini", "--move"])
            .to_string()
            .contains("target_expires")
    };
    assert!(has_expiry_warning());
    sandbox.write_file(".gemini/settings.json", r#"{"general": {"sessionRetention": {"enabled": false}}}"#);
    assert!(!has_expiry_warning());
}

#[test]
fn command_like_prompt_gets_a_zero_width_prefix() {
    let prompts =
        ["/usr is full", " ? why", "<hook_context>", "plain / text"].map(|text| json!({"role": "user", "text": text}));
    let sandbox = Sandbox::new();
    let written = read_records(&sandbox.seed_dialogue("gemini", "A", &json!(prompts)));
    let has_prefix: Vec<bool> = written[1..].iter().map(|record| record["content"][0]["text"] == "\u{200b}").collect();
    assert_eq!(has_prefix, [true, true, true, false]);
}

#[test]
fn projects_with_equal_slugs_get_distinct_directories_in_one_batch() {
    let sandbox = Sandbox::new();
    sandbox.write_file(".gemini/projects.json", r#"{"projects": {"/elsewhere/app": "app"}}"#);
    sandbox.write_file(".gemini/history/app-1/.project_root", "/somewhere/app");
    for (name, directory) in [("1", "a/app"), ("2", "b/app"), ("3", "a/app")] {
        fs::create_dir_all(sandbox.join_home(directory)).unwrap();
        let file = json!({"format": "asb-dialogue", "schema_version": 1, "title": directory, "cwd": sandbox.join_home(directory), "dialogue": build_default_dialogue()});
        sandbox.write_file(&format!("in/{name}.json"), file.to_string());
    }
    sandbox.run_ok(&["convert", sandbox.join_home("in").to_str().unwrap(), "--to", "gemini", "--apply"]);
    let listed = sandbox.run_ok(&["list", "--from", "gemini"]);
    assert_eq!(listed["count"], 3);
    for item in listed["results"].as_array().unwrap() {
        assert!(
            get_string(&item["cwd"])
                .eq_ignore_ascii_case(sandbox.join_home(&get_string(&item["title"])).to_str().unwrap())
        );
    }
    let has_directory = |slug| sandbox.join_home(&format!(".gemini/tmp/{slug}")).exists();
    assert_eq!(["app", "app-1", "app-2", "app-3", "app-4"].map(has_directory), [false, false, true, true, false]);
}

#[test]
fn import_uses_the_legacy_directory_until_it_is_migrated() {
    let sandbox = Sandbox::new();
    let legacy_directory = format!(
        ".gemini/tmp/{}",
        data_encoding::HEXLOWER.encode(&Sha256::digest(sandbox.project_directory.to_str().unwrap()))
    );
    sandbox.write_file(&format!("{legacy_directory}/logs.json"), "[]");
    let is_written_under = |directory: &str| {
        Path::new(&get_string(&sandbox.seed_dialogue("gemini", "A", &build_default_dialogue())["target"]))
            .starts_with(sandbox.join_home(directory))
    };
    assert!(is_written_under(&legacy_directory));
    sandbox.write_file(".gemini/tmp/shop/logs.json", "[]");
    assert!(is_written_under(".gemini/tmp/shop"));
}

#[test]
fn current_session_in_a_subprocess_is_the_newest_of_the_project() {
    let mut sandbox = Sandbox::new();
    sandbox.seed_session("gemini", "A");
    sandbox.set_variable("GEMINI_CLI", "1").assert_move_refused("gemini", "current", "session_open");
}

#[test]
fn portable_log_with_a_json_extension_is_read_as_a_log() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("in", "A", &build_default_dialogue());
    for agent in ["gemini", "qwen"] {
        let output = format!("{agent}.json");
        sandbox.run_ok(&["convert", &file, "--to", agent, "--output", &output, "--apply"]);
        assert_eq!(sandbox.run_ok(&["show", &output, "--from", agent, "--format", "json"])["title"], "A");
    }
}

#[test]
fn a_request_that_the_client_rolled_back_without_a_notice_is_carried() {
    let sandbox = Sandbox::new();
    let prompt = json!({"id": "last", "type": "user", "content": [{"text": "Fix the rounding."}]});
    let copy = sandbox.seed_dialogue("gemini", "Cart", &json!([{"role": "user", "text": "Hello."}]));
    let path = get_string(&copy["target"]);
    let log = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, format!("{log}{prompt}\n{}\n", json!({"$rewindTo": "last"}))).unwrap();
    assert_eq!(
        sandbox.show_session("gemini", &get_string(&copy["session_id"]))["dialogue"][1]["text"],
        "Fix the rounding."
    );
}
