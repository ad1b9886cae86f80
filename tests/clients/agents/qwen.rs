//! Qwen Code.

use serde_json::{Value, json};

use crate::common::get_string;
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct Qwen;

crate::checks::define_standard_tests!(Qwen);

impl Client for Qwen {
    fn name(&self) -> &'static str {
        "qwen"
    }

    fn configure(&self, harness: &mut Harness) {
        let url = format!("{}/v1", harness.model.url);
        harness.set_variable("OPENAI_BASE_URL", url).set_variable("OPENAI_API_KEY", "none");
        let settings = json!({
            "model": {"name": "qwen-model", "generationConfig": {"modalities": {"image": true}}},
            "security": {"auth": {"selectedType": "openai"}},
            "tools": {"approvalMode": "yolo"},
            "memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false},
            "general": {"enableAutoUpdate": false},
            "privacy": {"usageStatisticsEnabled": false},
        });
        harness.write_file(".qwen/settings.json", settings.to_string());
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let stdout = harness.run_client(&["qwen", "--output-format", "stream-json", "--prompt", prompt], "");
        get_string(&parse_first_json(&stdout)["session_id"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["qwen", "--resume", id, "--prompt", prompt], "");
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".qwen/usage_record.jsonl"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let sessions: Value =
            harness.run_client(&["qwen", "sessions", "list", "--json"], "").lines().map(parse_first_json).collect();
        extract_titles(&sessions, "sessionId", &["customTitle", "prompt"])
    }
}

#[test]
fn resumes_an_import_that_opens_with_a_summary() {
    crate::checks::assert_opening_summary_resumes(&Qwen);
}
