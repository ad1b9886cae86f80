//! Session selection, the choice of the target location, and search.

use std::fs;
use std::time::Duration;

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::common::{Sandbox, build_default_dialogue, extract_messages, get_string, list_files, list_targets};
use crate::fixtures::Case;

/// Writes a Pi session whose header has `cwd`.
fn write_pi_session(sandbox: &Sandbox, id: &str, cwd: &str) {
    let header = json!({"type": "session", "version": 3, "id": id, "timestamp": "2026-12-01T10:00:00Z", "cwd": cwd});
    let message = json!({"type": "message", "id": "1", "parentId": null, "message": {"role": "user", "content": "Hi"}});
    sandbox.write_file(&format!(".pi/agent/sessions/--any--/{id}.jsonl"), format!("{header}\n{message}\n"));
}

fn extract_ids(report: &Value) -> Vec<String> {
    report["results"].as_array().unwrap().iter().map(|item| get_string(&item["session_id"])).collect()
}

fn preview_target_cwd(sandbox: &Sandbox, id: &str, flags: &[&str]) -> String {
    let preview = sandbox.run_ok(&[&["convert", "--session", id, "--to", "claude"], flags].concat());
    get_string(&preview["results"][0]["target"]["cwd"])
}

/// Imports a session whose only message is `age` old, and returns its ID.
fn seed_session_with_age(sandbox: &Sandbox, agent: &str, age: Duration) -> String {
    let time = jiff::Timestamp::now().checked_sub(age).unwrap();
    let dialogue = json!([{"role": "user", "text": "Hi", "time": time}]);
    get_string(&sandbox.seed_dialogue(agent, "A", &dialogue)["session_id"])
}

#[test]
fn a_project_matches_subdirectories_and_not_siblings_with_the_same_prefix() {
    let sandbox = Sandbox::new();
    for (id, directory) in [("top", "shop"), ("below", "shop/deleted"), ("same-prefix", "shop-old")] {
        write_pi_session(&sandbox, id, sandbox.join_home(directory).to_str().unwrap());
    }
    assert_eq!(sandbox.run_ok(&["list", "--project", "."])["count"], 2);
    let preview =
        sandbox.run_ok(&["convert", "--project", ".", "--session", "below", "--to", "claude"])["results"][0].clone();
    assert_eq!(preview["target"]["cwd"], json!(sandbox.project_directory));
    assert_eq!(preview["warnings"][0]["code"], "cwd_missing");
    assert_eq!(sandbox.run_error(&["convert", "--session", "below", "--to", "claude"])["code"], "bad_cwd");
}

#[test]
fn a_cwd_from_another_operating_system_is_matched_and_mapped() {
    let sandbox = Sandbox::new();
    let (project, cwd) =
        if cfg!(windows) { ("/work/shop", "/work/shop/Src") } else { ("c:/work/shop", r"\\?\C:\Work\Shop\Src") };
    write_pi_session(&sandbox, "foreign", cwd);
    fs::create_dir(sandbox.project_directory.join("Src")).unwrap();
    assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--project", project])), ["foreign"]);
    assert_eq!(sandbox.run_error(&["convert", "--session", "foreign", "--to", "claude"])["code"], "bad_cwd");
    assert_eq!(
        preview_target_cwd(&sandbox, "foreign", &["--map-cwd", &format!("{project}=.")]),
        sandbox.project_directory.join("Src").to_str().unwrap()
    );
}

#[test]
#[cfg(unix)]
fn symlinks_to_a_project_or_a_store_do_not_duplicate_sessions() {
    use std::os::unix::fs::symlink;
    let sandbox = Sandbox::new();
    symlink(&sandbox.project_directory, sandbox.join_home("link")).unwrap();
    write_pi_session(&sandbox, "linked", sandbox.join_home("link").to_str().unwrap());
    symlink("--any--", sandbox.join_home(".pi/agent/sessions/--alias--")).unwrap();
    for project in [".", "../link"] {
        assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--project", project])), ["linked"]);
    }
    assert_eq!(preview_target_cwd(&sandbox, "linked", &[]), sandbox.project_directory.to_str().unwrap());

    let file = sandbox.join_home(".pi/agent/sessions/--any--/linked.jsonl");
    fs::rename(&file, sandbox.join_home("real.jsonl")).unwrap();
    symlink(sandbox.join_home("real.jsonl"), &file).unwrap();
    sandbox.assert_move_refused("pi", "linked", "symlink");
}

