//! `convert --update`, with Pi as the agent in which the conversation continues.

use std::fs;

use serde_json::{Value, json};

use crate::common::{PNG, Sandbox, get_string};

/// The home fixtures of the agents that can be updated. `opencode2` is a home of the agent `opencode`.
const UPDATABLE_HOMES: [&str; 12] = [
    "claude",
    "codex",
    "pi",
    "opencode",
    "opencode2",
    "gemini",
    "qwen",
    "codebuddy",
    "copilot",
    "hermes",
    "kimi",
    "dsh",
];

/// A session of `agent`, and its copy in Pi.
struct LinkedPair {
    sandbox: Sandbox,
    agent: &'static str,
    original_id: String,
    copy_id: String,
}

impl LinkedPair {
    fn new(home: &'static str) -> Self {
        let sandbox = Sandbox::with_agents_on_tmpfs(&[home]);
        let agent = home.trim_suffix('2');
        let original_id = sandbox.seed_session(agent, "Apples");
        let copy = sandbox.convert_session(agent, &original_id, "pi", &["--update"]);
        assert_eq!(copy["status"], "copied");
        Self { copy_id: get_string(&copy["session_id"]), sandbox, agent, original_id }
    }

    fn update_original(&self, flags: &[&str]) -> Value {
        self.sandbox.convert_session("pi", &self.copy_id, self.agent, &[&["--update"], flags].concat())
    }

    fn read_original(&self) -> Vec<String> {
        let messages = self.sandbox.read_dialogues(self.agent).remove(&self.original_id).unwrap();
        messages.into_iter().map(|(_, text, _)| text).collect()
    }

    fn get_path(&self, agent: &str, id: &str) -> String {
        get_string(&self.sandbox.run_ok(&["list", "--brief", "--from", agent, "--session", id])["results"][0]["path"])
    }

    /// Adds entries to the Pi session `id`, each as the child of the previous one.
    fn append_entries(&self, id: &str, entries: &[Value]) {
        let path = self.get_path("pi", id);
        let mut log = fs::read_to_string(&path).unwrap();
        for entry in entries {
            let mut entry = entry.clone();
            entry["parentId"] = serde_json::from_str::<Value>(log.lines().last().unwrap()).unwrap()["id"].take();
            entry["id"] = json!(log.len().to_string());
            log += &format!("{entry}\n");
        }
        fs::write(path, log).unwrap();
    }
}

fn build_entry(role: &str, text: &str) -> Value {
    json!({"type": "message", "message": {"role": role, "content": text}})
}

fn list_warning_codes(result: &Value) -> Vec<String> {
    result["warnings"].as_array().unwrap().iter().map(|warning| get_string(&warning["code"])).collect()
}

#[test]
fn the_missing_turns_are_appended_once_and_undo_restores_the_store() {
    for home in UPDATABLE_HOMES {
        let pair = LinkedPair::new(home);
        assert_eq!(pair.update_original(&[])["status"], "already-copied", "{home}");
        let compaction = json!({"type": "compaction", "summary": "Later summary.", "firstKeptEntryId": "00000004"});
        pair.append_entries(
            &pair.copy_id,
            &[build_entry("user", "Next?"), compaction, build_entry("assistant", "Pears.")],
        );
        let contents = pair.sandbox.read_contents();
        let expected = [pair.read_original(), vec!["Next?".into(), "Pears.".into()]].concat();

        let result = pair.update_original(&[]);
        assert_eq!((&result["status"], &result["session_id"]), (&json!("updated"), &json!(pair.original_id)), "{home}");
        assert_eq!(pair.read_original(), expected, "{home}");
        assert_eq!(pair.sandbox.show_session(pair.agent, &pair.original_id)["title"], "Apples", "{home}");
        assert_eq!(pair.update_original(&[])["status"], "already-copied", "{home}");
        assert_eq!(pair.sandbox.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "reverted", "{home}");
        assert_eq!(pair.sandbox.read_contents(), contents, "{home}");
    }
}

