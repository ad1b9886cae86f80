use std::fs;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_fixture_root, get_string};
use crate::fixtures::Case;

const DATABASE: &str = ".local/share/opencode/opencode.db";

fn create_sandbox() -> Sandbox {
    Sandbox::with_agents(&["opencode2"])
}

fn query_text(sandbox: &Sandbox, sql: &str) -> String {
    Connection::open(sandbox.join_home(DATABASE)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Writes a portable file, and returns the result of the conversion and the file's content.
fn write_export(sandbox: &Sandbox, dialogue: &Value) -> (Value, Value) {
    let file = sandbox.write_dialogue_file("a", "A", dialogue);
    let report = sandbox.run_ok(&["convert", &file, "--to", "opencode", "--output-dir", "out", "--again", "--apply"]);
    let result = report["results"][0].clone();
    let export = serde_json::from_slice(&fs::read(get_string(&result["target"])).unwrap()).unwrap();
    (result, export)
}

fn install_command(sandbox: &mut Sandbox, name: &str) {
    let path = sandbox.write_file(&format!("bin/{name}{}", std::env::consts::EXE_SUFFIX), "");
    sandbox.set_variable("PATH", path.parent().unwrap());
}

#[test]
fn an_import_has_the_rows_that_the_client_needs_and_undo_removes_them() {
    let sandbox = create_sandbox();
    let id = sandbox.seed_session("opencode", "Apples");
    assert_eq!(
        extract_messages(&sandbox.show_session("opencode", &id)),
        extract_messages(&json!({"dialogue": build_default_dialogue()}))
    );
    let sql = "SELECT concat_ws('|', title, model IS NULL, worktree = directory, path, seq)
               FROM session_v2, project, event_sequence WHERE project.id = project_id AND aggregate_id = session_v2.id";
    assert_eq!(query_text(&sandbox, sql), "Apples|1|1||5");
    assert_eq!(sandbox.find_paths_containing("model_placeholder"), [""; 0]);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.find_paths_containing(&id), [""; 0]);
}

#[test]
fn an_unknown_schema_is_refused() {
    for sql in ["ALTER TABLE session_message ADD COLUMN novel TEXT NOT NULL", "ALTER TABLE session_v2 DROP directory"] {
        let sandbox = create_sandbox();
        sandbox.execute_sql(DATABASE, sql);
        let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
        assert_eq!(sandbox.run_error(&["convert", &file, "--to", "opencode", "--apply"])["code"], "unknown_schema");
    }
}

#[test]
fn a_requested_model_is_stored_on_the_session() {
    let sandbox = create_sandbox();
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    sandbox.run_ok(&["convert", &file, "--to", "opencode", "--model", "local/large", "--apply"]);
    let sql = "SELECT concat_ws('|', model ->> 'providerID', model ->> 'id') FROM session_v2";
    assert_eq!(query_text(&sandbox, sql), "local|large");
}

#[test]
fn text_that_resembles_client_text_is_read_back_unchanged() {
    let sandbox = create_sandbox();
    let texts: Vec<String> =
        serde_json::from_slice(&fs::read(get_fixture_root().join("edge-case-texts/opencode.json")).unwrap()).unwrap();
    let dialogue: Value =
        texts.iter().flat_map(|text| ["user", "assistant"].map(|role| json!({"role": role, "text": text}))).collect();
    for result in [sandbox.seed_dialogue("opencode", "A", &dialogue), write_export(&sandbox, &dialogue).0] {
        let shown = sandbox.run_ok(&["show", &get_string(&result["target"]), "--format", "json"]);
        assert_eq!(extract_messages(&shown), extract_messages(&json!({"dialogue": dialogue})));
    }
}

#[test]
fn a_move_removes_all_rows_of_the_session_and_undo_restores_them() {
    let sandbox = create_sandbox();
    let other_id = sandbox.seed_session("opencode", "Pears");
    let id = sandbox.seed_session("opencode", "Apples");
    sandbox.execute_sql(
        DATABASE,
        &format!(
            "INSERT INTO session_v2 (id, parent_id, project_id, slug, directory, version, time_created, time_updated)
                 SELECT 'ses_child', '{id}', id, 's', '/', '2', 1, 1 FROM project;
             INSERT INTO instruction_state VALUES ('ses_child', '{{}}');
             INSERT INTO session_inbox VALUES ('{id}', 'synthetic', '{{}}');
             INSERT INTO job VALUES ('{id}', 'completed');
             INSERT INTO kv VALUES ('plugin:goal:session:{id}', '{{}}', 1, 1);
             INSERT INTO blob VALUES ('exclusive', 'image/png', x'00'), ('shared', 'image/png', x'00');
             INSERT INTO blob_ref VALUES ('{id}', 'exclusive'), ('{id}', 'shared'), ('{other_id}', 'shared');"
        ),
    );
    let before = sandbox.read_contents();
    let output = sandbox.join_scratch("moved");
    sandbox.convert_session("opencode", &id, "dialogue", &["--move", "--output-dir", output.to_str().unwrap()]);
    assert_eq!(sandbox.list_ids("opencode"), [other_id]);
    assert_eq!([sandbox.find_paths_containing(&id), sandbox.find_paths_containing("ses_child")], [[""; 0]; 2]);
    assert_eq!(query_text(&sandbox, "SELECT group_concat(hash) FROM blob"), "shared");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), before);
}

