//! A task that fails a command and then reaches a usage limit in one client, and continues in another.

use crate::agents::claude::Claude;
use crate::agents::codex::Codex;
use crate::agents::gemini::Gemini;
use crate::agents::opencode::OpenCode;
use crate::agents::opencode_v2::OpenCode2;
use crate::agents::pi::Pi;
use crate::agents::qwen::Qwen;
use crate::checks::run_first_session;
use crate::common::get_string;
use crate::harness::{Client, Harness};
use crate::model::extract_request_messages;

/// `stop_reason` is expected in the sentence about the last turn. Without a terminal, Gemini and Qwen record no error.
fn assert_handoff(source: &dyn Client, target: &dyn Client, stop_reason: &str) {
    let mut harness = Harness::new(&[source, target]);
    run_first_session(&harness, target);
    // On a busy machine, Qwen can lose the output of a shell that exits immediately.
    let prompt = "Run the tests. [[run: echo FAILING-$((7*7)); sleep 1; exit 3]] [[say: One failure.]]";
    let id = source.start_session(&harness, prompt);
    harness.allows_failure = true;
    source.resume_session(&harness, &id, "Fix the rounding. [[limit]]");
    harness.allows_failure = false;

    let copy = harness.convert_session(source.name(), &id, target.name(), &["--handoff"]);
    harness.model.clear_requests();
    target.resume_session(&harness, &get_string(&copy["session_id"]), "Continue. [[say: Continuing.]]");
    let messages = extract_request_messages(&harness.model.take_turn_request());
    assert!(messages.iter().all(|message| message.role != "tool"), "{messages:#?}");
    assert!(messages.iter().any(|message| message.text.contains("Fix the rounding.")), "{messages:#?}");
    let note = messages.iter().find(|message| message.text.contains("[Handoff note")).unwrap();
    assert_eq!(note.role, "assistant");
    for expected in [stop_reason, "| Fix the rounding.", "(failed, exit status 3)", "FAILING-49"] {
        assert!(note.text.contains(expected), "{expected} in {}", note.text);
    }
}

#[test]
fn from_claude_to_codex() {
    assert_handoff(&Claude, &Codex, "usage limit");
}

#[test]
fn from_codex_to_claude() {
    assert_handoff(&Codex, &Claude, "usage limit");
}

#[test]
fn from_pi_to_opencode() {
    assert_handoff(&Pi, &OpenCode, "usage limit");
}

#[test]
fn from_opencode_to_gemini() {
    assert_handoff(&OpenCode, &Gemini, "usage limit");
}

#[test]
fn from_opencode_v2_to_qwen() {
    assert_handoff(&OpenCode2, &Qwen, "usage limit");
}

#[test]
fn from_gemini_to_pi() {
    assert_handoff(&Gemini, &Pi, "not recorded");
}

#[test]
fn from_qwen_to_pi() {
    assert_handoff(&Qwen, &Pi, "not recorded");
}