#[test]
fn turns_that_exceed_the_context_limit_are_appended_with_a_boundary() {
    for home in UPDATABLE_HOMES {
        let pair = LinkedPair::new(home);
        let long_text = "word ".repeat(2000);
        let texts = [("user", "Next?"), ("assistant", &*long_text), ("user", "And?"), ("assistant", "Done.")];
        pair.append_entries(&pair.copy_id, &texts.map(|(role, text)| build_entry(role, text)));
        let contents = pair.sandbox.read_contents();
        let result = pair.update_original(&["--max-context", "1000"]);
        assert_eq!((&result["status"], &result["carried"]["summaries"]), (&json!("updated"), &json!(1)), "{home}");
        assert!(pair.read_original().ends_with(&["And?".into(), "Done.".into()]), "{home}");
        assert_eq!(pair.update_original(&[])["status"], "already-copied", "{home}");
        // Only in Hermes does a boundary change existing rows.
        if home == "hermes" {
            pair.sandbox.run_ok(&["undo", "--apply"]);
            assert_eq!(pair.sandbox.read_contents(), contents);
        }
    }
}

#[test]
fn a_chain_of_handoffs_returns_to_its_origin() {
    let pair = LinkedPair::new("claude");
    pair.append_entries(&pair.copy_id, &[build_entry("user", "Next?"), build_entry("assistant", "Pears.")]);
    let third = pair.sandbox.convert_session("pi", &pair.copy_id, "qwen", &["--handoff", "--move"]);
    let result =
        pair.sandbox.convert_session("qwen", &get_string(&third["session_id"]), "claude", &["--update", "--handoff"]);
    assert_eq!((&result["status"], &result["session_id"]), (&json!("updated"), &json!(pair.original_id)));
    let texts = pair.read_original();
    assert_eq!(texts[5..7], ["Next?", "Pears."]);
    assert!(texts.len() == 8 && texts[7].contains("comes from Qwen Code"), "{texts:?}");
}

#[test]
fn diverged_sessions_are_unchanged_and_get_one_new_copy() {
    let pair = LinkedPair::new("pi");
    pair.append_entries(&pair.original_id, &[build_entry("user", "Left?")]);
    pair.append_entries(&pair.copy_id, &[build_entry("user", "Right?")]);
    let original = pair.read_original();
    let result = pair.update_original(&[]);
    assert_eq!((&result["status"], list_warning_codes(&result)), (&json!("copied"), vec!["diverged".into()]));
    assert!(result["warnings"].to_string().contains("from message 6"));
    assert_eq!(pair.update_original(&[])["session_id"], result["session_id"]);
    assert_eq!((pair.read_original(), pair.sandbox.list_ids("pi").len()), (original, 3));
}

#[test]
fn an_agent_or_a_session_that_cannot_be_updated_gets_a_new_copy() {
    for (home, sql) in [("grok", ""), ("opencode", "UPDATE session SET revert = '{\"messageID\": \"msg_z\"}'")] {
        let pair = LinkedPair::new(home);
        if !sql.is_empty() {
            pair.sandbox.execute_sql(".local/share/opencode/opencode.db", sql);
        }
        pair.sandbox.continue_in_pi(&pair.copy_id);
        let result = pair.update_original(&[]);
        assert_eq!(result["status"], "copied", "{home}");
        assert!(list_warning_codes(&result).contains(&"not_updated".into()), "{result}");
    }
}

