//! Hermes Agent, with the session list from its Python library.

use serde_json::json;

use super::pi::Pi;
use crate::checks::{assert_answer_reaches_target, run_first_session};
use crate::common::{extract_messages, get_string};
use crate::harness::{Client, Harness, extract_titles, parse_first_json};
use crate::model::extract_request_messages;

pub struct Hermes;

crate::checks::define_standard_tests!(Hermes);

impl Client for Hermes {
    fn name(&self) -> &'static str {
        "hermes"
    }

    fn configure(&self, harness: &mut Harness) {
        let model = json!({
            "provider": "custom", "default": "hermes-model", "base_url": format!("{}/v1", harness.model.url),
            "api_key": "none", "context_length": 200_000, "supports_vision": true,
        });
        harness.write_file(".hermes/config.yaml", json!({"model": model}).to_string());
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let stdout = harness.run_client(&["sh", "-c", r#"hermes chat --yolo --quiet --query "$0" 2>&1"#, prompt], "");
        stdout.lines().rev().find_map(|line| line.strip_prefix("session_id: ")).unwrap().trim().into()
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["hermes", "chat", "--yolo", "--quiet", "--resume", id, "--query", prompt], "");
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".hermes/logs/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let script =
            "from hermes_state import SessionDB\nimport json\nprint(json.dumps(SessionDB().list_sessions_rich()))";
        extract_titles(&parse_first_json(&harness.run_client(&["python"], script)), "id", &["title", "preview"])
    }
}

#[test]
fn verbatim_markers_are_not_sent_to_the_model() {
    let harness = Harness::new(&[&Hermes]);
    run_first_session(&harness, &Hermes);
    let dialogue = json!([
        {"role": "summary", "text": "So far."},
        {"role": "user", "text": "[System: is how it starts]"},
        {"role": "assistant", "text": "[CONTEXT SUMMARY]: is another start."},
    ]);
    let id = get_string(&harness.seed_dialogue("hermes", "Marks", &dialogue)["session_id"]);
    Hermes.resume_session(&harness, &id, "Go on. [[say: Gone.]]");
    let turn = harness.model.take_turn_request();
    assert!(extract_request_messages(&turn).iter().any(|sent| sent.text.contains("is another start")));
    assert!(!turn.to_string().contains("asb_"));
    assert_eq!(
        extract_messages(&harness.show_session("hermes", &id))[..3],
        extract_messages(&json!({"dialogue": dialogue}))
    );
}

/// Runs the agent with a callback instead of the question dialog, which needs a terminal.
const ANSWER_SCRIPT: &str = r#"
import sys
from hermes_state import SessionDB
from run_agent import AIAgent

url, prompt, answer = sys.argv[1:]
agent = AIAgent(base_url=url, api_key="none", model="hermes-model", quiet_mode=True, platform="cli",
                session_db=SessionDB(), enabled_toolsets=["clarify"], clarify_callback=lambda *question: answer)
agent.run_conversation(prompt)
print(agent.session_id)
"#;

#[test]
fn an_answer_to_the_question_tool_reaches_the_target() {
    let harness = Harness::new(&[&Hermes, &Pi]);
    let url = format!("{}/v1", harness.model.url);
    let prompt = r#"Ask. [[tool: clarify {"question": "Which database?", "choices": ["A", "B"]} ]] [[say: Noted.]]"#;
    let stdout = harness.run_client(&["python", "-", &url, prompt, "Neither, legal hold"], ANSWER_SCRIPT);
    let id = stdout.lines().last().unwrap();
    assert_answer_reaches_target(&harness, &Hermes, id, &Pi, "Which database?\n- A\n- B", "Neither, legal hold");
}
