//! Malformed, oversized and malicious input, and unusual file system entries.

use std::assert_matches;
use std::fs;
use std::io::Write;

use agent_session_bridge::AGENTS;
use agent_session_bridge::dialogue::Image;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::common::{
    PNG, SQLITE_MAGIC, Sandbox, build_default_dialogue, get_fixture_root, get_string, list_files, list_targets,
};
use crate::fixtures::list_cases;

/// Runs a command that may fail, and returns its report.
fn run_without_crash(sandbox: &Sandbox, args: &[&str]) -> Value {
    let output = sandbox.run(args);
    assert_matches!(output.status.code(), Some(0 | 1), "{args:?}: {output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_session_id_or_title_cannot_traverse_out_of_the_store() {
    let document = json!({
        "format": "asb-dialogue",
        "schema_version": 1,
        "id": "../../x",
        "title": "../../y",
        "dialogue": build_default_dialogue(),
    });
    list_targets().into_par_iter().for_each(|target| {
        let sandbox = Sandbox::with_agents(&[target]);
        sandbox.write_file("shop/in.json", document.to_string());
        let files_before = list_files(&sandbox.home);
        sandbox.run_ok(&["convert", "in.json", "--to", target, "--apply"]);
        let store_root = agent_session_bridge::agent(target).unwrap().get_homes(&sandbox.env()).remove(0).root;
        for path in list_files(&sandbox.home).into_iter().filter(|path| !files_before.contains(path)) {
            let is_in_store = path.starts_with(&store_root) || path.starts_with(sandbox.join_home("config/"));
            assert!(is_in_store, "{target} created {}", path.display());
        }
    });
}

#[test]
fn an_id_that_is_a_path_is_not_moved() {
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("pi", "A", &build_default_dialogue());
    let path = get_string(&seeded["target"]);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(&get_string(&seeded["session_id"]), "../..")).unwrap();
    sandbox.assert_move_refused("pi", "../..", "unreadable");
}

#[test]
#[cfg(unix)]
fn a_symlink_in_a_sidecar_directory_is_moved_and_not_followed() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("claude", "A");
    let project_file = sandbox.write_file("shop/notes.txt", "user data");
    fs::create_dir_all(sandbox.join_home(&format!(".claude/tasks/{id}"))).unwrap();
    fs::create_dir_all(sandbox.join_home(".claude/file-history")).unwrap();
    for link in [format!(".claude/tasks/{id}/link"), format!(".claude/file-history/{id}")] {
        std::os::unix::fs::symlink(&sandbox.project_directory, sandbox.join_home(&link)).unwrap();
    }
    sandbox.convert_session("claude", &id, "pi", &["--move", "--purge"]);
    assert!(project_file.exists());
    assert!(list_files(&sandbox.join_home(".claude")).is_empty());
}

#[test]
#[cfg(unix)]
fn fifos_and_symlink_cycles_do_not_hang() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("codex", "A");
    let fifo = sandbox.join_home(".codex/sessions/rollout-2026-01-01T00-00-00-fifo.jsonl");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    std::os::unix::fs::symlink("..", sandbox.join_home(".codex/sessions/2026/12/up")).unwrap();
    std::os::unix::fs::symlink("self", sandbox.join_home(".codex/sessions/2026/12/01/self")).unwrap();
    assert_eq!(sandbox.list_ids("codex"), [id]);
    assert_eq!(sandbox.run_error(&["inspect", fifo.to_str().unwrap()])["code"], "unreadable");
    assert_eq!(sandbox.run_ok(&["list", ".."])["count"], 1);
}

#[test]
fn a_move_to_an_unwritable_store_changes_nothing() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("pi", "A");
    sandbox.write_file(".claude/projects", "a file where a directory is expected");
    let before = sandbox.read_files();
    assert!(
        get_string(&sandbox.run_error(&["convert", "--session", &id, "--to", "claude", "--move", "--apply"])["error"])
            .contains("projects")
    );
    assert_eq!(sandbox.read_files(), before);
}

#[test]
fn a_zstd_file_over_the_expansion_limit_is_refused() {
    let sandbox = Sandbox::new();
    let header = zstd::encode_all(&b"{\"type\":\"session_meta\",\"payload\":{\"id\":\"a\"}}\n"[..], 1).unwrap();
    let mebibyte_frame = zstd::encode_all(&b"a".repeat(1 << 20)[..], 1).unwrap();
    let path = sandbox.write_file("rollout.jsonl.zst", [header, mebibyte_frame.repeat(4096)].concat());
    assert_eq!(sandbox.run_error(&["inspect", path.to_str().unwrap(), "--from", "codex"])["code"], "too_large");
}

