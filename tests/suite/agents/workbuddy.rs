use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_string};
use crate::fixtures::Case;

const DATABASE_PATH: &str = ".workbuddy/workbuddy.db";
const RENAMED_SESSION_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";

fn get_conversion_error_code(sandbox: &Sandbox) -> String {
    let file = sandbox.write_dialogue_file("in", "A", &build_default_dialogue());
    get_string(&sandbox.run_error(&["convert", &file, "--to", "workbuddy", "--apply"])["code"])
}

#[test]
fn a_missing_database_or_an_unknown_schema_is_rejected() {
    assert_eq!(get_conversion_error_code(&Sandbox::new()), "not_initialised");
    let sandbox = Sandbox::with_agents(&["workbuddy"]);
    sandbox.execute_sql(DATABASE_PATH, "ALTER TABLE sessions ADD COLUMN added_column TEXT NOT NULL");
    assert_eq!(get_conversion_error_code(&sandbox), "unknown_schema");
}

fn get_written_account_id(sandbox: &Sandbox) -> String {
    get_string(&sandbox.seed_dialogue("workbuddy", "A", &build_default_dialogue())["native_store"]["user_id"])
}

#[test]
fn the_account_must_be_unique_or_specified() {
    assert_eq!(get_written_account_id(&Sandbox::with_agents(&["workbuddy"])), "");
    let sandbox = Case::find("workbuddy", "sidebar").create_sandbox();
    assert_eq!(get_written_account_id(&sandbox), "ann");
    assert_eq!(sandbox.read_contents()[&format!("{DATABASE_PATH}:workspaces")].len(), 1);
    sandbox.execute_sql(DATABASE_PATH, "UPDATE sessions SET user_id = 'bob' WHERE title = 'A'");
    assert_eq!(get_conversion_error_code(&sandbox), "ambiguous");
    let result = sandbox.convert_session(
        "workbuddy",
        RENAMED_SESSION_ID,
        "workbuddy",
        &["--cwd", ".", "--workbuddy-user-id", "bob"],
    );
    assert_eq!(result["native_store"]["user_id"], "bob");
}

#[test]
fn the_edition_with_a_database_is_the_target() {
    let sandbox = Sandbox::with_agents(&["workbuddy"]);
    std::fs::rename(sandbox.join_home(".workbuddy"), sandbox.join_home(".workbuddy-ai")).unwrap();
    let id = sandbox.seed_session("workbuddy", "A");
    assert!(sandbox.find_paths_containing(&id).iter().all(|path| path.starts_with(".workbuddy-ai/")));
}

#[test]
fn an_unlisted_transcript_is_readable_by_id_but_not_movable() {
    let sandbox = Case::find("workbuddy", "sidebar").create_sandbox();
    for id in ["cccccccc-cccc-4ccc-8ccc-cccccccccccc", "dddddddd-dddd-4ddd-8ddd-dddddddddddd"] {
        assert_eq!(extract_messages(&sandbox.show_session("workbuddy", id)).len(), 1);
        sandbox.assert_move_refused("workbuddy", id, "unsupported");
    }
}

#[test]
fn a_running_or_cloud_session_blocks_a_move() {
    for (sql, expected_code) in [
        ("UPDATE sessions SET status = 'Working'".into(), "session_open"),
        (format!("INSERT INTO automation_runtime_state VALUES ('daily', '{RENAMED_SESSION_ID}')"), "session_open"),
        ("UPDATE sessions SET transport = 'cloud'".into(), "unsupported"),
    ] {
        let sandbox = Case::find("workbuddy", "sidebar").create_sandbox();
        sandbox.execute_sql(DATABASE_PATH, &sql);
        sandbox.assert_move_refused("workbuddy", RENAMED_SESSION_ID, expected_code);
    }
}

#[test]
fn a_soft_deleted_copy_is_treated_as_missing() {
    let sandbox = Sandbox::with_agents(&["workbuddy"]);
    let id = sandbox.seed_session("pi", "A");
    let soft_delete_sql = "UPDATE sessions SET deleted_at = 1";
    let copy_result = sandbox.convert_session("pi", &id, "workbuddy", &[]);
    sandbox.execute_sql(DATABASE_PATH, soft_delete_sql);
    let move_result = sandbox.convert_session("pi", &id, "workbuddy", &["--move"]);
    assert_ne!(move_result["session_id"], copy_result["session_id"]);
    assert_eq!(sandbox.list_ids("workbuddy"), [get_string(&move_result["session_id"])]);
    sandbox.execute_sql(DATABASE_PATH, soft_delete_sql);
    assert_eq!(sandbox.run_error(&["purge", "--apply"])["code"], "possible_loss");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.list_ids("pi"), [id]);
}
