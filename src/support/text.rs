//! String utilities.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// `text` in Unicode normalization form C.
pub fn to_nfc(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || unicode_normalization::is_nfc(text) { text.into() } else { Cow::Owned(text.nfc().collect()) }
}

/// The first `max_chars` characters.
pub fn truncate_chars(text: &str, max_chars: usize) -> &str {
    text.char_indices().nth(max_chars).map_or(text, |(end, _)| &text[..end])
}

/// At most `max_chars` characters on one line, without control characters or runs of white space.
pub fn to_single_line(text: &str, max_chars: usize) -> String {
    let mut line = String::new();
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    for word in words.filter(|word| !word.is_empty()).take(max_chars) {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(truncate_chars(word, max_chars));
    }
    truncate_chars(&line, max_chars).trim_end().to_owned()
}

/// The text, unless it is missing or blank.
pub fn non_blank<T: AsRef<str>>(text: Option<T>) -> Option<T> {
    text.filter(|text| !text.as_ref().trim().is_empty())
}

/// The text between the first `open` and the next `close`.
pub fn find_between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

/// Replaces each UTF-16 unit outside `A-Za-z0-9` with `-`, as JavaScript clients do to name a project's directory.
pub fn replace_non_alphanumeric(path: &str) -> String {
    path.encode_utf16()
        .map(|unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from))
        .collect()
}

/// The runs of ASCII letters, digits and `extra_chars`, in lower case and joined by `-`.
pub fn to_slug(text: &str, extra_chars: &str) -> String {
    let lowercase = text.to_lowercase();
    let words =
        lowercase.split(|character: char| !character.is_ascii_alphanumeric() && !extra_chars.contains(character));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

pub fn format_base36(mut number: u64) -> String {
    let mut digits = Vec::new();
    while number > 0 || digits.is_empty() {
        digits.extend(char::from_digit((number % 36) as u32, 36));
        number /= 36;
    }
    digits.iter().rev().collect()
}

/// A regular expression for `phrase`, in which each run of white space matches any such run.
pub fn build_phrase_pattern(phrase: &str) -> String {
    let characters: Vec<char> = phrase.chars().collect();
    let runs = characters.chunk_by(|left, right| left.is_whitespace() == right.is_whitespace());
    runs.map(|run| if run[0].is_whitespace() { r"\s+".into() } else { regex::escape(&String::from_iter(run)) })
        .collect()
}
