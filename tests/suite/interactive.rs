//! `asb resume`, colored output, and launching the client.

#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::{Sandbox, build_default_dialogue, get_string};

/// Puts `program` on the `PATH`, as a script that prints `message`.
pub fn install_client(sandbox: &mut Sandbox, program: &str, message: &str) {
    let path = sandbox.write_file(&format!("bin/{program}"), format!("#!/bin/sh\necho \"{message}\"\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.set_variable("PATH", path.parent().unwrap());
}

/// Runs a command that must succeed, and returns its output with the escape sequences.
fn capture_terminal_output(sandbox: &Sandbox, args: &[&str]) -> String {
    let mut terminal = Terminal::start(sandbox, args);
    assert_eq!(terminal.wait_for_exit(), 0);
    String::from_utf8(terminal.raw_output.clone()).unwrap()
}

#[test]
fn open_launches_the_client_without_a_shell() {
    let (mut sandbox, _) = create_resume_sandbox();
    install_client(&mut sandbox, "pi", "started with $# arguments in ${PWD##*/}");
    let directory = sandbox.join_home("a b; $(touch x)");
    fs::create_dir(&directory).unwrap();
    let output =
        sandbox.run(&["convert", "--last", "--to", "pi", "--cwd", directory.to_str().unwrap(), "--apply", "--open"]);
    assert!(String::from_utf8(output.stdout).unwrap().ends_with("started with 2 arguments in a b; $(touch x)\n"));
    let output = sandbox.run(&["convert", "--last", "--to", "codex", "--apply", "--open"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("`codex`"), "{output:?}");
}

#[test]
fn no_color_output_contains_no_escape_sequence_from_asb_or_from_a_session() {
    let mut sandbox = Sandbox::new();
    let escape_sequences = "x\x1b]0;title\x07\x1b[2J\u{9b}2J";
    let file =
        sandbox.write_dialogue_file("escapes", escape_sequences, &json!([{"role": "user", "text": escape_sequences}]));
    assert!(capture_terminal_output(&sandbox, &["list", &file]).contains("\x1b[1m"));
    sandbox.set_variable("NO_COLOR", "1");
    for args in
        [&["list", &file][..], &["show", &file], &["show", &file, "--format", "md"], &["search", "title", &file]]
    {
        assert!(!capture_terminal_output(&sandbox, args).contains(['\x1b', '\x07', '\u{9b}']), "{args:?}");
    }
}

/// Imports a session whose only message is `text`, sent on `day` of December 2026, and returns its ID.
pub fn seed_prompt(sandbox: &Sandbox, title: &str, text: &str, day: u8, cwd: &str) -> String {
    let dialogue = json!([{"role": "user", "text": text, "time": format!("2026-12-{day:02}T10:00:00Z")}]);
    let file = sandbox.write_dialogue_file(title, title, &dialogue);
    fs::create_dir_all(sandbox.project_directory.join(cwd)).unwrap();
    get_string(
        &sandbox.run_ok(&["convert", &file, "--to", "claude", "--cwd", cwd, "--apply"])["results"][0]["session_id"],
    )
}

fn report_resume(sandbox: &Sandbox, args: &[&str]) -> Value {
    sandbox.run_ok(&[&["resume", "--json"], args].concat())["results"][0].clone()
}

/// A sandbox with one Claude session, whose ID is returned, and clients that print their arguments.
fn create_resume_sandbox() -> (Sandbox, String) {
    let mut sandbox = Sandbox::new();
    let id = sandbox.seed_session("claude", "Apples");
    for program in ["claude", "pi"] {
        install_client(&mut sandbox, program, &format!("started {program} $* in ${{PWD##*/}}"));
    }
    (sandbox, id)
}

#[test]
fn resume_selects_by_id_then_by_words_and_prefers_the_project_the_title_and_the_newest() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.run_error(&["resume"])["code"], "no_match");
    let cart = seed_prompt(&sandbox, "Cart total", "A rounding error in 价格.", 1, ".");
    let tax = seed_prompt(&sandbox, "Tax", "The cart has a rounding bug.", 2, ".");
    let blog = seed_prompt(&sandbox, "Blog", "Draft the post on rounding.", 3, "../blog");
    let wiki = seed_prompt(&sandbox, "Wiki", "Draft a page.", 4, "../wiki");
    for (query, expected_id) in [
        (&[][..], &tax),
        (&[&blog[..14]], &blog),
        (&["ROUNDING"], &tax),
        (&["cart"], &cart),
        (&["价格 total", "error"], &cart),
        (&["post", "draft"], &blog),
        (&["--project", "../wiki"], &wiki),
    ] {
        assert_eq!(report_resume(&sandbox, query)["resume"], json!(["claude", "--resume", expected_id]), "{query:?}");
    }
    assert_eq!(sandbox.run_error(&["resume", "cart", "page"])["code"], "no_match");
    let error = sandbox.run_error(&["resume", "draft"]);
    assert!(error["code"] == "ambiguous" && get_string(&error["error"]).contains(&wiki), "{error}");

    install_client(&mut sandbox, "claude", "started $* in ${PWD##*/}");
    let mut terminal = Terminal::start(&sandbox, &["resume", "draft"]);
    terminal.wait_and_send("Blog", "\x1b[B\r");
    assert_eq!(terminal.wait_for_exit(), 0);
    assert!(terminal.get_screen_text().contains(&format!("started --resume {blog} in blog")));
}

#[test]
fn resume_to_another_agent_asks_once_and_the_return_updates_the_original() {
    let (sandbox, id) = create_resume_sandbox();
    let before = sandbox.read_files();
    assert_eq!(sandbox.run_ok(&["resume", "--to", "pi"])["results"][0]["status"], "preview");
    assert!(sandbox.read_files() == before);

    let mut terminal = Terminal::start(&sandbox, &["resume", "--to", "pi"]);
    terminal.wait_and_send("Copy it and open Pi?", "y");
    assert_eq!(terminal.wait_for_exit(), 0);
    assert!(terminal.get_screen_text().contains("started pi --session"));
    let copy_id = sandbox.list_ids("pi").remove(0);
    assert_eq!(report_resume(&sandbox, &[])["session_id"], copy_id);
    assert_eq!(report_resume(&sandbox, &["apples"])["session_id"], copy_id);

    sandbox.continue_in_pi(&copy_id);
    let screen = capture_terminal_output(&sandbox, &["resume", "--to", "claude", "--apply"]);
    assert!(screen.contains(&format!("started claude --resume {id} in shop")), "{screen}");
    assert!(sandbox.show_session("claude", &id).to_string().contains("And then?"));
    let result = report_resume(&sandbox, &[&copy_id, "--to", "claude", "--apply"]);
    assert_eq!(result["status"], "already-copied");
    assert_eq!(result["cwd"], json!(sandbox.project_directory));
    assert_eq!(sandbox.list_ids("claude"), [id]);
}

#[test]
fn an_open_original_leads_to_the_offer_of_a_new_copy() {
    let (mut sandbox, id) = create_resume_sandbox();
    let copy_id = get_string(&report_resume(&sandbox, &["--to", "pi", "--apply"])["session_id"]);
    sandbox.continue_in_pi(&copy_id);
    let original = sandbox.show_session("claude", &id);
    sandbox.set_variable("CLAUDE_CODE_SESSION_ID", &id);
    let args = ["resume", "--to", "claude", "--apply"];
    let error = sandbox.run_error(&args);
    assert!(error["code"] == "session_open" && get_string(&error["hint"]).contains("add --again"), "{error}");
    for (key, expected_count) in [("n", 1), ("y", 2)] {
        let mut terminal = Terminal::start(&sandbox, &args);
        terminal.wait_and_send("Create a new copy and open Claude Code?", key);
        assert_eq!(terminal.wait_for_exit(), 0);
        assert_eq!(terminal.get_screen_text().contains("started claude"), key == "y");
        assert_eq!(sandbox.list_ids("claude").len(), expected_count);
    }
    assert_eq!(sandbox.show_session("claude", &id), original);
}

#[test]
fn resume_in_a_renamed_project_suggests_a_relocation() {
    let sandbox = Sandbox::new();
    let id = seed_prompt(&sandbox, "Blog", "Draft the post.", 3, "../blog");
    fs::rename(sandbox.join_home("blog"), sandbox.join_home("site")).unwrap();
    let expected_command = format!("`asb relocate {} NEW_DIR`", sandbox.join_home("blog").display());
    for args in [&["resume", &id][..], &["resume", &id, "--to", "pi"]] {
        let error = sandbox.run_error(args);
        assert!(get_string(&error["hint"]).contains(&expected_command), "{error}");
    }
    let error = sandbox.run_error(&["resume", &id, "--to", "pi", "--cwd", "missing"]);
    assert!(!get_string(&error["hint"]).contains("relocate"), "{error}");
}

#[test]
fn the_errors_of_resume_name_a_next_step_that_works() {
    let sandbox = Sandbox::new();
    let id = seed_prompt(&sandbox, "Blog", "Draft the post.", 3, "../blog");
    for args in [&["resume", &id][..], &["resume", &id, "--to", "pi", "--apply"]] {
        let error = sandbox.run_error(args);
        assert!(error["code"] == "not_found" && get_string(&error["hint"]).contains("PATH"), "{error}");
    }
    assert!(sandbox.list_ids("pi").is_empty());

    fs::remove_dir(sandbox.join_home("blog")).unwrap();
    let error = sandbox.run_error(&["resume", &id]);
    assert_eq!(error["code"], "bad_cwd");
    let command = get_string(&error["hint"]).split_once("asb resume ").unwrap().1.replace("DIR", ". --apply");
    assert_eq!(report_resume(&sandbox, &Vec::from_iter(command.split(' ')))["cwd"], json!(sandbox.project_directory));

    sandbox.write_file(
        "shop/.aider.chat.history.md",
        "# aider chat started at 2026-12-01 10:00:00\n\n#### Hello\n\nHi.\n",
    );
    let error = sandbox.run_error(&["resume", "--from", "aider"]);
    assert!(error["code"] == "unsupported" && get_string(&error["hint"]).contains("--to"), "{error}");
    assert_eq!(report_resume(&sandbox, &["--from", "aider", "--to", "pi"])["status"], "preview");
}

#[test]
fn resume_sets_the_variable_of_a_non_default_home() {
    let (mut sandbox, id) = create_resume_sandbox();
    let home = sandbox.join_home("work-account");
    fs::rename(sandbox.join_home(".claude"), &home).unwrap();
    install_client(&mut sandbox, "claude", "$CLAUDE_CONFIG_DIR $2");
    let output = sandbox.run(&["resume", "--from", "claude", "--source-root", home.to_str().unwrap()]);
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{} {id}\n", home.display()), "{output:?}");
}

#[test]
fn show_with_tail_keeps_the_last_messages_and_the_title() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("untitled", "", &build_default_dialogue());
    let text = String::from_utf8(sandbox.run(&["show", &file, "--tail", "2"]).stdout).unwrap();
    assert!(text.starts_with("Count the") && text.contains("What colour") && !text.contains("counted"), "{text}");
}

