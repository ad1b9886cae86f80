use std::fs::{self, File};

use base64::prelude::{BASE64_STANDARD, Engine};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const CLI: &str = "antigravity";
const IDE: &str = "antigravity-desktop";
const FIRST_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const SECOND_ID: &str = "bbbbbbbb-bbbb-4bbb-8bbb-bbbbbbbbbbbb";
const SUBAGENT_ID: &str = "cccccccc-cccc-4ccc-8ccc-cccccccccccc";
const ENCRYPTED_ID: &str = "dddddddd-dddd-4ddd-8ddd-dddddddddddd";
const SUMMARY_DATABASE: &str = ".gemini/antigravity-cli/conversation_summaries.db";
const STATE_DATABASE: &str = "config/Antigravity IDE/User/globalStorage/state.vscdb";

fn create_indexed_sandbox(agent: &str) -> Sandbox {
    Case::find(agent, "indexed").create_sandbox()
}

fn get_database_path(id: &str) -> String {
    format!(".gemini/antigravity-cli/conversations/{id}.db")
}

/// Returns the error code of a conversion to `agent`, after checking that it changed no file.
fn run_failing_write(sandbox: &Sandbox, agent: &str, flags: &[&str]) -> Value {
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    let before = sandbox.read_contents();
    let error = sandbox.run_error(&[&["convert", &file, "--to", agent, "--apply"], flags].concat());
    assert_eq!(sandbox.read_contents(), before);
    error["code"].clone()
}

