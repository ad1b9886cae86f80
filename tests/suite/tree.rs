//! `asb tree`.

use serde_json::{Value, json};

use crate::common::{Sandbox, get_string};
use crate::fixtures::Case;

/// One line for each node: its depth, its edge, its agent, the start of its ID, and its marks.
fn describe_nodes(report: &Value) -> Vec<String> {
    let describe_node = |node: &Value| {
        let marks = ["missing", "cycle"].into_iter().filter(|&key| node[key] == true).collect::<String>();
        let edge = node["edge"].as_str().unwrap_or("root");
        format!(
            "{} {edge} {} {} {marks}",
            node["depth"],
            get_string(&node["format"]),
            &get_string(&node["session_id"])[..4]
        )
        .trim()
        .to_owned()
    };
    report["results"].as_array().unwrap().iter().map(describe_node).collect()
}

/// Writes a Claude session whose ID repeats `digit`, as a fork of the one whose ID repeats `parent_digit`.
fn write_fork(sandbox: &Sandbox, digit: char, parent_digit: char) {
    let [id, parent_id] =
        [digit, parent_digit].map(|digit| "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace('x', &digit.to_string()));
    let record = json!({
        "type": "user", "uuid": "u1", "parentUuid": null, "sessionId": id, "cwd": sandbox.project_directory,
        "timestamp": format!("2026-12-0{digit}T10:00:00Z"), "message": {"role": "user", "content": "Count the apples."},
        "forkedFrom": {"sessionId": parent_id, "messageUuid": "u1"},
    });
    sandbox.write_file(&format!(".claude/projects/shop/{id}.jsonl"), format!("{record}\n"));
}

#[test]
fn forks_subagents_and_copies_are_different_edges() {
    let sandbox = Case::find("codex", "family").create_sandbox();
    let unrelated_id = sandbox.seed_session("claude", "Unrelated");
    let copy_id = get_string(&sandbox.convert_session("codex", "cccccccc", "pi", &["--cwd", "."])["session_id"]);
    let nodes = describe_nodes(&sandbox.run_ok(&["tree", "--json"]));
    let copy_node = format!("2 copy pi {}", &copy_id[..4]);
    assert_eq!(nodes, ["0 root codex aaaa", "1 fork codex cccc", "2 subagent codex dddd", &copy_node]);
    // Any member selects the whole tree.
    assert_eq!(describe_nodes(&sandbox.run_ok(&["tree", "--json", &copy_id])), nodes);
    assert_eq!(sandbox.run_ok(&["tree", "--json", &unrelated_id])["count"], 1);
}

#[test]
fn a_missing_parent_and_a_cycle_are_marked() {
    let sandbox = Sandbox::new();
    for (digit, parent_digit) in [('1', '9'), ('2', '3'), ('3', '2'), ('4', '3')] {
        write_fork(&sandbox, digit, parent_digit);
    }
    let nodes = describe_nodes(&sandbox.run_ok(&["tree", "--json", "11111111"]));
    assert_eq!(nodes, ["0 root claude 9999 missing", "1 fork claude 1111"]);
    let nodes = describe_nodes(&sandbox.run_ok(&["tree", "--json", "44444444"]));
    assert_eq!(nodes, ["0 fork claude 3333 cycle", "1 fork claude 2222", "1 fork claude 4444"]);
}

#[test]
fn a_session_that_was_moved_twice_stays_one_chain() {
    let sandbox = Sandbox::new();
    let mut ids = vec![sandbox.seed_session("claude", "Apples")];
    for (from, to) in [("claude", "pi"), ("pi", "codex")] {
        ids.push(get_string(&sandbox.convert_session(from, ids.last().unwrap(), to, &["--move"])["session_id"]));
    }
    let expected = [
        format!("0 root claude {} missing", &ids[0][..4]),
        format!("1 move pi {} missing", &ids[1][..4]),
        format!("2 move codex {}", &ids[2][..4]),
    ];
    assert_eq!(describe_nodes(&sandbox.run_ok(&["tree", "--json"])), expected);
}
