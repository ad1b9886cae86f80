//! GitHub Copilot CLI, offline with a custom provider. Sessions are listed through its Agent Client Protocol server.

use serde_json::json;

use crate::harness::{Client, Harness, RpcPeer, extract_titles, get_clients_directory};

pub struct Copilot;

crate::checks::define_standard_tests!(Copilot);

fn start_server(harness: &Harness) -> RpcPeer {
    let mut server = harness.spawn_rpc_peer(&["copilot", "--acp"]);
    server.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
    server
}

impl Client for Copilot {
    fn name(&self) -> &'static str {
        "copilot"
    }

    fn configure(&self, harness: &mut Harness) {
        let url = format!("{}/v1", harness.model.url);
        harness.set_variable("COPILOT_PROVIDER_BASE_URL", url).set_variable("COPILOT_MODEL", "copilot-model");
        harness.set_variable("COPILOT_OFFLINE", "true").set_variable("COPILOT_AUTO_UPDATE", "false");
        // The client extracts its package there, and would otherwise do so in every home.
        harness.set_variable("COPILOT_PKG_CACHE_HOME", get_clients_directory().join("copilot-cache"));
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let id = uuid::Uuid::new_v4().to_string();
        harness.run_client(&["copilot", "--yolo", "--session-id", &id, "--prompt", prompt], "");
        id
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["copilot", "--yolo", &format!("--resume={id}"), "--prompt", prompt], "");
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".copilot/logs/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        extract_titles(
            &start_server(harness).call("session/list", json!({"cwd": harness.project_directory}))["sessions"],
            "sessionId",
            &["title"],
        )
    }
}

#[test]
fn open_session_is_copied_but_blocks_move() {
    let harness = Harness::new(&[&Copilot]);
    let id = Copilot.start_session(&harness, "Stay open. [[say: Open.]]");
    let mut server = start_server(&harness);
    server.call("session/load", json!({"sessionId": id, "cwd": harness.project_directory, "mcpServers": []}));
    // The server marks a session as open only from its first prompt on.
    server.call("session/prompt", json!({"sessionId": id, "prompt": [{"type": "text", "text": "Still there?"}]}));
    let args = ["convert", "--session", &id, "--to", "pi", "--apply", "--move"];
    assert_eq!(harness.run_error(&args)["code"], "session_open");
    harness.run_ok(&args[..6]);
    drop(server);
    assert_eq!(harness.run_ok(&args)["results"][0]["status"], "moved");
}
