//! The protobuf wire format. Generated types would drop unknown fields, which a client's shared cache must keep.

use jiff::Timestamp;

use crate::error::{Error, ErrorCode, Result};

const WIRE_TYPE_MASK: u64 = 7;
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED_32: u64 = 5;
const MAX_VARINT_LENGTH: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// A fixed-width number or a group. No supported format needs its value.
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub number: u64,
    pub value: Value<'a>,
    /// The field as it was stored, tag included.
    pub raw: &'a [u8],
}

/// A message, split into its fields. Nested messages are parsed on access.
#[derive(Debug, Default)]
pub struct Message<'a> {
    pub fields: Vec<Field<'a>>,
}

impl<'a> Message<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self> {
        let mut fields = Vec::with_capacity(if bytes.is_empty() { 0 } else { 8 });
        while !bytes.is_empty() {
            fields.push(
                take_field(&mut bytes).ok_or_else(|| Error::new(ErrorCode::Unreadable, "invalid protobuf data"))?,
            );
        }
        Ok(Self { fields })
    }

    /// Each occurrence of a repeated string, bytes or message field.
    pub fn iter_repeated(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.fields.iter().filter_map(move |field| match field.value {
            Value::Bytes(bytes) if field.number == number => Some(bytes),
            _ => None,
        })
    }

    pub fn get_bytes(&self, number: u64) -> &'a [u8] {
        self.iter_repeated(number).last().unwrap_or_default()
    }

    pub fn get_text(&self, number: u64) -> String {
        decode_text(self.get_bytes(number))
    }

    /// The first of these string fields that is not empty.
    pub fn get_first_text(&self, numbers: &[u64]) -> String {
        decode_text(
            numbers.iter().map(|&number| self.get_bytes(number)).find(|bytes| !bytes.is_empty()).unwrap_or_default(),
        )
    }

    /// Whether the field is present. An empty message still selects its case of a `oneof`.
    pub fn has_field(&self, number: u64) -> bool {
        self.fields.iter().any(|field| field.number == number)
    }

    /// An integer, enum or bool, which is 0 when it is missing.
    pub fn get_number(&self, number: u64) -> u64 {
        for field in self.fields.iter().rev() {
            if field.number == number
                && let Value::Number(value) = field.value
            {
                return value;
            }
        }
        0
    }

    /// A nested message, which is empty when it is missing.
    pub fn get_message(&self, number: u64) -> Result<Self> {
        Self::parse(self.get_bytes(number))
    }

    /// A `google.protobuf.Timestamp`; `None` if it is missing or invalid.
    pub fn get_time(&self, number: u64) -> Option<Timestamp> {
        let time = self.get_message(number).ok().filter(|time| time.has_field(1))?;
        Timestamp::new(time.get_number(1).cast_signed(), time.get_number(2).try_into().ok()?).ok()
    }
}

/// The strings in the encoded message `bytes` and in its nested messages, one per line, for an unknown schema.
pub fn collect_texts(bytes: &[u8]) -> String {
    let mut texts = Vec::new();
    push_texts(&mut texts, bytes, 0);
    texts.join("\n")
}

fn push_texts<'a>(texts: &mut Vec<&'a str>, bytes: &'a [u8], depth: usize) {
    const MAX_DEPTH: usize = 8;
    let message = Message::parse(bytes).ok().filter(|_| depth < MAX_DEPTH);
    // The wire format does not distinguish strings from messages. Most messages start with a control character.
    let is_tag = |byte: &u8| byte.is_ascii_control() && *byte != b'\t';
    match message {
        Some(message) if depth == 0 || bytes.iter().take(2).any(is_tag) || str::from_utf8(bytes).is_err() => {
            for field in message.fields {
                if let Value::Bytes(nested) = field.value {
                    push_texts(texts, nested, depth + 1);
                }
            }
        }
        _ => texts.extend(str::from_utf8(bytes).map(str::trim_end).ok().filter(|text| !text.is_empty())),
    }
}

/// A string field. Invalid UTF-8 is replaced.
pub fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(MAX_VARINT_LENGTH).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn take_value<'a>(bytes: &mut &'a [u8], tag: u64) -> Option<Value<'a>> {
    match tag & WIRE_TYPE_MASK {
        VARINT => take_varint(bytes).map(Value::Number),
        FIXED_64 => bytes.split_off(..8).map(|_| Value::Other),
        LENGTH_DELIMITED => {
            let length = usize::try_from(take_varint(bytes)?).ok()?;
            bytes.split_off(..length).map(Value::Bytes)
        }
        FIXED_32 => bytes.split_off(..4).map(|_| Value::Other),
        _ => None,
    }
}

