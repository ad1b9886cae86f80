//! Distinguishes a secret value from a placeholder, an identifier or a word.

use super::MASK;

/// A value is classified by this many leading bytes, so that overlapping candidates cost linear time.
const SAMPLE_LENGTH: usize = 64;
const LITERALS: [&str; 7] = ["true", "false", "null", "none", "nil", "undefined", "redacted"];
const PLACEHOLDER_PREFIXES: [&str; 11] = [MASK, "${", "$(", "{{", "#{", "%(", "...", "…", "***", "your_", "your-"];

pub(super) fn get_sample(value: &str) -> &str {
    &value[..value.floor_char_boundary(SAMPLE_LENGTH)]
}

pub(super) fn has_digit(value: &str) -> bool {
    value.bytes().any(|byte| byte.is_ascii_digit())
}

pub(super) fn is_identifier(value: &str) -> bool {
    value.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether `value` alternates between digits and letter cases more often than words and identifiers do.
pub(super) fn is_random(value: &str) -> bool {
    let sample = get_sample(value);
    if !sample.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.:~!@#$%^&*".contains(&byte)) {
        return false;
    }
    let is_transition = |&&[left, right]: &&[u8; 2]| {
        (left.is_ascii_digit() && right.is_ascii_alphabetic())
            || (left.is_ascii_alphabetic() && right.is_ascii_digit())
            || (left.is_ascii_lowercase() && right.is_ascii_uppercase())
    };
    let transition_count = sample.as_bytes().array_windows().filter(is_transition).count();
    if has_digit(sample) {
        transition_count >= 4 && transition_count * 5 >= sample.len() && sample.len() >= 12
    } else {
        transition_count * 9 >= sample.len() * 2 && sample.len() >= 24
    }
}

/// Whether `value` is a mask, a variable, a template field or a literal such as `null`.
pub(super) fn is_placeholder(value: &str) -> bool {
    let sample = get_sample(value);
    let lowercase = sample.to_ascii_lowercase();
    let is_enclosed = [('<', '>'), ('{', '}'), ('[', ']'), ('%', '%')]
        .iter()
        .any(|&(open, close)| sample.starts_with(open) && (sample.ends_with(close) || is_identifier(&sample[1..])));
    let is_variable = sample.strip_prefix('$').is_some_and(|name| {
        name.bytes().all(|byte| byte.is_ascii_digit()) || (!has_digit(name.trim_end_matches(char::is_numeric)))
    });
    (is_enclosed && !is_random(sample.trim_matches(['<', '>', '{', '}', '[', ']'])))
        || is_variable
        || LITERALS.contains(&lowercase.as_str())
        || PLACEHOLDER_PREFIXES.iter().any(|prefix| sample.starts_with(prefix) || lowercase.starts_with(prefix))
        || lowercase.bytes().all(|byte| b"x*.-_?%s".contains(&byte))
}
