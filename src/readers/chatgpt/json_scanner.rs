//! Scans JSON that may not fit in memory, one value at a time.

use std::io::Read;
use std::ops::Range;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::{Error, ErrorCode, Result};
use crate::support::{files, json};

const BLOCK_SIZE: usize = 4 << 20;

pub struct JsonScanner<R> {
    input: R,
    block_size: usize,
    buffer: Vec<u8>,
    /// The number of consumed bytes in `buffer`.
    cursor: usize,
    /// The offset of `buffer` in the input.
    buffer_offset: u64,
    /// The end of `buffer` without a trailing number, which could be truncated and so parse to a wrong value.
    parsable_end: usize,
    is_at_eof: bool,
}

impl<R: Read> JsonScanner<R> {
    pub fn new(input: R) -> Result<Self> {
        Self::with_block_size(input, BLOCK_SIZE)
    }

    fn with_block_size(input: R, block_size: usize) -> Result<Self> {
        let mut scanner = Self {
            input,
            block_size,
            buffer: Vec::new(),
            cursor: 0,
            buffer_offset: 0,
            parsable_end: 0,
            is_at_eof: false,
        };
        scanner.fill_buffer()?;
        scanner.cursor = scanner.buffer.len() - files::strip_bom(&scanner.buffer).len();
        Ok(scanner)
    }

    pub fn get_offset(&self) -> u64 {
        self.buffer_offset + self.cursor as u64
    }

    /// At least doubles the unconsumed data, so that the retries on a large value take linear time.
    fn fill_buffer(&mut self) -> Result<()> {
        self.buffer_offset = self.get_offset();
        self.buffer.drain(..std::mem::take(&mut self.cursor));
        if self.buffer.len() as u64 >= files::MAX_DOCUMENT_SIZE {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("the JSON value at byte {} exceeds {} MiB", self.buffer_offset, files::MAX_DOCUMENT_SIZE >> 20),
            ));
        }
        let read_size = self.buffer.len().max(self.block_size);
        self.buffer.reserve_exact(read_size);
        self.is_at_eof = self.input.by_ref().take(read_size as u64).read_to_end(&mut self.buffer)? < read_size;
        self.parsable_end = self.buffer.len();
        if !self.is_at_eof {
            self.parsable_end -= self.buffer.iter().rev().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
        }
        Ok(())
    }

    /// The next byte that is neither white space nor a separator.
    pub fn peek_token(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = &self.buffer[self.cursor..];
            self.cursor += rest.iter().take_while(|byte| byte.is_ascii_whitespace() || b",:".contains(byte)).count();
            if self.cursor < self.buffer.len() || self.is_at_eof {
                return Ok(self.buffer.get(self.cursor).copied());
            }
            self.fill_buffer()?;
        }
    }

    /// Consumes `bracket` if it is the next token.
    pub fn consume_token(&mut self, bracket: u8) -> Result<bool> {
        let is_next = self.peek_token()? == Some(bracket);
        self.cursor += usize::from(is_next);
        Ok(is_next)
    }

    /// Consumes the next value. Returns the value if it is a `T`, and its byte range in the input.
    pub fn read_value<T: DeserializeOwned>(&mut self) -> Result<(Option<T>, Range<u64>)> {
        self.peek_token()?;
        loop {
            let rest = self.buffer.get(self.cursor..self.parsable_end).unwrap_or_default();
            let parsed = match parse_first_value::<T>(rest) {
                Ok((value, length)) => Ok((Some(value), length)),
                Err(error) if error.is_eof() => Err(error),
                Err(_) => parse_first_value::<IgnoredAny>(rest)
                    .map(|(_, length)| (json::parse_document(&rest[..length]).ok(), length)),
            };
            match parsed {
                Ok((value, length)) => {
                    let start = self.get_offset();
                    self.cursor += length;
                    return Ok((value, start..self.get_offset()));
                }
                Err(error) if error.is_eof() && !self.is_at_eof => self.fill_buffer()?,
                Err(error) => {
                    let problem = if error.is_eof() { "truncated" } else { "invalid" };
                    let cause = format!(
                        "the JSON is {problem} after byte {}; the rest of the file is not read",
                        self.get_offset()
                    );
                    return Err(Error::new(ErrorCode::Unreadable, cause).hint("extract or download the export again"));
                }
            }
        }
    }
}

/// The value at the start of `json`, and its length.
fn parse_first_value<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn values_are_scanned_with_any_block_size() {
        let items = [r#"{"a":-1.5e+3,"b":[true,null,"\"]\ud83c\udf4e 苹"]}"#, "12.75", r#"{"\ud83c":{}}"#];
        let json = format!("\u{feff} [{}]", items.join(" ,\r\n"));
        for block_size in 3..json.len() {
            let mut scanner = JsonScanner::with_block_size(json.as_bytes(), block_size).unwrap();
            assert!(scanner.consume_token(b'[').unwrap());
            for item in items {
                let (value, span) = scanner.read_value::<HashMap<String, IgnoredAny>>().unwrap();
                assert_eq!(&json[span.start as usize..span.end as usize], item);
                assert_eq!(value.is_some(), item.starts_with('{'));
            }
            assert!(scanner.consume_token(b']').unwrap());
        }
    }
}
