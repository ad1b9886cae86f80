//! The files that show whether a Qwen Code session is open.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::AGENT;
use crate::error::{Error, Result};
use crate::stores::pid_files;
use crate::support::{json, process};

/// The PID file of a terminal client. It also contains a token, which is not deserialized.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PidFile {
    /// `<boot ID>:<start ticks>`.
    proc_start: Option<String>,
    pid_ns: Option<u64>,
}

impl PidFile {
    fn is_alive(&self, pid: u32) -> bool {
        let (boot_id, start_ticks) = self.proc_start.as_deref().and_then(|start| start.rsplit_once(':')).unzip();
        if let Some(boot_id) = boot_id
            && let Ok(current_boot_id) = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
            && boot_id != current_boot_id.trim()
        {
            return false;
        }
        self.pid_ns.is_some_and(|namespace| process::is_other_namespace(&namespace.to_string()))
            || process::is_alive_since(pid, start_ticks)
    }
}

/// What an editor or the daemon writes instead of a PID file.
#[derive(Deserialize)]
struct WriterLock {
    pid: u32,
    hostname: Option<String>,
    /// The first version of the file has none, and is always active.
    state: Option<String>,
}

impl WriterLock {
    fn is_held(&self) -> bool {
        let is_remote = self.hostname.as_deref().is_some_and(|host| gethostname::gethostname() != host);
        self.state.as_deref().is_none_or(|state| state == "active") && (is_remote || process::is_alive(self.pid))
    }
}

/// An error for the ID of each session that is open in a terminal client.
pub fn find_open_sessions(config_directory: &Path) -> Result<HashMap<String, Error>> {
    pid_files::find_open_sessions(&AGENT, config_directory, PidFile::is_alive)
}

/// Fails if an editor or the daemon has the session open.
pub fn check_writer_lock(runtime_directory: &Path, session_id: &str) -> Result<()> {
    let path = runtime_directory.join("tmp").join("session-writer-locks").join(format!("{session_id}.lock"));
    match json::read_file::<WriterLock>(&path) {
        Ok(lock) if lock.is_held() => Err(pid_files::new_session_open_error(&AGENT, &path, lock.pid)),
        _ => Ok(()),
    }
}
