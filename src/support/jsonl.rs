//! The JSONL scanner. It splits only on `\n`, and passes a line that does not parse to [`json_repair`].

use std::path::Path;

use memchr::memmem;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::blocks::{BLOCK_SIZE, BlockBuffer, HEAD_BLOCK_SIZE};
use super::{compression, files, hash, json_repair, pipeline};
use crate::error::{Result, ignore_not_found};

pub use super::blocks::LogFile;
pub use super::json_repair::{LineItem, Repair};

const INITIAL_TAIL_SIZE: u64 = 8 << 10;
/// The limit of a backward search, so that a listing never reads all of a huge log.
const MAX_TAIL_SIZE: u64 = 32 << 20;

/// The result of the parallel parse of one line.
enum ParsedLine<T> {
    Record(T),
    NeedsRepair(Vec<u8>),
}

/// The lines of `block`, each with its newline. Only the last can lack one.
pub fn split_terminated_lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unterminated_end = if block.is_empty() || block.ends_with(b"\n") { None } else { Some(block.len()) };
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', block).map(|newline| newline + 1).chain(unterminated_end);
    ends.map(move |end| &block[std::mem::replace(&mut start, end)..end])
}

fn split_lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_terminated_lines(block).map(|line| line.strip_suffix(b"\n").unwrap_or(line))
}

fn split_non_blank_lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_lines(block).filter(|line| !files::strip_bom(line).trim_ascii().is_empty())
}

/// `None` unless `line` is one valid JSON object that `parse` accepts.
fn parse_intact_line<T>(line: &[u8], parse: impl FnOnce(&[u8]) -> serde_json::Result<T>) -> Option<T> {
    if line.starts_with(b"{") { parse(line).ok() } else { None }
}

/// The records of one line. If it is corrupt, those that can be recovered.
pub fn parse_line_records<T>(line: &[u8], mut parse: impl FnMut(&[u8]) -> serde_json::Result<T>) -> Vec<T> {
    if let Some(record) = parse_intact_line(line, &mut parse) {
        return vec![record];
    }
    let mut records = Vec::new();
    for item in json_repair::repair_line(line, parse) {
        if let LineItem::Record(record) = item {
            records.push(record);
        }
    }
    records
}

/// Streams a log, parsing its lines in parallel while it is hashed. `on_item` receives the items in order, with a line
/// number that starts at 1 and does not count blank lines.
pub fn scan_file<T: Send>(
    path: &Path,
    mut hasher: Option<&mut Sha256>,
    parse: impl Fn(&[u8]) -> serde_json::Result<T> + Sync,
    mut on_item: impl FnMut(usize, LineItem<T>) -> Result<()> + Send,
) -> Result<()> {
    // The hash covers the stored bytes, so a compressed log is hashed in a separate pass.
    if compression::has_zstd_extension(path)
        && let Some(hasher) = hasher.take()
    {
        hash::update_from_file(hasher, path)?;
    }
    let log = LogFile::open(path)?;
    let mut reader = log.open_blocks(log.choose_scan_block_size())?;
    let mut line_number = 0;
    pipeline::run_pipeline(
        [BlockBuffer::from_pool(), BlockBuffer::from_pool()],
        |block| reader.read_block(block),
        |block| hash_and_parse_block(block, hasher.as_deref_mut(), &parse),
        |lines| {
            for line in lines {
                line_number += 1;
                match line {
                    ParsedLine::Record(record) => on_item(line_number, LineItem::Record(record))?,
                    ParsedLine::NeedsRepair(bytes) => {
                        for item in json_repair::repair_line(&bytes, &parse) {
                            on_item(line_number, item)?;
                        }
                    }
                }
            }
            Ok(())
        },
    )?;
    if reader.is_truncated {
        on_item(line_number + 1, LineItem::Truncated)?;
    }
    Ok(())
}

