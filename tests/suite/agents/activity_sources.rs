//! The activity of the agents that are only sources. Each test compares one line for each item.

use std::fs;
use std::path::Path;

use agent_session_bridge::activity::{ActivityItem, TodoStatus};
use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::{ReadOptions, agent};
use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::common::Sandbox;

/// Reads the session at `path`, and checks that the request for activity changes nothing else.
#[track_caller]
fn assert_activity(sandbox: &Sandbox, agent_name: &str, path: &Path, expected: &[&str]) {
    let selector = Selector { from: Some(agent(agent_name).unwrap()), input: Some(path.into()), ..Selector::default() };
    let session = catalog::find_one(&sandbox.env(), &selector).unwrap();
    let plain = session.read(ReadOptions { hash: true, ..ReadOptions::default() }).unwrap();
    let parsed = session.read(ReadOptions { hash: true, activity: true, ..ReadOptions::default() }).unwrap();
    assert_eq!(plain.dialogue.messages, parsed.dialogue.messages);
    assert_eq!(format!("{:?}", plain.stats), format!("{:?}", parsed.stats));
    assert_eq!(plain.sha256, parsed.sha256);
    assert!(plain.activity.entries.is_empty());
    assert!(parsed.dialogue.messages.iter().all(|message| !message.text.contains("broken")));

    let full = session.read(ReadOptions { full_tool_detail: true, ..ReadOptions::default() }).unwrap();
    assert_eq!(full.activity.entries.len(), parsed.activity.entries.len());
    for (full_entry, entry) in full.activity.entries.iter().zip(&parsed.activity.entries) {
        if let (ActivityItem::ToolCall(full_call), ActivityItem::ToolCall(call)) = (&full_entry.item, &entry.item) {
            assert!(full_call.outcome == call.outcome && full_call.output.contains(&call.output), "{full_call:?}");
        }
    }

    let mut lines = Vec::new();
    for entry in &parsed.activity.entries {
        let (prefix, call) = match &entry.item {
            ActivityItem::ToolCall(call) => ("", call),
            ActivityItem::UserCommand(call) => ("user ", call),
            ActivityItem::ChangedFiles(paths) => {
                lines.push(format!("changed {}", paths.join(" ")));
                continue;
            }
            _ => continue,
        };
        let label = match (&call.command, &call.plan) {
            (Some(command), _) => format!("$ {command}"),
            (None, Some(plan)) => format!("plan {plan}"),
            (None, None) if call.edited_files.is_empty() => call.name.clone(),
            (None, None) => format!("edit {}", call.edited_files.join(" ")),
        };
        let outcome = format!("{:?}", call.outcome).replace(" { exit_status: ", " ").replace(" }", "");
        lines.push(format!("{prefix}{label}: {outcome} {}", call.output).trim_end().to_owned());
    }
    for todo in parsed.activity.build_todo_list().unwrap_or_default() {
        if todo.status != TodoStatus::Closed {
            lines.push(format!("todo {}: {:?}", todo.text, todo.status));
        }
    }
    lines.extend(parsed.activity.find_stop_reason(parsed.dialogue.messages.len()).map(|reason| format!("{reason:?}")));
    assert_eq!(lines, expected);
}

#[track_caller]
fn assert_file_activity(agent_name: &str, file_name: &str, content: impl ToString, expected: &[&str]) {
    let sandbox = Sandbox::new();
    assert_activity(&sandbox, agent_name, &sandbox.write_file(file_name, content.to_string()), expected);
}

