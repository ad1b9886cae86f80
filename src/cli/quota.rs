//! `asb quota`.

use std::io::{self, Write};

use agent_session_bridge::Env;
use agent_session_bridge::quota::{self, HourlyQuota, QuotaObservation, QuotaReport};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, DIM, PLAIN};
use super::figures::{UNKNOWN, align_right, format_bar};
use super::format::format_age;
use super::report::{CommandReport, Diagnostic};
use super::selection::SelectionArgs;
use super::table::Table;
use super::value_parsers::parse_time;

const BAR_WIDTH: usize = 10;
const MINUTES_PER_DAY: u64 = 24 * 60;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  asb quota\n  asb quota --from codex --since 24h")]
pub struct QuotaArgs {
    /// Show each hour since a date (2027-01-02, today, yesterday) or within a span (2h, 7d)
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    selection: SelectionArgs,
}

/// A result in JSON output.
#[derive(Serialize)]
struct AgentItem<T> {
    agent: &'static str,
    #[serde(flatten)]
    item: T,
}

#[derive(Serialize)]
struct LatestQuota {
    #[serde(flatten)]
    observation: QuotaObservation,
    age_seconds: i64,
    has_reset: bool,
}

pub fn run_quota(env: &Env, args: QuotaArgs, console: &mut Console) -> CliResult {
    let selector = args.selection.into_selector(env);
    if let Some(since) = args.since {
        return print_report(console, quota::list_hourly(env, &selector, since)?, |hour| hour, print_hours);
    }
    let now = Timestamp::now();
    let add_age = |observation: QuotaObservation| LatestQuota {
        age_seconds: now.as_second() - observation.observed_at.as_second(),
        has_reset: observation.has_reset(now),
        observation,
    };
    print_report(console, quota::list_latest(env, &selector)?, add_age, print_latest)
}

fn print_report<S, T: Serialize>(
    console: &mut Console,
    quota: QuotaReport<S>,
    convert_item: impl Fn(S) -> T,
    print_items: fn(&mut Console, &[AgentItem<T>]) -> io::Result<()>,
) -> CliResult {
    let mut report = CommandReport::new("quota", false);
    report.warnings.extend(quota.errors.into_iter().map(Diagnostic::from));
    report
        .results
        .extend(quota.items.into_iter().map(|(agent, item)| AgentItem { agent: agent.name, item: convert_item(item) }));
    report.print(console, |console, items| {
        if items.is_empty() {
            return writeln!(console, "The selected sessions have no recorded limit.");
        }
        print_items(console, items)
    })
}

fn print_latest(console: &mut Console, items: &[AgentItem<LatestQuota>]) -> io::Result<()> {
    let now = Timestamp::now();
    let mut rows = Vec::new();
    for AgentItem { agent, item: LatestQuota { observation, has_reset, .. } } in items {
        let QuotaObservation { used_percent, is_exhausted, .. } = *observation;
        rows.push([
            (*agent).into(),
            observation.limit.clone(),
            observation.window_minutes.map_or(UNKNOWN.into(), format_window),
            format_used(used_percent, is_exhausted),
            format_reset(observation, now).unwrap_or(UNKNOWN.into()),
            format_age(Some(observation.observed_at)),
            if *has_reset { String::new() } else { format_used_bar(used_percent, is_exhausted) },
        ]);
    }
    align_right(&mut rows, 3, "USED");
    let columns = [
        ("AGENT", ACCENT),
        ("LIMIT", DIM),
        ("WINDOW", PLAIN),
        ("USED", PLAIN),
        ("RESET", PLAIN),
        ("OBSERVED", DIM),
        ("", ACCENT),
    ];
    Table { columns, shrinkable_columns: &[1] }.print(console, rows)
}

