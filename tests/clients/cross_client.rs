//! Codex, Claude Code and Pi together: client-written sessions on every route, and each agent running asb through the skill.

use serde_json::Value;

use crate::agents::claude::Claude;
use crate::agents::codex::Codex;
use crate::agents::pi::Pi;
use crate::checks::{assert_listed_title, assert_resumes, run_first_session};
use crate::common::{extract_messages, get_string};
use crate::harness::{Client, Harness};

const CLIENTS: [&dyn Client; 3] = [&Codex, &Claude, &Pi];

/// Runs one session in each client, and returns the model that each used.
fn initialize_clients() -> (Harness, [Value; 3]) {
    let harness = Harness::new(&CLIENTS);
    let models = CLIENTS.map(|client| run_first_session(&harness, client).1);
    (harness, models)
}

#[test]
fn a_client_written_session_resumes_in_every_client() {
    let (harness, models) = initialize_clients();
    for source in CLIENTS {
        let id = source
            .start_session(&harness, "Count the 苹果. [[run: echo TOOL-$((6*7))]] [[say: There are three apples.]]");
        source.resume_session(&harness, &id, "And the pears? [[say: There is one pear.]]");
        assert!(harness.model.take_turn_request().to_string().contains("TOOL-42"));
        let dialogue = harness.show_session(source.name(), &id);
        assert_eq!(extract_messages(&dialogue).len(), 4);
        for (target, model) in CLIENTS.into_iter().zip(&models) {
            let copy_id = get_string(&harness.convert_session(source.name(), &id, target.name(), &[])["session_id"]);
            assert_listed_title(&harness, target, &copy_id, "Count the 苹果.");
            assert_resumes(&harness, target, &copy_id, &dialogue, model);
        }
    }
}

#[test]
fn every_agent_loads_the_skill_and_converts_its_current_session() {
    let (harness, models) = initialize_clients();
    assert_eq!(harness.run_ok(&["skill", "install", "--apply"])["count"], 3);
    for (index, source) in CLIENTS.into_iter().enumerate() {
        let target_index = (index + 1) % CLIENTS.len();
        let target = CLIENTS[target_index];
        let id = source.start_session(&harness, "Remember the jam. [[say: The jam is noted.]]");
        assert!(
            harness.model.take_turn_request().to_string().contains("migrate-agent-session"),
            "{} does not send the skill to its model",
            source.name()
        );

        let command = format!("asb convert --json --session current --to {} --apply", target.name());
        source.resume_session(&harness, &id, &format!("Hand over. [[run: {command}]] [[say: Handed over.]]"));
        let turn = harness.model.take_turn_request();
        let operation = harness.run_ok(&["history"])["results"][0].clone();
        assert_eq!(operation["source"]["session_id"], id, "{turn}");

        let copy_id = get_string(&operation["target"]["session_id"]);
        target.resume_session(&harness, &copy_id, "Go on. [[say: Going on.]]");
        let turn = harness.model.take_turn_request();
        assert_eq!(turn["model"], models[target_index]);
        assert!(turn.to_string().contains("The jam is noted."), "{turn}");
    }
}