fn skip_group<'a>(bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    let mut depth = 1_usize;
    while depth > 0 {
        match take_varint(bytes)? {
            tag if tag & WIRE_TYPE_MASK == GROUP_START => depth += 1,
            tag if tag & WIRE_TYPE_MASK == GROUP_END => depth -= 1,
            tag => _ = take_value(bytes, tag)?,
        }
    }
    Some(Value::Other)
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Field<'a>> {
    let field_start = *bytes;
    // No field has the number 0, so a run of NUL bytes is corruption.
    let tag = take_varint(bytes).filter(|tag| tag >> 3 > 0)?;
    let value = if tag & WIRE_TYPE_MASK == GROUP_START { skip_group(bytes) } else { take_value(bytes, tag) }?;
    Some(Field { number: tag >> 3, value, raw: &field_start[..field_start.len() - bytes.len()] })
}

/// Encodes a message field by field. Zeros and empty values are omitted, since they are the defaults.
#[derive(Debug, Clone, Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    pub fn new() -> Self {
        Self(Vec::with_capacity(32))
    }

    fn append_varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn with_number(self, number: u64, value: u64) -> Self {
        if value == 0 { self } else { self.append_varint(number << 3 | VARINT).append_varint(value) }
    }

    /// A string, bytes, or a nested message.
    pub fn with_bytes(self, number: u64, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        if value.is_empty() {
            return self;
        }
        let mut encoder = self.append_varint(number << 3 | LENGTH_DELIMITED).append_varint(value.len() as u64);
        encoder.0.extend_from_slice(value);
        encoder
    }

    /// A `google.protobuf.Timestamp`, whose nanoseconds are non-negative even before 1970.
    pub fn with_time(self, number: u64, time: Timestamp) -> Self {
        const NANOS_PER_SECOND: i128 = 1_000_000_000;
        let nanos = time.as_nanosecond();
        self.with_bytes(
            number,
            Self::new()
                .with_number(1, nanos.div_euclid(NANOS_PER_SECOND) as u64)
                .with_number(2, nanos.rem_euclid(NANOS_PER_SECOND) as u64),
        )
    }
}

impl AsRef<[u8]> for Encoder {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Encoder> for Vec<u8> {
    fn from(encoder: Encoder) -> Self {
        encoder.0
    }
}

/// Replaces each string, bytes or message field at `field_path` with the result of `edit`, unless that is `None`.
/// Every other byte is preserved. `None` if nothing changes, or if `message` is invalid.
pub fn replace_fields(message: &[u8], field_path: &[u64], edit: &dyn Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let Some((&number, inner_path)) = field_path.split_first() else { return edit(message) };
    let mut edited = Vec::new();
    for field in Message::parse(message).ok()?.fields {
        match field.value {
            Value::Bytes(bytes)
                if field.number == number
                    && let Some(value) = replace_fields(bytes, inner_path, edit) =>
            {
                edited = Encoder(edited).with_bytes(number, value).0;
            }
            _ => edited.extend(field.raw),
        }
    }
    (edited != message).then_some(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoded_fields_round_trip() {
        for time in [Timestamp::constant(1_798_000_000, 5), Timestamp::constant(-5, -250)] {
            let encoded =
                Encoder::new().with_number(1, u64::MAX).with_bytes(300, "价格").with_time(2, time).with_bytes(3, "");
            let message = Message::parse(encoded.as_ref()).unwrap();
            assert_eq!((message.get_number(1), &*message.get_first_text(&[3, 300])), (u64::MAX, "价格"));
            assert_eq!((message.get_time(2), message.has_field(3)), (Some(time), false));
        }
    }

    #[test]
    fn fields_of_every_wire_type_are_skipped_and_keep_their_raw_bytes() {
        let bytes = b"\x0912345678\x151234\x1b\x1b\x22\x01x\x1c\x1c\x22\x01y";
        let message = Message::parse(bytes).unwrap();
        assert_eq!(message.iter_repeated(4).collect::<Vec<_>>(), [b"y"]);
        assert_eq!(message.fields.iter().map(|field| field.raw).collect::<Vec<_>>().concat(), bytes);
    }

    #[test]
    fn corrupt_input_is_an_error() {
        for bytes in [&b"\x0a\x05abc"[..], b"\0\0", b"\x1b", b"\x1c", b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"] {
            assert!(Message::parse(bytes).is_err(), "{bytes:?}");
        }
    }
}
