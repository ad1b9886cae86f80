//! New rows in a compact encoding, so that a [`Spool`] can keep them out of memory.
//!
//! A row is its length and its cells. A cell is a tag and a 64-bit number, which for a text or a blob is the length of
//! the bytes that follow.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use rusqlite::types::ValueRef;

use super::content::Storage;
use super::{ContentWriter, Spool};
use crate::error::Result;
use crate::support::sqlite::MAX_BATCH_SIZE;

const NULL_TAG: u8 = 0;
const INTEGER_TAG: u8 = 1;
const REAL_TAG: u8 = 2;
const TEXT_TAG: u8 = 3;
const BLOB_TAG: u8 = 4;

pub struct EncodedRows {
    pub count: usize,
    pub length: u64,
    storage: Arc<Storage>,
}

impl EncodedRows {
    /// For a few rows, which stay in memory.
    pub fn from_rows<'a>(rows: impl IntoIterator<Item = Vec<ValueRef<'a>>>) -> Self {
        let mut bytes = Vec::new();
        let count = rows.into_iter().map(|cells| encode_row(&mut bytes, &cells)).count();
        Self { count, length: bytes.len() as u64, storage: Storage::Memory(bytes).into() }
    }

    pub(super) fn is_discarded(&self) -> bool {
        matches!(*self.storage, Storage::Discarded)
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[ValueRef]) -> Result<()>) -> Result<()> {
        self.for_each_batch(1, |rows| rows.iter().try_for_each(|cells| visit(cells)))
    }

    /// Passes the rows in order, at most `max_length` at a time.
    pub fn for_each_batch(
        &self,
        max_length: usize,
        mut visit: impl FnMut(&[Vec<ValueRef>]) -> Result<()>,
    ) -> Result<()> {
        let mut input = self.storage.open()?;
        let mut bytes = Vec::new();
        let mut ranges = Vec::new();
        for remaining_count in (0..self.count).rev() {
            let start = bytes.len();
            append_row(&mut input, &mut bytes)?;
            ranges.push(start..bytes.len());
            if remaining_count == 0 || ranges.len() == max_length || bytes.len() >= MAX_BATCH_SIZE {
                visit(&Vec::from_iter(ranges.drain(..).map(|range| decode_row(&bytes[range]))))?;
                bytes.clear();
            }
        }
        Ok(())
    }
}

/// Any number of rows, while they are rendered.
pub struct RowBuffer<'a> {
    writer: ContentWriter<'a>,
    count: usize,
}

impl<'a> RowBuffer<'a> {
    pub fn new(spool: &'a Spool) -> Self {
        Self { writer: spool.create_row_writer(), count: 0 }
    }

    pub fn push(&mut self, cells: &[ValueRef]) -> Result<()> {
        encode_row(self.writer.get_chunk()?, cells);
        self.count += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<EncodedRows> {
        let content = self.writer.finish()?;
        Ok(EncodedRows { count: self.count, length: content.length, storage: content.storage })
    }
}

fn encode_row(output: &mut Vec<u8>, cells: &[ValueRef]) {
    output.extend(0_u64.to_le_bytes());
    let start = output.len();
    for &cell in cells {
        let (tag, number, bytes): (u8, u64, &[u8]) = match cell {
            ValueRef::Null => (NULL_TAG, 0, &[]),
            ValueRef::Integer(number) => (INTEGER_TAG, number.cast_unsigned(), &[]),
            ValueRef::Real(number) => (REAL_TAG, number.to_bits(), &[]),
            ValueRef::Text(bytes) => (TEXT_TAG, bytes.len() as u64, bytes),
            ValueRef::Blob(bytes) => (BLOB_TAG, bytes.len() as u64, bytes),
        };
        output.push(tag);
        output.extend(number.to_le_bytes());
        output.extend_from_slice(bytes);
    }
    let length = (output.len() - start) as u64;
    output[start - size_of::<u64>()..start].copy_from_slice(&length.to_le_bytes());
}

fn append_row(input: &mut dyn BufRead, output: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; size_of::<u64>()];
    input.read_exact(&mut length)?;
    input.take(u64::from_le_bytes(length)).read_to_end(output).map(drop)
}

fn decode_row(mut bytes: &[u8]) -> Vec<ValueRef<'_>> {
    Vec::from_iter(std::iter::from_fn(|| decode_cell(&mut bytes)))
}

fn decode_cell<'a>(rest: &mut &'a [u8]) -> Option<ValueRef<'a>> {
    let tag = *rest.split_off_first()?;
    let number = u64::from_le_bytes(rest.split_off(..size_of::<u64>())?.try_into().ok()?);
    Some(match tag {
        INTEGER_TAG => ValueRef::Integer(number.cast_signed()),
        REAL_TAG => ValueRef::Real(f64::from_bits(number)),
        TEXT_TAG => ValueRef::Text(rest.split_off(..number as usize)?),
        BLOB_TAG => ValueRef::Blob(rest.split_off(..number as usize)?),
        _ => ValueRef::Null,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::SpoolMode;

    #[test]
    fn rows_keep_their_types_in_memory_and_in_a_file() {
        let text = "é".repeat(50_000);
        let cells = [
            ValueRef::Null,
            ValueRef::Integer(-7),
            ValueRef::Real(0.1),
            ValueRef::from(text.as_str()),
            ValueRef::Blob(&[]),
        ];
        for expected_count in [0, 1, 50] {
            let spool = Spool::new(SpoolMode::Print);
            let mut buffer = RowBuffer::new(&spool);
            (0..expected_count).for_each(|_| buffer.push(&cells).unwrap());
            let mut comparisons = Vec::new();
            let visit = |row: &[ValueRef]| {
                comparisons.push(row == cells);
                Ok(())
            };
            buffer.finish().unwrap().for_each(visit).unwrap();
            assert_eq!(comparisons, vec![true; expected_count]);
        }
    }
}
