use serde_json::json;

use crate::common::{Sandbox, get_string};
use crate::fixtures::Case;

const UNIFIED_DIRECTORY: &str = ".vibe/logs/session/unified";

fn assert_notes(sandbox: &Sandbox, expected_notes: &[&str]) {
    let text = sandbox.read_stdout(&["show", "--from", "vibe", "--session", "apples", "--tool-notes"]);
    for note in expected_notes {
        assert!(text.contains(note), "{note} is not in {text}");
    }
}

#[test]
fn the_journal_has_the_last_outcome_the_stop_reason_and_the_totals() {
    let sandbox = Case::find("vibe", "unified").create_sandbox();
    assert_notes(
        &sandbox,
        &["run by the user: git status", "rm stock (rejected, not run)", "make order (failed, exit status 2)"],
    );
    let copy = sandbox.convert_session("vibe", "apples", "pi", &["--cwd", ".", "--handoff"]);
    let dialogue = sandbox.show_session("pi", &get_string(&copy["session_id"])).to_string();
    assert!(dialogue.contains("usage limit") && dialogue.contains("No rule."), "{dialogue}");
    let report = sandbox.run_ok(&["usage", "--from", "vibe", "--by", "session"]);
    let counts = ["input_tokens", "cache_read_tokens", "output_tokens"].map(|key| &report["results"][0][key]);
    assert_eq!(json!(counts), json!([30, 20, 7]));
}

#[test]
fn a_legacy_log_has_outcomes_and_inherited_tokens_are_counted_once() {
    let sandbox = Case::find("vibe", "legacy").create_sandbox();
    assert_notes(&sandbox, &["run by the user: git status", "make count (failed, exit status 2)"]);
    let report = sandbox.run_ok(&["usage", "--from", "vibe", "--by", "session"]);
    for (id, expected) in [("apples", 130), ("pears", 20)] {
        let row = report["results"].as_array().unwrap().iter().find(|row| row["session_id"] == id).unwrap();
        assert_eq!(row["input_tokens"], expected, "{report:#}");
    }
}

#[test]
fn forks_and_subagents_are_linked_to_their_parent() {
    for (case, expected) in [("unified", ["child-1", "fork"]), ("legacy", ["scout", "pears"])] {
        let report = Case::find("vibe", case).create_sandbox().run_ok(&["tree", "--from", "vibe"]);
        for (id, edge) in expected.into_iter().zip(["subagent", "fork"]) {
            let node = report["results"].as_array().unwrap().iter().find(|node| node["session_id"] == id).unwrap();
            assert_eq!(json!([node["edge"], node["parent"]["session_id"]]), json!([edge, "apples"]));
        }
    }
}

#[test]
fn a_session_directory_is_detected_outside_a_home() {
    let sandbox = Case::find("vibe", "unified").create_sandbox();
    let directory = sandbox.join_scratch("saved");
    std::fs::rename(sandbox.join_home(&format!("{UNIFIED_DIRECTORY}/fork")), &directory).unwrap();
    let listing = sandbox.run_ok(&["list", directory.to_str().unwrap()]);
    assert_eq!(json!([listing["count"], listing["results"][0]["session_id"]]), json!([1, "fork"]));
}

#[test]
fn the_configured_directory_is_listed() {
    let sandbox = Case::find("vibe", "legacy").create_sandbox();
    std::fs::rename(sandbox.join_home(".vibe/logs/session"), sandbox.join_home("sessions")).unwrap();
    sandbox.write_file(".vibe/config.toml", "[session_logging]\nsave_dir = '~/sessions'\n");
    assert_eq!(sandbox.list_ids("vibe").len(), 2);
}

#[test]
fn an_unknown_format_and_a_generation_outside_the_session_are_refused() {
    let sandbox = Case::find("vibe", "unified").create_sandbox();
    for (version, generation, expected) in [("v2", "1", "unsupported"), ("v1", "../../fork", "unreadable")] {
        let store_format = format!("mistral.vibe.unified-session-store/{version}");
        let pointer = json!({"store_format": store_format, "session_id": "apples", "generation": generation});
        sandbox.write_file(&format!("{UNIFIED_DIRECTORY}/apples/CURRENT"), pointer.to_string());
        let args = ["convert", "--from", "vibe", "--session", "apples", "--to", "pi", "--cwd", "."];
        assert_eq!(sandbox.run_error(&args)["code"], expected);
    }
}
