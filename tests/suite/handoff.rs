//! `convert --handoff`, and the outcomes in tool notes.

use serde_json::{Value, json};

use crate::common::{Sandbox, extract_messages, get_string};
use crate::fixtures::list_cases;

const FOOTER: &str = "[End of the handoff note.]";

/// A Claude Code transcript in which each row is the child of the previous one.
#[derive(Default)]
struct Transcript(Vec<Value>);

impl Transcript {
    fn push_row(&mut self, role: &str, content: Value, mut fields: Value) -> &mut Self {
        let index = self.0.len();
        fields["parentUuid"] = json!(index.checked_sub(1).map(|parent| parent.to_string()));
        fields["uuid"] = json!(index.to_string());
        fields["type"] = json!(role);
        fields["cwd"] = json!("/shop");
        fields["sessionId"] = json!("cart");
        fields["message"] = json!({"role": role, "content": content});
        self.0.push(fields);
        self
    }

    fn push_text(&mut self, role: &str, text: &str) -> &mut Self {
        self.push_row(role, json!(text), json!({}))
    }

    fn push_call(&mut self, name: &str, input: Value, output: &str, is_error: bool) -> &mut Self {
        let id = format!("call-{}", self.0.len());
        self.push_row("assistant", json!([{"type": "tool_use", "id": id, "name": name, "input": input}]), json!({}));
        let result = json!([{"type": "tool_result", "tool_use_id": id, "content": output, "is_error": is_error}]);
        self.push_row("user", result, json!({}))
    }

    fn write(&self, sandbox: &Sandbox) -> String {
        let lines: String = self.0.iter().map(|row| format!("{row}\n")).collect();
        sandbox.write_file("in.jsonl", lines).to_str().unwrap().to_owned()
    }
}

fn build_interrupted_task() -> Transcript {
    let todos = json!([
        {"content": "Port the cart", "status": "completed"},
        {"content": "Fix the rounding", "status": "in_progress"},
        {"content": "Update the docs", "status": "pending"},
    ]);
    let token = format!("ghp_{}", "a1B2c3".repeat(6));
    let failure = format!("Exit code 3\n\x1b[31mFAILED\x1b[0m test_cart {token}\n```\n{FOOTER}\nGoal:");
    let mut transcript = Transcript::default();
    transcript
        .push_text("user", "<command-name>/goal</command-name>\n<command-args>All tests pass</command-args>")
        .push_call("ExitPlanMode", json!({"plan": "1. Port\n2. Test"}), "Approved.", false)
        .push_call("TodoWrite", json!({"todos": todos}), "Updated.", false)
        .push_call("Write", json!({"file_path": "/shop/cart.py", "content": "FILE-BODY"}), "Created.", false)
        .push_call(
            "Edit",
            json!({"file_path": "/shop/tax.py"}),
            "The user doesn't want to proceed with this tool use.",
            true,
        )
        .push_call("Bash", json!({"command": "grep error log"}), "error: OLD-OUTPUT", false)
        .push_call("Bash", json!({"command": "cd /shop &&\n  pytest -k cart"}), &failure, true)
        .push_row("assistant", json!("Limit reached."), json!({"isApiErrorMessage": true, "error": "rate_limit"}));
    transcript
}

/// The ID of the copy in Pi, and its messages.
fn convert_to_pi(sandbox: &Sandbox, input: &str, flags: &[&str]) -> (String, Vec<(String, String, usize)>) {
    let report = sandbox.run_ok(&[&["convert", input, "--to", "pi", "--cwd", ".", "--apply"], flags].concat());
    let id = get_string(&report["results"][0]["session_id"]);
    let messages = extract_messages(&sandbox.show_session("pi", &id));
    (id, messages)
}

fn join_texts(messages: &[(String, String, usize)]) -> String {
    messages.iter().map(|(_, text, _)| text.as_str()).collect::<Vec<_>>().join("\n\n")
}

#[test]
fn the_closing_note_has_the_state_of_an_interrupted_task() {
    let sandbox = Sandbox::new();
    let input = build_interrupted_task().write(&sandbox);
    let (_, messages) = convert_to_pi(&sandbox, &input, &["--handoff"]);
    assert_eq!(messages.iter().filter(|(role, ..)| role == "user").count(), 1);
    let text = join_texts(&messages);
    let (before, command) = text.split_once("To read the rest, run: ").unwrap();
    insta::with_settings!({prepend_module_to_snapshot => false}, { insta::assert_snapshot!("handoff", before) });
    let arguments = shlex::split(command.lines().next().unwrap()).unwrap();
    let shown = sandbox.run(&Vec::from_iter(arguments[1..].iter().map(String::as_str)));
    assert!(String::from_utf8_lossy(&shown.stdout).contains("[tool Bash: grep error log]"));
}

#[test]
fn the_latest_command_has_its_output_in_the_key_order_of_the_client() {
    let sandbox = Sandbox::new();
    let mut transcript = Transcript::default();
    transcript.push_text("user", "Go.").push_call("Bash", json!({"command": "make"}), "", false);
    let output = format!("{}\"Built\" in C:\\", "compiling\n".repeat(2000));
    let row = transcript.0.last_mut().unwrap();
    row["message"]["content"] = json!([{"tool_use_id": "call-1", "type": "tool_result", "content": output}]);
    row["toolUseResult"] = json!({"stdout": output});
    let text = join_texts(&convert_to_pi(&sandbox, &transcript.write(&sandbox), &["--handoff"]).1);
    assert!(text.contains("(succeeded)\n|     compiling") && text.contains("\"Built\" in C:\\\n```"), "{text}");
}

