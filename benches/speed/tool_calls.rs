//! A tool call and its result, as each agent records them.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use rusqlite::Connection;
use serde_json::{Value, json};

const TIMESTAMP: &str = "2026-12-01T10:00:00.000Z";

/// Appends a call for each of `outputs` to the session at `session_path`.
pub fn append_tool_calls(agent: &str, session_path: &str, id: &str, outputs: &[&str]) {
    match agent {
        "opencode" | "zcode" | "kilo" => insert_opencode_parts(Path::new(session_path).parent().unwrap(), id, outputs),
        "antigravity" | "antigravity-desktop" => insert_antigravity_steps(Path::new(session_path), outputs),
        "hermes" | "goose" => insert_message_rows(agent, Path::new(session_path).parent().unwrap(), id, outputs),
        "cline-cli" => extend_cline_messages(Path::new(session_path), outputs),
        _ => append_log_records(agent, session_path, id, outputs),
    }
}

fn append_log_records(agent: &str, path: &str, session_id: &str, outputs: &[&str]) {
    let is_compressed = agent == "dsh";
    let mut bytes = fs::read(path).unwrap();
    if is_compressed {
        bytes = zstd::decode_all(&bytes[..]).unwrap();
    }
    let log = String::from_utf8(bytes).unwrap();
    let id_key = if matches!(agent, "claude" | "qwen") { "uuid" } else { "id" };
    // Newest first.
    let tail_records: Vec<Value> = log.lines().rev().take(2).map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut last_record = tail_records.iter().find(|record| record["type"] != "custom-title").unwrap().clone();
    let mut file = BufWriter::new(File::options().append(true).open(path).unwrap());
    let mut line_index = log.lines().count();
    for &output in outputs {
        let call_id = format!("call_{line_index}");
        let mut bytes = Vec::new();
        for output in [None, Some(output)] {
            last_record = build_record(agent, session_id, line_index, &last_record[id_key], &call_id, output);
            writeln!(bytes, "{last_record}").unwrap();
            line_index += 1;
        }
        if is_compressed {
            bytes = zstd::encode_all(&bytes[..], 1).unwrap();
        }
        file.write_all(&bytes).unwrap();
    }
    // These clients repeat the title so that it stays near the end.
    match agent {
        "claude" | "workbuddy" | "codebuddy" => {
            for title in tail_records.iter().filter(|record| record["type"] == "custom-title") {
                writeln!(file, "{title}").unwrap();
            }
        }
        "qwen" => {
            let mut title = tail_records[0].clone();
            title["parentUuid"] = last_record["uuid"].clone();
            title["uuid"] = "title".into();
            writeln!(file, "{title}").unwrap();
        }
        _ => {}
    }
}

