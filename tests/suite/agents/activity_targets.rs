//! The activity of Antigravity, CodeBuddy, Copilot, DSH, Grok, Hermes, Kimi, WorkBuddy and ZCode.

use std::path::Path;

use agent_session_bridge::activity::{Activity, ActivityItem, Outcome, ToolCall};
use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::{ReadOptions, agent};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::common::Sandbox;
use crate::fixtures::list_cases;

const ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const AGENTS: [&str; 10] = [
    "antigravity",
    "antigravity-desktop",
    "codebuddy",
    "copilot",
    "dsh",
    "grok",
    "hermes",
    "kimi",
    "workbuddy",
    "zcode",
];

/// The activity of each session of `agent_name`, after checking that it changes neither messages nor counters.
fn read_activities(sandbox: &Sandbox, agent_name: &str, input: Option<&Path>) -> Vec<Activity> {
    let selector = Selector { from: agent(agent_name).ok(), input: input.map(Into::into), ..Selector::default() };
    let mut activities = Vec::new();
    for session in catalog::find(&sandbox.env(), &selector).unwrap().sessions {
        let Ok(expected) = session.read(ReadOptions::default()) else { continue };
        let parsed = session.read(ReadOptions { activity: true, ..ReadOptions::default() }).unwrap();
        assert_eq!(parsed.dialogue.messages, expected.dialogue.messages, "{agent_name}");
        assert_eq!(format!("{:?}", parsed.stats), format!("{:?}", expected.stats), "{agent_name}");
        activities.push(parsed.activity);
    }
    activities
}

fn format_call(call: &ToolCall) -> String {
    let label = call.command.as_ref().or(call.edited_files.first()).unwrap_or(&call.name);
    let outcome = match call.outcome {
        Outcome::Failed { exit_status: Some(exit_status) } => format!("Exit {exit_status}"),
        Outcome::Failed { exit_status: None } => "Failed".into(),
        outcome => format!("{outcome:?}"),
    };
    if call.output.is_empty() { format!("{label}: {outcome}") } else { format!("{label}: {outcome} <{}>", call.output) }
}

/// Asserts a line for each entry, and then one for each item of the final todo list, of the only session.
#[track_caller]
fn assert_activity(sandbox: &Sandbox, agent_name: &str, input: Option<&Path>, expected: &[&str]) {
    let [activity] = &read_activities(sandbox, agent_name, input)[..] else { panic!("expected one session") };
    let mut lines = Vec::new();
    for entry in &activity.entries {
        match &entry.item {
            ActivityItem::ToolCall(call) => lines.push(format_call(call)),
            ActivityItem::UserCommand(call) => lines.push(format!("!{}", format_call(call))),
            ActivityItem::TodoChange(_) => {}
            item => lines.push(format!("{item:?}")),
        }
    }
    for todo in activity.build_todo_list().unwrap_or_default() {
        lines.push(format!("todo {}: {:?}", todo.text, todo.status));
    }
    assert_eq!(lines, expected, "{agent_name}");
}

/// Writes `records` as JSONL at `relative_path`, and asserts the activity of that file.
#[track_caller]
fn assert_log_activity(sandbox: &Sandbox, agent_name: &str, relative_path: &str, records: &[Value], expected: &[&str]) {
    let lines: Vec<String> = records.iter().map(|record| format!("{record}\n")).collect();
    let path = sandbox.write_file(relative_path, lines.concat());
    assert_activity(sandbox, agent_name, Some(&path), expected);
}

fn build_command(command: &str) -> Value {
    json!({"command": command})
}

#[test]
fn activity_changes_no_message_or_counter_of_a_fixture() {
    let mut entry_count = 0;
    for case in list_cases().iter().filter(|case| AGENTS.contains(&&*case.agent)) {
        let activities = read_activities(&case.create_sandbox(), &case.agent, None);
        entry_count += activities.iter().map(|activity| activity.entries.len()).sum::<usize>();
    }
    assert!(entry_count > 0);
}

