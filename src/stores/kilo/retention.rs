//! Kilo's optional deletion of idle sessions.

use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;

use super::CLIENT;
use crate::env::Env;
use crate::stores::Session;
use crate::stores::dialects::opencode::{Project, find_config};
use crate::support::{sqlite, time};

const DEFAULT_RETENTION_DAYS: u32 = 30;

#[derive(Deserialize)]
struct RetentionConfig<T> {
    retention: T,
}

#[derive(Deserialize)]
struct EnabledSetting {
    enabled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MaxAgeSetting {
    max_age_days: u32,
}

/// The client merges its configuration files, so the two settings can be in different ones.
pub fn find_retention_days(env: &Env, cwd: Option<&str>) -> Option<u32> {
    let cwd = cwd.map_or(env.home(), Path::new);
    // Resolving the project would run Git for each session.
    let project = Project::new_global();
    let config: RetentionConfig<EnabledSetting> = find_config(&CLIENT, env, cwd, &project)?;
    if !config.retention.enabled {
        return None;
    }
    let config: Option<RetentionConfig<MaxAgeSetting>> = find_config(&CLIENT, env, cwd, &project);
    Some(config.map_or(DEFAULT_RETENTION_DAYS, |config| config.retention.max_age_days))
}

/// The time from which the client counts the idle days of `session`.
pub fn read_update_time(session: &Session) -> Option<Timestamp> {
    let sql = "SELECT time_updated FROM session WHERE id = ?1";
    let result = sqlite::read_snapshot(&session.path, |connection| {
        Ok(connection.query_row(sql, [&session.id], |row| row.get(0))?)
    });
    time::from_millis(result.ok()?)
}
