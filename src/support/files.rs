//! Reads files and directories within the documented limits.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

use super::compression;
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};

/// The size limit of a file that is read into memory. Logs are streamed and have no such limit.
pub const MAX_DOCUMENT_SIZE: u64 = 2 << 30;
const COMPARISON_BUFFER_SIZE: usize = 128 << 10;
const BOM: &[u8] = b"\xef\xbb\xbf";

/// Opens a regular file. A FIFO or a device is rejected without blocking.
pub fn open_regular(path: &Path) -> Result<(File, Metadata)> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let file = options.read(true).open(path).with_path(path)?;
    let metadata = file.metadata().with_path(path)?;
    if !metadata.is_file() {
        return Err(Error::at(ErrorCode::Unreadable, path, "not a regular file"));
    }
    Ok((file, metadata))
}

/// Whether a file starts with a UTF-16 byte order mark, as the output of Windows PowerShell 5.1 does.
pub fn is_utf16(file: &File) -> bool {
    let mut header = [0; 2];
    PositionalReader { file, offset: 0 }.read_exact(&mut header).is_ok()
        && matches!(header, [0xff, 0xfe] | [0xfe, 0xff])
}

/// [`open_regular`] for text. UTF-16 is transcoded into an unnamed temporary file, since callers read at byte offsets.
pub fn open_text(path: &Path) -> Result<TextFile> {
    let (mut file, metadata) = open_regular(path)?;
    let mut length = metadata.len();
    if is_utf16(&file) {
        let mut transcoded = tempfile::tempfile().with_path(path)?;
        let mut decoder = DecodeReaderBytes::new(PositionalReader { file: &file, offset: 0 });
        length = io::copy(&mut decoder, &mut transcoded).with_path(path)?;
        transcoded.rewind().with_path(path)?;
        file = transcoded;
    } else if cfg!(windows) {
        // A positional read moves the file cursor on Windows.
        file.rewind().with_path(path)?;
    }
    Ok(TextFile { file, length, modified: get_mtime(&metadata) })
}

/// An open file of UTF-8 text.
pub struct TextFile {
    pub file: File,
    pub length: u64,
    pub modified: Option<Timestamp>,
}

/// Reads at `offset` instead of the file cursor, which saves a seek.
pub struct PositionalReader<'left> {
    pub file: &'left File,
    pub offset: u64,
}

impl Read for PositionalReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let byte_count = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.offset)?;
        #[cfg(windows)]
        let byte_count = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.offset)?;
        self.offset += byte_count as u64;
        Ok(byte_count)
    }
}

/// Opens a text file for streaming, and decompresses it if its extension is that of zstd.
pub fn open_stream(path: &Path) -> Result<Box<dyn Read + Send>> {
    compression::decompress_if_zstd(path, open_text(path)?.file)
}

/// The content of a file, with UTF-16 transcoded to UTF-8.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let TextFile { file, length, .. } = open_text(path)?;
    read_open_file(path, file, length, MAX_DOCUMENT_SIZE)
}

/// The content of a file, without transcoding.
pub fn read_raw(path: &Path) -> Result<Vec<u8>> {
    read_with_limit(path, MAX_DOCUMENT_SIZE)
}

pub fn read_with_limit(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (file, metadata) = open_regular(path)?;
    read_open_file(path, file, metadata.len(), limit)
}

fn read_open_file(path: &Path, file: File, length: u64, limit: u64) -> Result<Vec<u8>> {
    if length > limit {
        let cause = format!("the file has {length} bytes, which exceeds the limit of {} MiB", limit >> 20);
        return Err(Error::at(ErrorCode::TooLarge, path, cause));
    }
    let mut bytes = Vec::with_capacity(length as usize + 1);
    file.take(limit).read_to_end(&mut bytes).with_path(path)?;
    Ok(bytes)
}

/// Whether the file at `path` has `length` bytes, which equal those of `expected`.
pub fn has_content(path: &Path, expected: impl BufRead, length: u64) -> Result<bool> {
    let (file, metadata) = open_regular(path)?;
    Ok(metadata.len() == length && starts_with(&file, expected).with_path(path)?)
}

/// Writes `bytes` at `offset`, reads them back, and fails if they differ.
pub fn write_and_compare(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)?;
    if !starts_with(PositionalReader { file, offset }, bytes)? {
        let cause = format!("the file differs from the {} bytes written at offset {offset}", bytes.len());
        return Err(io::Error::other(Error::new(ErrorCode::Verification, cause).hint("check the disk")));
    }
    Ok(())
}

/// Whether `input` starts with all the bytes of `prefix`.
fn starts_with(mut input: impl Read, mut prefix: impl BufRead) -> io::Result<bool> {
    let mut actual = Vec::new();
    loop {
        let expected = prefix.fill_buf()?;
        let length = expected.len().min(COMPARISON_BUFFER_SIZE);
        if length == 0 {
            return Ok(true);
        }
        actual.resize(length, 0);
        match input.read_exact(&mut actual) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            result => result?,
        }
        if actual != expected[..length] {
            return Ok(false);
        }
        prefix.consume(length);
    }
}

/// [`starts_with`] for two files.
pub fn starts_with_file(path: &Path, prefix_path: &Path) -> Result<bool> {
    let (file, _) = open_regular(path)?;
    let (prefix_file, _) = open_regular(prefix_path)?;
    starts_with(file, BufReader::with_capacity(COMPARISON_BUFFER_SIZE, prefix_file)).with_path(path)
}

