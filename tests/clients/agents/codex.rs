//! Codex, through the application server that its UI uses.

use serde_json::json;

use crate::common::get_string;
use crate::harness::{Client, Harness, RpcPeer, extract_titles};

pub struct Codex;

crate::checks::define_standard_tests!(Codex);

fn start_server(harness: &Harness) -> RpcPeer {
    let mut server = harness.spawn_rpc_peer(&["codex", "app-server"]);
    server.call(
        "initialize",
        json!({"clientInfo": {"name": "test", "version": "1"}, "capabilities": {"experimentalApi": true}}),
    );
    server
}

fn run_turn(server: &mut RpcPeer, id: &str, prompt: &str) {
    server.call("turn/start", json!({"threadId": id, "input": [{"type": "text", "text": prompt}]}));
    server.wait_for_message(|message| message["method"] == "turn/completed");
}

impl Codex {
    /// The turns that the UI displays, as JSON.
    pub fn read_thread(harness: &Harness, id: &str) -> String {
        start_server(harness).call("thread/read", json!({"threadId": id, "includeTurns": true}))["thread"]["turns"]
            .to_string()
    }
}

impl Client for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn configure(&self, harness: &mut Harness) {
        let config = format!(
            "model = 'codex-model'\nmodel_provider = 'local'\napproval_policy = 'never'\nsandbox_mode = 'danger-full-access'\n\
             model_providers.local = {{ name = 'local', base_url = '{}/v1', wire_api = 'responses' }}\n\
             features.daemon_auto_start = false\nallow_login_shell = false\n",
            harness.model.url
        );
        harness.write_file(".codex/config.toml", config);
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let mut server = start_server(harness);
        let id = get_string(&server.call("thread/start", json!({}))["thread"]["id"]);
        run_turn(&mut server, &id, prompt);
        id
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        let mut server = start_server(harness);
        server.call("thread/resume", json!({"threadId": id}));
        run_turn(&mut server, id, prompt);
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let picker_params =
            json!({"cwd": harness.project_directory, "sourceKinds": ["cli", "vscode"], "useStateDbOnly": true});
        extract_titles(&start_server(harness).call("thread/list", picker_params)["data"], "id", &["name", "preview"])
    }
}

#[test]
fn an_open_thread_can_be_copied_but_not_moved() {
    let harness = Harness::new(&[&Codex]);
    let id = Codex.start_session(&harness, "Stay open. [[say: Open.]]");
    let mut client = start_server(&harness);
    client.call("thread/resume", json!({"threadId": id}));
    let args = ["convert", "--session", &id, "--to", "pi", "--apply", "--move"];
    assert_eq!(harness.run_error(&args)["code"], "session_open");
    harness.run_ok(&args[..6]);
    drop(client);
    assert_eq!(harness.run_ok(&args)["results"][0]["status"], "moved");
}

#[test]
fn an_import_into_a_home_that_was_never_started_is_listed() {
    let harness = Harness::new(&[&Codex]);
    let id = harness.seed_session("codex", "Before the first start");
    crate::checks::assert_listed_title(&harness, &Codex, &id, "Before the first start");
    crate::checks::assert_resumes(&harness, &Codex, &id, &harness.show_session("codex", &id), &json!("codex-model"));
}

#[test]
fn an_answer_to_the_question_tool_reaches_the_target_model() {
    use crate::agents::claude::Claude;
    let harness = Harness::new(&[&Codex, &Claude]);
    let mut client = start_server(&harness);
    let id = get_string(&client.call("thread/start", json!({}))["thread"]["id"]);
    let options = json!([{"label": "Delete", "description": "now"}, {"label": "Archive", "description": "later"}]);
    let input =
        json!({"questions": [{"id": "uploads", "header": "Uploads", "question": "Old uploads?", "options": options}]});
    let prompt = format!("Clean up. [[tool: message_user.request_user_input {input} ]] [[say: Noted.]]");
    let mode = json!({"mode": "plan", "settings": {"model": "codex-model"}});
    client.call(
        "turn/start",
        json!({"threadId": id, "input": [{"type": "text", "text": prompt}], "collaborationMode": mode}),
    );
    let request = client.wait_for_message(|message| message["method"] == "item/tool/requestUserInput");
    let answers = json!({"uploads": {"answers": ["None of the above", "user_note: never delete uploads, legal hold"]}});
    client.send(&json!({"jsonrpc": "2.0", "id": request["id"], "result": {"answers": answers}}));
    client.wait_for_message(|message| message["method"] == "turn/completed");
    drop(client);
    crate::checks::assert_answer_reaches_target(&harness, &Codex, &id, &Claude, "Old uploads?", "legal hold");
}
