//! The full-screen browser, in a pseudo-terminal.

#![cfg(unix)]

use std::fs;
use std::io::Read;

use rustix::process::Signal;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::common::terminal::{Terminal, spawn_in_terminal};
use crate::common::{Sandbox, build_default_dialogue, extract_messages, list_files};
use crate::interactive::{install_client, seed_prompt};

const CTRL_A: &str = "\x01";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_E: &str = "\x05";
const CTRL_O: &str = "\x0f";
const ESCAPE: &str = "\x1b";

/// For each step to a copy in Pi: the text to wait for, and the keys that lead to the next step.
const HANDOFF_STEPS: [(&str, &str); 3] = [("Pears", CTRL_O), ("› Pi", "\r"), ("Copy it and open Pi?", "y")];

/// A sandbox with one Claude session in the project and one elsewhere, and clients that print their arguments.
fn create_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.seed_session("claude", "Apples 苹果");
    seed_prompt(&sandbox, "Pears", "Elsewhere.", 3, "../orchard");
    sandbox.write_file(".pi/agent/settings.json", "{}");
    for program in ["claude", "pi"] {
        install_client(&mut sandbox, program, &format!("started {program} $* in ${{PWD##*/}}"));
    }
    sandbox
}

fn assert_terminal_restored(terminal: &Terminal) {
    let screen = terminal.parser.screen();
    assert!(
        terminal.is_canonical_mode()
            && !screen.hide_cursor()
            && !screen.alternate_screen()
            && !screen.bracketed_paste()
    );
}

#[test]
fn a_search_of_the_dialogue_previews_the_match_and_resumes_its_session() {
    let sandbox = create_sandbox();
    let filler = "An unrelated line.\n".repeat(200);
    let text = format!("{filler}Postgres reports a deadlock.\n{filler}");
    let id = seed_prompt(&sandbox, "Database", &text, 1, "../backend");
    seed_prompt(&sandbox, "Threads", "A deadlock of two mutexes.", 2, ".");
    let before = sandbox.read_files();
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.wait_and_send("Pears", "deadlock postgres");
    terminal.wait_until(|screen| screen.contains("deadlock postgres") && screen.contains(" 1 in all projects"));
    terminal.wait_and_send("Postgres reports a deadlock.", "\r");
    assert_eq!(terminal.wait_for_exit(), 0);
    assert!(terminal.get_screen_text().contains(&format!("started claude --resume {id} in backend")));
    assert_terminal_restored(&terminal);
    assert!(sandbox.read_files() == before);
}

#[test]
fn a_session_continues_in_another_agent_and_installed_agents_are_first() {
    let sandbox = create_sandbox();
    let mut terminal = Terminal::start(&sandbox, &[]);
    let screen = terminal.wait_until(|screen| screen.contains("Pears"));
    assert!(screen.find("Apples").unwrap() < screen.find("Pears").unwrap(), "this project is not first:\n{screen}");
    for (text, keys) in HANDOFF_STEPS {
        terminal.wait_and_send(text, keys);
    }
    assert_eq!(terminal.wait_for_exit(), 0);
    let screen = terminal.get_screen_text();
    assert!(screen.contains("5 messages, 1 summary, 1 image") && screen.contains("started pi --session"), "{screen}");
    let mut messages = extract_messages(&sandbox.show_session("pi", &sandbox.list_ids("pi")[0]));
    assert!(messages.pop().unwrap().1.starts_with("[Handoff note"));
    assert_eq!(messages, extract_messages(&json!({"dialogue": build_default_dialogue()})));
}

#[test]
fn ctrl_c_escape_and_signals_change_nothing_and_restore_the_terminal() {
    let sandbox = create_sandbox();
    let before = sandbox.read_files();
    for (step_index, key, exit_code) in
        [(0, ESCAPE, 0), (2, ESCAPE, 0), (0, CTRL_C, 130), (1, CTRL_C, 130), (2, CTRL_C, 130)]
    {
        let mut terminal = Terminal::start(&sandbox, &[]);
        for (text, keys) in &HANDOFF_STEPS[..step_index] {
            terminal.wait_and_send(text, keys);
        }
        terminal.wait_and_send(HANDOFF_STEPS[step_index].0, key);
        assert_eq!(terminal.wait_for_exit(), exit_code, "step {step_index}");
        assert_terminal_restored(&terminal);
    }
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let mut terminal = Terminal::start(&sandbox, &[]);
        terminal.wait_and_send("Pears", "");
        terminal.send_signal(signal);
        assert_eq!(terminal.wait_for_exit(), 128 + signal.as_raw());
        assert_terminal_restored(&terminal);
    }
    assert!(sandbox.read_files() == before);
}

#[test]
fn the_browser_exits_when_its_terminal_is_closed() {
    let sandbox = create_sandbox();
    let (mut child, mut master) = spawn_in_terminal(sandbox.build_command(&[]), 80, 24);
    let mut output = Vec::new();
    while !String::from_utf8_lossy(&output).contains("Pears") {
        let mut buffer = [0; 4096];
        let count = master.read(&mut buffer).unwrap();
        output.extend(&buffer[..count]);
    }
    drop(master);
    assert!(matches!(child.wait().unwrap().code(), Some(0 | 1)));
}

