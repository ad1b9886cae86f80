//! `asb usage` and `asb quota`.

use std::path::PathBuf;

use agent_session_bridge::{agent, quota};
use serde_json::{Value, json};

use crate::common::{Sandbox, get_string, list_targets};

const PARENT: &str = "aaaaaaaa-0000-4000-8000-000000000001";
const FORK: &str = "bbbbbbbb-0000-4000-8000-000000000002";
const DAY_1: &str = "2026-03-01T23:30:00Z";
const DAY_2: &str = "2026-03-02T10:00:00Z";
const DAY_3: &str = "2026-03-03T10:00:00Z";
const TOKEN_KEYS: [&str; 5] =
    ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"];

fn write_log(sandbox: &Sandbox, path: &str, records: &[Value]) -> PathBuf {
    sandbox.write_file(path, records.iter().map(|record| format!("{record}\n")).collect::<String>())
}

/// For each result of the command `args`, the values of `keys`.
fn query_rows(sandbox: &Sandbox, args: &[&str], keys: &[&str]) -> Value {
    let report = sandbox.run_ok(args);
    let rows = report["results"].as_array().unwrap().iter();
    rows.map(|row| keys.iter().map(|key| row.get(key).expect(key).clone()).collect::<Value>()).collect()
}

fn with_fields(mut record: Value, fields: Value) -> Value {
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

fn build_claude_reply(id: &str, time: &str, input: u64, output: u64) -> Value {
    let usage = json!({"input_tokens": input, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 100, "output_tokens": output});
    json!({
        "type": "assistant", "uuid": format!("{id}-{output}"), "sessionId": PARENT, "cwd": "/shop", "timestamp": time,
        "message": {"id": id, "role": "assistant", "model": "opus", "content": [{"type": "text", "text": "Done."}], "usage": usage},
    })
}

/// A session with two responses, a compaction and a sub-agent, and a fork with one response of its own.
fn create_claude_store() -> Sandbox {
    let sandbox = Sandbox::new();
    let first_reply = build_claude_reply("first", DAY_1, 10, 5);
    let build_cost = |cost: f64| json!({"type": "cost-state", "modelUsage": {"opus": {"costUSD": cost}}});
    let parent_records = [
        build_claude_reply("first", DAY_1, 10, 1),
        first_reply.clone(),
        build_cost(0.5),
        json!({"type": "system", "subtype": "compact_boundary", "timestamp": DAY_2, "compactMetadata": {"preTokens": 9}}),
        build_claude_reply("second", DAY_3, 20, 7),
        build_cost(2.0),
        build_cost(2.0),
    ];
    write_log(&sandbox, &format!(".claude/projects/-shop/{PARENT}.jsonl"), &parent_records);
    let subagent_reply = with_fields(build_claude_reply("delegated", DAY_3, 400, 1), json!({"isSidechain": true}));
    write_log(&sandbox, &format!(".claude/projects/-shop/{PARENT}/subagents/agent-a1.jsonl"), &[subagent_reply]);
    let copy = with_fields(first_reply, json!({"forkedFrom": {"sessionId": PARENT}}));
    write_log(
        &sandbox,
        &format!(".claude/projects/-shop/{FORK}.jsonl"),
        &[copy, build_claude_reply("forked", DAY_2, 3, 2)],
    );
    sandbox
}

#[test]
fn a_response_counts_once_across_rows_and_forks() {
    let sandbox = create_claude_store();
    assert_eq!(query_rows(&sandbox, &["usage", "--by", "agent"], &TOKEN_KEYS), json!([[433, 4000, 400, 15, null]]));
    let keys = ["session_id", "input_tokens", "peak_context_tokens", "compactions", "cost_usd"];
    let expected = json!([[PARENT, 430, 1120, 1, 2.0], [FORK, 3, 1103, 0, null]]);
    assert_eq!(query_rows(&sandbox, &["usage", "--by", "session"], &keys), expected);
    for (index, id) in [PARENT, FORK].into_iter().enumerate() {
        assert_eq!(
            query_rows(&sandbox, &["usage", "--by", "session", "--session", id], &keys),
            json!([expected[index]])
        );
    }
    let rows = query_rows(&sandbox, &["usage", "--by", "session", "--subagents"], &["input_tokens", "parent"]);
    assert_eq!(rows, json!([[30, null], [400, PARENT], [3, null]]));
}

#[test]
fn the_copies_in_a_fork_count_after_the_original_is_deleted() {
    let sandbox = create_claude_store();
    std::fs::remove_file(sandbox.join_home(&format!(".claude/projects/-shop/{PARENT}.jsonl"))).unwrap();
    assert_eq!(
        query_rows(&sandbox, &["usage", "--by", "project"], &["project", "input_tokens"]),
        json!([["/shop", 13]])
    );
}

#[test]
fn days_are_local_and_the_period_applies_to_each_response() {
    let mut sandbox = create_claude_store();
    let keys = ["day", "input_tokens", "cost_usd"];
    let expected = json!([["2026-03-01", 10, 0.5], ["2026-03-02", 3, null], ["2026-03-03", 420, 1.5]]);
    assert_eq!(query_rows(&sandbox, &["usage"], &keys), expected);
    assert_eq!(query_rows(&sandbox, &["usage", "--since", "2026-03-03"], &keys), json!([expected[2]]));
    assert_eq!(query_rows(&sandbox, &["usage", "--until", "2026-03-02"], &keys), json!([expected[0]]));
    assert_eq!(
        query_rows(&sandbox, &["usage", "--by", "month"], &["month", "input_tokens"]),
        json!([["2026-03", 433]])
    );
    sandbox.set_variable("TZ", "JST-9");
    assert_eq!(query_rows(&sandbox, &["usage"], &keys)[0], json!(["2026-03-02", 13, 0.5]));
}

#[test]
fn encoding_key_order_and_torn_lines_do_not_change_the_result() {
    let sandbox = Sandbox::new();
    let [first, mut second, third] = ["a", "b", "c"].map(|id| build_claude_reply(id, DAY_1, 10, 5));
    second.sort_all_objects();
    let torn = &third.to_string()[..third.to_string().len() - 9];
    let content = format!("\u{feff}{first}\r\n{torn}\r\n\0\0{second}{third}\r\n{torn}");
    sandbox.write_file(&format!(".claude/projects/-shop/{PARENT}.jsonl"), content);
    assert_eq!(query_rows(&sandbox, &["usage"], &TOKEN_KEYS), json!([[30, 3000, 300, 15, null]]));
}

#[test]
fn a_backup_has_the_usage_of_its_store() {
    let sandbox = create_claude_store();
    let backup = sandbox.join_scratch("backup");
    let backup = backup.to_str().unwrap();
    sandbox.run_ok(&["backup", "--from", "claude", "--output", backup, "--apply"]);
    let keys = ["session_id", "input_tokens"];
    assert_eq!(query_rows(&sandbox, &["usage", backup, "--by", "session"], &keys), json!([[PARENT, 430], [FORK, 3]]));
    assert_eq!(
        query_rows(&sandbox, &["usage", backup, "--by", "session", "--session", PARENT], &keys),
        json!([[PARENT, 430]])
    );
}

#[test]
fn an_import_has_no_usage_in_any_target() {
    let targets = list_targets();
    let sandbox = Sandbox::with_agents_on_tmpfs(&targets);
    for target in &targets {
        sandbox.seed_session(target, "Imported");
    }
    let report = sandbox.run_ok(&["usage", "--by", "session"]);
    assert_eq!(report["count"], targets.len(), "{report:#}");
    assert!(report["warnings"].is_null(), "{report:#}");
    for row in report["results"].as_array().unwrap() {
        assert!(TOKEN_KEYS.iter().chain(&["cost_usd", "peak_context_tokens"]).all(|key| row[key].is_null()), "{row}");
        assert_eq!(row["compactions"].as_u64().unwrap_or(0), 0, "{row}");
    }
}

#[test]
fn a_price_list_replaces_the_recorded_cost_and_no_price_is_guessed() {
    let sandbox = create_claude_store();
    let compute_cost = |prices: Value| {
        let path = sandbox.write_file("prices.json", prices.to_string());
        let report = sandbox.run_ok(&["usage", "--by", "model", "--prices", path.to_str().unwrap()]);
        (report["results"][0]["cost_usd"].as_f64().unwrap(), report["warnings"].is_array())
    };
    let cost = json!({"input": 1000, "output": 2000, "cache_read": 10, "cache_write": 100});
    let reseller = json!({"models": {"opus": {"cost": {"input": 1, "output": 1}}}});
    assert_eq!(
        compute_cost(json!({"reseller": reseller, "anthropic": {"models": {"opus": {"cost": cost}}}})),
        (0.543, false)
    );
    let entry = json!({
        "input_cost_per_token": 1e-3, "output_cost_per_token": 2e-3,
        "cache_read_input_token_cost": 1e-5, "cache_creation_input_token_cost": 1e-4,
    });
    assert_eq!(compute_cost(json!({"opus": entry})), (0.543, false));
    let tiered_entry = with_fields(entry.clone(), json!({"input_cost_per_token_above_1k_tokens": 2e-3}));
    assert_eq!(compute_cost(json!({"opus": tiered_entry})), (0.976, false));
    assert_eq!(compute_cost(json!({"opus-2": entry})), (2.0, true));

    let path = sandbox.write_file("prices.json", "{}");
    assert!(
        get_string(&sandbox.run_error(&["usage", "--prices", path.to_str().unwrap()])["error"]).contains("prices.json")
    );
}

fn build_codex_line(kind: &str, time: &str, payload: Value) -> Value {
    json!({"timestamp": time, "type": kind, "payload": payload})
}

fn build_codex_usage(input: u64) -> Value {
    json!({"input_tokens": input, "cached_input_tokens": input / 2, "output_tokens": input / 10, "reasoning_output_tokens": input / 100})
}

fn build_codex_total(total: u64, last: u64) -> Value {
    let info = json!({"total_token_usage": build_codex_usage(total), "last_token_usage": build_codex_usage(last)});
    build_codex_line("event_msg", DAY_1, json!({"type": "token_count", "info": info}))
}

fn build_codex_record(response_id: &str, input: u64) -> Value {
    let payload =
        json!({"thread_id": PARENT, "response_id": response_id, "model": "gpt", "usage": build_codex_usage(input)});
    build_codex_line("token_usage_record", DAY_1, payload)
}

/// `ids` is the thread's ID, with the suffix `_<rollout>` after a rewind.
fn write_rollout(sandbox: &Sandbox, ids: &str, header_fields: Value, records: &[Value]) {
    let header = with_fields(json!({"id": ids.split('_').next(), "cwd": "/shop"}), header_fields);
    let lines = [&[build_codex_line("session_meta", DAY_1, header)], records].concat();
    write_log(sandbox, &format!(".codex/sessions/2026/03/01/rollout-2026-03-01T10-00-00-{ids}.jsonl"), &lines);
}

#[test]
fn codex_sums_the_records_of_all_rollouts_of_a_thread() {
    let sandbox = Sandbox::new();
    write_rollout(&sandbox, PARENT, json!({}), &[build_codex_record("abandoned", 100), build_codex_total(100, 100)]);
    let records = [build_codex_record("live", 200), build_codex_total(200, 200), build_codex_total(200, 200)];
    write_rollout(&sandbox, &format!("{PARENT}_{FORK}"), json!({}), &records);
    assert_eq!(query_rows(&sandbox, &["usage"], &TOKEN_KEYS), json!([[150, 150, null, 30, 3]]));
}

#[test]
fn an_older_codex_rollout_sums_the_differences_of_its_totals() {
    let sandbox = Sandbox::new();
    let context = build_codex_line("turn_context", DAY_1, json!({"model": "old"}));
    let history = [context, build_codex_total(100, 100), build_codex_total(100, 100), build_codex_total(300, 200)];
    let resumed = [build_codex_record("new", 1000), build_codex_total(1300, 1000)];
    write_rollout(&sandbox, PARENT, json!({}), &[&history[..], &resumed].concat());
    write_rollout(
        &sandbox,
        FORK,
        json!({"forked_from_id": PARENT}),
        &[&history[..], &[build_codex_total(700, 400)]].concat(),
    );
    let rows = query_rows(&sandbox, &["usage", "--by", "session"], &["session_id", "input_tokens"]);
    assert_eq!(rows, json!([[PARENT, 650], [FORK, 200]]));
    let rows = query_rows(&sandbox, &["usage", "--by", "model"], &["model", "input_tokens"]);
    assert_eq!(rows, json!([["gpt", 500], ["old", 350]]));
}

#[test]
fn an_unreadable_session_is_a_warning() {
    let sandbox = create_claude_store();
    sandbox.write_file(&format!(".codex/sessions/rollout-2026-03-01T10-00-00-{FORK}.jsonl.zst"), "not zstd data");
    let report = sandbox.run_ok(&["usage", "--by", "month"]);
    assert_eq!(report["results"][0]["input_tokens"], 433);
    assert!(get_string(&report["warnings"][0]["source"]).ends_with(".zst"), "{report:#}");
}

/// Each log has one request with 60 uncached and 40 cached input tokens, and 15 output tokens of which 5 are reasoning.
#[test]
fn each_format_is_normalized_to_the_same_counts() {
    let pi_usage = json!({"input": 60, "cacheRead": 40, "output": 15, "reasoning": 5});
    let pi = vec![
        json!({"type": "session", "version": 3, "id": PARENT, "timestamp": DAY_1, "cwd": "/shop"}),
        json!({"type": "message", "id": "a", "timestamp": DAY_1, "message": {"role": "assistant", "content": [], "usage": pi_usage}}),
    ];
    let gemini_tokens = json!({"input": 100, "cached": 40, "output": 10, "thoughts": 5, "total": 115});
    let gemini_reply =
        json!({"id": "a", "timestamp": DAY_1, "type": "gemini", "content": "Done.", "tokens": gemini_tokens});
    let gemini =
        vec![json!({"sessionId": PARENT, "projectHash": "0", "startTime": DAY_1}), gemini_reply.clone(), gemini_reply];
    let qwen_usage = json!({"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 15, "thoughtsTokenCount": 5, "totalTokenCount": 115});
    let qwen_fields = json!({"sessionId": PARENT, "timestamp": DAY_1, "cwd": "/shop", "parentUuid": null});
    let qwen_event = json!({"input_token_count": 100, "cached_content_token_count": 40, "output_token_count": 15});
    let qwen = vec![
        with_fields(
            qwen_fields.clone(),
            json!({"uuid": "a", "type": "system", "subtype": "ui_telemetry", "systemPayload": {"uiEvent": qwen_event}}),
        ),
        with_fields(
            qwen_fields,
            json!({"uuid": "b", "type": "assistant", "message": {"role": "model", "parts": [{"text": "Done."}]}, "usageMetadata": qwen_usage}),
        ),
    ];
    let copilot_usage =
        json!({"inputTokens": 100, "cacheReadTokens": 40, "outputTokens": 15, "reasoningTokens": 5, "cost": 1.0});
    let copilot = vec![
        json!({"type": "session.start", "id": "a", "timestamp": DAY_1, "data": {"sessionId": PARENT}}),
        json!({"type": "session.usage_record", "id": "b", "timestamp": DAY_1, "data": {"usage": copilot_usage}}),
    ];
    let opencode_tokens = json!({"input": 60, "output": 10, "reasoning": 5, "total": 115, "cache": {"read": 40}});
    let opencode_reply = json!({"id": "msg_a", "role": "assistant", "time": {"created": 1_772_400_000_000_u64}, "tokens": opencode_tokens});
    let opencode = vec![
        json!({"info": {"id": "ses_a", "directory": "/shop"}, "messages": [{"info": opencode_reply, "parts": []}]}),
    ];

    let sandbox = Sandbox::new();
    for (name, records) in
        [("pi", pi), ("gemini", gemini), ("qwen", qwen), ("copilot", copilot), ("opencode", opencode)]
    {
        let path = write_log(&sandbox, &format!("{name}.jsonl"), &records);
        let rows = query_rows(&sandbox, &["usage", path.to_str().unwrap(), "--from", name], &TOKEN_KEYS);
        assert_eq!(rows, json!([[60, 40, null, 15, 5]]), "{name}");
    }
}

fn build_codex_limits(time: &str, used_percent: f64) -> Value {
    let primary = json!({"used_percent": used_percent, "window_minutes": 300, "resets_at": 1_772_460_000});
    let secondary = json!({"used_percent": 41.0, "window_minutes": 10_080, "resets_at": 4_000_000_000_u64});
    let limits = json!({"limit_id": "codex", "primary": primary, "secondary": secondary});
    build_codex_line("event_msg", time, json!({"type": "token_count", "info": null, "rate_limits": limits}))
}

#[test]
fn quota_is_the_newest_observation_of_all_sessions() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run_ok(&["quota"])["count"], 0);
    write_rollout(&sandbox, PARENT, json!({}), &[build_codex_limits(DAY_2, 82.0)]);
    write_rollout(&sandbox, FORK, json!({}), &[build_codex_limits(DAY_1, 100.0)]);
    let limits = json!({"status": "rejected", "resetsAt": 4_000_000_000_u64, "rateLimitType": "five_hour"});
    let refusal = with_fields(build_claude_reply("refusal", DAY_3, 0, 0), json!({"quotaLimits": limits}));
    write_log(&sandbox, &format!(".claude/projects/-shop/{PARENT}.jsonl"), &[refusal]);

    let keys = ["agent", "window_minutes", "used_percent", "observed_at", "is_exhausted", "has_reset"];
    let expected = json!([
        ["codex", 300, 82.0, DAY_2, false, true],
        ["codex", 10_080, 41.0, DAY_2, false, false],
        ["claude", 300, null, DAY_3, true, false],
    ]);
    assert_eq!(query_rows(&sandbox, &["quota"], &keys), expected);
    assert_eq!(quota::find_latest(&sandbox.env(), agent("codex").unwrap())[0].used_percent, Some(82.0));
    assert_eq!(quota::find_latest(&sandbox.env(), agent("pi").unwrap()), []);
}

#[test]
fn quota_history_has_the_range_and_the_last_value_of_each_hour() {
    let sandbox = Sandbox::new();
    let samples = [("01T09:00", 1.0), ("02T10:05", 20.0), ("02T10:20", 90.0), ("02T10:55", 30.0), ("02T11:00", 35.0)];
    let records = samples.map(|(time, percent)| build_codex_limits(&format!("2026-03-{time}:00Z"), percent));
    write_rollout(&sandbox, PARENT, json!({}), &records);
    let keys = ["window_minutes", "hour", "min_percent", "max_percent", "last_percent"];
    let rows = query_rows(&sandbox, &["quota", "--since", "2026-03-02"], &keys);
    assert_eq!(rows[0], json!([300, DAY_2, 20.0, 90.0, 30.0]));
    assert_eq!(rows[1], json!([300, "2026-03-02T11:00:00Z", 35.0, 35.0, 35.0]));
    assert_eq!(rows.as_array().unwrap().len(), 4);
}

#[cfg(unix)]
#[test]
fn a_terminal_shows_bars_and_a_total() {
    let sandbox = create_claude_store();
    let mut terminal = crate::common::terminal::Terminal::start(&sandbox, &["usage"]);
    assert_eq!(terminal.wait_for_exit(), 0);
    let screen = terminal.get_screen_text();
    let total_line = screen.lines().find(|line| line.starts_with("Total")).unwrap();
    assert_eq!(
        Vec::from_iter(total_line.split_whitespace()),
        ["Total", "433", "4000", "400", "15", "-", "4848", "$2.00+"]
    );
    assert_eq!(screen.lines().filter(|line| line.contains('█')).count(), 3, "{screen}");
}
