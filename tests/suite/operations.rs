//! Repeated conversions, history, undo and purge.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_string, list_files};

fn create_sandbox_with_claude_session() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("claude", "Secret title");
    (sandbox, id)
}

#[test]
fn only_an_identical_existing_copy_is_reused() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "A");
    let copy_session = |flags: &[&str]| sandbox.convert_session("pi", &id, "claude", flags);
    let first = copy_session(&[]);
    let second = copy_session(&[]);
    assert_eq!(second["status"], "already-copied");
    assert_eq!(second["session_id"], first["session_id"]);
    assert_eq!(second["target"], first["target"]);
    assert_eq!(copy_session(&["--cwd", ".."])["status"], "copied");
    assert_eq!(copy_session(&["--target-home", "other"])["status"], "copied");
    fs::remove_file(get_string(&first["target"])).unwrap();
    assert_eq!(copy_session(&[])["status"], "copied");
    assert_eq!(copy_session(&["--again"])["status"], "copied");
    sandbox.continue_in_pi(&id);
    assert_eq!(copy_session(&[])["status"], "copied");
    assert_eq!(copy_session(&[])["status"], "already-copied");
}

#[test]
fn a_copy_with_a_limited_context_is_reused() {
    let sandbox = Sandbox::new();
    let turns: Vec<_> = (0..40)
        .map(|index| json!({"role": if index % 2 == 0 { "user" } else { "assistant" }, "text": "word ".repeat(100)}))
        .collect();
    let file = sandbox.write_dialogue_file("long", "Long", &turns.into());
    let args = ["convert", &file, "--to", "pi", "--max-context", "1000", "--apply"];
    let first = sandbox.run_ok(&args)["results"][0].clone();
    assert!(first["warnings"].to_string().contains("context_fitted"));
    let id = get_string(&first["session_id"]);
    let messages = extract_messages(&sandbox.show_session("pi", &id));
    assert_eq!(messages.len(), 41);
    let (_, boundary_text, _) = messages.iter().find(|(role, ..)| role == "summary").unwrap();
    assert!(boundary_text.contains(&format!("asb show --from pi --session {id}")));
    assert_eq!(sandbox.run_ok(&args)["results"][0]["status"], "already-copied");
}

#[test]
fn a_move_after_a_copy_removes_the_source_without_writing_again() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    let copy = get_string(&sandbox.convert_session("claude", &id, "pi", &[])["session_id"]);
    sandbox.continue_in_pi(&copy);
    let moved = sandbox.convert_session("claude", &id, "pi", &["--move"]);
    assert_eq!(moved["status"], "moved");
    assert_eq!(moved["session_id"], copy);
    assert_eq!(sandbox.run_ok(&["history"])["count"], 2);

    let undone = sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(undone["results"][0]["target_fate"], "kept");
    assert_eq!(sandbox.list_ids("claude"), [id]);
    assert_eq!(sandbox.list_ids("pi"), [copy]);
}

#[test]
fn undo_and_purge_preview_unless_applied() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    let moved = sandbox.convert_session("claude", &id, "pi", &["--move"]);
    let before = sandbox.read_files();
    let backup_path = get_string(&moved["set_aside"]["path"]);
    assert!(moved["set_aside"]["bytes"].as_u64() > Some(1000));
    assert_eq!(sandbox.run_ok(&["undo"])["results"][0]["target_fate"], "removed");
    assert_eq!(sandbox.run_ok(&["purge"])["results"][0]["set_aside"], moved["set_aside"]);
    assert!(sandbox.read_files() == before && Path::new(&backup_path).exists());

    sandbox.run_ok(&["purge", "--apply"]);
    assert!(!Path::new(&backup_path).exists());
    assert_eq!(sandbox.run_error(&["undo", "--apply"])["code"], "not_found");
    assert_eq!(sandbox.read_files(), before);
}

#[test]
fn purge_keeps_an_original_whose_target_was_deleted() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    fs::remove_file(get_string(&sandbox.convert_session("claude", &id, "pi", &["--move"])["target"])).unwrap();
    assert_eq!(sandbox.run_error(&["purge", "--apply"])["code"], "possible_loss");
    assert_eq!(sandbox.run_ok(&["undo"])["results"][0]["target_fate"], "gone");
    assert_eq!(sandbox.run_ok(&["purge", "--force", "--apply"])["count"], 1);
}

#[test]
fn a_move_with_purge_leaves_no_dialogue_in_asb_home() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    sandbox.write_file(".claude/history.jsonl", format!("{{\"display\":\"apples\",\"sessionId\":\"{id}\"}}\n"));
    assert!(sandbox.convert_session("claude", &id, "codex", &["--move", "--purge"]).get("set_aside").is_none());
    for file in list_files(&sandbox.env().asb_home()) {
        let content = fs::read_to_string(&file).unwrap();
        assert!(
            !content.contains("apples") && !content.contains("Secret") && !file.to_str().unwrap().contains("set-aside")
        );
    }
}

