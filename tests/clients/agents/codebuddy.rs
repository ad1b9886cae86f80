//! The CodeBuddy driver. Sessions are listed through its HTTP API.

use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::get_string;
use crate::harness::{Client, Harness, extract_titles};

pub struct CodeBuddy;

crate::checks::define_standard_tests!(CodeBuddy);

/// Points the engine, whose home is `home_directory`, at the mock model.
pub fn configure_engine(harness: &mut Harness, home_directory: &str) {
    let url = format!("{}/v1", harness.model.url);
    harness
        .set_variable("CODEBUDDY_BASE_URL", &url)
        .set_variable("CODEBUDDY_API_KEY", "none")
        .set_variable("CODEBUDDY_GATEWAY_PASSWORD", "none");
    harness.set_variable("DISABLE_AUTOUPDATER", "1").set_variable("DISABLE_TELEMETRY", "1");
    let model = json!({
        "id": "buddy-model", "name": "Buddy", "vendor": "OpenAI", "url": format!("{url}/chat/completions"), "apiKey": "none",
        "maxInputTokens": 200_000, "maxOutputTokens": 4096, "supportsToolCall": true, "supportsImages": true,
    });
    harness.write_file(
        &format!("{home_directory}/models.json"),
        json!({"models": [model], "availableModels": ["buddy-model"]}).to_string(),
    );
    // The engine otherwise sends only the paths of older images.
    let settings = json!({"model": "buddy-model", "imageHistoryRetainRounds": 100});
    harness.write_file(&format!("{home_directory}/settings.json"), settings.to_string());
}

impl Client for CodeBuddy {
    fn name(&self) -> &'static str {
        "codebuddy"
    }

    fn configure(&self, harness: &mut Harness) {
        configure_engine(harness, ".codebuddy");
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let stdout = harness.run_client(&["codebuddy", "-y", "--output-format", "json", "--print", prompt], "");
        get_string(&serde_json::from_str::<Vec<Value>>(&stdout).unwrap().last().unwrap()["session_id"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["codebuddy", "-y", "--resume", id, "--print", prompt], "");
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".codebuddy/logs/", ".codebuddy/traces/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut server = harness
            .build_client_command(&["codebuddy", "--serve", "--port", &port])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let script = format!(
            "const headers = {{'X-CodeBuddy-Request': '1', Authorization: 'Bearer none'}};
             let response;
             while (!(response = await fetch('http://127.0.0.1:{port}/api/v1/sessions', {{headers}}).catch(() => null)))
                 await new Promise(resolve => setTimeout(resolve, 250));
             console.log(await response.text());"
        );
        let response: Value =
            serde_json::from_str(&harness.run_client(&["node", "--input-type=module"], &script)).unwrap();
        // Unlike `Child::kill`, this signal is forwarded by `timeout`.
        harness.run_client(&["sh", "-c", &format!("kill {}", server.id())], "");
        server.wait().unwrap();
        extract_titles(&response["data"]["sessions"], "id", &["name"])
    }
}

#[test]
fn an_open_session_blocks_a_move() {
    let harness = Harness::new(&[&CodeBuddy]);
    let stream_args = ["--input-format", "stream-json", "--output-format", "stream-json"];
    let mut client_process =
        harness.spawn_rpc_peer(&[&["codebuddy", "--print", "--verbose"][..], &stream_args].concat());
    client_process.send(&json!({"type": "user", "message": {"role": "user", "content": "Stay open. [[say: Open.]]"}}));
    let id = get_string(&client_process.wait_for_message(|message| message["type"] == "result")["session_id"]);
    let args = ["convert", "--session", &id, "--to", "pi", "--apply", "--move"];
    assert_eq!(harness.run_error(&args)["code"], "session_open");
    drop(client_process);
    assert_eq!(harness.run_ok(&args)["results"][0]["status"], "moved");
}
