//! Goose, through `run` and `session list`.

use serde_json::json;

use crate::checks::{
    assert_import_resumes, assert_move_and_undo, assert_opening_summary_resumes, assert_resumes, run_first_session,
};
use crate::common::terminal::Terminal;
use crate::common::{build_default_dialogue, extract_messages, find_keys_containing, get_string};
use crate::harness::{Client, Harness, extract_titles};

/// The client sends images only to the models that it knows to accept them.
const MODEL: &str = "gpt-4o";

pub struct Goose;

impl Client for Goose {
    fn name(&self) -> &'static str {
        "goose"
    }

    fn configure(&self, harness: &mut Harness) {
        let url = harness.model.url.clone();
        harness
            .set_variable("GOOSE_TELEMETRY_OFF", "1")
            .set_variable("GOOSE_DISABLE_KEYRING", "1")
            .set_variable("OPENAI_HOST", url)
            .set_variable("OPENAI_API_KEY", "none");
        let config = json!({"GOOSE_PROVIDER": "openai", "GOOSE_MODEL": MODEL, "GOOSE_TELEMETRY_ENABLED": false});
        harness.write_file(".config/goose/config.yaml", config.to_string());
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        run_and_find_new_id(harness, &["goose", "run", "--text", prompt])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["goose", "run", "--resume", "--session-id", id, "--text", prompt], "");
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".local/state/goose/logs/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let output = harness.run_client(&["goose", "session", "list", "--format", "json"], "");
        extract_titles(&serde_json::from_str(&output).unwrap(), "id", &["name"])
    }
}

fn run_and_find_new_id(harness: &Harness, args: &[&str]) -> String {
    let previous_sessions = Goose.list_sessions(harness).unwrap();
    harness.run_client(args, "");
    Goose.list_sessions(harness).unwrap().into_iter().find(|session| !previous_sessions.contains(session)).unwrap().0
}

/// Runs a turn, and returns the request that the model got.
fn send_prompt(harness: &Harness, id: &str) -> String {
    harness.model.clear_requests();
    Goose.resume_session(harness, id, "Go on. [[say: Going on.]]");
    harness.model.take_turn_request().to_string()
}

#[test]
fn lists_an_import_and_resumes_it_twice() {
    assert_import_resumes(&Goose);
}

#[test]
fn unlists_a_moved_session_and_resumes_it_after_undo() {
    assert_move_and_undo(&Goose);
}

/// The first sessions of two homes have the same ID, so the restored one gets another.
#[test]
fn resumes_a_restored_and_a_relocated_session_with_its_tool_history() {
    let source = Harness::new(&[&Goose]);
    Goose.start_session(&source, "Look at the shelf. [[run: echo TOOL-$((6*7))]] [[say: It is full.]]");
    let backup = source.join_scratch("backup").to_str().unwrap().to_owned();
    source.run_ok(&["backup", "--output", &backup, "--apply"]);

    let mut harness = Harness::new(&[&Goose]);
    let (other_id, _) = run_first_session(&harness, &Goose);
    let old_project = harness.project_directory.to_str().unwrap().to_owned();
    let mapping = format!("{}={old_project}", source.project_directory.display());
    harness.run_ok(&["restore", &backup, "--map-cwd", &mapping, "--apply"]);
    let id = harness.list_ids("goose").into_iter().find(|id| *id != other_id).unwrap();
    Goose.resume_session(&harness, &id, "Again. [[run: echo TOOL-$((7*7))]] [[say: Yes.]]");

    harness.project_directory = harness.join_home("renamed shop");
    std::fs::rename(&old_project, &harness.project_directory).unwrap();
    harness.run_ok(&["relocate", &old_project, ".", "--apply"]);
    let request = send_prompt(&harness, &id);
    assert!(["TOOL-42", "TOOL-49", "renamed shop"].iter().all(|text| request.contains(text)), "{request}");
    assert_eq!(harness.show_session("goose", &id)["cwd"], json!(harness.project_directory));
}

/// An import has no list of extensions, like a session whose list a backup has omitted.
#[test]
fn an_import_gets_the_configured_tools() {
    let harness = Harness::new(&[&Goose]);
    run_first_session(&harness, &Goose);
    let id = harness.seed_session("goose", "Apples");
    Goose.resume_session(&harness, &id, "Look. [[run: echo TOOL-$((6*7))]] [[say: Seen.]]");
    assert!(harness.model.take_turn_request().to_string().contains("TOOL-42"));
}

#[test]
fn a_session_that_starts_with_a_summary_resumes() {
    assert_opening_summary_resumes(&Goose);
}

