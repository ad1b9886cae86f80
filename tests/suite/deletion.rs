//! No command deletes a copy of a conversation unless another complete copy that does not expire exists.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use data_encoding::HEXLOWER;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{Sandbox, build_default_dialogue, get_string, list_files};

const UNDO_ARGS: [&str; 2] = ["undo", "--apply"];
const PURGE_ARGS: [&str; 2] = ["purge", "--apply"];

fn append_line(path: impl AsRef<Path>, record: &Value) {
    let log = fs::read_to_string(&path).unwrap_or_default();
    fs::write(path, format!("{log}{record}\n")).unwrap();
}

fn read_last_record(path: impl AsRef<Path>) -> Value {
    serde_json::from_str(fs::read_to_string(path).unwrap().lines().last().unwrap()).unwrap()
}

fn get_journal_path(sandbox: &Sandbox) -> PathBuf {
    sandbox.env().asb_home().join("journal.jsonl")
}

fn list_backup_files(sandbox: &Sandbox) -> Vec<PathBuf> {
    list_files(&sandbox.env().asb_home().join("set-aside"))
}

/// Removes the journal and record keys that release 0.1.0 did not store.
fn downgrade_journal(sandbox: &Sandbox) {
    let mut journal = String::new();
    for line in fs::read_to_string(get_journal_path(sandbox)).unwrap().lines() {
        let mut line: Value = serde_json::from_str(line).unwrap();
        if let Some(Value::Object(operation)) = line.pointer_mut("/event/operation") {
            operation.remove("fingerprints");
        }
        journal += &format!("{line}\n");
    }
    fs::write(get_journal_path(sandbox), journal).unwrap();
    for path in list_backup_files(sandbox).into_iter().filter(|path| path.ends_with("record.json")) {
        let mut record: serde_json::Map<String, Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        record.retain(|key, _| !["checksums", "rows_xxh3", "operation"].contains(&key.as_str()));
        fs::write(path, json!(record).to_string()).unwrap();
    }
}

fn assert_recently_modified(path: &str) {
    let age = fs::metadata(path).unwrap().modified().unwrap().elapsed().unwrap();
    assert!(age.as_secs() < 600, "{path} was modified {age:?} ago");
}

/// Moves a new session, and returns its ID with the result of the move.
fn move_new_session(sandbox: &Sandbox, from: &str, to: &str) -> (String, Value) {
    let id = sandbox.seed_session(from, "Apples");
    let moved = sandbox.convert_session(from, &id, to, &["--move"]);
    (id, moved)
}

#[test]
fn undo_keeps_a_copy_whose_source_was_overwritten() {
    for is_old_journal in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.seed_session("pi", "Apples");
        if is_old_journal {
            downgrade_journal(&sandbox);
        }
        sandbox.write_dialogue_file("seed", "Apples", &json!([{"role": "user", "text": "Another conversation."}]));
        assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "possible_loss");
        assert_eq!(sandbox.list_ids("pi").len(), 1);
    }
}

#[test]
fn undo_removes_a_copy_whose_source_has_grown() {
    for is_old_journal in [false, true] {
        let sandbox = Sandbox::new();
        let id = sandbox.seed_session("pi", "Apples");
        sandbox.convert_session("pi", &id, "claude", &["--redact", "--tool-notes", "--max-context", "1000"]);
        sandbox.continue_in_pi(&id);
        if is_old_journal {
            downgrade_journal(&sandbox);
        }
        assert_eq!(sandbox.run_ok(&UNDO_ARGS)["results"][0]["target_fate"], "removed");
    }
}

#[test]
fn the_source_digest_does_not_depend_on_the_options() {
    let sandbox = Sandbox::new();
    let text = format!("password=Zx81kQp02LmW {}", "word ".repeat(200));
    let turns = ["user", "assistant"].repeat(10).into_iter().map(|role| json!({"role": role, "text": text}));
    sandbox.seed_dialogue("pi", "Apples", &turns.collect());
    let id = sandbox.list_ids("pi").remove(0);
    for flags in [&[][..], &["--max-context", "1000"], &["--redact"], &["--handoff"]] {
        sandbox.convert_session("pi", &id, "claude", &[flags, &["--again"]].concat());
    }
    let journal = fs::read_to_string(get_journal_path(&sandbox)).unwrap();
    let lines = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let operations: Vec<Value> = lines.filter_map(|line| line.pointer("/event/operation").cloned()).collect();
    assert_eq!(operations.len(), 5);
    for operation in &operations {
        assert_eq!(operation["fingerprints"]["source_digest"], operations[0]["digest"]);
    }
    assert_ne!(operations[2]["digest"], operations[0]["digest"]);
    assert_ne!(operations[3]["digest"], operations[0]["digest"]);
}