#[test]
fn copilot_events_have_activity() {
    let mut records = vec![
        json!({"type": "session.start", "data": {"sessionId": ID}}),
        json!({"type": "user.message", "data": {"content": "Go."}}),
        json!({"type": "tool.user_requested", "data": {"toolCallId": "u", "arguments": {"command": "ls"}}}),
        json!({"type": "tool.execution_complete", "data": {"toolCallId": "u", "shellExecution": {"exitCode": 0}}}),
    ];
    let trailer = json!({"content": "out\n<exited with exit code 2>"});
    for (name, arguments, mut data) in [
        ("bash", build_command("test"), json!({"success": true, "shellExecution": {"exitCode": 3}})),
        ("bash", build_command("old"), json!({"success": true, "result": trailer})),
        ("view", json!({"path": "log"}), json!({"success": true, "result": trailer})),
        ("bash", build_command("serve"), json!({"success": true, "result": {"content": "running"}})),
        ("edit", json!({"path": "a.rs"}), json!({"success": false, "error": {"code": "denied"}})),
        ("create", json!({"path": "b.rs"}), json!({"success": true, "fileEdits": [{"path": "/b.rs"}]})),
        ("bash", build_command("odd"), json!({"success": "yes", "shellExecution": 1, "result": [], "error": 2})),
        ("bash", build_command("last"), Value::Null),
    ] {
        let id = records.len().to_string();
        let request = json!({"toolCallId": id, "name": name, "arguments": arguments});
        records.push(json!({"type": "assistant.message", "data": {"toolRequests": [request]}}));
        if data.is_object() {
            data["toolCallId"] = id.into();
            records.push(json!({"type": "tool.execution_complete", "data": data}));
        }
    }
    let response = json!({"responseKind": "exit_plan_mode", "approved": true, "planContent": "Sort."});
    records.extend([
        json!({"type": "human_response.recorded", "data": {"response": response}}),
        json!({"type": "abort", "agentId": "subagent", "data": {}}),
        json!({"type": "session.error", "data": {"errorType": "quota"}}),
    ]);
    let sandbox = Sandbox::new();
    let directory = format!(".copilot/session-state/{ID}");
    sandbox.write_file(&format!("{directory}/session.db"), "");
    sandbox.execute_sql(
        &format!("{directory}/session.db"),
        "CREATE TABLE todos (id, title, status); INSERT INTO todos VALUES ('a', 'A', 'done'), ('b', 'B', 'blocked')",
    );
    let expected = [
        "!ls: Succeeded",
        "test: Exit 3",
        "old: Exit 2 <out>",
        "view: Succeeded",
        "serve: Unknown <running>",
        "a.rs: Rejected",
        "b.rs: Succeeded",
        r#"ChangedFiles(["/b.rs"])"#,
        "odd: Unknown",
        "last: Pending",
        r#"Plan("Sort.")"#,
        "Stop(UsageLimit)",
        "todo A: Closed",
        "todo B: Pending",
    ];
    assert_log_activity(&sandbox, "copilot", &format!("{directory}/events.jsonl"), &records, &expected);
}

fn build_kimi_message(text: &str, origin: Value) -> Value {
    json!({"type": "context.append_message", "message": {"role": "user", "content": text, "origin": origin}})
}

