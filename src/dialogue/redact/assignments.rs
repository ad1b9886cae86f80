//! Values that are assigned to the name of a secret, in code, configuration, command lines and prose.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{KEYWORD_PATTERN, NameKind, classify_name, contains_word};
use super::values::{get_sample, has_digit, is_identifier, is_placeholder, is_random};

/// A longer run of name characters is data.
const MAX_NAME_LENGTH: usize = 100;
/// The text between a name and its value.
const SEPARATOR_PATTERN: &str = r#"(?x) ^ (?: \\{0,3} ["'`] | \*\* )? [\])]?
    (?:
        (?:
            [\x20\t]* (?: : [\x20\t]* [&A-Za-z] [A-Za-z0-9_&'\[\]<>|?\x20]{0,24} \x20 | string \x20 ) = [\x20\t]*
          | ,? [\x20\t\r\n]+ "? value "? [:=] [\x20\t]*
          | [\x20\t]* (?: => | [:?]?= | [:：＝] ) (?: \*\* \x20 )? [\x20\t]* (?: \r?\n [\x20\t]+ )?
        ) (?: (?: String::from | SecretString::from | SecretStr | Some ) \( )?
      | > | [\x20\t]* (?: \|\| | \?\? | [,|是为] | is:? \x20 ) [\x20\t]* | [\x20\t]+
    )"#;
/// Bare words after `password:` that are types or descriptions.
const NON_VALUES: &str =
    "boolean configured credentials invalid missing number object optional required string varchar";
const IDENTIFIER_SUFFIXES: [&str; 9] =
    ["Field", "Input", "Key", "Password", "Secret", "Str", "String", "Token", "Type"];

static KEYWORD: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(KEYWORD_PATTERN).ok());
static SEPARATOR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(SEPARATOR_PATTERN).ok());

#[derive(Debug, Clone, Copy, PartialEq)]
enum Syntax {
    /// `NAME=value`, `--name=value` or `?name=value`, where a bare value is not an expression.
    Shell,
    /// `name: value` or `name = value`.
    Explicit,
    /// `name value`, `"name", "value"` or `name is value`.
    Implicit,
}

struct Assignment<'a> {
    name: &'a str,
    kind: NameKind,
    syntax: Syntax,
    /// The start of the value.
    sample: &'a str,
    is_quoted: bool,
    /// The text after `sample`.
    rest: &'a str,
}