#[test]
fn undo_keeps_a_target_with_a_new_title_or_a_shell_command() {
    let shell_command = json!({"role": "bashExecution", "command": "make", "output": "ok"});
    for mut entry in
        [json!({"type": "session_info", "name": "Renamed"}), json!({"type": "message", "message": shell_command})]
    {
        let sandbox = Sandbox::new();
        let path = get_string(&sandbox.seed_dialogue("pi", "Apples", &build_default_dialogue())["target"]);
        entry["id"] = "new".into();
        entry["parentId"] = read_last_record(&path)["id"].clone();
        append_line(&path, &entry);
        assert_eq!(sandbox.run_ok(&UNDO_ARGS)["results"][0]["target_fate"], "kept");
    }
    for (agent, database, rename_statement) in [
        ("codex", ".codex/state_5.sqlite", "UPDATE threads SET name = 'Renamed'"),
        ("hermes", ".hermes/state.db", "UPDATE sessions SET title = 'Renamed'"),
    ] {
        for is_old_journal in [false, true] {
            let sandbox = Sandbox::with_agents(&[agent]);
            sandbox.seed_session(agent, "Apples");
            sandbox.execute_sql(database, rename_statement);
            if is_old_journal {
                downgrade_journal(&sandbox);
            }
            assert_eq!(sandbox.run_ok(&UNDO_ARGS)["results"][0]["target_fate"], "kept", "{agent}");
        }
    }
}

#[test]
fn undo_merges_saved_rows_with_those_that_an_open_client_wrote() {
    let sandbox = Sandbox::with_agents(&["hermes"]);
    let (id, _) = move_new_session(&sandbox, "hermes", "pi");
    let mut expected = sandbox.read_dialogues("pi").into_values().next().unwrap();
    let insert_message =
        format!("INSERT INTO messages (session_id, role, content, timestamp) VALUES ('{id}', 'user', 'More', 2e9);");
    sandbox.execute_sql(
        ".hermes/state.db",
        &format!(
            "INSERT INTO sessions (id, source, started_at) VALUES ('{id}', 'unknown', 2e9); {}",
            insert_message.repeat(9)
        ),
    );
    sandbox.run_ok(&UNDO_ARGS);
    expected.extend(vec![("user".into(), "More".into(), 0); 9]);
    assert_eq!(sandbox.read_dialogues("hermes")[&id], expected);
    assert_eq!(sandbox.show_session("hermes", &id)["title"], "Apples");
}

#[test]
fn undo_keeps_both_copies_when_the_database_is_missing_or_a_backup_is_truncated() {
    let sandbox = Sandbox::with_agents(&["hermes"]);
    let (_, moved) = move_new_session(&sandbox, "hermes", "pi");
    fs::remove_file(sandbox.join_home(".hermes/state.db")).unwrap();
    let error = get_string(&sandbox.run_error(&UNDO_ARGS)["error"]);
    assert!(
        error.contains(&get_string(&moved["set_aside"]["path"])) && error.contains(&get_string(&moved["target"])),
        "{error}"
    );

    let sandbox = Sandbox::new();
    move_new_session(&sandbox, "claude", "pi");
    let backup = list_backup_files(&sandbox).remove(0);
    fs::write(&backup, fs::read_to_string(&backup).unwrap().lines().next().unwrap()).unwrap();
    assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "verification");
    assert!(backup.exists());
    assert!(sandbox.list_ids("claude").is_empty());
    assert_eq!(sandbox.list_ids("pi").len(), 1);
}