#[test]
fn kimi_records_have_activity() {
    let mut records = vec![
        json!({"type": "metadata", "protocol_version": "1.5"}),
        build_kimi_message("<bash-input>\nls &amp;&amp; x\n</bash-input>", json!({"kind": "shell_command"})),
        build_kimi_message("<bash-stdout>&lt;a</bash-stdout>", json!({"kind": "shell_command", "isError": true})),
        build_kimi_message("Go.", json!({"kind": "user"})),
    ];
    let failure = "out\nCommand failed with exit code: 3.";
    for (name, arguments, output, is_error) in [
        ("Bash", build_command("test"), failure, json!(true)),
        ("Bash", build_command("cat"), failure, json!(false)),
        ("Bash", build_command("sleep"), "out\nInterrupted by user", json!(true)),
        ("Edit", json!({"path": "a.rs"}), "Tool \"Edit\" was denied by permission rule.", json!(true)),
        ("Write", json!({"path": "b.rs"}), "Wrote 1 byte", Value::Null),
        ("TodoList", json!({"todos": [{"title": "A", "status": "in_progress"}]}), "", json!(false)),
        ("ExitPlanMode", json!({}), "Exited plan mode.\n## Approved Plan:\nSort.", json!(false)),
    ] {
        let id = records.len().to_string();
        for event in [
            json!({"type": "step.begin"}),
            json!({"type": "tool.call", "toolCallId": id, "name": name, "args": arguments}),
            json!({"type": "tool.result", "toolCallId": id, "result": {"output": output, "isError": is_error}}),
        ] {
            records.push(json!({"type": "context.append_loop_event", "event": event}));
        }
    }
    records.extend([
        json!({"type": "turn.ended", "reason": "failed", "error": {"details": {"statusCode": 429}}}),
        build_kimi_message("Undone.", json!({"kind": "user"})),
        json!({"type": "turn.ended", "reason": "cancelled"}),
        json!({"type": "context.undo", "count": 1}),
    ]);
    let expected = [
        "!ls && x: Failed <<a>",
        "test: Exit 3 <out>",
        &format!("cat: Succeeded <{failure}>"),
        "sleep: Interrupted <out>",
        "a.rs: Rejected",
        "b.rs: Succeeded",
        "TodoList: Succeeded",
        "ExitPlanMode: Succeeded",
        r#"Plan("Sort.")"#,
        "Stop(UsageLimit)",
        "todo A: InProgress",
    ];
    assert_log_activity(&Sandbox::new(), "kimi", "wire.jsonl", &records, &expected);
}

#[test]
fn legacy_kimi_results_have_outcomes() {
    let mut records = vec![json!({"role": "_checkpoint", "id": 0}), json!({"role": "user", "content": "Go."})];
    for (command, message) in [
        ("pass", "Command executed successfully."),
        ("test", "ERROR: Command failed with exit code: 3."),
        ("rm", "ERROR: The tool call is rejected by the user."),
    ] {
        let function = json!({"name": "Shell", "arguments": build_command(command).to_string()});
        let content = [&format!("<system>{message}</system>"), "out"].map(|text| json!({"type": "text", "text": text}));
        records.push(json!({"role": "assistant", "tool_calls": [{"id": command, "function": function}]}));
        records.push(json!({"role": "tool", "tool_call_id": command, "content": content}));
    }
    let expected = ["pass: Succeeded <out>", "test: Exit 3 <out>", "rm: Rejected <out>"];
    assert_log_activity(&Sandbox::new(), "kimi", "context.jsonl", &records, &expected);

    let mut migrated_records = vec![json!({"type": "metadata", "protocol_version": "1.5"})];
    for record in &records[1..] {
        let message = json!({
            "role": record["role"], "content": record["content"], "toolCalls": record["tool_calls"],
            "toolCallId": record["tool_call_id"],
        });
        migrated_records.push(json!({"type": "context.append_message", "message": message}));
    }
    assert_log_activity(&Sandbox::new(), "kimi", "wire.jsonl", &migrated_records, &expected);
}