/// The record of a tool call if `output` is `None`, and otherwise that of its result.
fn build_record(
    agent: &str,
    session_id: &str,
    line_index: usize,
    parent_id: &Value,
    call_id: &str,
    output: Option<&str>,
) -> Value {
    let id = format!("00000000-0000-4000-8000-{line_index:012}");
    let input = json!({"command": "cat src/cart.ts"});
    let build_claude_row = |record_type, message: Value| json!({"parentUuid": parent_id, "type": record_type, "message": message, "uuid": id, "timestamp": TIMESTAMP, "sessionId": session_id});
    let build_pi_entry = |message: Value| json!({"type": "message", "id": id, "parentId": parent_id, "timestamp": TIMESTAMP, "message": message});
    let build_codex_item = |payload: Value| json!({"timestamp": TIMESTAMP, "ordinal": line_index, "type": "response_item", "payload": payload});
    let build_dsh_event =
        |event_type, data: Value| json!({"type": event_type, "seq": line_index - 1, "time": 1, "data": data});
    let build_copilot_event = |event_type, data: Value| json!({"type": event_type, "data": data, "id": id, "timestamp": TIMESTAMP, "parentId": parent_id});
    let build_kimi_event = |event: Value| json!({"type": "context.append_loop_event", "event": event, "time": 1});
    let build_grok_update =
        |update: Value| json!({"timestamp": 1, "method": "session/update", "params": {"update": update}});
    match (agent, output) {
        ("codex", None) => build_codex_item(
            json!({"type": "function_call", "name": "shell", "arguments": input.to_string(), "call_id": call_id}),
        ),
        ("codex", _) => build_codex_item(json!({"type": "function_call_output", "call_id": call_id, "output": output})),
        ("claude", _) => {
            let mut message = build_anthropic_message(call_id, output);
            message["id"] = call_id.into();
            build_claude_row(if output.is_none() { "assistant" } else { "user" }, message)
        }
        ("qwen", None) => build_claude_row(
            "assistant",
            json!({"role": "model", "parts": [{"functionCall": {"id": call_id, "name": "shell", "args": input}}]}),
        ),
        ("qwen", _) => build_claude_row(
            "tool_result",
            json!({"role": "user", "parts": [{"functionResponse": {"id": call_id, "response": {"output": output}}}]}),
        ),
        ("pi" | "omp", None) => build_pi_entry(
            json!({"role": "assistant", "content": [{"type": "toolCall", "id": call_id, "name": "bash", "arguments": input}]}),
        ),
        ("pi" | "omp", _) => build_pi_entry(
            json!({"role": "toolResult", "toolCallId": call_id, "content": [{"type": "text", "text": output}]}),
        ),
        ("dsh", None) => {
            build_dsh_event("tool/call", json!({"callId": call_id, "name": "bash", "arguments": input.to_string()}))
        }
        ("dsh", _) => build_dsh_event(
            "tool/result",
            json!({"message": {"id": id, "role": "tool", "content": [{"type": "text", "text": output}]}}),
        ),
        ("droid", _) => build_pi_entry(build_anthropic_message(call_id, output)),
        ("gemini", None) => json!({"id": call_id, "timestamp": TIMESTAMP, "type": "gemini", "content": ""}),
        ("gemini", _) => {
            let result = json!([{"functionResponse": {"id": call_id, "response": {"output": output}}}]);
            let call = json!({"id": call_id, "name": "run_shell_command", "args": input, "status": "success", "result": result});
            json!({"id": call_id, "timestamp": TIMESTAMP, "type": "gemini", "content": "", "toolCalls": [call]})
        }
        ("copilot", None) => build_copilot_event(
            "assistant.message",
            json!({"content": "", "toolRequests": [{"toolCallId": call_id, "name": "bash", "arguments": input}]}),
        ),
        ("copilot", _) => build_copilot_event(
            "tool.execution_complete",
            json!({"toolCallId": call_id, "success": true, "result": {"content": output}}),
        ),
        ("kimi", None) => {
            build_kimi_event(json!({"type": "tool.call", "toolCallId": call_id, "name": "Bash", "args": input}))
        }
        ("kimi", _) => {
            build_kimi_event(json!({"type": "tool.result", "toolCallId": call_id, "result": {"output": output}}))
        }
        ("grok", None) => build_grok_update(
            json!({"sessionUpdate": "tool_call", "toolCallId": call_id, "title": "run_terminal_command", "rawInput": input}),
        ),
        ("grok", _) => build_grok_update(json!({
            "sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": "completed",
            "content": [{"type": "content", "content": {"type": "text", "text": output}}],
        })),
        (_, None) => {
            json!({"id": id, "parentId": parent_id, "type": "function_call", "callId": call_id, "name": "Bash", "arguments": input.to_string()})
        }
        (_, _) => {
            json!({"id": id, "parentId": parent_id, "type": "function_call_result", "callId": call_id, "output": {"type": "text", "text": output}})
        }
    }
}

/// The call if `output` is `None`, and otherwise its result.
fn build_anthropic_message(call_id: &str, output: Option<&str>) -> Value {
    match output {
        None => {
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "cat src/cart.ts"}}]})
        }
        Some(output) => {
            json!({"role": "user", "content": [{"tool_use_id": call_id, "type": "tool_result", "content": output}]})
        }
    }
}

