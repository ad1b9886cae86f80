use serde_json::json;
use sha2::{Digest, Sha256};

use crate::common::{Sandbox, get_string};
use crate::fixtures::Case;

const DATABASE: &str = ".local/share/kilo/kilo.db";

fn hash_text(text: &str) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(text))
}

fn query_text(sandbox: &Sandbox, sql: &str) -> String {
    rusqlite::Connection::open(sandbox.join_home(DATABASE)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_new_session_has_the_agent_and_the_model_of_kilo() {
    let sandbox = Sandbox::with_agents(&["kilo"]);
    sandbox.write_file(".config/opencode/opencode.json", r#"{"model": "other/client"}"#);
    sandbox.write_file(".config/kilo/kilo.json", r#"{"model": "global/model"}"#);
    sandbox.write_file("shop/.kilo/kilo.jsonc", "// A comment.\n{\"model\": \"project/model\"}");
    let result = sandbox.seed_dialogue("kilo", "Apples", &json!([{"role": "user", "text": "Count."}]));
    assert_eq!(result["resume"], json!(["kilo", "--session", result["session_id"]]));
    let sql = "SELECT concat_ws(' ', data ->> 'agent', data ->> '$.model.providerID') FROM message";
    assert_eq!(query_text(&sandbox, sql), "code project");
}

#[test]
fn a_database_with_the_tables_of_version_2_is_refused() {
    let sandbox = Sandbox::with_agents(&["kilo"]);
    sandbox.execute_sql(DATABASE, "CREATE TABLE session_v2 (id, directory, parent_id)");
    let file = sandbox.write_dialogue_file("a", "Apples", &json!([{"role": "user", "text": "Count."}]));
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "kilo", "--apply"])["code"], "unknown_schema");
}

#[test]
fn a_move_takes_the_rows_and_files_of_kilo_and_undo_restores_them() {
    let sandbox = Sandbox::with_agents(&["kilo"]);
    let id = sandbox.seed_session("kilo", "Apples");
    let id_hash = hash_text(&id);
    sandbox.execute_sql(
        DATABASE,
        &format!(
            "INSERT INTO kilo_session_billing (id) VALUES ('{id}'); INSERT INTO kilo_board VALUES ('{id}', 'Count');
             INSERT INTO kilo_board_message VALUES ('{id}', 'Three')"
        ),
    );
    for path in [
        format!(".local/share/kilo/storage/session_diff_base/{id}.json"),
        format!(".local/share/kilo/storage/session-visibility/{id_hash}.json"),
        format!(".local/state/kilo-sandbox-policy/{id_hash}/a.json"),
    ] {
        sandbox.write_file(&path, "{}");
    }
    let contents = sandbox.read_contents();
    sandbox.run_ok(&["delete", "--from", "kilo", "--session", &id, "--apply"]);
    assert_eq!([&id, &id_hash].map(|text| sandbox.find_paths_containing(text)), [[""; 0]; 2]);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), contents);

    sandbox.write_file(&format!(".local/share/kilo/storage/cron/{id}/a.json"), "{}");
    sandbox.assert_move_refused("kilo", &id, "has_dependents");
}

#[test]
fn a_fork_keeps_the_billing_row_of_its_source() {
    let [source, target] = [(); 2].map(|()| Sandbox::with_agents(&["kilo"]));
    let [id, fork_id] = ["Apples", "Fork"].map(|title| source.seed_session("kilo", title));
    let sql = format!("INSERT INTO kilo_session_billing (id, source) VALUES ('{id}', NULL), ('{fork_id}', '{id}')");
    source.execute_sql(DATABASE, &sql);
    source.convert_session("kilo", &id, "pi", &["--move"]);
    let backup = source.join_scratch("backup").to_str().unwrap().to_owned();
    source.run_ok(&["backup", "--from", "kilo", "--output", &backup, "--apply"]);
    target.run_ok(&["restore", &backup, "--apply"]);
    for sandbox in [source, target] {
        assert_eq!(query_text(&sandbox, "SELECT id FROM kilo_session_billing WHERE source IS NULL"), id);
    }
}

#[test]
fn a_sandbox_policy_follows_a_relocation() {
    let sandbox = Sandbox::with_agents(&["kilo"]);
    let id_hash = hash_text(&sandbox.seed_session("kilo", "Apples"));
    let [old_cwd, new_cwd] = ["shop", "store"].map(|name| sandbox.join_home(name).to_str().unwrap().to_owned());
    let format_policy_path = |cwd| format!(".local/state/kilo-sandbox-policy/{id_hash}/{}.json", hash_text(cwd));
    let old_policy = sandbox.write_file(&format_policy_path(&old_cwd), "{}");
    std::fs::create_dir(&new_cwd).unwrap();
    sandbox.run_ok(&["relocate", &old_cwd, &new_cwd, "--apply"]);
    assert!(!old_policy.exists() && sandbox.join_home(&format_policy_path(&new_cwd)).exists());
}

#[test]
fn retention_restarts_for_a_new_session_and_blocks_a_purge() {
    let sandbox = Sandbox::with_agents(&["kilo"]);
    sandbox.write_file(".config/kilo/kilo.json", r#"{"retention": {"enabled": true, "maxAgeDays": 7}}"#);
    let dialogue = json!([{"role": "user", "text": "Count.", "time": "2020-01-01T00:00:00Z"}]);
    let id = get_string(&sandbox.seed_dialogue("pi", "Apples", &dialogue)["session_id"]);
    sandbox.convert_session("pi", &id, "kilo", &["--move"]);
    assert_eq!(query_text(&sandbox, "SELECT quote(time_updated / 1000 > unixepoch() - 3600) FROM session"), "1");
    assert!(sandbox.run_error(&["purge", "--apply"]).to_string().contains("7 idle days"));
}

#[test]
fn an_editor_task_is_not_moved_deleted_or_relocated() {
    let sandbox = Case::find("kilo", "both").create_sandbox();
    let task_directory = "config/VSCodium/User/globalStorage/kilocode.kilo-code/tasks/older";
    let cwd = sandbox.project_directory.to_str().unwrap();
    let text = format!("<environment_details>\n# Current Workspace Directory ({cwd}) Files\n</environment_details>");
    let history = json!([{"role": "user", "content": [{"type": "text", "text": text}]}]);
    sandbox.write_file(&format!("{task_directory}/api_conversation_history.json"), history.to_string());
    sandbox.assert_move_refused("kilo", "older", "unsupported");
    let contents = sandbox.read_contents();
    for args in
        [&["delete", "--from", "kilo", "--session", "older", "--apply"][..], &["relocate", cwd, "..", "--apply"]]
    {
        let output = sandbox.run(args);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("an editor task of Kilo Code"), "{args:?}: {text}");
    }
    assert_eq!(sandbox.read_contents(), contents);
}
