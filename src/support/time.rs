//! The timestamp formats that stores use.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// RFC 3339 in UTC with milliseconds, as JavaScript writes it.
pub fn format_iso(time: Timestamp) -> String {
    format!("{time:.3}")
}

pub fn from_millis(millis: i64) -> Option<Timestamp> {
    if millis > 0 { Timestamp::from_millisecond(millis).ok() } else { None }
}

/// Seconds or milliseconds since 1970, distinguished by magnitude: 10^11 s is the year 5138, and 10^11 ms is 1973.
pub fn from_number(number: f64) -> Option<Timestamp> {
    let millis = if number < 1e11 { number * 1000.0 } else { number };
    from_millis(millis.round() as i64)
}

/// RFC 3339 or a number. A date and time without an offset is UTC.
pub fn parse_timestamp(text: &str) -> Option<Timestamp> {
    if let Ok(number) = text.parse() {
        return from_number(number);
    }
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let civil_time: DateTime = text.parse().ok()?;
    Some(civil_time.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
}

/// A record's time in any format that [`parse_timestamp`] accepts. An invalid value gives `None`, not a parse error.
#[derive(Debug, Clone, Copy, Default)]
pub struct Time(pub Option<Timestamp>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Option::<&RawValue>::deserialize(deserializer)?;
        Ok(Self(raw.and_then(|raw| parse_timestamp(raw.get().trim_matches('"')))))
    }
}