#[test]
fn a_session_is_selected_by_a_unique_id_prefix_or_as_current() {
    let mut sandbox = Sandbox::new();
    for id in ["ab", "abc", "abd"] {
        write_pi_session(&sandbox, id, "/x");
    }
    let claude_id = sandbox.seed_session("claude", "A");
    assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--session", "ab"])), ["ab"]);
    assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--session", &claude_id[..12]])), [&*claude_id]);
    assert_eq!(sandbox.run_error(&["list", "--from", "pi", "--session", "a"])["code"], "ambiguous");

    assert_eq!(sandbox.run_error(&["list", "--session", "current"])["code"], "no_match");
    assert_eq!(
        extract_ids(&sandbox.set_variable("PI_SESSION_ID", "abc").run_ok(&["list", "--session", "current"])),
        ["abc"]
    );
    assert_eq!(
        sandbox.set_variable("CLAUDE_CODE_SESSION_ID", &claude_id).run_error(&["list", "--session", "current"])["code"],
        "ambiguous"
    );
    assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--session", "current", "--from", "claude"])), [claude_id]);
}

#[test]
fn last_is_the_projects_newest_session_of_another_agent() {
    let sandbox = Sandbox::new();
    let pi_id = seed_session_with_age(&sandbox, "pi", Duration::from_secs(100));
    let claude_id = seed_session_with_age(&sandbox, "claude", Duration::from_secs(200));
    let old_id = seed_session_with_age(&sandbox, "claude", Duration::from_hours(9 * 24));
    write_pi_session(&sandbox, "elsewhere", "/elsewhere");
    for (to, expected_id) in [("pi", &claude_id), ("codex", &pi_id)] {
        let preview = sandbox.run_ok(&["convert", "--last", "--to", to]);
        assert_eq!(preview["results"][0]["source"]["session_id"], *expected_id);
    }
    assert_eq!(extract_ids(&sandbox.run_ok(&["list"])), ["elsewhere", &pi_id, &claude_id, &old_id]);
    assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--since", "7d", "--project", "."])), [&*pi_id, &*claude_id]);
    assert_eq!(extract_ids(&sandbox.run_ok(&["list", "--limit", "1"])), ["elsewhere"]);
}

#[test]
fn subagents_are_listed_under_their_parents_on_request() {
    let sandbox = Case::find("codex", "family").create_sandbox();
    let id_prefixes: String =
        extract_ids(&sandbox.run_ok(&["list", "--subagents"])).iter().map(|id| &id[..1]).collect();
    assert_eq!(id_prefixes, "cda");
    sandbox.assert_move_refused("codex", "dddddddd-dddd-4ddd-8ddd-dddddddddddd", "has_dependents");
}

#[test]
fn an_input_path_may_be_a_home_its_subdirectory_its_parent_or_a_file() {
    let sandbox = Case::find("codex", "family").create_sandbox();
    fs::rename(sandbox.join_home(".codex"), sandbox.join_home("shop/backup")).unwrap();
    for path in ["backup", "backup/sessions", "backup/sessions/2026", "."] {
        assert_eq!(sandbox.run_ok(&["list", "--source-root", path, "--from", "codex"])["count"], 2, "{path}");
        assert_eq!(sandbox.run_ok(&["list", path])["results"][0]["title"], "Tins", "{path}");
    }
    let file = get_string(&sandbox.run_ok(&["list", "backup"])["results"][0]["path"]);
    assert_eq!(sandbox.run_ok(&["show", &file, "--json"])["title"], "Tins");
}

#[test]
fn an_environment_variable_overrides_the_agent_home() {
    for (agent, variable) in [("codex", "CODEX_HOME"), ("claude", "CLAUDE_CONFIG_DIR"), ("pi", "PI_CODING_AGENT_DIR")] {
        let mut sandbox = Sandbox::new();
        let file = sandbox.write_dialogue_file("a", "A", &build_default_dialogue());
        let result = sandbox.run_ok(&["convert", &file, "--to", agent, "--target-home", "other", "--apply"])["results"]
            [0]
        .clone();
        assert!(sandbox.list_ids(agent).is_empty());
        assert_eq!(
            sandbox.set_variable(variable, get_string(&result["resume_env"][variable])).list_ids(agent),
            [get_string(&result["session_id"])]
        );
    }
}

#[test]
fn an_invalid_session_does_not_fail_the_rest_of_a_batch() {
    let sandbox = Sandbox::new();
    write_pi_session(&sandbox, "good", sandbox.project_directory.to_str().unwrap());
    sandbox.write_file(".pi/agent/sessions/--any--/bad.jsonl", "not a session\n");
    let error = sandbox.run_error(&["convert", "--from", "pi", "--to", "claude", "--apply"]);
    assert!(get_string(&error["source"]).ends_with("bad.jsonl") && error["hint"].is_string());
    assert_eq!(sandbox.list_ids("claude").len(), 1);
}

