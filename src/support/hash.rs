//! SHA-256 and XXH3, as lower-case hex.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};
use twox_hash::XxHash3_128;

use super::files;
use crate::error::{PathContext, Result};

pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(&Sha256::digest(bytes))
}

pub fn finalize_hex(hasher: Sha256) -> String {
    HEXLOWER.encode(&hasher.finalize())
}

pub fn hash_file(path: &Path) -> Result<String> {
    hash_file_prefix(path, u64::MAX)
}

/// The hash of the first `size` bytes of a file, or of the entire file if it is shorter.
pub fn hash_file_prefix(path: &Path, size: u64) -> Result<String> {
    let mut hasher = Sha256::new();
    read_blocks(path, size, |block| hasher.update(block))?;
    Ok(finalize_hex(hasher))
}

pub fn update_from_file(hasher: &mut Sha256, path: &Path) -> Result<()> {
    read_blocks(path, u64::MAX, |block| hasher.update(block))
}

/// XXH3-128, which detects corruption at several times the speed of SHA-256. It must not identify content.
pub fn compute_xxh3(path: &Path) -> Result<String> {
    let mut hasher = XxHash3_128::new();
    read_blocks(path, u64::MAX, |block| hasher.write(block))?;
    Ok(format!("{:032x}", hasher.finish_128()))
}

fn read_blocks(path: &Path, size: u64, mut on_block: impl FnMut(&[u8])) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, files::open_regular(path)?.0.take(size));
    loop {
        let block = input.fill_buf().with_path(path)?;
        let length = block.len();
        if length == 0 {
            return Ok(());
        }
        on_block(block);
        input.consume(length);
    }
}

/// Hashes the bytes that are read through it.
pub struct HashingReader<R> {
    input: R,
    hasher: Sha256,
}

impl<R> HashingReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, hasher: Sha256::new() }
    }

    pub fn finalize_hex(self) -> String {
        finalize_hex(self.hasher)
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.input.read(buffer)?;
        self.hasher.update(&buffer[..byte_count]);
        Ok(byte_count)
    }
}

/// Hashes the bytes that are written to it, and discards them.
#[derive(Default)]
pub struct HashingSink(pub Sha256);

impl Write for HashingSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
