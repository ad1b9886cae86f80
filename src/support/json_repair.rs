//! Recovers the complete records from a corrupt JSONL line.

use serde::de::IgnoredAny;

use super::files::strip_bom;

/// The maximum number of scans of a line, which keeps the time linear for deeply nested input.
const MAX_PASSES: usize = 32;
const UNICODE_ESCAPE_LENGTH: usize = 6;

/// One result of parsing a line of a log.
#[derive(Debug, PartialEq)]
pub enum LineItem<T> {
    Record(T),
    Repaired(Repair),
    /// Bytes that do not form a complete record.
    Truncated,
    /// Valid JSON that the format's parser rejects.
    SchemaMismatch,
}

/// A repair that lost no record.
#[derive(Debug, PartialEq)]
pub enum Repair {
    NulBytes,
    FusedRecords,
    InvalidText,
}

/// Splits a line that did not parse into its records, and reports each repair and each loss.
pub fn repair_line<T>(line: &[u8], mut parse: impl FnMut(&[u8]) -> serde_json::Result<T>) -> Vec<LineItem<T>> {
    let mut items = Vec::new();
    if memchr::memchr(0, line).is_some() {
        items.push(LineItem::Repaired(Repair::NulBytes));
    }
    for segment in line.split(|&byte| byte == 0) {
        let objects = split_objects(strip_bom(segment).trim_ascii());
        if objects.array_windows().any(|[left, right]| left.is_some() && right.is_some()) {
            items.push(LineItem::Repaired(Repair::FusedRecords));
        }
        for object in objects {
            let Some(object) = object else {
                items.push(LineItem::Truncated);
                continue;
            };
            if let Ok(record) = parse(object) {
                items.push(LineItem::Record(record));
            } else if let Some(repaired) = replace_invalid_unicode(object)
                && let Ok(record) = parse(&repaired)
            {
                items.extend([LineItem::Repaired(Repair::InvalidText), LineItem::Record(record)]);
            } else {
                items.push(LineItem::SchemaMismatch);
            }
        }
    }
    items
}

/// The complete top-level objects of a line that may be corrupt.
pub fn list_objects(line: &[u8]) -> Vec<&[u8]> {
    line.split(|&byte| byte == 0).flat_map(|segment| split_objects(strip_bom(segment).trim_ascii())).flatten().collect()
}

/// The top-level objects in `bytes`, with `None` for each run of bytes that is not a complete object.
fn split_objects(bytes: &[u8]) -> Vec<Option<&[u8]>> {
    let mut objects = Vec::new();
    let mut byte_budget = bytes.len().saturating_mul(MAX_PASSES);
    let mut rest = bytes;
    while !rest.is_empty() {
        let is_in_truncated_record = objects.last() == Some(&None);
        let mut skipped_length = 1;
        if rest.starts_with(b"{") {
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            if let Some(Err(error)) = values.next() {
                byte_budget = byte_budget.saturating_sub(error.column());
            } else {
                let (object, after) = rest.split_at(values.byte_offset());
                let after = strip_bom(after.trim_ascii_start());
                // An object nested in a truncated record is followed by a comma or a closing bracket.
                if !is_in_truncated_record || matches!(after.first(), None | Some(b'{')) {
                    objects.push(Some(object));
                    rest = after;
                    continue;
                }
                skipped_length = object.len();
            }
        }
        if !is_in_truncated_record {
            objects.push(None);
        }
        if byte_budget == 0 {
            break;
        }
        let Some(offset) = memchr::memmem::find(&rest[skipped_length..], b"{\"") else { break };
        rest = &rest[skipped_length + offset..];
    }
    objects
}

/// JSON text with invalid UTF-8 and unpaired surrogate escapes replaced by U+FFFD, or `None` if it has neither.
pub fn replace_invalid_unicode(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut text = String::from_utf8_lossy(bytes).into_owned().into_bytes();
    let mut offset = 0;
    while let Some(distance) = text.get(offset..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        offset += distance;
        let escape_end = offset + UNICODE_ESCAPE_LENGTH;
        match (parse_unicode_escape(&text, offset), parse_unicode_escape(&text, escape_end)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => offset = escape_end,
            (Some(0xd800..=0xdfff), _) => text[offset..escape_end].copy_from_slice(br"\ufffd"),
            _ => {}
        }
        // Skips the escaped character too, since it can be a backslash.
        offset += 2;
    }
    (text != bytes).then_some(text)
}

/// The UTF-16 code unit of the `\uXXXX` escape at `offset`.
fn parse_unicode_escape(text: &[u8], offset: usize) -> Option<u16> {
    let digits = text.get(offset..offset + UNICODE_ESCAPE_LENGTH)?.strip_prefix(br"\u")?;
    u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::LineItem::{Record, Repaired, SchemaMismatch, Truncated};
    use super::Repair;
    use super::*;

    fn repair_text_records(bytes: &[u8]) -> Vec<LineItem<String>> {
        #[derive(serde::Deserialize)]
        struct TextRecord {
            #[serde(rename = "t")]
            text: String,
        }
        repair_line(bytes, |bytes| serde_json::from_slice(bytes).map(|record: TextRecord| record.text))
    }

    #[test]
    fn a_record_after_a_truncated_one_is_recovered_at_every_truncation_offset() {
        let first = r#"{"x":[{"y":"{\"t\":1}"},2],"t":"购物"}"#.as_bytes();
        for length in 1..first.len() {
            let items = repair_text_records(&[&first[..length], br#"{"t":"complete"}"#].concat());
            assert!(
                items.contains(&Truncated) && items.ends_with(&[Record("complete".into())]),
                "truncated at {length}"
            );
        }
    }

    #[test]
    fn concatenated_records_between_nul_bytes_are_recovered() {
        let expected =
            [Repaired(Repair::NulBytes), Repaired(Repair::FusedRecords), Record("a".into()), Record("b".into())];
        assert_eq!(repair_text_records(b"\0\0{\"t\":\"a\"}{\"t\":\"b\"}\0"), expected);
    }

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        let items = repair_text_records(br#"{"t":"\ud83d \ud83d\ude00 \\ud83d \ude00"}"#);
        assert_eq!(items, [Repaired(Repair::InvalidText), Record("\u{fffd} 😀 \\ud83d \u{fffd}".into())]);
    }

    #[test]
    fn a_schema_mismatch_and_unclosed_nesting_are_reported() {
        assert_eq!(repair_text_records(br#"{"t":1}"#), [SchemaMismatch]);
        assert_eq!(repair_text_records(r#"{"a":"#.repeat(200_000).as_bytes()), [Truncated]);
    }
}
