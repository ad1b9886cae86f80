//! Factory Droid, offline with a custom model. Sessions are listed through its Agent Client Protocol server, and
//! resumed in a terminal, because `droid exec --session-id` needs Factory's API.

use serde_json::json;

use crate::checks::{assert_answer_reaches_target, assert_opening_summary_resumes};
use crate::common::get_string;
use crate::common::terminal::Terminal;
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct Droid;

crate::checks::define_standard_tests!(Droid);

const MODEL_ID: &str = "custom:droid-model";
/// The terminal shows this before each reply.
const REPLY_MARKER: &str = "⛬";
const STATUS_LINE: &str = "? for help";

/// The settings trust the current project directory, which a test can rename.
fn write_settings(harness: &Harness) {
    let model = json!({
        "model": "droid-model", "id": MODEL_ID, "displayName": "droid-model", "apiKey": "none", "noImageSupport": false,
        "baseUrl": format!("{}/v1", harness.model.url), "provider": "generic-chat-completion-api",
    });
    let settings = json!({
        "customModels": [model], "cloudSessionSync": false, "sessionDefaultSettings": {"model": MODEL_ID},
        "trustedFolders": {harness.project_directory.to_str().unwrap(): {"trustedAt": "2027-01-01T00:00:00.000Z"}},
    });
    harness.write_file(".factory/settings.json", settings.to_string());
}

/// Resumes the session, and runs one turn. A question gets its first option as the answer.
fn run_turn(harness: &Harness, id: &str, prompt: &str) -> Terminal {
    write_settings(harness);
    let mut command = harness.build_program_command("droid");
    command.args(["resume", id]);
    let mut terminal = Terminal::start_command(command);
    let reply = prompt.rsplit_once("[[say: ").unwrap().1.trim_suffix("]]");
    terminal.wait_until(|screen| screen.contains(REPLY_MARKER));
    terminal.wait_and_send(STATUS_LINE, prompt);
    // A long prompt wraps, and an earlier turn can have the same reply.
    let prompt_start = prompt.get(..30).unwrap_or(prompt).trim_end_matches(']');
    terminal.wait_until(|screen| screen.split_once(prompt_start).is_some_and(|(_, rest)| rest.contains("]]")));
    terminal.send_until("\r", |screen| {
        screen.rsplit_once(prompt_start).is_some_and(|(_, output)| {
            output.lines().any(|line| line.starts_with(REPLY_MARKER) && line.contains(reply))
        })
    });
    terminal
}

fn quit_client(mut terminal: Terminal) {
    terminal.wait_and_send(STATUS_LINE, "/quit");
    terminal.wait_until(|screen| screen.contains("Exit from the Droid CLI"));
    terminal.send_until("\r", |_| false);
    terminal.wait_for_exit();
}

impl Client for Droid {
    fn name(&self) -> &'static str {
        "droid"
    }

    fn configure(&self, harness: &mut Harness) {
        harness.set_variable("FACTORY_AIRGAP_ENABLED", "true").set_variable("FACTORY_DISABLE_KEYRING", "1");
        harness
            .set_variable("FACTORY_DROID_AUTO_UPDATE_ENABLED", "false")
            .set_variable("FACTORY_OTEL_ENABLED", "false");
        harness.set_variable("AWS_EC2_METADATA_DISABLED", "true");
        write_settings(harness);
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let args = ["droid", "exec", "--auto", "high", "--model", MODEL_ID, "--output-format", "json", prompt];
        get_string(&parse_first_json(&harness.run_client(&args, ""))["session_id"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        quit_client(run_turn(harness, id, prompt));
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".factory/logs/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let mut server = harness.spawn_rpc_peer(&["droid", "exec", "--output-format", "acp"]);
        server.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
        let listing = server.call("session/list", json!({"cwd": harness.project_directory}));
        extract_titles(&listing["sessions"], "sessionId", &["title"])
    }
}

#[test]
fn resumes_an_import_that_starts_with_a_summary() {
    assert_opening_summary_resumes(&Droid);
}

#[test]
fn open_session_blocks_a_move_and_its_answer_reaches_the_target() {
    let target = &super::pi::Pi;
    let harness = Harness::new(&[&Droid, target]);
    let id = harness.seed_session("droid", "Colours");
    // The JSON escapes keep the question and the answer out of the prompt.
    let questionnaire = r"1. [question] Which \u0063olour?\n[topic] Paint\n[option] \u0074eal\n[option] red";
    let prompt = format!(r#"Ask. [[tool: AskUser {{"questionnaire": "{questionnaire}"}} ]] [[say: Noted.]]"#);
    let terminal = run_turn(&harness, &id, &prompt);
    let error = harness.run_error(&["convert", "--session", &id, "--to", "pi", "--move", "--apply"]);
    assert_eq!(error["code"], "session_open");
    quit_client(terminal);
    assert_answer_reaches_target(&harness, &Droid, &id, target, "Which colour?", "teal");
}
