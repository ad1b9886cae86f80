//! The tokens that asb reads from a real client's store are those that the mock model reported.

use crate::agents::claude::Claude;
use crate::agents::codex::Codex;
use crate::agents::opencode::OpenCode;
use crate::agents::pi::Pi;
use crate::harness::{Client, Harness};

/// The mock model reports 9 input tokens and 1 output token for each response.
fn assert_usage(client: &dyn Client) {
    let harness = Harness::new(&[client]);
    let id = client.start_session(&harness, "One. [[say: First reply.]]");
    client.resume_session(&harness, &id, "Two. [[say: Second reply.]]");
    let report = harness.run_ok(&["usage", "--by", "session", "--from", client.name(), "--session", &id]);
    for (key, expected) in [("input_tokens", 18), ("output_tokens", 2), ("peak_context_tokens", 9), ("compactions", 0)]
    {
        assert_eq!(report["results"][0][key], expected, "{key} in {report:#}");
    }
}

#[test]
fn claude_records_each_response() {
    assert_usage(&Claude);
}

#[test]
fn codex_records_each_response() {
    assert_usage(&Codex);
}

#[test]
fn opencode_records_each_response() {
    assert_usage(&OpenCode);
}

#[test]
fn pi_records_each_response() {
    assert_usage(&Pi);
}