fn print_hours(console: &mut Console, items: &[AgentItem<HourlyQuota>]) -> io::Result<()> {
    let time_zone = TimeZone::system();
    let mut rows = Vec::new();
    for AgentItem { agent, item } in items {
        rows.push([
            (*agent).into(),
            item.limit.clone(),
            item.window_minutes.map_or(UNKNOWN.into(), format_window),
            time_zone.to_datetime(item.hour).strftime("%Y-%m-%d %H:%M").to_string(),
            format_used(item.min_percent, false),
            format_used(item.max_percent, item.is_exhausted),
            format_used(item.last_percent, false),
            format_used_bar(item.max_percent, item.is_exhausted),
        ]);
    }
    let columns = [
        ("AGENT", ACCENT),
        ("LIMIT", DIM),
        ("WINDOW", PLAIN),
        ("HOUR", PLAIN),
        ("MIN", PLAIN),
        ("MAX", PLAIN),
        ("LAST", PLAIN),
        ("", ACCENT),
    ];
    for column in [4, 5, 6] {
        align_right(&mut rows, column, columns[column].0);
    }
    Table { columns, shrinkable_columns: &[1] }.print(console, rows)
}

/// Rounds down, so that only an exhausted limit shows 100%.
fn format_used(percent: Option<f64>, is_exhausted: bool) -> String {
    match percent {
        Some(percent) => format!("{}%", percent.floor()),
        None if is_exhausted => "exhausted".into(),
        None => UNKNOWN.into(),
    }
}

fn get_used_fraction(percent: Option<f64>, is_exhausted: bool) -> f64 {
    if is_exhausted { 1.0 } else { percent.unwrap_or(0.0) / 100.0 }
}

fn format_used_bar(percent: Option<f64>, is_exhausted: bool) -> String {
    format_bar(get_used_fraction(percent, is_exhausted), BAR_WIDTH)
}

/// `minutes`, rounded to its largest unit.
fn format_window(minutes: u64) -> String {
    match minutes {
        ..60 => format!("{minutes}m"),
        60..MINUTES_PER_DAY => format!("{}h", (minutes + 30) / 60),
        _ => format!("{}d", minutes.saturating_add(MINUTES_PER_DAY / 2) / MINUTES_PER_DAY),
    }
}

/// `resets in 2h`, or `reset 3h ago`; `None` if the time is not recorded.
fn format_reset(observation: &QuotaObservation, now: Timestamp) -> Option<String> {
    let seconds = observation.resets_at?.as_second().abs_diff(now.as_second());
    let duration = format_window(seconds.div_ceil(60));
    Some(if observation.has_reset(now) { format!("reset {duration} ago") } else { format!("resets in {duration}") })
}

/// One line about the window that constrains most, such as `5h 82%, resets in 2h`; empty without observations.
pub fn format_quota_summary(observations: &[QuotaObservation]) -> String {
    let now = Timestamp::now();
    // Of several exhausted windows, the one that resets last blocks requests longest.
    let rank = |observation: &&QuotaObservation| {
        let permille = (get_used_fraction(observation.used_percent, observation.is_exhausted) * 1000.0) as u64;
        (!observation.has_reset(now), permille, observation.resets_at)
    };
    let Some(observation) = observations.iter().max_by_key(rank) else { return String::new() };
    let window = observation.window_minutes.map_or("limit".into(), format_window);
    let used = format_used(observation.used_percent, observation.is_exhausted);
    match format_reset(observation, now) {
        Some(reset) if observation.has_reset(now) => format!("{window} {reset}"),
        Some(reset) => format!("{window} {used}, {reset}"),
        None => format!("{window} {used}, as of {}", format_age(Some(observation.observed_at))),
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn create_observation(window_minutes: u64, used_percent: f64, reset_offset_minutes: i64) -> QuotaObservation {
        QuotaObservation {
            used_percent: Some(used_percent),
            window_minutes: Some(window_minutes),
            resets_at: Some(Timestamp::now() + SignedDuration::from_mins(reset_offset_minutes)),
            ..QuotaObservation::default()
        }
    }

    #[test]
    fn the_summary_describes_the_fullest_window_that_has_not_reset() {
        let weekly = create_observation(10_080, 41.0, 3 * 24 * 60);
        let expired = create_observation(300, 100.0, -180);
        assert_eq!(format_quota_summary(&[create_observation(300, 82.4, 120), weekly.clone()]), "5h 82%, resets in 2h");
        assert_eq!(format_quota_summary(&[expired.clone(), weekly]), "7d 41%, resets in 3d");
        assert_eq!(format_quota_summary(&[expired]), "5h reset 3h ago");
        assert_eq!(format_quota_summary(&[]), "");
    }
}
