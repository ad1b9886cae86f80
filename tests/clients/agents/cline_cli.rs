//! Cline CLI in its sandbox mode, which starts no hub process. `--id` always opens the terminal interface.

use serde_json::Value;

use crate::checks::{assert_answer_reaches_target, assert_listed_title, assert_opening_summary_resumes};
use crate::common::get_string;
use crate::common::terminal::Terminal;
use crate::harness::{Client, Harness};

pub struct ClineCli;

crate::checks::define_standard_tests!(ClineCli);

/// The terminal shows this while its input is empty.
const INPUT_PLACEHOLDER: &str = "Ask anything";

/// Resumes the session, and runs one turn. A question gets its first option as the answer.
fn run_turn(harness: &Harness, id: &str, prompt: &str) -> Terminal {
    let mut command = harness.build_program_command("cline");
    command.args(["--id", id]);
    let mut terminal = Terminal::start_command(command);
    let reply = prompt.rsplit_once("[[say: ").unwrap().1.trim_suffix("]]");
    terminal.wait_and_send(INPUT_PLACEHOLDER, prompt);
    // A long prompt wraps, and an earlier turn can have the same reply.
    let prompt_start = prompt.get(..30).unwrap_or(prompt).trim_end_matches(']');
    terminal.wait_until(|screen| screen.split_once(prompt_start).is_some_and(|(_, rest)| rest.contains("]]")));
    terminal.send_until("\r", |screen| {
        screen
            .rsplit_once(prompt_start)
            .is_some_and(|(_, output)| output.contains(&format!("* {reply}")) && !output.contains("esc to cancel"))
    });
    terminal
}

fn quit_client(mut terminal: Terminal) {
    terminal.wait_and_send(INPUT_PLACEHOLDER, "/quit");
    terminal.wait_until(|screen| screen.contains("Exit Cline"));
    terminal.send_until("\r", |_| false);
    terminal.wait_for_exit();
}

fn list_history(harness: &Harness, limit: &str) -> Vec<(String, String)> {
    let output = harness.run_client(&["cline", "history", "--json", "--limit", limit], "");
    let sessions: Vec<Value> =
        if output.trim().is_empty() { Vec::new() } else { serde_json::from_str(&output).unwrap() };
    sessions
        .iter()
        .map(|session| (get_string(&session["sessionId"]), get_string(&session["metadata"]["title"])))
        .collect()
}

impl Client for ClineCli {
    fn name(&self) -> &'static str {
        "cline-cli"
    }

    fn configure(&self, harness: &mut Harness) {
        let data_directory = harness.join_home(".cline/data");
        harness.set_variable("CLINE_SANDBOX", "1").set_variable("CLINE_SANDBOX_DATA_DIR", data_directory);
        harness.set_variable("CLINE_NO_AUTO_UPDATE", "1").set_variable("CLINE_TELEMETRY_DISABLED", "1");
        harness.set_variable("CLINE_DISABLE_CLINE_PASS_NOTICE", "1").set_variable("AWS_EC2_METADATA_DISABLED", "true");
        let url = format!("{}/v1", harness.model.url);
        let options =
            ["--provider", "openai-compatible", "--apikey", "none", "--modelid", "cline-model", "--baseurl", &url];
        harness.run_client(&[&["cline", "auth"][..], &options].concat(), "");
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let previous_ids = harness.list_ids("cline-cli");
        harness.run_client(&["cline", "--act", prompt], "");
        harness.list_ids("cline-cli").into_iter().find(|id| !previous_ids.contains(id)).unwrap()
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        quit_client(run_turn(harness, id, prompt));
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        Some(list_history(harness, "50"))
    }
}

#[test]
fn resumes_an_import_that_starts_with_a_summary() {
    assert_opening_summary_resumes(&ClineCli);
}

#[test]
fn lists_an_import_without_a_database_and_with_a_full_one() {
    let harness = Harness::new(&[&ClineCli]);
    let id = harness.seed_session("cline-cli", "Before the database");
    assert_listed_title(&harness, &ClineCli, &id, "Before the database");

    ClineCli.start_session(&harness, "Fill the list. [[say: Full.]]");
    let dialogue = serde_json::json!([{"role": "user", "text": "A prompt of today."}]);
    let id = get_string(&harness.seed_dialogue("cline-cli", "Newest", &dialogue)["session_id"]);
    assert_eq!(list_history(&harness, "1"), [(id, "Newest".into())]);
}

#[test]
fn open_session_blocks_a_move_and_its_answer_reaches_the_target() {
    let target = &super::pi::Pi;
    let harness = Harness::new(&[&ClineCli, target]);
    let id = harness.seed_session("cline-cli", "Colours");
    // The JSON escapes keep the question and the answer out of the prompt.
    let prompt = r#"[[tool: ask_question {"question": "Which \u0063olour?", "options": ["\u0074eal", "red"]} ]] [[say: Noted.]]"#;
    let terminal = run_turn(&harness, &id, prompt);
    let error = harness.run_error(&["convert", "--session", &id, "--to", "pi", "--move", "--apply"]);
    assert_eq!(error["code"], "session_open");
    quit_client(terminal);
    assert_answer_reaches_target(&harness, &ClineCli, &id, target, "Which colour?", "teal");
}