#[test]
fn each_blocker_refuses_a_move() {
    for (sql, code) in [
        ("UPDATE session_v2 SET time_suspended = 1", "session_open"),
        ("INSERT INTO session_inbox SELECT id, 'user', '{}' FROM session_v2", "queued_input"),
        ("INSERT INTO job SELECT id, 'running' FROM session_v2", "session_open"),
        ("INSERT INTO schedule SELECT id, 'active' FROM session_v2", "has_dependents"),
        ("UPDATE session_message SET type = 'hologram' WHERE seq = 1", "possible_loss"),
        ("UPDATE session_message SET data = '{' WHERE seq = 1", "possible_loss"),
    ] {
        let sandbox = create_sandbox();
        let id = sandbox.seed_session("opencode", "Apples");
        sandbox.execute_sql(DATABASE, sql);
        sandbox.assert_move_refused("opencode", &id, code);
    }
}

#[test]
fn content_in_other_tables_is_read_and_searched() {
    let sandbox = create_sandbox();
    let id = sandbox.seed_session("opencode", "Apples");
    sandbox.execute_sql(
        DATABASE,
        r#"INSERT INTO blob VALUES ('a1', 'image/png', x'89504e47');
           UPDATE session_message SET data = json_set(data, '$.files', json('[{"mime":"image/png","uri":"media:a1"}]'))
               WHERE seq = 4;
           INSERT INTO session_part SELECT id, session_id, 0, '{"type":"text","text":"Crimson."}'
               FROM session_message WHERE seq = 5;
           UPDATE session_message SET type = 'synthetic', data = '{"metadata":{"source":"goal"},"description":"Goal",
               "text":"<untrusted_objective>\nkeep a&lt;b\n</untrusted_objective>"}' WHERE seq = 1;"#,
    );
    let dialogue = &sandbox.show_session("opencode", &id)["dialogue"];
    assert_eq!(dialogue[3]["images"][0]["data"], "iVBORw==");
    assert_eq!(dialogue[4]["text"], "Crimson.");
    for search_text in ["crimson", "/goal keep a<b"] {
        assert_eq!(sandbox.run_ok(&["search", "--json", search_text])["count"], 1, "{search_text}");
    }
}

#[test]
fn an_untitled_session_is_listed_by_its_first_prompt_and_its_last_message() {
    let mut sandbox = create_sandbox();
    let id = sandbox.seed_session("opencode", "Apples");
    sandbox.execute_sql(
        DATABASE,
        "UPDATE session_v2 SET title = NULL, time_updated = unixepoch() * 1000;
         INSERT INTO session_message SELECT 'm', id, 'model-switched', 9, time_updated, 1, '{}' FROM session_v2",
    );
    sandbox.set_variable("OPENCODE_SESSION_ID", &id);
    let listed = &sandbox.run_ok(&["list", "--from", "opencode", "--session", "current"])["results"][0];
    assert_eq!(listed["title"], "Count the 苹果 on the shelf.");
    assert!(get_string(&listed["updated"]).starts_with("2026-12-01T10:02:05"), "{listed}");
}

#[test]
fn a_portable_file_has_the_format_of_the_installed_version() {
    let is_version_2 =
        |sandbox: &Sandbox| write_export(sandbox, &build_default_dialogue()).1["info"]["location"].is_object();
    assert!(is_version_2(&create_sandbox()));
    assert!(!is_version_2(&Sandbox::new()));
    let mut sandbox = Sandbox::with_agents(&["opencode"]);
    install_command(&mut sandbox, "opencode");
    assert!(!is_version_2(&sandbox));
    install_command(&mut sandbox, "opencode2");
    assert!(is_version_2(&sandbox));
}

#[test]
fn an_import_into_an_upgraded_database_goes_to_the_version_in_use() {
    let mut sandbox = Case::find("opencode", "upgraded").create_sandbox();
    let import_and_get_version = |sandbox: &Sandbox| {
        let id = sandbox.seed_session("opencode", "Apples");
        assert!(sandbox.list_ids("opencode").contains(&id));
        query_text(sandbox, &format!("SELECT iif('{id}' IN (SELECT id FROM session_v2), '2', '1')"))
    };
    assert_eq!(import_and_get_version(&sandbox), "2");
    sandbox.execute_sql(DATABASE, "UPDATE session SET time_updated = 4000000000000 WHERE id = 'ses_new'");
    assert_eq!(import_and_get_version(&sandbox), "1");
    install_command(&mut sandbox, "opencode2");
    assert_eq!(import_and_get_version(&sandbox), "2");
}

#[test]
fn a_session_is_read_from_version_1_until_it_is_migrated() {
    let sandbox = Case::find("opencode", "upgraded").create_sandbox();
    assert!(!sandbox.list_ids("opencode").contains(&"ses_del".into()));
    sandbox.execute_sql(DATABASE, r#"UPDATE kv SET value = '{"phase":"sessions"}'"#);
    assert_eq!(sandbox.show_session("opencode", "ses_del")["dialogue"][0]["text"], "Deleted.");
}
