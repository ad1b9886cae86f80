//! Claude Code, and the list of its SDK.

use serde_json::json;

use crate::common::get_string;
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct Claude;

crate::checks::define_standard_tests!(Claude);

impl Client for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn configure(&self, harness: &mut Harness) {
        let url = harness.model.url.clone();
        harness
            .set_variable("ANTHROPIC_BASE_URL", url)
            .set_variable("ANTHROPIC_AUTH_TOKEN", "none")
            .set_variable("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        harness.write_file(
            ".claude/settings.json",
            json!({"model": "claude-model", "permissions": {"allow": ["Bash"]}}).to_string(),
        );
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(
            &parse_first_json(&harness.run_client(&["claude", "--print", "--output-format", "json"], prompt))["session_id"],
        )
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["claude", "--print", "--resume", id], prompt);
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".claude/plugins/store/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let script = "console.log(JSON.stringify(await library.listSessions({dir: process.cwd()})))";
        extract_titles(
            &harness.run_node_script("@anthropic-ai/claude-agent-sdk/sdk.mjs", script),
            "sessionId",
            &["summary"],
        )
    }
}

#[test]
fn an_open_session_can_be_copied_but_not_moved() {
    let harness = Harness::new(&[&Claude]);
    let mut client = harness.spawn_rpc_peer(&[
        "claude",
        "--print",
        "--verbose",
        "--input-format",
        "stream-json",
        "--output-format",
        "stream-json",
    ]);
    client.send(&json!({"type": "user", "message": {"role": "user", "content": "Stay open. [[say: Open.]]"}}));
    let id = get_string(&client.wait_for_message(|message| message["type"] == "result")["session_id"]);
    let args = ["convert", "--session", &id, "--to", "pi", "--apply", "--move"];
    assert_eq!(harness.run_error(&args)["code"], "session_open");
    harness.run_ok(&args[..6]);
    drop(client);
    assert_eq!(harness.run_ok(&args)["results"][0]["status"], "moved");
}

#[test]
fn an_answer_to_the_question_tool_reaches_the_target_model() {
    use crate::agents::codex::Codex;
    let harness = Harness::new(&[&Claude, &Codex]);
    let mut client = harness.spawn_rpc_peer(&[
        "claude",
        "--print",
        "--verbose",
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--permission-prompt-tool=stdio",
    ]);
    let options = json!([{"label": "Delete", "description": "now"}, {"label": "Archive", "description": "later"}]);
    let mut input = json!({"questions": [{"question": "Old uploads?", "header": "Uploads", "multiSelect": false, "options": options}]});
    let prompt = format!("Clean up. [[tool: AskUserQuestion {input} ]] [[say: Noted.]]");
    client.send(&json!({"type": "user", "message": {"role": "user", "content": prompt}}));
    let request = client.wait_for_message(|message| message["type"] == "control_request");
    input["answers"] = json!({"Old uploads?": "never delete uploads, legal hold"});
    let response = json!({"behavior": "allow", "updatedInput": input});
    client.send(&json!({
        "type": "control_response",
        "response": {"subtype": "success", "request_id": request["request_id"], "response": response},
    }));
    let id = get_string(&client.wait_for_message(|message| message["type"] == "result")["session_id"]);
    drop(client);
    crate::checks::assert_answer_reaches_target(&harness, &Claude, &id, &Codex, "Old uploads?", "legal hold");
}
