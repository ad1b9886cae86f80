//! The programs that are running, with their working directories, on Linux, macOS and Windows.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::error::{Error, ErrorCode, Result};

/// Programs whose first operand is the script that they run.
const INTERPRETERS: [&str; 6] = ["node", "nodejs", "bun", "deno", "python", "pythonw"];
/// Interpreter options whose value is a separate argument and not the script.
const OPTIONS_WITH_VALUE: [&str; 6] = ["-r", "--require", "--import", "--loader", "-X", "-W"];

/// A running process other than this one.
#[derive(Debug)]
pub struct RunningProgram {
    pub pid: u32,
    pub cwd: Option<PathBuf>,
    /// It is an ancestor of this process.
    pub is_ancestor: bool,
    name: OsString,
    arguments: Vec<OsString>,
}

pub fn list_running_programs() -> Result<Vec<RunningProgram>> {
    let mut system = System::new().map_err(|error| {
        Error::new(ErrorCode::Io, format!("cannot list the running processes: {error}"))
            .hint("quit the client, and add --force")
    })?;
    let fields =
        ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always).with_cwd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, false, fields);
    let current_pid = sysinfo::Pid::from_u32(std::process::id());
    let ancestor_pids = std::iter::successors(Some(current_pid), |&pid| system.process(pid)?.parent());
    // Windows reuses the ID of a parent that has ended, which can form a cycle.
    let ancestors: Vec<_> = ancestor_pids.take(system.processes().len()).collect();
    let mut programs = Vec::new();
    for (pid, process) in system.processes() {
        if *pid != current_pid && process.status() != sysinfo::ProcessStatus::Zombie {
            programs.push(RunningProgram {
                pid: pid.as_u32(),
                cwd: process.cwd().map(Path::to_owned),
                is_ancestor: ancestors.contains(pid),
                name: process.name().to_owned(),
                arguments: process.cmd().to_vec(),
            });
        }
    }
    Ok(programs)
}

impl RunningProgram {
    /// Whether one of `names` is the process's name, its executable, its script or module, or its script's package.
    pub fn is_any_of(&self, names: &[&str]) -> bool {
        let mut arguments = self.arguments.iter().map(Path::new);
        let executable = get_stem(arguments.next().unwrap_or(Path::new("")));
        if names.contains(&executable.as_str()) || names.contains(&get_stem(Path::new(&self.name)).as_str()) {
            return true;
        }
        if !INTERPRETERS.contains(&executable.trim_end_matches(|character: char| character.is_ascii_digit())) {
            return false;
        }
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy();
            if OPTIONS_WITH_VALUE.contains(&&*text) {
                arguments.next();
            } else if !text.starts_with('-') {
                let mut package_path = text.split(['/', '\\']).skip_while(|component| *component != "node_modules");
                return names.contains(&get_stem(argument).as_str())
                    || package_path.any(|component| names.contains(&component));
            }
        }
        false
    }

    pub fn has_argument_containing(&self, text: &str) -> bool {
        self.arguments.iter().skip(1).any(|argument| argument.to_string_lossy().contains(text))
    }
}

/// The file name up to its first dot or space, in lower case. A program may replace its arguments with a process title.
fn get_stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split(['.', ' ']).next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_client(command_line: &str) -> bool {
        let arguments = command_line.split(' ').map(OsString::from).collect();
        RunningProgram { pid: 1, cwd: None, is_ancestor: false, name: "MainThread".into(), arguments }
            .is_any_of(&["pi", "pi-coding-agent"])
    }

    #[test]
    fn a_client_is_recognised_by_its_executable_script_or_package() {
        for command_line in [
            "/usr/bin/pi --continue",
            "PI.EXE",
            "node --max-old-space-size=8192 --import x.mjs /usr/bin/pi",
            r"node.exe C:\npm\node_modules\@scope\pi-coding-agent\dist\cli.js",
            "python3.11 -m pi.main",
        ] {
            assert!(is_client(command_line), "{command_line}");
        }
        for command_line in ["vim pi", "pip install", "node server.js pi", "node /home/pi/server.js", ""] {
            assert!(!is_client(command_line), "{command_line}");
        }
    }
}
