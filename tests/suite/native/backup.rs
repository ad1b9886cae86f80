//! What a backup stores, over several runs.

use std::fs;

use serde_json::json;

use super::list_actions;
use crate::common::{Sandbox, extract_messages, get_string, list_files};
use crate::fixtures::Case;

fn list_archives(sandbox: &Sandbox) -> Vec<String> {
    let paths =
        list_files(sandbox.get_backup_path().as_ref()).into_iter().map(|path| path.to_str().unwrap().to_owned());
    paths.filter(|path| path.ends_with(".tar.zst")).collect()
}

fn count_stored_messages(sandbox: &Sandbox, input: &str, id: &str) -> usize {
    extract_messages(&sandbox.run_ok(&["show", input, "--session", id, "--format", "json"])).len()
}

#[test]
fn a_preview_writes_nothing() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    sandbox.seed_session("pi", "Apples");
    let report = sandbox.run_ok(&["backup", "--output", &sandbox.get_backup_path()]);
    assert_eq!([&report["results"][0]["status"], &report["results"][0]["action"]], ["preview", "stored"]);
    assert!(!sandbox.join_scratch("backup").exists());
}

#[test]
fn a_second_run_stores_only_what_changed_and_replaces_the_older_version() {
    let sandbox = Sandbox::with_agents(&["pi", "opencode"]);
    let id = sandbox.seed_session("pi", "Apples");
    sandbox.seed_session("pi", "Pears");
    sandbox.seed_session("opencode", "Plums");
    assert_eq!(list_actions(&sandbox.run_backup()), ["stored"; 3]);
    let read_files = || {
        Vec::from_iter(
            list_files(sandbox.get_backup_path().as_ref())
                .iter()
                .map(|path| fs::metadata(path).unwrap().modified().unwrap()),
        )
    };
    let first_times = read_files();
    assert_eq!(list_actions(&sandbox.run_backup()), ["unchanged"; 3]);
    assert_eq!(read_files(), first_times);

    sandbox.continue_in_pi(&id);
    sandbox.seed_session("opencode", "Figs");
    assert_eq!(list_actions(&sandbox.run_backup()), ["stored", "stored", "unchanged", "unchanged"]);
    assert_eq!(list_archives(&sandbox).len(), 4);
    assert_eq!(count_stored_messages(&sandbox, &sandbox.get_backup_path(), &id), 6);
}

#[test]
fn a_session_that_vanished_or_shrank_stays_whole() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let [vanished_id, shrunk_id] = ["Apples", "Pears"].map(|title| sandbox.seed_session("pi", title));
    let short_log = fs::read(sandbox.get_session_path(&shrunk_id)).unwrap();
    sandbox.continue_in_pi(&shrunk_id);
    let before = sandbox.read_contents();
    sandbox.run_backup();
    sandbox.delete_session(&vanished_id);
    fs::write(sandbox.get_session_path(&shrunk_id), short_log).unwrap();
    assert_eq!(list_actions(&sandbox.run_backup()), ["kept"]);
    assert_eq!(list_actions(&sandbox.run_restore(&[])), ["restored", "updated"]);
    assert_eq!(sandbox.read_contents(), before);
}

#[test]
fn a_diverged_session_keeps_both_versions() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let id = sandbox.seed_session("pi", "Apples");
    let path = sandbox.get_session_path(&id);
    let short_log = fs::read(&path).unwrap();
    sandbox.continue_in_pi(&id);
    sandbox.continue_in_pi(&id);
    let first_archive = get_string(&sandbox.run_backup()["results"][0]["target"]);
    fs::write(&path, short_log).unwrap();
    sandbox.append_pi_message(&id, "user", json!("Something else."));
    sandbox.run_backup();
    assert_eq!(count_stored_messages(&sandbox, &sandbox.get_backup_path(), &id), 6);
    assert_eq!(count_stored_messages(&sandbox, &first_archive, &id), 7);
    sandbox.delete_session(&id);
    let warning = &sandbox.run_restore(&[])["results"][0]["warnings"][0];
    assert!(
        warning["code"] == "other_versions" && get_string(&warning["message"]).contains(&first_archive),
        "{warning}"
    );
}

#[test]
fn a_file_that_the_client_cleaned_up_is_carried_into_the_next_version() {
    let sandbox = Sandbox::with_agents(&["claude"]);
    let id = sandbox.seed_session("claude", "Apples");
    let sidecar = sandbox.write_file(&format!(".claude/file-history/{id}/1@v1"), "an earlier cart.py");
    sandbox.run_backup();
    fs::remove_file(&sidecar).unwrap();
    let path = sandbox.get_session_path(&id);
    let title = json!({"type": "custom-title", "customTitle": "Pears", "sessionId": id});
    fs::write(&path, format!("{}{title}\n", fs::read_to_string(&path).unwrap())).unwrap();
    assert_eq!(list_actions(&sandbox.run_backup()), ["stored"]);
    assert_eq!(list_archives(&sandbox).len(), 1);
    sandbox.delete_session(&id);
    sandbox.run_restore(&[]);
    assert_eq!(fs::read_to_string(sidecar).unwrap(), "an earlier cart.py");
    assert_eq!(sandbox.show_session("claude", &id)["title"], "Pears");
}

