//! Kilo Code, through `run` and `session list`.

use serde_json::{Value, json};

use crate::checks::{
    assert_listed_title, assert_move_and_undo, assert_restore_and_relocate, assert_resumes, run_first_session,
};
use crate::common::{build_default_dialogue, get_string};
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

const MODEL: &str = "kilo-model";

pub struct Kilo;

impl Client for Kilo {
    fn name(&self) -> &'static str {
        "kilo"
    }

    fn configure(&self, harness: &mut Harness) {
        for feature in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SESSION_INGEST", "SHARE"] {
            harness.set_variable(&format!("KILO_DISABLE_{feature}"), "1");
        }
        harness.set_variable("KILO_TELEMETRY_LEVEL", "off").set_variable("KILO_NO_DAEMON", "1");
        let local = json!({
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": format!("{}/v1", harness.model.url), "apiKey": "none"},
            "models": {MODEL: {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        });
        let config = json!({
            "provider": {"local": local},
            "enabled_providers": ["local"],
            "model": format!("local/{MODEL}"),
            "permission": "allow",
        });
        harness.write_file(".config/kilo/kilo.json", config.to_string());
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(&parse_first_json(&harness.run_client(&["kilo", "run", "--format", "json"], prompt))["sessionID"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["kilo", "run", "--session", id], prompt);
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".local/share/kilo/log/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let output = harness.run_client(&["kilo", "session", "list", "--format", "json"], "");
        extract_titles(&serde_json::from_str(&output).unwrap_or(json!([])), "id", &["title"])
    }
}

/// In a session with a summary, the client sends only the images of the newest prompt.
#[test]
fn lists_an_import_and_resumes_it_twice() {
    let harness = Harness::new(&[&Kilo]);
    let (_, model) = run_first_session(&harness, &Kilo);
    let id = harness.seed_session("kilo", "It's \"odd\" 标题");
    assert_listed_title(&harness, &Kilo, &id, "It's \"odd\" 标题");
    let mut dialogue = build_default_dialogue();
    dialogue[3]["images"] = json!([]);
    assert_resumes(&harness, &Kilo, &id, &json!({"dialogue": dialogue}), &model);
}

#[test]
fn unlists_a_moved_session_and_resumes_it_after_undo() {
    assert_move_and_undo(&Kilo);
}

#[test]
fn resumes_a_restored_and_a_relocated_session_with_its_tool_history() {
    assert_restore_and_relocate(&Kilo);
}

#[test]
fn a_file_with_an_image_is_imported() {
    let harness = Harness::new(&[&Kilo]);
    let dialogue = Value::from(&build_default_dialogue().as_array().unwrap()[3..]);
    let file = harness.write_dialogue_file("a", "Portable", &dialogue);
    let report = harness.run_ok(&["convert", &file, "--to", "kilo", "--output", "in.json", "--apply"]);
    harness.run_client(&["kilo", "import", "in.json"], "");
    let id = get_string(&report["results"][0]["session_id"]);
    assert_resumes(&harness, &Kilo, &id, &json!({"dialogue": dialogue}), &json!(MODEL));
}

#[test]
fn a_fork_resumes_with_appended_turns_after_its_source_is_moved() {
    let harness = Harness::new(&[&Kilo]);
    let id =
        Kilo.start_session(&harness, "Leave. [[run: asb convert --session current --to pi --move]] [[say: Stayed.]]");
    let turn = harness.model.take_turn_request().to_string();
    assert!(turn.contains("session_open") && turn.contains(&id), "{turn}");

    harness.run_client(&["kilo", "run", "--session", &id, "--fork"], "Fork. [[say: Forked.]]");
    harness.convert_session("kilo", &id, "pi", &["--move"]);
    let fork_id = harness.list_ids("kilo").remove(0);
    let copy_id = get_string(&harness.convert_session("kilo", &fork_id, "pi", &[])["session_id"]);
    harness.append_pi_message(&copy_id, "user", json!("APPENDED-PROMPT"));
    harness.append_pi_message(&copy_id, "assistant", json!("APPENDED-REPLY"));
    assert_eq!(harness.convert_session("pi", &copy_id, "kilo", &["--update"])["session_id"], fork_id);
    harness.model.clear_requests();
    Kilo.resume_session(&harness, &fork_id, "Go on. [[say: Going on.]]");
    let request = harness.model.take_turn_request().to_string();
    assert!(request.contains("APPENDED-PROMPT") && request.contains("APPENDED-REPLY"), "{request}");
    assert!(!request.contains("agent has changed"), "{request}");
}

#[test]
fn the_skill_is_loaded() {
    let harness = Harness::new(&[&Kilo]);
    harness.run_client(&["kilo", "db", "path"], "");
    harness.run_ok(&["skill", "install", "--apply"]);
    assert!(harness.run_client(&["kilo", "debug", "skill"], "").contains(".config/kilo/skills"));
}
