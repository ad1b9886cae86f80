//! Gemini CLI.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::checks::{assert_listed_title, assert_resumes};
use crate::common::get_string;
use crate::harness::{Client, Harness};

pub struct Gemini;

crate::checks::define_standard_tests!(Gemini);

impl Client for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn configure(&self, harness: &mut Harness) {
        let url = harness.model.url.clone();
        harness
            .set_variable("GOOGLE_GEMINI_BASE_URL", url)
            .set_variable("GEMINI_API_KEY", "none")
            .set_variable("GEMINI_CLI_TRUST_WORKSPACE", "true");
        let settings = json!({
            "model": {"name": "gemini-2.5-pro"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": false},
            "privacy": {"usageStatisticsEnabled": false},
        });
        harness.write_file(".gemini/settings.json", settings.to_string());
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let stdout = harness.run_client(&["gemini", "--yolo", "--output-format", "json", "--prompt", prompt], "");
        get_string(&serde_json::from_str::<Value>(&stdout).unwrap()["session_id"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["gemini", "--resume", id, "--prompt", prompt], "");
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        // A line is `1. TITLE (AGE) [ID]`.
        let parse_entry = |line: &str| {
            let (rest, id) = line.strip_suffix(']')?.rsplit_once(" [")?;
            Some((id.to_owned(), rest.split_once(". ")?.1.rsplit_once(" (")?.0.to_owned()))
        };
        Some(harness.run_client(&["gemini", "--list-sessions"], "").lines().filter_map(parse_entry).collect())
    }
}

#[test]
fn resumes_an_import_that_opens_with_a_summary() {
    crate::checks::assert_opening_summary_resumes(&Gemini);
}

#[test]
fn resumes_an_old_import_with_command_like_prompts_in_a_legacy_directory() {
    let harness = Harness::new(&[&Gemini]);
    let hash = data_encoding::HEXLOWER.encode(&Sha256::digest(harness.project_directory.to_str().unwrap()));
    harness.write_file(&format!(".gemini/tmp/{hash}/logs.json"), "[]");
    let dialogue = json!([
        {"role": "user", "text": "/srv is full", "time": "2020-01-01T00:00:00Z"},
        {"role": "user", "text": "? and why"},
        {"role": "assistant", "text": "Because of the logs."},
    ]);
    let id = get_string(&harness.seed_dialogue("gemini", "Old", &dialogue)["session_id"]);
    assert_listed_title(&harness, &Gemini, &id, "Old");
    assert_resumes(&harness, &Gemini, &id, &json!({"dialogue": dialogue}), &Value::Null);
}