#[test]
fn a_log_that_ends_in_an_open_turn_or_a_truncated_record_gets_a_new_copy() {
    let dsh_frame = zstd::encode_all(&b"{\"type\":\"turn/start\",\"seq\":19,\"data\":{\"turn\":3}}\n"[..], 1).unwrap();
    let cases: [(_, &[u8], _); _] = [
        ("copilot", br#"{"type":"session.info","da"#, "truncated record"),
        ("kimi", br#"{"type":"turn.prompt","turnId":2}"#, "has not ended"),
        ("dsh", &dsh_frame, "has not ended"),
        ("dsh", &dsh_frame[..12], "truncated record"),
    ];
    for (home, suffix, expected_cause) in cases {
        let pair = LinkedPair::new(home);
        let path = pair.get_path(home, &pair.original_id);
        fs::write(&path, [&fs::read(&path).unwrap(), suffix].concat()).unwrap();
        pair.sandbox.continue_in_pi(&pair.copy_id);
        let result = pair.update_original(&[]);
        assert!(result["status"] == "copied" && result["warnings"].to_string().contains(expected_cause), "{result}");
    }
}

#[test]
fn an_image_is_appended_only_if_the_log_can_contain_it() {
    for (home, expected_status) in [("codebuddy", "updated"), ("dsh", "copied")] {
        let pair = LinkedPair::new(home);
        let content = json!([{"type": "image", "mimeType": "image/png", "data": PNG}]);
        pair.sandbox.append_pi_message(&pair.copy_id, "user", content);
        assert_eq!(pair.update_original(&[])["status"], expected_status, "{home}");
    }
}

#[test]
fn the_last_session_of_a_hermes_chain_gets_the_rows() {
    let pair = LinkedPair::new("hermes");
    let sql = format!(
        "UPDATE sessions SET end_reason = 'compression' WHERE id = '{0}';
         INSERT INTO sessions(id, source, started_at, parent_session_id) VALUES ('child', 'cli', 1, '{0}')",
        pair.original_id
    );
    pair.sandbox.execute_sql(".hermes/state.db", &sql);
    pair.sandbox.continue_in_pi(&pair.copy_id);
    assert_eq!(pair.update_original(&[])["status"], "updated");
    let rows = &pair.sandbox.read_directory_contents(&pair.sandbox.join_home(".hermes"))["state.db:messages"];
    assert_eq!(rows.iter().filter(|row| row.contains("child") && row.contains("And then?")).count(), 1, "{rows:?}");
}

#[test]
fn an_unreadable_linked_session_gets_a_new_copy() {
    let pair = LinkedPair::new("codex");
    fs::write(pair.get_path("codex", &pair.original_id), "corrupt\n").unwrap();
    let result = pair.update_original(&[]);
    assert_eq!((&result["status"], list_warning_codes(&result)), (&json!("copied"), vec!["not_updated".into()]));
}

#[test]
fn an_open_session_is_not_updated() {
    let pair = LinkedPair::new("claude");
    pair.sandbox.continue_in_pi(&pair.copy_id);
    let pid_file = json!({"pid": std::process::id(), "sessionId": pair.original_id});
    pair.sandbox.write_file(".claude/sessions/1.json", pid_file.to_string());
    let files = pair.sandbox.read_files();
    let args = ["convert", "--session", &pair.copy_id, "--to", "claude", "--update", "--force", "--apply"];
    assert_eq!(pair.sandbox.run_error(&args)["code"], "session_open");
    assert_eq!(pair.sandbox.run_error(&args[..7])["code"], "session_open");
    assert!(pair.sandbox.read_files() == files);
}

#[test]
fn undo_keeps_appended_turns_that_are_continued_or_have_no_other_copy() {
    let pair = LinkedPair::new("pi");
    pair.sandbox.continue_in_pi(&pair.copy_id);
    let operation_id = get_string(&pair.update_original(&[])["operation"]);
    let copy_path = pair.get_path("pi", &pair.copy_id);
    let copy = fs::read(&copy_path).unwrap();
    fs::remove_file(&copy_path).unwrap();
    assert_eq!(pair.sandbox.run_error(&["undo", &operation_id, "--apply"])["code"], "not_found");
    fs::write(copy_path, copy).unwrap();
    pair.append_entries(&pair.original_id, &[build_entry("assistant", "Later.")]);
    assert_eq!(pair.sandbox.run_ok(&["undo", &operation_id, "--apply"])["results"][0]["target_fate"], "kept");
    assert!(pair.read_original().ends_with(&["And then?".into(), "Later.".into()]));
}

#[test]
fn a_file_without_a_final_newline_is_updated_and_only_the_append_has_journal_version_2() {
    let pair = LinkedPair::new("claude");
    let path = pair.get_path("claude", &pair.original_id);
    let unterminated = fs::read_to_string(&path).unwrap().trim_end().to_owned();
    fs::write(&path, &unterminated).unwrap();
    pair.sandbox.continue_in_pi(&pair.copy_id);
    pair.update_original(&[]);
    assert!(fs::read_to_string(&path).unwrap().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    for line in fs::read_to_string(pair.sandbox.env().asb_home().join("journal.jsonl")).unwrap().lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        assert_eq!(line["schema_version"], if line["event"]["operation"]["append"].is_object() { 2 } else { 1 });
        assert!(!line.to_string().contains("And then?"));
    }
    pair.sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), unterminated);
}
