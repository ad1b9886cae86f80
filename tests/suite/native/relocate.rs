//! Relocating the sessions of a renamed project.

use std::fs;

use rayon::prelude::*;
use serde_json::json;

use super::{find_differences, list_actions};
use crate::common::{Sandbox, get_string, list_files, list_targets};
use crate::fixtures::Case;

fn seed_in_subdirectory(sandbox: &Sandbox, agent: &str, relative_cwd: &str, text: &str) -> String {
    let cwd = sandbox.join_home(relative_cwd);
    fs::create_dir_all(&cwd).unwrap();
    let dialogue = json!([{"role": "user", "text": text}, {"role": "assistant", "text": "Done."}]);
    let file = sandbox.write_dialogue_file("seed", relative_cwd, &dialogue);
    let report = sandbox.run_ok(&["convert", &file, "--to", agent, "--cwd", cwd.to_str().unwrap(), "--apply"]);
    get_string(&report["results"][0]["session_id"])
}

fn list_project_ids(sandbox: &Sandbox, project: &str) -> Vec<String> {
    let report: serde_json::Value =
        serde_json::from_slice(&sandbox.run(&["list", "--project", project]).stdout).unwrap();
    report["results"].as_array().unwrap().iter().map(|item| get_string(&item["session_id"])).collect()
}

#[test]
fn every_agent_lists_its_sessions_at_the_new_path_and_undo_restores_the_store() {
    [list_targets(), vec!["opencode2"]].concat().par_iter().for_each(|&home| {
        let agent = home.trim_suffix('2');
        let sandbox = Sandbox::with_agents(&[home]);
        let old_project = sandbox.join_home("old");
        let old_project = old_project.to_str().unwrap();
        let [root_id, child_id, _] =
            ["old", "old/api", "older"].map(|cwd| seed_in_subdirectory(&sandbox, agent, cwd, old_project));
        let new_project = sandbox.join_home("new shop");
        fs::rename(old_project, &new_project).unwrap();
        let dialogues = sandbox.read_dialogues(agent);
        let initial = sandbox.read_contents();
        let args = ["relocate", old_project, new_project.to_str().unwrap(), "--apply"];
        sandbox.run_ok(&args[..3]);
        assert_eq!(sandbox.read_contents(), initial, "{home}");

        assert_eq!(list_actions(&sandbox.run_ok(&args)), ["relocated"; 2], "{home}");
        assert_eq!(sandbox.read_dialogues(agent), dialogues, "{home}");
        assert_eq!(list_project_ids(&sandbox, old_project), [""; 0], "{home}");
        assert_eq!(list_project_ids(&sandbox, new_project.join("api").to_str().unwrap()), [child_id], "{home}");
        assert!(list_project_ids(&sandbox, args[2]).contains(&root_id), "{home}");
        assert_eq!(sandbox.run_error(&args)["code"], "no_match", "{home}");

        sandbox.run_ok(&["undo", "--apply"]);
        assert_eq!(find_differences(&sandbox.read_contents(), &initial), [""; 0], "{home}");
    });
}

#[test]
fn project_memory_moves_with_the_last_session_that_uses_it() {
    let sandbox = Sandbox::with_agents(&["claude"]);
    let root_id = seed_in_subdirectory(&sandbox, "claude", "shop", "Count.");
    seed_in_subdirectory(&sandbox, "claude", "shop/api", "Count again.");
    let old_memory = sandbox.get_session_path(&root_id).with_file_name("memory").join("MEMORY.md");
    fs::create_dir(old_memory.parent().unwrap()).unwrap();
    fs::write(&old_memory, "Prices are in cents.").unwrap();
    let initial = sandbox.read_contents();
    let new_project = sandbox.create_new_project();
    sandbox.run_ok(&["relocate", ".", &new_project, "--session", &root_id, "--apply"]);
    let new_memory = sandbox.get_session_path(&root_id).with_file_name("memory").join("MEMORY.md");
    assert!(old_memory.exists() && new_memory.exists() && old_memory != new_memory);
    sandbox.run_ok(&["relocate", ".", &new_project, "--apply"]);
    assert!(!old_memory.exists());
    assert_eq!(fs::read_to_string(&new_memory).unwrap(), "Prices are in cents.");
    sandbox.run_ok(&["undo", "--apply"]);
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), initial);
}

