//! oh-my-pi, which runs on Bun. Sessions are listed through its Agent Client Protocol server.

use serde_json::json;

use crate::common::get_string;
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct Omp;

crate::checks::define_standard_tests!(Omp);

impl Client for Omp {
    fn name(&self) -> &'static str {
        "omp"
    }

    fn configure(&self, harness: &mut Harness) {
        let models = ["omp-model", "other-model"].map(|id| json!({"id": id, "input": ["text", "image"]}));
        let base_url = format!("{}/v1", harness.model.url);
        let provider = json!({"api": "openai-completions", "baseUrl": base_url, "apiKey": "none", "models": models});
        harness.write_file(".omp/agent/models.yml", json!({"providers": {"local": provider}}).to_string());
        let settings = json!({
            "modelRoles": {"default": "local/omp-model"},
            "startup": {"checkUpdate": false},
            "marketplace": {"autoUpdate": "off"},
            "dev": {"autoqa": false},
            // The client would probe these for models or credentials.
            "disabledProviders": ["ollama", "llama.cpp", "lm-studio", "amazon-bedrock", "google-vertex"],
        });
        harness.write_file(".omp/agent/config.yml", settings.to_string());
        harness.set_variable("PI_OFFLINE", "1").set_variable("DO_NOT_TRACK", "1");
        harness.set_variable("AWS_EC2_METADATA_DISABLED", "true");
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(&parse_first_json(&harness.run_client(&["omp", "--mode", "json", "--print", prompt], ""))["id"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["omp", "--resume", id, "--print", prompt], "");
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".omp/logs/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let mut server = harness.spawn_rpc_peer(&["omp", "acp"]);
        server.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
        let listing = server.call("session/list", json!({"cwd": harness.project_directory}));
        extract_titles(&listing["sessions"], "sessionId", &["title"])
    }
}

#[test]
fn the_resume_command_uses_the_overridden_model_and_the_installed_skill() {
    let harness = Harness::new(&[&Omp]);
    harness.run_ok(&["skill", "install", "--agent", "omp", "--apply"]);
    let result = harness.convert_session("pi", &harness.seed_session("pi", "A"), "omp", &["--model", "other-model"]);
    Omp.resume_session(&harness, &get_string(&result["target"]), "Go on. [[say: Going on.]]");
    let request = harness.model.take_turn_request();
    assert_eq!(request["model"], "other-model");
    assert!(request.to_string().contains("migrate-agent-session"));
}
