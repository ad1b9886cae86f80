use serde_json::json;

use crate::common::{Sandbox, get_string};
use crate::fixtures::Case;

const DATABASE: &str = ".local/share/goose/sessions/sessions.db";
const REUSED_ID: &str = "20261201_1";

#[test]
fn a_database_row_takes_precedence_over_its_imported_log() {
    let mut sandbox = Case::find("goose", "database").create_sandbox();
    for id in ["20261201_1", "20250101_090000"] {
        sandbox.write_file(&format!("root/data/sessions/{id}.jsonl"), r#"{"working_dir":"/old","description":"Log"}"#);
    }
    sandbox.execute_sql("sessions.db", "ALTER TABLE sessions DROP name; ALTER TABLE messages DROP metadata_json");
    std::fs::rename(sandbox.join_home("sessions.db"), sandbox.join_home("root/data/sessions/sessions.db")).unwrap();
    let root = sandbox.join_home("root");
    assert_eq!(sandbox.set_variable("GOOSE_PATH_ROOT", root).list_ids("goose"), ["20250101_090000", "20261201_1"]);
    assert_eq!(sandbox.show_session("goose", "20261201_1")["title"], "Apples");
}

#[test]
fn a_rename_does_not_change_updated() {
    let sandbox = Case::find("goose", "database").create_sandbox();
    sandbox.execute_sql(
        "sessions.db",
        "INSERT INTO messages VALUES (101, '20261201_1', 'assistant', '[]', 1796000008, NULL);
         UPDATE sessions SET name = 'Pears', updated_at = '2027-01-01 00:00:00'",
    );
    let listing = sandbox.run_ok(&["list", sandbox.join_home("sessions.db").to_str().unwrap()]);
    assert!(listing["results"][0]["updated"].as_str().unwrap().starts_with("2026-11-30T00:53:28"));
}

/// Adds [`REUSED_ID`] and its sub-agent as the client does. All sessions are created in the same second.
fn insert_client_session(sandbox: &Sandbox, title: &str) {
    let cwd = sandbox.project_directory.display();
    let sql = format!(
        r#"INSERT INTO sessions (id, name, session_type, working_dir, created_at, parent_session_id) VALUES
             ('{REUSED_ID}', '{title}', 'user', '{cwd}', '2026-12-01 10:00:00', NULL),
             ('20261201_2', '{title} task', 'sub_agent', '{cwd}', '2026-12-01 10:00:00', '{REUSED_ID}');
           INSERT INTO messages (message_id, session_id, role, content_json, created_timestamp) VALUES
             ('{title}1', '{REUSED_ID}', 'user', '[{{"type":"text","text":"{title}?"}}]', 1796119200),
             ('{title}2', '20261201_2', 'user', '[{{"type":"text","text":"Count {title}."}}]', 1796119200),
             ('{title}3', '{REUSED_ID}', 'assistant', '[{{"type":"text","text":"{title}."}}]', 1796119201);
           INSERT INTO usage_ledger (session_id, model) VALUES ('{REUSED_ID}', '{title}')"#
    );
    sandbox.execute_sql(DATABASE, &sql);
}

fn query_lines(sandbox: &Sandbox, sql: &str) -> Vec<String> {
    let connection = rusqlite::Connection::open(sandbox.join_home(DATABASE)).unwrap();
    connection.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Asserts that the database has exactly the sessions `titles`, each with its own rows. Returns their IDs.
fn assert_sessions<const N: usize>(sandbox: &Sandbox, titles: [&str; N]) -> [String; N] {
    let sql = "SELECT concat_ws('|', name, (SELECT name FROM sessions AS parent WHERE id = sessions.parent_session_id),
                   (SELECT group_concat(message_id ORDER BY id) FROM messages WHERE session_id = sessions.id),
                   (SELECT group_concat(model) FROM usage_ledger WHERE session_id = sessions.id))
               FROM sessions ORDER BY name";
    let expected =
        titles.map(|title| [format!("{title}|{title}1,{title}3|{title}"), format!("{title} task|{title}|{title}2")]);
    assert_eq!(query_lines(sandbox, sql), expected.concat());
    assert_eq!(query_lines(sandbox, "SELECT role FROM messages").len(), 3 * N);
    titles.map(|title| query_lines(sandbox, &format!("SELECT id FROM sessions WHERE name = '{title}'")).remove(0))
}

fn create_sandbox_with_session(title: &str) -> Sandbox {
    let sandbox = Sandbox::with_agents_on_tmpfs(&["goose"]);
    insert_client_session(&sandbox, title);
    sandbox
}

fn write_backup(sandbox: &Sandbox) -> String {
    let directory = sandbox.join_scratch("backup").to_str().unwrap().to_owned();
    sandbox.run_ok(&["backup", "--from", "goose", "--output", &directory, "--apply"]);
    directory
}

#[test]
fn undo_keeps_the_id_if_it_is_unused() {
    let sandbox = create_sandbox_with_session("Apples");
    sandbox.write_file(&format!(".local/share/goose/sessions/{REUSED_ID}.jsonl"), r#"{"description":"Imported"}"#);
    let contents = sandbox.read_contents();
    sandbox.convert_session("goose", REUSED_ID, "pi", &["--move"]);
    assert_sessions(&sandbox, []);
    assert!(sandbox.list_ids("goose").is_empty());
    assert!(sandbox.run_ok(&["undo", "--apply"])["results"][0]["restored_id"].is_null());
    assert_eq!(sandbox.read_contents(), contents);
}

#[test]
fn undo_gives_a_new_id_to_a_session_whose_id_is_reused() {
    let sandbox = create_sandbox_with_session("Apples");
    sandbox.convert_session("goose", REUSED_ID, "pi", &["--move"]);
    insert_client_session(&sandbox, "Pears");
    let result = &sandbox.run_ok(&["undo", "--apply"])["results"][0];
    assert_eq!(assert_sessions(&sandbox, ["Apples", "Pears"]), [get_string(&result["restored_id"]), REUSED_ID.into()]);
    assert_eq!(result["target_fate"], "removed");
    // An earlier release must refuse the journal.
    let journal = std::fs::read_to_string(sandbox.env().asb_home().join("journal.jsonl")).unwrap();
    assert!(journal.starts_with(r#"{"schema_version":4,"#), "{journal}");
}

#[test]
fn a_session_with_a_reused_id_has_no_link_to_the_earlier_copies() {
    let sandbox = create_sandbox_with_session("Apples");
    let moved = sandbox.convert_session("goose", REUSED_ID, "pi", &["--move"]);
    let copy_id = get_string(&moved["session_id"]);
    insert_client_session(&sandbox, "Pears");
    assert!(sandbox.run_ok(&["list", "--from", "goose"])["results"][0]["superseded_by"].is_null());
    assert_eq!(sandbox.run_ok(&["tree", "--from", "goose", "--session", REUSED_ID])["count"], 2);
    let result = sandbox.convert_session("goose", REUSED_ID, "pi", &["--update"]);
    assert_eq!((&result["status"], &result["warnings"]), (&json!("copied"), &json!([])));

    // The earlier session is updated under its new ID.
    sandbox.continue_in_pi(&copy_id);
    let restored_id =
        &sandbox.run_ok(&["undo", &get_string(&moved["operation"]), "--apply"])["results"][0]["restored_id"];
    let result = sandbox.convert_session("pi", &copy_id, "goose", &["--update"]);
    assert_eq!((&result["status"], &result["session_id"]), (&json!("updated"), restored_id));
    assert_eq!(sandbox.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "reverted");
    assert_sessions(&sandbox, ["Apples", "Pears"]);
}

#[test]
fn an_update_is_undone_after_its_session_got_a_new_id() {
    let sandbox = create_sandbox_with_session("Apples");
    let copy_id = get_string(&sandbox.convert_session("goose", REUSED_ID, "pi", &[])["session_id"]);
    sandbox.continue_in_pi(&copy_id);
    let update = sandbox.convert_session("pi", &copy_id, "goose", &["--update"]);
    sandbox.run_ok(&["delete", "--from", "goose", "--session", REUSED_ID, "--apply"]);
    insert_client_session(&sandbox, "Pears");
    sandbox.run_ok(&["undo", "--apply"]);
    sandbox.run_ok(&["undo", &get_string(&update["operation"]), "--apply"]);
    assert_sessions(&sandbox, ["Apples", "Pears"]);
}

#[test]
fn a_restore_gives_a_new_id_once_and_is_undone() {
    let source = create_sandbox_with_session("Apples");
    let backup = write_backup(&source);
    let target = create_sandbox_with_session("Pears");
    let contents = target.read_contents();
    let result = &target.run_ok(&["restore", &backup, "--apply"])["results"][0];
    let [new_id, _] = assert_sessions(&target, ["Apples", "Pears"]);
    assert_eq!(result["warnings"][0]["code"], "id_reused");
    assert!(get_string(&result["warnings"][0]["message"]).ends_with(&new_id), "{result}");
    assert_eq!(target.run_ok(&["restore", &backup, "--apply"])["results"][0]["status"], "unchanged");
    target.run_ok(&["undo", "--apply"]);
    assert_eq!(target.read_contents(), contents);
}

#[test]
fn a_backup_keeps_each_session_that_has_had_an_id() {
    let source = create_sandbox_with_session("Apples");
    write_backup(&source);
    source.run_ok(&["delete", "--from", "goose", "--session", REUSED_ID, "--apply"]);
    insert_client_session(&source, "Pears");
    let backup = write_backup(&source);
    let target = Sandbox::with_agents(&["goose"]);
    for sandbox in [&target, &source] {
        sandbox.run_ok(&["restore", &backup, "--apply"]);
        assert_sessions(sandbox, ["Apples", "Pears"]);
    }
}

#[test]
#[cfg(debug_assertions)]
fn no_fault_of_an_undo_or_a_restore_changes_the_session_with_the_reused_id() {
    let sandbox = create_sandbox_with_session("Apples");
    let backup = write_backup(&sandbox);
    let operation = get_string(&sandbox.convert_session("goose", REUSED_ID, "pi", &["--move"])["operation"]);
    insert_client_session(&sandbox, "Pears");
    for args in [["undo", &operation, "--apply"], ["restore", &backup, "--apply"]] {
        sandbox.inject_faults(&args, |fault| {
            sandbox.run_ok(&["recover"]);
            sandbox.run(&args);
            assert_eq!(assert_sessions(&sandbox, ["Apples", "Pears"])[1], REUSED_ID, "{fault}");
        });
    }
}

#[test]
#[cfg(debug_assertions)]
fn recovery_finds_that_the_id_was_reused_after_a_fault() {
    let sandbox = create_sandbox_with_session("Apples");
    let cwd = sandbox.project_directory.to_str().unwrap();
    let deletion = ["delete", "--from", "goose", "--session", REUSED_ID, "--apply"];
    for args in [&deletion[..], &["relocate", cwd, "..", "--apply"]] {
        sandbox.inject_faults(args, |fault| {
            if sandbox.list_ids("goose").is_empty() {
                insert_client_session(&sandbox, "Pears");
                sandbox.run_ok(&["recover"]);
                sandbox.run(&["undo", "--apply"]);
                assert_eq!(assert_sessions(&sandbox, ["Apples", "Pears"])[1], REUSED_ID, "{fault}");
            }
        });
    }
}

#[test]
fn a_backup_has_no_credentials_of_an_extension() {
    let source = create_sandbox_with_session("Apples");
    source.execute_sql(
        DATABASE,
        r#"UPDATE sessions SET recipe_json = '{"title":"Recipe","extensions":[{"headers":{"Key":"SECRET"}}]}',
           extension_data = '{"todo.v0":"Count","enabled_extensions.v0":{"extensions":[{"envs":{"KEY":"SECRET"}}]}}'"#,
    );
    let target = Sandbox::with_agents(&["goose"]);
    target.run_ok(&["restore", &write_backup(&source), "--apply"]);
    let cells = query_lines(&target, "SELECT DISTINCT extension_data || recipe_json FROM sessions");
    assert_eq!(cells, [r#"{"todo.v0":"Count"}{"title":"Recipe"}"#]);
}

#[test]
fn a_new_session_has_the_configured_permission_mode() {
    let mut sandbox = Sandbox::with_agents(&["goose"]);
    let root = sandbox.join_home("root");
    std::fs::create_dir(&root).unwrap();
    std::fs::rename(sandbox.join_home(".local/share/goose"), root.join("data")).unwrap();
    sandbox.write_file("root/config/config.yaml", "\u{feff}other:\r\n  GOOSE_MODE: chat\r\nGOOSE_MODE: 'approve'\r\n");
    sandbox.set_variable("GOOSE_PATH_ROOT", &root).seed_session("goose", "Apples");
    std::fs::rename(root.join("data"), sandbox.join_home(".local/share/goose")).unwrap();
    assert_eq!(query_lines(&sandbox, "SELECT goose_mode FROM sessions"), ["approve"]);
}

#[test]
fn a_prompt_that_is_repeated_after_a_summary_is_not_taken_for_a_copy() {
    let sandbox = Sandbox::with_agents(&["goose"]);
    let dialogue = json!([
        {"role": "user", "text": "Again."}, {"role": "summary", "text": "So far."}, {"role": "user", "text": "Again."},
    ]);
    let id = get_string(&sandbox.seed_dialogue("goose", "Apples", &dialogue)["session_id"]);
    assert_eq!(sandbox.read_dialogues("goose")[&id].len(), 3);
}

#[test]
fn a_legacy_log_is_not_moved_or_deleted() {
    let sandbox = Sandbox::with_agents(&["goose"]);
    let header = json!({"working_dir": sandbox.project_directory, "description": "Log"});
    let prompt = json!({"role": "user", "created": 1, "content": [{"type": "text", "text": "Count."}]});
    sandbox.write_file(".local/share/goose/sessions/old.jsonl", format!("{header}\n{prompt}\n"));
    sandbox.assert_move_refused("goose", "old", "unsupported");
    let error = sandbox.run_error(&["delete", "--from", "goose", "--session", "old", "--apply"]);
    assert!(error.to_string().contains("a legacy JSONL log of Goose"), "{error}");
}

#[test]
fn a_copy_whose_operation_has_no_unique_id_is_not_repeated() {
    let sandbox = create_sandbox_with_session("Apples");
    sandbox.convert_session("goose", REUSED_ID, "pi", &[]);
    let journal_path = sandbox.env().asb_home().join("journal.jsonl");
    let journal = std::fs::read_to_string(&journal_path).unwrap();
    std::fs::write(&journal_path, journal.replace("unique_id", "unknown_key")).unwrap();
    assert_eq!(sandbox.convert_session("goose", REUSED_ID, "pi", &[])["status"], "already-copied");
}
