//! OpenCode 2, through `run` and `session`. It reads the configuration of version 1.

use serde_json::{Value, json};

use super::opencode::{OpenCode, check_free_text_answer};
use crate::checks::{assert_listed_title, assert_opening_summary_resumes, assert_resumes, run_first_session};
use crate::common::{build_default_dialogue, extract_messages, get_string};
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct OpenCode2;

crate::checks::define_standard_tests!(OpenCode2);

/// Without `--standalone`, each command leaves a background server running.
fn run_client(harness: &Harness, arguments: &[&str], input: &str) -> String {
    harness.run_client(&[&["opencode2"], arguments, &["--standalone"]].concat(), input)
}

impl Client for OpenCode2 {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn configure(&self, harness: &mut Harness) {
        OpenCode.configure(harness);
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(&parse_first_json(&run_client(harness, &["run", "--format", "json"], prompt))["sessionID"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        run_client(harness, &["run", "--session", id], prompt);
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".local/share/opencode/log/", ".local/share/opencode/shell/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let output = run_client(harness, &["session", "list", "--format", "json"], "");
        extract_titles(&serde_json::from_str(&output).unwrap_or(json!([])), "id", &["title"])
    }
}

#[test]
fn an_answer_to_the_question_tool_reaches_the_target() {
    check_free_text_answer(&OpenCode2, &["opencode2", "--standalone"]);
}

#[test]
fn an_opening_summary_resumes() {
    assert_opening_summary_resumes(&OpenCode2);
}

#[test]
fn a_file_is_imported_and_an_export_is_read() {
    let harness = Harness::new(&[&OpenCode2]);
    let (_, model) = run_first_session(&harness, &OpenCode2);
    let file = harness.write_dialogue_file("a", "Portable", &build_default_dialogue());
    let report = harness.run_ok(&["convert", &file, "--to", "opencode", "--output", "in.json", "--apply"]);
    let id = get_string(&report["results"][0]["session_id"]);
    run_client(&harness, &["session", "import", "in.json"], "");
    assert_listed_title(&harness, &OpenCode2, &id, "Portable");
    harness.write_file("shop/out.json", run_client(&harness, &["session", "export", &id], ""));
    let expected = json!({"dialogue": build_default_dialogue()});
    assert_eq!(
        extract_messages(&harness.run_ok(&["show", "out.json", "--format", "json"])),
        extract_messages(&expected)
    );
    assert_resumes(&harness, &OpenCode2, &id, &expected, &model);
}

#[test]
fn an_import_is_listed_in_a_repository_that_the_client_has_not_opened() {
    let harness = Harness::new(&[&OpenCode2]);
    run_first_session(&harness, &OpenCode2);
    let script = "git init .. && git -c user.name=Dev -c user.email=dev@example.com commit --allow-empty -m First";
    harness.run_client(&["sh", "-c", script], "");
    let id = harness.seed_session("opencode", "In a repository");
    assert_listed_title(&harness, &OpenCode2, &id, "In a repository");
}

#[test]
fn both_versions_use_an_upgraded_database() {
    let harness = Harness::new(&[&OpenCode2]);
    let (deleted_id, model) = run_first_session(&harness, &OpenCode);
    let migrated_id = harness.seed_session("opencode", "Before the upgrade");
    let expected: Value = json!({"dialogue": build_default_dialogue()});
    assert_listed_title(&harness, &OpenCode2, &migrated_id, "Before the upgrade");
    assert_resumes(&harness, &OpenCode2, &migrated_id, &expected, &model);
    run_client(&harness, &["session", "delete", &deleted_id], "");
    assert_eq!(harness.list_ids("opencode"), [migrated_id]);
    assert_listed_title(&harness, &OpenCode2, &harness.seed_session("opencode", "For version 2"), "For version 2");

    let (version_1_id, _) = run_first_session(&harness, &OpenCode);
    assert!(harness.list_ids("opencode").contains(&version_1_id));
    assert_resumes(&harness, &OpenCode, &harness.seed_session("opencode", "For version 1"), &expected, &model);
}

#[test]
fn the_calling_session_is_found_and_not_moved() {
    let harness = Harness::new(&[&OpenCode2]);
    let id = OpenCode2
        .start_session(&harness, "Leave. [[run: asb convert --session current --to pi --move]] [[say: Stayed.]]");
    let turn = harness.model.take_turn_request().to_string();
    assert!(turn.contains("session_open") && turn.contains(&id), "{turn}");
}
