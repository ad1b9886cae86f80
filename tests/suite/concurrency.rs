//! Moves that run concurrently with a client that writes, or with other asb processes.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::common::{Sandbox, build_default_dialogue, get_string, list_files};

const APPEND_INTERVAL: Duration = Duration::from_micros(300);

fn open_for_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).open(path)
}

/// Appends lines with a sequence number `n` until `is_stopped` is set, and returns the number of lines written.
fn append_until_stopped(path: &Path, keeps_file_open: bool, is_stopped: &AtomicBool) -> usize {
    let mut open_file = keeps_file_open.then(|| open_for_append(path).unwrap());
    let mut line_count = 0;
    while !is_stopped.load(Ordering::Relaxed) {
        let line = format!(
            "{{\"type\":\"custom\",\"id\":\"other\",\"session_id\":\"other\",\"sessionId\":\"other\",\"n\":{line_count}}}\n"
        );
        let result = match &mut open_file {
            Some(file) => file.write_all(line.as_bytes()),
            None => open_for_append(path).and_then(|mut file| file.write_all(line.as_bytes())),
        };
        if result.is_ok() {
            line_count += 1;
        }
        std::thread::sleep(APPEND_INTERVAL);
    }
    line_count
}

/// Runs `action` while one thread appends to each of `paths`, and returns the number of lines written to each.
fn run_while_appending(paths: &[PathBuf], keeps_file_open: bool, action: impl FnOnce()) -> Vec<usize> {
    let is_stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for path in paths {
            threads.push(scope.spawn(|| append_until_stopped(path, keeps_file_open, &is_stopped)));
        }
        // The scope joins the threads, so they must be stopped even if an assertion fails.
        let result = panic::catch_unwind(AssertUnwindSafe(action));
        is_stopped.store(true, Ordering::Relaxed);
        result.unwrap();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn assert_appended_line_count(path: &Path, expected_count: usize) {
    let content = fs::read_to_string(path).unwrap();
    let numbers: HashSet<&str> = content.lines().filter_map(|line| Some(line.split_once("\"n\":")?.1)).collect();
    assert_eq!(numbers.len(), expected_count, "{}", path.display());
}

#[cfg(unix)]
fn check_concurrent_index_appends(keeps_file_open: bool) {
    const FORK_ID: &str = "cccccccc-cccc-4ccc-8ccc-cccccccccccc";
    let sandbox = crate::fixtures::Case::find("codex", "family").create_sandbox();
    let indexes = [".codex/history.jsonl", ".codex/session_index.jsonl"].map(|index| sandbox.join_home(index));
    let contains_fork = |index: &PathBuf| fs::read_to_string(index).unwrap().contains(FORK_ID);
    let line_counts = run_while_appending(&indexes, keeps_file_open, || {
        for _ in 0..3 {
            sandbox.convert_session("codex", FORK_ID, "pi", &["--cwd", ".", "--move"]);
            assert!(!indexes.iter().any(contains_fork));
            sandbox.run_ok(&["undo", "--apply"]);
            assert!(indexes.iter().all(contains_fork));
        }
    });
    for (index, line_count) in indexes.iter().zip(line_counts) {
        assert_appended_line_count(index, line_count);
    }
}

#[test]
#[cfg(unix)]
fn an_index_loses_no_concurrently_appended_line() {
    check_concurrent_index_appends(false);
}

#[test]
#[cfg(target_os = "linux")]
fn an_index_that_its_client_keeps_open_loses_no_line() {
    check_concurrent_index_appends(true);
}

#[test]
fn a_source_that_grows_is_copied_and_loses_no_line_in_a_move() {
    for _ in 0..5 {
        let sandbox = Sandbox::new();
        let path =
            PathBuf::from(get_string(&sandbox.seed_dialogue("claude", "A", &build_default_dialogue())["target"]));
        let args = ["convert", "--from", "claude", "--to", "pi", "--apply", "--move", "--force"];
        let mut is_moved = false;
        let line_counts = run_while_appending(std::slice::from_ref(&path), false, || {
            sandbox.run_ok(&args[..6]);
            is_moved = sandbox.run(&args).status.success();
        });
        if is_moved {
            sandbox.run_ok(&["undo", "--apply"]);
        }
        assert_appended_line_count(&path, line_counts[0]);
    }
}

#[test]
fn undo_merges_the_lines_that_an_open_client_wrote_after_the_move() {
    let sandbox = Sandbox::new();
    let seeded = sandbox.seed_dialogue("pi", "A", &build_default_dialogue());
    let path = get_string(&seeded["target"]);
    let id = get_string(&seeded["session_id"]);
    sandbox.continue_in_pi(&id);
    let complete_log = fs::read_to_string(&path).unwrap();
    let (earlier_lines, last_line) = complete_log.split_at(complete_log.trim_end().rfind('\n').unwrap() + 1);
    fs::write(&path, earlier_lines).unwrap();
    sandbox.convert_session("pi", &id, "claude", &["--move"]);
    fs::write(&path, last_line).unwrap();
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), complete_log);
}

#[test]
fn concurrent_moves_create_one_copy_of_each_session() {
    let sandbox = Sandbox::with_agents(&["codex"]);
    for index in 0..6 {
        sandbox.seed_session("claude", &index.to_string());
    }
    let args = ["convert", "--from", "claude", "--to", "codex", "--move", "--apply"];
    let children: Vec<_> = (0..3)
        .map(|_| sandbox.build_command(&args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        .collect();
    let statuses = children.into_iter().map(|mut child| child.wait().unwrap());
    assert_eq!(statuses.filter(|status| status.success()).count(), 1);
    assert_eq!(sandbox.list_ids("codex").len(), 6);
    assert!(list_files(&sandbox.join_home(".claude")).is_empty());
}