/// Root ignores permissions, so as root the commands run as another user.
#[test]
fn without_write_access_only_apply_fails_and_its_hint_names_the_sandbox() {
    use std::os::unix::process::CommandExt;
    const NOBODY_ID: u32 = 65534;
    let (sandbox, _) = create_resume_sandbox();
    let root = sandbox.home.parent().unwrap();
    // That user may have no access to the build directory.
    let program = root.join("asb");
    let built_program = env!("CARGO_BIN_EXE_asb");
    fs::hard_link(built_program, &program).or_else(|_| fs::copy(built_program, &program).map(drop)).unwrap();
    let set_modes = |mode| {
        for entry in walkdir::WalkDir::new(root).into_iter().flatten().filter(|entry| entry.path() != program) {
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(mode)).unwrap();
        }
    };
    set_modes(0o555);
    let commands = ["list", "search apples", "show --last", "resume --to pi", "resume --to pi --apply"];
    let outputs = commands.map(|line| {
        let mut command = sandbox.build_program_command(&program);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY_ID).gid(NOBODY_ID);
        }
        command.args(line.split(' ')).output().unwrap()
    });
    set_modes(0o755);
    let [read_outputs @ .., apply_output] = outputs;
    assert!(read_outputs.iter().all(|output| output.status.success()), "{read_outputs:?}");
    let error: Value = serde_json::from_slice(&apply_output.stdout).unwrap();
    assert!(error["code"] == "io" && get_string(&error["hint"]).contains("outside the sandbox"), "{error}");
}