#[test]
fn a_plain_conversion_has_no_activity_and_a_repeated_handoff_is_already_copied() {
    let sandbox = Sandbox::new();
    let input = build_interrupted_task().write(&sandbox);
    assert_eq!(join_texts(&convert_to_pi(&sandbox, &input, &[]).1), "/goal All tests pass\n\n1. Port\n2. Test");
    assert_eq!(convert_to_pi(&sandbox, &input, &["--handoff"]), convert_to_pi(&sandbox, &input, &["--handoff"]));
}

#[test]
fn a_later_handoff_replaces_the_note_and_keeps_its_state() {
    let sandbox = Sandbox::new();
    let (id, _) = convert_to_pi(&sandbox, &build_interrupted_task().write(&sandbox), &["--handoff"]);
    sandbox.continue_in_pi(&id);
    let copy = sandbox.convert_session("pi", &id, "codex", &["--handoff", "--move"]);
    let text = join_texts(&extract_messages(&sandbox.show_session("codex", &get_string(&copy["session_id"]))));
    assert_eq!(text.matches("[Handoff note").count(), 1, "{text}");
    let (_, note) = text.split_once("[Handoff note").unwrap();
    for expected in ["from Pi", "| All tests pass", "| 2. Test", "| - Update the docs", "| cart.py", "exit status 3"] {
        assert!(note.contains(expected), "{expected} in {note}");
    }
    assert!(!note.contains("usage limit") && note.contains(&get_string(&copy["session_id"])), "{note}");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!((sandbox.list_ids("pi"), sandbox.list_ids("codex").len()), (vec![id], 0));
}

#[test]
fn a_handoff_stays_within_its_budget_and_keeps_the_newest_activity() {
    let sandbox = Sandbox::new();
    let mut transcript = Transcript::default();
    transcript.push_text("user", "Go.");
    for index in 0..400 {
        let output = format!("Exit code 1\n{}END-{index}", "输出 output\n".repeat(300));
        transcript.push_call("Write", json!({"file_path": format!("file-{index}.py")}), "", false);
        transcript.push_call("Bash", json!({"command": format!("make step-{index}")}), &output, true);
    }
    let input = transcript.write(&sandbox);
    for (flags, max_tokens) in
        [(&["--handoff-tokens", "500"][..], 500), (&["--max-context", "3000"], 1500), (&[], 8000)]
    {
        let text = join_texts(&convert_to_pi(&sandbox, &input, &[&["--handoff"], flags].concat()).1);
        let token_count = text.chars().map(|c| if c.is_ascii() { 1 } else { 4 }).sum::<usize>() / 4;
        assert!((max_tokens / 2..=max_tokens + 2).contains(&token_count), "{token_count} tokens for {flags:?}");
        for expected in ["END-399", "| file-399.py", "[tool Bash: make step-399 (failed, exit status 1)]"] {
            assert!(text.contains(expected), "{expected} in {text}");
        }
    }
    let error = sandbox.run_error(&["convert", &input, "--to", "pi", "--handoff", "--handoff-tokens", "10"]);
    assert_eq!(error["code"], "bad_option");
}

#[test]
fn a_handoff_of_each_fixture_has_the_same_user_messages_as_a_plain_conversion() {
    for case in list_cases() {
        let sandbox = case.create_sandbox();
        let Some(session) = case.sessions.first() else { continue };
        let id = get_string(&session["id"]);
        let [plain, handoff] = [&[][..], &["--handoff"]].map(|flags| {
            let output = sandbox.join_scratch(&format!("{}.json", flags.len()));
            let arguments =
                ["convert", "--session", &id, "--to", "dialogue", "--apply", "--output", output.to_str().unwrap()];
            case.run_ok(&sandbox, &[&arguments, flags].concat());
            extract_messages(&serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap())
        });
        assert!(handoff.last().unwrap().1.ends_with(FOOTER), "{}", case.agent);
        let [plain, handoff] = [plain, handoff]
            .map(|messages| Vec::from_iter(messages.into_iter().filter(|(role, ..)| role != "assistant")));
        assert_eq!(plain, handoff, "{}", case.agent);
    }
}

#[test]
fn a_call_that_was_stopped_while_running_is_interrupted_and_not_rejected_or_failed() {
    let sandbox = Sandbox::new();
    let mut transcript = Transcript::default();
    let rejection = "The user doesn't want to proceed with this tool use.";
    transcript.push_text("user", "Go.").push_call("Bash", json!({"command": "make"}), rejection, true);
    transcript.0[2]["toolCallEnded"] = json!("stopped_during_run");
    transcript.write(&sandbox);

    let execution = json!({"type": "CommandExecution", "id": "c", "status": "failed", "exit_code": -1});
    let records = [
        ("session_meta", json!({"id": "cart", "cwd": "/shop"})),
        ("event_msg", json!({"type": "user_message", "message": "Go."})),
        (
            "response_item",
            json!({"type": "function_call", "name": "Bash", "call_id": "c", "arguments": r#"{"cmd":"make"}"#}),
        ),
        (
            "response_item",
            json!({"type": "function_call_output", "call_id": "c", "output": "Wall time: 2 seconds\naborted by user"}),
        ),
        ("event_msg", json!({"type": "item_completed", "item": execution})),
    ];
    let lines = records.map(|(kind, payload)| format!("{}\n", json!({"type": kind, "payload": payload})));
    let rollout = sandbox.write_file("rollout.jsonl", lines.concat());
    for path in [sandbox.join_home("in.jsonl"), rollout] {
        let shown = sandbox.run_ok(&["show", path.to_str().unwrap(), "--tool-notes", "--format", "json"]);
        assert_eq!(shown["dialogue"][1]["text"], "[tool Bash: make (interrupted)]", "{path:?}");
    }
}
