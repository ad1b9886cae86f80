//! Standard input and output, directory inputs, and search queries.

use std::fs;

use serde_json::{Value, json};

use crate::common::{
    Sandbox, build_default_dialogue, extract_messages, get_repository_root, get_string, list_files, list_targets,
};

#[test]
fn a_session_is_read_from_standard_input_and_never_moved() {
    let mut sandbox = Sandbox::new();
    let temporary_directory = sandbox.create_temp_directory();
    let dialogue_file = sandbox.write_dialogue_file("piped", "Piped", &build_default_dialogue());
    let sample =
        sandbox.write_file("sample.jsonl", fs::read(get_repository_root().join("samples/codex.jsonl")).unwrap());
    for path in [sample, dialogue_file.into()] {
        let run_piped = |args: &[&str]| -> Value {
            let output = sandbox.build_command(args).stdin(fs::File::open(&path).unwrap()).output().unwrap();
            serde_json::from_slice(&output.stdout).unwrap()
        };
        let expected = extract_messages(&sandbox.run_ok(&["show", path.to_str().unwrap(), "--format", "json"]));
        assert_eq!(extract_messages(&run_piped(&["show", "-", "--format", "json"])), expected);
        let args = ["convert", "-", "--to", "Pi", "--cwd", ".", "--apply", "--move"];
        assert_eq!(run_piped(&args)["errors"][0]["code"], "bad_option");
        assert_eq!(run_piped(&args[..7])["results"][0]["source"], "-");
    }
    assert!(list_files(&temporary_directory).is_empty());
}

#[test]
fn a_portable_file_is_printed_to_standard_output_without_any_write() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("in", "Apples", &build_default_dialogue());
    for agent in ["dialogue", "claude", "codex"] {
        let stdout = sandbox.run(&["convert", &file, "--to", agent, "--output", "-"]).stdout;
        assert!(list_files(&sandbox.home).is_empty() && !sandbox.env().asb_home().exists());
        let output_path = sandbox.join_scratch(if agent == "dialogue" { "out.json" } else { "out.jsonl" });
        fs::write(&output_path, stdout).unwrap();
        let document = sandbox.run_ok(&["show", output_path.to_str().unwrap(), "--format", "json"]);
        assert_eq!(extract_messages(&document), extract_messages(&json!({"dialogue": build_default_dialogue()})));
    }
    assert_eq!(sandbox.run(&["convert", &file, "--to", "pi", "--output", "-", "--move"]).status.code(), Some(1));
}

#[test]
fn the_resume_command_of_a_portable_file_names_that_file() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("in", "Apples", &build_default_dialogue());
    let mut command_count = 0;
    for agent in list_targets() {
        let report: Value =
            serde_json::from_slice(&sandbox.run(&["convert", &file, "--to", agent, "--output-dir", "."]).stdout)
                .unwrap();
        let result = &report["results"][0];
        if let Some(arguments) = result["resume"].as_array().filter(|arguments| !arguments.is_empty()) {
            assert!(arguments.contains(&result["target"]["path"]), "{agent}: {arguments:?}");
            command_count += 1;
        }
    }
    assert!(command_count > 0);
}

#[test]
fn a_directory_excludes_the_targets_store_and_set_aside_originals() {
    let mut sandbox = Sandbox::new();
    let asb_home = sandbox.join_home("state");
    sandbox.set_variable("ASB_HOME", &asb_home);
    let pi_id = sandbox.seed_session("pi", "In the target");
    let claude_id = sandbox.seed_session("claude", "In another store");
    sandbox.convert_session("codex", &sandbox.seed_session("codex", "Set aside"), "pi", &["--move"]);
    let report = sandbox.run_ok(&["convert", "~", "--to", "pi"]);
    assert_eq!(report["count"], 1);
    assert_eq!(report["results"][0]["source"]["session_id"], claude_id);
    assert!(sandbox.run_ok(&["convert", "~", "--from", "pi", "--to", "pi"]).to_string().contains(&pi_id));

    let original = list_files(&asb_home.join("set-aside")).remove(0);
    assert_eq!(
        sandbox.run_error(&["convert", original.to_str().unwrap(), "--to", "claude", "--move"])["code"],
        "unsupported"
    );
}

#[test]
fn last_reports_a_newer_session_that_is_in_the_target() {
    let sandbox = Sandbox::new();
    sandbox.seed_session("claude", "Older");
    let newer_id =
        get_string(&sandbox.seed_dialogue("pi", "Newer", &json!([{"role": "user", "text": "Hi"}]))["session_id"]);
    let report = sandbox.run_ok(&["convert", "--last", "--to", "pi"]);
    assert_eq!(report["count"], 1);
    assert!(get_string(&report["warnings"][0]["error"]).contains(&newer_id));
    assert!(sandbox.run_ok(&["convert", "--last", "--to", "codex"]).get("warnings").is_none());
    assert_eq!(sandbox.run_ok(&["inspect", "--session", &newer_id])["events"]["message"], 1);
}

#[test]
fn hints_are_specific_to_a_read_only_target_and_to_an_empty_list() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(&["convert", "--last", "--to", "cursor"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("read-only"), "{output:?}");
    assert!(!get_string(&sandbox.run_error(&["list"])["hint"]).contains("asb list"));
}

#[test]
fn search_matches_across_a_paste_and_across_normalization_forms() {
    let sandbox = Sandbox::new();
    let content = "报错是\n\n<pasted_content id=\"12ab\">\nTypeError\n</pasted_content id=\"12ab\">";
    let row = json!({"type": "user", "uuid": "a", "parentUuid": null, "cwd": "/p", "message": {"role": "user", "content": content}});
    sandbox.write_file(".claude/projects/-p/11111111-1111-4111-8111-111111111111.jsonl", row.to_string());
    for stored_text in ["r\u{e9}sum\u{e9} \u{ac00}", "re\u{301}sume\u{301} \u{1100}\u{1161}"] {
        sandbox.seed_dialogue("pi", "A", &json!([{"role": "user", "text": stored_text}]));
    }
    for (query, count) in
        [("报错是TypeError", 1), ("R\u{c9}SUM\u{c9} \u{ac00}", 2), ("re\u{301}sume\u{301} \u{1100}\u{1161}", 2)]
    {
        assert_eq!(sandbox.run_ok(&["search", "--json", query])["count"], count, "{query}");
    }
}
