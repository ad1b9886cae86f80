//! Locating the text that every Markdown renderer treats as code.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

/// cmark does not pair longer runs of backticks.
const MAX_BACKTICK_RUN: usize = 80;
/// A longer word before a code span is assumed to be a URL.
const MAX_WORD_LENGTH: usize = 2048;

/// Sorted byte offsets in a Markdown text.
pub(super) struct Layout {
    /// The blocks and spans that are code with and without GFM tables.
    pub code: Vec<Range<usize>>,
    /// The first dash of each line that renderers may disagree on as the delimiter row of a table.
    pub ambiguous_dashes: Vec<usize>,
}

/// A line that can be the delimiter row of a table.
struct DelimiterRow {
    dash_offset: usize,
    /// From the line before it to the next blank line or delimiter row. Neighbouring extents overlap by one line.
    extent: Range<usize>,
}

struct ParsedRanges {
    code: Vec<Range<usize>>,
    tables: Vec<Range<usize>>,
}

impl Layout {
    pub fn parse(markdown: &str) -> Self {
        let rows = find_delimiter_rows(markdown);
        let possible_tables: Vec<_> = rows.iter().map(|row| row.extent.clone()).collect();
        let mut code = parse_ranges(markdown, Options::empty(), &possible_tables).code;
        if rows.is_empty() {
            return Self { code, ambiguous_dashes: Vec::new() };
        }
        let gfm = parse_ranges(markdown, Options::ENABLE_TABLES, &possible_tables);
        code.retain(|range| {
            let index = gfm.code.binary_search_by_key(&range.start, |other| other.start);
            index.is_ok_and(|index| gfm.code[index] == *range)
        });
        let dashes = rows.iter().map(|row| row.dash_offset);
        Self { code, ambiguous_dashes: dashes.filter(|&offset| !is_within(&gfm.tables, offset)).collect() }
    }
}

fn parse_ranges(markdown: &str, options: Options, possible_tables: &[Range<usize>]) -> ParsedRanges {
    let mut parsed = ParsedRanges { code: Vec::new(), tables: Vec::new() };
    for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
        let is_in_table = is_within(possible_tables, range.start);
        let is_code = match event {
            Event::Start(Tag::Table(_)) => {
                // Some renderers parse a list marker before a table as a part of its header.
                let before = markdown[..range.start].trim_end_matches([' ', '\t', '>']);
                if before.is_empty() || before.ends_with('\n') {
                    parsed.tables.push(range);
                }
                continue;
            }
            // Some renderers parse a fence with a pipe as the header of a table.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                !markdown[range.clone()].lines().next().is_some_and(|fence| fence.contains('|'))
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => true,
            Event::Code(_) => is_portable_span(&markdown[..range.start], &markdown[range.clone()], is_in_table),
            _ => false,
        };
        if is_code {
            parsed.code.push(range);
        }
    }
    parsed
}

/// Whether `span` is code in every renderer. An autolink can consume its backtick, and a table splits it at a pipe.
fn is_portable_span(before: &str, span: &str, is_in_table: bool) -> bool {
    let word_length = before.bytes().rev().take(MAX_WORD_LENGTH).take_while(|byte| !b" \n".contains(byte)).count();
    let word = &before[before.ceil_char_boundary(before.len() - word_length)..];
    let is_after_url = word_length == MAX_WORD_LENGTH || word.contains("://") || word.contains("www.");
    let has_cell_separator = span.match_indices('|').any(|(index, _)| count_backslashes(&span[..index]) != 1);
    let backtick_count = span.len() - span.trim_start_matches('`').len();
    !(is_after_url || span.contains('\n') || backtick_count > MAX_BACKTICK_RUN || (is_in_table && has_cell_separator))
}

fn find_delimiter_rows(markdown: &str) -> Vec<DelimiterRow> {
    let mut rows: Vec<DelimiterRow> = Vec::new();
    let mut previous_line = "";
    let mut line_start = 0;
    for line in markdown.split_inclusive('\n') {
        let line_end = line_start + line.len();
        let has_only_delimiters = line.chars().all(|character| character.is_whitespace() || "|-:>".contains(character));
        if let Some(dash_index) = line.find('-')
            && has_only_delimiters
            && (line.contains(['|', ':']) || previous_line.contains('|'))
        {
            let extent = line_start - previous_line.len()..line_end;
            rows.push(DelimiterRow { dash_offset: line_start + dash_index, extent });
        } else if let Some(row) = rows.last_mut()
            && row.extent.end == line_start
            && !line.trim_matches([' ', '\t', '\n']).is_empty()
        {
            row.extent.end = line_end;
        }
        previous_line = line;
        line_start = line_end;
    }
    rows
}

pub(super) fn is_within(sorted_ranges: &[Range<usize>], offset: usize) -> bool {
    let index = sorted_ranges.partition_point(|range| range.end <= offset);
    sorted_ranges.get(index).is_some_and(|range| range.contains(&offset))
}

/// The number of backslashes at the end of `before`.
pub(super) fn count_backslashes(before: &str) -> usize {
    before.len() - before.trim_end_matches('\\').len()
}
