//! Secrets that truncation could expose, and markup or control characters that a renderer or a terminal could interpret.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;

use crate::common::Sandbox;

#[test]
fn a_truncated_label_or_tool_note_keeps_no_password() {
    let sandbox = Sandbox::new();
    // The truncation points, at 80 and 200 characters, are inside the passwords.
    let [prompt, command] =
        [55, 175].map(|length| format!("{} postgres://shop:LEAKhunter2pass@db", "x".repeat(length)));
    let call = json!({"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": command}});
    let records = [
        json!({"type": "session", "version": 3, "id": "a", "timestamp": "2027-01-02T00:00:00Z", "cwd": sandbox.project_directory}),
        json!({"type": "message", "id": "1", "parentId": null, "message": {"role": "user", "content": prompt}}),
        json!({"type": "message", "id": "2", "parentId": "1", "message": {"role": "assistant", "content": [call]}}),
    ];
    let path = sandbox.write_file("shop/in.jsonl", records.map(|record| format!("{record}\n")).concat());
    for format in ["text", "json", "md", "html"] {
        let args = ["show", "in.jsonl", "--tool-notes", "--redact", "--role", "assistant", "--format", format];
        let stdout = sandbox.read_stdout(&args);
        assert!(stdout.contains("tool bash") && !stdout.contains("LEAK"), "{stdout}");
    }
    sandbox.run_ok(&["convert", "in.jsonl", "--to", "claude", "--tool-notes", "--redact", "--apply"]);
    std::fs::remove_file(path).unwrap();
    assert_eq!(sandbox.find_paths_containing("LEAK"), [""; 0]);
}

#[test]
fn the_markdown_export_has_no_active_content() {
    let texts = [
        "| a | b |\n|---|---|\n| `x | <img src=//a.invalid/table> ` | y |",
        "![later] [later] [j](javascript:alert(1)//@x) <javascript:alert(1)>",
        "[later]: javascript:alert(1)",
        "```\nunclosed",
        "```\n<script>alert(1)</script>\n```",
    ];
    let sandbox = Sandbox::new();
    let messages =
        texts.iter().flat_map(|text| ["user", "assistant"].map(|role| json!({"role": role, "text": text}))).collect();
    let file = sandbox.write_dialogue_file("in", "http://a.invalid/<img src=x> ![t](//a.invalid/t)", &messages);
    let markdown = sandbox.read_stdout(&["show", &file, "--format", "md"]);
    assert!(markdown.starts_with("# http://a.invalid/&lt;img"));
    for options in [Options::empty(), Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES] {
        for event in Parser::new_ext(&markdown, options) {
            let is_active = matches!(
                event,
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. } | Tag::Link { .. })
            );
            assert!(!is_active, "{event:?}");
        }
    }
}

#[test]
#[cfg(unix)]
fn json_escapes_control_characters_only_on_a_terminal() {
    const CONTROL_CHARS: [char; 4] = ['\u{9b}', '\u{202e}', '\u{2066}', '\u{200f}'];
    let sandbox = Sandbox::new();
    let title = format!("价{}end", String::from_iter(CONTROL_CHARS));
    let file = sandbox.write_dialogue_file("in", &title, &json!([{"role": "user", "text": title}]));
    for args in [&["show", &file, "--format", "json"][..], &["list", &file, "--json"]] {
        let piped_output = sandbox.read_stdout(args);
        assert!(piped_output.contains(&title));
        let mut terminal = crate::common::terminal::Terminal::start(&sandbox, args);
        assert_eq!(terminal.wait_for_exit(), 0);
        let terminal_output = String::from_utf8(terminal.raw_output.clone()).unwrap();
        assert!(terminal_output.contains('价') && !terminal_output.contains(CONTROL_CHARS), "{terminal_output}");
        assert_eq!(
            terminal_output.parse::<serde_json::Value>().unwrap(),
            piped_output.parse::<serde_json::Value>().unwrap()
        );
    }
}
