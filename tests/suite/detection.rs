//! Detecting the format of a standalone file from its content.

use std::fs;

use serde_json::json;

use crate::common::{Sandbox, extract_messages, get_string, list_files};
use crate::fixtures::Case;

fn detect_agent(sandbox: &Sandbox, path: &std::path::Path) -> String {
    get_string(&sandbox.run_ok(&["show", path.to_str().unwrap(), "--format", "json"])["agent"])
}

#[test]
fn a_renamed_file_has_the_same_format_and_dialogue() {
    for (agent, case_name) in [
        ("hermes", "snapshot"),
        ("hermes", "gateway"),
        ("cline-cli", "classic"),
        ("qoder", "lone"),
        ("qoder", "task"),
        ("droid", "standalone"),
    ] {
        let case = Case::find(agent, case_name);
        let content = fs::read(&list_files(&case.directory.join("file"))[0]).unwrap();
        let sandbox = Sandbox::new();
        for name in ["copy.json", "copy.jsonl", "copy.txt", "copy"] {
            let path = sandbox.write_file(name, &content);
            let document = sandbox.run_ok(&["show", path.to_str().unwrap(), "--format", "json"]);
            assert_eq!(document["agent"], agent, "{case_name} as {name}");
            assert_eq!(extract_messages(&document), extract_messages(&case.sessions[0]), "{case_name} as {name}");
        }
    }
}

#[test]
fn a_log_is_from_qoder_only_with_its_record_types_or_its_sidecar_file() {
    let sandbox = Sandbox::new();
    let mut log = String::new();
    for index in 0..100 {
        let message = json!({"role": "user", "content": "active-leaf"});
        log += &format!(
            "{}\n",
            json!({"type": "user", "uuid": index.to_string(), "parentUuid": null, "message": message})
        );
    }
    let path = sandbox.write_file("chat.jsonl", &log);
    assert_eq!(detect_agent(&sandbox, &path), "claude");
    let marked_path = sandbox.write_file("marked.jsonl", format!("{log}{}\n", json!({"type": "runtime-config"})));
    assert_eq!(detect_agent(&sandbox, &marked_path), "qoder");
    sandbox.write_file("chat-session.json", "{}");
    assert_eq!(detect_agent(&sandbox, &path), "qoder");
}

#[test]
fn a_truncated_session_in_a_hermes_export_is_reported_and_hides_no_other() {
    let sandbox = Case::find("hermes", "export").create_sandbox();
    let export = fs::read_to_string(sandbox.join_home("export.jsonl")).unwrap();
    let path = sandbox.write_file("export.jsonl", export.replacen("}]}\n", "\n", 1));
    let path = path.to_str().unwrap();
    let listing = sandbox.run_ok(&["list", path]);
    assert_eq!((&listing["count"], &listing["warnings"][0]["code"]), (&json!(1), &json!("unreadable")));
    let id = get_string(&listing["results"][0]["session_id"]);
    let error =
        sandbox.run_error(&["convert", path, "--session", &id, "--to", "pi", "--cwd", ".", "--move", "--apply"]);
    assert_eq!(error["code"], "unsupported");
}

#[test]
fn a_hermes_export_has_the_totals_of_its_sessions() {
    let case = Case::find("hermes", "export");
    let report = case.run_ok(&case.create_sandbox(), &["usage", "--by", "session"]);
    assert_eq!(
        (&report["results"][0]["input_tokens"], &report["results"][0]["output_tokens"]),
        (&json!(20), &json!(5))
    );
}