pub(super) fn find_assigned_values(text: &str) -> Vec<Range<usize>> {
    let mut values = Vec::new();
    let mut position = 0;
    while let Some(keyword) = KEYWORD.as_ref().and_then(|keyword| keyword.find_at(text, position)) {
        let start = position + text[position..keyword.start()].trim_end_matches(is_name_character).len();
        let end = text.len() - text[keyword.end()..].trim_start_matches(is_name_character).len();
        position = end;
        if let Some(value) = find_secret_value(text, start..end) {
            position = value.end;
            values.push(value);
        }
    }
    values
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

fn find_secret_value(text: &str, name_range: Range<usize>) -> Option<Range<usize>> {
    let before = &text[..name_range.start];
    let mut name = &text[name_range.clone()];
    // In JSON, the letter of a preceding `\n` or `\t` is not a part of the name.
    if before.ends_with('\\') {
        name = name.strip_prefix(['n', 't']).unwrap_or(name);
    }
    if name.len() > MAX_NAME_LENGTH {
        return None;
    }
    let after = &text[name_range.end..];
    let separator = SEPARATOR.as_ref()?.find(after)?.as_str();
    let kind = classify_name(get_previous_word(before), name)?;
    let is_query_parameter = before.ends_with(['?', '&']);
    let syntax = classify_syntax(name, separator, before);

    let start = name_range.end + separator.len();
    let quoted = find_quoted_value(&text[start..]);
    let sample_range = match &quoted {
        Some(range) => range.clone(),
        None => find_bare_value(get_sample(&text[start..]), is_query_parameter),
    };
    let sample = get_sample(&text[start..][sample_range.clone()]);
    let rest = &text[start + sample_range.start + sample.len()..];
    if !(Assignment { name, kind, syntax, sample, is_quoted: quoted.is_some(), rest }).is_secret() {
        return None;
    }
    let range = quoted.unwrap_or_else(|| find_bare_value(&text[start..], is_query_parameter));
    Some(start + range.start..start + range.end)
}

fn get_previous_word(before: &str) -> &str {
    let Some(before) = before.strip_suffix([' ', '.']) else { return "" };
    &before[before.trim_end_matches(|character: char| character.is_ascii_alphabetic()).len()..]
}

fn classify_syntax(name: &str, separator: &str, before: &str) -> Syntax {
    // In YAML the line after `name:` is usually a nested key.
    let is_operator =
        separator.contains([':', '=', '：', '＝']) && (!separator.contains('\n') || separator.contains("value"));
    let is_flag = name.starts_with("--");
    let is_variable = name.is_ascii() && !name.contains(char::is_lowercase);
    if separator == "=" && (is_flag || is_variable || before.ends_with(['?', '&', ';'])) {
        Syntax::Shell
    } else if is_operator || before.ends_with('<') {
        Syntax::Explicit
    } else {
        Syntax::Implicit
    }
}

/// The opening quote of `text`, after a string prefix such as `b`, with the backslashes of nested JSON.
fn find_opening_quote(text: &str) -> Option<Range<usize>> {
    let start = usize::from(text.starts_with(['b', 'r', 'u', '@']));
    let backslash_count = text[start..].bytes().take(3).take_while(|&byte| byte == b'\\').count();
    let quote = text[start + backslash_count..].chars().next().filter(|&first| "\"'`“‘「".contains(first))?;
    Some(start..start + backslash_count + quote.len_utf8())
}

/// The content of the string at the start of `text`, if it is closed on its line.
fn find_quoted_value(text: &str) -> Option<Range<usize>> {
    let opening = find_opening_quote(text)?;
    let delimiter = &text[opening.clone()];
    let closing = match delimiter {
        "“" => "”",
        "‘" => "’",
        "「" => "」",
        _ => delimiter,
    };
    let mut is_escaped = false;
    for (index, character) in text[opening.end..].char_indices() {
        let rest = &text[opening.end + index..];
        if !is_escaped && rest.starts_with(closing) {
            return Some(opening.end..opening.end + index);
        }
        // Stopping at the next opening quote keeps repeated unclosed strings linear.
        if character == '\n' || (!is_escaped && rest.starts_with(delimiter)) {
            break;
        }
        is_escaped = !is_escaped && character == '\\' && closing.len() == 1;
    }
    None
}

/// The word at the start of `text`, without the punctuation that surrounds it.
fn find_bare_value(text: &str, is_query_parameter: bool) -> Range<usize> {
    let start = find_opening_quote(text).map_or(0, |quote| quote.end);
    let mut end = text.len();
    let mut open_bracket_count = 0usize;
    for (index, character) in text[start..].char_indices() {
        let after = &text[start + index + character.len_utf8()..];
        let is_before_word = after.starts_with(|next: char| next.is_ascii_alphanumeric());
        let is_end = match character {
            '"' | '\'' | '`' => !is_before_word,
            ')' | ']' | '}' => open_bracket_count == 0 && !is_before_word,
            '\\' => after.starts_with(['n', 'r', '"', '\'', '\\']),
            '<' => after.starts_with('/'),
            '&' => is_query_parameter,
            // CJK text and its punctuation follow a value without a space.
            _ => character.is_whitespace() || character >= '\u{2000}',
        };
        if is_end {
            end = start + index;
            break;
        }
        match character {
            '(' | '[' | '{' => open_bracket_count += 1,
            ')' | ']' | '}' => open_bracket_count = open_bracket_count.saturating_sub(1),
            _ => {}
        }
    }
    start..start + text[start..end].trim_end_matches([',', ';', '.', ':']).len()
}

impl Assignment<'_> {
    fn is_secret(&self) -> bool {
        if self.sample.len() < 4 || self.sample.starts_with(' ') || is_placeholder(self.sample) || self.is_location() {
            return false;
        }
        if !self.is_quoted && self.is_expression() {
            return false;
        }
        if is_random(self.sample) {
            // In prose and in lists, `key` also precedes hashes and IDs.
            let name = self.name.to_ascii_lowercase();
            let is_specific_name = ["token", "_key", "-key"].iter().any(|suffix| name.ends_with(suffix));
            return self.syntax != Syntax::Implicit || self.kind != NameKind::Ambiguous || is_specific_name;
        }
        match (self.kind, self.syntax) {
            (NameKind::Password, Syntax::Implicit) => self.is_implicit_password(),
            (NameKind::Password, _) if self.is_quoted => !self.is_description(),
            (NameKind::Password, Syntax::Shell) => true,
            (NameKind::Password, Syntax::Explicit) => self.is_bare_password(),
            _ if self.sample.len() < 8 || self.sample.contains(char::is_whitespace) => false,
            (_, Syntax::Implicit) => false,
            (NameKind::Secret, Syntax::Shell) => true,
            (NameKind::Secret, Syntax::Explicit) if self.is_quoted => !self.is_description(),
            (NameKind::Secret, Syntax::Explicit) => {
                (has_digit(self.sample) && !self.is_variable_reference()) || self.is_plain_scalar()
            }
            (NameKind::Ambiguous, _) => self.is_ambiguous_secret(),
        }
    }

    /// A path or a URL. The password of a URL has a separate detector.
    fn is_location(&self) -> bool {
        let is_path = ["./", "../", "~/"].iter().any(|prefix| self.sample.starts_with(prefix))
            || (self.sample.starts_with('/') && self.sample[1..].contains('/') && !is_random(self.sample));
        is_path || self.sample.contains("://")
    }

    /// Code that computes the value, such as `read_key(path)`, `config.token` or `Option<String>`.
    fn is_expression(&self) -> bool {
        let expression = self.sample.trim_start_matches(['&', '*', '!', '@']);
        let tail =
            expression.trim_start_matches(|character: char| character.is_ascii_alphanumeric() || character == '_');
        let head = &expression[..expression.len() - tail.len()];
        if self.syntax == Syntax::Shell {
            return ["os.", "process.env", "env.", "getenv("].iter().any(|prefix| expression.starts_with(prefix));
        }
        if head.is_empty() {
            return expression.starts_with(['(', '[', '{', '<', '=', ':', '|', '>', '/', '#'])
                && !is_random(expression);
        }
        let is_member =
            tail.starts_with('.') && tail[1..].split(['.', '(', '[', '<', '?']).next().is_some_and(is_identifier);
        let is_call = ["(", "[", "<", "::", "->", "!(", "![", "?.", "{"].iter().any(|prefix| tail.starts_with(prefix));
        let is_dotted_password =
            self.kind == NameKind::Password && expression.ends_with(char::is_numeric) && !expression.contains("pass");
        is_identifier(head)
            && !is_random(head)
            && (is_call || (is_member && !is_dotted_password && !is_random(expression)))
    }

    /// An identifier in snake case, or one that the punctuation of code follows.
    fn is_variable_reference(&self) -> bool {
        let identifier = self.sample.trim_start_matches(['&', '*']);
        is_identifier(identifier) && (identifier.contains('_') || self.rest.starts_with([',', ')', ';']))
    }

    /// Text about the secret: a label, or the name of its field or variable.
    fn is_description(&self) -> bool {
        let has_keyword = KEYWORD.as_ref().is_some_and(|keyword| keyword.is_match(self.sample));
        let normalize = |text: &str| text.replace(['_', '-', ' '], "").to_ascii_lowercase();
        let is_constant_name = is_identifier(self.sample) && !self.sample.contains(char::is_lowercase);
        has_keyword
            && !has_digit(self.sample)
            && (self.sample.contains(' ') || is_constant_name || normalize(self.name).contains(&normalize(self.sample)))
    }

    fn has_symbol(&self) -> bool {
        self.sample
            .trim_start_matches(['&', '*'])
            .trim_end_matches(['!', '*'])
            .contains(['!', '@', '#', '$', '%', '^', '&', '*'])
    }

    /// `password: hunter2` or `password: hunter`, but not `password: new_password2`.
    fn is_bare_password(&self) -> bool {
        if self.sample.len() < 6 {
            return false;
        }
        if has_digit(self.sample) || self.has_symbol() {
            return !(self.is_variable_reference() && self.sample.contains('_'));
        }
        self.is_plain_scalar()
    }

    /// A word that ends a line of YAML or INI, and is neither a type nor a variable that is named like a secret.
    fn is_plain_scalar(&self) -> bool {
        let is_line_end = self.rest.is_empty() || self.rest.starts_with(['\r', '\n', '<']);
        let lowercase = self.sample.to_ascii_lowercase();
        is_line_end
            && self.sample.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
            && !lowercase.starts_with("pass")
            && !contains_word(NON_VALUES, &lowercase)
            && !self.name.to_ascii_lowercase().contains(&lowercase)
            && !IDENTIFIER_SUFFIXES.iter().any(|suffix| self.sample.ends_with(suffix))
    }

    /// `the password is hunter2`, or `--password hunter`.
    fn is_implicit_password(&self) -> bool {
        let is_argument = self.name.starts_with("--") && !self.sample.starts_with('-');
        let is_word = self.sample.bytes().all(|byte| byte.is_ascii_graphic() && !b"_-(".contains(&byte));
        let has_letter = self.sample.contains(char::is_alphabetic);
        (is_argument && (self.is_quoted || has_digit(self.sample) || self.has_symbol()))
            || (is_word && has_letter && self.sample.len() >= 7 && has_digit(self.sample))
    }

    /// `OPENAI_KEY=abc12345` or `GITHUB_TOKEN=abcdefgh`, but not `key = "utf8_text"`.
    fn is_ambiguous_secret(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        let is_token = name.ends_with("token") || name.ends_with("pass") || name.ends_with("pwd");
        let is_alphanumeric = has_digit(self.sample) && self.sample.contains(char::is_alphabetic);
        match self.syntax {
            Syntax::Shell => is_token || (is_alphanumeric && name.ends_with("key")),
            _ if !self.is_quoted && self.sample.contains(':') => false,
            _ => is_token && is_alphanumeric && (self.is_quoted || !self.is_variable_reference()),
        }
    }
}
