//! JSON parsing and serialization.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use sonic_rs::writer::BufferedWriter;

use super::hash::{self, HashingSink};
use super::{files, json_repair};
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};

/// Parses one record. Validating its UTF-8 in one pass is several times faster than the parser's per-string check.
pub fn parse_record<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(simdutf8::basic::from_utf8(bytes).map_err(serde::de::Error::custom)?)
}

/// Decodes a deferred value. Readers defer values so that they decode only the dialogue.
pub fn decode_raw<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> serde_json::Result<T> {
    serde_json::from_str(raw.get())
}

/// [`decode_raw`] for a value that may be missing.
pub fn decode_or_default<'a, T: Deserialize<'a> + Default>(raw: Option<&'a RawValue>) -> serde_json::Result<T> {
    raw.map_or_else(|| Ok(T::default()), decode_raw)
}

/// The offset of the closing quote in `content`, which starts after the opening quote of a string. The string is not
/// validated. This is several times faster than a parser on text with many escapes.
pub fn find_string_end(content: &[u8]) -> Option<usize> {
    const CHUNK_SIZE: usize = 64;
    let mut start = 0;
    while start < content.len() {
        // A quote after exactly one backslash is escaped. The test has no branch, so that it is vectorised.
        let window = start.checked_sub(2).and_then(|offset| content.get(offset..start + CHUNK_SIZE));
        let may_have_end = window.is_none_or(|window| {
            (0..CHUNK_SIZE).fold(false, |is_found, index| {
                is_found | ((window[index + 2] == b'"') & ((window[index + 1] != b'\\') | (window[index] == b'\\')))
            })
        });
        if may_have_end {
            let chunk = &content[start..content.len().min(start + CHUNK_SIZE)];
            for offset in memchr::memchr_iter(b'"', chunk).map(|offset| start + offset) {
                if content[..offset].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
                    return Some(offset);
                }
            }
        }
        start += CHUNK_SIZE;
    }
    None
}

/// [`decode_or_default`] for a value whose unexpected type must not invalidate its record.
pub fn decode_lenient<'a, T: Deserialize<'a> + Default>(raw: Option<&'a RawValue>) -> T {
    decode_or_default(raw).unwrap_or_default()
}

/// [`parse_document`] for a deferred value, such as output that ends within a surrogate pair. Null if it is missing.
pub fn decode_value(raw: Option<&RawValue>) -> serde_json::Value {
    raw.and_then(|raw| parse_document(raw.get().as_bytes()).ok()).unwrap_or_default()
}

/// Parses one document. A BOM is skipped; unpaired surrogates and invalid UTF-8 become U+FFFD.
pub fn parse_document<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    parse_with(bytes, |bytes| parse_record(bytes))
}

/// [`parse_document`] for records that borrow from the text.
pub fn parse_with<T>(bytes: &[u8], parse: impl Fn(&[u8]) -> serde_json::Result<T>) -> serde_json::Result<T> {
    let bytes = files::strip_bom(bytes);
    parse(bytes).or_else(|error| match json_repair::replace_invalid_unicode(bytes) {
        Some(repaired) => parse(&repaired),
        None => Err(error),
    })
}

pub fn read_file<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_document(&files::read_bytes(path)?).with_path(path)
}

/// [`read_file`] for a settings or index file that need not exist.
pub fn read_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    Ok(ignore_not_found(read_file(path))?.unwrap_or_default())
}

/// [`read_file`] for a settings file that may have comments and trailing commas.
pub fn read_commented<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let mut text = files::read_text(path)?;
    json_strip_comments::strip(&mut text).with_path(path)?;
    parse_document(text.as_bytes()).with_path(path)
}

/// Appends compact JSON, and escapes the Unicode line separators, at which some clients split lines.
pub fn write_compact(output: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
    let start = output.len();
    serde_json::to_writer(&mut *output, value)?;
    escape_line_separators(output, start);
    Ok(())
}

/// [`write_compact`] with a serializer that escapes long strings several times as fast. `record` must contain no
/// [`RawValue`], which that serializer does not know.
pub fn render_record(output: &mut Vec<u8>, record: &impl Serialize) -> Result<()> {
    let start = output.len();
    sonic_rs::to_writer(&mut *output, record).map_err(|_| new_render_error())?;
    escape_line_separators(output, start);
    Ok(())
}

/// The bytes of `serde_json::to_vec`, from the serializer of [`render_record`].
pub fn render_document(document: &impl Serialize) -> Result<Vec<u8>> {
    sonic_rs::to_vec(document).map_err(|_| new_render_error())
}

