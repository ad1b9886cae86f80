//! Grok Build, headless with a user-configured model.

use serde_json::{Value, json};

use crate::checks::{assert_listed_title, assert_resumes, run_first_session};
use crate::common::get_string;
use crate::harness::{Client, Harness};

pub struct Grok;

crate::checks::define_standard_tests!(Grok);

impl Client for Grok {
    fn name(&self) -> &'static str {
        "grok"
    }

    fn configure(&self, harness: &mut Harness) {
        let config = format!(
            "cli.auto_update = false\nmodels = {{ default = 'local', session_summary = 'local' }}\n\
             features = {{ turn_summary = false, title_refresh = false }}\n\
             [model.local]\nmodel = 'grok-model'\nbase_url = '{}/v1'\napi_key = 'none'\n\
             api_backend = 'chat_completions'\ncontext_window = 200000\n",
            harness.model.url
        );
        harness.write_file(".grok/config.toml", config);
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let stdout = harness.run_client(&["grok", "--always-approve", "--output-format", "json", "-p", prompt], "");
        get_string(&serde_json::from_str::<Value>(&stdout).unwrap()["sessionId"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["grok", "--always-approve", "--resume", id, "-p", prompt], "");
    }

    /// The list is a table, whose title follows the ID and three other columns.
    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".grok/logs/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let parse_row = |line: &str| {
            let mut cells = line.split_whitespace();
            let id = cells.next().filter(|id| uuid::Uuid::try_parse(id).is_ok())?;
            Some((id.to_owned(), cells.skip(3).collect::<Vec<_>>().join(" ")))
        };
        Some(harness.run_client(&["grok", "sessions", "list"], "").lines().filter_map(parse_row).collect())
    }
}

#[test]
fn an_import_is_listed_in_a_project_whose_path_exceeds_the_file_name_limit() {
    let mut harness = Harness::new(&[&Grok]);
    let project = harness.project_directory.join("店".repeat(30)).join("My Shop");
    std::fs::create_dir_all(&project).unwrap();
    harness.set_variable("PWD", &project);
    harness.project_directory = project;
    let (_, model) = run_first_session(&harness, &Grok);
    let dialogue = json!([
        {"role": "user", "text": "A question."},
        {"role": "summary", "text": "Asked.\n\nFull verbatim rollouts of previous segments were not needed."},
        {"role": "user", "text": "Another one."},
        {"role": "assistant", "text": "An answer."},
    ]);
    let id = get_string(&harness.seed_dialogue("grok", "Deep", &dialogue)["session_id"]);
    let projects = std::fs::read_dir(harness.join_home(".grok/sessions")).unwrap().flatten();
    assert_eq!(projects.filter(|entry| entry.path().is_dir()).count(), 1);
    assert_listed_title(&harness, &Grok, &id, "Deep");
    assert_resumes(&harness, &Grok, &id, &json!({"dialogue": dialogue}), &model);
}
