//! A conversation's annotation file, in protobuf's text format. Its title has precedence over every index.

use std::path::Path;

use crate::support::{files, protobuf, text};

pub fn read_title(path: &Path) -> Option<String> {
    text::non_blank(parse_title(files::strip_bom(&files::read_bytes(path).ok()?)))
}

/// The value of the top-level field `title`.
pub fn parse_title(mut rest: &[u8]) -> Option<String> {
    let mut depth = 0_usize;
    loop {
        let identifier = take_while(&mut rest, usize::MAX, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if identifier == b"title" && depth == 0 {
            rest = rest.trim_ascii_start().strip_prefix(b":")?;
            return Some(protobuf::decode_text(&take_strings(&mut rest)?));
        }
        match rest.first()? {
            b'"' | b'\'' => _ = take_strings(&mut rest)?,
            b'#' => _ = take_while(&mut rest, usize::MAX, |byte| byte != b'\n'),
            _ => match rest.split_off_first()? {
                b'{' | b'<' => depth += 1,
                b'}' | b'>' => depth = depth.saturating_sub(1),
                _ => {}
            },
        }
    }
}

fn take_while<'a>(rest: &mut &'a [u8], max_length: usize, predicate: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = rest.iter().take(max_length).take_while(|&&byte| predicate(byte)).count();
    rest.split_off(..length).unwrap_or_default()
}

/// Adjacent string literals are concatenated.
fn take_strings(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    while let [quote @ (b'"' | b'\''), inner @ ..] = rest.trim_ascii_start() {
        *rest = inner;
        loop {
            match rest.split_off_first()? {
                b'\\' => take_escape(rest, &mut value)?,
                byte if byte == quote => break,
                &byte => value.push(byte),
            }
        }
    }
    Some(value)
}

fn take_number(rest: &mut &[u8], max_length: usize, radix: u32) -> Option<u32> {
    let digits = take_while(rest, max_length, |byte| char::from(byte).is_digit(radix));
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

fn take_escape(rest: &mut &[u8], value: &mut Vec<u8>) -> Option<()> {
    if rest.first()?.is_ascii_digit() {
        value.push(take_number(rest, 3, 8)?.try_into().ok()?);
        return Some(());
    }
    match *rest.split_off_first()? {
        b'x' | b'X' => value.push(take_number(rest, 2, 16)?.try_into().ok()?),
        letter @ (b'u' | b'U') => {
            let code = take_number(rest, if letter == b'u' { 4 } else { 8 }, 16)?;
            // A high surrogate must be followed by the escape of its low surrogate.
            let character = char::from_u32(code).or_else(|| {
                *rest = rest.strip_prefix(b"\\u")?;
                char::decode_utf16([code.try_into().ok()?, take_number(rest, 4, 16)?.try_into().ok()?]).next()?.ok()
            });
            value.extend(character.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).bytes());
        }
        b'a' => value.push(0x07),
        b'b' => value.push(0x08),
        b't' => value.push(b'\t'),
        b'n' => value.push(b'\n'),
        b'v' => value.push(0x0b),
        b'f' => value.push(0x0c),
        b'r' => value.push(b'\r'),
        byte => value.push(byte),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_only_the_top_level_title() {
        let parse = |text: &str| parse_title(text.as_bytes());
        assert_eq!(parse(r#"tags:"title:\"no\"" view:{title:"no"} subtitle:"no" title : 'a' "b""#).unwrap(), "ab");
        assert_eq!(parse(r#"title:"\344\273\xb7\u683c\ud83d\uded2\U0001f6d2\n\"\\""#).unwrap(), "价格🛒🛒\n\"\\");
        assert_eq!(parse("# title: \"no\"\nlast_user_view_time:{seconds:1 nanos:2}"), None);
        assert_eq!(parse(r#"title:"unterminated"#), None);
    }
}