#[test]
fn tables_omit_optional_columns_to_fit_a_narrow_terminal() {
    let mut sandbox = Sandbox::new();
    sandbox.set_variable("NO_COLOR", "1");
    let id = sandbox.seed_session("claude", "Apples, pears and other fruit of the orchard");
    let copy_id = get_string(&sandbox.convert_session("claude", &id, "pi", &[])["session_id"]);
    sandbox.continue_in_pi(&copy_id);
    let usage = json!({"input_tokens": 10, "output_tokens": 5});
    let message =
        json!({"id": "1", "role": "assistant", "content": [{"type": "text", "text": "Done."}], "usage": usage});
    let record = json!({"type": "assistant", "uuid": "1", "cwd": "/shop", "timestamp": "2026-12-01T10:00:00Z", "message": message});
    sandbox.write_file(".claude/projects/-shop/aaaaaaaa-0000-4000-8000-000000000001.jsonl", format!("{record}\n"));
    for (args, expected_text) in [
        (&["list"][..], "Apples"),
        (&["usage"], "TOTAL"),
        (&["usage", "--by", "session"], "TOTAL"),
        (&["delete", "--session", &id], "Apples"),
    ] {
        for column_count in [70, 80] {
            let mut terminal = Terminal::start_with_size(sandbox.build_command(args), column_count, 60);
            assert_eq!(terminal.wait_for_exit(), 0);
            // The table follows the escape sequence that erases the progress bar.
            let output = str::from_utf8(&terminal.raw_output).unwrap().rsplit("\x1b[2K").next().unwrap();
            assert!(output.contains(expected_text), "{output}");
            assert!(output.lines().all(|line| line.chars().count() < column_count.into()), "{column_count}:\n{output}");
        }
    }
}

