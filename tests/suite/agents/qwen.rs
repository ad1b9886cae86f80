use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::common::{Sandbox, build_default_dialogue, get_string};

fn seed_qwen_session(sandbox: &Sandbox) -> (String, PathBuf) {
    let result = sandbox.seed_dialogue("qwen", "A", &build_default_dialogue());
    (get_string(&result["session_id"]), get_string(&result["target"]).into())
}

#[test]
fn pid_file_blocks_move_only_while_its_process_is_alive() {
    let sandbox = Sandbox::new();
    let (id, _) = seed_qwen_session(&sandbox);
    let write_pid_file =
        |pid: u32| sandbox.write_file(".qwen/sessions/1.json", json!({"pid": pid, "sessionId": id}).to_string());
    write_pid_file(std::process::id());
    sandbox.assert_move_refused("qwen", &id, "session_open");
    write_pid_file(0x7fff_fff0);
    sandbox.convert_session("qwen", &id, "pi", &["--move"]);
}

#[test]
fn writer_lock_blocks_move_until_it_is_sealed() {
    let sandbox = Sandbox::new();
    let (id, _) = seed_qwen_session(&sandbox);
    let write_lock = |state: &str| {
        let record = json!({"pid": 0x7fff_fff0, "hostname": "another-machine", "state": state});
        sandbox.write_file(&format!(".qwen/tmp/session-writer-locks/{id}.lock"), record.to_string())
    };
    write_lock("active");
    sandbox.assert_move_refused("qwen", &id, "session_open");
    write_lock("sealed");
    sandbox.convert_session("qwen", &id, "pi", &["--move"]);
}

#[test]
fn current_session_is_not_moved() {
    let mut sandbox = Sandbox::new();
    let (id, _) = seed_qwen_session(&sandbox);
    sandbox.set_variable("QWEN_CODE_SESSION_ID", &id).assert_move_refused("qwen", "current", "session_open");
}

#[test]
fn archived_duplicate_is_listed_once_and_blocks_move() {
    let sandbox = Sandbox::new();
    let (id, file) = seed_qwen_session(&sandbox);
    let archive = file.with_file_name("archive");
    fs::create_dir(&archive).unwrap();
    fs::copy(&file, archive.join(file.file_name().unwrap())).unwrap();
    sandbox.assert_move_refused("qwen", &id, "possible_loss");
    assert_eq!(sandbox.list_ids("qwen"), [id]);
}

#[test]
fn runtime_directory_variable_overrides_the_setting() {
    let mut sandbox = Sandbox::new();
    sandbox.write_file(".qwen/settings.json", "{\n// Elsewhere.\n\"advanced\": {\"runtimeOutputDir\": \"~/set\"}}");
    assert!(seed_qwen_session(&sandbox).1.starts_with(sandbox.join_home("set/projects")));
    let (id, file) = seed_qwen_session(sandbox.set_variable("QWEN_RUNTIME_DIR", "near"));
    assert!(file.starts_with(sandbox.join_home("shop/near/projects")));

    sandbox.write_file(".qwen/sessions/1.json", json!({"pid": std::process::id(), "sessionId": id}).to_string());
    assert_eq!(sandbox.run_error(&["convert", file.to_str().unwrap(), "--to", "pi", "--move"])["code"], "session_open");
    assert_eq!(sandbox.list_ids("qwen"), [id]);
}

#[test]
fn files_of_a_batch_have_distinct_mtimes() {
    let sandbox = Sandbox::new();
    for number in 0..6 {
        sandbox.write_dialogue_file(&number.to_string(), "A", &build_default_dialogue());
    }
    let report =
        sandbox.run_ok(&["convert", sandbox.join_scratch("dialogues").to_str().unwrap(), "--to", "qwen", "--apply"]);
    let read_mtime_millis = |result: &serde_json::Value| {
        let modified = Path::new(&get_string(&result["target"])).metadata().unwrap().modified().unwrap();
        modified.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis()
    };
    assert_eq!(report["results"].as_array().unwrap().iter().map(read_mtime_millis).collect::<HashSet<_>>().len(), 6);
}
