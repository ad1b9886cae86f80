use std::fs::{self, File};

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_string, list_files};
use crate::fixtures::Case;

const PARENT_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const FORK_ID: &str = "cccccccc-cccc-4ccc-8ccc-cccccccccccc";
const STATE_DATABASE: &str = ".codex/state_5.sqlite";

fn create_fork_sandbox() -> Sandbox {
    Case::find("codex", "family").create_sandbox()
}

fn query_string(sandbox: &Sandbox, database: &str, sql: &str) -> String {
    Connection::open(sandbox.join_home(database)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_new_thread_has_a_picker_row_with_the_configured_provider() {
    let sandbox = Sandbox::with_agents(&["codex"]);
    sandbox.write_file(".codex/session_index.jsonl", r#"{"id":"x","thread_name":"no final newline"}"#);
    sandbox.seed_session("codex", "Apples");
    let row =
        "SELECT concat_ws('|', source, model_provider, name, preview, history_mode, model, created_at) FROM threads";
    assert_eq!(
        query_string(&sandbox, STATE_DATABASE, row),
        "cli|own|Apples|Count the 苹果 on the shelf.|paginated|1796119200"
    );
    assert_eq!(sandbox.read_contents()[".codex/session_index.jsonl"].len(), 2);
}

#[test]
fn a_home_that_was_never_started_gets_a_legacy_rollout_and_no_database() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("codex", "Apples");
    assert_eq!(sandbox.show_session("codex", &id)["title"], "Apples");
    assert_eq!(sandbox.find_paths_containing("\"user_message\"").len(), 1);
    assert!(!sandbox.join_home(STATE_DATABASE).exists());
}

#[test]
fn the_live_database_is_the_highest_generation_in_the_configured_directory() {
    let mut sandbox = Sandbox::with_agents(&["codex"]);
    let state = fs::read(sandbox.join_home(STATE_DATABASE)).unwrap();
    for name in [".codex/sqlite/state_5.sqlite", "db/state_4.sqlite", "db/state_10.sqlite"] {
        let copy = fs::File::options().write(true).open(sandbox.write_file(name, &state)).unwrap();
        copy.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let database = |sandbox: &Sandbox| {
        get_string(&sandbox.seed_dialogue("codex", "A", &build_default_dialogue())["native_store"]["database"])
    };
    assert_eq!(database(&sandbox), sandbox.join_home(STATE_DATABASE).to_str().unwrap());
    let directory = sandbox.join_home("db");
    assert_eq!(
        database(sandbox.set_variable("CODEX_SQLITE_HOME", &directory)),
        directory.join("state_10.sqlite").to_str().unwrap()
    );
}

#[test]
fn an_unknown_required_column_is_refused() {
    let sandbox = Sandbox::with_agents(&["codex"]);
    sandbox.execute_sql(STATE_DATABASE, "ALTER TABLE threads ADD COLUMN tenant TEXT NOT NULL");
    let (before, file) = (sandbox.read_files(), sandbox.write_dialogue_file("a", "A", &build_default_dialogue()));
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "codex", "--apply"])["code"], "unknown_schema");
    assert_eq!(sandbox.read_files(), before);
}

#[test]
fn compressed_rollouts_are_read_and_an_uncompressed_duplicate_is_not_listed() {
    let sandbox = create_fork_sandbox();
    let expected = extract_messages(&sandbox.show_session("codex", FORK_ID));
    for (index, path) in list_files(&sandbox.join_home(".codex/sessions")).into_iter().enumerate() {
        fs::write(path.with_extension("jsonl.zst"), zstd::encode_all(File::open(&path).unwrap(), 0).unwrap()).unwrap();
        if index != 1 {
            fs::remove_file(path).unwrap();
        }
    }
    assert_eq!(
        (sandbox.list_ids("codex").len(), extract_messages(&sandbox.show_session("codex", FORK_ID))),
        (2, expected)
    );
}

#[test]
fn a_missing_base_is_an_error_and_not_a_shorter_history() {
    let sandbox = create_fork_sandbox();
    fs::remove_file(&list_files(&sandbox.join_home(".codex/sessions"))[0]).unwrap();
    assert!(
        get_string(&sandbox.run_error(&["show", "--session", FORK_ID, "--json"])["error"]).contains("which is missing")
    );
}