#[test]
fn undoing_a_copy_never_removes_the_only_one() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    let copy = sandbox.convert_session("claude", &id, "pi", &[]);
    fs::remove_file(get_string(&copy["source"])).unwrap();
    assert_eq!(sandbox.run_error(&["undo", "--apply"])["code"], "not_found");
    assert_eq!(sandbox.list_ids("pi").len(), 1);
}

#[test]
fn undo_overwrites_nothing() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("export", "A", &build_default_dialogue());
    sandbox.run_ok(&["convert", &file, "--to", "pi", "--move", "--apply"]);
    fs::write(&file, "another file").unwrap();
    assert_eq!(sandbox.run_error(&["undo", "--apply"])["code"], "exists");
    assert_eq!(fs::read_to_string(&file).unwrap(), "another file");
    assert_eq!(sandbox.list_ids("pi").len(), 1);
    fs::remove_file(&file).unwrap();
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.run_ok(&["list", &file])["count"], 1);
}

#[test]
fn force_moves_a_corrupt_session() {
    let sandbox = crate::fixtures::Case::find("claude", "damaged").create_sandbox();
    assert_eq!(
        sandbox.convert_session("claude", "bbbb", "pi", &["--cwd", ".", "--move", "--force"])["status"],
        "moved"
    );
}

#[test]
fn moving_an_exported_file_removes_only_that_file() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    let export = sandbox.join_scratch("export.jsonl");
    fs::copy(get_string(&sandbox.run_ok(&["list"])["results"][0]["path"]), &export).unwrap();
    sandbox.run_ok(&["convert", export.to_str().unwrap(), "--to", "pi", "--move", "--apply"]);
    assert!(!export.exists());
    assert_eq!(sandbox.list_ids("claude"), [id]);
}

#[test]
fn previews_manifests_and_errors_contain_no_dialogue() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    let preview = sandbox.run_ok(&["convert", "--session", &id, "--to", "codex", "--move"]);
    let applied = sandbox.convert_session("claude", &id, "codex", &[]);
    let inspected = sandbox.run_ok(&["inspect", &get_string(&applied["source"])]);
    let invalid_file = sandbox.write_dialogue_file("broken", "Secret", &json!([{"role": "apples", "text": "Secret"}]));
    let error = sandbox.run_error(&["convert", &invalid_file, "--to", "pi"]);
    let outputs = format!(
        "{preview}{applied}{inspected}{error}{}",
        fs::read_to_string(get_string(&applied["manifest"])).unwrap()
    );
    assert!(!outputs.contains("Secret") && !outputs.contains("apples"), "{outputs}");
}

#[test]
#[cfg(unix)]
fn created_files_and_directories_are_owner_only() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = crate::fixtures::Case::find("codex", "family").create_sandbox();
    sandbox.convert_session("codex", "cccc", "claude", &["--cwd", ".", "--move"]);
    let created =
        [sandbox.join_home(".claude"), sandbox.env().asb_home()].into_iter().flat_map(walkdir::WalkDir::new).flatten();
    for entry in created.filter(|entry| !entry.file_name().to_str().unwrap().contains("-rollout-")) {
        assert_eq!(fs::metadata(entry.path()).unwrap().permissions().mode() & 0o077, 0, "{}", entry.path().display());
    }
}

/// The fixture is the state that release 0.1.0 wrote for a move out of Codex, with `{home}` for the user's home.
#[test]
#[cfg(unix)]
fn a_version_1_journal_and_record_can_be_undone() {
    let mut sandbox = Sandbox::with_agents(&["codex"]);
    sandbox.copy_fixture_tree(&crate::common::get_fixture_root().join("version-1"));
    let asb_home = sandbox.join_home("state");
    sandbox.set_variable("ASB_HOME", &asb_home);
    for file in list_files(&asb_home) {
        if let Ok(content) = fs::read_to_string(&file) {
            fs::write(file, content.replace("{home}", sandbox.home.to_str().unwrap())).unwrap();
        }
    }
    let id = get_string(&sandbox.run_ok(&["history"])["results"][0]["source"]["session_id"]);
    assert_eq!(sandbox.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "removed");
    assert_eq!(
        extract_messages(&sandbox.show_session("codex", &id)),
        extract_messages(&json!({"dialogue": build_default_dialogue()}))
    );
    let paths = sandbox.find_paths_containing(&id);
    for expected_path in [".codex/session_index.jsonl", ".codex/state_5.sqlite:threads"] {
        assert!(paths.iter().any(|path| path == expected_path), "{expected_path} is not in {paths:?}");
    }
    assert!(sandbox.list_ids("pi").is_empty());
}

#[test]
fn a_journal_of_a_later_version_is_refused() {
    let (sandbox, id) = create_sandbox_with_claude_session();
    fs::write(sandbox.env().asb_home().join("journal.jsonl"), "{\"schema_version\":5,\"future_key\":{}}\n").unwrap();
    assert_eq!(sandbox.run_error(&["convert", "--session", &id, "--to", "pi", "--apply"])["code"], "unknown_schema");
}
