//! PID files: several clients write one JSON file for each running process to the `sessions` directory of their home.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Agent;
use crate::error::{Error, ErrorCode, Result};
use crate::support::{files, json};

/// `process` has the remaining fields, which distinguish the client from a later process with the same PID.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PidFile<P> {
    pid: u32,
    session_id: String,
    #[serde(flatten)]
    process: P,
}

/// The error for a session that the PID file `file` marks as open.
pub fn new_session_open_error(agent: &Agent, file: &Path, pid: u32) -> Error {
    let label = agent.label;
    // The printed error also has the path of the session, so the hint must say which file is safe to delete.
    let hint = format!(
        "quit that {label}, or copy without --move; if none is running, delete the stale lock file {}",
        file.display()
    );
    Error::at(ErrorCode::SessionOpen, file, format!("the session is open in {label} (process {pid})")).hint(hint)
}

/// The error for each open session, by its ID. Only `.json` files are read: the `.key` files next to them are secrets.
pub fn find_open_sessions<P: DeserializeOwned>(
    agent: &Agent,
    home: &Path,
    is_alive: impl Fn(&P, u32) -> bool,
) -> Result<HashMap<String, Error>> {
    let mut errors = HashMap::new();
    for file in files::list_directory(&home.join("sessions"))? {
        if files::get_name(&file).ends_with(".json")
            && let Ok(PidFile { pid, session_id, process }) = json::read_file(&file)
            && is_alive(&process, pid)
        {
            errors.insert(session_id, new_session_open_error(agent, &file, pid));
        }
    }
    Ok(errors)
}

/// Parses the start time of a process, which clients write as a string or as a number.
pub fn parse_start_ticks(value: &serde_json::Value) -> Option<String> {
    value.as_str().map(str::to_owned).or(value.as_u64().map(|ticks| ticks.to_string()))
}
