//! The usage limits that clients have recorded. They describe an account, so the newest of all sessions applies.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;
use serde::Serialize;

pub use crate::activity::usage::QuotaObservation;
use crate::catalog::{self, Selector, SessionList};
use crate::env::Env;
use crate::error::Result;
use crate::stores::{AGENTS, Agent, ListError, Session};

/// The sessions that are read at once, and all that [`find_latest`] reads.
const SESSIONS_PER_BATCH: usize = 16;
/// An observation can follow the last message of its session by the duration of a turn.
const UPDATE_TIME_MARGIN: SignedDuration = SignedDuration::from_hours(6);

/// Items for several agents, and what could not be read.
#[derive(Debug)]
pub struct QuotaReport<T> {
    /// The items, each with its agent.
    pub items: Vec<(&'static Agent, T)>,
    /// The sessions and stores that could not be read.
    pub errors: Vec<ListError>,
}

/// The observations of one window within one hour.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct HourlyQuota {
    /// The start of the hour in the local time zone.
    pub hour: Timestamp,
    /// The client's name for the limit.
    pub limit: String,
    /// The length of the window.
    pub window_minutes: Option<u64>,
    /// The lowest used percentage.
    pub min_percent: Option<f64>,
    /// The highest used percentage.
    pub max_percent: Option<f64>,
    /// The last used percentage.
    pub last_percent: Option<f64>,
    /// Whether the limit was reached at any time in the hour.
    pub is_exhausted: bool,
}

/// The latest observation of each window in the newest sessions of `agent`; empty if there is none.
pub fn find_latest(env: &Env, agent: &'static Agent) -> Vec<QuotaObservation> {
    let mut errors = Vec::new();
    let selector = Selector { from: Some(agent), ..Selector::default() };
    let sessions = list_sessions(env, &selector, &mut errors).unwrap_or_default();
    read_latest(&sessions[..sessions.len().min(SESSIONS_PER_BATCH)], &mut errors)
}

/// The latest observation of each window, for each agent among the sessions that `selector` matches.
pub fn list_latest(env: &Env, selector: &Selector) -> Result<QuotaReport<QuotaObservation>> {
    collect_by_agent(env, selector, read_latest)
}

/// The hourly range of each window from `since` on, oldest first for each agent.
pub fn list_hourly(env: &Env, selector: &Selector, since: Timestamp) -> Result<QuotaReport<HourlyQuota>> {
    let selector = Selector { since: since.checked_sub(UPDATE_TIME_MARGIN).ok(), ..selector.clone() };
    collect_by_agent(env, &selector, |sessions, errors| {
        let mut observations = read_observations(sessions, errors);
        observations.retain(|observation| observation.observed_at >= since);
        summarize_hours(observations)
    })
}

fn collect_by_agent<T>(
    env: &Env,
    selector: &Selector,
    read_items: impl Fn(&[Session], &mut Vec<ListError>) -> Vec<T>,
) -> Result<QuotaReport<T>> {
    let mut report = QuotaReport { items: Vec::new(), errors: Vec::new() };
    let mut sessions = list_sessions(env, selector, &mut report.errors)?;
    for &agent in AGENTS {
        let agent_sessions: Vec<Session> = sessions.extract_if(.., |session| session.agent == agent).collect();
        report.items.extend(read_items(&agent_sessions, &mut report.errors).into_iter().map(|item| (agent, item)));
    }
    Ok(report)
}

/// The selected sessions of the agents that record limits, with those of each agent newest first.
fn list_sessions(env: &Env, selector: &Selector, errors: &mut Vec<ListError>) -> Result<Vec<Session>> {
    let has_quota = |agent: &Agent| agent.store.get_quota_reader().is_some();
    let is_specific = selector.input.is_some() || selector.session.is_some() || selector.last;
    let mut agents = vec![selector.from];
    if selector.from.is_none() && !is_specific {
        agents = AGENTS.iter().copied().map(Some).collect();
    }
    let mut sessions = Vec::new();
    for from in agents.into_iter().filter(|agent| agent.is_none_or(has_quota)) {
        let agent_selector = Selector { from, subagents: !selector.last, hidden: true, ..selector.clone() };
        let SessionList { sessions: listed_sessions, errors: list_errors, .. } = catalog::find(env, &agent_selector)?;
        sessions.extend(listed_sessions);
        errors.extend(list_errors);
    }
    sessions.retain(|session| has_quota(session.agent));
    sessions.sort_by_key(|session| std::cmp::Reverse(session.updated));
    Ok(sessions)
}

fn read_session(session: &Session) -> Result<Vec<QuotaObservation>> {
    let Some(read_quota) = session.agent.store.get_quota_reader() else { return Ok(Vec::new()) };
    session.with_unpacked(|session| read_quota(&session.path))
}

fn read_observations(sessions: &[Session], errors: &mut Vec<ListError>) -> Vec<QuotaObservation> {
    let results: Vec<_> = sessions.par_iter().map(read_session).collect();
    let mut observations = Vec::new();
    for (session, result) in sessions.iter().zip(results) {
        match result {
            Ok(session_observations) => observations.extend(session_observations),
            Err(error) => errors.push(ListError { path: session.display_path().into(), error }),
        }
    }
    observations
}

/// Reads `sessions`, which are newest first, until the rest are too old to have a newer observation.
fn read_latest(sessions: &[Session], errors: &mut Vec<ListError>) -> Vec<QuotaObservation> {
    // The windows of a limit are recorded together, so a newer record replaces all of them.
    let mut latest: BTreeMap<String, BTreeMap<Option<u64>, QuotaObservation>> = BTreeMap::new();
    let mut newest_time: Option<Timestamp> = None;
    for batch in sessions.chunks(SESSIONS_PER_BATCH) {
        if newest_time.and_then(|time| time.checked_sub(UPDATE_TIME_MARGIN).ok()) > batch[0].updated {
            break;
        }
        for observation in read_observations(batch, errors) {
            let time = observation.observed_at;
            newest_time = newest_time.max(Some(time));
            let windows = latest.entry(observation.limit.clone()).or_default();
            windows.retain(|_, other| other.observed_at >= time);
            if windows.values().all(|other| other.observed_at == time) {
                windows.insert(observation.window_minutes, observation);
            }
        }
    }
    latest.into_values().flat_map(BTreeMap::into_values).collect()
}

fn summarize_hours(mut observations: Vec<QuotaObservation>) -> Vec<HourlyQuota> {
    observations.sort_by_key(|observation| observation.observed_at);
    let time_zone = TimeZone::system();
    let mut hours = BTreeMap::new();
    for QuotaObservation { limit, used_percent, window_minutes, observed_at, is_exhausted, .. } in observations {
        let local_time = time_zone.to_datetime(observed_at);
        let elapsed_seconds = i64::from(local_time.minute()) * 60 + i64::from(local_time.second());
        let hour = Timestamp::from_second(observed_at.as_second() - elapsed_seconds).unwrap_or(observed_at);
        let summary = hours.entry((limit.clone(), window_minutes, hour)).or_insert(HourlyQuota {
            hour,
            limit,
            window_minutes,
            min_percent: None,
            max_percent: None,
            last_percent: None,
            is_exhausted: false,
        });
        summary.is_exhausted |= is_exhausted;
        if let Some(percent) = used_percent {
            summary.min_percent = Some(summary.min_percent.map_or(percent, |min| min.min(percent)));
            summary.max_percent = Some(summary.max_percent.map_or(percent, |max| max.max(percent)));
            summary.last_percent = used_percent;
        }
    }
    hours.into_values().collect()
}
