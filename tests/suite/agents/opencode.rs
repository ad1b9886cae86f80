use std::fs;

use rusqlite::Connection;

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const DATABASE: &str = ".local/share/opencode/opencode.db";
const SESSION_ID: &str = "ses_stock";
const INSERT_INCOMPLETE_REPLY: &str =
    r#"INSERT INTO message VALUES ('open', 'ses_child', 99, 99, '{"role":"assistant"}');"#;

fn create_reverted_sandbox() -> Sandbox {
    Case::find("opencode", "reverted").create_sandbox()
}

fn query_text(sandbox: &Sandbox, sql: &str) -> String {
    Connection::open(sandbox.join_home(DATABASE)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Adds a session, and evaluates `columns` on its row.
fn seed_and_select(sandbox: &Sandbox, columns: &str) -> String {
    let id = sandbox.seed_session("opencode", "Apples");
    query_text(sandbox, &format!("SELECT concat_ws('|', {columns}) FROM session WHERE id = '{id}'"))
}

#[cfg(unix)]
fn run_git(sandbox: &Sandbox, args: &[&str]) -> String {
    let identity = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"];
    let output =
        sandbox.build_program_command("git").current_dir(&sandbox.home).args(identity).args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// The home is a repository, and the project directory is inside it.
#[cfg(unix)]
fn create_repository_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::with_agents(&["opencode"]);
    sandbox.set_variable("PATH", std::env::var_os("PATH").unwrap());
    run_git(&sandbox, &["init"]);
    sandbox
}

#[test]
#[cfg(unix)]
fn project_id_comes_from_the_origin_then_the_cache_then_the_root_commit() {
    let sandbox = create_repository_sandbox();
    assert_eq!(seed_and_select(&sandbox, "project_id, path"), "global|shop");
    run_git(&sandbox, &["commit", "--allow-empty", "-m", "First"]);
    assert_eq!(seed_and_select(&sandbox, "project_id"), run_git(&sandbox, &["rev-parse", "HEAD"]));
    sandbox.write_file(".git/opencode", "cached\n");
    assert_eq!(seed_and_select(&sandbox, "project_id"), "cached");
    run_git(&sandbox, &["remote", "add", "origin", "git@Example.com:Team/shop.git"]);
    assert_eq!(seed_and_select(&sandbox, "project_id"), "778471479b9fddb0e2341b74af46dad8046f8a02");
    assert_eq!(query_text(&sandbox, "SELECT vcs FROM project WHERE id = 'cached'"), "git");
}

#[test]
#[cfg(unix)]
fn a_repository_cannot_make_asb_run_a_program() {
    let sandbox = create_repository_sandbox();
    let marker = sandbox.join_scratch("ran");
    let marker_command = format!("touch '{}'; false", marker.display());
    // A partial clone whose commit is missing: Git would fetch it, here from the same directory.
    sandbox.write_file(".git/HEAD", format!("{}\n", "1".repeat(40)));
    for (key, value) in [
        ("remote.origin.url", "."),
        ("remote.origin.promisor", "true"),
        ("protocol.allow", "always"),
        ("remote.origin.uploadpack", &marker_command),
        ("core.fsmonitor", &marker_command),
        ("core.pager", &marker_command),
        ("pager.rev-list", "true"),
    ] {
        run_git(&sandbox, &["config", key, value]);
    }
    assert_eq!(seed_and_select(&sandbox, "project_id"), "global");
    assert!(!marker.exists());
    sandbox.build_program_command("git").args(["rev-list", "HEAD"]).output().unwrap();
    assert!(marker.exists(), "control failed: unrestricted `git rev-list` did not run the configured command");
}

#[test]
fn model_selection_follows_the_precedence_of_the_client() {
    let sandbox = Sandbox::with_agents(&["opencode"]);
    let select_model = || seed_and_select(&sandbox, "model ->> 'providerID', model ->> 'id'");
    assert_eq!(select_model(), "");
    assert_eq!(sandbox.find_paths_containing("model_placeholder").len(), 1);
    sandbox.execute_sql(DATABASE, r#"UPDATE session SET model = '{"providerID":"last","id":"used"}'"#);
    assert_eq!(select_model(), "last|used");
    sandbox.write_file(".local/state/opencode/model.json", r#"{"recent": [{"providerID": "a", "modelID": "recent"}]}"#);
    assert_eq!(select_model(), "a|recent");
    sandbox.write_file(".config/opencode/opencode.json", r#"{"model": "b/global"}"#);
    assert_eq!(select_model(), "b|global");
    sandbox.write_file("shop/opencode.jsonc", "{\n// Ours.\n\"model\": \"c/of/project\",\n}");
    assert_eq!(select_model(), "c|of/project");
}

#[test]
fn messages_sort_the_same_by_time_and_by_id() {
    let sandbox = Sandbox::with_agents(&["opencode"]);
    let create_message = |role, time| serde_json::json!({"role": role, "text": "Text.", "time": time});
    let before_wrap = "2026-08-01T00:00:00Z";
    let future = "2999-01-01T00:00:00Z";
    let dialogue = [
        create_message("user", before_wrap),
        create_message("summary", before_wrap),
        create_message("assistant", future),
    ];
    sandbox.seed_dialogue("opencode", "A", &dialogue.as_slice().into());
    let query_order =
        |columns| query_text(&sandbox, &format!("SELECT group_concat(rowid ORDER BY {columns}) FROM message"));
    assert_eq!([query_order("id"), query_order("time_created, id DESC")], ["1,2,3,4"; 2]);
}

#[test]
fn database_override_is_used_and_no_database_is_created() {
    let mut sandbox = Sandbox::with_agents(&["opencode"]);
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    sandbox.set_variable("OPENCODE_DB", "other.db");
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "opencode", "--apply"])["code"], "not_initialised");
    for name in ["other.db", "opencode-dev.db"] {
        let database = sandbox.join_home(DATABASE).with_file_name(name);
        fs::copy(sandbox.join_home(DATABASE), &database).unwrap();
        if name != "other.db" {
            fs::remove_file(sandbox.join_home(DATABASE)).unwrap();
            sandbox.set_variable("OPENCODE_DB", "");
        }
        let result = sandbox.seed_dialogue("opencode", "A", &build_default_dialogue());
        assert_eq!(result["native_store"]["database"], database.to_str().unwrap());
        assert_eq!(sandbox.list_ids("opencode"), [get_string(&result["session_id"])]);
    }
}

#[test]
fn an_import_goes_to_the_channel_that_is_in_use() {
    let sandbox = Sandbox::with_agents(&["opencode"]);
    let stable = ".local/share/opencode/opencode-stable.db";
    fs::copy(sandbox.join_home(DATABASE), sandbox.join_home(stable)).unwrap();
    sandbox.execute_sql(stable, "UPDATE project SET time_updated = unixepoch() * 1000");
    // A write by another program, such as a move, does not change the selection.
    sandbox.execute_sql(DATABASE, "UPDATE project SET vcs = 'git'");
    let result = sandbox.seed_dialogue("opencode", "A", &build_default_dialogue());
    assert_eq!(result["native_store"]["database"], sandbox.join_home(stable).to_str().unwrap());
}

#[test]
fn a_rename_does_not_change_the_listed_time() {
    let sandbox = Sandbox::with_agents(&["opencode"]);
    sandbox.seed_session("opencode", "A");
    sandbox.execute_sql(DATABASE, "UPDATE session SET title = 'B', time_updated = unixepoch() * 1000");
    assert!(
        get_string(&sandbox.run_ok(&["list", "--from", "opencode"])["results"][0]["updated"])
            .starts_with("2026-12-01T10:02:05")
    );
}

#[test]
fn a_move_removes_events_and_child_sessions() {
    let sandbox = create_reverted_sandbox();
    sandbox.convert_session("opencode", SESSION_ID, "pi", &["--move", "--cwd", "."]);
    assert_eq!([sandbox.find_paths_containing("SUBAGENT"), sandbox.find_paths_containing("ses_child")], [[""; 0]; 2]);
    assert_eq!(query_text(&sandbox, "SELECT count(*) || '' FROM event"), "0");
}

#[test]
fn each_blocker_refuses_a_move() {
    for (sql, code) in [
        ("INSERT INTO session_input VALUES ('ses_child', NULL)", "queued_input"),
        (&format!("{INSERT_INCOMPLETE_REPLY} UPDATE message SET time_updated = unixepoch() * 1000"), "session_open"),
        ("INSERT INTO session_message VALUES ('ses_stock', 'user')", "possible_loss"),
        ("INSERT INTO session_message VALUES ('ses_stock', 'user'); DELETE FROM message", "unsupported"),
        (r#"UPDATE part SET data = '{"type":"hologram","text":"Hello"}' WHERE id = 'z1-0'"#, "possible_loss"),
        ("UPDATE message SET data = '{' WHERE id = 'z1'", "possible_loss"),
    ] {
        let sandbox = create_reverted_sandbox();
        sandbox.execute_sql(DATABASE, sql);
        sandbox.assert_move_refused("opencode", SESSION_ID, code);
    }
}

#[test]
#[cfg(unix)]
fn a_stale_incomplete_reply_blocks_a_move_only_while_a_client_runs() {
    let sandbox = create_reverted_sandbox();
    let client = Connection::open(sandbox.join_home(DATABASE)).unwrap();
    client.execute_batch(INSERT_INCOMPLETE_REPLY).unwrap();
    let args = ["convert", "--session", SESSION_ID, "--to", "pi", "--cwd", ".", "--move"];
    assert_eq!(sandbox.run_error(&args)["code"], "session_open");
    drop(client);
    sandbox.run_ok(&args);
}

#[test]
fn the_current_session_is_the_one_whose_tool_is_running() {
    let mut sandbox = create_reverted_sandbox();
    let running = r#"{"type":"tool","state":{"status":"running","input":{"command":"asb show"}}}"#;
    sandbox.execute_sql(
        DATABASE,
        &format!("{INSERT_INCOMPLETE_REPLY} INSERT INTO part VALUES ('p', 'open', 'ses_child', 1, 1, '{running}')"),
    );
    sandbox.set_variable("OPENCODE", "1");
    assert_eq!(sandbox.show_session("opencode", "current")["id"], "ses_child");
}

#[test]
fn a_database_with_a_header_only_wal_is_listed() {
    let sandbox = create_reverted_sandbox();
    let client = Connection::open(sandbox.join_home(DATABASE)).unwrap();
    client.execute_batch("DELETE FROM todo").unwrap();
    let wal = fs::read(sandbox.join_home(&format!("{DATABASE}-wal"))).unwrap();
    drop(client);
    sandbox.write_file(&format!("{DATABASE}-wal"), &wal[..32]);
    sandbox.write_file(&format!("{DATABASE}-shm"), [0; 32 << 10]);
    assert_eq!(sandbox.list_ids("opencode").len(), 3);
}
