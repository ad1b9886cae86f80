//! Windows-specific paths and file sharing.

#![cfg(windows)]

use std::fs;
use std::os::windows::fs::OpenOptionsExt;
use std::time::Duration;

use serde_json::json;

use crate::common::{Sandbox, build_default_dialogue, get_string, list_targets};

#[test]
fn every_variant_of_a_project_path_finds_its_sessions() {
    for target in list_targets() {
        let sandbox = Sandbox::with_agents(&[target]);
        sandbox.seed_session(target, "A");
        let project = sandbox.project_directory.to_str().unwrap();
        for variant in
            [project.to_uppercase(), project.to_lowercase(), project.replace('\\', "/"), format!(r"\\?\{project}")]
        {
            assert_eq!(
                sandbox.run_ok(&["list", "--from", target, "--project", &variant])["count"],
                1,
                "{target} {variant}"
            );
        }
    }
}

#[test]
fn a_target_gets_its_cwd_without_the_verbatim_prefix() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
    let verbatim = format!(r"\\?\{}", sandbox.project_directory.display());
    assert_eq!(
        sandbox.run_ok(&["convert", &file, "--to", "pi", "--cwd", &verbatim])["results"][0]["target"]["cwd"],
        json!(sandbox.project_directory)
    );
}

#[test]
fn paths_over_260_characters_are_moved_and_restored() {
    let mut sandbox = Sandbox::new();
    let long_path = (0..6).fold(sandbox.home.clone(), |path, _| path.join("d".repeat(50)));
    fs::create_dir_all(long_path.join("shop")).unwrap();
    sandbox.set_variable("CODEX_HOME", long_path.join("codex")).set_variable("ASB_HOME", long_path.join("state"));
    sandbox.copy_fixture_tree(&crate::common::get_fixture_root().join("homes/codex"));
    fs::rename(sandbox.join_home(".codex"), long_path.join("codex")).unwrap();
    let id = sandbox.seed_session("codex", "A");
    let moved =
        sandbox.convert_session("codex", &id, "claude", &["--move", "--cwd", long_path.join("shop").to_str().unwrap()]);
    assert_eq!(sandbox.show_session("claude", &get_string(&moved["session_id"]))["cwd"], json!(long_path.join("shop")));
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.list_ids("codex"), [id]);
}

#[test]
fn a_sharing_violation_is_retried_and_a_persistent_one_loses_nothing() {
    const SHARE_READ: u32 = 1;
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("pi", "A", &build_default_dialogue());
    let scanner = fs::File::options().read(true).share_mode(SHARE_READ).open(get_string(&seeded["target"])).unwrap();
    let args = ["convert", "--from", "pi", "--to", "claude", "--move", "--apply"];
    assert_eq!(sandbox.run_error(&args)["code"], "io");
    assert_eq!(sandbox.list_ids("pi").len(), 1);
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(1500));
        drop(scanner);
    });
    assert_eq!(sandbox.run_ok(&args)["results"][0]["status"], "moved");
}

#[test]
fn the_default_asb_home_is_under_local_app_data() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.remove("ASB_HOME");
    let local = sandbox.join_scratch("Local");
    sandbox.set_variable("LocalAppData", &local).seed_session("pi", "A");
    assert!(local.join("asb").join("journal.jsonl").exists());
}
