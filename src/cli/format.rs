//! Display formatting of counts, sizes, ages and IDs.

use jiff::Timestamp;
use serde::Serialize;

const SECONDS_PER_DAY: i64 = 86_400;
/// The length in seconds and the symbol of each unit, longest first.
const AGE_UNITS: [(i64, &str); 5] =
    [(365 * SECONDS_PER_DAY, "y"), (30 * SECONDS_PER_DAY, "mo"), (SECONDS_PER_DAY, "d"), (3600, "h"), (60, "m")];
/// The timestamp of a time-ordered UUID occupies its first 13 characters.
const MIN_SHORT_ID_LENGTH: usize = 13;
const MAX_UNABBREVIATED_ID_LENGTH: usize = 23;

/// `count` followed by the singular or plural of `noun`.
pub fn format_count(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    if count == 1 {
        return format!("1 {noun}");
    }
    match noun.strip_suffix('y') {
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}

pub fn format_bytes(byte_count: u64) -> String {
    indicatif::DecimalBytes(byte_count).to_string()
}

/// The time since `time` in its largest unit, such as `3d ago`; empty for `None`.
pub fn format_age(time: Option<Timestamp>) -> String {
    let Some(time) = time else { return String::new() };
    let elapsed_seconds = Timestamp::now().as_second() - time.as_second();
    for (unit_seconds, symbol) in AGE_UNITS {
        if elapsed_seconds >= unit_seconds {
            return format!("{}{symbol} ago", elapsed_seconds / unit_seconds);
        }
    }
    "now".into()
}

/// The name of a unit variant in JSON output.
pub fn get_serde_name(variant: impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

/// A prefix of each ID that is unique among `ids`, for use with `--session`.
pub fn abbreviate_ids<'a>(ids: impl Iterator<Item = &'a str> + Clone) -> impl Iterator<Item = String> {
    let mut sorted_ids: Vec<&str> = ids.clone().collect();
    sorted_ids.sort_unstable();
    sorted_ids.dedup();
    ids.map(move |id| abbreviate_id(id, &sorted_ids))
}

fn abbreviate_id(id: &str, sorted_ids: &[&str]) -> String {
    if id.len() <= MAX_UNABBREVIATED_ID_LENGTH {
        return id.to_owned();
    }
    let mut length = measure_type_prefix(id) + MIN_SHORT_ID_LENGTH;
    // In sorted order, the longest common prefix is with an adjacent ID.
    let (preceding, remaining) = sorted_ids.split_at(sorted_ids.partition_point(|other| *other < id));
    for adjacent_id in preceding.last().into_iter().chain(remaining.get(1)) {
        let common_length = adjacent_id.chars().zip(id.chars()).take_while(|(left, right)| left == right).count();
        length = length.max(common_length + 1);
    }
    id.chars().take(length).collect()
}

/// The length of a leading word such as `session-`, which does not distinguish IDs; 0 if there is none.
fn measure_type_prefix(id: &str) -> usize {
    let Some((prefix, _)) = id.split_once(['_', '-']) else { return 0 };
    let is_word = prefix.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_hexadecimal = prefix.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_word && !is_hexadecimal { prefix.len() + 1 } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abbreviated_ids_are_unique_and_do_not_count_a_type_prefix() {
        let cases = [
            ("aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa", "aaaaaaaa-aaaa"),
            ("01234567-89ab-7000-8000-000000000000", "01234567-89ab-700"),
            ("01234567-89ab-7010-8000-000000000000", "01234567-89ab-701"),
            ("session-01234567-89ab-7000-8000-000000000000", "session-01234567-89ab"),
            ("20270102_030405_abcdef", "20270102_030405_abcdef"),
        ];
        let abbreviated: Vec<String> = abbreviate_ids(cases.iter().map(|(id, _)| *id)).collect();
        assert_eq!(abbreviated, cases.map(|(_, expected)| expected));
    }
}