fn hash_and_parse_block<T: Send>(
    block: &[u8],
    hasher: Option<&mut Sha256>,
    parse: &(impl Fn(&[u8]) -> serde_json::Result<T> + Sync),
) -> Vec<ParsedLine<T>> {
    let ((), parsed_lines) = rayon::join(
        || {
            if let Some(hasher) = hasher {
                hasher.update(block);
            }
        },
        || {
            let lines: Vec<&[u8]> = split_non_blank_lines(block).collect();
            let parse_line = |line| match parse_intact_line(line, parse) {
                Some(record) => ParsedLine::Record(record),
                None => ParsedLine::NeedsRepair(line.to_vec()),
            };
            let task_length = pipeline::choose_task_length(lines.len(), block.len());
            lines.into_par_iter().with_min_len(task_length).map(parse_line).collect()
        },
    );
    parsed_lines
}

/// Whether `rest`, the unparsed end of a line, closes its record and contains no other. Every record contains `key`.
pub fn is_single_record_tail(rest: &[u8], key: &memmem::Finder) -> bool {
    rest.trim_ascii_end().ends_with(b"}") && key.find(rest).is_none() && memchr::memchr(0, rest).is_none()
}

impl LogFile<'_> {
    /// The first value that `extract` returns for the first `max_line_count` non-blank lines. Reading stops there.
    pub fn find_first<T>(
        &self,
        max_line_count: usize,
        mut extract: impl FnMut(&[u8]) -> serde_json::Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut value = None;
        let mut line_count = 0;
        self.scan_lines_until(&mut |line| {
            value = parse_line_records(line, &mut extract).into_iter().flatten().next();
            line_count += 1;
            value.is_some() || line_count >= max_line_count
        })?;
        Ok(value)
    }

    /// Starts with a small block, since callers usually need only the first lines.
    fn scan_lines_until(&self, is_done: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        let mut reader = self.open_blocks(HEAD_BLOCK_SIZE)?;
        let mut block = BlockBuffer::from_pool();
        while reader.read_block(&mut block)? && !split_non_blank_lines(&block).any(&mut *is_done) {
            reader.block_size = BLOCK_SIZE.min(reader.block_size * 2);
        }
        Ok(())
    }

    /// Passes blocks of complete lines to `is_done` until it returns true. Returns false at the end of the file.
    pub fn scan_blocks_until(&self, mut is_done: impl FnMut(&[u8]) -> bool) -> Result<bool> {
        let mut reader = self.open_blocks(BLOCK_SIZE / 2)?;
        let mut block = BlockBuffer::from_pool();
        while reader.read_block(&mut block)? {
            if is_done(&block) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// [`find_last_in`] over the last [`MAX_TAIL_SIZE`] bytes of an uncompressed log, which are read only as needed.
    pub fn search_backward<T>(
        &self,
        marker: &str,
        extract: impl Fn(&[u8]) -> serde_json::Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.search_backward_from(&self.read_tail(INITIAL_TAIL_SIZE)?, marker, extract)
    }

    /// [`Self::search_backward`] for a caller that has already read `first_tail`.
    pub fn search_backward_from<T>(
        &self,
        first_tail: &[u8],
        marker: &str,
        extract: impl Fn(&[u8]) -> serde_json::Result<Option<T>>,
    ) -> Result<Option<T>> {
        let finder = memmem::Finder::new(marker);
        let mut earlier_block;
        let mut block = first_tail;
        let mut block_offset = self.get_length() - block.len() as u64;
        loop {
            // Any other block can start in the middle of a line.
            let first_line_start = if block_offset == 0 { Some(0) } else { None };
            let mut end = block.len();
            for start in memchr::memrchr_iter(b'\n', block).map(|offset| offset + 1).chain(first_line_start) {
                let line = block[start..end].trim_ascii_end();
                end = start;
                if finder.find(line).is_some()
                    && let Some(value) = parse_line_records(line, &extract).into_iter().flatten().next_back()
                {
                    return Ok(Some(value));
                }
            }
            if block_offset == 0 || self.get_length() - block_offset >= MAX_TAIL_SIZE {
                return Ok(None);
            }
            // The next block ends with the partial line, and grows with it.
            let end_offset = block_offset + end as u64;
            let size = (block.len() * 4).clamp(INITIAL_TAIL_SIZE as usize, BLOCK_SIZE).max(end * 4);
            earlier_block = self.read_before(end_offset, size as u64)?;
            block = &earlier_block;
            block_offset = end_offset - block.len() as u64;
        }
    }

    /// [`find_last_in`] over an entire uncompressed log. Its tail is searched first.
    pub fn find_last<T>(
        &self,
        marker: &str,
        extract: impl Fn(&[u8]) -> serde_json::Result<Option<T>>,
    ) -> Result<Option<T>> {
        let tail = self.read_tail(INITIAL_TAIL_SIZE)?;
        let mut last_value = find_last_in(&tail, marker, &extract);
        if last_value.is_some() || (tail.len() as u64) < INITIAL_TAIL_SIZE {
            return Ok(last_value);
        }
        self.scan_blocks_until(|block| {
            if let Some(value) = find_last_in(block, marker, &extract) {
                last_value = Some(value);
            }
            false
        })?;
        Ok(last_value)
    }
}

/// Opens `path` for one call of [`LogFile::find_first`].
pub fn find_first<T>(
    path: &Path,
    max_line_count: usize,
    extract: impl FnMut(&[u8]) -> serde_json::Result<Option<T>>,
) -> Result<Option<T>> {
    LogFile::open(path)?.find_first(max_line_count, extract)
}

/// Opens `path` for one call of [`LogFile::read_tail`].
pub fn read_tail(path: &Path, size: u64) -> Result<Vec<u8>> {
    Ok(LogFile::open(path)?.read_tail(size)?.to_vec())
}

/// The last value that `extract` returns for the lines of `bytes` that contain `marker`. No other line is parsed.
pub fn find_last_in<T>(
    bytes: &[u8],
    marker: &str,
    extract: impl Fn(&[u8]) -> serde_json::Result<Option<T>>,
) -> Option<T> {
    let marker_offsets: Vec<usize> = memmem::find_iter(bytes, marker).collect();
    let mut line_start = bytes.len();
    for offset in marker_offsets.into_iter().rev() {
        // A line with several markers is parsed once.
        if offset >= line_start {
            continue;
        }
        line_start = memchr::memrchr(b'\n', &bytes[..offset]).map_or(0, |newline| newline + 1);
        if let Some(line) = split_lines(&bytes[line_start..]).next()
            && let Some(value) = parse_line_records(line, &extract).into_iter().flatten().next_back()
        {
            return Some(value);
        }
    }
    None
}

/// The records of a small index file, in order; empty if it does not exist. Corrupt records are skipped.
pub fn read_index<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let bytes = ignore_not_found(files::read_bytes(path))?.unwrap_or_default();
    Ok(split_lines(&bytes).flat_map(|line| parse_line_records(line, |json| serde_json::from_slice(json))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backward_search_visits_each_line_once_whatever_its_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines =
            (0..40).map(|index| format!(r#"{{"index":{index},"text":"{}"}}"#, "x".repeat(1 << random.u8(..21))));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), Vec::from_iter(lines).join("\r\n")).unwrap();
        let indices = std::cell::RefCell::new(Vec::new());
        let found = LogFile::open(file.path()).unwrap().search_backward("index", |line| {
            let index = serde_json::from_slice::<serde_json::Value>(line)?["index"].as_u64().unwrap();
            indices.borrow_mut().push(index);
            Ok((index == 0).then_some(index))
        });
        assert_eq!(found.unwrap(), Some(0));
        assert_eq!(indices.into_inner(), Vec::from_iter((0..40).rev()));
    }
}