#[test]
fn history_and_undo_do_not_call_an_updated_original_a_copy() {
    let (sandbox, id) = create_resume_sandbox();
    let copy_id = get_string(&sandbox.convert_session("claude", &id, "pi", &[])["session_id"]);
    sandbox.continue_in_pi(&copy_id);
    sandbox.convert_session("pi", &copy_id, "claude", &["--update"]);
    for command in ["history", "undo"] {
        let output = capture_terminal_output(&sandbox, &[command]);
        assert!(output.contains("the linked session in Claude Code"), "{output}");
    }
}

#[test]
fn the_purge_preview_distinguishes_a_deleted_session_from_a_moved_one() {
    let (sandbox, id) = create_resume_sandbox();
    sandbox.convert_session("claude", &id, "pi", &["--move"]);
    sandbox.run_ok(&["delete", "--session", &sandbox.seed_session("claude", "Pears"), "--apply"]);
    let output = capture_terminal_output(&sandbox, &["purge"]);
    for (title, is_deleted) in [("Apples", false), ("Pears", true)] {
        let line = output.lines().find(|line| line.contains(title)).unwrap();
        assert_eq!(line.contains("may have no copy"), is_deleted, "{output}");
    }
}

#[test]
fn the_history_shows_that_an_undo_has_kept_a_copy() {
    for is_continued in [false, true] {
        let (sandbox, id) = create_resume_sandbox();
        let copy_id = get_string(&sandbox.convert_session("claude", &id, "pi", &[])["session_id"]);
        if is_continued {
            sandbox.continue_in_pi(&copy_id);
        }
        sandbox.run_ok(&["undo", "--apply"]);
        let output = capture_terminal_output(&sandbox, &["history"]);
        assert!(output.contains("This was undone"), "{output}");
        assert_eq!(output.contains("the copy was kept"), is_continued, "{output}");
    }
}