#[test]
fn undo_merges_only_a_continuation_and_purge_keeps_its_header() {
    let sandbox = Sandbox::new();
    let unrelated =
        fs::read(get_string(&sandbox.seed_dialogue("pi", "Other", &build_default_dialogue())["target"])).unwrap();
    let (id, moved) = move_new_session(&sandbox, "pi", "codex");
    let source_path = get_string(&moved["source"]);
    fs::write(&source_path, &unrelated).unwrap();
    assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "exists");
    assert_eq!(fs::read(&source_path).unwrap(), unrelated);

    fs::remove_file(&source_path).unwrap();
    let parent = read_last_record(list_backup_files(&sandbox).remove(0))["id"].clone();
    let message = json!({"role": "user", "content": "After the move."});
    append_line(&source_path, &json!({"type": "message", "id": "new", "parentId": parent, "message": message}));
    assert_eq!(sandbox.run_error(&PURGE_ARGS)["code"], "possible_loss");
    sandbox.run_ok(&UNDO_ARGS);
    assert_eq!(sandbox.read_dialogues("pi")[&id].len(), 6);
}

#[test]
fn a_move_can_be_undone_after_any_truncation_of_the_journal() {
    for (kept_line_count, is_old_journal) in (0..6).flat_map(|count| [(count, false), (count, true)]) {
        let sandbox = Sandbox::new();
        let (id, _) = move_new_session(&sandbox, "claude", "pi");
        if is_old_journal {
            downgrade_journal(&sandbox);
        }
        let journal = fs::read_to_string(get_journal_path(&sandbox)).unwrap();
        let truncated: String = journal.split_inclusive('\n').take(kept_line_count).collect();
        fs::write(
            get_journal_path(&sandbox),
            truncated + "{\"schema_version\":1,\"event\":{\"st\n{\"schema_version\":1}\n",
        )
        .unwrap();
        sandbox.run_ok(&["recover"]);
        assert_eq!(sandbox.list_ids("pi").len(), 1);
        if sandbox.list_ids("claude").is_empty() {
            assert_eq!(sandbox.run_ok(&["history"])["results"][0]["status"], "moved");
            sandbox.run_ok(&UNDO_ARGS);
        }
        assert_eq!(sandbox.read_dialogues("claude")[&id].len(), 5, "{kept_line_count} lines");
    }
}

#[test]
fn recovery_keeps_the_target_of_a_purged_move_whose_journal_is_truncated() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("only", "Apples", &build_default_dialogue());
    sandbox.run_ok(&["convert", &file, "--to", "pi", "--move", "--purge", "--apply"]);
    let journal = fs::read_to_string(get_journal_path(&sandbox)).unwrap();
    fs::write(get_journal_path(&sandbox), journal.lines().next().unwrap()).unwrap();
    sandbox.run_ok(&["recover"]);
    assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "not_found");
    assert_eq!(sandbox.list_ids("pi").len(), 1);
}

#[test]
fn purge_keeps_an_original_whose_copy_will_expire() {
    for (agent, settings_path, no_expiry_settings) in [
        ("claude", ".claude/settings.json", json!({"cleanupPeriodDays": 3650})),
        ("gemini", ".gemini/settings.json", json!({"general": {"sessionRetention": {"enabled": false}}})),
    ] {
        let sandbox = Sandbox::new();
        let id = sandbox.seed_session("pi", "Apples");
        let args = ["convert", "--session", &id, "--to", agent, "--move", "--purge", "--apply"];
        assert_eq!(sandbox.run_error(&args)["code"], "possible_loss");
        assert!(sandbox.list_ids(agent).is_empty());
        sandbox.convert_session("pi", &id, agent, &["--move"]);
        assert_eq!(sandbox.run_error(&PURGE_ARGS)["code"], "possible_loss");
        sandbox.write_file(settings_path, no_expiry_settings.to_string());
        assert_eq!(sandbox.run_ok(&PURGE_ARGS)["count"], 1);
    }
}

#[test]
fn a_reused_copy_gets_a_new_timestamp_and_can_still_be_undone() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "Apples");
    let path = get_string(&sandbox.convert_session("pi", &id, "claude", &[])["target"]);
    fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(sandbox.convert_session("pi", &id, "claude", &["--move"])["target"], path);
    assert_recently_modified(&path);
    assert_eq!(sandbox.run_ok(&UNDO_ARGS)["results"][0]["target_fate"], "removed");

    let path = get_string(&sandbox.convert_session("pi", &id, "gemini", &[])["target"]);
    append_line(&path, &json!({"$set": {"lastUpdated": "2020-01-01T00:00:00.000Z"}}));
    assert_eq!(sandbox.convert_session("pi", &id, "gemini", &[])["status"], "already-copied");
    assert!(get_string(&read_last_record(&path)["$set"]["lastUpdated"]).as_str() > "2026");
}

