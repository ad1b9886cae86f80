use std::fs;

use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_string};
use crate::fixtures::Case;

const SESSION_DIRECTORY: &str = ".cline/data/sessions/1_a";
const SESSIONS_DATABASE: &str = ".cline/data/db/sessions.db";

#[test]
fn each_environment_variable_overrides_the_sessions_directory() {
    for (variable, directory) in
        [("CLINE_DIR", "moved"), ("CLINE_DATA_DIR", "moved/data"), ("CLINE_SESSION_DATA_DIR", "moved/data/sessions")]
    {
        let mut sandbox = Case::find("cline-cli", "store").create_sandbox();
        fs::rename(sandbox.join_home(".cline"), sandbox.join_home("moved")).unwrap();
        let directory = sandbox.join_home(directory);
        assert_eq!(sandbox.set_variable(variable, directory).list_ids("cline-cli"), ["1_a"]);
        assert_eq!(extract_messages(&sandbox.show_session("cline-cli", "1_a__scout")).len(), 1);
    }
}

#[test]
fn a_compaction_whose_message_count_exceeds_the_transcript_is_ignored() {
    let sandbox = Case::find("cline-cli", "store").create_sandbox();
    let file = format!("{SESSION_DIRECTORY}/1_a.compaction.json");
    sandbox.write_file(&file, fs::read_to_string(sandbox.join_home(&file)).unwrap().replace(":6", ":60"));
    assert!(extract_messages(&sandbox.show_session("cline-cli", "1_a")).iter().all(|(role, ..)| role != "summary"));
}

#[test]
fn a_manifest_path_selects_its_transcript() {
    let sandbox = Case::find("cline-cli", "store").create_sandbox();
    let manifest = sandbox.join_home(&format!("{SESSION_DIRECTORY}/1_a.json"));
    assert_eq!(sandbox.run_ok(&["show", manifest.to_str().unwrap(), "--format", "json"])["title"], "Apples");
}

fn get_manifest_location(id: &str) -> String {
    format!(".cline/data/sessions/{id}/{id}.json")
}

fn edit_json(sandbox: &Sandbox, location: &str, edit: impl FnOnce(&mut Value)) {
    let mut document = serde_json::from_slice(&fs::read(sandbox.join_home(location)).unwrap()).unwrap();
    edit(&mut document);
    sandbox.write_file(location, document.to_string());
}

#[test]
fn a_compaction_is_ignored_if_both_its_last_id_and_its_hash_differ() {
    let sandbox = Sandbox::new();
    let transcript = r#"{"agent": "lead", "sessionId": "1_a", "messages": [
        {"id": "m1", "role": "user", "content": [{"type": "text", "text": "<user_input mode=\"act\">Say \"a b\"</user_input>"}]}
    ]}"#;
    sandbox.write_file(&format!("{SESSION_DIRECTORY}/1_a.messages.json"), transcript);
    let summary = json!({"role": "user", "content": "Said.", "metadata": {"kind": "compaction_summary"}});
    let matching_hash = "sha256:9245e1fe6e832c4a37562d45c66b3a6477c3f6aef5d0b08aa2329a1c07d81722";
    for (last_key, hash, expected_count) in
        [("id:m1", "sha256:0", 2), ("id:m0", matching_hash, 2), ("id:m0", "sha256:0", 1)]
    {
        let compaction = json!({
            "source_message_count": 1, "source_last_message_key": last_key, "source_prefix_hash": hash, "messages": [summary],
        });
        sandbox.write_file(&format!("{SESSION_DIRECTORY}/1_a.compaction.json"), compaction.to_string());
        assert_eq!(
            extract_messages(&sandbox.show_session("cline-cli", "1_a")).len(),
            expected_count,
            "{last_key} {hash}"
        );
    }
}

#[test]
fn an_import_keeps_its_summary_when_the_client_replaces_the_compaction_file() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("cline-cli", "A");
    let expected = extract_messages(&sandbox.show_session("cline-cli", &id));
    fs::remove_file(sandbox.join_home(&format!(".cline/data/sessions/{id}/{id}.compaction.json"))).unwrap();
    assert_eq!(extract_messages(&sandbox.show_session("cline-cli", &id)), expected);
    assert!(!sandbox.join_home(SESSIONS_DATABASE).exists());
}

#[test]
fn an_import_has_the_configured_model_and_no_key() {
    let sandbox = Sandbox::with_agents(&["cline-cli"]);
    let settings = json!({"lastUsedProvider": "b", "providers": {
        "a": {"settings": {"model": "other-model"}}, "b": {"settings": {"model": "user-model", "apiKey": "SECRET"}},
    }});
    sandbox.write_file(".cline/data/settings/providers.json", settings.to_string());
    sandbox.seed_session("cline-cli", "A");
    assert_eq!(sandbox.find_paths_containing("user-model").len(), 3);
    assert_eq!(sandbox.find_paths_containing("SECRET").len(), 1);
}

#[test]
fn an_unknown_required_column_is_refused() {
    let sandbox = Sandbox::with_agents(&["cline-cli"]);
    sandbox.execute_sql(SESSIONS_DATABASE, "ALTER TABLE sessions RENAME hook_path TO tenant");
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "cline-cli", "--apply"])["code"], "unknown_schema");
}