#[test]
fn an_oversized_line_is_refused_by_show_and_not_read_by_a_brief_list() {
    let sandbox = Sandbox::new();
    let path = get_string(&sandbox.seed_dialogue("codex", "A", &build_default_dialogue())["target"]);
    fs::File::options().write(true).open(path).unwrap().set_len(300 << 20).unwrap();
    assert_eq!(sandbox.run_ok(&["list", "--brief"])["results"][0]["title"], "A");
    assert_eq!(sandbox.run_error(&["show", "--json", "--from", "codex"])["code"], "too_large");
}

#[test]
fn an_invalid_or_oversized_image_attachment_is_dropped() {
    let sandbox = Sandbox::new();
    let png = Image { mime: "image/png".into(), data: PNG.into() }.decode_bytes().unwrap();
    let files = [("good.png", &png[..]), ("key.png", b"PRIVATE KEY"), ("huge.png", &png)];
    let paths = files.map(|(name, bytes)| sandbox.write_file(name, bytes));
    fs::File::options().write(true).open(&paths[2]).unwrap().set_len(65 << 20).unwrap();
    let media = paths.map(|path| json!({"mimeType": "image/png", "uri": path}));
    let export = json!({"cascadeId": "a", "steps": [{"userInput": {"userResponse": "Look.", "media": media}}]});
    let export = sandbox.write_file("export.json", export.to_string());
    let preview = &sandbox.run_ok(&["convert", export.to_str().unwrap(), "--to", "pi"])["results"][0];
    assert_eq!(preview["carried"]["images"], 1);
    assert_eq!(preview["dropped_events"]["context:image"], 2);
}

#[test]
fn deep_nesting_is_skipped_in_tool_output_and_counted_in_dialogue() {
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("qwen", "A", &build_default_dialogue());
    let nested_json = "[".repeat(100_000) + &"]".repeat(100_000);
    let mut log = fs::File::options().append(true).open(get_string(&seeded["target"])).unwrap();
    let tool_output = format!(r#"[{{"functionResponse":{{"response":{nested_json}}}}}]"#);
    for (parts, expected_count) in [(tool_output, None), (nested_json, Some(1))] {
        writeln!(log, r#"{{"type":"tool_result","message":{{"parts":{parts}}}}}"#).unwrap();
        let preview = sandbox.run_ok(&["convert", "--from", "qwen", "--to", "pi"]);
        assert_eq!(preview["results"][0]["dropped_events"]["unknown:shape"].as_u64(), expected_count);
    }
}

#[test]
fn a_line_of_twenty_megabytes_is_read() {
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("pi", "A", &build_default_dialogue());
    let result = json!({"type": "message", "id": "big", "parentId": "00000006", "message": {"role": "toolResult", "content": "x".repeat(20 << 20)}});
    writeln!(fs::File::options().append(true).open(get_string(&seeded["target"])).unwrap(), "{result}").unwrap();
    let events = sandbox.run_ok(&["inspect", &get_string(&seeded["target"])])["events"].clone();
    assert_eq!(events["tool_result"], 1);
    assert_eq!(events["message"], 4);
}

#[test]
fn no_reader_crashes_on_malformed_files() {
    let sandbox = Sandbox::new();
    let mut inputs = list_files(&get_fixture_root().join("malformed"));
    assert!(!inputs.is_empty());
    let nested_json = format!("{{\"type\":\"message\",\"message\":{}", "[".repeat(100_000));
    inputs.extend(["nested.jsonl", "nested.json"].map(|name| sandbox.write_file(name, &nested_json)));
    AGENTS.par_iter().for_each(|agent| {
        for input in &inputs {
            run_without_crash(&sandbox, &["list", input.to_str().unwrap(), "--from", agent.name]);
        }
    });
}

#[test]
fn a_move_from_truncated_files_neither_crashes_nor_loses_data() {
    list_cases().par_iter().for_each(|case| {
        for divisor in [3, 2] {
            let sandbox = case.create_sandbox();
            let mut files = sandbox.read_files();
            for (path, bytes) in &mut files {
                bytes.truncate(bytes.len() - bytes.len() / divisor);
                fs::write(path, bytes).unwrap();
            }
            let selection = case.get_selection_args(&sandbox);
            let mut args = vec!["convert", "--to", "pi", "--cwd", ".", "--move", "--apply"];
            args.extend(selection.iter().map(String::as_str));
            if run_without_crash(&sandbox, &args)["results"][0]["status"] == "moved" {
                sandbox.run_ok(&["undo", "--apply"]);
            }
            // SQLite does not reproduce a database's bytes when it restores rows.
            for (path, bytes) in files.iter().filter(|(_, bytes)| !bytes.starts_with(SQLITE_MAGIC)) {
                assert!(fs::read(path).is_ok_and(|restored| restored == *bytes), "{path:?} changed");
            }
        }
    });
}

#[test]
fn a_closed_stdout_pipe_exits_with_zero_and_no_diagnostic() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("long", "A", &json!([{"role": "user", "text": "x".repeat(1 << 20)}]));
    for args in [&["show", &file][..], &["completions", "bash"], &["formats"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.build_command(args).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{args:?}");
    }
}