#[test]
fn an_output_file_must_be_new_and_accepts_one_session() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "A");
    sandbox.write_file("shop/existing.jsonl", "user data");
    assert_eq!(
        sandbox.run_error(&["convert", "--session", &id, "--to", "codex", "--output", "existing.jsonl", "--apply"])["code"],
        "exists"
    );
    sandbox.seed_session("pi", "B");
    assert_eq!(
        sandbox.run_error(&["convert", "--from", "pi", "--to", "codex", "--output", "new.jsonl", "--apply"])["code"],
        "bad_option"
    );
    let copy_id = get_string(&sandbox.convert_session("pi", &id, "codex", &["--output-dir", "out"])["session_id"]);
    let expected_paths = [".jsonl", ".jsonl.manifest.json"]
        .map(|suffix| sandbox.project_directory.join("out").join(format!("codex-{copy_id}{suffix}")));
    assert_eq!(list_files(&sandbox.project_directory.join("out")), expected_paths);
}

#[test]
fn tool_notes_and_redaction_reach_the_target() {
    let sandbox = Case::find("claude", "tree").create_sandbox();
    let copy = sandbox.convert_session("claude", "aaaa", "pi", &["--cwd", ".", "--tool-notes"]);
    assert_eq!(
        extract_messages(&sandbox.show_session("pi", &get_string(&copy["session_id"])))[1].1,
        "[tool Read: shelf.txt]\n\nBeside the chain."
    );

    let key = format!("sk-{}", "a1".repeat(20));
    let file = sandbox.write_dialogue_file(
        "keys",
        &format!("About {key}"),
        &json!([{"role": "user", "text": format!("Use {key}.")}]),
    );
    let redacted = sandbox.run_ok(&["convert", &file, "--to", "codex", "--redact", "--apply"]);
    assert_eq!(redacted["results"][0]["dropped_events"]["redacted:secret"], 2);
    assert_eq!(sandbox.find_paths_containing("a1a1"), [""; 0]);
}

#[test]
fn search_finds_dialogue_and_never_tool_output() {
    let sandbox = Case::find("codex", "family").create_sandbox();
    // The text is in a base rollout that both threads inherit.
    let report = sandbox.run_ok(&["search", "--json", "three JARS"]);
    assert_eq!(report["count"], 2);
    assert_eq!(report["results"][0]["matches"][0]["excerpt"], "Three jars.");
    for query in ["TOOL-OUTPUT", "INJECTED", "Abandoned"] {
        assert_eq!(sandbox.run_error(&["search", "--json", query])["code"], "no_match");
    }
}

#[test]
fn doctor_counts_sessions_and_reports_an_uninitialized_target() {
    let sandbox = Sandbox::new();
    sandbox.seed_session("pi", "A");
    let report = sandbox.run_ok(&["doctor", "--json"]);
    let results = report["results"].as_array().unwrap();
    let [pi_status, zcode_status] =
        ["pi", "zcode"].map(|name| results.iter().find(|item| item["format"] == name).unwrap());
    assert_eq!(pi_status["sessions"], 1);
    assert_eq!(pi_status["ready"], true);
    assert_eq!(zcode_status["found"], false);
    assert_eq!(zcode_status["ready"], false);
    assert_eq!(zcode_status["obstacle"]["code"], "not_initialised");
}

#[test]
fn doctor_reports_the_structure_of_an_unknown_record_without_its_content() {
    let sandbox = Sandbox::new();
    let path = get_string(&sandbox.seed_dialogue("pi", "A", &crate::common::build_default_dialogue())["target"]);
    let record = json!({"type": "voice_note", "id": "n1", "audio": {"transcript": "private words", "Bob Smith": 1}});
    fs::write(&path, format!("{}{record}\n", fs::read_to_string(&path).unwrap())).unwrap();
    let report = sandbox.run_ok(&["doctor", "--json"]);
    let status = report["results"].as_array().unwrap().iter().find(|item| item["format"] == "pi").unwrap();
    let key_paths = ["audio.*: number", "audio.transcript: string", "id: string", "type: string"];
    assert_eq!(
        status["unknown_types"],
        json!({"voice_note": {"count": 1, "blocks_move": true, "key_paths": key_paths}})
    );
}

#[test]
fn a_wsl_path_is_not_resolved_as_a_relative_path() {
    let sandbox = Sandbox::new();
    let cwd = if cfg!(windows) { "/mnt/c/shop" } else { r"\\wsl$\Debian\home\dev\shop" };
    write_pi_session(&sandbox, "wsl", cwd);
    // With this directory, resolving `cwd` against the working directory would succeed.
    fs::create_dir_all(sandbox.project_directory.join(cwd.trim_prefix('/'))).unwrap();
    let error = sandbox.run_error(&["convert", "--session", "wsl", "--to", "claude"]);
    assert_eq!(error["code"], "bad_cwd");
    assert!(get_string(&error["hint"]).contains("--cwd"), "{error}");
}

