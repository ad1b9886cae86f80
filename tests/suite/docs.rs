//! The documentation matches the program: its commands run, and it lists every agent, warning code and counter.

use std::fs;

use agent_session_bridge::AGENTS;
use agent_session_bridge::manifest::{Counter, WarningCode};
use serde_json::json;
use strum::IntoEnumIterator;

use crate::common::{Sandbox, get_repository_root, get_string, list_files};

fn read_repository_file(path: &str) -> String {
    fs::read_to_string(get_repository_root().join(path)).unwrap()
}

/// The lines of the `sh` code blocks in a Markdown file, without their comments.
fn extract_commands(path: &str) -> Vec<String> {
    let markdown = read_repository_file(path);
    let blocks = markdown.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    blocks.flat_map(str::lines).map(|line| line.split(" # ").next().unwrap().trim().to_owned()).collect()
}

/// Splits a shell command into arguments, without its output redirection.
fn split_command(command: &str) -> Vec<String> {
    shlex::split(command.split(" > ").next().unwrap()).unwrap()
}

/// Asserts that each of `names` occurs as inline code in some file in docs/.
fn assert_documented(names: impl Iterator<Item = String>) {
    let paths = list_files(&get_repository_root().join("docs"));
    let markdown: String = paths.iter().filter_map(|path| fs::read_to_string(path).ok()).collect();
    let missing_names = Vec::from_iter(names.filter(|name| !markdown.contains(&format!("`{name}`"))));
    assert!(missing_names.is_empty(), "docs/ does not mention {missing_names:?}");
}

#[cfg(unix)]
fn run_readme_commands(name: &str) {
    use std::os::unix::fs::PermissionsExt;
    let mut sandbox = Sandbox::with_agents(&["codex"]);
    // `asb list --since 7d` needs a recent message.
    let today = jiff::Timestamp::now().strftime("%F").to_string();
    sandbox.write_file(
        "shop/samples/codex.jsonl",
        read_repository_file("samples/codex.jsonl").replace("2026-12-01", &today),
    );
    for agent in ["codex", "claude"] {
        sandbox.run_ok(&["convert", "samples/codex.jsonl", "--to", agent, "--cwd", ".", "--apply"]);
        let client = sandbox.write_file(&format!("bin/{agent}"), "#!/bin/sh\n");
        fs::set_permissions(&client, fs::Permissions::from_mode(0o755)).unwrap();
        sandbox.set_variable("PATH", client.parent().unwrap());
    }
    // The imports have equal times, which would make the query of `asb resume` ambiguous.
    let prompt = json!([{"role": "user", "text": "The cart total is wrong.", "time": format!("{today}T23:59:59Z")}]);
    sandbox.seed_dialogue("claude", "Cart total", &prompt);

    let commands = extract_commands(name);
    assert!(commands.len() > 5);
    for command in commands {
        let Some(arguments) = command.strip_prefix("cargo run --").or(command.strip_prefix("asb")) else {
            assert!(
                read_repository_file(".ci/run").contains(&command),
                "`{command}` is neither an asb command nor in .ci/run"
            );
            continue;
        };
        let output = sandbox.build_command(&[]).args(split_command(arguments)).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
    }
}

#[test]
#[cfg(unix)]
fn every_command_of_the_readmes_runs() {
    run_readme_commands("README.md");
    run_readme_commands("README.zh-CN.md");
}

#[test]
fn every_command_of_the_skill_runs() {
    let mut sandbox = Sandbox::new();
    let id = sandbox.seed_session("claude", "A");
    // The skill moves the session away before it reaches `delete`.
    let other_id = sandbox.seed_session("gemini", "B");
    let mut operation = String::new();
    let commands = extract_commands("skills/migrate-agent-session/SKILL.md");
    assert!(commands.len() > 5);
    for command in commands {
        let command =
            command.replace("delete --json --from SOURCE --session ID", &format!("delete --json --session {other_id}"));
        let is_show = command.starts_with("asb show");
        assert!(is_show || command.contains(" --json"), "{command}");
        sandbox.set_variable("CLAUDE_CODE_SESSION_ID", if command.contains("--move") { "another" } else { &id });
        let values = [
            ("TEXT", "apples"),
            ("SOURCE", "claude"),
            ("TARGET", "pi"),
            ("ID", &id),
            ("OPERATION", &operation),
            ("BACKUP", "backup"),
            ("OLD", "."),
            ("NEW", ".."),
        ];
        let expanded = values.iter().fold(command, |command, (name, value)| command.replace(name, value));
        let words = split_command(&expanded);
        let arguments = Vec::from_iter(words[1..].iter().map(String::as_str));
        if is_show {
            let text = String::from_utf8(sandbox.run(&arguments).stdout).unwrap();
            assert!(text.contains("That one is red.") && text.ends_with("[End of the handoff note.]\n"), "{text}");
            continue;
        }
        let report = sandbox.run_ok(&arguments);
        if let Some(operation_id) = report["results"][0]["operation"].as_str() {
            operation = operation_id.into();
        }
    }
    assert_eq!(sandbox.list_ids("claude"), [id]);
    // The undo removes the moved copy, and leaves the handoff.
    assert_eq!(sandbox.list_ids("pi").len(), 1);
}

#[test]
fn skill_install_targets_existing_homes_and_backs_up_an_edited_file() {
    let sandbox = Sandbox::new();
    let path = sandbox.write_file(".claude/skills/migrate-agent-session/SKILL.md", "Edited by the user.");
    for (flags, expected_status) in [(&[][..], "preview"), (&["--apply"], "installed"), (&["--apply"], "up-to-date")] {
        let report = sandbox.run_ok(&[&["skill", "install"], flags].concat());
        assert_eq!(report["count"], 1);
        assert_eq!(report["results"][0]["path"], json!(path));
        assert_eq!(report["results"][0]["status"], expected_status);
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), read_repository_file("skills/migrate-agent-session/SKILL.md"));
    assert_eq!(sandbox.find_paths_containing("Edited by the user.").len(), 1);
}

#[test]
fn the_agent_tables_match_the_registry() {
    let compatibility = read_repository_file("docs/compatibility.md");
    let stores = read_repository_file("docs/stores.md");
    let formats = Sandbox::new().run_ok(&["formats"]);
    let table = compatibility.split_once("|---").unwrap().1.lines().skip(1).take_while(|line| line.starts_with('|'));
    let rows: Vec<&str> = table.collect();
    assert_eq!(rows.len(), AGENTS.len());
    for (row, agent) in rows.into_iter().zip(formats["agents"].as_array().unwrap()) {
        let [name, label, version, evidence] =
            ["name", "label", "version", "evidence"].map(|key| get_string(&agent[key]));
        let capabilities = if agent["write"] == true { "read, write, move" } else { "read" };
        let expected_prefix = format!("| `{name}` | {label} | {capabilities} | {version} | {evidence} |");
        assert!(row.starts_with(&expected_prefix), "{row}\nshould start with\n{expected_prefix}");
        assert!(name == "dialogue" || stores.contains(&format!("`{name}`")), "{name} is not in docs/stores.md");
    }
}

#[test]
fn every_warning_code_is_documented() {
    assert_documented(WarningCode::iter().map(|code| get_string(&json!(code))));
}

#[test]
fn every_fixed_counter_is_documented() {
    let fixed_counters = Counter::iter().filter(|counter| !matches!(counter, Counter::Unknown(_)));
    assert_documented(fixed_counters.map(|counter| counter.to_string()));
}
