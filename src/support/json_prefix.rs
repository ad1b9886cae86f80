//! Navigates JSON that may be truncated, such as the first bytes of a file.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::files;
use super::json::{self, BorrowedStr};

/// The bytes from the start of a value onwards. Only the input before the requested value has to be complete.
#[derive(Clone, Copy)]
pub struct JsonPrefix<'a>(&'a [u8]);

impl<'a> JsonPrefix<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Self(files::strip_bom(json).trim_ascii_start())
    }

    fn strip_delimiter(self, delimiter: u8) -> Option<Self> {
        Some(Self(self.0.strip_prefix(&[delimiter])?.trim_ascii_start()))
    }

    /// The value's text, unless it is truncated.
    pub fn get_complete_bytes(self) -> Option<&'a [u8]> {
        let mut values = serde_json::Deserializer::from_slice(self.0).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.0.get(..values.byte_offset())
    }

    /// Skips this value and the `delimiter` that follows it.
    fn skip_value(self, delimiter: u8) -> Option<Self> {
        Self(self.0.get(self.get_complete_bytes()?.len()..)?.trim_ascii_start()).strip_delimiter(delimiter)
    }

    pub fn decode<T: DeserializeOwned>(self) -> Option<T> {
        json::parse_document(self.get_complete_bytes()?).ok()
    }

    /// The value of `key` in this object. Nested objects are not searched.
    pub fn get(self, key: &str) -> Option<Self> {
        let mut member = self.strip_delimiter(b'{')?;
        loop {
            let value = member.skip_value(b':')?;
            if member.0.strip_prefix(b"\"")?.strip_prefix(key.as_bytes()).is_some_and(|rest| rest.starts_with(b"\"")) {
                return Some(value);
            }
            member = value.skip_value(b',')?;
        }
    }

    /// [`Self::get`] for a string value.
    pub fn get_string(self, key: &str) -> Option<BorrowedStr<'a>> {
        BorrowedStr::deserialize(&mut serde_json::Deserializer::from_slice(self.get(key)?.0)).ok()
    }

    pub fn has_key(self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The values of an object, or the items of an array.
    pub fn iter_children(self) -> impl Iterator<Item = Self> {
        let first_value = self.strip_delimiter(b'{').and_then(|member| member.skip_value(b':'));
        std::iter::successors(first_value, |value| value.skip_value(b',')?.skip_value(b':')).chain(self.iter_items())
    }

    /// The items of an array. The last may be truncated.
    pub fn iter_items(self) -> impl Iterator<Item = Self> {
        std::iter::successors(
            self.strip_delimiter(b'[').filter(|first| first.strip_delimiter(b']').is_none()),
            |item| item.skip_value(b','),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::JsonPrefix;

    #[test]
    fn keys_before_the_truncation_are_found_only_at_their_depth() {
        let prefix = JsonPrefix::new(br#" {"a": {"b": 1}, "none": [ ], "list": [2, {"c": "x"}, {"d": "cut"#);
        assert!(prefix.has_key("a") && !prefix.has_key("b") && !prefix.has_key("lis"));
        assert_eq!(prefix.get("none").unwrap().iter_items().count(), 0);
        let items: Vec<_> = prefix.get("list").unwrap().iter_items().collect();
        assert_eq!(items[1].get("c").unwrap().decode(), Some("x".to_owned()));
        assert!(items[2].has_key("d") && items[2].get_complete_bytes().is_none());
    }
}
