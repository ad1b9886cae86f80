//! Running a command with a failure or a kill at each of its steps.
//!
//! Many faults leave the same state on disk (a kill before and after an `fsync`, for example), and later commands depend
//! only on that state, so each distinct state is checked once.

#![cfg(debug_assertions)]

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use walkdir::WalkDir;

use crate::common::{Checkpoint, Sandbox};

/// `kill` is first, because a run that it does not stop shows that there are no more steps.
const FAULT_KINDS: [&str; 3] = ["kill", "fail", "fail-from"];
pub const KILL_EXIT_CODE: i32 = 137;

impl Sandbox {
    /// Returns the exit code.
    pub fn run_with_fault(&self, args: &[&str], fault: &str, step: usize) -> i32 {
        let output = self.build_command(args).env("ASB_FAULT", format!("{fault}:{step}")).output().unwrap();
        let code = output.status.code().unwrap();
        assert!([0, 1, KILL_EXIT_CODE].contains(&code), "{}", String::from_utf8_lossy(&output.stderr));
        code
    }

    /// Hashes the lines of each file and the rows of each table under `directory`.
    pub fn hash_contents(&self, directory: &Path, hasher: &mut DefaultHasher) {
        let mut file_hashes = Vec::new();
        for (name, lines) in self.read_directory_contents(directory) {
            let mut file_hasher = DefaultHasher::new();
            hash_tokens(&name).hash(&mut file_hasher);
            hash_unordered(lines.iter().map(|line| hash_tokens(line)), &mut file_hasher);
            file_hashes.push(file_hasher.finish());
        }
        hash_unordered(file_hashes.into_iter(), hasher);
    }

    /// Hashes everything in the home and in `ASB_HOME`.
    pub fn hash_disk_state(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for directory in [&self.home, &self.env().asb_home()] {
            hash_entry_names(directory, &mut hasher);
            self.hash_contents(directory, &mut hasher);
        }
        hasher.finish()
    }

    /// Runs a command with each fault at each step, from the current state, and calls `check` on each distinct result.
    pub fn inject_faults(&self, args: &[&str], check: impl Fn(&str)) {
        let checkpoint = Checkpoint::save(self);
        let mut checked_states = HashSet::new();
        // Starting a process on Windows is much slower, so the steps are sampled there.
        for step in (1..).step_by(if cfg!(windows) { 9 } else { 1 }) {
            for fault in FAULT_KINDS {
                let exit_code = self.run_with_fault(args, fault, step);
                if fault == "kill" && exit_code != KILL_EXIT_CODE {
                    assert!(step > 3 && exit_code == 0, "asb {args:?} exited with {exit_code} before step {step}");
                    checkpoint.restore();
                    return;
                }
                if checked_states.insert(self.hash_disk_state()) {
                    check(&format!("{fault} at step {step}"));
                }
                checkpoint.restore();
            }
        }
    }
}

/// Hashes the alphanumeric tokens of `text`. All generated tokens (IDs, times and hashes) count as equal.
fn hash_tokens(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    for token in text.as_bytes().split(|byte| !matches!(byte, b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | 0x80..)) {
        if token.is_empty() {
            continue;
        }
        let is_generated =
            token.len() > 20 || token.iter().any(u8::is_ascii_digit) || token.iter().all(u8::is_ascii_hexdigit);
        hasher.write(if is_generated { b"0" } else { token });
    }
    hasher.finish()
}

/// Paths and rows are sorted by random IDs, so their order must not affect the hash.
fn hash_unordered(hashes: impl Iterator<Item = u64>, hasher: &mut DefaultHasher) {
    hashes.fold(0, u64::wrapping_add).hash(hasher);
}

/// Hashes the names of all entries under `directory`, including empty directories, lock files and SQLite journals.
pub fn hash_entry_names(directory: &Path, hasher: &mut DefaultHasher) {
    let entries = WalkDir::new(directory).into_iter().flatten();
    hash_unordered(entries.map(|entry| hash_tokens(entry.path().to_str().unwrap())), hasher);
}