fn extend_cline_messages(path: &Path, outputs: &[&str]) {
    let id = path.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let path = path.with_file_name(format!("{id}.messages.json"));
    let mut document: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
    for (index, &output) in outputs.iter().enumerate() {
        let messages = [None, Some(output)].map(|output| build_anthropic_message(&format!("call_{index}"), output));
        document["messages"].as_array_mut().unwrap().extend(messages);
    }
    fs::write(path, document.to_string()).unwrap();
}

fn insert_message_rows(agent: &str, database: &Path, session_id: &str, outputs: &[&str]) {
    // Each statement takes the session's ID, the call's ID and the output.
    let insert = if agent == "hermes" {
        r#"INSERT INTO messages (session_id, role, content, tool_calls, tool_call_id, timestamp) VALUES
            (?1, 'assistant', '', json_array(json_object('id', ?2, 'function',
                json_object('name', 'terminal', 'arguments', '{"command":"cat src/cart.ts"}'))), NULL, 1796000000),
            (?1, 'tool', json_object('output', ?3, 'exit_code', 0), NULL, ?2, 1796000000)"#
    } else {
        "INSERT INTO messages (session_id, role, content_json, created_timestamp) VALUES
            (?1, 'assistant', json_array(json_object('type', 'toolRequest', 'id', ?2, 'toolCall', json_object('status', 'success',
                'value', json_object('name', 'shell', 'arguments', json_object('command', 'cat src/cart.ts'))))), 1796000000),
            (?1, 'user', json_array(json_object('type', 'toolResponse', 'id', ?2, 'toolResult', json_object('status', 'success',
                'value', json_object('content', json_array(json_object('type', 'text', 'text', ?3)))))), 1796000000)"
    };
    run_in_transaction(database, |connection| {
        for (index, output) in outputs.iter().enumerate() {
            connection.prepare_cached(insert).unwrap().execute((session_id, format!("call_{index}"), output)).unwrap();
        }
    });
}

fn run_in_transaction(database: &Path, action: impl FnOnce(&Connection)) {
    let connection = Connection::open(database).unwrap();
    connection.execute_batch("PRAGMA synchronous = OFF; BEGIN").unwrap();
    action(&connection);
    connection.execute_batch("COMMIT").unwrap();
}

/// Distributes the calls round-robin over the assistant messages.
fn insert_opencode_parts(database: &Path, session_id: &str, outputs: &[&str]) {
    run_in_transaction(database, |connection| {
        let mut reply_ids = connection
            .prepare("SELECT id FROM message WHERE session_id = ?1 AND data ->> 'role' = 'assistant'")
            .unwrap();
        let reply_ids: Vec<String> = reply_ids.query_map([session_id], |row| row.get(0)).unwrap().flatten().collect();
        let insert = "INSERT INTO part (id, message_id, session_id, time_created, time_updated, data) VALUES (?1, ?2, ?3, 1, 1, ?4)";
        for ((index, output), reply_id) in outputs.iter().enumerate().zip(reply_ids.iter().cycle()) {
            let part = json!({"type": "tool", "tool": "bash", "state": {"status": "completed", "input": {"command": "cat src/cart.ts"}, "output": output}});
            connection
                .prepare_cached(insert)
                .unwrap()
                .execute((format!("prt_z{session_id}{index:08}"), reply_id, session_id, part.to_string()))
                .unwrap();
        }
    });
}

fn insert_antigravity_steps(database: &Path, outputs: &[&str]) {
    // Protobuf: a finished step of type 21 whose metadata has a tool call, then the tag of its payload.
    const STEP_PREFIX: [u8; 13] = [0x08, 21, 0x20, 3, 0x2a, 5, 0x22, 3, 0x12, 1, b'x', 0xe2, 0x01];
    run_in_transaction(database, |connection| {
        let insert = "INSERT INTO steps (idx, step_type, status, metadata, step_payload) SELECT max(idx) + 1, 21, 3, ?1, ?2 FROM steps";
        for output in outputs {
            let length_varint = [output.len() as u8 | 0x80, (output.len() >> 7) as u8];
            connection
                .prepare_cached(insert)
                .unwrap()
                .execute((&STEP_PREFIX[6..11], [&STEP_PREFIX[..], &length_varint, output.as_bytes()].concat()))
                .unwrap();
        }
    });
}
