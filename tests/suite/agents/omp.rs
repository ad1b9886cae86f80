use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_string};
use crate::fixtures::Case;

const FIRST_ID: &str = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
const SECOND_ID: &str = "bbbbbbbb-bbbb-4bbb-8bbb-bbbbbbbbbbbb";
const HISTORY_DATABASE: &str = ".omp/agent/history.db";

fn create_store() -> Sandbox {
    Case::find("omp", "store").create_sandbox()
}

fn seed_session(sandbox: &Sandbox, agent: &str, title: &str) -> (String, String) {
    let result = sandbox.seed_dialogue(agent, title, &build_default_dialogue());
    (get_string(&result["session_id"]), get_string(&result["target"]))
}

fn count_rows(sandbox: &Sandbox, database: &str, table: &str) -> i64 {
    let connection = rusqlite::Connection::open(sandbox.join_home(database)).unwrap();
    connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn the_title_line_has_256_bytes_and_a_longer_title_is_read_from_the_header() {
    let sandbox = Sandbox::new();
    for title in ["Short".to_owned(), "\"标题".repeat(60)] {
        let (id, path) = seed_session(&sandbox, "omp", &title);
        assert_eq!(fs::read_to_string(path).unwrap().find('\n'), Some(255));
        assert_eq!(sandbox.show_session("omp", &id)["title"], title);
    }
}

#[test]
fn a_model_is_written_only_for_an_override() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "A");
    let args = ["convert", "--from", "pi", "--session", &id, "--to", "omp", "--model", "large"];
    assert_eq!(sandbox.run_error(&args)["code"], "bad_option");
    sandbox.write_file(".omp/agent/config.yml", "modelRoles:\n  default: local/small\n");
    sandbox.convert_session("pi", &id, "omp", &[]);
    assert!(sandbox.find_paths_containing("model_change").is_empty());
    sandbox.convert_session("pi", &id, "omp", &["--again", "--model", "large"]);
    assert_eq!(sandbox.find_paths_containing(r#""type":"model_change","model":"local/large""#).len(), 1);
}

#[test]
fn a_directory_that_pi_uses_too_lists_each_session_once() {
    for variable in ["PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"] {
        let mut sandbox = Sandbox::new();
        sandbox.set_variable(variable, sandbox.join_home("shared"));
        let sessions = ["pi", "omp"].map(|agent| (agent, seed_session(&sandbox, agent, agent)));
        // A project outside the user's home has the same directory in both clients.
        let [(_, (_, pi_path)), (_, (_, omp_path))] = &sessions;
        let moved_path = Path::new(pi_path).with_file_name(Path::new(omp_path).file_name().unwrap());
        fs::rename(omp_path, &moved_path).unwrap();
        for ((agent, (id, _)), path) in sessions.iter().zip([Path::new(pi_path), &moved_path]) {
            assert_eq!(sandbox.list_ids(agent), std::slice::from_ref(id), "{variable}");
            sandbox.set_variable("PI_SESSION_ID", id).set_variable("PI_SESSION_FILE", path);
            let listing = sandbox.run_ok(&["list", "--session", "current"]);
            assert_eq!(json!([listing["count"], listing["results"][0]["format"]]), json!([1, agent]));
        }
    }
}

#[test]
fn the_home_follows_the_profile_and_an_existing_xdg_directory() {
    let mut sandbox = Sandbox::new();
    let assert_home = |sandbox: &Sandbox, expected: &str| {
        let (_, path) = seed_session(sandbox, "omp", "A");
        assert!(Path::new(&path).starts_with(sandbox.join_home(expected).join("sessions")), "{path}");
    };
    sandbox.set_variable("XDG_DATA_HOME", sandbox.join_home("data"));
    assert_home(sandbox.set_variable("PI_CONFIG_DIR", ".custom"), ".custom/agent");
    if cfg!(unix) {
        fs::create_dir_all(sandbox.join_home("data/omp")).unwrap();
        assert_home(&sandbox, "data/omp");
    }
    assert_home(sandbox.set_variable("OMP_PROFILE", "work"), ".custom/profiles/work/agent");
}

#[test]
fn undo_skips_a_prompt_that_another_session_has_submitted_since() {
    let sandbox = create_store();
    let moved = sandbox.convert_session("omp", FIRST_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(moved["dropped_events"]["session:subagent"], 1);
    sandbox.execute_sql(HISTORY_DATABASE, "INSERT INTO history VALUES (NULL, 'Count these.', '/', 'other')");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.list_ids("omp").len(), 2);
    assert_eq!(["history", "session_titles"].map(|table| count_rows(&sandbox, HISTORY_DATABASE, table)), [2, 1]);
}

#[test]
fn a_move_keeps_a_shared_prompt_and_undo_does_not_restore_the_indexes() {
    let sandbox = create_store();
    sandbox.execute_sql(HISTORY_DATABASE, "INSERT INTO history_uses VALUES (1, 'other', '/')");
    let path = get_string(&sandbox.run_ok(&["list", "--from", "omp", "--session", FIRST_ID])["results"][0]["path"]);
    let directory = Path::new(&path).with_extension("");
    let [subagent_path, other_path] = [directory.join("Scout.jsonl"), directory.with_extension("2.jsonl")];
    let stats_sql = format!(
        "CREATE TABLE messages (session_file); INSERT INTO messages VALUES ('{path}'), ('{}'), ('{}');
        CREATE TABLE session_dirty (session_file);
        CREATE TRIGGER mark AFTER DELETE ON messages BEGIN INSERT INTO session_dirty VALUES (old.session_file); END",
        subagent_path.display(),
        other_path.display()
    );
    sandbox.execute_sql(".omp/stats.db", &stats_sql);
    let search_sql = format!(
        "CREATE TABLE files (id INTEGER PRIMARY KEY, session_id); INSERT INTO files VALUES (1, '{FIRST_ID}'), (2, 'other');
        CREATE TABLE messages (file, text); INSERT INTO messages VALUES (1, 'Three.'), (2, 'Four.')"
    );
    sandbox.execute_sql(".omp/agent/transcripts.db", &search_sql);
    let count_all_rows = || {
        [
            (HISTORY_DATABASE, "history"),
            (".omp/stats.db", "messages"),
            (".omp/stats.db", "session_dirty"),
            (".omp/agent/transcripts.db", "files"),
            (".omp/agent/transcripts.db", "messages"),
        ]
        .map(|(database, table)| count_rows(&sandbox, database, table))
    };
    sandbox.convert_session("omp", FIRST_ID, "pi", &["--cwd", ".", "--move"]);
    assert_eq!(count_all_rows(), [2, 1, 0, 1, 1]);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(count_all_rows(), [2, 1, 0, 1, 1]);
}

#[test]
fn a_restored_session_has_its_blobs_and_subagents() {
    let source = create_store();
    let backup = source.join_scratch("backup");
    source.run_ok(&["backup", "--output", backup.to_str().unwrap(), "--apply"]);
    let target = Sandbox::new();
    let mapping = format!("/home/dev/shop={}", target.project_directory.display());
    target.run_ok(&["restore", backup.to_str().unwrap(), "--map-cwd", &mapping, "--apply"]);
    let [expected, restored] =
        [&source, &target].map(|sandbox| extract_messages(&sandbox.show_session("omp", FIRST_ID)));
    assert_eq!(restored, expected);
    // The session, its side request and its sub-agent.
    let report = target.run_ok(&["usage", "--from", "omp", "--by", "session", "--session", FIRST_ID]);
    assert_eq!(report["results"][0]["input_tokens"], 113);
}

#[test]
fn a_fork_names_its_parent_by_id_and_its_copy_of_a_subagent_is_not_listed() {
    let sandbox = create_store();
    let directory = sandbox.join_home(".omp/agent/sessions/--home-dev-shop--");
    let header = json!({"type": "session", "id": "fork", "cwd": "/home/dev/shop", "parentSession": FIRST_ID});
    fs::write(directory.join("2026-12-02_fork.jsonl"), format!("{header}\n")).unwrap();
    fs::create_dir(directory.join("2026-12-02_fork")).unwrap();
    fs::copy(
        directory.join(format!("2026-12-01_{FIRST_ID}/Scout.jsonl")),
        directory.join("2026-12-02_fork/Scout.jsonl"),
    )
    .unwrap();
    let report = sandbox.run_ok(&["tree", "--from", "omp"]);
    let children = report["results"].as_array().unwrap().iter().filter(|node| !node["parent"].is_null());
    let mut edges: Vec<Value> = children.map(|node| json!([node["edge"], node["parent"]["session_id"]])).collect();
    edges.sort_by_key(Value::to_string);
    assert_eq!(edges, [json!(["fork", FIRST_ID]), json!(["subagent", FIRST_ID])]);
}

#[test]
fn the_handoff_has_the_outcomes_the_changed_files_and_the_open_todos() {
    let sandbox = create_store();
    let copy = sandbox.convert_session("omp", SECOND_ID, "pi", &["--cwd", ".", "--handoff", "--tool-notes"]);
    let dialogue = sandbox.show_session("pi", &get_string(&copy["session_id"])).to_string();
    for expected in
        ["make dist (failed, exit status 2)", "rm -r dist (rejected, not run)", "Cargo.toml", "Upload the crate"]
    {
        assert!(dialogue.contains(expected), "{expected} is not in {dialogue}");
    }
    assert!(!dialogue.contains("Announce") && !dialogue.contains("[took"), "{dialogue}");
}