#[test]
fn each_row_and_every_key_fit_in_a_small_terminal_and_after_a_resize() {
    let sandbox = create_sandbox();
    seed_prompt(&sandbox, &"修复购物车的舍入错误".repeat(6), &"价格不对。".repeat(40), 4, ".");
    let mut terminal = Terminal::start_with_size(sandbox.build_command(&[]), 50, 14);
    terminal.wait_and_send("Pears", "舍入");
    for (column_count, row_count) in [(50, 14), (131, 30), (51, 14), (80, 24)] {
        terminal.resize(column_count, row_count);
        // The summary ends in the last column, so it shows that the frame has the new width.
        let screen = terminal.wait_until(|screen| {
            let header = screen.lines().next().unwrap_or_default();
            let is_current = header.ends_with(" 1 in all projects") && header.width() == usize::from(column_count);
            is_current && screen.contains("价格不对") && screen.trim_end().ends_with("Esc quit")
        });
        for text in
            ["› 舍入", "修复购物车", "…", "Enter resume", "other agent", "export", "delete", "mark", "^A project"]
        {
            assert!(screen.contains(text), "{text:?} is missing at {column_count} columns:\n{screen}");
        }
        assert!((0..row_count).all(|row| !terminal.parser.screen().row_wrapped(row)), "{screen}");
    }
    // A window without any usable area must not end the program.
    terminal.resize(1, 1);
    terminal.wait_and_send("", CTRL_C);
    assert_eq!(terminal.wait_for_exit(), 130);
}

#[test]
fn the_project_scope_includes_linked_worktrees() {
    let sandbox = create_sandbox();
    let git_file = sandbox.write_file("hotfix/.git", "");
    let admin_directory =
        sandbox.write_file("shop/.git/worktrees/hotfix/gitdir", git_file.to_str().unwrap()).with_file_name("");
    fs::write(&git_file, format!("gitdir: {}\n", admin_directory.display())).unwrap();
    sandbox.write_file("shop/.git/worktrees/hotfix/commondir", "../..\n");
    sandbox.write_file("shop/.git/HEAD", "ref: refs/heads/main\n");
    seed_prompt(&sandbox, "Plums", "In the worktree.", 2, "../hotfix");
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.wait_and_send("3 in all projects", CTRL_A);
    terminal.wait_until(|screen| {
        screen.contains("2 in this project") && screen.contains("Plums") && !screen.contains("Pears")
    });
    terminal.wait_and_send("Apples", ESCAPE);
    assert_eq!(terminal.wait_for_exit(), 0);
}

#[test]
fn marked_sessions_are_exported_and_deleted_and_undo_restores_them() {
    let sandbox = create_sandbox();
    let ids = sandbox.list_ids("claude");
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.wait_and_send("Pears", "\t\t");
    terminal.wait_and_send("2 marked", CTRL_E);
    terminal.wait_and_send("Export 2 sessions", "\r");
    terminal.wait_and_send("Exported 2 sessions to asb-export/index.html", CTRL_D);
    assert_eq!(list_files(&sandbox.project_directory.join("asb-export")).len(), 3);

    // Only `y` confirms.
    terminal.wait_and_send("Delete 2 sessions?", "\r");
    terminal.wait_until(|screen| !screen.contains("Delete 2 sessions?"));
    assert_eq!(sandbox.list_ids("claude"), ids);
    terminal.wait_and_send("2 marked", CTRL_D);
    terminal.wait_and_send("Delete 2 sessions?", "y");
    terminal.wait_and_send("Deleted 2 sessions", ESCAPE);
    assert_eq!(terminal.wait_for_exit(), 0);
    assert!(sandbox.list_ids("claude").is_empty());

    let screen = terminal.get_screen_text();
    let undo_command = screen.split_once("Undo: asb ").unwrap().1.lines().next().unwrap();
    sandbox.run_ok(&Vec::from_iter(undo_command.split_whitespace()));
    assert_eq!(sandbox.list_ids("claude"), ids);
}

#[test]
fn a_paste_is_query_text_and_a_session_cannot_send_escape_sequences() {
    let sandbox = create_sandbox();
    let text = "Plums\x1b]0;injected\x07\u{9b}2J ripen";
    let file = sandbox.write_dialogue_file("escapes", text, &json!([{"role": "user", "text": text}]));
    sandbox.run_ok(&["convert", &file, "--to", "claude", "--apply"]);
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.wait_and_send("Pears", "\x1b[200~plums\rripen\x1b[201~");
    terminal.wait_until(|screen| screen.contains("› plums ripen") && screen.matches("injected").count() == 2);
    terminal.wait_and_send("", CTRL_C);
    assert_eq!(terminal.wait_for_exit(), 130);
    assert!(!String::from_utf8_lossy(&terminal.raw_output).contains(['\x07', '\u{9b}']));
}
