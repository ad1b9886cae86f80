//! A JSON array that may be corrupt. The client rewrites the file without a temporary file, so a crash or a second window can
//! truncate it or leave bytes after its end.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Each attempt can scan to the end of the file, so the limit keeps the time linear.
const MAX_RECOVERY_COUNT: usize = 16;

/// Quotes inside a string are escaped, so dialogue never matches.
static RECORD_START: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"\{[ \t\r\n]*"(?:ts|role)":"#).ok());

pub struct RecoveredArray<'a, T> {
    /// Each complete item with its JSON. One that does not match `T` is `None`.
    pub items: Vec<(Option<T>, &'a str)>,
    pub corruption: Option<Corruption>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Corruption {
    /// Only punctuation follows the array.
    TrailingBytes,
    /// Records may be missing.
    Truncated,
}

/// `None` if `json` does not start an array.
pub fn parse_array<'a, T: Deserialize<'a>>(json: &'a str) -> Option<RecoveredArray<'a, T>> {
    let mut rest = json.trim_ascii_start().strip_prefix('[')?;
    let mut array = RecoveredArray { items: Vec::new(), corruption: None };
    let mut recovery_count = 0;
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
        if let Some(trailer) = rest.strip_prefix(']') {
            if trailer.contains('"') {
                array.corruption = Some(Corruption::Truncated);
            } else if !trailer.trim_ascii().is_empty() {
                array.corruption.get_or_insert(Corruption::TrailingBytes);
            }
            return Some(array);
        }
        let parsed = match parse_first_value::<T>(rest) {
            Some((item, length)) => Some((Some(item), length)),
            None => parse_first_value::<IgnoredAny>(rest).map(|(_, length)| (None, length)),
        };
        if let Some((item, length)) = parsed {
            array.items.push((item, &rest[..length]));
            rest = &rest[length..];
            continue;
        }
        array.corruption = Some(Corruption::Truncated);
        recovery_count += 1;
        rest = &rest[rest.ceil_char_boundary(1)..];
        match RECORD_START.as_ref().and_then(|start| start.find(rest)) {
            Some(start) if recovery_count <= MAX_RECOVERY_COUNT => rest = &rest[start.start()..],
            _ => return Some(array),
        }
    }
}

/// The value at the start of `json`, and its length.
fn parse_first_value<'a, T: Deserialize<'a>>(json: &'a str) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Deserialize)]
    struct TimedRecord {
        ts: u8,
    }

    #[test]
    fn every_complete_record_is_recovered() {
        for (json, expected_times, expected_corruption) in [
            (r#"[{"ts":1}, {"ts":"x"}, {"ts":2}] "#, vec![1, 2], None),
            ("[{\"ts\":1}]]\0", vec![1], Some(Corruption::TrailingBytes)),
            (r#"[{"ts":1}]xt":"a"},{"ts":1}]"#, vec![1], Some(Corruption::Truncated)),
            (r#"[{"ts":1},{"ts":2,"text":"购"#, vec![1], Some(Corruption::Truncated)),
            (r#"[{"ts":1},"#, vec![1], Some(Corruption::Truncated)),
            ("[{\"ts\":1},{\"ts\":2,\"te\0\0\0},{\"ts\":3}]", vec![1, 3], Some(Corruption::Truncated)),
        ] {
            let array = parse_array::<TimedRecord>(json).unwrap();
            let times: Vec<u8> = array.items.into_iter().filter_map(|(record, _)| Some(record?.ts)).collect();
            assert!(times == expected_times && array.corruption == expected_corruption, "{json}");
        }
    }
}
