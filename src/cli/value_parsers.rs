//! Parsers for the values of flags.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use agent_session_bridge::dialogue::Role;
use agent_session_bridge::{AGENTS, Agent, agent};
use clap::builder::{PossibleValue, PossibleValuesParser, StringValueParser, TypedValueParser};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

/// Accepts every name and alias that `parse` accepts, and offers `names` for shell completion.
#[derive(Clone)]
pub struct AgentParser<T> {
    names: Vec<&'static str>,
    parse: fn(String) -> Result<T, String>,
}

impl<T: Clone + Send + Sync + 'static> TypedValueParser for AgentParser<T> {
    type Value = T;

    fn parse_ref(&self, command: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<T, clap::Error> {
        StringValueParser::new().try_map(self.parse).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.names.iter().map(PossibleValue::new)))
    }
}

/// The agent of `--from`; `None` for `auto`.
#[derive(Clone, Copy)]
pub struct SourceAgent(pub Option<&'static Agent>);

pub fn new_source_parser() -> AgentParser<SourceAgent> {
    let mut names = list_agent_names();
    names.insert(0, "auto");
    AgentParser { names, parse: parse_source_agent }
}

pub fn new_target_parser() -> AgentParser<&'static Agent> {
    AgentParser { names: list_target_names(), parse: parse_target_agent }
}

fn parse_source_agent(name: String) -> Result<SourceAgent, String> {
    if name.eq_ignore_ascii_case("auto") {
        return Ok(SourceAgent(None));
    }
    match agent(&name) {
        Ok(agent) => Ok(SourceAgent(Some(agent))),
        Err(_) => Err(format!("unknown agent; the agents are {}", list_agent_names().join(", "))),
    }
}

fn parse_target_agent(name: String) -> Result<&'static Agent, String> {
    let cause = match agent(&name) {
        Ok(agent) if agent.is_target() => return Ok(agent),
        Ok(agent) => format!("{} is read-only in asb", agent.label),
        Err(_) => "unknown agent".into(),
    };
    Err(format!("{cause}; the targets are {}", list_target_names().join(", ")))
}

fn list_agent_names() -> Vec<&'static str> {
    AGENTS.iter().map(|agent| agent.name).collect()
}

fn list_target_names() -> Vec<&'static str> {
    AGENTS.iter().filter(|agent| agent.is_target()).map(|agent| agent.name).collect()
}

/// Parses a timestamp, a local date, `today`, `yesterday`, or a span before the current time.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    match parse_local_time(text.trim()) {
        Some(time) => Ok(time.timestamp()),
        None => Err("expected today, yesterday, a date such as 2027-01-02, or a span such as 90m, 2h or 7d"),
    }
}

fn parse_local_time(text: &str) -> Option<ZonedDateTime> {
    let now = ZonedDateTime::now();
    // `M` is months and `m` is minutes.
    let lowercase = text.strip_suffix('M').map_or(text.to_lowercase(), |count| format!("{count}mo"));
    match lowercase.as_str() {
        "today" => return now.start_of_day().ok(),
        "yesterday" => return now.yesterday().ok()?.start_of_day().ok(),
        _ => {}
    }
    if let Ok(span) = text.parse::<Span>().or_else(|_| lowercase.parse()) {
        return now.checked_sub(span.abs()).ok();
    }
    parse_civil_time(text)?.to_zoned_datetime(TimeZone::system()).ok()
}

/// Also accepts `/` and `.` as separators, and a month and day without zero padding.
fn parse_civil_time(text: &str) -> Option<DateTime> {
    let hyphenated = text.replace(['/', '.'], "-");
    if let Ok(time) = text.parse().or_else(|_| hyphenated.parse()) {
        return Some(time);
    }
    // A two-digit year is rejected, because it could be a day or a month.
    Date::strptime("%Y-%m-%d", &hyphenated).ok().filter(|date| date.year() >= 1970).map(DateTime::from)
}

/// Parses a count such as `100000`, `100,000`, `100k` or `1.5M`.
pub fn parse_token_count(text: &str) -> Result<usize, &'static str> {
    let normalized = text.trim().to_lowercase().replace([',', '_'], "");
    let count = if let Some(thousands) = normalized.strip_suffix('k') {
        thousands.parse::<f64>().map(|count| count * 1e3).ok()
    } else if let Some(millions) = normalized.strip_suffix('m') {
        millions.parse::<f64>().map(|count| count * 1e6).ok()
    } else {
        normalized.parse::<u64>().map(|count| count as f64).ok()
    };
    match count {
        Some(count) if count.is_finite() && count >= 0.0 => Ok(count.round() as usize),
        _ => Err("expected a number of tokens, such as 100000 or 100k"),
    }
}

pub fn parse_positive_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected an integer of at least 1")
}

pub fn parse_mapping(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    match text.split_once('=') {
        Some((old, new)) if !old.is_empty() && !new.is_empty() => Ok((old.into(), new.into())),
        _ => Err("expected two directories, as OLD=NEW"),
    }
}

pub fn new_role_parser() -> impl TypedValueParser<Value = Role> {
    const ROLES: [Role; 3] = [Role::User, Role::Assistant, Role::Summary];
    let parser = PossibleValuesParser::new(ROLES.map(Role::name));
    parser.map(|name| ROLES.into_iter().find(|role| role.name() == name).unwrap_or(Role::User))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_date_and_span_formats_are_parsed() {
        let date = parse_time("2027-01-02").unwrap();
        assert_eq!(["2027/01/02", "2027/1/2", "2027.01.02"].map(|text| parse_time(text).unwrap()), [date; 3]);
        let times = ["3M", "7D", "Yesterday", "today"].map(|text| parse_time(text).unwrap());
        assert!(times.is_sorted() && times[3] <= Timestamp::now());
        assert!(["01/02/27", "soon", "7"].iter().all(|text| parse_time(text).is_err()));
    }

    #[test]
    fn token_counts_accept_suffixes_and_separators() {
        assert_eq!(["100k", "100K", "100,000", "0.1M"].map(|text| parse_token_count(text).unwrap()), [100_000; 4]);
        assert!(["-1k", "k", "1.5", "nank"].iter().all(|text| parse_token_count(text).is_err()));
    }
}