#[test]
fn search_finds_a_word_that_spans_two_streamed_parts() {
    for agent in ["gemini", "qwen"] {
        let sandbox = Sandbox::new();
        let path = get_string(&sandbox.seed_dialogue(agent, "A", &build_default_dialogue())["target"]);
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("three", r#"th"},{"text":"ree"#)).unwrap();
        assert_eq!(sandbox.run_ok(&["search", "--json", "three apples"])["count"], 1, "{agent}");
    }
}

#[test]
fn search_finds_a_word_that_spans_two_fragments_of_a_qwen_record() {
    let sandbox = Sandbox::new();
    let dialogue = json!([{"role": "user", "text": "Which?"}, {"role": "assistant", "text": "rounding"}]);
    let path = get_string(&sandbox.seed_dialogue("qwen", "A", &dialogue)["target"]);
    let log = fs::read_to_string(&path).unwrap();
    let reply = log.lines().find(|line| line.contains("rounding")).unwrap();
    let fragments = ["roun", "ding"].map(|fragment| reply.replace("rounding", fragment)).join("\n");
    fs::write(&path, log.replace(reply, &fragments)).unwrap();
    assert_eq!(sandbox.run_ok(&["search", "--json", "rounding"])["count"], 1);
}

#[test]
fn search_returns_only_the_matching_session_in_every_store() {
    list_targets().into_par_iter().for_each(|agent| {
        let sandbox = Sandbox::with_agents(&[agent]);
        let expected_id = sandbox.seed_session(agent, "A");
        sandbox.seed_dialogue(agent, "B", &json!([{"role": "user", "text": "There are three pears."}]));
        for query in ["THREE apples", "were counted", "the 苹果 on"] {
            assert_eq!(extract_ids(&sandbox.run_ok(&["search", "--json", query])), [&*expected_id], "{agent}");
        }
    });
}

#[test]
fn updated_is_the_time_of_the_last_message_in_every_target() {
    let sandbox = Sandbox::with_agents(&list_targets());
    for agent in list_targets() {
        sandbox.seed_session(agent, "Dated");
        let updated = get_string(&sandbox.run_ok(&["list", "--from", agent])["results"][0]["updated"]);
        assert!(updated.starts_with("2026-12-01T10:02:05"), "{agent}: {updated}");
    }
}

#[test]
fn a_standalone_file_in_utf16_reads_the_same_and_is_hashed_as_stored() {
    use sha2::Digest;
    let sandbox = Sandbox::new();
    let sample = sandbox
        .write_file("utf8.jsonl", fs::read(crate::common::get_repository_root().join("samples/codex.jsonl")).unwrap());
    let utf16: Vec<u8> =
        format!("\u{feff}{}", fs::read_to_string(&sample).unwrap()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let path = sandbox.write_file("utf16.jsonl", &utf16);
    let [original, transcoded] =
        [&sample, &path].map(|path| sandbox.run_ok(&["show", path.to_str().unwrap(), "--format", "json"]));
    assert_eq!(original, transcoded);
    let report = sandbox.run_ok(&["convert", path.to_str().unwrap(), "--to", "pi", "--cwd", ".", "--apply"]);
    let manifest = fs::read_to_string(get_string(&report["results"][0]["manifest"])).unwrap();
    assert!(manifest.contains(&data_encoding::HEXLOWER.encode(&sha2::Sha256::digest(&utf16))));
}

#[test]
fn an_empty_selection_names_the_path_that_has_no_session() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.project_directory.join("empty")).unwrap();
    for (args, expected_hint) in
        [(&["restore", "empty"][..], "asb backup"), (&["relocate", "empty", "."], "old directory")]
    {
        let error = sandbox.run_error(args);
        assert_eq!(error["code"], "no_match");
        assert!(error["error"].as_str().unwrap().ends_with("empty: no matching sessions"), "{error}");
        assert!(error["hint"].as_str().unwrap().contains(expected_hint), "{error}");
    }
    for (args, has_selector) in [(&["list"][..], false), (&["list", "--since", "7d"], true)] {
        assert_eq!(sandbox.run_error(args)["hint"].as_str().unwrap().contains("fewer selectors"), has_selector);
    }
}

#[test]
fn a_count_of_zero_is_refused_with_the_valid_range() {
    let sandbox = Sandbox::new();
    for args in [&["list", "-n", "0"][..], &["show", "--last", "--tail", "0"], &["export", "-o", "out", "--tail", "0"]]
    {
        let output = sandbox.run(args);
        assert!(String::from_utf8_lossy(&output.stderr).contains("at least 1"), "{output:?}");
    }
}