#[test]
fn grok_updates_have_activity() {
    let mut updates = vec![
        json!({"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "Go."}}),
        json!({"sessionUpdate": "tool_call", "toolCallId": "u", "rawInput": {"command": "ls"}, "_meta": {"bash_mode": true}}),
        json!({"sessionUpdate": "tool_call_update", "toolCallId": "u", "status": "completed", "rawOutput": {"exit_code": 0}}),
    ];
    let plan = json!({"type": "ExitPlanMode", "PlanReady": {"plan_content": "Sort."}});
    for (name, arguments, status, output, text) in [
        (
            "shell",
            build_command("test"),
            "completed",
            json!({"exit_code": 3, "output_for_prompt": "exit: 3\nout\n"}),
            "",
        ),
        ("shell", build_command("serve"), "completed", json!({"type": "BackgroundTaskStarted"}), ""),
        ("write", json!({"file_path": "a.rs"}), "failed", Value::Null, "User rejected the execution for tool `write`"),
        ("search_replace", json!({"file_path": "b.rs"}), "failed", json!([]), "No match."),
        ("exit_plan_mode", json!({}), "completed", plan, ""),
        ("shell", build_command("last"), "in_progress", Value::Null, ""),
    ] {
        let id = updates.len().to_string();
        let content = json!([{"type": "content", "content": {"type": "text", "text": text}}]);
        updates.push(json!({"sessionUpdate": "tool_call", "toolCallId": id, "title": name, "rawInput": arguments}));
        updates.push(json!({
            "sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "rawOutput": output, "content": content,
        }));
    }
    updates.extend([
        json!({"sessionUpdate": "plan", "entries": [{"content": "A", "status": "pending"}]}),
        json!({"sessionUpdate": "turn_completed", "stop_reason": "rate_limit"}),
        json!({"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "Rewound."}}),
        json!({"sessionUpdate": "plan", "entries": []}),
        json!({"sessionUpdate": "rewind_marker", "target_prompt_index": 1}),
    ]);
    let records: Vec<Value> =
        updates.into_iter().map(|update| json!({"method": "session/update", "params": {"update": update}})).collect();
    let expected = [
        "!ls: Succeeded",
        "test: Exit 3 <out>",
        "serve: Unknown",
        "a.rs: Rejected",
        "b.rs: Failed",
        "exit_plan_mode: Succeeded",
        r#"Plan("Sort.")"#,
        "last: Pending",
        "Stop(UsageLimit)",
        "todo A: Pending",
    ];
    assert_log_activity(&Sandbox::new(), "grok", "updates.jsonl", &records, &expected);
}

#[test]
fn grok_context_has_the_outcomes_of_commands() {
    let mut records = vec![json!({"type": "user", "content": "Go."})];
    for (name, arguments) in [
        ("run_terminal_command", build_command("test")),
        ("read_file", json!({"target_file": "log"})),
        ("todo_write", json!({"todos": [{"id": "a", "content": "A"}, {"id": "b", "content": "B"}]})),
        ("todo_write", json!({"todos": [{"id": "a", "status": "completed"}]})),
    ] {
        let id = records.len().to_string();
        records.push(
            json!({"type": "assistant", "tool_calls": [{"id": id, "name": name, "arguments": arguments.to_string()}]}),
        );
        records.push(json!({"type": "tool_result", "tool_call_id": id, "content": "exit: 3\nout"}));
    }
    let expected = [
        "test: Exit 3 <out>",
        "read_file: Unknown",
        "todo_write: Unknown",
        "todo_write: Unknown",
        "todo A: Closed",
        "todo B: Pending",
    ];
    assert_log_activity(&Sandbox::new(), "grok", "chat_history.jsonl", &records, &expected);
}

#[test]
fn dsh_events_have_activity() {
    let mut records = vec![
        json!({"type": "session", "version": 4, "id": ID, "createdAt": 1_798_000_000_000_u64, "cwd": "/shop"}),
        json!({"type": "user/message", "data": {"content": "Go."}}),
    ];
    let failure = "out\n[exit code: 3]";
    for (name, arguments, text, error) in [
        ("bash", build_command("test"), failure, Value::Null),
        ("grep", json!({"pattern": "exit"}), failure, Value::Null),
        ("bash", build_command("serve"), "out\n[still running after 9ms]\nIt continues.", Value::Null),
        ("bash", build_command("sleep"), "", json!({"code": "ABORTED"})),
        ("edit", json!({"file_path": "a.rs"}), "Error: the user rejected tool \"edit\"", json!({})),
        ("todo_write", json!({"todos": [{"content": "A", "status": "pending"}]}), "", Value::Null),
    ] {
        let call = json!({"type": "tool-call", "id": records.len().to_string(), "name": name, "arguments": arguments.to_string()});
        let content = json!([{"type": "text", "text": text}]);
        let mut message =
            json!({"type": "tool-result", "toolCallId": call["id"], "content": content, "isError": error.is_object()});
        if name == "edit" {
            // The layout up to v3.
            message = json!({"content": [message]});
        }
        records.push(json!({"type": "assistant/message", "data": {"message": {"content": [call]}}}));
        records.push(json!({"type": "tool/result", "data": {"message": message, "error": error}}));
    }
    let pruned = json!({"message": {"toolCallId": "2", "content": "pruned"}});
    records.extend([
        json!({"type": "tool/result", "data": pruned, "surfaceOp": {"endSeq": 3}}),
        json!({"type": "tool/ptc-dispatch", "data": {"name": "bash", "arguments": {"command": "nested"}, "content": failure}}),
        json!({"type": "goal/change", "data": {"operation": "complete"}}),
        json!({"type": "turn/end", "data": {"reason": {"kind": "error", "error": {"code": "QUOTA"}}}}),
    ]);
    for (seq, record) in records.iter_mut().enumerate().skip(1) {
        record["seq"] = seq.into();
    }
    let expected = [
        "test: Exit 3 <out>",
        "grep: Succeeded",
        "serve: Unknown <out>",
        "sleep: Interrupted",
        "a.rs: Rejected",
        "todo_write: Succeeded",
        "nested: Exit 3 <out>",
        "GoalEnded",
        "Stop(UsageLimit)",
        "todo A: Pending",
    ];
    assert_log_activity(&Sandbox::new(), "dsh", "session.v4.jsonl", &records, &expected);
}

#[test]
fn codebuddy_and_workbuddy_records_have_activity() {
    let mut records = Vec::new();
    for (text, skips_run) in
        [("<bash-input>ls</bash-input>", true), ("<bash-stdout>a</bash-stdout>", true), ("Go.", false)]
    {
        records
            .push(json!({"type": "message", "role": "user", "content": text, "providerData": {"skipRun": skips_run}}));
    }
    let deferred = json!({"toolName": "Write", "params": {"file_path": "b.rs"}});
    for (name, arguments, status, text, response) in [
        (
            "Bash",
            build_command("test"),
            "completed",
            "Stdout: out\nStderr: (empty)\nExit Code: 3",
            json!({"exitCode": 3}),
        ),
        ("Bash", build_command("sleep"), "completed", "", json!({"interrupted": true})),
        ("Read", json!({"file_path": "log"}), "completed", "out\nExit Code: 3", json!("odd")),
        ("Edit", json!({"file_path": "a.rs"}), "incomplete", "The user declined this tool use.", Value::Null),
        ("DeferExecuteTool", deferred, "incomplete", "Error: read-only", Value::Null),
        ("TaskList", json!({}), "completed", "", json!({"todos": [{"content": "A", "status": "in_progress"}]})),
        ("ExitPlanMode", json!({}), "completed", "", json!({"plan": "Sort."})),
    ] {
        let id = records.len().to_string();
        records.push(json!({"type": "function_call", "callId": id, "name": name, "arguments": arguments.to_string()}));
        records.push(json!({
            "type": "function_call_result", "callId": id, "name": name, "status": status, "output": {"text": text},
            "providerData": {"toolResult": {"rawResponse": response}},
        }));
    }
    for (text, error) in [("Bad gateway (a429b)", json!({"status": 502})), ("No credits", json!({"code": 14018}))] {
        let provider_data = json!({"skipRun": true, "error": error});
        records.push(json!({"type": "message", "role": "assistant", "content": text, "providerData": provider_data}));
    }
    records.push(json!({"type": "goal-result", "ok": true}));
    for (index, record) in records.iter_mut().enumerate() {
        record["id"] = index.to_string().into();
        record["sessionId"] = ID.into();
    }
    let expected = [
        "!ls: Unknown <a>",
        "test: Exit 3 <Stdout: out>",
        "sleep: Interrupted",
        "Read: Succeeded",
        "a.rs: Rejected",
        "b.rs: Failed",
        "TaskList: Succeeded",
        "ExitPlanMode: Succeeded",
        r#"Plan("Sort.")"#,
        "Stop(Error)",
        "Stop(UsageLimit)",
        "GoalEnded",
        "todo A: InProgress",
    ];
    for agent_name in ["codebuddy", "workbuddy"] {
        let relative_path = format!(".{agent_name}/projects/shop/{ID}.jsonl");
        assert_log_activity(&Sandbox::new(), agent_name, &relative_path, &records, &expected);
    }
}

#[test]
fn hermes_rows_have_activity_once_across_a_compaction() {
    let mut rows = vec![["user".into(), "Go.".into(), String::new(), String::new()]];
    for (name, arguments, content) in [
        ("terminal", build_command("rm"), r#"{"output": "", "exit_code": -1, "status": "blocked"}"#),
        ("terminal", build_command("sleep"), r#"{"output": "[Command interrupted]", "exit_code": 130}"#),
        ("patch", json!({"path": "a.rs"}), r#"{"success": false, "error": "No match."}"#),
        ("write_file", json!({"path": "b.rs"}), "{\"bytes_written\": 1}\n\nA hint."),
        ("todo", json!({"todos": [{"id": "1", "content": "A"}]}), r#"{"todos": []}"#),
        ("web_extract", json!({}), "Error: a page about errors"),
        ("terminal", build_command("test"), r#"{"output": "out", "exit_code": 3, "error": null}"#),
    ] {
        let id = rows.len().to_string();
        let calls = json!([{"id": id, "function": {"name": name, "arguments": arguments.to_string()}}]);
        rows.push(["assistant".into(), String::new(), calls.to_string(), String::new()]);
        rows.push(["tool".into(), content.into(), String::new(), id]);
    }
    let tail = rows[rows.len() - 2..].to_vec();
    rows.push(["user".into(), "[CONTEXT SUMMARY]: Earlier work.".into(), String::new(), String::new()]);
    rows.extend(tail);
    rows.push(["assistant".into(), "Operation interrupted.".into(), String::new(), String::new()]);

    let sandbox = Sandbox::with_agents(&["hermes"]);
    sandbox.execute_sql(
        ".hermes/state.db",
        "INSERT INTO sessions (id, source, started_at) VALUES ('s', 'cli', 1798000000)",
    );
    let mut connection = Connection::open(sandbox.join_home(".hermes/state.db")).unwrap();
    let transaction = connection.transaction().unwrap();
    for row in rows {
        let sql = "INSERT INTO messages (session_id, timestamp, role, content, tool_calls, tool_call_id)
                   VALUES ('s', 1798000000, ?, ?, ?, ?)";
        transaction.execute(sql, row).unwrap();
    }
    transaction.commit().unwrap();
    let expected = [
        "rm: Rejected",
        "sleep: Interrupted <[Command interrupted]>",
        "a.rs: Failed",
        "b.rs: Succeeded",
        "todo: Succeeded",
        "web_extract: Unknown",
        "test: Exit 3 <out>",
        "Stop(Interrupted)",
        "todo A: Pending",
    ];
    assert_activity(&sandbox, "hermes", None, &expected);
}

/// Encodes `fields`, an object whose keys are field numbers, as a protobuf message.
fn encode_protobuf(fields: &Value) -> Vec<u8> {
    fn append_varint(output: &mut Vec<u8>, mut number: u64) {
        while number >= 0x80 {
            output.push(number as u8 | 0x80);
            number >>= 7;
        }
        output.push(number as u8);
    }
    let mut output = Vec::new();
    for (key, value) in fields.as_object().unwrap() {
        let tag = key.parse::<u64>().unwrap() << 3;
        if let Some(number) = value.as_u64() {
            append_varint(&mut output, tag);
            append_varint(&mut output, number);
        } else {
            let bytes = value.as_str().map_or_else(|| encode_protobuf(value), Vec::from);
            append_varint(&mut output, tag | 2);
            append_varint(&mut output, bytes.len() as u64);
            output.extend(bytes);
        }
    }
    output
}

#[test]
fn antigravity_steps_have_activity() {
    let mut steps = Vec::new();
    for (command, mut step) in [
        ("pass", json!({"1": 21, "4": 3, "28": {"6": 0}})),
        ("test", json!({"1": 21, "4": 3, "28": {"6": 3, "21": {"1": "a\r\nb\r\n"}}})),
        ("generic", json!({"1": 132, "4": 3})),
        ("rm", json!({"1": 21, "4": 7, "147": {"2": {"21": {}}}})),
        ("sleep", json!({"1": 21, "4": 6})),
        ("serve", json!({"1": 21, "4": 2})),
    ] {
        let call = json!({"1": command, "2": "run_command", "3": json!({"CommandLine": command}).to_string()});
        steps.push(json!({"1": 15, "4": 3, "20": {"7": call}}));
        step["5"] = json!({"4": call});
        steps.push(step);
    }
    steps.push(json!({"1": 17, "4": 3, "24": {"3": {"7": 429}}}));
    let expected = [
        "pass: Succeeded",
        "test: Exit 3 <a\nb>",
        "generic: Unknown",
        "rm: Rejected",
        "sleep: Interrupted",
        "Stop(Interrupted)",
        "serve: Pending",
        "Stop(UsageLimit)",
    ];
    for (agent_name, directory) in [("antigravity", "antigravity-cli"), ("antigravity-desktop", "antigravity-ide")] {
        let sandbox = Sandbox::with_agents(&[agent_name]);
        let id = sandbox.seed_session(agent_name, "Shop");
        let path = sandbox.join_home(&format!(".gemini/{directory}/conversations/{id}.db"));
        let mut connection = Connection::open(path).unwrap();
        let transaction = connection.transaction().unwrap();
        for (index, step) in (100..).zip(&steps) {
            transaction
                .execute("INSERT INTO steps (idx, step_payload) VALUES (?, ?)", (index, encode_protobuf(step)))
                .unwrap();
        }
        transaction.commit().unwrap();
        drop(connection);
        assert_activity(&sandbox, agent_name, None, &expected);
    }
}

#[test]
fn antigravity_export_pairs_calls_only_if_its_steps_name_them() {
    let call = json!({"id": "1", "name": "run_command", "argumentsJson": r#"{"CommandLine": "test"}"#});
    for (metadata, expected) in [(json!({"toolCall": call}), "test: Exit 3 <out>"), (json!({}), "test: Unknown")] {
        let status = "CORTEX_STEP_STATUS_DONE";
        let command = json!({"exitCode": 3, "combinedOutput": {"full": "out"}});
        let steps = json!([
            {"type": "CORTEX_STEP_TYPE_USER_INPUT", "status": status, "userInput": {"userResponse": "Go."}},
            {"type": "CORTEX_STEP_TYPE_PLANNER_RESPONSE", "status": status, "plannerResponse": {"toolCalls": [call]}},
            {"type": "CORTEX_STEP_TYPE_RUN_COMMAND", "status": status, "metadata": metadata, "runCommand": command},
            {"type": "CORTEX_STEP_TYPE_ERROR_MESSAGE", "status": status, "errorMessage": {"error": {"errorCode": 429}}},
        ]);
        let export = json!({"trajectory": {"cascadeId": ID, "steps": steps}});
        assert_log_activity(&Sandbox::new(), "antigravity", "export.json", &[export], &[expected, "Stop(UsageLimit)"]);
    }
}

#[test]
fn zcode_parts_have_activity() {
    let mut parts = Vec::new();
    let long_failure = format!("Exit code 3\n{}\nout", "x".repeat(8000));
    for (name, input, status, text) in [
        ("Bash", build_command("test"), "completed", &*long_failure),
        ("Read", json!({"file_path": "log"}), "completed", "Exit code 3"),
        ("Bash", build_command("sleep"), "completed", "out\n<error>Command was aborted before completion</error>"),
        ("Edit", json!({"file_path": "a.rs"}), "error", "The user doesn't want to proceed with this tool use."),
    ] {
        let state = json!({"status": status, "input": input, "output": text, "error": text});
        parts.push(json!({"type": "tool", "tool": name, "state": state}));
    }
    let error = json!({"name": "Error", "data": {"turnResult": "cancelled"}});
    let messages = json!([
        {"info": {"id": "1", "role": "user"}, "parts": [{"type": "text", "text": "Go."}]},
        {"info": {"id": "2", "role": "assistant", "error": error}, "parts": parts},
    ]);
    let export = json!({"format": "zcode", "schema_version": 1, "info": {"id": "sess_1"}, "messages": messages});
    let expected =
        ["test: Exit 3 <out>", "Read: Succeeded", "sleep: Interrupted <out>", "a.rs: Rejected", "Stop(Interrupted)"];
    assert_log_activity(&Sandbox::new(), "zcode", "export.json", &[export], &expected);
}