#[test]
fn a_batch_moves_the_fork_first_and_one_undo_restores_all() {
    let sandbox = create_fork_sandbox();
    let before = sandbox.read_contents();
    let args = ["convert", "--from", "codex", "--to", "pi", "--cwd", ".", "--move", "--apply"];
    assert_eq!(sandbox.run_ok(&args[..8])["count"], 2);
    assert!(get_string(&sandbox.run_ok(&args)["results"][0]["source"]).contains(FORK_ID));
    assert_eq!(sandbox.read_contents().keys().filter(|name| name.starts_with(".codex")).count(), 2);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), before);
}

#[test]
fn a_fork_is_not_restored_without_its_parent() {
    let sandbox = create_fork_sandbox();
    let fork = get_string(&sandbox.convert_session("codex", FORK_ID, "pi", &["--cwd", ".", "--move"])["operation"]);
    sandbox.convert_session("codex", PARENT_ID, "pi", &["--cwd", ".", "--move"]);
    sandbox.run_error(&["undo", &fork, "--apply"]);
    assert_eq!(sandbox.list_ids("pi").len(), 2);
    sandbox.run_ok(&["undo", "--apply"]);
    sandbox.run_ok(&["undo", &fork, "--apply"]);
    assert_eq!((sandbox.list_ids("pi").len(), sandbox.list_ids("codex").len()), (0, 2));
}

#[test]
fn undo_renumbers_rows_whose_ids_the_client_has_reused() {
    let (sandbox, database) = (create_fork_sandbox(), ".codex/turn_metadata_1.sqlite");
    sandbox.convert_session("codex", FORK_ID, "pi", &["--cwd", ".", "--move"]);
    sandbox
        .execute_sql(database, "INSERT INTO turns VALUES (2, 'newer'); INSERT INTO facts VALUES (2, 'of the newer')");
    sandbox.run_ok(&["undo", "--apply"]);
    let joined_sql = "SELECT group_concat(substr(rollout, 1, 1) || ' ' || payload, ', ' ORDER BY id) FROM turns JOIN facts ON turn = id";
    assert_eq!(query_string(&sandbox, database, joined_sql), "b of the trunk, n of the newer, c of the fork");
}

#[test]
fn an_older_file_of_a_thread_is_not_moved_by_its_path() {
    let sandbox = create_fork_sandbox();
    let older = list_files(&sandbox.join_home(".codex/sessions")).remove(0);
    assert_eq!(
        sandbox.run_error(&["convert", older.to_str().unwrap(), "--to", "pi", "--cwd", ".", "--move", "--apply"])["code"],
        "has_dependents"
    );
}

#[test]
fn an_open_thread_queued_input_and_a_locked_database_stop_a_move() {
    let mut sandbox = create_fork_sandbox();
    let lock = File::create(sandbox.join_home(&format!(".codex/thread-writer-locks/{FORK_ID}.lock"))).unwrap();
    lock.lock().unwrap();
    sandbox.assert_move_refused("codex", FORK_ID, "session_open");
    crate::common::release_lock(lock);

    sandbox.execute_sql(".codex/queue_1.sqlite", &format!("INSERT INTO queued_items VALUES ('1', '{FORK_ID}')"));
    sandbox.assert_move_refused("codex", FORK_ID, "queued_input");
    sandbox.execute_sql(".codex/queue_1.sqlite", "DELETE FROM queued_items");

    let client = Connection::open(sandbox.join_home(".codex/thread_history_1.sqlite")).unwrap();
    client.execute_batch("BEGIN IMMEDIATE").unwrap();
    let args = ["convert", "--session", FORK_ID, "--to", "pi", "--cwd", ".", "--move", "--apply"];
    assert_eq!(sandbox.run_error(&args)["code"], "locked");
    if cfg!(unix) {
        assert_eq!(sandbox.run_error(&args[..8])["code"], "locked");
    }
    drop(client);
    assert_eq!(sandbox.list_ids("codex").len(), 2);

    sandbox.set_variable("CODEX_THREAD_ID", FORK_ID).assert_move_refused("codex", FORK_ID, "session_open");
}