#[test]
fn a_move_removes_the_rows_of_the_session_and_its_subagents_from_every_database() {
    let sandbox = Sandbox::with_agents(&["cline-cli"]);
    let [id, other_id] = ["A", "B"].map(|title| sandbox.seed_session("cline-cli", title));
    let hub_database = ".cline/data/db/hub-runs-scope.db";
    for (database, table, columns) in [
        (".cline/data/db/teams.db", "TABLE team_events", "(team_name, state)"),
        (
            ".cline/data/db/session-search.db",
            "VIRTUAL TABLE session_search",
            "USING fts5(session_id UNINDEXED, content)",
        ),
        (".cline/data/db/hub-events-scope.db", "TABLE hub_events", "(session_id, envelope_json)"),
        (hub_database, "TABLE hub_runs", "(session_id, state)"),
    ] {
        let name = table.rsplit_once(' ').unwrap().1;
        let rows = format!("('{id}', 'queued'), ('{id}__scout', 'done'), ('{other_id}', 'done')");
        sandbox.execute_sql(database, &format!("CREATE {table} {columns}; INSERT INTO {name} VALUES {rows}"));
    }
    sandbox.execute_sql(SESSIONS_DATABASE, &format!("INSERT INTO subagent_spawn_queue VALUES (1, '{id}', 'Look.')"));
    sandbox.assert_move_refused("cline-cli", &id, "queued_input");

    sandbox.execute_sql(hub_database, "UPDATE hub_runs SET state = 'done'");
    let contents_before = sandbox.read_contents();
    let other_paths = sandbox.find_paths_containing(&other_id);
    let output_path = sandbox.join_scratch("moved.json");
    sandbox.convert_session("cline-cli", &id, "dialogue", &["--move", "--output", output_path.to_str().unwrap()]);
    assert_eq!(sandbox.find_paths_containing(&id), [""; 0]);
    assert_eq!(sandbox.find_paths_containing(&other_id), other_paths);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), contents_before);
}

#[test]
fn a_running_process_blocks_a_move_unless_its_id_was_reused() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("cline-cli", "A");
    edit_json(&sandbox, &get_manifest_location(&id), |manifest| {
        manifest["pid"] = std::process::id().into();
        manifest["status"] = "idle".into();
        manifest["source"] = "vscode".into();
    });
    sandbox.assert_move_refused("cline-cli", &id, "session_open");
    edit_json(&sandbox, &get_manifest_location(&id), |manifest| manifest["source"] = "cli".into());
    assert_eq!(sandbox.convert_session("cline-cli", &id, "pi", &["--move"])["status"], "moved");
}

#[cfg(unix)]
#[test]
fn the_hint_for_a_running_hub_daemon_has_the_command_that_stops_it() {
    use std::io::Read;
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("cline-cli", "A");
    for (argument, is_daemon) in [("--cline-hub-daemon", true), ("--act", false)] {
        let mut command = sandbox.build_program_command("/bin/sh");
        command.arg0("cline").args(["-c", "echo; read line", argument]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = command.spawn().unwrap();
        // The arguments of the process are visible once it has printed.
        client.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let error = sandbox.run_error(&["delete", "--session", &id]);
        client.wait().unwrap();
        assert_eq!(error["code"], "session_open");
        assert_eq!(get_string(&error["hint"]).contains("`cline hub stop`"), is_daemon, "{error}");
    }
}

#[test]
fn a_copied_manifest_selects_its_transcript_and_a_move_leaves_the_store_unchanged() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("cline-cli", "A");
    let expected = extract_messages(&sandbox.show_session("cline-cli", &id));
    let copy_path = sandbox.join_scratch("copy.json");
    let copy_manifest = || fs::copy(sandbox.join_home(&get_manifest_location(&id)), &copy_path).unwrap();
    let show_args = ["show", copy_path.to_str().unwrap(), "--format", "json"];
    copy_manifest();
    assert_eq!(extract_messages(&sandbox.run_ok(&show_args)), expected);
    sandbox.run_ok(&["convert", copy_path.to_str().unwrap(), "--to", "pi", "--move", "--apply"]);
    assert!(!copy_path.exists());
    assert_eq!(extract_messages(&sandbox.show_session("cline-cli", &id)), expected);

    copy_manifest();
    fs::remove_dir_all(sandbox.join_home(".cline")).unwrap();
    assert!(get_string(&sandbox.run_error(&show_args)["error"]).contains(&format!("{id}.messages.json")));
}

#[test]
fn the_tree_shows_a_fork_under_its_parent() {
    let sandbox = Sandbox::new();
    let [parent_id, fork_id] = ["A", "B"].map(|title| sandbox.seed_session("cline-cli", title));
    assert!(!sandbox.read_stdout(&["tree", "--session", &fork_id, "--json"]).contains(&parent_id));
    edit_json(&sandbox, &get_manifest_location(&fork_id), |manifest| {
        manifest["metadata"]["fork"] = json!({"forkedFromSessionId": parent_id});
    });
    assert!(sandbox.read_stdout(&["tree", "--session", &fork_id, "--json"]).contains(&parent_id));
}
