//! The files that an export owns. The last line of each is a comment with a checksum of the rest and its index entry,
//! so the directory needs no manifest that an interrupted run could leave out of date.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ExportFormat;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::export::blocks::Output;
use crate::export::index::SessionSummary;
use crate::support::{base64, files, hash};

const TRAILER_LABEL: &str = "asb-export:";
/// More than the encoded size of the longest title and working directory.
const MAX_TRAILER_SIZE: u64 = 16 << 10;
const BUFFER_SIZE: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Trailer {
    /// The hash of the bytes before the trailer's line.
    sha256: String,
    /// `None` in an index.
    summary: Option<SessionSummary>,
}

#[derive(PartialEq)]
pub(super) enum Destination {
    Absent,
    Owned,
}

/// Fails unless `path` is absent or an unmodified file of an export.
pub(super) fn check_destination(path: &Path) -> Result<Destination> {
    let metadata = match fs_err::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Destination::Absent),
        metadata => metadata?,
    };
    let bytes = if metadata.is_file() { files::read_raw(path)? } else { Vec::new() };
    let cause = match split_trailer(&bytes) {
        Some((body, trailer)) if trailer.sha256 == hash::hash_bytes(body) => return Ok(Destination::Owned),
        Some(_) => "the file was modified after `asb export` wrote it",
        None => "the file exists, and is not as `asb export` wrote it",
    };
    Err(Error::at(ErrorCode::Exists, path, cause).hint("move or delete the file, or give another --output-dir"))
}

/// Writes what `write_document` produces atomically, and readable only by the user.
pub(super) fn write_file(
    path: &Path,
    format: ExportFormat,
    summary: Option<SessionSummary>,
    write_document: impl FnOnce(Output),
) -> Result<()> {
    let directory = files::get_parent(path);
    let file = tempfile::NamedTempFile::new_in(directory).with_path(directory)?;
    let mut writer = BufWriter::with_capacity(BUFFER_SIZE, file.as_file());
    let mut hasher = Sha256::new();
    let mut write_result = Ok(());
    let mut write_part = |part: &str| {
        hasher.update(part);
        if write_result.is_ok() {
            write_result = writer.write_all(part.as_bytes());
        }
    };
    write_document(&mut write_part);
    // In Markdown a definition cannot interrupt a paragraph.
    write_part("\n");
    let payload = base64::encode(serde_json::to_vec(&Trailer { sha256: hash::finalize_hex(hasher), summary })?);
    let trailer = match format {
        ExportFormat::Html => format!("<!-- {TRAILER_LABEL}{payload} -->\n"),
        ExportFormat::Markdown => format!("[//]: # ({TRAILER_LABEL}{payload})\n"),
    };
    write_result.and_then(|()| writer.write_all(trailer.as_bytes())).and_then(|()| writer.flush()).with_path(path)?;
    drop(writer);
    let result = match check_destination(path)? {
        Destination::Absent => file.persist_noclobber(path),
        Destination::Owned => file.persist(path),
    };
    result.map(drop).map_err(|error| error.error).with_path(path)
}

/// `None` if `path` is not an exported session.
pub(super) fn read_summary(path: &Path) -> Option<SessionSummary> {
    let (file, metadata) = files::open_regular(path).ok()?;
    let mut tail = Vec::new();
    let offset = metadata.len().saturating_sub(MAX_TRAILER_SIZE);
    io::copy(&mut files::PositionalReader { file: &file, offset }, &mut tail).ok()?;
    split_trailer(&tail)?.1.summary
}

fn split_trailer(bytes: &[u8]) -> Option<(&[u8], Trailer)> {
    let (body, line) = bytes.split_at(memchr::memrchr(b'\n', bytes.strip_suffix(b"\n")?)? + 1);
    let (_, rest) = str::from_utf8(line).ok()?.split_once(TRAILER_LABEL)?;
    let payload = rest.strip_suffix(" -->\n").or_else(|| rest.strip_suffix(")\n"))?;
    Some((body, serde_json::from_slice(&base64::decode(payload)?).ok()?))
}
