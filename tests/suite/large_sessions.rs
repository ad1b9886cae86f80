//! Sessions whose target is rendered into temporary files, and journals of which a command decodes only a part.

use std::fs;

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::common::{PNG, Sandbox, extract_messages, get_string, list_files, list_targets};

/// About 2.5 MB of text that needs escaping, and an image.
fn build_large_dialogue() -> Value {
    let messages = (0..12).map(|index| {
        let text = format!("{index} {}", "a \"b\" \\ 库存\u{2028}\t\n.".repeat(11_000));
        let images = if index == 2 { json!([{"mime": "image/png", "data": PNG}]) } else { json!([]) };
        json!({"role": if index % 2 == 0 { "user" } else { "assistant" }, "text": text, "images": images})
    });
    messages.collect()
}

fn assert_no_temp_files(sandbox: &Sandbox, context: &str) {
    for path in [sandbox.home.clone(), sandbox.env().asb_home()].iter().flat_map(|root| list_files(root)) {
        assert!(!path.to_str().unwrap().contains(".asb-"), "{context}: {path:?}");
    }
}

#[test]
fn every_target_stores_a_large_session_that_its_preview_does_not_write() {
    let dialogue = build_large_dialogue();
    let expected = extract_messages(&json!({"dialogue": dialogue}));
    list_targets().into_par_iter().for_each(|target| {
        let sandbox = Sandbox::with_agents(&[target]);
        let file = sandbox.write_dialogue_file("large", "Large", &dialogue);
        let args = ["convert", &file, "--to", target, "--max-context", "0", "--apply"];
        let initial_files = sandbox.read_files();
        sandbox.run_ok(&args[..args.len() - 1]);
        assert!(sandbox.read_files() == initial_files && !sandbox.env().asb_home().exists(), "{target}");
        let id = get_string(&sandbox.run_ok(&args)["results"][0]["session_id"]);
        assert!(sandbox.read_dialogues(target)[&id] == expected, "{target}");
        assert_no_temp_files(&sandbox, target);
        // The undo compares each file with its recorded hash.
        assert_eq!(sandbox.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "removed", "{target}");
    });
}

#[test]
fn a_large_session_is_printed_completely() {
    let sandbox = Sandbox::new();
    let dialogue = build_large_dialogue();
    let file = sandbox.write_dialogue_file("large", "Large", &dialogue);
    let printed = sandbox.run_ok(&["convert", &file, "--to", "dialogue", "--output", "-"]);
    assert!(extract_messages(&printed) == extract_messages(&json!({"dialogue": dialogue})));
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_target_is_copied_from_a_state_directory_on_another_file_system() {
    let state_directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut sandbox = Sandbox::new();
    sandbox.set_variable("ASB_HOME", state_directory.path());
    sandbox.seed_dialogue("pi", "Large", &build_large_dialogue());
    assert_no_temp_files(&sandbox, "after the copy");
    assert_eq!(sandbox.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "removed");
}

#[test]
#[cfg(debug_assertions)]
fn recovery_removes_the_temporary_files_of_a_killed_conversion() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("large", "Large", &build_large_dialogue());
    let args = ["convert", &file, "--to", "pi", "--max-context", "0", "--apply"];
    let mut has_seen_spool_file = false;
    for step in (1..).step_by(3) {
        let exit_code = sandbox.run_with_fault(&args, "kill", step);
        let state_files = list_files(&sandbox.env().asb_home());
        has_seen_spool_file |= state_files.iter().any(|path| path.to_str().unwrap().contains(".asb-spool-"));
        sandbox.run_ok(&["recover"]);
        assert_no_temp_files(&sandbox, &format!("step {step}"));
        if exit_code == 0 {
            break;
        }
    }
    assert!(has_seen_spool_file);
    assert_eq!(Vec::from_iter(sandbox.read_dialogues("pi").values().map(Vec::len)), [12]);
}

#[test]
fn a_chain_of_copies_is_followed_in_a_reformatted_journal_with_other_operations() {
    let sandbox = Sandbox::new();
    let claude_id = sandbox.seed_session("claude", "Original");
    let qwen_id = get_string(&sandbox.convert_session("claude", &claude_id, "qwen", &[])["session_id"]);
    let pi_id = get_string(&sandbox.convert_session("qwen", &qwen_id, "pi", &[])["session_id"]);
    sandbox.continue_in_pi(&pi_id);
    let path = sandbox.env().asb_home().join("journal.jsonl");
    let journal = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("\u{feff}{}", journal.replace("{\"id\":", "{ \"id\": ").replace('\n', "\r\n\r\n")))
        .unwrap();
    sandbox.seed_session("gemini", "Unrelated");
    let updated = sandbox.convert_session("pi", &pi_id, "claude", &["--update"]);
    assert_eq!([&updated["status"], &updated["session_id"]], ["updated", &claude_id]);
}