/// The content of a text file, without its BOM.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(strip_bom(&read_bytes(path)?)).into_owned())
}

/// The TOML settings of `client`, or the defaults if there is no such file.
pub fn read_toml<T: DeserializeOwned>(path: &Path, client: &str) -> Result<T> {
    // The parser's message quotes the line, which may contain an API key.
    toml::from_str(&ignore_not_found(read_text(path))?.unwrap_or_default()).map_err(|_| {
        Error::at(ErrorCode::Unreadable, path, "invalid TOML").hint(format!("correct the file so that {client} starts"))
    })
}

pub fn strip_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM).unwrap_or(bytes)
}

/// The entries of `directory`, sorted by name; empty if it does not exist.
pub fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = read_entries(directory)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort_unstable_by(|left, right| left.as_os_str().cmp(right.as_os_str()));
    Ok(paths)
}

/// The UTF-8 names in `directory`, sorted; none if it does not exist.
pub fn list_names(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in read_entries(directory)? {
        names.extend(entry?.file_name().into_string());
    }
    names.sort_unstable();
    Ok(names)
}

fn read_entries(directory: &Path) -> Result<impl Iterator<Item = io::Result<fs_err::DirEntry>>> {
    let entries = match fs_err::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => None,
        other => ignore_not_found(other)?,
    };
    Ok(entries.into_iter().flatten())
}

/// Every non-directory entry under `directory`, following symbolic links. A cyclic or dangling link is skipped.
pub fn walk_files(directory: &Path) -> impl Iterator<Item = Result<PathBuf>> + use<> {
    WalkDir::new(directory).follow_links(true).into_iter().filter_map(|entry| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) => Some(Ok(entry.into_path())),
        Err(error) if error.io_error()?.kind() == io::ErrorKind::NotFound => None,
        Err(error) => Some(Err(Error::new(ErrorCode::Io, error.to_string()))),
    })
}

/// The directories among `directory` and its ancestors that do not exist, outermost first.
pub fn find_missing_directories(directory: &Path) -> Vec<PathBuf> {
    let mut missing: Vec<PathBuf> =
        directory.ancestors().take_while(|ancestor| !ancestor.exists()).map(Path::to_owned).collect();
    missing.reverse();
    missing
}

/// The last component, or `""` when there is none or it is not Unicode.
pub fn get_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// [`get_name`] without its extension.
pub fn get_stem(path: &Path) -> &str {
    path.file_stem().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn get_parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// `path` with `suffix` appended to its file name.
pub fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether joining `name` to a directory gives a direct child of it, on every operating system.
pub fn is_single_component(name: &str) -> bool {
    let mut components = Path::new(name).components();
    !name.contains(['/', '\\', '\0'])
        && !name.trim_end_matches(['.', ' ']).is_empty()
        && matches!((components.next(), components.next()), (Some(Component::Normal(_)), None))
}

/// Resolves symbolic links, with the `\\?\` prefix on Windows. There it falls back to the absolute path, because
/// canonicalization fails on some drives, and in Wine for a long path.
pub fn canonicalize_verbatim(path: &Path) -> io::Result<PathBuf> {
    let error = match path.canonicalize() {
        Ok(canonical_path) => return Ok(canonical_path),
        Err(error) => error,
    };
    let absolute_path = std::path::absolute(path)?;
    if !cfg!(windows) || !path.exists() {
        return Err(error);
    }
    if absolute_path.to_string_lossy().starts_with(r"\\") {
        return Ok(absolute_path);
    }
    Ok(format!(r"\\?\{}", absolute_path.display()).into())
}

/// Like [`canonicalize_verbatim`], with the prefix only where the path needs it.
pub fn canonicalize_simplified(path: &Path) -> io::Result<PathBuf> {
    canonicalize_verbatim(path).map(|path| dunce::simplified(&path).to_owned())
}

/// Whether two paths resolve to the same file.
pub fn is_same_file(left: &Path, right: &Path) -> bool {
    left == right
        || matches!((canonicalize_verbatim(left), canonicalize_verbatim(right)), (Ok(left), Ok(right)) if left == right)
}

pub fn read_mtime(path: &Path) -> Option<Timestamp> {
    get_mtime(&path.metadata().ok()?)
}

pub fn get_mtime(metadata: &Metadata) -> Option<Timestamp> {
    metadata.modified().ok()?.try_into().ok()
}

/// A file's size and modification time, for detecting a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub size: u64,
    modified: Option<Timestamp>,
}

impl FileVersion {
    /// `None` if `path` does not exist. A symbolic link is not followed.
    pub fn read(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self { size: metadata.len(), modified: get_mtime(&metadata) })
    }
}

/// Whether the owner may execute the file. Always false on Windows.
pub fn is_executable(metadata: &Metadata) -> bool {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0,
        _ => {
            let _ = metadata;
            false
        }
    }
}

/// Lets the owner execute `file`, and makes it private. This has no effect on a file system without modes.
pub fn set_executable(file: &File) {
    cfg_select! {
        unix => _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)),
        _ => _ = file,
    }
}

/// Whether two files have the same bytes.
pub fn has_same_content(left: &Path, right: &Path) -> Result<bool> {
    Ok(left.metadata().with_path(left)?.len() == right.metadata().with_path(right)?.len()
        && starts_with_file(left, right)?)
}