#[test]
fn changed_memory_is_stored_without_a_new_archive() {
    let sandbox = Sandbox::with_agents(&["claude"]);
    let id = sandbox.seed_session("claude", "Apples");
    sandbox.run_backup();
    let archives = list_archives(&sandbox);
    let memory = sandbox.get_session_path(&id).with_file_name("memory");
    fs::create_dir(&memory).unwrap();
    fs::write(memory.join("MEMORY.md"), "Prices are in cents.").unwrap();
    assert_eq!(list_actions(&sandbox.run_backup()), ["stored"]);
    assert_eq!(list_archives(&sandbox), archives);
    sandbox.delete_session(&id);
    fs::remove_dir_all(&memory).unwrap();
    sandbox.run_restore(&[]);
    assert_eq!(fs::read_to_string(memory.join("MEMORY.md")).unwrap(), "Prices are in cents.");
}

#[test]
fn no_credential_is_stored() {
    const SECRET: &str = "SECRET-VALUE";
    let sandbox = Sandbox::with_agents(&["claude", "codex", "opencode", "hermes"]);
    let [claude_id, codex_id, opencode_id, hermes_id] =
        ["claude", "codex", "opencode", "hermes"].map(|agent| sandbox.seed_session(agent, "Apples"));
    for path in [
        ".claude/.credentials.json".into(),
        format!(".claude/session-env/{claude_id}/hook-0.sh"),
        format!(".claude/debug/{claude_id}.txt"),
        ".codex/auth.json".into(),
        format!(".codex/shell_snapshots/{codex_id}.1.sh"),
        format!(".hermes/sessions/request_dump_{hermes_id}_1.json"),
    ] {
        sandbox.write_file(&path, SECRET);
    }
    sandbox.execute_sql(
        ".local/share/opencode/opencode.db",
        &format!(
            "DROP TABLE IF EXISTS session_share;
             CREATE TABLE session_share (session_id REFERENCES session (id) ON DELETE CASCADE, secret);
             INSERT INTO session_share VALUES ('{opencode_id}', '{SECRET}')"
        ),
    );
    assert_eq!(list_actions(&sandbox.run_backup()), ["stored"; 4]);
    for path in list_files(sandbox.get_backup_path().as_ref()) {
        let bytes = fs::read(&path).unwrap();
        let content = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
        assert!(!String::from_utf8_lossy(&content).contains(SECRET), "{path:?}");
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_read_only_agent_is_reported_and_the_others_are_stored() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    Case::find("qoder", "editions").copy_into(&sandbox);
    sandbox.seed_session("pi", "Apples");
    let report = sandbox.run_backup();
    assert_eq!(list_actions(&report), ["stored"]);
    assert!(get_string(&report["warnings"][0]["error"]).contains("Qoder is a read-only source"), "{report}");
    assert_eq!(
        sandbox.run_error(&["backup", "--from", "qoder", "--output", &sandbox.get_backup_path()])["code"],
        "unsupported"
    );
}

#[test]
fn a_directory_with_other_content_is_refused() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    sandbox.seed_session("pi", "Apples");
    assert_eq!(sandbox.run_error(&["backup", "--output", "../.pi", "--apply"])["code"], "exists");
}

#[test]
fn a_fork_is_stored_and_restored_with_its_base() {
    let case = Case::find("codex", "family");
    let sandbox = case.create_sandbox();
    let dialogues = sandbox.read_dialogues("codex");
    let mut largest_count = 0;
    for (id, dialogue) in &dialogues {
        let backup = sandbox.join_scratch(id);
        let backup = backup.to_str().unwrap();
        sandbox.run_ok(&["backup", "--session", id, "--output", backup, "--apply"]);
        let other = Sandbox::with_agents(&["codex"]);
        let mapping = format!("/home/dev/shop={}", other.project_directory.display());
        other.run_ok(&["restore", backup, "--session", id, "--map-cwd", &mapping, "--apply"]);
        let restored = other.read_dialogues("codex");
        assert_eq!(&restored[id], dialogue);
        largest_count = largest_count.max(restored.len());
    }
    assert!(largest_count > 1);
}

#[test]
fn search_and_convert_read_a_backup() {
    let sandbox = Sandbox::with_agents(&["pi", "hermes"]);
    let id = sandbox.seed_session("hermes", "Apples");
    let expected = sandbox.read_dialogues("hermes").remove(&id).unwrap();
    sandbox.run_backup();
    sandbox.delete_session(&id);
    let backup = sandbox.get_backup_path();
    assert_eq!(sandbox.run_ok(&["search", "three apples", &backup, "--json"])["results"][0]["session_id"], id);
    assert_eq!(sandbox.run_error(&["convert", &backup, "--to", "pi", "--move", "--apply"])["code"], "bad_option");
    sandbox.run_ok(&["convert", &backup, "--to", "pi", "--apply"]);
    assert_eq!(Vec::from_iter(sandbox.read_dialogues("pi").into_values()), [expected]);
}

#[test]
fn a_log_that_grows_during_the_backup_is_stored_with_complete_records() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let id = sandbox.seed_session("pi", "Apples");
    let path = sandbox.get_session_path(&id);
    let is_done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut log = fs::OpenOptions::new().append(true).open(&path).unwrap();
            while !is_done.load(std::sync::atomic::Ordering::Relaxed) {
                std::io::Write::write_all(&mut log, b"{\"type\":\"session_info\",\"name\":\"Pears\"}\n").unwrap();
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        let outputs = [(); 3].map(|()| sandbox.run(&["backup", "--output", &sandbox.get_backup_path(), "--apply"]));
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    });
    assert_eq!(list_archives(&sandbox).len(), 1);
    let live_log = fs::read(&path).unwrap();
    sandbox.delete_session(&id);
    sandbox.run_restore(&[]);
    let restored_log = fs::read(&path).unwrap();
    assert!(restored_log.ends_with(b"\n") && live_log.starts_with(&restored_log));
}
