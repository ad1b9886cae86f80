//! Reads a log in blocks of complete lines. Memory use depends on the longest line, not on the file size.

use std::cell::RefCell;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;

use super::compression;
use super::files::{self, PositionalReader, TextFile};
use crate::error::{Error, ErrorCode, PathContext, Result};

const MAX_LINE_SIZE: usize = 256 << 20;
/// The block size for reading only the first lines.
pub const HEAD_BLOCK_SIZE: usize = 4 << 10;
/// Small enough to fit in the CPU cache.
pub const BLOCK_SIZE: usize = 256 << 10;
/// The block size for large logs. Workers synchronise after each block, so larger blocks reduce that overhead.
const LARGE_BLOCK_SIZE: usize = 2 << 20;
const LARGE_LOG_SIZE: usize = 32 << 20;
const ESTIMATED_COMPRESSION_RATIO: usize = 8;

thread_local!(static BUFFER_POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// The buffer for one block. It is reused for the next file, because faulting in new pages costs more than the read.
pub struct BlockBuffer {
    bytes: Vec<u8>,
    length: usize,
}

impl BlockBuffer {
    pub fn from_pool() -> Self {
        Self { bytes: BUFFER_POOL.with_borrow_mut(Vec::pop).unwrap_or_default(), length: 0 }
    }

    fn grow_to(&mut self, size: usize) {
        self.bytes.resize(size.max(self.bytes.len()), 0);
    }
}

impl Drop for BlockBuffer {
    fn drop(&mut self) {
        if self.bytes.len() <= 2 * BLOCK_SIZE {
            BUFFER_POOL.with_borrow_mut(|pool| pool.push(std::mem::take(&mut self.bytes)));
        }
    }
}

impl std::ops::Deref for BlockBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// An open log, which can be read from its start more than once.
pub struct LogFile<'a> {
    pub path: &'a Path,
    text: TextFile,
}

impl<'a> LogFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        Ok(Self { path, text: files::open_text(path)? })
    }

    /// The size of the file in bytes.
    pub fn get_length(&self) -> u64 {
        self.text.length
    }

    pub fn modified(&self) -> Option<Timestamp> {
        self.text.modified
    }

    fn read_from(&self, offset: u64) -> PositionalReader<'_> {
        PositionalReader { file: &self.text.file, offset }
    }

    /// The block size for a parallel scan of the entire log.
    pub(super) fn choose_scan_block_size(&self) -> usize {
        let mut log_size = usize::try_from(self.text.length).unwrap_or(usize::MAX);
        if compression::has_zstd_extension(self.path) {
            log_size = log_size.saturating_mul(ESTIMATED_COMPRESSION_RATIO);
        }
        if log_size > LARGE_LOG_SIZE { LARGE_BLOCK_SIZE } else { BLOCK_SIZE.min(log_size + HEAD_BLOCK_SIZE) }
    }

    /// Reads blocks of about `block_size` bytes from the start, decompressed if the extension is that of zstd.
    pub(super) fn open_blocks(&self, block_size: usize) -> Result<BlockReader<'_>> {
        Ok(BlockReader {
            path: self.path,
            input: compression::decompress_if_zstd(self.path, self.read_from(0))?,
            block_size,
            partial_line: Vec::new(),
            is_at_end: false,
            is_truncated: false,
        })
    }

    /// Reads the first bytes into `buffer`, decompressed if necessary, and returns their number.
    pub fn read_start(&self, buffer: &mut [u8]) -> Result<usize> {
        compression::decompress_if_zstd(self.path, self.read_from(0))?.read(buffer).with_path(self.path)
    }

    /// The last `size` bytes of an uncompressed file.
    pub fn read_tail(&self, size: u64) -> Result<BlockBuffer> {
        self.read_before(self.text.length, size)
    }

    /// The `size` bytes of an uncompressed file that precede the offset `end`, or all if there are fewer.
    pub(super) fn read_before(&self, end: u64, size: u64) -> Result<BlockBuffer> {
        let start = end.saturating_sub(size);
        let length = (end - start) as usize;
        let mut block = BlockBuffer::from_pool();
        block.grow_to(length);
        self.read_from(start).read_exact(&mut block.bytes[..length]).with_path(self.path)?;
        block.length = length;
        Ok(block)
    }
}

pub struct BlockReader<'a> {
    path: &'a Path,
    input: Box<dyn Read + Send + 'a>,
    pub block_size: usize,
    /// The bytes after the last newline of the previous block.
    partial_line: Vec<u8>,
    is_at_end: bool,
    /// The last zstd frame is incomplete.
    pub is_truncated: bool,
}

impl BlockReader<'_> {
    /// Reads the next block into `block`. Returns false at the end of the log.
    pub fn read_block(&mut self, block: &mut BlockBuffer) -> Result<bool> {
        let mut length = self.partial_line.len();
        block.grow_to(length);
        block.bytes[..length].copy_from_slice(&self.partial_line);
        self.partial_line.clear();
        while !self.is_at_end {
            if length > MAX_LINE_SIZE {
                let cause = format!("a line exceeds the limit of {} MiB", MAX_LINE_SIZE >> 20);
                return Err(Error::at(ErrorCode::TooLarge, self.path, cause));
            }
            let start = length;
            let end = start + self.block_size.max(length.min(BLOCK_SIZE));
            block.grow_to(end);
            match self.input.read(&mut block.bytes[start..end]) {
                Ok(0) => self.is_at_end = true,
                Ok(byte_count) => length += byte_count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.is_at_end = true;
                    self.is_truncated = true;
                }
                Err(error) => return Err(error).with_path(self.path),
            }
            // The decompressor returns at most one frame per read, so a scan continues until the block is half full.
            let is_full_enough = self.block_size <= HEAD_BLOCK_SIZE || length * 2 >= self.block_size;
            if is_full_enough && let Some(newline) = memchr::memrchr(b'\n', &block.bytes[start..length]) {
                let line_end = start + newline + 1;
                self.partial_line.extend_from_slice(&block.bytes[line_end..length]);
                length = line_end;
                break;
            }
        }
        block.length = length;
        Ok(length > 0)
    }
}
