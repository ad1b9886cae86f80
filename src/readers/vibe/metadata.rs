//! The file with a session's metadata, which both layouts have.

use std::path::Path;

use serde::Deserialize;

use crate::error::Result;
use crate::support::json;
use crate::support::time::Time;

pub const METADATA_FILE: &str = "meta.json";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub session_id: Option<String>,
    /// The session that this one was forked from, or that it continues after a compaction.
    pub parent_session_id: Option<String>,
    pub title: Option<String>,
    pub start_time: Time,
    pub end_time: Time,
    pub environment: Option<Environment>,
    pub config: Option<Config>,
    /// Only releases before 3 have it.
    pub stats: Option<Stats>,
}

#[derive(Deserialize)]
pub struct Environment {
    pub working_directory: Option<String>,
}

#[derive(Deserialize)]
pub struct Config {
    /// An alias.
    pub active_model: Option<String>,
    pub model_name: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Stats {
    pub session_prompt_tokens: Option<u64>,
    pub session_completion_tokens: Option<u64>,
    pub session_cached_tokens: Option<u64>,
    pub session_cost: Option<f64>,
}

impl Metadata {
    /// The metadata of the session in `directory`; empty if it has no such file.
    pub fn read(directory: &Path) -> Result<Self> {
        json::read_or_default(&directory.join(METADATA_FILE))
    }
}
