//! `asb show --tools` and `asb export`.

use std::collections::BTreeSet;
use std::fs;

use agent_session_bridge::activity::{ActivityItem, ToolCall};
use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::{ParsedSession, ReadOptions, agent};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use rayon::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{Sandbox, get_string, list_files};
use crate::fixtures::list_cases;

const FORMATS: [&str; 4] = ["text", "json", "md", "html"];
const AGENTS_WITH_OUTPUT_FIXTURES: &str =
    "claude cline cline-cli codex copilot cursor cursor-cli droid dsh gemini grok hermes kimi opencode qwen roo zcode";
const PROMPT: &str = "Fix __init__.py\n    *indented* <b> &amp;\n```\n# not a heading";

fn write_records(sandbox: &Sandbox, name: &str, records: &[Value]) {
    sandbox.write_file(&format!("shop/{name}"), String::from_iter(records.iter().map(|record| format!("{record}\n"))));
}

/// Writes a Pi session with a prompt, each of `calls` with its output, a reply, and a second turn with a user's command.
fn write_session(sandbox: &Sandbox, name: &str, id: &str, calls: &[(&str, Value, &str)]) {
    let mut messages = vec![json!({"role": "user", "content": PROMPT})];
    for (index, (tool, arguments, output)) in calls.iter().enumerate() {
        let call = json!({"type": "toolCall", "id": index.to_string(), "name": tool, "arguments": arguments});
        messages.push(json!({"role": "assistant", "content": [call]}));
        let content = json!([{"type": "text", "text": output}]);
        messages.push(json!({"role": "toolResult", "toolCallId": index.to_string(), "content": content}));
    }
    messages.extend([
        json!({"role": "assistant", "content": [{"type": "text", "text": "First reply"}]}),
        json!({"role": "user", "content": "Second prompt"}),
        json!({"role": "bashExecution", "command": "git status", "output": "clean", "exitCode": 1}),
        json!({"role": "assistant", "content": [{"type": "text", "text": "Second reply"}]}),
    ]);
    let mut records =
        vec![json!({"type": "session", "version": 3, "id": id, "timestamp": "2027-01-02T00:00:00Z", "cwd": "/shop"})];
    for (index, message) in messages.into_iter().enumerate() {
        let parent_id = index.checked_sub(1).map(|parent| parent.to_string());
        records.push(json!({"type": "message", "id": index.to_string(), "parentId": parent_id, "message": message}));
    }
    write_records(sandbox, name, &records);
}

fn show_activity(sandbox: &Sandbox, args: &[&str]) -> Vec<Value> {
    let document = sandbox.run_ok(&[&["show", "--tools", "--json"], args].concat());
    document["activity"].as_array().unwrap().clone()
}

fn list_calls(parsed: &ParsedSession) -> Vec<&ToolCall> {
    let items = parsed.activity.entries.iter().map(|entry| &entry.item);
    items.filter_map(|item| if let ActivityItem::ToolCall(call) = item { Some(call) } else { None }).collect()
}

fn extract_code_blocks(markdown: &str) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut current: Option<String> = None;
    for event in Parser::new_ext(markdown, Options::all()) {
        match (event, &mut current) {
            (Event::Start(Tag::CodeBlock(_)), _) => current = Some(String::new()),
            (Event::Text(text), Some(block)) => block.push_str(&text),
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(current.take()),
            (event @ (Event::Html(_) | Event::InlineHtml(_)), _) => panic!("{event:?}"),
            _ => {}
        }
    }
    blocks
}

#[test]
fn full_detail_changes_no_dialogue_and_has_the_recorded_output() {
    let agents_with_output: BTreeSet<String> = list_cases()
        .into_par_iter()
        .filter_map(|case| {
            let sandbox = case.create_sandbox();
            let input = case.is_standalone().then(|| case.get_selection_args(&sandbox).remove(0).into());
            let selector = Selector { from: agent(&case.agent).ok(), input, ..Selector::default() };
            let mut has_output = false;
            for session in catalog::find(&sandbox.env(), &selector).unwrap().sessions {
                let Ok(brief) = session.read(ReadOptions { activity: true, ..ReadOptions::default() }) else {
                    continue;
                };
                let full = session.read(ReadOptions { full_tool_detail: true, ..ReadOptions::default() }).unwrap();
                assert_eq!(full.dialogue.messages, brief.dialogue.messages, "{:?}", case.directory);
                assert_eq!(format!("{:?}", full.stats), format!("{:?}", brief.stats), "{:?}", case.directory);
                for call in list_calls(&brief) {
                    assert!(call.arguments.is_empty() && call.diff.is_none(), "{call:?}");
                    assert!(call.command.is_some() || call.output.is_empty(), "{call:?}");
                }
                has_output |= list_calls(&full).iter().any(|call| !call.output.is_empty());
            }
            has_output.then_some(case.agent)
        })
        .collect();
    for expected in AGENTS_WITH_OUTPUT_FIXTURES.split(' ') {
        assert!(agents_with_output.contains(expected), "{expected}");
    }
}

