//! Codex: a rollout contains each message twice, as an event for the UI and as an item for the model.
//! The events are the dialogue, because injected context has no event.

mod activity;
mod header;
mod line_prefix;
pub mod markup;
mod message;
mod metadata;
pub mod quota;
mod record;
mod thread;
mod tools;
pub mod usage;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use self::thread::ThreadReader;
use super::DialogueBuilder;
use crate::error::{Error, ErrorCode, Result};
use crate::support::time;

pub use self::header::RolloutHeader;
pub use self::metadata::{parse_message_time, parse_prompt};

pub struct ThreadDirectories {
    pub header_cwd: Option<String>,
    pub last_turn_cwd: Option<String>,
}

/// An earlier rollout whose records below `end_ordinal` are part of the thread.
struct BaseRollout {
    path: PathBuf,
    end_ordinal: u64,
}

/// Reads the thread whose current rollout is `path`. `find_rollout` resolves a rollout ID to its file.
pub fn read_thread(
    path: &Path,
    find_rollout: impl FnMut(&str) -> Option<PathBuf>,
    builder: &mut DialogueBuilder,
) -> Result<ThreadDirectories> {
    let header = RolloutHeader::read(path)?;
    let bases = resolve_bases(path, header.history_base, find_rollout)?;
    let mut reader = ThreadReader::default();
    let start_ordinal = header.subagent_history_start_ordinal.unwrap_or(0);
    for base in bases.iter().rev() {
        builder.without_hashing(|builder| reader.read_rollout(&base.path, start_ordinal..base.end_ordinal, builder))?;
    }
    reader.cwd = None;
    reader.read_rollout(path, start_ordinal..u64::MAX, builder)?;
    reader.flush_deferred(builder);
    if let Some(first) = builder.timeline.messages_mut().next() {
        first.time = first.time.or(header.timestamp.as_deref().and_then(time::parse_timestamp));
    }
    Ok(ThreadDirectories { header_cwd: header.cwd, last_turn_cwd: reader.cwd })
}

/// The chain of rollouts that starts at `history_base`, newest first.
fn resolve_bases(
    path: &Path,
    mut history_base: Option<header::HistoryBase>,
    mut find_rollout: impl FnMut(&str) -> Option<PathBuf>,
) -> Result<Vec<BaseRollout>> {
    let mut bases: Vec<BaseRollout> = Vec::new();
    let mut visited_paths = HashSet::from([path.to_owned()]);
    let mut end_ordinal = u64::MAX;
    while let Some(base) = history_base {
        let Some(base_path) = find_rollout(&base.thread_id) else {
            return Err(new_base_error(path, &base.thread_id, "is missing"));
        };
        if !visited_paths.insert(base_path.clone()) {
            return Err(new_base_error(path, &base.thread_id, "is part of a cycle"));
        }
        history_base = RolloutHeader::read(&base_path)?.history_base;
        end_ordinal = end_ordinal.min(base.end_ordinal_exclusive);
        bases.push(BaseRollout { path: base_path, end_ordinal });
    }
    Ok(bases)
}

fn new_base_error(path: &Path, rollout_id: &str, reason: &str) -> Error {
    Error::at(ErrorCode::Unreadable, path, format!("`history_base` names the rollout {rollout_id}, which {reason}"))
        .hint("restore that rollout under `sessions`, and retry")
}

/// The event that has the settings, including the working directory, with which the thread resumes.
pub const SETTINGS_EVENT: &str = "thread_settings_applied";
