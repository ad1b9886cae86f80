use std::fs;

use rusqlite::Connection;

use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::fixtures::Case;

const DATABASE: &str = ".zcode/cli/db/db.sqlite";
const TASK_INDEX: &str = ".zcode/v2/tasks-index.sqlite";
const SESSION_ID: &str = "sess_older";

fn create_rewound_sandbox() -> Sandbox {
    Case::find("zcode", "rewound").create_sandbox()
}

#[test]
fn an_import_adds_a_task_only_if_the_task_index_exists() {
    let sandbox = Sandbox::with_agents(&["zcode"]);
    sandbox.seed_session("zcode", "Apples");
    let sql = "SELECT concat_ws('|', title, title_overridden, provider, mode, meta_json ->> 'status') FROM tasks";
    let task: String =
        Connection::open(sandbox.join_home(TASK_INDEX)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(task, "Apples|1|glm|build|completed");
    fs::remove_file(sandbox.join_home(TASK_INDEX)).unwrap();
    sandbox.seed_session("zcode", "Pears");
    assert!(sandbox.list_ids("zcode").len() == 2 && !sandbox.join_home(TASK_INDEX).exists());
}

#[test]
fn an_import_copies_the_newest_complete_model_selection_and_needs_one() {
    let sandbox = Sandbox::with_agents(&["zcode"]);
    let import_and_get_model = || -> String {
        let sql =
            "SELECT data ->> '$.modelSelection.modelId' FROM session_entry WHERE id = ?1 || ':runtime-model-selection'";
        let id = sandbox.seed_session("zcode", "Apples");
        Connection::open(sandbox.join_home(DATABASE)).unwrap().query_row(sql, [id], |row| row.get(0)).unwrap()
    };
    let incomplete = r#"{"modelSelection":{"providerId":"local","modelId":"incomplete"}}"#;
    sandbox.execute_sql(
        DATABASE,
        &format!(
            "INSERT INTO session_entry VALUES ('new', 'sess_first', 'runtime/model_selection', 2, 2, '{incomplete}')"
        ),
    );
    assert_eq!(import_and_get_model(), "first");
    sandbox.execute_sql(DATABASE, "DELETE FROM session_entry WHERE id <> 'new'");
    assert_eq!(import_and_get_model(), "incomplete");
    sandbox.execute_sql(DATABASE, "DELETE FROM session_entry");
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "zcode", "--apply"])["code"], "not_initialised");
}

#[test]
fn a_session_that_cannot_be_registered_is_not_written() {
    for (database, sql) in [
        (TASK_INDEX, "CREATE TRIGGER refuse BEFORE INSERT ON tasks BEGIN SELECT RAISE(ABORT, 'no'); END"),
        (TASK_INDEX, "ALTER TABLE tasks ADD COLUMN novel TEXT NOT NULL"),
        (DATABASE, "ALTER TABLE part DROP COLUMN sequence"),
    ] {
        let sandbox = Sandbox::with_agents(&["zcode"]);
        sandbox.execute_sql(database, sql);
        let before = sandbox.read_contents();
        let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
        sandbox.run_error(&["convert", &file, "--to", "zcode", "--apply"]);
        assert_eq!(sandbox.read_contents(), before);
    }
}

#[test]
fn database_path_follows_the_precedence_of_the_client() {
    let mut sandbox = Sandbox::with_agents(&["zcode"]);
    let empty_database = fs::read(sandbox.join_home(DATABASE)).unwrap();
    let assert_imports_into = |sandbox: &Sandbox, relative_path| {
        let database = sandbox.write_file(relative_path, &empty_database);
        let result = sandbox.seed_dialogue("zcode", "A", &build_default_dialogue());
        assert_eq!(result["native_store"]["database"], database.to_str().unwrap());
        assert_eq!(sandbox.list_ids("zcode"), [get_string(&result["session_id"])]);
    };
    assert_imports_into(sandbox.set_variable("ZCODE_DATA_BASE_DIR", "~/base"), DATABASE);
    sandbox.write_file(".zcode/cli/config.json", r#"{"storage": {"sessionDbPath": "~/set.db"}}"#);
    assert_imports_into(&sandbox, "set.db");
    assert_imports_into(&sandbox, "base/.zcode/cli/db/db.sqlite");
    assert_imports_into(sandbox.set_variable("ZCODE_SESSION_DB", "~/second.db"), "second.db");
    assert_imports_into(sandbox.set_variable("ZCODE_SESSION_DB_PATH", "~/first.db"), "first.db");
}

#[test]
fn each_blocker_refuses_a_move() {
    let live_presence_row = format!("session_runtime_presence VALUES ('sess_older', {})", std::process::id());
    for (database, row, code) in [
        (DATABASE, live_presence_row.as_str(), "session_open"),
        (DATABASE, "session_runtime_presence VALUES ('sess_child', -1)", "session_open"),
        (DATABASE, "session_input VALUES ('sess_older', 'admitted')", "queued_input"),
        (DATABASE, "session_input VALUES ('sess_child', 'novel')", "queued_input"),
        (DATABASE, "session_target VALUES ('sess_older', 'active')", "session_open"),
        (DATABASE, "session_purge VALUES ('sess_child')", "session_open"),
        (DATABASE, "tool_usage VALUES ('sess_older', 'running')", "session_open"),
        (DATABASE, "dwf_actor VALUES ('sess_older')", "has_dependents"),
        (TASK_INDEX, "task_purge VALUES ('sess_older', 'pending')", "session_open"),
        (TASK_INDEX, "automations VALUES ('sess_older')", "has_dependents"),
    ] {
        let sandbox = create_rewound_sandbox();
        sandbox.execute_sql(database, &format!("INSERT INTO {row}"));
        sandbox.assert_move_refused("zcode", SESSION_ID, code);
    }
}

#[test]
#[cfg(unix)]
fn a_move_is_refused_while_a_release_without_a_presence_table_runs() {
    let sandbox = create_rewound_sandbox();
    let client = Connection::open(sandbox.join_home(DATABASE)).unwrap();
    client.execute_batch("DROP TABLE session_runtime_presence").unwrap();
    let args = ["convert", "--session", SESSION_ID, "--to", "pi", "--cwd", ".", "--move"];
    assert_eq!(sandbox.run_error(&args)["code"], "session_open");
    drop(client);
    sandbox.run_ok(&args);
}

#[test]
fn a_batch_moves_a_fork_before_the_session_whose_images_it_uses() {
    let sandbox = create_rewound_sandbox();
    let report = sandbox.run_ok(&["convert", "--from", "zcode", "--session", "sess_fork", "--to", "pi", "--cwd", "."]);
    assert_eq!(report["results"][0]["carried"]["images"], 1);
    sandbox.run_ok(&["convert", "../.zcode", "--from", "zcode", "--to", "pi", "--cwd", ".", "--move", "--apply"]);
    assert_eq!(
        [
            sandbox.list_ids("zcode"),
            sandbox.find_paths_containing("SUBAGENT"),
            sandbox.find_paths_containing("attachment-pic")
        ],
        [[""; 0]; 3]
    );
}
