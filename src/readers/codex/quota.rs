//! The account's limits, which a rollout records with each response.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use crate::activity::usage::QuotaObservation;
use crate::error::Result;
use crate::support::time::Time;
use crate::support::{json, marked_lines};

const DEFAULT_LIMIT: &str = "codex";

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaLine {
    timestamp: Time,
    payload: Payload,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    rate_limits: Option<RateLimits>,
    error: Value,
}

#[derive(Deserialize)]
struct RateLimits {
    limit_id: Option<String>,
    primary: Option<Window>,
    secondary: Option<Window>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Window {
    used_percent: Option<f64>,
    window_minutes: Option<u64>,
    resets_at: Time,
    /// Older releases have this instead of `resets_at`.
    resets_in_seconds: Option<i64>,
}

impl Window {
    fn into_observation(self, limit: &str, observed_at: Timestamp) -> QuotaObservation {
        let add_delay = |seconds| observed_at.checked_add(SignedDuration::from_secs(seconds)).ok();
        QuotaObservation {
            limit: limit.into(),
            used_percent: self.used_percent,
            window_minutes: self.window_minutes,
            resets_at: self.resets_at.0.or_else(|| self.resets_in_seconds.and_then(add_delay)),
            observed_at,
            is_exhausted: self.used_percent.is_some_and(|percent| percent >= 100.0),
        }
    }
}

pub fn read_quota(path: &Path) -> Result<Vec<QuotaObservation>> {
    let mut observations = Vec::new();
    let mut has_exhausted_window = false;
    marked_lines::for_each_record(path, &["\"used_percent\"", "\"usage_limit_exceeded\""], |bytes| {
        let QuotaLine { timestamp: Time(Some(time)), payload } = json::parse_record(bytes)? else { return Ok(()) };
        if let Some(RateLimits { limit_id, primary, secondary }) = payload.rate_limits {
            has_exhausted_window = false;
            for window in [primary, secondary].into_iter().flatten() {
                let observation = window.into_observation(limit_id.as_deref().unwrap_or(DEFAULT_LIMIT), time);
                has_exhausted_window |= observation.is_exhausted;
                observations.push(observation);
            }
        } else if payload.error["codex_error_info"] == "usage_limit_exceeded" && !has_exhausted_window {
            // The provider refused the request without the headers that name the window.
            let observation = Window::default().into_observation(DEFAULT_LIMIT, time);
            observations.push(QuotaObservation { is_exhausted: true, ..observation });
        }
        Ok(())
    })?;
    Ok(observations)
}
