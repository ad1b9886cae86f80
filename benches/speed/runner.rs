//! Timing commands on one generated store. Times are in milliseconds.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::Options;
use crate::common::{Sandbox, get_asb_path, get_string, list_files};

/// The number of runs of a read-only command. These are fast, so `--runs` does not apply.
pub const READ_RUN_COUNT: usize = 5;
/// The number of paths that fit on one command line.
const MAX_ARGUMENTS: usize = 10_000;
const BLOB_DIRECTORIES: [&str; 3] = ["blobs", "attachments", "artifacts"];

/// The heading and the text of a table cell.
pub type Cell = (&'static str, String);

pub struct Benchmark<'a> {
    pub sandbox: Sandbox,
    pub agent: &'a str,
    /// Whether txcript and session-migrate are compared on this store.
    pub has_peers: bool,
    pub options: &'a Options,
}

pub fn compute_median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// `None` if any run fails.
pub fn measure_median(run_count: usize, measure_once: impl Fn() -> Option<f64>) -> Option<f64> {
    (0..run_count).map(|_| measure_once()).collect::<Option<_>>().map(compute_median)
}

/// `None` if the command fails.
pub fn time_command(command: Command) -> Option<f64> {
    time_until_exit(command, 0)
}

/// `None` unless the command exits with `expected_code`.
pub fn time_until_exit(mut command: Command, expected_code: i32) -> Option<f64> {
    #[cfg(unix)]
    rustix::fs::sync();
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
    (status.code() == Some(expected_code)).then(|| start.elapsed().as_secs_f64() * 1000.0)
}

pub fn format_time(milliseconds: Option<f64>) -> String {
    milliseconds.map_or("fails".into(), |milliseconds| format!("{milliseconds:.0}"))
}

impl Benchmark<'_> {
    pub fn build_asb_command(&self, args: &[&str]) -> Command {
        self.sandbox.build_command(&[args, &["--from", self.agent]].concat())
    }

    pub fn build_external_command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = self.sandbox.build_program_command(program.as_ref());
        command.args(args).env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    pub fn get_target_agent(&self) -> &'static str {
        match self.agent {
            "claude" => "codex",
            "pi" => "claude",
            _ => "pi",
        }
    }

    pub fn clear_target(&self) {
        let _ = fs::remove_dir_all(self.sandbox.join_home(&format!(".{}", self.get_target_agent())));
        let _ = fs::remove_dir_all(self.sandbox.env().asb_home());
    }

    /// The files that contain the sessions. Compressed ones are replaced by decompressed copies.
    pub fn collect_input_files(&self) -> Vec<PathBuf> {
        let listing = self.sandbox.run_ok(&["list", "--brief", "--from", self.agent]);
        let mut session_files = BTreeSet::new();
        for entry in listing["results"].as_array().unwrap() {
            let path = PathBuf::from(get_string(&entry["path"]));
            // The path of a session in a shared database is `database/ID`.
            session_files.insert(if path.exists() { path } else { path.parent().unwrap().into() });
        }
        let mut input_files = Vec::new();
        for (index, path) in session_files.into_iter().enumerate() {
            if path.extension().is_some_and(|extension| extension == "zstd") {
                let copy_path = self.sandbox.join_scratch(&index.to_string());
                zstd::stream::copy_decode(fs::File::open(path).unwrap(), fs::File::create(&copy_path).unwrap())
                    .unwrap();
                input_files.push(copy_path);
            } else {
                input_files.push(path);
            }
        }
        for path in list_files(&self.sandbox.home) {
            if path.iter().any(|component| BLOB_DIRECTORIES.iter().any(|name| component == *name)) {
                input_files.push(path);
            }
        }
        input_files
    }

    pub fn time_baseline(&self, program: &str, args: &[&str], input_files: &[PathBuf]) -> Option<f64> {
        measure_median(READ_RUN_COUNT, || {
            let mut total = 0.0;
            for paths in input_files.chunks(MAX_ARGUMENTS) {
                let mut command = self.build_external_command(program, args);
                command.args(paths);
                total += time_command(command)?;
            }
            Some(total)
        })
    }

    pub fn time_read(&self, args: &[&str]) -> Option<f64> {
        measure_median(READ_RUN_COUNT, || time_command(self.build_asb_command(args)))
    }

    /// Times a conversion out of the store, by any program.
    pub fn time_conversion(&self, build_command: impl Fn() -> Command) -> Option<f64> {
        measure_median(self.options.runs, || {
            let elapsed = time_command(build_command());
            self.clear_target();
            elapsed
        })
    }

    /// The text of a cell, which is empty if `program` is not given or not compared on this store.
    pub fn measure_peer(&self, program: Option<&Path>, args: &[&str]) -> String {
        match program {
            Some(program) if self.has_peers => {
                format_time(self.time_conversion(|| self.build_external_command(program, args)))
            }
            _ => String::new(),
        }
    }

    /// Times a command that changes a store, and undoes it after each run.
    pub fn time_with_undo(&self, sandbox: &Sandbox, args: &[&str]) -> Option<f64> {
        measure_median(self.options.runs, || {
            let elapsed = time_command(sandbox.build_command(args))?;
            time_command(sandbox.build_command(&["undo", "--apply"]))?;
            Some(elapsed)
        })
    }

    /// The time of one run, and its peak resident memory in MiB. It needs GNU time.
    pub fn measure_usage(&self, args: &[&str]) -> Option<(f64, f64)> {
        let report_path = self.sandbox.join_scratch("memory");
        let time_args = ["-f", "%M", "-o", report_path.to_str().unwrap(), &get_asb_path()];
        let time = time_command(self.build_external_command("time", &[&time_args, args].concat()))?;
        let kibibytes: f64 = fs::read_to_string(report_path).unwrap().trim().parse().unwrap();
        Some((time, kibibytes / 1024.0))
    }

    /// The memory of [`Self::measure_usage`], as the text of a cell.
    pub fn measure_memory(&self, args: &[&str]) -> String {
        format_time(self.measure_usage(args).map(|(_, memory)| memory))
    }
}