#[test]
fn rows_that_are_only_in_the_wal_are_read_without_changing_a_byte() {
    let sandbox = create_fork_sandbox();
    let client = Connection::open(sandbox.join_home(STATE_DATABASE)).unwrap();
    client.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    client.execute_batch("UPDATE threads SET name = 'Renamed'").unwrap();
    drop(client);
    for _ in ["with the -shm file", "without it"] {
        let before = sandbox.read_files();
        assert_eq!(sandbox.show_session("codex", FORK_ID)["title"], "Renamed");
        sandbox.run_ok(&["convert", "--session", FORK_ID, "--to", "codex", "--cwd", ".", "--move"]);
        assert!(sandbox.read_files() == before);
        let _ = fs::remove_file(sandbox.join_home(".codex/state_5.sqlite-shm"));
    }
}

#[test]
fn move_deletes_and_undo_restores_the_desktop_catalog_row() {
    let (sandbox, database) = (create_fork_sandbox(), ".codex/sqlite/codex-dev.db");
    sandbox.write_file(database, "");
    sandbox.execute_sql(
        database,
        &format!("CREATE TABLE catalog (thread_id); INSERT INTO catalog VALUES ('{FORK_ID}'), ('other')"),
    );
    let threads =
        || query_string(&sandbox, database, "SELECT group_concat(thread_id, ' ' ORDER BY thread_id) FROM catalog");
    sandbox.convert_session("codex", FORK_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(threads(), "other");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(threads(), format!("{FORK_ID} other"));
}

#[test]
fn response_items_have_no_ids_that_a_provider_could_reject() {
    let sandbox = Sandbox::with_agents(&["codex"]);
    let rollout =
        fs::read_to_string(get_string(&sandbox.seed_dialogue("codex", "A", &build_default_dialogue())["target"]))
            .unwrap();
    let lines = rollout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let items = lines.filter(|line| line["type"] == "response_item");
    assert_eq!(Vec::from_iter(items.map(|item| item["payload"].get("id").is_some())), [false; 4]);
}

#[test]
fn an_import_is_registered_in_the_state_database_with_the_newest_thread() {
    let sandbox = Sandbox::with_agents(&["codex"]);
    let empty = std::fs::read(sandbox.join_home(".codex/state_5.sqlite")).unwrap();
    sandbox.seed_session("codex", "Earlier");
    sandbox
        .write_file(".codex/sqlite/state_5.sqlite", std::fs::read(sandbox.join_home(".codex/state_5.sqlite")).unwrap());
    sandbox.write_file(".codex/state_5.sqlite", empty);
    let matching_paths = sandbox.find_paths_containing(&sandbox.seed_session("codex", "Later"));
    let tables: Vec<&String> = matching_paths.iter().filter(|name| name.ends_with(":threads")).collect();
    assert_eq!(tables, [".codex/sqlite/state_5.sqlite:threads"]);
}

#[test]
fn the_newest_thread_is_found_by_its_last_message_although_all_file_times_are_later() {
    let sandbox = Sandbox::new();
    for index in 0..600 {
        let id = format!("00000000-0000-4000-8000-{index:012}");
        let timestamp = format!("{}-01-01T00:00:00Z", if index == 0 { 2025 } else { 2024 });
        let header = json!({"timestamp": timestamp, "type": "session_meta", "payload": {"id": id, "cwd": "/shop"}});
        let payload = json!({"type": "user_message", "message": "Hello."});
        let prompt = json!({"timestamp": timestamp, "type": "event_msg", "payload": payload});
        let path = format!(".codex/sessions/2024/01/01/rollout-2024-01-01T00-00-00-{id}.jsonl");
        sandbox.write_file(&path, format!("{header}\n{prompt}\n"));
    }
    let listed = sandbox.run_ok(&["list", "--brief", "--from", "codex", "--limit", "1"]);
    assert_eq!(listed["results"][0]["updated"], "2025-01-01T00:00:00Z");
}
