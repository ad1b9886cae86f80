//! The Pi driver. Sessions are listed through its JavaScript library.

use serde_json::json;

use crate::common::get_string;
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct Pi;

crate::checks::define_standard_tests!(Pi);

impl Client for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn configure(&self, harness: &mut Harness) {
        let models = json!([{"id": "pi-model", "input": ["text", "image"]}]);
        let provider = json!({"api": "openai-completions", "baseUrl": format!("{}/v1", harness.model.url), "apiKey": "none", "models": models});
        harness.set_variable("PI_OFFLINE", "1");
        harness.write_file(".pi/agent/models.json", json!({"providers": {"local": provider}}).to_string());
        harness.write_file(
            ".pi/agent/settings.json",
            json!({"defaultProvider": "local", "defaultModel": "pi-model"}).to_string(),
        );
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(&parse_first_json(&harness.run_client(&["pi", "--mode", "json", "--print", prompt], ""))["id"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["pi", "--session", id, "--print", prompt], "");
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let script = "console.log(JSON.stringify(await library.SessionManager.list(process.cwd())))";
        extract_titles(
            &harness.run_node_script("@earendil-works/pi-coding-agent/dist/index.js", script),
            "id",
            &["name", "firstMessage"],
        )
    }
}
