//! Decoding a line without parsing the tool output in it, which is most of a transcript's bytes.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::record::{DecodedLine, ParseOptions, RecordKind, parse_record};
use super::tools;
use crate::activity::{ActivityRecord, Outcome};
use crate::manifest::EventKind;
use crate::readers::Event;
use crate::support::{json, jsonl};

/// A tool's output is stored twice in its row. Each copy, and what follows the second, is parsed only if it can contain
/// dialogue.
pub fn parse_line(line: &[u8], options: ParseOptions) -> serde_json::Result<DecodedLine> {
    static RESULT_TYPE: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"tool_result\""));
    static OUTPUT_COPY_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(",\"toolUseResult\":"));
    static ROW_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"parentUuid\""));
    static DIALOGUE_KEYS: LazyLock<[Finder; 3]> =
        LazyLock::new(|| ["\"answers\":", "\"plan\":", "\"userFeedback\":"].map(Finder::new));
    if RESULT_TYPE.find(line).is_none() {
        return parse_record(line, options);
    }
    let can_omit = |rest: &[u8]| {
        jsonl::is_single_record_tail(rest, &ROW_KEY) && DIALOGUE_KEYS.iter().all(|key| key.find(rest).is_none())
    };
    let record = match OUTPUT_COPY_KEY.find(line).map(|end| line.split_at(end)) {
        Some((head, rest)) if can_omit(rest) => {
            parse_successful_result(head, find_output_range(head).unwrap_or_default(), b"}", options)
        }
        Some(_) => None,
        // The rows of a sub-agent have only one copy.
        None => find_output_range(line).and_then(|range| parse_successful_result(line, range, b"", options)),
    };
    record.map_or_else(|| parse_record(line, options), Ok)
}

/// Parses `head` without `output_range` and with `suffix`, if that row has only results that need nothing else.
fn parse_successful_result(
    head: &[u8],
    output_range: Range<usize>,
    suffix: &[u8],
    options: ParseOptions,
) -> Option<DecodedLine> {
    let json = [&head[..output_range.start], &head[output_range.end..], suffix].concat();
    let mut record = parse_record(&json, options).ok()?;
    if !matches!(record.kind, RecordKind::Row(_))
        || record.events.is_empty()
        || !record.events.iter().all(is_complete_result)
    {
        return None;
    }
    if !output_range.is_empty() && options.tool_detail.has_activity() {
        // With several results, it is not known which one the output belongs to.
        let [_, Event::Activity(activity)] = &mut record.events[..] else { return None };
        let ActivityRecord::Result { result, .. } = &mut **activity else { return None };
        let quoted_output = &head[output_range.start - 1..=output_range.end];
        result.output = options.tool_detail.decode_json_output(simdutf8::basic::from_utf8(quoted_output).ok()?)?;
    }
    Some(record)
}

/// The bytes between the quotes of a result's `content`, unless they can contain dialogue or are corrupt.
fn find_output_range(head: &[u8]) -> Option<Range<usize>> {
    static CONTENT_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""type":"tool_result","content":""#));
    let start = CONTENT_KEY.find(head)? + CONTENT_KEY.needle().len();
    if tools::may_have_dialogue(&head[start..]) {
        return None;
    }
    let output = &head[start..][..json::find_string_end(&head[start..])?];
    memchr::memchr(0, output).is_none().then_some(start..start + output.len())
}

/// The outcome of a call that did not succeed can depend on fields after `toolUseResult`.
fn is_complete_result(event: &Event) -> bool {
    match event {
        Event::Activity(record) => {
            matches!(&**record, ActivityRecord::Result { result, .. } if result.outcome == Outcome::Succeeded)
        }
        _ => matches!(event, Event::Filtered(EventKind::ToolResult)),
    }
}
