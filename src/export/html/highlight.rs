//! Syntax highlighting by a generic tokenizer: comments, strings, numbers and common keywords.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::page::{escape_html, push_escaped};
use crate::export::escape_control_chars;

const KEYWORDS: &str = "False None True and as async await break case catch class const continue def default defer do \
    done elif else end enum esac except export extends false fi finally fn for from func function if impl implements \
    import in interface is lambda let loop match mod mut namespace new nil not null or package pass private protected pub \
    public raise return self static struct switch then this throw trait true try type use var void where while with yield";

#[derive(Clone, Copy)]
struct Syntax {
    line_comment: &'static str,
    has_block_comments: bool,
    quotes: &'static str,
}

impl Syntax {
    /// `language` is the name in a code fence, or a file extension.
    fn find(language: &str) -> Option<Self> {
        let (line_comment, has_block_comments, quotes) = match &*language.to_ascii_lowercase() {
            "py" | "python" | "sh" | "bash" | "zsh" | "shell" | "rb" | "ruby" | "toml" | "yaml" | "yml" | "pl"
            | "perl" | "r" | "ps1" | "powershell" | "dockerfile" | "makefile" | "ex" | "elixir" | "nix" | "tf" => {
                ("#", false, "\"'")
            }
            "js" | "javascript" | "mjs" | "cjs" | "jsx" | "ts" | "typescript" | "tsx" | "go" | "c" | "h" | "cc"
            | "cpp" | "c++" | "hpp" | "cs" | "csharp" | "java" | "kt" | "kotlin" | "swift" | "scala" | "dart"
            | "php" | "zig" | "json" | "jsonc" | "css" | "scss" | "proto" => ("//", true, "\"'`"),
            // An apostrophe starts a lifetime.
            "rs" | "rust" => ("//", true, "\""),
            "sql" | "lua" | "hs" | "haskell" => ("--", true, "\"'"),
            _ => return None,
        };
        Some(Self { line_comment, has_block_comments, quotes })
    }

    /// The CSS class and the byte length of the token at the start of `rest`.
    fn scan_token(self, rest: &str, is_after_space: bool) -> (Option<&'static str>, usize) {
        static KEYWORD_SET: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split_ascii_whitespace().collect());
        let is_word_char = |character: char| character.is_alphanumeric() || character == '_';
        let first = rest.chars().next().unwrap_or_default();
        // Without the space it can be a part of a URL or of `$#`.
        if is_after_space && rest.starts_with(self.line_comment) {
            (Some("comment"), rest.find('\n').unwrap_or(rest.len()))
        } else if self.has_block_comments && rest.starts_with("/*") {
            (Some("comment"), rest[2..].find("*/").map_or(rest.len(), |offset| offset + 4))
        } else if self.quotes.contains(first) {
            (Some("string"), measure_string(rest, first))
        } else if is_word_char(first) {
            let word = &rest[..rest.find(|character| !is_word_char(character)).unwrap_or(rest.len())];
            let class =
                if first.is_ascii_digit() { Some("number") } else { KEYWORD_SET.contains(word).then_some("keyword") };
            (class, word.len())
        } else {
            (None, first.len_utf8())
        }
    }
}

/// An unterminated string ends with its line.
fn measure_string(rest: &str, quote: char) -> usize {
    if let Some(delimiter @ ("\"\"\"" | "'''")) = rest.get(..3) {
        return rest[3..].find(delimiter).map_or(rest.len(), |offset| offset + 6);
    }
    let mut characters = rest.char_indices().skip(1);
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '\n' => return offset,
            _ if character == quote => return offset + 1,
            _ => {}
        }
    }
    rest.len()
}

fn push_tokens(html: &mut String, code: &str, syntax: Option<Syntax>) {
    let Some(syntax) = syntax else { return push_escaped(html, code) };
    let mut rest = code;
    let mut is_after_space = true;
    while !rest.is_empty() {
        let (class, length) = syntax.scan_token(rest, is_after_space);
        let (token, remainder) = rest.split_at(length);
        if let Some(class) = class {
            html.extend(["<span class=\"", class, "\">"]);
            push_escaped(html, token);
            html.push_str("</span>");
        } else {
            push_escaped(html, token);
        }
        is_after_space = token.ends_with(char::is_whitespace);
        rest = remainder;
    }
}

/// `code` as HTML. For an unknown `language` it is only escaped.
pub(super) fn highlight_code(code: &str, language: &str) -> String {
    if matches!(language, "diff" | "patch") {
        return highlight_diff(code, "");
    }
    let Some(syntax) = Syntax::find(language) else { return escape_html(code) };
    let mut html = String::new();
    push_tokens(&mut html, &escape_control_chars(code), Some(syntax));
    html
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DiffLine {
    Header,
    Added,
    Removed,
    Context,
}

pub(super) fn classify_diff_lines(diff: &str) -> impl Iterator<Item = (DiffLine, &str)> {
    let mut lines = diff.lines().peekable();
    let mut is_after_old_path = false;
    std::iter::from_fn(move || {
        let line = lines.next()?;
        let is_new_path = is_after_old_path;
        // A removed SQL comment also starts with `--- `.
        is_after_old_path = line.starts_with("--- ") && lines.peek().is_some_and(|next| next.starts_with("+++ "));
        let kind = match line.as_bytes().first() {
            _ if is_after_old_path || is_new_path => DiffLine::Header,
            Some(b'+') => DiffLine::Added,
            Some(b'-') => DiffLine::Removed,
            Some(b' ') | None => DiffLine::Context,
            Some(_) => DiffLine::Header,
        };
        Some((kind, line))
    })
}

/// `diff` as HTML. The extension of `path` selects the syntax, until a header names another file.
pub(super) fn highlight_diff(diff: &str, path: &str) -> String {
    let find_syntax = |path: &str| Syntax::find(path.split('\t').next()?.rsplit(['.', '/']).next()?);
    let mut syntax = find_syntax(path);
    let mut html = String::new();
    for (kind, line) in classify_diff_lines(&escape_control_chars(diff)) {
        let class = match kind {
            DiffLine::Header => "header",
            DiffLine::Added => "added",
            DiffLine::Removed => "removed",
            DiffLine::Context => "context",
        };
        html.extend(["<span class=\"line ", class, "\">"]);
        if kind == DiffLine::Header {
            if line.starts_with("+++ ") || line.starts_with("*** ") {
                syntax = find_syntax(line);
            }
            push_escaped(&mut html, line);
        } else {
            let (marker, code) = line.split_at(line.len().min(1));
            html.push_str(marker);
            push_tokens(&mut html, code, syntax);
        }
        html.push_str("\n</span>");
    }
    html
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_classified_and_escaped() {
        assert_eq!(
            highlight_code("if a<1: 'é\\'' # if", "python"),
            "<span class=\"keyword\">if</span> a&lt;<span class=\"number\">1</span>: \
             <span class=\"string\">'é\\''</span> <span class=\"comment\"># if</span>"
        );
    }

    #[test]
    fn a_removed_sql_comment_is_not_a_header() {
        let kinds = Vec::from_iter(classify_diff_lines("--- a\n+++ a\n@@\n--- note\n+b").map(|(kind, _)| kind));
        assert!(kinds == [DiffLine::Header, DiffLine::Header, DiffLine::Header, DiffLine::Removed, DiffLine::Added]);
    }
}