#[test]
fn a_continued_session_is_not_undone_and_its_original_can_be_purged() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let id = sandbox.seed_session("pi", "Apples");
    sandbox.run_ok(&["relocate", ".", &sandbox.create_new_project(), "--apply"]);
    sandbox.continue_in_pi(&id);
    let before = sandbox.read_files();
    let error = sandbox.run_error(&["undo", "--apply"]);
    assert!(get_string(&error["hint"]).contains("asb relocate NEW OLD"), "{error}");
    assert_eq!(sandbox.read_files(), before);
    assert_eq!(sandbox.run_ok(&["purge", "--apply"])["count"], 1);
    assert_eq!(sandbox.read_dialogues("pi")[&id].len(), 6);
}

#[test]
fn the_original_is_not_purged_if_the_relocated_session_is_gone() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let id = sandbox.seed_session("pi", "Apples");
    sandbox.run_ok(&["relocate", ".", &sandbox.create_new_project(), "--apply"]);
    fs::remove_file(sandbox.get_session_path(&id)).unwrap();
    assert_eq!(sandbox.run_error(&["purge", "--apply"])["code"], "possible_loss");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.list_ids("pi"), [id]);
}

#[test]
fn a_missing_new_directory_is_refused_and_a_nested_one_is_mapped_once() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let id = sandbox.seed_session("pi", "Apples");
    let args = ["relocate", ".", "inner", "--apply"];
    assert_eq!(sandbox.run_error(&args)["code"], "bad_cwd");
    fs::create_dir(sandbox.project_directory.join("inner")).unwrap();
    sandbox.run_ok(&args);
    assert_eq!(sandbox.run_error(&args)["code"], "no_match");
    assert_eq!(sandbox.show_session("pi", &id)["cwd"], json!(sandbox.project_directory.join("inner")));
}

#[test]
fn the_byte_offsets_of_a_codex_base_are_preserved() {
    let sandbox = Case::find("codex", "family").create_sandbox();
    let rollouts =
        list_files(&sandbox.join_home(".codex")).into_iter().filter(|path| path.to_str().unwrap().contains("rollout-"));
    let rollouts = Vec::from_iter(rollouts.filter(|path| path.extension().unwrap() == "jsonl"));
    let old_project = format!("/home/dev/{}", "shop".repeat(20));
    let settings = json!({"type": "thread_settings_applied", "thread_settings": {"cwd": old_project}});
    for path in &rollouts {
        let fields =
            format!(r#""cwd":"{old_project}","runtime_workspace_roots":["{old_project}"],"history_mode":"paginated""#);
        let log = fs::read_to_string(path).unwrap().replacen(r#""cwd":"/home/dev/shop""#, &fields, 1);
        fs::write(path, format!("{log}{}\n", json!({"ordinal": 90, "type": "event_msg", "payload": settings})))
            .unwrap();
    }
    sandbox.execute_sql(".codex/state_5.sqlite", &format!("UPDATE threads SET cwd = '{old_project}'"));
    let dialogues = sandbox.read_dialogues("codex");
    let old_logs = Vec::from_iter(rollouts.iter().map(|path| fs::read_to_string(path).unwrap()));
    let new_project = sandbox.join_home(&"n".repeat(90));
    fs::create_dir(&new_project).unwrap();
    sandbox.run_ok(&["relocate", &old_project, new_project.to_str().unwrap(), "--apply"]);
    for (path, old_log) in rollouts.iter().zip(old_logs) {
        let log = fs::read_to_string(path).unwrap();
        let header_length = old_log.find('\n').unwrap();
        assert_eq!(log[header_length..old_log.len()], old_log[header_length..]);
        let [header, appended] = [&log[..header_length], &log[old_log.len()..]]
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        assert_eq!(
            [&header["payload"]["cwd"], &appended["payload"]["thread_settings"]["cwd"]],
            [&json!(new_project); 2]
        );
        assert_eq!(appended["ordinal"], 91);
    }
    assert_eq!(sandbox.read_dialogues("codex"), dialogues);
}
