//! The command line's wording and JSON, as snapshots. `INSTA_UPDATE=always cargo test` updates them.

#![cfg(target_os = "linux")]

use crate::common::terminal::Terminal;
use crate::common::{Sandbox, get_repository_root};
use crate::fixtures::Case;

fn assert_snapshot(name: &str, sandbox: &Sandbox, transcript: &str) {
    let root = sandbox.home.parent().unwrap().to_str().unwrap();
    let transcript = transcript.replace(root, "").replace(&root.replace(|c: char| !c.is_ascii_alphanumeric(), "-"), "");
    let filters = vec![
        (r"\b01[0-9a-f]{6}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}", "[id]"),
        (r"\b[0-9a-f]{8}-(\d)\b", "[run]-$1"),
        (r#"(undo |"run": ")[0-9a-f]{8}"#, "$1[run]"),
        (r"\b[0-9a-f]{64}\b", "[sha256]"),
        (r#""(time|updated)": "20(2[7-9]|[3-9]\d)[^"]*""#, r#""$1": "[now]""#),
        (r#""bytes": \d+"#, r#""bytes": [size]"#),
        (r"\([\d.]+ k?B\)", "([size])"),
        (r"\b\d+(d|mo|y) ago *", "[age]  "),
        (r"UPDATED +", "UPDATED  "),
    ];
    insta::with_settings!({filters => filters, omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, transcript);
    });
}

fn record_piped_transcript(sandbox: &Sandbox, commands: &[&str]) -> String {
    let mut transcript = String::new();
    for command in commands {
        let output = sandbox.run(&Vec::from_iter(command.split_whitespace()));
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        transcript += &format!("$ asb {command}\n{stdout}{stderr}[exit {}]\n\n", output.status.code().unwrap());
    }
    transcript
}

fn record_terminal_transcript(sandbox: &Sandbox, commands: &[&str]) -> String {
    let mut transcript = String::new();
    for command in commands {
        let mut terminal = Terminal::start(sandbox, &Vec::from_iter(command.split_whitespace()));
        let exit_code = terminal.wait_for_exit();
        transcript += &format!("$ asb {command}\n{}\n[exit {exit_code}]\n\n", terminal.get_screen_text());
    }
    transcript
}

fn create_sandbox_with_sample() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_file("shop/chat.jsonl", std::fs::read(get_repository_root().join("samples/codex.jsonl")).unwrap());
    sandbox
}

#[test]
fn help_text_matches_the_snapshot() {
    let sandbox = Sandbox::new();
    assert_snapshot(
        "help",
        &sandbox,
        &record_piped_transcript(
            &sandbox,
            &["", "--version", "convert --help", "list --help", "show --help", "undo --help"],
        ),
    );
}

#[test]
fn json_output_matches_the_snapshot() {
    let sandbox = create_sandbox_with_sample();
    let convert = "convert chat.jsonl --to codex --cwd .";
    let commands = [
        "inspect chat.jsonl",
        convert,
        &format!("{convert} --move --apply"),
        "list",
        "search --json ROUNDED",
        "history",
        "undo --apply",
        "recover",
    ];
    assert_snapshot("json", &sandbox, &record_piped_transcript(&sandbox, &commands));
}

#[test]
fn error_output_matches_the_snapshot() {
    let sandbox = create_sandbox_with_sample();
    sandbox.write_file("shop/notes.txt", "Buy jam.");
    let commands = [
        "list",
        "inspect missing.jsonl",
        "show notes.txt",
        "convert --to pi",
        "convert chat.jsonl --to pi --cwd missing",
        "convert chat.jsonl --to dialogue",
        "convert chat.jsonl --to pi --target-state-db x",
        "convert chat.jsonl --to pi --output a --output-dir b",
        "undo",
    ];
    assert_snapshot("errors", &sandbox, &record_piped_transcript(&sandbox, &commands));
}

#[test]
fn exported_documents_match_the_snapshot() {
    let sandbox = create_sandbox_with_sample();
    let commands = [
        "show chat.jsonl --tool-notes",
        "show chat.jsonl --tools",
        "show chat.jsonl --format md",
        "show chat.jsonl --format json --role user",
    ];
    assert_snapshot("documents", &sandbox, &record_piped_transcript(&sandbox, &commands));
}

#[test]
fn terminal_output_matches_the_snapshot() {
    let sandbox = Case::find("codex", "family").create_sandbox();
    sandbox.execute_sql(".codex/state_5.sqlite", "UPDATE threads SET name = '罐头和果酱 🍓' WHERE name IS NULL");
    let commands = [
        "list",
        "search jars",
        "convert --session aaaa --to pi --cwd . --move",
        "convert --from codex --to pi --cwd .",
        "convert --session cccc --to codex --cwd . --move --apply",
        "undo",
        "purge",
    ];
    assert_snapshot("terminal", &sandbox, &record_terminal_transcript(&sandbox, &commands));
}
