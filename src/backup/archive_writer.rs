//! Compressing a session's files into an archive, while its client may be writing to them.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use jiff::Timestamp;

use crate::changes::bundle::{BundleFile, is_log};
use crate::cut::disk::{self, PendingSyncs};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::stores::archive::{Checksum, FILES_DIRECTORY, StoredFile};
use crate::support::compression;
use crate::support::files::{self, PositionalReader};
use crate::support::hash::HashingReader;

const COMPRESSION_LEVEL: i32 = 1;
const BUFFER_SIZE: usize = 128 << 10;
/// Larger content is compressed on several threads. Smaller sessions are processed in parallel with each other.
const MIN_MULTITHREADED_SIZE: u64 = 16 << 20;
const MAX_THREAD_COUNT: usize = 4;

type Compressor = BufWriter<zstd::Encoder<'static, File>>;

/// Creates `path` with what `write_content` writes, compressed, and reads it back. Returns its size.
fn write_compressed<T>(
    path: &Path,
    content_size: u64,
    syncs: &mut PendingSyncs,
    write_content: impl FnOnce(&mut Compressor) -> Result<T>,
) -> Result<(T, u64)> {
    disk::create_directories(files::get_parent(path), syncs)?;
    let mut encoder = zstd::Encoder::new(disk::create_new(path, syncs)?, COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    if content_size > MIN_MULTITHREADED_SIZE {
        encoder.multithread(rayon::current_num_threads().min(MAX_THREAD_COUNT) as u32)?;
    }
    let mut compressor = BufWriter::with_capacity(BUFFER_SIZE, encoder);
    let output = write_content(&mut compressor).with_path(path)?;
    let file = compressor
        .into_inner()
        .map_err(io::IntoInnerError::into_error)
        .and_then(zstd::Encoder::finish)
        .with_path(path)?;

    // The decoder verifies the frame's checksum, which covers the uncompressed bytes.
    let mut decoder = compression::decompress_zstd(PositionalReader { file: &file, offset: 0 })?;
    io::copy(&mut decoder, &mut BufWriter::with_capacity(BUFFER_SIZE, io::empty())).map_err(|error| {
        Error::at(ErrorCode::Verification, path, format!("the file does not read back: {error}")).hint("check the disk")
    })?;
    Ok((output, file.metadata().with_path(path)?.len()))
}

/// Passes the content of `file` and its size to `write`, and fails with [`ErrorCode::SourceChanged`] unless that content
/// is a state that the file has had.
fn read_consistently(
    file: &BundleFile,
    write: impl FnOnce(&mut dyn Read, u64) -> io::Result<()>,
) -> Result<StoredFile> {
    let path = &file.content_path;
    let new_changed_error =
        || Error::at(ErrorCode::SourceChanged, path, "the file changed each time that it was read").hint("try again");
    let (input, before) = files::open_regular(path)
        .map_err(|error| if error.code == ErrorCode::NotFound { new_changed_error() } else { error })?;
    let size = before.len();
    let mut reader = HashingReader::new((&input).take(size));
    write(&mut reader, size)?;

    let after = input.metadata().with_path(path)?;
    if after.len() != size || files::get_mtime(&after) != files::get_mtime(&before) {
        // The start of a log that has only grown is such a state, unless it ends within a record.
        let mut last_byte = *b"\n";
        PositionalReader { file: &input, offset: size.saturating_sub(1) }.read(&mut last_byte).with_path(path)?;
        if !(is_log(&file.location) && after.len() > size && last_byte == *b"\n") {
            return Err(new_changed_error());
        }
    }
    let checksum = Checksum { size, sha256: reader.finalize_hex() };
    Ok(StoredFile {
        location: file.location.clone(),
        checksum,
        modified: file.modified,
        is_executable: file.is_executable,
    })
}

/// Writes a file that sessions share. Returns its description and the size of `path`.
pub fn write_shared_file(path: &Path, file: &BundleFile, syncs: &mut PendingSyncs) -> Result<(StoredFile, u64)> {
    write_compressed(path, read_size(file), syncs, |output| {
        read_consistently(file, |input, _| io::copy(input, output).map(drop))
    })
}

/// Writes `files` and then `documents`, each of which has its name. Returns their descriptions and the size of `path`.
pub fn write_archive(
    path: &Path,
    files: &[&BundleFile],
    documents: [(&str, &[u8]); 2],
    syncs: &mut PendingSyncs,
) -> Result<(Vec<StoredFile>, u64)> {
    let sizes = files.iter().map(|file| read_size(file)).chain(documents.map(|(_, content)| content.len() as u64));
    write_compressed(path, sizes.sum(), syncs, |output| {
        let mut archive = tar::Builder::new(output);
        let mut stored_files = Vec::new();
        for file in files {
            stored_files.push(read_consistently(file, |input, size| {
                let mut header = build_header(size, file.modified, file.is_executable);
                archive.append_data(&mut header, format!("{FILES_DIRECTORY}{}", file.location), input)
            })?);
        }
        for (name, content) in documents {
            archive.append_data(
                &mut build_header(content.len() as u64, Some(Timestamp::now()), false),
                name,
                content,
            )?;
        }
        archive.into_inner()?.flush()?;
        Ok(stored_files)
    })
}

fn read_size(file: &BundleFile) -> u64 {
    file.content_path.metadata().map_or(0, |metadata| metadata.len())
}

fn build_header(size: u64, modified: Option<Timestamp>, is_executable: bool) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(if is_executable { 0o700 } else { 0o600 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(modified.map_or(0, |time| time.as_second().max(0).cast_unsigned()));
    header
}
