//! One row of a table: an agent's store under one workload.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use crate::Options;
use crate::common::{Sandbox, get_string};
use crate::generate::{NEEDLE, Workload, populate_store};
use crate::runner::{
    Benchmark, Cell, READ_RUN_COUNT, compute_median, format_time, measure_median, time_command, time_until_exit,
};

impl Benchmark<'_> {
    fn time_move_and_undo(&self) -> (f64, f64) {
        let move_args = ["convert", "--to", self.get_target_agent(), "--move", "--apply"];
        let mut move_times = Vec::new();
        let mut undo_times = Vec::new();
        for _ in 0..self.options.runs {
            move_times.push(time_command(self.build_asb_command(&move_args)).expect("the move failed"));
            undo_times.push(time_command(self.sandbox.build_command(&["undo", "--apply"])).expect("the undo failed"));
        }
        (compute_median(move_times), compute_median(undo_times))
    }

    /// The time and the memory of a conversion of the same dialogue into the store, from Pi files without tool calls.
    fn measure_import(&self) -> [Cell; 2] {
        let directory = self.sandbox.join_scratch("portable");
        let directory = directory.to_str().unwrap();
        let export_args = ["convert", "--to", "pi", "--max-context", "0", "--output-dir", directory, "--apply"];
        time_command(self.build_asb_command(&export_args)).expect("the export failed");
        let import_args = ["convert", directory, "--from", "pi", "--to", self.agent, "--apply"];
        let time = format_time(self.time_with_undo(&self.sandbox, &import_args));
        let memory = self.measure_memory(&import_args);
        time_command(self.sandbox.build_command(&["undo", "--apply"]));
        [("convert to", time), ("MiB", memory)]
    }

    /// Times the return of one turn from a copy in Pi. The cell is empty if asb does not append for the agent.
    fn measure_update(&self) -> String {
        if self.agent == "pi" || !agent_session_bridge::agent(self.agent).unwrap().is_updatable() {
            return String::new();
        }
        let source_id = self.sandbox.list_ids(self.agent).remove(0);
        let copy_id = get_string(&self.sandbox.convert_session(self.agent, &source_id, "pi", &[])["session_id"]);
        self.sandbox.append_pi_message(&copy_id, "user", json!("One more turn."));
        let args = ["convert", "--from", "pi", "--session", &copy_id, "--to", self.agent, "--update", "--apply"];
        format_time(self.time_with_undo(&self.sandbox, &args))
    }

    /// Times a command that writes the new directory `output_path`. The last run's output is kept.
    fn time_with_output(&self, args: &[&str], output_path: &str) -> Option<f64> {
        measure_median(self.options.runs, || {
            let _ = fs::remove_dir_all(output_path);
            time_command(self.build_asb_command(&[args, &[output_path, "--apply"]].concat()))
        })
    }

    fn measure_commands(&self, home_name: &str) -> Vec<Cell> {
        let [backup, export, old_project, new_project] = ["backup", "export", "home/shop", "home/renamed"]
            .map(|name| self.sandbox.join_scratch(name).to_str().unwrap().to_owned());
        fs::create_dir_all(&new_project).unwrap();
        let handoff_args = ["convert", "--to", self.get_target_agent(), "--handoff", "--apply"];
        let relocate_args = ["relocate", &old_project, &new_project, "--from", self.agent, "--apply"];
        let other_machine = Sandbox::with_agents(&[home_name]);
        vec![
            ("handoff", format_time(self.time_conversion(|| self.build_asb_command(&handoff_args)))),
            ("usage", format_time(self.time_read(&["usage"]))),
            ("export", format_time(self.time_with_output(&["export", "--tools", "--output-dir"], &export))),
            ("backup", format_time(self.time_with_output(&["backup", "--output"], &backup))),
            ("restore", format_time(self.time_with_undo(&other_machine, &["restore", &backup, "--apply"]))),
            ("relocate", format_time(self.time_with_undo(&self.sandbox, &relocate_args))),
            ("update", self.measure_update()),
        ]
    }

    #[cfg(unix)]
    fn time_browser(&self) -> Option<f64> {
        measure_median(READ_RUN_COUNT, || {
            let start = Instant::now();
            let mut terminal = crate::common::terminal::Terminal::start(&self.sandbox, &[]);
            terminal.wait_and_send("标题", "\x1b");
            let elapsed = start.elapsed().as_secs_f64() * 1000.0;
            (terminal.wait_for_exit() == 0).then_some(elapsed)
        })
    }

    #[cfg(not(unix))]
    fn time_browser(&self) -> Option<f64> {
        None
    }

    fn measure_listing(&self, input_files: &[PathBuf]) -> Vec<Cell> {
        let txcript = self.options.txcript.as_deref();
        let id = self.sandbox.list_ids(self.agent).remove(0);
        // The sessions read this file and do not change it, so there is no match.
        let time_file_search = || time_until_exit(self.build_asb_command(&["search", "--file", "src/cart.ts"]), 1);
        vec![
            ("`head`", format_time(self.time_baseline("head", &["-qc", "4096"], input_files))),
            ("list", format_time(self.time_read(&["list", "--brief"]))),
            ("txcript list", self.measure_peer(txcript, &["list", self.agent])),
            ("browser", format_time(self.time_browser())),
            ("`rg`", format_time(self.time_baseline("rg", &["-acF", NEEDLE], input_files))),
            ("search", format_time(self.time_read(&["search", NEEDLE]))),
            ("txcript search", self.measure_peer(txcript, &["search", self.agent, NEEDLE])),
            ("`--all-words`", format_time(self.time_read(&["search", NEEDLE, "--all-words"]))),
            ("`--regex`", format_time(self.time_read(&["search", "quo.ka\\s+ledger", "--regex"]))),
            ("`--tools`", format_time(self.time_read(&["search", NEEDLE, "--tools"]))),
            ("`--file`", format_time(measure_median(READ_RUN_COUNT, time_file_search))),
            ("tree", format_time(self.time_read(&["tree"]))),
            ("show one", format_time(self.time_read(&["show", "--session", &id]))),
        ]
    }

    fn measure_conversions(&self, workload: Workload, input_files: &[PathBuf]) -> Vec<Cell> {
        let target = self.get_target_agent();
        let hash_time = self.time_baseline("openssl", &["dgst", "-sha256"], input_files);
        let read_time = self.time_read(&["list"]);
        let ratio = read_time.unwrap_or(f64::NAN) / hash_time.unwrap_or(f64::NAN);
        let conversion_time = self.time_conversion(|| self.build_asb_command(&["convert", "--to", target, "--apply"]));
        let mut cells = vec![
            ("SHA-256", format_time(hash_time)),
            ("read", format!("{} ({ratio:.1}×)", format_time(read_time))),
            ("convert from", format_time(conversion_time)),
            ("txcript", self.measure_peer(self.options.txcript.as_deref(), &["convert", self.agent, target])),
        ];
        if workload.session_count == 1 {
            let args = ["import", input_files[0].to_str().unwrap(), "--to", target];
            cells.push(("session-migrate", self.measure_peer(self.options.session_migrate.as_deref(), &args)));
            cells.push(("show", format_time(self.time_read(&["show"]))));
        }
        let (move_time, undo_time) = self.time_move_and_undo();
        cells.push(("move", format_time(Some(move_time))));
        cells.push(("undo", format_time(Some(undo_time))));
        cells.extend(self.measure_import());
        cells
    }
}

/// `home_name` is an agent's name, optionally with the suffix `-unindexed`.
pub fn measure_row(home_name: &str, workload: Workload, options: &Options) -> Vec<Cell> {
    let agent = home_name.trim_suffix("-unindexed");
    let sandbox = Sandbox::with_agents(&[home_name]);
    populate_store(&sandbox, agent, workload, options.seed);
    if options.keep {
        return vec![("HOME", sandbox.keep().display().to_string())];
    }
    let benchmark = Benchmark { sandbox, agent, has_peers: matches!(home_name, "codex" | "claude"), options };
    let input_files = benchmark.collect_input_files();
    let megabytes = input_files.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6;
    let precision = usize::from(megabytes < 10.0);
    let mut cells = vec![("MB", format!("{megabytes:.precision$}"))];
    if workload.name == "store" {
        cells.extend(benchmark.measure_listing(&input_files));
    } else {
        cells.extend(benchmark.measure_conversions(workload, &input_files));
        if !options.skip_commands {
            cells.extend(benchmark.measure_commands(home_name));
        }
    }
    cells
}
