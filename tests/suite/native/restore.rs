//! Restoring and deleting, and their undo.

use std::fs;
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use serde_json::json;

use super::{find_differences, list_actions};
use crate::common::{Sandbox, get_string, list_targets};
use crate::fixtures::list_cases;

const UNDO_ARGS: [&str; 2] = ["undo", "--apply"];

#[test]
fn every_fixture_home_is_restored_to_another_home_with_its_dialogue() {
    let mut cases = list_cases();
    cases.retain(|case| list_targets().contains(&case.agent.as_str()) && !case.is_standalone());
    cases.par_iter().for_each(|case| {
        let sandbox = case.create_sandbox();
        let context = case.directory.display();
        let before = sandbox.read_files();
        let output = sandbox.run(&["backup", "--output", &sandbox.get_backup_path(), "--apply"]);
        assert_eq!(sandbox.read_files(), before, "{context}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        if report["errors"][0]["code"] == "unsupported" {
            return;
        }
        assert!(output.status.success(), "{context}: {report}");

        let foreign_roots: &[&str] = if cfg!(windows) { &["/"] } else { &[r"C:\", r"D:\"] };
        for old_directories in [foreign_roots, &["/", r"C:\", r"D:\"]] {
            // A case can have a newer schema than the agent's initial home, so its databases are emptied instead.
            let other = case.create_sandbox();
            let ids = other.list_ids(&case.agent);
            for id in ids.iter().chain(&ids) {
                other.run(&["delete", "--session", id, "--force", "--apply"]);
            }
            let mut args = vec!["restore".to_owned(), sandbox.get_backup_path(), "--apply".into()];
            for old_directory in old_directories {
                args.extend(["--map-cwd".into(), format!("{old_directory}={}", other.project_directory.display())]);
            }
            let output = other.run(&Vec::from_iter(args.iter().map(String::as_str)));
            let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            let mut expected = sandbox.read_dialogues(&case.agent);
            for error in report["errors"].as_array().unwrap() {
                // Such a rollout has no field that could be mapped.
                assert!(get_string(&error["error"]).contains("a rollout of this age"), "{context}: {error}");
                expected.retain(|id, _| !get_string(&error["source"]).contains(id));
            }
            assert_eq!(other.read_dialogues(&case.agent), expected, "{context}");
        }
    });
}

#[test]
fn delete_restore_and_their_undo_each_give_the_exact_store_in_every_agent() {
    [list_targets(), vec!["opencode2"]].concat().par_iter().for_each(|&home| {
        let agent = home.trim_suffix('2');
        let sandbox = Sandbox::with_agents(&[home]);
        let id = sandbox.seed_session(agent, "Apples");
        sandbox.seed_session(agent, "Pears");
        let initial = sandbox.read_unordered_contents();
        let assert_contents =
            |expected| assert_eq!(find_differences(&sandbox.read_unordered_contents(), expected), [""; 0], "{home}");
        sandbox.run_backup();
        sandbox.delete_session(&id);
        assert!(!sandbox.list_ids(agent).contains(&id), "{home}");
        let deleted = sandbox.read_unordered_contents();
        sandbox.run_ok(&["restore", &sandbox.get_backup_path()]);
        assert_contents(&deleted);
        assert!(list_actions(&sandbox.run_restore(&[])).contains(&"restored".into()), "{home}");
        assert_contents(&initial);
        sandbox.run_ok(&UNDO_ARGS);
        assert_contents(&deleted);
        sandbox.run_ok(&UNDO_ARGS);
        assert_contents(&initial);
    });
}

#[test]
fn a_copy_of_a_home_is_restored_with_a_new_working_directory_in_every_agent() {
    [list_targets(), vec!["opencode2"]].concat().par_iter().for_each(|&home| {
        let agent = home.trim_suffix('2');
        let [source, target] = [(); 2].map(|()| Sandbox::with_agents(&[home]));
        let id = source.seed_session(agent, "Apples");
        let new_project = target.create_new_project();
        let mapping = format!("{}={new_project}", source.project_directory.display());
        target.run_ok(&[
            "restore",
            source.home.to_str().unwrap(),
            "--from",
            agent,
            "--session",
            &id,
            "--map-cwd",
            &mapping,
            "--apply",
        ]);
        let [original, restored] = [&source, &target].map(|sandbox| sandbox.show_session(agent, &id));
        assert_eq!([&restored["dialogue"], &restored["title"]], [&original["dialogue"], &original["title"]], "{home}");
        let listing = target.run_ok(&["list", "--project", &new_project, "--from", agent]);
        assert_eq!(listing["results"][0]["session_id"], id, "{home}");
    });
}

#[test]
fn a_prefix_is_updated_a_longer_session_is_kept_and_a_diverged_one_is_reported() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let id = sandbox.seed_session("pi", "Apples");
    let path = sandbox.get_session_path(&id);
    let short_log = fs::read(&path).unwrap();
    sandbox.continue_in_pi(&id);
    let full_log = fs::read(&path).unwrap();
    sandbox.run_backup();
    assert_eq!(list_actions(&sandbox.run_restore(&[])), ["unchanged"]);
    sandbox.continue_in_pi(&id);
    assert_eq!(list_actions(&sandbox.run_restore(&[])), ["kept"]);

    fs::write(&path, &short_log).unwrap();
    assert_eq!(list_actions(&sandbox.run_restore(&[])), ["updated"]);
    assert_eq!(fs::read(&path).unwrap(), full_log);
    sandbox.run_ok(&UNDO_ARGS);
    assert_eq!(fs::read(&path).unwrap(), short_log);

    sandbox.append_pi_message(&id, "user", json!("Something else."));
    let before = sandbox.read_files();
    assert_eq!(sandbox.run_error(&["restore", &sandbox.get_backup_path(), "--apply"])["code"], "diverged");
    assert_eq!(sandbox.read_files(), before);
}

#[test]
fn rows_are_updated_and_stay_in_the_directory_that_they_were_restored_to() {
    let [source, target] = [(); 2].map(|()| Sandbox::with_agents(&["hermes"]));
    let id = source.seed_session("hermes", "Apples");
    // This session has the row IDs of the source's messages.
    let neighbour_id = target.seed_session("hermes", "Pears");
    let neighbour = target.show_session("hermes", &neighbour_id);
    source.run_backup();
    let new_project = target.create_new_project();
    let mapping = format!("{}={new_project}", source.project_directory.display());
    target.run_ok(&["restore", &source.get_backup_path(), "--map-cwd", &mapping, "--apply"]);
    source.execute_sql(
        ".hermes/state.db",
        &format!(
            "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('{id}', 'user', 'And then?', 1.9e9)"
        ),
    );
    source.run_backup();
    assert_eq!(list_actions(&target.run_ok(&["restore", &source.get_backup_path(), "--apply"])), ["updated"]);
    let restored = target.show_session("hermes", &id);
    assert_eq!(restored["dialogue"], source.show_session("hermes", &id)["dialogue"]);
    assert_eq!(restored["cwd"], new_project);
    assert_eq!(target.show_session("hermes", &neighbour_id), neighbour);
}

#[test]
fn a_session_that_the_client_cleaned_up_is_restored_and_does_not_expire_again() {
    let sandbox = Sandbox::with_agents(&["claude"]);
    let id = sandbox.seed_session("claude", "Apples");
    let path = sandbox.get_session_path(&id);
    let history =
        sandbox.write_file(".claude/history.jsonl", format!("{}\n", json!({"display": "Count", "sessionId": id})));
    let sidecar = sandbox.write_file(&format!(".claude/file-history/{id}/1@v1"), "an earlier cart.py");
    let old_time = SystemTime::now() - Duration::from_hours(40 * 24);
    fs::File::options().write(true).open(&path).unwrap().set_modified(old_time).unwrap();
    let initial = sandbox.read_contents();
    sandbox.run_backup();
    fs::remove_file(&path).unwrap();
    let cleaned = sandbox.read_contents();
    sandbox.run_restore(&[]);
    assert_eq!(sandbox.read_contents(), initial);
    assert!(fs::metadata(&path).unwrap().modified().unwrap().elapsed().unwrap_or_default() < Duration::from_hours(1));
    sandbox.run_ok(&UNDO_ARGS);
    assert_eq!(sandbox.read_contents(), cleaned);
    assert!(history.exists() && sidecar.exists());
}

#[test]
fn an_old_gemini_session_gets_a_new_update_time() {
    let sandbox = Sandbox::with_agents(&["gemini"]);
    let id = sandbox.seed_session("gemini", "Apples");
    let path = sandbox.get_session_path(&id);
    let old_line = json!({"$set": {"lastUpdated": "2025-01-01T00:00:00.000Z"}});
    let old_log = format!("{}{old_line}\n", fs::read_to_string(&path).unwrap());
    fs::write(&path, &old_log).unwrap();
    sandbox.run_backup();
    sandbox.delete_session(&id);
    sandbox.run_restore(&[]);
    let log = fs::read_to_string(&path).unwrap();
    let new_line: serde_json::Value = serde_json::from_str(log.strip_prefix(&old_log).unwrap()).unwrap();
    let time: jiff::Timestamp = get_string(&new_line["$set"]["lastUpdated"]).parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).as_secs() < 3600);
    assert_eq!(list_actions(&sandbox.run_restore(&[])), ["unchanged"]);
}

