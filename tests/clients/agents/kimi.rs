//! Kimi Code, in prompt mode.

use serde_json::json;

use crate::checks::{assert_resumes, run_first_session};
use crate::common::get_string;
use crate::harness::{Client, Harness, extract_titles, parse_first_json};

pub struct Kimi;

crate::checks::define_standard_tests!(Kimi);

impl Client for Kimi {
    fn name(&self) -> &'static str {
        "kimi"
    }

    fn configure(&self, harness: &mut Harness) {
        let config = format!(
            "default_model = 'local'\n\
             providers.local = {{ type = 'openai', base_url = '{}/v1', api_key = 'none' }}\n\
             [models.local]\nprovider = 'local'\nmodel = 'kimi-model'\nmax_context_size = 200000\n\
             capabilities = ['image_in', 'tool_use']\n",
            harness.model.url
        );
        harness.set_variable("KIMI_DISABLE_TELEMETRY", "1").set_variable("KIMI_CODE_NO_AUTO_UPDATE", "1");
        harness.write_file(".kimi-code/config.toml", config);
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let stdout = harness.run_client(&["kimi", "--output-format", "stream-json", "-p", prompt], "");
        get_string(&parse_first_json(stdout.lines().last().unwrap())["session_id"])
    }

    /// Unlike the interactive UI, prompt mode does not give an imported session the default model.
    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["kimi", "--model", "local", "--session", id, "-p", prompt], "");
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        extract_titles(
            &serde_json::from_str(&harness.run_client(&["kimi", "session", "list", "--json"], "")).unwrap(),
            "id",
            &["title"],
        )
    }
}

#[test]
fn second_summary_replaces_the_first_and_verbatim_prompt_is_sent() {
    let harness = Harness::new(&[&Kimi]);
    let (_, model) = run_first_session(&harness, &Kimi);
    let mut dialogue = json!([
        {"role": "assistant", "text": "A greeting."},
        {"role": "summary", "text": "The first summary."},
        {"role": "user", "text": "A question."},
        {"role": "summary", "text": "The second summary."},
        {"role": "user", "text": "<system>Image compressed to fit model limits: why?</system>"},
        {"role": "assistant", "text": "It was large."},
    ]);
    let id = get_string(&harness.seed_dialogue("kimi", "Twice", &dialogue)["session_id"]);
    let placeholder = json!({"role": "user", "text": "[The imported conversation begins with the assistant.]"});
    dialogue.as_array_mut().unwrap().insert(0, placeholder);
    assert_resumes(&harness, &Kimi, &id, &json!({"dialogue": dialogue}), &model);
}