#[test]
fn undo_updates_the_mtime_of_an_original_that_is_past_its_retention() {
    let sandbox = Sandbox::new();
    let (_, moved) = move_new_session(&sandbox, "claude", "pi");
    let backup = fs::File::options().write(true).open(list_backup_files(&sandbox).remove(0)).unwrap();
    backup.set_modified(std::time::UNIX_EPOCH).unwrap();
    drop(backup);
    assert_eq!(sandbox.run_ok(&UNDO_ARGS)["results"][0]["target_fate"], "removed");
    assert_recently_modified(&get_string(&moved["source"]));
}

#[test]
fn purge_needs_force_when_user_content_is_not_carried() {
    let sandbox = Sandbox::new();
    let dialogue =
        json!([{"role": "user", "text": "See this.", "images": [{"mime": "image/png", "data": "aGVsbG8="}]}]);
    let file = sandbox.write_dialogue_file("image", "Image", &dialogue);
    let args = ["convert", &file, "--to", "pi", "--move", "--apply", "--purge"];
    let error = sandbox.run_error(&args);
    assert_eq!(error["code"], "possible_loss");
    assert!(get_string(&error["error"]).contains("context:image"), "{error}");
    sandbox.run_ok(&args[..6]);
    assert_eq!(sandbox.run_error(&PURGE_ARGS)["code"], "possible_loss");
    downgrade_journal(&sandbox);
    assert_eq!(sandbox.run_error(&PURGE_ARGS)["code"], "possible_loss");
    assert_eq!(sandbox.run_ok(&["purge", "--force", "--apply"])["count"], 1);
}

#[test]
fn the_first_original_in_a_chain_of_moves_can_be_purged_while_the_last_copy_exists() {
    for first_agent in ["codex", "hermes", "opencode"] {
        let sandbox = Sandbox::with_agents(&[first_agent]);
        let (_, first) = move_new_session(&sandbox, first_agent, "claude");
        let second = sandbox.convert_session("claude", &get_string(&first["session_id"]), "pi", &["--move", "--purge"]);
        let target = PathBuf::from(get_string(&second["target"]));
        fs::rename(&target, sandbox.join_scratch("renamed")).unwrap();
        assert_eq!(sandbox.run_error(&PURGE_ARGS)["code"], "possible_loss", "{first_agent}");
        fs::rename(sandbox.join_scratch("renamed"), &target).unwrap();
        assert_eq!(sandbox.run_ok(&PURGE_ARGS)["results"][0]["operation"], first["operation"], "{first_agent}");
    }
}

#[test]
fn a_copy_is_reused_only_with_the_same_title_and_model() {
    let sandbox = Sandbox::new();
    let secret_title = format!("Rotate ghp_{}", "a1B2".repeat(9));
    let model_flags = ["--provider", "p", "--model", "m"];
    for (title, flags, expected_status) in [
        (secret_title.as_str(), &[][..], "copied"),
        (&secret_title, &["--redact"], "copied"),
        (&secret_title, &model_flags, "copied"),
        (&secret_title, &model_flags, "already-copied"),
        ("Renamed", &model_flags, "copied"),
    ] {
        let file = sandbox.write_dialogue_file("same", title, &build_default_dialogue());
        let report = sandbox.run_ok(&[&["convert", &file, "--to", "pi", "--apply"], flags].concat());
        assert_eq!(report["results"][0]["status"], expected_status, "{flags:?}");
    }
}

#[test]
fn purge_removes_the_text_from_full_text_segments_and_the_write_ahead_log() {
    const SECRET: &str = "zq8xk2mp9vl4nr7tw3yb5cd1";
    for has_open_reader in [false, true] {
        let sandbox = Sandbox::with_agents(&["hermes"]);
        let client = rusqlite::Connection::open(sandbox.join_home(".hermes/state.db")).unwrap();
        client
            .execute_batch(
                "PRAGMA journal_mode = WAL; CREATE VIRTUAL TABLE terms USING fts5(content);
                 CREATE TRIGGER terms_insert AFTER INSERT ON messages BEGIN INSERT INTO terms (rowid, content) VALUES (new.id, new.content); END;
                 CREATE TRIGGER terms_delete AFTER DELETE ON messages BEGIN DELETE FROM terms WHERE rowid = old.id; END;",
            )
            .unwrap();
        let id = get_string(
            &sandbox.seed_dialogue("hermes", "Key", &json!([{"role": "user", "text": SECRET}]))["session_id"],
        );
        if has_open_reader {
            client.execute_batch("BEGIN; SELECT count(*) FROM messages").unwrap();
        }
        let moved = sandbox.convert_session("hermes", &id, "pi", &["--move", "--purge"]);
        assert_eq!(moved["warnings"].to_string().contains("text_may_remain"), has_open_reader);
        let has_secret = |path: &PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(SECRET);
        assert_eq!(list_files(&sandbox.join_home(".hermes")).iter().any(has_secret), has_open_reader);
    }
}