#[test]
fn undo_keeps_a_restored_session_that_was_continued_or_whose_backup_is_gone() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let [continued_id, other_id] = ["Apples", "Pears"].map(|title| sandbox.seed_session("pi", title));
    sandbox.run_backup();
    sandbox.run_ok(&["delete", "--project", ".", "--apply"]);
    sandbox.run_ok(&["purge", "--apply"]);
    sandbox.run_restore(&[]);
    sandbox.continue_in_pi(&continued_id);
    fs::remove_dir_all(sandbox.get_backup_path()).unwrap();
    assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "possible_loss");
    let dialogues = sandbox.read_dialogues("pi");
    assert_eq!([dialogues[&continued_id].len(), dialogues[&other_id].len()], [6, 5]);
}

#[test]
fn a_schema_that_cannot_take_the_rows_is_an_error() {
    let source = Sandbox::with_agents(&["hermes"]);
    source.execute_sql(
        ".hermes/state.db",
        "ALTER TABLE messages ADD mood DEFAULT 'calm'; ALTER TABLE messages ADD unused",
    );
    source.seed_session("hermes", "Apples");
    source.run_backup();
    let args = ["restore", &source.get_backup_path(), "--apply"];
    assert_eq!(Sandbox::new().run_error(&args)["code"], "not_initialised");
    let target = Sandbox::with_agents(&["hermes"]);
    let before = target.read_contents();
    let error = target.run_error(&args);
    assert!(error["code"] == "unknown_schema" && get_string(&error["error"]).contains("`mood`"), "{error}");
    assert_eq!(target.read_contents(), before);
    target.execute_sql(".hermes/state.db", "ALTER TABLE messages ADD mood");
    assert_eq!(list_actions(&target.run_ok(&args)), ["restored"]);
}

#[test]
fn delete_needs_a_selector_and_purge_makes_it_permanent() {
    let sandbox = Sandbox::with_agents(&["opencode"]);
    let id = sandbox.seed_session("opencode", "Apples");
    for args in [&["delete", "--apply"][..], &["delete", "--from", "opencode", "--apply"], &["delete", "..", "--apply"]]
    {
        assert_eq!(sandbox.run_error(args)["code"], "bad_option");
    }
    assert_eq!(sandbox.run_ok(&["delete", "--session", &id])["results"][0]["status"], "preview");
    assert_eq!(sandbox.run_error(&["delete", "--until", "2020-01-01", "--apply"])["code"], "no_match");
    sandbox.delete_session(&id);
    let operation = &sandbox.run_ok(&["history"])["results"][0];
    assert!(operation["status"] == "deleted" && operation["target"].is_null(), "{operation}");
    sandbox.run_ok(&["purge", "--apply"]);
    assert_eq!(sandbox.find_paths_containing("three apples"), [""; 0]);
    assert_eq!(sandbox.run_error(&UNDO_ARGS)["code"], "not_found");
}