fn query_text(sandbox: &Sandbox, database: &str, sql: &str) -> String {
    Connection::open(sandbox.join_home(database)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn write_rejects_an_uninitialised_home() {
    for agent in [CLI, IDE] {
        assert_eq!(run_failing_write(&Sandbox::new(), agent, &[]), "not_initialised");
    }
}

#[test]
fn index_with_an_unknown_schema_is_rejected() {
    let sandbox = Sandbox::with_agents(&[CLI, IDE]);
    let cache = sandbox.write_file(".gemini/antigravity-cli/jetbox_summaries_proto.pb", b"\x0a\x7ftruncated");
    assert_eq!(run_failing_write(&sandbox, CLI, &[]), "unknown_schema");
    fs::remove_file(cache).unwrap();
    sandbox.execute_sql(SUMMARY_DATABASE, "ALTER TABLE conversation_summaries ADD owner text NOT NULL");
    assert_eq!(run_failing_write(&sandbox, CLI, &[]), "unknown_schema");

    let sandbox = create_indexed_sandbox(IDE);
    sandbox.execute_sql(
        STATE_DATABASE,
        r#"INSERT INTO ItemTable VALUES ('chat.ChatSessionStore.index', '{"version":2}')"#,
    );
    assert_eq!(run_failing_write(&sandbox, IDE, &[]), "unknown_schema");
    assert_eq!(sandbox.list_ids(IDE).len(), 3);
    sandbox.assert_move_refused(IDE, FIRST_ID, "unknown_schema");
}

#[test]
fn conversation_with_a_newer_schema_is_rejected() {
    for change in ["PRAGMA user_version = 2", "UPDATE steps SET step_format = 1"] {
        let sandbox = create_indexed_sandbox(CLI);
        sandbox.execute_sql(&get_database_path(FIRST_ID), change);
        assert_eq!(sandbox.run_error(&["show", "--json", "--session", FIRST_ID])["code"], "unknown_schema");
    }
}

#[test]
fn cli_write_adds_row_cache_entry_annotation_and_logs() {
    let sandbox = Sandbox::with_agents(&[CLI]);
    let id = sandbox.seed_session(CLI, "Apples");
    let columns =
        "title, step_count, last_user_input_step_index, source, project_id, workspace_uris LIKE '[\"file:///%shop\"]'";
    let row = query_text(
        &sandbox,
        SUMMARY_DATABASE,
        &format!("SELECT concat_ws(' ', {columns}) FROM conversation_summaries"),
    );
    assert_eq!(row, "Apples 5 3 antigravity-cli default-cli-project 1");
    let read = |name: &str| fs::read(sandbox.join_home(&format!(".gemini/antigravity-cli/{name}"))).unwrap();
    assert_eq!(read(&format!("annotations/{id}.pbtxt")), b"title: \"Apples\"\n");
    assert!(String::from_utf8_lossy(&read("jetbox_summaries_proto.pb")).contains(&id));
    let log = read(&format!("brain/{id}/.system_generated/logs/transcript_full.jsonl"));
    assert!(String::from_utf8(log).unwrap().contains(r#""created_at":"2026-12-01T10:00:05Z""#));
}

#[test]
fn the_ide_keeps_the_bytes_of_other_entries_and_gains_no_read_cache() {
    let sandbox = create_indexed_sandbox(IDE);
    let read_cache = || fs::read(sandbox.join_home(".gemini/antigravity-ide/agyhub_summaries_proto.pb")).unwrap();
    let read_summary_index = || {
        BASE64_STANDARD.decode(query_text(
            &sandbox,
            STATE_DATABASE,
            "SELECT value FROM ItemTable WHERE key LIKE '%Summaries'",
        ))
    };
    let old_cache = read_cache();
    let old_summary_index = read_summary_index().unwrap();
    let id = sandbox.seed_session(IDE, "Apples");
    assert!(read_summary_index().unwrap().starts_with(&old_summary_index) && read_cache().starts_with(&old_cache));
    // The last entry of the cache is the database's time: a tag and a length, the ID, and a varint of five bytes.
    assert!(read_cache()[..read_cache().len() - 6].ends_with(&[b"\x12\x2c\x0a\x24", id.as_bytes()].concat()));
    assert!(!sandbox.join_home(".gemini/antigravity-ide/jetbox_summaries_proto.pb").exists());

    fs::remove_file(sandbox.join_home(&format!(".gemini/antigravity-ide/annotations/{id}.pbtxt"))).unwrap();
    sandbox.execute_sql(STATE_DATABASE, "DELETE FROM ItemTable WHERE key LIKE 'chat.%'");
    assert_eq!(sandbox.show_session(IDE, &id)["title"], "Apples");
}

#[test]
fn portable_database_preserves_title_and_client() {
    for agent in [CLI, IDE] {
        let sandbox = Sandbox::new();
        let file = sandbox.write_dialogue_file("a", "Apples", &build_default_dialogue());
        sandbox.run_ok(&["convert", &file, "--to", agent, "--output", "a.db", "--apply"]);
        let shown = sandbox.run_ok(&["show", "a.db", "--format", "json"]);
        assert_eq!((&shown["agent"], &shown["title"]), (&json!(agent), &json!("Apples")));
    }
}

#[test]
fn non_default_home_requires_the_state_db_option() {
    let sandbox = Sandbox::with_agents(&[IDE]);
    let home = sandbox.join_home("elsewhere");
    let state = sandbox.join_home(STATE_DATABASE);
    fs::rename(sandbox.join_home(".gemini/antigravity-ide"), &home).unwrap();
    let home = home.to_str().unwrap();
    let state = state.to_str().unwrap();
    assert_eq!(run_failing_write(&sandbox, IDE, &["--target-home", home]), "bad_option");
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    let copy =
        sandbox.run_ok(&["convert", &file, "--to", IDE, "--target-home", home, "--target-state-db", state, "--apply"]);

    let args = ["convert", home, "--from", IDE, "--to", "pi", "--move", "--apply"];
    assert_eq!(sandbox.run_error(&args)["code"], "bad_option");
    sandbox.run_ok(&[&args[..], &["--source-state-db", state]].concat());
    assert!(
        sandbox
            .find_paths_containing(&get_string(&copy["results"][0]["session_id"]))
            .iter()
            .all(|path| path.starts_with(".pi"))
    );
}

#[test]
fn legacy_home_is_used_if_the_current_one_is_missing() {
    let sandbox = create_indexed_sandbox(IDE);
    fs::rename(sandbox.join_home(".gemini/antigravity-ide"), sandbox.join_home(".gemini/antigravity")).unwrap();
    fs::rename(sandbox.join_home("config/Antigravity IDE"), sandbox.join_home("config/Antigravity")).unwrap();
    assert_eq!(sandbox.show_session(IDE, FIRST_ID)["title"], "Renamed");
    assert!(
        sandbox.join_home(&format!(".gemini/antigravity/conversations/{}.db", sandbox.seed_session(IDE, "A"))).exists()
    );
}

#[test]
fn encrypted_conversation_is_reported_as_unsupported() {
    let sandbox = create_indexed_sandbox(IDE);
    let file = sandbox.join_home(&format!(".gemini/antigravity-ide/conversations/{ENCRYPTED_ID}.pb"));
    for args in [&["show", "--json", "--session", ENCRYPTED_ID][..], &["inspect", file.to_str().unwrap()]] {
        let error = sandbox.run_error(args);
        assert!(error["code"] == "unsupported" && get_string(&error["error"]).contains("encrypted"), "{error}");
    }
    assert_eq!(
        sandbox.run_ok(&["convert", "--from", IDE, "--project", "/home/dev/shop", "--to", "pi", "--cwd", "."])["count"],
        3
    );
}

#[test]
fn truncated_export_is_rejected() {
    let sandbox = Sandbox::new();
    let export =
        json!({"numTotalSteps": 2, "trajectory": {"cascadeId": "a", "steps": [{"userInput": {"query": "Hi"}}]}});
    sandbox.write_file("shop/a.json", export.to_string());
    assert!(
        get_string(&sandbox.run_error(&["inspect", "a.json"])["error"]).contains("1 of the conversation's 2 steps")
    );
    sandbox.write_file("shop/a.json", export["trajectory"].to_string());
    assert_eq!(sandbox.run_ok(&["inspect", "a.json"])["session_id"], "a");
}

#[test]
fn move_removes_subagents_and_keeps_user_artifacts() {
    let sandbox = create_indexed_sandbox(CLI);
    let plan = format!(".gemini/antigravity-cli/brain/{FIRST_ID}/plan.md");
    sandbox.write_file(&plan, "A plan.");
    let moved = sandbox.convert_session(CLI, FIRST_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(moved["dropped_events"]["session:subagent"], 1);
    assert_eq!(sandbox.find_paths_containing(SUBAGENT_ID), [""; 0]);
    assert_eq!(
        sandbox.find_paths_containing(FIRST_ID).into_iter().filter(|path| !path.starts_with(".pi")).collect::<Vec<_>>(),
        [plan]
    );
}

#[test]
fn any_held_presence_lock_blocks_move_and_write() {
    for open_id in [FIRST_ID, SUBAGENT_ID, SECOND_ID] {
        let sandbox = create_indexed_sandbox(CLI);
        let lock =
            File::open(sandbox.write_file(&format!(".gemini/antigravity-cli/presence/{open_id}.lock"), "")).unwrap();
        lock.lock().unwrap();
        sandbox.assert_move_refused(CLI, FIRST_ID, "session_open");
        assert_eq!(run_failing_write(&sandbox, CLI, &[]), "locked");
        crate::common::release_lock(lock);
        sandbox.convert_session(CLI, FIRST_ID, "pi", &["--cwd", ".", "--move"]);
    }
}

#[test]
#[cfg(unix)]
fn open_database_is_read_with_its_wal_and_blocks_move() {
    let sandbox = create_indexed_sandbox(CLI);
    let client = Connection::open(sandbox.join_home(&get_database_path(SECOND_ID))).unwrap();
    let repeat = "INSERT INTO steps SELECT 9, step_type, step_payload, 0 FROM steps WHERE idx = 0";
    client.execute_batch(&format!("PRAGMA journal_mode = WAL; {repeat}")).unwrap();
    assert_eq!(sandbox.show_session(CLI, SECOND_ID)["dialogue"].as_array().unwrap().len(), 2);
    let error =
        sandbox.run_error(&["convert", "--session", SECOND_ID, "--to", "pi", "--cwd", ".", "--move", "--apply"]);
    assert_eq!(error["code"], "session_open");
}

#[test]
fn busy_misnamed_duplicated_or_corrupt_conversation_blocks_move() {
    for (database, change, code) in [
        (SUMMARY_DATABASE, "UPDATE conversation_summaries SET not_fully_idle = 1", "session_open"),
        (SUMMARY_DATABASE, "UPDATE conversation_summaries SET status = 'CASCADE_RUN_STATUS_RUNNING'", "session_open"),
        (&get_database_path(FIRST_ID), "UPDATE trajectory_meta SET cascade_id = 'other'", "unreadable"),
        (
            &get_database_path(FIRST_ID),
            "UPDATE steps SET step_payload = substr(step_payload, 1, 9) WHERE idx = 0",
            "possible_loss",
        ),
    ] {
        let sandbox = create_indexed_sandbox(CLI);
        sandbox.execute_sql(database, change);
        sandbox.assert_move_refused(CLI, FIRST_ID, code);
    }
    let sandbox = create_indexed_sandbox(CLI);
    sandbox.write_file(&get_database_path(FIRST_ID).replace(".db", ".pb"), "encrypted");
    sandbox.assert_move_refused(CLI, FIRST_ID, "unsupported");
}

#[test]
fn running_ide_blocks_move_and_write() {
    let live_pid = std::process::id();
    let daemon = ".gemini/antigravity-ide/daemon/a.json";
    for (marker, content) in [
        (daemon, json!({"pid": live_pid}).to_string()),
        ("config/Antigravity IDE/code.lock", live_pid.to_string()),
        (&format!("{STATE_DATABASE}-shm"), String::new()),
    ] {
        let sandbox = create_indexed_sandbox(IDE);
        let marker = sandbox.write_file(marker, content);
        sandbox.assert_move_refused(IDE, FIRST_ID, "session_open");
        assert_eq!(run_failing_write(&sandbox, IDE, &[]), "locked");
        fs::remove_file(marker).unwrap();
        sandbox.write_file(daemon, json!({"pid": 0x3fff_fff0}).to_string());
        sandbox.seed_session(IDE, "A");
    }
}