/// `fill` creates the tables and the rows.
#[track_caller]
fn assert_database_activity(agent_name: &str, file_name: &str, fill: impl FnOnce(&Connection), expected: &[&str]) {
    let sandbox = Sandbox::new();
    let path = sandbox.join_home(file_name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let connection = Connection::open(&path).unwrap();
    connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    fill(&connection);
    drop(connection);
    assert_activity(&sandbox, agent_name, &path, expected);
}

fn join_lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

fn build_tool_use(id: &str, name: &str, input: Value) -> Value {
    json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": input}]})
}

fn build_tool_result(id: &str, content: impl Into<Value>, is_error: bool) -> Value {
    let block = json!({"type": "tool_result", "tool_use_id": id, "content": content.into(), "is_error": is_error});
    json!({"role": "user", "content": [block]})
}

fn encode_varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn encode_number(field_number: usize, value: usize) -> Vec<u8> {
    [encode_varint(field_number << 3), encode_varint(value)].concat()
}

fn encode_message(field_number: usize, fields: &[Vec<u8>]) -> Vec<u8> {
    let content = fields.concat();
    [encode_varint(field_number << 3 | 2), encode_varint(content.len()), content].concat()
}

fn encode_text(field_number: usize, text: &str) -> Vec<u8> {
    encode_message(field_number, &[text.into()])
}

const START_TIME_MS: usize = 1_790_000_000_000;

/// Each record is a type and a text. Their times are 10 ms apart.
fn build_ui_messages(records: &[(&str, String)]) -> Value {
    let records = records.iter().enumerate();
    records
        .map(
            |(index, (kind, text))| json!({"ts": START_TIME_MS + index * 10, "type": "say", "say": kind, "text": text}),
        )
        .collect()
}

#[test]
fn cline_outcomes_come_from_the_next_request() {
    let build_request = |text: &str| ("api_req_started", json!({"request": text}).to_string());
    let failure = "[execute_command for 'make'] Result:\nCommand failed with exit code 3.\nOutput:\nbroken";
    let messages = build_ui_messages(&[
        ("task", "Fix it.".into()),
        // The task was interrupted, so this call has no result.
        ("command", "make".into()),
        build_request("[TASK RESUMPTION]"),
        ("command", "makeREQ_APP".into()),
        ("command_output", "first".into()),
        ("command_output", "broken".into()),
        build_request(failure),
        // A resumed task sends the last result again.
        build_request(failure),
        ("tool", json!({"tool": "newFileCreated", "path": "src/a.rs"}).to_string()),
        build_request("[write_to_file for '/shop/src/a.rs'] Result:\nThe user denied this operation."),
        ("command", "make".into()),
        ("task_progress", "- [x] Build\n- [ ] Test".into()),
        build_request("[execute_command for 'make'] Result:\nCommand executed successfully (exit code 0)."),
        ("api_req_failed", "429 Too Many Requests".into()),
    ]);
    let expected = [
        "$ make: Unknown",
        "$ make: Failed Some(3) first\nbroken",
        "edit src/a.rs: Rejected",
        "$ make: Succeeded",
        "todo Test: Pending",
        "UsageLimit",
    ];
    assert_file_activity("cline", "tasks/1/ui_messages.json", messages, &expected);
}

#[test]
fn roo_outcomes_come_from_the_api_history() {
    let sandbox = Sandbox::new();
    let messages = build_ui_messages(&[
        ("text", "Fix it.".into()),
        ("command", "make".into()),
        ("command_output", "broken".into()),
        ("api_req_started", "{}".into()),
        ("tool", json!({"tool": "appliedDiff", "path": "a.rs"}).to_string()),
        ("api_req_started", "{}".into()),
        (
            "tool",
            json!({"tool": "updateTodoList", "todos": [{"content": "Test", "status": "in_progress"}]}).to_string(),
        ),
        ("api_req_started", json!({"cancelReason": "user_cancelled"}).to_string()),
    ]);
    let failure =
        "Command executed in terminal within working directory '/shop'. Advice.\nExit code: 3\nOutput:\nbroken";
    let mut history = [
        json!({"role": "user", "content": "<user_message>Fix it.</user_message>"}),
        build_tool_use("1", "execute_command", json!({"command": "make"})),
        build_tool_result("1", failure, false),
        build_tool_use("2", "apply_diff", json!({"path": "a.rs"})),
        build_tool_result("2", r#"{"path":"a.rs","operation":"modified"}"#, false),
    ];
    for (message, offset_ms) in history.iter_mut().zip([0, 5, 35, 38, 55]) {
        message["ts"] = json!(START_TIME_MS + offset_ms);
    }
    let path = sandbox.write_file("tasks/1/ui_messages.json", messages.to_string());
    sandbox.write_file("tasks/1/api_conversation_history.json", json!(history).to_string());
    let expected = [
        "$ make: Failed Some(3) broken",
        "edit a.rs: Succeeded",
        "updateTodoList: Unknown",
        "todo Test: InProgress",
        "Interrupted",
    ];
    assert_activity(&sandbox, "roo", &path, &expected);
    assert_file_activity("roo", "api_conversation_history.json", json!(history), &expected[..2]);
}

#[test]
fn a_cline_xml_call_is_paired_by_its_tool() {
    let history = json!([
        {"role": "user", "content": "<task>Fix it.</task>"},
        {"role": "assistant", "content": "<execute_command>\n<command>make</command>\n</execute_command>"},
        {"role": "user", "content": [
            {"type": "text", "text": "[execute_command for 'make'] Result:"},
            {"type": "text", "text": "Command executed.\nOutput:\nExit code: 3"},
        ]},
        {"role": "assistant", "content": "<write_to_file>\n<path>a.rs</path>\n<task_progress>- [ ] Test</task_progress>"},
        {"role": "user", "content": "[write_to_file for 'a.rs'] Result:\nThe tool execution failed."},
    ]);
    let expected = ["$ make: Unknown Exit code: 3", "edit a.rs: Failed None", "todo Test: Pending"];
    assert_file_activity("cline", "api_conversation_history.json", history, &expected);
}

#[test]
fn cline_cli_reports_the_first_failed_operation() {
    let error = "Command exited with code 3";
    let operations = json!([
        {"result": "fine", "success": true},
        {"result": format!("[{error}]\nbroken\n"), "error": error, "success": false},
    ]);
    let document = json!({"version": 1, "sessionId": "s", "agent": "lead", "messages": [
        {"role": "user", "content": "Fix it."},
        build_tool_use("1", "run_commands", json!({"commands": ["ls", {"command": "make", "args": ["all"]}]})),
        build_tool_result("1", operations, false),
        build_tool_use("2", "editor", json!({"path": "a.rs"})),
        build_tool_result("2", r#"{"success":false,"error":"No match"}"#, false),
        build_tool_use("3", "editor", json!({"path": "b.rs"})),
        build_tool_result("3", r#"{"error":"This tool call was rejected by the user and not executed."}"#, true),
        build_tool_use("4", "editor", json!({"path": "c.rs"})),
        {"role": "assistant", "content": "Rate limit", "metadata": {"displayOnly": true, "displayRole": "error"}},
    ]});
    let expected = [
        "$ ls\nmake all: Failed Some(3) broken",
        "edit a.rs: Failed None",
        "edit b.rs: Rejected",
        "edit c.rs: Pending",
        "UsageLimit",
    ];
    assert_file_activity("cline-cli", "s.messages.json", document, &expected);
}

#[test]
fn goose_reports_an_exit_status_only_if_it_is_recorded() {
    let build_content = |text: &str| json!([{"type": "text", "text": text}]);
    let failure = json!({
        "content": build_content("broken\n\nCommand exited with code 3"),
        "structuredContent": {"exit_code": 3},
        "isError": true,
    });
    let denial = json!({"content": build_content("The user has declined to run this tool."), "isError": true});
    let mut records = vec![
        json!({"working_dir": "/shop", "description": "Shop"}),
        json!({"role": "user", "content": build_content("Fix it.")}),
    ];
    for (name, arguments, value) in [
        ("shell", json!({"command": "make"}), failure),
        ("developer__shell", json!({"command": "ls"}), build_content("a.rs")),
        ("write", json!({"path": "a.rs"}), denial),
        ("todo__todo_write", json!({"content": "- [x] Build\n- [ ] Test"}), json!({"content": []})),
    ] {
        let call = json!({"value": {"name": name, "arguments": arguments}});
        records.push(json!({"role": "assistant", "content": [{"type": "toolRequest", "id": name, "toolCall": call}]}));
        records.push(
            json!({"role": "user", "content": [{"type": "toolResponse", "id": name, "toolResult": {"value": value}}]}),
        );
    }
    records.push(json!({"role": "user", "content": [{"type": "toolResponse", "id": 7, "toolResult": 7}]}));
    records.push(json!({"role": "assistant", "content": [{"type": "error", "kind": "creditsExhausted"}]}));
    let expected = [
        "$ make: Failed Some(3) broken",
        "$ ls: Unknown a.rs",
        "edit a.rs: Rejected",
        "todo__todo_write: Succeeded",
        "todo Test: Pending",
        "UsageLimit",
    ];
    assert_file_activity("goose", "s.jsonl", join_lines(&records), &expected);
}

#[test]
fn crush_reads_the_trailer_of_a_command() {
    let mut parts = vec![
        ("user", "text", json!({"text": "Fix it."})),
        ("user", "shell_command", json!({"command": "ls", "output": "broken", "exit_code": 2})),
    ];
    for (name, input, mut result) in [
        ("bash", r#"{"command":"make"}"#, json!({"content": "broken\n\nExit code 3\n\n<cwd>/shop</cwd>"})),
        ("bash", r#"{"command":"cat log"}"#, json!({"content": "a\nExit code 3\n\n\n<cwd>/shop</cwd>"})),
        ("bash", r#"{"command":"serve"}"#, json!({"content": "Moved", "metadata": r#"{"background":true}"#})),
        ("write", r#"{"file_path":"a.rs"}"#, json!({"is_error": true, "outcome": "denied"})),
    ] {
        result["name"] = json!(name);
        result["tool_call_id"] = json!(input);
        parts.push(("assistant", "tool_call", json!({"id": input, "name": name, "input": input})));
        parts.push(("tool", "tool_result", result));
    }
    parts.push(("assistant", "finish", json!({"reason": "canceled"})));
    let fill = |connection: &Connection| {
        let schema = "CREATE TABLE sessions (id, parent_session_id, title, updated_at);
            CREATE TABLE messages (id, session_id, role, parts, created_at);
            INSERT INTO sessions VALUES ('s', NULL, 'Shop', 1790000000)";
        connection.execute_batch(schema).unwrap();
        for (role, kind, data) in parts {
            let json = json!([{"type": kind, "data": data}]).to_string();
            connection.execute("INSERT INTO messages VALUES (NULL, 's', ?1, ?2, 1790000000)", [role, &json]).unwrap();
        }
    };
    let expected = [
        "user $ ls: Failed Some(2) broken",
        "$ make: Failed Some(3) broken",
        "$ cat log: Succeeded a\nExit code 3",
        "$ serve: Unknown",
        "edit a.rs: Rejected",
        "Interrupted",
    ];
    assert_database_activity("crush", "crush.db", fill, &expected);
}

#[test]
fn a_droid_user_command_is_activity_and_not_a_prompt() {
    let user_command = r#"{"type":"bash_result","command":"ls","stdout":"broken\n","stderr":"","exitCode":2}"#;
    let mut records = vec![json!({"type": "session_start", "id": "s"})];
    for message in [
        json!({"role": "user", "content": "Fix it."}),
        json!({"role": "user", "content": user_command}),
        build_tool_use("1", "Execute", json!({"command": "make"})),
        build_tool_result("1", "Error: Command failed (exit code: 3)\nbroken\n\n\n[Process exited with code 3]", true),
        build_tool_use("2", "Create", json!({"file_path": "a.rs"})),
        build_tool_result("2", "Tool execution cancelled by user", true),
        build_tool_use("3", "TodoWrite", json!({"todos": "1. [completed] Build\n2. [in_progress] Test"})),
        build_tool_result("3", "Updated", false),
        build_tool_use("4", "ExitSpecMode", json!({"plan": "Count."})),
        build_tool_result("4", r#"{"approved":true}"#, false),
    ] {
        records.push(json!({"type": "message", "message": message}));
    }
    records.push(json!({"type": "agent_turn_outcome", "reason": "model_usage_exhausted"}));
    let expected = [
        "user $ ls: Failed Some(2) broken",
        "$ make: Failed Some(3) broken",
        "edit a.rs: Interrupted",
        "TodoWrite: Succeeded",
        "plan Count.: Succeeded",
        "todo Test: InProgress",
        "UsageLimit",
    ];
    assert_file_activity("droid", "s.jsonl", join_lines(&records), &expected);
}

#[test]
fn cursor_reads_the_status_of_a_bubble() {
    let mut bubbles = vec![json!({"type": 1, "text": "Fix it."})];
    let todos = json!({"finalTodos": [{"id": "1", "content": "Test", "status": "pending"}]});
    for (name, arguments, result, decision) in [
        ("run_terminal_cmd", json!({"command": "make"}), json!({"output": "broken", "exitCodeV2": 3}), json!(null)),
        ("run_terminal_cmd", json!({"command": "ls"}), json!({"output": "a.rs"}), json!(7)),
        ("edit_file_v2", json!({"relativeWorkspacePath": "a.rs"}), json!({}), json!("rejected")),
        ("todo_write", json!({"merge": true}), todos, json!("accepted")),
    ] {
        bubbles.push(json!({"type": 2, "toolFormerData": {
            "name": name, "params": arguments.to_string(), "result": result.to_string(),
            "status": "completed", "userDecision": decision,
        }}));
    }
    bubbles.push(json!({"type": 2, "errorDetails": {"message": "Connection failed", "requestId": "429"}}));
    let fill = |connection: &Connection| {
        connection.execute_batch("CREATE TABLE cursorDiskKV (key TEXT UNIQUE, value BLOB)").unwrap();
        let document = json!({"conversation": bubbles}).to_string();
        connection.execute("INSERT INTO cursorDiskKV VALUES ('composerData:s', ?1)", [document]).unwrap();
    };
    let expected = [
        "$ make: Failed Some(3) broken",
        "$ ls: Unknown a.rs",
        "edit a.rs: Rejected",
        "todo_write: Succeeded",
        "todo Test: Pending",
        "Error",
    ];
    assert_database_activity("cursor", "state.vscdb", fill, &expected);
}

#[test]
fn cursor_cli_reads_the_variant_of_a_result() {
    let encode_step = |tool, arguments, result| {
        encode_message(2, &[encode_message(tool, &[encode_message(1, &[arguments]), encode_message(2, &[result])])])
    };
    // A reference is one letter, so its ID is the letter's code in hexadecimal.
    let steps = ["b", "c", "d", "e"].map(|reference| encode_text(2, reference)).concat();
    let blobs = [
        ('a', encode_text(1, "Fix it.")),
        (
            'b',
            encode_step(1, encode_text(1, "make"), encode_message(2, &[encode_number(3, 3), encode_text(6, "broken")])),
        ),
        ('c', encode_step(12, encode_text(1, "a.rs"), encode_message(6, &[]))),
        (
            'd',
            encode_step(9, encode_message(1, &[encode_text(2, "Test"), encode_number(3, 2)]), encode_message(1, &[])),
        ),
        ('e', encode_step(1, b"\xff".to_vec(), Vec::new())),
        ('f', encode_message(1, &[encode_text(1, "a"), steps])),
        ('g', encode_text(1, "ls")),
        ('h', encode_text(1, "a.rs")),
        ('i', encode_message(2, &[encode_text(1, "g"), encode_text(2, "h")])),
        ('r', [encode_text(8, "f"), encode_text(8, "i")].concat()),
    ];
    let fill = |connection: &Connection| {
        let schema = r#"CREATE TABLE meta (key, value); CREATE TABLE blobs (id, data);
            INSERT INTO meta VALUES ('0', '{"latestRootBlobId":"72"}')"#;
        connection.execute_batch(schema).unwrap();
        for (reference, blob) in blobs {
            connection
                .execute("INSERT INTO blobs VALUES (?1, ?2)", params![format!("{:x}", reference as u8), blob])
                .unwrap();
        }
    };
    let expected = [
        "$ make: Failed Some(3) broken",
        "edit a.rs: Rejected",
        "TodoWrite: Succeeded",
        "Shell: Unknown",
        "user $ ls: Succeeded a.rs",
        "todo Test: InProgress",
    ];
    assert_database_activity("cursor-cli", "store.db", fill, &expected);

    let transcript = join_lines(&[
        json!({"role": "user", "message": {"content": "Fix it."}}),
        json!({"role": "assistant", "message": build_tool_use("1", "Write", json!({"path": "a.rs"}))}),
        json!({"type": "turn_ended", "status": "error", "error": "You are out of usage."}),
    ]);
    assert_file_activity("cursor-cli", "s.jsonl", transcript, &["edit a.rs: Unknown", "UsageLimit"]);
}

#[test]
fn zed_reads_the_header_of_a_command() {
    let mut messages = vec![json!({"User": {"content": [{"Text": "Fix it."}]}})];
    for (name, input, text, is_error) in [
        (
            "terminal",
            json!({"command": "make"}),
            "Command \"make\" failed with exit code 3.\n\n```\nbroken\n```",
            false,
        ),
        ("terminal", json!({"command": "cat log"}), "```\n\"x\" failed with exit code 3.\n```", false),
        ("edit_file", json!({"path": "a.rs"}), "Permission to run tool denied by user", true),
        ("move_path", json!({"source_path": "a.rs", "destination_path": "b.rs"}), "Moved", false),
    ] {
        messages.push(json!({"Agent": {
            "content": [{"ToolUse": {"id": "1", "name": name, "input": input}}],
            "tool_results": {"1": {"tool_name": name, "is_error": is_error, "content": [{"Text": text}]}},
        }}));
    }
    let expected = [
        "$ make: Failed Some(3) broken",
        "$ cat log: Succeeded \"x\" failed with exit code 3.",
        "edit a.rs: Rejected",
        "edit a.rs b.rs: Succeeded",
    ];
    assert_file_activity("zed", "thread.json", json!({"title": "Shop", "messages": messages}), &expected);
}

#[test]
fn warp_pairs_calls_and_tracks_todos() {
    let encode_todo = |id| encode_message(1, &[encode_text(1, id), encode_text(2, id)]);
    let finished = encode_message(5, &[encode_text(1, "broken"), encode_number(2, 3)]);
    let messages = [
        encode_message(2, &[encode_text(1, "Fix it.")]),
        encode_message(4, &[encode_text(1, "1"), encode_message(2, &[encode_text(1, "make")])]),
        encode_message(5, &[encode_text(1, "1"), encode_message(2, &[finished])]),
        encode_message(4, &[encode_text(1, "2"), encode_message(6, &[encode_message(3, &[encode_text(1, "a.rs")])])]),
        encode_message(5, &[encode_text(1, "2"), encode_message(14, &[])]),
        encode_message(10, &[encode_message(1, &[encode_todo("Build"), encode_todo("Test")])]),
        encode_message(10, &[encode_message(3, &[encode_text(1, "Build")])]),
        encode_message(4, &[encode_text(1, "3"), encode_message(2, &[encode_text(1, "ls")])]),
    ];
    let task = [encode_text(1, "root"), messages.map(|message| encode_message(5, &[message])).concat()].concat();
    let fill = |connection: &Connection| {
        let schema = "CREATE TABLE agent_conversations (conversation_id, conversation_data, last_modified_at);
            CREATE TABLE agent_tasks (conversation_id, task);
            INSERT INTO agent_conversations VALUES ('s', '{}', '2026-12-01 10:00:00')";
        connection.execute_batch(schema).unwrap();
        connection.execute("INSERT INTO agent_tasks VALUES ('s', ?1)", [task]).unwrap();
    };
    let expected = ["$ make: Failed Some(3) broken", "edit a.rs: Interrupted", "$ ls: Pending", "todo Test: Pending"];
    assert_database_activity("warp", "warp.sqlite", fill, &expected);
}

#[test]
fn continue_reads_the_state_of_a_call() {
    let mut history = vec![json!({"message": {"role": "user", "content": "Fix it."}})];
    let failure = json!({"content": "broken", "status": "Command failed with exit code 3"});
    for (name, arguments, status, output) in [
        ("run_terminal_command", json!({"command": "make"}), "done", failure),
        ("Bash", json!({"command": "ls"}), "done", json!({"content": "a.rs"})),
        ("Bash", json!({"command": "cc"}), "errored", json!({"content": "Error (exit code 2): broken"})),
        ("Write", json!({"filepath": "a.rs"}), "canceled", json!({"content": "Permission denied by user"})),
        ("Checklist", json!({"checklist": "- [x] Build\n- [ ] Test"}), "done", json!(7)),
    ] {
        let call = json!({"id": "1", "function": {"name": name, "arguments": arguments.to_string()}});
        history.push(json!({
            "message": {"role": "assistant", "toolCalls": [call]},
            "toolCallStates": [{"toolCall": call, "status": status, "output": [output]}],
        }));
    }
    let expected = [
        "$ make: Failed Some(3) broken",
        "$ ls: Unknown a.rs",
        "$ cc: Failed Some(2) Error (exit code 2): broken",
        "edit a.rs: Rejected",
        "Checklist: Succeeded",
        "todo Test: Pending",
    ];
    assert_file_activity("continue", "s.json", json!({"sessionId": "s", "history": history}), &expected);
}

#[test]
fn aider_activity_comes_from_its_notices() {
    let log = "# aider chat started at 2027-01-02 13:31:12\n\n#### Fix it.  \n\nDone.\n\n> Applied edit to a.rs  \n\
        > Running total: 2  \n> Run shell command? (Y)es/(N)o [Yes]: y  \n> Running make  \n\n#### /run ls  \n\n\
        #### Go on.  \n> litellm.RateLimitError: Wait.  \n";
    assert_file_activity(
        "aider",
        "chat.md",
        log,
        &["changed a.rs", "$ make: Unknown", "user $ ls: Unknown", "UsageLimit"],
    );
}

#[test]
fn chatgpt_reads_the_status_of_the_code_interpreter() {
    let content = json!({"content_type": "text", "parts": ["Count."]});
    let run = json!({"aggregate_result": {"status": "failed_with_in_kernel_exception"}});
    let conversation = json!({"id": "s", "mapping": {}, "linear_conversation": [
        {"message": {"author": {"role": "user"}, "content": content}},
        {"message": {"author": {"role": "assistant"}, "recipient": "python"}},
        {"message": {"author": {"role": "assistant"}, "recipient": "web"}},
        {"message": {"author": {"role": "tool", "name": "python"}, "metadata": run}},
        {"message": {"author": {"role": "assistant"}, "content": content, "metadata": {"finish_details": {"type": "max_tokens"}}}},
    ]});
    let expected = ["python: Failed None", "web: Unknown", "TokenLimit"];
    assert_file_activity("chatgpt", "conversations.json", json!([conversation]), &expected);
}

#[test]
fn iflow_reads_the_function_response_in_a_result() {
    let build_content = |response| json!({"responseParts": {"functionResponse": {"response": response}}});
    let call = build_tool_use("1", "run_shell_command", json!({"command": "make"}));
    let mut records = Vec::new();
    for message in [
        json!({"role": "user", "content": "Fix it."}),
        call.clone(),
        build_tool_result("1", build_content(json!({"output": "broken\nExit Code: 3\nSignal: (none)"})), false),
        call,
        build_tool_use("2", "replace", json!({"file_path": "a.rs"})),
        build_tool_result("2", build_content(json!({"error": "No match"})), false),
    ] {
        records.push(json!({"type": message["role"], "uuid": "u", "sessionId": "session-1", "message": message}));
    }
    let expected = ["$ make: Failed Some(3) broken", "edit a.rs: Failed None"];
    assert_file_activity("iflow", "session-1.jsonl", join_lines(&records), &expected);
}
