//! Gemini CLI's setting for the retention of sessions.

use std::path::Path;

use serde_json::Value;

use super::paths::CONFIG_DIRECTORY;
use crate::stores::Home;
use crate::support::json;

const DEFAULT_RETENTION_DAYS: u32 = 30;

/// `None` if retention is disabled. The settings of the project `cwd` override those of `home`.
pub fn read_retention_days(home: &Home, cwd: Option<&str>) -> Option<u32> {
    let directories = cwd.map(|cwd| Path::new(cwd).join(CONFIG_DIRECTORY)).into_iter().chain([home.root.clone()]);
    let scopes: Vec<Value> = directories
        .map(|directory| json::read_commented(&directory.join("settings.json")).unwrap_or_default())
        .collect();
    let get_setting = |key: &str| scopes.iter().find_map(|settings| settings["general"]["sessionRetention"].get(key));
    if get_setting("enabled").is_some_and(|enabled| enabled == false) {
        return None;
    }
    let days = get_setting("maxAge").and_then(|age| parse_days(age.as_str()?)).unwrap_or(DEFAULT_RETENTION_DAYS);
    // With `maxCount`, a session of any age can be deleted.
    Some(if get_setting("maxCount").is_some() { days.min(DEFAULT_RETENTION_DAYS) } else { days })
}

/// The number of days in a `period` such as `36h`, `30d`, `4w` or `6m`.
fn parse_days(period: &str) -> Option<u32> {
    let (count, unit) = period.split_at_checked(period.len().checked_sub(1)?)?;
    let hours_per_unit = match unit {
        "h" => 1,
        "d" => 24,
        "w" => 7 * 24,
        "m" => 30 * 24,
        _ => return None,
    };
    Some(count.parse::<u32>().ok()?.saturating_mul(hours_per_unit).div_ceil(24))
}