#[test]
fn long_output_is_complete_on_the_paths_that_otherwise_skip_it() {
    let sandbox = Sandbox::new();
    let output = format!("first line\n{}last line", "a \"line\"\n".repeat(2000));
    let call = json!({"type": "tool_use", "id": "c", "name": "Read", "input": {"file_path": "a.py"}});
    let result = json!({"tool_use_id": "c", "type": "tool_result", "content": output});
    let claude_records = [
        json!({"parentUuid": null, "type": "user", "uuid": "1", "sessionId": "s", "message": {"role": "user", "content": "Go"}}),
        json!({"parentUuid": "1", "type": "assistant", "uuid": "2", "message": {"role": "assistant", "content": [call]}}),
        json!({"parentUuid": "2", "type": "user", "uuid": "3", "message": {"role": "user", "content": [result]}, "toolUseResult": {}}),
    ];
    write_records(&sandbox, "claude.jsonl", &claude_records);
    assert_eq!(show_activity(&sandbox, &["claude.jsonl", "--from", "claude"])[0]["output"], output);

    let changes = json!({"/shop/a.py": {"type": "update", "unified_diff": "@@ -3 +3 @@\n-a\n+b\n"}});
    let execution = json!({"type": "CommandExecution", "id": "c", "command": ["make"], "aggregated_output": output, "exit_code": 2});
    let payloads = [
        ("session_meta", json!({"id": "s", "cwd": "/shop"})),
        (
            "response_item",
            json!({"type": "function_call", "name": "exec_command", "arguments": "{\"cmd\":\"make\"}", "call_id": "c"}),
        ),
        ("event_msg", json!({"type": "item_completed", "item": execution})),
        (
            "response_item",
            json!({"type": "function_call_output", "call_id": "c", "output": "Exit code: 2\nOutput:\ntruncated"}),
        ),
        (
            "event_msg",
            json!({"type": "item_completed", "item": {"type": "FileChange", "id": "p", "changes": changes, "status": "completed"}}),
        ),
    ];
    let codex_records = payloads.iter().enumerate().map(|(ordinal, (kind, payload))| {
        json!({"timestamp": "2027-01-02T00:00:00Z", "ordinal": ordinal, "type": kind, "payload": payload})
    });
    write_records(&sandbox, "codex.jsonl", &Vec::from_iter(codex_records));
    let activity = show_activity(&sandbox, &["codex.jsonl", "--from", "codex"]);
    assert_eq!([&activity[0]["output"], &activity[0]["exit_status"]], [&json!(output), &json!(2)]);
    assert_eq!(activity[1]["diff"], "--- /shop/a.py\n+++ /shop/a.py\n@@ -3 +3 @@\n-a\n+b");
}

#[test]
fn cline_has_the_output_of_reads_and_the_diffs_of_edits() {
    let sandbox = Sandbox::new();
    let request = "[read_file for 'a.py'] Result:\n\nx = 1\n\n[replace_in_file for 'a.py'] Result:\n\n\
        The content was successfully saved\n\n<environment_details>\ncontext\n</environment_details>";
    let edit = json!({"tool": "editedExistingFile", "path": "a.py", "content": "------- SEARCH\nx = 1\n=======\nx = 2\n+++++++ REPLACE"});
    let records = json!([
        {"ts": 1000, "type": "say", "say": "task", "text": "Go"},
        {"ts": 2000, "type": "say", "say": "tool", "text": json!({"tool": "readFile", "path": "a.py"}).to_string()},
        {"ts": 3000, "type": "say", "say": "tool", "text": edit.to_string()},
        {"ts": 4000, "type": "say", "say": "api_req_started", "text": json!({"request": request}).to_string()},
    ]);
    sandbox.write_file("shop/ui_messages.json", records.to_string());
    let activity = show_activity(&sandbox, &["ui_messages.json", "--from", "cline"]);
    assert_eq!([&activity[0]["output"], &activity[1]["output"]], ["x = 1", "The content was successfully saved"]);
    assert_eq!(activity[1]["diff"], "--- a.py\n+++ a.py\n@@\n-x = 1\n+x = 2");
}