#[test]
fn both_sessions_resume_after_an_undo_or_a_restore_finds_the_id_reused() {
    for is_undo in [true, false] {
        let harness = Harness::new(&[&Goose]);
        let id = Goose.start_session(&harness, "OLD-PROMPT [[run: echo TOOL-$((6*7))]] [[say: Old.]]");
        let backup = harness.join_scratch("backup").to_str().unwrap().to_owned();
        harness.run_ok(&["backup", "--output", &backup, "--apply"]);
        harness.convert_session("goose", &id, "pi", &["--move"]);
        assert_eq!(Goose.start_session(&harness, "NEW-PROMPT [[say: New.]]"), id, "the client did not reuse the ID");

        harness.run_ok(&if is_undo { vec!["undo", "--apply"] } else { vec!["restore", &backup, "--apply"] });
        let (restored_id, _) =
            Goose.list_sessions(&harness).unwrap().into_iter().find(|session| session.0 != id).unwrap();
        let request = send_prompt(&harness, &restored_id);
        assert!(request.contains("OLD-PROMPT") && request.contains("TOOL-42") && !request.contains("NEW-PROMPT"));
        let request = send_prompt(&harness, &id);
        assert!(request.contains("NEW-PROMPT") && !request.contains("OLD-PROMPT"), "{request}");
        Goose.start_session(&harness, "The next session gets an ID. [[say: Yes.]]");
        assert_eq!(harness.list_ids("goose").len(), 3);
    }
}

#[test]
fn appended_turns_are_sent_after_a_compaction_and_undone_ones_are_not() {
    let harness = Harness::new(&[&Goose]);
    let id = Goose.start_session(&harness, "Count. [[say: Three.]]");
    let copy_id = get_string(&harness.convert_session("goose", &id, "pi", &[])["session_id"]);
    Goose.resume_session(&harness, &id, "/compact");
    assert!(extract_messages(&harness.show_session("goose", &id)).iter().any(|(role, ..)| role == "summary"));
    harness.append_pi_message(&copy_id, "user", json!("APPENDED-PROMPT"));
    harness.append_pi_message(&copy_id, "assistant", json!("APPENDED-REPLY"));
    harness.convert_session("pi", &copy_id, "goose", &["--update"]);
    assert_eq!(harness.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "reverted");
    assert_eq!(harness.convert_session("pi", &copy_id, "goose", &["--update"])["session_id"], id);
    let request = send_prompt(&harness, &id);
    assert_eq!(["APPENDED-PROMPT", "APPENDED-REPLY"].map(|text| request.matches(text).count()), [1, 1], "{request}");
}

#[test]
fn a_file_is_imported() {
    let harness = Harness::new(&[&Goose]);
    let file = harness.write_dialogue_file("a", "Portable", &build_default_dialogue());
    harness.run_ok(&["convert", &file, "--to", "goose", "--output", "in.json", "--apply"]);
    let id = run_and_find_new_id(&harness, &["goose", "session", "import", "in.json"]);
    assert_resumes(&harness, &Goose, &id, &json!({"dialogue": build_default_dialogue()}), &json!(MODEL));
}

#[test]
fn a_sub_agent_is_moved_with_its_parent() {
    let harness = Harness::new(&[&Goose]);
    let id =
        Goose.start_session(&harness, r#"Delegate. [[tool: delegate {"instructions": "Count."} ]] [[say: Done.]]"#);
    let moved = harness.convert_session("goose", &id, "pi", &["--move"]);
    assert!(moved["warnings"].to_string().contains("subagents_removed"), "{moved}");
    let contents = harness.read_directory_contents(&harness.join_home(".local/share/goose"));
    assert_eq!(find_keys_containing(&contents, &id[..9]), [""; 0]);
}

#[test]
fn the_calling_session_is_found_and_the_skill_is_loaded() {
    let harness = Harness::new(&[&Goose]);
    run_first_session(&harness, &Goose);
    harness.run_ok(&["skill", "install", "--apply"]);
    assert!(harness.run_client(&["goose", "skills", "list"], "").contains(".config/goose/skills"));
    let id =
        Goose.start_session(&harness, "Leave. [[run: asb convert --session current --to pi --move]] [[say: Stayed.]]");
    let turn = harness.model.take_turn_request().to_string();
    assert!(turn.contains("session_open") && turn.contains(&id), "{turn}");
}

#[test]
fn the_resume_command_shows_the_history_and_blocks_a_move() {
    let harness = Harness::new(&[&Goose]);
    run_first_session(&harness, &Goose);
    let id = harness.seed_session("goose", "Apples");
    let mut terminal = Terminal::start_command(harness.build_command(&["resume", &id]));
    terminal.wait_and_send("That one is red.", "");
    let error = harness.run_error(&["convert", "--from", "goose", "--session", &id, "--to", "pi", "--move"]);
    assert_eq!(error["code"], "session_open");
    terminal.wait_and_send("goose is ready", "/exit\r");
    terminal.wait_for_exit();
}
