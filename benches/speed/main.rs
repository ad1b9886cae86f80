//! Times each command and a baseline program (`openssl`, `head` or `rg`) on the same bytes. See docs/performance.md.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../tests/common/mod.rs"]
mod common;
mod generate;
mod growth;
mod history;
mod measure;
mod runner;
mod tool_calls;

use clap::Parser;

#[derive(Parser)]
pub struct Options {
    /// Every target by default. `codex-unindexed` is Codex without its SQLite index
    #[arg(long, value_delimiter = ',', default_values_t = common::list_targets().into_iter().map(String::from))]
    agents: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "small,large,long,images,project,store,history,growth")]
    workloads: Vec<String>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies the size of a single session, or the number of sessions
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The figures for conversions, moves and peers are medians of this many runs
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// The program built from benches/txcript
    #[arg(long)]
    txcript: Option<std::path::PathBuf>,
    /// The `session-migrate` program
    #[arg(long)]
    session_migrate: Option<std::path::PathBuf>,
    /// Omit handoff, usage, export, backup, restore, relocate and update
    #[arg(long)]
    skip_commands: bool,
    /// Skip the measurements, and keep each generated home directory for profiling
    #[arg(long)]
    keep: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    for workload in
        generate::WORKLOADS.iter().filter(|workload| options.workloads.iter().any(|name| name == workload.name))
    {
        println!("\n{}", workload.name);
        for (index, agent) in options.agents.iter().enumerate() {
            let (headings, cells): (Vec<_>, Vec<_>) =
                measure::measure_row(agent, workload.scale_by(options.scale), &options).into_iter().unzip();
            if index == 0 {
                println!("| agent | {} |\n|{}", headings.join(" | "), "---|".repeat(headings.len() + 1));
            }
            println!("| {agent} | {} |", cells.join(" | "));
        }
    }
    if options.workloads.iter().any(|name| name == "history") {
        history::print_table(&options);
    }
    if options.workloads.iter().any(|name| name == "growth") {
        growth::print_table(&options);
    }
}