#[test]
fn prompts_and_tool_output_are_verbatim_data() {
    let sandbox = Sandbox::new();
    let output = "````\n## User\n</pre><script>alert(1)</script>\n── User";
    let edit = json!({"path": "a.py", "edits": [{"oldText": "x = 1", "newText": "x = 2"}]});
    write_session(&sandbox, "in.jsonl", "a", &[("read", json!({"path": "a.py"}), output), ("edit", edit, "")]);
    let [text, markdown, html] =
        ["text", "md", "html"].map(|format| sandbox.read_stdout(&["show", "in.jsonl", "--tools", "--format", format]));

    assert!(text.contains(PROMPT) && text.contains("\n│ ── User\n"), "{text}");
    let expected_blocks = [PROMPT, "path: a.py", output, "--- a.py\n+++ a.py\n@@\n-x = 1\n+x = 2"];
    assert_eq!(extract_code_blocks(&markdown)[..4], expected_blocks.map(|block| format!("{block}\n")));
    assert!(html.contains(">Fix __init__.py\n    *indented* &lt;b&gt; &amp;amp;\n```\n# not a heading</div>"));
    assert!(html.contains("<span class=\"line added\">+x = <span class=\"number\">2</span>"));

    let [_, rest] = html.split("<script>").collect::<Vec<_>>()[..] else { panic!("expected one script: {html}") };
    let script_hash = data_encoding::BASE64.encode(&Sha256::digest(rest.split_once("</script>").unwrap().0));
    assert!(html.contains(&format!("default-src 'none'; script-src 'sha256-{script_hash}'; img-src data:;")));
}

#[test]
fn no_format_has_a_secret_or_a_control_character() {
    let sandbox = Sandbox::new();
    let key_line = "LEAKMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us";
    let key = format!("-----BEGIN PRIVATE KEY-----\n{key_line}\n{key_line}\nLEAK\n-----END PRIVATE KEY-----");
    let edits = json!([{"oldText": key, "newText": "API_KEY=LEAK8f3a9c1d2e4b7a6f"}, {"oldText": "password: LEAKhunter2pass", "newText": key}]);
    let calls = [
        (
            "bash",
            json!({"command": "psql postgres://shop:LEAKhunter2pass@db"}),
            "API_KEY=\x1b[1mLEAK8f3a9c1d2e4b7a6f\x1b[0m",
        ),
        ("edit", json!({"path": "key.pem", "edits": edits}), &key),
        ("mcp\x1b[2J", json!({"url": "\x1b]0;title\x07", "api_key": "LEAK8f3a9c1d2e4b7a6f"}), "\x1b]0;title\x07\r"),
    ];
    write_session(&sandbox, "in.jsonl", "a", &calls);
    for format in FORMATS {
        assert!(sandbox.read_stdout(&["show", "in.jsonl", "--tools", "--format", format]).contains("LEAK"));
        let stdout = sandbox.read_stdout(&["show", "in.jsonl", "--tools", "--redact", "--format", format]);
        assert!(!stdout.contains("LEAK") && !stdout.contains(['\x1b', '\x07', '\r']), "{stdout}");
    }
    let report = sandbox.run_ok(&["export", "in.jsonl", "-o", "out", "--tools", "--redact", "--apply"]);
    let page = fs::read_to_string(get_string(&report["results"][0]["target"])).unwrap();
    assert!(page.contains("[REDACTED]") && !page.contains("LEAK"));
}

#[test]
fn tail_and_role_select_the_activity_with_the_messages() {
    let sandbox = Sandbox::new();
    write_session(&sandbox, "in.jsonl", "a", &[("bash", json!({"command": "make"}), "done")]);
    for (flags, expected) in [
        (&[][..], &["1 make", "3 git status"][..]),
        (&["--tail", "3"], &["0 make", "2 git status"]),
        (&["--tail", "2"], &["1 git status"]),
        (&["--role", "user"], &["2 git status"]),
        (&["--role", "assistant"], &["0 make"]),
        (&["--role", "assistant", "--tail", "1"], &[]),
    ] {
        let activity = show_activity(&sandbox, &[&["in.jsonl"], flags].concat());
        let lines =
            activity.iter().map(|entry| format!("{} {}", entry["message_index"], get_string(&entry["command"])));
        assert_eq!(Vec::from_iter(lines), expected, "{flags:?}");
    }
}

