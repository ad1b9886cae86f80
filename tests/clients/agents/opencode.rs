//! OpenCode, through `run` and `session list`.

use serde_json::{Value, json};

use crate::agents::pi::Pi;
use crate::checks::{assert_answer_reaches_target, assert_listed_title, assert_resumes, run_first_session};
use crate::common::terminal::Terminal;
use crate::common::{build_default_dialogue, extract_messages, get_string};
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct OpenCode;

crate::checks::define_standard_tests!(OpenCode);

impl Client for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn configure(&self, harness: &mut Harness) {
        for feature in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"] {
            harness.set_variable(&format!("OPENCODE_DISABLE_{feature}"), "1");
        }
        let local = json!({
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": format!("{}/v1", harness.model.url), "apiKey": "none"},
            "models": {"opencode-model": {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        });
        let config = json!({
            "provider": {"local": local},
            "enabled_providers": ["local"],
            "model": "local/opencode-model",
            "permission": "allow",
        });
        harness.write_file(".config/opencode/opencode.json", config.to_string());
    }

    // A prompt that is given as an argument is stored in quotes.
    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(
            &parse_first_json(&harness.run_client(&["opencode", "run", "--format", "json"], prompt))["sessionID"],
        )
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["opencode", "run", "--session", id], prompt);
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".local/share/opencode/log/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let output = harness.run_client(&["opencode", "session", "list", "--format", "json"], "");
        extract_titles(&serde_json::from_str(&output).unwrap_or(json!([])), "id", &["title"])
    }
}

fn export_session(harness: &Harness, id: &str) -> Value {
    serde_json::from_str(&harness.run_client(&["opencode", "export", id], "")).unwrap()
}

/// Enters an answer to the question tool in the terminal interface that `command` starts, and moves the session.
pub fn check_free_text_answer(client: &dyn Client, command: &[&str]) {
    const QUESTION: &str = "Which database should I use?";
    const ANSWER: &str = "never delete uploads, legal hold";
    let harness = Harness::new(&[client, &Pi]);
    let options = json!([{"label": "SQLite", "description": "embedded"}]);
    let arguments = json!({"questions": [{"question": QUESTION, "header": "Database", "options": options}]});
    let prompt = format!("Set up storage. [[tool: question {arguments} ]] [[say: Noted.]]");
    let mut interface = harness.build_program_command(command[0]);
    interface.args(&command[1..]).args(["--prompt", &prompt]);
    let mut terminal = Terminal::start_command(interface);
    terminal.wait_and_send("Type your own answer", "2");
    std::thread::sleep(std::time::Duration::from_secs(1));
    terminal.wait_and_send("Type your own answer", ANSWER);
    terminal.wait_and_send(ANSWER, "\r");
    terminal.wait_and_send("Noted.", "");
    wait_until_turn_ends(&harness);
    assert!(!harness.run(&MOVE_PREVIEW).status.success(), "the idle interface must block a move");
    terminal.wait_and_send("", "\x04");
    terminal.wait_for_exit();
    assert_answer_reaches_target(&harness, client, &harness.list_ids("opencode")[0], &Pi, QUESTION, ANSWER);
}

const MOVE_PREVIEW: [&str; 7] = ["convert", "--from", "opencode", "--last", "--to", "pi", "--move"];

/// `--force` overrides the process check, but not an unfinished turn of the only session.
fn wait_until_turn_ends(harness: &Harness) {
    for _ in 0..300 {
        if harness.run(&[&MOVE_PREVIEW[..], &["--force"]].concat()).status.success() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    panic!("the turn did not end within 60 seconds");
}

#[test]
fn an_answer_to_the_question_tool_reaches_the_target() {
    check_free_text_answer(&OpenCode, &["opencode"]);
}

#[test]
fn a_file_is_imported_and_an_export_is_read() {
    let harness = Harness::new(&[&OpenCode]);
    let file = harness.write_dialogue_file("a", "Portable", &build_default_dialogue());
    let expected = json!({"dialogue": build_default_dialogue()});
    let report = harness.run_ok(&["convert", &file, "--to", "opencode", "--output", "in.json", "--apply"]);
    let id = get_string(&report["results"][0]["session_id"]);
    harness.run_client(&["opencode", "import", "in.json"], "");
    assert_listed_title(&harness, &OpenCode, &id, "Portable");
    harness.write_file("shop/out.json", export_session(&harness, &id).to_string());
    assert_eq!(
        extract_messages(&harness.run_ok(&["show", "out.json", "--format", "json"])),
        extract_messages(&expected)
    );
    assert_resumes(&harness, &OpenCode, &id, &expected, &json!("opencode-model"));
}

/// Each session is written before OpenCode has been started in its project.
#[test]
fn the_project_is_the_one_that_the_client_derives() {
    let harness = Harness::new(&[&OpenCode]);
    harness.run_client(&["opencode", "db", "path"], "");
    for script in [
        "git init ..",
        "git -c user.name=Dev -c user.email=dev@example.com commit --allow-empty -m First",
        "git remote add origin example.com:Team/other.git",
        "git remote set-url origin 'https://dev@Example.com:8443/Team/商 店.git/'",
    ] {
        harness.run_client(&["sh", "-c", script], "");
        let id = harness.seed_session("opencode", "In a repository");
        let sql = format!("SELECT project_id || ' ' || path FROM session WHERE id = '{id}'");
        let database = rusqlite::Connection::open(harness.join_home(".local/share/opencode/opencode.db")).unwrap();
        let stored_project: String = database.query_row(&sql, [], |row| row.get(0)).unwrap();
        let client_info = &export_session(&harness, &run_first_session(&harness, &OpenCode).0)["info"];
        assert_eq!(
            stored_project,
            format!("{} {}", get_string(&client_info["projectID"]), get_string(&client_info["path"])),
            "{script}"
        );
    }
}

#[test]
fn the_calling_session_is_found_and_not_moved() {
    let harness = Harness::new(&[&OpenCode]);
    let id = OpenCode
        .start_session(&harness, "Leave. [[run: asb convert --session current --to pi --move]] [[say: Stayed.]]");
    let turn = harness.model.take_turn_request().to_string();
    assert!(turn.contains("session_open") && turn.contains(&id), "{turn}");
}
