//! Behavior that all read-only agents share.

use std::fs;

use crate::common::{extract_messages, get_string, list_targets};
use crate::fixtures::{Case, list_cases};

#[test]
fn updated_is_the_time_of_the_last_message() {
    for (agent, name, id, expected) in [
        ("chatgpt", "research", "stock", "2026-11-30T00:53:26"),
        ("cline", "corrupt", "1", "2026-11-30T00:53:23"),
        ("cline-cli", "questions", "3_c", "2026-11-30T00:53:29"),
        ("crush", "checkpoint", "stock", "2026-11-30T00:53:27"),
        ("cursor-cli", "questions", "nested", "2026-12-01T10:00:00"),
        ("droid", "questions", "stock", "2026-12-01T10:00:11"),
        ("goose", "commands", "stock", "2026-11-30T00:53:27"),
        ("grok-bot", "question", "saved", "2026-11-30T00:53:23"),
    ] {
        let case = Case::find(agent, name);
        let listing = case.run_ok(&case.create_sandbox(), &["list", "--session", id]);
        let updated = get_string(&listing["results"][0]["updated"]);
        assert!(updated.starts_with(expected), "{agent}/{name}: {updated}");
    }
}

#[test]
fn a_standalone_text_file_reads_the_same_in_utf16() {
    let mut file_count = 0;
    for case in list_cases().into_iter().filter(|case| !list_targets().contains(&case.agent.as_str())) {
        let sandbox = case.create_sandbox();
        let path = case.get_selection_args(&sandbox).remove(0);
        let Ok(content) = fs::read_to_string(&path) else { continue };
        let encoded: Vec<u8> = format!("\u{feff}{content}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(&path, encoded).unwrap();
        for expected in &case.sessions {
            let document =
                case.run_ok(&sandbox, &["show", "--format", "json", "--session", &get_string(&expected["id"])]);
            assert_eq!(extract_messages(&document), extract_messages(expected), "{path}");
        }
        file_count += 1;
    }
    assert!(file_count > 0);
}
