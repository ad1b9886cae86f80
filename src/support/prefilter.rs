//! Rejecting sessions by their raw bytes, so that a search decodes only those that may match.

use std::path::Path;

use indexmap::IndexSet;
use regex::{Regex, RegexBuilder, bytes};
use unicode_normalization::UnicodeNormalization;

use super::jsonl::LogFile;
use super::{ascii_search, text};
use crate::error::Result;

/// The longest words of a query reject almost all non-matching files.
const MAX_WORD_COUNT: usize = 3;
const MAX_WORD_LENGTH: usize = 24;
/// Readers put these around stored words, as in `- file:line: summary (nit)`.
const INSERTED_PUNCTUATION: [char; 7] = [':', '(', ')', ',', '>', '<', '&'];

/// The words of a query as JSON may encode them. Readers join blocks and remove wrappers, so a phrase need not be
/// contiguous in the raw bytes.
#[derive(Debug)]
pub struct Prefilter {
    pub words: Vec<WordPattern>,
    /// Matches in some decoded text of each session that contains the query.
    text_pattern: Regex,
}

impl Prefilter {
    /// `query` is in NFC. `inserted_words` can be in the dialogue without being in the raw bytes.
    pub fn for_phrase(query: &str, inserted_words: &[&str]) -> Result<Self, regex::Error> {
        Self::new(query, &text::build_phrase_pattern(query), inserted_words)
    }

    /// [`Self::for_phrase`] for words that can be in different messages.
    pub fn for_words(query: &str, inserted_words: &[&str]) -> Result<Self, regex::Error> {
        let longest_word = query.split_whitespace().max_by_key(|word| word.len()).unwrap_or_default();
        Self::new(query, &regex::escape(longest_word), inserted_words)
    }

    fn new(query: &str, text_pattern: &str, inserted_words: &[&str]) -> Result<Self, regex::Error> {
        let mut words: Vec<&str> =
            query.split(is_word_separator).map(|word| word.trim_matches(['-', '/', '#'])).collect();
        words.retain(|word| {
            !word.is_empty() && !inserted_words.iter().any(|inserted| inserted.contains(&word.to_lowercase()))
        });
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        Ok(Self {
            words: words.into_iter().take(MAX_WORD_COUNT).map(WordPattern::new).collect::<Result<_, _>>()?,
            text_pattern: RegexBuilder::new(text_pattern).case_insensitive(true).build()?,
        })
    }

    /// Whether decoded `text` shows that its session may contain the query.
    pub fn matches_text(&self, text: &str) -> bool {
        self.text_pattern.is_match(&text::to_nfc(text))
    }

    /// Whether a JSON or JSONL file contains every word.
    pub fn may_match_file(&self, path: &Path) -> Result<bool> {
        self.may_match_file_with(path, |_| false)
    }

    /// [`Self::may_match_file`], but also true if `needs_full_parse` is true for a block of lines.
    /// The file is scanned once for each word, but each block is passed to `needs_full_parse` only once.
    pub fn may_match_file_with(&self, path: &Path, mut needs_full_parse: impl FnMut(&[u8]) -> bool) -> Result<bool> {
        let log = LogFile::open(path)?;
        let mut is_undecidable = false;
        let mut inspected_end = 0;
        for word in &self.words {
            let mut block_end = 0;
            let is_found = log.scan_blocks_until(|block| {
                block_end += block.len() as u64;
                is_undecidable = block_end > inspected_end && needs_full_parse(block);
                inspected_end = inspected_end.max(block_end);
                is_undecidable || word.is_in(block)
            })?;
            if is_undecidable || !is_found {
                return Ok(is_found);
            }
        }
        Ok(true)
    }
}

fn is_word_separator(character: char) -> bool {
    character.is_whitespace()
        || character.is_control()
        || character == char::REPLACEMENT_CHARACTER
        || INSERTED_PUNCTUATION.contains(&character)
}

#[derive(Debug)]
pub struct WordPattern {
    /// The longest ASCII alphanumeric run of the word. No JSON writer escapes it, so it can be searched for directly.
    literal: String,
    encodings: bytes::Regex,
}

impl WordPattern {
    fn new(word: &str) -> Result<Self, regex::Error> {
        let word = text::truncate_chars(word, MAX_WORD_LENGTH);
        let alphanumeric_runs = word.split(|character: char| !character.is_ascii_alphanumeric());
        let literal = alphanumeric_runs.max_by_key(|run| run.len()).unwrap_or_default();
        let pattern: String = word.chars().map(build_normalization_pattern).collect();
        let encodings = bytes::RegexBuilder::new(&pattern).unicode(false).case_insensitive(true).build()?;
        Ok(Self { literal: literal.to_owned(), encodings })
    }

    pub fn is_in(&self, json: &[u8]) -> bool {
        ascii_search::contains_ignore_ascii_case(json, self.literal.as_bytes()) && self.encodings.is_match(json)
    }
}

/// [`build_encoding_pattern`] for a character of NFC text, which may be stored in NFD.
fn build_normalization_pattern(character: char) -> String {
    let decomposed: Vec<char> = character.nfd().collect();
    if decomposed == [character] {
        return build_encoding_pattern(character);
    }
    let decomposed_pattern: String = decomposed.into_iter().map(build_encoding_pattern).collect();
    format!("(?:{}|{decomposed_pattern})", build_encoding_pattern(character))
}

/// A pattern for one character in a JSON string, which may itself be in a JSON string, as tool arguments are.
fn build_encoding_pattern(character: char) -> String {
    let literal = regex::escape(character.encode_utf8(&mut [0; 4]));
    if character.is_ascii_alphanumeric() {
        return literal;
    }
    let mut cases = vec![character];
    cases.extend(character.to_lowercase());
    for upper in character.to_uppercase() {
        cases.extend(upper.to_lowercase().chain([upper]));
    }
    // The lower-case sigma has a second form at the end of a word.
    if matches!(character, 'σ' | 'Σ') {
        cases.push('ς');
    }
    let mut alternatives = IndexSet::new();
    if matches!(character, '"' | '\\' | '/') {
        alternatives.insert(format!(r"\\+{literal}"));
    }
    alternatives.insert(literal);
    for case in cases {
        alternatives.insert(case.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect());
    }
    format!("(?u:{})", Vec::from_iter(alternatives).join("|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_json_matches_in_each_encoding() {
        for (text, json) in [
            ("库存 CHECK", r#""\u5e93\u5B58 check""#),
            ("库存", r#""库存""#),
            ("Été🍎", r#""\u00e9t\u00c9\ud83c\udf4e""#),
            (r#"say "a\b/<c>""#, r#""say \"a\\b\/\u003cc>\"""#),
            (r#""库存""#, r#""\\\"\\u5e93\\u5b58\\\"""#),
            ("one\ttwo", r#""one\ttwo""#),
        ] {
            let prefilter = Prefilter::for_phrase(text, &[]).unwrap();
            assert!(prefilter.words.iter().all(|word| word.is_in(json.as_bytes())), "{text}");
        }
    }

    #[test]
    fn each_block_is_inspected_once_for_any_word_count() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = format!("rounding\n{}", "filler\n".repeat(100_000));
        std::fs::write(&file, &log).unwrap();
        let mut inspected = Vec::new();
        let may_match =
            Prefilter::for_phrase("rounding error", &[]).unwrap().may_match_file_with(file.path(), |block| {
                inspected.extend_from_slice(block);
                false
            });
        assert!(!may_match.unwrap() && inspected == log.as_bytes());
    }
}