/// Not a test: the next test runs it as a fake client, which waits until its standard input is closed.
#[test]
#[ignore = "started by another test"]
fn wait_for_end_of_input() {
    println!("started");
    std::io::read_to_string(std::io::stdin()).unwrap();
}

#[test]
fn a_client_that_runs_in_the_session_directory_blocks_a_move_and_an_undo_unless_forced() {
    use std::io::BufRead;
    use std::process::Stdio;
    for agent in ["pi", "hermes", "kimi", "gemini", "grok"] {
        let sandbox = Sandbox::with_agents(&[agent]);
        let id = sandbox.seed_session(agent, "Apples");
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let program = directory.path().join(agent).with_extension(std::env::consts::EXE_EXTENSION);
        fs::hard_link(std::env::current_exe().unwrap(), &program).unwrap();
        let mut command = sandbox.build_program_command(&program);
        command
            .args(["--ignored", "--nocapture", "wait_for_end_of_input"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut client = command.spawn().unwrap();
        let mut output = std::io::BufReader::new(client.stdout.take().unwrap()).lines();
        assert!(output.any(|line| line.unwrap().contains("started")));

        sandbox.assert_move_refused(agent, &id, "session_open");
        assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "session_open", "{agent}");
        assert_eq!(sandbox.run_ok(&["undo", "--force"])["results"][0]["target_fate"], "removed", "{agent}");
        assert_eq!(sandbox.convert_session(agent, &id, "claude", &["--move", "--force"])["status"], "moved");
        client.wait().unwrap();
    }
}

#[test]
fn saved_rows_are_verified_by_either_checksum() {
    for has_sha256 in [false, true] {
        let sandbox = Sandbox::with_agents(&["opencode"]);
        let id = sandbox.seed_session("opencode", "Title");
        sandbox.convert_session("opencode", &id, "pi", &["--move"]);
        let rows_path = list_backup_files(&sandbox).into_iter().find(|path| path.ends_with("rows.sqlite")).unwrap();
        let rows = fs::read(&rows_path).unwrap();
        if has_sha256 {
            let record_path = rows_path.with_file_name("record.json");
            let mut record: Value = serde_json::from_slice(&fs::read(&record_path).unwrap()).unwrap();
            record.as_object_mut().unwrap().remove("rows_xxh3").unwrap();
            record["rows_checksum"] = json!({"size": rows.len(), "sha256": HEXLOWER.encode(&Sha256::digest(&rows))});
            fs::write(record_path, record.to_string()).unwrap();
        }
        let mut corrupt_rows = rows.clone();
        *corrupt_rows.last_mut().unwrap() ^= 1;
        fs::write(&rows_path, corrupt_rows).unwrap();
        assert!(sandbox.run_error(&UNDO_ARGS).to_string().contains("differs from the checksum"));
        fs::write(&rows_path, rows).unwrap();
        sandbox.run_ok(&UNDO_ARGS);
        assert!(sandbox.list_ids("opencode").contains(&id));
    }
}

#[test]
fn the_temporary_copy_of_a_killed_command_is_deleted_by_the_next() {
    let mut sandbox = Sandbox::new();
    let temp_directory = sandbox.create_temp_directory();
    let list_copies = || Vec::from_iter(list_files(&temp_directory).into_iter().filter(|path| path.ends_with("stdin")));
    // It waits for the end of its input, with the copy open.
    let mut child = sandbox.build_command(&["show", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    while list_copies().is_empty() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    let run_other_command = || sandbox.build_command(&["show", "-"]).stdin(Stdio::null()).output().unwrap();
    run_other_command();
    assert_eq!(list_copies().len(), 1);
    child.kill().unwrap();
    child.wait().unwrap();
    run_other_command();
    assert_eq!(fs::read_dir(&temp_directory).unwrap().count(), 0);
}