/// The SHA-256 of [`render_document`], which is never in memory as a whole.
pub fn hash_document(document: &impl Serialize) -> Result<String> {
    let mut sink = HashingSink::default();
    sonic_rs::to_writer(BufferedWriter::new(&mut sink), document).map_err(|_| new_render_error())?;
    Ok(hash::finalize_hex(sink.0))
}

fn new_render_error() -> Error {
    Error::new(ErrorCode::Unsupported, "a record of the target has a value that JSON cannot store")
}

fn escape_line_separators(output: &mut Vec<u8>, start: usize) {
    const SEPARATORS: [(&str, &str); 3] = [("\u{2028}", "\\u2028"), ("\u{2029}", "\\u2029"), ("\u{85}", "\\u0085")];
    let json = &output[start..];
    // The search is for the last UTF-8 byte of each separator.
    let has_separator = memchr::memchr3_iter(0xa8, 0xa9, 0x85, json)
        .any(|offset| SEPARATORS.iter().any(|(separator, _)| json[..=offset].ends_with(separator.as_bytes())));
    if has_separator {
        let mut text = String::from_utf8_lossy(json).into_owned();
        for (separator, escape) in SEPARATORS {
            text = text.replace(separator, escape);
        }
        output.truncate(start);
        output.extend_from_slice(text.as_bytes());
    }
}

pub fn to_bytes(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut output = Vec::new();
    write_compact(&mut output, value)?;
    Ok(output)
}

/// Appends one JSONL record.
pub fn write_line(output: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
    write_compact(output, value)?;
    output.push(b'\n');
    Ok(())
}

/// For `skip_serializing_if`.
pub fn is_false(flag: &bool) -> bool {
    !flag
}

/// A string that borrows from the input if possible, even inside an `Option`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct BorrowedStr<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::ops::Deref for BorrowedStr<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<BorrowedStr<'_>> for String {
    fn from(text: BorrowedStr<'_>) -> Self {
        text.0.into_owned()
    }
}

/// A message's content, which most formats store either as a string or as blocks. Null has no blocks.
#[derive(Debug)]
pub enum Content<B> {
    Text(String),
    Blocks(Vec<B>),
}

impl<B> Content<B> {
    /// The blocks. A string becomes the single block that `new_text_block` returns.
    pub fn into_blocks(self, new_text_block: impl FnOnce(String) -> B) -> Vec<B> {
        match self {
            Self::Text(text) => vec![new_text_block(text)],
            Self::Blocks(blocks) => blocks,
        }
    }
}

impl<B> Default for Content<B> {
    fn default() -> Self {
        Self::Blocks(Vec::new())
    }
}

impl<'de, B: Deserialize<'de>> Deserialize<'de> for Content<B> {
    // An untagged enum would buffer each block, tool output included.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ContentVisitor<B>(PhantomData<B>);

        impl<'de, B: Deserialize<'de>> Visitor<'de> for ContentVisitor<B> {
            type Value = Content<B>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string or an array")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Content::Text(text.to_owned()))
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Content::default())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, blocks: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(blocks)).map(Content::Blocks)
            }
        }

        deserializer.deserialize_any(ContentVisitor(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_separators_are_escaped() {
        assert_eq!(to_bytes(&"a\u{2028}b\u{2029}\u{85}é").unwrap(), r#""a\u2028b\u2029\u0085é""#.as_bytes());
    }

    /// A backup recognises unchanged rows by this hash.
    #[test]
    fn both_serializers_give_the_same_document() {
        let text = String::from_iter(('\0'..='\u{2030}').chain(['😀']));
        let document = serde_json::json!([{"text": text, "number": i64::MIN}, null, []]);
        let expected = serde_json::to_vec(&document).unwrap();
        assert!(render_document(&document).unwrap() == expected);
        assert_eq!(hash_document(&document).unwrap(), hash::hash_bytes(expected));
    }

    #[test]
    fn an_error_does_not_quote_the_input() {
        let error = crate::Error::from(parse_document::<u8>(br#""secret""#).unwrap_err());
        assert!(!error.to_string().contains("secret"));
    }

    #[test]
    fn the_end_of_a_string_is_found_after_any_escapes() {
        for length in 0..200 {
            for unit in ["a", "\"", "\\", "\\\"", "é\n"] {
                let string = serde_json::to_string(&("x".repeat(length) + &unit.repeat(length % 70))).unwrap();
                let json = format!("{string},\"{}\"", "y".repeat(100));
                assert_eq!(find_string_end(&json.as_bytes()[1..]), Some(string.len() - 2), "{string}");
                assert_eq!(find_string_end(&string.as_bytes()[1..string.len() - 1]), None, "{string}");
            }
        }
    }
}