#[test]
fn json_with_activity_is_a_dialogue_file_that_can_be_moved() {
    let sandbox = Sandbox::with_agents(&["claude"]);
    write_session(&sandbox, "in.jsonl", "a", &[("bash", json!({"command": "make"}), "free text in the output")]);
    let plain = sandbox.run_ok(&["show", "in.jsonl", "--json"]);
    let with_tools = sandbox.run_ok(&["show", "in.jsonl", "--json", "--tools"]);
    assert!(plain.get("activity").is_none());
    assert_eq!(with_tools["activity"][0]["outcome"], "succeeded");
    let path = sandbox.write_file("shop/copy.json", with_tools.to_string());
    assert_eq!(sandbox.run_ok(&["show", "copy.json", "--json"]), plain);
    sandbox.run_ok(&["convert", "copy.json", "--to", "claude", "--cwd", ".", "--move", "--apply"]);
    assert!(!path.exists());
}

#[test]
fn an_export_is_previewed_updated_and_indexed_across_runs() {
    for format in ["html", "md"] {
        let sandbox = Sandbox::new();
        let output_directory = sandbox.project_directory.join("out");
        for (name, id) in [("in/1.jsonl", "../A:b"), ("in/2.jsonl", "../a:b"), ("other.jsonl", "../a:b")] {
            write_session(&sandbox, name, id, &[("bash", json!({"command": "make"}), "BUILD-OUTPUT")]);
        }
        let export =
            |args: &[&str]| sandbox.run_ok(&[&["export", "--output-dir", "out", "--format", format], args].concat());
        let preview = export(&["in"]);
        assert_eq!([&preview["count"], &preview["results"][0]["status"]], [&json!(2), &json!("preview")]);
        assert!(!output_directory.exists());

        let target = get_string(&export(&["in", "--apply"])["results"][0]["target"]);
        assert_eq!(target, preview["results"][0]["target"]);
        assert!(!fs::read_to_string(&target).unwrap().contains("BUILD-OUTPUT"));
        export(&["in", "--tools", "--apply"]);
        assert!(fs::read_to_string(&target).unwrap().contains("BUILD-OUTPUT"));

        let report = export(&["other.jsonl", "--apply"]);
        let index = fs::read_to_string(get_string(&report["results"][0]["index"])).unwrap();
        let paths = list_files(&output_directory);
        assert_eq!(paths.len(), 4);
        for path in paths {
            let name = path.file_name().unwrap().to_str().unwrap();
            assert!(name.starts_with("index.") || (name.starts_with("pi-a-b-") && index.contains(name)), "{name}");
            #[cfg(unix)]
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);
        }
    }
}

#[test]
fn an_export_replaces_no_foreign_or_modified_file() {
    let sandbox = Sandbox::new();
    write_session(&sandbox, "in.jsonl", "a", &[]);
    let args = ["export", "in.jsonl", "--output-dir", "out", "--apply"];
    let result = &sandbox.run_ok(&args)["results"][0];
    for path in [get_string(&result["target"]), get_string(&result["index"])] {
        let original = fs::read_to_string(&path).unwrap();
        for content in ["the user's own file".into(), original.replace("<h1>", "<h1>Edited ")] {
            fs::write(&path, &content).unwrap();
            assert_eq!(sandbox.run_error(&args[..4])["code"], "exists");
            assert_eq!(sandbox.run_error(&args)["code"], "exists");
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
        fs::remove_file(&path).unwrap();
        sandbox.run_ok(&args);
    }
    assert_eq!(list_files(&sandbox.project_directory.join("out")).len(), 2);
    assert_eq!(sandbox.run_error(&["export", "in.jsonl", "--output-dir", "in.jsonl"])["code"], "bad_option");
}

#[test]
fn an_export_warns_about_a_record_that_it_cannot_read() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "Incomplete");
    sandbox.append_pi_message(&id, "voice", json!("Keep the uploads."));
    let report = sandbox.run_ok(&["export", "--output-dir", "pages", "--apply"]);
    assert_eq!((&report["count"], &report["warnings"][0]["code"]), (&json!(1), &json!("possible_loss")));
}
