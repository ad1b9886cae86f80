//! The cost of a long history: many operations in the journal, and a deep chain of Codex forks.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};

use crate::Options;
use crate::common::{Sandbox, build_default_dialogue, get_string};
use crate::runner::{Benchmark, format_time};

const OPERATION_COUNT: f64 = 50_000.0;
const FORK_DEPTH: f64 = 1000.0;

pub fn print_table(options: &Options) {
    println!("\nhistory\n| case | count | convert | MiB |\n|---|---|---|---|");
    for operation_count in [0, (OPERATION_COUNT * options.scale) as usize] {
        let sandbox = Sandbox::with_agents(&["codex"]);
        let id = sandbox.seed_session("codex", "Source");
        fill_journal(&sandbox, &id, operation_count);
        print_row("journal", operation_count, sandbox, &id, options);
    }
    for depth in [0.1, 1.0].map(|factor| (FORK_DEPTH * factor * options.scale) as usize) {
        let sandbox = Sandbox::with_agents(&["codex-unindexed"]);
        let id = write_fork_chain(&sandbox, depth);
        print_row("fork chain", depth, sandbox, &id, options);
    }
}

fn print_row(name: &str, count: usize, sandbox: Sandbox, session_id: &str, options: &Options) {
    let benchmark = Benchmark { sandbox, agent: "codex", has_peers: false, options };
    let args = ["convert", "--from", "codex", "--session", session_id, "--to", "pi", "--apply"];
    let time = format_time(benchmark.time_with_undo(&benchmark.sandbox, &args));
    println!("| {name} | {count} | {time} | {} |", benchmark.measure_memory(&args));
}

/// Repeats the journal's only operation, which wrote `session_id`, with other IDs.
fn fill_journal(sandbox: &Sandbox, session_id: &str, operation_count: usize) {
    let path = sandbox.env().asb_home().join("journal.jsonl");
    let template = fs::read_to_string(&path).unwrap();
    let first_line: Value = serde_json::from_str(template.lines().next().unwrap()).unwrap();
    let run_id = get_string(&first_line["event"]["operation"]["run"]);
    let mut journal = String::new();
    for index in 0..operation_count {
        journal += &template.replace(session_id, &format_id(index)).replace(&run_id, &format!("{index:08x}"));
    }
    fs::write(path, journal).unwrap();
}

fn format_id(index: usize) -> String {
    format!("00000000-0000-7000-8000-{index:012}")
}

/// Each thread adds one turn to its base. Returns the ID of the last.
fn write_fork_chain(sandbox: &Sandbox, depth: usize) -> String {
    let turn = json!(build_default_dialogue().as_array().unwrap()[..2]);
    let path = get_string(&sandbox.seed_dialogue("codex", "Root", &turn)["target"]);
    let records = Vec::from_iter(fs::read_to_string(&path).unwrap().lines().map(|line| line.parse::<Value>().unwrap()));
    for index in 0..depth {
        let first_ordinal = index * records.len();
        let mut records = records.clone();
        records[0]["payload"]["id"] = format_id(index).into();
        if index > 0 {
            records[0]["payload"]["history_base"] =
                json!({"thread_id": format_id(index - 1), "end_ordinal_exclusive": first_ordinal});
        }
        let mut rollout = String::new();
        for (mut record, ordinal) in records.into_iter().zip(first_ordinal..) {
            record["ordinal"] = ordinal.into();
            writeln!(rollout, "{record}").unwrap();
        }
        let name = format!(".codex/sessions/2026/12/01/rollout-2026-12-01T10-00-00-{}.jsonl", format_id(index));
        sandbox.write_file(&name, rollout);
    }
    format_id(depth - 1)
}
